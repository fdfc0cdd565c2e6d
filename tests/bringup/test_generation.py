import dataclasses
import hashlib

import numpy as np
import pytest
from paths import assert_same_bits, plain

import emu
import golden
from golden.bringup.cases import generation

FORMS = {
    "dense": {"target": "sm_90", "inputs": "f16"},
    "wgmma": {"target": "sm_90", "inputs": "e4m3"},
    "f64": {"target": "sm_80", "inputs": "f64"},
    "integer": {"target": "gfx1100", "inputs": ("s8", "u8")},
    "blocks": {"target": "gfx90a", "name": "v_mfma_f32_4x4x4f16", "cbsz": 2, "abid": 1},
    "sparse": {"target": "gfx942", "inputs": "e4m3fnuz", "sparse": True},
    "scaled": {"target": "vortex-tfr", "inputs": "nvfp4", "lanes": 16},
    "right-aligned": {"target": "vortex-simx", "inputs": "tf32"},
}
# Generator version 1. If one of these changes, users' bits change: raise GENERATOR_VERSION.
DIGESTS = {
    "dense": "1981d2f70f78616a",
    "wgmma": "79cd3d26aeae4d7f",
    "f64": "c16faf1890abbece",
    "integer": "6700baa68bf4fa71",
    "blocks": "afbed03906b8694a",
    "sparse": "89883702bed6296c",
    "scaled": "986f00e796cc6518",
    "right-aligned": "794e226fa225fd8d",
}


def digest(*cases):
    arrays = (case.arrays[name] for case in cases for name in sorted(case.arrays) if name != "defined")
    return hashlib.sha256(b"".join(x.astype(x.dtype.newbyteorder("<")).tobytes() for x in arrays)).hexdigest()[:16]


@pytest.mark.parametrize("form", FORMS)
def test_vectors_are_what_the_instruction_gives_and_never_change(form):
    op = emu.instruction(**FORMS[form])
    case, dots = golden.generate(op, 45, seed=3), golden.generate_dots(op, 500, seed=3)
    assert_same_bits(op.execute(case.a_regs, case.b_regs, case.c_regs, **case.extras), case.d_regs)
    if not op.is_modified:
        assert_same_bits(op.dot(dots.a, dots.b, dots.c, a_scale=dots.a_scale, b_scale=dots.b_scale), dots.d)
    assert digest(case, dots) == DIGESTS[form]


def test_an_instruction_with_no_registers_gives_matrices():
    op = emu.instruction("sm_100", inputs="e4m3")
    matrices = golden.generate(op, 3).matrices
    assert_same_bits(op.mma(matrices["a"], matrices["b"], matrices["c"]), matrices["d"])


@pytest.mark.parametrize("make", [golden.generate, golden.generate_dots])
def test_bits_depend_on_neither_shards_nor_threads_nor_count(make, monkeypatch):
    op = emu.instruction(**FORMS["scaled"])
    whole = make(op, 100, seed=9)
    monkeypatch.setattr(generation, "SHARD_ELEMENTS", 3000 if make is golden.generate_dots else 60000)
    monkeypatch.setenv("WAVEMU_THREADS", "3")
    assert digest(make(op, 100, seed=9)) == digest(whole)
    assert digest(make(op, 7, seed=9, start=60)) == digest(whole.take(slice(60, 67)))
    assert digest(make(op, 100, seed=10)) != digest(whole)


def test_a_python_unit_gets_vectors_and_the_coverage_that_can_be_seen_from_outside():
    op = emu.instruction("vortex-tfr", inputs="f16")
    dots = golden.generate_dots(plain(op), 300)
    assert_same_bits(op.dot(dots.a, dots.b, dots.c), dots.d)
    assert "sum: total cancellation" in dots.coverage.hit
    assert not any(each.group == "rounding" for each in dots.coverage.bins)


def test_longer_dot_products_chain_steps():
    op = emu.instruction("vortex-tfr", inputs="f16")
    dots = golden.generate_dots(op, 100, k=12)
    assert dots.a.shape == (100, 12)
    assert_same_bits(op.dot(dots.a, dots.b, dots.c), dots.d)


def test_the_first_tile_has_no_two_elements_alike_so_any_exchange_of_lanes_shows():
    op = emu.instruction("sm_90", inputs="f16")
    case = golden.generate(op, 1)
    for name in "abcd":
        assert len(np.unique(case.matrices[name])) == op.operands[name].size
    for lane in range(1, op.lanes):
        swapped = case.a_regs.copy()
        swapped[:, [0, lane]] = swapped[:, [lane, 0]]
        assert (op.execute(swapped, case.b_regs, case.c_regs) != case.d_regs).any()


def test_scales_taken_from_the_wrong_lanes_show():
    op = emu.instruction("gfx950", inputs="e4m3", scales="e8m0")
    case = golden.generate(op, 2)
    assert (np.diff(emu.to_bits(case.matrices["a_scale"]).astype(int), axis=-1) != 0).all()
    for side in ("a_scale", "b_scale"):
        for bit in range(6):
            wrong = case.extras | {side: case.extras[side][:, np.arange(64) ^ 1 << bit]}
            assert (op.execute(case.a_regs, case.b_regs, case.c_regs, **wrong) != case.d_regs).any()


def test_many_outputs_of_tiles_depend_on_the_alignment_floor():
    op = emu.instruction("sm_90", inputs="f16", accumulator="f16")
    case = golden.generate(op, 400)
    lower = dataclasses.replace(op, arithmetic=dataclasses.replace(op.arithmetic, floor=op.arithmetic.floor - 1))
    assert (lower.execute(case.a_regs, case.b_regs, case.c_regs) != case.d_regs).sum() > 20


def test_the_mask_leaves_out_unused_slots_and_unknown_nan_payloads():
    assert (golden.generate(emu.instruction("gfx1100", inputs="f16", accumulator="f16"), 1).defined == 0xFFFF).all()
    dots = golden.generate_dots(emu.instruction("gfx90a", inputs="f16"), 500)
    assert set(dots.defined[np.isnan(dots.d)].tolist()) == {0x7FC00000}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "count is 0, but must be a whole number of at least 1"),
        ({"count": 2.5}, "count is 2.5"),
        ({"seed": -1}, "seed is -1"),
        ({"k": 24}, "k is 24, but must be a multiple of the unit's depth, 16"),
        ({"count": 10**12}, "one case holds at most 16 GiB"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(emu.Error, match=message):
        golden.generate_dots(emu.instruction("sm_90", inputs="f16"), **options)
