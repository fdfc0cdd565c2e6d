"""Which formats each Vortex back end has, and the instruction for each.

A name is wmma_INPUTS_RESULT, in the words of ENCODINGS, and then _sparse if it is: wmma_fp16_fp32, say.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from emu.arithmetic import Family, IntegerSum
from emu.evidence import Evidence
from emu.formats import BF16, E2M1, E4M3, E5M2, E8M0, F16, F32, S4, S8, S32, TF32, U4, U8, Format
from emu.fragments import ORDERS, FragmentType
from emu.integers import ceil_div
from emu.isa import Instruction
from emu.operand import Operand
from emu.sparsity import Sparsity
from emu.target import Request, own_map
from emu.vortex import units
from emu.vortex.geometry import Geometry, Mask, scale_operand


class UpstreamFormat(NamedTuple):
    """One of upstream's formats, with its id in the instruction word."""

    format: Format
    id_3: int  # in generation 3.0
    id_2: int | None = None  # in 2.3, if it has the format
    scales: Format | None = None
    block: int = 32


ENCODINGS = {
    "fp32": UpstreamFormat(F32, 0, 0),
    "tf32": UpstreamFormat(TF32, 1),
    "fp16": UpstreamFormat(F16, 2, 1),
    "bf16": UpstreamFormat(BF16, 3, 2),
    "fp8": UpstreamFormat(E4M3, 4),
    "bf8": UpstreamFormat(E5M2, 5),
    "mxfp8": UpstreamFormat(E4M3, 8, scales=E8M0),
    "mxbf8": UpstreamFormat(E5M2, 9, scales=E8M0),
    "mxfp4": UpstreamFormat(E2M1, 10, scales=E8M0),
    "nvfp4": UpstreamFormat(E2M1, 11, scales=E4M3, block=16),
    "int32": UpstreamFormat(S32, 16, 8),
    "int8": UpstreamFormat(S8, 17, 9),
    "uint8": UpstreamFormat(U8, 18, 10),
    "int4": UpstreamFormat(S4, 19, 11),
    "uint4": UpstreamFormat(U4, 20, 12),
}
HALVES = ("fp16", "bf16")
PLAIN = ("tf32", *HALVES, "fp8", "bf8")
INTEGERS = ("int8", "uint8", "int4", "uint4")
EVERYTHING = (*PLAIN, "mxfp8", "mxbf8", "mxfp4", "nvfp4", *INTEGERS)
SPARSE_RUNS = ("tf32", "fp16", "fp8", "int4", "nvfp4")


class BackEnd(NamedTuple):
    description: str
    generation: int
    unit: Callable[[units.Shape], Family]
    inputs: tuple[str, ...]
    source: str
    narrow: tuple[str, ...] = ()  # inputs that can also accumulate into their own format
    tiles_were_run: bool = False
    integers_were_run: bool = True


def _rtl(count: str) -> str:
    return f"upstream's RTL run under Verilator: {count} dot products for each float format and depth"


def _simulator(count: int) -> str:
    return f"upstream's simulator run on a host: {count} dot products for each float format and depth"


_DSP = _rtl("320") + "; an FPGA's own float cores were not run"
BACK_ENDS = {
    "vortex-simx": BackEnd(
        "3.0, SimX simulator", 3, units.simx, EVERYTHING, _simulator(480), PLAIN, tiles_were_run=True
    ),
    "vortex-tfr": BackEnd(
        "3.0, TFR (the default RTL)", 3, units.tfr, EVERYTHING, _rtl("736 to 1,120"), tiles_were_run=True
    ),
    "vortex-bhf": BackEnd("3.0, HardFloat RTL", 3, units.bhf, PLAIN, _rtl("480 to 960")),
    "vortex-fpnew": BackEnd("3.0, FPnew RTL", 3, units.fpnew, HALVES, _rtl("256")),
    "vortex-dsp": BackEnd("3.0, DSP RTL as simulated", 3, units.dsp, HALVES + INTEGERS, _DSP),
    "vortex-dpi": BackEnd("3.0, DPI RTL", 3, units.dpi, EVERYTHING, _rtl("160")),
    "vortex2-simx": BackEnd("2.3, SimX simulator", 2, units.simx_2, HALVES + INTEGERS, _simulator(256), HALVES),
    "vortex2-dpi": BackEnd("2.3, DPI RTL", 2, units.dpi_2, HALVES + INTEGERS, _rtl("192"), integers_were_run=False),
    "vortex2-bhf": BackEnd(
        "2.3, HardFloat RTL",
        2,
        units.bhf,
        HALVES,
        "its RTL agreed with 3.0's under Verilator; only 3.0's runs are tested",
    ),
    "vortex2-dsp": BackEnd(
        "2.3, DSP RTL as simulated",
        2,
        units.dsp,
        HALVES + INTEGERS,
        "its RTL agreed with 3.0's under Verilator; only 3.0's runs are tested, and no FPGA's own float cores",
        integers_were_run=False,
    ),
}


def _evidence(back_end: BackEnd, name: str, sparse: bool, narrow: bool) -> Evidence:
    if sparse and (narrow or not back_end.tiles_were_run or name not in SPARSE_RUNS):
        return Evidence(
            "documented", "the dense unit on the kept pairs, as upstream's source has it; not run in this form"
        )
    if name not in INTEGERS:
        return Evidence("recorded", f"{back_end.source}; and 6 sparse tiles" if sparse else back_end.source)
    if back_end.integers_were_run:
        return Evidence("recorded", "upstream's own code, run: 96 dot products for each integer format and depth")
    return Evidence("documented", "exact sums that wrap, as upstream's source has it; not run on this back end")


def rows(target: str, lanes: int) -> Iterator[Instruction]:
    back_end = BACK_ENDS[target]
    for sparse in (False, True) if back_end.generation == 3 else (False,):
        for name in back_end.inputs:
            yield _row(target, lanes, name, "int32" if name in INTEGERS else "fp32", sparse)
        for name in back_end.narrow:
            yield _row(target, lanes, name, name, sparse, narrow=True)


def _row(target: str, lanes: int, name: str, result_name: str, sparse: bool, narrow: bool = False) -> Instruction:
    back_end, tile = BACK_ENDS[target], Geometry(lanes)
    encoding, result = ENCODINGS[name], ENCODINGS[result_name].format
    format, packed = encoding.format, 32 // encoding.format.bits
    k = tile.n * packed
    stored_k = k // 2 if sparse else k
    if format.is_float:
        unit = back_end.unit(units.Shape(format, result, tile.words, encoding.scales, encoding.block * stored_k // k))
    else:
        unit = IntegerSum(a=format, b=format, depth=tile.words * packed)
    extras: dict[str, Any] = {}
    if sparse:
        sparsity = Sparsity(1, 2) if format == TF32 else Sparsity(2, 4)
        extras |= {
            "sparsity": sparsity,
            "index": Mask(shape=(tile.m, stored_k), memory=tile.mask_map(packed), sparsity=sparsity),
        }
    if encoding.scales:
        blocks = ceil_div(k, encoding.block)
        extras |= {
            side: scale_operand(side, encoding.scales, size, blocks)
            for side, size in (("a_scale", tile.m), ("b_scale", tile.n))
        }
        extras["scale_block"] = encoding.block
    factor = partial(Operand, format=format, right_aligned=format == TF32)
    total = partial(Operand, format=result, right_aligned=result == TF32, shape=(tile.m, tile.n), slot_bits=32)
    return Instruction(
        name=f"wmma_{name}_{result_name}_sparse" if sparse else f"wmma_{name}_{result_name}",
        opcode="wmma",
        target=target,
        a=factor(name="a", shape=(tile.m, stored_k), layout=tile.a_map(packed, sparse)),
        b=factor(name="b", shape=(k, tile.n), layout=tile.b_map(packed, sparse)),
        c=total(name="c", layout=tile.a_map(packed=1, sparse=False)),
        d=total(name="d", layout=tile.a_map(packed=1, sparse=False)),
        arithmetic=unit.graded(_evidence(back_end, name, sparse, narrow)),
        **extras,
    )


def fragment_type(request: Request) -> FragmentType:
    """Upstream's fragments are the instruction's operands, and each load names its own memory order."""
    if request.role == "c":
        return own_map(request)
    along_k = "row_major" if request.role == "a" else "col_major"
    return own_map(request, loads_from=(along_k,) if request.format.bits == 4 else ORDERS, stores_to=())
