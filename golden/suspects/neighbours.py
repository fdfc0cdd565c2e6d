"""Arithmetics that differ a little from a unit: its mutants, and the suspects when a device disagrees with it."""

import json
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any, NamedTuple

from emu import Error, Format
from emu.arithmetic import Arithmetic, ExactSum, Family, RoundedNetwork, TruncatingSum
from emu.errors import listing
from emu.internal import FloatFamily, parameter_of
from golden.suspects.orders import nearby_orders
from golden.suspects.rule_changes import RULES, Altered, flushed

REACH = 8  # steps of one parameter, which spans the widths of all known units
LIKE_RULES = ("flush_inputs", "flush_result", "zero_sign", "overflow")  # as mutants, the rules stand for these


class Neighbour(NamedTuple):
    """`behaviour` completes "The device ...". `changes` holds the parameters that differ, if that is all that does."""

    behaviour: str
    unit: Arithmetic
    changes: dict[str, Any]


def parameter_steps(unit: Family, reach: int = 1) -> Iterator[Neighbour]:
    """Each parameter changed by up to `reach` of its least steps, nearest first."""
    for name, parameter in declared_parameters(unit).items():
        for new in _nearby_values(unit, parameter, effective_value(unit, name), reach):
            if changed := with_changes(unit, {name: new}):
                yield Neighbour(_wording(unit, name, new), changed, {name: new})


def declared_parameters(unit: Family) -> dict[str, Any]:
    """The declaration of each parameter that can have an effect in this unit."""
    found = {declared.name: parameter_of(declared) for declared in fields(unit) if declared.init}
    return {name: parameter for name, parameter in found.items() if unit.scale_format or not parameter.needs_scales}


def effective_value(unit: Family, name: str) -> Any:
    value, none_means = getattr(unit, name), declared_parameters(unit)[name].none_means
    return getattr(unit, none_means) if value is None and none_means else value


def with_changes(unit: Family, changes: dict[str, Any]) -> Family | None:
    """None if they change nothing, or if the family refuses them."""
    try:
        changed = replace(unit, **changes)
    except Error:
        return None
    return None if changed == unit else changed


def _wording(unit: Family, name: str, new: Any) -> str:
    parameter = declared_parameters(unit)[name]
    if new is None and parameter.none_means:
        new = getattr(with_changes(unit, {name: None}) or unit, parameter.none_means)
    wording = parameter.wording_for.get(new, parameter.wording)
    return str(wording.format(name=name, new=new, old=effective_value(unit, name)))


def as_neighbour(unit: Family | None, other: Family) -> Neighbour:
    """Any other unit for the same formats, with words for how it differs."""
    if unit and type(other) is type(unit):
        changes = {x: getattr(other, x) for x in declared_parameters(unit) if getattr(other, x) != getattr(unit, x)}
        wordings = [_wording(unit, name, new) for name, new in changes.items()]
        return Neighbour("; ".join(wordings), other, changes)
    settings = [f"{name} = {value}" for name, value in settings_of(other).items()]
    return Neighbour(f"is of the family {type(other).__name__}, with {listing(settings, 'and')}", other, {})


def settings_of(unit: Family) -> dict[str, str]:
    """The parameters that are neither formats nor at their defaults, as TOML writes them."""
    settings = {}
    for declared in fields(unit):
        value, kind = getattr(unit, declared.name), parameter_of(declared).kind
        if declared.init and kind != "format" and value != declared.default:
            settings[declared.name] = hex(value) if kind == "nan" else json.dumps(value)
    return settings


def _nearby_values(unit: Family, parameter: Any, old: Any, reach: int) -> list[Any]:
    match parameter.kind:
        case "number" if parameter.turns_on_near:
            centre = getattr(unit, parameter.turns_on_near) if old is None else old
            return [*_around(centre, reach), None]
        case "number":
            return _around(old, reach)
        case "divisor":
            return [*_halves(old, reach), 2 * old]
        case "depth":
            return _halves(old, reach) or [1]
        case "nan":
            last_payload_bit = 1 << unit.accumulator.ignored_bits
            return [old ^ last_payload_bit, old ^ unit.accumulator.sign_bit]
        case "choice":
            return list(parameter.choices)
        case "switch":
            return [not old]
        case "order":
            return nearby_orders(old)
    return []


def _around(number: int, reach: int) -> list[int]:
    return [number + sign * step for step in range(1, reach + 1) for sign in (-1, 1)]


def _halves(number: int, reach: int) -> list[int]:
    return [number >> times for times in range(1, reach + 1) if number % (1 << times) == 0]


def rule_changes(unit: Family) -> Iterator[Neighbour]:
    if unit.accumulator.is_float:
        yield from (Neighbour(behaviour, Altered(unit, **rule), {}) for behaviour, rule in RULES.items())


def giving_nan(neighbour: Neighbour, nan: int) -> Neighbour:
    """The same, but that every NaN result has these bits."""
    unit = neighbour.unit
    behaviour = f"gives {nan:#x} for every NaN"
    if neighbour.behaviour:
        behaviour = f"{neighbour.behaviour}, and {behaviour}"
    is_parameter_change = bool(neighbour.changes) or not neighbour.behaviour
    if isinstance(unit, FloatFamily) and is_parameter_change:
        return Neighbour(behaviour, replace(unit, nan=nan), neighbour.changes | {"nan": nan})
    assert isinstance(unit, Family | Altered)
    altered = unit if isinstance(unit, Altered) else Altered(unit)
    return Neighbour(behaviour, replace(altered, nan=nan), {})


def mutants(unit: Family) -> list[Neighbour]:
    """Every change of one parameter or one rule by the least step."""
    steps = (each for each in parameter_steps(unit) if each.changes.keys().isdisjoint(LIKE_RULES))
    return [*steps, *rule_changes(unit)]


def single_changes(unit: Family) -> list[Neighbour]:
    """Every suspect that differs in one parameter or one rule. For each parameter, the nearest values come first."""
    mended = [
        Neighbour(f"has the known defect {name!r} mended", other, changes) for name, other, changes in repairs(unit)
    ]
    near = [*parameter_steps(unit, REACH), *rule_changes(unit)]
    return near + [each for each in mended if all(each.unit != other.unit for other in near)]


def repairs(unit: Family) -> Iterator[tuple[str, Family, dict[str, Any]]]:
    """For each known defect: its name, the unit without it, and the parameters that differ."""
    for name, changes in unit.repairs().items():
        yield name, replace(unit, **changes), changes


def flushing_results(unit: Family, *, inputs_too: bool) -> Family | None:
    """The unit with subnormal results flushed to zero, if its family has a parameter for that."""
    if not isinstance(unit, TruncatingSum):
        return None
    return replace(unit, flush_inputs=inputs_too, flush_result=True)


def ieee_conventions(accumulator: Format) -> dict[str, Any]:
    """The parameters that give any floating-point family IEEE 754's defaults, and RISC-V's canonical NaN."""
    rules = {"rounding": "nearest_even", "zero_sign": "ieee", "overflow": "ieee"}
    return rules | {"flush_inputs": False, "flush_result": False, "nan": accumulator.ieee_like().nan_bits}


def other_designs(unit: Family) -> Iterator[Neighbour]:
    """The usual ways to build a unit for these formats."""
    formats: dict[str, Any] = {"a": unit.a, "b": unit.b, "accumulator": unit.accumulator}
    if not unit.accumulator.is_float or unit.scale_format:
        return
    yield Neighbour("flushes all subnormals to zero", Altered(unit, flushed, flushed, flushed), {})
    designs: dict[str, tuple[type[Family], dict[str, Any]]] = {
        "rounds after every product, as a chain of fused multiply-adds": (
            RoundedNetwork,
            {"depth": 1, "order": "c + p0", "fused": True},
        ),
        "rounds every product and every addition": (RoundedNetwork, {"depth": 1, "order": "c + p0"}),
        "adds exactly and rounds once": (ExactSum, {"depth": unit.depth}),
        "adds exactly and rounds once, with IEEE 754's zeros": (ExactSum, {"depth": unit.depth, "zero_sign": "ieee"}),
    }
    for behaviour, (family, parameters) in designs.items():
        try:
            yield Neighbour(behaviour, family(**formats, **parameters), {})
        except Error:
            continue
