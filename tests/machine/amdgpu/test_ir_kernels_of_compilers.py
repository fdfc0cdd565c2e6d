"""Triton's and clang's kernels, against `emu.gemm` and NumPy. None was run on an AMD GPU."""

import pytest
from kernel_cases import kernel_case, names
from recordings import OWN, path

from emu.workgroup import KernelError

KERNELS = OWN / "amdgpu-kernels.npz"


@pytest.mark.parametrize("name", names(KERNELS))
def test_a_kernel_gives_its_bits_or_its_planted_fault(name):
    kernel_case(KERNELS, name).assert_as_recorded()


def test_so_do_the_kernels_that_are_not_in_the_repository():
    file = path("kernels") / "amdgpu.npz"
    for name in sorted(set(names(file)) - set(names(KERNELS))):
        kernel_case(file, name).assert_as_recorded()


def test_a_plain_matmul_has_no_caveat_and_no_warning():
    run = kernel_case(KERNELS, "mm_f16.gfx1100").launch()
    assert (run.caveats, run.warnings, run.evidence) == ((), (), "documented")


def test_triton_fuses_unless_it_is_told_not_to():
    for fuse, wrong in ((None, 0), (False, 1)):
        case = kernel_case(KERNELS, "multiply_add_fused.gfx942")
        case.entry = case.entry | {"fuse": fuse}
        assert len(case.launch().caveats) == 1 - wrong
        assert len(case.wrong_buffers()) == wrong


@pytest.mark.parametrize(
    ("name", "removed", "kind"),
    [("mm_f16_async.gfx950", "wait.asyncmark", "pending"), ("mm_f16.gfx1201", "s.barrier.wait", "race")],
)
def test_a_missing_wait_is_found_at_the_line_of_the_source(name, removed, kind):
    case = kernel_case(KERNELS, name)
    case.text = "\n".join("" if removed in line else line for line in case.text.split("\n"))
    with pytest.raises(KernelError, match=r"kernels\.py:\d+ in matmul\n.*LLVM IR line \d+: ") as error:
        case.launch()
    assert kind in error.value.kinds
