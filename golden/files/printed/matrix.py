"""CSV and printed matrices, as arrays of a format."""

import math
import re
import warnings
from collections.abc import Iterator
from itertools import chain

import numpy as np

from emu import Error, Format
from emu.formats import E4M3, F64, UE4M3
from golden.files.opening import FilePath, Shape
from golden.files.printed import decimals
from golden.files.printed.decimals import Printed
from golden.files.printed.table import Table

BITS = re.compile(r"0x[0-9a-f]+")


def read_text(path: FilePath, format: Format | None, shape: Shape | None) -> np.ndarray:
    """In the file's own shape. `shape` only settles whether a first row or column 0, 1, 2, ... is data."""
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
    top, left = _frame_margins(table, printed, shape)
    rows, columns = len(table.row_lines) - top, table.columns - left
    if top or left:
        printed = Printed(*(field.reshape(-1, table.columns)[top:, left:].ravel() for field in printed))

    def place(cell: int) -> str:
        row, column = divmod(cell, columns)
        return table.place((row + top) * table.columns + column + left)

    hints = decimals.Hints(brackets=table.text.bracketed, capital_exponents=table.text.has_capital_exponents)
    if format is None or format.is_float:
        values = decimals.floats(printed, _as_printed(format), place, hints)
    else:
        grouped = printed.places == -3  # as in 1,000
        if table.decimal_commas and grouped.any() and not grouped.all():
            at = place(int(grouped.argmax()))
            raise Error(f"{at}: the comma may group thousands. Write whole numbers without it.")
        values = decimals.integers(printed, format, place, hints)
    return values.reshape(rows, columns) if top or left else values.reshape(table.shape)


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


def _frame_margins(table: Table, printed: Printed, shape: Shape | None) -> tuple[int, int]:
    """The rows above and the columns before the data: one of either, or none.

    A data frame saved without its index starts with the numbers of its columns, and one saved without its header has
    the numbers of its rows. Both could be data too, which only a shape settles.
    """
    rows, columns = len(table.row_lines), table.columns
    if table.text.bracketed or table.has_index or min(rows, columns) < 2:
        return 0, 0
    may_have_header = _counts_from_zero(printed.part(slice(columns)))
    may_have_index = _counts_from_zero(printed.part(slice(None, None, columns)))
    if shape is not None and not _fits(shape, rows, columns):
        if may_have_header and _fits(shape, rows - 1, columns):
            return 1, 0
        if may_have_index and _fits(shape, rows, columns - 1):
            return 0, 1
    where = f"{table.path}, line {table.row_lines[0]}"
    if may_have_header and not _fixes(shape, -2):
        doubt = f"{where}: 0 to {columns - 1} may be the columns' numbers or the first row."
        if columns > 2 and (printed.places[columns:] < 0).all():
            raise Error(f"{doubt} Give the shape, or delete the line.")
        warnings.warn(f"{doubt} They are read as a row; give the shape to settle it.", stacklevel=2)
    if may_have_index and not _fixes(shape, -1):
        doubt = f"{where}: 0 to {rows - 1} may be the rows' numbers or the first column."
        warnings.warn(f"{doubt} They are read as a column; give the shape to settle it.", stacklevel=2)
    return 0, 0


def _counts_from_zero(printed: Printed) -> bool:
    return not printed.places.any() and bool((printed.values == np.arange(len(printed.values))).all())


def _fits(shape: Shape, rows: int, columns: int) -> bool:
    if len(shape) == 2:
        return shape[0] in (rows, -1) and shape[1] in (columns, -1)
    return -1 in shape or math.prod(shape) == rows * columns


def _fixes(shape: Shape | None, axis: int) -> bool:
    """Whether the shape gives this size. If that does not fit, the caller refuses the file."""
    return shape is not None and (-1 not in shape or (len(shape) > 1 and shape[axis] != -1))


def _as_printed(format: Format | None) -> Format:
    """ue4m3 is held as e4m3, so its unused top bit is printed as a sign."""
    return E4M3 if format == UE4M3 else format or F64
