"""An instruction as plain data, for a saved case's header, and back.

A description names the instruction to start from, and under `own` holds whatever differed from that one.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import MISSING, fields, replace
from typing import Any

from emu import Error, Format, Instruction, Layout, instruction
from emu.arithmetic import FAMILIES, Family
from emu.errors import listing, require_choice, suggestion
from emu.internal import Sparsity, as_built_in, get_target
from golden.bringup.units.bare_unit import BARE_TARGET, bare_instruction, without_lane_maps
from golden.bringup.units.saved_operands import loaded_format, loaded_operand, saved_format, saved_operand

Description = dict[str, Any]
Shapes = Mapping[str, tuple[int, ...]]  # of one tile's words, for each array of a case


class NotRebuilt(Error):
    """A saved case's instruction cannot be made again from its description. The case can still be compared."""


def parameters_of(unit: Family) -> dict[str, Any]:
    values = {each.name: getattr(unit, each.name) for each in fields(unit) if each.init}
    return {name: saved_format(value) if isinstance(value, Format) else value for name, value in values.items()}


def build_unit(family: Any, parameters: dict[str, Any]) -> Family:
    require_choice("family", family, FAMILIES)
    known = {each.name: each for each in fields(FAMILIES[family]) if each.init}
    if unknown := parameters.keys() - known.keys():
        name = min(unknown)
        raise Error(f"{family} has no parameter {name!r}.{suggestion(name, known)} It has {listing(known, 'and')}.")
    if missing := [name for name, each in known.items() if each.default is MISSING and name not in parameters]:
        raise Error(f"{family} needs a value for {listing(missing, 'and')}.")
    formats: dict[str, Any] = {
        name: loaded_format(value) for name, value in parameters.items() if isinstance(value, dict)
    }
    return FAMILIES[family](**parameters | formats)


def describe_unit(op: Instruction) -> dict[str, Any]:
    """Its formats, family and parameters, which are all that coverage depends on."""
    built_in = as_built_in(op.arithmetic)
    formats = {"a": op.a.format.name, "b": op.b.format.name, "accumulator": op.c.format.name}
    family = {"family": type(built_in or op.arithmetic).__name__, "depth": int(op.arithmetic.depth)}
    return formats | family | (parameters_of(built_in) if built_in else {})


def describe(op: Instruction) -> Description:
    built_in = as_built_in(op.arithmetic)  # a subclass that only gives parameters is saved as its family
    unit = built_in or op.arithmetic
    description = {
        "target": op.target,
        "name": op.name,
        "shape": [op.m, op.n, op.k],
        "blocks": op.blocks,
        "lanes": op.lanes,
        "modifiers": dict(op.modifiers),
        "scale_block": op.scale_block,
        "formats": {name: operand.format.name for name, operand in op.operands.items()},
        "layout_sha256": _layout_digest(op),
        "family": type(unit).__name__,
        "depth": int(unit.depth),
        "parameters": parameters_of(built_in) if built_in else None,
        "evidence": {"layout": str(op.evidence.layout), "arithmetic": str(op.evidence.arithmetic)},
    }
    return description | {"own": _differences(op, _usual(description, built_in))}


def format_of(description: Description, operand: str) -> Format:
    """This needs no instruction."""
    own = (description.get("own") or {}).get("operands", {}).get(operand, {})
    return loaded_format(own.get("format", description["formats"][operand]))


def _usual(description: Description, unit: Family | None) -> Instruction | None:
    """The instruction of this name, as it is before a user changes it."""
    target, name, formats = description["target"], description["name"], description["formats"]
    try:
        if target == BARE_TARGET:
            return bare_instruction(name, unit, description["shape"], description["scale_block"]) if unit else None
        return instruction(
            target,
            name,
            inputs=(formats["a"], formats["b"]),
            accumulator=formats["c"],
            scales=formats.get("a_scale"),
            lanes=description["lanes"] if description["lanes"] in get_target(target).wave_sizes else None,
            **description["modifiers"],
        )
    except Error:
        return None


def _differences(op: Instruction, usual: Instruction | None) -> dict[str, Any] | None:
    if usual and (op.operands, *_rules(op)) == (usual.operands, *_rules(usual)):
        return None
    usual_operands = usual.operands if usual else {}
    return {
        "operands": {name: saved_operand(x, usual_operands.get(name)) for name, x in op.operands.items()},
        "sparsity": op.sparsity and list(op.sparsity),
        "keeps_unused": op.keeps_unused,
    }


def _rules(op: Instruction) -> tuple[Any, ...]:
    return op.sparsity, op.keeps_unused, op.scale_block


def rebuild(description: Description, shapes: Shapes | None) -> Instruction:
    """`shapes` is None for a case of dot products, which can do without lane maps."""
    try:
        return _rebuilt(description, shapes)
    except Error as problem:
        raise NotRebuilt(
            f"The instruction of this case is needed to measure or explain it, but cannot be rebuilt. {problem} "
            "Pass it to golden.load as instruction=."
        ) from None


def _rebuilt(description: Description, shapes: Shapes | None) -> Instruction:
    if description["parameters"] is None:
        raise Error(f"Its unit was the Python object {description['family']}, which a file cannot hold.")
    unit = build_unit(description["family"], description["parameters"])
    usual = _usual(description, unit)
    if usual and usual.arithmetic == unit and description["evidence"]["arithmetic"] != "custom":
        unit = usual.arithmetic  # which has its evidence
    if description.get("own"):
        op = _with_own_operands(description, usual, unit)
    elif usual:
        op = usual if unit is usual.arithmetic else replace(usual, arithmetic=unit)
    else:
        raise Error(f"This wavemu has no {description['name']} of these formats for {description['target']}.")
    if shapes is None:
        has_its_maps = _layout_digest(op) == description["layout_sha256"] and op.lanes == description["lanes"]
        return op if has_its_maps else without_lane_maps(op)
    op = _with_lanes_of(op, shapes)
    if not fits_registers(op, description, shapes):
        raise Error("Its lane maps were not the catalogue's, and the wavemu that saved it did not keep them.")
    return op


def _with_own_operands(description: Description, usual: Instruction | None, unit: Family) -> Instruction:
    own, usual_operands = description["own"], usual.operands if usual else {}
    sparsity = own["sparsity"] and Sparsity(*own["sparsity"])
    if usual and usual.sparsity == sparsity:
        sparsity = usual.sparsity
    operands: dict[str, Any] = {x: loaded_operand(saved, usual_operands.get(x)) for x, saved in own["operands"].items()}
    return Instruction(
        name=description["name"],
        target=description["target"],
        arithmetic=unit,
        sparsity=sparsity,
        scale_block=description["scale_block"],
        keeps_unused=own["keeps_unused"],
        modifiers=description["modifiers"],
        opcode=usual.opcode if usual else "",
        **operands,
    )


def _with_lanes_of(op: Instruction, shapes: Shapes) -> Instruction:
    """A file without `own` has only a digest of its maps' entries, and its registers say how many make a lane."""
    changed: dict[str, Any] = {}
    for name, operand in op.operands.items():
        layout, lanes = operand.layout, shapes[name][0]
        if layout and layout.lanes != lanes and layout.lanes * layout.slots % lanes == 0:
            changed[name] = replace(operand, layout=Layout(layout.table.reshape(lanes, -1, 3)))
    return replace(op, **changed) if changed else op


def fits_registers(op: Instruction, description: Description, shapes: Shapes) -> bool:
    """Whether it has the lane maps by which a case's tiles were packed."""
    packed = {name: operand for name, operand in op.operands.items() if operand.layout or operand.memory}
    has_their_shapes = all(operand.packed_shape == shapes.get(name) for name, operand in packed.items())
    return has_their_shapes and _layout_digest(op) == description["layout_sha256"]


def _layout_digest(op: Instruction) -> str:
    maps = (storage for operand in op.operands.values() if (storage := operand.layout or operand.memory))
    return hashlib.sha256(b"".join(storage.table.astype("<i4").tobytes() for storage in maps)).hexdigest()
