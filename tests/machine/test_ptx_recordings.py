"""Compilers' kernels, against what an H100 left in memory."""

import numpy as np
import pytest
from kernel_cases import kernel_case, names
from recordings import OWN, path

from emu import machine

KERNELS = OWN / "h100-kernels.npz"


@pytest.mark.parametrize("name", names(KERNELS))
def test_a_recorded_kernel_gives_its_bits_or_its_planted_fault(name):
    kernel_case(KERNELS, name).assert_as_recorded()


@pytest.mark.parametrize("file", ["ptx.npz", "ptx-probes.npz"])
def test_so_do_the_recordings_that_are_not_in_the_repository(file):
    file = path("kernels") / file
    for name in sorted(set(names(file)) - set(names(KERNELS))):
        kernel_case(file, name).assert_as_recorded()


def test_without_fusion_the_bits_are_those_of_an_assembler_told_not_to_fuse():
    case = kernel_case(KERNELS, "probe_contraction")
    case.entry = case.entry | {"fuse": False}
    case.launch()
    assert case.wrong_buffers("after_unfused") == [] != case.wrong_buffers()


def test_ending_without_a_wait_for_the_last_bulk_store_is_a_warning():
    case = kernel_case(KERNELS, "tma_copy3_f32")
    assert case.launch().warnings == ()
    case.text = case.text.replace("cp.async.bulk.wait_group.read \t0;", "")
    (warning,) = case.launch().warnings
    assert warning.kind == "pending" and "cp.async.bulk.tensor.3d.global" in str(warning)


@pytest.mark.parametrize(
    ("between", "is_fused"),
    [
        ("ld.global.f32 y, [at];", True),
        ("@p ld.global.f32 y, [at];", False),
        ("@!p st.global.f32 [at], x;", False),
        ("@p mov.f32 y, x;", True),
        ("mov.pred always, -1; @always ld.global.f32 y, [at];", True),
    ],
)
def test_a_guarded_access_keeps_a_product_from_fusing_as_it_does_in_ptxas(between, is_fused):
    text = f""".target sm_90
    .entry k(.param .u64 value) {{
        .reg .f32 x, y, square, result; .reg .u64 at; .reg .pred p, always;
        ld.param.u64 at, [value]; ld.global.f32 x, [at]; setp.gt.f32 p, x, 0.0;
        mul.f32 square, x, x; {between} sub.f32 result, square, 1.0;
        st.global.f32 [at], result;
    }}"""
    value = np.float32([1 + 2**-12])
    machine.load(text).launch(block=1, args=[value])
    assert value[0] == 2**-11 + (2**-24 if is_fused else 0)


@pytest.mark.parametrize("options", [{"ignore": ["race"]}, {"check": False}])
def test_of_lanes_that_store_to_one_shared_word_the_lowest_is_kept_as_on_an_h100(options):
    text = """.target sm_90
    .entry k(.param .u64 value) {
        .shared .u32 word; .reg .u32 x; .reg .u64 at;
        mov.u32 x, %laneid; add.u32 x, x, 5; st.shared.u32 [word], x; bar.sync 0;
        ld.param.u64 at, [value]; ld.shared.u32 x, [word]; st.global.u32 [at], x;
    }"""
    value = np.zeros(1, np.uint32)
    assert machine.load(text).launch(block=32, args=[value], **options).caveats
    assert value[0] == 5
