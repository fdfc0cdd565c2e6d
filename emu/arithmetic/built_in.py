"""Which units run compiled: those of a built-in family, and those of a subclass that leaves its arithmetic alone.

    @dataclass(frozen=True, kw_only=True)
    class MyUnit(TruncatingSum):
        fraction_bits: int = 24

Kernels for this are built from the `TruncatingSum` with the same parameters. A user's code therefore never enters a
kernel, and the cache, which knows only our own sources, cannot go stale. Had `MyUnit` overridden `step`, `define`,
`add` or anything else that they might call, the twin would no longer be its twin, and it would run in Python.
"""

from dataclasses import fields
from functools import cache, cached_property, lru_cache
from typing import Any

from emu.arithmetic import FAMILIES
from emu.arithmetic.family import Arithmetic, Family
from emu.errors import Error

_FAMILY_CLASSES = frozenset(FAMILIES.values())
# These only refuse parameters, which the built-in family then checks for itself.
_CHECKS = frozenset({"validate", "require", "takes", "accumulators"})
_ATTRIBUTE_HOOKS = frozenset({"__getattr__", "__getattribute__"})


def is_compiled(unit: Arithmetic) -> bool:
    return as_built_in(unit) is not None


def as_built_in(unit: Arithmetic) -> Family | None:
    """The unit of a built-in family that is sure to give the same bits, if there is one."""
    if not isinstance(unit, Family):
        return None
    if type(unit) in _FAMILY_CLASSES:
        return unit
    family = _unchanged_family(type(unit))  # type: ignore[arg-type]
    if family is None or _overrides_on_instance(unit, family):
        return None
    try:
        built_in = family(**{name: getattr(unit, name) for name in _parameter_names(family)})
    except Error:
        return None
    return built_in if built_in.scale_format == unit.scale_format else None


def _parameter_names(family: type[Family]) -> set[str]:
    return {declared.name for declared in fields(family) if declared.init}


@cache
def _definition_names(family: Any) -> frozenset[str]:
    """Every method and property that the family's bits might depend on."""
    own = {name for name in dir(family) if not name.startswith("__")}
    return frozenset(own - _parameter_names(family) - _CHECKS) | _ATTRIBUTE_HOOKS


@lru_cache(maxsize=256)
def _unchanged_family(subclass: Any) -> type[Family] | None:
    """The nearest built-in family among its bases, unless another of them overrides part of its definition."""
    family = next((base for base in subclass.__mro__ if base in _FAMILY_CLASSES), None)
    if family is None:
        return None
    added = {name for base in subclass.__mro__ if base not in family.__mro__ for name in vars(base)}
    return None if added & _definition_names(family) else family


def _overrides_on_instance(unit: Family, family: Any) -> bool:
    shadowed = (vars(unit).keys() & _definition_names(family)) - {"evidence"}
    return any(not isinstance(getattr(family, name, None), cached_property) for name in shadowed)
