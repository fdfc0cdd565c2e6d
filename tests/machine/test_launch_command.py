"""wavemu launch, from CUDA C++ and from PTX."""

import shlex
from importlib import metadata
from pathlib import Path
from unittest import mock

import commands
import numpy as np
import pytest

import emu
import golden

REVERSE = """#include <stdio.h>
#include <stdint.h>
__device__ float offset;
__global__ void reverse(const float *a, float *d, int factor) {
    __shared__ float tile[64 * STRIDE];
    uint32_t i = threadIdx.x;
    tile[i * STRIDE] = a[i];
    SYNC;
    d[i] = tile[(63 - i) * STRIDE] * factor + offset;
    if (i == 0) printf("factor %d\\n", factor);
}
"""
COPY = """.version 8.0
.target sm_90
.address_size 64
.entry copy(.param .u64 a, .param .u64 d) {
    .reg .b64 %from, %to, %i; .reg .b32 %x;
    ld.param.u64 %from, [a]; ld.param.u64 %to, [d];
    mov.u32 %x, %tid.x; cvt.u64.u32 %i, %x;
    add.u64 %from, %from, %i; add.u64 %to, %to, %i;
    ld.global.u8 %x, [%from];
    st.global.u8 [%to], %x;
}
"""
A = np.arange(64, dtype=np.float32)
OUT = "out=d.npy:shape=64,format=f32"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("reverse.cu").write_text(REVERSE)
    Path("copy.ptx").write_text(COPY)
    np.save("a.npy", A)


def launch(line):
    return commands.wavemu("launch", *shlex.split(line))


def test_cuda_runs_with_files_numbers_symbols_and_macros():
    ran = launch(
        f"H100 reverse.cu --block 64 a.npy {OUT} -2 -DSTRIDE=2 -D 'SYNC=__syncthreads()' --bank-conflicts "
        "--symbol offset=0.5:format=f32"
    )
    assert (np.load("d.npy") == A[::-1] * -2 + 0.5).all()
    assert ran.out.startswith("factor -2\nran reverse on sm_90, with no fault (evidence: recorded)\n")
    assert "bank conflicts: reverse.cu:7 in reverse, " in ran.out and ran.out.endswith("wrote d.npy: 64 f32\n")


def test_a_fault_names_the_source_exits_1_and_leaves_the_old_file():
    Path("d.npy").write_text("old")
    line = f"A100 reverse.cu --block 64 a.npy {OUT} 1 -DSTRIDE=1 -DSYNC="
    ran = launch(line)
    assert ran.status == 1 and Path("d.npy").read_text() == "old"
    assert "store at reverse.cu:7 in reverse\n        tile[i * STRIDE] = a[i];\n" in ran.out
    ignored = launch(f"{line} --ignore race,uninitialized --json")
    assert ignored.json["ok"] and "A fault of the kind race was ignored." in ignored.json["caveats"]
    assert ignored.json["written"] == [{"path": "d.npy", "shape": [64], "format": "f32"}]


def test_a_template_with_nvidias_headers_gives_the_bits_of_gemm():
    Path("tile.cu").write_text("""
        #include <cuda_bf16.h>
        #include <mma.h>
        using namespace nvcuda::wmma;
        namespace my { template <class T> __global__ void tile(const T *a, const T *b, float *d, T start) {
            fragment<matrix_a, 16, 16, 16, T, row_major> x; fragment<matrix_b, 16, 16, 16, T, row_major> y;
            fragment<accumulator, 16, 16, 16, float> z;
            load_matrix_sync(x, a, 16); load_matrix_sync(y, b, 16); fill_fragment(z, float(start));
            mma_sync(z, x, y, z); store_matrix_sync(d, z, 16, mem_row_major);
        } }""")
    a, b = emu.cast(np.random.default_rng(0).standard_normal((2, 16, 16)), "bf16")
    np.save("a.npy", a)  # which loses the format
    golden.write("b.safetensors", b.T)
    words = "a.npy b.safetensors:transposed out=d.npz:shape=16x16,format=f32 0.5:format=bf16"
    assert launch(f"H100 tile.cu --entry 'my::tile<nv_bfloat16>' --block 32 {words}").status == 0
    expected = emu.gemm(emu.instruction("H100", inputs="bf16"), a, b, np.full((16, 16), 0.5, np.float32))
    assert (golden.read("d.npz") == expected).all()


@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors", "bin", "hex", "csv"])
def test_every_form_is_read_and_written_back(suffix):
    golden.write(f"a.{suffix}", A)
    golden.write(f"d.{suffix}", -A)
    assert launch(f"H100 copy.ptx --block 128 a.{suffix}:format=f32 inout=d.{suffix}:format=f32").status == 0
    assert golden.read(f"d.{suffix}", "f32").ravel().tolist() == [*A[:32], *-A[32:]]


def test_the_kernel_sees_rows_in_order_and_narrow_elements_packed():
    np.save("f.npy", np.asfortranarray(A.reshape(8, 8)))
    assert launch(f"H100 copy.ptx --block 256 f.npy {OUT}").status == 0
    assert (np.load("d.npy") == A).all()
    golden.write("n.npz", emu.cast([1, 2, 3, 4], "u4"))
    launch("H100 copy.ptx --block 2 n.npz out=d.npy:shape=2,format=u16,fill=7")
    assert np.load("d.npy").tolist() == [0x4321, 7]
    launch("H100 copy.ptx --block 2 d.npy out=n.npz:shape=2x2,format=u4")
    assert golden.read("n.npz").astype(int).tolist() == [[1, 2], [3, 4]]


def test_reports_name_the_files():
    (fault,) = launch("H100 copy.ptx --block 257 a.npy out=d.npy:shape=65,format=f32,fill=0 --json").json["faults"]
    assert (fault["kind"], fault["memory"], fault["address"]) == ("out-of-bounds", "a.npy", 64)
    assert fault["events"][0]["lines"] == [{"file": "PTX", "number": 9, "function": "ld.global.u8 %x, [%from];"}]
    assert "32 of the 64 elements of d.npy are never written" in launch(f"H100 copy.ptx --block 128 a.npy {OUT}").out
    np.save("z.npy", np.zeros(8))
    notes = launch("H100 copy.ptx --block 8 a.npy z.npy").err
    assert "z.npy holds f64" in notes and "changed the array from z.npy" in notes and not np.load("z.npy").any()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"copy.ptx a.npy {OUT}", "so give --block: the threads"),
        ("copy.ptx --block 1 a.npy", "copy takes 2 arguments (u64, u64), but was given 1."),
        ("copy.ptx --block 2000 a.npy null", "the x of --block is 2000"),
        ("copy.ptx --block 1 --grid four a.npy null", "--grid is 'four'"),
        ("copy.ptx --block 1 --shared 999999 a.npy null", "999,999 bytes of shared memory"),
        ("copy.ptx --block 1 --max-steps 0 a.npy null", "--max-steps is 0"),
        ("copy.ptx --block 1 --ignore races a.npy null", "Did you mean 'race'?"),
        ("copy.ptx --block 1 --entry other a.npy null", "Give --entry: copy."),
        ("copy.ptx --block 1 --symbol x=3 a.npy null", "--symbol is 'x=3'"),
        ("copy.ptx --block 1 -DX a.npy null", "takes no compiler option"),
        ("copy.ptx --blocks 1 a.npy null", "There is no option --blocks."),
        ("copy.ptx --block 1 a.npy 0.5", "argument 2 is 0.5, which does not fit d"),
        ("copy.ptx --block 1 a.npy out=d.npy", "needs a shape and a format"),
        ("copy.ptx --block 1 a.npy output=d.npy", "Did you mean 'out'"),
        ("copy.ptx --block 1 a.npy out=d.npy:shape=99999x99999,format=f32", "past the limit"),
        ("copy.ptx --block 1 a.npy out=d.npy:shape=1,format=u8,fill=256", "256 does not fit uint8"),
        ("copy.ptx --block 1 a.npy out=no/d.npy:shape=1,format=u8", "there is no folder no"),
        ("copy.ptx --block 1 a.npy out=./a.npy:shape=1,format=u8", "is also given for something else"),
        ("copy.ptx --block 1 a.npy inout=two.npz:x", "its other arrays would be lost"),
        ("copy.ptx --block 1 null inout=a.npy:transposed", "not stored in plain row-major order"),
        ("copy.ptx --block 1 few.csv null", "as in few.csv:format=f32"),
        ("copy.ptx --block 1 few.csv:format=f32 null", "take the nearest with --round"),
        ("a.npy --block 1", "the suffix says what language"),
        ("none.cu --block 1", "none.cu cannot be read"),
        ("reverse.cu --block 1", 'reverse.cu(5): error: identifier "STRIDE" is undefined'),
        ("host.cu --block 1", "Put host code and its headers inside #ifndef __CUDACC_RTC__"),
        ("template.cu --block 1", "--entry 'gemm<float, 64>'"),
    ],
)
def test_bad_input_is_refused_in_the_commands_own_words(line, message):
    np.savez("two.npz", x=A, y=A)
    Path("few.csv").write_text("0.123,0.457\n0.311,0.902\n")
    Path("host.cu").write_text("__global__ void k() {}\nint main() { return 0; }")
    Path("template.cu").write_text("template <int N> __global__ void k() {}")
    ran = launch(f"H100 {line}")
    assert (ran.status, ran.out) == (2, "") and message in ran.err


def test_cuda_needs_an_nvidia_target_and_the_extra():
    assert "cannot run on gfx942" in launch("MI300X reverse.cu").err
    with mock.patch.object(metadata, "distribution", side_effect=metadata.PackageNotFoundError):
        assert "pip install '.[nvrtc]'" in launch("H100 reverse.cu").err
