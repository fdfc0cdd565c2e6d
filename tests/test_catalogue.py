import dataclasses
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from paths import assert_same_bits, catalogue, execute_on, gaussian, random_matrices
from recordings import ROOT

import emu
from emu.values import to_float64


def float64_product(op, a, b, c, index=None, a_scale=None, b_scale=None):
    """The product, and the sum of its terms' magnitudes."""
    a, b, c = map(to_float64, (a if index is None else op.sparsity.expand(a, index), b, c))
    if a_scale is not None:
        a = a * np.repeat(to_float64(a_scale), op.k // a_scale.shape[-1], axis=-1)
        b = b * np.repeat(to_float64(b_scale), op.k // b_scale.shape[-2], axis=-2)
    return a @ b + c, np.abs(a) @ np.abs(b) + np.abs(c)


def is_only_wider(op):
    """Wide forms differ from each other only in N. The digests of the known answers still cover them all."""
    return op.opcode in ("wgmma", "tcgen05") and op.n not in (8, 16, 24, 256)


@pytest.mark.parametrize("target", emu.targets())
def test_every_instruction(target):
    rng = np.random.default_rng(0)
    for op in (op for op in catalogue() if op.target == target and not is_only_wider(op)):
        given = random_matrices(rng, op)
        d = op.mma(**given)
        assert_same_bits(emu.gemm(op, **given), d, op)
        if op.lanes:
            for name, matrix in given.items():
                assert_same_bits(op.operands[name].unpack(op.operands[name].pack(matrix)), matrix, (op, name))
            assert_same_bits(execute_on(op, given), op.d.pack(d), op)
        product, magnitude = float64_product(op, **given)
        bits = min(op.d.format.fraction_bits, 13) if op.d.format.is_float else 60
        near = np.abs(to_float64(d) - product) <= magnitude * 2.0**-bits * max(2, op.k**0.5)
        defective = [] if near.all() else emu.defects(op, **given).values()
        assert np.logical_or.reduce([near, *defective]).all(), op


def test_counts():
    counts = {"gfx908": 20, "gfx90a": 27, "gfx942": 46, "gfx950": 68, "gfx1100": 6, "gfx1201": 22}
    assert {target: len(emu.instructions(target)) for target in counts} == counts
    assert len(emu.instructions("gfx1201", lanes=64)) == 22
    assert len(emu.targets()) == 29


def mma_sync(shape, types):
    return f"mma.sync.aligned.{shape}.row.col.{types}"


DEFAULTS = {
    ("gfx908", "f16"): "v_mfma_f32_16x16x16f16",
    ("gfx908", "bf16"): "v_mfma_f32_16x16x8bf16",
    ("gfx908", "s8"): "v_mfma_i32_16x16x16i8",
    ("gfx908", "f32"): "v_mfma_f32_16x16x4f32",
    ("gfx90a", "f16"): "v_mfma_f32_16x16x16f16",
    ("gfx90a", "bf16"): "v_mfma_f32_16x16x16bf16_1k",
    ("gfx90a", "f64"): "v_mfma_f64_16x16x4f64",
    ("gfx942", "f16"): "v_mfma_f32_16x16x16_f16",
    ("gfx942", "bf16"): "v_mfma_f32_16x16x16_bf16",
    ("gfx942", "xf32"): "v_mfma_f32_16x16x8_xf32",
    ("gfx942", "s8"): "v_mfma_i32_16x16x32_i8",
    ("gfx942", "e4m3fnuz"): "v_mfma_f32_16x16x32_fp8_fp8",
    ("gfx942", "e5m2fnuz"): "v_mfma_f32_16x16x32_bf8_bf8",
    ("gfx950", "f16"): "v_mfma_f32_16x16x32_f16",
    ("gfx950", "s8"): "v_mfma_i32_16x16x64_i8",
    ("gfx950", "e4m3"): "v_mfma_f32_16x16x128_f8f6f4",
    ("gfx950", "e2m1"): "v_mfma_f32_16x16x128_f8f6f4",
    ("gfx1100", "f16"): "v_wmma_f32_16x16x16_f16",
    ("gfx1100", "s8"): "v_wmma_i32_16x16x16_iu8",
    ("gfx1201", "e4m3"): "v_wmma_f32_16x16x16_fp8_fp8",
    ("gfx1201", "s4"): "v_wmma_i32_16x16x32_iu4",
    ("sm_70", "f16"): mma_sync("m8n8k4", "f32.f16.f16.f32"),
    ("sm_75", "f16"): mma_sync("m16n8k8", "f32.f16.f16.f32"),
    ("sm_75", "s8"): mma_sync("m8n8k16", "s32.s8.s8.s32"),
    ("sm_80", "tf32"): mma_sync("m16n8k8", "f32.tf32.tf32.f32"),
    ("sm_80", "f64"): mma_sync("m8n8k4", "f64.f64.f64.f64"),
    ("sm_86", "bf16"): mma_sync("m16n8k16", "f32.bf16.bf16.f32"),
    ("sm_89", "e4m3"): mma_sync("m16n8k32", "f32.e4m3.e4m3.f32"),
    ("sm_90", "f16"): mma_sync("m16n8k16", "f32.f16.f16.f32"),
    ("sm_90", "s8"): mma_sync("m16n8k32", "s32.s8.s8.s32"),
    ("sm_90", "f64"): mma_sync("m16n8k16", "f64.f64.f64.f64"),
    ("sm_90", "e4m3"): "wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3",
    ("sm_100", "f16"): mma_sync("m16n8k16", "f32.f16.f16.f32"),
    ("sm_100", "e5m2"): "tcgen05.mma.m64n8k32.f32.e5m2.e5m2",
    ("sm_120", "e4m3"): mma_sync("m16n8k32", "f32.e4m3.e4m3.f32"),
    ("sm_120", "e2m1"): mma_sync("m16n8k32", "kind::f8f6f4.f32.e2m1.e2m1.f32"),
    ("sm_120", "mxfp8"): mma_sync("m16n8k32", "kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0"),
    ("sm_120", "mxfp4"): mma_sync("m16n8k64", "kind::mxf4.block_scale.scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0"),
    ("sm_121", "nvfp4"): mma_sync("m16n8k64", "kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3"),
    ("sm_100", "s8"): mma_sync("m16n8k32", "s32.s8.s8.s32"),
    ("sm_100", "nvfp4"): "tcgen05.mma.m128n8k64.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.ue4m3",
    ("gfx950", "mxfp8"): "v_mfma_scale_f32_16x16x128_f8f6f4",
    ("gfx950", "mxfp4"): "v_mfma_scale_f32_16x16x128_f8f6f4",
    ("vortex-simx", "f16"): "wmma_fp16_fp32",
    ("vortex-tfr", "e4m3"): "wmma_fp8_fp32",
    ("vortex-tfr", "nvfp4"): "wmma_nvfp4_fp32",
    ("vortex-hmma844", "f16"): "hmma_844_f16_f32",
}


def test_defaults_never_change():
    assert {key: emu.instruction(key[0], inputs=key[1]).name for key in DEFAULTS} == DEFAULTS
    lanes = {target: emu.instruction(target, inputs="f16").lanes for target in ("gfx1100", "vortex-tfr", "hmma844")}
    assert lanes == {"gfx1100": 32, "vortex-tfr": 4, "hmma844": 8}


@pytest.mark.parametrize(
    ("typed", "target"),
    [
        ("MI300X", "gfx942"),
        ("cdna3", "gfx942"),
        ("gfx942:sramecc+:xnack-", "gfx942"),
        ("H100", "sm_90"),
        ("SM90", "sm_90"),
        ("sm_90a", "sm_90"),
        ("NVIDIA A100", "sm_80"),
        ("AMD Instinct MI250X", "gfx90a"),
        (" Vortex_TFR", "vortex-tfr"),
    ],
)
def test_targets_as_people_type_them(typed, target):
    assert emu.instruction(typed, inputs="FP16") == emu.instruction(target, inputs="f16")


def test_instructions_and_formats_as_people_type_them():
    op = emu.instruction("gfx942", "v_mfma_f32_16x16x16_f16")
    for name in (
        "__builtin_amdgcn_mfma_f32_16x16x16f16",
        "V_MFMA_F32_16X16X16_F16",
        "llvm.amdgcn.mfma.f32.16x16x16f16",
    ):
        assert emu.instruction("gfx942", name) == op
    assert emu.instruction("sm_90", "mma.m16n8k16.f32.f16.f16.f32") == emu.instruction("sm_90", inputs=np.float16)
    assert [emu.instruction(target, inputs="fp8").a.format.name for target in ("gfx942", "gfx950")] == [
        "e4m3fnuz",
        "e4m3",
    ]
    assert emu.instruction("gfx1100", "v_wmma_i32_16x16x16_iu8").a.format.name == "u8"
    assert emu.instruction("gfx1100", "v_wmma_i32_16x16x16_iu8", neg=1) == emu.instruction(
        "rdna3", inputs=("int8", "uint8")
    )
    assert emu.instruction("gfx950", "v_mfma_f32_32x32x64_f8f6f4", cbsz=2, blgp=4).b.format.name == "e2m1"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("vortex",), {"inputs": "f16"}, "leaves the bits open. Say vortex-simx, vortex-tfr"),
        (("blackwell",), {"inputs": "f16"}, "leaves the bits open. Say sm_100, sm_103, sm_110, sm_120 or sm_121"),
        (("gfx9420",), {"inputs": "f16"}, "Did you mean 'gfx942'"),
        (("gfx942", "v_mfma_f32_16x16x16_f61"), {}, "Did you mean 'v_mfma_f32_16x16x16_f16'"),
        (("gfx942", "v_mfma_i32_16x16x16i8"), {}, "It exists on gfx908 and gfx90a"),
        (("gfx942",), {"inputs": "e4m3"}, "no instruction with e4m3 inputs .* e4m3fnuz"),
        (("gfx942",), {"inputs": "f17"}, "Unknown format 'f17'"),
        (("gfx942",), {}, "Name an instruction, or give its inputs"),
        (("gfx1201",), {"inputs": "f16", "lanes": 16}, "a wave on gfx1201 has 32 or 64 lanes"),
        (("sm_80",), {"inputs": "e4m3"}, "no instruction with e4m3 inputs"),
        (("sm_90",), {"inputs": "nvfp4"}, "On sm_90, wavemu models no instruction with e2m1 inputs"),
        (("sm_100",), {"inputs": "nvfp4", "sparse": True}, "On sm_100, wavemu models no .* none of them sparse"),
        (("sm_120",), {"inputs": ("nvfp4", "mxfp4")}, "ue4m3 and e8m0 scales, but A and B must share"),
        (("sm_120",), {"inputs": "nvfp4", "byte_id_a": 2}, "byte_id_a is 2, but .* takes 0"),
        (("sm_80",), {"inputs": "b1"}, "wavemu does not model the 1-bit"),
        (("sm_80", mma_sync("m8n8k128", "s32.b1.b1.s32.xor.popc")), {}, "wavemu does not model the 1-bit"),
        (("gfx1250",), {"inputs": "f16"}, "wavemu does not model gfx1250"),
        (("vortex-tfr",), {"inputs": "f16", "accumulator": "f16"}, "always returns f32.*SimX"),
        (("gfx942",), {"inputs": "f16", "cbzs": 1}, "Unknown option 'cbzs'. Did you mean 'cbsz'"),
        (("gfx1100",), {"inputs": "s8", "neg": 1}, "neg=1 chooses the input formats"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(emu.Error, match=message):
        emu.instruction(*arguments, **options)


def test_a_changed_part_loses_its_grade():
    op = emu.instruction("sm_90", inputs="f16")
    assert op.evidence == ("recorded", "recorded")
    narrower = dataclasses.replace(op, arithmetic=dataclasses.replace(op.arithmetic, fraction_bits=24))
    assert narrower.evidence == ("recorded", "custom")
    remapped = dataclasses.replace(op, a=dataclasses.replace(op.a, layout=emu.Layout(op.a.layout.table[::-1])))
    assert remapped.evidence == ("custom", "recorded")


def test_a_subclass_runs_its_own_step():
    op = emu.instruction("sm_90", inputs="f16")

    class AlwaysOne(type(op.arithmetic)):
        def step(self, a_bits, b_bits, c_bits):
            return 0x3F800000

    unit, zeros = AlwaysOne(a="f16", b="f16", depth=16, fraction_bits=25), np.zeros(16, np.float16)
    assert dataclasses.replace(op, arithmetic=unit).dot(zeros, zeros) == 1


def test_computing_with_an_assumed_part_warns():
    ones = np.ones((16, 4), np.float32)
    with pytest.warns(emu.AssumedWarning, match="taken to be as on CDNA3"):
        emu.gemm(emu.instruction("gfx950", inputs="f32"), ones, ones.T)
    with warnings.catch_warnings(action="error"):
        emu.gemm(emu.instruction("gfx942", inputs="f32"), ones, ones.T)


def test_instructions_survive_pickling():
    rng = np.random.default_rng(1)
    for op in (
        emu.instruction("gfx942", inputs="f16", sparse=True),
        emu.instruction("vortex-tfr", inputs="mxfp8", sparse=True),
    ):
        given, twin = random_matrices(rng, op), pickle.loads(pickle.dumps(op))
        assert (twin, twin.evidence.arithmetic.source) == (op, op.evidence.arithmetic.source)
        assert_same_bits(twin.mma(**given), op.mma(**given))


def test_batches_broadcast_and_strides_never_matter():
    op, rng = emu.instruction("gfx942", inputs="f16"), np.random.default_rng(2)
    a, b, c = gaussian(rng, "f16", (600, 1, 16, 16)), gaussian(rng, "f16", (2, 16, 16)), gaussian(rng, "f32", (16, 16))
    d = op.mma(a.astype(">f2"), np.asfortranarray(b), c)
    assert_same_bits(d[77, 1], op.mma(a[77, 0], b[1], c))
    assert_same_bits(op.execute(op.a.pack(a), op.b.pack(b), op.c.pack(c)), op.d.pack(d))
    assert_same_bits(op.dot(a[:, :, 3], b[:, :, 5], c[3, 5]), d[:, :, 3, 5])
    assert op.mma(a[:0], b, c).shape == (0, 2, 16, 16)


def test_listing_and_looking_up_import_no_numba():
    script = """
import sys, emu, golden.cli
[op.evidence for target in emu.targets() for op in emu.instructions(target)]
emu.instruction("gfx90a", "v_mfma_f32_4x4x4f16", cbsz=2, abid=1).a.layout.table
for words in (["--help"], ["list"], ["list", "H100"], ["layout", "gfx942", "f16", "A"]):
    golden.cli.application(words)(words, standalone_mode=False)
sys.exit(", ".join({"numba", "matplotlib", "torch", "distributed"} & sys.modules.keys()) or None)
"""
    ran = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
