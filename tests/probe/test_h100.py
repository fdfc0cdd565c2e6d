"""Registers that the probe recorded on an H100, and what they pin."""

from dataclasses import replace

import numpy as np
import pytest
from paths import assert_same_bits, plain
from recordings import OWN

import emu
from golden.probe import recording
from golden.probe.findings import Finding


@pytest.fixture(scope="module")
def findings():
    return recording.verify(OWN / "h100-probe.npz").findings


def mismatches(finding, **changes):
    return Finding.of(finding.kernel._replace(op=replace(finding.kernel.op, **changes)), finding.kept).mismatches


def test_the_model_gives_every_recorded_bit(findings):
    assert len(findings) == 23
    assert {each.kernel.name: each.first for each in findings if each.mismatches} == {}


def test_the_f16_floor_is_pinned_from_both_sides(findings):
    halves = [each for each in findings if each.kernel.op.a.format.name == each.kernel.op.d.format.name == "f16"]
    assert len(halves) == 5  # mma.sync and mma.sp at two depths, and wgmma
    for finding in halves:
        unit = finding.kernel.op.arithmetic
        assert unit.floor == -21
        assert all(mismatches(finding, arithmetic=replace(unit, floor=floor)) for floor in (-22, -20))


def test_a_sparse_instruction_is_one_step_over_its_stored_products(findings):
    sparse = [each for each in findings if each.kernel.op.sparse and each.kernel.op.a.format.is_float]
    for finding in (each for each in sparse if len(each.kept["d"]) > 1):
        op, words = finding.kernel.op, finding.kept
        assert mismatches(finding, arithmetic=replace(op.arithmetic, depth=op.stored_k // 2))
        assert_same_bits(plain(op).execute(words["a"], words["b"], words["c"], index=words["index"]), words["d"])


def test_each_selector_reads_its_own_lanes():
    name = "mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
    for selector in range(4):
        used = emu.instruction("sm_90", name, selector=selector).index.layout.used
        assert np.flatnonzero(used.any(axis=1)).tolist() == list(range(selector, 32, 4))
    with pytest.raises(emu.Error, match=r"selector is 2, but .* takes 0 or 1"):
        emu.instruction("sm_90", inputs="f16", sparse=True, selector=2)
    with pytest.raises(emu.Error, match="does not take selector"):
        emu.instruction("sm_90", inputs="f16", selector=1)
