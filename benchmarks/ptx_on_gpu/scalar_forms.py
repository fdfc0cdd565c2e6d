"""Every spelling of PTX's scalar instructions that might exist. ptxas says which of them do.

In a form such as "mul.wide.s16 =s32, s16, s16", a type stands for an operand, and with "=" for a result.
"""

import random
import re

from edge_values import Dice, words
from pieces import Piece, register_bits, spellings

INTEGERS, BITS, WORDS = "s16 u16 s32 u32 s64 u64", "b16 b32 b64", "s32 u32"
FLOATS, WHOLE = "f32 f64 f16 bf16 f16x2 bf16x2", f"s8 u8 {INTEGERS}"
ROUND, CLAMP = "<|.rn|.rz|.rm|.rp>", "<|.ftz><|.sat|.relu>"
RELATION = "<eq|ne|lt|le|gt|ge|lo|ls|hi|hs|equ|neu|ltu|leu|gtu|geu|num|nan>"
OPERAND = re.compile(r"(?<=[ {!-])(=?)((?:[bsuf]|bf)\d+(?:x2)?|e\dm\dx2|pred|count|few|random|fill|least|one)\b")
BLOCKS, CONSTANT_INSTANCES = 192, 4


def _integers() -> list[str]:
    carried = "<add|sub>.cc.T =T, T, T; "
    return [
        *spellings("<add|sub|div|rem|min|max><|.sat|.relu>.T =T, T, T", T=f"{INTEGERS} s16x2 u16x2"),
        *spellings("<mul|mul24><.lo|.hi>.T =T, T, T", T=INTEGERS),
        *spellings("<mad.lo|mad.hi|mad24.lo|mad24.hi|sad><|.sat>.T =T, T, T, T", T=INTEGERS),
        *spellings("mul.wide.S16 =S32, S16, S16", S="s u"),
        *spellings("mul.wide.S32 =S64, S32, S32", S="s u"),
        *spellings("mad.wide.S16 =S32, S16, S16, S32", S="s u"),
        *spellings("mad.wide.S32 =S64, S32, S32, S64", S="s u"),
        *spellings("<abs|neg>.T =T, T", T=INTEGERS),
        *spellings("<dp4a|dp2a.lo|dp2a.hi>.<s32|u32>.T =T, u16x2, u32, T", T=WORDS),
        *spellings(carried + "<addc|subc><|.cc>.T =T, T, T; <addc|subc>.u32 =u32, 0, 0", T="s32 u32 s64 u64"),
        *spellings(carried + "<mad|madc><.lo|.hi><|.cc>.T =T, T, T, T; addc.u32 =u32, 0, 0", T="s32 u32 s64 u64"),
    ]


def _bits() -> list[str]:
    return [
        *spellings("<and|or|xor>.T =T, T, T", T=f"pred {BITS}"),
        *spellings("<not|cnot|mov|brev>.T =T, T", T=f"pred {BITS}"),
        *spellings("<shl|shr>.T =T, T, count", T=f"{BITS} {INTEGERS}"),
        *spellings("shf<.l|.r><.wrap|.clamp>.b32 =b32, b32, b32, count"),
        *spellings("prmt.b32<|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16> =b32, random, random, random"),
        *spellings("<popc|clz|bfind|bfind.shiftamt>.T =u32, T", T=f"{BITS} {INTEGERS}"),
        *spellings("bfe.T =T, T, count, count", T=INTEGERS),
        *spellings("bfi.T =T, T, T, count, count", T=BITS),
        *spellings("szext<.wrap|.clamp>.T =T, T, count", T=WORDS),
        *spellings("bmsk<.wrap|.clamp>.b32 =b32, count, count"),
        *spellings("fns.b32 =b32, b32, <0|1|13|31|count>, <count|s32|-1|-3|0>"),
        *(f"lop3.b32 =b32, b32, b32, b32, {table}" for table in range(0, 256, 5)),
        *(f"lop3.{how}.b32 =b32| =pred, few, few, few, {table}, pred" for how in ("or", "and") for table in (128, 30)),
        *spellings("mov.b32 <=b32, {b16, b16}|{ =b16, =b16}, b32>"),
        *spellings("mov.b64 <=b64, {b32, b32}|{ =b32, =b32}, b64|=b64, {b16, b16, b16, b16}|{ =b16, _, =b16, _}, b64>"),
    ]


def _floats() -> list[str]:
    return [
        *spellings(f"<add|sub|mul>{ROUND}{CLAMP}.T =T, T, T", T=FLOATS),
        *spellings(f"<fma|mad>{ROUND}<|.oob>{CLAMP}.T =T, T, T, T", T=FLOATS),
        *spellings("fma.rn.oob<|.relu>.T =T, fill, fill, fill", T="f16x2 bf16x2"),
        *spellings(f"mul{ROUND}.ftz.f32 =f32, least, one"),
        *spellings(f"fma{ROUND}.ftz.f32 =f32, least, one, least"),
        *spellings(f"div{ROUND}.ftz.f32 =f32, least, one"),
        *spellings("div<.rn|.rz|.rm|.rp><|.ftz>.T =T, T, T", T=FLOATS),
        *spellings("<rcp|sqrt><.rn|.rz|.rm|.rp><|.ftz>.T =T, T", T=FLOATS),
        *spellings("<neg|abs><|.ftz>.T =T, T", T=FLOATS),
        *spellings("<min|max><|.ftz><|.NaN><|.xorsign.abs|.abs>.T =T, T, T<|, T>", T=FLOATS),
        *spellings("copysign.T =T, T, T", T=FLOATS),
        *spellings("testp.<finite|infinite|number|notanumber|normal|subnormal>.T =pred, T", T=FLOATS),
    ]


def _approximations() -> list[str]:
    return [
        *spellings("<rcp|rsqrt|sqrt|ex2|lg2|sin|cos|tanh>.approx<|.ftz>.T =T, T", T=FLOATS),
        *spellings("div<.full|.approx><|.ftz>.f32 =f32, f32, f32"),
    ]


def _conversions() -> list[str]:
    scalars, rounding = f"{WHOLE} f16 bf16 f32 f64", "<|.rn|.rz|.rm|.rp|.rni|.rzi|.rmi|.rpi>"
    limits = "<|.relu><|.satfinite>"
    return [
        *spellings(f"cvt{rounding}<|.ftz><|.sat>.D.S =D, S", D=scalars, S=scalars),
        *spellings("cvt<|.sat|.rzi>.D.S <=b32|=b64>, S", D="s8 u8 s16 u16 s32", S="s8 u16 s32 u64 f32"),
        *spellings("cvt<|.rn>.D.S =D, <b32|b64>", D="s32 u64 f32", S="s8 u8 s16 u16 s32"),
        *spellings(
            f"cvt{ROUND}<|.ftz><.relu|.satfinite|.relu.satfinite>.D.S =D, S", D="f16 bf16", S="f16 bf16 f32 f64"
        ),
        *spellings(f"cvt<.rn|.rz|.rna>{limits}.tf32.f32 =b32, f32"),
        *spellings(f"cvt{ROUND}<|.ftz>{limits}.D.f32 =D, f32, f32", D="f16x2 bf16x2 e4m3x2 e5m2x2"),
        *spellings(f"cvt{ROUND}{limits}.D.S =D, S", D="e4m3x2 e5m2x2", S="f16x2 bf16x2"),
        *spellings(f"cvt{ROUND}{limits}.D.S =D, S", S="e4m3x2 e5m2x2", D="f16x2 bf16x2"),
        *spellings("cvt.pack.sat.<s16|u16>.s32 =b32, s32, s32"),
        *spellings("cvt.pack.sat.<s|u><2|4|8>.s32.b32 =b32, s32, s32, b32"),
    ]


def _comparisons() -> list[str]:
    types, results = f"{BITS} {INTEGERS} {FLOATS}", "u16 s16 u32 s32 f32 f16 bf16 f16x2 bf16x2"
    two = spellings(f"setp.{RELATION}<|.xor><|.ftz>.T =pred! =pred, T, T<|, pred>", T=types)
    return [
        *(each.replace("!", "|") for each in two),
        *spellings(f"setp.{RELATION}<|.ftz>.T =pred, T, T", T=types),
        *spellings("setp.<lt|neu><.and|.or|.xor><|.ftz>.T =pred, T, T, <|!>pred", T=types),
        *spellings(f"set.{RELATION}<|.ftz>.D.T =D, T, T", D=results, T=types),
        *spellings("set.<eq|ltu><.and|.or|.xor>.D.T =D, T, T, !pred", D=results, T=types),
        *spellings("selp.T =T, T, T, <|!>pred", T=types),
        *spellings("slct<|.ftz>.T.S =T, T, T, S", T=types, S="s32 f32"),
    ]


def _video() -> list[str]:
    """There are millions, so these are drawn at random."""
    choose, found = random.Random(0).choice, []
    parts = ("", "", ".b0", ".b1", ".b2", ".b3", ".h0", ".h1")
    for _ in range(250):
        d, a, b = (choose((".s32", ".u32")) for _ in range(3))
        sat, relation = choose(("", ".sat")), choose((".eq", ".ne", ".lt", ".le", ".gt", ".ge"))
        name, second = choose(("vadd", "vsub", "vabsdiff", "vmin", "vmax")), choose(("", "", ".add", ".min", ".max"))
        merged = "" if second else choose(parts)
        rest = f"{second} =b32{merged}, b32{choose(parts)}, b32{choose(parts)}" + (", b32" if second or merged else "")
        found.append(choose((f"{name}{d}{a}{b}{sat}", f"{name}{d}{a}{b}{sat}", f"vset{a}{b}{relation}")) + rest)
        count, name = choose((2, 4)), choose(("vadd", "vsub", "vavrg", "vabsdiff", "vmin", "vmax"))
        letter, ending = ".h" if count == 2 else ".b", choose(("", ".sat", ".add"))
        mask = "".join(str(at) for at in reversed(range(count)) if choose((0, 1, 1))) or "0"
        picks = [letter + "".join(str(choose(range(2 * count))) for _ in range(count)) for _ in range(2)]
        mask, first, second = (choose(("", each)) for each in (letter + mask, *picks))
        rest = f" =b32{mask}, u16x2{first}, u16x2{second}, b32"
        found.append(f"{name}{count}{d}{a}{b}{ending}{rest}")
        found.append(f"vset{count}{a}{b}{relation}{ending.replace('.sat', '')}{rest}")
    return found


def warp_names() -> list[str]:
    shuffles = spellings(
        "shfl.sync<.up|.down|.bfly|.idx>.b32 =b32! =pred, random, <count|3>, <random|31|6175|4096>, -1"
    )
    matches = spellings("match.all.sync.T =b32! =pred, <T|7>, -1", T=BITS)
    return [
        *(each.replace("!", "|") for each in (*shuffles, *matches)),
        *spellings("vote.sync<.all|.any|.uni>.pred =pred, <|!>pred, -1"),
        *spellings("vote.sync.ballot.b32 =b32, <|!>pred, -1"),
        *spellings("match.any.sync.T =b32, T, -1", T=BITS),
        "match.any.sync.b32 =b32, few, -1",
        *spellings("redux.sync<.add|.min|.max|.and|.or|.xor>.T =T, T, -1", T="s32 u32 b32 f32"),
        "elect.sync =b32| =pred, -1",
        "activemask.b32 =b32",
        "movmatrix.sync.aligned.m8n8.trans.b16 =b32, random",
    ]


GROUPS = (_integers, _bits, _floats, _approximations, _conversions, _comparisons, _video)


def names() -> list[str]:
    return [form for group in GROUPS for form in group()]


def _instance(piece: Piece, form: str, constants: dict[int, int]) -> None:
    results, sources = [], []

    def register(found: re.Match[str]) -> str:
        kind = found[2]
        if found[1]:
            results.append((piece.register(kind), kind))
            return results[-1][0]
        bits = register_bits(kind)
        if len(sources) in constants:
            value = constants[len(sources)] % (1 << bits)
            sources.append(piece.compute(kind, "mov.pred" if bits == 1 else f"mov.b{bits}", hex(value)))
        else:
            sources.append(piece.load(kind))
        return sources[-1]

    piece.add(OPERAND.sub(register, form))
    for result in results:
        piece.store(*result)


def on_registers(form: str) -> Piece:
    piece = Piece(form, BLOCKS)
    _instance(piece, form, {})
    return piece


def constant_names(forms: list[str]) -> list[str]:
    """The assembler folds and rewrites what has constant operands, and most of all divisions and approximations."""

    def variants(form: str) -> int:
        if form.startswith(("set", "v")):
            return int(random.Random(form).random() < 0.25)
        return 40 if re.match(r"div|rem|\w+\.approx", form) else 2 if form.startswith("cvt") else 6

    return [f"{form} #{number}" for form in forms for number in range(variants(form))]


def on_constants(name: str) -> Piece:
    piece, form, dice = Piece(name), name.partition(" #")[0], Dice(name)
    kinds = [kind for is_result, kind in OPERAND.findall(form) if not is_result]
    chosen = 1 + int(dice.below((1 << len(kinds)) - 1, 1)[0])
    for _ in range(CONSTANT_INSTANCES):
        _instance(piece, form, {at: int(words(dice, kind, 1)[0]) for at, kind in enumerate(kinds) if chosen >> at & 1})
    return piece


def in_part_of_a_warp(name: str) -> Piece:
    """The form, on some lanes, with their mask."""
    form, _, mask = name.partition(" #")
    piece = Piece(name, 8)
    bit = piece.compute("b32", "bfe.u32", mask, piece.compute("b32", "and.b32", "%thread", 31), 1)
    piece.add(f"@{piece.compute('pred', 'setp.eq.u32', bit, 0)} bra idle")
    _instance(piece, form.replace(", -1", f", {mask}"), {})
    piece.add("idle:", "bar.warp.sync -1")
    return piece


def partial_names() -> list[str]:
    forms = [form for form in warp_names() if form.startswith(("vote", "match", "redux", "elect"))]
    return [f"{form} #{mask}" for form in forms for mask in ("0x80000000", "0x00010006", "0xf0f0ff00")]
