"""What a front end writes bytecode with.

    code = Builder(lanes=32)
    address = code.compute("multiply_add", codes.LANE, code.constant(4), base)
    code.emit(codes.STORE, reads=(address, codes.LANE), space=codes.GLOBAL, size=4)
    code.emit(codes.EXIT)

Registers are numbers, and there are as many as are wanted: the assembler lets short-lived ones share a row.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from emu.compiled.transfers import Transfer
from emu.evidence import Evidence
from emu.isa import Instruction
from emu.machine.bytecode import codes
from emu.machine.bytecode.kernel import CodeSite, HostFunction, Remark
from emu.machine.scalar.dispatch import operation

WORD_MASK = (1 << 64) - 1


@dataclass(frozen=True)
class SharedTile:
    """An operand that a matrix instruction reads from shared memory: the fields of a GATHER."""

    reads: tuple[int, ...]
    table: np.ndarray = field(compare=False)  # the instruction settles it
    flags: int = 0


Factor = tuple[int, ...] | SharedTile


class MatrixStep(NamedTuple):
    """The `table` of a PRODUCT."""

    op: Instruction
    operands: dict[str, Factor]
    accumulates: int | None

    def registers_besides_c(self) -> list[int]:
        factors = (each for name, each in self.operands.items() if name != "c")
        found = [register for each in factors for register in (each.reads if isinstance(each, SharedTile) else each)]
        return found if self.accumulates is None else [*found, self.accumulates]


@dataclass(slots=True, eq=False)
class Draft:
    """A step before assembly. A LANEWISE one is a single operation, whose NaN is the last register that it reads."""

    op: int
    writes: Sequence[int]
    reads: Sequence[int]
    guard: int
    site: int
    immediate: int = 0
    size: int = 0
    space: int = 0
    align: int = 1
    flags: int = 0
    table: Any = None  # an array, or an address
    body: Sequence["Draft"] = ()
    operation: int = 0
    renames: bool = False  # it only moves bits, so it may touch a result that is pending
    target: "BasicBlock | None" = None
    remarks: tuple[Remark, ...] = ()

    @property
    def inputs(self) -> list[int]:
        """Every register that it reads, with its guard and its body's."""
        found = [self.guard, *self.reads] if self.guard else [*self.reads]
        for inner in self.body:
            found += inner.reads
        return found


@dataclass(eq=False)
class BasicBlock:
    """Also serves as a label: it is made first, and placed later."""

    steps: list[Draft] = field(default_factory=list)
    successors: list["BasicBlock"] = field(default_factory=list)  # within its function
    falls_to: "BasicBlock | None" = None


class Builder:
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.guard = 0  # the register that guards the steps written next, or 0 for none
        self.renames = False
        self.functions: list[list[BasicBlock]] = []  # the first is the kernel
        self.constants: dict[int | tuple[int, ...] | BasicBlock, int] = {0: codes.ZERO}
        self.temporaries: set[int] = set()
        self.register_count = codes.FIRST_FREE
        self.sites: list[CodeSite] = []
        self.host_functions: list[HostFunction] = []
        self.tables: list[Any] = []
        self.scratch_bytes = 0
        self._steps: list[Draft] = []
        self._falls_through = False
        self.begin_function(BasicBlock())

    def at(self, site: CodeSite) -> None:
        """The steps written next come from this instruction."""
        self.sites.append(site)

    def variable(self) -> int:
        """A new register, which starts as zero."""
        self.register_count += 1
        return self.register_count - 1

    def temporary(self) -> int:
        """A new register that is never read in a lane before that lane has written it."""
        self.temporaries.add(self.register_count)
        return self.variable()

    def constant(self, value: int) -> int:
        return self._constant(value & WORD_MASK)

    def per_lane(self, values: Sequence[int]) -> int:
        return self._constant(tuple(int(value) & WORD_MASK for value in values))

    def address_of(self, label: BasicBlock) -> int:
        """A constant that JUMP_TO takes."""
        return self._constant(label)

    def _constant(self, key: int | tuple[int, ...] | BasicBlock) -> int:
        if key not in self.constants:
            self.constants[key] = self.variable()
        return self.constants[key]

    def compute(
        self,
        name: str,
        *operands: int,
        bits: int = 64,
        into: int | None = None,
        rounding: str = "nearest_even",
        nan: int = 0,
    ) -> int:
        """One lanewise operation. See `emu.machine.scalar.table`.

        A float result that is NaN has the bits `nan`. But if `bits` is not 0, the first NaN operand is passed on.
        """
        found = operation(name)
        assert len(operands) == len(found.operands), name
        result = self.temporary() if into is None else into
        reads = (*operands, self.constant(nan))
        step = Draft(codes.LANEWISE, (result,), reads, self.guard, len(self.sites) - 1, codes.ROUNDINGS.index(rounding))
        step.size, step.operation, step.renames = bits, found.code, self.renames
        self._steps.append(step)
        return result

    def assign(self, into: int, value: int) -> None:
        """A move, after which `value` must not be used: if the last step made it, that step writes `into` instead."""
        last, is_temporary = self._steps[-1] if self._steps else None, value in self.temporaries
        if last and (last.op, last.guard, last.writes) == (codes.LANEWISE, self.guard, (value,)) and is_temporary:
            last.writes = (into,)
        else:
            self.compute("move", value, into=into)

    def emit(self, op: int, writes: Sequence[int] = (), reads: Sequence[int] = (), **fields: Any) -> None:
        self._steps.append(Draft(op, writes, reads, self.guard, len(self.sites) - 1, **fields))

    def across_lanes(self, op: int, *reads: int) -> int:
        """The result of a BALLOT or a PERMUTE."""
        result = self.temporary()
        self.emit(op, (result,), reads)
        return result

    def remark(self, caveat: str = "", evidence: Evidence | None = None, *, if_contended: bool = False) -> None:
        """About the last step written. It counts if that step runs."""
        self._steps[-1].remarks += (Remark(caveat, evidence, if_contended),)

    def caveat_where(self, condition: int, caveat: str) -> None:
        with self.where(condition):
            self.emit(codes.NOTHING)
            self.remark(caveat)

    @contextmanager
    def where(self, condition: int) -> Iterator[None]:
        """The steps written inside act only on lanes where the condition is not zero. They must not change it."""
        outer, self.guard = self.guard, 0
        self.guard = self.compute("select", outer, condition, codes.ZERO) if outer else condition
        if condition == codes.ZERO:  # which as a guard would mean none
            self.guard = self.compute("move", codes.ZERO)
        yield
        self.guard = outer

    @contextmanager
    def body(self) -> Iterator[list[Draft]]:
        """Collects lanewise operations for the `body` of a step, instead of running them."""
        steps: list[Draft] = []
        outer, self._steps = self._steps, steps
        yield steps
        self._steps = outer

    def call_host(self, function: HostFunction, reads: Sequence[int] = (), writes: Sequence[int] = ()) -> None:
        self.emit(codes.HOST, writes, reads, immediate=len(self.host_functions))
        self.host_functions.append(function)

    def multiply(
        self,
        op: Instruction,
        operands: Mapping[str, Sequence[int] | SharedTile],
        d: Sequence[int],
        *,
        accumulates: int | None = None,
        flags: int = 0,
    ) -> None:
        """A matrix instruction, on registers of its own word size. Its flags may be WHOLE_WAVE and IN_BACKGROUND.

        If the register `accumulates` is given and is zero, C counts as zero.
        """
        factors = {name: each if isinstance(each, SharedTile) else tuple(each) for name, each in operands.items()}
        if accumulates is not None:
            with self.where(accumulates):
                accumulates = self.guard
        product = MatrixStep(op, factors, accumulates)
        addend = factors["c"]
        assert isinstance(addend, tuple)
        self.emit(codes.PRODUCT, tuple(d), [*product.registers_besides_c(), *addend], table=product, flags=flags)

    def rearrange(self, transfer: Transfer | None, sources: Sequence[int], results: Sequence[int]) -> None:
        """Move bits among lanes and registers, by a transfer between 32-bit words laid out [register, lane].

        With no sources it takes what the last step left in UNARRANGED, and with no transfer it takes that as it lies.
        With no results it leaves them in the staging area.
        """
        assert max(len(sources), len(results)) * self.lanes * 4 <= codes.SLOT_BYTES
        if sources:
            self.emit(codes.STAGE, (), sources, immediate=codes.UNARRANGED, size=4)
        if transfer:
            self.tables.append(transfer)
            self.emit(codes.REARRANGE, table=transfer.address)
        if results:
            self.emit(codes.UNSTAGE, results, immediate=codes.REARRANGED if transfer else codes.UNARRANGED, size=4)

    def begin_function(self, entry: BasicBlock) -> None:
        """The function before it must have ended with a jump or an exit."""
        self.functions.append([])
        self._falls_through = False
        self.place(entry)

    def place(self, label: BasicBlock) -> None:
        blocks = self.functions[-1]
        if self._falls_through:
            blocks[-1].falls_to = label
            blocks[-1].successors.append(label)
        blocks.append(label)
        self._steps, self._falls_through = label.steps, True

    def _end_block(self, successors: Sequence[BasicBlock]) -> None:
        self.functions[-1][-1].successors += successors
        self._falls_through = bool(self.guard)
        self.place(BasicBlock())

    def jump(self, label: BasicBlock) -> None:
        self.emit(codes.JUMP, target=label)
        self._end_block([label])

    def jump_to(self, address: int, among: Sequence[BasicBlock] = ()) -> None:
        """`among` lists the places in this function that it may reach. A return has none."""
        self.emit(codes.JUMP_TO, reads=(address,))
        self._end_block(among)

    def call(self, function: int, return_address: int) -> None:
        """Jump to an address, leaving in a register the one to come back to."""
        after = BasicBlock()
        self.compute("move", self.address_of(after), into=return_address)
        self.emit(codes.JUMP_TO, reads=(function,))
        self.place(after)

    def exit(self) -> None:
        self.emit(codes.EXIT)
        self._end_block([])
