"""What hypotheses give back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from golden.checking.emulation.kernel import EmulatedKernel, Move, Points


@dataclass(frozen=True, kw_only=True, eq=False)
class ChangedKernel:
    """A faulty kernel that is proposed. It becomes a cause only if it gives the user's bits."""

    kind: str
    message: str | Callable[[], str]  # no full stop, since a region may follow
    inject: Callable[[EmulatedKernel], EmulatedKernel] = lambda kernel: (
        kernel
    )  # it is given any cut of rows and columns
    reads: Mapping[str, Move] = field(default_factory=dict)  # operands that are read from other places
    source: Move | None = None  # or: where in the right result each output came from
    result: Callable[[], np.ndarray] | None = None  # or: the whole faulty result
    anchors: Points | None = None  # outputs whose source is certain, if not all are
    least_evidence: int = 40  # bits of agreement that rule out chance, when it fits only some outputs
    is_schedule: bool = False  # the kernel that `inject` gives is one that emu.gemm can be asked for
    is_fallback: bool = False  # not named beside a cause that says the same more plainly

    @property
    def words(self) -> str:
        return self.message if isinstance(self.message, str) else self.message()
