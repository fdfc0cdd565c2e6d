"""A compiler's layout as a lane map. Its lanes are the threads of all its waves."""

import numpy as np

import emu
from golden.checking.index_maps import cute
from golden.checking.index_maps.claims import LIMIT
from golden.checking.index_maps.linear import linear_layout
from golden.files.opening import Shape, spelt
from golden.maps.entries import LaneMap


def of_encoding(text: str, format: emu.Format, shape: Shape | None, *, is_b: bool = False) -> LaneMap:
    """`shape` is that of a CuTe layout's tile. CuTe and CK index B as (n, k), so theirs are transposed to (k, n)."""
    if linear := linear_layout(text):
        title, layout = f"Linear layout, in waves of {linear.lanes}", emu.Layout(linear.table())
    elif not cute.is_cute(text):
        title, layout = "Tile distribution", emu.workgroup.ck.parse_encoding(text).layout(transposed=is_b)
    elif shape is None:
        title = "CuTe layout, by offset (--shape gives its tile)"
        layout = emu.Layout(cute.table_of(cute.offsets_of(text), rows=1))
    else:
        title, layout = "CuTe layout", emu.Layout(_cute_table(text, shape, is_b))
    if np.prod(layout.shape) > LIMIT:
        raise emu.Error(f"The layout's tile is {spelt(layout.shape[1:])}, past the limit of {LIMIT:,} elements.")
    return LaneMap(f"{title}, {format}", emu.Operand(name="x", format=format, shape=layout.shape, layout=layout))


def in_place_of(own: LaneMap, text: str) -> LaneMap:
    """The layout with the format and the tile of an instruction's operand."""
    return of_encoding(text, own.operand.format, own.layout.shape[1:], is_b=own.operand.name == "b")


def _cute_table(text: str, shape: Shape, is_b: bool) -> np.ndarray:
    offsets = cute.offsets_of(text)
    if len(shape) != 2 or min(shape) < 1 or offsets.max() + 1 != shape[0] * shape[1]:
        raise emu.Error(f"The CuTe layout has {offsets.max() + 1:,} elements, so its tile is not {spelt(shape)}.")
    return cute.table_of(offsets, shape[1])[..., ::-1] if is_b else cute.table_of(offsets, shape[0])
