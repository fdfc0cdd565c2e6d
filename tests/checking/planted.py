"""Faulty kernels, built from emu.gemm and NumPy alone, so that they share nothing with the code that diagnoses them."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from paths import gaussian

import emu
import golden


@dataclass
class Job:
    op: emu.Instruction
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray | None = None
    epilogue: emu.Epilogue | None = None
    schedule: emu.Schedule | None = None  # what the kernel really does, which `check` is not told

    def run(self, **changes):
        job = replace(self, **changes)
        return emu.gemm(job.op, job.a, job.b, job.c, schedule=job.schedule, epilogue=job.epilogue)

    def finish(self, sums):
        """The epilogue alone."""
        return self.run(a=self.a[..., :0], b=self.b[..., :0, :], c=sums, schedule=None)

    def check(self, actual, **options):
        return golden.check(self.op, self.a, self.b, actual, self.c, epilogue=self.epilogue, **options)

    @property
    def k(self):
        return self.a.shape[-1]


def job(target, inputs, shape, *, c=False, scaled=False, batch=(), seed=0, **rest):
    op, rng, (m, n, k) = emu.instruction(target, inputs=inputs), np.random.default_rng(seed), shape
    a, b = gaussian(rng, op.a.format, (*batch, m, k)), gaussian(rng, op.b.format, (*batch, k, n))
    if scaled:
        rows, columns, bias = (rng.uniform(0.5, 2, size).astype(np.float32) for size in (m, n, n))
        rest["epilogue"] = emu.Epilogue(scale_a=rows, scale_b=columns, bias=bias, output="bf16")
    return Job(op, a, b, gaussian(rng, op.c.format, (*batch, m, n), 4) if c else None, **rest)


def other_order(x):
    return np.ascontiguousarray(x).reshape(*x.shape[:-2], x.shape[-1], x.shape[-2]).swapaxes(-1, -2)


def exchanged(size, low, high):
    """Indices with two bits exchanged, where the result is in range."""
    index = np.arange(size)
    other = index ^ ((index >> low ^ index >> high) & 1) * (1 << low | 1 << high)
    return np.where(other < size, other, index)


def in_chunks(size, order):
    index = np.arange(size)
    whole = size - size % len(order)
    index[:whole] = index[:whole].reshape(-1, len(order))[:, order].ravel()
    return index


def in_region(job, faulty, rows=slice(16, 32), columns=slice(8, 24)):
    d = job.run()
    d[..., rows, columns] = faulty[..., rows, columns]
    return d


def visiting(job, ks):
    return job.run(a=job.a[..., ks], b=job.b[..., ks, :])


def without(job, ks):
    a = job.a.copy()
    a[..., ks] = 0
    return job.run(a=a)


def each_tile(d, side, change):
    d = d.copy()
    for row in range(0, d.shape[-2] - side + 1, side):
        for column in range(0, d.shape[-1] - side + 1, side):
            tile = d[..., row : row + side, column : column + side]
            tile[...] = change(tile.copy())
    return d


def shuffled_tiles(job):
    order = np.random.default_rng(1).permutation(256)
    return each_tile(job.run(), 16, lambda tile: tile.reshape(*tile.shape[:-2], 256)[..., order].reshape(tile.shape))


def swapped_tiles(job):
    d = job.run()
    d[..., :16, 16:32], d[..., 16:32, :16] = d[..., 16:32, :16].copy(), d[..., :16, 16:32].copy()
    return d


def filled(job, value):
    return in_region(job, np.full_like(job.run(), value), slice(32, None), slice(None))


def carried(job, tiles):
    """Each tile starts from the sums of the one before."""
    sums = job.run(epilogue=None)
    for before, tile in pairwise(tiles):
        sums[..., tile[0], tile[1]] = job.run(
            a=job.a[..., tile[0], :], b=job.b[..., tile[1]], c=sums[..., before[0], before[1]], epilogue=None
        )
    return job.finish(sums) if job.epilogue else sums


def tiles_of(job):
    rows, columns = (range(0, size - 15, 16) for size in (job.a.shape[-2], job.b.shape[-1]))
    return [(slice(row, row + 16), slice(column, column + 16)) for row in rows for column in columns]


def shared(job):
    """Two tiles add to one accumulator in turn, and both store it."""
    sums, step = job.run(epilogue=None), job.op.k
    total = None if job.c is None else job.c[..., :16, :16]
    for k in range(0, job.k, step):
        for columns in (slice(16), slice(16, 32)):
            total = emu.gemm(job.op, job.a[..., :16, k : k + step], job.b[..., k : k + step, columns], total)
    sums[..., :16, :16] = sums[..., :16, 16:32] = total
    return job.finish(sums) if job.epilogue else sums


def narrowed(job, format, every):
    sums = job.c
    for k in range(0, job.k, every):
        sums = emu.gemm(job.op, job.a[..., k : k + every], job.b[..., k : k + every, :], sums)
        sums = emu.cast(sums, format).astype(np.float32).astype(sums.dtype)
    return job.finish(sums) if job.epilogue else sums


LOOKALIKES = {"f16": "bf16", "bf16": "f16", "s8": "u8", "e4m3": "e5m2", "e4m3fnuz": "e5m2fnuz"}


def misread(job):
    other = emu.get_format(LOOKALIKES[job.op.a.format.name])
    target = "sm_90" if other.name == "u8" else job.op.target
    return job.run(op=emu.instruction(target, inputs=other), a=job.a.view(other.dtype), b=job.b.view(other.dtype))


def elsewhere(job):
    targets = {"f16": ("sm_80", "gfx90a"), "bf16": ("sm_80", "gfx90a"), "e4m3": ("sm_89", "gfx1201")}
    return job.run(op=emu.instruction(targets[job.op.a.format.name][job.op.target == "sm_80"], inputs=job.op.a.format))


def span(*bounds):
    return np.concatenate([np.arange(start, stop) for start, stop in zip(bounds[::2], bounds[1::2], strict=True)])


PACKED = np.arange(32).reshape(4, 2, 4).swapaxes(0, 1).ravel()
# For jobs of at least 40 x 32 x 96: the kind, words that the message must have, and the kernel.
FAULTS = {
    "A transposed": ("transposed", "A was read", lambda j: j.run(a=other_order(j.a))),
    "B transposed": ("transposed", "B was read", lambda j: j.run(b=other_order(j.b))),
    "D transposed": ("transposed", "D was written", lambda j: other_order(j.run())),
    "D's tiles transposed": ("transposed", "16x16 tile of D", lambda j: each_tile(j.run(), 16, other_order)),
    "row bits": (
        "permuted",
        "row bits 1 and 2 are exchanged",
        lambda j: j.run()[..., exchanged(j.a.shape[-2], 1, 2), :],
    ),
    "rows and columns": ("permuted", "", lambda j: j.run()[..., ::-1, exchanged(j.b.shape[-1], 0, 3)]),
    "tiles shuffled within": ("permuted", "", shuffled_tiles),
    "tiles swapped": ("permuted", "", swapped_tiles),
    "A's k packed": ("k-mismatch", "", lambda j: j.run(a=j.a[..., in_chunks(j.k, PACKED)])),
    "B's k shuffled": (
        "k-mismatch",
        "",
        lambda j: j.run(b=j.b[..., in_chunks(j.k, np.random.default_rng(2).permutation(16)), :]),
    ),
    "B one block behind": ("k-mismatch", "", lambda j: j.run(b=np.roll(j.b, 32, axis=-2))),
    "B never advanced": ("k-mismatch", "never advanced", lambda j: j.run(b=j.b[..., np.arange(j.k) % 32, :])),
    "A one stage late": ("k-mismatch", "one block late", lambda j: j.run(a=j.a[..., span(0, 16, 0, j.k - 16)])),
    "one block of B stale": (
        "k-mismatch",
        "in the place of k 64 to 95 it still held k 0 to 31",
        lambda j: j.run(b=j.b[..., span(0, 64, 0, 32, 96, j.k), :]),
    ),
    "k paired wrongly in a tile": (
        "k-mismatch",
        "rows 16 to 31",
        lambda j: in_region(j, j.run(a=j.a[..., in_chunks(j.k, np.arange(16) ^ 8)])),
    ),
    "a block skipped": ("missing-k", "k 32 to 63 were never added", lambda j: visiting(j, span(0, 32, 64, j.k))),
    "the tail dropped": ("missing-k", "never added", lambda j: visiting(j, span(0, j.k - 5))),
    "half of each block masked": ("missing-k", "k 8 to 15 of every 16", lambda j: without(j, np.arange(j.k) % 16 >= 8)),
    "a block repeated": ("missing-k", "k 32 to 63 were added twice", lambda j: visiting(j, span(0, 64, 32, j.k))),
    "a stale block": ("missing-k", "k 32 to 63 were never added", lambda j: visiting(j, span(0, 32, 0, 32, 64, j.k))),
    "a block skipped in a tile": (
        "missing-k",
        "rows 16 to 31, columns 8 to 23",
        lambda j: in_region(j, without(j, span(64, 96))),
    ),
    "zeros left": ("unwritten", "rows 32 to", lambda j: filled(j, 0)),
    "a sentinel left": ("unwritten", "-7", lambda j: filled(j, -7)),
    "C dropped": ("accumulator", "C was dropped", lambda j: j.run(c=None)),
    "C doubled": ("accumulator", "C was added twice", lambda j: j.run(c=j.c + j.c)),
    "one tile carried": (
        "accumulator",
        "rows 0 to 15, columns 16 to 31 started",
        lambda j: carried(j, tiles_of(j)[:2]),
    ),
    "never cleared": ("accumulator", "not cleared", lambda j: carried(j, tiles_of(j))),
    "one accumulator for two": ("accumulator", "shared one accumulator", shared),
    "misread": ("encoding", "were read as", misread),
    "bf16 between blocks": ("precision", "bf16 after every 32 k", lambda j: narrowed(j, "bf16", 32)),
    "f16 partial sums": (
        "precision",
        "3 parts",
        lambda j: j.run(schedule=emu.Schedule(split_k=3, partial_format="f16")),
    ),
    "another target": ("other-target", "", elsewhere),
}


def applies(name, job):
    if name.startswith("C "):
        return job.c is not None
    if name == "another target":
        return job.op.a.format.name in ("f16", "bf16", "e4m3")
    return name != "f16 partial sums" or job.op.d.format.is_float
