"""What the lowering of an instruction works with: the builder, the kernel's modes, and the meaning of operands."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from emu.evidence import Evidence
from emu.integers import round_up
from emu.machine.amdgpu.placement import MemoryPlan
from emu.machine.amdgpu.registry import handler_for
from emu.machine.amdgpu.text.syntax import IrFunction, IrInstruction, Typed
from emu.machine.amdgpu.text.types import REGISTER, IrType
from emu.machine.amdgpu.values import RegisterFields, Scalar, Value, cut, known, literal, width_of
from emu.machine.bytecode import codes
from emu.machine.bytecode.builder import BasicBlock
from emu.machine.bytecode.kernel import Remark
from emu.target import Target

LONGEST_VALUE = 1 << 14  # scalars
MOST_PRIVATE_BYTES = 1 << 18  # for each thread, which is above what any of these GPUs gives


class KernelModes(NamedTuple):
    """What holds for the whole kernel."""

    is_triton: bool
    fuses_all: bool  # even a multiply and an add that have no flag to allow it
    flushes_f32: bool
    sets_overflow_mode: bool  # somewhere, so that FP16_OVFL may be on
    marks_copies: bool  # it groups its loads to LDS with asyncmark
    has_tracked_copies: bool  # loads to LDS that the back end itself waits for


class FloatProduct(NamedTuple):
    """The result of an fmul, which an add may be fused with."""

    a: int
    b: int
    is_negated: bool
    may_contract: bool
    uses: int
    block: object


class IrContext(RegisterFields):
    op: IrInstruction  # under way
    function: IrFunction
    block: object  # stands for the one under way

    def __init__(self, target: Target, lanes: int, modes: KernelModes, plan: MemoryPlan) -> None:
        super().__init__(lanes)
        self.target, self.lanes, self.modes, self.plan = target, lanes, modes, plan
        self.names: dict[str, tuple[IrType, Value]] = {}  # of the function under way
        self.products: dict[int, FloatProduct] = {}  # by register
        self.overflow_mode = self.code.variable()
        self.end = BasicBlock()
        self.stack = self.private_bytes = 0
        self.in_this_block: dict[object, int] = {}  # registers that instructions work out once and share
        self._doubts: dict[Remark, int] = {}

    def forget(self) -> None:
        super().forget()
        self.in_this_block.clear()

    def lowered(self, op: IrInstruction) -> Value:
        handler = handler_for(op.name)
        if handler is None:
            is_library = op.name.startswith(("@__ocml_", "@__ockl_"))
            advice = " Link ROCm's device libraries: do not compile with -nogpulib." if is_library else ""
            raise op.unsupported(
                "." if op.name.startswith("@llvm.") else f", and the module does not define it.{advice}"
            )
        count = len(op.operands)
        if count < handler.least or (handler.most is not None and count > handler.most):
            raise op.malformed(f"has {count} operands, but takes {handler.least}")
        self.require_small(op.type)
        value = handler.function(self, op, *op.operands) or []
        if len(value) != op.type.length or (op.is_call and list(map(width_of, value)) != op.type.widths):
            raise op.malformed(f"does not give a result of type {op.type}")
        return value

    def require_small(self, type: IrType) -> None:
        if type.length > LONGEST_VALUE or type.count > LONGEST_VALUE:
            raise self.op.malformed(f"has a value of more than {LONGEST_VALUE:,} elements, which is wavemu's limit")

    def value(self, operand: Typed) -> Value:
        type, given = operand
        if isinstance(given, str):
            own, value = self.names.get(given) or self._address_of(given)
        elif isinstance(given, int):
            return [literal(given, type.bits)]
        elif isinstance(given, IrInstruction):
            own, value = given.type, self.lowered(given)
        elif isinstance(given, list):
            return [scalar for member in given for scalar in self.value(member)]
        else:
            self.require_small(type)
            return [literal(given[at] if given else 0, width) for at, width in enumerate(type.widths)]
        if own is not type:
            raise self.op.malformed(f"takes a value of type {own} for one of type {type}")
        return value

    def _address_of(self, name: str) -> tuple[IrType, Value]:
        if name not in self.plan.addresses:
            raise self.op.malformed(f"names {name[:80]}, which is not a value that is defined before it, or a variable")
        type = self.plan.pointer_to(name)
        return type, [literal(self.plan.addresses[name], type.bits)]

    def narrow(self, type: IrType) -> int:
        """The bits of a scalar or of a vector's elements, which must fit a register."""
        if not 0 < type.scalar.bits <= REGISTER:
            raise self.op.unsupported(f" on {type}.")
        return type.scalar.bits

    def one(self, operand: Typed) -> Scalar:
        if operand.type.length != 1:
            raise self.op.malformed(f"has an operand of type {operand.type} where it takes a single number or pointer")
        return self.value(operand)[0]

    def read(self, operand: Typed) -> int:
        self.narrow(operand.type)
        return self.register(self.one(operand))

    def number(self, operand: Typed, choices: Sequence[int] | None = None) -> int:
        """An operand that must be known now."""
        number = known(self.one(operand))
        if number is None or (choices is not None and number not in choices):
            among = f" among {', '.join(map(str, choices))}" if choices else ""
            raise self.op.malformed(f"has an operand that must be a constant{among}")
        return number

    def columns(self, type: IrType, operands: Sequence[Typed]) -> Iterator[tuple[Scalar, ...]]:
        """For each element of a result of this type, the element of each operand."""
        values = [self.value(each) for each in operands]
        if any(len(each) not in (1, type.length) for each in values) or any(x.type.is_aggregate for x in operands):
            raise self.op.malformed(f"has an operand that does not match {type}")
        return zip(*(each * type.length if len(each) == 1 else each for each in values), strict=True)

    def rows(self, type: IrType, operands: Sequence[Typed]) -> Iterator[list[int]]:
        """The same, in registers."""
        for each in operands:
            self.narrow(each.type)
        return (list(map(self.register, column)) for column in self.columns(type, operands))

    def in_registers(self, operand: Typed) -> list[int]:
        return self.registers(self.value(operand), operand.type.register_widths)

    def result(self, register: int) -> Value:
        """Of the instruction under way, if one register holds it."""
        if not 0 < self.op.type.bits <= REGISTER:
            raise self.op.malformed(f"does not give a result of type {self.op.type}")
        return self.sliced(self.scalar(register, self.op.type.bits))

    def sliced(self, bits: Scalar) -> Value:
        return cut([bits], self.op.type.widths)

    def plus(self, register: int, number: int, bits: int = 64) -> int:
        if register in self.literals:
            return self.constant((self.literals[register] + number) % (1 << bits))
        return self.compute("add", register, self.constant(number), bits=bits) if number else register

    def field(self, register: int, start: int, width: int) -> int:
        return self.compute("unpack", register, self.constant(start), bits=width)

    def allocate(self, size: int, align: int) -> int:
        """Private memory, until the function under way returns."""
        start = round_up(self.stack, align)
        self.stack = start + size
        self.private_bytes = max(self.private_bytes, self.stack)
        if self.stack > MOST_PRIVATE_BYTES:
            raise self.op.malformed(f"takes each thread past {MOST_PRIVATE_BYTES:,} bytes of private memory")
        return int(start)

    def doubt(self, condition: int, caveat: str, evidence: Evidence | None = None) -> None:
        """The caveat holds if the condition is ever not zero. It is looked at only at the end, which is cheaper."""
        remark = Remark(caveat, evidence)
        if remark not in self._doubts:
            self._doubts[remark] = self.code.variable()
        self.compute("or", self._doubts[remark], condition, into=self._doubts[remark])

    def finish(self) -> None:
        self.code.place(self.end)
        for remark, condition in self._doubts.items():
            with self.code.where(condition):
                self.code.emit(codes.NOTHING)
                self.code.remark(remark.caveat, remark.evidence)
        self.code.exit()
