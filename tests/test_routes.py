"""Every arithmetic's compiled routes equal its plain definition, on all kinds of bit pattern."""

from dataclasses import replace

import pytest
from paths import assert_routes_agree, assert_routes_agree_on_directed_vectors, catalogue_sample

import emu
from emu.arithmetic import ExactSum, RoundedNetwork, TruncatingSum
from golden.bringup.units.bare_unit import bare_instruction


def is_worth_its_time(op):
    """A network that is deeper than 16 has the same nodes as one of fewer lanes, and takes seconds to compile."""
    is_deep_network = isinstance(op.arithmetic, RoundedNetwork) and op.arithmetic.depth > 16
    return (not op.sparse or op.a_scale) and not is_deep_network


@pytest.mark.parametrize("op", list(filter(is_worth_its_time, catalogue_sample())), ids=repr)
def test_catalogue(op):
    assert_routes_agree(op.arithmetic, seed=0)
    assert_routes_agree_on_directed_vectors(op, 90)  # two rounds of the recipes


def unit_of(target, inputs, **options):
    return emu.instruction(target, inputs=inputs, **options).arithmetic


CHANGED = [
    unit_of("vortex-simx", "nvfp4", lanes=32),  # one of the deep networks
    unit_of("gfx942", "bf16", fp16_ovfl=True),
    unit_of("gfx1100", "f16", accumulator="f16", fp16_ovfl=True),
    unit_of("gfx1100", "s8", clamp=True),
    replace(unit_of("sm_90", "f16"), depth=4, rounding="nearest_even", alignment="down", fraction_bits=28),
    replace(unit_of("sm_90", "bf16"), depth=4, rounding="up", flush_inputs=True, flush_result=True),
    replace(unit_of("sm_90", "bf16"), depth=4, rounding="nearest_away", alignment="nearest_even", result_bits=20),
    TruncatingSum(a="bf16", b="bf16", depth=4, fraction_bits=80, rounding="nearest_even"),
    ExactSum(a="bf16", b="bf16", accumulator="bf16", depth=3, rounding="down"),
    replace(
        unit_of("gfx942", "bf16"), groups=2, fraction_bits=25, merge_bits=23, c_bits=33, total_bits=25, drops_c_past=9
    ),
    replace(unit_of("gfx942", "f16"), fraction_bits=20, c_bits=28, sum_bits=26, total_bits=22),
    replace(unit_of("gfx1100", "bf16"), depth=4, fraction_bits=22, c_bits=27),
    replace(unit_of("gfx1201", "bf16"), groups=1, fraction_bits=25, c_bits=25),
    replace(unit_of("vortex-tfr", "f16"), sticky="same_sign", sum_bits=40),
    replace(unit_of("vortex-tfr", "f16"), sticky="none", fraction_bits=25),
    replace(unit_of("vortex-tfr", "e5m2"), sticky="same_sign", fraction_bits=12, sum_bits=16),
    replace(unit_of("vortex-tfr", "mxfp4"), exponents_wrap=False),
    replace(unit_of("vortex-tfr", "mxfp8"), exponents_wrap=False),
    replace(unit_of("vortex-dpi", "mxfp8"), scale_wraps=False),
    replace(unit_of("gfx90a", "bf16"), fused=True, short_first_level=True),
]


@pytest.mark.parametrize("unit", CHANGED, ids=lambda unit: type(unit).__name__)
def test_changed_parameters(unit):
    assert_routes_agree(unit, seed=1, rows=6)
    assert_routes_agree_on_directed_vectors(bare_instruction("changed", unit, None, None), 270)
