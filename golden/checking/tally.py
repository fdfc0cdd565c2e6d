"""How many outputs differ, where, and by how much."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from emu import Format
from emu.integers import ceil_div
from emu.internal import to_float64
from golden.checking.emulation.outcome import Outcome
from golden.checking.emulation.tilewise import tiles
from golden.checking.report import Difference

SHOWN = 5
Namer = Callable[[int, int, int], tuple[tuple[int, ...], str]]  # (item, row, column) to an index and its words


def tally(outcome: Outcome, expected: np.ndarray, wrong: np.ndarray, name: Namer) -> dict[str, Any]:
    """Fields of a report: `mismatches`, `ulps`, `max_ulps`, and as `differences` the first few and the worst."""
    ulps, farthest = np.zeros(wrong.shape, np.float32), -1.0
    worst: tuple[int, ...] = (0, 0, 0)
    for window in tiles(wrong.shape):
        if wrong[window].any():
            ulps[window] = np.where(wrong[window], outcome[window].ulps(expected[window]), 0)
            distances = np.fmax(ulps[window], 0)
            if distances.max() > farthest:
                farthest, place = distances.max(), np.unravel_index(distances.argmax(), distances.shape)
                worst = tuple(int(cut.start + at) for cut, at in zip(window, place, strict=True))
    places: list[Any] = [np.unravel_index(at, wrong.shape) for at in _first(wrong.ravel(), SHOWN)]
    measured = bool(wrong[worst] and not np.isnan(ulps[worst]))
    if measured and worst not in places:
        places[-1] = worst
    differences = []
    for place in places:
        index, words = name(*map(int, place))
        ours, theirs = expected.view(outcome.bits.dtype)[place], outcome.bits[place]
        unknown = outcome.unknown is not None and outcome.unknown[place]
        differences.append(
            Difference(
                index=index,
                place=words,
                expected_bits=hexadecimal(ours, outcome.format),
                actual_bits="x" if unknown else hexadecimal(theirs, outcome.format),
                expected=decimal(ours, outcome.format),
                actual="unknown" if unknown else decimal(theirs, outcome.format),
                ulps=None if np.isnan(ulps[place]) else outcome.exact_ulps(expected, place),
            )
        )
    most = outcome.exact_ulps(expected, worst) if measured else None
    return {"mismatches": int(np.count_nonzero(wrong)), "ulps": ulps, "max_ulps": most, "differences": differences}


def by_index(batch: tuple[int, ...], core: int = 2) -> Namer:
    """Names an output by its index in the user's array, which has `core` axes after the batch."""

    def name(item: int, *place: int) -> tuple[tuple[int, ...], str]:
        index = (*map(int, np.unravel_index(item, batch) if batch else ()), *place[:core])
        return index, str(list(index))

    return name


def _first(flags: np.ndarray, count: int) -> list[int]:
    """The first few that are set, without listing all."""
    found: list[int] = []
    start = 0
    while len(found) < count and flags[start:].any():
        found.append(start + int(flags[start:].argmax()))
        start = found[-1] + 1
    return found


def hexadecimal(bits: Any, format: Format) -> str:
    return f"0x{int(bits):0{ceil_div(format.bits, 4)}x}"


def decimal(bits: Any, format: Format) -> str:
    """Enough digits to tell the value from its neighbours."""
    value = float(to_float64(np.array(bits, format.bits_dtype).view(format.dtype)))
    if not format.is_float:
        return str(int(value))
    digits = 2 + int((format.fraction_bits + 1) * math.log10(2))
    return f"{value:.{digits}g}"
