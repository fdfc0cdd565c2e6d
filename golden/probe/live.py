"""Building and running probe programs on this machine's GPU."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import emu
from emu.internal import completed, get_target
from golden.bringup import identify
from golden.probe import folder
from golden.probe.dot_unit import as_dot_unit
from golden.probe.findings import Finding, ProbeResults, Words
from golden.probe.kernel import ProbeKernel
from golden.probe.toolchains import platform_of

MAX_OUTPUTS = 1 << 22  # of one instruction, and of one program, whose vectors are all in memory at once
MAX_KERNELS = 24  # in one program, so that the compilers share the cores
MOST_IDENTIFIED = 8  # units in one run, since each takes seconds
COMPLAINTS_SHOWN = 20  # lines of a compiler's output
ELSEWHERE = "To run the probe on another machine, write it with --emit DIR."


class _BuildError(emu.Error):
    def __init__(self, build: list[str], said: str) -> None:
        complaints = [line for line in said.splitlines() if "Advisory" not in line]
        self.first_error = next((line for line in complaints if "error" in line), "".join(complaints[:1])).strip()
        super().__init__(
            f"`{' '.join(build)}` failed. The compiler may be too old or too new for this target; "
            "--emit DIR writes the source to look at. It said:\n" + "\n".join(complaints[:COMPLAINTS_SHOWN])
        )


Outcome = Finding | _BuildError


def _build(place: Path, build: list[str]) -> None:
    built = subprocess.run(build, cwd=place, capture_output=True, text=True, errors="replace")
    if built.returncode:
        raise _BuildError(build, built.stdout + built.stderr)


def _run(place: Path) -> None:
    ran = subprocess.run([place / "probe"], cwd=place, capture_output=True, text=True, errors="replace")
    if ran.returncode:
        reason = ran.stderr.strip() or f"The probe program ended with status {ran.returncode}."
        raise emu.Error(f"{reason} {ELSEWHERE}")


def find_gpu(target: str, architecture: str) -> dict[str, str]:
    """Describe the first visible GPU, refusing if there is none, no compiler, or a GPU of another target."""
    toolchain = platform_of(target).toolchain
    if not shutil.which(toolchain.compiler):
        raise emu.Error(f"No compiler: {toolchain.compiler} is not on the PATH. Install {toolchain.kit}. {ELSEWHERE}")
    with tempfile.TemporaryDirectory() as name:
        _build(Path(name), folder.write_program(Path(name), target, architecture, []))
        _run(Path(name))
        facts = folder.read_facts(Path(name))
    try:
        found = get_target(facts["architecture"]).name
    except emu.Error:
        found = None
    if found != target:
        advice = f"Run `wavemu probe {found}`" if found else "wavemu has no model of that"
        raise emu.Error(
            f"Wrong GPU: {facts['device']} is {facts['architecture']}, not {target}. {advice}. "
            f"If the machine has several GPUs, choose one with {toolchain.visible}."
        )
    return facts


def _run_program(architecture: str, outputs: int, seed: int, kernels: Sequence[ProbeKernel]) -> list[Outcome]:
    """One for each kernel. If they do not build together, they are halved until the culprits stand alone."""
    with tempfile.TemporaryDirectory() as name:
        place = Path(name)
        try:
            _build(place, folder.write_program(place, kernels[0].op.target, architecture, kernels))
        except _BuildError as refusal:
            if len(kernels) == 1:
                return [refusal]
            halves = kernels[: len(kernels) // 2], kernels[len(kernels) // 2 :]
            return [outcome for half in halves for outcome in _run_program(architecture, outputs, seed, half)]
        cases = [folder.write_vectors(place, kernel, outputs, seed) for kernel in kernels]
        _run(place)
        findings: list[Outcome] = []
        for kernel, case in zip(kernels, cases, strict=True):
            words = folder.inputs_of(kernel, case) | {"d": folder.read_result(place, kernel, len(case.d_regs))}
            findings.append(Finding.of(kernel, words, case.d_regs))
        return findings


def run(
    architecture: str, kernels: Sequence[ProbeKernel], outputs: int, seed: int, progress: folder.Progress
) -> ProbeResults:
    target = kernels[0].op.target
    facts = find_gpu(target, architecture)
    per_program = min(MAX_KERNELS, MAX_OUTPUTS // outputs)
    jobs = [(start, kernels[start : start + per_program]) for start in range(0, len(kernels), per_program)]
    found: dict[int, list[Outcome]] = {}
    for start, outcomes in completed(partial(_run_program, facts["architecture"], outputs, seed), jobs, len(jobs)):
        found[start] = outcomes
        progress(sum(map(len, found.values())), len(kernels))
    outcomes = [outcome for start in sorted(found) for outcome in found[start]]
    findings = [outcome for outcome in outcomes if isinstance(outcome, Finding)]
    refusals = {kernel.name: it for kernel, it in zip(kernels, outcomes, strict=True) if isinstance(it, _BuildError)}
    if not findings:
        raise refusals[kernels[0].name]
    for at in _worth_identifying(findings):
        findings[at] = _identified(facts["architecture"], findings[at], seed)
    return ProbeResults(target, facts, seed, findings, {name: each.first_error for name, each in refusals.items()})


def _worth_identifying(findings: list[Finding]) -> list[int]:
    """For each unit that the GPU disagrees with, its smallest instruction whose registers are not rearranged."""
    chosen: dict[object, int] = {}
    for at, finding in sorted(enumerate(findings), key=lambda pair: pair[1].kernel.op.d.size):
        if finding.mismatches and not finding.kernel.op.is_modified:
            chosen.setdefault(finding.kernel.op.arithmetic, at)
    return list(chosen.values())[:MOST_IDENTIFIED]


def _identified(architecture: str, finding: Finding, seed: int) -> Finding:
    """Ask the GPU for more, through a program of this one instruction. Whatever goes wrong, the finding stands."""
    kernel = finding.kernel
    try:
        with tempfile.TemporaryDirectory() as name:
            place = Path(name)
            _build(place, folder.write_program(place, kernel.op.target, architecture, [kernel]))

            def execute(words: Words) -> np.ndarray:
                folder.write_inputs(place, kernel, words)
                _run(place)
                return folder.read_result(place, kernel, len(words["c"]))

            found = identify(kernel.op, as_dot_unit(kernel.op, execute), seed=seed % (1 << 64))
    except emu.Error as problem:
        return replace(finding, identified=f"its unit could not be identified: {problem}")
    return replace(finding, identified=found.summary, unit=found.to_json())
