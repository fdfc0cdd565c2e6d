"""Arithmetics that differ a little from a unit: its mutants, and the suspects when a device disagrees with it."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any, NamedTuple

from emu import Error
from emu.arithmetic import Arithmetic, ExactSum, Family, RoundedNetwork, TruncatingSum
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
    for declared in fields(unit):
        name, parameter = declared.name, parameter_of(declared)
        if parameter.needs_scales and not unit.scale_format:
            continue
        old = getattr(unit, name)
        if old is None and parameter.none_means:
            old = getattr(unit, parameter.none_means)
        for new in _nearby_values(unit, parameter, old, reach):
            try:
                changed = replace(unit, **{name: new})
            except Error:  # the family refuses that value
                continue
            if changed != unit:
                wording = parameter.wording_for.get(new, parameter.wording)
                yield Neighbour(wording.format(name=name, new=new, old=old), changed, {name: new})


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
    }
    for behaviour, (family, parameters) in designs.items():
        try:
            yield Neighbour(behaviour, family(**formats, **parameters), {})
        except Error:
            continue
