"""What hypotheses give back. A proposal becomes a cause only if it gives the user's bits.

There are three sorts. "C was dropped" is a `ChangedKernel`, which the engine runs. "D was written transposed" is a
`Misplacement` of the right result, and needs no arithmetic. "Rows 32 to 47 were never written" is a `FaultyResult`,
which the hypothesis compares with the result itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from golden.checking.emulation.kernel import EmulatedKernel, Move, Points, Reads
from golden.checking.schedules.search import Way

USUAL_EVIDENCE = 40  # bits
Injection = Callable[[EmulatedKernel], EmulatedKernel]  # from the right kernel to a faulty one


@dataclass(frozen=True, kw_only=True, eq=False)
class Proposal:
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


@dataclass(frozen=True, kw_only=True, eq=False)
class ChangedKernel(Proposal):
    """A kernel that computes something else. `inject` must work on any cut of its rows and columns."""

    inject: Injection = lambda kernel: kernel
    reads: Reads = field(default_factory=dict)  # operands that are read from other places
    is_schedule: bool = False  # the kernel that `inject` gives is one that emu.gemm can be asked for

    def under(self, way: Way) -> "ChangedKernel":
        """The same fault, in a kernel that works in this way."""
        return replace(self, inject=lambda kernel: self.inject(way.apply(kernel)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Misplacement(Proposal):
    """The right values, in the wrong places."""

    source: Move  # where in the right result each output came from
    anchors: Points | None = None  # outputs whose source is certain, if not all are


@dataclass(frozen=True, kw_only=True, eq=False)
class FaultyResult(Proposal):
    """A fault that ties outputs together, or says for itself where it applies. Yield it only if a sample fits."""

    refuted: Callable[[], np.ndarray]  # a new mask of all the outputs that it does not give
