"""Arrays of a format: taking them from the user, converting them, and reading their bits."""

from typing import Any

import numpy as np

from emu.compiled.deferred import float_mode
from emu.errors import Error, flag
from emu.formats import E8M0, F32, F64, S4, U4, Format, format_of, get_format
from emu.tensors import as_torch, from_foreign


def as_array(x: Any, name: str = "the array") -> np.ndarray:
    """A NumPy array in native byte order from anything with DLPack or `__array__`. The dtype is never changed."""
    if type(x) is not np.ndarray:
        if isinstance(x, np.ma.MaskedArray):
            raise Error(f"{name} is a masked array, whose hidden elements would be used. Pass its .filled(0).")
        if reason := getattr(x, "open_bits", None):  # as golden.read gives for text that is too short
            raise Error(f"{name} is not known bit for bit: {reason}")
        try:
            x = from_foreign(x)
        except (BufferError, RuntimeError, TypeError, ValueError) as problem:
            raise Error(f"{name} is a {type(x).__name__} that cannot be read as an array: {problem}") from None
    array: np.ndarray = x
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def to_torch(x: Any) -> Any:
    """A PyTorch tensor on the CPU, with a copy of the same bits.

    e2m1 is packed in pairs along the last axis. PyTorch lacks the other formats below a byte, so their values are
    widened exactly: fp6 to e4m3, s4 to int8 and u4 to uint8.
    """
    return as_torch(as_array(x, "x"))


def bits_of(x: Any, format: Format, name: str) -> np.ndarray:
    """The bits of an operand, which must already be of this format."""
    array = as_array(x, name)
    if array.dtype != format.dtype:
        given = format_of(array.dtype)
        held = f"{array.dtype} ({given})" if given else str(array.dtype)
        advice = _conversion_advice(array, format, name)
        raise Error(f"{name} has dtype {held}, but must be {format.dtype} ({format}). {advice}")
    return array.view(format.bits_dtype)


def _conversion_advice(array: np.ndarray, format: Format, name: str) -> str:
    """Only what is safe to follow: a cast would turn the scale codes 126, 127 and 128 into three 128s."""
    given = format_of(array.dtype)
    by_cast, by_bits = f"emu.cast({name}, {format.name!r})", f"emu.from_bits({name}, {format.name!r})"
    is_integer = array.dtype.kind in "iu" or given in (S4, U4)
    if not (is_integer or given or array.dtype.kind in "bV"):
        return "Give real numbers of at most 64 bits."
    if is_unlabelled(array.dtype):
        return f"If NumPy saved {format} as plain bytes, read them with {by_bits}."
    if not is_integer:
        return f"Round the values with {by_cast}."
    lowest, highest = (int(array.min()), int(array.max())) if array.size else (0, 0)
    are_values = format.lowest <= lowest and highest <= format.largest
    is_as_wide = array.dtype.itemsize == format.dtype.itemsize
    are_bits = (is_as_wide and format.bits >= 8) or (lowest >= 0 and highest < 1 << format.bits)
    if are_bits and format is E8M0:
        return f"Read scale codes, where 127 stands for 1, with {by_bits}."
    if are_bits and is_as_wide and format.is_float:
        return f"Read the bits with {by_bits}. If they are values and not bits, make them floats first."
    if are_values:
        advice = f"Convert the values with {by_cast}."
        return f"{advice} If they are bits and not values, use {by_bits}." if are_bits and format.is_float else advice
    advice = f"Its values, {lowest} to {highest}, do not fit that."
    if are_bits:
        return f"{advice} If they are bits, read them with {by_bits}."
    return f"{advice} If each byte packs several, unpack them." if is_as_wide else advice


def is_unlabelled(dtype: np.dtype) -> bool:
    """Whether these are bytes of no stated format, which is how np.load gives bf16 and fp8 back."""
    return dtype.type is np.void and dtype.names is None


def to_bits(x: Any) -> np.ndarray:
    """The bits of each element, in an unsigned array of the same shape. Narrow formats take one byte each."""
    array = as_array(x, "x")
    format = format_of(array.dtype)
    if format is None and array.dtype.kind not in "iu":
        raise Error(f"x has dtype {array.dtype}, which is no number format. Convert it with emu.cast first.")
    bits = array.view(f"u{array.dtype.itemsize}")
    return np.asarray(bits & ((1 << format.bits) - 1)) if format and format.bits < 8 else bits


def from_bits(bits: Any, format: Any) -> np.ndarray:
    """Read integers as the bits of a format. A signed array of the format's own width is read as two's complement."""
    format = get_format(format)
    # Python integers on both sides of 2**63 would otherwise become floats.
    array = np.array(bits, object) if isinstance(bits, list | tuple | int) else as_array(bits, "bits")
    if is_unlabelled(array.dtype) and array.dtype.itemsize == format.dtype.itemsize:
        array = array.view(format.bits_dtype)
    if array.dtype.kind in "iu" and 8 * array.dtype.itemsize == format.bits:
        return array.view(format.dtype)
    if array.dtype.kind not in "iu" and not all(isinstance(item, int | np.integer) for item in array.flat):
        dtype = np.asarray(bits).dtype if array.dtype == object else array.dtype
        raise Error(
            f"bits must be integers, but has dtype {dtype}. To round values, use emu.cast; "
            "to read one format's bits as another's, pass emu.to_bits of it."
        )
    if array.size and not 0 <= int(array.min()) <= int(array.max()) < 1 << format.bits:
        worst = int(array.min()) if array.min() < 0 else int(array.max())
        raise Error(f"bits holds {worst:#x}, which does not fit the {format.bits} bits of {format}.")
    return array.astype(format.bits_dtype).view(format.dtype)


def to_float64(x: Any) -> np.ndarray:
    """The exact values, even in a process that flushes subnormals."""
    with float_mode.ieee_mode():
        return as_array(x).astype(np.float64)


def cast(x: Any, format: Any, *, saturate: bool = False) -> np.ndarray:
    """Round to a format, once, to nearest even.

    Past its range, a float becomes Inf, or NaN if the format has no Inf, or the largest value if it has neither. An
    integer going into an integer format wraps, and a float is refused. With `saturate`, all become the nearest finite
    value, and so do infinities.
    """
    format, saturate = get_format(format), flag("saturate", saturate)
    array = as_array(x, "x")
    source = format_of(array.dtype)
    if source is None and array.dtype.kind not in "biu":
        raise Error(f"x has dtype {array.dtype}, but must hold real numbers of at most 64 bits.")
    is_float = source is not None and source.is_float
    with float_mode.ieee_mode():
        if not format.is_float:
            return _to_integer(array, is_float, format, saturate)
        if format is F64:
            wide = array.astype(np.float64)
        elif is_float and source is not F64:
            wide = array.astype(np.float32)
        else:
            wide = _to_odd_float64(array) if array.dtype.kind in "iu" else array.astype(np.float64)
            wide = wide.astype(np.float32) if format is F32 else _to_odd_float32(wide)
        return _narrow(np.clip(wide, format.lowest, format.largest) if saturate else wide, format)


def _to_integer(array: np.ndarray, is_float: bool, format: Format, saturate: bool) -> np.ndarray:
    if is_float or saturate:
        wide = np.rint(array.astype(np.float64))
        array = np.asarray(np.clip(wide, format.lowest, format.largest) if saturate else wide)
        outside = ~((array >= format.lowest) & (array <= format.largest))
        if outside.any():
            advice = "Replace the NaNs first." if saturate else "Pass saturate=True to clamp it."
            raise Error(f"A value is {array[outside][0]}, which {format} cannot hold. {advice}")
    low_bits = array.astype(np.int64) & ((1 << format.bits) - 1)
    return np.asarray(low_bits).astype(format.bits_dtype).view(format.dtype)


def _to_odd_float64(integers: np.ndarray) -> np.ndarray:
    if integers.dtype.itemsize == 8:  # past 2**53, fold the bits that float64 would round into one sticky bit
        folded = integers >> 12 << 12 | ((integers & 0xFFF) != 0).astype(integers.dtype) << 11
        integers = np.where(np.abs(integers.astype(np.float64)) < 2.0**53, integers, folded)
    return integers.astype(np.float64)


def _to_odd_float32(wide: np.ndarray) -> np.ndarray:
    """Round to odd, after which a second, coarser rounding is still correct. ml_dtypes alone would round twice."""
    near = wide.astype(np.float32)
    inexact = (near != wide) & ~np.isnan(wide)
    toward_zero = near.view(np.uint32) - (np.abs(near) > np.abs(wide)).astype(np.uint32)
    return np.asarray(toward_zero | inexact).view(np.float32)


def _narrow(wide: np.ndarray, format: Format) -> np.ndarray:
    wide = np.asarray(wide)
    if format.nan_bits is None and np.isnan(wide).any():
        raise Error(f"A value is NaN, which {format} cannot hold. Replace the NaNs first.")
    if not format.ignored_bits:
        return wide.astype(format.dtype)
    bits, shift = wide.view(np.uint32), format.ignored_bits
    rounded = (bits + ((1 << (shift - 1)) - 1) + (bits >> shift & 1)) >> shift << shift
    return np.where(np.isnan(wide), np.uint32(format.nan_bits or 0), rounded).view(format.dtype)
