"""From a module of PTX to one of its kernels in bytecode. `instructions` has the meaning of each opcode."""

import math
import re
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from emu.catalog import get_target
from emu.errors import Error
from emu.evidence import Evidence
from emu.faults.events import Line
from emu.formats import FORMATS
from emu.machine.bytecode import codes
from emu.machine.bytecode.assembler import assemble
from emu.machine.bytecode.kernel import CodeSite, KernelParameter, Limits, LoweredKernel, Variable, chosen_kernel
from emu.machine.cpp_names import plain_name
from emu.machine.ptx.banks import bank_passes
from emu.machine.ptx.context import FIRST_FUNCTION, LANES, WINDOWS, PtxContext
from emu.machine.ptx.data_flow import DataFlow
from emu.machine.ptx.form import Lowerer, Opcode, lowerer_for
from emu.machine.ptx.fusion import Fusion
from emu.machine.ptx.idioms.back_off import stop_needless_clocks
from emu.machine.ptx.idioms.meetings import meetings_in
from emu.machine.ptx.instructions import calls
from emu.machine.ptx.parser import parse
from emu.machine.ptx.placement import SHARED_START, VariablePlaces
from emu.machine.ptx.special_registers import WORKSPACE_BYTES, WORKSPACE_REGION
from emu.machine.ptx.syntax import (
    TYPE_BITS,
    AddressByte,
    FloatLiteral,
    Location,
    Offset,
    PtxFunction,
    PtxModule,
    PtxRegister,
    PtxVariable,
    Statement,
    leaves,
    literal_bits,
    refusal,
)
from emu.target import Target

RECORDED = Evidence("recorded", "kernels and random programs over PTX's scalar instructions, run on an H100")
DOCUMENTED = Evidence("documented", "the PTX ISA; scalar instructions are recorded only on an H100")
MOST_THREADS, LARGEST_CLUSTER, FIRST_WITH_CLUSTERS = 1024, 16, 90
TRITONS_SHARED_MEMORY = "global_smem"
_ARCHITECTURE = re.compile(r"(?:sm|compute)_(\d{2,3})([af]?)")


def lower(text: str, target: Target | None, entry: str | None, fuse: bool | None) -> LoweredKernel:
    module = parse(text)
    written_for, target = _targets(module.target, target)
    kernels = {each.name: each for each in module.functions if each.is_kernel and each.body is not None}
    kernel = kernels[chosen_kernel(kernels, entry)]
    placement = VariablePlaces(module, kernel)
    context = PtxContext(target, placement)
    for function in placement.functions:
        _FunctionLowering(context, module, function, written_for).lower(fuse is not False)
    code = assemble(context.code)
    entries = {function: code.places[context.block(function)] for function in placement.functions[1:]}
    return LoweredKernel(
        name=kernel.name,
        target=target.name,
        language="PTX",
        text=text,
        evidence=RECORDED if target.name == "sm_90" else DOCUMENTED,
        lanes=LANES,
        code=code,
        parameters=[_parameter(each, kernel, placement) for each in kernel.parameters],
        variables=_variables(placement, entries),
        constant_bytes=placement.constant_bytes,
        shared_start=SHARED_START,
        static_shared=placement.static_shared,
        local_bytes=placement.local_bytes,
        limits=_limits(kernel, target),
        required_block=_three(kernel, "reqntid"),
        required_cluster=_three(kernel, "reqnctapercluster"),
        bank_rule=bank_passes,
        compiler_owns_shared=any(each.name == TRITONS_SHARED_MEMORY for each in module.variables),
    )


def _targets(name: str, target: Target | None) -> tuple[int, Target]:
    """The number of the architecture that the text was written for, and the target that is to run it."""
    if not (written := _ARCHITECTURE.fullmatch(name)):
        raise Error(f"The PTX has .target {name[:40]}, but must name an architecture, such as sm_90.")
    number = int(written[1])
    if target is None:
        try:
            target = get_target(f"sm_{number}")
        except Error:
            raise Error(
                f"The PTX is for {name}, which wavemu does not model. Name a newer target to run it on."
            ) from None
    if not (own := _ARCHITECTURE.fullmatch(target.name)):
        raise Error(f"The text is PTX, for NVIDIA's GPUs, so it cannot run on {target.name}.")
    runs_on = int(own[1])
    is_kin = {"": True, "f": runs_on // 10 == number // 10, "a": runs_on == number}[written[2]]
    if runs_on < number or not is_kin:
        raise Error(f"The PTX is for {name}, so the driver would not load it on {target.name}. Compile it for that.")
    return number, target


class _FunctionLowering:
    def __init__(self, context: PtxContext, module: PtxModule, function: PtxFunction, written_for: int) -> None:
        self.context, self.function, self.written_for = context, function, written_for
        self.files: dict[int | str, str] = {PurePosixPath(path).name: path for path in module.files.values()}
        self.files.update(module.files.items())
        self.source_of = cache(self._source_of)
        self.lowerers: dict[str, tuple[str, Lowerer]] = {}

    def lower(self, fuse: bool) -> None:
        context, function = self.context, self.function
        stop_needless_clocks(function)
        meetings = meetings_in(context, function)
        context.function, context.flow = function, DataFlow(function)
        context.fusion = Fusion(context.flow, fuse)
        header = Statement(function.name, [], None, function.line, ())
        self._begin(header, header.opcode)
        calls.enter(context)
        for item in function.body or ():
            if isinstance(item, Statement) and item in meetings:
                self._begin(item, item.opcode)
                meetings[item].call(context, item)
            elif isinstance(item, Statement):
                self._lower(item)
            elif item.is_used:
                context.recent.clear()
                context.code.place(context.block(item))
        calls.leave(context)
        for meeting in dict.fromkeys(meetings.values()):
            context.code.begin_function(meeting.entry)
            self._lower(meeting.statement)
            context.code.jump_to(meeting.link)

    def _begin(self, statement: Statement, name: str) -> Opcode:
        self.context.code.at(CodeSite(statement.line, statement.opcode, self.source_of(statement.location)))
        self.context.form = Opcode(statement, name)
        return self.context.form

    def _lower(self, statement: Statement) -> None:
        context = self.context
        if statement.opcode not in self.lowerers:
            self.lowerers[statement.opcode] = lowerer_for(statement)
        name, lowerer = self.lowerers[statement.opcode]
        previous = context.form.statement
        if previous.opcode != statement.opcode or previous.guard or statement.guard:
            context.recent.clear()
        form = self._begin(statement, name)
        if self.written_for < lowerer.since:
            raise form.malformed(f"needs sm_{lowerer.since}, but the text is for sm_{self.written_for}")
        if statement.guard is None:
            lowerer.function(context, form)
        else:
            guard = context.read(statement.guard, "pred")
            if statement.operands and statement.guard in leaves(statement.operands[0]):
                guard = context.compute("move", guard)
            with context.code.where(guard):
                lowerer.function(context, form)
        if form.left:
            raise form.unsupported()

    def _source_of(self, location: Location) -> tuple[Line, ...]:
        """The text does not say which function an inlined line is in."""
        names = [""] * (len(location) - 1) + [plain_name(self.function.name)]
        lines = zip(location, names, strict=False)
        return tuple(Line(self.files.get(file, str(file)), number, name) for (file, number), name in lines)


def _parameter(parameter: Any, kernel: PtxFunction, placement: VariablePlaces) -> KernelParameter:
    if isinstance(parameter, PtxRegister):
        raise Error(f"A kernel's parameters are declared with .param, but {parameter.name} is a register.")
    is_scalar = not parameter.is_array and parameter.size == TYPE_BITS[parameter.type] // 8
    return KernelParameter(
        name=parameter.name.replace(kernel.name, plain_name(kernel.name), 1),
        type=parameter.type if is_scalar else f"b8[{parameter.size}]",
        offset=placement.parameters[parameter],
        size=parameter.size,
        format=FORMATS.get(parameter.type) if is_scalar and "f" in parameter.type else None,
        is_integer=is_scalar and parameter.type[0] in "su",
        is_untyped=is_scalar and parameter.type in ("b8", "b16", "b32", "b64", "b128"),
    )


def _variables(placement: VariablePlaces, entries: dict[PtxFunction, int]) -> list[Variable]:
    def value_of(operand: Any, variable: PtxVariable, is_generic: bool = False) -> int:
        if isinstance(operand, int | FloatLiteral) and (bits := literal_bits(operand, variable.type)) is not None:
            return bits
        if isinstance(operand, Offset):
            return value_of(operand.base, variable, operand.is_generic) + operand.offset
        if isinstance(operand, AddressByte):
            return value_of(operand.address, variable) >> max(operand.shift, 0) & 0xFF
        if isinstance(operand, PtxFunction):
            return FIRST_FUNCTION + entries.get(operand, -1)  # -1 is a trap to call
        if isinstance(operand, PtxVariable):
            # One that has no place is named only by constants that the kernel never reads.
            space, address = placement.address(operand) or (codes.GLOBAL, 0)
            return address + (WINDOWS[space] if is_generic else 0)
        raise refusal(variable.line, f"{variable.name} has an initial value that is not of its type.")

    def contents(variable: PtxVariable) -> bytes:
        data, size = bytearray(variable.size), max(1, TYPE_BITS[variable.type] // 8)
        for offset, operand in variable.initial:
            data[offset : offset + size] = (value_of(operand, variable) % (1 << 8 * size)).to_bytes(size, "little")
        return bytes(data)

    return [
        Variable("%envreg", bytes(WORKSPACE_BYTES), region=WORKSPACE_REGION),
        *(Variable(each.name, contents(each), region=region) for each, region in placement.regions.items()),
        *(Variable(each.name, contents(each), offset=offset) for each, offset in placement.constants.items()),
    ]


def _three(kernel: PtxFunction, directive: str) -> tuple[int, int, int] | None:
    if directive not in kernel.directives:
        return None
    x, y, z = [*kernel.directives[directive], 1, 1, 1][:3]
    if not x * y * z:
        raise refusal(kernel.line, f".{directive} has a size of zero.")
    return x, y, z


def _limits(kernel: PtxFunction, target: Target) -> Limits:
    has_clusters = int(target.name.removeprefix("sm_")) >= FIRST_WITH_CLUSTERS
    return Limits(
        grid=((1 << 31) - 1, 65535, 65535),
        block=(MOST_THREADS, MOST_THREADS, 64),
        threads=min(MOST_THREADS, math.prod(_three(kernel, "maxntid") or [MOST_THREADS])),
        cluster=LARGEST_CLUSTER if has_clusters else 1,
        shared=target.shared_memory,
    )
