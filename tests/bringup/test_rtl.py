"""examples/rtl under Icarus Verilog."""

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest
from recordings import ROOT

import golden

RTL = ROOT / "examples" / "rtl"
PARAMETER_BUGS = {
    1: {"fraction_bits": 23},
    2: {"alignment": "down"},
    3: {"flush_inputs": True},
    4: {"rounding": "nearest_away"},
}
LOGIC_BUGS = {5: "sum: carries 2", 6: "input: a is ", 7: "distance: over 26", 8: "result: NaN from 0 * Inf"}


def require(present, reason):
    if not present:
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    require(shutil.which("iverilog"), "Icarus Verilog is absent; install the iverilog package")
    folder = tmp_path_factory.mktemp("rtl")
    golden.write_vectors(golden.read_unit(RTL / "dot4.toml"), folder, count=600, dots=True, export="hex")
    return folder


def simulate(folder, bug):
    sources = ["vectors_pkg.sv", RTL / "dot4.sv", RTL / "testbench.sv"]
    subprocess.run(["iverilog", "-g2012", f"-Ptestbench.BUG={bug}", "-o", "sim", *sources], cwd=folder, check=True)
    run = subprocess.run(["vvp", "sim"], cwd=folder, capture_output=True, text=True)
    report = golden.verify(folder, folder / "results.hex")
    assert ("PASS: 600" if report.ok else f"FAIL: {report.mismatches} of 600") in run.stdout
    assert (run.returncode == 0) == report.ok
    return report


def test_the_clean_unit_passes(folder):
    assert simulate(folder, 0).ok


@pytest.mark.parametrize("bug", PARAMETER_BUGS)
def test_a_bug_that_is_a_change_of_parameter_is_named(folder, bug):
    assert simulate(folder, bug).explanations[0].changes == PARAMETER_BUGS[bug]


@pytest.mark.parametrize("bug", LOGIC_BUGS)
def test_any_other_bug_is_caught_and_its_bin_shown(folder, bug):
    report = simulate(folder, bug)
    assert not report.ok and not report.explanations
    assert any(each.name.startswith(LOGIC_BUGS[bug]) for each in report.bins[:3])


@pytest.mark.parametrize(("bug", "status", "words"), [(0, 0, "exact: all 500"), (1, 1, "keeps 23 bits")])
def test_cocotb_with_wavemu_as_its_scoreboard(folder, bug, status, words):
    require(importlib.util.find_spec("cocotb"), "cocotb is absent; install the rtl extra")
    environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    command = [sys.executable, RTL / "cocotb_bench.py", str(bug)]
    run = subprocess.run(
        command, cwd=folder, env=environment | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True
    )
    assert (run.returncode, words in run.stdout) == (status, True), run.stdout + run.stderr
