"""How NVIDIA's matrix instructions are spelt, in PTX and by people."""

import re

from emu.formats import E8M0
from emu.wmma.nvidia.kinds import F8F6F4, FP8, MXF4, MXF8F6F4, Form, Kind

ORDERED = "mma.sp::ordered_metadata"
_OPTIONAL_PARTS = ("sync", "aligned", "mma_async", "block_scale", "rn")  # f64 rounds to nearest unless told not to
# PTX takes these anywhere after the opcode, and real code moves them about. Each is sorted to this place.
_PLACES = {"sp": -1, "kind": 1, "scale_vec": 2, "satfinite": 3}
INTRINSIC = "llvm.nvvm."
_IN_PTX = {
    r"\.ordered\.metadata": "::ordered_metadata",
    r"\.block\.scale": ".block_scale",
    r"\.(?:kind\.)?((?:mx)?f8f6f4|mxf4|mxf4nvf4)\.": r".kind::\1.",
    r"\.scale\.(\dx)": r".scale_vec::\1",
    r"(?<=col)\.(f16|f32)\.(f16|f32)$": r".\1.f16.f16.\2",
    r"(?<=col)\.(bf16|tf32)$": r".f32.\1.\1.f32",
    r"(?<=col)\.f64$": ".f64.f64.f64.f64",
    r"(col|satfinite)\.([su][48])$": r"\1.\2.\2",
    r"(col|satfinite)\.([su][48]\.[su][48])$": r"\1.s32.\2.s32",
}


def mnemonic(name: str) -> str:
    """PTX without the parts that people leave out, and with the movable ones in one order."""
    opcode, *parts = (_from_intrinsic(name) if name.startswith(INTRINSIC) else name).lower().split(".")
    needed = [part for part in parts if part not in _OPTIONAL_PARTS]
    needed.sort(key=lambda part: _PLACES.get(part.partition("::")[0], 0))
    return ".".join([opcode, *needed]).replace("row.col", "")


def _from_intrinsic(name: str) -> str:
    """LLVM writes dots for PTX's colons, and only as many of the types as tell the forms apart."""
    name = name.removeprefix(INTRINSIC)
    for pattern, in_ptx in _IN_PTX.items():
        name = re.sub(pattern, in_ptx, name)
    return name


def mma_names(sm: int, m: int, k: int, form: Form, sparse: bool) -> list[str]:
    """The usual spelling, and then the others that the assembler takes for the same instruction."""
    shape, types = f"sync.aligned.m{m}n8k{k}.row.col", f"{form.c}.{form.a}.{form.b}.{form.c}{_scale_type(form.kind)}"
    opcode = ORDERED if sparse else "mma"
    names = []
    if sparse and not form.kind.name and not (form.kind == FP8 and form.c.bits == 16):
        names.append(f"mma.sp.{shape}{_qualifiers(form)}.{types}")
    names.append(f"{opcode}.{shape}{_qualifiers(form)}.{types}")
    if form.kind in (MXF8F6F4, MXF4):  # they have only one scale_vec, so it may be left out
        names.append(f"{opcode}.{shape}.kind::{form.kind.name}.block_scale.{types}")
    if form.kind == FP8 and sm >= (120 if sparse else 100):
        names.append(f"{opcode}.{shape}.kind::{F8F6F4.name}.{types}")
    return names


def wgmma_name(n: int, k: int, form: Form, sparse: bool) -> str:
    opcode = "wgmma.mma_async.sp" if sparse else "wgmma.mma_async"
    return f"{opcode}.sync.aligned.m64n{n}k{k}{_qualifiers(form)}.{form.c}.{form.a}.{form.b}"


def tcgen05_name(m: int, n: int, k: int, form: Form) -> str:
    """PTX puts the shape and formats in a descriptor. This name spells them as wgmma's does."""
    return f"tcgen05.mma.m{m}n{n}k{k}{_qualifiers(form)}.{form.c}.{form.a}.{form.b}{_scale_type(form.kind)}"


def _qualifiers(form: Form) -> str:
    kind = form.kind
    if kind.scales:
        return f".kind::{kind.name}.block_scale.scale_vec::{kind.scale_count}X"
    if kind.name:
        return f".kind::{kind.name}"
    return ".satfinite" if form.saturate else ""


def _scale_type(kind: Kind) -> str:
    if kind.scales is None:
        return ""
    return ".ue8m0" if kind.scales == E8M0 else f".{kind.scales}"
