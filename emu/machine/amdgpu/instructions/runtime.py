"""A thread's place in the grid, the wave's modes, traps, and the device library's functions that need a host."""

from itertools import count

from emu.machine.amdgpu.context import IrContext
from emu.machine.amdgpu.registry import lowers, stem_of
from emu.machine.amdgpu.text.syntax import IrInstruction, Typed
from emu.machine.amdgpu.values import Value, literal
from emu.machine.bytecode import codes
from emu.machine.bytecode.codes import ZERO
from emu.machine.bytecode.kernel import WaveView
from emu.machine.printing import c_string, formatted

IDS = {
    "llvm.amdgcn.wave.id": codes.WAVE,
    "__ockl_lane_u32": codes.LANE,
    **{f"llvm.amdgcn.workitem.id.{axis}": codes.THREAD_INDEX + at for at, axis in enumerate("xyz")},
    **{f"llvm.amdgcn.workgroup.id.{axis}": codes.GROUP_INDEX + at for at, axis in enumerate("xyz")},
}
BY_AXIS = {  # the register of x, and the value past z
    "__ockl_get_local_id": (codes.THREAD_INDEX, 0),
    "__ockl_get_group_id": (codes.GROUP_INDEX, 0),
    "__ockl_get_local_size": (codes.BLOCK_SIZE, 1),
    "__ockl_get_num_groups": (codes.GRID_SIZE, 1),
}
OVERFLOW_MODE_FIELD = 1473  # hwreg(MODE, 23, 1), which is FP16_OVFL
CLOCKS = ("llvm.readcyclecounter", "llvm.readsteadycounter", "llvm.amdgcn.s.memtime", "llvm.amdgcn.s.memrealtime")
REAL_TIME_MESSAGE = 0x83
TRITON_ASSERTION = b"device assertion failed"
_unfinished: dict[int, list[int]] = {}  # the format's address and the arguments of each printf, by its descriptor
_descriptors = count(1)


@lowers(*IDS)
def own_index(c: IrContext, op: IrInstruction) -> Value:
    return c.result(IDS[stem_of(op)])


def _along(c: IrContext, name: str, axis: Typed) -> int:
    (first, past), chosen = BY_AXIS[name], c.read(axis)
    if c.literals.get(chosen, 3) < 3:
        return first + c.literals[chosen]
    result = c.constant(past)
    for at in range(3):
        result = c.compute("select", c.compute("equal", chosen, c.constant(at)), first + at, result)
    return result


@lowers(*BY_AXIS)
def along_axis(c: IrContext, op: IrInstruction, axis: Typed) -> Value:
    return c.result(_along(c, stem_of(op), axis))


@lowers("__ockl_get_global_id", "__ockl_get_global_size")
def in_whole_grid(c: IrContext, op: IrInstruction, axis: Typed) -> Value:
    thread, group, size, groups = (_along(c, name, axis) for name in BY_AXIS)
    factors = (group, size, thread) if op.name.endswith("id") else (groups, size, ZERO)
    return c.result(c.compute("multiply_add", *factors))


@lowers("llvm.amdgcn.wavefrontsize")
def wave_size(c: IrContext, op: IrInstruction) -> Value:
    return c.result(c.constant(c.lanes))


@lowers("llvm.amdgcn.groupstaticsize")
def static_lds(c: IrContext, op: IrInstruction) -> Value:
    return c.result(c.constant(c.plan.static_shared))


@lowers("llvm.amdgcn.kernarg.segment.ptr", "llvm.amdgcn.implicitarg.ptr", "llvm.amdgcn.dispatch.ptr")
def constant_pointer(c: IrContext, op: IrInstruction) -> Value:
    offsets = {"kernarg": 0, "implicitarg": c.plan.hidden, "dispatch": c.plan.packet}
    return c.result(c.constant(codes.CONSTANT_WINDOW + offsets[op.name.split(".")[2]]))


@lowers("llvm.amdgcn.s.setreg")
def set_mode(c: IrContext, op: IrInstruction, field: Typed, value: Typed) -> None:
    if c.number(field) != OVERFLOW_MODE_FIELD:
        raise op.unsupported(f" on any field but FP16_OVFL, which is {OVERFLOW_MODE_FIELD}.")
    c.compute("and", c.read(value), c.constant(1), into=c.overflow_mode)


@lowers("llvm.amdgcn.s.getreg")
def hardware_register(c: IrContext, op: IrInstruction, field: Typed | None = None) -> Value:
    result = c.compute("move", ZERO)
    c.code.remark("The kernel reads a hardware register, such as the number of its compute unit, which is 0 here.")
    return c.result(result)


def _tell_time(wave: WaveView) -> None:
    for lane in wave.lanes:
        wave.set_result(lane, wave.steps)


@lowers(*CLOCKS, "llvm.amdgcn.s.sendmsg.rtn")
def clock(c: IrContext, op: IrInstruction, message: Typed | None = None) -> Value:
    if message and c.number(message) != REAL_TIME_MESSAGE:
        raise op.unsupported(" for anything but the time.")
    steps = c.code.temporary()
    c.code.call_host(_tell_time, (), (steps,))
    c.code.remark("The kernel reads a clock, which counts steps here.")
    return c.result(c.field(steps, 0, c.narrow(op.type)))


@lowers("llvm.assume", "llvm.lifetime.*", "llvm.dbg.*", "llvm.experimental.noalias.scope.decl", "llvm.donothing")
@lowers("llvm.sideeffect", "llvm.fake.use", "llvm.invariant.*", "llvm.amdgcn.unreachable", "llvm.debugtrap")
@lowers("llvm.is.constant", "llvm.stacksave", "llvm.stackrestore")
def hint(c: IrContext, op: IrInstruction, *operands: Typed) -> Value:
    return [literal(0, width) for width in op.type.widths]


@lowers("llvm.amdgcn.endpgm")
def end(c: IrContext, op: IrInstruction) -> None:
    c.code.jump(c.end)


@lowers("llvm.trap", "llvm.ubsantrap", "unreachable")
def trap(c: IrContext, op: IrInstruction, *reason: Typed) -> None:
    message = "The kernel reaches code that the compiler took to be unreachable." if op.name == "unreachable" else ""
    c.code.call_host(lambda wave: wave.trap(message or "The kernel traps."))
    end(c, op)


def _fail_triton_assertion(wave: WaveView) -> None:
    """Its message ends with a new line, and no zero."""
    lane = wave.lanes[0]
    wave.trap(c_string(wave, lane, wave.argument(0, lane)).partition("\n")[0])


@lowers("__triton_assert_fail")
def triton_assertion(c: IrContext, op: IrInstruction, *operands: Typed) -> None:
    """It takes a message and a length, but LLVM drops either if every call gives the same."""
    if operands and operands[0].type.kind == "pointer":
        c.code.call_host(_fail_triton_assertion, (c.read(operands[0]),))
    else:
        texts = (each.initial.value for each in c.plan.variables.values())
        only = next((x for x in texts if isinstance(x, bytes) and x.startswith(TRITON_ASSERTION)), TRITON_ASSERTION)
        c.code.call_host(lambda wave: wave.trap(only.decode(errors="replace").strip()))
    end(c, op)


def _fail_assertion(wave: WaveView) -> None:
    lane = wave.lanes[0]
    condition, file = (c_string(wave, lane, wave.argument(at, lane)) for at in (0, 1))
    wave.trap(f"The assertion `{condition}` fails, at {file}:{wave.argument(2, lane)}.")


@lowers("__assert_fail")
def assertion(c: IrContext, op: IrInstruction, condition: Typed, file: Typed, line: Typed, function: Typed) -> None:
    c.code.call_host(_fail_assertion, [c.read(each) for each in (condition, file, line)])
    end(c, op)


@lowers("llvm.amdgcn.s.sendmsg", "__ockl_hostcall_*")
def call_to_host(c: IrContext, op: IrInstruction, *operands: Typed) -> None:
    raise op.unsupported(
        ", by which printf, tl.device_print and malloc call the host. Remove those, or compile HIP with -nogpulib, "
        "which leaves printf as calls that wavemu can run."
    )


def _begin_printing(wave: WaveView) -> None:
    for lane in wave.lanes:
        descriptor = next(_descriptors)
        _unfinished[descriptor] = []
        wave.set_result(lane, descriptor)


@lowers("__ockl_printf_begin", "__ockl_fprintf_stdout_begin", "__ockl_fprintf_stderr_begin")
def begin_printing(c: IrContext, op: IrInstruction, *version: Typed) -> Value:
    descriptor = c.code.temporary()
    c.code.call_host(_begin_printing, (), (descriptor,))
    return c.result(descriptor)


def _append(wave: WaveView) -> None:
    """Its arguments are the descriptor, whether these are the last values, how many there are, and then the values."""
    for lane in wave.lanes:
        descriptor, is_last, number = (wave.argument(at, lane) for at in range(3))
        values = _unfinished.pop(descriptor, []) + [wave.argument(3 + at, lane) for at in range(number)]
        if not is_last:
            _unfinished[descriptor] = values
        elif values:
            rest = (each.to_bytes(8, "little") for each in values[1:])
            wave.output.append(formatted(wave, lane, values[0], lambda size, rest=rest: next(rest, bytes(8))[:size]))  # type: ignore[misc]


@lowers("__ockl_printf_append_string_n", "__ockl_fprintf_append_string_n")
def print_string(
    c: IrContext, op: IrInstruction, descriptor: Typed, text: Typed, length: Typed, is_last: Typed
) -> Value:
    c.code.call_host(_append, (c.read(descriptor), c.read(is_last), c.constant(1), c.read(text)))
    return c.value(descriptor)


@lowers("__ockl_printf_append_args", "__ockl_fprintf_append_args")
def print_values(
    c: IrContext, op: IrInstruction, descriptor: Typed, number: Typed, first: Typed, *rest: Typed
) -> Value:
    *values, is_last = first, *rest
    used = c.compute("minimum.unsigned", c.read(number), c.constant(len(values)))
    c.code.call_host(_append, (c.read(descriptor), c.read(is_last), used, *map(c.read, values)))
    return c.value(descriptor)
