"""Grids as SVG or PNG, coloured by lane."""

import textwrap
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import emu
from emu.errors import printable
from golden.maps.grids import Grid

CELL, MARGIN, LINE = 30, 34, 18  # pixels
MIN_WIDTH, INDENT = 540, 12  # pixels: of the picture, and on each side of a caption
MAX_CELLS = 1 << 15


class Font(NamedTuple):
    size: int
    character_width: float  # on average, for wrapping


TITLE_FONT, CAPTION_FONT = Font(size=13, character_width=8), Font(size=12, character_width=6.5)


class Label(NamedTuple):
    x: float
    y: float  # of the baseline
    text: str
    size: int
    centred: bool = True
    bold: bool = False


class Drawing(NamedTuple):
    width: int
    height: int
    boxes: list[tuple[int, int, str]]  # left, top and colour of each cell
    labels: list[Label]


def draw(title: str, grids: list[Grid]) -> Drawing:
    if (count := sum(len(grid.cells) for grid in grids)) > MAX_CELLS:
        raise emu.Error(f"A picture of {count} cells would be unreadable; the limit is {MAX_CELLS}. Use CSV or JSON.")
    width = max(MIN_WIDTH, 2 * MARGIN + CELL * max(grid.columns for grid in grids))
    boxes, labels, y = [], [], 8

    def write(text: str, bold: bool) -> None:
        nonlocal y
        font = TITLE_FONT if bold else CAPTION_FONT
        for line in textwrap.wrap(printable(text), int((width - 2 * INDENT) / font.character_width)):
            y += LINE
            labels.append(Label(INDENT, y, line, font.size, centred=False, bold=bold))

    write(title, bold=True)
    for grid in grids:
        write(grid.caption, bold=False)
        y += LINE + 10
        labels += [Label(MARGIN + CELL * (column + 0.5), y - 5, str(column), size=10) for column in range(grid.columns)]
        labels += [Label(MARGIN - 14, y + CELL * row + 19, str(row), size=10) for row in range(grid.rows)]
        for (row, column), cell in grid.cells.items():
            left, top = MARGIN + CELL * column, y + CELL * row
            boxes.append((left, top, cell.colour))
            upper, lower = cell.lines
            labels.append(Label(left + CELL / 2, top + 14, upper, size=11 if len(upper) < 4 else 9, bold=True))
            labels.append(Label(left + CELL / 2, top + 26, lower, size=10))
        y += CELL * grid.rows + 6
    return Drawing(width, y + 8, boxes, labels)


def write_svg(drawing: Drawing, path: Path) -> None:
    size = {"width": str(drawing.width), "height": str(drawing.height)}
    frame = {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {drawing.width} {drawing.height}"}
    svg = ElementTree.Element("svg", frame | size | {"font-family": "sans-serif"})
    ElementTree.SubElement(svg, "rect", size, fill="white")
    for left, top, colour in drawing.boxes:
        ElementTree.SubElement(
            svg, "rect", x=str(left), y=str(top), width=str(CELL - 1), height=str(CELL - 1), fill=colour
        )
    for label in drawing.labels:
        style = {"font-size": str(label.size)}
        if label.bold:
            style["font-weight"] = "bold"
        if label.centred:
            style["text-anchor"] = "middle"
        ElementTree.SubElement(svg, "text", style, x=f"{label.x:g}", y=f"{label.y:g}").text = label.text
    ElementTree.ElementTree(svg).write(path, encoding="utf-8")


def write_png(drawing: Drawing, path: Path) -> None:
    try:
        from matplotlib.collections import PatchCollection
        from matplotlib.figure import Figure
        from matplotlib.patches import Rectangle
    except ImportError:
        raise emu.Error("A PNG needs Matplotlib. Install wavemu's `plot` extra, or ask for an SVG.") from None
    figure = Figure(figsize=(drawing.width / 72, drawing.height / 72))  # so that a point is a pixel of the drawing
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, drawing.width), ylim=(drawing.height, 0))
    axes.set_axis_off()
    cells = [Rectangle((left, top), CELL - 1, CELL - 1) for left, top, _ in drawing.boxes]
    axes.add_collection(PatchCollection(cells, facecolors=[colour for _, _, colour in drawing.boxes]))
    for x, y, text, size, centred, bold in drawing.labels:
        axes.text(
            x, y, text, size=size, ha="center" if centred else "left", weight=700 if bold else 400, parse_math=False
        )
    figure.savefig(path, dpi=108)
