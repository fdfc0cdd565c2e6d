"""Formats and operands that the catalogue does not have, as plain data for a saved case's header, and back."""

from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from emu import Error, Format, Layout, Operand, get_format
from emu.formats import INDEX

MAPS = ("layout", "memory")


def saved_format(format: Format) -> str | dict[str, Any]:
    """Its name, if that says everything."""
    try:
        if loaded_format(format.name) == format:
            return format.name
    except Error:
        pass
    return asdict(format) | {"dtype": format.dtype.name}


def loaded_format(saved: str | dict[str, Any]) -> Format:
    if isinstance(saved, dict):
        return replace(Format(**saved), dtype=np.dtype(saved["dtype"]))
    return INDEX if saved == INDEX.name else get_format(saved)


def saved_operand(operand: Operand, usual: Operand | None) -> dict[str, Any]:
    """The fields in which it differs from the usual one. With none of its class to start from, all of them."""
    is_same_class = type(operand) is type(usual)
    saved: dict[str, Any] = {} if is_same_class else {"class": type(operand).__name__}
    for declared in fields(Operand):
        value = getattr(operand, declared.name)
        is_only_wording = not declared.compare
        if is_only_wording or (is_same_class and value == getattr(usual, declared.name)):
            continue
        if isinstance(value, Layout):
            value = value.table.tolist()
        elif isinstance(value, Format):
            value = saved_format(value)
        elif isinstance(value, tuple):
            value = np.array(value).tolist()
        saved[declared.name] = value
    return saved


def loaded_operand(saved: dict[str, Any], usual: Operand | None) -> Operand:
    values: dict[str, Any] = {}
    for name, value in saved.items():
        if value is None or name in ("class", "name"):
            values[name] = value
        elif name in MAPS:
            values[name] = Layout(value)
        elif isinstance(value, str | dict):
            values[name] = loaded_format(value)
        else:
            values[name] = tuple(value) if isinstance(value, list) else value
    own_class = values.pop("class", None)
    if own_class == Operand.__name__:
        return Operand(**values)
    if own_class or usual is None:
        raise Error(f"One of its operands was the Python object {own_class}, which a file cannot hold.")
    return replace(usual, **values)
