"""Python imports this as it starts, because `wavemu run` puts its folder on PYTHONPATH.

It imports nothing heavy. The virtual GPU starts when the program first imports PyTorch or Triton, so a process that
uses neither pays nothing, and settings that the program makes before that import still count.
"""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any, SupportsIndex

HERE = os.path.dirname(os.path.abspath(__file__))
PROJECT = os.path.dirname(os.path.dirname(os.path.dirname(HERE)))
LIBRARIES, OUR_PACKAGES = ("torch", "triton"), ("emu", "golden")


class StartAfterImport:
    """Finds either library as Python would, and starts the virtual GPU when that import ends."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in LIBRARIES or self not in sys.meta_path:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_start(module: Any) -> None:
            if self not in sys.meta_path:
                return execute(module)
            sys.meta_path.remove(self)
            os.environ.pop("TRITON_INTERPRET", None)  # programs set it when they expect no GPU
            execute(module)
            start()

        spec.loader.exec_module = execute_and_start  # type: ignore[method-assign]
        return spec


class FindersBehindOurs(list[Any]):
    """A finder ahead of ours could take either library unseen, as pytest's does under `python_files = *.py`."""

    def insert(self, index: SupportsIndex, finder: Any) -> None:
        super().insert(1 if index == 0 and isinstance(self[0], StartAfterImport) else index, finder)


def start() -> None:
    """The program may have a `golden.py` of its own, so a name that is taken is ours only during this call."""
    taken = [name for name in OUR_PACKAGES if not _is_ours(name)]
    theirs = _pop_modules(taken)
    sys.path.insert(0, PROJECT)
    try:
        for name in OUR_PACKAGES:
            importlib.import_module(name)
    finally:
        sys.path.remove(PROJECT)
    try:
        importlib.import_module("golden.virtual.processes").start_inherited()
    finally:
        _pop_modules([name for name in taken if name == "golden"])
        sys.modules.update(theirs)


def _is_ours(name: str) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is None or os.path.realpath(spec.origin or "") == os.path.realpath(f"{PROJECT}/{name}/__init__.py")


def _pop_modules(packages: list[str]) -> dict[str, Any]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}


def _run_the_hidden_one() -> None:
    """The installation's own sitecustomize, if it has one."""
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", [each for each in sys.path if each != HERE])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    _run_the_hidden_one()
    if "WAVEMU_VIRTUAL_GPU" in os.environ:
        sys.meta_path = FindersBehindOurs([StartAfterImport(), *sys.meta_path])
