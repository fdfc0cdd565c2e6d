"""Looking for an arithmetic that gives every one of a device's results."""

from collections.abc import Hashable, Iterable, Iterator

from emu.arithmetic import Family
from golden.bringup.verifying.device import Device, SeenOutput
from golden.suspects import neighbours
from golden.suspects.neighbours import Neighbour
from golden.suspects.other_targets import other_targets

STARTS = 4  # near misses from which a second change is tried
SECOND_REACH = neighbours.REACH // 2  # its steps


def explanations(device: Device, unit: Family, failures: list[SeenOutput], passes: list[SeenOutput]) -> list[Neighbour]:
    """Every single change that explains all results or, if there is none, the pairs of changes that were found to."""
    unchanged = Neighbour(behaviour="", unit=unit, changes={})
    if with_devices_nan := device.confirmed(unchanged, failures + passes):
        return [with_devices_nan]
    # Failures that the device's NaN accounts for say nothing more. The refusal above left a counterexample that does.
    failures = [seen for seen in device.counterexamples + failures if not device.agrees(unit, seen)]
    sample = failures + passes
    near = neighbours.single_changes(unit)
    far = [*neighbours.other_designs(unit), *other_targets(unit, k=len(sample[0].dot.a))]
    found = _nearest(device, near + far, sample)
    return found or _nearest(device, _second_changes(device, near, failures, passes), sample)


def _nearest(device: Device, suspects: Iterable[Neighbour], sample: list[SeenOutput]) -> list[Neighbour]:
    """Suspects come nearest first, so once a width explains everything, further values of it add nothing."""
    found: dict[Hashable, Neighbour] = {}
    for suspect in suspects:
        kind = _kind_of_change(suspect)
        # A rule can say just what a parameter does, and the parameter comes first.
        is_said = any(each.behaviour.startswith(suspect.behaviour) for each in found.values())
        if kind in found or is_said:
            continue
        if confirmed := device.confirmed(suspect, sample):
            found[kind] = confirmed
    return list(found.values())


def _kind_of_change(suspect: Neighbour) -> Hashable:
    """The same for two suspects that differ only in how far they move a number."""
    if not suspect.changes:
        return suspect.behaviour
    return frozenset((name, "a number" if type(new) is int else new) for name, new in suspect.changes.items())


def _second_changes(
    device: Device, near: list[Neighbour], failures: list[SeenOutput], passes: list[SeenOutput]
) -> Iterator[Neighbour]:
    """One more change to each of the suspects that came closest."""

    def gain(suspect: Neighbour) -> int:
        mended = sum(device.agrees(suspect.unit, seen) for seen in failures)
        if not mended:
            return 0
        return mended - sum(not device.agrees(suspect.unit, seen) for seen in passes)

    scored = [(gain(each), each) for each in near if isinstance(each.unit, Family)]
    closest = [each for points, each in sorted(scored, key=lambda pair: -pair[0]) if points > 0]
    for first in closest[:STARTS]:
        assert isinstance(first.unit, Family)
        for second in (*neighbours.parameter_steps(first.unit, SECOND_REACH), *neighbours.rule_changes(first.unit)):
            if first.changes.keys().isdisjoint(second.changes):
                changes = first.changes | second.changes if second.changes else {}
                yield Neighbour(f"{first.behaviour}, and {second.behaviour}", second.unit, changes)
