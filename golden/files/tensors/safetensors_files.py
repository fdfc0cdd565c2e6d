"""A .safetensors file: 8 bytes that give the length of a JSON header, that header, and then every tensor's bytes."""

import json
import math
from typing import Any

import numpy as np

from emu import Error
from emu.errors import listing
from emu.formats import FORMATS
from golden.files.opening import FilePath, Shape, opened, require_sane, size_of, spelt
from golden.files.raw import read_exactly, split_bytes, width_of
from golden.files.tensors.tensor import Choice, Tensor

LENGTH_BYTES = 8
MAX_HEADER = 100_000_000  # as in the safetensors library
DTYPES: dict[str, Any] = {
    **{name.upper(): FORMATS[name].dtype for name in ("f64", "f32", "f16", "bf16")},
    **{f"F8_{name.upper()}": FORMATS[name].dtype for name in ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0")},
    **{f"F6_{name.upper()}": FORMATS[name].dtype for name in ("e2m3", "e3m2")},
    **{f"{kind.upper()}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    "F4": FORMATS["e2m1"].dtype,
}


def read_safetensors(path: FilePath, choice: Choice) -> Tensor:
    """The library gives NumPy no bf16 or fp8 unless it loads the whole file, which may be a model's weights."""
    size = size_of(path)
    with opened(path) as file:
        length = int.from_bytes(file.read(LENGTH_BYTES), "little")
        data_start = LENGTH_BYTES + length
        if data_start > size or length > MAX_HEADER:
            raise Error(
                f"{path} is cut short or no safetensors file: its header claims {length:,} of its {size:,} bytes."
            )
        try:
            header = json.loads(file.read(length))
            names = [name for name in header.keys() if name != "__metadata__"]  # noqa: SIM118 - a list must fail here
        except (AttributeError, RecursionError, ValueError):
            raise Error(f"{path} is damaged or no safetensors file: its header is no JSON object.") from None
        name = choice.among(path, names)
        where = f"{path}:{name}"
        dtype, shape, start, stop = _entry(where, header[name])
        require_sane(where, shape, dtype.itemsize)
        bits = width_of(dtype)
        if 8 * (stop - start) != math.prod(shape) * bits:
            raise Error(
                f"{where} is mislabelled: {spelt(shape)} elements of {bits} bits do not take {stop - start:,} bytes."
            )
        if data_start + stop > size:
            raise Error(f"{where} is cut short: it ends at byte {data_start + stop:,}, but the file has {size:,}.")
        file.seek(data_start + start)
        data = read_exactly(where, file, stop - start, size_on_disk=size)
    return Tensor(split_bytes(data, bits).view(dtype).reshape(shape), name)


def _entry(where: str, entry: Any) -> tuple[np.dtype, Shape, int, int]:
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [start, stop]} if all(
            type(number) is int and 0 <= number < 1 << 64 for number in (*shape, start, stop)
        ):
            if dtype not in DTYPES:
                raise Error(f"{where} has the dtype {dtype!r:.40}, but must have {listing(DTYPES)}.")
            return DTYPES[dtype], tuple(shape), start, stop
    raise Error(f"{where} has a damaged entry in the header: it needs a dtype, a shape and two data_offsets.")
