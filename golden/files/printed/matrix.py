"""CSV and printed matrices, as arrays of a format."""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np

from emu import Error, Format
from emu.formats import F64
from golden.files.opening import FilePath, Shape
from golden.files.printed import decimals
from golden.files.printed.decimals import Printed
from golden.files.printed.table import Table

BITS = re.compile(r"0x[0-9a-f]+")


def read_text(path: FilePath, format: Format | None, shape: Shape | None) -> np.ndarray:
    """In the file's own shape. `shape` only settles whether a first row 0, 1, 2, ... is a header."""
    table = Table(path)
    batches: Iterator[list[str]] = iter(table)
    first = next(batches)
    batches = chain([first], batches)
    if any(BITS.fullmatch(cell) for cell in first):
        pieces, done = [], 0
        for cells in batches:
            pieces.append(_bits(cells, format, table, done))
            done += len(cells)
        return np.concatenate(pieces).reshape(table.shape)
    parsed = [decimals.parse(cells) for cells in batches]
    printed = Printed(*(np.concatenate(field) for field in zip(*parsed, strict=True)))
    del parsed  # a second copy of the whole file
    if table.text.ends_abruptly and decimals.last_looks_cut(printed):
        raise Error(
            f"{table.place(len(printed.values) - 1)}: the last number is shorter than all others, "
            "so the file looks cut short."
        )
    skipped = table.columns if _has_header(table, printed, shape) else 0
    printed = printed.part(slice(skipped, None))

    def place(cell: int) -> str:
        return table.place(cell + skipped)

    if format is None or format.is_float:
        values = decimals.floats(printed, format or F64, place, by_numpy=table.text.bracketed)
    else:
        grouped = printed.places == -3  # as in 1,000
        if table.decimal_commas and grouped.any() and not grouped.all():
            at = place(int(grouped.argmax()))
            raise Error(f"{at}: the comma may group thousands. Write whole numbers without it.")
        values = decimals.integers(printed, format, place)
    return values.reshape(-1, table.columns) if skipped else values.reshape(table.shape)


def _bits(cells: list[str], format: Format | None, table: Table, before: int) -> np.ndarray:
    if format is None:
        raise Error(f"{table.path} holds bits, in hex, but does not say of which format. Give it, as in --format f16.")
    for at, cell in enumerate(cells):
        if cell != "0" and not (BITS.fullmatch(cell) and int(cell, 16) >> format.bits == 0):  # %#x prints zero bare
            raise Error(
                f"{table.place(before + at)}: {cell[:40]!r} is not the {format.bits} bits of one {format}, "
                "in hex with 0x."
            )
    return np.array([int(cell, 16) for cell in cells], format.bits_dtype).view(format.dtype)


def _has_header(table: Table, printed: Printed, shape: Shape | None) -> bool:
    """A data frame saved without its index starts with the numbers of its columns."""
    columns, rows = table.columns, len(table.row_lines)
    if table.text.bracketed or min(rows, columns) < 2 or printed.places[:columns].any():
        return False
    if (printed.values[:columns] != np.arange(columns)).any():
        return False
    if shape is not None and -1 not in shape:
        return shape == (rows - 1, columns)
    if columns > 2 and (printed.places[columns:] < 0).all():
        raise Error(
            f"{table.path}, line {table.row_lines[0]}: 0 to {columns - 1} may be the columns' numbers "
            "or the first row. Give the shape, or delete the line."
        )
    return False
