"""The GPU path at 4096 x 4096 x 4096, beside cuBLAS float32 and, if it is installed, mmaemu. Needs PyTorch."""

import importlib.util
import statistics
import time
from functools import partial

import torch

import emu

SIZE = 4096
CASES = [("sm_90", "e4m3", {}), ("sm_90", "f16", {}), ("gfx942", "f16", {}), ("vortex-tfr", "f16", {"lanes": 32})]
DTYPES = {"e4m3": torch.float8_e4m3fn, "f16": torch.float16}


def rate(work, repeats=7):
    """10**12 multiply-adds a second: the median, after one call that may compile."""
    seconds = []
    for _ in range(repeats + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return SIZE**3 / statistics.median(seconds[1:]) / 1e12


def whole_kernels(op, a, b, in_place):
    """Schedules and epilogues, each as a multiple of gemm_into's time."""
    by_row, by_column, bias = torch.rand(3, SIZE, device="cuda")
    rows, blocks = torch.rand(SIZE, SIZE // 128, device="cuda"), torch.rand(SIZE // 128, SIZE // 128, device="cuda")
    scaled = {"scale_a": by_row, "scale_b": by_column, "bias": bias, "activation": "relu"}
    for name, schedule, epilogue in (
        ("scales, bias and relu", None, scaled),
        ("the same, promoting every 128 k", emu.Schedule(promote_every=128), scaled),
        ("the same, with K split in 4", emu.Schedule(split_k=4), scaled),
        ("DeepSeek's block scales", None, {"scale_a": rows, "scale_b": blocks}),
    ):
        options = {"schedule": schedule, "epilogue": emu.Epilogue(**epilogue, output="bf16")}
        out = torch.empty(SIZE, SIZE, dtype=torch.bfloat16, device="cuda")
        ratio = in_place / rate(partial(emu.gemm, op, a, b, **options, out=out))
        differing = (emu.to_bits(out) != emu.to_bits(emu.gemm(op, a, b, **options))).sum()
        print(f"  {name}, to bf16: {ratio:.2f}x gemm_into's time; {differing} outputs differ from the CPU's")


def measure(target, inputs, options, x, y):
    op = emu.instruction(target, inputs=inputs, **options)
    a, b, d = x.to(DTYPES[inputs]), y.to(DTYPES[inputs]).T, torch.empty_like(x)
    in_place = rate(lambda: emu.gemm_into(op, a, b, d.zero_()))
    staying = rate(lambda: emu.gemm(op, a, b, out=d))
    on_host = [emu.from_bits(emu.to_bits(tensor).copy(), inputs) for tensor in (a, b)]
    hosted = rate(lambda: emu.gemm(op, *on_host, device="cuda"), repeats=2)
    differing = (emu.to_bits(d) != emu.to_bits(emu.gemm(op, a, b))).sum()
    print(f"{target} {inputs}: gemm_into {in_place:.2f}; gemm {staying:.2f} with out=, {hosted:.2f} on host arrays")
    print(f"  {differing} outputs differ from the CPU's")
    if inputs == "e4m3":
        whole_kernels(op, a, b, in_place)
    if inputs == "e4m3" and importlib.util.find_spec("mmaemu"):
        import mmaemu

        one = torch.ones((), device="cuda")
        arguments, options = (a, b, one, one), {"out_dtype": torch.float32, "use_fast_accum": True}
        theirs = rate(lambda: mmaemu.scaled_mm(*arguments, **options))
        differing = (d.view(torch.int32) != torch._scaled_mm(*arguments, **options).view(torch.int32)).sum()
        print(f"  mmaemu {theirs:.2f}, so gemm_into is {in_place / theirs:.2f}x it; {differing} differ from cuBLASLt's")


def main():
    torch.manual_seed(0)
    x, y = torch.randn(2, SIZE, SIZE, device="cuda")
    print(f"{torch.cuda.get_device_name()}, in TMAC/s\ncuBLAS float32: {rate(lambda: x @ y):.1f}")
    for case in CASES:
        measure(*case, x, y)


if __name__ == "__main__":
    main()
