"""Groups of truncated products, then one addition of c that rounds down. See docs/hardware/amd.md.

    products --fraction_bits--> group sums --merge_bits--> products' sum --sum_bits--+
                                                                       c ---c_bits---+--> total --total_bits--> f32

Each arrow cuts to that many bits: the first toward zero, and the others down.
"""

from dataclasses import dataclass

from emu.arithmetic import exact, floats
from emu.arithmetic.exact import Term
from emu.arithmetic.family import Scales, align, consecutive_groups, ieee_special, terms_of
from emu.arithmetic.float_family import FloatFamily, term_signs
from emu.arithmetic.parameters import C_BITS, FRACTION_BITS, SUM_BITS, Datapath, format_field, number, saturation_switch
from emu.arithmetic.step import Step
from emu.arithmetic.trace import Trace
from emu.compiled.vector import Vector, maximum, where
from emu.formats import E8M0, F32, Format

OVERFLOW_EXPONENT = 128  # a product that f32 could not hold counts as Inf


@dataclass(frozen=True, kw_only=True)
class GroupedSum(FloatFamily):
    groups: int = number(1, 16, 1, kind="divisor")
    interleaved: bool = False  # groups take every n-th k, not consecutive runs
    fraction_bits: int = number(1, 30, 24, wording=FRACTION_BITS)  # of a product, below its group's largest exponent
    merge_bits: int = number(1, 30, 24)  # of each group's sum, below the largest exponent of all products
    c_bits: int = number(1, 40, 24, wording=C_BITS)  # of c, below the largest exponent of products and c
    sum_bits: int = number(1, 40, 32, wording=SUM_BITS)  # of the products' sum, likewise
    total_bits: int = number(1, 50, 31)  # of the total, below its leading one, before it is rounded
    # A c further than this below the largest exponent counts as zero.
    drops_c_past: int | None = number(0, 300, None, turns_on_near="c_bits")
    scales: Format | None = format_field(None)
    saturate: bool = saturation_switch()  # NaN becomes +0, and Inf the largest finite value

    def validate(self) -> None:
        self.require(self.depth % self.groups == 0, f"cannot cut a depth of {self.depth} into {self.groups} groups")
        self.require(self.scales in (None, E8M0), f"takes e8m0 scales, not {self.scales}")

    @property
    def datapath(self) -> Datapath:
        other_widths = [self.sum_bits, self.total_bits]
        if self.drops_c_past:
            other_widths.append(self.drops_c_past)
        return Datapath(
            term_widths=(self.fraction_bits, self.merge_bits, self.c_bits),
            other_widths=tuple(other_widths),
            aligns_terms=True,
            rounds_one_way=self.rounds_one_way,
            saturates=self.saturate,
        )

    @property
    def members(self) -> list[range]:
        if self.interleaved:
            return [range(group, self.depth, self.groups) for group in range(self.groups)]
        return consecutive_groups(self.depth, self.groups)

    def define(self, a: list[Term], b: list[Term], c_bits: int, scales: Scales, trace: Trace) -> int:
        bits = self.add(terms_of(a, b, self.read_c(c_bits, trace), trace), scales, trace)
        if self.saturate and (kind := exact.decode(F32, bits).kind) != "finite":
            bits = 0 if kind == "nan" else bits - 1
            trace.add("saturate", "the result", after=exact.decode(F32, bits).value)
        return bits

    def add(self, terms: dict[str, Term], scales: Scales, trace: Trace) -> int:
        for name, term in terms.items():
            if abs(term.value) >= exact.power(OVERFLOW_EXPONENT):
                terms[name] = Term(term.sign, 0, 0, 0, "inf")
        if scales and E8M0.nan_bits in scales[0]:
            terms["a scale"] = Term(1, 0, 0, 0, "nan")
        special = ieee_special(terms, F32, self.nan_bits, trace)
        if special is not None:
            return special
        c = terms["c"]
        products, top = 0, c.exponent
        if group_sums := self._group_sums(terms, trace):
            products, top = self._merged(group_sums, scales, trace)
            top = max(top, c.exponent)
        total = self._aligned_c(c, top, trace)
        total += align("the products' sum", products, top - self.sum_bits, "down", trace)
        trace.add("sum", "the products and c", after=total)
        total = align("the total", total, max(exact.lg(total), F32.min_exponent) - self.total_bits, "down", trace)
        return self.round_sum(F32, total, terms.values(), trace)

    def _group_sums(self, terms: dict[str, Term], trace: Trace) -> list[tuple[int, int]]:
        """The sum and the largest exponent of each group that has a non-zero product."""
        sums = []
        for members in self.members:
            live = {f"p{k}": terms[f"p{k}"] for k in members if terms[f"p{k}"].significand}
            if live:  # a group whose products cancel still has its say in the alignment
                top = max(term.exponent for term in live.values())
                grid = top - self.fraction_bits
                sums.append((sum(align(name, p.value, grid, "toward_zero", trace) for name, p in live.items()), top))
        return sums

    def _merged(self, group_sums: list[tuple[int, int]], scales: Scales, trace: Trace) -> tuple[int, int]:
        """The sum and the largest exponent of all products, after any scaling."""
        top = max(exponent for _, exponent in group_sums)
        grid = top - self.merge_bits
        products = sum(align(f"group {at}", part, grid, "down", trace) for at, (part, _) in enumerate(group_sums))
        if not scales:
            return products, top
        shift = sum(scales[0]) - 2 * E8M0.bias
        trace.add("scale", "the products' sum", products, exact.scaled(products, shift))
        return exact.scaled(products, shift), top + shift

    def _aligned_c(self, c: Term, top: int, trace: Trace) -> int:
        if self.drops_c_past is None or c.exponent >= top - self.drops_c_past:
            return align("c", c.value, top - self.c_bits, "down", trace)
        if c.value:
            trace.add("align", "c", c.value, 0, top - self.c_bits)
        return 0

    @property
    def has_ordinary_route(self) -> bool:
        fits_i32 = self.depth << (max(self.fraction_bits, self.merge_bits) + 2) <= 1 << 31
        has_usual_widths = fits_i32 and 8 <= self.fraction_bits <= self.merge_bits
        return self.products_fit_f32 and not self.scales and has_usual_widths and self.rounds_as_processors_do

    def vector_step(self, step: Step) -> Vector:
        return self._vector_add_c(step, *self._vector_products(step))

    def _vector_products(self, step: Step) -> tuple[Vector, Vector]:
        """The products' sum, counted in units of 2**(top - merge_bits), and top, which is their largest exponent."""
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
        return products, top_product

    def _vector_add_c(self, step: Step, products: Vector, top_product: Vector) -> Vector:
        """The total is counted in units of 2**(top - sum_bits) until the last rounding."""
        c, c_exponent = self.c_reading.value(step.c), step.c_exponent(F32, step.c)
        signs = term_signs(step, step.ks, c)
        top = maximum(top_product, c_exponent)
        if self.drops_c_past is not None:
            far = c_exponent < top - self.drops_c_past
            c = where(far if step.ordinary else far & c.is_finite, 0, c)
        c = (c.to(step.real) * floats.power(self.c_bits - top, step.real)).rounded("down")
        shift = top_product - top + (self.sum_bits - self.merge_bits)
        if step.ordinary:
            shift = maximum(shift, -100)  # an f32 scale of zero would lose the sign, which rounding down needs
        scale = floats.power(shift, step.real).to("f64")
        total = (products * scale).rounded("down") + (c * 2.0 ** (self.sum_bits - self.c_bits)).to("f64")
        if step.ordinary:
            total = floats.cut(total, self.total_bits, "down")
            return (total.to("f32") * floats.power(top - self.sum_bits, "f32") + 0).bits
        total = total * floats.power(top - self.sum_bits, "f64")
        total = floats.to_precision(total, self.total_bits, "down", F32.min_exponent)
        bits = self.vector_round_sum(F32, total, signs)
        if self.saturate:
            return where(total.is_nan, 0, where(bits.view("f32").is_finite, bits, bits - 1))
        return where(total.is_nan, self.nan_bits, bits)

    @staticmethod
    def _product(step: Step, k: int) -> Vector:
        product = step.product(k)
        if step.ordinary:
            return product
        return where(abs(product) >= 2.0**OVERFLOW_EXPONENT, product * floats.INF, product)
