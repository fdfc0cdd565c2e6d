"""Number formats, on ml_dtypes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import ml_dtypes
import numpy as np

from emu.errors import Error, listing, suggestion


@dataclass(frozen=True, kw_only=True)
class Format:
    """How the bits of one element are read. Integers have no exponent bits."""

    name: str
    dtype: np.dtype = field(compare=False)
    exponent_bits: int = 0
    fraction_bits: int  # for integers, the bits below the sign
    bias: int = 0
    signed: bool = True
    ignored_bits: int = 0  # tf32 lives in a float32 whose low bits nothing reads
    unread_sign: bool = False  # an unsigned format that keeps the place of a sign, which nothing reads
    # ieee: the top exponent is Inf or NaN. top_nan: only the all-ones magnitude is NaN. zero_nan: -0 is the NaN.
    specials: Literal["ieee", "top_nan", "zero_nan", "none"] = "none"

    def __repr__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def bits(self) -> int:
        return self.signed + self.unread_sign + self.exponent_bits + self.fraction_bits + self.ignored_bits

    @cached_property
    def bits_dtype(self) -> np.dtype:
        return np.dtype(f"u{self.dtype.itemsize}")

    @property
    def is_float(self) -> bool:
        return self.exponent_bits > 0

    @property
    def point(self) -> int:
        """The position of the exponent field's lowest bit."""
        return self.fraction_bits + self.ignored_bits

    @property
    def sign_bit(self) -> int:
        return self.signed << (self.bits - 1)

    @property
    def magnitude_mask(self) -> int:
        """The exponent and the fraction."""
        return ((1 << (self.exponent_bits + self.fraction_bits)) - 1) << self.ignored_bits

    @property
    def min_exponent(self) -> int:
        """The exponent of the least normal value, which subnormals share."""
        return 1 - self.bias

    @property
    def max_exponent(self) -> int:
        return (self.largest_bits >> self.point) - self.bias

    @property
    def exponent_mask(self) -> int:
        """The exponent field; in an IEEE-like format, also the bits of +Inf."""
        return ((1 << self.exponent_bits) - 1) << self.point

    @property
    def quiet_bit(self) -> int:
        return 1 << (self.point - 1)

    @cached_property
    def largest_bits(self) -> int:
        """The bits of the largest finite value."""
        magnitudes = 1 << (self.exponent_bits + self.fraction_bits)
        reserved = {"ieee": 1 << self.fraction_bits, "top_nan": 1}.get(self.specials, 0)
        return (magnitudes - reserved - 1) << self.ignored_bits

    @cached_property
    def largest(self) -> float:
        return float(np.array(self.largest_bits, self.bits_dtype).view(self.dtype).astype(np.float64))

    @property
    def lowest(self) -> float:
        if not self.signed:
            return 0
        return -self.largest if self.is_float else -self.largest - 1

    @property
    def nan_bits(self) -> int | None:
        """The bits of a quiet NaN, if the format has one."""
        if self.specials == "ieee":
            return self.exponent_mask | self.quiet_bit
        return {"top_nan": self.largest_bits + 1, "zero_nan": self.sign_bit}.get(self.specials)

    def ieee_like(self) -> "Format":
        """The same fields as read by hardware that takes every top exponent for Inf or NaN."""
        return self if self.specials == "ieee" else replace(self, name=f"{self.name}_ieee_like", specials="ieee")


def _float(name: str, dtype: Any, exponent: int, fraction: int, specials: Any, **rest: Any) -> Format:
    fields: dict[str, Any] = {"bias": (1 << (exponent - 1)) - 1} | rest
    return Format(
        name=name, dtype=np.dtype(dtype), exponent_bits=exponent, fraction_bits=fraction, specials=specials, **fields
    )


def _integer(name: str, dtype: Any, bits: int, signed: bool) -> Format:
    return Format(name=name, dtype=np.dtype(dtype), fraction_bits=bits - signed, signed=signed)


F64 = _float("f64", np.float64, 11, 52, "ieee")
F32 = _float("f32", np.float32, 8, 23, "ieee")
TF32 = _float("tf32", np.float32, 8, 10, "ieee", ignored_bits=13)
XF32 = _float("xf32", np.float32, 8, 10, "ieee", ignored_bits=13)
F16 = _float("f16", np.float16, 5, 10, "ieee")
BF16 = _float("bf16", ml_dtypes.bfloat16, 8, 7, "ieee")
E4M3 = _float("e4m3", ml_dtypes.float8_e4m3fn, 4, 3, "top_nan")
E5M2 = _float("e5m2", ml_dtypes.float8_e5m2, 5, 2, "ieee")
E4M3FNUZ = _float("e4m3fnuz", ml_dtypes.float8_e4m3fnuz, 4, 3, "zero_nan", bias=8)
E5M2FNUZ = _float("e5m2fnuz", ml_dtypes.float8_e5m2fnuz, 5, 2, "zero_nan", bias=16)
E2M3 = _float("e2m3", ml_dtypes.float6_e2m3fn, 2, 3, "none")
E3M2 = _float("e3m2", ml_dtypes.float6_e3m2fn, 3, 2, "none")
E2M1 = _float("e2m1", ml_dtypes.float4_e2m1fn, 2, 1, "none")
E8M0 = _float("e8m0", ml_dtypes.float8_e8m0fnu, 8, 0, "top_nan", signed=False)
UE4M3 = _float("ue4m3", ml_dtypes.float8_e4m3fn, 4, 3, "top_nan", signed=False, unread_sign=True)  # NVFP4's scales
S32 = _integer("s32", np.int32, 32, signed=True)
S8 = _integer("s8", np.int8, 8, signed=True)
U8 = _integer("u8", np.uint8, 8, signed=False)
S4 = _integer("s4", ml_dtypes.int4, 4, signed=True)
U4 = _integer("u4", ml_dtypes.uint4, 4, signed=False)
INDEX = _integer("index", np.uint8, 2, signed=False)  # a sparse element's place in its group

FORMATS = {
    known.name: known
    for known in (
        *(F64, F32, TF32, XF32, F16, BF16, E4M3, E5M2, E4M3FNUZ, E5M2FNUZ, E2M3, E3M2, E2M1, E8M0, UE4M3),
        *(S32, S8, U8, S4, U4),
    )
}
# For users' own units. No target has them, so no search suspects them.
OTHER_FORMATS = {
    known.name: known
    for known in (
        _float("e4m3_inf", ml_dtypes.float8_e4m3, 4, 3, "ieee"),
        _float("e3m4", ml_dtypes.float8_e3m4, 3, 4, "ieee"),
        _float("e4m3b11fnuz", ml_dtypes.float8_e4m3b11fnuz, 4, 3, "zero_nan", bias=11),
    )
}
_BY_DTYPE = {known.dtype: known for known in reversed((FORMATS | OTHER_FORMATS).values())}  # float32 is f32, not tf32
_SPELLINGS = (
    FORMATS
    | OTHER_FORMATS
    | {dtype.name: known for dtype, known in _BY_DTYPE.items()}
    | {"fp64": F64, "double": F64, "fp32": F32, "float": F32, "fp16": F16, "half": F16, "e4m3fn": E4M3}
    | {"fp4": E2M1, "ue8m0": E8M0, "i32": S32, "i8": S8, "i4": S4}
    | {f"{prefix}_{known.name}": known for prefix in ("fp8", "f8") for known in (E4M3, E5M2, E4M3FNUZ, E5M2FNUZ)}
)
OPEN_NAMES = {"fp8": (E4M3, E4M3FNUZ), "bf8": (E5M2, E5M2FNUZ), "fp6": (E2M3, E3M2)}
# Names of an element's format together with that of its block scales.
SCALED_NAMES = {
    "mxfp8": (E4M3, E8M0),
    "mxbf8": (E5M2, E8M0),
    "mxfp4": (E2M1, E8M0),
    "nvfp4": (E2M1, UE4M3),
    **{f"mxfp{each.bits}_{each.name}": (each, E8M0) for each in (E4M3, E5M2, E2M3, E3M2)},
}
ONE_BIT = "wavemu does not model the 1-bit instructions, which count the bits of an AND or an XOR."


def format_of(dtype: np.dtype) -> Format | None:
    """The format whose own dtype this is, if any."""
    return _BY_DTYPE.get(dtype)


def get_format(name: Any) -> Format:
    """Look up a format by any usual spelling of its name, or by its NumPy or PyTorch dtype."""
    if isinstance(name, Format):
        return name
    word = (name.__name__ if isinstance(name, type) else str(name)).strip().lower().removeprefix("torch.")
    if word in OPEN_NAMES:
        raise Error(f"The format {word!r} leaves the bits open. Say {listing(OPEN_NAMES[word])}.")
    if word in SCALED_NAMES:
        elements, scales = SCALED_NAMES[word]
        raise Error(f"{word!r} is two formats: {elements} elements, and {scales} scales for blocks of them. Say which.")
    if word in ("b1", "u1", "i1", "int1", "uint1"):
        raise Error(ONE_BIT)
    if word not in _SPELLINGS:
        raise Error(f"Unknown format {name!r}.{suggestion(word, _SPELLINGS)} The formats are {', '.join(FORMATS)}.")
    return _SPELLINGS[word]
