"""device="cuda" gives the processor's bits. Most of these need an NVIDIA GPU."""

import importlib.util

import numpy as np
import pytest
from paths import REGIMES, assert_same_bits, catalogue_sample, gaussian, hard_bits, plain, random_index

import emu
from emu.arithmetic.loops import gpu_sweep
from emu.compiled import gpu
from emu.matmul.tensor_order import rounded


def has_gpu():
    return importlib.util.find_spec("numba_cuda") is not None and importlib.import_module("numba.cuda").is_available()


needs_gpu = pytest.mark.skipif(not has_gpu(), reason="needs numba-cuda and an NVIDIA GPU")


def operands(op, rng, m, n, k):
    """A batch with one item in each regime, and one that is ordinary but for a NaN."""

    def matrices(format, *shape):
        usual = emu.to_bits(gaussian(rng, format, shape))
        spoilt = usual.copy()
        spoilt[0, -1] = format.nan_bits or 0
        hard = [hard_bits(rng, format, shape, regime) for regime in REGIMES]
        return emu.from_bits(np.stack([usual, spoilt, *hard]), format)

    stored = k * op.stored_k // op.k
    given = {"a": matrices(op.a.format, m, stored), "b": matrices(op.b.format, k, n), "c": matrices(op.c.format, m, n)}
    if op.sparsity:
        given["index"] = random_index(rng, op.sparsity, (m, stored))
    if op.a_scale:
        blocks = -(-k // op.scale_block)
        given |= {"a_scale": matrices(op.a_scale.format, m, blocks), "b_scale": matrices(op.b_scale.format, blocks, n)}
    return given


@needs_gpu
@pytest.mark.parametrize("op", catalogue_sample() if has_gpu() else [None], ids=repr)
def test_every_kind_of_unit(op, monkeypatch):
    monkeypatch.setattr(gpu_sweep, "LARGE", 0)
    given = operands(op, np.random.default_rng(0), 37, 43, 3 * op.k)
    assert_same_bits(emu.gemm(op, **given, device="cuda"), emu.gemm(op, **given))


FP8, RNG = emu.instruction("sm_90", inputs="e4m3"), np.random.default_rng(1)
M, N, K = 70, 43, 250


def floats(*shape):
    return gaussian(RNG, "f32", shape)


def options(schedule=None, **epilogue):
    return {"schedule": emu.Schedule(**schedule or {}), "epilogue": emu.Epilogue(**epilogue)}


ON_TENSORS = {
    "plain": (FP8, {}),
    "wide exponents": (emu.instruction("sm_90", inputs="e5m2"), {}),
    "promoted": (FP8, options({"promote_every": 64, "split_k": 2}, scale_a=0.3, output="bf16")),
    "block scales": (FP8, options(scale_a=floats(M, 2), scale_b=floats(2, N), scale_block=(128, 1), output="f16")),
    "fused block scales": (FP8, options(scale_b=floats(2, N), scale_block=(128, 1), fused=True)),
    "reordered": (FP8, options({"k_order": range(63, -1, -1), "split_k": 3, "partial_format": "f16", "c_last": True})),
    "serial": (FP8, options({"split_k": 2, "split_serial": True, "total_format": "tf32"}, scale_a=floats(M))),
    "beta": (FP8, options(scale_a=0.7, beta=0.3, bias=floats(N), fused=True, activation="relu", output="e4m3")),
    "gelu": (FP8, options(bias=floats(M, N), bias_first=True, activation="gelu", output="e5m2", saturate=True)),
    "f16 sums": (emu.instruction("sm_90", inputs="f16", accumulator="f16"), options({"promote_every": 128})),
    "integers": (emu.instruction("gfx942", inputs="s8"), options({"split_k": 2}, beta=3, output="s8", saturate=True)),
    "scaled integers": (emu.instruction("gfx942", inputs="s8"), options(scale_b=floats(N), output="f16")),
    "f64": (emu.instruction("sm_90", inputs="f64"), options(scale_a=0.1, bias=0.7, fused=True, output="f32")),
    "mx": (emu.instruction("sm_120", inputs="mxfp8"), options({"promote_every": 128})),
}


@needs_gpu
@pytest.mark.parametrize("name", ON_TENSORS)
def test_schedules_and_epilogues_on_cuda_tensors(name, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(gpu_sweep, "LARGE", 0)
    op, how = ON_TENSORS[name]
    given = operands(op, np.random.default_rng(2), M, N, K)
    expected = emu.gemm(op, **given, **how)
    tensors = {name: emu.to_torch(x).cuda() for name, x in given.items()}
    out = emu.to_torch(np.zeros_like(expected).mT).cuda().mT
    assert emu.gemm(op, **tensors, **how, out=out) is out
    assert_same_bits(out, expected)


@needs_gpu
def test_operands_and_results_anywhere():
    torch = pytest.importorskip("torch")
    a, b, c = gaussian(RNG, "e4m3", (300, 512)), gaussian(RNG, "e4m3", (512, 260)), floats(300, 260)
    a_tensor, b_tensor, d = (emu.to_torch(x).cuda() for x in (a, b, c))
    assert_same_bits(emu.gemm(FP8, a_tensor, b, device="cuda"), emu.gemm(FP8, a, b))
    emu.gemm_into(FP8, a_tensor, b_tensor.T.contiguous().T, d)
    assert_same_bits(d, once := emu.gemm(FP8, a, b, c))
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_same_bits(emu.gemm(FP8, a, b_tensor, d, out=d), emu.gemm(FP8, a, b, once))
    assert_same_bits(emu.gemm(FP8, a_tensor, b_tensor, c, out=d, device="cpu"), once)
    assert not emu.gemm(FP8, a_tensor[:, :0], b_tensor[:0], out=d).any()
    assert emu.gemm(FP8, a_tensor[:0], b_tensor, out=d[:0]).shape == (0, 260)
    to_fp4 = options(output="e2m1")  # which PyTorch cannot hold
    assert_same_bits(emu.gemm(FP8, a_tensor, b_tensor, device="cuda", **to_fp4), emu.gemm(FP8, a, b, **to_fp4))


@pytest.mark.parametrize("name", ["f16", "bf16", "tf32", "e4m3", "e5m2fnuz"])
def test_tensors_are_rounded_as_arrays_are(name):
    pytest.importorskip("torch")
    format, rng = emu.formats.get_format(name), np.random.default_rng(3)
    bits = rng.integers(0, 1 << 32, 1 << 16, np.uint32) & ~((1 << rng.integers(0, 24, 1 << 16, np.uint32)) - 1)
    x = np.concatenate([bits - 1, bits, bits + 1]).view(np.float32)  # ties at every place, and their neighbours
    for saturate in (False, True):
        assert_same_bits(rounded(emu.to_torch(x), format, saturate), emu.cast(x, format, saturate=saturate))


@pytest.mark.skipif(has_gpu(), reason="needs a machine with no GPU")
def test_no_gpu_is_refused_and_nothing_falls_back():
    gpu.runtime.cache_clear()
    ones = np.ones((16, 16), np.float16)
    with pytest.raises(emu.Error, match="device='cuda' needs"):
        emu.gemm(emu.instruction("gfx942", inputs="f16"), ones, ones, device="cuda")


def test_python_arithmetic_and_unknown_devices_are_refused():
    op, ones = emu.instruction("gfx942", inputs="f16"), np.ones((16, 16), np.float16)
    with pytest.raises(emu.Error, match="written in Python, so it cannot run on a GPU"):
        emu.gemm(plain(op), ones, ones, device="cuda")
    with pytest.raises(emu.Error, match="device is 'gpu', but must be 'cpu' or 'cuda'"):
        emu.gemm(op, ones, ones, device="gpu")
