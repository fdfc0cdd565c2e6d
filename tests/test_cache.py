"""Compiled kernels are kept between processes, and never outlive their source."""

import ast
import os
import shutil
import subprocess
import sys
from types import FunctionType
from unittest import mock

import numba
from recordings import ROOT

from emu.compiled import compiler
from emu.compiled.sources import dependencies, imports_of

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
    source = tmp_path / "emu/arithmetic/families/integer.py"
    source.write_text(source.read_text().replace("total = step.c + addend", "total = step.c + addend + 1"))
    assert run(tmp_path) == (33, True)


def test_an_install_with_nowhere_to_cache_still_works(tmp_path):
    shutil.copytree(ROOT / "emu", tmp_path / "emu", ignore=shutil.ignore_patterns("__pycache__"))
    for package in (tmp_path / "emu").rglob("__init__.py"):  # a file in the folder's place stops even root
        package.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    assert run(tmp_path, HOME=str(tmp_path / "home"), XDG_CACHE_HOME=str(tmp_path / "home")) == (32, True)


def test_a_damaged_cache_costs_one_compilation(tmp_path):
    def compiled():
        """Its result, and whether it came from the cache."""
        function = compiler.kernel(FunctionType(successor.__code__, {"__name__": compiler.__name__}))
        return function(41), bool(function.stats.cache_hits)

    def with_one_bit_flipped(data):
        at = data.index(b"ELF") + 70  # in the machine code, which still loads
        return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]

    damages = [("*.nbi", lambda data: b""), ("*.nbi", lambda data: data[:-9]), ("*.nbc", lambda data: data[:99])]
    with mock.patch.object(numba.config, "CACHE_DIR", str(tmp_path)):
        assert [compiled(), compiled()] == [(42, False), (42, True)]
        for pattern, damage in [*damages, ("*.nbc", with_one_bit_flipped)]:
            (path,) = tmp_path.rglob(pattern)
            path.write_bytes(damage(path.read_bytes()))
            assert [compiled(), compiled()] == [(42, False), (42, True)]
        path.unlink()
        path.mkdir()  # a folder in the file's place stops even root
        assert [compiled(), compiled()] == [(42, False), (42, False)]


def successor(x):
    return x + 1


def test_the_users_own_numba_code_still_compiles():
    namespace = {}
    exec("def f(x): return x + 1", namespace)  # it belongs to no module, like those of sympy.lambdify
    assert numba.njit(namespace["f"])(1) == 2


def test_the_digest_follows_every_import_that_python_would():
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "emu").rglob("*.py")
    }
    for module, path in modules.items():
        imported = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import, which the digest would miss"
                names = {f"{node.module}.{alias.name}" for alias in node.names}
                imported |= {name if name in modules else node.module for name in names}
        assert imported & modules.keys() <= imports_of(module), module


def test_a_kernel_depends_on_what_it_imports_through_others():
    assert {"emu.compiled.pointers", "emu.arithmetic.loops.routines", "emu.formats"} <= dependencies("emu.entry")
    assert "emu.catalog" not in dependencies("emu.entry")
