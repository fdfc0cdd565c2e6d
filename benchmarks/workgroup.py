"""rocWMMA's fused sample through emu.workgroup, beside NumPy's two float32 products on one thread.

At the sample's own size, 8192 x 8192 x 128, this takes some minutes. The cost of a workgroup does not depend on m, so a
smaller --m gives nearly the same ratios.
"""

import argparse
import resource
import runpy
import sys
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

sample = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "rocwmma_fused_gemm.py"))
ROWS = 512  # of the reference at a time, which keeps it out of the peak memory


def timed(work):
    """The result, and seconds of processor time and on the clock."""
    start = time.process_time(), time.perf_counter()
    result = work()
    return result, time.process_time() - start[0], time.perf_counter() - start[1]


def numpy_seconds(a, b, v):
    """The best of five, into arrays that already exist."""
    a, b, v = (x.astype(np.float32) for x in (a, b, v))
    s, d = np.zeros((len(a), len(v)), np.float32), np.zeros_like(a)
    with threadpool_limits(1):
        return min(timed(lambda: np.matmul(np.matmul(a, b, out=s), v, out=d))[1] for _ in range(5))


def expected(a, b, v):
    """Exact, since float64 holds every partial sum."""
    b, v = b.astype(np.float64), v.astype(np.float64)
    return np.concatenate([np.clip(a[top : top + ROWS] @ b, -128, 127) @ v for top in range(0, len(a), ROWS)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("m", 8192), ("n", 8192), ("k", 128)):
        parser.add_argument(f"--{name}", type=int, default=default)
    size = parser.parse_args()
    operands = sample["inputs"](size.m, size.n, size.k)
    sample["run"](*sample["inputs"](64, 64, 64))  # compiles
    reference, runs = expected(*operands), {}
    for check in (False, True):
        d, *seconds = timed(lambda check=check: sample["run"](*operands, check=check))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        runs[check] = *seconds, peak, np.count_nonzero(d != reference)
    baseline = numpy_seconds(*operands)
    print(f"{size.m} x {size.n} x {size.k}. NumPy float32, one thread: {baseline:.3f} s")
    for check, (seconds, clock, peak, wrong) in runs.items():
        print(
            f"checking {'on ' if check else 'off'}: {seconds:.1f} s of processor time ({clock:.1f} s on the clock), "
            f"{seconds / baseline:.0f}x NumPy, peak {peak:.0f} MiB, {wrong} outputs wrong"
        )
    print(f"checking costs {runs[True][0] / runs[False][0]:.2f}x")
    return int(any(wrong for *_, wrong in runs.values()))


if __name__ == "__main__":
    sys.exit(main())
