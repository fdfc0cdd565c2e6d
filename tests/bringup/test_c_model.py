"""The C model. benchmarks/c_models.py runs every unit, on more vectors and in more builds."""

import dataclasses
import os
import shutil
import subprocess

import numpy as np
import pytest
from commands import wavemu
from paths import REGIMES, hard_bits, plain

import emu
import golden
from benchmarks.c_models import STRICT, distinct_units, mismatches
from emu.arithmetic import ExactSum, RoundedNetwork
from golden.bringup.units.bare_unit import bare_instruction

pytestmark = pytest.mark.skipif(not shutil.which("gcc") and not os.environ.get("CI"), reason="gcc is absent")

OP = emu.instruction("vortex-tfr", inputs="f16")
CLANG = shutil.which(os.environ.get("WAVEMU_CLANG", "clang"))


def one_of_each_kind():
    found = {}
    for op in sorted(distinct_units(), key=lambda op: op.arithmetic.depth):
        found.setdefault((type(op.arithmetic), op.arithmetic.scale_format), op)
    return list(found.values())


@pytest.mark.parametrize("op", one_of_each_kind(), ids=repr)
def test_each_family_gives_its_own_bits(op):
    dots = golden.generate_dots(op, 3000)
    assert mismatches(op, dots, dots.arrays["d"], [["gcc", *STRICT, "-O0"]]) == [0]


def test_no_compiler_flag_changes_a_bit():
    unit = ExactSum(a="bf16", b="e4m3_inf", accumulator="f16", depth=3, rounding="down", zero_sign="ieee")
    op = bare_instruction("mine", unit, None, None)
    dots = golden.generate_dots(op, 3000)
    builds = [
        ["gcc", "-O3", "-march=native", "-ffast-math"],  # which also starts the program with subnormals flushed
        ["gcc", "-fsanitize=undefined", "-fno-sanitize-recover=all"],
    ]
    if CLANG:
        builds.append([CLANG, *STRICT, "-O2", "-march=native"])
    assert mismatches(op, dots, dots.arrays["d"], builds) == [0] * len(builds)


@pytest.mark.parametrize("format", ["f32", "f64"])
@pytest.mark.parametrize("fused", [False, True])
def test_the_integer_routines_multiply_and_add_as_the_processor_does(format, fused):
    unit = RoundedNetwork(a=format, b=format, accumulator=format, depth=1, order="c + p0", fused=fused)
    op, rng = bare_instruction("ieee", unit, None, None), np.random.default_rng(0)
    a, b, c = (np.concatenate([hard_bits(rng, unit.a, (3000, 1), regime) for regime in REGIMES]) for _ in "abc")
    a, b, c = (bits.view(unit.a.dtype) for bits in (a, b, c[:, 0]))
    with np.errstate(all="ignore"):
        c[::3] = -(a * b)[::3, 0]  # which leaves only the product's rounding error
    dots = golden.dots_from(op, a, b, c)
    assert mismatches(op, dots, dots.arrays["d"], [["gcc", *STRICT]]) == [0]


def test_two_models_live_in_one_program_and_ignore_the_bits_above_an_element(tmp_path):
    assert wavemu("model", "vortex-tfr", "-f", "f16", "-o", tmp_path).status == 0
    ran = wavemu("model", "vortex-tfr", "-f", "mxfp8", "-o", tmp_path, "--name", "Mx */ 8", "--json")
    assert ran.json["files"] == [str(tmp_path / f"Mx_8_model{ending}") for ending in (".c", ".h", "_pkg.sv")]
    (tmp_path / "main.c").write_text("""
        #include "vortex_tfr_model.h"
        #include "Mx_8_model.h"
        int main(void) {
          word halves[VORTEX_TFR_DEPTH] = {0xffffffffffffc000ULL}, bytes[Mx_8_DEPTH] = {0x40}, two[] = {128};
          return vortex_tfr_dot(halves, halves, 0) != 0x40800000 || Mx_8_dot(bytes, bytes, 0) != 0x40800000
              || Mx_8_dot_scaled(bytes, bytes, 0, two, two) != 0x41800000;
        }
    """)
    subprocess.run(["gcc", *STRICT, "main.c", "vortex_tfr_model.c", "Mx_8_model.c"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0


def test_what_has_no_model_is_refused_and_writes_nothing(tmp_path):
    with pytest.raises(emu.Error, match="Plain is written in Python, so it has no C model"):
        golden.write_model(plain(OP), tmp_path / "new")
    negated = dataclasses.replace(OP, a=dataclasses.replace(OP.a, negated=(True, True)))
    with pytest.raises(emu.Error, match="act on registers"):
        golden.write_model(negated, tmp_path / "new")
    assert not list(tmp_path.iterdir())
