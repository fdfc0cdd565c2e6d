"""A cut of what benchmarks/ptx_on_gpu recorded on an H100, and of the approximate functions.

See docs/running/ptx.md.
"""

import importlib
import json
import sys

import numpy as np
import pytest
from kernel_cases import kernel_case, names
from recordings import OWN, ROOT

from emu import machine

sys.path.append(str(ROOT / "benchmarks/ptx_on_gpu"))
programs, banks = map(importlib.import_module, ("random_programs", "bank_counts"))

RECORDED = np.load(OWN / "h100-programs.npz")
MANIFEST = json.loads(RECORDED["manifest"].tobytes())
INDUCTOR = OWN / "h100-inductor.npz"
SAMPLE_STEP, SAMPLE_EVERY = 131084, 16  # between inputs, and the share of them that is kept here
EACH_VALUE = """.version 8.0
.target sm_90
.address_size 64
.entry each(.param .u64 values) {
.reg .b32 x, thread, block; .reg .b64 at;
ld.param.u64 at, [values]; mov.u32 thread, %tid.x; mov.u32 block, %ctaid.x; mad.lo.u32 x, block, 1024, thread;
mad.wide.u32 at, x, 4, at; ld.global.b32 x, [at]; OPCODE x, x; st.global.b32 [at], x;
}"""


@pytest.mark.parametrize("family", programs.FAMILIES)
def test_seeded_programs_give_the_gpus_bits_or_a_caveat(family):
    entries = [entry for entry in MANIFEST["programs"] if entry["family"] == family]
    assert entries
    assert [programs.checked(entry) for entry in entries] == entries


@pytest.mark.parametrize("name", names(INDUCTOR))
def test_inductors_kernels_give_the_gpus_bits(name):
    kernel_case(INDUCTOR, name).assert_as_recorded()


def test_bank_conflicts_are_those_that_the_gpu_counted():
    assert {name: banks.conflicts(banks.of_patterns(name)) for name in MANIFEST["banks"]} == MANIFEST["banks"]


def applied(opcode, inputs):
    values = inputs.astype(np.uint32)
    machine.load(EACH_VALUE.replace("OPCODE", opcode)).launch(len(values) // 1024, 1024, [values], check=False)
    return values


@pytest.mark.parametrize("opcode", sorted(set(RECORDED) - {"manifest"}))
def test_approximate_functions_across_their_range(opcode):
    inputs = np.arange(len(RECORDED[opcode]), dtype=np.uint64) * (SAMPLE_STEP * SAMPLE_EVERY)
    assert np.array_equal(applied(opcode, inputs), RECORDED[opcode])


@pytest.mark.parametrize(("opcode", "sign_and_exponent", "checksum"), MANIFEST["checksums"])
def test_approximate_functions_over_a_whole_binade(opcode, sign_and_exponent, checksum):
    fractions = np.arange(1 << 23, dtype=np.uint64)
    assert int((applied(opcode, sign_and_exponent << 23 | fractions) * (2 * fractions + 1)).sum()) == checksum
