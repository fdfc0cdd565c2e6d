"""From a module of LLVM IR to one of its kernels in bytecode. `instructions` has the meaning of each opcode."""

import re

from emu.catalog import get_target
from emu.errors import Error
from emu.evidence import NAN_BITS, Evidence
from emu.formats import FORMATS
from emu.integers import ceil_div, round_up
from emu.machine.amdgpu.banks import bank_rule
from emu.machine.amdgpu.context import IrContext, KernelModes
from emu.machine.amdgpu.control import InlinedFunction
from emu.machine.amdgpu.instructions import approximate, assembly, matrices, vectors  # noqa: F401 - these fill the registry
from emu.machine.amdgpu.memory.accesses import MemoryPlace, loaded
from emu.machine.amdgpu.memory.buffers import is_tracked_copy
from emu.machine.amdgpu.placement import MemoryPlan
from emu.machine.amdgpu.text import types
from emu.machine.amdgpu.text.debug_lines import DebugLines
from emu.machine.amdgpu.text.module import IrModule
from emu.machine.amdgpu.text.operands import unquoted
from emu.machine.amdgpu.text.syntax import LANGUAGE, IrFunction, IrInstruction, IrParameter, Typed, refusal
from emu.machine.amdgpu.values import Value, joined, known, literal
from emu.machine.bytecode import codes
from emu.machine.bytecode.assembler import assemble
from emu.machine.bytecode.kernel import CodeSite, KernelParameter, Limits, LoweredKernel, Variable, chosen_kernel
from emu.target import Target

DOCUMENTED = Evidence(
    "documented", "LLVM's and AMD's manuals; nothing outside the matrix units is recorded on an AMD GPU", [NAN_BITS]
)
MOST_THREADS = 1024
_CPU = re.compile(r'"target-cpu"="([^"]+)"')
_TRIPLE = re.compile(r'"amdgpu(\d+)\.(\w\w)-')  # amdgpu9.42 is gfx942
_FLUSHES = re.compile(r'"denormal-fp-math-f32"="preserve-sign|denormal_fpenv\([^)]*float: preservesign')
_MOST_THREADS = re.compile(r'"amdgpu-flat-work-group-size"="\d+, ?([1-9]\d{0,5})"')
_OLD_CODE_OBJECT = re.compile(r'_code_object_version", i32 [234]00')
_REQUIRED_BLOCK = re.compile(r"!reqd_work_group_size (!\d+)")


def lower(text: str, target: Target | None, entry: str | None, fuse: bool | None) -> LoweredKernel:
    module = IrModule(text)
    kernels = {_plain(name): name for name in module.kernels()}
    name = chosen_kernel(kernels, entry)
    attributes, reached = module.attributes(kernels[name]), module.names_reached(kernels[name])
    target = _target(module, attributes, target)
    lanes = 64 if "+wavefrontsize64" in attributes else target.wave_sizes[0]
    kernel, modes = module.function(kernels[name]), _modes(module, attributes, reached, fuse)
    if "@llvm.amdgcn.implicitarg.ptr" in reached and _OLD_CODE_OBJECT.search(text):
        raise Error("The LLVM IR has the hidden arguments of an old code object. Compile with -mcode-object-version=5.")
    plan = MemoryPlan(module, kernel, reached)
    c = IrContext(target, lanes, modes, plan)
    InlinedFunction(c, module, DebugLines(module), [kernel.name], ()).lower(_arguments(c, kernel), c.end)
    c.finish()
    most = _MOST_THREADS.search(attributes)
    threads = min(int(most[1]), MOST_THREADS) if most else MOST_THREADS
    return LoweredKernel(
        name=name,
        target=target.name,
        language=LANGUAGE,
        text=text,
        evidence=DOCUMENTED,
        lanes=lanes,
        code=assemble(c.code),
        parameters=list(map(_parameter, kernel.parameters, plan.arguments)),
        variables=_variables(c),
        constant_bytes=plan.constant_bytes,
        shared_start=0,
        static_shared=plan.static_shared,
        local_bytes=round_up(c.private_bytes, 16),
        limits=Limits(((1 << 31) - 1,) * 3, (MOST_THREADS,) * 3, threads, cluster=1, shared=target.shared_memory),
        required_block=(threads, 1, 1) if modes.is_triton and most else _required_block(module, attributes),
        hidden_arguments=plan.hidden_arguments,
        bank_rule=bank_rule(target.name, lanes),
        compiler_owns_shared=modes.is_triton,
    )


def _plain(name: str) -> str:
    return unquoted(name.removeprefix("@")).decode(errors="replace")


def _target(module: IrModule, attributes: str, given: Target | None) -> Target:
    cpu, triple = _CPU.search(attributes), _TRIPLE.search(module.definition("triple"))
    named = cpu[1] if cpu else f"gfx{triple[1]}{triple[2]}" if triple else None
    own = get_target(named) if named else given
    if own is None:
        raise Error("The LLVM IR does not say which GPU it is for. Give the target, such as gfx942.")
    if not own.name.startswith("gfx"):
        raise Error(f"The text is LLVM IR for AMD's GPUs, so it cannot run on {own.name}.")
    if given not in (None, own):
        raise Error(f"The LLVM IR is for {named}, so it cannot run on {given and given.name}. Compile it for that.")
    return own


def _modes(module: IrModule, attributes: str, reached: list[str], fuse: bool | None) -> KernelModes:
    is_triton = '"LLVMDialectModule"' in module.definition("source_filename")
    has_copies = any(name.startswith("@llvm.") and ".lds" in name for name in reached)
    functions = [module.function(name) for name in reached if has_copies and name in module.bodies]
    return KernelModes(
        is_triton=is_triton,
        fuses_all=is_triton if fuse is None else fuse,
        flushes_f32=bool(_FLUSHES.search(attributes)),
        sets_overflow_mode="@llvm.amdgcn.s.setreg" in reached,
        marks_copies="@llvm.amdgcn.asyncmark" in reached,
        has_tracked_copies=any(is_tracked_copy(op) for each in functions for ops in each.blocks.values() for op in ops),
    )


def _required_block(module: IrModule, attributes: str) -> tuple[int, int, int] | None:
    node = _REQUIRED_BLOCK.search(attributes)
    sizes = [int(size) for size in re.findall(r"i32 (\d{1,9})", module.definition(node[1]))] if node else []
    return (sizes[0], sizes[1], sizes[2]) if len(sizes) == 3 else None


def _arguments(c: IrContext, kernel: IrFunction) -> list[Value]:
    c.op = IrInstruction(kernel.name, kernel.line)
    c.code.at(CodeSite(kernel.line, "define"))
    values = []
    for parameter, offset in zip(kernel.parameters, c.plan.arguments, strict=True):
        c.require_small(parameter.type)
        if parameter.pointee and parameter.type is types.pointer(types.CONSTANT):
            values.append([literal(codes.CONSTANT_WINDOW + offset, parameter.type.bits)])
        elif parameter.pointee:
            raise refusal(kernel.line, f"{parameter.name} is a structure, so it must be ptr addrspace(4) byref.")
        else:
            values.append(loaded(c, parameter.type, MemoryPlace(codes.CONSTANT, codes.ZERO, offset)))
    return values


def _parameter(parameter: IrParameter, offset: int) -> KernelParameter:
    type = parameter.pointee or parameter.type
    return KernelParameter(
        name=parameter.name,
        type="ptr" if type.kind == "pointer" else f"[{type.size} x i8]" if type.is_aggregate else type.name,
        offset=offset,
        size=type.size,
        format=FORMATS.get(type.format),
        is_integer=type.kind in ("integer", "pointer"),
        bits=type.bits if type.kind == "integer" else None,
    )


def _variables(c: IrContext) -> list[Variable]:
    variables = []
    for name, each in c.plan.variables.items():
        if each.space != types.LDS:
            c.op, c.names, data = IrInstruction(name, each.line), {}, bytearray(each.initial.type.size)
            _fill(c, data, 0, each.initial)
            region = c.plan.regions.get(name)
            offset = 0 if region else c.plan.addresses[name] - codes.CONSTANT_WINDOW
            variables.append(Variable(_plain(name), bytes(data), region, offset))
    return variables


def _fill(c: IrContext, data: bytearray, offset: int, initial: Typed) -> None:
    type, given = initial
    if isinstance(given, bytes):
        data[offset : offset + len(given)] = given
    elif isinstance(given, list) and type.is_aggregate:
        for at, member in enumerate(given):
            _fill(c, data, offset + type.offset(at), member)
    elif given is not None:
        bits, size = known(joined(c.value(initial))), ceil_div(type.bits, 8)
        if bits is None:
            raise c.op.malformed("has an initial value that wavemu cannot work out")
        data[offset : offset + size] = bits.to_bytes(size, "little")
