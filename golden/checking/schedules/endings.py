"""All the ways of finishing one set of parts. They are tried together, since computing the parts is the larger cost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from emu.internal import SCALE_ORDERS, Ending, StackedOrder
from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.schedules.candidates import Settings

Formats = tuple[str | None, str | None]  # a schedule's partial_format and total_format
MOST_WIDE_SERIAL_PARTS = 8


def can_stack(kernel: EmulatedKernel) -> bool:
    return kernel.is_ordinary and not kernel.scales_each_run


def results(
    kernel: EmulatedKernel, formats: Sequence[Formats], parts: np.ndarray | None = None
) -> Iterator[tuple[Ending, Settings, np.ndarray]]:
    """For 1 x 1 products, each ending with each order of the epilogue, and what they give.

    With `parts` for their estimated sums, only what could show in a narrow result is varied.
    """
    count = len(kernel.runs) if parts is None else len(parts)
    endings = StackedOrder.endings(kernel, formats, count)
    scalings = _scalings(kernel) if parts is None else [{}]
    if any(map(any, formats)) and _can_round_before_bias(kernel):
        scalings += [each | {"round_before_bias": not kernel.epilogue.round_before_bias} for each in scalings]
    serial = _serial_endings(kernel, formats, count)
    if not can_stack(kernel):
        for ending, scaling in product(endings + serial, scalings):
            schedule = replace(kernel.schedule, **ending._asdict())
            yield ending, scaling, replace(kernel, schedule=schedule).finishing(**scaling).compute()
        return
    stack = StackedOrder(kernel, parts)
    totals = stack.totals(endings)
    for scaling in scalings:
        finishing = kernel.finishing(**scaling) if scaling else kernel
        finished = totals if _has_no_epilogue(kernel) else finishing.finish(totals)
        for ending, values in zip(endings, finished, strict=True):
            yield ending, scaling, values
        for ending in () if "round_before_bias" in scaling else serial:
            yield ending, scaling, finishing.finish_serially(stack.parts(ending), ending)


def _has_no_epilogue(kernel: EmulatedKernel) -> bool:
    """But for the payload of a NaN, which never tells a schedule."""
    converts = kernel.output != kernel.sum_format or kernel.epilogue.saturate or kernel.epilogue.activation
    return not (converts or kernel.has_scales_or_bias)


def _can_round_before_bias(kernel: EmulatedKernel) -> bool:
    return "bias" in kernel.arrays and kernel.output.is_float and kernel.output.bits < kernel.working.bits


def _serial_endings(kernel: EmulatedKernel, formats: Sequence[Formats], count: int) -> list[Ending]:
    """A serial split keeps its total in the output, and differs from others only if there is an epilogue."""
    if count < 2 or not kernel.has_scales_or_bias:
        return []
    narrow = [pair for pair in formats if pair[1] == kernel.output.name]
    if kernel.output == kernel.working and count <= MOST_WIDE_SERIAL_PARTS and (None, None) in formats:
        narrow.append((None, None))
    return [Ending(False, *pair, "forward", split_serial=True) for pair in narrow]


def _scalings(kernel: EmulatedKernel) -> list[Settings]:
    """The user's own order of scaling first, then the others that could differ from it."""
    own = kernel.epilogue
    scales = kernel.arrays.keys() & {"scale_a", "scale_b"}
    orders: list[Settings] = [{}]
    if len(scales) == 2:
        orders += [{"scale_order": order} for order in SCALE_ORDERS if order != own.scale_order]
    fusings: list[Settings] = [{}]
    if scales and ("bias" in kernel.arrays or kernel.scales_each_run or own.beta):
        fusings.append({"fused": not own.fused} | ({"fused_beta": False} if own.fused_beta else {}))
    if own.beta:
        fusings.append({"fused_beta": not own.fused_beta})
    return [order | fusing for fusing in fusings for order in orders]
