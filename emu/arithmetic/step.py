"""The inputs of one compiled step, as a family's `vector_step` sees them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

from emu.arithmetic import floats
from emu.compiled.vector import Kind, Rounding, Vector, maximum, unless_any
from emu.formats import F32, Format

# The ordinary route may assume that every input and accumulator is zero or has a magnitude within these bounds. Then
# no product, scale factor or sum within one slice of k can overflow a float32 or underflow to zero. An f16
# accumulator can still overflow by the way, and must then stay Inf.
ORDINARY_INPUTS = (2.0**-30, 2.0**30)
ORDINARY_ACCUMULATORS = (2.0**-70, 2.0**76)

Load = Callable[[str, str, int], Vector]


class Step:
    """`load(side, plane, k)` gives the "value", "exponent" or "scale" of side "a" or "b". `c` holds bits.

    A family is written once for two routes. The general one is right for all bit patterns: reals are f64, in which
    every product is exact and Inf and NaN propagate by themselves. On the ordinary one reals are f32 and whole numbers
    i32, which is twice as many lanes, and the family may leave out what `ordinary` inputs cannot cause.
    """

    def __init__(self, load: Load, c: Vector, depth: int, ordinary: bool) -> None:
        self.load = cache(load)
        self.c = c
        self.ks = range(depth)
        self.ordinary = ordinary
        self.real: Kind = "f32" if ordinary else "f64"

    def factors(self, k: int) -> tuple[Vector, Vector]:
        return self.load("a", "value", k), self.load("b", "value", k)

    def product(self, k: int) -> Vector:
        a, b = self.factors(k)
        return a.to(self.real) * b.to(self.real)

    def scales(self, k: int) -> tuple[Vector, Vector]:
        """The bytes of A's and B's block scales."""
        return self.load("a", "scale", k).to("i32"), self.load("b", "scale", k).to("i32")

    def top_exponent(self, ks: Sequence[int]) -> Vector:
        """The largest exponent of a non-zero product, or one far below any other."""
        return maximum(*(self.load("a", "exponent", k) + self.load("b", "exponent", k) for k in ks)).to("i32")

    def c_exponent(self, format: Format, bits: Vector) -> Vector:
        """Zeros and subnormals have the least exponent, or where it is too low to matter, one less."""
        field = (bits & format.exponent_mask) >> format.point
        cannot_matter = self.ordinary and format.exponent_bits == F32.exponent_bits
        return (field if cannot_matter else maximum(field, 1)) - format.bias

    def decode(self, format: Format, bits: Vector) -> Vector:
        """As `floats.decode`, but for a NaN's payload. A back end may have an instruction for it."""
        return floats.decode(format, bits)

    def encode(self, format: Format, x: Vector) -> Vector:
        """As `floats.encode`, likewise."""
        return floats.encode(format, x)

    def aligned(self, ks: Iterable[int], scale: Vector, rounding: Rounding) -> list[Vector]:
        """Each product, times a power of two, rounded to a whole number."""
        return [floats.whole(self.product(k) * scale, rounding) for k in ks]

    def aligned_total(self, ks: Sequence[int], c: Vector, grid: Vector, rounding: Rounding, bits: int) -> Vector:
        """The sum in f64 of the products and c, each first rounded to a multiple of 2**grid, below 2**bits of those.

        It is exact, or past 53 bits rounded to odd.
        """
        scale = floats.power(-grid, self.real)
        terms = [*self.aligned(ks, scale, rounding), floats.whole(c * scale, rounding)]
        return floats.wide_total(terms, bits) * floats.power(grid, self.real).to("f64")

    def truncated_total(self, ks: Sequence[int], c: Vector, fraction_bits: int) -> Vector:
        """On the ordinary route: each term truncated so many bits below the top exponent, and their sum to f32."""
        grid = maximum(self.top_exponent(ks), self.c_exponent(F32, c.bits)) - fraction_bits
        bits = fraction_bits + 2  # of an aligned term, since a product of two significands is below 4
        scale = floats.power(-grid, "f32")
        products, addend = self.aligned(ks, scale, "toward_zero"), (c * scale).to("i32")
        count = floats.total(products)

        def in_f64() -> Vector:
            return floats.cut(floats.wide_total([*products, addend], bits), 23, "toward_zero").to("f32")

        if (len(ks) + 1) << bits <= 1 << 24:  # the sum is exact in f32
            total = (count + addend).to("f32")
        elif len(ks) << bits <= 1 << 31:  # the products' sum fits an i32
            # Clearing the bit just below the 24 that stay makes the conversion round down.
            magnitude, sign = abs(count + addend), (count + addend).view("f32")
            total = (magnitude & ~(magnitude >> 24)).to("f32").with_sign_of(sign)
            total = unless_any(abs(count) >= (1 << 31) - (1 << bits), total, in_f64)  # c might overflow the i32
        else:
            total = in_f64()
        return total * floats.power(grid, "f32")
