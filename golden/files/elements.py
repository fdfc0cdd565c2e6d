"""From what a file holds (typed arrays, bytes or words) to elements of the format that was asked for."""

import math

import numpy as np

import emu
from emu import Error, Format
from emu.formats import format_of
from golden.files import memh
from golden.files.arrangement import Arrangement
from golden.files.observed import Observed
from golden.files.opening import FilePath
from golden.files.raw import read_bytes, split_bytes
from golden.files.tensors.tensor import Tensor


def of_tensor(where: str, tensor: Tensor, format: Format | None, wanted: Arrangement) -> np.ndarray:
    array, held = tensor.array, format_of(tensor.array.dtype)
    if format is None:
        if array.dtype.kind == "V" and held is None:
            example = tensor.only or {1: "e4m3", 2: "bf16"}[array.itemsize]
            raise Error(
                f"{where} holds {array.itemsize}-byte elements but not their format. Give it, as in --format {example}."
            )
        return array
    if array.dtype == format.dtype:
        return array
    if held == emu.get_format("s8") and format.name == "s4" and (np.abs(array + 0.5) < 8).all():
        return emu.cast(array, format)
    # int16 is no format, so it can only be bits: PyTorch's usual way to hand bf16 to NumPy.
    holds_bits = array.dtype.kind == "u" or array.dtype == np.int16 or (array.dtype.kind == "V" and held is None)
    if not holds_bits or array.itemsize != format.dtype.itemsize or tensor.only not in (None, format):
        label = held or tensor.only or (f"{array.itemsize}-byte elements" if array.dtype.kind == "V" else array.dtype)
        raise Error(
            f"{where} holds {label}, but must hold {format} or its bits. Values are never converted silently: "
            "check the format, or round them with --round in a command or emu.cast."
        )
    bits = array.view(format.bits_dtype)
    if format.bits < 8 and bits.ndim and (wanted.nibbles or wanted.is_packed_in(bits.size, format.bits)):
        return _unpacked(bits, format, wanted).view(format.dtype)
    return _one_each(where, bits, format)


def _one_each(where: str, bits: np.ndarray, format: Format) -> np.ndarray:
    if format.bits < 8 and (wide := bits >> format.bits != 0).any():
        at = int(wide.argmax())
        raise Error(
            f"{where}: byte {at} is {bits.flat[at]:#x}, which does not fit the {format.bits} bits of {format}. "
            "If the elements are packed, give their shape or the order of the nibbles."
        )
    return bits.view(format.dtype)


def _unpacked(data: np.ndarray, format: Format, wanted: Arrangement) -> np.ndarray:
    swapped = wanted.nibbles == "high_first" and format.bits == 4
    return split_bytes(data << 4 | data >> 4 if swapped else data, format.bits)


def of_raw(path: FilePath, format: Format, wanted: Arrangement) -> np.ndarray:
    data = read_bytes(path)
    counts = wanted.counts
    if format.bits < 8 and len(data) in counts and not wanted.is_packed_in(len(data), format.bits):
        return _one_each(str(path), data, format)
    fitting = [count for count in counts or [8 * len(data) // format.bits] if -(-count * format.bits // 8) == len(data)]
    if fitting:
        return _unpacked(data, format, wanted)[: fitting[0]].view(format.dtype)
    if not counts:
        raise Error(
            f"{path} has {len(data):,} bytes, which is no whole number of {format} elements. It may be cut short."
        )
    needed = -(-counts[0] * format.bits // 8)
    cause = (
        "It is cut short, or the shape is wrong."
        if len(data) < needed
        else "Check the shape and the leading dimension."
    )
    if counts[0] and 8 * len(data) / counts[0] in (4, 8, 16, 32, 64):
        cause = f"That would fit elements of {8 * len(data) // counts[0]} bits: check the format."
    raise Error(f"{path} has {len(data):,} bytes, but {wanted} of {format} takes {needed:,}. {cause}")


def of_memh(path: FilePath, format: Format | None, wanted: Arrangement) -> np.ndarray:
    """A word holds one element or several, the first in its low bits. Without a format, the words themselves."""
    words = memh.read_words(path, element_bits=format.bits if format else 32)
    if format is None and words.digits > 16:
        raise Error(
            f"{path} has words of {words.digits} digits but does not say their format. Give it, as in --format f16."
        )
    bits = format.bits if format else max(8, 1 << (4 * words.digits - 1).bit_length())
    each = _elements_in_a_word(path, words, format, bits, wanted)
    # A last word may be only partly used.
    count = next((count for count in wanted.counts if -(-count // each) == len(words.values)), None)

    def fields(data: np.ndarray) -> np.ndarray:
        size = -(-each * bits // 8)
        whole = np.pad(data, ((0, 0), (0, size - data.shape[1]))) if data.shape[1] < size else data[:, :size]
        return (_unpacked(whole, format, wanted) if format and each > 1 else split_bytes(whole, bits))[
            :, :each
        ].ravel()[:count]

    values = fields(words.values).view(format.dtype) if format else fields(words.values)
    if words.unknown is None or not (unknown := fields(words.unknown) != 0).any():
        return values
    why = f"{path}: the word at @{int(unknown.argmax()) // each:x} has x or z digits."
    return Observed(values, unknown=unknown, why=why)


def _elements_in_a_word(
    path: FilePath, words: memh.Words, format: Format | None, bits: int, wanted: Arrangement
) -> int:
    count, own_digits = len(words.values), -(-bits // 4)
    if format and format.is_float and 2 * words.digits <= own_digits and words.values.any():
        raise Error(f"{path} has words of {words.digits} digits, but {format} takes {own_digits}. Check the format.")
    each = 1 if words.digits <= own_digits else -(-4 * words.digits // bits)
    spare = np.packbits(np.arange(8 * words.values.shape[1]) >= bits, bitorder="little")
    if each == 1 or count in wanted.counts:
        too_wide = (words.values & spare).any(axis=1)
        if each > 1 and words.unknown is not None:
            too_wide |= (words.unknown & spare).any(axis=1) & ~(words.unknown & ~spare).any(axis=1)
        if too_wide.any():
            raise Error(
                f"{path}: the word at @{too_wide.argmax():x} does not fit the {bits} bits of one {format}. "
                "Check the format and the shape."
            )
        each = 1
    elif 4 * words.digits % bits or not (words.padded or wanted.counts):
        raise Error(
            f"{path}: its longest word has {words.digits} digits, "
            f"which leaves open how many {format} elements a word holds. "
            "Write every word with all its digits."
        )
    if wanted.counts and not any(-(-size // each) == count for size in wanted.counts):
        cause = "It is cut short" if count * each < wanted.counts[0] else "It holds something more"
        raise Error(
            f"{path} holds {count:,} words of {each} element{'s' * (each > 1)}, but {wanted} takes "
            f"{math.ceil(wanted.counts[0] / each):,}. {cause}, or the shape or format is wrong."
        )
    return each


def of_registers(registers: np.ndarray, format: Format | None) -> np.ndarray:
    """uint32 [lanes, registers] as [lanes, slots]."""
    if format is None:
        return registers
    if format.bits == 64 and registers.shape[1] % 2:
        raise Error(f"An {format} takes two registers, but {registers.shape[1]} are given.")
    return split_bytes(registers.view(np.uint8), format.bits).view(format.dtype)
