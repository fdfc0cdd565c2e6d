import numpy as np
import pytest
from paths import assert_same_bits, execute_on, gaussian, random_matrices

import emu


def run_both(op, given):
    """`mma`, after checking that `execute` agrees with it."""
    d = op.mma(**given)
    assert_same_bits(op.d.unpack(execute_on(op, given)), d)
    return d


def pair(target, name, **modifiers):
    base = emu.instruction(target, name)
    return base, emu.instruction(target, name, **modifiers), random_matrices(np.random.default_rng(0), base)


@pytest.mark.parametrize(("cbsz", "abid"), [(1, 0), (2, 1), (4, 11)])
def test_cbsz_and_abid_broadcast_blocks_of_a(cbsz, abid):
    base, op, given = pair("gfx90a", "v_mfma_f32_4x4x4f16", cbsz=cbsz, abid=abid)
    assert_same_bits(run_both(op, given), base.mma(**given | {"a": given["a"][(np.arange(16) >> cbsz << cbsz) + abid]}))
    assert op.evidence.layout == ("documented" if cbsz == 4 else "assumed")


def test_blgp_reads_b_from_other_lanes():
    base, op, given = pair("gfx90a", "v_mfma_f32_16x16x16f16", blgp=3)
    rotated = base.b.unpack(np.roll(base.b.pack(given["b"]), -16, axis=0))
    assert_same_bits(run_both(op, given), base.mma(**given | {"b": rotated}))


def test_blgp_negates_f64_operands():
    base, op, given = pair("gfx942", "v_mfma_f64_16x16x4_f64", blgp=5)
    assert_same_bits(run_both(op, given), base.mma(-given["a"], given["b"], -given["c"]))


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
def test_neg_and_neg_hi(target):
    base, op, given = pair(target, "v_wmma_f32_16x16x16_f16", neg=5, neg_hi=6)
    a, b = given["a"].copy(), given["b"].copy()
    a[:, ::2], b[1::2] = -a[:, ::2], -b[1::2]
    assert_same_bits(run_both(op, given), base.mma(a, b, -np.abs(given["c"])))


def test_opsel_writes_the_high_halves_and_keeps_the_low():
    base, op, given = pair("gfx1100", "v_wmma_f16_16x16x16_f16", opsel=4)
    a, b = op.a.pack(given["a"]), op.b.pack(given["b"])
    low = base.execute(a, b, base.c.pack(given["c"]))
    assert_same_bits(op.execute(a, b, op.c.pack(given["c"]) | 0x1234), low << 16 | 0x1234)
    assert emu.instruction("gfx1100", op.name, opsel=True) == op


@pytest.mark.parametrize(
    ("target", "name", "modifiers", "operand", "shift"),
    [
        ("gfx942", "v_smfmac_f32_16x16x32_f16", {"abid": 3}, "index", 24),
        ("gfx942", "v_smfmac_f32_16x16x32_f16", {"cbsz": 1, "abid": 1}, "index", 0),
        ("gfx1201", "v_swmmac_f32_16x16x32_f16", {"opsel": 1}, "index", 16),
        ("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4", {"opsel": 1, "opsel_hi": 3}, "a_scale", 24),
        ("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4", {"opsel": 1, "opsel_hi": 3}, "b_scale", 16),
    ],
)
def test_selectors_choose_a_part_of_the_register(target, name, modifiers, operand, shift):
    base, op, given = pair(target, name, **modifiers)
    assert_same_bits(op.operands[operand].pack(given[operand]), base.operands[operand].pack(given[operand]) << shift)
    assert_same_bits(run_both(op, given), base.mma(**given))


def test_clamp_saturates_after_every_step():
    a, b = np.zeros(16, np.int8), np.full(16, 100, np.int8)
    a[0], a[15] = 100, -100
    largest = np.int32(2**31 - 1)
    assert emu.instruction("gfx1100", inputs="s8", clamp=1).dot(a, b, largest) == largest - 10000
    assert emu.instruction("sm_90", "mma.m16n8k16.satfinite.s32.s8.s8.s32").dot(a, b, largest) == largest
    assert emu.instruction("gfx1100", inputs="s8").dot(abs(a), b, largest) == -(2**31) + 19999


def test_fp16_ovfl():
    big = np.full(16, 60000, np.float16)
    assert emu.instruction("gfx1201", inputs="f16", accumulator="f16", fp16_ovfl=1).dot(big, -big) == -65504
    assert emu.instruction("gfx942", inputs="f16", fp16_ovfl=1).dot(big, big, np.float32("inf")) == np.finfo("f4").max


def test_cdna4_lane_maps():
    eight, four = (emu.instruction("gfx950", inputs=(a, "e2m3"), scales="e8m0") for a in ("e4m3", "e2m1"))
    assert eight.a.layout.table[37, [0, 15, 16]].tolist() == [[0, 5, 32], [0, 5, 47], [0, 5, 96]]
    assert four.a.layout.table[37, [0, 31]].tolist() == [[0, 5, 64], [0, 5, 95]]
    assert (eight.a.registers, eight.b.registers, four.a.registers) == (8, 6, 4)
    assert eight.b_scale.layout.locate(2, 5) == [(37, 0)]
    b = np.zeros((128, 16), np.uint8)
    b[5, 0] = 0b111111  # slot 5 crosses from register 0 into register 1
    assert eight.b.pack(emu.from_bits(b, "e2m3"))[0, :2].tolist() == [0b11 << 30, 0b1111]
    assert emu.instruction("gfx950", inputs="f16", sparse=True).b.layout.table[16, [0, 8], 1].tolist() == [8, 40]


def test_a_sparse_a_may_be_given_whole():
    op, rng = emu.instruction("gfx1201", inputs="f16", sparse=True), np.random.default_rng(3)
    given = random_matrices(rng, op)
    whole = op.sparsity.expand(given["a"], given["index"])
    assert_same_bits(op.mma(whole, given["b"], given["c"]), op.mma(**given))
    assert_same_bits(emu.gemm(op, whole[:, :30], given["b"][:30]), op.mma(whole * (np.arange(32) < 30), given["b"]))
    with pytest.raises(emu.Error, match="a is not 2:4 sparse: row 0 has too many non-zero elements among k 0 to 3"):
        op.mma(gaussian(rng, "f16", (16, 32)), given["b"])


@pytest.mark.parametrize("target", ["gfx942", "vortex-tfr"])
def test_illegal_sparse_indices_are_refused(target):
    op = emu.instruction(target, inputs="f16", sparse=True)
    a, b, c, index = (np.zeros(op.operands[name].packed_shape, np.uint32) for name in ("a", "b", "c", "index"))
    with pytest.raises(emu.Error, match=r"index: .*no defined result"):
        op.execute(a, b, c, index=index)
    with pytest.raises(emu.Error, match="needs index"):
        op.execute(a, b, c)


def test_loading_only_half_the_wave_names_the_first_stale_lane():
    op, registers = emu.instruction("gfx1100", inputs="f16"), np.zeros((32, 8), np.uint32)
    registers[:16] = 0x3C003C00
    with pytest.raises(emu.Error) as refusal:
        op.execute(registers, registers, registers)
    assert str(refusal.value) == (
        "a: lane 16 (slot 0) differs from lane 0 (slot 0), but the hardware needs the same bits in both. "
        "Load every copy, or build the registers with op.a.pack(matrix). "
        "To let each half-wave use its own copy, as rocWMMA does, look the instruction up with own_copies=True."
    )


@pytest.mark.parametrize(
    ("target", "name", "modifiers", "message"),
    [
        ("gfx90a", "v_mfma_f32_16x16x4f16", {"cbsz": 3}, "cbsz is 3, but .* takes 0, 1 or 2"),
        ("gfx90a", "v_mfma_f32_16x16x4f16", {"cbsz": 1, "abid": 2}, "with cbsz=1 it must be below 2"),
        ("gfx942", "v_mfma_f32_16x16x16_f16", {"blgp": 1}, "does not take blgp"),
        ("gfx950", "v_mfma_f32_16x16x128_f8f6f4", {"cbsz": 5}, "cbsz=5 chooses the input formats"),
        ("gfx1100", "v_wmma_f16_16x16x16_f16", {"opsel": 1}, "takes 0 or 4"),
        ("gfx1201", "v_swmmac_f32_16x16x32_f16", {"neg": 4}, "takes 0, 1, 2 or 3"),
        ("gfx1201", "v_wmma_i32_16x16x16_iu8", {"neg": 4}, "neg=4 chooses the input formats"),
        ("vortex-tfr", "wmma_fp16_fp32", {"clamp": 1}, "It takes no modifier"),
    ],
)
def test_illegal_settings(target, name, modifiers, message):
    with pytest.raises(emu.Error, match=message):
        emu.instruction(target, name, **modifiers)


def test_register_modifiers_have_no_meaning_in_a_whole_product():
    _, op, given = pair("gfx1100", "v_wmma_f32_16x16x16_f16", neg=4)
    with pytest.raises(emu.Error, match="no meaning in a whole product"):
        emu.gemm(op, **given)
