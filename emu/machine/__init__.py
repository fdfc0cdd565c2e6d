"""Runs a compiler's output on the processor, with a GPU's bits, and finds its races. See docs/running/machine.md."""

from emu.machine.arguments import Struct
from emu.machine.launching.bank_conflicts import BankConflict
from emu.machine.launching.outcome import KernelRun
from emu.machine.loading import load
from emu.machine.program import Program
from emu.machine.tensor_map import TensorMap

__all__ = ["BankConflict", "KernelRun", "Program", "Struct", "TensorMap", "load"]
