"""Replacing parts of other libraries for as long as a block lasts."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any, NoReturn

from emu.errors import Error


def patch(undo: ExitStack, owner: Any, **values: Any) -> None:
    for name, value in values.items():
        if name in vars(owner):
            undo.callback(setattr, owner, name, vars(owner)[name])
        else:
            undo.callback(delattr, owner, name)
        setattr(owner, name, value)


def wrap(undo: ExitStack, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` is called with the original function and then its arguments. That of an outer block is left out."""
    original = getattr(owner, name)
    original = getattr(original, "without_wavemu", original)

    @wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return wrapper(original, *args, **kwargs)

    wrapped.without_wavemu = original  # type: ignore[attr-defined]
    patch(undo, owner, **{name: wrapped})


def returning(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def each_returning(value: Any, names: str) -> dict[str, Callable[..., Any]]:
    """A function for each name. Dynamo has rules for PyTorch's functions, and refuses one that goes by two names."""
    return {name: returning(value) for name in names.split()}


def lacking(feature: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise Error(f"The virtual GPU does not have {feature}.")

    return refuse
