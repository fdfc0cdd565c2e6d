"""From what a file holds (typed arrays, bytes or words) to elements of the format that was asked for."""

import numpy as np

import emu
from emu import Error, Format
from emu.formats import E8M0, S4, S8, format_of
from emu.integers import ceil_div
from emu.internal import is_unlabelled
from golden.files import memh
from golden.files.arrangement import Arrangement
from golden.files.observed import Observed
from golden.files.opening import FilePath
from golden.files.raw import padded_to, read_bytes, split_bytes
from golden.files.tensors.tensor import Tensor

MAX_PLAIN_DIGITS = 16  # the widest hex word that NumPy has an integer for


def of_tensor(where: str, tensor: Tensor, format: Format | None, wanted: Arrangement) -> np.ndarray:
    array, held = tensor.array, format_of(tensor.array.dtype)
    if format is None:
        if is_unlabelled(array.dtype):
            example = tensor.only or {1: "e4m3", 2: "bf16"}[array.itemsize]
            raise Error(
                f"{where} holds {array.itemsize}-byte elements but not their format. Give it, as in --format {example}."
            )
        return array
    if array.dtype == format.dtype:
        return array
    if held == S8 and format == S4 and ((array >= S4.lowest) & (array <= S4.largest)).all():
        return emu.cast(array, format)
    if not _holds_bits_of(tensor, format):
        label = held or tensor.only or (f"{array.itemsize}-byte elements" if array.dtype.kind == "V" else array.dtype)
        raise Error(f"{where} holds {label}, but must hold {format} or its bits. {_conversion_advice(array, format)}")
    bits = array.view(format.bits_dtype)
    if format.bits < 8 and bits.ndim and (wanted.nibbles or wanted.is_packed_in(bits.size, format.bits)):
        if _is_packed_down_columns(where, bits, format, wanted):
            return _unpacked(bits.swapaxes(-1, -2), format, wanted).swapaxes(-1, -2).view(format.dtype)
        return _unpacked(bits, format, wanted).view(format.dtype)
    return _one_each(where, bits, format)


def _conversion_advice(array: np.ndarray, format: Format) -> str:
    if is_unlabelled(array.dtype):
        return "Check the format."
    if array.dtype.kind in "iu" and format is E8M0:
        return "Save scale codes, where 127 stands for 1, as uint8, and the scales themselves as floats."
    advice = "Values are never converted silently: check the format, or round them with --round (in Python, emu.cast)."
    if array.dtype.kind in "iu":
        return f"If these are bits, save them as {format.bits_dtype}. {advice}"
    return advice


def _is_packed_down_columns(where: str, data: np.ndarray, format: Format, wanted: Arrangement) -> bool:
    """Bytes that were saved as a transposed view hold neighbours in a column."""
    if data.ndim < 2 or min(data.shape[-2:]) < 2 or data.strides[-2] != 1:
        return False
    if wanted.shape is None or len(wanted.shape) < 2:
        raise Error(
            f"{where} was saved transposed, so it is open along which axis its bytes pack {format}. Give its shape."
        )
    rows, columns = wanted.shape[-2:]
    return columns == data.shape[-1] or rows == data.shape[-2] * 8 // format.bits


def _holds_bits_of(tensor: Tensor, format: Format) -> bool:
    dtype = tensor.array.dtype
    if dtype.itemsize != format.dtype.itemsize or tensor.only not in (None, format):
        return False
    # int16 is no format, so it can only be bits: PyTorch's usual way to hand bf16 to NumPy.
    return dtype.kind == "u" or dtype == np.int16 or is_unlabelled(dtype)


def _one_each(where: str, bits: np.ndarray, format: Format) -> np.ndarray:
    """Elements that are not packed: a narrow one has a byte to itself."""
    if format.bits < 8 and (wide := bits >> format.bits != 0).any():
        at = int(wide.argmax())
        raise Error(
            f"{where}: byte {at} is {bits.flat[at]:#x}, which does not fit the {format.bits} bits of {format}. "
            "If the elements are packed, give their shape or the order of the nibbles."
        )
    return bits.view(format.dtype)


def _unpacked(data: np.ndarray, format: Format, wanted: Arrangement) -> np.ndarray:
    if wanted.nibbles == "high_first" and format.bits == 4:
        data = data << 4 | data >> 4  # exchanges the halves of each byte
    return split_bytes(data, format.bits)


def of_raw(path: FilePath, format: Format, wanted: Arrangement) -> np.ndarray:
    data = read_bytes(path)
    size = len(data)
    if format.bits < 8 and size in wanted.counts and not wanted.is_packed_in(size, format.bits):
        return _one_each(str(path), data, format)
    for count in wanted.counts or [8 * size // format.bits]:
        if ceil_div(count * format.bits, 8) == size:
            return _unpacked(data, format, wanted)[:count].view(format.dtype)
    raise _wrong_size(path, size, format, wanted)


def _wrong_size(path: FilePath, size: int, format: Format, wanted: Arrangement) -> Error:
    if not wanted.counts:
        return Error(f"{path} has {size:,} bytes, which is no whole number of {format} elements. It may be cut short.")
    count = wanted.counts[0]
    needed = ceil_div(count * format.bits, 8)
    if count and 8 * size / count in (4, 8, 16, 32, 64):
        cause = f"That would fit elements of {8 * size // count} bits: check the format."
    elif size < needed:
        cause = "It is cut short, or the shape is wrong."
    else:
        cause = "Check the shape and the leading dimension."
    return Error(f"{path} has {size:,} bytes, but {wanted} of {format} takes {needed:,}. {cause}")


def of_memh(path: FilePath, format: Format | None, wanted: Arrangement) -> np.ndarray:
    """A word holds one element or several, the first in its low bits. Without a format, the words themselves."""
    words = memh.read_words(path, element_bits=format.bits if format else 32)
    if format:
        bits = format.bits
    elif words.digits <= MAX_PLAIN_DIGITS:
        bits = next(width for width in (8, 16, 32, 64) if width >= 4 * words.digits)
    else:
        raise Error(
            f"{path} has words of {words.digits} digits but does not say their format. Give it, as in --format f16."
        )
    per_word = _elements_in_a_word(path, words, format, bits, wanted)
    count = _element_count(path, len(words.values), per_word, wanted)

    def fields(data: np.ndarray) -> np.ndarray:
        size = ceil_div(per_word * bits, 8)
        used = padded_to(data, size)[:, :size]
        by_word = _unpacked(used, format, wanted) if format and per_word > 1 else split_bytes(used, bits)
        return by_word[:, :per_word].ravel()[:count]

    values = fields(words.values)
    if format:
        values = values.view(format.dtype)
    if words.unknown is None:
        return values
    unknown = fields(words.unknown) != 0
    if not unknown.any():
        return values
    why = f"{path}: the word at @{int(unknown.argmax()) // per_word:x} has x or z digits."
    return Observed(values, unknown=unknown, why=why)


def _elements_in_a_word(
    path: FilePath, words: memh.Words, format: Format | None, bits: int, wanted: Arrangement
) -> int:
    own_digits = ceil_div(bits, 4)
    if format and format.is_float and 2 * words.digits <= own_digits and words.values.any():
        raise Error(f"{path} has words of {words.digits} digits, but {format} takes {own_digits}. Check the format.")
    is_wider = words.digits > own_digits
    has_a_word_for_each = len(words.values) in wanted.counts
    if is_wider and not has_a_word_for_each:
        holds_whole_elements = 4 * words.digits % bits == 0
        is_width_certain = words.padded or bool(wanted.counts)  # leading zeros may have been left out
        if not (holds_whole_elements and is_width_certain):
            raise Error(
                f"{path}: its longest word has {words.digits} digits, "
                f"which leaves open how many {format} elements a word holds. "
                "Write every word with all its digits."
            )
        return 4 * words.digits // bits
    _require_one_element_each(path, words, format, bits, is_wider)
    return 1


def _require_one_element_each(
    path: FilePath, words: memh.Words, format: Format | None, bits: int, is_wider: bool
) -> None:
    """Nothing may be set above a word's one element. An x up there is harmless only if the element has one too."""
    above = memh.bits_above(bits, words.values.shape[1])
    too_wide = (words.values & above).any(axis=1)
    if is_wider and words.unknown is not None:
        unknown_above, unknown_inside = (words.unknown & above).any(axis=1), (words.unknown & ~above).any(axis=1)
        too_wide |= unknown_above & ~unknown_inside
    if too_wide.any():
        raise Error(
            f"{path}: the word at @{too_wide.argmax():x} does not fit the {bits} bits of one {format}. "
            "Check the format and the shape."
        )


def _element_count(path: FilePath, word_count: int, per_word: int, wanted: Arrangement) -> int:
    """If the shape is known, the last word may be only partly used."""
    if not wanted.counts:
        return word_count * per_word
    for count in wanted.counts:
        if ceil_div(count, per_word) == word_count:
            return count
    cause = "It is cut short" if word_count * per_word < wanted.counts[0] else "It holds something more"
    raise Error(
        f"{path} holds {word_count:,} words of {per_word} {'elements' if per_word > 1 else 'element'}, "
        f"but {wanted} takes {ceil_div(wanted.counts[0], per_word):,}. {cause}, or the shape or format is wrong."
    )


def of_registers(registers: np.ndarray, format: Format | None) -> np.ndarray:
    """uint32 [lanes, registers] as [lanes, slots]."""
    if format is None:
        return registers
    if format.bits == 64 and registers.shape[1] % 2:
        raise Error(f"An {format} takes two registers, but {registers.shape[1]} are given.")
    return split_bytes(registers.view(np.uint8), format.bits).view(format.dtype)
