"""How good the stimulus is. benchmarks/mutation.py measures the same on every unit."""

import dataclasses

import numpy as np
import pytest
from paths import gaussian

import emu
import golden
from benchmarks.equivalent_mutants import reason
from golden.bringup.coverage.bins import catalogue
from golden.bringup.coverage.observation import bins_of
from golden.bringup.stimulus import outputs
from golden.bringup.stimulus.unit_profile import UnitProfile
from golden.suspects.neighbours import mutants


def differences(dots, unit, pad=0):
    """Lazily, on the plain definition: compiling every unit would take longer."""
    inputs = dots.outputs()
    for number, expected in enumerate(dots.arrays["d"].tolist()):
        dot = inputs.dot(number)
        if (actual := dot._replace(a=dot.a + [0] * pad, b=dot.b + [0] * pad).through(unit)) != expected:
            yield expected, actual


@pytest.mark.parametrize(
    ("target", "inputs", "accumulator"),
    [
        ("sm_80", "bf16", "f32"),
        ("sm_70", "f16", "f16"),
        ("gfx942", "xf32", "f32"),
        ("gfx1100", "f16", "f32"),
        ("gfx1201", "f16", "f32"),
        ("gfx908", "bf16", "f32"),
        ("vortex-tfr", "f16", "f32"),
        ("vortex-bhf", "f16", "f32"),
    ],
)
def test_2000_dot_products_expose_every_mutant_that_can_differ(target, inputs, accumulator):
    op = emu.instruction(target, inputs=inputs, accumulator=accumulator)
    dots = golden.generate_dots(op, 2000)
    live = [mutant for mutant in mutants(op.arithmetic) if not reason(op, mutant)]
    assert len(live) >= 7
    assert [mutant.behaviour for mutant in live if not any(differences(dots, mutant.unit))] == []


F16_UNITS = {}
for name in emu.targets():
    F16_UNITS.setdefault(emu.instruction(name, inputs="f16").arithmetic, name)
ALIKE = {"vortex-simx", "vortex2-dpi"}  # they differ only in fusing, which changes nothing for exact f16 products


@pytest.mark.parametrize("target", F16_UNITS.values())
def test_2000_f16_dot_products_tell_a_target_from_each_other_in_several_finite_results(target):
    op = emu.instruction(target, inputs="f16")
    k = 4 if target == "vortex-hmma844" else op.arithmetic.depth  # two products are added alike by most networks
    dots = golden.generate_dots(op, 2000, k=k)
    for unit, other in F16_UNITS.items():
        if other != target and {target, other} != ALIKE:
            found = differences(dots, unit, pad=-k % unit.depth)
            finite = (pair for pair in found if all(bits & 0x7F800000 != 0x7F800000 for bits in pair))
            assert len(list(zip(range(5), finite, strict=False))) == 5, other


@pytest.mark.parametrize("target", F16_UNITS.values())
def test_10000_f16_dot_products_hit_every_reachable_bin_and_no_other(target):
    op = emu.instruction(target, inputs="f16")
    dots, profile = golden.generate_dots(op, 10_000), UnitProfile.of_one_step(op)
    assert 0 < np.isnan(dots.d).mean() < 0.15
    reachable, hit, inputs = {name for name, why in catalogue(profile).items() if not why}, set(), dots.outputs()
    for number in range(len(dots)):
        hit |= bins_of(profile, inputs.dot(number))
        if hit >= reachable:
            break
    assert hit == reachable


def test_the_vectors_for_vortex_tfr_meet_its_wrapping_sum():
    op = emu.instruction("vortex-tfr", inputs="f16")
    dots = golden.generate_dots(op, 500)
    wide = dataclasses.replace(op.arithmetic, sum_bits=40)
    assert dots.coverage.hit["event: wrap"] == len(list(differences(dots, wide))) > 0


def test_coverage_is_of_the_vectors_given_and_not_of_the_generator():
    op, rng = emu.instruction("vortex-tfr", inputs="f16"), np.random.default_rng(0)
    dots = golden.generate_dots(op, 200)
    for name in "abc":
        dots.arrays[name] = emu.to_bits(gaussian(rng, op.operands[name].format, dots.arrays[name].shape))
    coverage = dots.coverage
    assert {"event: wrap", "special: NaN in a0", "sum: total cancellation"} <= set(coverage.missed)
    assert coverage.hit["result: normal"] == coverage.sampled == 200
    assert "result: overflow" in coverage.unreachable
    assert "missed: +Inf in a0" in str(coverage)


@pytest.mark.parametrize(
    ("a", "b", "c", "expected"),
    [
        (
            [1, 2**-12],
            [1, 2**-12],
            0,
            {"distance: 24", "rounding: a tie above an even value", "alignment: just inside the width"},
        ),
        ([1, -1], [1, 1], 2**-25, {"sum: total cancellation", "alignment: just outside the width", "result: +0"}),
        ([np.inf, 1], [0, 1], 0, {"special: +Inf in a0", "result: NaN from 0 * Inf"}),
    ],
)
def test_bins_of_worked_cases(a, b, c, expected):
    op = emu.instruction("sm_80", inputs="f16")
    a, b = (emu.to_bits(np.array(x + [0] * 6, np.float16)).tolist() for x in (a, b))
    assert expected <= bins_of(UnitProfile.of_one_step(op), outputs.Dot(a, b, int(emu.to_bits(np.float32(c)))))


def test_tiles_and_integers_have_coverage_too():
    coverage = golden.generate(emu.instruction("vortex-tfr", inputs="u8"), 30).coverage
    assert (coverage.missed, coverage.sampled, coverage.outputs) == ([], 960, 960)
    assert coverage.unreachable["result: past the most negative"] == "no product is negative"
