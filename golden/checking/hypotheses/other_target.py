"""The bits are another unit's: another target's, or this one's with a parameter, a rule or a defect changed.

The suspects come from `golden.suspects`, as they do for `verify`. This module says when each is worth emulating.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np

from emu import Error, Instruction
from emu.arithmetic import Arithmetic, Family, RoundedNetwork
from emu.errors import listing
from emu.formats import F32
from emu.internal import as_built_in
from golden.checking.emulation.float_estimate import estimate
from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.engine.focus import Focus, closure
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.schedules.candidates import same_brand, same_extras
from golden.suspects import neighbours
from golden.suspects.neighbours import Neighbour
from golden.suspects.other_targets import Occurrence, other_units
from golden.suspects.rule_changes import flushed

KIND = "other-target"
PLAIN = "The bits are those of plain f32 arithmetic"
COMMONEST = 24  # schedules
ROUGH = 2.0**-4  # of an output's usual size: no unit is further off than this on ordinary values
TINY = 2.0**-100  # products this small may give a subnormal result
MANY_SUBNORMALS = 1 / 8  # of an operand: flushing so many can move a result by any amount
SCREEN = 6  # wrong outputs, and as many others, that a neighbour must give before it is compiled
SCREENED_PRODUCTS = 1 << 14  # the plain definition is slow, so a long K leaves time for only the nearest neighbours
PYTHON_PRODUCTS = 1 << 18  # the largest product that is emulated under a changed rule, which is not compiled
ONLY_EVERYWHERE = 1 << 30  # more evidence than a region can give: a unit is the same in every output


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    op, points = case.kernel.op, case.kernel.at(focus.probe)
    unit = as_built_in(op.arithmetic)
    if not op.a.format.is_float:
        if unit:
            yield _other_overflow(op, unit)
        return
    if not _could_be_another_unit(case, focus):
        return
    has_subnormals = any(_subnormals(points, name).any() for name in ("abc" if points.sums_c else "ab"))
    plain = [
        fault
        for fault in _plain_f32(op)
        if case.outcome[focus.probe].agrees(fault.inject(points).compute().ravel()).all()
    ]
    yield from plain[:1]
    if unit:
        yield from _mended(op, unit)
        # Some targets' units are plain f32 too, which is worth saying only of the same maker's.
        yield from _other_targets(op, unit, has_subnormals, same_brand_only=bool(plain))
    if has_subnormals:
        yield from _flushed_operands(points)
    if unit and (has_subnormals or _sizes(case, focus).min() < TINY):
        yield from _flushed_results(op, unit)


def propose_reordered(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    """Each other target's unit under the commonest schedules, which costs enough to be a last resort."""
    op = case.kernel.op
    unit = _float_unit(op)
    if unit is None or not case.may_reorder or not focus.is_all:
        return
    if np.median(np.abs(case.residual[focus.probe]) / np.abs(case.ours[focus.probe])) < ROUGH / 4:
        for fault in (*_plain_f32(op)[:1], *_other_targets(op, unit, has_subnormals=False)):
            with suppress(Error):
                for way in islice(case.ways(focus.probe, None, fault, tries=COMMONEST), 1):
                    inject = partial(fault.inject, schedule=way.schedule)  # type: ignore[call-arg]
                    yield replace(
                        fault,
                        message=f"{fault.words}, under {way.schedule}",
                        inject=inject,
                        freedom=math.log2(COMMONEST),
                    )
                    if fault.words.startswith(PLAIN):
                        return


def propose_neighbours(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    """Units that no target has, such as this one with a bit less. They are many, so they are a last resort too."""
    op, unit = case.kernel.op, _float_unit(case.kernel.op)
    if unit is None or not focus.is_all or not _could_be_another_unit(case, focus):
        return
    gives_sample = _Screen(case, focus)
    is_small = case.wrong.size * case.kernel.k <= PYTHON_PRODUCTS
    for suspect in _neighbours(unit)[: SCREENED_PRODUCTS // case.kernel.k]:
        with suppress(Error):  # the instruction cannot take this unit
            if (is_small or isinstance(suspect.unit, Family)) and gives_sample(suspect.unit):
                message = f"The bits are those of a unit that {suspect.behaviour}"
                if suspect.changes:
                    message += f" ({', '.join(f'{name}={new!r}' for name, new in suspect.changes.items())})"
                fault = _running(message, replace(op, arithmetic=suspect.unit))
                yield replace(fault, is_fallback=True, least_evidence=ONLY_EVERYWHERE)


@lru_cache(maxsize=64)
def _neighbours(unit: Family) -> list[Neighbour]:
    """The least changes first, and each unit once."""
    found: dict[Arithmetic, Neighbour] = {}
    for suspect in (*neighbours.mutants(unit), *neighbours.other_designs(unit), *neighbours.single_changes(unit)):
        found.setdefault(suspect.unit, suspect)
    return list(found.values())


class _Uncompiled:
    """A unit's plain definition alone."""

    def __init__(self, unit: Arithmetic) -> None:
        self.depth, self.step = unit.depth, unit.step


class _Screen:
    """Whether a unit gives a few outputs, one at a time and plainly, since most suspects fail on the first."""

    def __init__(self, case: Investigation, focus: Focus) -> None:
        self.op = case.kernel.op
        samples = (focus.sample(SCREEN), case.anywhere(SCREEN))
        points = [tuple(index[at : at + 1] for index in some) for some in samples for at in range(len(some[0]))]
        self.outputs = [(case.kernel.at(point), case.outcome[point]) for point in points]

    def __call__(self, unit: Arithmetic) -> bool:
        op = replace(self.op, arithmetic=_Uncompiled(unit))
        return all(outcome.agrees(kernel.running(op).compute().ravel()).all() for kernel, outcome in self.outputs)


def _float_unit(op: Instruction) -> Family | None:
    return as_built_in(op.arithmetic) if op.a.format.is_float else None


def _could_be_another_unit(case: Investigation, focus: Focus) -> bool:
    points = case.kernel.at(focus.probe)
    return (
        _errors_are_small(case, focus, points)
        or _gross_errors_are_scattered(case)
        or any(_subnormals(points, name).mean() > MANY_SUBNORMALS for name in "ab")
    )


def _sizes(case: Investigation, focus: Focus) -> np.ndarray:
    """The usual size of each probed output, which cancellation does not shrink."""
    terms = case.estimate(focus.probe).terms()
    return np.asarray(np.sqrt((terms * terms).sum(axis=1)))


def _errors_are_small(case: Investigation, focus: Focus, points: EmulatedKernel) -> bool:
    """Whether most probed outputs are near the exact sum, or ours, or the sum without subnormals."""
    theirs, sizes = case.theirs[focus.probe], _sizes(case, focus)
    numbers = estimate(points)
    exact = numbers.terms().sum(axis=1) + numbers.addend.ravel()
    normal = estimate(_flushing("ab", points))
    is_near = sizes < TINY
    for guess in (exact, case.ours[focus.probe], (normal.a @ normal.b + normal.addend).ravel()):
        is_near |= ~(np.abs(theirs - guess) > ROUGH * (sizes + np.abs(guess)))  # a NaN rules nothing out
    return bool(is_near.mean() >= 0.5)


def _gross_errors_are_scattered(case: Investigation) -> bool:
    """A defect, such as a sum that wraps, is far off, but only here and there."""
    count = np.count_nonzero(case.gross)
    return bool(count < case.gross.size // 4 and np.count_nonzero(closure(case.gross)) > count)


def _running(message: str, other: Instruction) -> ChangedKernel:
    return ChangedKernel(
        kind=KIND, message=message, inject=partial(EmulatedKernel.running, op=other), is_everywhere=True
    )


@lru_cache(maxsize=64)
def _plain_f32_on(op: Instruction) -> list[ChangedKernel]:
    operands = {"a": op.a, "b": op.b}
    if op.a.format.ignored_bits:  # and then it reads every bit of the inputs
        operands = {name: replace(operand, format=F32) for name, operand in operands.items()}
    ways = {"a fused multiply-add for each k": True}
    if 2 * (operands["a"].format.fraction_bits + 1) > F32.fraction_bits + 1:  # or the products are exact anyway
        ways["a multiplication and an addition for each k"] = False
    faults = []
    for words, fused in ways.items():
        formats: dict[str, Any] = {name: operand.format for name, operand in operands.items()}
        unit = RoundedNetwork(**formats, accumulator=F32, depth=1, order="c + p0", fused=fused)
        if unit != op.arithmetic:
            message = f"{PLAIN}, with {words}, not of the matrix unit of {op.target}"
            faults.append(_running(message, replace(op, a=operands["a"], b=operands["b"], arithmetic=unit)))
    return faults


def _plain_f32(op: Instruction) -> list[ChangedKernel]:
    """What a kernel gives that does not use the matrix unit at all."""
    unit = _float_unit(op)
    if unit is None or op.d.format != F32 or op.sparsity or op.a_scale:
        return []
    try:
        return _plain_f32_on(
            op if unit is op.arithmetic else replace(op, arithmetic=unit)
        )  # a subclass may have no hash
    except Error:  # that family cannot take these formats
        return []


def _other_overflow(op: Instruction, unit: Family) -> ChangedKernel:
    saturates = unit.datapath.saturates
    does, should = ("wrap", "saturates") if saturates else ("saturate", "wraps")
    other = replace(op, arithmetic=replace(unit, saturate=not saturates))  # type: ignore[call-arg]
    return _running(f"The sums {does} on overflow, but {op.name} on {op.target} {should}", other)


def _mended(op: Instruction, unit: Family) -> Iterator[ChangedKernel]:
    for name, mended, _ in neighbours.repairs(unit):
        message = f"The bits are those of {op.target} with its known defect {name!r} mended"
        yield _running(message, replace(op, arithmetic=mended))


def _other_targets(
    op: Instruction, unit: Family, has_subnormals: bool, same_brand_only: bool = False
) -> Iterator[ChangedKernel]:
    built_in = op if unit is op.arithmetic else replace(op, arithmetic=unit)  # a subclass may have no hash
    for other, where in _other_units(built_in):
        if same_brand_only and other.target not in same_brand(op.target):
            continue
        message = f"The bits are those of {where} ({other.name})"
        if has_subnormals and _flushes(other) and not _flushes(op):
            message += ", which flushes subnormals"
        yield _running(f"{message}, not of {op.target}", other)


@lru_cache(maxsize=64)
def _other_units(op: Instruction) -> list[tuple[Instruction, str]]:
    """One instruction for each other arithmetic that takes the same arrays, and the targets that have it."""

    def accepts(other: Instruction) -> bool:
        same_dtypes = all(other.operands[name].format.dtype == op.operands[name].format.dtype for name in "abd")
        return same_dtypes and same_extras(op, other)

    found = other_units(op.arithmetic, accepts, op.lanes).values()
    return [(occurrences[0].op, where) for occurrences in found if (where := _owners(op, occurrences))]


def _owners(op: Instruction, occurrences: list[Occurrence]) -> str:
    """As in "sm_80 or sm_86". The instruction's own target is named only for another number of lanes."""
    names: dict[str, str] = {}
    for each in occurrences:
        if not each.has_usual_lanes:
            names.setdefault(each.target, f"{each.target} with {each.lanes} lanes")
        elif each.target != op.target:
            names.setdefault(each.target, each.target)
    return listing(names.values())


def _flushed_operands(points: EmulatedKernel) -> Iterator[ChangedKernel]:
    target = points.op.target
    for names in ("ab", "abc", "a", "b"):
        if "c" not in names or points.sums_c:
            message = f"Subnormals in {listing(names.upper(), 'and')} were flushed to zero, which {target} does not do"
            yield ChangedKernel(kind=KIND, message=message, inject=partial(_flushing, names), is_fallback=True)


def _flushed_results(op: Instruction, unit: Family) -> Iterator[ChangedKernel]:
    for what, inputs_too in (("results", False), ("inputs and results", True)):
        if flushing := neighbours.flushing_results(unit, inputs_too=inputs_too):
            message = f"Subnormal {what} were flushed to zero, which {op.target} does not do"
            yield replace(_running(message, replace(op, arithmetic=flushing)), is_fallback=True)


def _flushes(op: Instruction) -> bool:
    return bool(op.arithmetic.readings[0].flush != "none")


def _flushed(kernel: EmulatedKernel, name: str) -> np.ndarray:
    return flushed(kernel.op.operands[name].format, kernel.arrays[name])


def _subnormals(kernel: EmulatedKernel, name: str) -> np.ndarray:
    return np.asarray(_flushed(kernel, name) != kernel.arrays[name])


def _flushing(names: str, kernel: EmulatedKernel) -> EmulatedKernel:
    return kernel.holding(**{name: _flushed(kernel, name) for name in names})
