"""Truncating sums whose products have block scales, as in MXFP8, MXFP4 and NVFP4. See docs/hardware/nvidia.md.

Both end as `TruncatingSum` does, and c is never scaled. They differ in what a term is, and so in its exponent. Take
sixteen products of 6 * 6, under the scales 2**3 and 2**-1:

    ScaledTruncatingSum    sixteen terms of 144, each with the exponent 2 + 2 + 3 - 1
    ScaledGroupSum         one term of 2304, with the exponent 3 - 1, however large the sum is
"""

from collections.abc import Sequence
from dataclasses import dataclass

from emu.arithmetic import exact, floats
from emu.arithmetic.exact import Term
from emu.arithmetic.families.truncating import TruncatingSum
from emu.arithmetic.family import Scales, align, consecutive_groups, ieee_special, terms_of
from emu.arithmetic.float_family import term_signs
from emu.arithmetic.parameters import format_field, number
from emu.arithmetic.reading import DEAD
from emu.arithmetic.step import Step
from emu.arithmetic.trace import Trace
from emu.compiled.vector import Vector, fma, maximum, where
from emu.formats import E2M1, E8M0, F32, UE4M3, Format

# A product moved further down than this is cut just as it is here, and would underflow in f32 and lose its sign.
LOWEST_SHIFT = -80
MOST_GROUP_FRACTION_BITS = 100  # with more, an aligned group would overflow in f32


@dataclass(frozen=True, kw_only=True)
class BlockScaledSum(TruncatingSum):
    """What the two families share."""

    scales: Format = format_field(E8M0)

    accumulators = (F32,)

    def scale_of(self, scales: Scales, k: int) -> Term:
        """A's scale times B's."""
        a_byte, b_byte = scales[k]
        return exact.decode(self.scales, a_byte).times(exact.decode(self.scales, b_byte))

    def vector_grid(self, step: Step, exponents: list[Vector]) -> Vector:
        """What the terms are cut to a multiple of, as an exponent."""
        is_zero = self.c_reading.value(step.c) == 0
        c_exponent = maximum((step.c & F32.exponent_mask) >> F32.point, 1) - F32.bias
        return maximum(*exponents, where(is_zero, self.floor, c_exponent), self.floor) - self.fraction_bits

    def vector_c(self, step: Step, grid: Vector) -> Vector:
        """c, cut, in units of the grid. It is an f64 on either route, since scales can take it anywhere."""
        return (self.c_reading.value(step.c).to("f64") * floats.power(-grid, "f64")).rounded(self.alignment)

    def vector_result(self, step: Step, count: Vector, grid: Vector, scale_bytes: list[Vector]) -> Vector:
        """The bits of `count` units of the grid."""
        has_nan_scale = maximum(*(byte & self.scales.magnitude_mask for byte in scale_bytes)) > self.scales.largest_bits
        total = count * floats.power(grid, "f64")
        signs = term_signs(step, step.ks, self.c_reading.value(step.c))
        bits = self.vector_round_sum(F32, total, signs, self.kept_bits)
        return where(has_nan_scale | total.is_nan, self.nan_bits, bits)


@dataclass(frozen=True, kw_only=True)
class ScaledTruncatingSum(BlockScaledSum):
    """The exponents of one pair of scales are added to every product's, before the terms are aligned."""

    def validate(self) -> None:
        super().validate()
        self.require(self.scales == E8M0, f"takes e8m0 scales, not {self.scales}")

    def takes(self, format: Format) -> bool:
        return super().takes(format) and format.bits <= 8

    def define(self, a: list[Term], b: list[Term], c_bits: int, scales: Scales, trace: Trace) -> int:
        scale, c = self.scale_of(scales, 0), self.read_c(c_bits, trace)
        if scale.kind == "nan":
            return self.add({"a scale": scale}, trace)
        return self.add(terms_of([x.times(scale) for x in a], b, c, trace), trace)

    def vector_step(self, step: Step) -> Vector:
        a_byte, b_byte = step.scales(0)
        lift = a_byte + b_byte - 2 * E8M0.bias
        grid = self.vector_grid(step, [step.top_exponent(step.ks) + lift])
        products = step.aligned(step.ks, floats.power(maximum(lift - grid, LOWEST_SHIFT), step.real), self.alignment)
        bits = self.fraction_bits + 2  # of an aligned term, since a product of two significands is below 4
        if self.alignment != "toward_zero":
            bits += 1  # it may be rounded up to 4
        if step.ordinary:
            count = floats.wide_total(products, bits) + self.vector_c(step, grid)
        else:
            count = floats.wide_total([*products, self.vector_c(step, grid)], bits)
        return self.vector_result(step, count, grid, [a_byte, b_byte])


@dataclass(frozen=True, kw_only=True)
class ScaledGroupSum(BlockScaledSum):
    """Each group of 4-bit products is added exactly and scaled exactly, and is then one term."""

    group: int = number(1, 128, 16, kind="divisor", wording="adds {new} products exactly before it cuts, not {old}")

    def validate(self) -> None:
        super().validate()
        self.require(self.scales in (E8M0, UE4M3), f"takes e8m0 or ue4m3 scales, not {self.scales}")
        self.require(self.depth % self.group == 0, f"cannot cut a depth of {self.depth} into groups of {self.group}")
        self.require(self.fraction_bits <= MOST_GROUP_FRACTION_BITS, f"keeps at most {MOST_GROUP_FRACTION_BITS} bits")

    def takes(self, format: Format) -> bool:
        return format == E2M1

    @property
    def scaled_together(self) -> list[Sequence[int]]:
        return list(consecutive_groups(self.depth, self.depth // self.group))

    def define(self, a: list[Term], b: list[Term], c_bits: int, scales: Scales, trace: Trace) -> int:
        terms = terms_of(a, b, self.read_c(c_bits, trace), trace)
        c, groups = terms["c"], self.scaled_together
        group_scales = {f"the scale of p{ks[0]} to p{ks[-1]}": self.scale_of(scales, ks[0]) for ks in groups}
        special = ieee_special(group_scales | {"c": c}, F32, self.nan_bits, trace)
        if special is not None:
            return special
        live = {} if c.is_zero else {"c": c}
        for ks, scale in zip(groups, group_scales.values(), strict=True):
            products = [terms[f"p{k}"] for k in ks]
            if scale.is_zero or all(product.is_zero for product in products):
                continue  # but a group whose products cancel stays live, and still raises the alignment
            name, exact_sum = f"p{ks[0]} to p{ks[-1]}", sum(product.value for product in products)
            live[name] = _with_exponent_zero(exact_sum).times(scale)
            trace.add("scale", f"the sum of {name}, to the exponent {scale.exponent}", exact_sum, live[name].value)
        grid = max([self.floor, *(term.exponent for term in live.values())]) - self.fraction_bits
        total = sum(align(name, term.value, grid, self.alignment, trace) for name, term in live.items())
        trace.add("sum", "the aligned terms", after=total)
        return self.round_sum(F32, total, terms.values(), trace, self.kept_bits)

    @property
    def has_ordinary_route(self) -> bool:
        """Its one route is already in f32, where these sums and their scaling are exact."""
        return False

    @property
    def registers_wide(self) -> int:
        return 2

    def vector_step(self, step: Step) -> Vector:
        sums, exponents, scale_bytes = [], [], []
        for ks in self.scaled_together:
            total = _exact_sum(step, ks)
            is_live = step.top_exponent(ks) > DEAD // 2
            a_byte, b_byte = step.scales(ks[0])
            exponent = a_byte + b_byte - 2 * E8M0.bias
            if self.scales.fraction_bits:
                (a_exponent, a_whole), (b_exponent, b_whole) = self.vector_split(a_byte), self.vector_split(b_byte)
                exponent, significand = a_exponent + b_exponent, a_whole.to("f32") * b_whole.to("f32")
                total, is_live = total * significand, is_live & (significand != 0)
            sums.append(total)
            exponents.append(where(is_live, exponent, DEAD))
            scale_bytes += [a_byte, b_byte]
        grid = self.vector_grid(step, exponents)
        last_place = grid + 2 * self.scales.fraction_bits  # since the scales' significands are whole numbers
        terms = [
            (total * floats.power(maximum(exponent - last_place, LOWEST_SHIFT), "f32"))
            .rounded(self.alignment)
            .to("f64")
            for total, exponent in zip(sums, exponents, strict=True)
        ]
        count = floats.wide_total([*terms, self.vector_c(step, grid)], self.fraction_bits + self.group_bits)
        return self.vector_result(step, count, grid, scale_bytes)

    @property
    def group_bits(self) -> int:
        """How far a group can reach above its exponent. The scales' significands multiply it by less than 4."""
        return (4 * self.group * int(E2M1.largest) ** 2).bit_length()

    def vector_split(self, byte: Vector) -> tuple[Vector, Vector]:
        """A scale's exponent, and its significand as a whole number."""
        format = self.scales
        magnitude = byte & format.magnitude_mask
        field = maximum(magnitude >> format.point, 1)
        return field - format.bias, magnitude - ((field - 1) << format.point)


def _with_exponent_zero(total: int) -> Term:
    """A sum of e2m1 products, which is a multiple of 1/4."""
    point = 2 * E2M1.fraction_bits
    return Term(-1 if total < 0 else 1, abs(total) // exact.power(-point), 0, point)


def _exact_sum(step: Step, ks: Sequence[int]) -> Vector:
    total = step.factors(ks[0])[0].like(0)
    for k in ks:
        total = fma(*step.factors(k), total)
    return total
