"""Exchanges between lanes, and matrix intrinsics against the catalogue's own `execute`."""

import numpy as np
import pytest
from ir_kernels import Evaluated, launch, module, words
from paths import random_matrices

import emu

LANES = list(range(64))
OLD = 99


def exchanged(call, only_where="true", **options):
    """Each lane gives its own number. Those that do not take part leave 0."""
    body = f"""%is_odd = trunc i32 %tid to i1
        br i1 {only_where}, label %then, label %done
        then:
        %r = call i32 @llvm.amdgcn.{call}
        store i32 %r, ptr addrspace(1) %own
        br label %done
        done:"""
    return words(body, **options)


@pytest.mark.parametrize(
    ("control", "first_row", "lane_40"),
    [
        (0x1B, [3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12], 43),
        (0x102, [*range(2, 16), OLD, OLD], 42),
        (0x113, [OLD, OLD, OLD, *range(13)], 37),
        (0x121, [15, *range(15)], 39),
        (0x138, [OLD, *range(15)], 39),
        (0x140, list(range(15, -1, -1)), 39),
        (0x142, [OLD] * 16, 31),
        (0x143, [OLD] * 16, 31),
        (0x155, [5] * 16, 37),
    ],
)
def test_dpp_controls(control, first_row, lane_40):
    got = exchanged(f"update.dpp.i32(i32 {OLD}, i32 %tid, i32 {control}, i32 15, i32 15, i1 false)")
    assert (got[:16], got[40]) == (first_row, lane_40)


def test_dpp_masks_and_bounds():
    got = exchanged(f"update.dpp.i32(i32 {OLD}, i32 %tid, i32 {0x111}, i32 2, i32 9, i1 true)")
    assert got == [OLD] * 16 + [0, 16, 17, 18] + [OLD] * 8 + [27, 28, 29, 30] + [OLD] * 32
    got = exchanged(f"update.dpp.i32(i32 {OLD}, i32 %tid, i32 {0x111}, i32 15, i32 15, i1 false)", "%is_odd")
    assert got == [0, OLD] * 32


def test_other_exchanges():
    assert exchanged("readfirstlane.i32(i32 %tid)", "%is_odd") == [0, 1] * 32
    assert exchanged("ds.bpermute(i32 8, i32 %tid)", "%is_odd") == [0] * 64
    assert exchanged("ds.bpermute(i32 268, i32 %tid)") == [3] * 64
    assert exchanged("ds.permute(i32 %tid, i32 %tid)") == [*range(3, 64, 4), *[0] * 48]
    assert exchanged(f"ds.swizzle(i32 %tid, i32 {5 << 10 | 31})") == [lane ^ 5 for lane in LANES]
    assert exchanged("mbcnt.hi(i32 -1, i32 1)") == [1] * 32 + list(range(1, 33))
    assert exchanged("writelane.i32(i32 77, i32 2, i32 %tid)") == [0, 1, 77, *range(3, 64)]
    crossed = exchanged(
        f"permlanex16.i32(i32 0, i32 %tid, i32 {0x21}, i32 15, i1 false, i1 false)", target="gfx1100", block=32
    )
    assert crossed[:9] + crossed[16:18] == [17, 18, 16, 16, 16, 16, 16, 16, 31, 1, 2]


def test_swaps_trade_the_upper_half_of_one_for_the_lower_half_of_the_other():
    body = "%r = call { i32, i32 } @llvm.amdgcn.permlane32.swap(i32 %a, i32 %b, i1 false, i1 false)"
    got = Evaluated(body, "{ i32, i32 }", ("i32", LANES), ("i32", range(100, 164)), target="gfx950").array(np.int32, 2)
    assert got.T.tolist() == [[*range(32), *range(100, 132)], [*range(32, 64), *range(132, 164)]]


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_transposing_reads(bits):
    count = 64 // bits
    elements = np.random.default_rng(bits).integers(1 << bits, size=(64, count))

    def packed(rows):
        return [sum(int(x) << bits * at for at, x in enumerate(row)) for row in rows]

    body = f"""%place = getelementptr i64, ptr addrspace(3) @lds, i32 %tid
        store i64 %a, ptr addrspace(3) %place
        %r = call <2 x i32> @llvm.amdgcn.ds.read.tr{bits}.b64.v2i32(ptr addrspace(3) %place)"""
    lds = "@lds = addrspace(3) global [64 x i64] undef"
    got = Evaluated(body, "<2 x i32>", ("i64", packed(elements)), before=lds, target="gfx950")
    assert got.integers == packed(elements.reshape(4, count, 16).transpose(0, 2, 1).reshape(64, count))


def multiplied(op, name, arguments, registers):
    types = {x: f"<{each.shape[1]} x i32>" for x, each in zip("abcde", registers, strict=False)}
    call = (
        f"%r = call {types['c']} @llvm.amdgcn.{name}({arguments.format(**{x: f'{t} %{x}' for x, t in types.items()})})"
    )
    wave = '"target-features"="+wavefrontsize64"' if op.lanes == 64 else ""
    return Evaluated(call, types["c"], *zip(types.values(), registers, strict=True), target=op.target, attributes=wave)


SCALED = "mfma.scale.f32.16x16x128.f8f6f4"


@pytest.mark.parametrize(
    ("target", "name", "arguments", "settings"),
    [
        ("gfx942", "mfma.f32.16x16x4f16", "{a}, {b}, {c}, i32 2, i32 1, i32 3", {"cbsz": 2, "abid": 1, "blgp": 3}),
        ("gfx942", "mfma.f64.16x16x4f64", "{a}, {b}, {c}, i32 0, i32 0, i32 5", {"neg": 5}),
        ("gfx942", "smfmac.f32.16x16x32.f16", "{a}, {b}, {c}, {d}, i32 0, i32 2", {"abid": 2}),
        (
            "gfx950",
            SCALED,
            "{a}, {b}, {c}, i32 4, i32 4, i32 1, {d}, i32 2, {e}",
            {"inputs": "e2m1", "opsel": 1, "opsel_hi": 2},
        ),
        ("gfx1100", "wmma.i32.16x16x16.iu8", "i1 true, {a}, i1 true, {b}, {c}, i1 false", {"inputs": "s8"}),
        ("gfx1100", "wmma.f32.16x16x16.f16", "{a}, {b}, {c}", {"lanes": 64}),
        ("gfx1201", "swmmac.f32.16x16x32.f16", "{a}, {b}, {c}, {d}", {}),
    ],
)
def test_a_matrix_intrinsic_is_the_catalogues_instruction(target, name, arguments, settings):
    op = emu.instruction(target, name, **settings)
    packed = {role: op.operands[role].pack(x) for role, x in random_matrices(np.random.default_rng(0), op).items()}
    got = multiplied(op, name, arguments, list(packed.values()))
    expected = op.execute(packed.pop("a"), packed.pop("b"), packed.pop("c"), **packed)
    assert np.array_equal(got.array(np.uint32, op.d.registers), expected)
    assert bool(got.run.caveats) == ("assumed" in op.evidence)


@pytest.mark.parametrize("lanes", [32, 64])
def test_rdna3_computes_each_half_wave_from_its_own_copy(lanes):
    name, rng = "wmma.f32.16x16x16.f16", np.random.default_rng(1)
    op, lenient = (emu.instruction("gfx1100", name, lanes=lanes, own_copies=each) for each in (False, True))
    wholes = [[op.operands[role].pack(x) for role, x in random_matrices(rng, op).items()] for _ in range(lanes // 16)]

    def mixed(waves):
        return np.concatenate([each[16 * at : 16 * at + 16] for at, each in enumerate(waves)])

    registers = [mixed(each) for each in zip(*wholes, strict=True)]
    expected = mixed([op.execute(*each) for each in wholes])
    with pytest.warns(emu.AssumedWarning, match="one report"):
        assert np.array_equal(lenient.execute(*registers), expected)
    got = multiplied(op, name, "{a}, {b}, {c}", registers)
    assert np.array_equal(got.array(np.uint32, op.d.registers), expected)
    assert got.run.evidence == "assumed"
    assert "different copies" in got.run.caveats[0]


def test_a_matrix_instruction_in_part_of_a_wave_is_a_warning():
    call = "mfma.f32.16x16x16f16(<4 x half> undef, <4 x half> undef, <4 x float> undef, i32 0, i32 0, i32 0)"
    run = launch(module(f"%r = call <4 x float> @llvm.amdgcn.{call}", ""), block=48)
    assert [each.kind for each in run.warnings] == ["early-exit"]
