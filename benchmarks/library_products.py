"""What does golden.check say of products that PyTorch computed on an H100, all of them right?

    python benchmarks/library_products.py [RECORDING]

A recording holds only results and the seeds of their inputs. The default is the cut that the tests use.
"""

import json
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import emu
import golden

CUT = Path(__file__).parents[1] / "tests" / "data" / "h100-torch-products.npz"


def seeded(seed, shape, format):
    """Each value is the centred sum of four 16-bit fields of PCG64's raw bits, which no NumPy version changes."""
    raw = np.random.PCG64(seed).random_raw(np.prod(shape))
    total = sum((raw >> shift & 0xFFFF).astype(np.float32) for shift in (0, 16, 32, 48))
    return emu.cast((total - 2 * 0xFFFF) / 2**15, format).reshape(shape)


def products(file):
    """Each product's description, and the bits of its result."""
    with np.load(file) as archive:
        return [(case, archive[name]) for name, case in json.loads(str(archive["meta"]))["cases"].items()]


def checked(case, bits):
    m, n, k, inputs, seed = case["m"], case["n"], case["k"], case["format"], 4 * case["seed"]
    output = "bf16" if inputs == "e4m3" else inputs
    x, w, c = seeded(seed, (m, k), inputs), seeded(seed + 1, (n, k), inputs), None
    settings = {"bias": seeded(seed + 2, (n,), output)} if "bias" in case["call"] else {}
    if case["call"].startswith("addmm"):
        c, settings = seeded(seed + 3, (m, n), output), {"scale_a": 0.3, "beta": 0.7}
    if case["call"].startswith("_scaled_mm"):
        settings |= {"scale_a": 0.3, "scale_b": 0.7}
    op, epilogue = emu.instruction("H100", inputs=inputs), emu.Epilogue(**settings, output=output)
    return golden.check(op, x, w.T, emu.from_bits(bits, output), c, epilogue=epilogue)


def main(file=CUT):
    outcomes, slowest = Counter(), 0
    for case, bits in products(file):
        started = time.process_time()
        report = checked(case, bits)
        slowest = max(slowest, time.process_time() - started)
        causes = ", ".join(sorted({cause.kind for cause in report.causes}))
        outcomes[report.verdict if report.ok else causes or "no cause"] += 1
    print(f"{dict(outcomes)}; the slowest took {slowest:.1f} CPU seconds")


if __name__ == "__main__":
    main(*sys.argv[1:])
