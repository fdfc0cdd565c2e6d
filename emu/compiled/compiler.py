"""Compilation through Numba, with a disk cache that cannot go stale.

Numba keys its cache on a function's name and on the one file that holds it, and numbers a name's entries in a way
that two processes can race on. So every kernel here gets a name of its own, made from what it was built for and from a
digest of all the sources that kernels are built from.
"""

import hashlib
import logging
import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import event
from numba.extending import intrinsic

Emit = Callable[[ir.IRBuilder, Sequence[ir.Value]], ir.Value]

ARGUMENTS = 12  # every generated routine takes this many 64-bit integers, and returns one
_WORD = ir.IntType(64)
_PACKAGE = Path(__file__).parent.parent
_SOURCES = ("formats.py", "compiled/*.py", "arithmetic/*.py")
log = logging.getLogger("emu.compile")
_lock = threading.Lock()
_routines: dict[str, Any] = {}  # holding a routine keeps its machine code alive


class _Announcer(event.Listener):
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("emu."):
            log.info("compiling %s", started.data["dispatcher"].py_func.__name__)

    def on_end(self, ended: Any) -> None:
        """Only the start of a wait needs announcing."""


event.register("numba:compile", _Announcer())


@cache
def source_digest() -> str:
    paths = sorted(path for pattern in _SOURCES for path in _PACKAGE.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


@cache
def vector_lanes() -> int:
    """How many 32-bit lanes one of this processor's vector registers has."""
    features = numba.config.CPU_FEATURES
    features = binding.get_host_cpu_features().flatten() if features is None else features
    return 16 if "+avx512bw" in features else 8 if "+avx2" in features else 4


def kernel(function: Callable[..., Any]) -> Any:
    """`numba.njit` for loops written in Python: cached, and free of the interpreter lock."""
    function.__qualname__ += f"_{source_digest()}"
    return cached_if_possible(lambda cache: numba.njit(nogil=True, error_model="numpy", cache=cache)(function))


def cached_if_possible(build: Callable[[bool], Any]) -> Any:
    """Numba caches beside the source or in the user's cache folder, and refuses if it can write to neither."""
    try:
        return build(True)
    except (RuntimeError, OSError):
        return build(False)


def specialised(template: Callable[..., Any], description: str, **bindings: Any) -> Callable[..., Any]:
    """A copy of a function with some globals bound, under a name of its own. The description must determine them."""
    function = FunctionType(template.__code__, template.__globals__ | bindings)
    function.__qualname__ = "entry_" + hashlib.sha256(f"{source_digest()} {description}".encode()).hexdigest()[:24]
    return function


def typed_as(word: Any, emit: Emit) -> Callable[..., Any]:
    """The definition of an intrinsic that hands a tuple of words to `emit`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        log.info("compiling an arithmetic kernel")
        return emit(builder, [builder.extract_value(values[0], index) for index in range(ARGUMENTS)])

    return lambda typing_context, arguments: (word(arguments), generate)


def _entry(a, b, c, d, e, f, g, h, i, j, k, m):  # type: ignore[no-untyped-def]
    return body((a, b, c, d, e, f, g, h, i, j, k, m))  # noqa: F821


def routine(description: str, emit: Emit) -> int:
    """The address of the routine that `emit` writes for this processor. The description must determine it."""

    def apart(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        """In a function of its own, so that Numba's wrapper does not hold a second copy to be optimised."""
        function = ir.Function(builder.module, ir.FunctionType(_WORD, [_WORD] * ARGUMENTS), "body")
        function.linkage = "internal"
        function.attributes.add("noinline")
        inner = ir.IRBuilder(function.append_basic_block())
        inner.ret(emit(inner, function.args))
        return builder.call(function, arguments)

    with _lock:
        if description not in _routines:
            entry = specialised(_entry, description, body=intrinsic(typed_as(numba.int64, apart)))
            signature = numba.int64(*[numba.int64] * ARGUMENTS)
            _routines[description] = cached_if_possible(lambda cache: numba.cfunc(signature, cache=cache)(entry))
    return int(_routines[description].address)


@intrinsic
def call(typing_context: Any, address: Any, arguments: Any) -> Any:
    """In a kernel: call a routine with a tuple of integers, padded with zeros."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        function = builder.inttoptr(values[0], ir.FunctionType(_WORD, [_WORD] * ARGUMENTS).as_pointer())
        given = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        return builder.call(function, given + [_WORD(0)] * (ARGUMENTS - len(given)))

    return numba.int64(address, arguments), generate
