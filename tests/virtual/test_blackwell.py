"""What Triton compiles for Blackwell, against `emu.gemm` and float64."""

import contextvars
import re

import numpy as np
import pytest
from paths import assert_same_bits

import emu
import golden
from emu import machine
from emu.workgroup import KernelError

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language
describe = pytest.importorskip("triton.tools.tensor_descriptor").TensorDescriptor.from_tensor

pytestmark = pytest.mark.skipif(not triton.__version__.startswith("3.9"), reason="they name what Triton 3.9 emits")


@triton.jit
def matmul(a, b, d, K):
    side, k = tl.arange(0, 64), tl.arange(0, 32)
    total = tl.zeros((64, 64), tl.float32)
    for at in range(0, K, 32):
        total = tl.dot(tl.load(a + side[:, None] * K + at + k), tl.load(b + (at + k)[:, None] * 64 + side), total)
    tl.store(d + side[:, None] * 64 + side, total)


@triton.jit
def scaled(a, b, a_scale, b_scale, d, K, A: tl.constexpr, BLOCK: tl.constexpr, SPECIALISED: tl.constexpr):
    """B is e2m1. The scales are in tiles of 128 rows by 4."""
    total = tl.zeros((128, 128), tl.float32)
    for at in tl.range(0, K // 128, warp_specialize=SPECIALISED):
        x, y = a.load([0, at * a.block_shape[1]]), b.load([0, at * 64])
        tile = at * (32 // BLOCK)
        p = a_scale.load([tile, 0, 0]).reshape(32 // BLOCK, 32, 4, 4).trans(2, 1, 0, 3).reshape(128, 128 // BLOCK)
        q = b_scale.load([tile, 0, 0]).reshape(32 // BLOCK, 32, 4, 4).trans(2, 1, 0, 3).reshape(128, 128 // BLOCK)
        total = tl.dot_scaled(x, p, A, y.T, q, "e2m1", total)
    d.store([0, 0], total)


@triton.jit
def attention(q, k, v, out, LENGTH):
    queries, total = q.load([0, 0]), tl.zeros((64, 32), tl.float32)
    top, weight = tl.full((64,), -float("inf"), tl.float32), tl.zeros((64,), tl.float32)
    for at in range(0, LENGTH, 32):
        scores = tl.dot(queries, k.load([at, 0]).T) * 0.125
        new_top = tl.maximum(top, tl.max(scores, 1))
        p, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        weight, top = weight * decay + tl.sum(p, 1), new_top
        total = tl.dot(p.to(tl.float16), v.load([at, 0]), total * decay[:, None])
    out.store([0, 0], total / weight[:, None])


@triton.jit
def shuffle_rows(x, y, sources, places):
    rows = tl.arange(0, 8)
    x = tl.make_tensor_descriptor(x, [16, 64], [64, 1], [1, 32])
    y.scatter(x.gather(tl.load(sources + rows), 32), tl.load(places + rows), 0)


def on_gpu(array):
    return torch.from_numpy(np.ascontiguousarray(array)).cuda()


def test_a_pipelined_matmul_is_exact_and_its_missing_waits_are_found():
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((64, 160), (160, 64)))
    with golden.virtual_gpu("B200") as gpu:
        d = torch.empty(64, 64, device="cuda")
        kernel = matmul[(1,)](on_gpu(a), on_gpu(b), d, 160)
        d = d.cpu().numpy()
    assert_same_bits(d, emu.gemm(emu.instruction("B200", inputs="f16"), a, b))
    assert not gpu.runs[0].warnings

    text = kernel.asm["ptx"]
    waits = re.finditer(r"mbarrier\.try_wait.*;", text)
    for wait, memory in zip(waits, ("shared", "tensor"), strict=True):  # for the operands, and for the accumulator
        program = machine.load(f"{text[: wait.start()]}mov.pred complete, 1;{text[wait.end() :]}")
        with pytest.raises(KernelError) as found:
            program.launch(grid=1, block=128, args=[a, b, d, 160, None, None], shared=kernel.metadata.shared)
        assert ("pending", memory) in {(each.kind, each.memory) for each in found.value.faults}


@pytest.mark.parametrize(
    ("target", "a_format", "scales", "block", "opcode"),
    [
        ("B200", "e4m3", "e8m0", 32, "tcgen05.mma.cta_group::1.kind::mxf8f6f4"),
        ("B200", "e2m1", "ue4m3", 16, "tcgen05.mma.cta_group::1.kind::mxf4nvf4"),
        ("sm_120", "e2m1", "ue4m3", 16, "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4"),
    ],
)
def test_dot_scaled_with_tensor_descriptors(target, a_format, scales, block, opcode):
    op, rng, k = emu.instruction(target, inputs=(a_format, "e2m1"), scales=scales), np.random.default_rng(1), 384
    a, b = (rng.standard_normal((128, k)).astype(each.format.dtype) for each in (op.a, op.b))
    a_scale, b_scale = rng.integers(*((120, 134) if block == 32 else (40, 72)), (2, 128, k // block), np.uint8)

    def factor(matrix):
        bits = matrix.view(np.uint8)
        if matrix.dtype == op.b.format.dtype:
            return describe(on_gpu(bits[:, ::2] | bits[:, 1::2] << 4), [128, 64])
        return describe(on_gpu(bits).view(torch.float8_e4m3fn), [128, 128])

    def tiled(scale):
        tiles = on_gpu(scale.reshape(4, 32, -1, 4).transpose(2, 1, 0, 3).reshape(-1, 2, 256))
        return describe(tiles if block == 32 else tiles.view(torch.float8_e4m3fn), [32 // block, 2, 256])

    with golden.virtual_gpu(target) as gpu:
        d = torch.empty(128, 128, device="cuda")
        operands = factor(a), factor(b), tiled(a_scale), tiled(b_scale), describe(d, [128, 128])
        kernel = scaled[(1,)](*operands, k, a_format, block, target == "B200", num_stages=2)
        d = d.cpu().numpy()
    assert_same_bits(d, emu.gemm(op, a, b.T, a_scale=a_scale, b_scale=b_scale.T))
    assert opcode in kernel.asm["ptx"] and not gpu.runs[0].warnings


def test_attention_is_near_float64():
    q, k, v = (np.random.default_rng(rows).standard_normal((rows, 32)).astype(np.float16) for rows in (64, 96, 97))
    with golden.virtual_gpu("B200") as gpu:
        out = torch.empty(64, 32, device="cuda")
        keys, values = (describe(on_gpu(each), [32, 32]) for each in (k, v))
        attention[(1,)](describe(on_gpu(q), [64, 32]), keys, values, describe(out, [64, 32]), 96)
        out = out.cpu().numpy()
    p = np.exp(q.astype(float) @ k.astype(float).T / 8)
    np.testing.assert_allclose(out, p / p.sum(axis=1, keepdims=True) @ v[:96], atol=5e-4)  # p is rounded to f16
    assert not gpu.runs[0].warnings


def test_rows_of_bytes_are_gathered_through_a_map_that_the_kernel_builds():
    x = np.random.default_rng(2).integers(1, 256, (16, 64), np.uint8)
    sources, places = np.int32([[3, 15, 16, 0, 3, 9, 8, 1], [7, 0, 5, 2, 1, 6, 4, 3]])

    def shuffled():
        triton.set_allocator(lambda size, align, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
        y = torch.empty(8, 32, dtype=torch.uint8, device="cuda")
        shuffle_rows[(1,)](on_gpu(x), describe(y, [1, 32]), on_gpu(sources), on_gpu(places))
        return y.cpu().numpy()

    with golden.virtual_gpu("B200"):
        y = contextvars.copy_context().run(shuffled)  # so that the allocator is forgotten
    assert_same_bits(y[places], np.pad(x, ((0, 1), (0, 0)))[sources, 32:])
