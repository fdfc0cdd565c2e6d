"""What a front end hands to the machine: the assembled code, and all that a launch needs to know besides."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from emu.errors import Error, listing, suggestion
from emu.evidence import Evidence
from emu.faults.events import Line
from emu.formats import Format
from emu.integers import ceil_div
from emu.machine.cpp_names import plain_name

LONGEST_QUOTE = 100  # characters of an instruction, in a report
KERNELS_SHOWN = 12
# Caveats that hold if the access is contended.
FLOAT_ORDER = "Floats are added by atomics, in an order that a GPU does not repeat."
VALUE_ORDER = "What an atomic or a volatile access sees or leaves depends on the order in which threads run."


class CodeSite(NamedTuple):
    """One instruction of the text."""

    number: int  # its line there
    name: str  # its opcode, with modifiers
    source: tuple[Line, ...] = ()  # the user's own lines, innermost first


class Remark(NamedTuple):
    """What running a step says about the run."""

    caveat: str = ""
    evidence: Evidence | None = None
    if_contended: bool = False  # the caveat holds only if other threads touch the same bytes in no set order


class WaveView(Protocol):
    """What a host function sees of the wave that called it."""

    lanes: list[int]  # the active ones
    output: list[str]
    steps: int  # run so far, which can stand in for the time

    def argument(self, index: int, lane: int) -> int: ...

    def set_result(self, lane: int, value: int) -> None: ...

    def read(self, address: int, count: int, lane: int) -> bytes:
        """From a generic address. It gives fewer bytes where memory ends."""

    def trap(self, message: str) -> None: ...

    def warn(self, kind: str, message: str) -> None: ...


HostFunction = Callable[[WaveView], None]


class Code(NamedTuple):
    steps: np.ndarray  # of BytecodeStep
    start: int
    places: dict[Any, int]  # the step at which each BasicBlock starts
    constants: np.ndarray  # [register, lane]: the registers from FIRST_FREE on. The variables follow them
    registers: int
    sites: list[CodeSite]
    remarks: dict[int, tuple[Remark, ...]]  # by step
    host_functions: list[HostFunction]
    scratch_bytes: int  # that its matrix instructions need
    tables: list[Any]  # whatever the steps hold the address of


class KernelParameter(NamedTuple):
    name: str
    type: str  # as the text spells it
    offset: int  # in constant memory
    size: int
    format: Format | None = None  # of a float
    is_integer: bool = False
    is_untyped: bool = False  # plain bits: an integer or a float of its size will do
    bits: int | None = None  # of an integer that does not fill its bytes


class Variable(NamedTuple):
    """A module-level variable."""

    name: str
    initial: bytes
    region: int | None = None  # from FIRST_VARIABLE on, if it is in global memory
    offset: int = 0  # otherwise, in constant memory


class LaunchShape(NamedTuple):
    grid: tuple[int, int, int]  # in workgroups
    block: tuple[int, int, int]
    cluster: tuple[int, int, int]
    shared: int  # dynamic bytes

    def waves(self, lanes: int) -> int:
        """In a workgroup."""
        return int(ceil_div(math.prod(self.block), lanes))


class Limits(NamedTuple):
    """What the GPU would refuse to launch."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    threads: int
    cluster: int
    shared: int


BankRule = Callable[[np.ndarray, int, str], tuple[np.ndarray, np.ndarray]]
"""(offsets [accesses, lanes] with -1 for an idle lane, bytes for each lane, opcode) -> (passes, the least possible)"""


@dataclass(frozen=True, kw_only=True)
class LoweredKernel:
    name: str
    target: str
    language: str  # what reports call the text
    text: str
    evidence: Evidence  # for the instructions that have no remark of their own
    lanes: int
    code: Code
    parameters: list[KernelParameter]
    variables: list[Variable]
    constant_bytes: int
    shared_start: int  # the address of the first byte of shared memory
    static_shared: int  # bytes from there to the dynamic part
    local_bytes: int  # for each thread
    limits: Limits
    required_block: tuple[int, int, int] | None = None
    required_cluster: tuple[int, int, int] | None = None
    # What the runtime puts in constant memory besides the arguments, by offset.
    hidden_arguments: Callable[[LaunchShape], Mapping[int, bytes]] = field(default=lambda geometry: {})
    bank_rule: BankRule | None = None
    compiler_owns_shared: bool = False  # the source does not say which lane stores where in shared memory

    @cached_property
    def _text_lines(self) -> list[str]:
        return self.text.split("\n")

    def lines_of(self, site: int) -> tuple[Line, ...]:
        """The user's lines, and then the text's own, with the instruction in the place of a function's name."""
        found = self.code.sites[site]
        instruction = " ".join(self._text_lines[found.number - 1].split())
        shortened = instruction if len(instruction) <= LONGEST_QUOTE else instruction[: LONGEST_QUOTE - 3] + "..."
        return *found.source, Line(self.language, found.number, shortened)


def chosen_kernel(names: Collection[str], entry: str | None) -> str:
    """By its own name, or by the one that it has in C++ if only one kernel has that."""
    if not names:
        raise Error("The text has no kernel. In CUDA and HIP, a kernel is a __global__ function.")
    mangled = [name for name in names if plain_name(name) == entry]
    fitting = list(names) if entry is None else [entry] if entry in names else mangled
    if len(fitting) == 1:
        return fitting[0]
    shown = listing(list(fitting or names)[:KERNELS_SHOWN])
    if fitting:
        raise Error(f"The text has {len(fitting)} kernels that could be meant. Give the entry: {shown}.")
    raise Error(f"The text has no kernel {entry!r}.{suggestion(entry, names)} Give the entry: {shown}.")
