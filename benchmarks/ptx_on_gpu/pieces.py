"""A piece of PTX that reads seeded operands and stores its results, and the kernel that holds one or more of them.

Operands and results are arrays of [block, row, thread], with a 64-bit word in each place.
"""

import hashlib
import itertools
import re
from collections.abc import Sequence

import numpy as np
from edge_values import operands, width_of

from emu import machine

BLOCK, ROW_BYTES = 128, 1024
FACTOR = bytes.fromhex("9b3e9a3f993ed33f")  # an ordinary number in each float type
HEADER = ".version 8.8\n.target sm_90a\n.address_size 64\n"
PROLOGUE = """.visible .entry pieces(.param .u64 operands, .param .u64 results, .param .b64 factor) {
.shared .align 1024 .b8 staged[16384];
.reg .b32 %thread, %block, %staged, %own; .reg .b64 %operands, %results, %in, %out;
mov.u32 %thread, %tid.x; mov.u32 %block, %ctaid.x; mov.u32 %staged, staged; mad.lo.u32 %own, %thread, 8, %staged;
ld.param.u64 %operands, [operands]; mad.wide.u32 %operands, %thread, 8, %operands;
ld.param.u64 %results, [results]; mad.wide.u32 %results, %thread, 8, %results;
"""


def spellings(pattern: str, **choices: str) -> list[str]:
    """Every way to choose from each <a|b|>, and a word for each capital: the same word wherever that letter stands."""
    found = []
    for chosen in itertools.product(*(words.split() for words in choices.values())):
        text = pattern
        for letter, word in zip(choices, chosen, strict=True):
            text = re.sub(rf"(?<![A-Za-z]){letter}(?![A-Za-z])", word, text)
        found += map("".join, itertools.product(*(part.split("|") for part in re.split("[<>]", text))))
    return found


def register_bits(kind: str) -> int:
    return 1 if kind == "pred" else max(16, width_of(kind) * (2 if kind.endswith("x2") else 1))


class Piece:
    def __init__(self, name: str, blocks: int = 1) -> None:
        self.name, self.blocks = name, blocks
        self.lines: list[str] = []
        self.kinds: list[str] = []  # of the operands
        self.result_count = 0
        self._declarations: list[str] = []

    def add(self, *instructions: str) -> None:
        self.lines += (each if each.endswith(":") else f"{each};" for each in instructions)

    def register(self, kind: str) -> str:
        name, bits = f"%v{len(self._declarations)}", register_bits(kind)
        self._declarations.append(f".reg .{'pred' if bits == 1 else f'b{bits}'} {name};")
        return name

    def compute(self, kind: str, opcode: str, *sources: object) -> str:
        result = self.register(kind)
        self.add(f"{opcode} {', '.join(map(str, (result, *sources)))}")
        return result

    def load(self, kind: str, into: str | None = None) -> str:
        """The next operand. `into` is the type of its register, if that is to hold several elements."""
        place, type = f"[%in+{len(self.kinds) * ROW_BYTES}]", into or kind
        self.kinds.append(kind)
        if type == "pred":
            return self.compute("pred", "setp.lt.s32", self.compute("b32", "ld.global.b32", place), 0)
        return self.compute(type, f"ld.global.b{register_bits(type)}", place)

    def next_result(self) -> str:
        self.result_count += 1
        return f"[%out+{(self.result_count - 1) * ROW_BYTES}]"

    def store(self, register: str, kind: str) -> None:
        if kind == "pred":
            register, kind = self.compute("b32", "selp.b32", 1, 0, register), "b32"
        self.add(f"st.global.b{register_bits(kind)} {self.next_result()}, {register}")

    @property
    def text(self) -> str:
        return "\n".join(["{", " ".join(self._declarations), *self.lines, "}\n"])

    def operands(self) -> np.ndarray:
        rows = operands(self.name, self.kinds, self.blocks * BLOCK)
        return np.ascontiguousarray(rows.reshape(len(rows), self.blocks, BLOCK).swapaxes(0, 1))

    def emulated(self, given: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
        """wavemu's results, and its caveats."""
        results = np.zeros((len(given), self.result_count, BLOCK), np.uint64)
        run = machine.load(kernel([self])).launch(len(given), BLOCK, [np.append(given, np.uint64(0)), results, FACTOR])
        return results, run.caveats


def kernel(pieces: Sequence[Piece]) -> str:
    """The pieces have one number of blocks, and their arrays lie end to end."""
    text, rows_in, rows_out = HEADER + PROLOGUE, 0, 0
    for piece in pieces:
        for pointer, start, count, before in (
            ("%in", "%operands", len(piece.kinds), rows_in),
            ("%out", "%results", piece.result_count, rows_out),
        ):
            text += f"mad.wide.u32 {pointer}, %block, {count * ROW_BYTES}, {start}; "
            text += f"add.u64 {pointer}, {pointer}, {before * ROW_BYTES};\n"
        text += piece.text
        rows_in, rows_out = rows_in + piece.blocks * len(piece.kinds), rows_out + piece.blocks * piece.result_count
    return text + "ret;\n}\n"


def digest(results: np.ndarray) -> str:
    return hashlib.sha256(results.tobytes()).hexdigest()[:10]
