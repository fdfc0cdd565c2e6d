"""Compilers' kernels, against what an H100 left in memory."""

import pytest
from kernel_cases import kernel_case, names
from recordings import OWN, path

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
