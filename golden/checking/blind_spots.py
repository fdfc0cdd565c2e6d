"""Faults that the inputs could not have shown."""

import numpy as np

from emu.errors import listing
from golden.checking.emulation.kernel import EmulatedKernel

ADVICE = "Use random inputs to rule that out."
SAMPLE = 4096  # outputs
MANY_SPECIALS = 0.25  # as a share of the outputs


def blind_spots(kernel: EmulatedKernel, expected: np.ndarray) -> list[str]:
    a, b = kernel.arrays["a"], kernel.arrays["b"]
    if not a.size or not b.size:
        return []
    hidden: dict[str, str] = {}  # each fault, with the reason
    for name, lines, noun in (("A", a, "row"), ("B", b.swapaxes(1, 2), "column")):
        if not lines[:, :1].any() and not lines.any():  # the first test is the quick one
            return [f"{name} is all zeros, so these inputs could not have shown any fault in the product. {ADVICE}"]
        hidden |= _hidden_by(name, lines, noun)
    if not hidden and _is_symmetric(expected.view(kernel.output.bits_dtype)):
        hidden["D written transposed"] = "D is symmetric"
    notes = []
    if hidden:
        reasons = listing(hidden.values(), "and")
        notes.append(f"{reasons}, so these inputs could not have shown: {'; '.join(hidden)}. {ADVICE}")
    stride = max(1, expected.size // SAMPLE) | 1  # odd, so as not to stay in a few columns
    sample = expected.ravel()[::stride].astype(np.float64)
    if (share := np.mean(~np.isfinite(sample))) >= MANY_SPECIALS:
        notes.append(
            f"About {share:.0%} of the expected outputs are NaN or Inf, which could not have shown most faults. "
            "Use smaller, finite inputs."
        )
    return notes


def _hidden_by(name: str, lines: np.ndarray, noun: str) -> dict[str, str]:
    """`lines` is [items, A's rows or B's columns, k]."""
    all_equal, flat = _is_constant(lines, 1), _is_constant(lines, 2)
    constant = f"{name} is constant"
    hidden = {}
    if all_equal:
        hidden[f"{noun}s in the wrong places"] = constant if flat else f"{name}'s {noun}s are all equal"
    if flat:
        hidden["k paired wrongly, or which k were skipped"] = constant if all_equal else f"{name} does not vary along k"
    if _is_symmetric(lines):
        hidden[f"{name} read transposed"] = constant if all_equal else f"{name} is symmetric"
    return hidden


def _is_constant(array: np.ndarray, axis: int) -> bool:
    """Along one axis. Two slices nearly always settle it."""
    first = array.take([0], axis)
    return array.shape[axis] > 1 and bool((array.take([1], axis) == first).all() and (array == first).all())


def _is_symmetric(array: np.ndarray) -> bool:
    square = array.shape[1] == array.shape[2] > 1
    return square and bool((array[:, 0] == array[:, :, 0]).all() and (array == array.swapaxes(1, 2)).all())
