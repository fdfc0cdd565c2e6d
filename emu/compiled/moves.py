"""Element-wise kernels, mostly moves between registers, matrices and memory. Callers have checked every index."""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from emu.compiled.compiler import kernel


@kernel
def gather(source: np.ndarray, places: np.ndarray, result: np.ndarray) -> None:
    """result[t, i] = source[t, places[i]]"""
    for tile in range(len(source)):
        read, write = source[tile], result[tile]
        for i in range(len(places)):
            write[i] = read[places[i]]


@kernel
def first_difference(source: np.ndarray, places: np.ndarray, twins: np.ndarray) -> int:
    """t * len(places) + i for the first source[t, places[i]] != source[t, twins[i]], or -1."""
    for tile in range(len(source)):
        read = source[tile]
        for i in range(len(places)):
            if read[places[i]] != read[twins[i]]:
                return tile * len(places) + i
    return -1


@kernel
def split_fields(packed: np.ndarray, width: int, fields: np.ndarray) -> None:
    """Cut a little-endian string of bytes into fields of fewer than 8 bits."""
    held = count = byte = 0
    for i in range(len(fields)):
        if count < width:
            held |= packed[byte] << count
            count += 8
            byte += 1
        fields[i] = held & ((1 << width) - 1)
        held >>= width
        count -= width


@kernel
def join_fields(fields: np.ndarray, width: int, packed: np.ndarray) -> None:
    held = count = byte = 0
    for i in range(len(fields)):
        held |= (fields[i] & ((1 << width) - 1)) << count
        count += width
        if count >= 8:
            packed[byte] = held & 0xFF
            held >>= 8
            count -= 8
            byte += 1


@kernel
def load(memory: np.ndarray, major: np.ndarray, minor: np.ndarray, stride: int, slots: np.ndarray) -> None:
    """slots[l, s] = memory[major[l, s] * stride + minor[l, s]]; a negative major marks an unused slot."""
    for lane in range(major.shape[0]):
        for slot in range(major.shape[1]):
            if major[lane, slot] >= 0:
                slots[lane, slot] = memory[major[lane, slot] * stride + minor[lane, slot]]


@kernel
def store(memory: np.ndarray, major: np.ndarray, minor: np.ndarray, stride: int, slots: np.ndarray) -> None:
    for lane in range(major.shape[0]):
        for slot in range(major.shape[1]):
            if major[lane, slot] >= 0:
                memory[major[lane, slot] * stride + minor[lane, slot]] = slots[lane, slot]


@kernel
def fill(slots: np.ndarray, pattern: np.ndarray) -> None:
    """Repeat the pattern along each lane."""
    for lane in range(slots.shape[0]):
        for slot in range(slots.shape[1]):
            slots[lane, slot] = pattern[slot % len(pattern)]


@intrinsic
def _fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    return c(a, b, c), lambda context, builder, signature, values: builder.fma(*values)


@kernel
def multiply_add(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    """c = a * b + c, rounded once. NumPy has no such operation."""
    for i in range(len(c)):
        c[i] = _fma(a[i], b[i], c[i])
