"""The rounding, overflow, NaN, sign of zero and flushing that every floating-point family takes."""

import random
from dataclasses import replace

import numpy as np
import pytest
from paths import assert_routes_agree, assert_same_bits, random_bits

import emu
from emu.arithmetic import ExactSum, RoundedNetwork
from emu.arithmetic.chain import Factors, chain_plainly

BF16 = {"inputs": "bf16"}
UNITS = [
    replace(emu.instruction(target, **form).arithmetic, **changes)
    for target, form, changes in [
        ("sm_90", BF16, {"depth": 4}),
        ("sm_90", {"inputs": "e5m2", "accumulator": "f16"}, {"depth": 4}),
        ("gfx908", BF16, {}),
        ("gfx90a", BF16, {"flush": False}),
        ("gfx942", BF16, {"depth": 4}),
        ("gfx1100", {"inputs": "f16", "accumulator": "f16"}, {}),
        ("gfx1201", BF16, {"depth": 4}),
        ("vortex-tfr", BF16, {}),
        ("vortex-simx", {"inputs": "f16", "accumulator": "f16"}, {}),
    ]
]
ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero", "down", "up")
ONE, LEAST_NORMAL, LARGEST, MINUS = 0x3F80, 0x0080, 0x7F7F, 0x8000  # in bf16


def family(unit):
    return type(unit).__name__


@pytest.mark.parametrize("unit", UNITS, ids=family)
def test_the_twin_equals_the_definition_under_any_conventions(unit):
    rng = random.Random(family(unit))
    for seed, rounding in enumerate(ROUNDINGS):
        changed = replace(
            unit,
            rounding=rounding,
            overflow=rng.choice(["inf", "ieee", "ieee"]),
            zero_sign=("ieee", "positive", "underflow", "ieee", "underflow")[seed],
            flush_inputs=rng.random() < 0.4,
            flush_result=rng.random() < 0.5,
            nan=rng.choice([None, unit.accumulator.sign_bit - 1]),
        )
        assert_routes_agree(changed, seed, rows=1, compiled=rounding == "down")


@pytest.mark.parametrize(
    "unit", [unit for unit in UNITS if (unit.a.name, unit.accumulator.name) == ("bf16", "f32")], ids=family
)
def test_each_convention_does_what_it_says(unit):
    def result(products, c, **changes):
        a, b = (list(side) + [0] * (unit.depth - len(products)) for side in zip(*products, strict=True))
        return replace(unit, **changes).step(a, b, c)

    minus_zeros = [(MINUS, 0)] * unit.depth
    assert result(minus_zeros, 0x80000000, zero_sign="ieee") == 0x80000000
    assert result(minus_zeros, 0x80000000, zero_sign="positive") == 0
    assert result([(ONE, ONE)], 0xBF800000, zero_sign="ieee", rounding="down") == 0x80000000
    assert result([(ONE, ONE)], 0xBF800000, zero_sign="ieee", rounding="up") == 0
    assert result([(0x7FC0, ONE)], 0, nan=0x7F812345) == result([(0, 0)], 0xFFC00001, nan=0x7F812345) == 0x7F812345
    assert result([(1, LARGEST)], 0, flush_inputs=True) == 0 != result([(1, LARGEST)], 0)
    half_the_least = [(LEAST_NORMAL | MINUS, 0x3F00)]
    assert result(half_the_least, 0, flush_result=False, zero_sign="underflow") == 0x80400000
    assert result(half_the_least, 0, flush_result=True, zero_sign="positive") == 0
    assert result([(LARGEST, ONE)], 0x7F7F0000, rounding="toward_zero") == 0x7F800000
    assert result([(LARGEST, ONE)], 0x7F7F0000, rounding="toward_zero", overflow="ieee") == 0x7F7FFFFF
    one_and_a_bit = [(0x3FFF, ONE), (0x3FFF, ONE)], 0x3F800001  # the sum needs 26 bits
    assert result(*one_and_a_bit, rounding="up") == result(*one_and_a_bit, rounding="down") + 1


def test_an_exact_sum_of_one_product_with_ieee_zeros_is_the_processors_fused_multiply_add():
    rng, f32 = np.random.default_rng(0), emu.get_format("f32")
    a, b, c = (
        random_bits(rng, f32, (3000, 1, 1)) & rng.choice(np.uint32([-1 % 2**32, 1 << 31]), (3000, 1, 1)) for _ in "abc"
    )
    shared = {"a": f32, "b": f32, "depth": 1, "nan": 0x7FC00000}
    native = emu.arithmetic.chain.chain(RoundedNetwork(**shared, order="c + p0", fused=True), Factors(a, b), c)
    assert_same_bits(chain_plainly(ExactSum(**shared, zero_sign="ieee"), Factors(a, b), c), native)
    assert (native == 1 << 31).any()


def test_conventions_that_a_unit_cannot_have_are_refused():
    with pytest.raises(emu.Error, match="has nan=0x7e00, which is no f32 NaN"):
        ExactSum(a="f16", b="f16", depth=2, nan=0x7E00)
    with pytest.raises(emu.Error, match="rounds only to nearest_even"):
        replace(emu.instruction("sm_90", inputs="f64").arithmetic, rounding="up")
