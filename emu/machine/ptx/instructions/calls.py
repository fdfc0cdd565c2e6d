"""Branches and calls. `placement` describes a function's frame."""

from collections.abc import Callable
from typing import Any

from emu.machine.bytecode import codes
from emu.machine.bytecode.builder import BasicBlock
from emu.machine.bytecode.kernel import WaveView
from emu.machine.printing import c_string, formatted
from emu.machine.ptx.context import FIRST_FUNCTION, PtxContext
from emu.machine.ptx.form import Opcode, lowers
from emu.machine.ptx.placement import packed, register_bytes
from emu.machine.ptx.syntax import FloatLiteral, PtxFunction, PtxLabel, PtxRegister, PtxVariable


@lowers("bra")
def branch(c: PtxContext, form: Opcode) -> None:
    form.skip(("uni",))
    c.code.jump(_label(c, form.operands(1)[0]))


def _label(c: PtxContext, operand: Any) -> BasicBlock:
    if isinstance(operand, PtxFunction):
        raise c.form.malformed("needs a label, not a function")
    return c.block(operand)


@lowers("brx.idx")
def branch_by_index(c: PtxContext, form: Opcode) -> None:
    form.skip(("uni",))
    index, table = form.operands(2)
    if not isinstance(table, PtxLabel) or not table.targets:
        raise form.malformed("needs a table of .branchtargets")
    blocks, address = [_label(c, each) for each in table.targets], c.constant(-1)
    for at, block in enumerate(blocks):
        is_chosen = c.compute("equal", c.read(index, "u32"), c.constant(at))
        address = c.compute("select", is_chosen, c.code.address_of(block), address)
    c.code.jump_to(address, blocks)


@lowers("ret", "exit")
def end(c: PtxContext, form: Opcode) -> None:
    form.skip(("uni",))
    if c.function.is_kernel or form.name == "exit":
        c.code.exit()
    else:
        c.code.jump(c.epilogue)


@lowers("trap", "brkpt")
def trap(c: PtxContext, form: Opcode) -> None:
    c.code.call_host(lambda wave: wave.trap(f"The kernel runs {form.name}."))
    c.code.exit()


def _load(c: PtxContext, register: int, base: int, offset: int, size: int) -> int:
    """The bytes of a structure's padding are never written, so these loads are not checked for that."""
    fields = {"space": codes.LOCAL, "immediate": offset, "size": size, "flags": codes.UNCHECKED}
    c.code.emit(codes.LOAD, (register,), (base,), **fields)
    return register


def _store(c: PtxContext, value: int, base: int, offset: int, size: int) -> None:
    c.code.emit(codes.STORE, (), (base, value), space=codes.LOCAL, immediate=offset, size=size)


def _kept_registers(c: PtxContext) -> list[tuple[int, int]]:
    """(register, offset in the frame) for those that this function must give back as it found them."""
    first = c.placement.frames[c.function].saved
    if first is None:
        return []
    own = [c.register(each) for each in c.function.mentions if isinstance(each, PtxRegister)]
    return [(register, first + 8 * at) for at, register in enumerate([c.own_link, *own])]


def enter(c: PtxContext) -> None:
    if c.function.is_kernel:
        return
    c.code.begin_function(c.block(c.function))
    c.epilogue, c.own_link, offsets = BasicBlock(), c.code.variable(), c.placement.frames[c.function].offsets
    for register, offset in _kept_registers(c):
        _store(c, register, c.frame, offset, 8)
    c.compute("move", c.link, into=c.own_link)
    for each in c.function.parameters:
        if isinstance(each, PtxRegister):
            _load(c, c.register(each), c.frame, offsets[each], register_bytes(each))


def leave(c: PtxContext) -> None:
    if c.function.is_kernel:
        c.code.exit()
        return
    c.code.place(c.epilogue)
    for each in c.function.results:
        if isinstance(each, PtxRegister):
            _store(c, c.register(each), c.frame, c.placement.frames[c.function].offsets[each], register_bytes(each))
    c.compute("move", c.own_link, into=c.link)
    for register, offset in _kept_registers(c):
        _load(c, register, c.frame, offset, 8)
    c.code.jump_to(c.link)


@lowers("call")
def call(c: PtxContext, form: Opcode) -> None:
    form.skip(("uni",))
    operands = [each for each in form.operands(1, 4) if each is not None]
    results = operands.pop(0) if isinstance(operands[0], list) else []
    callee, arguments = operands[0] if operands else None, operands[1] if operands[1:] else []
    if not isinstance(arguments, list) or not isinstance(callee, PtxFunction | PtxRegister):
        raise form.malformed("needs a function that is declared, and its arguments in parentheses")
    given = [*results, *arguments]
    slots = given
    if isinstance(callee, PtxFunction):
        if (len(results), len(arguments)) != (len(callee.results), len(callee.parameters)):
            raise form.malformed(f"has other results or arguments than {callee.name}")
        if callee.body is None and callee.name in RUNTIME:
            _call_runtime(c, callee, results, arguments)
            return
        slots = [*callee.results, *callee.parameters]
    if not all(isinstance(each, PtxVariable | PtxRegister) for each in slots):
        raise form.malformed("needs a parameter or a register for each result and argument")
    function = c.sum(c.read(callee), -FIRST_FUNCTION)
    size, (offsets, _) = c.placement.frames[c.function].size, packed(slots)
    for slot, argument in list(zip(slots, given, strict=True))[len(results) :]:
        for at, width in _pieces(slot):
            _store(c, _piece(c, argument, at, width), c.frame, size + offsets[slot] + at, width)
    after, guard = BasicBlock(), c.code.guard
    if guard:  # what follows the jump must not depend on a register that the callee may change
        c.code.guard = 0
        with c.code.where(c.compute("equal", guard, codes.ZERO)):
            c.code.jump(after)
    c.compute("add", c.frame, c.constant(size), into=c.frame)
    c.code.call(function, c.link)
    c.compute("subtract", c.frame, c.constant(size), into=c.frame)
    for slot, result in zip(slots, results, strict=False):
        for at, width in _pieces(slot):
            _set_piece(c, result, at, width, _load(c, c.code.temporary(), c.frame, size + offsets[slot] + at, width))
    c.code.place(after)


def _pieces(slot: PtxVariable | PtxRegister) -> list[tuple[int, int]]:
    """(offset, bytes) of each move that copies it."""
    size = slot.size if isinstance(slot, PtxVariable) else register_bytes(slot)
    width = next(width for width in (8, 4, 2, 1) if size % width == 0)
    return [(at, width) for at in range(0, size, width)]


def _piece(c: PtxContext, argument: Any, at: int, width: int) -> int:
    if not isinstance(argument, PtxVariable):
        is_single = isinstance(argument, FloatLiteral) and width == 4
        return c.read(argument, "f32" if is_single else f"b{8 * width}")
    return _load(c, c.code.temporary(), c.read(argument), at, min(width, argument.size or 1))


def _set_piece(c: PtxContext, result: Any, at: int, width: int, value: int) -> None:
    if isinstance(result, PtxVariable):
        _store(c, value, c.read(result), at, width)
    else:
        c.write(result, value)


def _call_runtime(c: PtxContext, callee: PtxFunction, results: list[Any], arguments: list[Any]) -> None:
    function, count = RUNTIME[callee.name]
    if len(arguments) != count:
        raise c.form.malformed(f"must give {callee.name} {count} arguments")
    values = [_piece(c, given, *_pieces(slot)[0]) for slot, given in zip(callee.parameters, arguments, strict=True)]
    value = c.code.temporary()
    c.code.call_host(function, values, (value,))
    for result in results:
        _set_piece(c, result, 0, 4, value)
    if function is _fail_assertion:
        c.code.exit()


def _print(wave: WaveView) -> None:
    """vprintf(format, arguments). Each argument is aligned to its size. It returns how many there were."""
    for lane in wave.lanes:
        start, offsets = wave.argument(1, lane), [0]

        def next_argument(size: int, lane: int = lane, start: int = start, offsets: list[int] = offsets) -> bytes:
            at = offsets[-1] + -offsets[-1] % size
            offsets.append(at + size)
            return wave.read(start + at, size, lane)

        wave.output.append(formatted(wave, lane, wave.argument(0, lane), next_argument))
        wave.set_result(lane, len(offsets) - 1)


def _fail_assertion(wave: WaveView) -> None:
    """__assertfail(message, file, line, function, the size of a character)"""
    lane = wave.lanes[0]
    message, file = (c_string(wave, lane, wave.argument(at, lane)) for at in (0, 1))
    wave.trap(f"The assertion `{message}` fails, at {file}:{wave.argument(2, lane)}.")


RUNTIME: dict[str, tuple[Callable[[WaveView], None], int]] = {
    "vprintf": (_print, 2),
    "__assertfail": (_fail_assertion, 5),
}
