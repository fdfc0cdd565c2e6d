"""Bits that were written as one format are read as another."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np

import emu
from emu import Error, Format, Instruction
from emu.formats import FORMATS
from emu.internal import as_built_in
from golden.checking.emulation.float_estimate import estimate
from golden.checking.emulation.kernel import EmulatedKernel, converted
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.schedules.candidates import catalogue, same_brand, same_extras

PROMISING = 0.7  # the share of the probe that an estimate must come near


def lookalikes(format: Format) -> list[Format]:
    """Itself, then the other formats of its width and sort."""
    alike = (each for each in FORMATS.values() if (each.bits, each.is_float) == (format.bits, format.is_float))
    return [format, *(each for each in alike if each.dtype != format.dtype and (each.signed or not each.is_float))]


@cache
def _is_in_use(format: Format, target: str) -> bool:
    """Whether this target or another of its brand takes it. Data for an H100 is never FNUZ."""
    family = same_brand(target)
    return not family or any(
        format in (op.a.format, op.b.format) for each in (target, *family) for op in catalogue(each)
    )


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    op, output = case.kernel.op, case.kernel.output
    own, points = (op.a.format, op.b.format), case.kernel.at(focus.probe)
    choices = ([each for each in lookalikes(format) if each == format or _is_in_use(each, op.target)] for format in own)
    for formats in list(product(*choices))[1:]:
        if _is_promising(case, focus, points, formats):
            for reader in _readers(op, formats):
                elsewhere = "" if reader.target == op.target else f", as {reader.target} does"
                message = _words(own, formats, "holds") + elsewhere + _ratio(own, formats)
                yield ChangedKernel(
                    kind="encoding", message=message, inject=partial(_read_by, reader), note=_as_scale(own, formats)
                )
        if own[0].is_float and all(format.nan_bits for format in formats):
            message = _words(formats, own, "was stored as") + _ratio(formats, own)
            yield ChangedKernel(
                kind="encoding", message=message, inject=partial(_stored_as, formats), note=_as_scale(formats, own)
            )
    if output.bits > 16 or not output.nan_bits:
        return
    for other in (each for each in lookalikes(output)[1:] if _is_in_use(each, op.target)):
        message = f"D was written as {other}, but is read here as {output}"
        yield ChangedKernel(kind="encoding", message=message, inject=partial(replace, output=other))


def _words(written: tuple[Format, ...], read: tuple[Format, ...], verb: str) -> str:
    clauses = {
        name: f"{verb} {x}, but its bits were read as {y}"
        for name, x, y in zip("AB", written, read, strict=True)
        if x != y
    }
    if len(clauses) == 2 and clauses["A"] == clauses["B"]:
        return f"Each of A and B {clauses['A']}"
    return "; ".join(f"{name} {clause}" for name, clause in clauses.items())


def _ratio(written: tuple[Format, ...], read: tuple[Format, ...]) -> str:
    pairs = list(zip(written, read, strict=True))
    shift = sum(x.bias - y.bias for x, y in pairs)
    if not shift or any(x.fraction_bits != y.fraction_bits for x, y in pairs):
        return ""
    return f", so every product is {2 ** abs(shift)} times too {'large' if shift > 0 else 'small'}"


def _as_scale(written: tuple[Format, ...], read: tuple[Format, ...]) -> str | None:
    return "A scale that is wrong by the same factor would give these bits too." if _ratio(written, read) else None


def _is_promising(case: Investigation, focus: Focus, points: EmulatedKernel, formats: tuple[Format, ...]) -> bool:
    """In ordinary arithmetic first, which spares compiling a unit for each pair of formats."""
    a, b, addend = estimate(points, formats)
    guess, theirs = (a.astype(np.float64) @ b + addend).ravel(), case.theirs[focus.probe]
    if points.epilogue.saturate:
        guess = guess.clip(points.output.lowest, points.output.largest)
    largest = min(points.output.largest, points.op.d.format.largest)
    # Near is three quarters of the error gone, or as close as a narrow unit's own rounding lets an estimate come.
    near = np.abs(guess - theirs) <= np.maximum(np.abs(case.residual[focus.probe]) / 4, np.abs(theirs) / 64)
    both_overflow = ~(np.abs(guess) < largest) & ~np.isfinite(theirs)
    return bool(np.mean(near | both_overflow) >= PROMISING)


def _readers(op: Instruction, formats: tuple[Format, ...]) -> list[Instruction]:
    """Units that take these formats: this target's, this one's own given them, and other targets'."""
    found = []
    for target in dict.fromkeys([op.target, *emu.targets()]):
        found += sorted(
            (
                each
                for each in catalogue(target, op.lanes)
                if (each.a.format, each.b.format, each.d.format) == (*formats, op.d.format) and same_extras(op, each)
            ),
            key=lambda each: (each.k != op.k, type(each.arithmetic) is not type(op.arithmetic), -each.k),
        )
        if target == op.target and (built_in := as_built_in(op.arithmetic)):
            with suppress(Error):  # this family cannot take them
                unit = replace(built_in, a=formats[0], b=formats[1])
                a, b = replace(op.a, format=formats[0]), replace(op.b, format=formats[1])
                found.append(replace(op, a=a, b=b, arithmetic=unit))
    distinct: dict[object, Instruction] = {}
    for each in found:
        distinct.setdefault(each.arithmetic, each)
    return list(distinct.values())


def _read_by(reader: Instruction, kernel: EmulatedKernel) -> EmulatedKernel:
    return replace(kernel, op=reader).scheduled(kernel.schedule)


def _stored_as(formats: tuple[Format, ...], kernel: EmulatedKernel) -> EmulatedKernel:
    a = converted(kernel.arrays["a"], kernel.op.a.format, formats[0])
    b = converted(kernel.arrays["b"], kernel.op.b.format, formats[1])
    return kernel.holding(a=a, b=b)
