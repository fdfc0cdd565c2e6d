"""From an opcode, or the name of a function that the module does not define, to what lowers it.

    @lowers("llvm.amdgcn.readlane")
    def read_lane(c, op, value, lane): ...      # takes the operands, and returns the result's Value, if it has one

    @elementwise("llvm.smax", kind="integer")
    def larger(c, op, a, b): ...                # takes a register of each operand, and returns one, for each element

A name stands for its overloads too, such as llvm.smax.v2i16. One that ends in * stands for all that begin so.
"""

import inspect
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from emu.machine.amdgpu.text.syntax import IrInstruction, Typed
from emu.machine.amdgpu.values import Value

Function = TypeVar("Function", bound=Callable[..., Any])
_OVERLOAD = re.compile(r"\.(?:v\d+)?(?:b?f|i|p)\d+$|\.sl_\w+$")
LONGEST_NAME = 200


class Handler(NamedTuple):
    name: str  # as it was registered
    function: Callable[..., Value | None]
    least: int  # operands
    most: int | None


_HANDLERS: dict[str, Handler] = {}


def _register(names: tuple[str, ...], function: Callable[..., Any], signature: Callable[..., Any]) -> None:
    found = inspect.getfullargspec(signature)
    most = len(found.args) - 2
    for name in names:
        assert name not in _HANDLERS, name
        _HANDLERS[name] = Handler(name, function, most - len(found.defaults or ()), None if found.varargs else most)


def lowers(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _register(names, function, function)
        return function

    return register


def elementwise(*names: str, kind: str) -> Callable[[Function], Function]:
    """`kind` is that of the first operand's elements. A scalar among vectors serves for every element."""

    def register(function: Function) -> Function:
        def on_each(c: Any, op: IrInstruction, *operands: Typed) -> Value:
            if operands[0].type.scalar.kind != kind:
                raise op.malformed(f"takes {kind}s, not {operands[0].type}")
            width = c.narrow(op.type)
            return [c.scalar(function(c, op, *row), width) for row in c.rows(op.type, operands)]

        _register(names, on_each, function)
        return function

    return register


@lru_cache(maxsize=4096)
def handler_for(name: str) -> Handler | None:
    if name.startswith("@") and not name.startswith(("@llvm.", "@__")):
        return None  # a user's function may be called add or load
    stem = name = name.removeprefix("@")[:LONGEST_NAME]
    while stem not in _HANDLERS and (overload := _OVERLOAD.search(stem)):
        stem = stem[: overload.start()]
    families = (each for key, each in _HANDLERS.items() if key[-1] == "*" and name.startswith(key[:-1]))
    return _HANDLERS.get(stem) or next(families, None)


def stem_of(op: IrInstruction) -> str:
    """The name that its handler was registered under."""
    found = handler_for(op.name)
    return found.name if found else op.name
