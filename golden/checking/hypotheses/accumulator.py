"""C, or the bias, is dropped or added more than once."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.engine.investigation import Focus, Investigation
from golden.checking.engine.proposals import ChangedKernel


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    fault = partial(ChangedKernel, kind="accumulator")
    arrays = case.kernel.arrays
    if "c" in arrays:
        yield fault(message="C was dropped: the sums started from zero", inject=partial(_times, "c", 0))
        for inject in (partial(_times, "c", 2), _first_and_last, _last_twice):
            yield fault(message="C was added twice", inject=inject)
        for times in sorted({3, 4, 8, case.kernel.schedule.split_k} - {1, 2}):
            yield fault(message=f"C was added {times} times", inject=partial(_times, "c", times))
        for parts in (2, 3, 4, 8) if case.may_reorder and not case.kernel.scales_each_run else ():
            message = f"C was added {'twice' if parts == 2 else f'{parts} times'}"
            yield fault(
                message=f"{message}: each part of a split K started from it",
                inject=partial(_in_each, parts),
                is_fallback=True,
            )
    if "bias" in arrays:
        yield fault(message="The bias was dropped", inject=lambda kernel: kernel.holding(bias=None))
        yield fault(message="The bias was added twice", inject=partial(_times, "bias", 2))


def _times(name: str, times: int, kernel: EmulatedKernel) -> EmulatedKernel:
    array = kernel.arrays[name]
    values = array.view(kernel.op.c.format.dtype) if name == "c" else array
    return kernel.holding(**{name: (values * values.dtype.type(times)).view(array.dtype) if times else None})


def _first_and_last(kernel: EmulatedKernel) -> EmulatedKernel:
    return replace(kernel, schedule=replace(kernel.schedule, c_last=False), adds_c_again=True)


def _last_twice(kernel: EmulatedKernel) -> EmulatedKernel:
    return replace(kernel, schedule=replace(kernel.schedule, c_last=True), adds_c_again=True)


def _in_each(parts: int, kernel: EmulatedKernel) -> EmulatedKernel:
    schedule = kernel.schedule if kernel.schedule.split_k == parts else replace(kernel.schedule, split_k=parts)
    return replace(kernel.scheduled(replace(schedule, c_last=False)), c_in_each_part=True)
