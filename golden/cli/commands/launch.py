"""wavemu launch"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import typer

import emu
from emu.formats import format_of
from emu.internal import get_target
from emu.workgroup import Fault, KernelError
from golden.cli.console import FIRST_LAUNCH, announcing_compilation, err, note, out, print_json, progress_bar
from golden.cli.flag_wording import in_flags
from golden.cli.kernel_arguments import Buffer, KernelArguments
from golden.cli.option_groups import grouped
from golden.cli.options import Json, Threads
from golden.compiling import CompileRequest, kernel_text
from golden.files.opening import spelt
from golden.files.writing import numpy_keeps

CONTEXT_SETTINGS = {"ignore_unknown_options": True}  # so that -1 is an argument
ARGUMENTS_HELP = (
    "The kernel's arguments in order: files, numbers, null, inout=FILE, out=FILE:shape=64x64,format=f32 "
    "and, for a structure, bytes=FILE."
)


def _option(panel: str, *names: str, **about: Any) -> Any:
    return typer.Option(*names, rich_help_panel=panel, show_default=False, **about)


@dataclass(frozen=True, kw_only=True)
class CompilerOptions:
    entry: Annotated[
        str | None, _option("Compiling", "--entry", help="Which kernel, if there are several: gemm, or 'gemm<64>'.")
    ] = None
    fuse: Annotated[
        bool | None,
        _option("Compiling", "--fuse/--no-fuse", help="Whether a multiply and an add may become one. Default: yes."),
    ] = None
    define: Annotated[list[str] | None, _option("Compiling", "--define", "-D", help="A macro, as in -DTILE=16.")] = None
    include: Annotated[list[str] | None, _option("Compiling", "--include", "-I", help="A folder of headers.")] = None
    compiler_option: Annotated[
        list[str] | None, _option("Compiling", "--compiler-option", "-X", help="Any other, as in -X --use_fast_math.")
    ] = None

    def request(self, path: str, target: str) -> CompileRequest:
        macros, folders = (f"-D{each}" for each in self.define or ()), (f"-I{each}" for each in self.include or ())
        return CompileRequest(path, target, self.entry, self.fuse, (*macros, *folders, *(self.compiler_option or ())))


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    grid: Annotated[str, _option("Launching", "--grid", metavar="X,Y,Z", help="In workgroups. Default: 1.")] = "1"
    block: Annotated[
        str | None, _option("Launching", "--block", metavar="X,Y,Z", help="In threads, unless the kernel fixes it.")
    ] = None
    shared: Annotated[int, _option("Launching", "--shared", help="Bytes of dynamic shared memory.")] = 0
    cluster: Annotated[str, _option("Launching", "--cluster", metavar="X,Y,Z", help="Workgroups in a cluster.")] = "1"
    check: Annotated[
        bool, _option("Checking", "--check/--no-check", help="Without checks, only bounds, deadlock and traps count.")
    ] = True
    ignore: Annotated[
        list[str] | None, _option("Checking", "--ignore", metavar="KIND", help="Let such faults pass, as in race.")
    ] = None
    bank_conflicts: Annotated[
        bool, _option("Checking", "--bank-conflicts", help="Count those of shared memory, for each line.")
    ] = False
    max_steps: Annotated[
        int | None, _option("Checking", "--max-steps", help="Call a launch that takes more steps a deadlock.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        sizes = {name: _sizes(name, getattr(self, name)) for name in ("grid", "block", "cluster")}
        kinds = [kind.strip().lower() for given in self.ignore or () for kind in given.split(",")]
        return vars(self) | sizes | {"ignore": kinds}


@grouped
def run(
    target: Annotated[str, typer.Argument(help="A GPU, such as H100 or gfx942.", show_default=False)],
    kernel: Annotated[
        str, typer.Argument(help="A compiler's output or its source: .ptx, .cu, .ll or .hip.", show_default=False)
    ],
    launch: LaunchOptions,
    compiler: CompilerOptions,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[ARGUMENTS]...", help=ARGUMENTS_HELP, show_default=False)
    ] = None,
    symbols: Annotated[
        list[str] | None,
        _option("Launching", "--symbol", metavar="NAME=ARGUMENT", help="A module's variable, as in table=t.npy."),
    ] = None,
    round: Annotated[bool, typer.Option("--round", help="Take the nearest values for text with few digits.")] = False,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Run a compiled kernel with a GPU's bits, and find its races."""
    emu.set_threads(threads)
    target, keywords = get_target(target).name, launch.keywords()
    arguments = KernelArguments(words or [], symbols or [], kernel=kernel, round=round)
    compiled = kernel_text(compiler.request(kernel, target))
    if compiled.log:
        err.print(compiled.log, style="dim")
    program = emu.machine.load(compiled.text, target, compiled.entry, compiler.fuse)
    _note_needless_doubles(arguments.inputs, compiled.text)
    keywords |= {"args": arguments.args, "names": arguments.names, "symbols": arguments.symbols}
    about = {"version": 1, "kernel": program.entry, "target": program.target}
    try:
        with announcing_compilation(FIRST_LAUNCH), progress_bar("Running") as progress:
            ran = program.launch(**keywords, progress=progress)
    except KernelError as error:
        error = KernelError(_reworded(error.faults), _reworded(error.warnings), error.output)
        if json:
            print_json(about | failure_to_json(error))
        else:
            _print_failure(error, arguments.outputs)
        raise typer.Exit(1) from None
    arguments.save()
    _note_what_files_lack(arguments)
    ran = replace(ran, warnings=_reworded(ran.warnings))
    if json:
        print_json(about | _success_to_json(ran, arguments.outputs))
    else:
        _print_success(program.name, ran, arguments.outputs, launch)


def _sizes(flag: str, text: str | None) -> list[int] | None:
    if text is None:
        return None
    words = re.split(r"\s*[,x]\s*|\s+", text.lower().strip(" ()[],"))
    if len(words) > 3 or not all(re.fullmatch(r"[0-9]{1,20}", word) for word in words):
        raise emu.Error(f"--{flag} is {text!r}, but must be one to three whole numbers, as in 4,4.")
    return [int(word) for word in words]


def _note_needless_doubles(inputs: list[Buffer], text: str) -> None:
    """NumPy makes float64 unless it is told otherwise, and a pointer does not say what it points at."""
    doubles = [each.path for each in inputs if each.dtype == np.float64]
    if doubles and not re.search("f64|double", text):
        note(f"{doubles[0]} holds f64, but the kernel has no f64 arithmetic. Arrays are passed as they are")


def _note_what_files_lack(arguments: KernelArguments) -> None:
    for each in arguments.inputs:
        if each.has_unsaved_changes:
            note(f"the kernel changed the array from {each.path}, but the file is as it was. Save it with inout=")
    for each in arguments.outputs:
        if each.path.lower().endswith(".npy") and not numpy_keeps(each.dtype):
            format = _format_name(each)
            note(f".npy cannot name {format}, so the file holds its bits. Name it {each.path}:format={format}")


def _format_name(buffer: Buffer) -> str:
    return str(format_of(buffer.dtype) or buffer.dtype)


def _reworded(faults: Iterable[Fault]) -> tuple[Fault, ...]:
    return tuple(replace(each, message=in_flags(each.message)) for each in faults)


def _print_output(text: str) -> None:
    if text:
        out.print(text.removesuffix("\n"))


def _print_failure(error: KernelError, outputs: list[Buffer]) -> None:
    _print_output(error.output)
    out.print(str(error).replace("in this error's .faults", "which --json lists"))
    if outputs:
        note("no file was written")


def _print_success(name: str, ran: "emu.machine.KernelRun", outputs: list[Buffer], launch: LaunchOptions) -> None:
    _print_output(ran.output)
    verdict = "with no fault" if launch.check else "unchecked"
    out.print(f"ran {name} on {ran.target}, {verdict} (evidence: {ran.evidence})")
    for warning in ran.warnings:
        out.print(f"warning, {warning}", style="yellow")
    for caveat in ran.caveats:
        out.print(f"caveat: {caveat}")
    for conflict in ran.bank_conflicts:
        out.print(f"bank conflicts: {conflict}")
    if launch.bank_conflicts and not ran.bank_conflicts:
        out.print("bank conflicts: none")
    for each in outputs:
        out.print(f"wrote {each.path}: {spelt(each.shape)} {_format_name(each)}")


def failure_to_json(error: KernelError) -> dict[str, Any]:
    faults, warnings = (list(map(_fault_to_json, each)) for each in (error.faults, error.warnings))
    return {"ok": False, "faults": faults, "warnings": warnings, "output": error.output, "written": []}


def _success_to_json(ran: "emu.machine.KernelRun", outputs: list[Buffer]) -> dict[str, Any]:
    return {
        "ok": True,
        "faults": [],
        "warnings": list(map(_fault_to_json, ran.warnings)),
        "output": ran.output,
        "written": [{"path": each.path, "shape": list(each.shape), "format": _format_name(each)} for each in outputs],
        "caveats": list(ran.caveats),
        "evidence": str(ran.evidence),
        "bank_conflicts": [
            vars(each) | {"lines": _lines_to_json(each.lines), "conflicts": each.conflicts, "pattern": each.pattern}
            for each in ran.bank_conflicts
        ],
        "steps": ran.steps,
    }


def _fault_to_json(fault: Fault) -> dict[str, Any]:
    return vars(fault) | {"events": [each._asdict() | {"lines": _lines_to_json(each.lines)} for each in fault.events]}


def _lines_to_json(lines: Iterable[Any]) -> list[dict[str, Any]]:
    return [line._asdict() for line in lines]
