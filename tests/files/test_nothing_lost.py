"""Writes that fail, folders that hold earlier results, and what the exit status then says."""

import importlib.util
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from recordings import ROOT

import emu
import golden
from golden.files.forms import SUFFIXES

OP = emu.instruction("gfx942", inputs="s8")
GENERATE = "generate gfx942 -f s8 --dots -n 4 --no-coverage"


@contextmanager
def disk_full_at(size):
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def contents(folder="."):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_fails_cleanly_at(offsets, write):
    before = contents()
    for offset in offsets:
        with pytest.raises(emu.Error, match="cannot be written: File too large"), disk_full_at(offset):
            write()
        assert contents() == before, offset


@pytest.mark.parametrize("suffix", {form: suffix for suffix, form in reversed(SUFFIXES.items())}.values())
def test_a_write_that_fails_at_any_offset_keeps_the_old_file(suffix):
    if SUFFIXES[suffix] == "pt" and not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    path, x = Path(f"x{suffix}"), np.ones((3, 4), np.float16)
    golden.write(path, x)
    size = path.stat().st_size
    path.write_text("the old file")
    assert_fails_cleanly_at(range(size), lambda: golden.write(path, x))


def test_a_folder_of_exports_is_replaced_whole_or_not_at_all():
    golden.generate_dots(OP, count=100).export("v", "hex,c,raw")
    sizes = sorted(map(len, contents().values()))
    assert Path("v/case.npz").stat().st_size < sizes[-1]  # so that the case is written, and an export fails
    other = golden.generate_dots(OP, count=100, seed=1)
    assert_fails_cleanly_at([size - 1 for size in sizes], lambda: other.export("v", "hex,c,raw"))


@pytest.mark.parametrize("suffix", [".svg", ".csv", ".json"])
def test_a_lane_map_that_fails_to_be_written(wavemu, suffix):
    line = f"layout gfx942 f16 A --lane 0 -o x{suffix}"
    wavemu(line)
    before = contents()
    with disk_full_at(len(before[f"x{suffix}"]) - 1):
        ran = wavemu(line)
    assert ran.status == 2 and contents() == before


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_overwriting_keeps_the_mode(mode):
    Path("x.npy").touch()
    os.chmod("x.npy", mode)
    golden.write("x.npy", np.ones(2))
    assert os.stat("x.npy").st_mode & 0o777 == mode


@pytest.mark.parametrize(
    ("first", "second"),
    [("hex", "-o v -e c"), ("raw", "-o v -e hex"), ("c", "-o v -e c --name other"), ("hex", "-o v/case.npz")],
)
def test_exports_of_other_vectors_are_not_left_beside_a_case(wavemu, first, second):
    wavemu(f"{GENERATE} -o v -e {first}")
    before = contents()
    ran = wavemu(f"{GENERATE} {second} --seed 1")
    assert ran.status == 2 and f"v holds {first} exports of other vectors" in ran.err
    with pytest.raises(emu.Error, match="exports of other vectors"):
        golden.generate_dots(OP, count=5).save("v/case.npz")
    assert contents() == before
    assert wavemu(f"{GENERATE} -o v -e {first} --seed 1").status == 0  # as the message advises
    assert wavemu(f"{GENERATE} {second} --seed 1").status == 0  # the same vectors, in one more form


def test_a_devices_results_are_no_export(wavemu):
    wavemu(f"{GENERATE} -o v -e c")
    Path("v/d.hex").write_text("0\n")
    Path("v/mine.h").write_text("/* mine */\n")
    assert wavemu(f"{GENERATE} -o v -e c --seed 1").status == 0


@pytest.mark.parametrize("words", ["list gfx908", "--version"])
def test_a_closed_pipe_is_no_failed_check(words):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "golden", *words.split()]
    ran = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, cwd=ROOT)
    os.close(writing)
    assert (ran.returncode, ran.stderr) == (141, b"")


@pytest.mark.parametrize(("problem", "status"), [(KeyError("x"), 3), (EOFError(), 3), (KeyboardInterrupt(), 130)])
def test_a_crash_is_no_failed_check(wavemu, problem, status):
    with mock.patch("emu.targets", side_effect=problem):
        ran = wavemu("list")
    assert ran.status == status and ("wavemu crashed" in ran.err) == (status == 3)
