"""Reading the results that a testbench or a device's program wrote."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from emu import Error
from golden.bringup.cases.archive import PathLike
from golden.bringup.cases.vectors import Vectors
from golden.files.memh import Words, read_words
from golden.files.opening import size_of
from golden.files.raw import read_bytes
from golden.files.tensors.numpy_files import read_npy

RAW_SUFFIXES, HEX_SUFFIXES = (".bin", ".raw"), (".hex", ".mem", ".memh", ".txt")


class DeviceResults(NamedTuple):
    bits: np.ndarray  # like the case's d
    unknown: np.ndarray | None = None  # likewise: the bits that a simulator gave as x or z


def read_results(path: PathLike, case: Vectors) -> DeviceResults:
    """By suffix; a file with some other suffix is raw if it has exactly the size for that."""
    expected, suffix = case.arrays["d"], Path(path).suffix.lower()

    def shaped(data: np.ndarray) -> np.ndarray:
        little = np.ascontiguousarray(data).reshape(-1).view(expected.dtype.newbyteorder("<"))
        return little.astype(expected.dtype, copy=False).reshape(expected.shape)

    if suffix == ".npy":
        return DeviceResults(case.result_bits(read_npy(path).array))
    if suffix in RAW_SUFFIXES or (suffix not in HEX_SUFFIXES and size_of(path) == expected.nbytes):
        return DeviceResults(shaped(read_bytes(path, count=expected.nbytes)))
    words = _hex_words(path, expected)
    return DeviceResults(shaped(words.values), None if words.unknown is None else shaped(words.unknown))


def _hex_words(path: PathLike, expected: np.ndarray) -> Words:
    try:
        return read_words(path, bits=8 * expected.itemsize, count=expected.size)
    except Error:
        wide = read_words(path)  # a lane or a whole tile in each word, with its first register lowest
        holds_whole_results = wide.digits % (2 * expected.itemsize) == 0
        if wide.padded and wide.values.size == expected.nbytes and holds_whole_results:
            return wide
        raise
