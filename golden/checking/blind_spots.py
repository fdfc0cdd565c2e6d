"""Faults that the inputs could not have shown."""

import numpy as np

from emu.errors import listing
from golden.checking.emulation.kernel import EmulatedKernel

ADVICE = "Use random inputs to rule that out."


def blind_spots(kernel: EmulatedKernel, expected: np.ndarray) -> list[str]:
    a, b = kernel.arrays["a"], kernel.arrays["b"]
    if not a.size or not b.size:
        return []
    hidden = {}
    for name, array, outer, inner, noun in (("A", a, 1, 2, "row"), ("B", b, 2, 1, "column")):
        if not array[:, :1].any() and not array.any():
            return [f"{name} is all zeros, so these inputs could not have shown any fault in the product. {ADVICE}"]
        alike, flat = _is_constant(array, outer), _is_constant(array, inner)
        if alike:
            hidden[f"{noun}s in the wrong places"] = (
                f"{name} is constant" if flat else f"{name}'s {noun}s are all equal"
            )
        if flat:
            hidden["k paired wrongly, or which k were skipped"] = (
                f"{name} {'is constant' if alike else 'does not vary along k'}"
            )
        if _is_symmetric(array):
            hidden[f"{name} read transposed"] = f"{name} is {'constant' if alike else 'symmetric'}"
    if not hidden and _is_symmetric(expected.view(kernel.output.bits_dtype)):
        hidden["D written transposed"] = "D is symmetric"
    notes = []
    if hidden:
        reasons = listing(hidden.values(), "and")
        notes.append(f"{reasons}, so these inputs could not have shown: {'; '.join(hidden)}. {ADVICE}")
    sample = expected.ravel()[:: max(1, expected.size // 4096) | 1].astype(np.float64)
    if (share := np.mean(~np.isfinite(sample))) >= 0.25:
        notes.append(
            f"About {share:.0%} of the expected outputs are NaN or Inf, which could not have shown most faults. "
            "Use smaller, finite inputs."
        )
    return notes


def _is_constant(array: np.ndarray, axis: int) -> bool:
    """Along one axis. Two slices nearly always settle it."""
    first = array.take([0], axis)
    return array.shape[axis] > 1 and bool((array.take([1], axis) == first).all() and (array == first).all())


def _is_symmetric(array: np.ndarray) -> bool:
    square = array.shape[1] == array.shape[2] > 1
    return square and bool((array[:, 0] == array[:, :, 0]).all() and (array == array.swapaxes(1, 2)).all())
