"""Launching a kernel over a grid of workgroups."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from emu.catalog import get_target
from emu.errors import Error, listing, require_choice, whole_number
from emu.faults.events import Dim3, WaveId
from emu.faults.fault import Fault, KernelError
from emu.faults.findings import Findings
from emu.fragments import WATCH
from emu.integers import ceil_div
from emu.workgroup.checker.memory import Global, Writable
from emu.workgroup.checker.registers import Origin, Registers
from emu.workgroup.checker.source import Site, call_kernel, code_of, here, lines_of, raised_at
from emu.workgroup.pointer import Pointer
from emu.workgroup.turns import Stopped, Turns
from emu.workgroup.wave import Setup, Wave, Workgroup

MAX_THREADS = 1024  # in a workgroup
MAX_WORKGROUPS = 1 << 22


def tile_count(extent: int, tile: int, what: str = "The extent", of: str = "the tile") -> int:
    """extent / tile, refusing a tile that does not divide."""
    count, rest = divmod(whole_number(what, extent, 1), whole_number(of, tile, 1))
    if rest:
        nearest = listing(size * tile for size in (count, count + 1) if size)
        raise Error(f"{what} is {extent}, but must be a multiple of {of}, {tile}. Use {nearest}, or change the tile.")
    return count


def launch(
    kernel: Callable[..., Any],
    target: Any,
    *,
    grid: int | Sequence[int] = 1,
    block: int | Sequence[int] | None = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    lanes: int | None = None,
    check: bool = True,
    order: str = "forward",
) -> None:
    """Run `kernel(wave, *args, **kwargs)` once for each wave, and raise `KernelError` if it has faults.

    `grid` counts workgroups and `block` threads (one wave by default), in x, y and z. Each array among the arguments
    arrives as a `Pointer`, read-only unless it is wrapped in `output` or `inout`. See docs/running/kernels.md.
    """
    found = get_target(target)
    lanes = found.wave_sizes[0] if lanes is None else whole_number("lanes", lanes, 1)
    if lanes not in found.wave_sizes:
        raise Error(f"lanes is {lanes}, but a wave on {found.name} has {listing(found.wave_sizes)} lanes.")
    require_choice("order", order, ("forward", "reverse"))
    groups = _sizes("grid", grid, MAX_WORKGROUPS, "workgroups")
    threads = _sizes("block", lanes if block is None else block, MAX_THREADS, "threads")
    call = _Call(kernel, args, kwargs or {}, bool(check))
    wave_numbers, group_numbers = range(ceil_div(math.prod(threads), lanes)), range(math.prod(groups))
    if order == "reverse":
        wave_numbers, group_numbers = wave_numbers[::-1], group_numbers[::-1]
    findings, cause = Findings(), None
    try:
        with Turns(wave_numbers) as turns:
            setup = Setup(found, lanes, groups, threads, bool(check), turns, findings)
            for number in group_numbers:
                call.run(Workgroup(setup, number))
    except Stopped as stop:  # a fault ended the launch, so outputs are bound to be incomplete
        cause = stop.__cause__
    else:
        for array in call.arrays:
            if array.watched:
                array.settle(call.exits, findings)
    finally:
        for array in call.arrays:
            array.write_back()
    if faults := findings.in_order():
        raise KernelError(faults) from cause


def _sizes(name: str, given: Any, limit: int, unit: str) -> Dim3:
    sizes = [whole_number(f"A size in {name}", size, 1) for size in (given if np.iterable(given) else [given])]
    if not 1 <= len(sizes) <= 3 or math.prod(sizes) > limit:
        raise Error(f"{name} is {given!r}, but must be one to three sizes (x, y, z), of at most {limit} {unit} in all.")
    while len(sizes) < 3:
        sizes.append(1)
    return Dim3(*sizes)


class _Call:
    """A kernel with its arguments."""

    def __init__(self, kernel: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], check: bool) -> None:
        if not callable(kernel) or inspect.isgeneratorfunction(kernel) or inspect.iscoroutinefunction(kernel):
            raise Error(f"The kernel is {kernel!r}, but must be a plain function. It waits by calling wave.barrier().")
        if not isinstance(args, tuple | list) or isinstance(args, Writable):
            raise Error(f"args is a {type(args).__name__}, but must be a tuple. For one argument, write args=(x,).")
        names = _names_of_args(kernel, args, kwargs)
        self.kernel, self.body = kernel, code_of(kernel)
        self.args = [_argument(name, given, check) for name, given in zip(names, args, strict=False)]
        self.kwargs = {name: _argument(name, given, check) for name, given in kwargs.items()}
        self.arrays = [each for each in (*self.args, *self.kwargs.values()) if isinstance(each, Global)]
        self.exits: dict[WaveId, Site] = {}
        for one, other in permutations(self.arrays, 2):
            if one.writable and np.shares_memory(one.array, other.array):
                raise Error(
                    f"{one.name} and {other.name} overlap, which would hide races. Pass one, with workgroup.inout."
                )

    def run(self, group: Workgroup) -> None:
        group.setup.turns.run(lambda index: self._run_wave(group, index), group.end_phase)
        if group.setup.check:
            self.exits |= group.exits

    def _run_wave(self, group: Workgroup, index: int) -> None:
        wave = Wave(group, index)
        state = group.waves[index]
        if state.checked:  # so that the fragments which this wave declares know what is written in them
            WATCH.set(lambda values: Registers(values, state, Origin("declaration", here())))

        def as_received(given: Any) -> Any:
            return Pointer(state, given, given.data) if isinstance(given, Global) else given

        arguments = [wave, *map(as_received, self.args)]
        keywords = {name: as_received(each) for name, each in self.kwargs.items()}
        try:
            group.exits[state.who] = call_kernel(partial(self.kernel, *arguments, **keywords), self.body)
        except Exception as problem:
            event = state.who.event("raised", lines_of(raised_at(problem)))
            message = str(problem) if isinstance(problem, Error) else f"{type(problem).__name__}: {problem}"
            state.report(Fault(kind="exception", message=message, events=(event,)))
            raise Stopped from problem


def _names_of_args(kernel: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    """What messages call each of `args`: its parameter's name, or args[3] if it goes to a starred one."""
    try:
        bound = inspect.signature(kernel).bind(None, *args, **kwargs)
    except TypeError as problem:
        raise Error(f"The kernel cannot be called as kernel(wave, *args, **kwargs): {problem}.") from None
    parameters = bound.signature.parameters.values()
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    names = [each.name for each in positional[1:]]  # the first is the wave
    return names + [f"args[{index}]" for index in range(len(names), len(args))]


def _argument(name: str, given: Any, check: bool) -> Any:
    has_elements = hasattr(given, "__array__") or hasattr(given, "__dlpack__")
    is_array = has_elements and not isinstance(given, np.generic | type)  # NumPy's scalars and types have __array__ too
    return Global(name, given, check=check) if is_array or isinstance(given, Writable) else given
