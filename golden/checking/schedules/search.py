"""Looking for a schedule, a sibling instruction or an order of scaling that gives some outputs' bits.

Emulating a whole product for each of a thousand candidates would take too long. So each way of cutting K is tried on
4 outputs, the witnesses; if it gives those, on 16; and then on 64. Nearly all fail on the first 4.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emu import Error, Instruction, Schedule
from emu.internal import is_compiled, mixes_blocks
from golden.checking.emulation.float_estimate import estimate, relative_noise
from golden.checking.emulation.kernel import EmulatedKernel, Points
from golden.checking.emulation.outcome import Outcome, spacing
from golden.checking.emulation.rounding_bound import could_give
from golden.checking.schedules.candidates import Settings, siblings, tiers
from golden.checking.schedules.endings import Formats, can_stack, results
from golden.checking.schedules.narrow_sums import likely_splits, variants

FIRST = 4  # outputs that every candidate is tried on
MOST_WITNESSES = 64
STAGES = (FIRST, 4 * FIRST, MOST_WITNESSES)
TRIES = 1200  # ways of cutting K, in one search
LONG_K = 4096  # past this, K can be cut in many more ways
PLAIN_WORK = 1 << 19  # multiply-adds, in one search with an arithmetic written in Python
NOISE_SHARE = 1 / 4  # of the usual margin, since a few outputs may pass it
MOST_FAR = 0.05  # the share of outputs that may be further off than a reordering is likely to take them


class Way(NamedTuple):
    """How a kernel orders its work."""

    op: Instruction
    schedule: Schedule
    scaling: Settings  # of the epilogue

    def apply(self, kernel: EmulatedKernel) -> EmulatedKernel:
        return kernel.running(self.op, self.schedule).finishing(**self.scaling)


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
    kernels = _kernels(asked, any_sibling)
    is_screened = bool(formats) and can_stack(asked) and asked.ks is None
    if formats and is_screened:
        candidates = _narrow_candidates(kernels, witnesses, formats)
    else:
        if not formats and not any(own_formats):
            kernels = [kernel for kernel in kernels if _is_near(kernel, witnesses.outcome)]
        candidates = _candidates(kernels)
    formats = formats or list(dict.fromkeys([own_formats, (None, None)]))
    tries = _budget(asked, tries)
    for candidate in candidates:
        if is_screened:
            formats = [(candidate.schedule.partial_format, candidate.schedule.total_format)]
        ways, stages = _staged(candidate, witnesses, formats)
        tries -= stages * _cost(candidate)
        tried_on = witnesses.kernel
        for way in ways:
            if witnesses.kernel is tried_on or way in witnesses.ways(candidate, FIRST, formats):
                yield way
        if tries <= 0:
            return


def _kernels(asked: EmulatedKernel, any_sibling: bool) -> list[EmulatedKernel]:
    """On each instruction that it could use, under the plainest schedule."""
    start = Schedule(promote_every=asked.scale_length)
    ops = [op for op in (siblings(asked.op) if any_sibling else [asked.op]) if (asked.scale_length or op.k) % op.k == 0]
    ops = [op for op in ops if op.k <= asked.op.k or op.k < 2 * asked.k]  # none that would be half padding
    kernels = [asked.running(op, start) for op in ops]
    is_scaled = any(scale is not None for scale in asked.final_scales())
    if "bias" in asked.arrays and asked.op.d.format.bits >= 32 and asked.op.d.format.is_float and not is_scaled:
        kernels.insert(1, kernels[0].finishing(bias_first=not asked.epilogue.bias_first))
    return kernels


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


def _cost(candidate: EmulatedKernel) -> int:
    """In tries. Unless its runs can be stacked, each is a call of its own."""
    if can_stack(candidate):
        return 1
    return 1 + len(candidate.runs) * len(candidate.runs[0]) // 2


def _is_near(points: EmulatedKernel, outcome: Outcome) -> bool:
    """Whether these outputs are no further from this kernel's than reordering is likely to take them."""
    values = points.unrounded().compute().astype(np.float64)
    noise = NOISE_SHARE * relative_noise(points) * estimate(points).sizes() + 4 * spacing(values, points.working)
    if not points.working.is_float or points.before_writing or points.after_writing or points.output != outcome.format:
        values = points.compute().view(outcome.format.dtype).astype(np.float64)
        slack = noise + spacing(values, outcome.format) + outcome.width + (0 if outcome.format.is_float else 1)
        return bool(np.mean(np.abs(outcome.values - values) > slack) <= MOST_FAR)
    is_far = ~could_give(points, outcome, values, noise) & np.isfinite(outcome.values - noise)
    return bool(is_far.mean() <= MOST_FAR)


def _candidates(kernels: list[EmulatedKernel]) -> Iterator[EmulatedKernel]:
    """Each kernel under each way of cutting K, tier by tier."""
    plans = [tiers(kernel.op, kernel.k if kernel.ks is None else len(kernel.ks)) for kernel in kernels]
    for number, tier in enumerate(zip(*plans, strict=True)):
        for at, kernel in enumerate(kernels):
            if number == 0 or _deserves_every_tier(kernel.op, [each.op for each in kernels[:at]]):
                yield from _scheduled(kernel, tier[at])


def _narrow_candidates(
    kernels: list[EmulatedKernel], witnesses: Witnesses, formats: Sequence[Formats]
) -> Iterator[EmulatedKernel]:
    for split in likely_splits(kernels[0], witnesses.outcome, formats):
        for kernel in kernels:
            yield from _scheduled(kernel, variants(kernel, kernels[0].op, split))


def _scheduled(kernel: EmulatedKernel, every_settings: Iterable[Settings]) -> Iterator[EmulatedKernel]:
    """Under those that it can have. Scales for blocks of k need a promotion at least once in each."""
    length = kernel.scale_length
    for settings in every_settings:
        if length and length % settings.get("promote_every", length):
            continue
        promoting: Settings = {"promote_every": length}
        try:
            candidate = kernel.scheduled(Schedule(**promoting | settings))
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
    op = kernel.op
    if kernel.scale_length and kernel.ks is None:
        return not mixes_blocks(kernel.runs, kernel.scale_length)
    whole = min(op.k, kernel.inseparable_k)
    order = np.array(kernel.schedule.k_order or range(whole))
    return len(order) % whole == 0 and bool((np.diff(order.reshape(-1, whole)) == 1).all())


def _fitting_ways(kernel: EmulatedKernel, outcome: Outcome, formats: Sequence[Formats]) -> Iterator[Way]:
    endings, scalings, values = zip(*results(kernel, formats), strict=True)
    for at in np.flatnonzero(outcome.agrees(np.stack(values)).all(axis=(1, 2, 3))):
        scaling = {"bias_first": kernel.epilogue.bias_first} | scalings[at]
        yield Way(kernel.op, replace(kernel.schedule, **endings[at]._asdict()), scaling)
