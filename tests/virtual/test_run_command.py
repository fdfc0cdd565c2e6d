"""`wavemu run`. Each process that imports PyTorch costs seconds, so a test asks several things of it."""

import json
import os
import sys
from pathlib import Path

import pytest
from commands import wavemu

pytest.importorskip("torch")
pytest.importorskip("triton")

ROOT = Path(__file__).parents[2]
KERNEL = """
import torch, triton, triton.language as tl

@triton.jit
def fill(out_ptr):
    tl.store(out_ptr + tl.arange(0, 32), 1)
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_script_runs_unchanged_and_a_fault_ends_it(capfd):
    Path("golden.py").write_text("MINE = True")
    Path("script.py").write_text(
        "import importlib.machinery, os, sys\n"
        "sys.meta_path.insert(0, importlib.machinery.PathFinder)\n"  # stands for an import hook
        f"os.environ['TRITON_INTERPRET'] = '1'{KERNEL}"
        "import golden\n"
        "fill[(1,)](x := torch.zeros(32, device='cuda'))\n"
        "print(__name__, sys.argv, golden.MINE, x.sum().item(), torch.cuda.get_device_name())\n"
        "fill[(1,)](torch.zeros(31, device='cuda'))\n"
    )
    ran = wavemu("run", "--json", "summary.json", "MI300X", "--ignore", "race", "script.py", "--json", "-x")
    printed, summary = capfd.readouterr(), json.loads(Path("summary.json").read_text())
    assert printed.out == "__main__ ['script.py', '--json', '-x'] True 32.0 AMD Instinct MI300X\n", printed.err
    assert "KernelError" in printed.err and "tl.store(out_ptr + tl.arange(0, 32), 1)" in printed.err
    assert ran.status == summary["exit_status"] == 1
    assert "(gfx942): 2 launches of 1 kernel, 1 fault, 0 warnings" in ran.err
    assert [(each["kind"], each["lines"][0]["line"]) for each in summary["faults"]] == [("out-of-bounds", 8)]


def test_xdist_workers_inherit_it_here_and_on_other_machines(capfd):
    pytest.importorskip("xdist")
    Path("test_mine.py").write_text(f"{KERNEL}\ndef test_it():\n    fill[(1,)](torch.zeros(32, device='cuda'))\n")
    # A worker with none of the command's environment stands for another machine.
    dropped = " ".join(f"-u {name}" for name in ("WAVEMU_VIRTUAL_GPU", "WAVEMU_VIRTUAL_GPU_LOGS", "PYTEST_PLUGINS"))
    Path("remote").write_text(f'#!/bin/sh\nexec env {dropped} PYTHONPATH="{ROOT}" "{sys.executable}" "$@"\n')
    os.chmod("remote", 0o700)
    ran = wavemu("run", "H100", "-m", "pytest", "--dist=each", "--tx=popen", "--tx=popen//python=./remote")
    assert "2 passed" in capfd.readouterr().out
    assert ran.status == 0 and "2 launches of 1 kernel, 0 faults" in ran.err


@pytest.mark.parametrize(
    ("code", "status"), [("pass", 0), ("raise SystemExit(7)", 7), ("import os; os.kill(os.getpid(), 9)", 137)]
)
def test_the_programs_status_passes_through(code, status):
    ran = wavemu("run", "H100", "-c", code)
    assert ran.status == status and "0 launches" in ran.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["H100"], "Say what to run"),
        (["train.py"], "wavemu run H100 train.py"),
        (["H100", "pytest"], "put -m before its name"),
        (["H1OO", "-c", "pass"], "Unknown target"),
        (["H100", "--ignore", "races", "-c", "pass"], "Did you mean 'race'"),
        (["H100", "--json", "absent/summary.json", "-c", "pass"], "in a folder that exists"),
    ],
)
def test_bad_input_is_refused_before_the_program_runs(words, message):
    ran = wavemu("run", *words)
    assert ran.status == 2 and message in ran.err and "launches" not in ran.err
