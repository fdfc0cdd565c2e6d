"""Sets of indices, regions and schedules, in the user's terms."""

import shlex
from typing import Any

import numpy as np

from emu import Epilogue, Instruction, Schedule
from emu.errors import listing

EPILOGUE_ORDER = ("scale_order", "fused", "fused_beta", "bias_first", "round_before_bias")  # what a search may change
EPILOGUE_SETTINGS = ("output", "saturate", *EPILOGUE_ORDER)
MOST_RANGES = 6
MOST_RECTANGLES = 3
Nouns = tuple[str, str]


def plural(noun: str, number: int) -> str:
    return noun if number == 1 or noun == "k" else f"{noun}s"


def count(number: int, noun: str) -> str:
    return f"{number:,} {plural(noun, number)}"


def ranges(indices: Any) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive numbers."""
    ordered = np.unique(indices)
    ends = np.flatnonzero(np.diff(ordered) > 1)
    return list(zip(ordered[np.r_[0, ends + 1]].tolist(), ordered[np.r_[ends, -1]].tolist(), strict=True))


def spans(indices: Any) -> str:
    """'3, 8 to 15 and 20'"""
    found = ranges(indices)
    words = [str(first) if first == last else f"{first} to {last}" for first, last in found[:MOST_RANGES]]
    rest = sum(last - first + 1 for first, last in found[MOST_RANGES:])
    if rest:
        words.append(f"{rest:,} more")
    return listing(words, "and")


def numbered(noun: str, indices: Any, size: int = 0) -> str:
    """'row 3', 'rows 0 to 15', or where the set repeats along an axis of this size, 'rows 8 to 15 of every 16'."""
    indices = np.unique(indices)
    noun = plural(noun, len(indices))
    if len(ranges(indices)) > 2 and size > indices[-1]:
        member = np.zeros(size, bool)
        member[indices] = True
        for period in (1 << bit for bit in range(1, (size // 2).bit_length())):
            if (member[period:] == member[:-period]).all():
                return f"{noun} {spans(indices[indices < period])} of every {period}"
    return f"{noun} {spans(indices)}"


def item_name(item: int, batch: tuple[int, ...]) -> str:
    return str(item if len(batch) < 2 else tuple(map(int, np.unravel_index(item, batch))))


def region(
    mask: np.ndarray, batch: tuple[int, ...] = (), unit: str = "batch item", nouns: Nouns = ("row", "column")
) -> str:
    """Where a mask [items, rows, columns] is set."""
    items, plane = np.flatnonzero(mask.any(axis=(1, 2))), _in_any_item(mask)
    parts = []
    if len(items) < len(mask):
        parts.append(_items(unit, items, len(mask), batch))
    parts += _rectangles(plane, nouns)
    if not parts:
        return "every output" if mask.all() else "all over D"
    return ", ".join(parts)


def _in_any_item(mask: np.ndarray) -> np.ndarray:
    return np.asarray(mask[0] if len(mask) == 1 else mask.any(axis=0))


def exact_region(
    mask: np.ndarray, batch: tuple[int, ...] = (), unit: str = "batch item", nouns: Nouns = ("row", "column")
) -> str:
    """As `region`, but the words take in nothing that is not set. What they leave out is counted."""
    plane, items = _in_any_item(mask), np.flatnonzero(mask.any(axis=(1, 2)))
    total = int(np.count_nonzero(mask))
    if total != len(items) * np.count_nonzero(plane):  # the items differ
        plane, items = mask[items[0]], items[:1]
    groups = _alike_rows(plane)[:MOST_RECTANGLES]
    parts = [_items(unit, items, len(mask), batch)] if len(items) < len(mask) else []
    parts.append("; ".join(_rectangle(rows, np.flatnonzero(plane[rows[0]]), plane.shape, nouns) for rows in groups))
    words = ", ".join(filter(None, parts))
    rest = total - len(items) * sum(len(rows) * int(np.count_nonzero(plane[rows[0]])) for rows in groups)
    return f"{words}; and {rest:,} more elsewhere" if rest else words


def _items(unit: str, items: np.ndarray, size: int, batch: tuple[int, ...]) -> str:
    return numbered(unit, items, size) if len(batch) < 2 else _listed_items(unit, items, batch)


def _alike_rows(plane: np.ndarray) -> list[list[int]]:
    """Groups of rows that are set in the same columns."""
    rows = np.flatnonzero(plane.any(axis=1))
    groups: dict[bytes, list[int]] = {}
    for row, pattern in zip(rows.tolist(), np.packbits(plane, axis=1)[rows], strict=True):
        groups.setdefault(pattern.tobytes(), []).append(row)
    return list(groups.values())


def _listed_items(unit: str, items: np.ndarray, batch: tuple[int, ...]) -> str:
    names = [item_name(item, batch) for item in items[:MOST_RANGES]]
    if len(items) > MOST_RANGES:
        names.append("more")
    return f"{plural(unit, len(items))} {listing(names, 'and')}"


def _rectangles(plane: np.ndarray, nouns: Nouns) -> list[str]:
    """One for each group of rows that are set in the same columns if those are few, or else one around them all."""
    rows, groups = np.flatnonzero(plane.any(axis=1)), _alike_rows(plane)
    if 1 < len(groups) <= MOST_RECTANGLES:
        found = (_rectangle(same, np.flatnonzero(plane[same[0]]), plane.shape, nouns) for same in groups)
        return ["; ".join(found)]
    return list(filter(None, [_rectangle(rows, np.flatnonzero(plane.any(axis=0)), plane.shape, nouns)]))


def _rectangle(rows: Any, columns: Any, shape: tuple[int, ...], nouns: Nouns) -> str:
    axes = zip(nouns, (rows, columns), shape, strict=True)
    return ", ".join(numbered(noun, indices, size) for noun, indices, size in axes if len(indices) < size)


def recipe(asked: Instruction, op: Instruction, schedule: Schedule, epilogue: dict[str, Any]) -> dict[str, str]:
    """What was found, as Python to paste and as flags. `epilogue` has the settings that differ from the user's."""
    python, flags = [f"schedule = emu.{schedule!r}"], []
    for name, value in (schedule.settings | epilogue).items():
        flags += _flag(name, value)
    if op is not asked:
        formats = (op.a.format.name, op.b.format.name)
        lanes = f", lanes={op.lanes}" if 0 < op.lanes <= 64 and op.lanes == asked.lanes else ""
        python.insert(0, f"op = emu.instruction({op.target!r}, {op.name!r}, inputs={formats}{lanes})")
        flags = ["--instruction", op.name, *flags]
        if (op.a.format, op.b.format) != (asked.a.format, asked.b.format):
            python.insert(1, f"a, b = emu.cast(a, {formats[0]!r}), emu.cast(b, {formats[1]!r})")
    if epilogue:
        settings = ", ".join(f"{name}={value!r}" for name, value in epilogue.items())
        python.append(f"epilogue = dataclasses.replace(epilogue, {settings})")
    return {"python": "; ".join(python), "flags": shlex.join(flags)}


def _flag(name: str, value: Any) -> list[str]:
    flag = f"--{name.replace('_', '-')}"
    if isinstance(value, bool):
        return [flag] if value else []
    return [flag, ",".join(map(str, value)) if isinstance(value, tuple) else str(value)]


def changes(given: Epilogue, found: Epilogue) -> dict[str, Any]:
    return {name: getattr(found, name) for name in EPILOGUE_SETTINGS if getattr(found, name) != getattr(given, name)}
