"""A device's results against golden vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from emu import Error
from golden.bringup import comparison
from golden.bringup.vectors import Vectors


@dataclass(frozen=True, kw_only=True, eq=False)
class Verification:
    outputs: int
    mismatches: int
    failing: np.ndarray  # positions of the vectors with a wrong output

    @property
    def ok(self) -> bool:
        return not self.mismatches


def verify(case: Vectors, results: Any = None, *, explain: bool = True) -> Verification:
    if results is None and case.results is None:
        raise Error("This case is not a recording: it holds no device's results. Give the results too.")
    wrong = comparison.wrong_slots(case, case.result_bits(case.results if results is None else results))
    outputs = int(np.count_nonzero(comparison.slots(case, case.defined)))
    return Verification(outputs=outputs, mismatches=int(wrong.sum()), failing=np.flatnonzero(wrong.any(axis=1)))
