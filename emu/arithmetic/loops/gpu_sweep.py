"""The compiled path on an NVIDIA GPU: decode the operands, run the ordinary route, then the general one on the rest."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate as accumulated
from typing import Any, NamedTuple

import numpy as np

from emu.arithmetic.factors import Factors
from emu.arithmetic.families.truncating import TruncatingSum
from emu.arithmetic.family import Family
from emu.arithmetic.loops.gpu_planes import OFFSETS, PANEL, decoder, plane_size
from emu.arithmetic.loops.gpu_routines import Tile, multiplier
from emu.arithmetic.loops.routines import described, without_input_formats
from emu.arithmetic.reading import Reading
from emu.compiled import gpu
from emu.formats import U8
from emu.integers import round_up

MAX_K = 1 << 16  # for which the ordinary route's bounds hold
LARGE = 1 << 24  # multiply-adds from which the ordinary route repays its compilation
WIDE, NARROW = Tile(8, 8), Tile(2, 4)  # of the ordinary route; only the short form of a sum has registers for WIDE
SMALL, ONE_ROW = Tile(2, 2), Tile(1, 4)  # of the general route, and of a sparse A, whose rows each pick their own B
SHORT_SUM_BITS = 14  # up to which a step's sum fits in the fraction of an f32; see `ThreadStep.truncated_total`
READ_AHEAD = 1 << 16  # bytes past the last buffer, which early loads may touch
ALIGNMENT = 256  # of each scratch area
_scratch: dict[int, Any] = {}  # by GPU
_lock = threading.Lock()


class Strided(NamedTuple):
    """Elements [batch, lines, k] in the GPU's memory. `owner` keeps them there."""

    owner: Any
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def address_of(array: Any) -> int:
    return int(array.__cuda_array_interface__["data"][0])


@contextmanager
def owning(device: int) -> Iterator[None]:
    """Work on this GPU, once whatever is writing our inputs, on any stream, has ended."""
    with gpu.runtime().gpus[device]:
        gpu.runtime().synchronize()
        yield


def _workspace(sizes: list[int]) -> list[int]:
    """The addresses of scratch areas. The memory is kept for the next product, since getting it is slow."""
    cuda, starts = gpu.runtime(), [0, *accumulated(round_up(size, ALIGNMENT) for size in sizes)]
    device = cuda.get_current_device().id
    if device not in _scratch or len(_scratch[device]) < starts[-1]:
        _scratch.pop(device, None)
        _scratch[device] = cuda.device_array(starts[-1], np.uint8)
    return [address_of(_scratch[device]) + start for start in starts]


def _element_bytes(sources: dict[str, Strided]) -> int:
    """Of a decoded element: up to the end of the last plane in use. The last planes hold 16-bit numbers."""
    return max(OFFSETS[name] for name in ("exponent", *sources)) + 2


def _decode(unit: Family, reading: Reading, sources: dict[str, Strided], buffer: int, flags: int) -> None:
    """Write one operand's planes into its buffer."""
    size = plane_size(*sources["value"].shape)
    for plane, source in sources.items():
        read = reading if plane == "value" else Reading(format=U8)
        _, lines, k = source.shape
        arguments = (source.address, *source.strides, lines, k, buffer, size, flags)
        gpu.launch(
            f"decoder {described(read)} {plane} {unit.depth}", decoder(read, plane, unit.depth), size, *arguments
        )


def _tile(unit: Family, ordinary: bool, is_sparse: bool) -> Tile:
    if is_sparse:
        return ONE_ROW
    if not ordinary:
        return SMALL
    has_short_sum = type(unit) is TruncatingSum and unit.fraction_bits <= SHORT_SUM_BITS
    return WIDE if has_short_sum else NARROW


def accumulate(
    unit: Family,
    a: Strided,
    b: Strided,
    d: int,
    sparsity: tuple[int, int] | None = None,
    *,
    a_scale: Strided | None = None,
    b_scale: Strided | None = None,
    index: Strided | None = None,
) -> None:
    """Chain all of k into the contiguous accumulators at address `d`, one 32-bit or 64-bit word each."""
    cuda, (batch, m, k), n = gpu.runtime(), a.shape, b.shape[1]
    a_sources = {plane: x for plane, x in (("value", a), ("scale", a_scale), ("index", index)) if x}
    b_sources = {plane: x for plane, x in (("value", b), ("scale", b_scale)) if x}
    outputs = batch * m * n
    bare, description = without_input_formats(unit)
    packs_halves = cuda.get_current_device().compute_capability >= (9, 0)
    with _lock:
        flag_bytes = [outputs + 1, batch * (m + PANEL), batch * (n + PANEL)]
        buffer_bytes = [_element_bytes(a_sources) * plane_size(*side.shape) for side in (a, b)]
        declined, a_flags, b_flags, a_buffer, b_buffer, *_ = _workspace([*flag_bytes, *buffer_bytes, READ_AHEAD])
        scratch = _scratch[cuda.get_current_device().id]
        cuda.driver.device_memset(scratch, 0, a_buffer - declined)
        _decode(unit, unit.readings[0], a_sources, a_buffer, a_flags)
        _decode(unit, unit.readings[1], b_sources, b_buffer, b_flags)

        def launch(ordinary: bool, marks: int) -> None:
            tile = _tile(unit, ordinary, is_sparse=sparsity is not None)
            form = (tile, ordinary, sparsity, packs_halves)
            arguments = (a_buffer, b_buffer, a_flags, b_flags, d, batch, m, n, k, marks)
            gpu.launch(f"{description} {form}", multiplier(bare, *form), tile.threads(batch, m, n), *arguments)

        if unit.has_ordinary_route and k <= MAX_K and outputs * k >= LARGE:
            launch(True, declined)
            if scratch[outputs]:  # the mark after the last output's says that some were declined
                launch(False, declined)
        else:
            launch(False, 0)
        cuda.synchronize()


def _uploaded(bits: np.ndarray | None, line_axis: int, k_axis: int) -> Strided | None:
    if bits is None:
        return None
    array = gpu.runtime().to_device(bits.ravel())
    axes = (0, line_axis, k_axis)
    strides = tuple(math.prod(bits.shape[axis + 1 :]) for axis in axes)
    return Strided(array, address_of(array), tuple(bits.shape[axis] for axis in axes), strides)


def run(unit: Family, factors: Factors, c: np.ndarray) -> np.ndarray:
    """`chain`, for arrays in the host's memory."""
    words = np.ascontiguousarray(c, np.uint64 if c.itemsize == 8 else np.uint32)
    d = gpu.runtime().to_device(words.ravel())  # flat: with a leading axis of one, numba-cuda walks every element
    given: dict[str, Any] = {name: _uploaded(getattr(factors, name), 1, 2) for name in ("a", "a_scale", "index")}
    given |= {name: _uploaded(getattr(factors, name), 2, 1) for name in ("b", "b_scale")}
    accumulate(unit, d=address_of(d), sparsity=factors.sparsity, **given)
    return np.asarray(d.copy_to_host().reshape(c.shape).astype(c.dtype, copy=False))
