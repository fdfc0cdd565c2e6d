"""wavemu list"""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

import emu
from emu.evidence import GRADES
from emu.formats import SCALED_NAMES
from emu.internal import get_target
from golden.cli import options
from golden.cli.console import out, print_json

MANY_N_OPCODES = ("wgmma", "tcgen05")  # these come in dozens of widths, of which one is shown
LEAST_N = 8


def run(
    target: Annotated[str | None, typer.Argument(help="List this target's instructions.", show_default=False)] = None,
    format: options.FormatName = None,
    lanes: options.Lanes = None,
    every_size: Annotated[
        bool, typer.Option("--all", help="Show every N of wgmma and tcgen05, not just the least.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """List the targets, or one target's instructions, with the evidence for each."""
    if target is None:
        if format or lanes:
            raise emu.Error("--format and --lanes choose among a target's instructions. Name a target too.")
        summaries = [summary(name) for name in emu.targets()]
        if as_json:
            return print_json({"targets": summaries})
        rows = [
            (each["name"], each["description"], each["instructions"], _counts(each["evidence"])) for each in summaries
        ]
        return _table(("target", "hardware", "instructions", "evidence for their arithmetic"), rows)
    if options.is_unit_file(target):
        ops = [options.select_instruction(target, None, format, lanes=lanes)]
    else:
        ops = _with_inputs(target, format, lanes) if format else emu.instructions(target, lanes=lanes)
    if as_json:
        return print_json({"target": ops[0].target, "instructions": [description(op) for op in ops]})
    _instruction_table(ops, every_size)


def summary(name: str) -> dict[str, Any]:
    target, ops = get_target(name), emu.instructions(name)
    grades = [str(op.evidence.arithmetic) for op in ops]
    return {
        "name": name,
        "description": target.description,
        "aliases": [alias for alias in target.aliases if alias != name],
        "lanes": list(target.wave_sizes),
        "instructions": len(ops),
        "inputs": list(dict.fromkeys(op.a.format.name for op in emu.instructions(name, all_formats=True))),
        "evidence": {grade: grades.count(grade) for grade in GRADES if grade in grades},
    }


def description(op: emu.Instruction) -> dict[str, Any]:
    return {key: getattr(op, key) for key in ("name", "m", "n", "k", "blocks", "lanes", "sparse")} | {
        "formats": {name: operand.format.name for name, operand in op.operands.items()},
        "registers": {name: operand.registers for name, operand in op.operands.items()},
        "evidence": {
            part: {"grade": evidence, "source": evidence.source, "unknown": sorted(evidence.unknown)}
            for part, evidence in op.evidence._asdict().items()
        },
    }


def _with_inputs(target: str, format: str, lanes: int | None) -> list[emu.Instruction]:
    spellings = {**SCALED_NAMES, **get_target(target).spellings}
    words = [word.strip().lower() for word in format.split(",")]
    (a, scales), (b, _) = (spellings.get(word) or (emu.get_format(word), None) for word in (words[0], words[-1]))
    ops = emu.instructions(target, lanes=lanes, all_formats=True)
    fitting = [op for op in ops if (op.a.format, op.b.format) == (a, b)]
    if scales:
        fitting = [op for op in fitting if op.a_scale and op.a_scale.format == scales]
    if not fitting:  # the look-up refuses too, and says which formats the target has
        return [options.select_instruction(target, None, format, lanes=lanes)]
    return fitting


def _counts(grades: dict[str, int]) -> str:
    return ", ".join(f"{count} {grade}" for grade, count in grades.items())


def _instruction_table(ops: list[emu.Instruction], every_size: bool) -> None:
    shown = [op for op in ops if every_size or op.opcode not in MANY_N_OPCODES or op.n == LEAST_N]
    sources = list(dict.fromkeys(evidence.source for op in shown for evidence in op.evidence))
    rows = [
        (
            op.name,
            _shape(op),
            _formats(op),
            *(f"{evidence} [{sources.index(evidence.source) + 1}]" for evidence in op.evidence),
        )
        for op in shown
    ]
    _table(("instruction", "MxNxK", "formats", "lane maps", "arithmetic"), rows)
    out.print("", *(f"[{number}] {source}" for number, source in enumerate(sources, 1)), sep="\n")
    if len(shown) < len(ops):
        out.print(f"\n{len(ops) - len(shown)} more differ from these only in N; --all shows them.")


def _shape(op: emu.Instruction) -> str:
    shape = f"{op.m}x{op.n}x{op.k}"
    return f"{shape} x{op.blocks}" if op.blocks > 1 else shape


def _formats(op: emu.Instruction) -> str:
    inputs = op.a.format if op.a.format == op.b.format else f"{op.a.format} x {op.b.format}"
    return f"{inputs} -> {op.d.format}"


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Never cut or wrapped, so that names can be copied and searched for."""
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    head, *body = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    out.print(head, style="bold")
    out.print("\n".join(body))
