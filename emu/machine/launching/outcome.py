"""From what the workers saw to a `KernelRun`, or to a `KernelError`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from emu.evidence import Evidence, weakest
from emu.faults.fault import KINDS, Fault, KernelError
from emu.machine.bytecode.kernel import Remark
from emu.machine.interpreter import state
from emu.machine.launching.bank_conflicts import BankConflict, worst_first
from emu.machine.launching.job import Job, LaunchFinding
from emu.machine.launching.scheduler import Attempt, Progress, run_grid

OTHER_FILLS = (0xFF, 0x7B)  # NaN in most formats, and a large number in all
NOT_CHECKED = "The checks were off, so a race that would change the bits was not looked for."


@dataclass(frozen=True, kw_only=True)
class KernelRun:
    """A launch that found no fault. See docs/running/machine.md."""

    kernel: str
    target: str
    warnings: tuple[Fault, ...]  # faults that today's GPUs tolerate
    caveats: tuple[str, ...]  # why a GPU might give other bits
    evidence: Evidence  # the weakest grade that the run used
    output: str  # what the kernel printed
    bank_conflicts: tuple[BankConflict, ...]  # if they were asked for, the worst line first
    steps: int


def launched(job: Job, progress: Progress | None) -> KernelRun:
    attempt = run_grid(job, progress)
    met = _findings(attempt)
    findings = [each for each in met if each.is_looked_for(job)]
    if job.check and attempt.is_complete:
        findings += _unwritten(attempt)
    needs_proof = any(each.needs_proof for each in findings) and not any(each.fails(job) for each in findings)
    if needs_proof and attempt.is_complete and _depends_on_fill(job):
        findings = [_proven(each) if each.needs_proof else each for each in findings]
    warnings = tuple(each.fault for each in findings if each.is_warning and each.fault.kind not in job.ignore)
    output = "".join(attempt.workers[0].output)
    if faults := [each.fault for each in findings if each.fails(job)]:
        raise KernelError(faults, warnings, output)
    remarks = _remarks(attempt)
    ignored = (f"A fault of the kind {each.fault.kind} was ignored." for each in findings if not each.is_warning)
    caveats = [*(each.caveat for each in remarks), *ignored, *(each.caveat for each in met)]
    if not job.check:
        caveats.append(NOT_CHECKED)
    return KernelRun(
        kernel=job.kernel.name,
        target=job.kernel.target,
        warnings=warnings,
        caveats=tuple(dict.fromkeys(filter(None, caveats))),
        evidence=weakest([job.kernel.evidence, *(each.evidence for each in remarks if each.evidence)]),
        output=output,
        bank_conflicts=worst_first(worker.banks for worker in attempt.workers if worker.banks),
        steps=sum(worker.steps for worker in attempt.workers),
    )


def _findings(attempt: Attempt) -> list[LaunchFinding]:
    """One for all the instructions that come from the same lines of the source, with likely causes first."""
    counts = sum(worker.counts for worker in attempt.workers)
    found = [(finding, key) for worker in attempt.workers for key, finding in worker.findings.items()]
    first_at_site: dict[tuple[int, int], LaunchFinding] = {}
    for finding, key in sorted(found, key=lambda pair: pair[0].cluster):
        first_at_site.setdefault(key, finding)
    merged: dict[object, LaunchFinding] = {}
    for (site, kind), finding in first_at_site.items():
        fault, count = finding.fault, max(1, int(np.asarray(counts)[site, kind]))
        lines = kind, fault.memory, frozenset(event.lines[:-1] or event.lines for event in fault.events)
        if lines in merged:
            finding, count = merged[lines], count + merged[lines].fault.count
        merged[lines] = finding._replace(fault=replace(finding.fault, count=count))
    return sorted(merged.values(), key=lambda each: KINDS.index(each.fault.kind))


def _unwritten(attempt: Attempt) -> Iterator[LaunchFinding]:
    for allocation in (each for each in attempt.job.memory if each.outputs):
        marks = reduce(np.bitwise_or, (worker.marks[allocation] for worker in attempt.workers))
        for view in allocation.outputs:
            missed = view.must_write & (allocation.by_element(view, marks) < state.WAS_WRITTEN).any(axis=-1)
            if missed.any():
                first = int(missed.argmax())
                index = ", ".join(map(str, np.unravel_index(first, view.shape)))
                counts = f"{int(missed.sum()):,} of the {missed.size:,} elements of {view.name}"
                message = f"{counts} are never written. The first is [{index}]."
                yield LaunchFinding(
                    Fault(kind="unwritten", message=message, events=(), memory=view.name, address=first), 0
                )


def _depends_on_fill(job: Job) -> bool:
    """Run again with other bytes in the memory that was never written. The first results are left in the arrays."""
    results = {each: each.contents.copy() for each in job.memory if each.saved is not None}
    try:
        for fill in OTHER_FILLS:
            job.memory.restore()
            attempt = run_grid(replace(job, fill=fill, check=False, bank_conflicts=False))
            expected = {each: each.saved for each in job.memory if each.saved is not None} | results
            if not attempt.is_complete or attempt.workers[0].has_failed:
                return True
            if not all(np.array_equal(each.contents, contents) for each, contents in expected.items()):
                return True
        return False
    finally:
        job.memory.restore()
        for allocation, contents in results.items():
            allocation.contents[:] = contents


def _proven(finding: LaunchFinding) -> LaunchFinding:
    message = f"{finding.fault.message} The results change with what such memory holds."
    return finding._replace(fault=replace(finding.fault, message=message), is_warning=False)


def _remarks(attempt: Attempt) -> list[Remark]:
    """Those of the steps that ran."""
    code, found = attempt.job.kernel.code, []
    contended = {site for worker in attempt.workers for site in worker.contended_sites}
    for step, remarks in code.remarks.items():
        if any(worker.executed[step] for worker in attempt.workers):
            may_be_contended = not attempt.job.check or code.steps[step]["site"] in contended
            found += [each for each in remarks if may_be_contended or not each.if_contended]
    return found
