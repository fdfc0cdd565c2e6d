"""The catalogue's other units that could have taken the same inputs."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import emu
from emu import Instruction
from emu.arithmetic import Family
from emu.errors import listing
from emu.internal import get_target
from golden.suspects.neighbours import Neighbour


class Occurrence(NamedTuple):
    """One place in the catalogue where a unit is found."""

    op: Instruction
    target: str
    lanes: int
    has_usual_lanes: bool


def other_units(
    unit: Family | None, accepts: Callable[[Instruction], bool], lanes: int | None = None
) -> dict[Family, list[Occurrence]]:
    """Each other unit among the instructions that `accepts` passes. A target that can be built for any number of lanes
    is taken to have `lanes` as a rule.
    """
    found: dict[Family, list[Occurrence]] = {}
    for target in emu.targets():
        sizes = get_target(target).wave_sizes
        is_built_to_size = len(sizes) > 2  # a GPU has one wave size, or two
        usual = lanes if is_built_to_size and lanes is not None and lanes in sizes else sizes[0]
        for size in dict.fromkeys([usual, *sizes]):
            for op in emu.instructions(target, lanes=size, all_formats=True):
                if accepts(op) and op.arithmetic != unit:
                    found.setdefault(op.arithmetic, []).append(Occurrence(op, target, size, size == usual))
    return found


def other_targets(unit: Family, k: int) -> Iterator[Neighbour]:
    """Those that take exactly the same formats and can add k products."""

    def accepts(op: Instruction) -> bool:
        return _takes(op.arithmetic, formats_of(unit), k)

    for other, occurrences in other_units(unit, accepts).items():
        behaviour = f"behaves as {listing(each.target for each in occurrences)}"
        if other.depth != unit.depth:
            behaviour += f" (its unit of depth {other.depth})"
        yield Neighbour(behaviour, other, {})


def units_for(formats: dict[str, Any], k: int) -> list[Family]:
    """All of the catalogue's that take these formats and can add k products."""
    return list(other_units(None, lambda op: _takes(op.arithmetic, formats, k)))


def _takes(unit: Family, formats: dict[str, Any], k: int) -> bool:
    return formats_of(unit) == formats and k % unit.depth == 0


def formats_of(unit: Family) -> dict[str, Any]:
    """Its parameters a, b and accumulator, and scales if it has any."""
    formats = {"a": unit.a, "b": unit.b, "accumulator": unit.accumulator}
    return formats | {"scales": unit.scale_format} if unit.scale_format else formats
