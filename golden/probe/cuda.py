"""Device code for NVIDIA: PTX instructions in inline assembly, and the WMMA API."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, product
from typing import Any

import numpy as np

import emu
from emu import Fragment, Instruction, Layout, Operand
from emu.formats import BF16, E8M0, F16, F32, F64, S8, S32, TF32, U8, Format
from emu.internal import CUDA_WMMA_SHAPES, nvidia_selectors
from golden.probe.kernel import ProbeKernel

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
ORDERS = ("row_major", "col_major")
ROW_BITS = 128  # load_matrix_sync needs a stride that is a multiple of this

# Unswizzled, wgmma's B is made of cores of 8 columns by 4 words: 128 bytes apart along k, and then along n.
STAGE_B = """\
__shared__ __align__(128) unsigned staged[{n} * {depth}];
for (unsigned i = lane; i < {n} * {depth}; i += 128) {{
  unsigned column = i / {depth}, word = i % {depth};
  staged[column / 8 * 8 * {depth} + word / 4 * 32 + column % 8 * 4 + word % 4] = b[i];
}}
asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
__syncthreads();
unsigned long long descriptor = (__cvta_generic_to_shared(staged) & 0x3FFFF) >> 4 | 8ull << 16 | 2ull * {depth} << 32;
d = c;
"""


class Assembly:
    """An asm statement's operands, numbered in the order in which they are asked for: the outputs come first."""

    def __init__(self) -> None:
        self.numbers = count()
        self.outputs: list[str] = []
        self.inputs: list[str] = []

    def scalar(self, constraint: str, value: str) -> str:
        operands = self.outputs if constraint[0] in "=+" else self.inputs
        operands.append(f'"{constraint}"({value})')
        return f"%{next(self.numbers)}"

    def vector(self, operand: Operand, access: str = "") -> str:
        """All of an operand's registers, in braces. `access` is "=" if they are written, and "+" if also read."""
        if operand.format == F64:
            kind, values = "d", [f"{operand.name}.wide[{i}]" for i in range(operand.registers // 2)]
        else:
            kind, values = "r", [f"{operand.name}.word[{i}]" for i in range(operand.registers)]
        return "{" + ", ".join(self.scalar(access + kind, value) for value in values) + "}"

    def statement(self, *lines: str) -> str:
        text = "\n    ".join(f'"{line}\\n"' for line in lines)
        return f'asm volatile({text}\n    : {", ".join(self.outputs)}\n    : {", ".join(self.inputs)}\n    : "memory");'


def variants(op: Instruction) -> Iterator[Instruction]:
    """A form runs under each of its spellings, and with each value of each selector."""
    needs_cuda_13_1 = op.a_scale and op.a_scale.format == E8M0 and op.a_scale.shape[1] == 4
    if needs_cuda_13_1:  # one kernel that does not build would stop them all
        return
    yield op
    yield from (replace(op, name=alias) for alias in op.aliases)
    if op.a_scale and op.a.format != op.b.format:  # a few pairs of formats are enough to show the scales' lanes
        return
    for selector, values in nvidia_selectors(op).items():
        for value in values[1:]:
            setting: dict[str, Any] = {selector: value}
            yield emu.instruction(op.target, op.name, **setting)


def instruction_kernel(op: Instruction) -> ProbeKernel:
    return ProbeKernel(op, _warpgroup(op) if op.opcode == "wgmma" else _warp(op))


def _metadata(op: Instruction, asm: Assembly) -> list[str]:
    return [asm.scalar("r", "index.word[0]"), str(op.modifiers.get("selector", 0))] if op.sparse else []


def _warp(op: Instruction) -> str:
    asm = Assembly()
    operands = [asm.vector(op.d, "="), asm.vector(op.a), asm.vector(op.b), asm.vector(op.c), *_metadata(op, asm)]
    if op.a_scale:
        for side in "ab":
            byte, thread = (op.modifiers.get(f"{selector}_{side}", 0) for selector in ("byte_id", "thread_id"))
            operands += [asm.scalar("r", f"{side}_scale.word[0]"), f"{{{byte}, {thread}}}"]
    return asm.statement(f"{op.name} {', '.join(operands)};")


def _warpgroup(op: Instruction) -> str:
    asm = Assembly()
    operands = [asm.vector(op.d, "+"), asm.vector(op.a), asm.scalar("l", "descriptor"), *_metadata(op, asm)]
    operands.append("1")  # add to d
    if op.a.format.is_float:
        operands += ["1", "1"]  # negate neither A nor B
    if op.a.format.bits == 16:
        operands.append("0")  # B runs along k
    return STAGE_B.format(n=op.n, depth=op.b.packed_shape[1]) + asm.statement(
        "wgmma.fence.sync.aligned;",
        f"{op.name} {', '.join(operands)};",
        "wgmma.commit_group.sync.aligned;",
        "wgmma.wait_group.sync.aligned 0;",
    )


def fragment_kernels(target: str) -> Iterator[ProbeKernel]:
    """wmma::mma_sync with one factor loaded from memory, and the other and the accumulator given as `x[]`.

    A product cannot show a row order that A and D share. It does once A comes from memory, and likewise for B.
    """
    present = {op.a.format for op in emu.instructions(target)}
    for shape, formats in CUDA_WMMA_SHAPES.items():
        for inputs, accumulators in formats.items():
            if inputs not in present:
                continue
            for accumulator, loaded, order in product(accumulators, "ab", ORDERS):
                fragments = {
                    "a": emu.fragment(target, "matrix_a", *shape, inputs, order),
                    "b": emu.fragment(target, "matrix_b", *shape, inputs, order),
                    "c": emu.fragment(target, "accumulator", *shape, accumulator),
                }
                yield _fragment_kernel(fragments, loaded, order)


def _fragment_kernel(fragments: dict[str, Fragment], loaded: str, order: str) -> ProbeKernel:
    """`loaded` is the factor, "a" or "b", that comes from memory in this order."""
    types = {name: fragment.type for name, fragment in fragments.items()}
    a, b, c = types.values()
    operands = {
        name: Operand(name=name, format=each.format, shape=each.shape, layout=each.layout)
        for name, each in (types | {"d": c}).items()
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
    for name, each in types.items():
        declared = [each.use, str(each.m), str(each.n), str(each.k), _element(each.format)]
        if each.order:
            declared.append(each.order)
        lines.append(f"fragment<{', '.join(declared)}> {name}_fragment;")
        if name == loaded:
            lines.append(f"load_matrix_sync({name}_fragment, (const {TYPES[each.format]}*){name}, {memory.slots});")
        else:
            lines.append(f"copy({name}_fragment.x, {name});")
    lines += ["mma_sync(c_fragment, a_fragment, b_fragment, c_fragment);", "copy(d, c_fragment.x);"]
    return ProbeKernel(op, "\n".join(lines))


def _element(format: Format) -> str:
    return "precision::tf32" if format == TF32 else TYPES[format]


def _in_memory(fragment: Fragment, order: str) -> Layout:
    """The fragment's matrix as lines (rows or columns) in memory, each padded to the least legal stride."""
    kind, by_rows = fragment.type, order == "row_major"
    rows, columns = kind.shape
    lines, length = (rows, columns) if by_rows else (columns, rows)

    def element_at(line: np.ndarray, place: np.ndarray) -> tuple[Any, ...]:
        along = np.where(place < length, place, -1)  # -1 is padding
        return (line, along) if by_rows else (along, line)

    stride = max(length, ROW_BITS // kind.format.bits)
    return Layout.from_formula(lines, stride, element_at, kind.layout.evidence)
