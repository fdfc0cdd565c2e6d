"""From the text of a module to its functions and variables."""

import math
import re
from collections.abc import Iterator
from typing import Any

from emu.machine.ptx.scopes import PtxScope, new_register
from emu.machine.ptx.syntax import (
    TYPE_BITS,
    Location,
    PtxFunction,
    PtxLabel,
    PtxModule,
    PtxRegister,
    PtxVariable,
    Statement,
    refusal,
)
from emu.machine.ptx.tokens import END, LOCATION, PtxTokens

LINKAGES = (".visible", ".extern", ".weak", ".common")
SPACES = (".reg", ".global", ".shared", ".const", ".local", ".param")
VECTORS = {".v2": 2, ".v4": 4, ".v8": 8}
LARGEST_VARIABLE = 1 << 31
_POSITION = r"(\d{1,9})\s+(\d{1,9})\s+(\d{1,9})"
_CALLER_IN_COMMENT = re.compile(r"@\[ *([^\s:]+):(\d{1,9})")


def parse(text: str) -> PtxModule:
    return _PtxParser(text).module()


class _PtxParser:
    def __init__(self, text: str) -> None:
        self.tokens = PtxTokens(text)
        self.globals = PtxScope()
        self.location: Location = ()
        self.located: dict[tuple[str, ...], Location] = {}  # by file, line and column

    def module(self) -> PtxModule:
        tokens, target = self.tokens, ""
        files: dict[int, str] = {}
        while tokens.peek() is not END:
            linkage = self._linkage()
            if tokens.accept(".version"):
                tokens.take()
            elif tokens.accept(".target"):
                target = tokens.name()
                while tokens.accept(","):
                    tokens.name()
            elif tokens.accept(".address_size"):
                line = tokens.line
                if tokens.integer() != 64:
                    raise refusal(line, "wavemu runs only code with 64-bit addresses.")
            elif tokens.accept(".file"):
                number = tokens.integer()
                files[number] = tokens.take().strip('"').replace("\\\\", "\\")
                while tokens.accept(","):
                    tokens.integer(high=1 << 64)
            elif tokens.peek() in (".entry", ".func"):
                self._function()
            elif tokens.peek() in SPACES:
                self._declarations(self.globals, is_external=".extern" in linkage)
            elif not self._annotation():
                raise tokens.unexpected("a kernel, a function or a variable")
        if not target:
            raise refusal(1, "there is no .target, which says what the code was compiled for.")
        variables = [each for each in self.globals.names.values() if isinstance(each, PtxVariable)]
        for variable in variables:
            variable.initial = [(at, self.globals.resolved(value, {})) for at, value in variable.initial]
        functions = [each for each in self.globals.names.values() if isinstance(each, PtxFunction)]
        return PtxModule(target, functions, variables, files)

    def _linkage(self) -> list[str]:
        words = []
        while self.tokens.peek() in LINKAGES:
            words.append(self.tokens.take())
        return words

    def _annotation(self) -> bool:
        """Take a directive that has no bearing on what the code computes, if one comes next."""
        if self.tokens.peek().startswith(LOCATION):
            self._locate(self.tokens.take())
        elif self.tokens.accept(".pragma"):
            self.tokens.listed(self.tokens.take, ";")
        else:
            return self.tokens.accept(";")
        return True

    def _locate(self, directive: str) -> None:
        directive, _, comment = directive.partition("//")
        positions = re.findall(_POSITION, directive)
        if not positions:
            raise refusal(self.tokens.line, ".loc needs a file, a line and a column.")
        # Some compilers name an inlined function's callers only in a comment.
        callers: Location = tuple((file, int(line)) for file, line in _CALLER_IN_COMMENT.findall(comment))
        for caller in positions[1:]:
            callers = self.located.get(caller, ((int(caller[0]), int(caller[1])),))
        file, line, _ = positions[0]
        # Line 0 stands for code that the compiler made up.
        self.location = self.located[positions[0]] = ((int(file), int(line)), *callers) if int(line) else callers

    def _function(self) -> None:
        tokens, scope = self.tokens, PtxScope(self.globals)
        line, is_kernel = tokens.line, tokens.take() == ".entry"

        def parameters() -> list[Any]:
            return tokens.listed(lambda: self._declarations(scope, is_single=True), ")") if tokens.accept("(") else []

        results = parameters()
        function = PtxFunction(tokens.name(), line, is_kernel, results, parameters(), {})
        known = self.globals.names.setdefault(function.name, function)
        while tokens.peek().startswith("."):
            if not self._annotation():
                values = function.directives.setdefault(tokens.take()[1:], [])
                while tokens.peek()[0].isdigit() or (values and tokens.accept(",")):
                    values.append(tokens.integer())
        if tokens.accept(";"):
            return
        if not isinstance(known, PtxFunction) or known.body is not None:
            raise refusal(line, f"{function.name} is defined twice.")
        vars(known).update(vars(function))  # calls made before now hold the declaration
        self._body(known, scope)

    def _body(self, function: PtxFunction, outermost: PtxScope) -> None:
        tokens, scope = self.tokens, outermost
        tokens.expect("{")
        function.body, self.location = [], ()
        unresolved: list[tuple[Statement | PtxLabel, PtxScope]] = []
        while scope is not self.globals:
            token = tokens.peek()
            if token in ("{", "}"):
                scope = PtxScope(scope) if tokens.take() == "{" else scope.outer or self.globals
            elif token in SPACES or token in LINKAGES:
                self._declarations(scope, is_external=".extern" in self._linkage())
            elif token[0] in ".;":
                if not self._annotation():
                    raise tokens.unexpected("an instruction")
            elif token == "@" and tokens.is_bare_guard():
                tokens.take()
                tokens.operand()
            else:
                item = self._label(scope) if tokens.peek(1) == ":" else self._statement()
                function.body.append(item)
                unresolved.append((item, scope))
        for item, scope in unresolved:  # only now, since a label may come after its use
            if isinstance(item, PtxLabel):
                item.targets = scope.resolved(item.targets, function.mentions)
            else:
                item.operands = scope.resolved(item.operands, function.mentions)
                item.guard = scope.resolved(item.guard, function.mentions)

    def _label(self, scope: PtxScope) -> PtxLabel:
        tokens = self.tokens
        label = PtxLabel(tokens.name())
        if scope.names.setdefault(label.name, label) is not label:
            raise refusal(tokens.line, f"{label.name} is defined twice.")
        tokens.expect(":")
        if tokens.accept(".branchtargets") or tokens.accept(".calltargets"):
            label.targets = tokens.listed(tokens.name, ";")
        elif tokens.accept(".callprototype"):
            while not tokens.accept(";"):
                tokens.take()
        return label

    def _statement(self) -> Statement:
        tokens = self.tokens
        guard = tokens.operand() if tokens.accept("@") else None
        line, opcode = tokens.line, tokens.peek()
        if not opcode[0].isalpha() or opcode is END:
            raise tokens.unexpected("an instruction or '}'")
        tokens.take()
        while tokens.peek().startswith("."):
            opcode += tokens.take()
        in_call = opcode.partition(".")[0] == "call"
        return Statement(
            opcode, tokens.listed(lambda: tokens.operand(in_call=in_call), ";"), guard, line, self.location
        )

    def _declarations(self, scope: PtxScope, *, is_external: bool = False, is_single: bool = False) -> Any:
        """Declare each name up to the semicolon, or with `is_single` just one. Return the last."""
        tokens, line = self.tokens, self.tokens.line
        if tokens.peek() not in SPACES:
            raise tokens.unexpected("a parameter")
        space = tokens.take()[1:]
        type, length, align = self._type()
        while True:
            name = tokens.name()
            declared: PtxVariable | PtxRegister | list[PtxRegister] | None = None
            if space == "reg" and not is_single and tokens.accept("<"):
                scope.ranges[name] = tokens.integer(), type, length
                tokens.expect(">")
            elif space == "reg":
                declared = scope.names[name] = new_register(name, type, length)
            else:
                element = max(1, TYPE_BITS[type] // 8)
                declared = PtxVariable(name, space, type, element * length, align or element * length, line)
                declared.is_external = is_external
                self._shape_and_contents(declared, element)
                # A variable may be declared before it is defined.
                known = scope.names.get(name) if scope is self.globals else None
                if isinstance(known, PtxVariable) and known.is_external:
                    known.size, known.initial, known.is_external = declared.size, declared.initial, is_external
                else:
                    scope.names[name] = declared
            if is_single or tokens.accept(";"):
                return declared
            tokens.expect(",")

    def _type(self) -> tuple[str, int, int]:
        """(type, the length of a vector, the alignment or 0)"""
        tokens, type, length, align, is_pointer = self.tokens, "", 1, 0, False
        while tokens.peek().startswith("."):
            word = tokens.take()
            if word == ".align":
                given = tokens.integer(1, 1 << 16)
                align = align if is_pointer else given  # after .ptr, it is that of what is pointed at
            elif word == ".attribute":
                tokens.expect("(")
                tokens.listed(tokens.take, ")")
            elif word[1:] in TYPE_BITS:
                type = word[1:]
            elif word in VECTORS:
                length = VECTORS[word]
            elif word == ".ptr" or (is_pointer and word in SPACES):
                is_pointer = True
            else:
                raise refusal(tokens.line, f"wavemu does not model variables of the type {word[:40]}.")
        if not type:
            raise tokens.unexpected("a type")
        return type, length, align

    def _shape_and_contents(self, variable: PtxVariable, element: int) -> None:
        tokens = self.tokens
        sizes = [variable.size // element]
        while tokens.accept("["):
            variable.is_array = True
            sizes.insert(-1, 0 if tokens.peek() == "]" else tokens.integer())
            tokens.expect("]")
        if tokens.accept("="):
            variable.initial = [(at * element, value) for at, value in _flattened(tokens.operand(), sizes, 0)]
        given = max((at + element for at, _ in variable.initial), default=0)
        variable.size = math.prod(sizes) * element or given
        if not given <= variable.size <= LARGEST_VARIABLE:
            raise refusal(variable.line, f"{variable.name} has too many values, or over {LARGEST_VARIABLE:,} bytes.")


def _flattened(values: Any, sizes: list[int], first: int) -> Iterator[tuple[int, Any]]:
    """(the element's number, its value). Inner braces may be short of values."""
    if not isinstance(values, list):
        yield first, values
        return
    for at, value in enumerate(values):
        step = math.prod(sizes[1:]) if isinstance(value, list) else 1
        yield from _flattened(value, sizes[1:], first + at * step)
