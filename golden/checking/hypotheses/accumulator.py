"""C, or the bias, is dropped or added more than once."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel, Injection

USUAL_PARTS = (2, 3, 4, 8)  # of a split K, each of which may add C


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    if "c" in case.kernel.arrays and case.kernel.epilogue.beta != 0:
        yield from _faults_of_c(case)
    if "bias" in case.kernel.arrays:
        yield _fault("The bias was dropped", partial(_times, "bias", 0))
        yield _fault("The bias was added twice", partial(_times, "bias", 2))
        for parts in sorted({*USUAL_PARTS, case.kernel.schedule.split_k} - {1, 2}):
            yield _fault(f"The bias was added {parts} times", partial(_times, "bias", parts))


def _faults_of_c(case: Investigation) -> Iterator[ChangedKernel]:
    yield _fault("C was dropped: the sums started from zero", partial(_times, "c", 0))
    yield _fault("C was added twice", partial(_times, "c", 2))
    if not case.kernel.sums_c:
        return
    for inject in (_first_and_last, _last_twice):  # each rounds in its own way
        yield _fault("C was added twice", inject)
    for times in sorted({*USUAL_PARTS, case.kernel.schedule.split_k} - {1, 2}):
        yield _fault(f"C was added {times} times", partial(_times, "c", times))
    if not case.may_reorder or case.kernel.scales_each_run:
        return
    for parts in USUAL_PARTS:
        message = f"C was added {'twice' if parts == 2 else f'{parts} times'}: each part of a split K started from it"
        yield _fault(message, partial(_in_each, parts), is_fallback=True)


def _fault(message: str, inject: Injection, is_fallback: bool = False) -> ChangedKernel:
    return ChangedKernel(kind="accumulator", message=message, inject=inject, is_fallback=is_fallback)


def _times(name: str, times: int, kernel: EmulatedKernel) -> EmulatedKernel:
    if not times:
        return kernel.holding(**{name: None})
    array = kernel.arrays[name]
    values = array.view(kernel.c_format.dtype) if name == "c" else array
    return kernel.holding(**{name: (values * values.dtype.type(times)).view(array.dtype)})


def _first_and_last(kernel: EmulatedKernel) -> EmulatedKernel:
    return replace(kernel, schedule=replace(kernel.schedule, c_last=False), adds_c_again=True)


def _last_twice(kernel: EmulatedKernel) -> EmulatedKernel:
    return replace(kernel, schedule=replace(kernel.schedule, c_last=True), adds_c_again=True)


def _in_each(parts: int, kernel: EmulatedKernel) -> EmulatedKernel:
    schedule = kernel.schedule if kernel.schedule.split_k == parts else replace(kernel.schedule, split_k=parts)
    return replace(kernel.scheduled(replace(schedule, c_last=False)), c_in_each_part=True)
