"""GPUs and instructions under the names that drivers and compilers print."""

import re

import pytest

import emu
from emu.catalog import get_target
from golden.probe.toolchains import architecture_of

PRINTED = {
    "sm_70": "Tesla V100-SXM2-16GB, Tesla V100S-PCIE-32GB, NVIDIA TITAN V, Quadro GV100, GRID V100D-32Q",
    "sm_75": "Tesla T4, NVIDIA T4G, NVIDIA GeForce RTX 2080 Ti, GeForce RTX 2070 SUPER, Quadro RTX 6000, TITAN RTX",
    "sm_80": "NVIDIA A100-SXM4-80GB, NVIDIA A100 80GB PCIe MIG 1g.10gb, NVIDIA A800-SXM4-80GB, NVIDIA A30",
    "sm_86": "RTX A6000, NVIDIA RTX A2000 12GB, NVIDIA A10G, NVIDIA A16, GeForce RTX 3050 Ti Laptop GPU, RTX 2050",
    "sm_87": "Orin (nvgpu), NVIDIA Jetson AGX Orin Developer Kit, Jetson Orin Nano",
    "sm_89": "NVIDIA RTX 6000 Ada Generation, NVIDIA RTX 4000 SFF Ada Generation, NVIDIA L20, NVIDIA L40S, "
    "NVIDIA GeForce RTX 4070 Ti SUPER, NVIDIA GeForce RTX 4090 D, NVIDIA RTX 5000 Ada Generation Laptop GPU",
    "sm_90": "NVIDIA H100 80GB HBM3, NVIDIA H100 NVL, H20, NVIDIA H20-3e, NVIDIA GH200 144G HBM3e, "
    "GPU 0: NVIDIA H200 (UUID: GPU-0-a100-b200)",
    "sm_100": "NVIDIA B200, NVIDIA GB200",
    "sm_103": "NVIDIA B300 SXM6 AC, NVIDIA GB300",
    "sm_110": "NVIDIA Thor",
    "sm_120": "NVIDIA GeForce RTX 5060 Ti, NVIDIA GeForce RTX 5090 D, NVIDIA RTX PRO 6000 Blackwell Server Edition",
    "sm_121": "NVIDIA GB10",
    "gfx908": "AMD Instinct MI100, gfx908:sramecc+:xnack-",
    "gfx90a": "AMD Instinct MI250X / MI250, AMD Instinct MI210",
    "gfx942": "AMD Instinct MI300X VF, AMD Instinct MI300A Accelerator, amdgcn-amd-amdhsa--gfx942:sramecc+:xnack-",
    "gfx950": "AMD Instinct MI355X, AMD Instinct MI350 OAM",
    "gfx1100": "Radeon RX 7900 GRE, AMD Radeon RX 7600M XT, AMD Radeon PRO W7900 Dual Slot, AMD Radeon(TM) 780M, "
    "AMD RYZEN AI MAX+ 395 w/ Radeon 8060S, AMD Radeon 890M Graphics",
    "gfx1201": "AMD Radeon AI PRO R9700, AMD Radeon RX 9060 XT, AMD Radeon RX 9070 GRE",
}


@pytest.mark.parametrize("target", PRINTED)
def test_a_product_names_its_target(target):
    for name in PRINTED[target].split(", "):
        assert get_target(name).name == get_target(name.lower()).name == target, name


@pytest.mark.parametrize(
    "name",
    [
        *("RTX 6000", "GeForce GTX 1660 Ti", "Tesla P100-PCIE-16GB", "NVIDIA T400", "A200", "sm_72", "kepler"),
        *("gfx1030", "gfx1010", "gfx90c", "gfx906", "MI50", "Radeon RX 6900 XT", "AMD Radeon Graphics"),
        *("Intel Arc Pro A40", "AMD A10-7850K", "A100 H100", "rtx6090"),
    ],
)
def test_no_other_generation_is_taken_or_suggested(name):
    with pytest.raises(emu.Error) as refusal:
        get_target(name)
    assert "Did you mean" not in str(refusal.value)


@pytest.mark.parametrize(("typed", "meant"), [("gxf942", "gfx942"), ("hoper", "hopper"), ("vortex-trf", "vortex-tfr")])
def test_a_slip_in_the_letters_is_mended(typed, meant):
    with pytest.raises(emu.Error, match=f"Did you mean '{meant}'"):
        get_target(typed)


def test_a_probe_is_built_for_the_products_own_chip():
    names = ("AMD Radeon RX 7800 XT", "RX 7700S", "RX 9060 XT", "MI300X", "gfx1151:xnack-", "RTX A6000")
    assert [*map(architecture_of, names)] == ["gfx1101", "gfx1102", "gfx1200", "gfx942", "gfx1151", "sm_86"]


@pytest.mark.parametrize(
    ("target", "name", "meant", "options"),
    [
        ("gfx1100", "wmma.f32.16x16x16.f16.v8f32.v16f16", "v_wmma_f32_16x16x16_f16", {}),
        ("gfx1100", "wmma.f32.16x16x16.f16.v4f32.v16f16", "v_wmma_f32_16x16x16_f16", {"lanes": 64}),
        ("gfx1100", "wmma.f16.16x16x16.f16.tied.v16f16.v16f16", "v_wmma_f16_16x16x16_f16", {}),
        ("gfx1201", "wmma.i32.16x16x16.iu8.v4i32.i32", "v_wmma_i32_16x16x16_iu8", {"lanes": 64}),
        ("gfx1201", "swmmac.f32.16x16x32.bf16.v8f32.v8i16.v16i16.i16", "v_swmmac_f32_16x16x32_bf16", {}),
        ("gfx942", "mfma.f32.16x16x16bf16.1k", "v_mfma_f32_16x16x16_bf16", {}),
        ("gfx950", "mfma.scale.f32.16x16x128.f8f6f4.v4i32.v8i32", None, {"inputs": ("e2m1", "e4m3"), "scales": "e8m0"}),
    ],
)
def test_amds_intrinsics_with_their_types(target, name, meant, options):
    assert emu.instruction(target, f"@llvm.amdgcn.{name}") == emu.instruction(target, meant, **options)


@pytest.mark.parametrize(
    ("name", "ptx"),
    [
        ("m16n8k16.row.col.f32.f32", "m16n8k16.f32.f16.f16.f32"),
        ("m16n8k8.row.col.tf32", "m16n8k8.f32.tf32.tf32.f32"),
        ("m8n8k4.row.col.f64", "m8n8k4.f64.f64.f64.f64.rn"),
        ("m16n8k32.row.col.satfinite.u8", "m16n8k32.s32.u8.u8.s32.satfinite"),
        ("m16n8k32.row.col.s8.u8", "m16n8k32.s32.s8.u8.s32"),
        ("sp.ordered.metadata.m16n8k32.row.col.bf16", "sp::ordered_metadata.m16n8k32.f32.bf16.bf16.f32"),
        ("m16n8k32.row.col.kind.f8f6f4.f32.e2m1.e3m2.f32", "kind::f8f6f4.m16n8k32.f32.e2m1.e3m2.f32"),
        (
            "block.scale.m16n8k64.row.col.mxf4nvf4.scale.4x.f32.e2m1.e2m1.f32.ue4m3",
            "kind::mxf4nvf4.block_scale.scale_vec::4X.m16n8k64.f32.e2m1.e2m1.f32.ue4m3",
        ),
    ],
)
def test_nvidias_intrinsics_are_their_ptx(name, ptx):
    ptx = re.sub(r"(m\d+n\d+k\d+)", r"sync.aligned.\1.row.col", ptx)
    assert emu.instruction("sm_120", f"@llvm.nvvm.mma.{name}") == emu.instruction("sm_120", f'"mma.{ptx} "')


def test_a_suffix_that_changes_the_bits_is_never_dropped():
    for target, name, lanes in [
        ("sm_80", "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64.rz", None),
        ("gfx1100", "llvm.amdgcn.wmma.f32.16x16x16.f16.v4f32.v16f16", 32),
    ]:
        with pytest.raises(emu.Error, match="no instruction"):
            emu.instruction(target, name, lanes=lanes)
