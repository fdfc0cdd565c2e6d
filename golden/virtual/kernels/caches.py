"""Keeping what Triton compiles and chooses for a virtual GPU apart from a real one's, and from other targets'."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from triton import knobs
from triton.compiler import ASTSource, compiler
from triton.runtime import Autotuner, JITFunction

from golden.virtual.gpu import VirtualGPU
from golden.virtual.patching import patch, wrap


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "wavemu", "triton")
    return Path(os.environ.get("WAVEMU_TRITON_CACHE") or usual).absolute()


def _set_aside(name: str, owner: object, new: Callable[[Any], Any]) -> property:
    """Hides an attribute of every instance behind one that is kept for this owner alone."""

    def get(instance: Any) -> Any:
        kept = vars(instance).setdefault(f"wavemu_{name}", {})
        if owner not in kept:
            kept[owner] = new(instance)
        return kept[owner]

    def set(instance: Any, value: Any) -> None:
        vars(instance).setdefault(name, new(instance))  # an instance that is made in the block needs one after it
        vars(instance).setdefault(f"wavemu_{name}", {})[owner] = value

    return property(get, set)


def _hash_with_file(hash: Callable[[ASTSource], str], source: ASTSource) -> str:
    """Triton's key leaves out the file, so a fault in a copy of a kernel would be reported in the original."""
    code = getattr(getattr(source.fn, "fn", None), "__code__", None)
    return hashlib.sha256(os.fsencode(f"{hash(source)} {code and code.co_filename}")).hexdigest()


def install(gpu: VirtualGPU, undo: ExitStack) -> None:
    undo.enter_context(knobs.cache.scope())
    knobs.cache.dir = str(cache_folder())
    knobs.cache.manager_class = None
    wrap(undo, ASTSource, "hash", _hash_with_file)
    compiled = _set_aside("device_caches", gpu.device.chip, lambda function: defaultdict(function.create_binder))
    patch(undo, JITFunction, device_caches=compiled)
    patch(undo, Autotuner, cache=_set_aside("cache", object(), lambda tuner: {}))  # each block tunes for itself
    compiler.max_shared_mem.cache_clear()
    undo.callback(compiler.max_shared_mem.cache_clear)
