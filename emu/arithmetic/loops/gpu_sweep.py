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

MAX_K = 1 << 16  # for which the ordinary route's bounds hold
LARGE = 1 << 24  # multiply-adds from which the ordinary route repays its compilation
WIDE, NARROW = Tile(8, 8), Tile(2, 4)  # of the ordinary route; only the short form of a sum has registers for WIDE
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
    cuda, starts = gpu.runtime(), [0, *accumulated(size + -size % 256 for size in sizes)]
    device = cuda.get_current_device().id
    if device not in _scratch or len(_scratch[device]) < starts[-1]:
        _scratch.pop(device, None)
        _scratch[device] = cuda.device_array(starts[-1], np.uint8)
    return [address_of(_scratch[device]) + start for start in starts]


def accumulate(
    unit: Family, a: Strided, b: Strided, d: int, sparsity: tuple[int, int] | None = None, **bytes_: Strided | None
) -> None:
    """Chain all of k into the contiguous accumulators at address `d`, one 32-bit or 64-bit word each."""
    cuda, (batch, m, k), n = gpu.runtime(), a.shape, b.shape[1]
    sources = (
        {"value": a, "scale": bytes_.get("a_scale"), "index": bytes_.get("index")},
        {"value": b, "scale": bytes_.get("b_scale")},
    )
    planes = [plane_size(*side.shape) for side in (a, b)]
    element = max(OFFSETS[name] + 2 for name in ("exponent", *(name for name in sources[0] if sources[0][name])))
    has_short_sum = type(unit) is TruncatingSum and unit.fraction_bits < 15
    bare, description = without_input_formats(unit)
    with _lock:
        sizes = [
            batch * m * n + 1,
            batch * (m + PANEL),
            batch * (n + PANEL),
            *(element * plane for plane in planes),
            1 << 16,
        ]
        declined, a_flags, b_flags, a_buffer, b_buffer, *_ = _workspace(sizes)  # the last is for reading ahead
        scratch = _scratch[cuda.get_current_device().id]
        cuda.driver.device_memset(scratch, 0, a_buffer - declined)
        for reading, given, *places in zip(
            unit.readings, sources, (a_buffer, b_buffer), planes, (a_flags, b_flags), strict=True
        ):
            for name, source in given.items():
                if source:
                    form = (reading if name == "value" else Reading(format=U8), name, unit.depth)
                    arguments = (source.address, *source.strides, *source.shape[1:], *places)
                    gpu.launch(f"decoder {described(form[0])} {form[1:]}", decoder(*form), places[1], *arguments)

        def launch(ordinary: bool, marks: int) -> None:
            tile = Tile(1, 4) if sparsity else Tile(2, 2) if not ordinary else WIDE if has_short_sum else NARROW
            form = (tile, ordinary, sparsity, cuda.get_current_device().compute_capability >= (9, 0))
            arguments = (a_buffer, b_buffer, a_flags, b_flags, d, batch, m, n, k, marks)
            gpu.launch(f"{description} {form}", multiplier(bare, *form), tile.threads(batch, m, n), *arguments)

        if unit.has_ordinary_route and k <= MAX_K and batch * m * n * k >= LARGE:
            launch(True, declined)
            if scratch[batch * m * n]:
                launch(False, declined)
        else:
            launch(False, 0)
        cuda.synchronize()


def _uploaded(bits: np.ndarray | None, k_axis: int) -> Strided | None:
    if bits is None:
        return None
    array = gpu.runtime().to_device(bits.ravel())
    axes = (0, 3 - k_axis, k_axis)
    strides = tuple(math.prod(bits.shape[axis + 1 :]) for axis in axes)
    return Strided(array, address_of(array), tuple(bits.shape[axis] for axis in axes), strides)


def run(unit: Family, factors: Factors, c: np.ndarray) -> np.ndarray:
    """`chain`, for arrays in the host's memory."""
    words = np.ascontiguousarray(c, np.uint64 if c.itemsize == 8 else np.uint32)
    d = gpu.runtime().to_device(words.ravel())  # flat: with a leading axis of one, numba-cuda walks every element
    given: dict[str, Any] = {name: _uploaded(getattr(factors, name), 2) for name in ("a", "a_scale", "index")}
    given |= {name: _uploaded(getattr(factors, name), 1) for name in ("b", "b_scale")}
    accumulate(unit, d=address_of(d), sparsity=factors.sparsity, **given)
    return np.asarray(d.copy_to_host().reshape(c.shape).astype(c.dtype, copy=False))
