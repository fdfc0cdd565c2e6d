"""`tl.device_print` and `tl.device_assert` on AMD.

Triton links them to ROCm's library, whose code talks to a runtime on the host. In a kernel that has either, the
library is left out, and the machine runs the calls themselves.
"""

import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import triton
from triton.backends import backends

from golden.virtual.gpu import VirtualGPU
from golden.virtual.patching import patch, wrap

LIBRARY = "ockl"
_DECLARATION = re.compile(rf"^declare (?:!dbg !\d+ )?(.*@__{LIBRARY}_\w+\(.*\)).*$", re.MULTILINE)


def _needs_library(needs: Callable[[Any, str], bool], module: Any, library: str) -> bool:
    return needs(module, library) and not (library == LIBRARY and f"__{LIBRARY}_printf_" in str(module))


def install(gpu: VirtualGPU, undo: ExitStack) -> None:
    if not gpu.device.is_amd:
        return
    compiler = backends["amd"].compiler
    assemble = compiler.make_amdgcn

    def assemble_with_stubs(text: str, *args: Any) -> Any:
        """The assembly is never run, but LLVM may abort on calls that lead nowhere."""
        return assemble(_DECLARATION.sub(r"define \1 { unreachable }", text), *args)

    wrap(undo, triton._C.libtriton.amd, "need_extern_lib", _needs_library)
    patch(undo, compiler, make_amdgcn=staticmethod(assemble_with_stubs))
