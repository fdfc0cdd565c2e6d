"""Sums, or the operands, pass through a narrower format."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, product

import numpy as np

from emu import Format, cast
from emu.formats import BF16, E4M3, E5M2, F16, F32, TF32
from golden.checking.emulation.kernel import EmulatedKernel, Narrowing
from golden.checking.engine.investigation import Focus, Investigation
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.schedules.candidates import catalogue, same_extras
from golden.checking.schedules.search import TRIES, Way

NARROW = (F32, F16, BF16, TF32, E4M3, E5M2)
Rounder = Callable[[np.ndarray], np.ndarray]


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    kernel, op = case.kernel, case.kernel.op
    formats = [each for each in NARROW if each.fraction_bits < op.d.format.fraction_bits and _fits(case, focus, each)]
    promotions = [every for every in (op.k << shift for shift in range(8)) if every < kernel.k <= 64 * every]
    promotions = promotions if "c" in kernel.arrays else []  # without C, a split K gives the same bits
    roundings: list[tuple[str, Rounder]] = [(f"rounded to {each}", partial(_rounded, each)) for each in formats]
    if op.d.format == F32:
        roundings += [(f"truncated to {each}", partial(_truncated, each)) for each in formats if each.bits >= 16]
    if not op.d.format.is_float:
        roundings += [("wrapped to 16 bits", _wrapped), ("clamped to 16 bits", _clamped)]
    for words, rounder in roundings:
        yield _fault(f"The finished sum was {words}", partial(_narrowing, Narrowing(1 << 40, rounder)))
        if "c" in kernel.arrays:
            yield _fault(f"C was {words}", partial(_operands, "c", rounder))
    for format in (each for each in formats if 16 <= each.bits <= op.a.format.bits and op.a.format.is_float):
        yield _fault(f"A and B were rounded to {format}", partial(_operands, "ab", partial(_rounded, format)))
        yield _fault(f"A and B were truncated to {format}", partial(_operands, "ab", partial(_truncated, format)))
    for other in {
        each.arithmetic: each for each in catalogue(op.target, op.lanes)[::-1] if each.d.format in formats
    }.values():
        fits = (other.a.format, other.b.format) == (op.a.format, op.b.format) and same_extras(op, other)
        if fits and (kernel.schedule.promote_every or other.k) % other.k == 0:
            words = f"The accumulator is {other.d.format}, as in {other.name}, not {op.d.format}"
            yield _fault(words, partial(EmulatedKernel.running, op=other))
            for every in (
                each
                for each in (32, 64, 128, 256, 512)
                if each < kernel.k and each % other.k == 0 and not kernel.scales_each_run
            ):
                schedule = replace(kernel.schedule, promote_every=every)
                yield _fault(
                    f"{words}, and is promoted every {every} k",
                    partial(EmulatedKernel.running, op=other, schedule=schedule),
                )
    for words, rounder in roundings:
        yield from _along_k(case, focus, words, rounder)
    for words, rounder in roundings:
        for every in promotions if case.may_reorder and not kernel.schedule.promote_every else ():
            inject = partial(_promoting, every, Narrowing(every, rounder))
            yield replace(
                _fault(f"The sum of each {every} k was {words} before it was added up", inject), is_fallback=True
            )


def _fault(message: str, inject: Callable[[EmulatedKernel], EmulatedKernel]) -> ChangedKernel:
    return ChangedKernel(kind="precision", message=message, inject=inject)


def _fits(case: Investigation, focus: Focus, format: Format) -> bool:
    """Whether the errors are about as large as this format's would be, or its range could have been passed."""
    points = focus.probe
    ours, errors = np.abs(case.ours[points]), np.abs(case.residual[points])
    if not np.isfinite(errors).all():
        return format.max_exponent < F32.max_exponent
    scale = np.abs(case.ours[case.anywhere(64)])
    size = np.median(errors) / max(np.median(ours), np.median(scale[np.isfinite(scale)]), 1e-300)
    step = 2.0**-format.fraction_bits
    underflows = format == F16 and np.median(np.abs(case.estimate.terms(points))) < 2.0**format.min_exponent
    most = step * (4 + case.kernel.k / case.kernel.op.k)
    return bool(
        underflows or (step / 256 <= size <= most and (format.bits > 8 or (size <= step * 8 and size > step / 16)))
    )


def _along_k(case: Investigation, focus: Focus, words: str, rounder: Rounder) -> Iterator[ChangedKernel]:
    """Each try costs a call for each block of k, so it is left out where the outputs show that it cannot fit."""
    kernel, op = case.kernel, case.kernel.op
    at_end = True
    if not kernel.arrays.keys() & {"scale_a", "scale_b", "bias"} and kernel.output == op.d.format:
        held = case.outcome.bits[focus.probe].view(op.d.format.dtype)
        at_end = bool(case.outcome[focus.probe].agrees(rounder(held)).all()) or case.outcome.low is not None
    if not at_end:  # the last block is then added after the last rounding, which moves few results far
        typical = np.median(np.abs(case.ours[focus.probe]))
        if np.median(np.abs(case.residual[focus.probe])) > typical / 32:
            return
    lengths = {op.k << shift for shift in range(20)} | {kernel.k // parts for parts in (2, 3, 4, 8)}
    lengths |= {op.arithmetic.depth} if not op.sparsity and not op.scale_block else set()
    for every in sorted(lengths):
        if 0 < every < kernel.k <= 512 * every and (every % op.k == 0 or every == op.arithmetic.depth):
            inject = partial(_narrowing, Narrowing(every, rounder, at_end))
            yield _fault(f"The accumulator was {words} after every {every} k", inject)


def propose_splits(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    """A schedule search with narrow partial sums, which costs enough to be a last resort."""
    if not case.may_reorder or not case.kernel.op.d.format.is_float or not focus.is_all:
        return
    kept = case.kernel.op.d.format.fraction_bits
    names = [each.name for each in (F32, F16, BF16) if each.fraction_bits < kept and _fits(case, focus, each)]
    pairs = [pair for name in names for pair in product((name, None), (None, name)) if any(pair)]
    everywhere = np.ones(case.wrong.shape, bool)
    for way in islice(case.ways(focus.probe, everywhere, formats=pairs, tries=TRIES // 2), 1) if pairs else ():
        yield ChangedKernel(kind="precision", message=_split_words(way), inject=way.apply, is_schedule=True)


def _split_words(way: Way) -> str:
    schedule = way.schedule
    if schedule.split_k == 1:
        return f"The finished sum was rounded to {schedule.partial_format or schedule.total_format}"
    steps = [f"each part's sum was rounded to {schedule.partial_format}"] * bool(schedule.partial_format)
    steps += [f"their running total was kept in {schedule.total_format}"] * bool(schedule.total_format)
    return f"K was split into {schedule.split_k} parts, and {' and '.join(steps)}"


def _promoting(every: int, narrowing: Narrowing, kernel: EmulatedKernel) -> EmulatedKernel:
    return _narrowing(narrowing, kernel.scheduled(replace(kernel.schedule, promote_every=every)))


def _narrowing(narrowing: Narrowing, kernel: EmulatedKernel) -> EmulatedKernel:
    return replace(kernel, narrowing=narrowing)


def _operands(names: str, rounder: Rounder, kernel: EmulatedKernel) -> EmulatedKernel:
    formats = {name: kernel.op.operands[name].format for name in names}
    return kernel.holding(
        **{name: rounder(kernel.arrays[name].view(to.dtype)).view(to.bits_dtype) for name, to in formats.items()}
    )


def _rounded(format: Format, values: np.ndarray) -> np.ndarray:
    return cast(values, format).astype(np.float64 if values.dtype.kind == "i" else np.float32).astype(values.dtype)


def _truncated(format: Format, values: np.ndarray) -> np.ndarray:
    kept = np.uint32(0xFFFFFFFF >> (23 - format.fraction_bits) << (23 - format.fraction_bits))
    return _rounded(format, (values.astype(np.float32).view(np.uint32) & kept).view(np.float32)).astype(values.dtype)


def _wrapped(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int16).astype(values.dtype)


def _clamped(values: np.ndarray) -> np.ndarray:
    return np.asarray(values.clip(-(1 << 15), (1 << 15) - 1))
