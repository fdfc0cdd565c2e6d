"""What the checks keep about one running wave, out of the kernel's sight."""

from dataclasses import dataclass, field

import numpy as np

from emu.faults.events import WaveId
from emu.faults.fault import Fault
from emu.faults.findings import Findings
from emu.workgroup.checker.source import Site


@dataclass(kw_only=True, slots=True, eq=False)
class WaveState:
    who: WaveId
    target: str
    lanes: int
    active: np.ndarray | None  # if the wave is short of threads, the lanes that exist
    checked: bool
    findings: Findings
    phase: int = 0  # barriers passed
    barrier_site: Site = ()
    polls: dict[object, int] = field(default_factory=dict)  # times of each load since the last store or barrier

    def report(self, fault: Fault) -> None:
        self.findings.add(fault, self.who, self.phase)
