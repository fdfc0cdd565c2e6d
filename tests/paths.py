"""The ways in which an arithmetic can be run, and inputs that reach their corners."""

import dataclasses
import functools

import numpy as np

import emu
import golden
from emu.arithmetic.chain import Factors, chain_plainly
from emu.arithmetic.loops import sweep
from emu.arithmetic.loops.arrays import ArrayRunner
from emu.catalog import TARGETS


class Plain:
    """An arithmetic's plain definition alone, as a user's own Python object would be run."""

    def __init__(self, unit):
        self.depth, self.step = unit.depth, unit.step


def plain(op):
    return dataclasses.replace(op, arithmetic=Plain(op.arithmetic))


@functools.cache
def catalogue():
    """Every instruction, in every choice of formats and wave size, but for sparse wgmma past N = 16."""
    return [
        op
        for name, target in TARGETS.items()
        for lanes in target.wave_sizes
        for op in emu.instructions(name, lanes=lanes, all_formats=True)
        if not (op.opcode == "wgmma" and op.sparse and op.n > 16)
    ]


def catalogue_sample():
    """An instruction for each distinct set of parameters, way of reading a format, and family that is run sparse."""
    seen, sample = set(), []
    for op in catalogue():
        unit = op.arithmetic
        parameters = [getattr(unit, field.name) for field in dataclasses.fields(unit) if field.compare][2:]
        keys = {(type(unit), key) for key in (tuple(parameters), *unit.readings, op.sparsity)}
        if not keys <= seen:
            seen |= keys
            sample.append(op)
    return sample


def assert_same_bits(actual, expected, what=""):
    actual, expected = emu.to_bits(actual), emu.to_bits(expected)
    assert actual.shape == expected.shape, what
    wrong = np.argwhere(actual != expected)
    first = tuple(wrong[0]) if len(wrong) else None
    assert first is None, f"{what}: {len(wrong)} differ; at {first}, {actual[first]:#x} is not {expected[first]:#x}"


def random_bits(rng, format, shape):
    return rng.integers(0, 1 << format.bits, shape, dtype=format.bits_dtype)


def gaussian(rng, format, shape, scale=1.0):
    """Benign values of any format: for integers their whole range, for scales and indices powers of two near one."""
    format = emu.get_format(format)
    if not format.is_float:
        values = rng.integers(max(format.lowest, -1000), min(format.largest, 1000) + 1, shape)
    else:
        values = rng.standard_normal(shape) * scale if format.signed else 2.0 ** rng.integers(-2, 3, shape)
    return emu.cast(values, format, saturate=True)


def hard_bits(rng, format, shape, regime):
    """Bits in one of the regimes of REGIMES."""
    if not format.is_float or regime == "any":
        return random_bits(rng, format, shape)
    top = format.largest_bits >> format.point
    spreads = {
        "tiny": (0, min(2, top)),
        "huge": (top - 1, top),
        "finite": (0, top),
        "root": (top // 4 - 3, top // 4 + 3),
    }
    width = 14 if regime == "wide" else 1
    low, high = spreads.get(regime, (format.bias - width, format.bias + width))
    field = rng.integers(max(low, 0), min(high, top) + 1, shape, dtype=np.uint64)
    fraction = rng.integers(0, 1 << format.point, shape, dtype=np.uint64)
    if regime in ("ties", "wide"):  # short fractions make exact halves and exact cancellation likely
        fraction &= np.where(rng.random(shape) < 0.8, np.uint64(format.point and format.quiet_bit), fraction)
    if regime == "carries":
        fraction |= np.uint64((1 << format.point) - 1) & ~np.uint64(1)
    bits = np.minimum(field << np.uint64(format.point) | fraction, np.uint64(format.largest_bits))
    if regime in ("zeros", "ties", "tiny"):
        bits[rng.random(shape) < 0.4] = 0
    if regime == "specials":
        special = rng.choice(
            np.array([0, format.exponent_mask, format.exponent_mask, format.nan_bits or 0], np.uint64), shape
        )
        bits = np.where(rng.random(shape) < 0.12, special, bits)
    signs = rng.random(shape) < (0.02 if regime == "carries" else 0.5)
    if format.specials == "zero_nan" and regime != "specials":
        signs &= bits != 0
    return (bits | signs * np.uint64(format.sign_bit)).astype(format.bits_dtype)


REGIMES = ("any", "finite", "narrow", "wide", "ties", "carries", "zeros", "tiny", "root", "huge", "specials")


def assert_routes_agree(unit, seed, rows=2, compiled=True):
    """Two chained steps, in every regime, through the plain definition, the twin on arrays and both compiled routes."""
    rng = np.random.default_rng(seed)
    k, n = 2 * unit.depth, 8
    pairs = [(regime, regime) for regime in REGIMES] + [("narrow", "tiny"), ("zeros", "finite"), ("root", "tiny")]
    a = np.stack([hard_bits(rng, unit.a, (rows, k), regime) for regime, _ in pairs])
    b = np.stack([hard_bits(rng, unit.b, (k, n), regime) for regime, _ in pairs])
    c = np.stack([hard_bits(rng, unit.accumulator, (rows, n), regime) for _, regime in pairs])
    largest = REGIMES.index("carries")  # one output whose terms are all as large as they can be, and of one sign
    for bits, format in ((a[largest, 0], unit.a), (b[largest, :, 0], unit.b), (c[largest, 0, :1], unit.accumulator)):
        bits[...] = (format.bias + 1 << format.point) - 1
    if unit.a.is_float and unit.a.specials != "zero_nan":  # outputs whose terms are all -0, and all but c
        zeros = REGIMES.index("zeros")
        a[zeros, 0], b[zeros, :, :2], c[zeros, 0, :2] = unit.a.sign_bit, 0, (unit.accumulator.sign_bit, 0)
    if not unit.accumulator.is_float:
        c[::2] = rng.integers(-20000, 20000, c[::2].shape) + (1 << 31)
    factors = Factors(a, b)
    if unit.scale_format:
        a_scale, b_scale = (
            np.stack([hard_bits(rng, unit.scale_format, shape, regime) for regime, _ in pairs])
            for shape in ((rows, k), (k, n))
        )
        factors = factors._replace(a_scale=a_scale, b_scale=b_scale)
    expected = chain_plainly(unit, factors, c)
    assert_same_bits(ArrayRunner(factors, c).through(unit), expected, f"{unit}, on arrays")
    if not compiled:
        return
    for large in {False, unit.has_ordinary_route}:
        assert_same_bits(sweep.run(unit, factors, c, large), expected, f"{unit}, ordinary route {large}")


def assert_routes_agree_on_directed_vectors(op, count):
    """Ties, bits on the edge of each width, wraps and floors, which random bits seldom reach. Two chained steps."""
    unit = op.arithmetic
    factors, c = golden.generate_dots(op, count, k=2 * unit.depth).outputs()
    expected = chain_plainly(unit, factors, c)
    # Each dot product fills a row of outputs, so that the kernels are those that the test above compiled.
    wide = {name: np.repeat(x, 8, axis=2) for name in ("b", "b_scale") if (x := getattr(factors, name)) is not None}
    for large in {False, unit.has_ordinary_route}:
        actual = sweep.run(unit, factors._replace(**wide), np.repeat(c, 8, axis=2), large)
        assert_same_bits(actual, np.repeat(expected, 8, axis=2), f"{unit}, directed vectors, ordinary route {large}")


def random_index(rng, sparsity, shape):
    chosen = rng.integers(len(sparsity.choices), size=(*shape[:-1], shape[-1] // sparsity.kept))
    return sparsity.choices[chosen].reshape(shape)


def random_matrices(rng, op):
    """Benign arguments for `op.mma`."""
    given = {name: gaussian(rng, x.format, x.shape) for name, x in op.operands.items() if name not in ("d", "index")}
    given |= {
        name: emu.cast(2.0 ** rng.integers(-2, 3, x.shape), x.dtype) for name, x in given.items() if "scale" in name
    }
    return given | ({"index": random_index(rng, op.sparsity, op.a.shape)} if op.sparsity else {})


def execute_on(op, matrices):
    """D's registers, from the arguments of `op.mma`."""
    packed = {name: op.operands[name].pack(matrix) for name, matrix in matrices.items()}
    a, b, c = (packed.pop(name) for name in "abc")
    return op.execute(a, b, c, **packed)
