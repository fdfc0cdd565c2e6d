"""Bytes with no header, and elements that are packed into them."""

import math
from typing import Any

import numpy as np

from emu import Error
from emu.formats import format_of
from emu.integers import ceil_div
from golden.files.opening import MAX_BYTES, FilePath, opened, size_of

PIECE = 1 << 18  # bytes that are read at once, few enough to stay in cache


def read_bytes(path: FilePath, *, count: int | None = None) -> np.ndarray:
    """The whole file as uint8. `count` is how many bytes to demand."""
    size = size_of(path)
    if count is not None and size != count:
        cause = "It is cut short" if size < count else "It holds something more"
        raise Error(
            f"{path} has {size:,} bytes, but {count:,} are expected. {cause}, or its elements have another width."
        )
    if size > MAX_BYTES:
        raise Error(f"{path} has {size:,} bytes, past the limit of 16 GiB. Save the array in pieces.")
    with opened(path) as file:
        return np.fromfile(file, np.uint8)


def read_exactly(where: str, file: Any, count: int, *, size_on_disk: int) -> np.ndarray:
    """The next `count` bytes, as uint8.

    A size inside an archive is only a claim. So past the archive's own size, memory grows with what really arrives.
    """
    data, done = np.empty(min(count, size_on_disk), np.uint8), 0
    while done < count:
        if done == len(data):
            data.resize(min(count, 2 * done + PIECE), refcheck=False)
        arrived = file.readinto(data[done : done + PIECE])
        if not arrived:
            raise Error(f"{where} is cut short: {count:,} bytes are promised, but {done:,} follow.")
        done += arrived
    return data


def width_of(dtype: np.dtype) -> int:
    """Bits in an element when they are packed."""
    format = format_of(dtype)
    return format.bits if format else 8 * dtype.itemsize


def split_bytes(data: np.ndarray, bits: int) -> np.ndarray:
    """Unsigned fields of this width along the last axis of uint8 `data`, from the low bits of the first byte up.

    As fields of 4 bits, the bytes 0x21 0x43 are 1, 2, 3, 4. Fields of 6 bits come four to every three bytes.
    """
    if bits >= 8:
        return np.ascontiguousarray(data).view(f"<u{bits // 8}")
    *outer, length = data.shape
    group_bytes = math.lcm(bits, 8) // 8  # the fewest that hold only whole fields
    group_count = ceil_div(length, group_bytes)
    groups = padded_to(data, group_count * group_bytes).reshape(*outer, group_count, group_bytes)
    fields = []
    for first_bit in range(0, 8 * group_bytes, bits):
        byte, shift = divmod(first_bit, 8)
        field = groups[..., byte] >> shift
        if shift + bits > 8:
            field |= groups[..., byte + 1] << (8 - shift)
        fields.append(field & ((1 << bits) - 1))
    joined = np.stack(fields, axis=-1).reshape(*outer, group_count * len(fields))
    return joined[..., : length * 8 // bits]


def padded_to(data: np.ndarray, length: int) -> np.ndarray:
    """With zeros added along the last axis, if that is shorter than `length`."""
    if data.shape[-1] >= length:
        return data
    return np.pad(data, [(0, 0)] * (data.ndim - 1) + [(0, length - data.shape[-1])])


def join_fields(fields: np.ndarray, bits: int) -> np.ndarray:
    """The inverse of `split_bytes`, flattened, with zeros after the last field."""
    if bits >= 8:
        return np.ascontiguousarray(fields, f"<u{bits // 8}").reshape(-1).view(np.uint8)
    spread = np.unpackbits(fields.reshape(-1, 1), axis=1, count=bits, bitorder="little")
    return np.packbits(spread, bitorder="little")
