"""The dot-product unit of each Vortex back end. They disagree with each other."""

from collections.abc import Callable
from typing import Any, NamedTuple

from emu.arithmetic import Family, RoundedNetwork, WrappingSum
from emu.arithmetic.families.order import in_turn, pairwise, products
from emu.formats import E4M3, E8M0, F16, F32, TF32, Format


class Shape(NamedTuple):
    """One dot product of `words` 32-bit words."""

    inputs: Format
    accumulator: Format
    words: int
    scales: Format | None
    scale_span: int

    @property
    def packed(self) -> int:
        return 32 // self.inputs.bits

    @property
    def products(self) -> list[str]:
        return products(range(self.words * self.packed))

    def build(self, family: Callable[..., Family], **parameters: Any) -> Family:
        scaling = {"scales": self.scales, "scale_span": self.scale_span} if self.scales else {}
        return family(
            a=self.inputs,
            b=self.inputs,
            accumulator=self.accumulator,
            depth=len(self.products),
            **scaling,
            **parameters,
        )

    def word_by_word(self, wrap: str = "{}") -> str:
        """Each word's products from +0, then the words from +0, then c."""
        sums = (
            in_turn(["0", *self.products[at : at + self.packed]]) for at in range(0, len(self.products), self.packed)
        )
        return in_turn(["0", *map(wrap.format, sums), "c"])

    def onto_c(self) -> str:
        return in_turn(["c", *self.products])

    def tree(self, wrap: str = "{}") -> str:
        return in_turn([pairwise([wrap.format(p) for p in self.products]), "c"])


def simx(shape: Shape) -> Family:
    if shape.accumulator != F32:
        narrowing = "each" if shape.accumulator.bits == 16 else "each_twice"
        return shape.build(RoundedNetwork, order=shape.onto_c(), fused=True, narrowing=narrowing)
    return shape.build(RoundedNetwork, order=shape.onto_c() if shape.scales else shape.word_by_word())


def tfr(shape: Shape) -> Family:
    packing = {8: "pair", 4: "quad"}.get(shape.inputs.bits, "single")
    return shape.build(WrappingSum, packing=packing, sum_bits={2: 29, 4: 30}[shape.words])


def fpnew(shape: Shape) -> Family:
    return shape.build(RoundedNetwork, order=shape.tree())


def bhf(shape: Shape) -> Family:
    order = shape.tree("(0 + {})" if shape.inputs == TF32 else "{}")
    return shape.build(
        RoundedNetwork, order=order, short_first_level=shape.inputs.bits == 8, ieee_like_inputs=shape.inputs == E4M3
    )


def dsp(shape: Shape) -> Family:
    return shape.build(RoundedNetwork, order=shape.tree(), subnormal_shift=2 if shape.inputs == F16 else 0)


def dpi(shape: Shape) -> Family:
    order = shape.word_by_word("scale({})" if shape.scales else "{}")
    return shape.build(RoundedNetwork, order=order, scale_wraps=shape.scales == E8M0)


def simx_2(shape: Shape) -> Family:
    return shape.build(RoundedNetwork, order=shape.onto_c()) if shape.accumulator == F32 else simx(shape)


def dpi_2(shape: Shape) -> Family:
    return shape.build(RoundedNetwork, order=shape.word_by_word(), fused=True)
