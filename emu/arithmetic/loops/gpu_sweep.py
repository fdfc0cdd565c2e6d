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
from emu.arithmetic.loops.gpu_planes import OFFSETS, PANEL, POWER_EXPONENTS, decoder, plane_size
from emu.arithmetic.loops.gpu_routines import Formula, KernelForm, Tile, fused_multiply_add, multiplier
from emu.arithmetic.loops.gpu_step import MMA_DEPTH, MOST_POWERS, Shortcuts
from emu.arithmetic.loops.routines import described, without_input_formats
from emu.arithmetic.reading import Reading
from emu.compiled import gpu
from emu.compiled.vector import Kind
from emu.formats import F32, U8
from emu.integers import round_up

MAX_K = 1 << 16  # for which the ordinary route's bounds hold
LARGE = 1 << 24  # multiply-adds from which the ordinary route repays its compilation
WIDE, NARROW = Tile(8, 8), Tile(2, 4)  # of the ordinary route; only the short form of a sum has registers for WIDE
SMALL, ONE_ROW = Tile(2, 2), Tile(1, 4)  # of the general route, and of a sparse A, whose rows each pick their own B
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


class Promotion(NamedTuple):
    """Runs of `every` k each start from zero, and are added to f32 totals without leaving the kernel."""

    formula: Formula  # for the new total, from "run", "total", "scale_a" and "scale_b"
    every: int
    scales: int  # the address of f32 [runs, batch, M + N]: each run's scale_a and then its scale_b


def address_of(array: Any) -> int:
    return int(array.__cuda_array_interface__["data"][0])


@contextmanager
def owning(device: int) -> Iterator[None]:
    """Work on this GPU, once whatever is writing our inputs, on any stream, has ended; and wait for that work too."""
    with gpu.runtime().gpus[device]:
        gpu.runtime().synchronize()
        yield
        gpu.runtime().synchronize()


def _workspace(sizes: list[int]) -> list[int]:
    """The addresses of scratch areas. The memory is kept for the next product, since getting it is slow."""
    cuda, starts = gpu.runtime(), [0, *accumulated(round_up(size, ALIGNMENT) for size in sizes)]
    device = cuda.get_current_device().id
    if device not in _scratch or len(_scratch[device]) < starts[-1]:
        _scratch.pop(device, None)
        _scratch[device] = cuda.device_array(starts[-1], np.uint8)
    return [address_of(_scratch[device]) + start for start in starts]


def _buffer_bytes(sources: dict[str, Strided], extras: tuple[str, ...]) -> int:
    """Up to the end of the last plane in use. The last planes hold 16-bit numbers."""
    element_bytes = max(OFFSETS[name] for name in ("exponent", *sources, *extras)) + 2
    return element_bytes * plane_size(*sources["value"].shape)


def _decode(
    unit: Family, reading: Reading, sources: dict[str, Strided], extras: tuple[str, ...], buffer: int, flags: int
) -> None:
    """Write one operand's planes into its buffer."""
    size = plane_size(*sources["value"].shape)
    for plane, source in sources.items():
        read = reading if plane == "value" else Reading(format=U8)
        _, lines, k = source.shape
        form, arguments = (plane, unit.depth, extras), (source.address, *source.strides, lines, k, buffer, size, flags)
        gpu.launch(f"decoder {described(read)} {form}", decoder(read, *form), size, *arguments)


def _extra_planes(unit: Family, capability: tuple[int, int]) -> tuple[str, ...]:
    """Those of the short sum, for a dense unit that can use it on the ordinary route. See gpu_step.py."""
    if type(unit) is not TruncatingSum or not unit.only_truncates or unit.depth % 8:
        return ()
    largest_sum = (unit.depth + 1) << (unit.fraction_bits + 2)
    if largest_sum > F32.quiet_bit:  # half of what a fraction holds
        return ()
    fits_powers = all(x.min_exponent in POWER_EXPONENTS and x.max_exponent in POWER_EXPONENTS for x in (unit.a, unit.b))
    has_mma = capability >= (8, 0) and unit.depth in range(MMA_DEPTH, MOST_POWERS + 1, MMA_DEPTH)
    return ("flip", "power") if fits_powers and has_mma else ("flip",)


def _tile(ordinary: bool, is_sparse: bool, has_short_sum: bool) -> Tile:
    if is_sparse:
        return ONE_ROW
    if not ordinary:
        return SMALL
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
    promotion: Promotion | None = None,
) -> None:
    """Chain all of k into the contiguous accumulators at address `d`, one 32-bit or 64-bit word each.

    Like `multiply_add`, it only queues the work on the default stream.
    """
    cuda, (batch, m, k), n = gpu.runtime(), a.shape, b.shape[1]
    a_sources = {plane: x for plane, x in (("value", a), ("scale", a_scale), ("index", index)) if x}
    b_sources = {plane: x for plane, x in (("value", b), ("scale", b_scale)) if x}
    formula, every, scales = promotion or (None, k, 0)
    outputs, capability = batch * m * n, cuda.get_current_device().compute_capability
    bare, description = without_input_formats(unit)
    tries_ordinary = unit.has_ordinary_route and every <= MAX_K and outputs * k >= LARGE
    extras = _extra_planes(unit, capability) if tries_ordinary and not sparsity else ()
    with _lock:
        a_lines, b_lines = (batch * round_up(lines, PANEL) for lines in (m, n))
        buffer_bytes = [_buffer_bytes(sources, extras) for sources in (a_sources, b_sources)]
        declined, flags, a_buffer, b_buffer, *_ = _workspace([outputs, a_lines + b_lines, *buffer_bytes, READ_AHEAD])
        scratch = _scratch[cuda.get_current_device().id]
        cuda.driver.device_memset(scratch, 0, a_buffer - declined)
        _decode(unit, unit.readings[0], a_sources, extras, a_buffer, flags)
        _decode(unit, unit.readings[1], b_sources, extras, b_buffer, flags + a_lines)

        def launch(ordinary: bool, marks: int) -> None:
            tile = _tile(ordinary, is_sparse=sparsity is not None, has_short_sum=bool(extras))
            shortcuts = Shortcuts(packs_halves=capability >= (9, 0), extras=extras if ordinary else ())
            form = KernelForm(tile, ordinary, sparsity, shortcuts, formula)
            arguments = (a_buffer, b_buffer, flags, d, batch, m, n, k, marks, every, scales)
            gpu.launch(f"{description} {form}", multiplier(bare, form), tile.threads(batch, m, n), *arguments)

        if tries_ordinary:
            launch(True, declined)
        # Even if nothing was declined: asking would make the host wait, when it could be preparing the next launch.
        launch(False, declined if tries_ordinary else 0)


def multiply_add(kind: Kind, count: int, x: int, scale: int, addend: int) -> None:
    """addend = x * scale + addend, rounded once, for contiguous arrays at these addresses."""
    gpu.launch(f"fma {kind}", fused_multiply_add(kind), count, x, scale, addend)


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
