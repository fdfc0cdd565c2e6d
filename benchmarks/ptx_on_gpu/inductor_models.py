"""Small pieces of real models. Each gives a function, its inputs, and perhaps settings for Inductor."""

import torch
from torch.nn import functional
from torch.nn.attention.flex_attention import flex_attention

DEVICE = "cuda"
SETTINGS = {
    "use_static_cuda_launcher": False,  # so that launches go through Triton, where they are recorded
    "compile_threads": 1,
    "fx_graph_cache": False,
    "triton.autotune_pointwise": False,
}
TEMPLATES = {
    "max_autotune_gemm": True,
    "max_autotune_gemm_backends": "TRITON",
    "max_autotune_conv_backends": "TRITON",
    "test_configs.max_mm_configs": 1,
}
F16, BF16, F64 = torch.float16, torch.bfloat16, torch.float64
MODELS = []


def model(function):
    MODELS.append(function)
    return function


def normal(*shape, dtype=torch.float32, grad=False):
    return torch.randn(*shape, device=DEVICE).to(dtype).requires_grad_(grad)


def whole(limit, *shape, dtype=torch.int64):
    return torch.randint(limit, shape, device=DEVICE, dtype=dtype)


@model
def flex_causal():
    def attend(q, k, v):
        return flex_attention(q, k, v, lambda score, b, h, row, column: torch.where(row >= column, score, -1e4))

    return attend, [normal(1, 1, 128, 32, dtype=F16) for _ in range(3)]


@model
def linear_gelu():
    inputs = [normal(*shape, dtype=BF16) for shape in ((64, 96), (48, 96), (48,))]
    return lambda x, w, b: functional.gelu(functional.linear(x, w, b)), inputs, TEMPLATES


@model
def batched_product():
    return lambda a, b: torch.bmm(a, b).relu(), [normal(2, 33, 40, dtype=F16), normal(2, 40, 24, dtype=F16)], TEMPLATES


@model
def integer_product():
    return torch._int_mm, [whole(127, 32, 64, dtype=torch.int8), -whole(127, 64, 32, dtype=torch.int8)], TEMPLATES


@model
def convolution():
    inputs = [normal(1, 16, 8, 8, dtype=F16), normal(16, 16, 3, 3, dtype=F16)]
    return lambda x, w: functional.conv2d(x, w, padding=1), inputs, TEMPLATES


@model
def layer_norm():
    inputs = [normal(*shape, grad=True) for shape in ((6, 200), (200,), (200,))]
    return lambda x, w, b: functional.layer_norm(x, (200,), w, b), inputs


@model
def rms_norm():
    def norm(x, residual, w):
        total = (x + residual).float()
        return (total * torch.rsqrt(total.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * w

    return norm, [normal(*shape, dtype=BF16, grad=True) for shape in ((4, 384), (4, 384), (384,))]


@model
def batch_norm():
    def norm(x, mean, variance):
        return functional.batch_norm(x, mean, variance, training=True).relu()

    return norm, [normal(4, 6, 7, 7, grad=True), normal(6), normal(6).abs()]


@model
def group_norm():
    return lambda x: functional.silu(functional.group_norm(x, 2)), [normal(1, 8, 24, 24, dtype=F16)]


@model
def softmax():
    return lambda x: torch.softmax(x * 0.125, -1), [normal(8, 100, dtype=F16, grad=True)]


@model
def long_softmax():
    return lambda x: torch.softmax(x, -1), [normal(2, 5000, dtype=BF16)]


@model
def cross_entropy():
    return functional.cross_entropy, [normal(8, 300, grad=True), whole(300, 8)]


@model
def swiglu():
    return lambda a, b: functional.silu(a) * b, [normal(1000, dtype=BF16, grad=True) for _ in range(2)]


@model
def gelu():
    return lambda x: functional.gelu(x) + functional.gelu(x * 3, approximate="tanh"), [normal(777, grad=True)]


@model
def rotary():
    def turn(x, angle):
        return x * angle.cos() + torch.cat((-x[..., 16:], x[..., :16]), -1) * angle.sin()

    return turn, [normal(2, 9, 32, dtype=F16), normal(9, 32) * 1000]


@model
def adam():
    def step(weight, gradient, mean, square):
        mean.lerp_(gradient, 0.1)
        square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
        weight.mul_(0.9999).addcdiv_(mean / 0.271, (square / 0.003).sqrt() + 1e-8, value=-0.001)

    return step, [normal(500), normal(500), normal(500), normal(500).abs()]


@model
def dropout():
    return lambda x: functional.dropout(x, 0.3) + torch.randn_like(x), [normal(600)]


@model
def embedding():
    return lambda ids, table: functional.embedding(ids, table) * 8, [whole(20, 3, 7), normal(20, 24, grad=True)]


@model
def running_sums():
    return lambda x, n: (x.cumsum(1), n.cumsum(0), x.logcumsumexp(1)), [normal(3, 300), whole(1000, 200)]


@model
def sorting():
    return lambda x: torch.sort(x, dim=-1, stable=True), [normal(4, 50, dtype=F16)]


@model
def extremes():
    return lambda x: (x.argmax(1), x.amin(0), (x > 2).any()), [normal(20, 70)]


@model
def variance():
    return lambda x: torch.var_mean(x, 1), [normal(2, 3000)]


@model
def pooling():
    return lambda x: functional.max_pool2d(x, 3, 2, 1) + functional.avg_pool2d(x, 2), [normal(1, 3, 12, 12, grad=True)]


@model
def upsampling():
    return lambda x: functional.interpolate(x, scale_factor=1.7, mode="bilinear"), [normal(1, 2, 9, 9)]


@model
def transposition():
    return lambda x, y: (x.t() + y).contiguous(), [normal(40, 72, dtype=F16), normal(72, 40, dtype=F16)]


@model
def fp8_scaling():
    def quantise(x):
        scale = x.abs().amax(1, keepdim=True).float() / 448
        return (x / scale).to(torch.float8_e4m3fn), (x * 9).to(torch.float8_e5m2), scale

    return quantise, [normal(6, 128, dtype=BF16)]


@model
def int8_scaling():
    def quantise(x, packed):
        return (x / 0.02).round().clamp(-128, 127).to(torch.int8), ((packed >> 4) - 8).to(BF16) * x.to(BF16)

    return quantise, [normal(512), whole(256, 512, dtype=torch.uint8)]


@model
def integer_division():
    return lambda a, b: (a // b, a % b, a // 7, a.float() / b), [whole(1 << 40, 300) - (1 << 39), whole(999, 300) + 1]


@model
def doubles():
    return lambda x, y: (x.exp() / y + (x * x + 1).log().sqrt()).sum(1), [normal(4, 60, dtype=F64) for _ in range(2)]


@model
def special_functions():
    def mix(x, y):
        return torch.atan2(x, y), x.abs().pow(y), x.expm1() * y.abs().log1p(), torch.lgamma(x), torch.fmod(x, y)

    return mix, [normal(256), normal(256)]


@model
def losses():
    def loss(x, y):
        logistic = functional.binary_cross_entropy_with_logits(x, y.sigmoid())
        return logistic + functional.huber_loss(x, y) + functional.cosine_similarity(x, y).mean()

    return loss, [normal(8, 33), normal(8, 33)]


@model
def scattering():
    def scatter(x, index, bounds):
        return torch.zeros(9, 16, device=DEVICE).index_add(0, index, x), torch.bucketize(x, bounds)

    return scatter, [normal(30, 16), whole(9, 30), normal(11).sort().values]


@model
def lstm_cell():
    def cell(gates, state):
        entry, forget, candidate, output = gates.chunk(4, 1)
        state = forget.sigmoid() * state + entry.sigmoid() * candidate.tanh()
        return output.sigmoid() * state.tanh(), state

    return cell, [normal(5, 128), normal(5, 32)]


@model
def activations():
    def mix(x):
        return functional.mish(x) + functional.hardswish(x) * functional.elu(x) - functional.leaky_relu(x) / 3

    return mix, [normal(900, dtype=F16)]
