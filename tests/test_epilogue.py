"""Epilogues, against the same steps in NumPy."""

import numpy as np
import pytest
from paths import assert_same_bits, gaussian

import emu
import golden

H100 = emu.instruction("H100", inputs="f16")
RNG = np.random.default_rng(0)
A, B, C = (gaussian(RNG, "f16", shape) for shape in ((12, 96), (96, 10), (12, 10)))
BIAS = gaussian(RNG, "f32", 10)
ALPHA, BETA, WIDE_C = np.float32(0.3), np.float32(0.7), C.astype("f4")


def fma(x, y, z):
    return (x.astype("f8") * y + z).astype("f4")


def part(start, end, c=None):
    return emu.gemm(H100, A[:, start:end], B[start:end], c)


ADDMM = {"scale_a": 0.3, "beta": 0.7}
EPILOGUES = {
    "beta": (ADDMM | {"bias": BIAS}, lambda s: s * ALPHA + BETA * WIDE_C + BIAS),
    "fused": (ADDMM | {"fused": True}, lambda s: fma(s, ALPHA, BETA * WIDE_C)),
    "fused beta": (ADDMM | {"fused_beta": True}, lambda s: fma(WIDE_C, BETA, s * ALPHA)),
    "beta alone, fused": ({"beta": 0.7, "fused": True}, lambda s: fma(WIDE_C, BETA, s)),
    "relu": ({"bias": BIAS, "activation": "relu"}, lambda s: np.maximum(s + BIAS, 0)),
    "a function": ({"activation": np.square, "output": "f16"}, lambda s: (s * s).astype("f2")),
    "bias first": ({"bias": BIAS, "bias_first": True}, lambda s: part(0, 96, np.tile(BIAS, (12, 1)))),
    "rounded twice": (
        {"bias": BIAS, "round_before_bias": True, "output": "f16"},
        lambda s: (s.astype("f2") + BIAS).astype("f2"),
    ),
}


@pytest.mark.parametrize("name", EPILOGUES)
def test_gemm_and_explain_follow_the_formula(name):
    settings, formula = EPILOGUES[name]
    c, epilogue = C if "beta" in settings else None, emu.Epilogue(**settings)
    d = emu.gemm(H100, A, B, c, epilogue=epilogue)
    assert_same_bits(d, formula(part(0, 96)))
    explained = golden.explain(H100, A, B, c, at=(3, 4), epilogue=epilogue)
    assert explained.result.bits == emu.to_bits(d)[3, 4]
    assert float(explained.exact) == pytest.approx(float(d[3, 4]), rel=2e-3, abs=1e-4)


def test_a_beta_of_zero_never_reads_c():
    assert_same_bits(emu.gemm(H100, A, B, C * np.nan, epilogue=emu.Epilogue(beta=0)), part(0, 96))


def test_a_serial_split_adds_each_scaled_part_to_the_output():
    d = (part(0, 48) * ALPHA + BIAS).astype("f2")
    d = (part(48, 96) * ALPHA + d).astype("f2")
    schedule = emu.Schedule(split_k=2, split_serial=True, total_format="f16")
    epilogue = emu.Epilogue(scale_a=0.3, bias=BIAS, output="f16")
    assert_same_bits(emu.gemm(H100, A, B, schedule=schedule, epilogue=epilogue), d)


@pytest.mark.parametrize(("name", "at_1"), [("gelu", 0.841344746), ("gelu_tanh", 0.841191991), ("silu", 0.731058579)])
def test_the_smooth_activations(name, at_1):
    a, b = np.float16([[1], [-1], [0]]), np.float16([[1]])
    d = emu.gemm(H100, a, b, epilogue=emu.Epilogue(activation=name))
    assert d.ravel().tolist() == pytest.approx([at_1, at_1 - 1, 0], abs=1e-7)


@pytest.mark.parametrize(("k", "n", "block"), [(96, 8, None), (80, 10, (32, 4))])
def test_block_scales_as_they_are_stored(k, n, block):
    scale_a, scale_b = gaussian(RNG, "f32", (12, 3)), gaussian(RNG, "f32", (3, (n + 3) // 4))
    epilogue = emu.Epilogue(scale_a=scale_a, scale_b=scale_b, scale_block=block)
    for step, schedule in ((32, None), (16, emu.Schedule(promote_every=16))):
        expected = 0
        for at in range(0, k, step):
            run = part(at, min(at + step, k))[:, :n]
            expected += run * scale_a[:, [at // 32]] * scale_b[at // 32].repeat(4)[:n]
        assert_same_bits(emu.gemm(H100, A[:, :k], B[:k, :n], schedule=schedule, epilogue=epilogue), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"beta": 0.5}, "there is no C for it to scale"),
        ({"beta": [1, 2]}, "must be one number"),
        ({"activation": "gelu-tanh"}, "Did you mean 'gelu_tanh'"),
        ({"activation": np.sum}, "turned shape"),
        ({"scale_b": np.ones((3, 4), "f4")}, "10 columns do not make 4 equal blocks.*scale_block"),
        ({"scale_a": np.ones((12, 4), "f4")}, "covers 24 k, but that must be a multiple of the instruction's 16"),
        ({"scale_a": np.ones((12, 2), "f4"), "scale_block": 32}, "96 k need 3 scales"),
        ({"scale_a": np.ones(6, "f4")}, "one for each of the rows"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(emu.Error, match=message):
        emu.gemm(H100, A, B, epilogue=emu.Epilogue(**settings))
