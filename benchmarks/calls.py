"""The cost of small calls, and of starting the command with a cold and a warm cache."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

from timing import gaussian_operands, interleaved, mma_sim, repeated

# isort: split
import numpy as np

import emu

OP = emu.instruction("sm_90", inputs="f16")
CALLS = 2000


def registers(*batch, op=OP):
    rng = np.random.default_rng(0)
    return [x.pack(emu.cast(rng.standard_normal(batch + x.shape), x.format)) for x in (op.a, op.b, op.c)]


def small_calls():
    a, b = (emu.fragment("sm_90", use, 16, 16, 16, "f16", "row_major") for use in ("matrix_a", "matrix_b"))
    c = emu.fragment("sm_90", "accumulator", 16, 16, 16, "f32")
    halves, singles, tile = np.ones(256, np.float16), np.ones(256, np.float32), registers()
    works = {
        "fill_fragment": partial(emu.fill_fragment, c, 0),
        "load_matrix_sync": partial(emu.load_matrix_sync, a, halves, 16),
        "store_matrix_sync": partial(emu.store_matrix_sync, singles, c, 16, "row_major"),
        "pack": partial(OP.a.pack, halves.reshape(16, 16)),
        "unpack": partial(OP.a.unpack, tile[0]),
        "mma_sync": partial(emu.mma_sync, c, a, b, c),
        "execute": partial(OP.execute, *tile),
    }
    for name, seconds in zip(works, interleaved(*(repeated(work, CALLS) for work in works.values())), strict=True):
        print(f"{name}: {seconds / CALLS * 1e6:.1f} microseconds")
    if peer := mma_sim():
        ours, theirs = interleaved(repeated(works["execute"], CALLS), repeated(peer[0], CALLS // 20))
        print(f"one execute is {20 * theirs / ours:.0f}x as fast as one MMA-Sim call")


def compiled_entry():
    """As a kernel calls it, with no Python between one instruction and the next."""
    for target in ("sm_90", "gfx942"):
        op = emu.instruction(target, inputs="f16")
        words = dict(zip("abc", registers(CALLS, op=op), strict=True))
        run = partial(op.entry(large=True).run, CALLS, words, np.empty_like(words["c"]))
        entry, execute = interleaved(run, repeated(partial(op.execute, *registers(op=op)), CALLS))
        print(f"{target}'s compiled entry: {entry / CALLS * 1e6:.2f} microseconds, 1/{execute / entry:.0f} of execute")


def batches():
    tiles, whole = interleaved(
        partial(OP.execute, *registers(1 << 15)), partial(emu.gemm, OP, **gaussian_operands(OP, 1024, 1024, 1024))
    )
    ratio = tiles / (OP.m * OP.n * OP.k << 15) / (whole / 2**30)
    print(f"a batch of tiles takes {ratio:.1f}x gemm's time for each multiply-add")


def start_up():
    with tempfile.TemporaryDirectory() as folder:
        given = gaussian_operands(OP, 64, 64, 64)
        files = [os.path.join(folder, f"{name}.npy") for name in "abd"]
        for file, matrix in zip(files, (*given.values(), emu.gemm(OP, **given)), strict=True):
            np.save(file, matrix)

        def python(*words, **environment):
            subprocess.run([sys.executable, *words], check=True, capture_output=True, env=os.environ | environment)

        check = partial(python, "-m", "golden", "check", "sm_90", *files, NUMBA_CACHE_DIR=folder)
        start = time.perf_counter()
        check()
        cold = time.perf_counter() - start
        warm, numba = interleaved(check, partial(python, "-c", "import numba"), repeats=9)
    print(f"a small `wavemu check` takes {warm / numba:.1f}x `import numba`, and {cold:.1f} s with a cold cache")


if __name__ == "__main__":
    emu.set_threads(1)
    for benchmark in (small_calls, compiled_entry, batches, start_up):
        benchmark()
