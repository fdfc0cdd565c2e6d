"""Hex words as Verilog's $readmemh takes them and $writememh gives them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emu import Error
from golden.files.opening import FilePath, opened

CHUNK = 1 << 20  # characters that are worked on at once
MAX_DIGITS = 1 << 14
UNKNOWN, ADDRESS, SPACE, FOREIGN = 16, 17, 18, 19  # the codes of characters; a hex digit's is its value

_CODES = bytearray([FOREIGN]) * 256
for _characters, _code in (
    *((f"{n:x}{n:X}", n) for n in range(16)),
    ("xXzZ?", UNKNOWN),
    ("@", ADDRESS),
    (" \t\n\f\v", SPACE),
):
    for _character in _characters:
        _CODES[ord(_character)] = _code
COMMENT = re.compile(r"//[^\n]*|#[^\n]*|/\*.*?(\*/|\Z)", re.DOTALL)
# Blank lines, and lines that start with a plain word that cannot be hex.
TITLE = re.compile(r"(?:[ \t]*+(?:(?=[^\s\d]*?[^\s\da-fxz?_@])[^\s\d]++(?:[ \t][^\n]*+)?)?\n)*+", re.IGNORECASE)


class Words(NamedTuple):
    values: np.ndarray  # uint8 [words, bytes], the low byte first; x and z digits are zero
    unknown: np.ndarray | None  # the same shape, with the bits of x and z digits set; None if there are none
    digits: int  # in the longest word
    padded: bool  # every word is written with that many


class _Piece(NamedTuple):
    """Some whole lines without their comments, and where their words and addresses start and end."""

    path: FilePath
    first_line: int
    text: bytes
    codes: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def refusal(self, token: int, problem: str) -> Error:
        line = self.first_line + self.text.count(b"\n", 0, self.starts[token])
        word = self.text[self.starts[token] : self.ends[token]].decode(errors="replace")
        return Error(f"{self.path}, line {line}: {word[:40]!r} {problem}")

    def token_at(self, position: int) -> int:
        return int(np.searchsorted(self.ends, position, "right"))


def read_words(path: FilePath, *, bits: int | None = None, count: int | None = None, element_bits: int = 32) -> Words:
    """The words from address 0 up. `count` is how many to demand.

    `bits` is their width. Without it they are as wide as the longest, and hold one or more elements of `element_bits`.
    """
    widths = [bits] if bits else [element_bits] + [32 << doublings for doublings in range(12)]
    prefix = 0
    blocks: list[tuple[np.ndarray, np.ndarray | None]] = []
    jumps, lengths, total = [(0, 0)], set[int](), 0  # a jump is (words before it, address)
    for piece in _pieces(path):
        is_address = piece.codes[piece.starts] == ADDRESS
        jumps += [
            (total + token - earlier, _address(piece, token))
            for earlier, token in enumerate(np.flatnonzero(is_address).tolist())
        ]
        piece = piece._replace(starts=piece.starts[~is_address], ends=piece.ends[~is_address])
        prefix = prefix if total else 2 * _is_c_hex(piece, widths)
        if prefix and not (prefixed := _prefixed(piece)).all():
            raise piece.refusal(int(prefixed.argmin()), "lacks the 0x that the words before it have.")
        piece = piece._replace(starts=piece.starts + prefix)
        if len(sizes := piece.ends - piece.starts):
            lengths.update(np.flatnonzero(np.bincount(sizes[:-1])).tolist())
            if (
                len(lengths) == 1
                and total + len(sizes) > 2
                and sizes[-1] < min(lengths)
                and piece.ends[-1] == len(piece.text)
            ):
                raise piece.refusal(-1, "is shorter than every other word and ends the file, which looks cut short.")
            lengths.add(int(sizes[-1]))
            blocks.append(_decode(piece, bits))
            total += len(sizes)
    if not total:
        raise Error(f"{path} holds no hex words. Check that the program that writes it has finished.")
    width = -(-(bits or 4 * max(lengths)) // 8)
    if bits is None:
        _require_even(path, total, width, sum(block.size for block, _ in blocks))
    order = _order(path, jumps, total)
    values = _joined([block for block, _ in blocks], width)[order]
    if count is not None and len(values) != count:
        cause = "It is cut short" if len(values) < count else "It holds something more"
        raise Error(
            f"{path} holds {len(values):,} words, but {count:,} are expected. {cause}, or its words have another width."
        )
    unknown = None
    if any(mask is not None for _, mask in blocks):
        unknown = _joined([np.zeros_like(block) if mask is None else mask for block, mask in blocks], width)[order]
    return Words(values, unknown, max(lengths), len(lengths) == 1)


def _pieces(path: FilePath) -> Iterator[_Piece]:
    line, in_comment, started = 1, False, False

    def blank(comment: re.Match[str]) -> str:
        nonlocal in_comment
        in_comment = comment[1] == ""
        return " " + "\n" * comment[0].count("\n")

    with opened(path, text=True) as file:
        while text := file.read(CHUNK) + file.readline():
            if "\0" in text:
                raise Error(f"{path} is not UTF-8 text: it holds zero bytes. Save it as UTF-8 or ASCII.")
            if in_comment or "/" in text or "#" in text:
                text = COMMENT.sub(blank, "/* " * in_comment + text)
            if not started and (title := TITLE.match(text)):
                line, text = line + title[0].count("\n"), text[title.end() :]
                started = bool(text)
            data = text.encode().replace(b"_", b"")
            codes = np.frombuffer(data.translate(_CODES), np.uint8)
            edges = np.flatnonzero(np.diff(codes != SPACE, prepend=False, append=False))
            piece = _Piece(path, line, data, codes, edges[::2], edges[1::2])
            misplaced = codes == ADDRESS
            misplaced[piece.starts] = False
            if (foreign := misplaced | (codes == FOREIGN)).any():
                problem = "is no hex word. Words have the digits 0-9, a-f, x and z, and white space between them."
                raise piece.refusal(piece.token_at(int(foreign.argmax())), problem)
            if len(edges) and (sizes := piece.ends - piece.starts).max() > MAX_DIGITS:
                raise piece.refusal(int(sizes.argmax()), f"is past the limit of {MAX_DIGITS:,} digits in a word.")
            yield piece
            line += data.count(b"\n")
    if in_comment:
        raise Error(f"{path}, line {line}: the file ends inside a /* comment, so it looks cut short.")


def _address(piece: _Piece, token: int) -> int:
    digits = piece.text[piece.starts[token] + 1 : piece.ends[token]]
    if not re.fullmatch(rb"[0-9a-fA-F]{1,16}", digits):
        raise piece.refusal(token, "is no address. Write @ and then hex digits, as in @1f.")
    return int(digits, 16)


def _prefixed(piece: _Piece) -> np.ndarray:
    characters = np.frombuffer(piece.text + b" ", np.uint8)
    starts_so = (characters[piece.starts] == ord("0")) & (characters[piece.starts + 1] | 32 == ord("x"))
    return np.asarray(starts_so & (piece.ends - piece.starts > 2))


def _is_c_hex(piece: _Piece, widths: list[int]) -> bool:
    """Whether every word starts with C's 0x, and they cannot be a simulator's, with an x for their second digit."""
    sizes = piece.ends - piece.starts
    if not len(sizes) or not _prefixed(piece).all():
        return False
    return bool(sizes.min() != sizes.max() or sizes[0] not in [-(-width // 4) for width in widths])


def _require_even(path: FilePath, count: int, width: int, written: int) -> None:
    if count * width > 64 * written + CHUNK:
        raise Error(
            f"{path}: a few words have {2 * width} digits, far more than the rest. Put white space between words."
        )


def _decode(piece: _Piece, bits: int | None) -> tuple[np.ndarray, np.ndarray | None]:
    sizes = piece.ends - piece.starts
    longest, kept = int(sizes.max()), -(-(bits or 4 * int(sizes.max())) // 8)
    _require_even(piece.path, len(sizes), longest // 2, len(piece.text))
    digits = np.zeros((len(sizes), max(2 * kept, longest + longest % 2)), np.uint8)  # the lowest first
    for size in np.flatnonzero(np.bincount(sizes)).tolist():
        which = slice(None) if size == sizes.min() == longest else sizes == size
        words = np.lib.stride_tricks.sliding_window_view(piece.codes, size)[piece.starts[which]]
        digits[which, :size] = words[:, ::-1]
        digits[which, size : 2 * kept] = words[:, :1] & UNKNOWN  # a leading x extends upward, as in Verilog
    values, unknown = _bytes(digits & 15), _bytes((digits >> 4) * np.uint8(15)) if digits.max() == UNKNOWN else None
    if bits and 4 * longest > bits:
        spare = np.packbits(np.arange(8 * values.shape[1]) >= bits, bitorder="little")
        too_wide = (values & spare).any(axis=1) | digits[:, -(-bits // 4) : longest].any(axis=1) & (
            sizes > -(-bits // 4)
        )
        if too_wide.any():
            raise piece.refusal(int(too_wide.argmax()), f"does not fit a word of {bits} bits.")
    return values[:, :kept], None if unknown is None else unknown[:, :kept]


def _bytes(digits: np.ndarray) -> np.ndarray:
    return np.asarray(digits[:, ::2] | digits[:, 1::2] << 4)


def _joined(blocks: list[np.ndarray], width: int) -> np.ndarray:
    return np.concatenate(
        [np.pad(block, ((0, 0), (0, width - block.shape[1]))) if block.shape[1] < width else block for block in blocks]
    )


def _order(path: FilePath, jumps: list[tuple[int, int]], total: int) -> slice | np.ndarray:
    """For each address, which word of the file was the last to be put there."""
    if all(before == address for before, address in jumps):
        return slice(None)
    stops = [before for before, _ in jumps[1:]] + [total]
    runs = [(address, start, stop) for (start, address), stop in zip(jumps, stops, strict=True) if stop > start]
    end = 0
    for address, start, stop in sorted(runs):
        if address > end:
            raise Error(
                f"{path}: no word is given for the addresses @{end:x} to @{address - 1:x}. "
                "Every address from @0 to the last needs one."
            )
        end = max(end, address + stop - start)
    order = np.empty(end, np.int64)
    for address, start, stop in runs:
        order[address : address + stop - start] = np.arange(start, stop)
    return order
