"""The parts of one line: tokens, types, attributes and constants."""

import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from emu.errors import Error
from emu.formats import F64, FORMATS, Format
from emu.machine.amdgpu.text import types
from emu.machine.amdgpu.text.syntax import IrInstruction, Typed, refusal
from emu.machine.amdgpu.text.types import IrType
from emu.values import cast

NAME = r'(?:"[^"]*"|[\w.$-]+)'
_TOKEN = re.compile(r'[-+%@!#]?[\w.$-]+(?:\+\d+)?(?!")|[c%@!]?"[^"]*"|;.*|/\*[^*]*\*/|\S')
_INTEGER_TYPE = re.compile(r"[ib]([1-9]\d{0,3})")
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|\\)")
_NAN = re.compile(r"([-+])([qs]?)nan")
END = ""
LONGEST_VECTOR = 1 << 12
CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
ZEROS = ("zeroinitializer", "null", "undef", "poison", "false", "none")
CASTS = "trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp ptrtoint ptrtoaddr inttoptr bitcast addrspacecast"
EXPRESSIONS = {*CASTS.split(), "getelementptr", "add", "sub", "mul", "shl", "xor"}
_VALUE_WORDS = {*ZEROS, *EXPRESSIONS, "true", "splat"}


def unquoted(text: str) -> bytes:
    """A name or a string, without its quotes and escapes."""
    inside = text.partition('"')[2][:-1] if text.endswith('"') else text
    data = inside.encode(errors="replace")
    return _ESCAPE.sub(lambda found: b"\\" if found[1] == b"\\" else bytes.fromhex(found[1].decode()), data)


class OperandReader(ABC):
    def __init__(self, text: str, line: int, named_type: Callable[[str, int], IrType]) -> None:
        self.line, self._named_type = line, named_type
        tokens = [each for each in _TOKEN.findall(text) if not each.startswith((";", "/*"))]
        self._rest = iter(tokens)
        self.token: str = next(self._rest, END)
        self.locals: list[str] = []  # that have been read as operands

    def take(self) -> str:
        taken, self.token = self.token, next(self._rest, END)
        if taken == END:
            raise refusal(self.line, "The line ends too soon.")
        return taken

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.token = next(self._rest, END)
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(repr(token))

    def unexpected(self, wanted: str) -> Error:
        return refusal(self.line, f"Expected {wanted}, but found {repr(self.token[:60]) if self.token else 'the end'}.")

    def number(self) -> int:
        if not self.token.isdecimal() or len(self.token) > 19:
            raise self.unexpected("a number")
        return int(self.take())

    def items(self, closer: str) -> Iterator[None]:
        """Stops before each item of a list that has been opened."""
        while not self.accept(closer):
            yield
            if self.token != closer:
                self.expect(",")

    def skip_group(self) -> None:
        depth = 0
        while True:
            token = self.take()
            depth += (token == "(") - (token == ")")
            if depth <= 0:
                return

    def skip_attribute(self) -> str:
        word = self.take()
        if self.token == "(":
            self.skip_group()
        return word

    def at_type(self) -> bool:
        token = self.token
        return token in types.NAMED or token in ("ptr", "<", "[", "{") or token[:1] == "%" or _is_integer_type(token)

    def words(self) -> list[str]:
        """All that comes before a type."""
        words = []
        while not self.at_type():
            if self.token == END:
                raise refusal(self.line, "The line has no type that wavemu models where one is due.")
            words.append(self.skip_attribute())
        return words

    def space(self) -> int:
        if not self.accept("addrspace"):
            return types.FLAT
        self.expect("(")
        space = self.number()
        self.expect(")")
        if space not in types.POINTER_BITS:
            raise refusal(self.line, f"wavemu does not model address space {space}.")
        return space

    def type(self) -> IrType:
        if self.token in types.NAMED:
            return types.NAMED[self.take()]
        if not self.at_type():
            raise self.unexpected("a type that wavemu models")
        token = self.take()
        if token == "ptr":
            return types.pointer(self.space())
        if token[0] == "%":
            return self._named_type(token, self.line)
        if token == "{" or (token == "<" and self.accept("{")):
            members = tuple(self.type() for _ in self.items("}"))
            if token == "<":
                self.expect(">")
            return types.struct(members, token == "<")
        if token not in CLOSERS:
            return types.integer(int(token[1:]))
        count = self.number()
        self.expect("x")
        element = self.type()
        self.expect(CLOSERS[token])
        if token == "[":
            return types.array(element, count)
        if not 0 < count <= LONGEST_VECTOR or element.members or not element.bits:
            raise refusal(self.line, f"A vector must have from 1 to {LONGEST_VECTOR} numbers or pointers.")
        return types.vector(element, count)

    def typed(self) -> Typed:
        return self.value(self.type())

    def argument(self) -> Typed:
        """With any attributes between its type and its value. Metadata's value is its first token."""
        type = self.type()
        if type is types.METADATA:
            first = self.token
            while self.token not in (",", ")"):
                self.skip_attribute()
            return Typed(type, unquoted(first))
        while self.token[:1].isalpha() and self.token not in _VALUE_WORDS and self.token[:2] not in ("f0", 'c"'):
            if self.skip_attribute() == "align":
                self.number()
        return self.value(type)

    def value(self, type: IrType) -> Typed:
        token = self.take()
        if token[0] == "%":
            self.locals.append(token)
            return Typed(type, token)
        if token in ZEROS:
            return Typed(type, None)
        try:
            return Typed(type, self._constant(token, type))
        except (ValueError, OverflowError, struct.error) as problem:
            if isinstance(problem, Error):
                raise
            raise refusal(self.line, f"{token[:60]!r} does not begin a value of type {type}.") from None

    def _constant(self, token: str, type: IrType) -> Any:
        if token in EXPRESSIONS:
            return self.expression(token)
        if type.kind == "integer":
            return (1 if token == "true" else int(token)) % (1 << type.bits)
        if type.kind == "float":
            return self._float(token, FORMATS[type.format])
        if type.kind == "pointer" and token[0] == "@":
            return token
        if token.startswith('c"') and type is types.array(types.BYTE, len(unquoted(token))):
            return unquoted(token)
        if token == "splat" and type.kind == "vector":
            self.expect("(")
            members = [self.typed() for _ in self.items(")")] * type.count
        elif token in CLOSERS and type.members:
            is_packed = token == "<" and self.accept("{")
            members = [self.typed() for _ in self.items("}" if is_packed else CLOSERS[token])]
            if is_packed:
                self.expect(">")
        else:
            raise ValueError
        if len(members) != type.count or any(each.type is not type.member(at) for at, each in enumerate(members)):
            raise ValueError
        return members

    def _float(self, token: str, format: Format) -> int:
        nan = _NAN.fullmatch(token)
        if not nan:
            return _float_bits(token, format)
        bits = format.exponent_mask | (format.sign_bit if nan[1] == "-" else 0)
        if self.accept("("):
            bits |= int(self.take(), 16) % format.quiet_bit
            self.expect(")")
        return bits if nan[2] == "s" else bits | format.quiet_bit

    @abstractmethod
    def expression(self, opcode: str) -> IrInstruction:
        """A constant expression, which is written much as an instruction is."""


def _is_integer_type(token: str) -> bool:
    return _INTEGER_TYPE.fullmatch(token) is not None


@lru_cache(maxsize=4096)
def _float_bits(token: str, format: Format) -> int:
    """Plain hexadecimal is a double's bits whatever the type. With a letter more, it is the type's own."""
    if token[:3] in ("f0x", "0xH", "0xR"):
        return int(token[3:], 16) % (1 << format.bits)
    if "p" in token:
        value = float.fromhex(token)
    elif token.startswith("0x"):
        bits = int(token, 16)
        (value,) = struct.unpack("<d", bits.to_bytes(8, "little"))
        if value != value:  # a cast would make it quiet
            payload = bits % (1 << F64.point) >> F64.point - format.point
            return (bits >> F64.bits - 1) * format.sign_bit | format.exponent_mask | payload
    else:
        value = float(token)
    return int.from_bytes(cast(np.float64(value), format).tobytes(), "little")
