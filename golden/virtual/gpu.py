"""A virtual GPU's settings, and the record of what has run on it."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from emu.errors import flag, require_choice
from emu.internal import fault_kinds
from emu.machine import KernelRun
from emu.workgroup import Fault, KernelError
from golden.virtual import summary
from golden.virtual.devices import device_named

AUTOTUNE_MODES = ("first", "all")


class VirtualGPU:
    """Get one from `golden.virtual_gpu`. Printing it gives the summary that `wavemu run` ends with."""

    _in_use: ClassVar[list["VirtualGPU"]] = []  # blocks may nest

    def __init__(self, target: Any, check: bool, ignore: Iterable[str], autotune: str, bank_conflicts: bool) -> None:
        require_choice("autotune", autotune, AUTOTUNE_MODES)
        self.device = device_named(target)
        self.check = flag("check", check)
        self.ignore = fault_kinds(ignore)
        self.autotune = autotune
        self.bank_conflicts = flag("bank_conflicts", bank_conflicts)
        self.runs: list[KernelRun] = []  # one for each launch that found no fault
        self._summary = summary.RunSummary(self.device)
        self._said: set[str] = set()

    def __str__(self) -> str:
        return str(self._summary)

    def __repr__(self) -> str:
        return f"<VirtualGPU {self.target}, {summary.counted(len(self.runs), 'run')}>"

    @property
    def target(self) -> str:
        return self.device.target

    @property
    def launch_count(self) -> int:
        """Those with faults included."""
        return self._summary.launch_count

    @property
    def caveats(self) -> tuple[str, ...]:
        """Why a GPU might give other bits: those of every launch, and those of PyTorch's operators."""
        return tuple(self._summary.caveats)

    @property
    def disagreements(self) -> tuple[str, ...]:
        """With autotune="all", where a configuration's results are not the first one's."""
        return tuple(self._summary.disagreements)

    def to_json(self) -> dict[str, Any]:
        return self._summary.to_json()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._in_use.append(self)
        try:
            yield
        finally:
            self._in_use.remove(self)

    @classmethod
    def current(cls) -> "VirtualGPU | None":
        return cls._in_use[-1] if cls._in_use else None

    def add_run(self, run: KernelRun) -> None:
        self.runs.append(run)
        self._record(summary.run_event(run))
        self._warn_of(run.kernel, run.warnings)

    def add_failure(self, kernel: str, error: KernelError) -> None:
        self._record(summary.failure_event(kernel, error))

    def add_caveat(self, caveat: str, source: str) -> None:
        """`source` is the operator or function that it is about."""
        if self._is_new(f"{source}: {caveat}"):
            self._record({"kernel": source, "caveats": [caveat]})

    def add_note(self, note: str) -> None:
        if self._is_new(note):
            self._record({"notes": [note]})

    def add_disagreement(self, disagreement: str) -> None:
        if self._is_new(disagreement):
            self._record({"disagreements": [disagreement]})
            self._warn(disagreement)

    def _warn_of(self, kernel: str, faults: Iterable[Fault]) -> None:
        for fault in faults:
            if self._is_new(summary.identity(kernel, fault)):
                self._warn(f"{kernel}: {fault}")

    def _is_new(self, key: str) -> bool:
        is_new = key not in self._said
        self._said.add(key)
        return is_new

    def _record(self, event: summary.LogEntry) -> None:
        self._summary.add(event)

    def _warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=1)
