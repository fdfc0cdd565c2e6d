"""The order of work, against an oracle that shares only `op.dot` and `cast` with it."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from paths import assert_same_bits, gaussian

import emu
import golden
from emu import Epilogue, Schedule
from emu.compiled import float_mode
from emu.matmul import block
from emu.matmul.product import Gemm
from emu.matmul.stacked import StackedOrder

OP = emu.instruction("sm_90", inputs="f16")
M, N = 5, 6
NARROW = (None, None, "f16", "bf16", "tf32")
PAD = -1


def oracle_parts(schedule, k):
    """For each part, its k in order."""
    order = schedule.k_order or (0,)
    chunk = int(np.lcm(OP.k, len(order)))

    def padded(ks):
        return ks + [PAD] * (-len(ks) % chunk)

    def ordered(ks):
        return [ks[start + at] for start in range(0, len(ks), len(order)) for at in order]

    ks = list(range(k)) if schedule.remainder_first else ordered(padded(list(range(k))))
    size = schedule.split_unit or int(np.lcm(chunk, schedule.promote_every or 1))
    units = [ks[start : start + size] for start in range(0, len(ks), size)]
    share = (len(units) + schedule.split_k - 1) // schedule.split_k
    parts = [[] for _ in range(schedule.split_k)]
    for number, unit in enumerate(units):
        parts[number % schedule.split_k if schedule.split_interleaved else number // share] += unit
    parts = [part for part in parts if part]
    if not schedule.remainder_first:
        return parts
    heads = [len(part) % schedule.remainder_first for part in parts]
    return [ordered(padded(part[:head]) + padded(part[head:])) for part, head in zip(parts, heads, strict=True)]


def through(x, format):
    return x if format is None else emu.cast(x, format).astype(np.float32)


@np.vectorize(otypes=[np.float32])
def fused_multiply_add(x, y, z):
    exact = Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z))
    near = np.float32(float(exact))
    neighbours = (near, np.nextafter(near, np.float32("inf")), np.nextafter(near, np.float32("-inf")))
    return min(neighbours, key=lambda each: (abs(Fraction(float(each)) - exact), each.view(np.uint32) & 1))


def scaled(epilogue, x, scale_a, scale_b, addend):
    if scale_a is None:
        return x if addend is None else x + addend
    if epilogue.scale_order == "product":
        last = scale_a * scale_b
    elif epilogue.scale_order == "a_first":
        x, last = x * scale_a, scale_b
    else:
        x, last = x * scale_b, scale_a
    if addend is None:
        return x * last
    return fused_multiply_add(x, last, addend) if epilogue.fused else x * last + addend


def added(parts, schedule):
    if schedule.split_order == "tree":
        while len(parts) > 1:  # neighbours in pairs; an odd one at the end waits
            pairs = [through(x + y, schedule.total_format) for x, y in zip(parts[::2], parts[1::2], strict=False)]
            parts = pairs + parts[2 * len(pairs) :]
        return parts[0]
    first, *rest = parts[::-1] if schedule.split_order == "reverse" else parts
    total = through(first, schedule.total_format)
    for part in rest:
        total = through(total + part, schedule.total_format)
    return total


def oracle(a, b, c, schedule, epilogue):
    every, k = schedule.promote_every, len(b)
    a, b = np.pad(a, [(0, 0), (0, 1)]), np.pad(b, [(0, 1), (0, 0)])  # the zeros that PAD picks
    scale_a, scale_b = epilogue.scale_a, epilogue.scale_b
    each_run = scale_a is not None and scale_a.shape[1] > 1

    def run(ks, start=None):
        return OP.dot(a[:, None, ks], b.T[None, :, ks], start)

    parts = []
    for number, ks in enumerate(oracle_parts(schedule, k)):
        total = c if c is not None and number == 0 and not schedule.c_last else np.zeros((M, N), np.float32)
        if every:
            for start in range(0, len(ks), every):
                some = ks[start : start + every]
                at = max(some) // every
                scales = (scale_a[:, [at]], scale_b[[at]]) if each_run else (None, None)
                total = scaled(epilogue, run(some), *scales, total)
        else:
            total = run(ks, total)
        parts.append(through(total, schedule.partial_format))
    total = added(parts, schedule)
    if c is not None and schedule.c_last:
        total = total + c
    scales = (None, None) if each_run else (scale_a, scale_b)
    return emu.cast(scaled(epilogue, total, *scales, epilogue.bias), epilogue.output or "f32")


def random_product(seed):
    rng = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    def positive(*shape):
        return rng.uniform(0.5, 2, shape).astype(np.float32)

    k = int(rng.integers(100, 500))
    schedule = Schedule(
        k_order=one_of(None, None, rng.permutation(32)),
        promote_every=one_of(None, None, 32, 64),
        split_k=one_of(1, 2, 3, 5, 6, 7, 11),
        split_unit=one_of(None, None, 64),
        split_interleaved=one_of(False, False, True),
        split_order=one_of("forward", "reverse", "tree"),
        partial_format=one_of(*NARROW),
        total_format=one_of(*NARROW),
        remainder_first=one_of(None, None, None, 32),
        c_last=one_of(False, True),
    )
    blocks = 1
    if schedule.promote_every and not schedule.remainder_first:
        blocks = one_of(1, len(range(0, k, schedule.promote_every)))
    epilogue = Epilogue(
        **one_of({}, {"scale_a": positive(M, blocks), "scale_b": positive(blocks, N)}),
        bias=one_of(None, positive(N)),
        output=one_of(None, None, None, "bf16"),
        scale_order=one_of("a_first", "b_first", "product"),
        fused=one_of(False, True),
    )
    c = one_of(None, gaussian(rng, "f32", (M, N)))
    return gaussian(rng, "f16", (M, k)), gaussian(rng, "f16", (k, N)), c, schedule, epilogue


def test_gemm_follows_the_oracle():
    for seed in range(200):
        a, b, c, schedule, epilogue = random_product(seed)
        assert_same_bits(
            emu.gemm(OP, a, b, c, schedule=schedule, epilogue=epilogue), oracle(a, b, c, schedule, epilogue)
        )


def test_explain_follows_the_oracle():
    for seed in range(30):
        a, b, c, schedule, epilogue = random_product(seed)
        last = golden.explain(OP, a, b, c, at=(2, 3), schedule=schedule, epilogue=epilogue).history[-1]
        assert last.result.value == Fraction(float(oracle(a, b, c, schedule, epilogue)[2, 3])), schedule


def test_the_search_adds_its_stacked_parts_as_the_oracle_does():
    for seed in range(30):
        a, b, c, schedule, _ = random_product(seed)
        rows, columns = np.indices((M, N)).reshape(2, -1)
        each_c = None if c is None else c.reshape(-1, 1, 1)
        points = Gemm(OP, a[rows, None], b.T[columns, :, None], each_c, schedule=schedule).block(range(M * N))
        endings = StackedOrder.endings(points, [(schedule.partial_format, schedule.total_format)])
        with float_mode.ieee_mode():
            totals = StackedOrder(points).totals(endings)
        for ending, total in zip(endings, totals, strict=True):
            assert_same_bits(total.reshape(M, N), oracle(a, b, c, replace(schedule, **ending._asdict()), Epilogue()))


@pytest.mark.parametrize("count", range(3, 10))
def test_a_tree_pairs_neighbours_whatever_the_count(count):
    rng, schedule = np.random.default_rng(count), Schedule(split_k=count, split_order="tree")
    a, b = gaussian(rng, "f16", (M, 32 * count)), gaussian(rng, "f16", (32 * count, N))
    assert_same_bits(emu.gemm(OP, a, b, schedule=schedule), oracle(a, b, None, schedule, Epilogue()))


def test_the_accumulator_is_carried_from_one_slab_of_k_to_the_next(monkeypatch):
    monkeypatch.setitem(block.SLAB_SIZES, "cpu", block.SlabSize(work=M * N * 48, elements=1 << 22))
    rng = np.random.default_rng(0)
    a, b, c = gaussian(rng, "f16", (M, 200)), gaussian(rng, "f16", (200, N)), gaussian(rng, "f32", (M, N))
    assert_same_bits(emu.gemm(OP, a, b, c), oracle(a, b, c, Schedule(), Epilogue()))


def test_tf32_partial_sums_are_not_taken_for_f16():
    rng = np.random.default_rng(0)
    a, b = gaussian(rng, "f16", (16, 256)), gaussian(rng, "f16", (256, 16))
    d = emu.gemm(OP, a, b, schedule=Schedule(split_k=4, partial_format="tf32"))
    report = golden.check(OP, a, b, d, schedule=Schedule(split_k=2, partial_format="tf32"))
    assert (report.schedule, report.causes) == (Schedule(split_k=4, partial_format="tf32"), [])
