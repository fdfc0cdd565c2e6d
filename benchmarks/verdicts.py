"""A seeded study of how often golden.check is wrong: false passes, false causes and false alarms.

python benchmarks/verdicts.py [KERNELS [FIRST_SEED]]

Each seed draws a unit, a shape, inputs, an output format, and one right or faulty kernel, which is built from emu.gemm
and NumPy alone. A faulty kernel whose bits are those of the right one is left out.
"""

import sys
from collections import Counter
from dataclasses import dataclass, replace

import timing  # noqa: F401

# isort: split
import numpy as np

import emu
import golden

UNITS = [("sm_90", "f16"), ("sm_90", "bf16"), ("sm_90", "e4m3"), ("gfx942", "f16"), ("gfx90a", "f16")]
SIDES = (1, 1, 2, 3, 5, 8, 16, 17, 32, 40, 64, 96)
DEPTHS = (64, 96, 100, 128, 256, 333, 512, 1024, 4096)
INPUTS = {
    "bell": lambda rng, shape: rng.standard_normal(shape),
    "positive": lambda rng, shape: rng.random(shape),
    "integers": lambda rng, shape: rng.integers(-3, 4, shape),
}
MANY = 64  # outputs
COUNTED = (
    *("right kernels", "no order found", "false alarms under rounding"),
    *("faulty kernels", "true causes", "false passes", "false passes under rounding", "false causes"),
)


@dataclass
class Job:
    op: emu.Instruction
    a: np.ndarray
    b: np.ndarray
    bias: np.ndarray | None
    output: str
    rng: np.random.Generator

    def sums(self, ks=slice(None), rows=slice(None), **options):
        return emu.gemm(self.op, self.a[rows][:, ks], self.b[ks], **options)

    def finish(self, sums):
        return emu.cast(sums if self.bias is None else sums + self.bias, self.output)

    def run(self, **changes):
        job = replace(self, **changes)
        return job.finish(job.sums())

    @property
    def blocks(self):
        return np.split(np.arange(len(self.b)), range(32, len(self.b), 32))


def atomics(job):
    """Each output adds the parts in an order of its own."""
    parts = np.array_split(np.arange(len(job.blocks)), min(len(job.blocks), job.rng.integers(2, 33)))
    sums = np.stack([job.sums(np.concatenate([job.blocks[at] for at in part])) for part in parts])
    return job.finish(np.add.accumulate(job.rng.permuted(sums, axis=0))[-1])


def by_bands(job, band_sums):
    starts = range(0, len(job.a), 16)
    return job.finish(
        np.vstack([band_sums(slice(row, row + 16), job.rng.integers(1, len(job.blocks))) for row in starts])
    )


def rotated(job):
    return by_bands(job, lambda rows, by: job.sums(np.roll(np.arange(len(job.b)), 32 * by), rows))


def stream_k(job):
    return by_bands(job, lambda rows, at: job.sums(slice(32 * at), rows) + job.sums(slice(32 * at, None), rows))


def without(job, ks):
    a = job.a.copy()
    a[:, ks] = 0
    return job.run(a=a)


def one_product_lost(job):
    """In one output, the product of the median size."""
    sums, (row, column) = job.sums(), (job.rng.integers(size) for size in (len(job.a), job.b.shape[1]))
    sizes = np.abs(job.a[row].astype("f8") * job.b[:, column].astype("f8"))
    a = job.a[[row]]
    a[0, np.argsort(sizes)[len(sizes) // 2]] = 0
    sums[row, column] = emu.gemm(job.op, a, job.b[:, [column]]).item()
    return job.finish(sums)


def pairs_exchanged(job):
    k = len(job.b)
    return job.run(a=job.a[:, np.minimum(np.arange(k) ^ 1, k - 1)])


def rows_scaled(job):
    return job.finish(job.sums() * job.rng.choice(np.float32([0.75, 1.5]), (len(job.a), 1)))


def unwritten(job):
    d = job.run()
    d[len(d) // 2 :] = 0
    return d


def truncated(job):
    sums = job.sums() if job.bias is None else job.sums() + job.bias
    dropped = 23 - emu.get_format(job.output).fraction_bits
    return emu.cast((sums.view("u4") >> dropped << dropped).view("f4"), job.output)


def wrong_stride(job):
    m, k = job.a.shape
    return job.run(a=job.a.base.ravel()[: m * k].reshape(m, k))


def narrow_parts(job):
    return job.finish(job.sums(schedule=emu.Schedule(split_k=2, partial_format="bf16")))


def noise(job):
    sums = job.sums()
    return job.finish(sums + job.rng.standard_normal(sums.shape, "f4") * np.abs(sums).mean() / 4)


RIGHT = {
    "split K": lambda job: job.finish(job.sums(schedule=emu.Schedule(split_k=int(job.rng.integers(2, 9))))),
    "promoted": lambda job: job.finish(job.sums(schedule=emu.Schedule(promote_every=64))),
    "atomics": atomics,
    "rotated K": rotated,
    "stream-K": stream_k,
}
# The kinds of cause that are true of each, and the kernel.
FAULTY = {
    "a block of k lost": ({"missing-k"}, lambda job: without(job, job.blocks[job.rng.integers(len(job.blocks))])),
    "the last k lost": ({"missing-k"}, lambda job: without(job, -1)),
    "one product lost": ({"missing-k"}, one_product_lost),
    "k paired wrongly": ({"k-mismatch"}, pairs_exchanged),
    "rows exchanged": ({"permuted"}, lambda job: job.run(a=job.a[::-1])),
    "rows unwritten": ({"unwritten"}, unwritten),
    "one wrong scale": ({"scale"}, lambda job: job.finish(job.sums() * np.float32(job.rng.choice([0.5, 1.25, 3])))),
    "rows' scales wrong": ({"scale"}, rows_scaled),
    "a wrong stride": ({"address"}, wrong_stride),
    "a ReLU": ({"activation"}, lambda job: emu.cast(np.maximum(job.run().astype("f4"), 0), job.output)),
    "a truncated output": ({"precision"}, truncated),
    "narrow partial sums": ({"precision"}, narrow_parts),
    "noise": (set(), noise),
}


def draw(seed):
    rng = np.random.default_rng(seed)
    target, format = UNITS[rng.integers(len(UNITS))]
    m, n, k, inputs = rng.choice(SIDES), rng.choice(SIDES), rng.choice(DEPTHS), rng.choice(list(INPUTS))
    a, b = (emu.cast(INPUTS[inputs](rng, shape), format) for shape in ((m, k + 24), (k, n)))
    bias = INPUTS[inputs](rng, n).astype("f4") if rng.random() < 0.25 else None
    output = rng.choice(["f32", "f16" if format == "f16" else "bf16"])
    name = rng.choice(list(RIGHT if rng.random() < 0.4 else FAULTY))
    job = Job(emu.instruction(target, inputs=format), a[:, :k], b, bias, str(output), rng)
    return job, str(name), f"seed {seed}: {name}, {target} {format} to {output}, {m}x{n}x{k}, {inputs}"


def outcomes(job, name):
    """What to count for one kernel, and the report of the default check."""
    true_kinds, kernel = FAULTY.get(name) or (set(), RIGHT[name])
    actual, epilogue = kernel(job), emu.Epilogue(bias=job.bias, output=job.output)
    if name in FAULTY and (emu.to_bits(actual) == emu.to_bits(job.run())).all():
        return [], None
    report = golden.check(job.op, job.a, job.b, actual, epilogue=epilogue)
    passes_rounding = report.ok or report.within_rounding
    kinds = {cause.kind for cause in report.causes}
    found = {"right kernels" if name in RIGHT else "faulty kernels": True, "false causes": bool(kinds - true_kinds)}
    if name in RIGHT:
        found |= {"no order found": not report.ok, "false alarms under rounding": not passes_rounding}
    else:
        found |= {"true causes": bool(kinds & true_kinds), "false passes": report.ok}
        found["false passes under rounding"] = passes_rounding
    return [key for key, happened in found.items() if happened], report


def main(kernels="1000", first="0"):
    emu.set_threads(1)
    counts, seed, done = Counter(), int(first), 0
    while done < int(kernels):
        job, name, words = draw(seed)
        found, report = outcomes(job, name)
        seed, done = seed + 1, done + bool(found)
        counts.update((key, report.outputs >= MANY) for key in found)
        if false := [key for key in found if key.startswith("false")]:
            print(f"{words}: {', '.join(false)}", *(cause.message[:90] for cause in report.causes), flush=True)
    print(f"{'':30}{f'{MANY} outputs or more':>20}{'fewer':>8}")
    for key in COUNTED:
        print(f"{key:30}{counts[key, True]:20}{counts[key, False]:8}")


if __name__ == "__main__":
    main(*sys.argv[1:])
