"""One fault in a kernel, and the error that lists all those of a launch."""

from collections.abc import Iterable
from dataclasses import dataclass

from emu.errors import Error, require_choice
from emu.faults.events import Dim3, Line, WaveEvent

# Likely causes come before their likely effects.
KINDS = (
    "exception",
    "shared-limit",
    "early-exit",
    "out-of-bounds",
    "misaligned",
    "pending",
    "race",
    "two-writers",
    "uninitialized",
    "trap",
    "deadlock",
    "unwritten",
    "proxy-fence",
)
SHOWN = 12  # faults in the message; `KernelError.faults` has them all


def fault_kinds(ignore: Iterable[str]) -> frozenset[str]:
    kinds = list(ignore) if isinstance(ignore, Iterable) and not isinstance(ignore, str) else [ignore]
    for kind in kinds:
        require_choice("A kind to ignore", kind, KINDS)
    return frozenset(map(str, kinds))


@dataclass(frozen=True, kw_only=True)
class Fault:
    """The first occurrence of a fault, which is repeated `count` times in all by the same source lines."""

    kind: str
    message: str
    events: tuple[WaveEvent, ...]
    memory: str | None = None
    # A byte of shared or local memory, an element of an array, a slot of registers, or in tensor memory
    # lane << 16 | column.
    address: int | None = None
    count: int = 1

    @property
    def workgroup(self) -> Dim3 | None:
        return self.events[0].workgroup if self.events else None

    @property
    def waves(self) -> tuple[int, ...]:
        return tuple(sorted({wave for event in self.events for wave in event.waves}))

    @property
    def lanes(self) -> tuple[int, ...]:
        return tuple(sorted({lane for event in self.events for lane in event.lanes}))

    @property
    def lines(self) -> tuple[Line, ...]:
        return tuple(dict.fromkeys(line for event in self.events for line in event.lines))

    def __str__(self) -> str:
        repeats = f" ({self.count} times)" if self.count > 1 else ""
        return "\n    ".join([f"{self.kind}{repeats}: {self.message}", *map(str, self.events)])


class KernelError(Error):
    """A launch found faults, which `faults` lists. A compiled kernel may also have `warnings`, and `output` printed."""

    def __init__(self, faults: Iterable[Fault], warnings: Iterable[Fault] = (), output: str = "") -> None:
        self.faults, self.warnings, self.output = tuple(faults), tuple(warnings), output
        super().__init__(self.faults)

    @property
    def kinds(self) -> set[str]:
        return {fault.kind for fault in self.faults}

    def __str__(self) -> str:
        count = len(self.faults)
        lines = [f"The kernel has {count} {'faults' if count > 1 else 'fault'}.", *map(str, self.faults[:SHOWN])]
        if count > SHOWN:
            lines.append(f"... and {count - SHOWN} more, in this error's .faults.")
        return "\n".join([*lines, *(f"warning, {warning}" for warning in self.warnings[:SHOWN])])
