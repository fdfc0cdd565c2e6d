"""emu.gemm on one thread at 1024 x 1024 x 1024, as a multiple of NumPy's float32 product, and beside MMA-Sim.

With --all, every distinct dense float arithmetic in the catalogue, which takes some minutes.
"""

import sys
from dataclasses import astuple
from functools import partial

from timing import BATCH, gaussian_operands, interleaved, mma_sim, repeated

# isort: split
import numpy as np

import emu

SIZE = 1024
USUAL = [
    *[
        ("gfx942", "s8"),
        ("gfx90a", "f16"),
        ("vortex-simx", "f16"),
        ("sm_90", "f16"),
        ("sm_90", "bf16"),
        ("sm_90", "e4m3"),
    ],
    *[("sm_120", "e2m1"), ("sm_120", "mxfp8"), ("sm_120", "mxfp4"), ("sm_120", "nvfp4")],
    *[("gfx942", "f16"), ("gfx942", "e4m3fnuz"), ("gfx1100", "f16"), ("gfx1201", "f16"), ("vortex-tfr", "f16")],
]


def usual():
    return [
        emu.instruction(target, inputs=inputs, lanes=32 if "vortex" in target else None) for target, inputs in USUAL
    ]


def every_float_arithmetic():
    distinct = {}
    for target in emu.targets():
        for lanes in (None, 32) if "vortex" in target else (None,):
            for op in emu.instructions(target, lanes=lanes, all_formats=True):
                if op.a.format.is_float and not op.sparse:
                    distinct.setdefault((type(op.arithmetic), astuple(op.arithmetic)[2:], op.a.format.bits > 8), op)
    return distinct.values()


def main():
    emu.set_threads(1)
    everything = "--all" in sys.argv
    x, y = np.random.default_rng(1).standard_normal((2, SIZE, SIZE), np.float32)
    for op in every_float_arithmetic() if everything else usual():
        work = partial(emu.gemm, op, **gaussian_operands(op, SIZE, SIZE, SIZE))
        ours, theirs = interleaved(work, lambda: x @ y, repeats=1 if everything else 7)
        print(f"{ours / theirs:5.1f}x float32  {op.target} {op.name} ({op.a.format}, {op.lanes} lanes)", flush=True)
    if not everything and (peer := mma_sim()):
        op = emu.instruction("sm_90", inputs="f16")
        work = partial(emu.gemm, op, **gaussian_operands(op, SIZE, SIZE, SIZE))
        ours, calls, batched = interleaved(work, repeated(peer[0], 100), repeated(peer[1], 20), repeats=9)
        rate = SIZE**3 / ours
        print(f"sm_90 f16 has {rate * calls / (100 * op.m * op.n * op.k):.0f}x the throughput of MMA-Sim's calls,")
        print(f"and {rate * batched / (20 * BATCH * op.k):.0f}x that of its batched dot products")


if __name__ == "__main__":
    main()
