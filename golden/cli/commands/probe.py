"""wavemu probe"""

import warnings
from pathlib import Path
from typing import Annotated

import typer

import emu
from emu.errors import whole_number
from emu.internal import get_target
from golden.cli import options
from golden.cli.console import out, print_json, progress_bar, write_text
from golden.probe import folder, live, recording, selection
from golden.probe.findings import ProbeResults
from golden.probe.toolchains import architecture_of, platform_of


def run(
    target: options.Target,
    instruction: Annotated[
        str | None, typer.Option("--instruction", "-i", help="Probe this mnemonic or builtin. Default: all of them.")
    ] = None,
    format: options.FormatName = None,
    accumulator: options.Accumulator = None,
    scales: options.Scales = None,
    sparse: options.Sparse = False,
    lanes: options.Lanes = None,
    modifier: options.Modifiers = None,
    every_n: Annotated[bool, typer.Option("--every-n", help="Probe wgmma at every N, not at five.")] = False,
    outputs: Annotated[int, typer.Option(help="At least this many outputs of each instruction.")] = 16384,
    seed: Annotated[int, typer.Option(help="The generator's seed.")] = 0,
    emit: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Only write the program and its vectors, to run elsewhere.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where the recording goes. Default: probe-TARGET.npz.")
    ] = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Run generated vectors through this machine's GPU and verify them, or only write the program."""
    platform_of(target)  # refuses a target that cannot be probed
    whole_number("--outputs", outputs, 1, live.MAX_OUTPUTS)
    whole_number("--seed", seed, 0)
    if emit and output:
        raise emu.Error("--emit runs nothing, so there is no recording for --output. Give only one of them.")
    if threads is not None:
        emu.set_threads(threads)
    if instruction or format or accumulator or scales or sparse or modifier:
        chosen = options.select_instruction(
            target,
            instruction,
            format,
            accumulator=accumulator,
            scales=scales,
            sparse=sparse,
            lanes=lanes,
            modifiers=modifier,
        )
        kernels = [selection.kernel_of(chosen)]
    else:
        kernels = selection.every_kernel(target, lanes=lanes, every_n=every_n)
    path = output or Path(f"probe-{get_target(target).name}.npz")
    if not emit and (path.is_dir() or not path.parent.is_dir()):
        raise emu.Error(f"The recording cannot be written to {path}. Give --output a file in a folder that exists.")

    with warnings.catch_warnings(), progress_bar("instructions") as progress:
        warnings.simplefilter("ignore", emu.AssumedWarning)  # testing a guess is what a probe is for
        if emit:
            folder.emit(emit, architecture_of(target), kernels, outputs, seed, progress)
        else:
            results = live.run(architecture_of(target), kernels, outputs, seed, progress)
    if not emit:
        recording.save(results, path)
        _report(results, as_json, path)
    elif as_json:
        print_json({"folder": str(emit), "instructions": [kernel.name for kernel in kernels]})
    else:
        out.print(f"Wrote a program and vectors for {_count(len(kernels))} to {emit}.")
        out.print(f"On the GPU's machine:  sh {emit / folder.SCRIPT}\nThen, anywhere:        wavemu verify {emit}")


def verify_saved(path: Path, as_json: bool, junit: Path | None = None) -> None:
    """`wavemu verify` for a probe's folder or recording."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", emu.AssumedWarning)
        results = folder.verify(path) if path.is_dir() else recording.verify(path)
    if junit:
        write_text(junit, results.to_junit())
    _report(results, as_json)


def _count(instructions: int) -> str:
    return "1 instruction" if instructions == 1 else f"{instructions} instructions"


def _report(results: ProbeResults, as_json: bool, saved: Path | None = None) -> None:
    if as_json:
        print_json(results.to_json() | {"recording": saved and str(saved)})
    else:
        out.print("; ".join(f"{key} {value}" for key, value in results.facts.items()))
        wrong = [finding for finding in results.findings if finding.mismatches]
        for finding in wrong:
            grades = finding.kernel.op.evidence
            out.print(
                f"{finding.kernel.name} (lane maps {grades.layout}, arithmetic {grades.arithmetic}): "
                f"{finding.mismatches:,} of {finding.outputs:,} differ\n  first at {finding.first}"
            )
            for cause in finding.causes:
                out.print(f"  in the tiles kept: {cause}")
            if finding.identified:
                out.print(f"  asked further, {finding.identified}")
        for name, why in results.unbuilt.items():
            out.print(f"{name} was not built: {why}")
        total = f"{results.outputs:,} outputs of {_count(len(results.findings))} on {results.target}"
        if wrong:
            out.print(f"mismatch: of {total}, {results.mismatches:,} differ, in {_count(len(wrong))}.")
        else:
            out.print(f"exact: all {total} equal the model's.")
        if saved:
            out.print(f"The recording is {saved}; `wavemu verify {saved}` checks it again on any machine.")
    if results.mismatches:
        raise typer.Exit(1)
    if results.unbuilt:
        raise emu.Error(f"{_count(len(results.unbuilt))} did not build, and went unchecked. Try another compiler.")
