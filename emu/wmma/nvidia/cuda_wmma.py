"""The order of `fragment.x[]` in CUDA's WMMA API, which NVIDIA does not document. See docs/running/fragments.md."""

from emu.errors import Error, listing
from emu.evidence import Evidence
from emu.formats import BF16, F16, F32, F64, S8, S32, TF32, U8, Format
from emu.fragments import ORDERS, FragmentType, Product
from emu.layout import Layout
from emu.target import Request, Unavailable

RECORDED = Evidence("recorded", "every element of each of these fragments, recorded on an H100 with CUDA 13.0")
ELSEWHERE = Evidence("assumed", "CUDA's fragment order as recorded on sm_90; it is not recorded on this target")

_USUAL = {F16: (F32, F16), BF16: (F32,), S8: (S32,), U8: (S32,)}
SHAPES: dict[tuple[int, int, int], dict[Format, tuple[Format, ...]]] = {  # to inputs, to their accumulators
    (16, 16, 16): _USUAL,
    (32, 8, 16): _USUAL,
    (8, 32, 16): _USUAL,
    (16, 16, 8): {TF32: (F32,)},
    (8, 8, 4): {F64: (F64,)},
}
# A's lane and slot bits, by the width of an element. Row bits past the fragment's size drop out.
FACTOR_BITS = {
    8: ("c2 c3 r0 r1 r2", "c0 c1 r3 r4"),
    16: ("c1 c2 r0 r1 r2", "c0 r3 c3 r4"),
    32: ("c0 c1 r0 r1 r2", "r3 c2"),
    64: ("c0 c1 r0 r1 r2", ""),
}
_TRANSPOSE = str.maketrans("rc", "cr")


def fragment_type(request: Request) -> FragmentType:
    m, n, k, format = request.m, request.n, request.k, request.format
    present = {op.a.format for op in request.dense()}
    inputs = {a: accumulators for a, accumulators in SHAPES.get((m, n, k), {}).items() if a in present}
    legal = [c for accumulators in inputs.values() for c in accumulators] if request.role == "c" else list(inputs)
    if format not in legal:
        shapes = ("x".join(map(str, shape)) + f" ({listing(formats)})" for shape, formats in SHAPES.items())
        raise Unavailable(
            f"wavemu's model of CUDA WMMA has no {m}x{n}x{k} {format} {request.use} on {request.target.name}. "
            f"Its shapes are {listing(shapes)}."
        )
    if request.role != "c" and request.order is None:
        raise Error(f"In CUDA WMMA a {request.use} needs its memory order. Pass 'row_major' or 'col_major'.")

    def product(a: Format, b: Format, c: Format) -> Product:
        if a != b:
            raise Error(f"a is {a} and b is {b}, but CUDA WMMA needs one format for both.")
        deepest = 4 if a == TF32 else k  # the compiler issues two k = 4 instructions, not one of 8
        deepest_first = sorted((op for op in request.dense() if op.k <= deepest), key=lambda op: -op.k)
        return Product(request.among(deepest_first, a, b, c))

    lane, slot, transposed = _bits(request)
    if transposed:
        lane, slot = lane.translate(_TRANSPOSE), slot.translate(_TRANSPOSE)
    layout = Layout.from_bits(lane=lane, slot=slot, evidence=RECORDED if request.target.name == "sm_90" else ELSEWHERE)
    return request.build(layout, product, stores_to=ORDERS if request.role == "c" else ())


def _bits(request: Request) -> tuple[str, str, bool]:
    """The lane bits and slot bits for `Layout.from_bits`, and whether their rows and columns are to be exchanged."""
    if request.role == "c":
        slot = {8: "c0", 16: "c0 r3 c3", 32: "c0 r3 r4"}[max(request.m, request.n)]
        return "c1 c2 r0 r1 r2", slot, request.n > request.m
    size = request.m if request.role == "a" else request.n
    lane, slot = FACTOR_BITS[request.format.bits]
    bits = [bit for bit in slot.split() if bit[0] == "c" or 1 << int(bit[1]) < size]
    if request.role == "b" and size == 16:  # two instructions side by side, each with its own run of slots
        bits.sort(key=lambda bit: bit[0])
    if request.format == F16:  # always 16 elements, repeated as needed
        bits += ["."] * (4 - len(bits))
    return lane, " ".join(bits), request.role == "b"
