"""examples/rtl under Icarus Verilog and Verilator."""

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest
from commands import wavemu
from recordings import ROOT

import golden

RTL = ROOT / "examples" / "rtl"
PARAMETER_BUGS = {
    1: {"fraction_bits": 23},
    2: {"alignment": "down"},
    3: {"flush_inputs": True},
    4: {"rounding": "nearest_away"},
}
LOGIC_BUGS = {6: "input: a is ", 7: "distance: over 26", 8: "result: NaN from 0 * Inf"}


def require(present, reason):
    if not present:
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    require(shutil.which("iverilog"), "Icarus Verilog is absent; install the iverilog package")
    folder = tmp_path_factory.mktemp("rtl")
    golden.write_vectors(golden.read_unit(RTL / "dot4.toml"), folder, count=600, dots=True, export="hex")
    return folder


def simulate(folder, bug, *defines):
    sources = [*defines, "vectors_pkg.sv", RTL / "dot4.sv", RTL / "fma4.sv", RTL / "testbench.sv"]
    subprocess.run(["iverilog", "-g2012", f"-Ptestbench.BUG={bug}", "-o", "sim", *sources], cwd=folder, check=True)
    run = subprocess.run(["vvp", "sim"], cwd=folder, capture_output=True, text=True)
    report = golden.verify(folder, folder / "results.hex")
    assert (f"PASS: {report.outputs}" if report.ok else f"FAIL: {report.mismatches} of {report.outputs}") in run.stdout
    assert (run.returncode == 0) == report.ok
    return report


def test_the_clean_unit_passes(folder):
    assert simulate(folder, 0).ok


@pytest.mark.parametrize("bug", PARAMETER_BUGS)
def test_a_bug_that_is_a_change_of_parameter_is_named(folder, bug):
    assert simulate(folder, bug).explanations[0].changes == PARAMETER_BUGS[bug]


def test_a_lost_carry_is_named_as_an_adder_that_wraps(folder):
    assert simulate(folder, 5).explanations[0].arithmetic.sum_bits == 29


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


@pytest.fixture(scope="module")
def nearest(folder, tmp_path_factory):
    own = tmp_path_factory.mktemp("nearest")
    golden.write_vectors(golden.read_unit(RTL / "fma4.toml"), own, count=600, dots=True, export="hex")
    return own


def test_the_clean_unit_that_rounds_to_nearest_passes(nearest):
    assert simulate(nearest, 0, "-DUNIT=fma4").ok


@pytest.mark.parametrize(("bug", "term"), [(1, "c"), (2, ""), (3, "p2"), (4, "c")])
def test_a_bug_that_no_parameter_describes_ends_in_two_terms_at_most(nearest, tmp_path, bug, term):
    assert not simulate(nearest, bug, "-DUNIT=fma4").explanations
    last = nearest
    for run in (tmp_path / "second", tmp_path / "third", tmp_path / "fourth"):
        report = wavemu("verify", last, last / "results.hex", "--no-explain", "--json", "--follow-up", run).json
        if not report["follow_up"]:
            break
        last, smallest = run, simulate(run, bug, "-DUNIT=fma4").smallest_failures[0]
    assert not report["follow_up"]
    assert len(smallest.terms) <= 2 and any(each.startswith(term) for each in smallest.terms)


def test_a_live_scoreboard_calls_the_c_model_under_verilator(tmp_path):
    require(shutil.which("verilator"), "Verilator is absent; install the verilator package")
    golden.write_model(golden.read_unit(RTL / "fma4.toml"), tmp_path)
    sources = ["fma4_model_pkg.sv", RTL / "fma4.sv", RTL / "scoreboard.sv", tmp_path / "fma4_model.c"]
    quick = ["--expand-limit", "1", "-MAKEFLAGS", "OPT_FAST=-O0 OPT_GLOBAL=-O0"]  # building takes longer than running
    build = ["verilator", "--binary", "--top-module", "scoreboard", *quick, *sources]
    subprocess.run(build, cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)
    for words, status, says in (([], 0, "PASS: 5000"), (["+PLANTED"], 1, "FAIL")):
        run = subprocess.run([tmp_path / "obj_dir/Vscoreboard", *words], capture_output=True, text=True)
        assert (bool(run.returncode), says in run.stdout) == (status, True)
