"""Shrinking for a flow of files: the next vectors to run, which are the smallest failures with terms left out."""

import numpy as np

from emu import Error
from golden.bringup.cases.own_stimulus import dots_of_bits, tiles_of_bits
from golden.bringup.cases.vectors import Case, Dots, Vectors
from golden.bringup.identifying.black_box import joined, selected
from golden.bringup.stimulus.outputs import bits_of_dots
from golden.bringup.verifying import shrinking, triage
from golden.bringup.verifying.device import Device, SeenOutput

DOTS_FOLLOWED, TILES_FOLLOWED = 16, 2  # failures of each class
MOST_TERMS = 1025  # the candidates' size grows with the square of this


def next_vectors(device: Device) -> Vectors | None:
    """Of the case's own kind. None if nothing fails, or if the case is a follow-up that left nothing to try."""
    case, op = device.case, device.op
    if op.is_modified and isinstance(case, Case):
        raise Error(f"The modifiers of {op.name} move its terms, so its tiles cannot be shrunk. Use dot products.")
    failures = triage.survey(device, each=DOTS_FOLLOWED if isinstance(case, Dots) else TILES_FOLLOWED).smallest
    if not failures:
        return None
    masks = shrinking.masks_of(bits_of_dots(op, [seen.dot for _, seen in failures]))
    if masks.shape[1] > MOST_TERMS:
        raise Error(f"Dot products of more than {MOST_TERMS - 1:,} terms cannot be followed up. Use a smaller k.")
    sizes, earlier = sorted(masks.sum(axis=1).tolist()), case.header.get("followed_up")
    if earlier and _is_finished(sizes, earlier):
        return None
    # Each failure stays beside its candidates, so that the next report has it even if none of them fails.
    tried = [np.vstack([mask, shrinking.candidates(mask)]) for mask in masks]
    found: Vectors
    if isinstance(case, Dots):
        own_bits = selected(case.inputs, np.array([seen.vector for _, seen in failures]))
        vectors = np.repeat(np.arange(len(failures)), [len(own) for own in tried])
        bits = shrinking.masked(own_bits, vectors, np.concatenate(tried))
        if sizes[0] > shrinking.PAIR:
            bits = joined([bits, shrinking.folded(op, own_bits)[1]])
        found = dots_of_bits(op, _distinct(bits))
    else:
        assert isinstance(case, Case)
        parts = [_lone_outputs(case, seen, own) for (_, seen), own in zip(failures, tried, strict=True)]
        found = tiles_of_bits(op, {name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    found.header["followed_up"] = sizes
    return found


def _is_finished(sizes: list[int], earlier: list[int]) -> bool:
    """From the sorted sizes of a follow-up's smallest failures, and of those that it was made from."""
    all_subsets_were_run = earlier[-1] <= shrinking.MOST_TRIED_WHOLE
    return sizes[0] >= earlier[0] or (all_subsets_were_run and sizes[0] <= shrinking.PAIR)


def _distinct(bits: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    _, first = np.unique(np.column_stack(list(bits.values())), axis=0, return_index=True)
    return {name: x[np.sort(first)] for name, x in bits.items()}


def _lone_outputs(case: Case, seen: SeenOutput, masks: np.ndarray) -> dict[str, np.ndarray]:
    """The failure's tile, and for each mask a tile that has only those terms, in the same lanes as before."""
    op, (block, row, column) = case.instruction, seen.place
    whole = {name: x.view(f"u{x.itemsize}") for name, x in case.take([seen.vector]).matrices.items() if name != "d"}
    tiles = {name: np.repeat(x, 1 + len(masks), axis=0) for name, x in whole.items()}
    a, b, c = (tiles[name].reshape(1 + len(masks), op.blocks, *tiles[name].shape[-2:])[1:] for name in "abc")
    b_rows = np.arange(op.k)
    if op.sparsity:
        b_rows = op.sparsity.columns(whole["index"].reshape(op.blocks, op.m, -1)[block, row])
    a[...] = b[...] = c[...] = 0
    a[:, block, row] = np.where(masks[:, :-1], np.array(seen.dot.a, a.dtype), 0)
    b[:, block, b_rows, column] = np.where(masks[:, :-1], np.array(seen.dot.b, b.dtype), 0)
    c[:, block, row, column] = np.where(masks[:, -1], c.dtype.type(seen.dot.c), 0)
    return tiles
