"""What the benchmarks share. Import this before NumPy, so that its product runs on one thread with its best kernel."""

import os
import statistics
import time

for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)
os.environ["OPENBLAS_NUM_THREADS"] = "1"

BATCH = 4096


def interleaved(*works, repeats=5):
    """The median seconds of each piece of work, after one untimed call. Taking turns spreads a busy machine's noise."""
    seconds = [[] for _ in works]
    for _ in range(repeats + 1):
        for work, taken in zip(works, seconds, strict=True):
            start = time.perf_counter()
            work()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in seconds]


def repeated(work, times):
    return lambda: [work() for _ in range(times)]


def gaussian_operands(op, m, n, k):
    """The arguments of `emu.gemm`. Integers have a deviation of 30, or what their format can hold."""
    import numpy as np

    import emu

    rng = np.random.default_rng(0)

    def matrix(operand, *shape):
        values = rng.standard_normal(shape, np.float32) * (1 if operand.format.is_float else 30)
        return emu.cast(values, operand.format, saturate=True)

    given = {"a": matrix(op.a, m, k), "b": matrix(op.b, k, n)}
    if op.a_scale:
        for name, shape in (("a_scale", (m, k // op.scale_block)), ("b_scale", (k // op.scale_block, n))):
            given[name] = emu.cast(2.0 ** rng.integers(-3, 4, shape), op.a_scale.format)
    return given


def mma_sim():
    """MMA-Sim on one thread, if installed: one sm_90 f16 instruction, and its fastest form, BATCH dot products."""
    import importlib.util

    if importlib.util.find_spec("mmasim") is None:
        print("MMA-Sim is not installed; the `benchmark` extra has it.")
        return None
    import torch
    from mmasim.nv_ptx.sim import MMA

    torch.set_num_threads(1)
    unit, tiles = (
        MMA("Hopper", "m16n8k16.f32.f16.f16.f32"),
        (torch.randn(16, 16).half(), torch.randn(16, 8).half(), torch.randn(16, 8)),
    )
    dots = (*torch.randn(2, BATCH, 16).half(), torch.randn(BATCH))
    return lambda: unit(*tiles), lambda: unit.dpa(*dots)
