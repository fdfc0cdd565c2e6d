"""From an instruction's !dbg to the lines of the user's source."""

import re
from pathlib import PurePosixPath

from emu.faults.events import Line
from emu.machine.amdgpu.text.module import IrModule
from emu.machine.amdgpu.text.operands import unquoted

_FIELD = re.compile(r'\b(line|scope|inlinedAt|file|name|filename|directory): ("[^"]*"|!?\d{1,9})')
_TEMPLATE_ARGUMENTS = re.compile(r"(?<=\w)(?<!operator)<.*")  # which can run to pages
DEEPEST = 200  # of scopes or of inlining, so that records which go round in a circle come to an end


class DebugLines:
    def __init__(self, module: IrModule) -> None:
        self._module = module
        self._nodes: dict[str, dict[str, str]] = {}
        self._lines: dict[str, tuple[Line, ...]] = {"": ()}
        self._scopes: dict[str, tuple[str, str]] = {}

    def _node(self, name: str) -> dict[str, str]:
        if name not in self._nodes:
            self._nodes[name] = dict(_FIELD.findall(self._module.definition(name)))
        return self._nodes[name]

    def _text(self, node: str, field: str) -> str:
        return unquoted(self._node(node).get(field, "")).decode(errors="replace")

    def lines(self, location: str, depth: int = 0) -> tuple[Line, ...]:
        """Innermost first. Line 0 is the compiler's way to say that there is none."""
        if location not in self._lines:
            node = self._node(location)
            callers = self.lines(node.get("inlinedAt", ""), depth + 1) if depth < DEEPEST else ()
            file, function = self._scope(node.get("scope", ""))
            number = int(node["line"]) if node.get("line", "").isdecimal() else 0
            self._lines[location] = (Line(file, number, function), *callers) if number else callers
        return self._lines[location]

    def _scope(self, scope: str) -> tuple[str, str]:
        """Its file and its function."""
        if scope not in self._scopes:
            file, function = self._node(scope).get("file", ""), scope
            for _ in range(DEEPEST):
                if "name" in self._node(function) or not function:
                    break
                function = self._node(function).get("scope", "")
            path = PurePosixPath(self._text(file, "directory"), self._text(file, "filename"))
            self._scopes[scope] = str(path), _TEMPLATE_ARGUMENTS.sub("", self._text(function, "name"))
        return self._scopes[scope]
