"""Modules that import Numba, loaded at first use."""

import importlib
from typing import Any


class Deferred:
    """Stands for a module. After the first use an attribute costs no more than the module's own."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # a probe by pickle, doctest or the like
            raise AttributeError(name)
        found = getattr(importlib.import_module(self._module), name)
        setattr(self, name, found)
        return found


moves = Deferred("emu.compiled.moves")
float_mode = Deferred("emu.compiled.float_mode")
