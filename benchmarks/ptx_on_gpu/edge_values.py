"""Seeded operands that crowd the edges: ties, carries, subnormals, and the ends of every narrower format's range."""

import zlib

import numpy as np

FLOATS = {"f64": (11, 52), "f32": (8, 23), "f16": (5, 10), "bf16": (8, 7), "e4m3": (4, 3), "e5m2": (5, 2)}
# Exponents at which some format or integer type begins or ends.
LIMITS = np.array([-149, -133, -126, -24, -16, -14, -9, -6, -1, 0, 7, 8, 15, 16, 23, 31, 32, 52, 63, 64, 126, 127])


class Dice:
    """Only the raw stream of a NumPy generator is the same in every version."""

    def __init__(self, seed: str) -> None:
        self._stream = np.random.PCG64(zlib.crc32(seed.encode()))

    def bits(self, count: int) -> np.ndarray:
        return self._stream.random_raw(count)

    def below(self, limit: int, count: int) -> np.ndarray:
        return (self.bits(count) >> np.uint64(32)).astype(np.int64) * limit >> 32

    def among(self, *choices: np.ndarray) -> np.ndarray:
        return np.stack(choices)[self.below(len(choices), len(choices[0])), np.arange(len(choices[0]))]


def _runs(dice: Dice, width: int, count: int) -> np.ndarray:
    """Random bits, which may end in a run of zeros or of ones."""
    bits, run = dice.bits(count), (np.uint64(1) << dice.below(width + 1, count).astype(np.uint64)) - np.uint64(1)
    few = dice.below(3, count).astype(np.uint64)
    return dice.among(bits, bits, bits & ~run, bits & ~run, bits | run, (bits & ~run) + few, few, ~few)


def _integers(dice: Dice, width: int, count: int) -> np.ndarray:
    power = np.uint64(1) << dice.below(width, count).astype(np.uint64)
    near = (dice.below(5, count) - 2).astype(np.uint64)
    short = _runs(dice, width, count) & (power - np.uint64(1))
    end = near + np.uint64(1 << width - 1)
    return dice.among(dice.bits(count), _runs(dice, width, count), power + near, near - power, short, -short, near, end)


def _floats(dice: Dice, name: str, count: int, is_ordinary: bool) -> np.ndarray:
    exponent_bits, point = FLOATS[name]
    top, bias, near = (1 << exponent_bits) - 1, (1 << exponent_bits - 1) - 1, dice.below(5, count) - 2
    if is_ordinary:
        field, fraction = bias + near, dice.bits(count)
    else:
        limit = bias + LIMITS[dice.below(len(LIMITS), count)] + near // 2
        spread = bias + dice.below(2 * point + 8, count) - point - 4
        field = dice.among(dice.below(top + 1, count), bias + near, bias + near, spread, limit, limit, near, top + near)
        fraction = _runs(dice, point, count)
    sign = dice.bits(count) & np.uint64(1 << exponent_bits + point)
    return sign | field.clip(0, top).astype(np.uint64) << np.uint64(point) | fraction & np.uint64((1 << point) - 1)


def width_of(kind: str) -> int:
    """Of one element."""
    name = kind.removeprefix("ordinary_").removesuffix("x2")
    return sum(FLOATS[name]) + 1 if name in FLOATS else int(name[1:]) if name[1:].isdigit() else 32


def words(dice: Dice, kind: str, count: int) -> np.ndarray:
    """64-bit words, each filled with elements of a kind: a PTX type, `ordinary_` and a float type, or one below."""
    name, width = kind.removeprefix("ordinary_").removesuffix("x2"), width_of(kind)
    total = count * 64 // width
    if name in FLOATS:
        values = _floats(dice, name, total, kind.startswith("ordinary_"))
    elif name == "count":  # of bits
        small = (dice.below(limit, total).astype(np.uint64) for limit in (9, 34, 34, 67, 300))
        values = dice.among(*small, _integers(dice, width, total))
    elif name == "fill":  # pairs of halves, among them the NaN that a tensor copy fills with
        halves = np.array([0x7FF7, 0xFFF7, 0x7FF6, 0x7FFF, 0x7C00, 0, 0x3C01, 0xBF81], np.uint64)
        values = halves[dice.below(8, total)] << np.uint64(16) | halves[dice.below(8, total)]
    elif name in ("least", "one"):  # f32 values next to the least normal number, or to one
        values = (0x800000 if name == "least" else 0x3F800000) + dice.below(17, total) - 8 | dice.below(2, total) << 31
    elif name == "few":
        values = dice.below(3, total)
    elif name in ("pred", "random"):
        values = dice.bits(total)
    else:
        values = _integers(dice, width, total)
    return values.astype(f"u{width // 8}").view(np.uint64)


def operands(seed: str, kinds: list[str], count: int) -> np.ndarray:
    """[operands, count]. Now and then an operand is the one before it, its neighbour or its opposite."""
    dice, rows = Dice(seed), []
    for at, kind in enumerate(kinds):
        rows.append(words(dice, kind, count))
        if at and kind == kinds[at - 1] and not kind.startswith("ordinary_"):
            changes = np.array([0, 0, 1, 1 << width_of(kind) - 1], np.uint64)[dice.below(4, count)]
            rows[at] = np.where(dice.below(8, count) == 0, rows[at - 1] ^ changes, rows[at])
    return np.array(rows, np.uint64).reshape(len(kinds), count)
