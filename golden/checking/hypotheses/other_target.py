"""The bits are another unit's: another target's, or this one's with subnormals flushed or a defect mended."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice

import numpy as np

import emu
from emu import Error, Instruction
from emu.errors import listing
from emu.internal import get_target, is_compiled
from golden.checking.emulation.float_estimate import estimate
from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.engine.investigation import Focus, Investigation, closure
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.schedules.candidates import catalogue, same_extras

COMMONEST = 24  # schedules
ROUGH = 2.0**-4  # of an output's usual size: no unit is further off than this on ordinary values


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    op, points = case.kernel.op, case.kernel.at(focus.probe)
    unit = op.arithmetic
    if not op.a.format.is_float:
        yield from _other_overflow(op)
        return
    has_subnormals = any(
        (_flushed(points, name) != points.arrays[name]).any() for name in "abc" if name in points.arrays
    )
    terms, theirs = case.estimate.terms(focus.probe), case.theirs[focus.probe]
    exact, sizes = terms.sum(axis=1) + case.estimate.addend[focus.probe], np.sqrt((terms * terms).sum(axis=1))
    flushed = estimate(_flushing("ab", points))
    guesses = (exact, case.ours[focus.probe], (flushed.a @ flushed.b + flushed.addend).ravel())
    is_small = np.any([~(np.abs(theirs - x) > ROUGH * (sizes + np.abs(x))) for x in guesses], axis=0)
    # A defect, such as a sum that wraps, is far off, but only here and there.
    is_rare = np.count_nonzero(case.gross) < case.gross.size // 4 and closure(case.gross).sum() > case.gross.sum()
    if np.mean(is_small | (sizes < 2.0**-100)) < 0.5 and not is_rare and not _mostly_subnormal(points):
        return
    for name, repair in (unit.repairs() if is_compiled(unit) else {}).items():
        mended = replace(op, arithmetic=replace(unit, **repair))
        yield _fault(f"The bits are those of {op.target} with its known defect {name!r} mended", mended)
    for other, where in _other_units(op) if is_compiled(unit) else ():
        flushes = ", which flushes subnormals" * (has_subnormals and _flushes(other) and not _flushes(op))
        yield _fault(f"The bits are those of {where} ({other.name}){flushes}, not of {op.target}", other)
    for names in ("ab", "abc", "a", "b") if has_subnormals else ():
        if set(names) <= points.arrays.keys():
            message = (
                f"Subnormals in {listing(names.upper(), 'and')} were flushed to zero, which {op.target} does not do"
            )
            yield ChangedKernel(
                kind="other-target", message=message, inject=partial(_flushing, names), is_fallback=True
            )
    if is_compiled(unit) and hasattr(unit, "flush_result") and (has_subnormals or sizes.min() < 2.0**-100):
        for inputs in (False, True):
            flushing = replace(op, arithmetic=replace(unit, flush_inputs=inputs, flush_result=True))
            message = f"Subnormal {'inputs and ' * inputs}results were flushed to zero, which {op.target} does not do"
            yield replace(_fault(message, flushing), is_fallback=True)


def propose_reordered(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    """Each other unit under the commonest schedules, which costs enough to be a last resort."""
    op, everywhere = case.kernel.op, np.ones(case.wrong.shape, bool)
    if not (case.may_reorder and is_compiled(op.arithmetic) and op.a.format.is_float and focus.is_all):
        return
    if np.median(np.abs(case.residual[focus.probe]) / np.abs(case.ours[focus.probe])) < ROUGH / 4:
        for other, where in _other_units(op):
            fault = _fault(f"The bits are those of {where} ({other.name}), not of {op.target}", other)
            with suppress(Error):
                for way in islice(case.ways(focus.probe, everywhere, fault, tries=COMMONEST), 1):
                    inject = partial(EmulatedKernel.running, op=other, schedule=way.schedule)
                    yield replace(fault, message=f"{fault.words}, under {way.schedule}", inject=inject)


def _fault(message: str, other: Instruction) -> ChangedKernel:
    return ChangedKernel(kind="other-target", message=message, inject=partial(EmulatedKernel.running, op=other))


def _other_overflow(op: Instruction) -> Iterator[ChangedKernel]:
    if is_compiled(op.arithmetic):
        does, should = ("wrap", "saturates") if op.arithmetic.saturate else ("saturate", "wraps")
        other = replace(op, arithmetic=replace(op.arithmetic, saturate=not op.arithmetic.saturate))
        yield _fault(f"The sums {does} on overflow, but {op.name} on {op.target} {should}", other)


@lru_cache(maxsize=64)
def _other_units(op: Instruction) -> list[tuple[Instruction, str]]:
    """One instruction for each other arithmetic with these formats, and the targets that have it."""
    found: dict[object, tuple[Instruction, list[str]]] = {}
    formats = [op.operands[name].format.dtype for name in "abd"]
    for target in emu.targets():
        sizes = get_target(target).wave_sizes
        usual = op.lanes if op.lanes in sizes and len(sizes) > 2 else sizes[0]
        for lanes in dict.fromkeys([usual, *sizes]):
            for other in catalogue(target, lanes):
                if [other.operands[name].format.dtype for name in "abd"] != formats or not same_extras(op, other):
                    continue
                names = found.setdefault(other.arithmetic, (other, []))[1]
                if target == op.target and lanes == usual:
                    names.append("")
                elif not any(name.split(" ")[0] == target for name in names):
                    names.append(target if lanes == usual else f"{target} with {lanes} lanes")
    return [
        (other, listing(filter(None, names)) or f"{op.target}'s other instruction")
        for unit, (other, names) in found.items()
        if unit != op.arithmetic and any(names)
    ]


def _flushes(op: Instruction) -> bool:
    return bool(op.arithmetic.readings[0].flush != "none")


def _flushed(kernel: EmulatedKernel, name: str) -> np.ndarray:
    bits, format = kernel.arrays[name], kernel.op.operands[name].format
    zero = bits & (0 if format.specials == "zero_nan" else format.sign_bit)
    return np.where((bits & format.exponent_mask == 0) & (bits != format.sign_bit), zero, bits)


def _mostly_subnormal(kernel: EmulatedKernel) -> bool:
    return any(np.mean(_flushed(kernel, name) != kernel.arrays[name]) > 1 / 8 for name in "ab")


def _flushing(names: str, kernel: EmulatedKernel) -> EmulatedKernel:
    return kernel.holding(**{name: _flushed(kernel, name) for name in names})
