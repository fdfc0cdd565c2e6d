"""Random chains of common instructions on edge values, which show where the assembler's rewriting changes bits."""

import random
import re
from collections import defaultdict

from fusion_graphs import bits_of
from pieces import Piece, register_bits, spellings
from scalar_forms import OPERAND

FLOATS = ("f32", "f64", "f16", "bf16", "f16x2", "bf16x2")
CONSTANTS = (0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 0.25, 8.0, 3.0, float("inf"))
SEEDS = 600


def _forms(type: str) -> list[str]:
    if type not in FLOATS:
        return [
            *spellings("<add|sub|mul.lo|mul.hi|min|max|div|rem>.T =T, T, T", T=type),
            *spellings(f"<and|or|xor>.b{type[1:]} =T, T, T", T=type),
            *spellings(f"<shl.b{type[1:]}|shr.T> =T, T, <count|1|7>", T=type),
            *spellings("<mad.lo.T =T, T, T, T|setp.lt.T =pred, T, T|selp.T =T, T, T, pred>", T=type),
            *spellings("cvt<|.sat>.S.T =S, T; cvt.T.S =T, S", T=type, S="s8 u8"),
        ]
    forms = spellings("<add|sub|mul|mul|mul.rn|add.rn|min|max>.T =T, T, T", T=type)
    forms += spellings("<neg|neg|abs>.T =T, T", T=type) + spellings("fma.rn.T =T, T, T, T", T=type)
    if not type.endswith("x2"):
        forms += spellings(f"<setp.lt.T =pred, T, T; |>selp.b{register_bits(type)} =T, T, T, pred", T=type)
        forms += spellings("cvt<.rni|.rzi>.T.T =T, T", T=type)
    if type == "f32":
        forms += spellings("cvt.rn.S.f32 =S, f32; cvt.f32.S =f32, S", S="f16 bf16")
        forms += spellings(
            "<cvt.sat.f32.f32|ex2.approx.ftz.f32|rcp.approx.f32|sqrt.approx.f32|cvt.ftz.f32.f32> =f32, f32"
        )
        forms += spellings("<copysign|div.full|div.rn|mul.ftz|add.ftz>.f32 =f32, f32, f32")
        forms += [
            "cvt.f64.f32 =f64, f32; cvt.rn.f32.f64 =f32, f64",
            "cvt.rzi.s32.f32 =s32, f32; cvt.rn.f32.s32 =f32, s32",
        ]
    if type in ("f16", "bf16"):
        forms += spellings("cvt.f32.T =f32, T; <|neg.f32 =f32, f32; >cvt.rn.T.f32 =T, f32", T=type)
    return forms


def names() -> list[str]:
    types = (*FLOATS, "s16", "u16", "s32", "u32", "s64", "u64")
    return [f"{type} {seed}" for type in types for seed in range(SEEDS * 4 if type == "f32" else SEEDS)]


def chain(name: str) -> Piece:
    """Each instruction reads the last result of the right type once. Its other operands are new."""
    piece, dice, type = Piece(name, 8), random.Random(name), name.split()[0]
    unread: dict[str, list[str]] = defaultdict(list)
    made: list[tuple[str, str]] = []
    loads: list[str] = []

    def register(found: re.Match[str]) -> str:
        kind = found[2]
        if found[1]:
            made.append((kind, piece.register(kind)))
            return made[-1][1]
        if unread[kind] and (loads or dice.random() < 0.7):
            loads.append(kind)
            return unread[kind].pop()
        if kind in FLOATS and loads and dice.random() < 0.35:
            return piece.compute(kind, f"mov.b{register_bits(kind)}", hex(bits_of(dice.choice(CONSTANTS), kind)))
        loads.append(kind)
        return piece.load(kind)

    for _ in range(dice.randrange(2, 5)):
        for instruction in dice.choice(_forms(type)).split("; "):
            loads.clear()
            piece.add(OPERAND.sub(register, instruction))
            while made:
                kind, result = made.pop()
                unread[kind].append(result)
    for kind, results in unread.items():
        for result in results:
            piece.store(result, kind)
    return piece
