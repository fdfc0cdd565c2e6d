"""Vector registers as rocgdb prints them: `v1   {0x1, 0x0 <repeats 63 times>}`."""

import re
from collections.abc import Iterator

import numpy as np

from emu import Error
from emu.errors import listing
from golden.files.opening import FilePath, opened

MAX_LANES = 128
# `info registers` names each register; `print` numbers its results.
START = re.compile(
    r"^[ \t]*+\$?(v|a|acc|(?<=\$))(\d{1,4})[ \t]*+[=:]?[ \t]*+\{", re.IGNORECASE | re.MULTILINE | re.ASCII
)
ITEM = re.compile(
    r"(0x[0-9a-f]{1,16}|-?(?:0|[1-9]\d{0,19}))(?:\s+<repeats\s+(\d{1,9})\s+times>)?", re.IGNORECASE | re.ASCII
)
RANGE = re.compile(r"(v|a|acc|\$)\[?(\d{1,4})(?:[-:]\1?(\d{1,4}))?\]?", re.ASCII)
Register = tuple[str, int]


def read_dump(path: FilePath, name: str | None) -> np.ndarray:
    """uint32 [lanes, registers]: those in the range `name`, such as v[4:7], or all, in the order of their numbers."""
    with opened(path, text=True) as file:
        text = file.read()
    found: dict[Register, list[int]] = {}
    for register, where, body in _entries(path, text):
        lanes = _lanes(where, body)
        if found.setdefault(register, lanes) != lanes:
            raise Error(f"{where} was printed before, with other values. Keep one stop of one wave in the file.")
        if len(lanes) != (first := len(next(iter(found.values())))):
            raise Error(f"{where} has {len(lanes)} lanes, but the first register has {first}.")
    if not found:
        raise Error(f"{path} holds no vector registers. Each should read like: v1 {{0x1, 0x0 <repeats 63 times>}}")
    return np.array([found[register] for register in _chosen(path, sorted(found), name)], np.uint32).T.copy()


def _entries(path: FilePath, text: str) -> Iterator[tuple[Register, str, str]]:
    line, position = 1, 0
    for start in START.finditer(text):
        line, position = line + text.count("\n", position, start.start()), start.start()
        register = (start[1].lower()[:1] or "$", int(start[2]))
        where = f"{path}, line {line}: {register[0]}{register[1]}"
        body, closed, _ = text[start.end() : start.end() + 64 * MAX_LANES].partition("}")
        if not closed or "{" in body or "..." in body:
            raise Error(f"{where} is cut short. Print it again after `set print elements unlimited`.")
        yield register, where, body


def _lanes(where: str, body: str) -> list[int]:
    lanes: list[int] = []
    for item in body.split(","):
        parts = ITEM.fullmatch(item.strip())
        if not parts or not -(1 << 31) <= int(parts[1], 0) < 1 << 32:
            raise Error(
                f"{where} has {item.strip()[:40]!r} in lane {len(lanes)}, which is no 32-bit word. Print it with p/x."
            )
        if len(lanes) + int(parts[2] or 1) > MAX_LANES:
            raise Error(f"{where} has more than {MAX_LANES} lanes, which no wave has.")
        lanes += [int(parts[1], 0) & 0xFFFFFFFF] * int(parts[2] or 1)
    return lanes


def _chosen(path: FilePath, held: list[Register], name: str | None) -> list[Register]:
    banks = {bank: [number for own, number in held if own == bank] for bank, _ in held}
    holding = listing((f"{bank}{numbers[0]} to {bank}{numbers[-1]}" for bank, numbers in banks.items()), "and")
    if name is None:
        if len(banks) > 1:
            raise Error(
                f"{path} holds {holding}. Say which, as {path}:v0-v3 in a command or with name= in golden.read."
            )
        return held
    if not (span := RANGE.fullmatch(name.lower())) or int(span[2]) > int(span[3] or span[2]):
        raise Error(f"{name!r} is no range of registers in {path}. Write one like v4-v7 or a[0:15].")
    wanted = [(span[1][0], number) for number in range(int(span[2]), int(span[3] or span[2]) + 1)]
    if missing := sorted(set(wanted) - set(held)):
        raise Error(f"{path} does not hold {missing[0][0]}{missing[0][1]}. It has {holding}.")
    return wanted
