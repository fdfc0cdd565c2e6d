"""One wrong factor on all the outputs, or on all those of a region. scale_fit.py finds factors that vary."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from emu.errors import listing
from golden.checking.emulation.kernel import EmulatedKernel, Load
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.hypotheses.epilogue.factors import factor_range, plainest, scaled_sums

KIND = "scale"
SCALES = ("scale_a", "scale_b")
BITS_A_DIGIT = 4
MOST_RUNS = 1000
RERUN = "A kernel that adds into its output gives the same if it is run {} times, as an autotuner may do."


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    if not case.gross[focus.probe].any():
        return
    misuses = [*_misused_scales(case.kernel), *_misused_beta(case.kernel)]
    yield from misuses
    if any(case.outcome[focus.probe].agrees(case.values_under(fault, focus.probe)).all() for fault in misuses):
        return
    if case.outputs_vary or case.kernel.arrays.keys() & SCALES:  # with constant inputs, any fault is a factor
        yield from _one_factor(case, focus)


def _misused_scales(kernel: EmulatedKernel) -> Iterator[ChangedKernel]:
    names = [name for name in SCALES if name in kernel.arrays]
    for chosen in [[name] for name in names] + ([names] if len(names) > 1 else []):
        were = f"{listing(chosen, 'and')} {'were' if len(chosen) > 1 else 'was'}"
        for words, power in (("left out", 0), ("applied twice", 2), ("divided by, not multiplied by", -1)):
            yield ChangedKernel(kind=KIND, message=f"{were} {words}", inject=partial(_raised, chosen, power))
    if len(names) == 2 and kernel.shape[1] == kernel.shape[2]:
        swapped = {name: Load.of(kernel.arrays[other].swapaxes(1, 2)) for name, other in (SCALES, SCALES[::-1])}
        yield ChangedKernel(kind=KIND, message="scale_a and scale_b changed places", reads=swapped)
    if names and "bias" in kernel.arrays and not kernel.scales_each_run and kernel.op.d.format.is_float:
        first = not kernel.epilogue.bias_first
        message = f"The bias was added {'before' if first else 'after'} the scales were applied"
        yield ChangedKernel(kind=KIND, message=message, inject=partial(EmulatedKernel.finishing, bias_first=first))
        if first and not kernel.sums_c:
            yield ChangedKernel(kind=KIND, message=message, inject=_bias_then_scales)
    if kernel.op.a_scale:
        for chosen in (["a_scale"], ["b_scale"], ["a_scale", "b_scale"]):
            message = f"{listing(chosen, 'and')} {'were' if len(chosen) > 1 else 'was'} left out"
            yield ChangedKernel(kind=KIND, message=message, inject=partial(_unit_scales, chosen))


def _raised(names: list[str], power: int, kernel: EmulatedKernel) -> EmulatedKernel:
    return kernel.holding(**{name: kernel.arrays[name] ** power for name in names})


def _bias_then_scales(kernel: EmulatedKernel) -> EmulatedKernel:
    as_c = kernel.arrays["bias"].astype(kernel.op.c.format.dtype).view(kernel.op.c.format.bits_dtype)
    changed = replace(kernel.holding(bias=None, c=as_c).finishing(beta=None), scaled_c_format=None)
    return replace(changed, schedule=replace(kernel.schedule, c_last=True))


def _unit_scales(names: list[str], kernel: EmulatedKernel) -> EmulatedKernel:
    assert kernel.op.a_scale
    one = kernel.op.a_scale.format.bias << kernel.op.a_scale.format.point
    return kernel.holding(**{name: np.full_like(kernel.arrays[name], one) for name in names})


def _misused_beta(kernel: EmulatedKernel) -> Iterator[ChangedKernel]:
    if kernel.epilogue.beta not in (None, 1) and "c" in kernel.arrays:
        message = "beta was left out, so C was added as it is"
        yield ChangedKernel(kind=KIND, message=message, inject=partial(EmulatedKernel.finishing, beta=1))


def _one_factor(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    kernel = case.kernel
    for on_sums in (True, False):
        factor = _factor(case, focus, on_sums)
        if factor is None or not (kernel.working.is_float or factor.is_integer()):
            continue
        shown, is_rerun = f"{factor:.7g}", factor.is_integer() and 1 < factor <= MOST_RUNS
        subject = "sums" if on_sums and ("bias" in kernel.arrays or kernel.epilogue.beta) else "results"
        fault = partial(
            ChangedKernel,
            kind=KIND,
            message=f"The {subject} are {shown} times what they should be",
            note=RERUN.format(shown) if is_rerun else None,
            freedom=BITS_A_DIGIT * len(shown),
            is_fallback=not kernel.arrays.keys() & SCALES,  # then two 8-bit formats may say it more plainly
        )
        if on_sums:
            for name in [each for each in SCALES if each in kernel.arrays] or SCALES[:1]:
                yield fault(inject=partial(_with_factor, name, factor))
            continue
        yield fault(inject=partial(replace, after_writing=partial(_times, factor)))
        if is_rerun:
            yield fault(inject=partial(replace, after_writing=partial(_added_up, int(factor), kernel.output.dtype)))


def _factor(case: Investigation, focus: Focus, on_sums: bool) -> float | None:
    """On the sums, or else on the finished outputs. From the probe, and if that has one, from a patch."""
    at_probe = tuple(index[:, None, None] for index in focus.probe)
    found = _factor_at(case, focus, case.kernel.at(focus.probe), at_probe, on_sums)
    if found is None:
        return None
    span = focus.patch(focus.probe)
    return _factor_at(case, focus, case.kernel.cut(*span), np.ix_(*span), on_sums) or found


def _factor_at(
    case: Investigation, focus: Focus, kernel: EmulatedKernel, where: tuple[np.ndarray, ...], on_sums: bool
) -> float | None:
    sums, added = scaled_sums(kernel) if on_sums else (case.ours[where].astype(np.float64), 0)
    middle, slack = factor_range(sums, added, case.outcome[where], focus.mask[where] & case.is_linear(where))
    if not on_sums:  # each of several runs rounds the output again
        whole = np.rint(middle)
        if 2 < whole <= MOST_RUNS and abs(middle - whole) - slack <= whole**2 * 2.0**-kernel.output.fraction_bits / 8:
            return float(whole)
    if not (np.isfinite(middle) and slack >= 0) or abs(middle) <= slack or abs(middle - 1) <= slack:
        return None
    return plainest(float(middle), float(slack))


def _with_factor(name: str, factor: float, kernel: EmulatedKernel) -> EmulatedKernel:
    real = kernel.working.dtype
    scale = kernel.arrays.get(name, np.ones((*kernel.shape[:2], 1), real))
    return kernel.holding(**{name: scale * real.type(factor)})


def _times(factor: float, values: np.ndarray) -> np.ndarray:
    return np.asarray(values * values.dtype.type(factor))


def _added_up(runs: int, dtype: np.dtype, values: np.ndarray) -> np.ndarray:
    total = values
    for _ in range(runs - 1):
        total = (total + values).astype(dtype).astype(values.dtype)
    return total
