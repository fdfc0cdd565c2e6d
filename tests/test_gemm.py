import dataclasses
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from paths import assert_same_bits, gaussian, hard_bits

import emu
from emu.arithmetic import TruncatingSum
from emu.arithmetic.factors import Factors
from emu.arithmetic.loops import sweep
from emu.arithmetic.loops.arrays import ArrayRunner
from emu.compiled import float_mode

H100 = emu.instruction("sm_90", inputs="f16")


def operands(m, n, k, op=H100, seed=0):
    rng = np.random.default_rng(seed)
    return gaussian(rng, op.a.format, (m, k)), gaussian(rng, op.b.format, (k, n)), gaussian(rng, op.c.format, (m, n))


def by_dots(op, a, b, c=None, ks=None):
    """The same chain through `dot`, which shares neither gemm's blocking nor its ordinary route."""
    ks = np.arange(a.shape[1]) if ks is None else np.array(ks)
    a, b = (np.pad(x[:, ks], ((0, 0), (0, -len(ks) % op.k))) for x in (a, b.T))
    return op.dot(a[:, None], b[None], c)


@pytest.fixture
def threads():
    yield emu.set_threads
    emu.set_threads(None)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 70, 33), (70, 1, 600), (37, 45, 391), (300, 530, 40)])
@pytest.mark.parametrize(("target", "inputs"), [("sm_90", "f16"), ("gfx942", "s8")])
def test_any_shape(target, inputs, shape):
    op = emu.instruction(target, inputs=inputs)
    a, b, c = operands(*shape, op)
    assert_same_bits(emu.gemm(op, a, b, c), by_dots(op, a, b, c))


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100", "gfx1201", "sm_90", "vortex-tfr"])
def test_both_routes_in_one_product_and_at_the_edges_of_the_ordinary_range(target):
    op, rng = emu.instruction(target, inputs="bf16"), np.random.default_rng(1)
    magnitudes = 2.0 ** np.array([-30, -15, 0, 29])
    a = rng.uniform(1, 1.99, (64, 256)) * rng.choice([-1, 0, 1], (64, 256)) * np.repeat(magnitudes, 16)[:, None]
    b = rng.uniform(1, 1.99, (256, 128)) * rng.choice([-1, 0, 1], (256, 128)) * np.tile(magnitudes, 32)
    c = rng.uniform(1, 1.99, (64, 128)) * rng.choice([0, -(2.0**-70), 1, 2.0**75], (64, 128))
    a[3, 200], b[7, 100], b[140, 5], c[60, 60] = np.nan, np.inf, 2.0**-120, 2.0**-140
    a, b, c = emu.cast(a, "bf16"), emu.cast(b, "bf16"), emu.cast(c, "f32")
    assert_same_bits(emu.gemm(op, a, b, c), by_dots(op, a, b, c))


def test_batches_broadcast():
    rng = np.random.default_rng(2)
    a, b = gaussian(rng, "f16", (3, 1, 5, 40)), gaussian(rng, "f16", (4, 40, 6))
    assert_same_bits(emu.gemm(H100, a, b)[2, 1], by_dots(H100, a[2, 0], b[1]))


def test_empty_products():
    a, b, c = operands(4, 5, 0)
    assert_same_bits(emu.gemm(H100, a, b, c), c)
    assert_same_bits(emu.gemm(H100, a, b, schedule=emu.Schedule(split_k=2, promote_every=16)), np.zeros((4, 5), "f4"))
    assert emu.gemm(H100, *operands(0, 5, 16)).shape == (0, 5)


def test_a_transposed_view_gives_the_same_bits_as_its_copy():
    a, b, _ = operands(20, 30, 50)
    assert_same_bits(emu.gemm(H100, a[::-1], np.ascontiguousarray(b.T).T)[::-1], emu.gemm(H100, a, b))


def test_schedules():
    a, b, c = operands(9, 11, 192)

    def part(*ks, c=None):
        return by_dots(H100, a, b, c, np.r_[ks])

    first, second, third = (part(slice(at, at + 64)) for at in (0, 64, 128))
    quarters = [part(slice(at, at + 48)) for at in range(0, 192, 48)]
    order = sorted(range(32), key=lambda k: k % 8 // 4)
    through_f16 = [x.astype("f2").astype("f4") for x in (first, second, third)]
    for settings, expected in [
        ({"k_order": order}, part(*(at + np.array(order) for at in range(0, 192, 32)), c=c)),
        ({"promote_every": 64}, c + first + second + third),
        ({"split_k": 3}, part(slice(64), c=c) + second + third),
        ({"split_k": 3, "c_last": True, "split_order": "reverse"}, third + second + first + c),
        (
            {"split_k": 4, "c_last": True, "split_order": "tree"},
            (quarters[0] + quarters[1]) + (quarters[2] + quarters[3]) + c,
        ),
        ({"split_k": 2, "split_unit": 64, "c_last": True}, part(slice(128)) + third + c),
        ({"split_k": 2, "split_unit": 64, "split_interleaved": True}, part(slice(64), slice(128, 192), c=c) + second),
        ({"split_k": 3, "partial_format": "f16", "c_last": True}, sum(through_f16) + c),
    ]:
        assert_same_bits(emu.gemm(H100, a, b, c, schedule=emu.Schedule(**settings)), expected, settings)


def test_epilogues():
    a, b, _ = operands(9, 11, 64)
    rng, total = np.random.default_rng(3), emu.gemm(H100, a, b)
    rows, columns, bias = (gaussian(rng, "f32", size) for size in (9, 11, 11))
    for settings, expected in [
        ({"scale_a": 0.3, "scale_b": 1.7}, total * np.float32(0.3) * np.float32(1.7)),
        ({"scale_a": rows, "scale_b": columns, "bias": bias}, total * rows[:, None] * columns + bias),
        ({"scale_a": rows[:, None], "scale_b": columns, "scale_order": "product"}, total * (rows[:, None] * columns)),
        ({"scale_b": columns, "bias": bias, "fused": True}, (total.astype("f8") * columns + bias).astype("f4")),
        ({"scale_a": 100, "output": "e4m3", "saturate": True}, emu.cast(np.clip(total * 100, -448, 448), "e4m3")),
        ({"output": "bf16"}, emu.cast(total, "bf16")),
    ]:
        assert_same_bits(emu.gemm(H100, a, b, epilogue=emu.Epilogue(**settings)), expected, settings)


def test_scales_for_each_block_of_k_apply_at_promotion():
    a, b, c = operands(9, 11, 80)
    scale_a, scale_b = (gaussian(np.random.default_rng(4), "f32", shape) for shape in ((9, 3), (3, 11)))
    expected = c
    for at in range(3):
        part = emu.gemm(H100, a[:, 32 * at :][:, :32], b[32 * at :][:32])
        expected = expected + part * scale_a[:, [at]] * scale_b[at]
    epilogue = emu.Epilogue(scale_a=scale_a, scale_b=scale_b)
    assert_same_bits(emu.gemm(H100, a, b, c, schedule=emu.Schedule(promote_every=32), epilogue=epilogue), expected)
    with pytest.raises(emu.Error, match="set Schedule\\(promote_every"):
        emu.gemm(H100, a, b, epilogue=epilogue)


def test_integer_epilogues():
    op = emu.instruction("gfx942", inputs="s8")
    a, b, _ = operands(9, 11, 70, op)
    total, bias = a.astype(np.int32) @ b.astype(np.int32), np.arange(11, dtype=np.int32)
    saturating = emu.Epilogue(bias=bias, output="s8", saturate=True)
    assert_same_bits(emu.gemm(op, a, b, epilogue=saturating), np.clip(total + bias, -128, 127).astype(np.int8))
    assert_same_bits(emu.gemm(op, a, b, epilogue=emu.Epilogue(scale_a=0.1)), total.astype("f4") * np.float32(0.1))


def test_block_scales_follow_k_through_a_schedule():
    op, rng = emu.instruction("gfx950", inputs="e2m1", scales="e8m0"), np.random.default_rng(5)
    a, b, _ = operands(5, 6, 250, op)
    a_scale, b_scale = gaussian(rng, "e8m0", (5, 8)), gaussian(rng, "e8m0", (8, 6))
    halves = [
        emu.gemm(
            op, a[:, 32 * at :][:, :128], b[32 * at :][:128], a_scale=a_scale[:, at:][:, :4], b_scale=b_scale[at:][:4]
        )
        for at in (0, 4)
    ]
    assert_same_bits(
        emu.gemm(op, a, b, a_scale=a_scale, b_scale=b_scale, schedule=emu.Schedule(split_k=2)), sum(halves)
    )
    with pytest.raises(emu.Error, match="k_order mixes k that have different block scales"):
        emu.gemm(
            op,
            a,
            b,
            a_scale=a_scale,
            b_scale=b_scale,
            schedule=emu.Schedule(k_order=np.arange(64).reshape(2, 32).T.ravel()),
        )
    with pytest.raises(emu.Error, match=r"b_scale has shape \(6, 8\), but must end in \(8, 6\)"):
        emu.gemm(op, a, b, a_scale=a_scale, b_scale=b_scale.T)


def _product_bytes(seed):
    return emu.gemm(H100, *operands(200, 300, 200, seed=seed)).tobytes()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forks_change_nothing(threads):
    threads(1)
    expected = [_product_bytes(seed) for seed in range(3)]
    threads(5)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(_product_bytes, range(3))) == expected
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(_product_bytes(0)), daemon=True)
    child.start()
    assert receiver.poll(120) and receiver.recv() == expected[0]
    child.join()


def test_an_interruption_abandons_the_work_that_is_left(threads, monkeypatch):
    from emu.matmul import block

    calls, chain = [], block.chain
    monkeypatch.setattr(block, "chain", lambda *arguments: calls.append(1) or chain(*arguments))

    def interrupt(done, total):
        raise KeyboardInterrupt

    threads(2)
    with pytest.raises(KeyboardInterrupt):
        emu.gemm(H100, np.ones((256 * 40, 16), "f2"), np.ones((16, 512), "f2"), progress=interrupt)
    assert len(calls) <= 4


@pytest.mark.parametrize("target", ["sm_90", "vortex-simx"])
def test_a_process_that_flushes_subnormals_gets_the_same_bits(target):
    op, rng = emu.instruction(target, inputs="bf16"), np.random.default_rng(6)
    a, b = emu.from_bits(hard_bits(rng, op.a.format, (8, 64), "tiny"), "bf16"), gaussian(rng, "bf16", (64, 8))
    options = {"schedule": emu.Schedule(split_k=2), "epilogue": emu.Epilogue(scale_a=0.01, output="bf16")}
    expected = emu.gemm(op, a, b, **options)
    assert 0 < np.abs(expected.astype("f8")).max() < 2.0**-126
    flushing = float_mode.IEEE | (0x8040 if float_mode.IEEE else 1 << 24)
    theirs = float_mode.set_mode(flushing)
    try:
        assert np.float32(2.0**-126) * np.float32(0.5) == 0
        actual = emu.gemm(op, a, b, **options)
    finally:
        left = float_mode.set_mode(theirs)
    assert left & ~0x3F == flushing  # the low bits are flags, which any operation may raise
    assert_same_bits(actual, expected)


def test_an_80_bit_accumulator_loses_nothing():
    unit = TruncatingSum(a="bf16", b="bf16", depth=4, fraction_bits=80, rounding="nearest_even")
    op = dataclasses.replace(emu.instruction("sm_90", inputs="bf16"), arithmetic=unit)
    d = op.dot(emu.cast([2.0**35, 2.0**-20, -(2.0**35), 0], "bf16"), emu.cast([2.0**20, 1, 2.0**20, 0], "bf16"))
    assert Fraction(float(d)) == Fraction(1, 2**20)


HALVES = np.ones((16, 16), np.float16)
FNUZ = emu.instruction("gfx942", inputs="e4m3fnuz")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: emu.gemm(H100, HALVES, np.ones((32, 16), "f2")), "with 32 rows in b, a needs 32 columns"),
        (lambda: H100.mma(HALVES[:1], HALVES[:, :8]), r"a has shape \(1, 16\), but must end in \(16, 16\)"),
        (lambda: emu.gemm(H100, HALVES[0], HALVES), "must be a matrix"),
        (
            lambda: emu.gemm(H100, HALVES.astype("f4"), HALVES),
            r"a has dtype float32 \(f32\), but must be float16 .*emu.cast",
        ),
        (lambda: emu.gemm(FNUZ, emu.cast(HALVES, "e4m3"), HALVES), r"\(e4m3\), but must be .*\(e4m3fnuz\)"),
        (lambda: emu.gemm(H100, HALVES, HALVES, np.ones(16, "f4")), r"c has shape \(16,\)"),
        (lambda: emu.gemm(H100, np.ones((2, 4, 4), "f2"), np.ones((3, 4, 4), "f2")), "batch axes do not broadcast"),
        (lambda: emu.gemm(H100, np.ones((1 << 17, 1), "f2"), np.ones((1, 1 << 17), "f2")), "past the limit"),
        (lambda: dataclasses.replace(H100.arithmetic, rounding="nearest_evn"), "Did you mean 'nearest_even'"),
        (lambda: dataclasses.replace(H100, arithmetic=FNUZ.arithmetic), "The arithmetic's formats"),
        (lambda: H100.dot(HALVES[0, :9], HALVES[0, :9]), "K is 9, but must be a multiple of the unit's depth, 16"),
        (lambda: H100.execute(*[np.zeros((64, 4), "u4")] * 3), r"must end in \(32, 4\): lanes, registers"),
        (lambda: H100.execute(*[np.zeros((32, 4), "f4")] * 3), "must be uint32"),
        (lambda: emu.instruction("sm_100", inputs="e4m3").a.pack(emu.cast(np.ones((64, 32)), "e4m3")), "no lane map"),
        (lambda: emu.Schedule(k_order=[0, 0]), "must list each k of one chunk once"),
        (lambda: emu.Schedule(split_k=0), "split_k is 0"),
        (lambda: emu.gemm(H100, HALVES, HALVES, schedule=emu.Schedule(promote_every=8)), "must be a multiple of 16"),
        (lambda: emu.gemm(H100, HALVES, HALVES, epilogue=emu.Epilogue(bias=np.full(16, 0.1))), "f32 cannot hold"),
        (lambda: emu.Epilogue(saturate="no"), "saturate is 'no', but must be True or False"),
        (lambda: H100.arithmetic.step(HALVES[0], HALVES[0], 0), "A step takes bits as unsigned integers"),
        (lambda: emu.set_threads(0), "thread count is 0"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(emu.Error, match=message):
        call()


@pytest.mark.parametrize("m, n", [(1, 203), (203, 1), (203, 2), (19, 70)])
def test_thin_products_and_every_way_of_storing_the_operands(m, n):
    # The formats differ, so that a product that is transposed must keep them apart.
    unit, rng, k = emu.instruction("sm_90", inputs=("e4m3", "e5m2")).arithmetic, np.random.default_rng(7), 320
    a, b = (emu.to_bits(gaussian(rng, *each)) for each in ((unit.a, (1, m, k)), (unit.b, (1, k, n))))
    a[0, -1, 5], b[0, 7, -1] = unit.a.largest_bits, unit.b.exponent_mask
    c = emu.to_bits(gaussian(rng, "f32", (1, m, n)))
    expected = ArrayRunner(Factors(a, b), c).through(unit)
    for stored in (
        lambda x: x,
        lambda x: x.mT.copy().mT,
        lambda x: np.pad(x, 3)[3:-3, 3:-3, 3:-3],
        lambda x: x[:, ::-1].copy()[:, ::-1],
        lambda x: x.repeat(2, axis=2)[..., ::2],
    ):
        assert_same_bits(sweep.run(unit, Factors(stored(a), stored(b)), c, large=True), expected)


def test_out_takes_the_result_even_if_it_is_c():
    a, b, c = operands(5, 7, 40)
    expected = emu.gemm(H100, a, b, c)
    out = np.zeros((7, 5), np.float32).T
    assert emu.gemm(H100, a, b, c, out=out) is out
    assert_same_bits(out, expected)
    assert_same_bits(emu.gemm(H100, a, b, c, out=c), expected)


def test_out_may_be_a_tensor():
    torch = pytest.importorskip("torch")
    (a, b, _), to_bf16 = operands(5, 7, 40), emu.Epilogue(output="bf16")
    out = torch.zeros(5, 14, dtype=torch.bfloat16)[:, ::2]
    assert emu.gemm(H100, a, b, epilogue=to_bf16, out=out) is out
    assert_same_bits(out, emu.gemm(H100, a, b, epilogue=to_bf16))
    with pytest.raises(emu.Error, match=r"out has dtype torch.bfloat16, but the result is float32 \(f32\). To round"):
        emu.gemm(H100, a, b, out=out)
    with pytest.raises(emu.Error, match="a view whose elements cannot each be written"):
        emu.gemm(H100, a, b, out=torch.zeros(7).expand(5, 7))


@pytest.mark.parametrize(
    "out, message",
    [
        ([0.0], "out is a list, but must be a NumPy array, or a dense CPU or CUDA PyTorch tensor"),
        (np.zeros((1, 5, 7), np.float32), r"out has shape \(1, 5, 7\), but the result has shape \(5, 7\)"),
        (np.zeros((5, 7)), "out has dtype float64, but the result is float32"),
        (np.frombuffer(bytes(140), np.float32).reshape(5, 7), "out is read-only"),
    ],
)
def test_an_out_that_does_not_fit_is_refused(out, message):
    with pytest.raises(emu.Error, match=message):
        emu.gemm(H100, *operands(5, 7, 40), out=out)
