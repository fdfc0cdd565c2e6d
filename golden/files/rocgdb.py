"""Vector registers as rocgdb prints them: `v1   {0x1, 0x0 <repeats 63 times>}`."""

import re
from collections.abc import Iterator

import numpy as np

from emu import Error
from emu.errors import listing
from golden.files.opening import FilePath, opened

MAX_LANES = 128
MAX_CHARACTERS = 64 * MAX_LANES  # between the braces of one register
# `info registers` names each register; `print` numbers its results.
START = re.compile(
    r"^[ \t]*+\$?(v|a|acc|(?<=\$))(\d{1,4})[ \t]*+[=:]?[ \t]*+\{", re.IGNORECASE | re.MULTILINE | re.ASCII
)
# A word, and how many lanes repeat it.
ITEM = re.compile(
    r"(0x[0-9a-f]{1,16}|-?(?:0|[1-9]\d{0,19}))(?:\s+<repeats\s+(\d{1,9})\s+times>)?", re.IGNORECASE | re.ASCII
)
# The bank, the first register and the last: v4, v4-v7 or a[0:15].
RANGE = re.compile(r"(v|a|acc|\$)\[?(\d{1,4})(?:[-:]\1?(\d{1,4}))?\]?", re.ASCII)
Register = tuple[str, int]  # the bank ("v", "a", or "$" for a result of `print`) and the number


def read_dump(path: FilePath, name: str | None) -> np.ndarray:
    """uint32 [lanes, registers]: those in the range `name`, such as v[4:7], or all, in the order of their numbers."""
    with opened(path, text=True) as file:
        text = file.read()
    found: dict[Register, list[int]] = {}
    for register, where, body in _entries(path, text):
        lanes = _lanes(where, body)
        if found.setdefault(register, lanes) != lanes:
            raise Error(f"{where} was printed before, with other values. Keep one stop of one wave in the file.")
        first = next(iter(found.values()))
        if len(lanes) != len(first):
            raise Error(f"{where} has {len(lanes)} lanes, but the first register has {len(first)}.")
    if not found:
        raise Error(f"{path} holds no vector registers. Each should read like: v1 {{0x1, 0x0 <repeats 63 times>}}")
    return np.array([found[register] for register in _chosen(path, sorted(found), name)], np.uint32).T.copy()


def _entries(path: FilePath, text: str) -> Iterator[tuple[Register, str, str]]:
    """Each register, where it stands (for messages), and the text between its braces."""
    line, position = 1, 0
    for start in START.finditer(text):
        line += text.count("\n", position, start.start())
        position = start.start()
        bank, number = start[1].lower()[:1] or "$", int(start[2])
        where = f"{path}, line {line}: {bank}{number}"
        body, closed, _ = text[start.end() : start.end() + MAX_CHARACTERS].partition("}")
        if not closed or "{" in body or "..." in body:
            raise Error(f"{where} is cut short. Print it again after `set print elements unlimited`.")
        yield (bank, number), where, body


def _lanes(where: str, body: str) -> list[int]:
    lanes: list[int] = []
    for item in body.split(","):
        parts = ITEM.fullmatch(item.strip())
        if not parts or not -(1 << 31) <= int(parts[1], 0) < 1 << 32:
            raise Error(
                f"{where} has {item.strip()[:40]!r} in lane {len(lanes)}, which is no 32-bit word. Print it with p/x."
            )
        word, repeats = int(parts[1], 0), int(parts[2] or 1)
        if len(lanes) + repeats > MAX_LANES:
            raise Error(f"{where} has more than {MAX_LANES} lanes, which no wave has.")
        lanes += [word & 0xFFFFFFFF] * repeats
    return lanes


def _chosen(path: FilePath, held: list[Register], name: str | None) -> list[Register]:
    banks = {bank: [number for own, number in held if own == bank] for bank, _ in held}
    holding = listing((f"{bank}{numbers[0]} to {bank}{numbers[-1]}" for bank, numbers in banks.items()), "and")
    if name is None:
        if len(banks) > 1:
            raise Error(f"{path} holds {holding}. Say which, as {path}:v0-v3 (in Python, with name=).")
        return held
    wanted = _registers_in(name)
    if not wanted:
        raise Error(f"{name!r} is no range of registers in {path}. Write one like v4-v7 or a[0:15].")
    if missing := set(wanted) - set(held):
        bank, number = min(missing)
        raise Error(f"{path} does not hold {bank}{number}. It has {holding}.")
    return wanted


def _registers_in(name: str) -> list[Register]:
    span = RANGE.fullmatch(name.lower())
    if not span:
        return []
    bank, first, last = span.groups()
    return [(bank[0], number) for number in range(int(first), int(last or first) + 1)]
