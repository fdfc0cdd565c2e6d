"""rocWMMA's cooperative fragments and its transforms, on gfx9. See docs/running/libraries.md."""

from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from emu.catalog import fragment_type
from emu.errors import Error, require_choice, whole_number
from emu.fragments import ORDERS, Fragment, FragmentType, moved, type_of
from emu.layout import Layout
from emu.mfma.rocwmma import LANES, factor_map
from emu.workgroup.grid import tile_count
from emu.workgroup.wave import Wave

__all__ = ["apply_data_layout", "apply_transpose", "coop_row_major_2d", "cooperative"]

MIN_DEPTH = 4  # the fewest k that one wave can hold of a cooperative fragment
_OTHER_USE = {"matrix_a": "matrix_b", "matrix_b": "matrix_a"}
_OTHER_ORDER = {"row_major": "col_major", "col_major": "row_major"}


def coop_row_major_2d(wave: Wave) -> tuple[int, int]:
    """(this wave's turn, the number of waves), counting along threadIdx.y first: unlike `wave.index`."""
    across = tile_count(wave.block_dim.x, wave.lanes, "The block's x", "the wave size")
    return wave.wave_idx.x * wave.block_dim.y + wave.wave_idx.y, across * wave.block_dim.y


def cooperative(frag: Fragment, share: tuple[int, int]) -> Fragment:
    """Declare one wave's share, (turn, waves), of a fragment like `frag`. Each wave holds a slice of k."""
    kind = type_of(frag, "frag")
    _require_rocwmma(kind)
    if kind.convention != _current_convention(kind.target) or kind.use == "accumulator":
        raise Error(f"frag is {kind}, but only a matrix_a or matrix_b in rocWMMA's current order can be cooperative.")
    if not isinstance(share, tuple) or len(share) != 2:
        raise Error(f"share is {share!r}, but must be (turn, waves), as coop_row_major_2d(wave) gives.")
    waves = whole_number("waves", share[1], 1)
    turn = whole_number("turn", share[0], 0, waves - 1)
    return Fragment(_declared(kind, kind.use, kind.order, (turn, waves)))


def apply_transpose(frag: Fragment) -> Fragment:
    """An A as the B that is its transpose, in the other memory order, or the reverse. `x` stays as it is."""
    return moved(frag, _transposed(type_of(frag, "frag")))


def apply_data_layout(frag: Fragment, layout: str) -> Fragment:
    """The same matrix as a fragment of another memory order, which may permute `x` within each lane."""
    return moved(frag, *_reordered(type_of(frag, "frag"), str(layout)))


def _require_rocwmma(kind: FragmentType) -> None:
    if not kind.convention.startswith("rocwmma"):
        raise Error(f"frag is {kind}, but rocWMMA's element order is established only for its own fragments on gfx9.")


@cache
def _current_convention(target: str) -> str:
    """The one that a fragment gets if it names none."""
    return fragment_type(target, "accumulator", 16, 16, 16, "f32", None, LANES, None).convention


@lru_cache(maxsize=1024)
def _transposed(kind: FragmentType) -> FragmentType:
    _require_rocwmma(kind)
    if kind.use == "accumulator":
        raise Error("An accumulator cannot be transposed in place. Store it in the other memory order instead.")
    return _declared(kind, _OTHER_USE[kind.use], _OTHER_ORDER[str(kind.order)], kind.share)


@lru_cache(maxsize=1024)
def _reordered(kind: FragmentType, order: str) -> tuple[FragmentType, np.ndarray | None]:
    """The type in that memory order, and the old slot of each new one, or None if nothing moves."""
    _require_rocwmma(kind)
    require_choice("layout", order, ORDERS)
    result = _declared(kind, kind.use, order, kind.share)
    if result.layout == kind.layout:
        return result, None
    slots = {tuple(element): slot for slot, element in enumerate(kind.layout.table[0].tolist())}
    return result, np.array([slots[tuple(element)] for element in result.layout.table[0].tolist()])


@lru_cache(maxsize=1024)
def _declared(like: FragmentType, use: str, order: str, share: tuple[int, int]) -> FragmentType:
    """A type like `like`, with this use, memory order and share (turn, waves). Another use transposes it."""
    m, n = (like.m, like.n) if use == like.use else (like.n, like.m)
    whole = fragment_type(like.target, use, m, n, like.k, like.format, order, LANES, like.convention)
    turn, waves = share
    if waves == 1:
        return whole
    depth = MIN_DEPTH * tile_count(like.k, MIN_DEPTH * waves, "K", f"{MIN_DEPTH} for each of {waves} waves")
    role, size, k_axis = ("a", m, 2) if use == "matrix_a" else ("b", n, 1)
    table = factor_map(role, size, depth, order, whole.layout.evidence).table.copy()
    table[..., k_axis] += turn * depth
    return replace(whole, layout=Layout(table, whole.layout.evidence), share=share)
