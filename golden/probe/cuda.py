"""Device code for NVIDIA: PTX instructions in inline assembly, and the WMMA API."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, product
from typing import Any

import numpy as np

import emu
from emu import Instruction, Layout, Operand
from emu.formats import BF16, F16, F32, F64, S8, S32, TF32, U8, Format
from emu.fragments import ORDERS, FragmentType
from emu.wmma.nvidia.cuda_wmma import SHAPES
from emu.wmma.nvidia.rows import selectors
from golden.probe.kernel import Kernel

TYPES = {
    F64: "double",
    F32: "float",
    TF32: "float",
    F16: "__half",
    BF16: "__nv_bfloat16",
    S32: "int",
    S8: "signed char",
    U8: "unsigned char",
}
ROW_BITS = 128  # load_matrix_sync needs a stride that is a multiple of this

# Unswizzled, wgmma's B is made of cores of 8 columns by 4 words: 128 bytes apart along k, and 256 along n.
STAGE_B = """\
__shared__ __align__(128) unsigned staged[{words}];
for (unsigned i = lane; i < {words}; i += 128) staged[i / 64 * 64 + i % 8 / 4 * 32 + i / 8 % 8 * 4 + i % 4] = b[i];
asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
__syncthreads();
unsigned long long descriptor = (__cvta_generic_to_shared(staged) & 0x3FFFF) >> 4 | 8ull << 16 | 16ull << 32;
d = c;
"""


class Assembly:
    """An asm statement's operands, numbered in the order in which they are asked for: the outputs come first."""

    def __init__(self) -> None:
        self.numbers = count()
        self.outputs: list[str] = []
        self.inputs: list[str] = []

    def scalar(self, constraint: str, value: str) -> str:
        (self.outputs if constraint[0] in "=+" else self.inputs).append(f'"{constraint}"({value})')
        return f"%{next(self.numbers)}"

    def vector(self, operand: Operand, access: str = "") -> str:
        kind, field, size = ("d", "wide", 2) if operand.format == F64 else ("r", "word", 1)
        values = (f"{operand.name}.{field}[{i}]" for i in range(operand.registers // size))
        return "{" + ", ".join(self.scalar(access + kind, value) for value in values) + "}"

    def statement(self, *lines: str) -> str:
        text = "\n    ".join(f'"{line}\\n"' for line in lines)
        return f'asm volatile({text}\n    : {", ".join(self.outputs)}\n    : {", ".join(self.inputs)}\n    : "memory");'


def variants(op: Instruction) -> Iterator[Instruction]:
    """mma.sp runs with each selector, and under each of its spellings."""
    yield op
    yield from (replace(op, name=alias) for alias in op.aliases)
    if op.sparse:
        yield from (emu.instruction(op.target, op.name, selector=selector) for selector in selectors(op)[1:])


def instruction_kernel(op: Instruction) -> Kernel:
    return Kernel(op, _warpgroup(op) if op.opcode == "wgmma" else _warp(op))


def _warp(op: Instruction) -> str:
    asm = Assembly()
    operands = [asm.vector(op.d, "="), asm.vector(op.a), asm.vector(op.b), asm.vector(op.c)]
    if op.index:
        operands += [asm.scalar("r", "index.word[0]"), str(op.modifiers.get("selector", 0))]
    return asm.statement(f"{op.name} {', '.join(operands)};")


def _warpgroup(op: Instruction) -> str:
    asm = Assembly()
    operands = [asm.vector(op.d, "+"), asm.vector(op.a), asm.scalar("l", "descriptor"), "1"]  # 1: add to d
    operands += ["1", "1"] * op.a.format.is_float  # negate neither A nor B
    operands += ["0"] * (op.a.format.bits == 16)  # B runs along k
    return STAGE_B.format(words=8 * op.n) + asm.statement(
        "wgmma.fence.sync.aligned;",
        f"{op.name} {', '.join(operands)};",
        "wgmma.commit_group.sync.aligned;",
        "wgmma.wait_group.sync.aligned 0;",
    )


def fragment_kernels(target: str) -> Iterator[Kernel]:
    """wmma::mma_sync with one factor loaded from memory, and the other and the accumulator given as `x[]`.

    A product cannot show a row order that A and D share. It does once A comes from memory, and likewise for B.
    """
    present = {op.a.format for op in emu.instructions(target)}
    for shape, formats in SHAPES.items():
        for inputs in filter(present.__contains__, formats):
            for accumulator, loaded, order in product(formats[inputs], "ab", ORDERS):
                fragments = {
                    "a": emu.fragment(target, "matrix_a", *shape, inputs, order).type,
                    "b": emu.fragment(target, "matrix_b", *shape, inputs, order).type,
                    "c": emu.fragment(target, "accumulator", *shape, accumulator).type,
                }
                yield _fragment_kernel(fragments, loaded, order)


def _fragment_kernel(fragments: dict[str, FragmentType], loaded: str, order: str) -> Kernel:
    a, b, c = fragments.values()
    operands = {
        name: Operand(name=name, format=each.format, shape=each.shape, layout=each.layout)
        for name, each in (fragments | {"d": c}).items()
    }
    memory = _in_memory(fragments[loaded], order)
    operands[loaded] = replace(operands[loaded], layout=None, memory=memory)
    op = Instruction(
        name=f"wmma.m{a.m}n{a.n}k{a.k}.{c.format}.{a.format}.load_{loaded}.{order}",
        target=a.target,
        arithmetic=a.product(a.format, b.format, c.format).instruction.arithmetic,
        **operands,  # type: ignore[arg-type]
    )
    lines = ["using namespace nvcuda::wmma;"]
    for name, each in fragments.items():
        declared = [each.use, str(each.m), str(each.n), str(each.k), _element(each.format), *filter(None, [each.order])]
        lines.append(f"fragment<{', '.join(declared)}> {name}_fragment;")
        if name == loaded:
            lines.append(f"load_matrix_sync({name}_fragment, (const {TYPES[each.format]}*){name}, {memory.slots});")
        else:
            lines.append(f"copy({name}_fragment.x, {name});")
    lines += ["mma_sync(c_fragment, a_fragment, b_fragment, c_fragment);", "copy(d, c_fragment.x);"]
    return Kernel(op, "\n".join(lines))


def _element(format: Format) -> str:
    return "precision::tf32" if format == TF32 else TYPES[format]


def _in_memory(fragment: FragmentType, order: str) -> Layout:
    step = 1 if order == "row_major" else -1
    lines, length = fragment.shape[::step]

    def formula(line: np.ndarray, place: np.ndarray) -> tuple[Any, ...]:
        return (line, np.where(place < length, place, -1))[::step]

    return Layout.from_formula(lines, max(length, ROW_BITS // fragment.format.bits), formula, fragment.layout.evidence)
