"""A picture of where the errors are."""

import os
import textwrap
from pathlib import Path

import numpy as np

from emu import Error
from emu.errors import listing, printable
from emu.integers import ceil_div
from golden.atomic import replacing

SUFFIXES = (".png", ".svg", ".pdf")
MOST_CELLS = 512  # along each axis; past that, a cell shows the worst of the outputs that it covers
MOST_ITEMS = 4
EQUAL, NO_DISTANCE = "#eef1f4", "#1f6fd0"


def draw(
    path: str | os.PathLike[str],
    wrong: np.ndarray | None,
    ulps: np.ndarray | None,
    *,
    max_ulps: int | None,
    axes: tuple[str, str, str],
    title: list[str],
) -> None:
    """`title` is a list of lines. The other arguments after `path` are a report's fields."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise Error(f"{path} names no kind of picture. End it with {listing(SUFFIXES)}.")
    if wrong is None or not wrong.size:
        raise Error("This report has no outputs to draw. Print it instead.")
    try:
        from matplotlib import colormaps
        from matplotlib.colors import ListedColormap, LogNorm
        from matplotlib.figure import Figure
        from matplotlib.ticker import MultipleLocator
    except ImportError:
        raise Error("Drawing needs Matplotlib. Install wavemu's `plot` extra.") from None

    errors = np.zeros(wrong.shape, np.float32) if ulps is None else ulps
    errors = np.where(wrong, np.maximum(errors, 1), 0)  # zeros of opposite signs are no distance apart
    errors = errors.reshape(-1, *np.atleast_2d(errors).shape[-2:])
    items = np.argsort(~errors.any(axis=(1, 2)), kind="stable")[:MOST_ITEMS]
    shades = colormaps["inferno_r"](np.linspace(0.12, 0.9, 256))
    colours = ListedColormap(shades).with_extremes(under=EQUAL, bad=NO_DISTANCE)
    scale = LogNorm(1, max(10, max_ulps or 0))
    figure = Figure(figsize=(max(7.5, 2 + 3.5 * len(items)), 6.5), layout="constrained")
    panels = figure.subplots(1, len(items), squeeze=False)[0]
    rows, columns = errors.shape[1:]
    for panel, item in zip(panels, items, strict=True):
        image = panel.imshow(
            np.maximum(_pooled(errors[item]), 0.5),
            cmap=colours,
            norm=scale,
            interpolation="nearest",
            extent=(0, columns, rows, 0),
            aspect="equal" if max(rows, columns) <= 4 * min(rows, columns) else "auto",
        )
        panel.set(xlabel=axes[-1], ylabel=axes[-2] if wrong.ndim > 1 else "")
        panel.set_title(f"{axes[0]} {item} of {len(errors)}" if len(errors) > 1 else "", fontsize=10)
        for axis, size in ((panel.xaxis, columns), (panel.yaxis, rows)):
            axis.set_major_locator(MultipleLocator(1 << max(0, (size - 1).bit_length() - 3)))
        panel.grid(color="black", alpha=0.15, linewidth=0.5)
    figure.colorbar(image, ax=panels, shrink=0.8, label="error in ulps (grey: equal; blue: NaN or unknown)")
    wrapped = "\n".join(textwrap.fill(printable(line), 95, max_lines=3) for line in title)
    figure.suptitle(wrapped, fontsize=10, x=0.02, horizontalalignment="left", parse_math=False)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=150)


def _pooled(errors: np.ndarray) -> np.ndarray:
    for axis, size in enumerate(errors.shape):
        errors = np.maximum.reduceat(errors, np.arange(0, size, ceil_div(size, MOST_CELLS)), axis)
    return errors
