"""What programs do with "cuda", on a virtual GPU."""

import copy
import io
import threading

import numpy as np
import pytest

import emu
import golden

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
F = torch.nn.functional
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint

ON_THE_GPU = {
    "factory": lambda: torch.zeros(4, device="cuda"),
    "index": lambda: torch.arange(4, device=0),
    "device of an index": lambda: torch.ones(4, device=torch.device(0)),
    "literal": lambda: torch.tensor([1.0, 2], device="cuda:0"),
    "array": lambda: torch.as_tensor(np.ones(4), device=torch.device("cuda")),
    "cuda": lambda: torch.ones(4).cuda(),
    "to": lambda: torch.ones(4).to("cuda", torch.half, non_blocking=True),
    "to keywords": lambda: torch.ones(4).to(device=0, dtype=torch.half),
    "to a tensor's": lambda: torch.ones(4).to(torch.ones(1, device="cuda")),
    "type_as": lambda: torch.ones(4).type_as(torch.ones(1, device="cuda")),
    "legacy type": lambda: torch.ones(4).type("torch.cuda.HalfTensor"),
    "like": lambda: torch.empty_like(torch.ones(4, device="cuda")),
    "like, moved": lambda: torch.ones_like(torch.ones(4), device="cuda"),
    "recurrent": lambda: torch.nn.LSTM(4, 4).cuda()(torch.ones(3, 1, 4, device="cuda"))[0],
    "new": lambda: torch.ones(4, device="cuda").new_tensor([1]),
    "view": lambda: torch.ones(4, 4, device="cuda").T[1:].view(torch.int32),
    "operators": lambda: torch.cat([torch.ones(4, device="cuda").half() * 2] * 2).sort().indices,
    "copied into": lambda: torch.empty(4, device="cuda").copy_(torch.ones(4)),
    "made into": lambda: torch.arange(4.0, out=torch.empty(4, device="cuda")),
    "deepcopy": lambda: copy.deepcopy(torch.ones(4, device="cuda")),
    "pinned": lambda: torch.ones(4, pin_memory=True).pin_memory().cuda(non_blocking=True),
    "module": lambda: torch.nn.LayerNorm(4).cuda().weight,
    "module to": lambda: copy.deepcopy(torch.nn.LayerNorm(4).to("cuda", torch.half)).bias,
    "module made there": lambda: torch.nn.Linear(4, 4, device="cuda").weight,
    "generator": lambda: torch.rand(4, device="cuda", generator=torch.Generator(device="cuda").manual_seed(1)),
    "Triton's device": lambda: torch.ones(4, device=triton.runtime.driver.active.get_active_torch_device()),
}
ON_THE_HOST = {
    "factory": lambda: torch.zeros(4) + 1,
    "cpu": lambda: torch.ones(4, device="cuda").cpu(),
    "to": lambda: torch.ones(4, device="cuda").to("cpu", torch.half),
    "like": lambda: torch.ones_like(torch.ones(4, device="cuda"), device="cpu"),
    "copied into": lambda: torch.empty(4).copy_(torch.ones(4, device="cuda")),
    "module": lambda: torch.nn.LayerNorm(4).cuda().cpu().weight,
}


@pytest.mark.parametrize("make", ON_THE_GPU.values(), ids=ON_THE_GPU)
def test_a_tensor_says_that_it_is_on_the_gpu(gpu, make):
    x = make()
    assert (x.device, x.is_cuda, x.is_cpu, x.get_device()) == (torch.device("cuda:0"), True, False, 0)


@pytest.mark.parametrize("make", ON_THE_HOST.values(), ids=ON_THE_HOST)
def test_a_tensor_says_that_it_is_on_the_host(gpu, make):
    x = make()
    assert (x.device.type, x.is_cuda) == ("cpu", False)


def test_only_a_move_between_devices_copies(gpu):
    host = torch.zeros(4)
    there = host.cuda()
    back = there.cpu()
    there += 1
    assert host.tolist() == back.tolist() == [0] * 4
    assert there.cuda() is there and there.to("cuda") is there and host.cpu() is host
    assert torch.ones(4, device="cuda").to("meta").is_meta


def test_the_default_device_holds_until_the_end_of_the_block():
    with golden.virtual_gpu("H100"):
        with torch.device("cuda"):
            assert torch.ones(1).is_cuda and not torch.ones(1, device="cpu").is_cuda
        assert not torch.ones(1).is_cuda
        torch.set_default_device("cuda")
        assert torch.nn.Linear(2, 2).weight.is_cuda and torch.get_default_device() == torch.device("cuda:0")
    assert torch.ones(1).device.type == "cpu"


def test_a_second_device_is_refused(gpu):
    with pytest.raises(emu.Error, match="one device, cuda:0, so there is no cuda:1"):
        torch.ones(1, device="cuda:1")


def test_a_checkpoint_loads_onto_the_gpu(gpu):
    torch.save({"w": torch.arange(4.0, device="cuda")}, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location="cuda")["w"]
    assert loaded.is_cuda and loaded.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("target", "name", "capability", "units", "lanes"),
    [
        ("h200", "H200", (9, 0), 132, 32),
        ("sm_120", "5090", (12, 0), 170, 32),
        ("MI300X", "MI300X", (9, 4), 304, 64),
        ("mi210", "MI210", (9, 0), 104, 64),
        ("gfx1201", "9070", (12, 0), 32, 32),
    ],
)
def test_queries_describe_the_target(target, name, capability, units, lanes):
    with golden.virtual_gpu(target):
        properties = torch.cuda.get_device_properties(torch.cuda.current_device())
        assert torch.cuda.is_available() and torch.cuda.device_count() == 1
        assert name in torch.cuda.get_device_name(0) and torch.cuda.get_device_capability() == capability
        assert (properties.multi_processor_count, properties.warp_size) == (units, lanes)
        is_amd = triton.runtime.driver.active.get_current_target().backend == "hip"
        assert (torch.version.hip is not None) == (torch.version.cuda is None) == is_amd == ("AMD" in properties.name)


def test_streams_and_events_order_nothing_and_graphs_are_refused(gpu):
    start, end, stream = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True), torch.cuda.Stream()
    start.record()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.device(0), torch.cuda.stream(stream), torch.cuda.nvtx.range("step"):
        torch.ones(4, device="cuda").record_stream(stream)
    end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0 and "say nothing of a GPU" in str(gpu)
    with pytest.raises(emu.Error, match="does not have CUDA graphs"):
        torch.cuda.CUDAGraph()


def test_seeds_and_states_repeat_random_numbers(gpu):
    torch.cuda.manual_seed(3)
    state, first = torch.cuda.get_rng_state(), torch.randn(4, device="cuda")
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.randn(4, device="cuda"), first)
    assert isinstance(torch.default_generator, torch.Generator) and torch.Generator("cuda").device.type == "cuda"
    assert "randn" in str(gpu)


def test_backward_functions_see_the_gpu_and_gradients_move_back(gpu):
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x, 3 * x

        @staticmethod
        def backward(ctx, used, unused):
            assert used.is_cuda and unused.is_cuda
            return used * torch.full((4,), 2.0, device="cuda")

    host, there = torch.ones(4, requires_grad=True), torch.ones(4, device="cuda", requires_grad=True)
    Doubled.apply(host.cuda() + there)[0].cpu().sum().cuda().backward()
    assert host.grad.tolist() == there.grad.tolist() == [2] * 4
    assert there.grad.is_cuda and not host.grad.is_cuda


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_gradient(gpu, reentrant):
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Dropout(), torch.nn.GELU()).cuda()
    x, gradients = torch.randn(4, 16, device="cuda", requires_grad=True), []
    for forward in (model, lambda x: checkpoint(model, x, use_reentrant=reentrant)):
        torch.manual_seed(0)
        x.grad = None
        forward(x).sum().backward()
        gradients.append(x.grad)
    assert gradients[1].is_cuda and torch.equal(*gradients)


def test_attention_by_a_gpus_library_is_computed_the_plain_way(gpu):
    q = torch.ones(1, 1, 4, 8, device="cuda")
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        assert torch.equal(F.scaled_dot_product_attention(q, q, q), q)


def test_the_profiler_times_the_processor(gpu, capfd):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.ones(4, device="cuda").sum()
    assert "aten::sum" in profile.key_averages().table() and "Failed" not in capfd.readouterr().err


def test_custom_operators_for_cuda_run_and_see_the_gpu(gpu):
    with torch.library._scoped_library("wavemu_test", "DEF") as library:
        library.define("shifted(Tensor x) -> Tensor")
        library.impl("shifted", lambda x: x + torch.ones(2, device=x.device) * x.is_cuda, "CUDA")
        shifted = torch.ops.wavemu_test.shifted(torch.ones(2, device="cuda"))
    assert shifted.is_cuda and shifted.tolist() == [2, 2]


def test_a_thread_sees_the_gpu(gpu):
    seen = []
    thread = threading.Thread(target=lambda: seen.append((torch.ones(1, device="cuda") + 1).is_cuda))
    thread.start()
    thread.join()
    assert seen == [True]


def test_a_training_step_under_autocast(gpu):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.LayerNorm(16)).cuda()
    x, scaler, losses = torch.randn(8, 16, device="cuda"), torch.amp.GradScaler("cuda", init_scale=4), []
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    for _ in range(3):
        with torch.autocast("cuda"):
            assert (model[0](x).dtype, model(x).dtype) == (torch.float16, torch.float32)
            assert (x.cpu() @ x.cpu().T).dtype == torch.float32
            loss = F.mse_loss(model(x), x)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    assert losses == sorted(losses, reverse=True) and losses[0] > losses[-1]


def halves(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).half()


def same_bits(tensor, array):
    return torch.equal(tensor.detach().cpu(), emu.to_torch(array))


def test_products_are_the_matrix_units(gpu):
    op, a, b, bias = emu.instruction("H100", inputs="f16"), halves(48, 512), halves(512, 40), halves(40)
    plain = emu.gemm(op, a, b, epilogue=emu.Epilogue(output="f16"))
    biased = emu.gemm(op, a, b, epilogue=emu.Epilogue(bias=bias, output="f16"))
    assert not same_bits(a @ b, plain), "a product on the host is left to PyTorch"
    assert gpu.caveats == ()
    a, b, bias = a.cuda(), b.cuda(), bias.cuda()
    assert same_bits(a @ b, plain) and same_bits(torch.mm(a, b, out=a.new_empty(0)), plain)
    assert same_bits(torch.bmm(a[None], b[None])[0], plain) and same_bits(torch.einsum("mk,kn", a, b), plain)
    assert same_bits(F.linear(a, b.T, bias), biased) and same_bits(bias.repeat(48, 1).addmm_(a, b), biased)
    with torch.inference_mode():
        assert same_bits(F.linear(a[None], b.T, bias)[0], biased)
    assert gpu.caveats == (
        "PyTorch's products used the matrix unit in ascending k, but a GPU's library may add in another order.",
    )


def test_gemm_fills_a_tensor_of_the_virtual_gpu_on_the_processor(gpu):
    op, a, b = emu.instruction("H100", inputs="f16"), halves(16, 32), halves(32, 8)
    out = emu.gemm(op, a.cuda(), b.cuda(), out=torch.empty(16, 8, device="cuda"))
    assert out.is_cuda and same_bits(out, emu.gemm(op, a, b))


def test_the_products_of_a_backward_pass_are_too(gpu):
    a, b, grad = halves(16, 16).cuda().requires_grad_(), halves(16, 512).cuda(), halves(16, 512).cuda()
    (a @ b).backward(grad)
    op = emu.instruction("H100", inputs="f16")
    assert same_bits(a.grad, emu.gemm(op, grad, b.T, epilogue=emu.Epilogue(output="f16")))


def test_scaled_and_integer_products(gpu):
    a, b = halves(32, 256).to(torch.float8_e4m3fn).cuda(), halves(16, 256).to(torch.float8_e4m3fn).cuda().T
    op, half = emu.instruction("H100", inputs="e4m3"), torch.tensor(0.5, device="cuda")
    for is_fast, schedule in ((True, emu.Schedule()), (False, emu.Schedule(promote_every=128))):
        product = torch._scaled_mm(a, b, half, half, out_dtype=torch.float32, use_fast_accum=is_fast)
        assert same_bits(product, emu.gemm(op, a, b, schedule=schedule) / 4)
    whole = torch.arange(32 * 32, device="cuda").view(32, 32).to(torch.int8)
    assert torch.equal(torch._int_mm(whole, whole).cpu(), whole.cpu().int() @ whole.cpu().int())


def test_other_operators_are_a_caveat_unless_they_only_move_values(gpu):
    x = torch.ones(4, 4).cuda()
    torch.cat([x.T.contiguous(), x]).half()[torch.arange(2, device="cuda") + 1].cpu()
    assert gpu.caveats == ()
    x.softmax(0), x @ x
    assert gpu.to_json()["caveats"] == [
        {
            "message": "PyTorch computed these operators on the processor, so their bits are not the GPU's.",
            "sources": ["softmax", "mm"],
        }
    ]


def test_layer_norm_sums_its_gradients_in_f32_as_a_gpu_does(gpu):
    x, grad, bias = halves(4096, 8).cuda(), halves(4096, 8).cuda(), halves(8).cuda().requires_grad_()
    y = F.layer_norm(x, [8], bias.detach(), bias)
    y.backward(grad)
    assert y.dtype == torch.float16 and torch.equal(bias.grad, grad.double().sum(0).half())


def test_a_product_that_pytorch_refuses_is_still_refused(gpu):
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        halves(4, 4).cuda() @ halves(8, 4).cuda()


def test_torch_compile_runs_inductors_kernels_forward_and_backward(gpu):
    def gated(x, w):
        return F.silu(x @ w).softmax(-1)

    x, w = halves(16, 16).cuda().requires_grad_(), halves(16, 32).cuda()
    y = torch.compile(gated)(x, w)
    forward = len(gpu.runs)
    (grad,) = torch.autograd.grad(y, x, w)
    assert 0 < forward < len(gpu.runs) and y.is_cuda and grad.is_cuda and gpu.to_json()["notes"] == []
    assert any("matrix unit" in caveat for caveat in gpu.caveats)
    torch.testing.assert_close(y, gated(x, w), atol=2e-3, rtol=1e-2)
    torch.testing.assert_close(grad, torch.autograd.grad(gated(x, w), x, w)[0], atol=2e-2, rtol=2e-2)


def test_a_function_that_cannot_be_compiled_runs_as_it_is(gpu):
    @torch.compile
    def insistent(x):
        assert x.is_cuda
        return x + torch.ones(2, device="cuda")

    assert insistent(torch.ones(2, device="cuda")).tolist() == [2, 2]
    assert "could not compile insistent here, so it ran uncompiled" in str(gpu)
