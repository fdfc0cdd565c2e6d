"""wavemu coverage"""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import emu
from golden import bringup
from golden.bringup.cases.vectors import Vectors
from golden.bringup.traces.pairing import all_inputs
from golden.cli import options
from golden.cli.console import out, print_json, write_text
from golden.cli.file_argument import FileArgument
from golden.cli.traces import names_a_unit, open_trace
from golden.files.opening import opened

JSON_VERSION = 1
WORDS = "TARGET and a trace; TARGET and the files A B [C]; or any saved cases and saved coverage, to be merged."


def run(
    words: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=WORDS, show_default=False)],
    instruction: options.InstructionName = None,
    format: options.FormatName = None,
    accumulator: options.Accumulator = None,
    scales: options.Scales = None,
    lanes: options.Lanes = None,
    a_scale: Annotated[str | None, typer.Option(metavar="FILE", help="A's block scales, a row for each.")] = None,
    b_scale: Annotated[str | None, typer.Option(metavar="FILE", help="B's block scales, a row for each.")] = None,
    merge: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Add the coverage of an earlier run. May be repeated.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Watch at most so many of the unit's steps in each source.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the coverage as JSON.")] = None,
    as_json: options.Json = False,
) -> None:
    """Say which of a unit's corners your own stimulus reaches, in one run or in several together."""
    first, *files = words
    if output and output.suffix.lower() != ".json":
        raise emu.Error(f"--output is {output}, but coverage is saved as JSON. Name a .json file.")
    if not names_a_unit(first):
        if instruction or format or accumulator or scales or lanes or a_scale or b_scale:
            raise emu.Error(f"Those options describe a unit, which needs its target first. The sources are {WORDS}")
        runs = [_saved(Path(word), steps) for word in words]
    elif len(files) == 1:
        runs = [_measured(all_inputs(*open_trace(first, Path(files[0]), instruction, format, lanes)), steps)]
    elif len(files) in (2, 3):
        given = dict(zip("abc", files, strict=False)) | {"a_scale": a_scale, "b_scale": b_scale}
        arguments = {name: FileArgument(text, name) for name, text in given.items() if text}
        formats = (arguments["a"].format, arguments["b"].format)
        inputs = format or (formats if all(formats) and not instruction else None)
        op = options.select_instruction(first, instruction, inputs, accumulator=accumulator, scales=scales, lanes=lanes)
        runs = [_measured(_dots(op, arguments), steps)]
    else:
        raise emu.Error(f"{first} is followed by {len(files)} files. The sources are {WORDS}")
    coverage = runs[0].merge(*runs[1:], *(_saved(path, steps) for path in merge or ()))
    document = {"version": JSON_VERSION, **coverage.to_json()}
    if output:
        write_text(output, json.dumps(document, indent=2) + "\n")
    if as_json:
        print_json(document)
    else:
        out.print(str(coverage))


def _measured(vectors: Vectors, steps: int | None) -> bringup.Coverage:
    return vectors.coverage if steps is None else vectors.measure_coverage(steps)


def _saved(path: Path, steps: int | None) -> bringup.Coverage:
    if path.suffix.lower() != ".json":
        return _measured(bringup.load(path), steps)
    with opened(path, text=True) as file:
        try:
            return bringup.Coverage.from_json(json.load(file))
        except (ValueError, RecursionError):
            raise emu.Error(f"{path} is not saved coverage. Write that with `wavemu coverage -o`.") from None


def _dots(op: emu.Instruction, arguments: dict[str, FileArgument]) -> bringup.Dots:
    """A file with no shape lists one vector after another: as many as C has, or of one step each."""
    op.present(a_scale=arguments.get("a_scale"), b_scale=arguments.get("b_scale"))
    arrays: dict[str, np.ndarray] = {name: each.read(op.operands[name].format) for name, each in arguments.items()}
    if "c" in arrays and arrays["c"].shape[1:] == (1,):
        arrays["c"] = arrays["c"][:, 0]
    count = arrays["c"].size if "c" in arrays else max(1, arrays["a"].size // op.arithmetic.depth)
    for name, array in arrays.items():
        if name != "c" and array.ndim == 1:
            if array.size % count:
                raise emu.Error(f"{arguments[name]} has {array.size:,} elements, which do not make {count:,} rows.")
            arrays[name] = array.reshape(count, -1)
    return bringup.dots_from(op, **arrays)
