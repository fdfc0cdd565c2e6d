"""How emu.gemm holds up with special values, threads, thin shapes and size. Each figure is a ratio within this run."""

import tracemalloc
from functools import partial

from timing import gaussian_operands, interleaved

# isort: split
import numpy as np

import emu

SIZE = 1024
H100 = emu.instruction("sm_90", inputs="f16")


def product(op, m=SIZE, n=SIZE, k=SIZE):
    return partial(emu.gemm, op, **gaussian_operands(op, m, n, k))


def special_values():
    rng = np.random.default_rng(2)
    for target, inputs in [
        ("sm_90", "f16"),
        ("sm_90", "bf16"),
        ("gfx90a", "bf16"),
        ("gfx942", "bf16"),
        ("gfx1100", "bf16"),
        ("vortex-tfr", "bf16"),
    ]:
        op = emu.instruction(target, inputs=inputs)
        few = gaussian_operands(op, SIZE, SIZE, SIZE)
        for matrix in few.values():
            matrix[tuple(rng.integers(0, SIZE, (2, 8)))] = [
                np.nan,
                np.inf,
                op.a.format.largest,
                2.0**op.a.format.min_exponent,
            ] * 2
        noise = emu.from_bits(rng.integers(0, 1 << op.a.format.bits, (2, SIZE, SIZE)), inputs)
        usual, *others = interleaved(
            product(op), partial(emu.gemm, op, **few), partial(emu.gemm, op, *noise), repeats=3
        )
        print(
            f"{target} {inputs}: 16 special values cost {others[0] / usual:.1f}x, random bits {others[1] / usual:.1f}x"
        )


def threads():
    work = product(H100, 2 * SIZE, 2 * SIZE)
    one, two = interleaved(*(lambda count=count: (emu.set_threads(count), work()) for count in (1, 2)))
    emu.set_threads(1)
    print(f"two threads are {one / two:.2f}x as fast as one")


def thin_shapes():
    for m, n, k in ((1, 4096, 4096), (4096, 1, 4096), (4096, 4096, 16)):
        x, y = np.ones((m, k), np.float32), np.ones((k, n), np.float32)
        ours, theirs = interleaved(product(H100, m, n, k), partial(np.matmul, x, y))
        print(f"{m}x{n}x{k}: {ours / theirs:.1f}x float32")
    a, b = gaussian_operands(H100, 1, 4096, 4096).values()
    x, y = a.astype(np.float32), b.astype(np.float32)
    ours, theirs = interleaved(partial(emu.gemm, H100, a, b.T), partial(np.matmul, x, y.T))
    print(f"1x4096x4096, with B stored as [N, K]: {ours / theirs:.1f}x float32")


def size():
    large = product(H100, 4096, 4096, 4096)
    big, small = interleaved(large, product(H100), repeats=1)
    tracemalloc.start()  # sees NumPy's arrays and Numba's
    result = large()
    extra = (tracemalloc.get_traced_memory()[1] - result.nbytes) / 2**20
    tracemalloc.stop()
    print(f"4096^3 runs at {64 * small / big:.2f}x the rate of 1024^3, in {extra:.0f} MB beyond operands and result")


if __name__ == "__main__":
    emu.set_threads(1)
    for benchmark in (special_values, threads, thin_shapes, size):
        benchmark()
