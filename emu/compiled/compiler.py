"""Compilation through Numba, with a disk cache that cannot go stale.

Numba keys its cache on a function's name and on the one file that holds it, and numbers a name's entries in a way
that two processes can race on. So every kernel here gets a name of its own, made from what it was built for and from a
digest of all the sources that it is built from.
"""

import hashlib
import logging
import threading
from collections.abc import Callable, Sequence
from functools import cache
from types import FunctionType
from typing import Any, TypeVar

import numba
from llvmlite import binding, ir
from numba.core import event
from numba.core.ccallback import CFunc
from numba.extending import intrinsic, register_jitable

from emu.compiled.disk_cache import cache_for
from emu.compiled.sources import source_digest

Emit = Callable[[ir.IRBuilder, Sequence[ir.Value]], ir.Value]
Function = TypeVar("Function", bound=Callable[..., Any])

ARGUMENTS = 12  # every generated routine takes this many 64-bit integers, and returns one
_WORD = ir.IntType(64)
_BARE = {"_nrt": False, "error_model": "numpy"}  # no allocation, no reference counts, and no exceptions
log = logging.getLogger("emu.compile")
_lock = threading.RLock()
_routines: dict[str, Any] = {}  # holding a routine keeps its machine code alive


class _Announcer(event.Listener):
    def on_start(self, started: Any) -> None:
        """Numba calls this for the user's functions too, and those may belong to no module."""
        function = getattr(started.data["dispatcher"], "py_func", None)
        if str(getattr(function, "__module__", None)).startswith("emu."):
            log.info("compiling %s", function.__name__)  # type: ignore[union-attr]

    def on_end(self, ended: Any) -> None:
        """Only the start of a wait needs announcing."""


event.register("numba:compile", _Announcer())


@cache
def has_feature(name: str) -> bool:
    """Whether the processor that we compile for has this feature, as LLVM names it."""
    features = numba.config.CPU_FEATURES
    features = binding.get_host_cpu_features().flatten() if features is None else features
    return f"+{name}" in features.split(",")


def vector_lanes() -> int:
    """How many 32-bit lanes one of this processor's vector registers has."""
    return 16 if has_feature("avx512bw") else 8 if has_feature("avx2") else 4


def kernel(function: Callable[..., Any]) -> Any:
    """`numba.njit` for loops written in Python: cached, and free of the interpreter lock."""
    function.__qualname__ += f"_{source_digest(function.__module__)}"
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy")(function)
    dispatcher._cache = cache_for(function)
    return dispatcher


def subroutine(function: Function) -> Function:
    """A part of a kernel, compiled into whichever calls it. It cannot allocate."""
    return register_jitable(no_cfunc_wrapper=True, **_BARE)(function)


def inlined(function: Function) -> Function:
    """A subroutine that is worth a copy at every call."""
    return register_jitable(forceinline=True, no_cfunc_wrapper=True, **_BARE)(function)


def addressed(function: Callable[..., int]) -> Callable[[], int]:
    """Make a routine of a Python function of integers. The result gives its address, and compiles it at first."""
    function.__qualname__ += f"_{source_digest(function.__module__)}"
    return cache(lambda: _address(function.__qualname__, lambda: function))


def _address(key: str, source: Callable[[], Callable[..., int]]) -> int:
    with _lock:
        if key not in _routines:
            function = source()
            signature = (numba.int64,) * function.__code__.co_argcount, numba.int64
            compiled: Any = CFunc(function, signature, locals={}, options=dict(_BARE))
            compiled._cache = cache_for(function)  # numba.cfunc would compile before this could be set
            compiled.compile()
            _routines[key] = compiled
    return int(_routines[key].address)


def cached_if_possible(build: Callable[[bool], Any]) -> Any:
    """For a compiler with a cache of its own, such as numba-cuda's. `build` is told whether to use it."""
    try:
        return build(True)
    except Exception:  # a damaged cache can raise anything, and any other failure will come again
        return build(False)


def specialised(template: Callable[..., Any], description: str, emit: Emit, **bindings: Any) -> Callable[..., Any]:
    """A copy of a function with some globals bound, named for the description and for the sources of `emit`."""
    function = FunctionType(template.__code__, template.__globals__ | bindings)
    identity = f"{source_digest(emit.__module__)} {description}"
    function.__qualname__ = "entry_" + hashlib.sha256(identity.encode()).hexdigest()[:24]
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

    def entry() -> Callable[..., int]:
        return specialised(_entry, description, emit, body=intrinsic(typed_as(numba.int64, apart)))

    return _address(description, entry)


@intrinsic
def call(typing_context: Any, address: Any, arguments: Any) -> Any:
    """In a kernel: call a routine with a tuple of integers, padded with zeros."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        function = builder.inttoptr(values[0], ir.FunctionType(_WORD, [_WORD] * ARGUMENTS).as_pointer())
        given = [
            context.cast(builder, builder.extract_value(values[1], index), kind, numba.int64)
            for index, kind in enumerate(arguments)
        ]
        return builder.call(function, given + [_WORD(0)] * (ARGUMENTS - len(given)))

    return numba.int64(numba.int64, arguments), generate
