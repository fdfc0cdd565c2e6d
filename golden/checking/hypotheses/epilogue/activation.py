"""An activation is applied that was not asked for, or left out, or applied before the bias."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from emu.internal import ACTIVATIONS, activated, activation_name
from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.emulation.rounding_bound import could_give
from golden.checking.emulation.tilewise import Window, by_tiles
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel, FaultyResult, Proposal

KIND = "activation"
LIBRARY = ", but for the last bits, which vary with the library"
UNWRITTEN = "Outputs that were never written may hold zero too, but these zeros are just where the sums are negative."


def propose(case: Investigation, focus: Focus) -> Iterator[Proposal]:
    kernel, own = case.kernel, case.kernel.epilogue.activation
    if not case.may_reorder or not case.gross[focus.probe].any():
        return
    instead = f" in the place of {activation_name(own)}" if own else ", which was not asked for"
    if own:
        message = f"The activation, {activation_name(own)}, was left out"
        yield ChangedKernel(kind=KIND, message=message, inject=partial(EmulatedKernel.finishing, activation=None))
    if own == "relu" and "bias" in kernel.arrays:
        yield ChangedKernel(kind=KIND, message="The ReLU was applied before the bias", inject=_before_bias)
    if own != "relu":
        inject = partial(EmulatedKernel.finishing, activation="relu")
        yield ChangedKernel(kind=KIND, message=f"A ReLU was applied{instead}", inject=inject, note=UNWRITTEN)
    if kernel.working.is_float:
        yield from _smooth(case, focus, instead)


def _smooth(case: Investigation, focus: Focus, instead: str) -> Iterator[FaultyResult]:
    """No emulation has a library's own bits, so an output counts as given if it is within their spread."""
    kernel = case.kernel
    sums = kernel.at(focus.probe).unrounded().compute().ravel()
    for name in (each for each in ACTIVATIONS if each not in ("relu", kernel.epilogue.activation)):
        other = kernel.finishing(activation=name, round_before_bias=False)
        if _is_given(case, other, sums, focus.probe).all():
            refuted = partial(by_tiles, case.shape, partial(_refuted_in, case, other))
            yield FaultyResult(kind=KIND, message=f"{name} was applied{instead}{LIBRARY}", refuted=refuted)


def _is_given(case: Investigation, kernel: EmulatedKernel, sums: np.ndarray, where: Any) -> np.ndarray:
    """By the activation of the sums, or of the rounded sums, as another kernel would apply it."""
    rounded = sums.astype(kernel.output.dtype).astype(sums.dtype)
    outcome, exactly = case.outcome[where], np.zeros(())
    return np.asarray(could_give(kernel, outcome, sums, exactly) | could_give(kernel, outcome, rounded, exactly))


def _refuted_in(case: Investigation, kernel: EmulatedKernel, window: Window) -> np.ndarray:
    return ~_is_given(case, kernel, case.kernel.cut(*window).unrounded().compute_all(), window)


def _before_bias(kernel: EmulatedKernel) -> EmulatedKernel:
    bias = kernel.arrays["bias"]
    return kernel.holding(bias=None).finishing(activation=lambda x: activated("relu", x) + bias)
