"""CuTe's and Triton's layouts. The bases are what Triton 3.9 gives for its dot operands and accumulators."""

import numpy as np
import pytest
from commands import wavemu

import emu
import golden
from golden.checking.index_maps.linear import linear_layout

MMA = emu.instruction("A100", inputs="f16")
MFMA = emu.instruction("gfx942", "v_mfma_f32_16x16x16_f16")
CUTE = {
    "a": "((_4,_8),(_2,_2,_2)):((_32,_1),(_16,_8,_128))",
    "b": "LayoutB_TV: ((4, 8), (2, 2)):((16, 1), (8, 64))",
    "d": "using CLayout = Layout<Shape <Shape < _4,_8>,Shape < _2,_2>>,\n Stride<Stride<Int<32>,_1>,Stride<_16,_8>>>;",
}


def linear(register, lane, warp):
    """Bases are written as r8 for row 8, c2 for column 2 and . for none."""

    def bases(words):
        return [[int(word[1:]) if word[0] == axis else 0 for axis in "rc"] for word in words.split()]

    return f"#ttg.linear<{{register = {bases(register)}, lane = {bases(lane)}, warp = {bases(warp)}, block = []}}>"


# 64x32x64 on 2x2 warps
A = linear("c1 r8 c8 c16 c32 r32", "c2 c4 r1 r2 r4", ". r16")
B = linear("r1 r8 r16 r32 c16", "r2 r4 c1 c2 c4", "c8 .")
D = linear("c1 r8 c16 r32", "c2 c4 r1 r2 r4", "c8 r16")
WIDE_A = linear("c1 c2 r8 c16 c32 r32", "c4 c8 r1 r2 r4", ". r16")  # kWidth=4
WIDE_B = linear("r1 r2 r16 r32 c16", "r4 r8 c1 c2 c4", "c8 .")


def kinds(op, **maps):
    report = golden.check_layouts(op, **maps)
    assert report.ok == (not report.causes)
    return {cause.kind for cause in report.causes}


def test_cute_in_each_spelling():
    assert golden.check_layouts(MMA, **CUTE).verdict == "exact"
    assert kinds(MMA, a="((_4,_8),(_2,_2,_2)):((_32,_1),(_16,_128,_8))") == {"permuted"}
    assert kinds(MMA, a=CUTE["a"], b="((_4,_8),(_2,_2)):((_16,_1),(_64,_8))") == {"k-mismatch"}


def test_triton_over_several_warps_and_tiles():
    assert golden.check_layouts(MMA, a=A, b=B, d=D).verdict == "exact"
    tables = {name: linear_layout(text).table() for name, text in {"a": A, "b": B, "d": D}.items()}
    assert golden.check_layouts(MMA, **tables).verdict == "exact"
    two_tiles_down = linear_layout(linear("c1 r8 c8 r16", "c2 c4 r1 r2 r4", "")).table()
    assert golden.check_layouts(MMA, a=emu.Layout(two_tiles_down)).verdict == "exact"


def test_triton_in_each_spelling():
    bases = {"register": [[0, 1], [8, 0]], "lane": [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], "warp": [[16, 0]]}
    gluon = "DistributedLinearLayout(reg_bases={register}, lane_bases={lane}, warp_bases={warp}, shape=[32, 8])"
    arrows = "\n".join(
        f" - {name}={1 << bit} -> {tuple(basis)}" for name in bases for bit, basis in enumerate(bases[name])
    )
    for given in (bases, gluon.format(**bases), arrows + "\n - block is a size 1 dimension"):
        report = golden.check_layouts(MMA, d=given)
        assert (report.verdict, report.outputs) == ("exact", 256)


def test_a_wider_k_is_right_in_both_operands_and_wrong_in_one():
    report = golden.check_layouts(MMA, a=WIDE_A, b=WIDE_B, d=D)
    assert report.verdict == "reordered" and "kWidth=4" in report.notes[0]
    assert report.schedule.k_order[:18] == (0, 1, 4, 5, 8, 9, 12, 13, 16, 17, 20, 21, 24, 25, 28, 29, 2, 3)
    assert kinds(MMA, a=WIDE_A, b=B) == {"k-mismatch"}


def test_faults_in_triton_layouts():
    assert kinds(MMA, a=linear("c1 c8 r8 c16 c32 r32", "c2 c4 r1 r2 r4", ". r16"), b=B) == {"permuted"}
    assert kinds(MMA, a=linear("c1 r8 c8 c32 c16 r32", "c2 c4 r1 r2 r4", ". r16"), b=B) == {"k-mismatch"}
    other_warps = golden.check_layouts(MMA, a=A, b=B, d=linear("c1 r8 c16 r32", "c2 c4 r1 r2 r4", "r16 c8"))
    assert other_warps.causes[0].message == "A: wave 1 does not hold row 16, which it has of D."
    transposed = linear("c1 c2 c32", "r1 r2 r4 r8 c4 c8", "c16 r16")
    assert kinds(MFMA, d=transposed) == {"transposed"} and not kinds(MFMA, d=transposed, swapped=True)
    assert kinds(emu.instruction("gfx1201", inputs="f16"), d=transposed) == {"other-target"}


def test_warpgroups_and_half_used_registers():
    wgmma = emu.instruction("H100", "wgmma.m64n16k16.f32.f16.f16")
    assert not kinds(wgmma, d=linear("c1 r8 c8 c16", "c2 c4 r1 r2 r4", "r16 r32 r64"))
    rdna3 = emu.instruction("gfx1100", inputs="f16", accumulator="f16")
    assert not kinds(rdna3, d=linear("r2 r4 r8 c16", "c1 c2 c4 c8 r1", "r16"))


@pytest.mark.parametrize(
    ("maps", "words"),
    [
        ({"a": WIDE_A}, "Pass b too"),
        ({"d": linear("c1 .", "c2 c4 r1 r2 r4", "c8")}, "do not fill one"),
        ({"a": A, "b": linear("r1 r8", "r2 r4 c1 c2 c4", "c8 .")}, "their k counts are 64 in a and 16 in b"),
        ({"d": np.tile(MMA.d.layout.table, (3, 1, 1))[:80]}, "no whole number"),
        ({"d": "#ttg.nvidia_mma<{versionMajor = 2, warpsPerCTA = [2, 2]}>"}, "to_linear_layout"),
        ({"d": "register = [[0, 0, 1]], lane = [[0, 1, 0]]"}, "Drop any batch axis"),
        ({"d": {"register": [[0, 1]] * 30, "lane": []}}, "past the limit"),
        ({"d": "((_4,_8,_2),(_2,_2)):((_64,_1,_16),(_32,_8))"}, "does not say the shape of its tile"),
        ({"d": "((_4,_8),(_2,_2)):((_32,_1),_16)"}, "no CuTe layout"),
        ({"d": "Sw<3,3,3> o _0 o (_32,_4):(_4,_1)"}, "swizzled"),
    ],
)
def test_what_cannot_be_judged_is_refused(maps, words):
    with pytest.raises(emu.Error, match=words):
        golden.check_layouts(MMA, **maps)


@pytest.mark.parametrize(
    ("words", "place"),
    [
        (["--encoding", D, "--at", "17,3"], "lane 69, register 1"),
        (["--encoding", CUTE["d"], "--shape", "16x8", "--at", "1,3"], "lane 5, register 1"),
        (["A100", "f16", "B", "--encoding", CUTE["b"], "--at", "9,1"], "lane 4, register 1, bits 16 to 31"),
        (["--encoding", CUTE["d"], "--at", "0,49"], "lane 5, register 1"),
    ],
)
def test_the_command_draws_them(words, place, tmp_path):
    assert place in wavemu("layout", *words).out
    assert wavemu("layout", *words[:-2], "-o", tmp_path / "x.svg").status == 0
