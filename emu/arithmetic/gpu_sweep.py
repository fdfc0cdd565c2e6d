"""The compiled path on an NVIDIA GPU: decode the operands, run the ordinary route, then the general one on the rest."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from emu.arithmetic import gpu_routines
from emu.arithmetic.chain import Factors
from emu.arithmetic.family import Family
from emu.arithmetic.gpu_routines import LINES, PLANES, Tile
from emu.arithmetic.reading import Reading
from emu.arithmetic.routines import without_input_formats
from emu.formats import U8
from emu.native import gpu

MAX_K = 1 << 16  # for which the ordinary route's bounds hold
LARGE = 1 << 24  # multiply-adds from which the ordinary route repays its compilation
TILES = {True: Tile(4, 4), False: Tile(2, 2)}  # by route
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


def _zeros(count: int) -> Any:
    cuda = gpu.runtime()
    array = cuda.device_array(count, np.uint8)
    cuda.driver.device_memset(array, 0, count)
    return array


def _decoded(reading: Reading, elements: Strided, size: int, **bytes_: Strided | None) -> tuple[Any, Any]:
    """An operand's buffer of planes, and its flags."""
    batch, lines, k = elements.shape
    width = lines + -lines % LINES
    plane = batch * (k + k % 2) * width
    last = max(PLANES.index(name) for name, source in (bytes_ | {"exponent": elements}).items() if source)
    buffer, flags = gpu.runtime().device_array(plane * (size + 2 * last + 2), np.uint8), _zeros(batch * width)
    for name, source in (bytes_ | {"exponent": elements}).items():
        if source:
            read, values = (reading, address_of(buffer)) if source is elements else (Reading(format=U8), 0)
            numbers = address_of(buffer) + plane * (size + 2 * PLANES.index(name))
            arguments = (source.address, *source.strides, lines, k, values, numbers, address_of(flags))
            gpu.launch(f"decoder {asdict(read)}", gpu_routines.decoder(read), plane, *arguments)
    return buffer, flags


def accumulate(
    unit: Family, a: Strided, b: Strided, d: int, sparsity: tuple[int, int] | None = None, **bytes_: Strided | None
) -> None:
    """Chain all of k into the contiguous accumulators at address `d`, one 32-bit or 64-bit word each."""
    (batch, m, k), n, size = a.shape, b.shape[1], max(4, unit.accumulator.dtype.itemsize)
    bare, description = without_input_formats(unit)
    with _lock:
        packs_halves = gpu.runtime().get_current_device().compute_capability >= (9, 0)
        a_buffer, a_flags = _decoded(unit.readings[0], a, size, scale=bytes_.get("a_scale"), index=bytes_.get("index"))
        b_buffer, b_flags = _decoded(unit.readings[1], b, size, scale=bytes_.get("b_scale"))

        def launch(ordinary: bool, declined: int) -> None:
            tile = Tile(1, 4) if sparsity else TILES[ordinary]
            form = (tile, ordinary, sparsity, packs_halves)
            arguments = (*map(address_of, (a_buffer, b_buffer, a_flags, b_flags)), d, batch, m, n, k, declined)
            gpu.launch(
                f"{description} {form}", gpu_routines.multiplier(bare, *form), tile.threads(batch, m, n), *arguments
            )

        if unit.has_ordinary_route and k <= MAX_K and batch * m * n * k >= LARGE:
            declined = _zeros(batch * m * n + 1)
            launch(True, address_of(declined))
            if declined[-1]:
                launch(False, address_of(declined))
        else:
            launch(False, 0)
        gpu.runtime().synchronize()


def _uploaded(bits: np.ndarray | None, k_axis: int) -> Strided | None:
    if bits is None:
        return None
    array = gpu.runtime().to_device(np.ascontiguousarray(bits))
    axes = (0, 3 - k_axis, k_axis)
    strides = tuple(math.prod(bits.shape[axis + 1 :]) for axis in axes)
    return Strided(array, address_of(array), tuple(bits.shape[axis] for axis in axes), strides)


def run(unit: Family, factors: Factors, c: np.ndarray) -> np.ndarray:
    """`chain`, for arrays in the host's memory."""
    words = np.ascontiguousarray(c, np.uint64 if c.itemsize == 8 else np.uint32)
    d = gpu.runtime().to_device(words)
    given: dict[str, Any] = {name: _uploaded(getattr(factors, name), 2) for name in ("a", "a_scale", "index")}
    given |= {name: _uploaded(getattr(factors, name), 1) for name in ("b", "b_scale")}
    accumulate(unit, d=address_of(d), sparsity=factors.sparsity, **given)
    return np.asarray(d.copy_to_host().astype(c.dtype, copy=False))
