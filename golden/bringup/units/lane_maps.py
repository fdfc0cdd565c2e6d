"""The lane maps in a unit's TOML file. See docs/bring-up/your-unit.md.

[lane_maps]
a = { lane = "m0 m1", slot = "k0 k1" }     # the index bit that each bit of lane and slot feeds, from bit 0 up
c = [[[0, 0], [0, 1]], [[1, 0], [1, 1]]]   # or for each lane, the [row, column] in each slot
"""

from dataclasses import replace
from typing import Any

from emu import Error, Instruction, Layout, Operand
from emu.errors import listing, require_choice

AXES = {"a": "mk", "b": "kn", "c": "mn", "d": "mn", "a_scale": "mk", "b_scale": "kn"}  # of rows, and of columns
MOST_BITS = 20  # of lane and slot together
FORMS = 'Write it as { lane = "m0 m1", slot = "k0 k1" }, or list the [row, column] in each slot of each lane.'


def with_lane_maps(op: Instruction, maps: Any) -> Instruction:
    """C and D share a map unless each is given one."""
    if not isinstance(maps, dict):
        raise Error("lane_maps must be a heading, [lane_maps], with a line for each operand.")
    given = {name.lower(): each for name, each in maps.items()}
    if given.keys() & {"c", "d"}:
        given = {"c": given.get("d"), "d": given.get("c")} | given
    operands: dict[str, Any] = {}
    for name, each in given.items():
        require_choice("An operand in lane_maps", name, [known for known in op.operands if known in AXES])
        try:
            operands[name] = _mapped(op.operands[name], each)
        except Error as problem:
            raise Error(f"lane_maps.{name}: {problem}") from None
    return replace(op, **operands) if operands else op


def _mapped(operand: Operand, given: Any) -> Operand:
    entries = given if isinstance(given, dict) else {"table": given}
    settings = {key.lower(): value for key, value in entries.items()}
    slot_bits = settings.pop("slot_bits", operand.slot_bits)
    if slot_bits is not None and type(slot_bits) is not int:
        raise Error(f"slot_bits is {slot_bits!r}, but must be a whole number.")
    if settings.keys() == {"table"}:
        layout = _from_table(settings["table"])
    elif settings.keys() <= {"lane", "slot"}:
        layout = _from_bits(settings, AXES[operand.name])
    else:
        raise Error(f"It has {listing(settings, 'and')}. {FORMS}")
    mapped = replace(operand, layout=layout, memory=None, slot_bits=slot_bits)
    mapped.storage.places  # noqa: B018  # refuses a map of the wrong shape, or one with a hole
    return mapped


def _from_table(table: Any) -> Layout:
    try:
        return Layout(table)
    except Error:
        raise
    except (ValueError, OverflowError):
        raise Error("Its lanes do not all have the same number of slots. Mark an unused slot as [-1, -1].") from None


def _from_bits(settings: dict[str, Any], axes: str) -> Layout:
    if not all(isinstance(text, str) for text in settings.values()):
        raise Error(f"lane and slot must be text. {FORMS}")
    as_rows_and_columns = str.maketrans(axes + ",", "rc ")
    lane, slot = (settings.get(key, "").lower().translate(as_rows_and_columns) for key in ("lane", "slot"))
    names = f"{lane} {slot}".split()
    if len(names) > MOST_BITS or any(name[1:].isdecimal() and int(name[1:9]) >= MOST_BITS for name in names):
        raise Error(f"A map has at most {MOST_BITS} index bits.")
    if strays := [name for name in names if name[0] in "mnk"]:
        raise Error(f"{strays[0]} is no index bit of this operand, whose axes are {listing(axes, 'and')}.")
    return Layout.from_bits(lane=lane, slot=slot)
