"""The order of `fragment.x[]` in rocWMMA on gfx9, which changed in version 2.0. See docs/running/fragments.md."""

from collections.abc import Callable
from typing import Any

import numpy as np

from emu.errors import Error, listing
from emu.evidence import Evidence
from emu.formats import BF16, F16, F32, F64, S8, S32, Format
from emu.fragments import FragmentType, Product
from emu.isa import Instruction
from emu.layout import Layout
from emu.mfma import maps
from emu.mfma.modifiers import is_mixed
from emu.target import Request, Unavailable

LANES = maps.LANES
MAX_K = 1024
ACCUMULATORS = (F32, S32, F64, F16, BF16, S8)
_RUN = "its C++ run on a CPU for f16 (sizes {}), s8 and f32 (size 16); the rest follows the same rule"
VERSION_2 = Evidence("documented", f"rocWMMA 2.2, {_RUN.format('16 to 64')}")
VERSION_1 = Evidence("documented", f"rocWMMA 1.6, {_RUN.format('16 and 32')}")
UNTRIED = Evidence("assumed", "rocWMMA 2.2's rule, carried past the sizes and instructions on which it was run")
OWN_F64 = Evidence(
    "documented", "the instruction's own map, since rocWMMA's order for f64 accumulators is not established"
)


def version_2(request: Request) -> FragmentType:
    """Every fragment is made of 16x16 instructions. A lane owns adjacent rows (or columns) and adjacent k."""
    sizes = (16,) if request.format == F64 else (16, 32, 64, 128, 256)
    _require_fit(request, "rocWMMA 2", request.m in sizes and request.n in sizes, listing(sizes), size=16)
    # Where f8f6f4 would fit, whether the library takes it is not established.
    passed_over = any(is_mixed(op) and op.a.format == request.format and op.k <= request.k for op in request.dense())
    evidence = UNTRIED if passed_over or max(request.m, request.n) > 64 else VERSION_2
    if request.role != "c":
        layout = factor_map(
            request.role, request.m if request.role == "a" else request.n, request.k, str(request.order), evidence
        )
    elif request.format == F64:
        layout = maps.accumulator(16, 1, True, OWN_F64)
    else:
        tall, wide = request.m // 16, request.n // 16

        def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
            # Each four slots are one instruction's result. The instructions' rows and columns are interleaved.
            down, across = np.divmod(slot // 4, wide)
            return tall * (4 * (lane // 16) + slot % 4) + down, wide * (lane % 16) + across

        layout = Layout.from_formula(LANES, 4 * tall * wide, formula, evidence)
    return request.build(layout, _product(request, 16, lambda a: factor_map("a", 16, request.k, "row_major", evidence)))


def factor_map(role: str, size: int, k: int, order: str, evidence: Evidence) -> Layout:
    lines, depth = size // 16, k // 4  # that a lane owns
    k_is_contiguous = (order == "row_major") == (role == "a")

    def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
        line, along = np.divmod(slot, depth) if k_is_contiguous else np.divmod(slot, lines)[::-1]
        line, along = lines * (lane % 16) + line, depth * (lane // 16) + along
        return (line, along) if role == "a" else (along, line)

    return Layout.from_formula(LANES, lines * depth, formula, evidence)


def version_1(request: Request) -> FragmentType:
    """The instruction has the fragment's size, and a lane's k come in vectors of at most 16 bytes."""
    size, sizes = request.m, (16,) if request.format == F64 else (16, 32)
    _require_fit(request, "rocWMMA 1.6", size == request.n and size in sizes, f"equal, and {listing(sizes)}", size)
    slots = size * request.k // LANES

    def factor(role: str, format: Format) -> Layout:
        vector = min(128 // format.bits, slots)

        def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
            along = vector * (slot // vector * (LANES // size) + lane // size) + slot % vector
            return (lane % size, along) if role == "a" else (along, lane % size)

        return Layout.from_formula(LANES, slots, formula, VERSION_1)

    if request.role == "c":
        layout = maps.accumulator(size, 1, request.format == F64, OWN_F64 if request.format == F64 else VERSION_1)
    else:
        layout = factor(request.role, request.format)
    return request.build(layout, _product(request, size, lambda a: factor("a", a)))


def _instructions(request: Request, size: int) -> list[Instruction]:
    """Deepest first."""
    fitting = (op for op in request.dense() if op.m == size and op.k <= request.k and not is_mixed(op))
    return sorted(fitting, key=lambda op: -op.k)


def _require_fit(request: Request, library: str, size_fits: bool, sizes: str, size: int) -> None:
    if not size_fits or request.k & (request.k - 1) or request.k > MAX_K:
        raise Unavailable(
            f"{library} has no {request.m}x{request.n}x{request.k} {request.format} fragment: "
            f"M and N must be {sizes}, and K a power of two up to {MAX_K}."
        )
    fitting = _instructions(request, size)
    if request.role == "c":
        formats = [format for format in ACCUMULATORS if any(_may_be_declared(format, op) for op in fitting)]
    else:
        formats = [op.operands[request.role].format for op in fitting]
    if request.format not in formats:
        raise Unavailable(
            f"{library} has no {request.format} {request.use} with K = {request.k} on {request.target.name}. "
            f"At that depth it has: {listing(formats) or 'nothing'}."
        )
    if request.role != "c" and request.order is None:
        raise Error(f"In {library} a {request.use} needs its memory order. Pass 'row_major' or 'col_major'.")


def _may_be_declared(accumulator: Format, op: Instruction) -> bool:
    """The library also has s8 accumulators, which it loads and stores but never multiplies into."""
    return _accumulator(op.a.format, accumulator) == op.c.format or accumulator == op.a.format == S8


def _accumulator(inputs: Format, asked: Format) -> Format:
    """A 16-bit accumulator runs on the f32 instruction."""
    return F32 if asked == inputs and asked.bits == 16 else asked


def _product(
    request: Request, size: int, a_map: Callable[[Format], Layout]
) -> Callable[[Format, Format, Format], Product]:
    def choose(a: Format, b: Format, c: Format) -> Product:
        op = request.among(_instructions(request, size), a, b, _accumulator(a, c))
        # Instruction t takes the t-th slice of every lane's elements, so it sums a scattered set of k.
        ks = a_map(a).table[::size, :, 2].reshape(LANES // size, request.k // op.k, -1)
        return Product(op, tuple(ks.transpose(1, 0, 2).ravel().tolist()))

    return choose
