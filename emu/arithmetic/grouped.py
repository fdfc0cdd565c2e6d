"""Groups of truncated products, then one addition of c that rounds down. See docs/amd.md."""

from dataclasses import dataclass

from emu.arithmetic import exact, floats
from emu.arithmetic.exact import Term
from emu.arithmetic.family import Family, Scales, align, format_field, ieee_special, number, round_result, terms_of
from emu.arithmetic.step import Step
from emu.arithmetic.trace import Trace
from emu.compiled.vector import Vector, maximum, minimum, where
from emu.formats import E8M0, F32, Format

NAN = 0xFFC00000


@dataclass(frozen=True, kw_only=True)
class GroupedSum(Family):
    groups: int = number(1, 16, 1)
    interleaved: bool = False  # groups take every n-th k, not consecutive runs
    fraction_bits: int = number(1, 30, 24)  # of each product, below its group's largest exponent
    merge_bits: int = number(1, 30, 24)  # of each group's sum, below the largest exponent of all products
    c_bits: int = number(1, 40, 24)  # of c, below the largest exponent of products and c
    sum_bits: int = number(1, 40, 32)  # of the products' sum, likewise
    total_bits: int = number(1, 50, 31)  # of the total, below its leading one, before it is rounded
    drops_c_past: int | None = number(0, 300, None)  # a c further than this below the largest exponent counts as zero
    scales: Format | None = format_field(None)
    saturate: bool = False  # NaN becomes +0, and Inf the largest finite value

    def validate(self) -> None:
        self.require(self.depth % self.groups == 0, f"cannot cut a depth of {self.depth} into {self.groups} groups")
        self.require(self.scales in (None, E8M0), f"takes e8m0 scales, not {self.scales}")

    @property
    def members(self) -> list[range]:
        size = self.depth // self.groups
        if self.interleaved:
            return [range(group, self.depth, self.groups) for group in range(self.groups)]
        return [range(start, start + size) for start in range(0, self.depth, size)]

    def define(self, a: list[Term], b: list[Term], c_bits: int, scales: Scales, trace: Trace) -> int:
        bits = self.add(terms_of(a, b, exact.decode(F32, c_bits), trace), scales, trace)
        if self.saturate and (kind := exact.decode(F32, bits).kind) != "finite":
            bits = 0 if kind == "nan" else bits - 1
            trace.add("saturate", "the result", after=exact.decode(F32, bits).value)
        return bits

    def add(self, terms: dict[str, Term], scales: Scales, trace: Trace) -> int:
        for name, term in terms.items():
            if abs(term.value) >= exact.power(128):
                terms[name] = Term(term.sign, 0, 0, 0, "inf")
        if scales and E8M0.nan_bits in scales[0]:
            terms["a scale"] = Term(1, 0, 0, 0, "nan")
        special = ieee_special(terms, F32, NAN, trace)
        if special is not None:
            return special
        sums = []
        for members in self.members:
            live = {f"p{k}": terms[f"p{k}"] for k in members if terms[f"p{k}"].significand}
            if live:  # a group whose products cancel still has its say in the alignment
                top = max(term.exponent for term in live.values())
                grid = top - self.fraction_bits
                sums.append((top, sum(align(name, p.value, grid, "toward_zero", trace) for name, p in live.items())))
        c = terms["c"]
        products, top = 0, c.exponent
        if sums:
            top = max(exponent for exponent, _ in sums)
            grid = top - self.merge_bits
            products = sum(align(f"group {at}", part, grid, "down", trace) for at, (_, part) in enumerate(sums))
            if scales:
                shift = sum(scales[0]) - 2 * E8M0.bias
                trace.add("scale", "the products' sum", products, exact.scaled(products, shift))
                products, top = exact.scaled(products, shift), top + shift
            top = max(top, c.exponent)
        far = self.drops_c_past is not None and c.exponent < top - self.drops_c_past
        total = align("c", c.value, top - self.c_bits, "down", trace) if not far else 0
        if far and c.value:
            trace.add("align", "c", c.value, 0, top - self.c_bits)
        total += align("the products' sum", products, top - self.sum_bits, "down", trace)
        trace.add("sum", "the products and c", after=total)
        total = align("the total", total, max(exact.lg(total), F32.min_exponent) - self.total_bits, "down", trace)
        return exact.unsigned_zero(F32, round_result(F32, total, trace))

    @property
    def has_ordinary_route(self) -> bool:
        fits = self.depth << (max(self.fraction_bits, self.merge_bits) + 2) <= 1 << 31
        return self.products_fit_f32 and not self.scales and fits and 8 <= self.fraction_bits <= self.merge_bits

    def vector_step(self, step: Step) -> Vector:
        tops = [step.top_exponent(members) for members in self.members]
        top_product = maximum(*tops)
        sums = []
        for members, top in zip(self.members, tops, strict=True):
            scale = floats.power(self.fraction_bits - top, step.real)
            part = floats.total([floats.whole(self._product(step, k) * scale, "toward_zero") for k in members])
            part = part * 2 ** (self.merge_bits - self.fraction_bits)
            exact_already = self.groups == 1 and self.merge_bits >= self.fraction_bits
            sums.append(part if exact_already else floats.shift_down(part, top_product - top))
        products = floats.total(sums).to("f64")
        if self.scales:
            a_scale, b_scale = step.scales(0)
            top_product = top_product + a_scale + b_scale - 2 * E8M0.bias
            products = where(maximum(a_scale, b_scale) == E8M0.nan_bits, float("nan"), products)

        c, c_exponent = floats.decode(F32, step.c), step.c_exponent(F32, step.c)
        top = maximum(top_product, c_exponent)
        if self.drops_c_past is not None:
            far = c_exponent < top - self.drops_c_past
            c = where(far if step.ordinary else far & c.is_finite, 0, c)
        c = (c.to(step.real) * floats.power(self.c_bits - top, step.real)).rounded("down")
        shift = top_product - top + (self.sum_bits - self.merge_bits)
        scale = floats.power(maximum(shift, -100) if step.ordinary else shift, step.real).to("f64")
        total = (products * scale).rounded("down") + (c * 2.0 ** (self.sum_bits - self.c_bits)).to("f64")
        if step.ordinary:
            total = floats.cut(total, self.total_bits, "down")
            return (total.to("f32") * floats.power(top - self.sum_bits, "f32") + 0).bits
        total = total * floats.power(top - self.sum_bits, "f64")
        result = floats.to_precision(total, self.total_bits, "down", F32.min_exponent).to("f32") + 0
        if self.saturate:
            return where(result.is_nan, 0, minimum(abs(result), F32.largest).with_sign_of(result)).bits
        return where(result.is_nan, NAN, result.bits)

    @staticmethod
    def _product(step: Step, k: int) -> Vector:
        product = step.product(k)
        return product if step.ordinary else where(abs(product) >= 2.0**128, product * floats.INF, product)
