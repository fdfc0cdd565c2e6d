"""The description of a tensor that a kernel copies boxes from and to, as `cuTensorMapEncodeTiled` makes it."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from emu.errors import Error, listing, whole_number
from emu.machine.bytecode import codes

NAN_FILL = 0x7FF7  # in every 16 bits, whatever the type


class ElementType(NamedTuple):
    names: str  # the driver's first
    bits: int
    type: str  # as a reduction takes it
    dropped_bits: int = 0  # by a load
    gap: int = 0  # bytes of shared memory that are skipped after every 16 elements


ELEMENT_TYPES = (  # in the driver's order
    ElementType("uint8 u8 int8 s8", 8, "u8"),
    ElementType("uint16 u16 int16 s16", 16, "u16"),
    ElementType("uint32 u32", 32, "u32"),
    ElementType("int32 s32", 32, "s32"),
    ElementType("uint64 u64", 64, "u64"),
    ElementType("int64 s64", 64, "s64"),
    ElementType("float16 f16", 16, "f16"),
    ElementType("float32 f32", 32, "f32"),
    ElementType("float64 f64", 64, "f64"),
    ElementType("bfloat16 bf16", 16, "bf16"),
    ElementType("float32_ftz", 32, "f32"),
    ElementType("tfloat32 tf32", 32, "f32", dropped_bits=13),
    ElementType("tfloat32_ftz", 32, "f32", dropped_bits=13),
    ElementType("16u4_align8b", 4, "u8"),
    ElementType("16u4_align16b", 4, "u8", gap=8),
    ElementType("16u6_align16b", 6, "u8", gap=4),
)
PADDED_ROW, PADDED_ALIGN = 128, 32  # elements and bytes that the driver asks of a type with gaps
_TYPE_NAMES = {name: number for number, each in enumerate(ELEMENT_TYPES) for name in each.names.split()}
_SWIZZLES = {"none": 0, "32b": 1, "64b": 2, "128b": 3, "128b_atom_32b": 4}
_INTERLEAVES = {"none": 0, "16b": 1, "32b": 2}
_FILLS = {"none": 0, "zero": 0, "nan_request_zero_fma": 1, "nan": 1}


def swizzle_mask(swizzle: int) -> int:
    return (0, 1, 3, 7, 6)[swizzle]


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
        self.box = _numbers("box", box, [rank], 1, codes.LONGEST_SIDE)
        steps = [1] * rank if element_strides is None else element_strides
        self.element_strides = _numbers("element_strides", steps, [rank], 1, codes.LONGEST_STEP)
        self.swizzle = _enumerated("swizzle", swizzle, _SWIZZLES, "swizzle")
        self.oob_fill = _enumerated("oob_fill", oob_fill, _FILLS, "float_oob_fill")
        if _enumerated("interleave", interleave, _INTERLEAVES, "interleave"):
            raise Error("wavemu does not model interleaved tensor maps.")
        self._require_whole_pieces()

    def _require_whole_pieces(self) -> None:
        element = ELEMENT_TYPES[self.dtype]
        if element.gap:
            self._require_padded_rows()
        elif element.bits < 8 and (self.dims[0] % 2 or self.box[0] % 2):
            raise Error(f"dims is {self.dims} and box is {self.box}, but a row of 4-bit elements must be whole bytes.")
        row_bytes = self.box[0] if element.gap else self.box[0] * element.bits // 8
        if any(size % codes.PIECE for size in (row_bytes, *self.strides)):
            raise Error(
                f"The box's rows have {row_bytes} bytes and the strides are {self.strides}, "
                f"but the driver needs multiples of {codes.PIECE}."
            )
        span = codes.PIECE << swizzle_mask(self.swizzle).bit_length()
        if self.swizzle and row_bytes > span:
            raise Error(f"The box's rows have {row_bytes} bytes, but must fit in the swizzle's {span}.")

    def _require_padded_rows(self) -> None:
        if self.box[0] != PADDED_ROW or self.dims[0] % PADDED_ROW or any(each % PADDED_ALIGN for each in self.strides):
            raise Error(
                f"With a padded type the driver needs box[0] = {PADDED_ROW}, dims[0] a multiple of that, and strides "
                f"that are multiples of {PADDED_ALIGN}, but they are {self.box[0]}, {self.dims[0]} and {self.strides}."
            )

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
            codes.MAP_ELEMENT_BITS: [element.bits],
            codes.MAP_GAP: [element.gap],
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
