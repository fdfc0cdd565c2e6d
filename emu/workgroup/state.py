"""What the checks keep about one running wave, out of the kernel's sight."""

from dataclasses import dataclass

import numpy as np

from emu.workgroup.faults import Fault, Findings, Who
from emu.workgroup.source import Site


@dataclass(kw_only=True, slots=True, eq=False)
class WaveState:
    who: Who
    target: str
    lanes: int
    active: np.ndarray | None  # if the wave is short of threads, the lanes that exist
    checked: bool
    findings: Findings
    phase: int = 0  # barriers passed
    barrier_site: Site = ()
    poll: object = None  # the last load, if no store or barrier has followed it
    polls: int = 0

    def report(self, fault: Fault) -> None:
        self.findings.add(fault, self.who, self.phase)
