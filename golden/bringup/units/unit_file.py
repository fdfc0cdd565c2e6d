"""A user's own unit, from a TOML file of a built-in family's parameters. See docs/bring-up/your-unit.md."""

import tomllib
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import emu
from emu import Error, Instruction
from emu.arithmetic import FAMILIES, Family
from emu.errors import flag, listing, printable, require_choice
from golden.bringup.cases.archive import PathLike
from golden.bringup.units.bare_unit import bare_instruction
from golden.bringup.units.identity import build_unit, parameters_of
from golden.bringup.units.lane_maps import with_lane_maps
from golden.files.opening import opened, size_of
from golden.suspects.neighbours import ieee_conventions

MAX_BYTES = 1 << 22  # room for the lane maps of the largest tile, as tables
LANE_MAPS = "lane_maps"
LOOKUP = ("instruction", "lanes", "sparse")  # keys that choose among the instructions of `like`
FAMILY_NAMES = {name.lower(): name for name in FAMILIES}


def read_unit(path: PathLike) -> Instruction:
    """The instruction that a TOML file describes. It runs on the compiled path, and its evidence is `custom`."""
    if size_of(path) > MAX_BYTES:
        raise Error(f"{path} is larger than {MAX_BYTES:,} bytes, so it is not a unit's description.")
    with opened(path, text=True) as file:
        text = file.read()
    try:
        settings = _flattened(tomllib.loads(text))
        maps = settings.pop(LANE_MAPS, {})
        return with_lane_maps(_instruction(Path(path).stem, settings), maps)
    except (tomllib.TOMLDecodeError, RecursionError) as problem:
        if "\0" in text or "\N{REPLACEMENT CHARACTER}" in text:
            raise Error(f"{path} is not UTF-8 text, which TOML must be. Save it as UTF-8.") from None
        raise Error(
            f'{path} is not valid TOML: {problem}. Words need quotes, as in family = "TruncatingSum".'
        ) from None
    except Error as problem:
        raise Error(f"{path}: {problem}") from None


def _plain(key: str) -> str:
    return key.lower().replace("-", "_")


def _flattened(document: dict[str, Any]) -> dict[str, Any]:
    """A heading such as [unit] changes nothing, and nor does letter case."""
    settings: dict[str, Any] = {}
    for key, value in document.items():
        is_heading = isinstance(value, dict) and _plain(key) != LANE_MAPS
        entries = _flattened(value) if is_heading else {key: value}
        for spelling, each in entries.items():
            name = _plain(spelling)
            if name in settings:
                raise Error(f"{name} is given twice. A file describes one unit.")
            settings[name] = each.lower() if isinstance(each, str) and name != "name" else each
    return settings


def _instruction(stem: str, settings: dict[str, Any]) -> Instruction:
    if "inputs" in settings:
        if settings.keys() & {"a", "b"}:
            raise Error("inputs sets both a and b, so give either it or those.")
        settings["a"] = settings["b"] = settings.pop("inputs")
    name, family = printable(str(settings.pop("name", stem))), settings.pop("family", None)
    if family is not None:
        family = FAMILY_NAMES.get(str(family).replace("_", "").replace("-", ""), family)
        require_choice("family", family, FAMILIES)
    if "like" in settings:
        return _like(family, settings)
    if family is None:
        raise Error(f'It needs a family ({listing(FAMILIES)}), or a target to start from, as in like = "sm_80".')
    shape, scale_block = settings.pop("shape", None), settings.pop("scale_block", None)
    return bare_instruction(name, _unit(family, {}, settings), shape, scale_block)


def _like(family: str | None, settings: dict[str, Any]) -> Instruction:
    """A target's instruction, lane maps and all, with some parameters changed or another family in its place."""
    target = settings.pop("like")
    name, lanes, sparse = (settings.pop(key, None) for key in LOOKUP)
    a, b, accumulator, scales = (settings.pop(key, None) for key in ("a", "b", "accumulator", "scales"))
    if name is None and None in (a, b):
        raise Error(f'Say which of the instructions of {target}, as in inputs = "f16" or instruction = "...".')
    op = emu.instruction(
        target, name, inputs=(a, b), accumulator=accumulator, scales=scales, sparse=sparse, lanes=lanes
    )
    own, inherited = type(op.arithmetic).__name__, parameters_of(op.arithmetic)
    if family not in (None, own):
        shared = {"a", "b", "accumulator", "depth", "scales"} & {each.name for each in fields(FAMILIES[family or own])}
        inherited = {key: value for key, value in inherited.items() if key in shared}
    return replace(op, arithmetic=_unit(family or own, inherited, settings))


def _unit(family: str, inherited: dict[str, Any], settings: dict[str, Any]) -> Family:
    """`ieee = true` stands for IEEE 754's conventions, wherever the file names no other."""
    is_ieee = flag("ieee", settings.pop("ieee", False))
    unit = build_unit(family, inherited | settings)
    if not is_ieee:
        return unit
    if not unit.accumulator.is_float:
        raise Error(f"ieee is for floating-point units, but {family} adds integers. Leave it out.")
    return build_unit(family, inherited | ieee_conventions(unit.accumulator) | settings)
