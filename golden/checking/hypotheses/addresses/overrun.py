"""The last block of K is not masked, so the loop goes on into whatever follows in memory, or stays at the last k."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from emu.integers import round_up
from golden.checking.emulation.float_estimate import estimate
from golden.checking.emulation.kernel import EmulatedKernel, Load
from golden.checking.emulation.memory import StoredArray
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel

LONGEST = 256  # k past the end
SCREEN = 16  # outputs
MOST_NEAR = 0.7  # the share of those that an end must give; the last row reads memory of which nothing is known

Padding = Literal["zeros", "next", "last"]  # what an operand holds past K


class Tail(NamedTuple):
    a: Padding
    b: Padding
    words: str


TAILS = (Tail("next", "next", "A and B were read"), Tail("last", "last", "The last k of A and B was read again"))
# A masked operand hides all of the other but its NaNs and Infs.
HALF_MASKED = (Tail("next", "zeros", "A was read"), Tail("zeros", "next", "B was read"))


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    kernel = case.kernel
    if not case.may_reorder or kernel.inseparable_k > 1 or kernel.scales_each_run or not case.gross[focus.probe].any():
        return
    a, b = case.stored("a"), case.stored("b")
    few = tuple(index[:SCREEN] for index in focus.probe)

    def reads(tail: Tail, end: int) -> dict[str, Load]:
        return {"a": _longer(a, 2, end, tail.a), "b": _longer(b, 1, end, tail.b)}

    for tail in TAILS if np.isfinite(case.theirs[few]).all() else (*HALF_MASKED, *TAILS):
        longest = _with_k(kernel.k + LONGEST, kernel.at(few, reads(tail, kernel.k + LONGEST)))
        end = _likeliest_end(case, few, estimate(longest).terms()[:, kernel.k :].cumsum(axis=1))
        if end:
            message = f"{tail.words} past K, as far as k {end - 1}, where the padding should have been zeros"
            inject = partial(_with_k, end)
            yield ChangedKernel(kind="address", message=message, reads=reads(tail, end), inject=inject, freedom=8)
            return


def _likeliest_end(case: Investigation, few: tuple[np.ndarray, ...], gained: np.ndarray) -> int | None:
    """`gained` is [outputs, ends]: what each end adds. Among equals, the first that ends an instruction."""
    errors, slack = case.residual[few][:, None], case.tolerance[few][:, None]
    is_near = np.abs(gained - errors) <= slack + np.abs(errors) / 128
    shares = (is_near | (~np.isfinite(gained) & ~np.isfinite(errors))).mean(axis=0)
    if shares.max() < MOST_NEAR:
        return None
    ends = case.kernel.k + 1 + np.flatnonzero(shares == shares.max())
    whole = round_up(int(ends[0]), case.kernel.op.k)
    return int(whole if whole in ends else ends[0])


def _longer(stored: StoredArray, axis: int, end: int, padding: Padding) -> Load:
    last = stored.shape[axis] - 1

    def values(*points: np.ndarray) -> np.ndarray:
        if padding == "last":
            points = (*points[:axis], np.minimum(points[axis], last), *points[axis + 1 :])
        addresses = stored.addressing(*points)
        return stored.load(np.where(points[axis] > last, -1, addresses) if padding == "zeros" else addresses)

    return Load((*stored.shape[:axis], end, *stored.shape[axis + 1 :]), values)


def _with_k(k: int, kernel: EmulatedKernel) -> EmulatedKernel:
    return replace(kernel, k=k).scheduled(kernel.schedule)
