"""The grammar of each instruction, of a function's first line, and of a global variable."""

from collections.abc import Callable

from emu.machine.amdgpu.text import types
from emu.machine.amdgpu.text.operands import CASTS, END, OperandReader, unquoted
from emu.machine.amdgpu.text.syntax import IrGlobal, IrInstruction, IrParameter, Typed, refusal
from emu.machine.amdgpu.text.types import IrType

BINARY = "add sub mul udiv sdiv urem srem shl lshr ashr and or xor fadd fsub fmul fdiv frem"
LARGEST_ALIGN = 1 << 16


class LineParser(OperandReader):
    def instruction(self) -> IrInstruction:
        result = self.take() if self.token[:1] == "%" else ""
        if result:
            self.expect("=")
        if self.token in ("tail", "musttail", "notail"):
            self.take()
        op = IrInstruction(self.take(), self.line, result=result)
        if op.name not in GRAMMAR:
            raise op.unsupported()
        op.words = self.words() if op.name not in UNTYPED else []
        GRAMMAR[op.name](self, op)
        while self.token != END:
            self.accept(",")
            if self.token == "align":
                op.align = self._align()
            elif self.token[:1] == "!":
                name = self.take()
                op.metadata[name] = self.take()
            elif op.is_call or self.token == "addrspace":
                self.skip_attribute()
            else:
                raise self.unexpected("the end of the instruction")
        return op

    def _align(self) -> int:
        self.expect("align")
        return min(max(1, self.number()), LARGEST_ALIGN)

    def expression(self, opcode: str) -> IrInstruction:
        op = IrInstruction(opcode, self.line)
        while self.token != "(":
            if self.take() == "inrange":
                self.skip_group()
        self.expect("(")
        rule = LineParser._alike if opcode in BINARY.split() else GRAMMAR[opcode]
        rule(self, op)
        self.expect(")")
        return op

    def _operands(self, op: IrInstruction, least: int, most: int | None = None) -> None:
        """Typed operands, up to the first thing that is not one. The comma before that is taken too."""
        op.operands.append(self.typed())
        while self.accept(",") and self.at_type():
            op.operands.append(self.typed())
        if not least <= len(op.operands) <= (most or least):
            raise op.malformed(f"has {len(op.operands)} operands, but takes {least}")

    def _label(self) -> str:
        if self.token[:1] != "%":
            raise self.unexpected("a label")
        return self.take()

    def _binary(self, op: IrInstruction) -> None:
        first = self.typed()
        self.expect(",")
        op.type, op.operands = first.type, [first, self.value(first.type)]

    def _compare(self, op: IrInstruction) -> None:
        self._binary(op)
        op.type = types.shaped_like(op.type, types.BOOLEAN)

    def _alike(self, op: IrInstruction) -> None:
        self._operands(op, 1, 3)
        op.type = op.operands[0].type

    def _cast(self, op: IrInstruction) -> None:
        op.operands = [self.typed()]
        self.expect("to")
        op.type = self.type()

    def _select(self, op: IrInstruction) -> None:
        self._operands(op, 3)
        op.type = op.operands[1].type

    def _extract_element(self, op: IrInstruction) -> None:
        self._operands(op, 2)
        op.type = op.operands[0].type.scalar

    def _shuffle(self, op: IrInstruction) -> None:
        self._operands(op, 3)
        op.type = types.shaped_like(op.operands[2].type, op.operands[0].type.scalar)

    def _member(self, op: IrInstruction) -> None:
        self._operands(op, 1 + (op.name == "insertvalue"))
        member = op.type = op.operands[0].type
        while self.token.isdecimal():
            op.indices.append(self.number())
            if not member.is_aggregate or op.indices[-1] >= member.count:
                raise op.malformed(f"has an index that {member} lacks")
            member = member.member(op.indices[-1])
            self.accept(",")
        if op.name == "extractvalue":
            op.type = member

    def _element_pointer(self, op: IrInstruction) -> None:
        op.pointee = self.type()
        self.expect(",")
        self._operands(op, 1, 256)
        widest = max((each.type for each in op.operands), key=lambda type: type.kind == "vector")
        op.type = types.shaped_like(widest, op.operands[0].type.scalar)

    def _alloca(self, op: IrInstruction) -> None:
        op.pointee, op.type = self.type(), types.pointer(types.PRIVATE)
        op.operands = [self.typed() if self.accept(",") and self.at_type() else Typed(types.I32, 1)]

    def _ordering(self, op: IrInstruction) -> None:
        """With its scope, in quotes."""
        while self.token not in (",", "align", END) and self.token[0] != "!":
            op.words.append(self.take())

    def _load(self, op: IrInstruction) -> None:
        op.type = self.type()
        self.expect(",")
        self._operands(op, 1)
        self._ordering(op)

    def _store(self, op: IrInstruction) -> None:
        self._operands(op, 3 if op.name == "cmpxchg" else 2)
        self._ordering(op)
        if op.name != "store":
            old = op.operands[1].type
            op.type = old if op.name == "atomicrmw" else types.struct((old, types.BOOLEAN), False)

    def _phi(self, op: IrInstruction) -> None:
        op.type = self.type()
        while self.accept("["):
            op.operands.append(self.value(op.type))
            self.expect(",")
            op.labels.append(self._label())
            self.expect("]")
            self.accept(",")

    def _destination(self, op: IrInstruction) -> None:
        self.expect("label")
        op.labels.append(self._label())

    def _branch(self, op: IrInstruction) -> None:
        if self.token != "label":
            self._operands(op, 1)
            self._destination(op)
            self.expect(",")
        self._destination(op)

    def _switch(self, op: IrInstruction) -> None:
        self._operands(op, 1)
        self._destination(op)
        self.expect("[")
        while not self.accept("]"):
            op.operands.append(self.typed())
            self.expect(",")
            self._destination(op)

    def _return(self, op: IrInstruction) -> None:
        if not self.accept("void"):
            self._operands(op, 1)

    def _call(self, op: IrInstruction) -> None:
        op.type, op.is_call = self.type(), True
        if self.token == "(":  # the type of a function with any number of arguments
            self.skip_group()
        if self.accept("asm"):
            op.name, op.words = "asm", []
            while self.token != "(":
                if (token := self.take())[0] == '"':
                    op.words.append(unquoted(token).decode(errors="replace"))
        elif self.token[:1] == "@":
            op.name = self.take()
        else:
            raise op.unsupported(" through a pointer. Call the function by name.")
        self.expect("(")
        op.operands = [self.argument() for _ in self.items(")")]

    def header(self) -> tuple[IrType, list[IrParameter]]:
        """The result and the parameters. Those with no name are numbered."""
        self.words()
        result = self.type()
        self.take()
        self.expect("(")
        parameters, numbered = [], 0
        for _ in self.items(")"):
            parameters.append(self._parameter(f"%{numbered}"))
            numbered += parameters[-1].name[1:].isdecimal()
        return result, parameters

    def _parameter(self, name: str) -> IrParameter:
        type, pointee, is_copied, align = self.type(), None, False, 0
        while self.token not in (",", ")"):
            if self.token == "align":
                align = self._align()
            elif self.token in ("byref", "byval"):
                is_copied = self.take() == "byval"
                self.expect("(")
                pointee = self.type()
                self.expect(")")
            elif (word := self.skip_attribute())[0] == "%":
                name = word
        return IrParameter(name, type, pointee, is_copied, (align or pointee.align) if pointee else type.align)

    def variable(self) -> IrGlobal:
        name, words, space = self.take(), [], types.FLAT
        while self.token not in ("global", "constant"):
            if self.token == "addrspace":
                space = self.space()
            elif self.token == "alias":
                raise refusal(self.line, f"{name} is an alias, which wavemu does not model.")
            else:
                words.append(self.skip_attribute())
        is_private_constant = self.take() == "constant" and "private" in words
        is_external = "external" in words or "extern_weak" in words
        initial = Typed(self.type(), None) if is_external else self.typed()
        while self.token not in ("align", END):
            self.take()
        align = self._align() if self.token else initial.type.align
        return IrGlobal(name, self.line, space, initial, align, is_external, is_private_constant)


UNTYPED = ("br", "fence", "unreachable")
GRAMMAR: dict[str, Callable[[LineParser, IrInstruction], None]] = {
    opcode: rule
    for opcodes, rule in {
        BINARY: LineParser._binary,
        CASTS: LineParser._cast,
        "icmp fcmp": LineParser._compare,
        "fneg freeze insertelement": LineParser._alike,
        "select": LineParser._select,
        "extractelement": LineParser._extract_element,
        "shufflevector": LineParser._shuffle,
        "extractvalue insertvalue": LineParser._member,
        "getelementptr": LineParser._element_pointer,
        "alloca": LineParser._alloca,
        "load": LineParser._load,
        "store atomicrmw cmpxchg": LineParser._store,
        "fence unreachable": LineParser._ordering,
        "phi": LineParser._phi,
        "br": LineParser._branch,
        "switch": LineParser._switch,
        "ret": LineParser._return,
        "call": LineParser._call,
    }.items()
    for opcode in opcodes.split()
}
