"""Where in a kernel's source something happened. Taking note is cheap; lines are worked out only for a report."""

import inspect
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType, FrameType
from typing import Any

from emu.faults.events import Line

Site = tuple[tuple[CodeType, int], ...]  # the calls under way, innermost first: code and bytecode offset
_LIBRARIES = ("emu.", "numpy.")  # modules whose lines are not the kernel's


def code_of(kernel: Any) -> CodeType | None:
    """The body of a function, a method or a callable object, under any partials and decorators."""
    kernel = inspect.unwrap(kernel)
    while isinstance(kernel, partial):
        kernel = inspect.unwrap(kernel.func)
    function = kernel if inspect.isroutine(kernel) else type(kernel).__call__
    return getattr(function, "__code__", None)


def call_kernel(call: Callable[[], Any], body: CodeType | None) -> Site:
    """Run a kernel, and say at which `return` its body left.

    Only the body's frame knows that, and Python shows a frame to a profiler. So one is set, just until the body starts.
    """
    frames: list[FrameType] = []
    profiler = sys.getprofile()

    def keep_frame(frame: FrameType, event: str, argument: Any) -> None:
        if frame.f_code is body:  # the first call may be a decorator's, or the garbage collector's
            frames.append(frame)  # a finished frame still knows its last instruction
            sys.setprofile(profiler)

    if body and (profiler is None or callable(profiler)):  # one written in C could not be put back
        sys.setprofile(keep_frame)
    try:
        call()
        return tuple((frame.f_code, frame.f_lasti) for frame in frames)
    finally:
        frames.clear()  # the frame refers back to this one
        if sys.getprofile() is keep_frame:
            sys.setprofile(profiler)


_ENTRY = call_kernel.__code__


def here() -> Site:
    """The kernel's own calls that led to our caller."""
    calls = []
    frame: FrameType | None = sys._getframe(2)  # 0 and 1 are ours: this function and its caller
    while frame is not None and (code := frame.f_code) is not _ENTRY:
        if not frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
            calls.append((code, frame.f_lasti))
        frame = frame.f_back
    return tuple(calls)


def raised_at(problem: BaseException) -> Site:
    calls, step = [], problem.__traceback__
    while step:
        if not step.tb_frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
            calls.append((step.tb_frame.f_code, step.tb_lasti))
        step = step.tb_next
    return tuple(reversed(calls))


def lines_of(site: Site) -> tuple[Line, ...]:
    return tuple(_line(code, code.co_filename, offset) for code, offset in site)


@lru_cache(maxsize=4096)
def _line(code: CodeType, file: str, offset: int) -> Line:
    """`file` is an argument because code objects from two files can compare equal."""
    number = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    return Line(file, number or code.co_firstlineno, code.co_name)
