"""Hex words as Verilog's $readmemh takes them and $writememh gives them.

    @1  3c00_4000   // the word at address 1
    @0  3f80xxxx    // the word at address 0, whose low half a simulator did not know

These files can have millions of words, so no loop runs over the words. The text is taken a piece at a time, each
character becomes a code, and NumPy finds where the tokens (words and addresses) start and end.
"""

import re
import string
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emu import Error
from emu.integers import ceil_div, round_up
from golden.files.opening import FilePath, opened
from golden.files.raw import padded_to

CHUNK = 1 << 20  # characters that are worked on at once
MAX_DIGITS = 1 << 14
MAX_PADDING = 64  # padding every word to the longest may multiply a file's size by this much
UNKNOWN, ADDRESS, SPACE, FOREIGN = 16, 17, 18, 19  # the codes of characters; a hex digit's is its value
# The widths of a word that holds several elements: powers of two, up to the longest word.
PACKED_WIDTHS = tuple(1 << power for power in range(5, (4 * MAX_DIGITS).bit_length()))

COMMENT = re.compile(r"//[^\n]*|#[^\n]*|/\*.*?(\*/|\Z)", re.DOTALL)
# Blank lines, and lines that start with a plain word that cannot be hex.
TITLE = re.compile(r"(?:[ \t]*+(?:(?=[^\s\d]*?[^\s\da-fxz?_@])[^\s\d]++(?:[ \t][^\n]*+)?)?\n)*+", re.IGNORECASE)


def _code_of(character: str) -> int:
    if character in string.hexdigits:
        return int(character, 16)
    if character in "xXzZ?":
        return UNKNOWN
    if character == "@":
        return ADDRESS
    return SPACE if character in " \t\n\f\v" else FOREIGN


_CODES = bytes(_code_of(chr(byte)) for byte in range(256))


class Words(NamedTuple):
    values: np.ndarray  # uint8 [words, bytes], the low byte first; x and z digits are zero
    unknown: np.ndarray | None  # the same shape, with the bits of x and z digits set; None if there are none
    digits: int  # in the longest word
    padded: bool  # every word is written with that many


class _Decoded(NamedTuple):
    """The words of one piece, as in `Words`."""

    values: np.ndarray
    unknown: np.ndarray | None


class _Jump(NamedTuple):
    """An @ in the file."""

    words_before: int
    address: int


class _Piece(NamedTuple):
    """Some whole lines without their comments, and where their words and addresses start and end."""

    path: FilePath
    first_line: int
    text: bytes
    codes: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return np.asarray(self.ends - self.starts)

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
    is_c_hex, total = False, 0
    blocks: list[_Decoded] = []
    jumps = [_Jump(0, 0)]
    lengths: set[int] = set()  # of the words so far, in digits
    for piece in _pieces(path):
        is_address = piece.codes[piece.starts] == ADDRESS
        for earlier_addresses, token in enumerate(np.flatnonzero(is_address).tolist()):
            jumps.append(_Jump(total + token - earlier_addresses, _address(piece, token)))
        piece = piece._replace(starts=piece.starts[~is_address], ends=piece.ends[~is_address])
        if not len(piece.starts):
            continue
        if not total:
            is_c_hex = _is_c_hex(piece, (bits,) if bits else (element_bits, *PACKED_WIDTHS))
        if is_c_hex:
            piece = _without_prefixes(piece)
        sizes = piece.sizes
        total += len(sizes)
        lengths.update(_distinct(sizes[:-1]))
        others_agree = len(lengths) == 1 and total > 2
        ends_the_file = piece.ends[-1] == len(piece.text)  # any other piece ends with a newline
        if others_agree and ends_the_file and sizes[-1] < min(lengths):
            raise piece.refusal(-1, "is shorter than every other word and ends the file, which looks cut short.")
        lengths.add(int(sizes[-1]))
        blocks.append(_decode(piece, bits))
    if not total:
        raise Error(f"{path} holds no hex words. Check that the program that writes it has finished.")
    width = ceil_div(bits or 4 * max(lengths), 8)
    if bits is None:
        _require_similar_lengths(path, total, width, sum(block.values.size for block in blocks))
    values, unknown = _joined(blocks, width, _order(path, jumps, total))
    if count is not None and len(values) != count:
        cause = "It is cut short" if len(values) < count else "It holds something more"
        raise Error(
            f"{path} holds {len(values):,} words, but {count:,} are expected. {cause}, or its words have another width."
        )
    return Words(values, unknown, max(lengths), len(lengths) == 1)


def bits_above(bits: int, width: int) -> np.ndarray:
    """A mask for words of `width` bytes: all but their lowest `bits` bits."""
    return np.packbits(np.arange(8 * width) >= bits, bitorder="little")


def _pieces(path: FilePath) -> Iterator[_Piece]:
    line, in_comment, past_title = 1, False, False

    def blank(comment: re.Match[str]) -> str:
        nonlocal in_comment
        in_comment = comment[1] == ""  # a /* that ran to the end of the piece
        return " " + "\n" * comment[0].count("\n")

    with opened(path, text=True) as file:
        while text := file.read(CHUNK) + file.readline():
            if "\0" in text:
                raise Error(f"{path} is not UTF-8 text: it holds zero bytes. Save it as UTF-8 or ASCII.")
            if in_comment:
                text = "/* " + text
            if "/" in text or "#" in text:
                text = COMMENT.sub(blank, text)
            if not past_title and (title := TITLE.match(text)):
                line += title[0].count("\n")
                text = text[title.end() :]
                past_title = bool(text)
            piece = _tokens(path, line, text.encode().replace(b"_", b""))
            yield piece
            line += piece.text.count(b"\n")
    if in_comment:
        raise Error(f"{path}, line {line}: the file ends inside a /* comment, so it looks cut short.")


def _tokens(path: FilePath, first_line: int, text: bytes) -> _Piece:
    codes = np.frombuffer(text.translate(_CODES), np.uint8)
    edges = np.flatnonzero(np.diff(codes != SPACE, prepend=False, append=False))
    piece = _Piece(path, first_line, text, codes, starts=edges[::2], ends=edges[1::2])
    misplaced_at = codes == ADDRESS
    misplaced_at[piece.starts] = False
    foreign = misplaced_at | (codes == FOREIGN)
    if foreign.any():
        problem = "is no hex word. Words have the digits 0-9, a-f, x and z, and white space between them."
        raise piece.refusal(piece.token_at(int(foreign.argmax())), problem)
    if piece.sizes.max(initial=0) > MAX_DIGITS:
        raise piece.refusal(int(piece.sizes.argmax()), f"is past the limit of {MAX_DIGITS:,} digits in a word.")
    return piece


def _address(piece: _Piece, token: int) -> int:
    digits = piece.text[piece.starts[token] + 1 : piece.ends[token]]
    if not re.fullmatch(rb"[0-9a-fA-F]{1,16}", digits):
        raise piece.refusal(token, "is no address. Write @ and then hex digits, as in @1f.")
    return int(digits, 16)


def _prefixed(piece: _Piece) -> np.ndarray:
    """Which words are 0x or 0X and then something more."""
    characters = np.frombuffer(piece.text + b" ", np.uint8)
    first, second = characters[piece.starts], characters[piece.starts + 1]
    return np.asarray((first == ord("0")) & ((second == ord("x")) | (second == ord("X"))) & (piece.sizes > len("0x")))


def _is_c_hex(piece: _Piece, widths: tuple[int, ...]) -> bool:
    """Whether every word starts with C's 0x, and they cannot be a simulator's, with an x for their second digit."""
    if not _prefixed(piece).all():
        return False
    sizes = piece.sizes
    could_be_a_simulators = sizes.min() == sizes.max() and sizes[0] in [ceil_div(width, 4) for width in widths]
    return not could_be_a_simulators


def _without_prefixes(piece: _Piece) -> _Piece:
    prefixed = _prefixed(piece)
    if not prefixed.all():
        raise piece.refusal(int(prefixed.argmin()), "lacks the 0x that the words before it have.")
    return piece._replace(starts=piece.starts + len("0x"))


def _distinct(sizes: np.ndarray) -> list[int]:
    """Like np.unique, without its sort."""
    return list(np.flatnonzero(np.bincount(sizes)).tolist())


def _require_similar_lengths(path: FilePath, count: int, width: int, written: int) -> None:
    """Called before `count` words, which take `written` bytes now, are all padded to `width` bytes."""
    if count * width > MAX_PADDING * written + CHUNK:
        raise Error(
            f"{path}: a few words have {2 * width} digits, far more than the rest. Put white space between words."
        )


def _decode(piece: _Piece, bits: int | None) -> _Decoded:
    sizes = piece.sizes
    longest = int(sizes.max())
    width = ceil_div(bits or 4 * longest, 8)
    _require_similar_lengths(piece.path, len(sizes), longest // 2, len(piece.text))
    digits = np.zeros((len(sizes), max(2 * width, round_up(longest, 2))), np.uint8)  # codes, the lowest digit first
    distinct = _distinct(sizes)
    for size in distinct:
        which = slice(None) if len(distinct) == 1 else sizes == size
        words = np.lib.stride_tricks.sliding_window_view(piece.codes, size)[piece.starts[which]]
        digits[which, :size] = words[:, ::-1]
        digits[which, size : 2 * width] = words[:, :1] & UNKNOWN  # a leading x extends upward, as in Verilog
    values = _bytes(digits & 0xF)
    if bits and 4 * longest > bits:
        _require_width(piece, digits[:, :longest], values, bits)
    if digits.max() < UNKNOWN:
        return _Decoded(values[:, :width], None)
    unknown = _bytes((digits == UNKNOWN) * np.uint8(0xF))
    return _Decoded(values[:, :width], unknown[:, :width])


def _require_width(piece: _Piece, digits: np.ndarray, values: np.ndarray, bits: int) -> None:
    """A word may be written with more digits than its `bits` take, if those are zeros."""
    allowed = ceil_div(bits, 4)
    has_high_bits = (values & bits_above(bits, values.shape[1])).any(axis=1)
    has_more_digits = (piece.sizes > allowed) & digits[:, allowed:].any(axis=1)  # which finds an x there too
    too_wide = has_high_bits | has_more_digits
    if too_wide.any():
        raise piece.refusal(int(too_wide.argmax()), f"does not fit a word of {bits} bits.")


def _bytes(digits: np.ndarray) -> np.ndarray:
    """Each pair of hex digits as a byte, the low digit first."""
    return np.asarray(digits[:, ::2] | digits[:, 1::2] << 4)


def _joined(blocks: list[_Decoded], width: int, order: slice | np.ndarray) -> _Decoded:
    def join(arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([padded_to(array, width) for array in arrays])[order]

    values = join([block.values for block in blocks])
    if all(block.unknown is None for block in blocks):
        return _Decoded(values, None)
    masks = [np.zeros_like(block.values) if block.unknown is None else block.unknown for block in blocks]
    return _Decoded(values, join(masks))


def _order(path: FilePath, jumps: list[_Jump], total: int) -> slice | np.ndarray:
    """For each address, which word of the file was the last to be put there."""
    if all(jump.words_before == jump.address for jump in jumps):
        return slice(None)
    # Each run of the file's words, from `start` up to `stop`, goes to `address` and on.
    stops = [jump.words_before for jump in jumps[1:]] + [total]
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
