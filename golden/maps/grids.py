"""A lane map laid out in cells, by matrix or by register, and as terminal text."""

import colorsys
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text

from golden.maps.entries import LaneMap, Placement


class Cell(NamedTuple):
    lines: tuple[str, str]
    lane: int

    @property
    def colour(self) -> str:
        """Pale, so that black text reads on it. Hues step by the golden ratio, so that near lanes differ most."""
        shades = colorsys.hls_to_rgb(self.lane * 0.618034 % 1, 0.85 - 0.05 * (self.lane // 16 % 4), 0.65)
        return "#" + "".join(f"{round(255 * shade):02x}" for shade in shades)


class Grid(NamedTuple):
    caption: str
    rows: int
    columns: int
    joiner: str  # between a cell's two lines, where there is room for only one
    cells: dict[tuple[int, int], Cell]


def grids(lane_map: LaneMap, by: str, entries: list[Placement]) -> list[Grid]:
    """One for each block by matrix, and one in all by register."""
    (blocks, rows, columns), width = lane_map.layout.shape, lane_map.operand.width
    groups: dict[int, dict[tuple[int, int], list[Placement]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        groups[entry.block if by == "matrix" else 0][entry[1:3] if by == "matrix" else entry[3:5]].append(entry)
    found = []
    for block, shared in groups.items():
        cells = {at: _cell(by, blocks, *copies) for at, copies in shared.items()}
        more = ", + marks one of several" * any(len(copies) > 1 for copies in shared.values())
        slots = f"slots are {width} bits, from register 0's low bits up"
        if by == "matrix":
            caption = f"{f'Block {block}. ' * (blocks > 1)}Each cell is a lane and a slot{more}; {slots}."
            found.append(Grid(caption, rows, columns, ":", cells))
        else:
            caption = f"Lanes down, slots across; {slots}. Each cell is {'block/' * (blocks > 1)}row and column{more}."
            found.append(Grid(caption, lane_map.layout.lanes, lane_map.layout.slots, ",", cells))
    return found


def _cell(by: str, blocks: int, first: Placement, *others: Placement) -> Cell:
    mark = "+" * bool(others)
    if by == "matrix":
        return Cell((f"{first.lane}{mark}", str(first.slot)), first.lane)
    return Cell((f"{f'{first.block}/' * (blocks > 1)}{first.row}", f"{first.column}{mark}"), first.lane)


def terminal_lines(grid: Grid, width: int) -> Iterator[Text]:
    """Columns that do not fit the width continue in another band."""
    size = 1 + max(len(str(grid.columns)), *(len(grid.joiner.join(cell.lines)) for cell in grid.cells.values()))
    band = 1 << (max(1, (width - 4) // size).bit_length() - 1)
    yield Text(grid.caption)
    for first in range(0, grid.columns, band):
        columns = range(first, min(first + band, grid.columns))
        yield Text("\n    " + "".join(f"{column:>{size}}" for column in columns), "bold")
        for row in range(grid.rows):
            line = Text.assemble((f"{row:>3} ", "bold"))
            for cell in (grid.cells.get((row, column)) for column in columns):
                line.append(
                    f"{grid.joiner.join(cell.lines) if cell else '.':>{size}}", cell and f"black on {cell.colour}"
                )
            yield line
