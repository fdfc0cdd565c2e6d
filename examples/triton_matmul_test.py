"""Testing a Triton kernel bit for bit, with no tolerance to choose: pytest examples/triton_matmul_test.py

It needs PyTorch, Triton and a GPU that wavemu has a model of, and skips without them.
"""

import pytest

import emu
import golden

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("PyTorch sees no GPU", allow_module_level=True)
triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def matmul_kernel(a, b, d, M, N, K, BLOCK: tl.constexpr, DROP_TAIL: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for step in range(K // BLOCK if DROP_TAIL else tl.cdiv(K, BLOCK)):
        ks = step * BLOCK + tl.arange(0, BLOCK)
        a_tile = tl.load(a + rows * K + ks[None, :], (rows < M) & (ks[None, :] < K), 0.0)
        b_tile = tl.load(b + ks[:, None] * N + columns, (ks[:, None] < K) & (columns < N), 0.0)
        total = tl.dot(a_tile, b_tile, total)
    tl.store(d + rows * N + columns, total.to(d.dtype.element_ty), (rows < M) & (columns < N))


def matmul(a, b, *, block=64, output=torch.float32, drop_tail=False):
    (m, k), n = a.shape, b.shape[1]
    d = torch.empty(m, n, dtype=output, device=a.device)
    matmul_kernel[triton.cdiv(m, block), triton.cdiv(n, block)](a, b, d, m, n, k, block, drop_tail)
    return d


def operands(dtype, m, n, k):
    torch.manual_seed(0)
    return torch.randn(m, k, device="cuda").to(dtype), torch.randn(k, n, device="cuda").to(dtype)


def instruction(dtype):
    """This GPU's usual instruction for these inputs."""
    gpu = torch.cuda.get_device_properties()
    try:
        return emu.instruction(gpu.gcnArchName if torch.version.hip else f"sm_{gpu.major}{gpu.minor}", inputs=dtype)
    except emu.Error as refusal:
        pytest.skip(str(refusal))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn], ids=str)
@pytest.mark.parametrize("block", [32, 64])
@pytest.mark.parametrize("shape", [(128, 128, 512), (100, 75, 333)], ids=str)
def test_every_bit_is_right(dtype, block, shape):
    """With no schedule given, any honest order of summation passes. Small fp8 tiles need that: they run as f16."""
    op = instruction(dtype)
    a, b = operands(dtype, *shape)
    golden.assert_matches(op, a, b, matmul(a, b, block=block))


def test_the_order_of_summation_stays_as_it_is():
    """Giving a schedule pins the order, so a compiler upgrade that changes a bit fails here."""
    op = instruction(torch.float16)
    a, b = operands(torch.float16, 128, 128, 512)
    d = matmul(a, b, output=torch.float16)
    golden.assert_matches(op, a, b, d, schedule=emu.Schedule(), epilogue=emu.Epilogue(output="f16"))


def test_a_bug_is_named():
    op = instruction(torch.float16)
    a, b = operands(torch.float16, 128, 128, 520)
    report = golden.check(op, a, b, matmul(a, b, drop_tail=True))
    assert not report.ok
    assert "missing-k" in [cause.kind for cause in report.causes], report
