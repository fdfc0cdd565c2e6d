"""Blocks, branches, phis and calls. A call is lowered by lowering the callee again in its place."""

from collections.abc import Sequence

from emu.errors import Error
from emu.faults.events import Line
from emu.machine.amdgpu.context import IrContext
from emu.machine.amdgpu.memory.byte_runs import copy_of
from emu.machine.amdgpu.registry import handler_for
from emu.machine.amdgpu.text.debug_lines import DebugLines
from emu.machine.amdgpu.text.module import IrModule
from emu.machine.amdgpu.text.syntax import IrFunction, IrInstruction
from emu.machine.amdgpu.text.types import IrType
from emu.machine.amdgpu.values import Value
from emu.machine.bytecode.builder import BasicBlock
from emu.machine.bytecode.kernel import CodeSite

MOST_INSTRUCTIONS = 1 << 20  # once every call has been replaced by its callee


class InlinedFunction:
    def __init__(
        self, c: IrContext, module: IrModule, debug: DebugLines, callers: Sequence[str], called_from: tuple[Line, ...]
    ) -> None:
        """`callers` ends with this function's own name."""
        self.c, self.module, self.debug, self.callers, self.called_from = c, module, debug, callers, called_from
        self.function = module.function(callers[-1])
        self.blocks = {label: BasicBlock() for label in self.function.blocks}
        self.phis: dict[IrInstruction, list[int]] = {}
        self.results: list[int] = []

    def lower(self, arguments: Sequence[Value], after: BasicBlock) -> Value:
        c, function = self.c, self.function
        c.names = {each.name: (each.type, value) for each, value in zip(function.parameters, arguments, strict=True)}
        c.function, self.after, self.results = function, after, self._variables(function.result)
        for label in _definitions_first(function):
            c.code.place(self.blocks[label])
            c.block = self.blocks[label]
            c.forget()
            for op in function.blocks[label]:
                self._begin(op)
                value = self._lowered(op, label)
                if op.result in c.names:
                    raise op.malformed(f"defines {op.result} again")
                if op.result:
                    c.names[op.result] = op.type, value
        return c.held(function.result, self.results)

    def _variables(self, type: IrType) -> list[int]:
        self.c.require_small(type)
        return [self.c.code.variable() for _ in type.register_widths]

    def _begin(self, op: IrInstruction) -> None:
        self.c.op = op
        source = self.debug.lines(op.metadata.get("!dbg", "")) + self.called_from
        self.c.code.at(CodeSite(op.line, op.name.removeprefix("@"), source))

    def _lowered(self, op: IrInstruction, label: str) -> Value:
        c = self.c
        if op.name == "phi":
            return c.held(op.type, self._phi_registers(op))
        if op.labels:
            self._branch(op, label)
        elif op.name == "ret":
            if [each.type for each in op.operands] != [self.function.result][: self.function.result.kind != "void"]:
                raise op.malformed(f"must give {self.function.result}")
            self._move([register for each in op.operands for register in c.in_registers(each)], self.results)
            c.code.jump(self.after)
        elif op.name in self.module.bodies and not handler_for(op.name):
            return self._call(op)
        else:
            return c.lowered(op)
        return []

    def _phi_registers(self, phi: IrInstruction) -> list[int]:
        if phi not in self.phis:
            self.phis[phi] = self._variables(phi.type)
        return self.phis[phi]

    def _branch(self, op: IrInstruction, label: str) -> None:
        c = self.c
        if op.name == "switch":
            chosen = c.read(op.operands[0])
            for case, to in zip(op.operands[1:], op.labels[1:], strict=True):
                self._edge(label, to, c.compute("equal", chosen, c.read(case)))
        elif op.operands:
            self._edge(label, op.labels[0], c.read(op.operands[0]))
        self._edge(label, op.labels[0 if op.name == "switch" else -1], None)

    def _edge(self, origin: str, to: str, condition: int | None) -> None:
        """Only the lanes that take an edge set its phis, so a value outlives a loop that others go on with."""
        c, sources, destinations = self.c, [], []
        for phi in self.function.blocks[to]:
            if phi.name != "phi":
                break
            if origin not in phi.labels:
                raise phi.malformed(f"has no value for the block {origin}")
            destinations += self._phi_registers(phi)
            sources += c.in_registers(phi.operands[phi.labels.index(origin)])
        if condition is None:
            self._move(sources, destinations)
            c.code.jump(self.blocks[to])
            return
        with c.code.where(c.compute("move", condition) if condition in destinations else condition):
            self._move(sources, destinations)
            c.code.jump(self.blocks[to])

    def _move(self, sources: list[int], destinations: list[int]) -> None:
        """All at once: a source may be another's destination."""
        moves = {to: source for source, to in zip(sources, destinations, strict=True) if source != to}
        saved = {source: self.c.compute("move", source) for source in moves.values() if source in moves}
        for to, source in moves.items():
            self.c.compute("move", saved.get(source, source), into=to)

    def _call(self, op: IrInstruction) -> Value:
        c = self.c
        if op.name in self.callers:
            raise op.unsupported(", since it is recursive.")
        if len(c.code.sites) > MOST_INSTRUCTIONS:
            raise Error(f"With its calls inlined, the kernel is past wavemu's limit of {MOST_INSTRUCTIONS:,} lines.")
        callee = InlinedFunction(c, self.module, self.debug, [*self.callers, op.name], c.code.sites[-1].source)
        parameters = callee.function.parameters
        if [op.type, *(each.type for each in op.operands)] != [callee.function.result, *(x.type for x in parameters)]:
            raise op.malformed("is called with other types than it is defined with")
        names, stack, after = c.names, c.stack, BasicBlock()
        arguments = [
            c.value(copy_of(c, given, each.pointee, each.align) if each.is_copied and each.pointee else given)
            for given, each in zip(op.operands, parameters, strict=True)
        ]
        value = callee.lower(arguments, after)
        c.code.place(after)
        c.forget()
        c.function, c.names, c.stack, c.block = self.function, names, stack, after
        self._begin(op)
        return value


def _definitions_first(function: IrFunction) -> list[str]:
    """The blocks that can be reached, in reverse postorder, where a value's definition comes before its uses."""
    entry = next(iter(function.blocks))
    finished, seen, path = [], {entry}, [(entry, list(function.blocks[entry][-1].labels))]
    while path:
        label, successors = path[-1]
        if not successors:
            finished.append(path.pop()[0])
        elif (following := successors.pop()) not in function.blocks:
            raise function.blocks[label][-1].malformed(f"goes to {following[:80]}, which is not a block")
        elif following not in seen:
            seen.add(following)
            path.append((following, list(function.blocks[following][-1].labels)))
    return finished[::-1]
