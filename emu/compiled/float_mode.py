"""Results must not depend on the thread's flush-to-zero or rounding mode, so we set our own and put theirs back."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from emu.compiled.compiler import kernel
from emu.errors import Error

_ARM = platform.machine().lower() in ("aarch64", "arm64")
if not _ARM and platform.machine().lower() not in ("x86_64", "amd64"):
    raise Error(f"wavemu computes on x86-64 and 64-bit Arm processors, and this one is {platform.machine()}.")

IEEE = 0 if _ARM else 0x1F80  # FPCR or MXCSR: nearest even, subnormals kept, no traps
# The same with each rounding: to nearest even, down, up and toward zero.
ROUNDING_MODES = (IEEE, 2 << 22, 1 << 22, 3 << 22) if _ARM else (IEEE, IEEE | 1 << 13, IEEE | 2 << 13, IEEE | 3 << 13)


@intrinsic
def exchange_mode(typing_context: Any, mode: Any) -> Any:
    """In a kernel: set the thread's float control register and return what it held."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        def invoke(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
            shape = ir.FunctionType(result, [argument.type for argument in arguments])
            return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)

        word = ir.IntType(64)
        if _ARM:
            held = invoke("llvm.aarch64.get.fpcr", word)
            invoke("llvm.aarch64.set.fpcr", ir.VoidType(), values[0])
            return held
        old, new = cgutils.alloca_once_value(builder, word(0)), cgutils.alloca_once_value(builder, values[0])
        invoke("llvm.x86.sse.stmxcsr", ir.VoidType(), builder.bitcast(old, cgutils.voidptr_t))
        invoke("llvm.x86.sse.ldmxcsr", ir.VoidType(), builder.bitcast(new, cgutils.voidptr_t))
        return builder.load(old)

    return numba.int64(numba.int64), generate


@kernel
def set_mode(mode: int) -> int:
    return int(exchange_mode(mode))


@contextmanager
def ieee_mode() -> Iterator[None]:
    """NumPy's float arithmetic inside this block is plain IEEE, and silent about overflow and NaN."""
    theirs = set_mode(IEEE)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        set_mode(theirs)
