"""What hypotheses give back. A proposal becomes a cause only if it gives the user's bits.

There are three sorts. "C was dropped" is a `ChangedKernel`, which the engine runs. "D was written transposed" is a
`Misplacement` of the right result, and needs no arithmetic. "Rows 32 to 47 were never written" is a `FaultyResult`,
which the hypothesis has worked out for itself.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from golden.checking.emulation.kernel import EmulatedKernel, Move, Points, Reads, gathered
from golden.checking.emulation.tilewise import Values
from golden.checking.schedules.search import Way

USUAL_EVIDENCE = 40  # bits
Injection = Callable[[EmulatedKernel], EmulatedKernel]  # from the right kernel to a faulty one


@dataclass(frozen=True, kw_only=True, eq=False)
class Proposal(ABC):
    kind: str  # that of the `Cause`
    message: str | Callable[[], str]  # no full stop, since a region may follow; a function if it is costly to word
    least_evidence: int = USUAL_EVIDENCE  # bits of agreement that rule out chance, when it fits only some outputs
    is_fallback: bool = False  # not named beside a cause that says the same more plainly
    freedom: float = 0  # the bits of it that were read off the outputs, which the evidence must make up for
    is_everywhere: bool = False  # it cannot hold in some outputs and spare others, as a unit cannot
    note: str | None = None  # another reading of the same bits, which the report gives beside the cause

    @property
    def words(self) -> str:
        return self.message if isinstance(self.message, str) else self.message()

    @abstractmethod
    def values_at(self, points: Points, kernel: EmulatedKernel, expected: np.ndarray) -> np.ndarray:
        """What these outputs would be under this fault, where the right `kernel` gives `expected`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ChangedKernel(Proposal):
    """A kernel that computes something else. `inject` must work on any cut of its rows and columns."""

    inject: Injection = lambda kernel: kernel
    reads: Reads = field(default_factory=dict)  # operands that are read from other places
    is_schedule: bool = False  # the kernel that `inject` gives is one that emu.gemm can be asked for

    def under(self, way: Way) -> "ChangedKernel":
        """The same fault, in a kernel that works in this way."""
        return replace(self, inject=lambda kernel: self.inject(way.apply(kernel)))

    def values_at(self, points: Points, kernel: EmulatedKernel, expected: np.ndarray) -> np.ndarray:
        return self.inject(kernel.at(points, self.reads)).compute().ravel()


@dataclass(frozen=True, kw_only=True, eq=False)
class Misplacement(Proposal):
    """The right values, in the wrong places."""

    source: Move  # where in the right result each output came from
    anchors: Points | None = None  # outputs whose source is certain, if not all are

    def values_at(self, points: Points, kernel: EmulatedKernel, expected: np.ndarray) -> np.ndarray:
        return gathered(expected, self.source(*points))


@dataclass(frozen=True, kw_only=True, eq=False)
class FaultyResult(Proposal):
    """A whole result, for a fault that ties outputs together or says for itself where it applies."""

    result: Callable[[], Values]  # called more than once, so cache it if it is costly

    def values_at(self, points: Points, kernel: EmulatedKernel, expected: np.ndarray) -> np.ndarray:
        return np.asarray(self.result()[points])
