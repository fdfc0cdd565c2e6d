"""wavemu launch on HIP, with a clang and no ROCm."""

import os
import shlex
import shutil
from pathlib import Path

import commands
import numpy as np
import pytest
from recordings import ROOT

import emu

HAS_CLANG = shutil.which(os.environ.get("WAVEMU_CLANG", "clang"))
needs_clang = pytest.mark.skipif(not HAS_CLANG and not os.environ.get("CI"), reason="no clang, nor WAVEMU_CLANG")
GEMM = "a.npy b.npy out=d.npy:shape=64x64,format=f32 64 48"
A, B = (
    np.random.default_rng(seed).standard_normal(shape).astype(np.float16)
    for seed, shape in enumerate([(64, 48), (48, 64)])
)
SUM = r"""#include <hip/hip_runtime.h>
template <class T, int SCALE> __global__ void sum(const T *x, T *total) {
    T value = x[blockIdx.x * blockDim.x + threadIdx.x];
    assert(value >= 0);
    for (int distance = warpSize / 2; distance; distance /= 2) value += __shfl_down(value, distance);
    if (threadIdx.x % warpSize == 0) atomicAdd(total, SCALE * value);
    if (blockIdx.x + threadIdx.x == 0) printf("%s of %u, %.1f\n", "first", gridDim.x, sqrt(6.25f));
}
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in ROOT.glob("examples/*.hip"):
        shutil.copy(example, ".")
    Path("sum.hip").write_text(SUM)
    np.save("a.npy", A)
    np.save("b.npy", B)


def launch(line):
    return commands.wavemu("launch", *shlex.split(line))


@needs_clang
@pytest.mark.parametrize(
    ("target", "line"),
    [
        ("gfx942", "mfma_gemm.hip --grid 2,2 --block 256"),
        ("gfx950", "mfma_gemm.hip --grid 2,2 --block 256 -X -O0"),
        ("gfx1100", "wmma_gemm.hip --grid 4,4 --block 32"),
        ("gfx1201", "wmma_gemm.hip --grid 4,4 --block 32"),
    ],
)
def test_the_examples_give_the_bits_of_gemm(target, line):
    ran = launch(f"{target} {line} {GEMM} --json")
    assert (ran.status, ran.json["caveats"], ran.json["warnings"]) == (0, [], []), ran
    op = emu.instruction(target, "v_mfma_f32_16x16x16_f16" if "mfma" in line else "v_wmma_f32_16x16x16_f16")
    assert np.array_equal(np.load("d.npy"), emu.gemm(op, A, B))


@needs_clang
def test_a_forgotten_barrier_is_shown_at_both_lines_of_the_source():
    ran = launch(f"MI300X mfma_gemm.hip --grid 2,2 --block 256 {GEMM} -DFORGET_BARRIER")
    assert ran.status == 1
    for shown in (
        "race",
        "store at mfma_gemm.hip:19 in gemm",
        "load at mfma_gemm.hip:23 in gemm",
        "const Halves a_part =",
    ):
        assert shown in ran.out


@needs_clang
def test_templates_shuffles_atomics_printf_and_assert():
    line = "gfx1201 sum.hip --entry 'sum<int, 3>' --grid 2 --block 64 x.npy inout=total.npy"
    np.save("x.npy", np.arange(128, dtype=np.int32))
    np.save("total.npy", np.zeros(1, np.int32))
    assert launch(line).out.startswith("first of 2, 2.5\nran sum on gfx1201")
    assert np.load("total.npy") == 3 * sum(range(128))
    np.save("x.npy", np.arange(128, dtype=np.int32) - 1)
    assert "The assertion `value >= 0` fails" in launch(line).out
    assert "or only templates" in launch("gfx1201 sum.hip --block 64").err


def test_with_no_compiler_it_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PATH", ".")
    monkeypatch.delenv("WAVEMU_CLANG", raising=False)
    ran = launch(f"MI300X mfma_gemm.hip --block 256 {GEMM}")
    assert ran.status == 2
    assert "Install clang 20 or later" in " ".join(ran.err.split())
