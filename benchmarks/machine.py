"""Triton's matmul on the machine, beside `emu.gemm`, on one thread; loading it; and the interpreter's compilation."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

from timing import gaussian_operands, interleaved

# isort: split
import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import emu
from emu import machine

SIZE, TILE, DEPTH = 1024, 128, 64
TARGETS = {
    "H100": (GPUTarget("cuda", 90, 32), "ptx"),
    "A100": (GPUTarget("cuda", 80, 32), "ptx"),
    "MI300X": (GPUTarget("hip", "gfx942", 64), "llir"),
}


@triton.jit
def matmul(a, b, d, size, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    ks = tl.arange(0, DEPTH)
    a_tile = a + rows[:, None] * size + ks[None, :]
    b_tile = b + ks[:, None] * size + columns[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for _ in range(0, size, DEPTH):
        total = tl.dot(tl.load(a_tile), tl.load(b_tile), total)
        a_tile += DEPTH
        b_tile += DEPTH * size
    tl.store(d + rows[:, None] * size + columns[None, :], total)


def compiled(target):
    """The kernel, and the seconds that Triton took with nothing cached."""
    types = {"a": "*fp16", "b": "*fp16", "d": "*fp32", "size": "i32", "TILE": "constexpr", "DEPTH": "constexpr"}
    aligned = {(at,): [["tt.divisibility", 16]] for at in range(4)}
    source = triton.compiler.ASTSource(matmul, types, {"TILE": TILE, "DEPTH": DEPTH}, aligned)
    for _ in range(2):  # the first pays for Triton's own start
        with tempfile.TemporaryDirectory() as triton.knobs.cache.dir:
            start = time.perf_counter()
            kernel = triton.compile(source, target=target)
    return kernel, time.perf_counter() - start


def against_gemm(name):
    target, language = TARGETS[name]
    kernel, compiling = compiled(target)
    load = partial(machine.load, kernel.asm[language], target=name)
    (loading,) = interleaved(load)
    op = emu.instruction(name, inputs="f16")
    operands, d = gaussian_operands(op, SIZE, SIZE, SIZE), np.zeros((SIZE, SIZE), np.float32)
    launch = partial(
        load().launch,
        grid=(SIZE // TILE, SIZE // TILE),
        block=kernel.metadata.num_warps * target.warp_size,
        args=[operands["a"], operands["b"], d, SIZE, None, None],
        shared=kernel.metadata.shared,
    )
    gemm, unchecked, checked = interleaved(partial(emu.gemm, op, **operands), partial(launch, check=False), launch)
    assert np.array_equal(d, emu.gemm(op, **operands))
    print(f"{name}: {unchecked / gemm:.1f}x emu.gemm unchecked and {checked / gemm:.1f}x checked ({checked:.2f} s)")
    print(f"{name}: loading takes {loading / compiling:.2f} of Triton's compilation")
    emu.set_threads(None)
    (threaded,) = interleaved(launch)
    print(f"{name}: {emu.get_threads()} threads are {checked / threaded:.2f}x as fast")
    emu.set_threads(1)


def cold_seconds(code):
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)
        return time.perf_counter() - start


def compilation():
    empty = ".target sm_90\\n.entry empty() { ret; }"
    interpreter = cold_seconds(f"import emu; emu.machine.load('{empty}').launch(block=1)")
    check = cold_seconds(
        "import emu, golden, numpy as np; a = np.ones((64, 64), 'f2');"
        "golden.check(emu.instruction('H100', inputs='f16'), a, a, np.full((64, 64), 64, 'f4'))"
    )
    print(f"compiling the interpreter takes {interpreter:.0f} s, {interpreter / check:.1f}x a cold check")


if __name__ == "__main__":
    emu.set_threads(1)
    for name in sys.argv[1:] or TARGETS:
        against_gemm(name)
    if not sys.argv[1:]:
        compilation()
