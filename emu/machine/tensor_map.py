"""The description of a tensor that a kernel copies boxes from and to, as `cuTensorMapEncodeTiled` makes it."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from emu.errors import Error, listing, whole_number
from emu.machine.bytecode import codes

LONGEST_SIDE, LONGEST_STEP = 256, 8
NAN_FILL = 0x7FF7  # in every 16 bits, whatever the type


class ElementType(NamedTuple):
    names: str  # the driver's first
    size: int
    type: str  # as a reduction takes it
    dropped_bits: int = 0  # by a load


ELEMENT_TYPES = (  # in the driver's order
    ElementType("uint8 u8 int8 s8", 1, "u8"),
    ElementType("uint16 u16 int16 s16", 2, "u16"),
    ElementType("uint32 u32", 4, "u32"),
    ElementType("int32 s32", 4, "s32"),
    ElementType("uint64 u64", 8, "u64"),
    ElementType("int64 s64", 8, "s64"),
    ElementType("float16 f16", 2, "f16"),
    ElementType("float32 f32", 4, "f32"),
    ElementType("float64 f64", 8, "f64"),
    ElementType("bfloat16 bf16", 2, "bf16"),
    ElementType("float32_ftz", 4, "f32"),
    ElementType("tfloat32 tf32", 4, "f32", dropped_bits=13),
    ElementType("tfloat32_ftz", 4, "f32", dropped_bits=13),
)
_TYPE_NAMES = {name: number for number, each in enumerate(ELEMENT_TYPES) for name in each.names.split()}
_SWIZZLES = {"none": 0, "32b": 1, "64b": 2, "128b": 3}
_INTERLEAVES = {"none": 0, "16b": 1, "32b": 2}
_FILLS = {"none": 0, "zero": 0, "nan_request_zero_fma": 1, "nan": 1}


def swizzle_mask(swizzle: int) -> int:
    return (1 << swizzle) - 1


class TensorMap:
    """Dimensions go innermost first. `strides` are in bytes, and leave out the first dimension's."""

    def __init__(
        self,
        array: Any,
        *,
        dtype: Any,
        dims: Sequence[int],
        strides: Sequence[int],
        box: Sequence[int],
        element_strides: Sequence[int] | None = None,
        interleave: Any = 0,
        swizzle: Any = 0,
        oob_fill: Any = 0,
    ) -> None:
        self.array = array
        self.dtype = _enumerated("dtype", dtype, _TYPE_NAMES, "data_type")
        self.dims = _numbers("dims", dims, range(1, codes.MOST_DIMENSIONS + 1), 1, (1 << 32) - 1)
        rank = len(self.dims)
        self.strides = _numbers("strides", strides, [rank - 1], 0, (1 << 40) - 1)
        self.box = _numbers("box", box, [rank], 1, LONGEST_SIDE)
        steps = [1] * rank if element_strides is None else element_strides
        self.element_strides = _numbers("element_strides", steps, [rank], 1, LONGEST_STEP)
        self.swizzle = _enumerated("swizzle", swizzle, _SWIZZLES, "swizzle")
        self.oob_fill = _enumerated("oob_fill", oob_fill, _FILLS, "float_oob_fill")
        if _enumerated("interleave", interleave, _INTERLEAVES, "interleave"):
            raise Error("wavemu does not model interleaved tensor maps.")
        self._require_whole_pieces()

    def _require_whole_pieces(self) -> None:
        row_bytes = self.box[0] * ELEMENT_TYPES[self.dtype].size
        if any(size % codes.PIECE for size in (row_bytes, *self.strides)):
            raise Error(
                f"The box's rows have {row_bytes} bytes and the strides are {self.strides}, "
                f"but the driver needs multiples of {codes.PIECE}."
            )
        span = codes.PIECE << self.swizzle
        if self.swizzle and row_bytes > span:
            raise Error(f"The box's rows have {row_bytes} bytes, but must fit in the swizzle's {span}.")

    def encoded(self, address: int) -> bytes:
        """Our own encoding: the driver's is not published."""
        if address % codes.PIECE:
            raise Error(f"A tensor map's array must start at a multiple of {codes.PIECE} bytes in its allocation.")
        element, data = ELEMENT_TYPES[self.dtype], bytearray(codes.MAP_BYTES)
        struct.pack_into(f"<{len(self.dims)}Q", data, codes.MAP_ADDRESS, address, *self.strides)
        for offset, values in {
            codes.MAP_SIZES: self.dims,
            codes.MAP_BOX: self.box,
            codes.MAP_STEPS: self.element_strides,
            codes.MAP_LAST_DIMENSION: [len(self.dims) - 1],
            codes.MAP_ELEMENT_BYTES: [element.size],
            codes.MAP_ELEMENT_TYPE: [self.dtype],
            codes.MAP_SWIZZLE_MASK: [swizzle_mask(self.swizzle)],
            codes.MAP_FILL: [NAN_FILL if self.oob_fill else 0],
            codes.MAP_DROPPED_BITS: [element.dropped_bits],
        }.items():
            struct.pack_into(f"<{len(values)}I", data, offset, *values)
        return bytes(data)


def _enumerated(what: str, given: Any, names: Mapping[str, int], prefix: str) -> int:
    """One of the driver's constants, by its number, its whole name or its last word."""
    if hasattr(given, "__index__") and not isinstance(given, type):
        return whole_number(what, given, 0, max(names.values()))
    word = str(getattr(given, "__name__", given)).strip().lower()
    word = word.removeprefix("torch.").removeprefix("cu_tensor_map_").removeprefix(f"{prefix}_")
    if word not in names:
        raise Error(f"{what} is {given!r}, but must be the driver's number for it, or {listing(names)}.")
    return names[word]


def _numbers(what: str, given: Any, lengths: Sequence[int], low: int, high: int) -> tuple[int, ...]:
    if not hasattr(given, "__len__") or len(given) not in lengths:
        raise Error(f"{what} is {given!r}, but must be a list of {listing(lengths)} numbers, innermost first.")
    return tuple(whole_number(f"A number in {what}", each, low, high) for each in given)
