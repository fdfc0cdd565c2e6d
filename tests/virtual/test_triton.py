"""Triton's kernels on a virtual GPU."""

import os
import runpy
import sys
import threading
import warnings
from pathlib import Path

import pytest

import emu
import golden
from emu.machine.launching import scheduler
from emu.workgroup import KernelError
from golden.virtual import progress

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language
TensorDescriptor = pytest.importorskip("triton.tools.tensor_descriptor").TensorDescriptor

TRANSFORMER = Path(__file__).parents[2] / "examples" / "triton_transformer.py"
# docs/running/virtual-gpu.md says how each ran on an H100.
RECORDED_DIGESTS = {"3.6": "24214fa861b4f6cc", "3.7": "24214fa861b4f6cc", "3.9": "860adf8e7b050c2d"}
VENDORS = ["H100", "MI300X"]


@triton.jit
def increment(x_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + offsets, tl.load(x_ptr + offsets, mask=offsets < n) + 1, mask=offsets < n)


@triton.jit
def product(a, b, d, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    tl.store(d + offsets, tl.dot(tl.load(a + offsets), tl.load(b + offsets)))


def test_the_transformer_has_the_digest_that_a_real_gpu_gave(gpu):
    version = ".".join(triton.__version__.split(".")[:2])
    if version not in RECORDED_DIGESTS:
        pytest.skip(f"no GPU has run Triton {version}'s kernels for it")
    model = runpy.run_path(str(TRANSFORMER))
    with warnings.catch_warnings(action="ignore"):  # Triton 3.6 leaves out a fence
        assert model["digest"](model["decode"]()) == RECORDED_DIGESTS[version]
    assert gpu.caveats == () and {run.evidence for run in gpu.runs} == {"recorded"}


def test_one_function_gives_each_targets_bits_in_turn():
    a, b = torch.randn(2, 64, 64, generator=torch.Generator().manual_seed(0)).half()
    results = set()
    for target in ["H100", "MI300X", "A100", "H100"]:
        with golden.virtual_gpu(target) as gpu:
            d = torch.empty(64, 64, device="cuda")
            product[(1,)](a.cuda(), b.cuda(), d, 64)
        golden.assert_matches(emu.instruction(target, inputs="f16"), a, b, d)
        assert [(run.kernel, run.target) for run in gpu.runs] == [("product", gpu.target)]
        results.add(d.numpy().tobytes())
    assert len(results) == 3


@pytest.mark.parametrize("target", VENDORS)
def test_an_overrun_is_raised_at_the_launch_with_its_line_and_argument(target):
    with golden.virtual_gpu(target) as gpu, pytest.raises(KernelError) as error:
        increment[(1,)](torch.zeros(100, device="cuda"), 101, 128)
    assert error.value.kinds == {"out-of-bounds"} and error.value.faults[0].memory == "x_ptr"
    assert "tl.store(x_ptr + offsets, tl.load(" in str(error.value) and "test_triton.py:" in str(error.value)
    assert gpu.runs == [] and "fault: out-of-bounds of x_ptr at test_triton.py:" in str(gpu)


@triton.jit
def strays_on_one_line(x_ptr):
    offsets = tl.arange(0, 512)
    values = tl.load(x_ptr + offsets, mask=offsets < 516, other=1.0)  # this one
    tl.store(x_ptr, tl.sum(values))


@pytest.mark.parametrize("target", VENDORS)
def test_a_load_of_several_instructions_is_reported_at_its_own_line(target):
    with golden.virtual_gpu(target), pytest.raises(KernelError, match="# this one"):
        strays_on_one_line[(1,)](torch.zeros(256, device="cuda"))


@triton.jit
def racing(x_ptr):
    tl.store(x_ptr, tl.program_id(0))


def test_a_race_can_be_ignored_or_not_looked_for():
    with golden.virtual_gpu("H100"), pytest.raises(KernelError) as error:
        racing[(2,)](torch.zeros(1, device="cuda"))
    for settings, caveat in (({"ignore": error.value.kinds}, "was ignored"), ({"check": False}, "checks were off")):
        with golden.virtual_gpu("H100", **settings) as gpu:
            racing[(2,)](torch.zeros(1, device="cuda"))
        assert caveat in gpu.runs[0].caveats[0] and gpu.caveats == gpu.runs[0].caveats


@triton.jit
def sum_of_squares(x, out):
    values = tl.load(x + tl.arange(0, 128))
    tl.store(out, tl.sum(values * values))


def test_lanes_that_round_a_reduction_differently_are_no_fault(gpu):
    x, out = torch.randn(128, generator=torch.Generator().manual_seed(0)).cuda(), torch.empty(1, device="cuda")
    with warnings.catch_warnings(action="ignore"):
        for row in (x, x * 1.1, x * 1.2):
            sum_of_squares[(1,)](row, out)
            torch.testing.assert_close(out[0], row.square().sum())
    if triton.__version__.startswith("3.9"):  # before it, only one lane stores
        assert any("a GPU may keep any" in caveat for caveat in gpu.caveats)


@triton.jit
def doubled_in_place(x):
    tl.store(x + tl.program_id(0), 2 * tl.load(x + tl.program_id(0)))


def test_a_warning_is_given_once_and_counted_every_time(gpu):
    with warnings.catch_warnings(record=True, action="always") as given:
        for _ in range(3):
            doubled_in_place[(1,)](torch.ones(1, device="cuda"))
    assert [str(each.message).startswith("doubled_in_place: race") for each in given] == [True]
    assert "in 3 launches" in str(gpu)


@triton.jit
def first_sets_a_flag(flag, out):
    is_first = tl.load(flag) == 0
    if is_first:
        tl.atomic_xchg(flag, 1, sem="relaxed")
    tl.store(out + tl.arange(0, 256), is_first)


@pytest.mark.parametrize("target", VENDORS)
def test_every_wave_loads_a_flag_before_one_of_them_sets_it(target):
    with golden.virtual_gpu(target), warnings.catch_warnings(action="ignore"):
        flag, out = torch.zeros(1, dtype=torch.int32, device="cuda"), torch.zeros(256, device="cuda")
        first_sets_a_flag[(1,)](flag, out)
    assert flag.all() and out.all()


def test_a_long_launch_shows_a_progress_bar_on_a_terminal(gpu, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(scheduler, "POLL_SECONDS", 0)
    increment[(2000,)](torch.zeros(2000 * 128, device="cuda"), 2000 * 128, 128)
    assert "increment" in capsys.readouterr().err


def test_a_copy_of_a_kernel_is_reported_in_its_own_file(gpu, tmp_path):
    for path in (tmp_path / "first.py", tmp_path / "second.py"):
        path.write_text("import triton, triton.language as tl\n@triton.jit\ndef stray(x):\n    tl.store(x + 1, 0)\n")
        with pytest.raises(KernelError, match=f"{path.name}:4"):
            runpy.run_path(str(path))["stray"][(1,)](torch.zeros(1, device="cuda"))


@triton.jit
def every_argument(out, real, flag, large, one, absent, pair, half: tl.float16, small: tl.int8):
    tl.static_assert(absent is None)
    values = (real, flag, large >> 32, one, tl.load(pair[0]), pair[1], half, small)
    for index in tl.static_range(8):
        tl.store(out + index, values[index])


@pytest.mark.parametrize("target", VENDORS)
def test_every_kind_of_argument(target):
    with golden.virtual_gpu(target):
        out, bits = torch.empty(8, device="cuda"), torch.tensor([0, 0x4200], dtype=torch.int16, device="cuda")
        every_argument[(1,)](out, 0.5, True, 7 << 32, 1, None, (triton.reinterpret(bits[1:], tl.float16), -9), 1.5, -3)
        every_argument[(0,)](out, 0.0, True, 7 << 32, 1, None, (triton.reinterpret(bits[1:], tl.float16), -9), 1.5, -3)
    assert out.tolist() == [0.5, 1, 7, 1, 3, -9, 1.5, -3]


@triton.jit
def copy_box(source, out_ptr, rows):
    target = tl.make_tensor_descriptor(out_ptr, [rows, 32], [32, 1], [16, 32])
    target.store([16 * tl.program_id(0), 0], source.load([16 * tl.program_id(0), 32]))


@pytest.mark.parametrize("target", VENDORS)
def test_descriptors_from_the_host_and_from_scratch_memory(target):
    with golden.virtual_gpu(target):
        triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
        x = torch.randn(20, 64, device="cuda", dtype=torch.bfloat16)
        copy_box[(2,)](TensorDescriptor.from_tensor(x, [16, 32]), out := x.new_ones(24, 32), 24)
    assert torch.equal(out[:20], x[:, 32:]) and not out[20:].any()


def test_a_descriptor_of_bytes_whose_type_is_left_as_zero(gpu):
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    x = torch.arange(16 * 64, device="cuda").to(torch.int8).view(16, 64)
    copy_box[(1,)](TensorDescriptor.from_tensor(x, [16, 32]), out := x.new_ones(16, 32), 16)
    assert torch.equal(out, x[:, 32:])


@triton.jit
def promoted_product(a, b, d, EVERY: tl.constexpr):
    offsets = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(
        d + offsets,
        tl.dot(tl.load(a + offsets), tl.load(b + offsets), tl.load(d + offsets), max_num_imprecise_acc=EVERY),
    )


def test_fp8_sums_that_are_promoted_with_no_wait(gpu):
    a, b = torch.randn(2, 64, 64).to(torch.float8_e4m3fn)
    promoted_product[(1,)](a.cuda(), b.cuda(), d := torch.zeros(64, 64, device="cuda"), 32)
    expected = emu.gemm(emu.instruction("H100", inputs="e4m3"), a, b, schedule=emu.Schedule(promote_every=32))
    assert torch.equal(d.cpu(), emu.to_torch(expected))


def test_a_product_of_doubles(gpu):
    a, b = torch.randint(-9, 9, (2, 16, 16)).double()
    product[(1,)](a.cuda(), b.cuda(), d := torch.empty_like(a, device="cuda"), 16)
    assert torch.equal(d.cpu(), a @ b)


@triton.jit
def gather(addresses, out):
    tl.store(out + tl.program_id(0), tl.load(tl.load(addresses + tl.program_id(0)).to(tl.pointer_type(tl.float32))))


def test_pointers_held_in_a_tensor(gpu):
    values, out = [torch.full((4,), float(each), device="cuda") for each in (5, 6)], torch.empty(2, device="cuda")
    gather[(2,)](torch.tensor([each.data_ptr() for each in values], device="cuda"), out)
    assert out.tolist() == [5, 6]
    with pytest.raises(KernelError, match="out-of-bounds"):
        gather[(1,)](torch.tensor([values[0].data_ptr() + 16], device="cuda"), out)


@triton.jit(debug=True)
def talkative(x):
    tl.device_print("value", x)
    tl.device_assert(x < 10, "x is too large")


@pytest.mark.parametrize("target", VENDORS)
def test_printing_and_asserts(target, capsys):
    with golden.virtual_gpu(target):
        talkative[(1,)](7, num_warps=1)
        assert "pid (0, 0, 0) idx () value: 7\n" in capsys.readouterr().out
        with pytest.raises(RuntimeError) as error:
            talkative[(1,)](11, num_warps=1)
    assert error.value.kinds == {"trap"} and "value: 11" in capsys.readouterr().out
    assert "x is too large" in f"{error.value} {error.value.output}"  # before Triton 3.8, AMD's kernels print it


@triton.jit(debug=True)
def bounded(x):
    tl.device_assert(x > 2, "too small")
    tl.device_assert(x < 9, "too large")


def test_asserts_whose_messages_are_of_one_length():
    with golden.virtual_gpu("MI300X"), pytest.raises(RuntimeError) as error:
        bounded[(1,)](11)
    said = f"{error.value} {error.value.output}"
    assert "'too large'" in said and "'too small'" not in said


def test_a_program_that_makes_the_vendors_driver_gets_the_virtual_one(gpu):
    assert triton.backends.backends["nvidia"].driver() is triton.runtime.driver.active


def tuned(*blocks):
    @triton.autotune([triton.Config({"BLOCK": each}, num_warps=1) for each in blocks], key=["n"])
    @triton.heuristics({"LAST": lambda args: args["BLOCK"] - 1})
    @triton.jit
    def add_last(x_ptr, n, BLOCK: tl.constexpr, LAST: tl.constexpr):
        tl.static_assert(BLOCK > 8)
        offsets = tl.arange(0, BLOCK)
        tl.store(x_ptr + offsets, tl.load(x_ptr + offsets, mask=offsets < n) + 1, mask=offsets <= min(LAST, n))

    return add_last


def test_autotuning_runs_the_first_configuration_that_compiles_once(gpu):
    kernel, x = tuned(8, 16, 32), torch.zeros(32, device="cuda")
    kernel[(1,)](x, 32)
    assert kernel.best_config.kwargs == {"BLOCK": 16} and x.tolist() == [1] * 16 + [0] * 16
    assert len(gpu.runs) == 1 and "first configuration" in gpu.runs[0].caveats[0]


def test_autotuning_all_says_where_configurations_disagree_and_which_has_a_fault():
    with golden.virtual_gpu("H100", autotune="all") as gpu:
        x = torch.zeros(32, device="cuda")
        with warnings.catch_warnings(action="error"):
            tuned(16, 32)[(1,)](x[:16], 15)
        with pytest.warns(UserWarning, match="disagree"):
            tuned(16, 32)[(1,)](x, 32)
        with pytest.raises(KernelError) as error:
            tuned(16, 32)[(1,)](x[:16].clone(), 16)
    assert x.tolist() == [2] * 16 + [0] * 16, "the trials leave nothing behind"
    assert gpu.disagreements == (
        "add_last: (BLOCK=32) and (BLOCK=16) disagree on x_ptr in 16 of 32 elements, first at [16], by up to 1.",
    )
    assert "BLOCK: 32" in error.value.__notes__[-1]


def test_benchmarks_launch_once_and_sweeps_not_at_all(gpu):
    x = torch.zeros(100, device="cuda")
    times = triton.testing.do_bench(lambda: increment[(1,)](x, 100, 128), quantiles=[0.5, 0.2, 0.8])
    triton.testing.perf_report([])(lambda: None).run(print_data=True)
    assert len(times) == 3 and x[0] == 1 and "were skipped" in str(gpu)


def test_bank_conflicts_are_summed_by_line():
    @triton.jit
    def shuffled(x):
        offsets = tl.arange(0, 1024)
        tl.store(x + offsets, tl.gather(tl.load(x + offsets), offsets * 32 % 1024, 0))

    with golden.virtual_gpu("H100", bank_conflicts=True) as gpu:
        for _ in range(2):
            shuffled[(1,)](torch.zeros(1024, device="cuda"))
    assert gpu.to_json()["bank_conflicts"][0]["conflicts"] == 2 * gpu.runs[0].bank_conflicts[0].conflicts > 0
    assert "bank conflict: test_triton.py:" in str(gpu)


def state_of_the_libraries():
    owners = [torch, torch.cuda, torch.version, torch.autograd, torch.accelerator, threading.Thread, triton.testing]
    owners += [triton.runtime.driver, triton.runtime.JITFunction, triton.runtime.Autotuner, triton.knobs.cache]
    modes = torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()
    return [dict(vars(each)) for each in owners], dict(os.environ), modes, dict(increment.device_caches)


def test_leaving_the_block_restores_everything_and_the_real_cache_stays_empty(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "real"))
    monkeypatch.setenv("WAVEMU_TRITON_CACHE", str(tmp_path / "ours"))
    with golden.virtual_gpu("H100"):
        pass  # imports add to modules
    before = state_of_the_libraries()
    with pytest.raises(KernelError), golden.virtual_gpu("H100"):
        with golden.virtual_gpu("MI300X"):
            assert torch.ones(1, device="cuda").is_cuda and torch.version.hip
        increment[(1,)](x := torch.zeros(1, device="cuda"), 2, 32)
    assert state_of_the_libraries() == before and not x.is_cuda
    assert not (tmp_path / "real").exists() and list((tmp_path / "ours").glob("*/increment.ptx"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "vortex-tfr"}, "Triton has no back end for vortex-tfr"),
        ({"target": "H100", "autotune": "best"}, "must be 'first' or 'all'"),
        ({"target": "H100", "ignore": ["races"]}, "Did you mean 'race'"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(emu.Error, match=message), golden.virtual_gpu(**settings):
        pass


def test_an_unsupported_or_missing_triton_gets_one_sentence(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.2.0")
    with pytest.raises(emu.Error) as refusal, golden.virtual_gpu("H100"):
        pass
    assert str(refusal.value) == "The virtual GPU needs Triton 3.6 to 3.9, but this is Triton 3.2.0."
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(emu.Error) as refusal, golden.virtual_gpu("H100"):
        pass
    assert (
        str(refusal.value)
        == "The virtual GPU needs Triton, which is not installed: pip install '.[triton]' in wavemu's clone."
    )
