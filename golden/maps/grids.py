"""A lane map laid out in cells, by matrix or by register, and as terminal text."""

import colorsys
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text

from golden.maps.entries import LaneMap, Placement

GOLDEN_RATIO = 0.618034
ROW_LABEL = 4  # characters before the first cell of a line


class Cell(NamedTuple):
    lines: tuple[str, str]
    lane: int

    @property
    def colour(self) -> str:
        """Pale, so that black text reads on it. Hues step by the golden ratio, so that near lanes differ most."""
        hue = self.lane * GOLDEN_RATIO % 1
        lightness = 0.85 - 0.05 * (self.lane // 16 % 4)  # a little darker for each 16 lanes
        shades = colorsys.hls_to_rgb(hue, lightness, s=0.65)
        return "#" + "".join(f"{round(255 * shade):02x}" for shade in shades)


class Grid(NamedTuple):
    caption: str
    rows: int
    columns: int
    joiner: str  # between a cell's two lines, where there is room for only one
    cells: dict[tuple[int, int], Cell]


def grids(lane_map: LaneMap, by: str, entries: list[Placement]) -> list[Grid]:
    """One for each block by matrix, and one in all by register."""
    if not entries:
        return []
    if by == "register":
        return [_by_register(lane_map, entries)]
    by_block: dict[int, list[Placement]] = defaultdict(list)
    for entry in entries:
        by_block[entry.block].append(entry)
    return [_by_matrix(lane_map, block, own) for block, own in by_block.items()]


def _by_matrix(lane_map: LaneMap, block: int, entries: list[Placement]) -> Grid:
    blocks, rows, columns = lane_map.layout.shape
    cells: dict[tuple[int, int], Cell] = {}
    for at, first, mark in _first_in_each_cell(entries, "row", "column"):
        cells[at] = Cell((f"{first.lane}{mark}", str(first.slot)), first.lane)
    caption = f"Each cell is a lane and a slot{_mark_note(cells, entries)}; {_slot_note(lane_map)}."
    if blocks > 1:
        caption = f"Block {block}. {caption}"
    return Grid(caption, rows, columns, ":", cells)


def _by_register(lane_map: LaneMap, entries: list[Placement]) -> Grid:
    has_blocks = lane_map.layout.shape[0] > 1
    cells: dict[tuple[int, int], Cell] = {}
    for at, first, mark in _first_in_each_cell(entries, "lane", "slot"):
        row = f"{first.block}/{first.row}" if has_blocks else str(first.row)
        cells[at] = Cell((row, f"{first.column}{mark}"), first.lane)
    content = "block/row and column" if has_blocks else "row and column"
    caption = f"Lanes down, slots across; {_slot_note(lane_map)}. Each cell is {content}{_mark_note(cells, entries)}."
    return Grid(caption, lane_map.layout.lanes, lane_map.layout.slots, ",", cells)


def _first_in_each_cell(
    entries: list[Placement], down: str, across: str
) -> Iterator[tuple[tuple[int, int], Placement, str]]:
    """Each cell's position by the fields `down` and `across`, its first entry, and "+" if it has more."""
    sharing: dict[tuple[int, int], list[Placement]] = defaultdict(list)
    for entry in entries:
        sharing[getattr(entry, down), getattr(entry, across)].append(entry)
    for at, (first, *others) in sharing.items():
        yield at, first, "+" if others else ""


def _mark_note(cells: dict[tuple[int, int], Cell], entries: list[Placement]) -> str:
    return ", + marks one of several" if len(cells) < len(entries) else ""


def _slot_note(lane_map: LaneMap) -> str:
    return f"slots are {lane_map.operand.width} bits, from register 0's low bits up"


def terminal_lines(grid: Grid, width: int) -> Iterator[Text]:
    """Columns that do not fit the width continue in another band."""
    texts = {at: grid.joiner.join(cell.lines) for at, cell in grid.cells.items()}
    size = 1 + max(len(str(grid.columns)), *map(len, texts.values()))
    fitting = max(1, (width - ROW_LABEL) // size)
    band = 1 << (fitting.bit_length() - 1)  # a power of two, as a map's patterns are
    yield Text(grid.caption)
    for first in range(0, grid.columns, band):
        columns = range(first, min(first + band, grid.columns))
        yield Text("\n" + " " * ROW_LABEL + "".join(f"{column:>{size}}" for column in columns), "bold")
        for row in range(grid.rows):
            line = Text.assemble((f"{row} ".rjust(ROW_LABEL), "bold"))
            for column in columns:
                if cell := grid.cells.get((row, column)):
                    line.append(texts[row, column].rjust(size), f"black on {cell.colour}")
                else:
                    line.append(".".rjust(size))
            yield line
