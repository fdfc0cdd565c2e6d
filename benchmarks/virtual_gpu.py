"""Triton kernels on a virtual GPU, with its checks on, beside TRITON_INTERPRET=1: processor time, on one thread.

Triton chooses between its interpreter and its compiler as it is imported, so the interpreter runs in a second process.
Compilation is not timed.
"""

import argparse
import json
import os
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path

import timing  # noqa: F401 - gives NumPy, which the interpreter multiplies with, one thread

EXAMPLE = Path(__file__).parent.parent / "examples" / "triton_transformer.py"
CASES = {
    "matmul": "f16 matmul, 1024^3, tiles of 128 x 128 x 64",
    "attention": "f16 attention, 4 heads of 1024 x 64, tiles of 64",
    "softmax": "softmax, 2048 rows of 1024",
    "elementwise": "SwiGLU, 2^21 elements",
}


def seconds_of(cases, device, repeats, is_compiled):
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = runpy.run_path(str(EXAMPLE))
    a, b = torch.randn(2, 1024, 1024, dtype=torch.float16, device=device)
    q, k, v = torch.randn(3, 1024, 4 * 64, dtype=torch.float16, device=device)
    x, y = torch.randn(2, 2048, 1024, device=device)
    works = {
        "matmul": lambda size: model["matmul"](a[:size], b, tile=128, depth=64),
        "attention": lambda size: model["attention"](q[:size], k[:size], v[:size], causal=False),
        "softmax": lambda size: model["softmax"](x[:size]),
        "elementwise": lambda size: model["swiglu"](x[:size], y[:size]),
    }
    seconds = {}
    for name in cases:
        if is_compiled:
            works[name](128)
        taken = []
        for _ in range(repeats):
            start = time.process_time()
            works[name](None)
            taken.append(time.process_time() - start)
        seconds[name] = statistics.median(taken)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["H100", "MI300X"])
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-check", action="store_true")
    options = parser.parse_args()
    cases = options.case or list(CASES)
    if os.environ.get("TRITON_INTERPRET") == "1":
        print(json.dumps(seconds_of(cases, "cpu", options.repeats, is_compiled=False)))
        return
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    interpreted = json.loads(subprocess.check_output([sys.executable, *sys.argv], env=environment))

    import emu
    import golden

    emu.set_threads(1)
    for target in options.targets:
        with golden.virtual_gpu(target, check=not options.no_check):
            emulated = seconds_of(cases, "cuda", options.repeats, is_compiled=True)
        for name in cases:
            times = f"{emulated[name]:6.2f} s against the interpreter's {interpreted[name]:6.2f} s"
            print(f"{target:8}{CASES[name]:50}{times}: {interpreted[name] / emulated[name]:5.2f} times as fast")


if __name__ == "__main__":
    main()
