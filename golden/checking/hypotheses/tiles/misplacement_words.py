"""Saying how outputs are misplaced: by a rule on index bits or on lanes if there is one, or else by examples."""

from collections.abc import Iterator

import numpy as np

from golden.checking import wording
from golden.checking.emulation.kernel import Move, Points, gathered
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.index_maps.index_bits import crossing

SAMPLE = 1024  # wrong outputs, and as many from anywhere, at which a rule must hold
FEWEST_ANCHORS = 16  # to infer a rule from
MOST_EXAMPLES = 3
MOST_SEARCHED = 1 << 16  # outputs, for examples


def misplacement_words(case: Investigation, focus: Focus, move: Move, anchors: Points | None) -> str:
    how = _rule(case, focus, move, anchors) or _examples(case, focus, move)
    return f"The right values are in the wrong places: {how}"


def _rule(case: Investigation, focus: Focus, move: Move, anchors: Points | None) -> str | None:
    names = (case.unit, "row", "column")
    for places in _trial_places(case, focus, anchors):
        sources = tuple(np.broadcast_arrays(*move(*places)))
        sure = ~(np.abs(case.theirs[places] - gathered(case.ours, sources)) > 2 * case.tolerance[places])
        places, sources = (tuple(index[sure] for index in each) for each in (places, sources))
        clause = crossing(dict(zip(names, places, strict=True)), dict(zip(names, sources, strict=True)))
        in_lanes = _in_lanes(case, places, sources)
        if clause and in_lanes:
            return f"{clause} (in D's registers, {in_lanes})"
        if clause or in_lanes:
            return clause or f"in the registers of D, {in_lanes}"
    return None


def _trial_places(case: Investigation, focus: Focus, anchors: Points | None) -> Iterator[Points]:
    """A rule must hold at the wrong outputs. Those alone fit several rules, so right ones around them are added."""
    wrong, anywhere = focus.sample(SAMPLE), case.anywhere(SAMPLE)
    if anchors and len(anchors[0]) >= FEWEST_ANCHORS:
        yield anchors
    # Past the last power of two, a rule may ask for an index that does not exist.
    inside = [index % (1 << (size.bit_length() - 1)) for index, size in zip(anywhere, case.shape, strict=True)]
    for right in (anywhere, inside):
        yield tuple(np.r_[x, y] for x, y in zip(wrong, right, strict=True))


def _in_lanes(case: Investigation, places: Points, sources: Points) -> str | None:
    """The same, as the lane map that the kernel stored with, if nothing left its instruction's tile."""
    d = case.kernel.op.d
    tile = (1, *d.shape[-2:])
    if not d.layout or any((x // size != y // size).any() for x, y, size in zip(places, sources, tile, strict=True)):
        return None
    ours, theirs = (d.sources[0, row % tile[1], column % tile[2]].T for _, row, column in (places, sources))
    return crossing(dict(zip(("lane", "slot"), ours, strict=True)), dict(zip(("lane", "slot"), theirs, strict=True)))


def _examples(case: Investigation, focus: Focus, move: Move) -> str:
    places = focus.first(MOST_SEARCHED)
    offsets = np.array(np.broadcast_arrays(*move(*places))) - places
    examples: list[str] = []
    left = offsets.any(axis=0)
    while left.any() and len(examples) < MOST_EXAMPLES:
        offset = offsets[:, left.argmax(), None]
        alike = (offsets == offset).all(axis=0)
        here = np.array(places)[:, alike]
        here = here if all(len(wording.ranges(index)) == 1 for index in here) else here[:, :1]
        examples.append(f"at {case.place(here)} stands what belongs at {case.place(here + offset)}")
        left &= ~alike
    if left.any():
        examples.append("and so on")
    return "; ".join(examples)
