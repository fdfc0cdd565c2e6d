"""device="cuda" gives the processor's bits. All but the refusals need an NVIDIA GPU."""

import importlib.util

import numpy as np
import pytest
from paths import REGIMES, assert_same_bits, catalogue_sample, gaussian, hard_bits, plain, random_index

import emu
from emu.arithmetic.loops import gpu_sweep
from emu.compiled import gpu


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


@needs_gpu
def test_schedules_epilogues_and_cuda_tensors():
    torch = pytest.importorskip("torch")
    op, rng = emu.instruction("sm_90", inputs="e4m3"), np.random.default_rng(1)
    a, b = gaussian(rng, "e4m3", (300, 512)), gaussian(rng, "e4m3", (512, 260))
    a_tensor, b_tensor = (torch.from_numpy(emu.to_bits(x)).cuda().view(torch.float8_e4m3fn) for x in (a, b))
    options = {
        "schedule": emu.Schedule(promote_every=128, split_k=2),
        "epilogue": emu.Epilogue(scale_a=0.3, output="bf16"),
    }
    assert_same_bits(emu.gemm(op, a_tensor, b_tensor, device="cuda", **options), emu.gemm(op, a, b, **options))
    assert_same_bits(emu.gemm(op, a_tensor, b_tensor, device="cuda"), emu.gemm(op, a, b))
    d = torch.ones(300, 260, device="cuda")
    emu.gemm_into(op, a_tensor, b_tensor.T.contiguous().T, d)
    assert_same_bits(d, emu.gemm(op, a, b, np.ones((300, 260), np.float32)))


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
