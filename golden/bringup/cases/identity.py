"""An instruction as plain data, for a saved case's header, and back."""

import hashlib
from dataclasses import MISSING, fields, replace
from typing import Any

import emu
from emu import Error, Format, Instruction
from emu.arithmetic import FAMILIES, Family
from emu.errors import listing, require_choice, suggestion
from emu.internal import as_built_in, get_target
from golden.bringup.cases.bare_unit import BARE_TARGET, bare_instruction


class NotRebuilt(Error):
    """A saved case's instruction cannot be made again from its description. The case can still be compared."""


def parameters_of(unit: Family) -> dict[str, Any]:
    values = {each.name: getattr(unit, each.name) for each in fields(unit) if each.init}
    return {name: value.name if isinstance(value, Format) else value for name, value in values.items()}


def build_unit(family: Any, parameters: dict[str, Any]) -> Family:
    require_choice("family", family, FAMILIES)
    known = {each.name: each for each in fields(FAMILIES[family]) if each.init}
    if unknown := parameters.keys() - known.keys():
        name = min(unknown)
        raise Error(f"{family} has no parameter {name!r}.{suggestion(name, known)} It has {listing(known, 'and')}.")
    if missing := [name for name, each in known.items() if each.default is MISSING and name not in parameters]:
        raise Error(f"{family} needs a value for {listing(missing, 'and')}.")
    return FAMILIES[family](**parameters)


def describe(op: Instruction) -> dict[str, Any]:
    built_in = as_built_in(op.arithmetic)  # a subclass that only gives parameters is saved as its family
    unit = built_in or op.arithmetic
    return {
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


def rebuild(description: dict[str, Any]) -> Instruction:
    try:
        return _rebuilt(description)
    except Error as problem:
        raise NotRebuilt(
            f"The instruction of this case is needed to measure or explain it, but cannot be rebuilt. {problem} "
            "Pass it to golden.load as instruction=."
        ) from None


def _rebuilt(description: dict[str, Any]) -> Instruction:
    target, name, formats = description["target"], description["name"], description["formats"]
    if description["parameters"] is None:
        raise Error(f"Its unit was the Python object {description['family']}, which a file cannot hold.")
    unit = build_unit(description["family"], description["parameters"])
    if target == BARE_TARGET:
        op = bare_instruction(name, unit, description["shape"], description["scale_block"])
    else:
        op = emu.instruction(
            target,
            name,
            inputs=(formats["a"], formats["b"]),
            accumulator=formats["c"],
            scales=formats.get("a_scale"),
            lanes=description["lanes"] if description["lanes"] in get_target(target).wave_sizes else None,
            **description["modifiers"],
        )
    if _layout_digest(op) != description["layout_sha256"]:
        raise Error("Its lane maps were not the catalogue's, and a file does not hold them.")
    is_stock = op.arithmetic == unit and description["evidence"]["arithmetic"] != "custom"
    return op if is_stock else replace(op, arithmetic=unit)


def _layout_digest(op: Instruction) -> str:
    maps = (storage for operand in op.operands.values() if (storage := operand.layout or operand.memory))
    return hashlib.sha256(b"".join(storage.table.astype("<i4").tobytes() for storage in maps)).hexdigest()
