"""Arithmetics that differ a little from a unit: its mutants, and the suspects when a device disagrees with it."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any, NamedTuple

import emu
from emu import Error
from emu.arithmetic import Arithmetic, ExactSum, Family, RoundedNetwork, TruncatingSum
from emu.arithmetic.order import Node, parse
from emu.errors import listing
from emu.registry import TARGETS
from golden.suspects.rule_changes import RULES, Altered, flushed

# What a parameter's new value says of the device.
WORDS = {
    "fraction_bits": "keeps {new} bits below the largest exponent, not {old}",
    "result_bits": "keeps {new} fraction bits in the result, not {old}",
    "sum_bits": "has {new} bits for the sum, not {old}",
    "c_bits": "keeps {new} bits of c, not {old}",
    "floor": "aligns to an exponent of at least {new}, not {old}",
    "alignment": "cuts each term with the rounding {new}, not {old}",
    "rounding": "rounds the result {new}, not {old}",
    "depth": "rounds after every {new} products, not every {old}",
    "order": "adds in the order {new}",
    "nan": "gives the NaN {new:#x}, not {old:#x}",
}
SWITCHES = {  # when on, and when off
    "flush_inputs": ("reads subnormal inputs as zero", "keeps subnormal inputs"),
    "flush_result": ("flushes subnormal results to zero", "keeps subnormal results"),
    "flush": ("flushes subnormals to zero", "keeps subnormals"),
    "saturate": ("saturates", "does not saturate"),
    "fused": ("adds products without rounding them", "rounds each product before it is added"),
}
# What a parameter that is None amounts to, where the family says.
IMPLIED = {"nan": "nan_bits", "result_bits": "kept_bits", "drops_c_past": "c_bits"}


class Neighbour(NamedTuple):
    """`behaviour` completes "The device ...". `changes` holds the parameters that differ, if that is all that does."""

    behaviour: str
    unit: Arithmetic
    changes: dict[str, Any]


def with_parameter(unit: Family, name: str, new: Any) -> Iterator[Neighbour]:
    """Nothing, if the family refuses that value."""
    old = _value(unit, name)
    try:
        changed = replace(unit, **{name: new})
    except Error:
        return
    words = SWITCHES[name][not new] if name in SWITCHES else WORDS.get(name, "has {name} = {new}, not {old}")
    if name == "depth" and new == 1:
        words = "rounds after every product, not every {old}"
    if changed != unit:
        yield Neighbour(
            words.format(name=name, new=new, old=getattr(unit, name) if name == "drops_c_past" else old),
            changed,
            {name: new},
        )


def _value(unit: Family, name: str) -> Any:
    return getattr(unit, IMPLIED[name]) if getattr(unit, name) is None else getattr(unit, name)


def parameter_steps(unit: Family, reach: int = 1) -> Iterator[Neighbour]:
    """Each parameter changed by up to `reach` of its least steps."""
    for parameter in fields(unit):
        name, rule = parameter.name, parameter.metadata
        if not parameter.init or "format" in rule or (name == "scale_span" and not unit.scale_format):
            continue
        old = _value(unit, name)
        values: list[Any]
        if "choices" in rule:
            values = list(rule["choices"])
        elif isinstance(old, bool):
            values = [not old]
        elif name == "order":
            values = [str(tree)[1:-1] for tree in _reordered(parse(old))]
        elif name == "nan":
            values = [old ^ 1 << unit.accumulator.ignored_bits, old ^ unit.accumulator.sign_bit]
        elif name in ("depth", "groups", "run", "scale_span"):  # these divide k, so they go by halves
            halves = [old >> times for times in range(1, reach + 1) if old % (1 << times) == 0]
            values = [*halves, 2 * old] if name != "depth" else halves or [1]
        else:
            values = [old + sign * step for step in range(1, reach + 1) for sign in (-1, 1)]
            values = [new for new in values if new != old] + [None] * (name == "drops_c_past")
        for new in values:
            yield from with_parameter(unit, name, new)


def _add(x: Node, y: Node) -> Node:
    return Node("+", x.ks + y.ks, (x, y))


def _reordered(tree: Node) -> Iterator[Node]:
    yield from _rebracketed(tree)
    if tree.count("0"):
        yield _without_zeros(tree)


def _rebracketed(node: Node) -> Iterator[Node]:
    """Each tree with one (x + y) + z turned into x + (y + z), or back."""
    if node.kind == "+":
        left, right = node.operands
        if left.kind == "+" and left.operands[0].kind != "0":
            yield _add(left.operands[0], _add(left.operands[1], right))
        if right.kind == "+" and "0" not in (left.kind, right.operands[0].kind):
            yield _add(_add(left, right.operands[0]), right.operands[1])
    for at, operand in enumerate(node.operands):
        for changed in _rebracketed(operand):
            yield Node(node.kind, node.ks, (*node.operands[:at], changed, *node.operands[at + 1 :]))


def _without_zeros(node: Node) -> Node:
    operands = tuple(_without_zeros(operand) for operand in node.operands if operand.kind != "0")
    return operands[0] if node.kind == "+" and len(operands) == 1 else Node(node.kind, node.ks, operands)


def rule_changes(unit: Family) -> Iterator[Neighbour]:
    if unit.accumulator.is_float:
        yield from (Neighbour(behaviour, Altered(unit, **rule), {}) for behaviour, rule in RULES.items())


def giving_nan(neighbour: Neighbour, nan: int) -> Neighbour:
    """The same, but that every NaN result has these bits."""
    behaviour, unit = f"gives {nan:#x} for every NaN", neighbour.unit
    behaviour = f"{neighbour.behaviour}, and {behaviour}" if neighbour.behaviour else behaviour
    is_parameter_change = bool(neighbour.changes) or not neighbour.behaviour
    if isinstance(unit, TruncatingSum) and is_parameter_change:
        return Neighbour(behaviour, replace(unit, nan=nan), neighbour.changes | {"nan": nan})
    assert isinstance(unit, Family | Altered)
    return Neighbour(behaviour, replace(unit if isinstance(unit, Altered) else Altered(unit), nan=nan), {})


def mutants(unit: Family) -> list[Neighbour]:
    """Every change of one parameter or one rule by the least step."""
    return [*parameter_steps(unit), *rule_changes(unit)]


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


def other_targets(unit: Family, k: int) -> Iterator[Neighbour]:
    """Each different unit of the catalogue that takes the same formats and can add k products."""
    owners: dict[Family, list[str]] = {}
    for target in TARGETS.values():
        for lanes in target.wave_sizes:
            for op in emu.instructions(target.name, lanes=lanes, all_formats=True):
                other = op.arithmetic
                if _formats(other) == _formats(unit) and k % other.depth == 0 and other != unit:
                    owners.setdefault(other, []).append(target.name)
    for other, names in owners.items():
        depth = f" (its unit of depth {other.depth})" * (other.depth != unit.depth)
        yield Neighbour(f"behaves as {listing(names)}{depth}", other, {})


def _formats(unit: Family) -> tuple[Any, ...]:
    return unit.a, unit.b, unit.accumulator, unit.scale_format
