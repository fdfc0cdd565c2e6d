"""Compilation through Numba, with a disk cache that cannot go stale.

Numba keys its cache on a function's name and on the one file that holds it, and numbers a name's entries in a way
that two processes can race on. So every kernel here gets a name of its own, made from what it was built for and from a
digest of all the sources that kernels are built from.
"""

import hashlib
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import event
from numba.extending import intrinsic

Emit = Callable[[ir.IRBuilder, Sequence[ir.Value]], ir.Value]

ARGUMENTS = 12  # every generated routine takes this many 64-bit integers, and returns one
_WORD = ir.IntType(64)
_PACKAGE = Path(__file__).parent.parent
_SOURCES = ("formats.py", "native/*.py", "arithmetic/*.py")
_log = logging.getLogger("emu.compile")
_lock = threading.Lock()
_emitters: dict[str, Emit] = {}
_routines: dict[str, Any] = {}  # holding a routine keeps its machine code alive


class _Announcer(event.Listener):
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("emu."):
            _log.info("compiling %s", started.data["dispatcher"].py_func.__name__)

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
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no folder can be written: compile in each process
        compiled.enable_caching()
    return compiled


def routine(description: str, emit: Emit) -> int:
    """The address of the routine that `emit` writes. The description must determine what it writes."""
    name = hashlib.sha256(f"{source_digest()} {description}".encode()).hexdigest()[:24]
    with _lock:
        if name not in _routines:
            _emitters[name] = emit
            _routines[name] = _compile(name)
    return int(_routines[name].address)


def _compile(name: str) -> Any:
    def entry(a, b, c, d, e, f, g, h, i, j, k, m):  # type: ignore[no-untyped-def]
        return _emit(name, (a, b, c, d, e, f, g, h, i, j, k, m))

    entry.__qualname__ = f"routine_{name}"
    signature = numba.int64(*[numba.int64] * ARGUMENTS)
    try:
        return numba.cfunc(signature, cache=True)(entry)
    except (RuntimeError, OSError):  # no folder can be written
        return numba.cfunc(signature)(entry)


@intrinsic(prefer_literal=True)
def _emit(typing_context: Any, name: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        _log.info("compiling an arithmetic kernel")
        # A function of its own, so that Numba's wrapper does not hold a second copy to be optimised.
        symbol = f"body_{name.literal_value}"
        body = ir.Function(builder.module, ir.FunctionType(_WORD, [_WORD] * ARGUMENTS), symbol)
        body.linkage = "internal"
        body.attributes.add("noinline")
        inner = ir.IRBuilder(body.append_basic_block())
        inner.ret(_emitters[name.literal_value](inner, body.args))
        return builder.call(body, [builder.extract_value(values[1], index) for index in range(ARGUMENTS)])

    return numba.int64(name, arguments), generate


@intrinsic
def call(typing_context: Any, address: Any, arguments: Any) -> Any:
    """In a kernel: call a routine with a tuple of integers, padded with zeros."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        function = builder.inttoptr(values[0], ir.FunctionType(_WORD, [_WORD] * ARGUMENTS).as_pointer())
        given = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        return builder.call(function, given + [_WORD(0)] * (ARGUMENTS - len(given)))

    return numba.int64(address, arguments), generate
