"""Options that mean the same in every command, and the instruction that they select."""

from typing import Annotated, Any

import typer

import emu
from golden.bringup.units.unit_file import read_unit

Target = Annotated[
    str, typer.Argument(help="A target, such as gfx942, H100 or vortex-tfr, or your unit's .toml.", show_default=False)
]
InstructionName = Annotated[
    str | None,
    typer.Option("--instruction", "-i", help="A mnemonic or builtin. Default: the target's usual one for the format."),
]
FormatName = Annotated[
    str | None, typer.Option("--format", "-f", help="The number format of A and B, or one for each, as in s8,u8.")
]
Accumulator = Annotated[
    str | None, typer.Option("--accumulator", help="The accumulator's format. Default: f32 or s32.")
]
Scales = Annotated[str | None, typer.Option("--scales", help="The format of the instruction's block scales.")]
Sparse = Annotated[bool, typer.Option("--sparse", help="Use the 2:4 sparse instruction.")]
Lanes = Annotated[int | None, typer.Option("--lanes", help="The wave size, where the target has several.")]
Modifiers = Annotated[
    list[str] | None, typer.Option("--modifier", "-m", help="A hardware modifier, as in cbsz=2. May be repeated.")
]
Threads = Annotated[int | None, typer.Option("--threads", help="How many threads to use. Default: one for each core.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def select_instruction(
    target: str,
    name: str | None,
    inputs: Any = None,
    *,
    accumulator: str | None = None,
    scales: str | None = None,
    sparse: bool = False,
    lanes: int | None = None,
    modifiers: list[str] | None = None,
) -> emu.Instruction:
    """`inputs` is what --format was given, or formats found in the user's files."""
    if isinstance(inputs, str) and "," in inputs:
        inputs = inputs.split(",")
    if is_unit_file(target):
        op = read_unit(target)
        _require_fit(target, op, inputs, name=name, accumulator=accumulator, scales=scales, sparse=sparse, lanes=lanes)
        if modifiers:
            raise emu.Error(f"{target} describes the whole unit, so it takes no modifier. Set its parameters there.")
        return op
    if name is None and inputs is None:
        raise emu.Error("Say which instruction with --instruction, or which inputs with --format, as in --format f16.")
    chosen = {"inputs": inputs, "accumulator": accumulator, "scales": scales, "sparse": sparse or None, "lanes": lanes}
    settings = _settings(modifiers or [])
    if clash := settings.keys() & {*chosen, "target", "name"}:
        raise emu.Error(f"{clash.pop()} is not a modifier. See --help for its own option.")
    return emu.instruction(target, name, **chosen, **settings)


def is_unit_file(target: str) -> bool:
    return target.lower().endswith(".toml")


def _require_fit(path: str, op: emu.Instruction, inputs: Any, **options: Any) -> None:
    """A unit's file leaves nothing to choose, so an option may only repeat what it says."""
    pair = inputs if isinstance(inputs, tuple | list) else (inputs, inputs)
    for given, operand in zip(pair, (op.a, op.b), strict=False):
        if given is not None and emu.get_format(given).dtype != operand.format.dtype:
            raise emu.Error(f"{path} takes {operand.format} for {operand.name}, not {given}. Change one of the two.")
    scales = op.a_scale and op.a_scale.format
    own = {"name": op.name, "accumulator": op.c.format, "scales": scales, "sparse": op.sparse, "lanes": op.lanes}
    for option, given in options.items():
        if not given:
            continue
        value = emu.get_format(given) if option in ("accumulator", "scales") else given
        if value != own[option]:
            flag = "instruction" if option == "name" else option
            raise emu.Error(f"{path} has {flag} {own[option]}, not {given}. Leave out --{flag}, or change the file.")


def _settings(modifiers: list[str]) -> dict[str, Any]:
    """From ["cbsz=2,abid=1", "clamp"]. A name alone is set to 1."""
    settings = {}
    for setting in (setting for option in modifiers for setting in option.split(",")):
        key, _, value = setting.partition("=")
        try:
            settings[key.strip().lower()] = int(value or "1", 0)
        except ValueError:
            raise emu.Error(f"The modifier {setting!r} must be a name and a whole number, as in cbsz=2.") from None
    return settings
