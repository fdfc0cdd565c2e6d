"""A two-layer bf16 decoder in Triton, which prints a digest of its output. It knows nothing of wavemu.

    python examples/triton_transformer.py                  on a GPU
    wavemu run H100 examples/triton_transformer.py         anywhere, with the same digest for the same Triton

Every rounding happens in a Triton kernel. PyTorch only moves data, and the inputs come from integer arithmetic.
"""

import hashlib

import numpy as np
import torch
import triton
import triton.language as tl

TOKENS, WIDTH, HEADS, HIDDEN, VOCABULARY, LAYERS = 128, 128, 2, 256, 512, 2
HEAD = WIDTH // HEADS


@triton.jit
def rms_norm_kernel(x, weight, out, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    row = tl.load(x + tl.program_id(0) * WIDTH + columns).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / WIDTH + 1e-6)
    tl.store(out + tl.program_id(0) * WIDTH + columns, row * scale * tl.load(weight + columns))


@triton.jit
def matmul_kernel(a, b, residual, out, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, DEPTH):
        steps = start + tl.arange(0, DEPTH)
        total = tl.dot(tl.load(a + rows * k + steps[None, :]), tl.load(b + steps[:, None] * n + columns), total)
    if residual is not None:
        total += tl.load(residual + rows * n + columns)
    tl.store(out + rows * n + columns, total)


@triton.jit
def rotary_kernel(x, WIDTH: tl.constexpr, HEAD: tl.constexpr):
    token, pairs = tl.program_id(0), tl.arange(0, HEAD // 2)
    angle = token * tl.exp2(pairs * (-2 * 13.287712 / HEAD))  # log2(10,000)
    first = x + token * WIDTH + tl.program_id(1) * HEAD + pairs
    real, imaginary = tl.load(first).to(tl.float32), tl.load(first + HEAD // 2).to(tl.float32)
    tl.store(first, real * tl.cos(angle) - imaginary * tl.sin(angle))
    tl.store(first + HEAD // 2, real * tl.sin(angle) + imaginary * tl.cos(angle))


@triton.jit
def attention_kernel(q, k, v, out, tokens, width, HEAD: tl.constexpr, TILE: tl.constexpr, CAUSAL: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * HEAD + tl.arange(0, HEAD)[None, :]
    query = tl.load(q + rows[:, None] * width + columns)
    highest = tl.full((TILE,), -float("inf"), tl.float32)
    weight = tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, HEAD), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE if CAUSAL else tokens, TILE):
        others = start + tl.arange(0, TILE)
        scores = tl.dot(query, tl.load(k + others[:, None] * width + columns).T) * (1.442695 * HEAD**-0.5)
        if CAUSAL:
            scores = tl.where(others[None, :] <= rows[:, None], scores, -float("inf"))
        new_highest = tl.maximum(highest, tl.max(scores, 1))
        shares, decay = tl.exp2(scores - new_highest[:, None]), tl.exp2(highest - new_highest)
        values = tl.load(v + others[:, None] * width + columns)
        total = tl.dot(shares.to(values.dtype), values, total * decay[:, None])
        weight, highest = weight * decay + tl.sum(shares, 1), new_highest
    tl.store(out + rows[:, None] * width + columns, total / weight[:, None])


@triton.jit
def swiglu_kernel(gate, up, out, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(gate + offsets).to(tl.float32)
    tl.store(out + offsets, x * tl.sigmoid(x) * tl.load(up + offsets))


@triton.jit
def softmax_kernel(x, out, WIDTH: tl.constexpr):
    offsets = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + offsets).to(tl.float32)
    shares = tl.exp(row - tl.max(row))
    tl.store(out + offsets, shares / tl.sum(shares))


def rms_norm(x, weight):
    out = torch.empty_like(x)
    rms_norm_kernel[(len(x),)](x, weight, out, x.shape[1])
    return out


def matmul(a, b, residual=None, tile=64, depth=32):
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty((m, n))
    matmul_kernel[(m // tile, n // tile)](a, b, residual, out, n, k, tile, depth)
    return out


def rotary(x):
    rotary_kernel[(len(x), HEADS)](x, WIDTH, HEAD, num_warps=1)
    return x


def attention(q, k, v, causal=True, tile=64):
    out, (tokens, width) = torch.empty_like(q), q.shape
    attention_kernel[(tokens // tile, width // HEAD)](q, k, v, out, tokens, width, HEAD, tile, causal)
    return out


def swiglu(gate, up, block=1024):
    out = torch.empty_like(gate)
    swiglu_kernel[(gate.numel() // block,)](gate, up, out, block)
    return out


def softmax(x):
    out = torch.empty_like(x, dtype=torch.float32)
    softmax_kernel[(len(x),)](x, out, x.shape[1])
    return out


def decode():
    """The probabilities of each position's next token."""
    bits = np.random.PCG64(0)  # whose raw stream NumPy promises never to change

    def weights(*shape, scale=2**-10):
        whole = (bits.random_raw(shape) % 255).astype(np.float32) - 127  # bf16 holds these exactly
        return torch.from_numpy(whole * scale).to("cuda", torch.bfloat16)

    tokens = torch.from_numpy((bits.random_raw(TOKENS) % VOCABULARY).astype(np.int64)).cuda()
    x = weights(VOCABULARY, WIDTH, scale=2**-6)[tokens]
    for _ in range(LAYERS):
        h = rms_norm(x, weights(WIDTH, scale=2**-6))
        q, k, v = (matmul(h, weights(WIDTH, WIDTH)) for _ in "qkv")
        x = matmul(attention(rotary(q), rotary(k), v), weights(WIDTH, WIDTH), residual=x)
        h = rms_norm(x, weights(WIDTH, scale=2**-6))
        h = swiglu(matmul(h, weights(WIDTH, HIDDEN)), matmul(h, weights(WIDTH, HIDDEN)))
        x = matmul(h, weights(HIDDEN, WIDTH), residual=x)
    return softmax(matmul(rms_norm(x, weights(WIDTH, scale=2**-6)), weights(WIDTH, VOCABULARY)))


def digest(tensor):
    return hashlib.sha256(tensor.cpu().numpy().tobytes()).hexdigest()[:16]


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}: {digest(decode())}")
