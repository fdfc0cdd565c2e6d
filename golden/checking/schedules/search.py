"""Looking for a schedule, a sibling instruction or an order of scaling that gives some outputs' bits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from emu import Error, Instruction, Schedule, get_format
from emu.internal import Factors, chain, is_compiled
from emu.matmul.block import total_format
from emu.matmul.epilogue import SCALE_ORDERS
from emu.matmul.schedule import SPLIT_ORDERS
from golden.checking.emulation.float_estimate import estimate, relative_noise
from golden.checking.emulation.kernel import EmulatedKernel, Points
from golden.checking.emulation.outcome import Outcome, spacing
from golden.checking.schedules.candidates import Settings, siblings, tiers

FIRST = 4  # outputs that every candidate is tried on
MOST_WITNESSES = 64
TRIES = 1200  # ways of cutting K, in one search
PLAIN_WORK = 1 << 19  # multiply-adds, in one search with an arithmetic written in Python
Formats = tuple[str | None, str | None]  # a schedule's partial_format and total_format


class Way(NamedTuple):
    """How a kernel orders its work."""

    op: Instruction
    schedule: Schedule
    scaling: Settings  # of the epilogue

    def apply(self, kernel: EmulatedKernel) -> EmulatedKernel:
        return replace(kernel.running(self.op, self.schedule), epilogue=replace(kernel.epilogue, **self.scaling))


class Witnesses:
    """The outputs that candidates are tried on, as a batch of 1 x 1 products. The most telling come first."""

    def __init__(self, outcome: Outcome, points: Points, kernel_at: Callable[[Points], EmulatedKernel]) -> None:
        self._whole, self._kernel_at, self.points = outcome, kernel_at, tuple(index[:0] for index in points)
        self.add(points)

    def arrays(self, op: Instruction, count: int) -> dict[str, np.ndarray]:
        if id(op) not in self._by_op:
            self._by_op[id(op)] = self.kernel.running(op, Schedule())
        return {name: array[:count] for name, array in self._by_op[id(op)].arrays.items()}

    def add(self, points: Points) -> None:
        """Rounded outputs agree with most schedules, so those that have just refuted one go to the front."""
        self.points = tuple(np.r_[new, old][:MOST_WITNESSES] for new, old in zip(points, self.points, strict=True))
        self.kernel = self._kernel_at(self.points)
        self.outcome = self._whole[tuple(index[:, None, None] for index in self.points)]
        self._by_op: dict[int, EmulatedKernel] = {}


def search(
    witnesses: Witnesses, *, any_sibling: bool = True, formats: Sequence[Formats] | None = None, tries: int = TRIES
) -> Iterator[Way]:
    """Ways that give every witness. Only with `formats` are sums narrowed."""
    points = witnesses.kernel
    if not points.working.is_float and not getattr(points.op.arithmetic, "saturate", False):
        return  # wrapping integer sums are the same in any order
    given = (points.schedule.partial_format, points.schedule.total_format)
    start = Schedule(promote_every=points.schedule.promote_every if points.scales_each_run else None)
    ops = siblings(points.op) if any_sibling else [points.op]
    kernels = [points.running(op, start) for op in ops if (start.promote_every or op.k) % op.k == 0]
    kernels = [kernel for kernel in kernels if formats or any(given) or is_near(kernel, witnesses.outcome)]
    tries *= 4 if points.k % points.op.k else 2 if points.k > 4096 else 1  # these can be cut in many more ways
    if not is_compiled(points.op.arithmetic):
        tries = min(tries, 1 + PLAIN_WORK // (FIRST * points.k + 1))
    is_slow = points.scales_each_run or not points.is_ordinary
    formats = formats or list(dict.fromkeys([given, (None, None)]))
    for kernel, settings in _candidates(kernels):
        try:
            candidate = kernel.scheduled(Schedule(**settings | start.settings))
        except Error:
            continue
        ways: list[Way] | None = None
        for count in (FIRST, 4 * FIRST, MOST_WITNESSES) if _keeps_blocks(candidate) else ():
            some = replace(candidate, arrays=witnesses.arrays(kernel.op, count))
            ways = [way for way in _screened(some, witnesses.outcome[:count], formats) if ways is None or way in ways]
            tries -= 1 + len(candidate.runs) * len(candidate.runs[0]) * is_slow // 2
            if not ways or count >= len(witnesses.outcome.bits):
                break
        before = witnesses.kernel
        for way in ways or ():
            if witnesses.kernel is not before:
                newest = replace(candidate, arrays=witnesses.arrays(kernel.op, FIRST))
                if way not in _screened(newest, witnesses.outcome[:FIRST], formats):
                    continue
            yield way
        if tries <= 0:
            return


def is_near(points: EmulatedKernel, outcome: Outcome) -> bool:
    """Whether these outputs are no further from this kernel's than reordering is likely to take them."""
    numbers, values = estimate(points), points.compute().view(outcome.format.dtype).astype(np.float64)
    noise = relative_noise(points) * (np.multiply(*numbers.norms()) + np.abs(numbers.addend))
    slack = noise + spacing(values, outcome.format) + 4 * spacing(values, points.working) + outcome.width
    return bool(np.mean(np.abs(outcome.values - values) > slack + (not outcome.format.is_float)) <= 0.05)


def _candidates(kernels: list[EmulatedKernel]) -> Iterator[tuple[EmulatedKernel, Settings]]:
    """Tier by tier. Instructions with one arithmetic differ only in their k orders, so share the other tiers."""
    lengths = [kernel.k if kernel.ks is None else len(kernel.ks) for kernel in kernels]
    plans = [tiers(kernel.op, length) for kernel, length in zip(kernels, lengths, strict=True)]
    units = [kernel.op.arithmetic for kernel in kernels]
    is_main = [
        unit not in units[:at] and kernels[at].op.a.format.bits <= max(16, kernels[0].op.a.format.bits)
        for at, unit in enumerate(units)
    ]
    for tier in range(len(plans[0]) if plans else 0):
        for kernel, plan, main in zip(kernels, plans, is_main, strict=True):
            if main or tier == 0:
                yield from ((kernel, settings) for settings in plan[tier])


def _keeps_blocks(kernel: EmulatedKernel) -> bool:
    """No sparse group is parted, and neither are the k under one scale."""
    op, every = kernel.op, kernel.schedule.promote_every
    if kernel.scales_each_run and every and kernel.ks is None:
        return all(run.min() // every == run.max() // every for part in kernel.runs for run in part)
    whole = min(op.k, op.scale_block) if op.scale_block else op.sparsity.group if op.sparsity else 1
    order = np.array(kernel.schedule.k_order or range(whole))
    return len(order) % whole == 0 and bool((np.diff(order.reshape(-1, whole)) == 1).all())


def _screened(kernel: EmulatedKernel, outcome: Outcome, formats: Sequence[Formats]) -> Iterator[Way]:
    """Every way of adding up one set of parts is tried at once, since computing the parts is the larger cost."""
    orders = SPLIT_ORDERS if len(kernel.runs) > 2 else SPLIT_ORDERS[:1]
    choices = list(product((False, True) if "c" in kernel.arrays else (False,), formats, orders))

    def schedule(c_last: bool, narrowed: Formats, order: str) -> Schedule:
        ending: Settings = {"c_last": c_last, "split_order": order}
        return replace(kernel.schedule, partial_format=narrowed[0], total_format=narrowed[1], **ending)

    if kernel.scales_each_run or not kernel.is_ordinary:
        for choice, scaling in product(choices, _scalings(kernel)):
            way = Way(kernel.op, schedule(*choice), scaling)
            yield from [way] * bool(outcome.agrees(way.apply(kernel).compute()).all())
        return
    parts = _parts(kernel)
    totals = np.stack([_added(parts[c_last], narrowed, order) for c_last, narrowed, order in choices])
    if "c" in kernel.arrays:
        totals[len(totals) // 2 :] += kernel.arrays["c"].view(kernel.op.c.format.dtype).astype(totals.dtype)
    for scaling in _scalings(kernel):
        finishing = replace(kernel, epilogue=replace(kernel.epilogue, **scaling)) if scaling else kernel
        for at in np.flatnonzero(outcome.agrees(finishing.finish(totals)).all(axis=(1, 2, 3))):
            yield Way(kernel.op, schedule(*choices[at]), scaling)


def _scalings(kernel: EmulatedKernel) -> list[Settings]:
    """The user's own order of scaling first, then the others that could differ from it."""
    scales, own = sum(name in kernel.arrays for name in ("scale_a", "scale_b")), kernel.epilogue
    orders = [{"scale_order": order} for order in SCALE_ORDERS if order != own.scale_order and scales == 2]
    fusings = [{"fused": not own.fused}] * bool(scales and ("bias" in kernel.arrays or kernel.scales_each_run))
    return [order | fusing for fusing in [{}, *fusings] for order in [{}, *orders]]


def _parts(kernel: EmulatedKernel) -> list[np.ndarray]:
    """Each part's sums [parts, points, 1, 1]: with C at the start of the first, and without C."""
    accumulator, c = kernel.op.d.format, kernel.arrays.get("c")
    wide = total_format(accumulator).dtype
    runs = [run for part in kernel.runs for run in part]
    sums = np.zeros((len(runs), *kernel.shape), wide)
    lengths = np.array([len(run) for run in runs])
    for length in set(lengths.tolist()) - {0}:
        alike = np.flatnonzero(lengths == length)
        factors, count = kernel.factors(np.concatenate([runs[at] for at in alike])), len(alike) * kernel.shape[0]
        shapes = ((count, 1, -1), (count, -1, 1), (count, 1, -1), (count, -1, 1), (count, 1, -1))
        stacked: list[Any] = [x if x is None else x.reshape(to) for x, to in zip(factors[:5], shapes, strict=True)]
        zeros = np.zeros((count, 1, 1), accumulator.bits_dtype)
        bits = chain(kernel.op.arithmetic, Factors(*stacked)._replace(sparsity=factors.sparsity), zeros)
        sums[alike] = bits.view(accumulator.dtype).reshape(-1, len(alike), 1, 1).swapaxes(0, 1)
    without = sums
    if kernel.schedule.promote_every:
        ends = np.cumsum([len(part) for part in kernel.runs]).tolist()
        without = np.stack([_in_turn(sums[start:end]) for start, end in zip([0, *ends], ends, strict=False)])
    if c is None:
        return [without]
    first = without.copy()
    if kernel.schedule.promote_every:
        first[0] = _in_turn(np.concatenate([c.view(accumulator.dtype).astype(wide)[None], sums[: ends[0]]]))
    else:
        first[0] = kernel.chained(runs[0], c)
    return [first, without]


def _in_turn(terms: np.ndarray) -> np.ndarray:
    return np.asarray(np.add.accumulate(terms, dtype=terms.dtype)[-1])


def _added(parts: np.ndarray, formats: Formats, order: str) -> np.ndarray:
    partial, total = formats

    def through(values: np.ndarray, format: str | None) -> np.ndarray:
        return values if format is None else values.astype(get_format(format).dtype).astype(values.dtype)

    parts = through(parts[::-1] if order == "reverse" else parts, partial)
    if order == "tree":
        while len(parts) > 1:
            even = len(parts) & -2
            parts = np.concatenate([through(parts[:even:2] + parts[1::2], total), parts[even:]])
        return np.asarray(parts[0])
    if total is None:
        return _in_turn(parts)
    narrow = get_format(total).dtype
    running = parts[0].astype(narrow)
    for part in parts[1:]:
        running = (running.astype(parts.dtype) + part).astype(narrow)
    return np.asarray(running.astype(parts.dtype))
