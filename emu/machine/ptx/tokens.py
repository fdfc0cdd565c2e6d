"""PTX as a stream of tokens, and the operands that they spell. Names are left as text."""

import operator
import re
import struct
from collections.abc import Callable
from typing import Any

from emu.errors import Error
from emu.machine.ptx.syntax import AddressByte, Bracketed, FloatLiteral, Negated, Offset, Pair, refusal

_TOKEN = re.compile(
    r"""
    [ \t\r]*(?:
      //(?![ ](?:begin|end)[ ]inline[ ]asm)[^\n]*
    | ( //[^\n]*                                                   # the two that mark inline assembly
      | \.loc[ \t][^\n;]*                                          # whole, since a comment may say who called
      | \.section\s[^{]{1,200}\{[^}]*\}? | /\*(?s:.*?)(?:\*/|\Z)   # debugging data and comments, for their line ends
      | \d+\.?\d*[eE][-+]\d+
      | [%$\w.]+(?:::[\w.]+)*
      | "[^"\n]*" | << | >> | [\S\n]
      )
    | \Z
    )""",
    re.VERBOSE,
)
_NUMBER = re.compile(r"(0[xX][0-9a-fA-F]{1,32}|0[bB][01]{1,64}|0[0-7]{0,24}|[1-9]\d{0,24})[uU]?")
_DECIMAL = re.compile(r"\d+\.?\d*([eE][-+]?\d+)?")
_FLOAT_BITS = re.compile(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")
_NAME = re.compile(r"[%$A-Za-z_][$\w.]*")
LOCATION = (".loc ", ".loc\t")
END = "the end of the text"
# By falling precedence, as in C.
_LEVELS: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"*": operator.mul, "/": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)},
    {"+": operator.add, "-": operator.sub},
    {"<<": lambda a, b: a << (b & 63), ">>": lambda a, b: a >> (b & 63)},
    {"&": operator.and_},
    {"^": operator.xor},
    {"|": operator.or_},
)
_OPERATORS = {symbol for level in _LEVELS for symbol in level}


class PtxTokens:
    def __init__(self, text: str) -> None:
        self._tokens: list[str] = []
        self._lines: list[int] = []
        line, is_inline = 1, False
        for token in _TOKEN.findall(text):
            if token == "\n":
                line += 1
            elif token.startswith((".section", "/*")):
                line += token.count("\n")
            elif token.startswith("//"):
                is_inline = token.startswith("// begin")
            elif is_inline and token.startswith(LOCATION):
                continue  # newer LLVM numbers each line of the assembly as if it were the next line of the source
            elif token:
                # Directives may be run together, as in .param.u64
                is_several = token[0] == "." and not token.startswith(LOCATION)
                for part in re.findall(r"\.[^.]*", token) if is_several else (token,):
                    self._tokens.append(part)
                    self._lines.append(line)
        self._tokens += [END, END]
        self._lines += [line, line]
        self._at = 0

    @property
    def line(self) -> int:
        return self._lines[self._at]

    def peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead]

    def take(self) -> str:
        token = self._tokens[self._at]
        if token is END:
            raise refusal(self.line, "the text ends in the middle of a definition. Was it cut short?")
        self._at += 1
        return token

    def accept(self, token: str) -> bool:
        found = self._tokens[self._at] == token
        self._at += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(repr(token))

    def unexpected(self, wanted: str) -> Error:
        return refusal(
            self.line, f"expected {wanted}, but found {END if self.peek() is END else repr(self.peek()[:40])}."
        )

    def is_bare_guard(self) -> bool:
        """Whether a guard comes next that ends its line and has no instruction after it, as when one is deleted."""
        after = min(self._at + 2 + (self.peek(1) == "!"), len(self._tokens) - 2)
        is_instruction = self._tokens[after][0].isalpha() and self._tokens[after + 1] != ":"
        return self._lines[after] > self.line and not is_instruction

    def name(self) -> str:
        if self.peek() is END or not _NAME.fullmatch(self.peek()):
            raise self.unexpected("a name")
        return self.take()

    def integer(self, low: int = 0, high: int = 1 << 40) -> int:
        value = self._expression(len(_LEVELS))
        if not isinstance(value, int) or not low <= value <= high:
            raise refusal(self.line, f"expected a whole number from {low} to {high}.")
        return value

    def listed(self, item: Callable[[], Any], closing: str) -> list[Any]:
        """Items with commas between, up to the closing token."""
        items: list[Any] = []
        while not self.accept(closing):
            if items and not self.accept(","):
                raise self.unexpected(f"',' or {closing!r}")
            items.append(item())
        return items

    def operand(self, *, in_call: bool = False) -> Any:
        token = self.peek()
        if token == "{" or (token == "(" and in_call):
            return self.listed(self.operand, "}" if self.take() == "{" else ")")
        if self.accept("["):
            return self._bracketed()
        if self.accept("!"):
            return Negated(self.operand())
        if self.peek(1) == "(" and token[0] != "(" and token not in "-+~" and not in_call:
            return self._applied()
        if token[0].isdigit() or token in "-+~(" or token == "WARP_SZ":
            return self._expression(len(_LEVELS))
        name = self.name()
        if self.peek() in ("+", "-"):
            return Offset(name, self.integer(-(1 << 62), 1 << 62))
        return Pair(name, self.name()) if self.accept("|") else name

    def _applied(self) -> Any:
        """generic(name), or a mask applied to an address."""
        mask = None if self.accept("generic") else self._atom()
        self.expect("(")
        inner = self.operand()
        self.expect(")")
        if isinstance(mask, int) and mask > 0:
            return AddressByte(mask.bit_length() - 8, inner)
        return Offset(inner, self.integer(-(1 << 62), 1 << 62) if self.peek() in ("+", "-") else 0, is_generic=True)

    def _bracketed(self) -> Bracketed:
        inner, others = self.operand(), []
        while self.accept(","):
            others.append(self.operand())
        self.expect("]")
        base, offset = inner[:2] if isinstance(inner, Offset) else (inner, 0)
        return Bracketed(base, offset, others[-1] if others else None)

    def _expression(self, levels: int) -> int | FloatLiteral:
        if not levels or (self.peek()[0].isdigit() and self.peek(1) not in _OPERATORS):
            return self._atom()
        value = self._expression(levels - 1)
        while self.peek() in _LEVELS[levels - 1]:
            symbol, right = self.take(), self._expression(levels - 1)
            if not isinstance(value, int) or not isinstance(right, int) or (symbol == "/" and not right):
                raise refusal(self.line, "wavemu works out only constant expressions of whole numbers.")
            value = (_LEVELS[levels - 1][symbol](value, right) + (1 << 63)) % (1 << 64) - (1 << 63)
        return value

    def _atom(self) -> int | FloatLiteral:
        token = self.peek()
        if number := _NUMBER.fullmatch(token):
            self.take()
            return int(number[1], 8 if number[1][0] == "0" and number[1].isdigit() else 0)
        if _FLOAT_BITS.fullmatch(token):
            return FloatLiteral(int(self.take()[2:], 16), 4 * len(token[2:]))
        if _DECIMAL.fullmatch(token) and not token.isdigit():
            return FloatLiteral(int.from_bytes(struct.pack("<d", float(self.take())), "little"), 64)
        if self.accept("WARP_SZ"):
            return 32
        if self.accept("("):
            value = self._expression(len(_LEVELS))
            self.expect(")")
            return value
        if token not in ("-", "+", "~"):
            raise self.unexpected("a number")
        self.take()
        value = self._atom()
        if isinstance(value, FloatLiteral):
            return value._replace(bits=value.bits ^ (token == "-") << value.width - 1)
        return {"-": -value, "+": value, "~": ~value}[token]
