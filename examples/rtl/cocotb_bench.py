"""Drives dot4.sv from cocotb, with wavemu as the scoreboard.

Run `python cocotb_bench.py [BUG]`. It needs Icarus Verilog and the `rtl` extra, and exits 1 if the unit is wrong.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge
from cocotb_tools.runner import get_results, get_runner

import emu
import golden

HERE = Path(__file__).resolve().parent
COUNT = 500


def bus(elements: np.ndarray) -> int:
    """Element 0 in the low bits."""
    return int.from_bytes(emu.to_bits(elements).astype("<u2").tobytes(), "little")


@cocotb.test()
async def matches_its_description(unit: Any) -> None:
    dots = golden.generate_dots(golden.read_unit(HERE / "dot4.toml"), count=COUNT, seed=1)
    Clock(unit.clk, 2, "step").start()
    await FallingEdge(unit.clk)
    results = []
    for a, b, c in zip(dots.a, dots.b, emu.to_bits(dots.c), strict=True):
        unit.a.value, unit.b.value, unit.c.value = bus(a), bus(b), int(c)
        await FallingEdge(unit.clk)
        results.append(unit.d.value.to_unsigned())  # raises on x or z
    report = golden.verify(dots, results)
    cocotb.log.info("%s", report)
    assert report.ok


def main(bug: int) -> int:
    runner = get_runner("icarus")
    with tempfile.TemporaryDirectory() as build:
        runner.build(sources=[HERE / "dot4.sv"], hdl_toplevel="dot4", parameters={"BUG": bug}, build_dir=build)
        quick = {"COCOTB_REWRITE_ASSERTION_FILES": Path(__file__).name}  # by default it rewrites all of NumPy and Numba
        results = runner.test(test_module="cocotb_bench", hdl_toplevel="dot4", build_dir=build, extra_env=quick)
        tests, failed = get_results(results)
    return int(failed > 0 or tests == 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 0))
