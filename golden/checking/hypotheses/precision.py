"""Sums, or the operands, pass through a narrower format."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from emu import Format, Instruction, cast
from emu.formats import BF16, E4M3, E5M2, F16, F32, TF32
from emu.integers import ceil_div
from golden.checking.emulation.kernel import EmulatedKernel, Narrowing, Rounder
from golden.checking.engine.focus import PROBE, Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel, Injection
from golden.checking.hypotheses.epilogue.output_rounding import by_rule
from golden.checking.schedules.candidates import catalogue, same_extras
from golden.checking.schedules.search import TRIES, Way

NARROW = (F32, F16, BF16, TF32, E4M3, E5M2)
TORCH_NAMES = {"f16": "fp16", "bf16": "bf16"}
ONLY_AT_END = 1 << 40  # as a count of k between roundings
USUAL_PROMOTIONS = (32, 64, 128, 256, 512)
# Each rounding along K is a call of its own, so only so many are emulated.
FEW_ROUNDINGS, MOST_ROUNDINGS, MOST_PROMOTED_RUNS = 8, 512, 64
LEAST_WRONG = 0.05  # the share of a narrow output that sums of its own precision change


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    kernel, op = case.kernel, case.kernel.op
    formats = _suspect_formats(case, focus, NARROW)
    roundings, is_scaled = _roundings(op, formats), bool(kernel.arrays.keys() & {"scale_a", "scale_b"})
    for words, rounder in roundings:
        # To the output's own format, with no scale in between, it is a rounding of the output or before the bias.
        if is_scaled or not words.endswith(f" {kernel.output}"):
            yield _fault(f"The finished sum was {words}", partial(_narrowing, Narrowing(ONLY_AT_END, rounder)))
        if kernel.sums_c:
            yield _fault(f"C was {words}", partial(_operands, "c", rounder))
    for format in formats:
        if op.a.format.is_float and 16 <= format.bits <= op.a.format.bits:
            yield _fault(f"A and B were rounded to {format}", partial(_operands, "ab", partial(_rounded, format)))
            yield _fault(f"A and B were truncated to {format}", partial(_operands, "ab", partial(_truncated, format)))
            away = partial(by_rule, "with ties away from zero", format)
            yield _fault(f"A and B were rounded to {format} with ties away from zero", partial(_operands, "ab", away))
    if formats and "bias" in kernel.arrays and kernel.output.bits < kernel.working.bits:
        yield _rounding_before_bias(kernel)
    yield from _narrow_accumulators(kernel, formats)
    for words, rounder in roundings:
        yield from _along_k(case, focus, words, rounder, range(2, FEW_ROUNDINGS + 1))
    for words, rounder in roundings:
        yield from _before_promotion(case, words, rounder)


def propose_many_roundings(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    """A narrow accumulator over a long K, which costs enough to be a last resort."""
    for words, rounder in _roundings(case.kernel.op, _suspect_formats(case, focus, NARROW)):
        yield from _along_k(case, focus, words, rounder, range(FEW_ROUNDINGS + 1, MOST_ROUNDINGS + 1))


def _suspect_formats(case: Investigation, focus: Focus, formats: tuple[Format, ...]) -> list[Format]:
    kept, output = case.kernel.op.d.format.fraction_bits, case.kernel.output
    if output.bits <= 16 and np.count_nonzero(case.wrong) < LEAST_WRONG * case.wrong.size and not case.gross.any():
        formats = tuple(each for each in formats if each.fraction_bits > output.fraction_bits)
    return [each for each in formats if each.fraction_bits < kept and _could_cause_errors(case, focus, each)]


def _roundings(op: Instruction, formats: list[Format]) -> list[tuple[str, Rounder]]:
    found: list[tuple[str, Rounder]] = [(f"rounded to {each}", partial(_rounded, each)) for each in formats]
    if op.d.format == F32:
        found += [(f"truncated to {each}", partial(_truncated, each)) for each in formats if each.bits >= 16]
    if not op.d.format.is_float:
        found += [("wrapped to 16 bits", _wrapped), ("clamped to 16 bits", _clamped)]
    return found


def _narrow_accumulators(kernel: EmulatedKernel, formats: list[Format]) -> Iterator[ChangedKernel]:
    """The target's own instructions that take the same inputs, and accumulate in one of these formats."""
    op = kernel.op
    # Backwards, so that the first instruction of each arithmetic is the one that stays.
    by_unit = {each.arithmetic: each for each in catalogue(op.target, op.lanes)[::-1] if each.d.format in formats}
    for other in by_unit.values():
        same_inputs = (other.a.format, other.b.format) == (op.a.format, op.b.format) and same_extras(op, other)
        if not same_inputs or (kernel.schedule.promote_every or other.k) % other.k:
            continue
        words = f"The accumulator is {other.d.format}, as in {other.name}, not {op.d.format}"
        yield _fault(words, partial(EmulatedKernel.running, op=other))
        for every in USUAL_PROMOTIONS:
            if every < kernel.k and every % other.k == 0 and not kernel.scales_each_run:
                schedule = replace(kernel.schedule, promote_every=every)
                inject = partial(EmulatedKernel.running, op=other, schedule=schedule)
                yield _fault(f"{words}, and is promoted every {every} k", inject)


def _before_promotion(case: Investigation, words: str, rounder: Rounder) -> Iterator[ChangedKernel]:
    kernel = case.kernel
    if not case.may_reorder or kernel.schedule.promote_every:
        return
    if not kernel.sums_c:
        return  # a split K then gives the same bits
    for every in (kernel.op.k << shift for shift in range(8)):
        if every < kernel.k <= MOST_PROMOTED_RUNS * every:
            inject = partial(_promoting, every, Narrowing(every, rounder))
            yield _fault(f"The sum of each {every} k was {words} before it was added up", inject, is_fallback=True)


def _fault(message: str, inject: Injection, is_fallback: bool = False) -> ChangedKernel:
    return ChangedKernel(kind="precision", message=message, inject=inject, is_fallback=is_fallback)


def _could_cause_errors(case: Investigation, focus: Focus, format: Format) -> bool:
    """Whether the errors are about as large as this format's would be, or its range could have been passed."""
    points = focus.probe
    ours, errors = np.abs(case.ours[points]), np.abs(case.residual[points])
    if not np.isfinite(errors).all():
        return format.max_exponent < F32.max_exponent
    if format == F16 and np.median(np.abs(case.estimate(points).terms())) < 2.0**format.min_exponent:
        return True  # the products underflow
    anywhere = np.abs(case.ours[case.anywhere(64)])
    usual_output = max(np.median(ours), np.median(anywhere[np.isfinite(anywhere)]), 1e-300)
    ulps = np.median(errors) / usual_output * 2.0**format.fraction_bits  # of this format
    if format.bits <= 8 and not 1 / 16 < ulps <= 8:
        return False  # steps so coarse would otherwise fit any gross error
    # From rounding only a small part of the sum, up to rounding after every instruction.
    return bool(1 / 256 <= ulps <= 4 + case.kernel.k / case.kernel.op.k)


def _along_k(case: Investigation, focus: Focus, words: str, rounder: Rounder, counts: range) -> Iterator[ChangedKernel]:
    """Each try costs a call for each block of k, so it is left out where the outputs show that it cannot fit."""
    kernel, op = case.kernel, case.kernel.op
    at_end = True
    if not kernel.has_scales_or_bias and not kernel.scales_each_run and kernel.output == op.d.format:
        held = case.outcome.bits[focus.probe].view(op.d.format.dtype)
        at_end = bool(case.outcome[focus.probe].agrees(rounder(held)).all()) or case.outcome.low is not None
    if not at_end:  # the last block is then added after the last rounding, which moves few results far
        typical = np.median(np.abs(case.ours[focus.probe]))
        if np.median(np.abs(case.residual[focus.probe])) > typical / 32:
            return
    lengths = {op.k << shift for shift in range(20)} | {kernel.k // parts for parts in (2, 3, 4, 8)}
    if not op.sparsity and not op.scale_block:
        lengths.add(op.arithmetic.depth)
    for every in sorted(lengths):
        if every and ceil_div(kernel.k, every) in counts and (every % op.k == 0 or every == op.arithmetic.depth):
            inject = partial(_narrowing, Narrowing(every, rounder, at_end))
            yield _fault(f"The accumulator was {words} after every {every} k", inject)


def propose_splits(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    """A schedule search with narrow partial sums, which costs enough to be a last resort."""
    if not case.may_reorder or not case.kernel.op.d.format.is_float or not focus.is_all:
        return
    names = [each.name for each in _suspect_formats(case, focus, (F32, F16, BF16))]
    if not names:
        return
    # As (partial_format, total_format).
    pairs = [pair for name in names for pair in ((name, None), (name, name), (None, name))]
    kernel = case.kernel
    if "bias" in kernel.arrays and kernel.output.name in names:
        fault = _rounding_before_bias(kernel)
        if way := next(case.ways(focus.probe, None, fault), None):
            yield replace(fault.under(way), freedom=math.log2(TRIES))
    # Wrong outputs and others in turn: many splits flip the same last bits, but few spare the same.
    points = tuple(
        np.ravel(list(zip(x, y, strict=False))) for x, y in zip(focus.probe, case.anywhere(PROBE), strict=True)
    )
    if way := next(case.ways(points, None, formats=pairs, tries=TRIES // 2), None):
        message, freedom = _split_words(kernel, way), math.log2(TRIES)
        yield ChangedKernel(kind="precision", message=message, inject=way.apply, is_schedule=True, freedom=freedom)


def _rounding_before_bias(kernel: EmulatedKernel) -> ChangedKernel:
    message = f"The sum was rounded to {kernel.output} before the bias was added, as when another kernel adds it"
    inject = partial(EmulatedKernel.finishing, round_before_bias=True)
    return ChangedKernel(kind="precision", message=message, inject=inject, is_schedule=True)


def _split_words(kernel: EmulatedKernel, way: Way) -> str:
    schedule, narrow = way.schedule, way.schedule.partial_format or way.schedule.total_format
    if schedule.split_k == 1:
        return f"The finished sum was rounded to {narrow}"
    steps = []
    if schedule.partial_format:
        steps.append(f"each part's sum was rounded to {schedule.partial_format}")
    if schedule.total_format:
        steps.append(f"their running total was kept in {schedule.total_format}")
    if way.scaling.get("round_before_bias"):
        steps.append(f"the total was rounded to {kernel.output} before the bias was added")
    words = f"K was split into {len(schedule.runs(way.op, kernel.k))} parts, and {' and '.join(steps)}"
    if narrow in TORCH_NAMES and kernel.output.name == narrow:
        setting = f"torch.backends.cuda.matmul.allow_{TORCH_NAMES[narrow]}_reduced_precision_reduction"
        words += f". PyTorch lets cuBLAS do this unless {setting} is False"
    return words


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
    dropped = F32.fraction_bits - format.fraction_bits
    kept = np.uint32(0xFFFFFFFF >> dropped << dropped)
    return _rounded(format, (values.astype(np.float32).view(np.uint32) & kept).view(np.float32)).astype(values.dtype)


def _wrapped(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int16).astype(values.dtype)


def _clamped(values: np.ndarray) -> np.ndarray:
    return np.asarray(values.clip(-(1 << 15), (1 << 15) - 1))
