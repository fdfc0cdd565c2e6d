"""Looking for a schedule, a sibling instruction or an order of scaling that gives some outputs' bits.

Emulating a whole product for each of a thousand candidates would take too long. So each way of cutting K is tried on
4 outputs, the witnesses; if it gives those, on 16; and then on 64. Nearly all fail on the first 4.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from emu import Error, Instruction, Schedule
from emu.internal import SCALE_ORDERS, StackedOrder, is_compiled, mixes_blocks
from golden.checking.emulation.float_estimate import estimate, relative_noise
from golden.checking.emulation.kernel import EmulatedKernel, Points
from golden.checking.emulation.outcome import Outcome, spacing
from golden.checking.schedules.candidates import Settings, siblings, tiers

FIRST = 4  # outputs that every candidate is tried on
MOST_WITNESSES = 64
STAGES = (FIRST, 4 * FIRST, MOST_WITNESSES)
TRIES = 1200  # ways of cutting K, in one search
LONG_K = 4096  # past this, K can be cut in many more ways
PLAIN_WORK = 1 << 19  # multiply-adds, in one search with an arithmetic written in Python
MOST_FAR = 0.05  # the share of outputs that may be further off than a reordering is likely to take them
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
        self._whole, self._kernel_at = outcome, kernel_at
        self.points = tuple(index[:0] for index in points)
        self.add(points)

    def __len__(self) -> int:
        return len(self.points[0])

    def add(self, points: Points) -> None:
        """Rounded outputs agree with most schedules, so those that have just refuted one go to the front."""
        self.points = tuple(np.r_[new, old][:MOST_WITNESSES] for new, old in zip(points, self.points, strict=True))
        self.kernel = self._kernel_at(self.points)
        self.outcome = self._whole[tuple(index[:, None, None] for index in self.points)]
        self._by_op: dict[int, EmulatedKernel] = {}

    def ways(self, candidate: EmulatedKernel, count: int, formats: Sequence[Formats]) -> list[Way]:
        """The ways of adding up this candidate's parts that give the first `count` witnesses."""
        op = candidate.op
        if id(op) not in self._by_op:
            self._by_op[id(op)] = self.kernel.running(op, Schedule())
        arrays = {name: array[:count] for name, array in self._by_op[id(op)].arrays.items()}
        return list(_fitting_ways(replace(candidate, arrays=arrays), self.outcome[:count], formats))


def search(
    witnesses: Witnesses, *, any_sibling: bool = True, formats: Sequence[Formats] | None = None, tries: int = TRIES
) -> Iterator[Way]:
    """Ways that give every witness. Sums are narrowed only to `formats`, or as the kernel's own schedule has it.

    The caller may add witnesses between one way and the next.
    """
    asked = witnesses.kernel
    if not asked.working.is_float and not getattr(asked.op.arithmetic, "saturate", False):
        return  # wrapping integer sums are the same in any order
    own_formats = (asked.schedule.partial_format, asked.schedule.total_format)
    # Scales for each block of k leave no choice of where to promote.
    start = Schedule(promote_every=asked.schedule.promote_every if asked.scales_each_run else None)
    ops = siblings(asked.op) if any_sibling else [asked.op]
    kernels = [asked.running(op, start) for op in ops if (start.promote_every or op.k) % op.k == 0]
    if not formats and not any(own_formats):
        kernels = [kernel for kernel in kernels if _is_near(kernel, witnesses.outcome)]
    formats = formats or list(dict.fromkeys([own_formats, (None, None)]))
    tries = _budget(asked, tries)
    for candidate in _candidates(kernels, start.settings):
        ways, stages = _staged(candidate, witnesses, formats)
        tries -= stages * _cost(candidate)
        tried_on = witnesses.kernel
        for way in ways:
            if witnesses.kernel is tried_on or way in witnesses.ways(candidate, FIRST, formats):
                yield way
        if tries <= 0:
            return


def _staged(candidate: EmulatedKernel, witnesses: Witnesses, formats: Sequence[Formats]) -> tuple[list[Way], int]:
    """The ways that give every witness, and how many stages it took to tell."""
    ways, stages = witnesses.ways(candidate, STAGES[0], formats), 1
    while ways and STAGES[stages - 1] < len(witnesses):
        ways = [way for way in witnesses.ways(candidate, STAGES[stages], formats) if way in ways]
        stages += 1
    return ways, stages


def _budget(kernel: EmulatedKernel, tries: int) -> int:
    if kernel.k % kernel.op.k:  # a ragged K can be cut in the most ways of all
        tries *= 4
    elif kernel.k > LONG_K:
        tries *= 2
    if not is_compiled(kernel.op.arithmetic):
        tries = min(tries, 1 + PLAIN_WORK // (FIRST * kernel.k + 1))
    return tries


def _can_stack(kernel: EmulatedKernel) -> bool:
    return kernel.is_ordinary and not kernel.scales_each_run


def _cost(candidate: EmulatedKernel) -> int:
    """In tries. Unless its runs can be stacked, each is a call of its own."""
    if _can_stack(candidate):
        return 1
    return 1 + len(candidate.runs) * len(candidate.runs[0]) // 2


def _is_near(points: EmulatedKernel, outcome: Outcome) -> bool:
    """Whether these outputs are no further from this kernel's than reordering is likely to take them."""
    values = points.compute().view(outcome.format.dtype).astype(np.float64)
    noise = relative_noise(points) * estimate(points).sizes()
    slack = noise + spacing(values, outcome.format) + 4 * spacing(values, points.working) + outcome.width
    if not outcome.format.is_float:
        slack += 1
    return bool(np.mean(np.abs(outcome.values - values) > slack) <= MOST_FAR)


def _candidates(kernels: list[EmulatedKernel], fixed: Settings) -> Iterator[EmulatedKernel]:
    """Each kernel under each way of cutting K, tier by tier."""
    plans = [tiers(kernel.op, kernel.k if kernel.ks is None else len(kernel.ks)) for kernel in kernels]
    for number, tier in enumerate(zip(*plans, strict=True)):
        for at, kernel in enumerate(kernels):
            if number > 0 and not _deserves_every_tier(kernel.op, [each.op for each in kernels[:at]]):
                continue
            for settings in tier[at]:
                try:
                    candidate = kernel.scheduled(Schedule(**settings | fixed))
                except Error:
                    continue
                if _keeps_blocks(candidate):
                    yield candidate


def _deserves_every_tier(op: Instruction, earlier: list[Instruction]) -> bool:
    """Instructions with one arithmetic differ only in their k orders, and few kernels widen inputs past 16 bits."""
    if not earlier:
        return True
    is_new = op.arithmetic not in [each.arithmetic for each in earlier]
    return is_new and op.a.format.bits <= max(16, earlier[0].a.format.bits)


def _keeps_blocks(kernel: EmulatedKernel) -> bool:
    """No sparse group is parted, and neither are the k under one scale."""
    op, every = kernel.op, kernel.schedule.promote_every
    if kernel.scales_each_run and every and kernel.ks is None:
        return not mixes_blocks(kernel.runs, every)
    whole = min(op.k, kernel.inseparable_k)
    order = np.array(kernel.schedule.k_order or range(whole))
    return len(order) % whole == 0 and bool((np.diff(order.reshape(-1, whole)) == 1).all())


def _fitting_ways(kernel: EmulatedKernel, outcome: Outcome, formats: Sequence[Formats]) -> Iterator[Way]:
    """Every way of adding up one set of parts is tried at once, since computing the parts is the larger cost."""
    endings = StackedOrder.endings(kernel, formats, len(kernel.runs))
    if not _can_stack(kernel):
        for ending, scaling in product(endings, _scalings(kernel)):
            way = Way(kernel.op, replace(kernel.schedule, **ending._asdict()), scaling)
            if outcome.agrees(way.apply(kernel).compute()).all():
                yield way
        return
    totals = StackedOrder(kernel).totals(endings)
    for scaling in _scalings(kernel):
        finishing = replace(kernel, epilogue=replace(kernel.epilogue, **scaling)) if scaling else kernel
        for at in np.flatnonzero(outcome.agrees(finishing.finish(totals)).all(axis=(1, 2, 3))):
            yield Way(kernel.op, replace(kernel.schedule, **endings[at]._asdict()), scaling)


def _scalings(kernel: EmulatedKernel) -> list[Settings]:
    """The user's own order of scaling first, then the others that could differ from it."""
    own = kernel.epilogue
    scales = kernel.arrays.keys() & {"scale_a", "scale_b"}
    orders: list[Settings] = [{}]
    if len(scales) == 2:
        orders += [{"scale_order": order} for order in SCALE_ORDERS if order != own.scale_order]
    fusings: list[Settings] = [{}]
    if scales and ("bias" in kernel.arrays or kernel.scales_each_run):
        fusings.append({"fused": not own.fused})
    return [order | fusing for fusing in fusings for order in orders]
