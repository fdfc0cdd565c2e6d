"""CuTe's thread-value layouts, as `cute::print` writes them or as C++ declares them.

    ((_4,_8),(_2,_2)):((_32,_1),(_16,_8))

The shape is before the colon and the strides after. The first mode counts threads and the second values, each with its
first digit fastest. So thread 5 is (1, 1), value 1 is (1, 0), and they hold offset 32 + 1 + 16 = 49. Offsets run down
the columns of the tile, whose height the layout does not say: with 16 rows, that is row 1 of column 3.
"""

import math
import re
from collections import deque
from typing import Any

import numpy as np

from emu import Error

MAX_SLOTS = 1 << 20  # over all threads
MAX_DEPTH = 8  # of brackets
PRINTED = re.compile(r"\([\s(]*_?\d[^:]*\)\s*:\s*\(.*\)", re.DOTALL)
DECLARED = re.compile(r"\bLayout\s*(<\s*(?:cute::)?Shape\b.*>)", re.DOTALL)


def is_cute(text: str) -> bool:
    return bool(DECLARED.search(text) or PRINTED.search(text))


def offsets_of(text: str) -> np.ndarray:
    """int [threads, values]"""
    shape, strides = _parsed(text)
    if len(shape) != 2 or len(strides) != 2:
        raise _unreadable(text)
    modes = [_digits(text, *mode) for mode in zip(shape, strides, strict=True)]
    if not 0 < math.prod(size for digits in modes for size, _ in digits) <= MAX_SLOTS:
        raise Error(f"The CuTe layout must have from 1 to {MAX_SLOTS:,} slots over all its threads.")
    threads, values = map(_offsets, modes)
    return np.add.outer(threads, values)


def table_of(offsets: np.ndarray, rows: int) -> np.ndarray:
    """[threads, values, (row, column)]"""
    return np.stack([offsets % rows, offsets // rows], axis=-1)


def _parsed(text: str) -> tuple[Any, Any]:
    """The shape and the strides, as nested lists."""
    if re.search(r"Sw(izzle)?\s*<", text):
        raise Error("The CuTe layout is swizzled, so it is one of memory. Give the one from (thread, value).")
    if declared := DECLARED.search(text):
        bare = re.sub(r"cute::|Shape|Stride", "", re.sub(r"\b(?:Int|C)\s*<\s*(\d+)\s*>", r"\1", declared[1]))
        bare = bare.replace("<", "(").replace(">", ")")
    else:
        printed = PRINTED.search(text)
        bare = f"({printed[0].replace(':', ',')})" if printed else ""
    tokens = deque(re.findall(r"\d{1,9}|[^\s_,]", bare))
    parsed = _nested(text, tokens, MAX_DEPTH)
    if tokens or len(parsed) != 2 or not all(isinstance(part, list) for part in parsed):
        raise _unreadable(text)
    return parsed[0], parsed[1]


def _nested(text: str, tokens: deque[str], depth: int) -> Any:
    token = tokens.popleft() if tokens else ""
    if token.isdecimal():
        return int(token)
    if token != "(" or not depth:
        raise _unreadable(text)
    items = []
    while not tokens or tokens[0] != ")":
        items.append(_nested(text, tokens, depth - 1))
    tokens.popleft()
    return items


def _digits(text: str, shape: Any, strides: Any) -> list[tuple[int, int]]:
    """One mode's (size, stride) pairs, the fastest first."""
    if isinstance(shape, int) and isinstance(strides, int):
        return [(shape, strides)]
    if isinstance(shape, int) or isinstance(strides, int) or len(shape) != len(strides):
        raise _unreadable(text)
    return [digit for part in zip(shape, strides, strict=True) for digit in _digits(text, *part)]


def _offsets(digits: list[tuple[int, int]]) -> np.ndarray:
    offsets = np.zeros(1, np.int64)
    for size, stride in digits:
        offsets = np.add.outer(np.arange(size) * stride, offsets).ravel()
    return offsets


def _unreadable(text: str) -> Error:
    return Error(
        f"{text.strip()!r:.80} is no CuTe layout from (thread, value). It needs two modes of plain numbers, and a "
        "stride for each size, as in ((_4,_8),(_2,_2)):((_32,_1),(_16,_8))."
    )
