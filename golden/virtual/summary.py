"""What a whole program did on a virtual GPU. It is built from plain entries, which other processes can send as JSON."""

from collections.abc import Iterable, Iterator
from typing import Any

from emu.errors import listing
from emu.evidence import GRADES
from emu.machine import BankConflict, KernelRun
from emu.workgroup import Fault, KernelError
from golden.virtual.devices import VirtualDevice

LogEntry = dict[str, Any]
NAMES_SHOWN, LINES_SHOWN = 6, 8  # the JSON has them all


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def identity(kernel: str, fault: Fault) -> str:
    """The same for a fault in every launch and specialisation of a kernel."""
    places = sorted({f"{line.file}:{line.number}" for event in fault.events for line in _own(event.lines)})
    return " ".join([kernel, fault.kind, fault.memory or "", *places])


def _own(lines: tuple[Any, ...]) -> tuple[Any, ...]:
    """The last line is the compiler's text's, and any before it are the user's."""
    return lines[:-1] or lines


def _fault_entry(kernel: str, fault: Fault) -> LogEntry:
    lines = dict.fromkeys(line for event in fault.events for line in _own(event.lines))
    places = [{"file": line.file, "line": line.number} for line in lines]
    where = listing((_own(event.lines)[-1] for event in fault.events if event.lines), "and") or kernel
    entry = {"kernel": kernel, "kind": fault.kind, "memory": fault.memory, "message": str(fault), "where": where}
    return entry | {"lines": places, "identity": identity(kernel, fault)}


def _conflict_entry(kernel: str, conflict: BankConflict) -> LogEntry:
    line = _own(conflict.lines)[-1]
    place = {"kernel": kernel, "file": line.file, "line": line.number, "where": str(line), "opcode": conflict.opcode}
    figures = {name: getattr(conflict, name) for name in ("conflicts", "accesses", "ways", "pattern")}
    return place | figures


def run_event(run: KernelRun) -> LogEntry:
    return {
        "kernel": run.kernel,
        "launches": 1,
        "evidence": str(run.evidence),
        "caveats": run.caveats,
        "warnings": [_fault_entry(run.kernel, each) for each in run.warnings],
        "bank_conflicts": [_conflict_entry(run.kernel, each) for each in run.bank_conflicts],
    }


def failure_event(kernel: str, error: KernelError) -> LogEntry:
    return {
        "kernel": kernel,
        "launches": 1,
        "faults": [_fault_entry(kernel, each) for each in error.faults],
        "warnings": [_fault_entry(kernel, each) for each in error.warnings],
    }


class RunSummary:
    def __init__(self, device: VirtualDevice) -> None:
        self._device = device
        self.kernels: dict[str, LogEntry] = {}
        self.findings: dict[str, dict[str, LogEntry]] = {"faults": {}, "warnings": {}}
        self.caveats: dict[str, dict[str, None]] = {}  # each with the kernels or operators that it is about
        self.bank_conflicts: dict[object, LogEntry] = {}
        self.disagreements: dict[str, None] = {}
        self.notes: dict[str, None] = {}

    @property
    def launch_count(self) -> int:
        return sum(each["launches"] for each in self.kernels.values())

    def add(self, event: LogEntry) -> None:
        name = event.get("kernel", "")
        if "launches" in event:
            kernel = self.kernels.setdefault(name, {"name": name, "launches": 0, "evidence": None})
            kernel["launches"] += event["launches"]
            kernel["evidence"] = _weakest([kernel["evidence"], event.get("evidence")])
        for section, known in self.findings.items():
            for key, entry in {each["identity"]: each for each in event.get(section, ())}.items():
                known.setdefault(key, entry | {"launches": 0})["launches"] += 1
                known[key].pop("identity", None)
        for caveat in event.get("caveats", ()):
            self.caveats.setdefault(caveat, {})[name] = None
        for entry in event.get("bank_conflicts", ()):
            self._add_conflict(entry)
        self.disagreements |= dict.fromkeys(event.get("disagreements", ()))
        self.notes |= dict.fromkeys(event.get("notes", ()))

    def _add_conflict(self, entry: LogEntry) -> None:
        key = tuple(entry[name] for name in ("kernel", "file", "line", "opcode"))
        if known := self.bank_conflicts.get(key):
            sums = {name: known[name] + entry[name] for name in ("conflicts", "accesses")}
            entry = max(known, entry, key=lambda each: each["ways"]) | sums
        self.bank_conflicts[key] = entry

    def to_json(self) -> dict[str, Any]:
        return {
            "target": self._device.target,
            "device": self._device.board.name,
            "launches": self.launch_count,
            "evidence": _weakest(each["evidence"] for each in self.kernels.values()),
            "kernels": list(self.kernels.values()),
            **{section: list(known.values()) for section, known in self.findings.items()},
            "caveats": [{"message": caveat, "sources": list(sources)} for caveat, sources in self.caveats.items()],
            "disagreements": list(self.disagreements),
            "bank_conflicts": sorted(self.bank_conflicts.values(), key=lambda each: -each["conflicts"]),
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        return "\n".join(_summary_lines(self.to_json()))


def _weakest(grades: Iterable[str | None]) -> str | None:
    return max(filter(None, grades), key=GRADES.index, default=None)


def _some(names: list[str]) -> str:
    more = [f"{len(names) - NAMES_SHOWN} more"] if names[NAMES_SHOWN:] else []
    return listing([*names[:NAMES_SHOWN], *more], "and")


def _summary_lines(whole: dict[str, Any]) -> Iterator[str]:
    kernels = sorted(whole["kernels"], key=lambda each: -each["launches"])
    counts = [counted(len(whole[f"{noun}s"]), noun) for noun in ("fault", "warning", "caveat")]
    work = f"{counted(whole['launches'], 'launch', 'launches')} of {counted(len(kernels), 'kernel')}"
    evidence = f" Evidence: {whole['evidence']}." if whole["evidence"] else ""
    yield f"Virtual {whole['device']} ({whole['target']}): {work}, {listing(counts, 'and')}.{evidence}"
    if kernels:
        yield "  kernels: " + _some([f"{each['name']} ({each['launches']:,})" for each in kernels])
    sections = {
        "fault": list(map(_finding_line, whole["faults"])),
        "warning": list(map(_finding_line, whole["warnings"])),
        "autotune": whole["disagreements"],
        "caveat": [f"{_some(each['sources'])}: {each['message']}" for each in whole["caveats"]],
        "bank conflict": list(map(_conflict_line, whole["bank_conflicts"])),
        "note": whole["notes"],
    }
    for label, lines in sections.items():
        yield from (f"  {label}: {line}" for line in lines[:LINES_SHOWN])
        if lines[LINES_SHOWN:]:
            yield f"  {label}: and {len(lines) - LINES_SHOWN:,} more, which the JSON lists"


def _finding_line(entry: LogEntry) -> str:
    memory = f" of {entry['memory']}" if entry["memory"] else ""
    return f"{entry['kind']}{memory} at {entry['where']}, in {counted(entry['launches'], 'launch', 'launches')}"


def _conflict_line(entry: LogEntry) -> str:
    counts = f"{entry['conflicts']:,} conflicts in {entry['accesses']:,} accesses, up to {entry['ways']:g}-way"
    return f"{entry['where']}: {entry['opcode']} has {counts}: {entry['pattern']}"
