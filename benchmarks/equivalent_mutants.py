"""Which mutants cannot differ from their unit on any input, and why.

Each reason is argued from the formats and parameters, and never from a mutant having survived. mutation.py fails if any
vector exposes a mutant that is claimed here.
"""

from functools import cache

from emu import Instruction
from emu.arithmetic import Family, GroupedSum, RoundedNetwork, WrappingSum
from emu.arithmetic.families.order import Node, parse
from emu.formats import E4M3, E8M0, F32
from golden.bringup.coverage.bins import catalogue
from golden.bringup.stimulus.unit_profile import UnitProfile, span_of
from golden.suspects.neighbours import Neighbour
from golden.suspects.rule_changes import Altered, flushed, saturated, unsigned_zero

NO_EFFECT = "the parameter acts on a part that this unit does not have"
ALREADY = "the unit already does it"
EXACT = "the formats are so narrow that nothing is cut or rounded there"
NEVER_ARISES = "the value that it treats differently never arises"
NO_OVERFLOW = "the largest sum fits both widths"
FINER_FLOOR = "it refines a rounding down that a coarser one follows"
SAME_SCALE = "both spans read the same scale for every product"


def reason(op: Instruction, mutant: Neighbour) -> str | None:
    unit = op.arithmetic
    if isinstance(mutant.unit, Altered):
        return _rule(op, mutant.unit)
    ((name, new),) = mutant.changes.items()
    if name == "scale_span" and (new < unit.scale_span or unit.depth <= unit.scale_span):
        return SAME_SCALE
    if name == "floor" and max(new, unit.floor) - unit.fraction_bits <= UnitProfile.of_one_step(op).reach.low:
        return EXACT if max(new, unit.floor) <= unit.accumulator.min_exponent else None
    if name == "marks_invalid" and "ieee" not in (unit.a.specials, unit.b.specials):
        return NEVER_ARISES
    for family, rules in ((GroupedSum, _grouped), (RoundedNetwork, _network), (WrappingSum, _wrapping)):
        if isinstance(unit, family):
            return rules(unit, name, new)
    return None


@cache
def _unreachable(unit: Family, op: Instruction) -> set[str]:
    return {name for name, why in catalogue(UnitProfile.of_one_step(op)).items() if why}


def _rule(op: Instruction, altered: Altered) -> str | None:
    unit, never = op.arithmetic, _unreachable(op.arithmetic, op)
    if altered.factors is flushed and all(reading.flush != "none" for reading in unit.readings):
        return ALREADY
    if altered.accumulator is flushed and getattr(unit, "c_reading", unit.reading(unit.accumulator)).flush != "none":
        return ALREADY
    if altered.result is flushed and "result: subnormal" in never:
        return ALREADY
    if altered.result is unsigned_zero and "result: -0" in never:
        return NEVER_ARISES
    if altered.result is saturated and unit.accumulator.specials != "ieee":
        return NEVER_ARISES
    return None


def _grouped(unit: GroupedSum, name: str, new: int) -> str | None:
    low, high = span_of(unit.a, unit.b)
    if name == "interleaved" and unit.groups == 1:
        return NO_EFFECT
    if name in ("groups", "interleaved") and high - low <= min(unit.fraction_bits, unit.merge_bits):
        return EXACT
    if name in ("fraction_bits", "merge_bits") and high - low <= min(new, getattr(unit, name)):
        return EXACT
    if name == "merge_bits" and unit.groups == 1 and min(new, unit.merge_bits) >= unit.fraction_bits:
        return NO_EFFECT
    # The products' sum is cut only if c is far larger; the total then loses at most one leading bit, and is cut again.
    if name == "sum_bits" and min(new, unit.sum_bits) > unit.total_bits:
        return FINER_FLOOR
    return None


def _nodes(node: Node) -> list[Node]:
    return [node, *(each for operand in node.operands for each in _nodes(operand))]


def _sums_exactly(unit: RoundedNetwork, node: Node) -> bool:
    low, high = span_of(unit.a, unit.b)
    is_plain = not (node.count("c") or node.count("scale") or unit.scales_factors)
    return is_plain and high + 2 + len(node.ks).bit_length() - low <= F32.fraction_bits + 1


def _network(unit: RoundedNetwork, name: str, new: str) -> str | None:
    low, high = span_of(unit.a, unit.b)
    sums = [node for node in _nodes(unit.tree) if node.kind == "+"]
    if name == "short_first_level" and not any(all(x.kind == "p" for x in node.operands) for node in sums):
        return NO_EFFECT
    if name == "scale_wraps" and not unit.tree.count("scale"):
        return NO_EFFECT
    if name == "ieee_like_inputs" and unit.a.specials == unit.b.specials == "ieee":
        return ALREADY
    if name == "subnormal_shift" and unit.flush:
        return NEVER_ARISES
    if name == "fused":
        in_range = (
            F32.min_exponent <= low and high < F32.max_exponent and not (unit.scales_factors and unit.scales == E8M0)
        )
        if in_range and unit.a.fraction_bits + unit.b.fraction_bits <= 22:
            return EXACT
        # 0 + p rounds p either way. Only the sign of an underflow differs, and adding it to another 0 hides that.
        fusable = [node for node in sums if node.operands[1].kind == "p"]
        if all(node.operands[0].kind == "0" for node in fusable) and unit.tree.count("0") > len(fusable):
            return NO_EFFECT
    if name == "order":
        moved = set(_nodes(unit.tree)) - set(_nodes(parse(new)))
        same_terms = {frozenset(map(str, _leaves(node))) for node in _nodes(parse(new))}
        lowest = min((x for x in moved if frozenset(map(str, _leaves(x))) in same_terms), key=lambda x: len(_nodes(x)))
        if parse(new).count("0") == unit.tree.count("0") and _sums_exactly(unit, lowest):
            return EXACT
    return None


def _leaves(node: Node) -> list[Node]:
    return [each for each in _nodes(node) if each.kind in ("p", "c")]


def _wrapping(unit: WrappingSum, name: str, new: int) -> str | None:
    # Only a pair's exponent with e8m0 scales gets down to where it wraps, and sum_bits moves that place.
    exponents_can_wrap = unit.scales == E8M0
    if name == "exponents_wrap" and not exponents_can_wrap:
        return NEVER_ARISES
    if name != "sum_bits" or (exponents_can_wrap and unit.packing == "pair"):
        return None
    a, b = (2 - 2.0**-format.fraction_bits for format in (unit.a, unit.b))
    gain = {"single": 1, "pair": 1 / 2, "quad": 225 / 512 if unit.scales == E4M3 else 1 / 512}[unit.packing]
    largest = unit.depth * a * b * gain + 2
    return NO_OVERFLOW if largest <= 2 ** (min(new, unit.sum_bits) - 1 - unit.fraction_bits) else None
