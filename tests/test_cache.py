"""Compiled kernels are kept between processes, and never outlive their source."""

import os
import shutil
import subprocess
import sys

from recordings import ROOT

SCRIPT = """
import logging, numpy as np, emu
logging.basicConfig(level=logging.INFO)
ones = np.ones(32, np.int8)
print(emu.instruction("gfx942", inputs="s8").dot(ones, ones))
"""


def run(folder, **environment):
    """The result, and whether anything was compiled for it."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "NUMBA_CACHE_DIR")}
    command = [sys.executable, "-B", "-c", SCRIPT]
    ran = subprocess.run(command, cwd=folder, env=inherited | environment, capture_output=True, text=True, check=True)
    return int(ran.stdout), "emu.compile" in ran.stderr


def test_a_change_in_another_file_is_never_served_from_the_cache(tmp_path):
    shutil.copytree(ROOT / "emu", tmp_path / "emu", ignore=shutil.ignore_patterns("__pycache__"))
    assert [run(tmp_path), run(tmp_path)] == [(32, True), (32, False)]
    source = tmp_path / "emu/arithmetic/integer.py"
    source.write_text(source.read_text().replace("total = step.c + addend", "total = step.c + addend + 1"))
    assert run(tmp_path) == (33, True)


def test_an_install_with_nowhere_to_cache_still_works(tmp_path):
    shutil.copytree(ROOT / "emu", tmp_path / "emu", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in ("compiled", "arithmetic"):  # a file in the folder's place stops even root
        (tmp_path / "emu" / folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    assert run(tmp_path, HOME=str(tmp_path / "home"), XDG_CACHE_HOME=str(tmp_path / "home")) == (32, True)
