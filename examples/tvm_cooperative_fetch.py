"""Copies as Apache TVM's RewriteCooperativeFetch splits them, on 32-lane and 64-lane targets.

A launch with no faults shows that every element is copied exactly once: a second writer in shared memory would be a
race, and a missed element would be an uninitialized read.
"""

import sys

import numpy as np

import emu
from emu import workgroup
from emu.workgroup import Pointer, Wave, tvm


def copy(wave: Wave, fetch: tvm.CooperativeFetch, source: Pointer, result: Pointer, moved: list[int]) -> None:
    shared = wave.shared("shared", fetch.extent, source.dtype)
    for elements, inside in fetch.moves(wave.thread_idx.x, wave.thread_idx.y):
        vectors = source.load(elements[:, 0], width=fetch.width, mask=inside)
        shared.store(elements[:, 0], vectors, mask=inside)
        moved.extend(elements[inside & wave.active].ravel())
    wave.barrier()
    if wave.index == 0:  # one wave reads back what all have written
        for start in range(0, fetch.extent, wave.active.sum()):
            element = start + wave.lane
            inside = element < fetch.extent
            result.store(element, shared.load(element, mask=inside), mask=inside)


def run(target: str, fetch: tvm.CooperativeFetch, source: np.ndarray, threads_z: int = 1, **options) -> bool:
    """Whether each element was moved once, and arrived. With `threads_z` above 1, every z slice repeats the copy."""
    result, moved = np.zeros_like(source), []
    block = fetch.threads_x, fetch.threads_y, threads_z
    workgroup.launch(copy, target, block=block, args=(fetch, source, workgroup.output(result), moved), **options)
    return sorted(moved) == list(range(fetch.extent)) and result.tobytes() == source.tobytes()


CASES = [  # extent, format, the vector width asked for, threadIdx.x (None: the wave size), threadIdx.y
    (2048, "f16", 8, None, 2),
    (1000, "f32", 4, None, None),  # the last step is partial
    (1001, "f16", 4, None, 4),  # 4 does not divide the extent
    (512, "f64", 2, None, 2),  # a 64-bit type is never vectorized
    (600, "s8", 4, 48, 3),  # rows of threads that straddle waves
]


def main() -> int:
    rng, failures = np.random.default_rng(0), 0
    for target in ("sm_80", "gfx942"):
        for extent, format, vector, x, y in CASES:
            source = emu.cast(rng.integers(1, 128, extent), format)
            trace = tvm.Trace(target)
            if y:
                trace.bind("threadIdx.y", y)
            if x:
                trace.bind("threadIdx.x", x)
            else:
                trace.warp_execution()
            fetch = trace.cooperative_fetch(extent, vector=vector, element_bytes=source.itemsize)
            once = run(target, fetch, source)
            split = fetch.steps, fetch.threads_y, fetch.threads_x, fetch.width
            print(f"{'once each' if once else 'WRONG'}: {target}, {extent} {format}, (step, y, x, vector) = {split}")
            failures += not once
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
