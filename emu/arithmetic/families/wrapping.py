"""A fused aligned adder with no room for its carries. See docs/hardware/vortex.md.

A first stage may merge two or four narrow products into one addend. The adder aligns the addends and c to the largest
exponent and keeps `sum_bits` of their sum. With fraction_bits = 24 and sum_bits = 28, it holds sums from -8 up to 8
times that power of two, so nine terms of 1.0 add up to -7.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from emu.arithmetic import exact, floats
from emu.arithmetic.exact import Term
from emu.arithmetic.family import Scales, align, ieee_special, terms_of
from emu.arithmetic.float_family import FloatFamily, ZeroSign, flush_result_field, term_signs, zero_sign_field
from emu.arithmetic.parameters import FRACTION_BITS, SUM_BITS, Datapath, choice, format_field, number, scale_span_field
from emu.arithmetic.reading import DEAD, Reading
from emu.arithmetic.step import Step
from emu.arithmetic.trace import Trace
from emu.compiled.vector import Vector, maximum, where
from emu.formats import E2M1, E4M3, E8M0, F32, F64, Format

EXPONENT_OFFSET = 230  # with sum_bits, what the adder adds to every exponent; a dead term has zero
EXPONENT_MODULUS = 1024  # of the adder's 10-bit exponents
COUNTS_AS_TINY = EXPONENT_MODULUS // 2 - F32.bias  # a result from this exponent up, whose field is read as negative
QUAD_MODULUS = 64  # of the quad stage's 6-bit exponents
NO_FLOOR = -600  # below every scaled product
ALL_LOST = -100  # a shift that leaves nothing of a count above the grid, and yet does not make it zero
AMPLE_SUM_BITS = 40  # no sum wraps
PAIR_BITS, QUAD_BITS = 22, 11  # kept by the first stage, below a product's exponent and below its last bit
QUAD_OFFSETS = {E8M0: (-234, 11), E4M3: (10, 21)}  # by scale format: added before the first stage, taken off after it

Packing = Literal["single", "pair", "quad"]
Sticky = Literal["any", "same_sign", "none"]


class Addend(NamedTuple):
    name: str
    value: int
    exponent: int  # a live addend has its say in the alignment even if its value is zero


@dataclass(frozen=True, kw_only=True)
class WrappingSum(FloatFamily):
    packing: Packing = choice(Packing, "single")  # how many products a first stage merges into one addend
    fraction_bits: int = number(8, 30, 24, wording=FRACTION_BITS)
    sum_bits: int = number(16, 48, wording=SUM_BITS)  # the sum wraps to this many bits, two's complement
    sticky: Sticky = choice(Sticky, "any")  # whose lost bits push a tie of nearest_even away from zero
    exponents_wrap: bool = True  # modulo 64 in the quad stage, and 1024 in the adder
    scales: Format | None = format_field(None)
    scale_span: int = scale_span_field(4)
    zero_sign: ZeroSign = zero_sign_field("underflow")
    flush_result: bool = flush_result_field(True)

    def validate(self) -> None:
        size = self.stage_size
        self.require(
            self.depth % size == self.scale_span % size == 0, f"merges {size} products, so needs multiples of it"
        )
        allowed = {"single": (None,), "pair": (None, E8M0), "quad": (E8M0, E4M3)}[self.packing]
        self.require(self.scales in allowed, f"cannot have scales={self.scales} with packing={self.packing!r}")

    def takes(self, format: Format) -> bool:
        widest = {"single": 32, "pair": 8, "quad": E2M1.bits}[self.packing]
        return super().takes(format) and format.bits <= widest

    @property
    def stage_size(self) -> int:
        return {"single": 1, "pair": 2, "quad": 4}[self.packing]

    @property
    def registers_wide(self) -> int:
        return 4 if self.packing == "single" else 2

    @property
    def floor(self) -> int:
        return -EXPONENT_OFFSET - self.sum_bits if self.exponents_wrap else NO_FLOOR

    @property
    def datapath(self) -> Datapath:
        headroom = {"single": 0, "pair": 1, "quad": 3}[self.packing]
        stage_widths = (PAIR_BITS - 1, PAIR_BITS) if self.packing == "pair" else ()
        return Datapath(
            term_widths=(self.fraction_bits,),
            other_widths=(self.sum_bits, *stage_widths),
            aligns_terms=True,
            rounds_one_way=self.rounds_one_way,
            headroom=headroom,
            wraps_below=self.floor - headroom if self.exponents_wrap else None,
            scale_span=self.scale_span,
        )

    def reading(self, format: Format) -> Reading:
        return replace(super().reading(format), zeros_are_dead=self.packing == "single")

    @property
    def usual_nan(self) -> int:
        return F32.exponent_mask | F32.quiet_bit

    @property
    def least_rounded(self) -> int:
        """The exponent below which the result has fewer bits. One that is to be flushed is first rounded in full."""
        return floats.NO_MIN_EXPONENT if self.flush_result else F32.min_exponent

    @property
    def scaled_together(self) -> list[Sequence[int]]:
        return [range(self.depth)[first : first + self.scale_span] for first in range(0, self.depth, self.scale_span)]

    def repairs(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        if self.sum_bits < AMPLE_SUM_BITS:
            found["sum-wrap"] = {"sum_bits": AMPLE_SUM_BITS}
        if self.exponents_wrap and self.scales == E8M0:
            found["exponent-wrap"] = {"exponents_wrap": False}
        if self.sticky == "any":
            found["sticky-sign"] = {"sticky": "same_sign"}
        return found

    def define(self, a: list[Term], b: list[Term], c_bits: int, scales: Scales, trace: Trace) -> int:
        terms = terms_of(a, b, self.read_c(c_bits, trace), trace)
        special = ieee_special(terms, F32, self.nan_bits, trace)
        if special is not None:
            return special
        stage = {"single": self._single, "pair": self._pair, "quad": self._quad}[self.packing]
        addends = self._single({"c": terms["c"]}, None, trace)
        for start in range(0, self.depth, self.stage_size):
            products = {f"p{k}": terms[f"p{k}"] for k in range(start, start + self.stage_size)}
            addends += stage(products, scales[start - start % self.scale_span] if scales else None, trace)
        return self._add(addends, terms.values(), trace)

    def _single(self, terms: dict[str, Term], scales: tuple[int, int] | None, trace: Trace) -> list[Addend]:
        return [Addend(name, term.value, term.exponent) for name, term in terms.items() if term.significand]

    def _pair(self, products: dict[str, Term], scales: tuple[int, int] | None, trace: Trace) -> list[Addend]:
        first, second = products.values()
        if first.value == -second.value and (first.is_zero or first.exponent == second.exponent):
            return []
        top = max(first.exponent, second.exponent) if second.significand else first.exponent  # even if first is zero
        name = "+".join(products)
        merged = sum(align(own, p.value, top - PAIR_BITS, "toward_zero", trace) for own, p in products.items())
        merged = align(name, merged, top + 1 - PAIR_BITS, "toward_zero", trace)
        shift = sum(scales) - 2 * E8M0.bias if scales else 0
        if self.exponents_wrap and top + 1 + shift < self.floor:
            unwrapped = exact.scaled(merged, shift)
            shift += EXPONENT_MODULUS
            trace.add("wrap", f"the exponent of {name}", unwrapped, exact.scaled(merged, shift))
        elif scales:
            trace.add("scale", name, merged, exact.scaled(merged, shift))
        return [Addend(name, exact.scaled(merged, shift), top + 1 + shift)]

    def _quad(self, products: dict[str, Term], scales: tuple[int, int] | None, trace: Trace) -> list[Addend]:
        assert scales and self.scales
        offset, restore = QUAD_OFFSETS[self.scales]
        if self.scales == E8M0:
            offset, gain = offset + sum(scales), 1
        else:
            (a_field, a_significand), (b_field, b_significand) = map(_e4m3_fields, scales)
            offset, gain = offset + a_field + b_field, a_significand * b_significand
        live = [
            p._replace(significand=p.significand * gain, exponent=p.exponent + offset)
            for p in products.values()
            if p.significand
        ]
        if self.exponents_wrap and any(not 0 <= p.exponent < QUAD_MODULUS for p in live):
            trace.add("wrap", f"an exponent in {'+'.join(products)}")
            live = [p._replace(exponent=p.exponent % QUAD_MODULUS) for p in live]
        top = max((p.exponent for p in live), default=0)
        merged = sum(p.sign * ((p.significand << QUAD_BITS) >> (top - p.exponent)) for p in live)
        value = merged * exact.power(top - restore - PAIR_BITS)
        trace.add("scale", "+".join(products), sum(p.value for p in products.values()), value)
        return [Addend("+".join(products), value, top - restore)] if merged else []

    def _add(self, addends: list[Addend], terms: Iterable[Term], trace: Trace) -> int:
        grid = max([self.floor, *(addend.exponent for addend in addends)]) - self.fraction_bits
        kept = [align(name, value, grid, "toward_zero", trace) for name, value, _ in addends]
        trace.add("sum", "the aligned terms", after=sum(kept))
        half = exact.power(grid + self.sum_bits - 1)
        total = (sum(kept) + half) % (2 * half) - half
        if total != sum(kept):
            trace.add("wrap", "the sum", sum(kept), total)
        if not total:
            return self.conform(F32, 0, total, terms, trace)
        cut = [addend.value for addend, part in zip(addends, kept, strict=True) if addend.value != part]
        is_pushed = self.rounding == "nearest_even" and any(self._is_sticky(value, total) for value in cut)
        last = max(exact.lg(total), self.least_rounded) - F32.fraction_bits
        result = exact.to_grid(total, last, "nearest_away" if is_pushed else self.rounding)
        trace.add("round", "the f32 result", total, result, last)
        is_flushed = self.flush_result and exact.lg(result) < F32.min_exponent
        if is_flushed or exact.lg(result) >= COUNTS_AS_TINY:
            trace.add("flush", "the result", result, 0)
            result = 0
        return self.conform(F32, exact.encode(F32, result, -1 if total < 0 else 1), total, terms, trace)

    def _is_sticky(self, addend: int, total: int) -> bool:
        """Whether the bits that this addend lost push a tie away from zero."""
        if self.sticky == "same_sign":
            return (addend < 0) == (total < 0)
        return self.sticky == "any"

    @property
    def has_ordinary_route(self) -> bool:
        fits_i32 = self.sum_bits <= 30 and self.fraction_bits <= 28
        return self.products_fit_f32 and not self.scales and fits_i32 and self.rounds_as_processors_do

    def vector_step(self, step: Step) -> Vector:
        c = self.c_reading.value(step.c).to(step.real)
        c_exponent = where(c == 0, DEAD, step.c_exponent(F32, step.c))
        grid, terms = self._vector_aligned(step, maximum(c_exponent, self.floor))
        terms.append(c * floats.power(-grid, step.real))
        kept = [floats.whole(term, "toward_zero") if step.ordinary else term.rounded("toward_zero") for term in terms]
        total = floats.total([part.to(kept[-1].kind) for part in kept])
        if step.ordinary:
            total = (total << (32 - self.sum_bits)) >> (32 - self.sum_bits)
        else:  # the same wrap, in f64
            total = total - (total * 2.0**-self.sum_bits + 0.5).rounded("down") * 2.0**self.sum_bits
        pushed = self._vector_sticky(terms, kept, total)
        if step.ordinary:
            # Half a unit more, away from zero, breaks a tie and changes no other rounding.
            doubled = total + total
            doubled = where(pushed & (abs(total) >= 1 << 24), where(total < 0, doubled - 1, doubled + 1), doubled)
            return (doubled.to("f32") * floats.power(grid - 1, "f32")).bits
        bits = self._vector_rounded(total * floats.power(grid, "f64"), pushed, term_signs(step, step.ks, c))
        plain = self._vector_plain_sum(step) + c  # not finite only if a term is not
        return where(plain.is_nan, self.nan_bits, where(plain.is_finite, bits, plain.to("f32").bits))

    def _vector_aligned(self, step: Step, least_top: Vector) -> tuple[Vector, list[Vector]]:
        """The grid, and the products or what the first stage makes of them, in its units."""
        if self.packing == "single":
            grid = maximum(step.top_exponent(step.ks), least_top) - self.fraction_bits
            scale = floats.power(-grid, step.real)
            return grid, [step.product(k) * scale for k in step.ks]
        # A stage gives a count of 2**(exponent - PAIR_BITS), as an f32, which holds it exactly.
        stage = self._vector_pair if self.packing == "pair" else self._vector_quad
        merged = [stage(step, start) for start in step.ks[:: self.stage_size]]
        grid = maximum(*(exponent for _, exponent in merged), least_top) - self.fraction_bits
        shifts = [maximum(exponent - (grid + PAIR_BITS), ALL_LOST) for _, exponent in merged]
        return grid, [count * floats.normal_power(by) for (count, _), by in zip(merged, shifts, strict=True)]

    def _vector_plain_sum(self, step: Step) -> Vector:
        if self.packing == "single":
            return floats.total([step.product(k) for k in step.ks])
        return floats.total([a * b for a, b in map(step.factors, step.ks)]).to("f64")  # too small to overflow an f32

    def _vector_rounded(self, total: Vector, pushed: Vector, signs: Iterable[Vector]) -> Vector:
        # An f64's last bit, which is far below the sum's, breaks a tie and changes no other rounding to nearest.
        nudged = where(pushed, total * (1 + 2.0**-F64.point), total) if self.rounding == "nearest_even" else total
        result = floats.to_precision(nudged, F32.fraction_bits, self.rounding, self.least_rounded)
        result = where(abs(result) >= 2.0**COUNTS_AS_TINY, result * 0, result)
        if self.flush_result:
            result = floats.flush(result, 2.0**F32.min_exponent)
        return self.vector_conform(F32, result.to("f32").bits, total, signs)

    def _vector_sticky(self, terms: list[Vector], kept: list[Vector], total: Vector) -> Vector:
        """Where a term lost bits that push a tie away from zero."""
        pushed = total != total  # nowhere, unless a special value decides anyway
        if self.sticky == "none":
            return pushed
        for term, part in zip(terms, kept, strict=True):
            cut = term != part.to(term.kind)
            if self.sticky == "same_sign":
                cut = cut & ~((term < 0) ^ (total < 0))
            pushed = pushed | cut
        return pushed

    def _vector_pair(self, step: Step, k: int) -> tuple[Vector, Vector]:
        (a0, b0), (a1, b1) = step.factors(k), step.factors(k + 1)
        first, second = a0 * b0, a1 * b1  # products of 8-bit floats are exact in f32, and so is their sum below
        first_exponent, second_exponent = step.top_exponent([k]), step.top_exponent([k + 1])
        top = where(second != 0, maximum(first_exponent, second_exponent), first_exponent)
        scale = floats.normal_power(PAIR_BITS - top)
        merged = (first * scale).rounded("toward_zero") + (second * scale).rounded("toward_zero")
        halved = (merged * 0.5).rounded("toward_zero")
        exponent = top + 1
        if self.scales:
            exponent = exponent + floats.total(step.scales(k - k % self.scale_span)) - 2 * E8M0.bias
        if self.scales and self.exponents_wrap:
            exponent = where(exponent < self.floor, exponent + EXPONENT_MODULUS, exponent)
        dead = (first == -second) & ((first == 0) | (first_exponent == second_exponent))
        return halved, where(dead, DEAD, exponent)

    def _vector_quad(self, step: Step, start: int) -> tuple[Vector, Vector]:
        assert self.scales
        offset, restore = QUAD_OFFSETS[self.scales]
        a_scale, b_scale = step.scales(start - start % self.scale_span)
        if self.scales == E8M0:
            shift, gain = a_scale + b_scale + offset, a_scale.like(1)
        else:
            (a_field, a_significand), (b_field, b_significand) = _e4m3_fields(a_scale), _e4m3_fields(b_scale)
            shift, gain = a_field + b_field + offset, a_significand * b_significand
        ks = range(start, start + 4)
        products, own = [a * b for a, b in map(step.factors, ks)], [step.top_exponent([k]) for k in ks]
        # A shift that all four share changes nothing within the stage, unless it wraps some of them.
        places = [(each + shift) & (QUAD_MODULUS - 1) for each in own] if self.exponents_wrap else own
        top = maximum(*(where(p == 0, 0, place) for p, place in zip(products, places, strict=True)))
        scale = gain.to("f32") * floats.normal_power(2 + QUAD_BITS - top)
        moved = (p * floats.normal_power(new - old) for p, old, new in zip(products, own, places, strict=True))
        merged = floats.total([(p * scale).to("i32") for p in moved])
        exponent = top if self.exponents_wrap else top + shift
        return merged.to("f32"), where(merged == 0, DEAD, exponent - restore)


def _e4m3_fields(byte: Any) -> tuple[Any, Any]:
    """A scale's exponent field and significand. The sign is ignored, and there is always a hidden bit."""
    return (byte >> 3) & 0b1111, (byte & 0b111) | 0b1000
