"""Integers and vectors, against Python's own arithmetic on seeded operands."""

import operator
import random

import pytest
from ir_kernels import Evaluated

WIDTHS = (1, 8, 16, 32, 33, 64, 65, 128)


def operands(bits, seed):
    rng, top = random.Random(seed), 1 << bits
    edges = [0, 1, top - 1, top // 2, top // 2 - 1]
    return [
        rng.choice([rng.choice(edges), rng.getrandbits(rng.randint(1, bits)), rng.getrandbits(bits)])
        for _ in range(128)
    ]


def signed(x, bits):
    return x - (x >> bits - 1 << bits)


def quotient(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


UNSIGNED = {
    **{"add": operator.add, "sub": operator.sub, "mul": operator.mul, "udiv": operator.floordiv, "urem": operator.mod},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor, "shl": operator.lshift, "lshr": operator.rshift},
    **{"icmp eq": operator.eq, "icmp ne": operator.ne, "icmp ugt": operator.gt, "icmp ule": operator.le},
}
SIGNED = {
    **{"sdiv": quotient, "srem": lambda a, b: a - quotient(a, b) * b, "ashr": operator.rshift},
    **{"icmp slt": operator.lt, "icmp sge": operator.ge},
}


@pytest.mark.parametrize("bits", WIDTHS)
def test_arithmetic(bits):
    type, a = f"i{bits}", operands(bits, 1)
    for name, definition in (UNSIGNED | SIGNED).items():
        b = [x % bits if "sh" in name else x or 1 if name[1:] in ("div", "rem") else x for x in operands(bits, 2)]
        pairs = [(signed(x, bits), signed(y, bits)) if name in SIGNED else (x, y) for x, y in zip(a, b, strict=True)]
        got = Evaluated(f"%r = {name} {type} %a, %b", "i1" if "icmp" in name else type, (type, a), (type, b))
        assert got.integers == [definition(*pair) % (1 << bits) for pair in pairs], name


def test_shifts_by_a_constant_and_past_the_width():
    a = operands(128, 3)
    assert Evaluated("%r = ashr i128 %a, 70", "i128", ("i128", a)).integers == [
        (signed(x, 128) >> 70) % 2**128 for x in a
    ]
    assert Evaluated("%r = shl i128 %a, 5", "i128", ("i128", a)).integers == [(x << 5) % 2**128 for x in a]
    assert Evaluated("%r = shl i32 1, %a", "i32", ("i32", [33, 31])).integers == [2, 1 << 31]


@pytest.mark.parametrize(("narrow", "wide"), [(1, 32), (8, 33), (32, 64), (33, 128), (65, 200)])
def test_casts(narrow, wide):
    a, long = operands(narrow, 4), operands(wide, 5)
    expected = {"zext": a, "sext": [signed(x, narrow) % (1 << wide) for x in a]}
    for name, values in expected.items():
        assert Evaluated(f"%r = {name} i{narrow} %a to i{wide}", f"i{wide}", (f"i{narrow}", a)).integers == values
    got = Evaluated(f"%r = trunc i{wide} %a to i{narrow}", f"i{narrow}", (f"i{wide}", long))
    assert got.integers == [x % (1 << narrow) for x in long]


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_intrinsics(bits):
    type, top, columns = f"i{bits}", 1 << bits, [operands(bits, seed) for seed in (6, 7, 8)]

    def s(x):
        return signed(x, bits)

    def clamped(x):
        return max(-top // 2, min(x, top // 2 - 1))

    definitions = {
        "abs": lambda a: abs(s(a)),
        "ctpop": lambda a: a.bit_count(),
        "ctlz": lambda a: bits - a.bit_length(),
        "cttz": lambda a: (a & -a).bit_length() - 1 if a else bits,
        "bitreverse": lambda a: int(f"{a:0{bits}b}"[::-1], 2),
        "bswap": lambda a: int.from_bytes(a.to_bytes(bits // 8, "big"), "little"),
        "smin": lambda a, b: min(s(a), s(b)),
        "umax": lambda a, b: max(a, b),
        "scmp": lambda a, b: (s(a) > s(b)) - (s(a) < s(b)),
        "uadd.sat": lambda a, b: min(a + b, top - 1),
        "usub.sat": lambda a, b: max(a - b, 0),
        "sadd.sat": lambda a, b: clamped(s(a) + s(b)),
        "ssub.sat": lambda a, b: clamped(s(a) - s(b)),
        "fshl": lambda a, b, c: (a << bits | b) << c % bits >> bits,
        "fshr": lambda a, b, c: (a << bits | b) >> c % bits,
    }
    for name, definition in definitions.items():
        used = columns[: definition.__code__.co_argcount]
        arguments = [f"{type} %{x}" for x in "abc"[: len(used)]] + (
            ["i1 false"] if name in ("abs", "ctlz", "cttz") else []
        )
        got = Evaluated(
            f"%r = call {type} @llvm.{name}.{type}({', '.join(arguments)})", type, *((type, x) for x in used)
        )
        assert got.integers == [definition(*row) % top for row in zip(*used, strict=True)], name
    for name, fits in {
        "umul": lambda a, b: a * b < top,
        "smul": lambda a, b: clamped(s(a) * s(b)) == s(a) * s(b),
    }.items():
        body = f"""%both = call {{ {type}, i1 }} @llvm.{name}.with.overflow.{type}({type} %a, {type} %b)
            %r = extractvalue {{ {type}, i1 }} %both, 1"""
        got = Evaluated(body, "i1", (type, columns[0]), (type, columns[1]))
        assert got.integers == [not fits(*row) for row in zip(*columns[:2], strict=True)], name


def test_perm_picks_bytes_signs_and_constants():
    a, b = ("i32", [0x87065544] * 4), ("i32", [0x3302F100] * 4)
    selectors = [0x07040100, 0x0B0A0908, 0xFF0D0C03, 0x0C0C0605]
    expected = [0x8744F100, 0xFF0000FF, 0xFFFF0033, 0x00000655]
    call = "%r = call i32 @llvm.amdgcn.perm(i32 %a, i32 %b, i32 {})"
    assert Evaluated(call.format("%c"), "i32", a, b, ("i32", selectors)).integers == expected
    assert [Evaluated(call.format(each), "i32", a, b).integers[0] for each in selectors] == expected


def test_dot_products_wrap_or_clamp():
    inputs = ("i32", [0x80FF0201] * 2), ("i32", [0x80030405] * 2), ("i32", [7, 2**31 - 1])
    total = 128 * 128 - 3 + 8 + 5
    for clamp, last in (("false", 2**31 - 1 + total), ("true", 2**31 - 1)):
        body = f"%r = call i32 @llvm.amdgcn.sdot4(i32 %a, i32 %b, i32 %c, i1 {clamp})"
        assert Evaluated(body, "i32", *inputs).integers == [7 + total, last]


@pytest.mark.parametrize("seed", range(12))
def test_chains_of_shuffles_inserts_and_bitcasts(seed):
    """Each value is followed as 128 bits for each thread."""
    rng, lines = random.Random(seed), []
    values = {"%a": operands(128, seed)[:8], "%b": operands(128, seed + 100)[:8]}
    places = [rng.randrange(2) for _ in range(8)]
    for at in range(10):
        bits = rng.choice([1, 4, 8, 16, 32, 64])
        count, (x, y) = 128 // bits, rng.choices(list(values), k=2)
        type, mask = f"<{count} x i{bits}>", [rng.randrange(2 * count) for _ in range(count)]
        origin, place = rng.choice([(1, 0), ("%c", 1), (0, "%c")])
        lines.append(f"""%x{at} = bitcast i128 {x} to {type}
            %y{at} = bitcast i128 {y} to {type}
            %s{at} = shufflevector {type} %x{at}, {type} %y{at}, <{count} x i32> <{", ".join(f"i32 {i}" for i in mask)}>
            %e{at} = extractelement {type} %x{at}, i32 {origin}
            %i{at} = insertelement {type} %s{at}, i{bits} %e{at}, i32 {place}
            %v{at} = bitcast {type} %i{at} to i128""")
        values[f"%v{at}"] = []
        for low, high, own in zip(values[x], values[y], places, strict=True):
            both = [(high << 128 | low) >> bits * i & (1 << bits) - 1 for i in range(2 * count)]
            elements = [both[i] for i in mask]
            elements[own if place == "%c" else place] = both[own if origin == "%c" else origin]
            values[f"%v{at}"].append(sum(each << bits * i for i, each in enumerate(elements)))
    inputs = ("i128", values["%a"]), ("i128", values["%b"]), ("i32", places)
    got = Evaluated("\n".join(lines) + "\n%r = xor i128 %v9, %v8", "i128", *inputs)
    assert got.integers == [x ^ y for x, y in zip(values["%v9"], values["%v8"], strict=True)]


def test_aggregates_keep_their_layout_through_selects():
    type = "{ i8, [2 x { i16, i64 }] }"
    body = f"""%inner = extractvalue {type} %a, 1, 1
        %new = insertvalue {type} zeroinitializer, {{ i16, i64 }} %inner, 1, 0
        %r = select i1 %b, {type} %new, {type} %a"""
    a = 1 | 2 << 64 | 3 << 128 | 4 << 192 | 5 << 256
    assert Evaluated(body, type, (type, [a, a]), ("i1", [0, 1])).integers == [a, 4 << 64 | 5 << 128]
