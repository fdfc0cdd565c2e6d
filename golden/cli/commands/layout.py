"""wavemu layout"""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import emu
from emu.errors import require_choice
from golden.atomic import replacing
from golden.cli import options
from golden.cli.console import out, print_json
from golden.files.arrangement import parse_shape
from golden.maps import pictures
from golden.maps.encodings import in_place_of, of_encoding
from golden.maps.entries import LaneMap, Placement, to_csv
from golden.maps.grids import grids, terminal_lines

PIPED_WIDTH = 240  # characters in a line, where there is no terminal to fit


def _argument(help: str) -> Any:
    return typer.Argument(help=help, show_default=False)


def run(
    target: Annotated[str | None, _argument("A target, such as gfx942, H100 or vortex-tfr.")] = None,
    instruction: Annotated[str | None, _argument("A mnemonic, or an input format for its usual instruction.")] = None,
    operand: Annotated[
        str | None, _argument("A, B, C, D, index, a_scale or b_scale; or one element: 'A[5][9]'.")
    ] = None,
    by: Annotated[str, typer.Option(help="Arrange it by 'matrix' or by 'register'.")] = "matrix",
    at: Annotated[str | None, typer.Option(metavar="ROW,COLUMN", help="Say where this element is.")] = None,
    block: Annotated[int | None, typer.Option(help="Only this block.")] = None,
    lane: Annotated[int | None, typer.Option(help="Say what is in this lane.")] = None,
    register: Annotated[int | None, typer.Option(help="Say what is in this register.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a .svg, .png, .csv or .json file.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: options.Json = False,
    encoding: Annotated[
        str | None, typer.Option(help="Show this CK tile_distribution_encoding, CuTe layout or Triton linear layout.")
    ] = None,
    shape: Annotated[str | None, typer.Option(metavar="ROWSxCOLUMNS", help="The tile of a CuTe layout.")] = None,
    format: options.FormatName = None,
    accumulator: options.Accumulator = None,
    lanes: options.Lanes = None,
    modifiers: options.Modifiers = None,
) -> None:
    """Show which lane and register hold each element of an operand."""
    require_choice("--by", by, ("matrix", "register"))
    if encoding is not None and target is None:
        lane_map = of_encoding(encoding, emu.get_format(format or "f32"), parse_shape(shape) if shape else None)
    elif target and instruction and operand:
        name, inputs = (None, instruction) if format is None and _is_format(instruction) else (instruction, format)
        op = options.select_instruction(target, name, inputs, accumulator=accumulator, lanes=lanes, modifiers=modifiers)
        operand, bracket, element = operand.partition("[")
        lane_map = _of_instruction(op, operand)
        if encoding is not None:
            lane_map = in_place_of(lane_map, encoding)
        if bracket:
            at = bracket + element
    else:
        raise emu.Error("Give TARGET INSTRUCTION OPERAND, as in `wavemu layout gfx942 f16 A`, or --encoding alone.")
    if shape and (target or encoding is None):
        raise emu.Error("--shape is for an --encoding on its own. An instruction's operand has its own shape.")
    entries = _chosen(lane_map, by, at, block, lane, register)
    if output:
        _write(output, lane_map, by, entries)
    elif as_json:
        print_json(lane_map.to_json(entries))
    elif as_csv:
        print(to_csv(entries), end="")
    elif at is not None:
        out.print("\n".join(f"{lane_map.element(entry)} is in {lane_map.place(entry)}" for entry in entries))
    elif lane is not None or register is not None:
        lines = (f"{lane_map.place(entry)} holds {lane_map.element(entry)}" for entry in entries)
        out.print("\n".join(lines) or "Nothing is read from there.")
    else:
        out.print(f"{lane_map.title}\nEvidence: {lane_map.layout.evidence} ({lane_map.layout.evidence.source})")
        for grid in grids(lane_map, by, entries):
            out.print(*terminal_lines(grid, out.width if out.is_terminal else PIPED_WIDTH), sep="\n")


def _is_format(word: str) -> bool:
    """Format names are short; every mnemonic spells out a shape or several formats."""
    return re.fullmatch(r"[a-z0-9]{2,8}(,[a-z0-9]{2,8})?", word.lower()) is not None


def _of_instruction(op: emu.Instruction, name: str) -> LaneMap:
    key = name.strip().lower()
    if key == "k":  # as AMD's tools call the index register
        key = "index"
    require_choice(f"The operand of {op.name}", key, op.operands)
    settings = "".join(f" {modifier}={value}" for modifier, value in op.modifiers.items())
    operand = op.operands[key]
    sparsity: tuple[int, int] | None = op.sparsity if key in ("a", "index") else None
    if op.sparsity and key == "index":  # elements that are stored together share one index
        sparsity = op.sparsity.kept // op.sparsity.together, op.sparsity.group
    stored = " (columns count stored elements)" if sparsity else ""
    return LaneMap(f"{op.target} {op.name}{settings}: {key.upper()}, {operand.format}{stored}", operand, sparsity)


def _chosen(
    lane_map: LaneMap, by: str, at: str | None, block: int | None, lane: int | None, register: int | None
) -> list[Placement]:
    if at is not None:
        found = re.fullmatch(r"[\s\[(]*(-?\d{1,9})[\s,\][]+(-?\d{1,9})[\s\])]*", at)
        if not found or lane is not None or register is not None:
            raise emu.Error(
                f"Ask for one element as --at ROW,COLUMN or 'A[5][9]', and not with a lane too. Got {at!r}."
            )
        return lane_map.holding(int(found[1]), int(found[2]), block)
    lane_map.layout.locate(0, 0, block or 0)  # refuses a block that does not exist
    entries = lane_map.entries(by) if lane is None and register is None else lane_map.held_by(lane, register)
    return [entry for entry in entries if block in (None, entry.block)]


def _write(path: Path, lane_map: LaneMap, by: str, entries: list[Placement]) -> None:
    suffix = path.suffix.lower()
    require_choice(f"The suffix of {path}", suffix, (".svg", ".png", ".csv", ".json"))
    with replacing(path) as draft:
        if suffix in (".csv", ".json"):
            draft.write_text(to_csv(entries) if suffix == ".csv" else json.dumps(lane_map.to_json(entries)), "utf-8")
        elif not entries:
            raise emu.Error("Nothing is read from there, so there is nothing to draw.")
        else:
            drawing = pictures.draw(lane_map.title, grids(lane_map, by, entries))
            write_picture = pictures.write_svg if suffix == ".svg" else pictures.write_png
            write_picture(drawing, draft)
