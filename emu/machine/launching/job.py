"""What is to be launched, and what has come of it so far."""

from dataclasses import dataclass
from typing import NamedTuple

from emu.faults.fault import Fault
from emu.machine.bytecode.kernel import LaunchShape, LoweredKernel
from emu.machine.launching.address_space import AddressSpace

ALWAYS_CHECKED = ("out-of-bounds", "deadlock", "trap")


@dataclass(frozen=True, kw_only=True)
class Job:
    kernel: LoweredKernel
    shape: LaunchShape
    memory: AddressSpace
    check: bool
    ignore: frozenset[str]
    bank_conflicts: bool
    max_steps: int | None
    fill: int = 0  # the byte that shared and local memory start as


class LaunchFinding(NamedTuple):
    fault: Fault
    cluster: int
    is_warning: bool = False
    needs_proof: bool = False  # a warning that becomes a fault if it turns out to change the results
    caveat: str = ""

    def is_looked_for(self, job: Job) -> bool:
        return job.check or self.fault.kind in ALWAYS_CHECKED

    def fails(self, job: Job) -> bool:
        return self.is_looked_for(job) and not self.is_warning and self.fault.kind not in job.ignore
