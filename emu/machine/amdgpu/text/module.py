"""A module, as an index of its lines. Each part is parsed when it is first asked for."""

import re
from collections import Counter
from collections.abc import Iterator

from emu.machine.amdgpu.text.operands import NAME
from emu.machine.amdgpu.text.parser import LineParser
from emu.machine.amdgpu.text.syntax import IrFunction, IrGlobal, IrInstruction, refusal
from emu.machine.amdgpu.text.types import IrType

_DEFINITION = re.compile(rf"([%@!]{NAME})\s*=|attributes\s+(#\d+)|target\s+(triple)|(source_filename)")
_GLOBAL_NAME = re.compile(rf"@{NAME}")
_LABEL = re.compile(rf"({NAME}):")
_OTHER_LINES = (";", "declare", "target", "$", "module asm", "^", "uselistorder")
TERMINATORS = ("br", "switch", "ret", "unreachable")


class IrModule:
    def __init__(self, text: str) -> None:
        self._lines = ["", *(line.strip() for line in text.split("\n"))]  # so that they count from 1
        self._defined: dict[str, int] = {}  # the line of each type, variable, metadata node and group of attributes
        self.bodies: dict[str, range] = {}  # of functions, from their first line
        self._types: dict[str, IrType] = {}
        self._functions: dict[str, IrFunction] = {}
        lines = enumerate(self._lines)
        for number, line in lines:
            if found := _DEFINITION.match(line):
                self._defined[found[found.lastindex or 0]] = number
            elif line.startswith("define") and (name := _GLOBAL_NAME.search(line)):
                end = next((at for at, each in lines if each.startswith("}")), None)
                if end is None:
                    raise refusal(number, f"{name[0]} has no closing brace on a line of its own. Is the text whole?")
                self.bodies[name[0]] = range(number, end)
            elif line and not line.startswith(_OTHER_LINES):
                raise refusal(number, f"{line[:60]!r} is not a definition or a declaration.")

    def _parser(self, number: int, text: str | None = None) -> LineParser:
        return LineParser(text or self._lines[number], number, self._named_type)

    def definition(self, name: str) -> str:
        """Its whole line, or nothing."""
        return self._lines[self._defined.get(name, 0)]

    def kernels(self) -> list[str]:
        return [name for name, body in self.bodies.items() if "amdgpu_kernel" in self._lines[body.start].split()]

    def attributes(self, function: str) -> str:
        """Its first line, with the groups of attributes that it names."""
        header = self._lines[self.bodies[function].start]
        return " ".join([header, *map(self.definition, re.findall(r"#\d+", header))])

    def names_reached(self, function: str) -> list[str]:
        """Functions and variables, directly or through others."""
        reached = {function: None}
        waiting = [function]
        while waiting:
            name = waiting.pop()
            text = "\n".join(self._lines[at] for at in self.bodies.get(name, ())) or self.definition(name)
            new = dict.fromkeys(each for each in _GLOBAL_NAME.findall(text) if each not in reached)
            reached |= new
            waiting += new
        return list(reached)

    def variable(self, name: str) -> IrGlobal | None:
        return self._parser(self._defined[name]).variable() if name in self._defined else None

    def _named_type(self, name: str, line: int) -> IrType:
        if name not in self._types:
            if name not in self._defined:
                raise refusal(line, f"{name} is not a type that the module defines.")
            parser = self._parser(self._defined[name])
            for token in (name, "=", "type"):
                parser.expect(token)
            self._types[name] = parser.type()
        return self._types[name]

    def function(self, name: str) -> IrFunction:
        if name not in self._functions:
            self._functions[name] = self._parsed(name, self.bodies[name])
        return self._functions[name]

    def _parsed(self, name: str, body: range) -> IrFunction:
        result, parameters = self._parser(body.start).header()
        label = f"%{sum(each.name[1:].isdecimal() for each in parameters)}"  # an entry with none takes the next number
        blocks: dict[str, list[IrInstruction]] = {}
        block: list[IrInstruction] | None = None
        uses: list[str] = []
        for number, line in self._statements(body[1:]):
            if line[0] != "%" and (found := _LABEL.match(line)):
                label = f"%{found[1]}"
                if block is not None or label in blocks:
                    raise refusal(number, f"{label} is defined twice, or the block before it has no branch or ret.")
                continue
            if block is None:
                if label in blocks:
                    raise refusal(number, "An instruction follows the end of a block, with no label.")
                block = blocks[label] = []
            parser = self._parser(number, line)
            block.append(parser.instruction())
            uses += parser.locals
            if block[-1].name in TERMINATORS:
                block = None
        if block is not None or not blocks:
            raise refusal(body.stop, f"{name} ends with no branch or ret.")
        return IrFunction(name, body.start, result, parameters, blocks, Counter(uses))

    def _statements(self, body: range) -> Iterator[tuple[int, str]]:
        """A switch is joined into one line."""
        numbers = iter(body)
        for number in numbers:
            line = self._lines[number]
            if line.startswith("switch "):
                parts = [line.partition(";")[0]]
                while "]" not in parts[-1] and (following := next(numbers, None)):
                    parts.append(self._lines[following].partition(";")[0])
                line = " ".join(parts)
            if line and not line.startswith((";", "#dbg_")):
                yield number, line
