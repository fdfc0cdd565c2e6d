"""The time of golden.check on a wrong product, as a multiple of emu.gemm's on the same operands. Both use one thread.

Also its peak memory beyond the arguments, in bytes for each output. SIZE is M, N and K, or MxK for a square result.

python benchmarks/diagnosis.py [SIZE [TARGET INPUTS [CASE...]]]
"""

import sys
import tracemalloc
from functools import partial

from timing import gaussian_operands, interleaved

# isort: split
import numpy as np

import emu
import golden


def outputs(op, a, b):
    """By name, functions that give what a kernel wrote."""
    gemm, size, rng = partial(emu.gemm, op), len(a), np.random.default_rng(1)
    right, index = gemm(a, b), np.arange(size)
    kept, in_two = np.r_[:32, 64 : len(b)], emu.Schedule(split_k=2)
    packed = np.arange(len(b)).reshape(-1, 4, 2, 4).swapaxes(1, 2).ravel()
    in_tile = (index[:, None] // 128 == 1) & (index // 128 == 2)

    def carried():
        d = right.copy()
        d[:, 128:256] = gemm(a, b[:, 128:256], right[:, :128])
        return d

    return {
        "right": lambda: right,
        "split K": lambda: gemm(a, b, schedule=emu.Schedule(split_k=4)),
        "B transposed": lambda: gemm(a, b.reshape(size, -1).T),
        "row bits exchanged": lambda: right[index ^ ((index >> 6 ^ index >> 7) & 1) * 192],
        "k paired wrongly": lambda: gemm(a[:, packed], b),
        "k missing": lambda: gemm(a[:, kept], b[kept]),
        "k missing in a tile": lambda: np.where(in_tile, gemm(a[:, kept], b[kept]), right),
        "k missing and split K": lambda: gemm(a[:, kept], b[kept], schedule=in_two),
        "last rows unwritten": lambda: np.where(index[:, None] < size - 64, right, 0),
        "the same, and split K": lambda: np.where(index[:, None] < size - 64, gemm(a, b, schedule=in_two), 0),
        "accumulator not cleared": carried,
        "rows' scales wrong": lambda: right * np.float32(1 + index[:, None] % 3),
        "A's stride wrong": lambda: gemm(a.ravel()[index[:, None] * (len(b) - 8) + np.arange(len(b))], b),
        "f16 partial sums": lambda: gemm(a, b, schedule=emu.Schedule(split_k=4, partial_format="f16")),
        "another target": lambda: emu.gemm(emu.instruction("sm_80", inputs=op.a.format), a, b),
        "no cause: unrelated values": lambda: gemm(a, rng.permuted(b, axis=0)),
        "no cause: last bits flipped": lambda: (emu.to_bits(right) ^ (rng.random(right.shape) < 0.5)).view(right.dtype),
    }


def main(size="2048", target="sm_90", inputs="f16", *chosen):
    emu.set_threads(1)
    op = emu.instruction(target, inputs=inputs)
    side, k = int(size.split("x")[0]), int(size.split("x")[-1])
    a, b = gaussian_operands(op, side, side, k).values()
    print(f"{op}, {side}x{side}x{k}")
    for name, kernel in outputs(op, a, b).items():
        if chosen and name not in chosen:
            continue
        reports, actual = [], kernel()

        def check(reports=reports, actual=actual):
            reports[:] = [golden.check(op, a, b, actual)]

        checking, computing = interleaved(check, partial(emu.gemm, op, a, b), repeats=3)
        reports.clear()
        tracemalloc.start()
        check()
        peak = tracemalloc.get_traced_memory()[1] / actual.size
        tracemalloc.stop()
        found = ", ".join(cause.kind for cause in reports[0].causes)
        print(f"{name:30}{checking / computing:5.1f}x{peak:6.1f} B  {reports[0].verdict:12}{found}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
