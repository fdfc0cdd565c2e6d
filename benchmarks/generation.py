"""Generating and exporting f16 dot products, beside MMA-Sim only computing them; and memory as the count grows.

    python benchmarks/generation.py [--count 1000000]

It needs the `benchmark` extra. Everything runs on one thread, times are processor time, and coverage is not measured.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import emu
import golden

SAMPLE = 1 << 17  # dot products on which MMA-Sim is timed; its time is then scaled to the count
BATCH = 4096  # the best size for its batched entry point


def timed(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def export(count: int, kind: str) -> tuple[float, float]:
    """Seconds and peak MB, in a process of its own whose kernels are loaded."""
    emu.set_threads(1)
    op = emu.instruction("sm_90", inputs="f16")
    golden.generate_dots(op, 100_000)
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed(lambda: golden.write_vectors(op, folder, count=count, dots=True, export=kind))
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def mma_sim(count: int) -> dict[str, float]:
    import torch
    from mmasim.nv_ptx.sim import MMA

    torch.set_num_threads(1)
    op, peer = emu.instruction("sm_90", inputs="f16"), MMA("Hopper", "m16n8k16.f32.f16.f16.f32")
    dots, tiles = golden.generate_dots(op, SAMPLE), golden.generate(op, SAMPLE // (op.m * op.n)).matrices
    batches = list(zip(*(torch.from_numpy(x).split(BATCH) for x in (dots.a, dots.b, dots.c)), strict=True))
    calls = list(zip(*(torch.from_numpy(tiles[name]) for name in "abc"), strict=True))
    peer(*calls[0])
    agreed = golden.verify(dots, torch.cat([peer.dpa(*batch) for batch in batches]).numpy(), explain=False)
    print(f"MMA-Sim differs from wavemu in {agreed.mismatches} of {agreed.outputs:,} generated dot products")
    return {
        "one call for each instruction": timed(lambda: [peer(*call) for call in calls]) * count / SAMPLE,
        f"dpa, in batches of {BATCH:,}": timed(lambda: [peer.dpa(*batch) for batch in batches]) * count / SAMPLE,
    }


def apart(work: Callable, *arguments: object):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=1_000_000)
    count = parser.parse_args().count
    apart(export, 1, "raw")  # so that no measured process has to compile
    peers = apart(mma_sim, count)
    for name, seconds in peers.items():
        print(f"MMA-Sim, {name}: {seconds:.2f} s for {count:,}")
    peaks = {}
    for times, kind in ((1, "hex"), (1, "raw"), (10, "raw")):
        seconds, peaks[times] = apart(export, times * count, kind)
        ratios = " and ".join(f"{seconds / times / theirs:.2f}" for theirs in peers.values())
        print(f"wavemu, {times * count:,} as {kind}: {seconds:.2f} s ({ratios} of MMA-Sim's), {peaks[times]:.0f} MB")
    print(f"ten times the count takes {peaks[10] / peaks[1]:.3f} times the memory")


if __name__ == "__main__":
    main()
