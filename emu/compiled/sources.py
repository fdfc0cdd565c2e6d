"""A digest of the source that a kernel is built from: its module, and every module of ours that it imports."""

import hashlib
import re
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parent.parent.parent
# A pattern and not Python's parser, which would add a tenth of a second to every start. A test holds the two equal.
_IMPORT = re.compile(r"^ *(?:import (emu[\w.]*)|from (emu[\w.]*) import (\([^)]*\)|.*))", re.MULTILINE)


@cache
def source_digest(module: str) -> str:
    return hashlib.sha256("".join(map(_source, sorted(dependencies(module)))).encode()).hexdigest()[:16]


def dependencies(module: str) -> set[str]:
    """The module itself, and all that it imports from `emu`, directly or not."""
    found, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting.extend(imports_of(name))
    return found


@cache
def imports_of(module: str) -> frozenset[str]:
    found = set()
    for whole, package, names in _IMPORT.findall(_source(module)):
        if whole:
            found.add(whole)
        for name in re.findall(r"(\w+)(?: as \w+)?", re.sub("#.*", "", names)):
            is_module = _path(package).name == "__init__.py" and _path(f"{package}.{name}").exists()
            found.add(f"{package}.{name}" if is_module else package)
    return frozenset(found)


@cache
def _path(module: str) -> Path:
    stem = _ROOT.joinpath(*module.split("."))
    return stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")


@cache
def _source(module: str) -> str:
    return _path(module).read_text(encoding="utf-8")
