"""The options that describe a whole product, for gemm, check and explain. See docs/commands.md."""

import re
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import typer

from emu import Error, Schedule
from golden.cli.options import Accumulator, FormatName, InstructionName, Lanes, Modifiers, Scales, Sparse

FILES, SCHEDULE, EPILOGUE = "Files", "Schedule: the order of the work", "Epilogue: after the matrix unit"
MAX_K_ORDER = 1 << 20  # ranges are short to type, so their expansion needs a limit
MatrixA = Annotated[str, typer.Argument(metavar="A", help="The M x K matrix: FILE, FILE:NAME or FILE:SETTING,...")]
MatrixB = Annotated[str, typer.Argument(metavar="B", help="The K x N matrix. If it is N x K, say FILE:transposed.")]
Device = Annotated[str, typer.Option("--device", help="Where to compute: cpu or cuda. The bits are the same.")]


def _option(flag: str, metavar: str | None, panel: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, rich_help_panel=panel, help=help)


@dataclass(frozen=True, kw_only=True)
class UnitOptions:
    instruction: InstructionName = None
    format: FormatName = None
    accumulator: Accumulator = None
    scales: Scales = None
    sparse: Sparse = False
    lanes: Lanes = None
    modifiers: Modifiers = None


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    shape: Annotated[str | None, _option("--shape", "MxNxK", FILES, "The sizes, for files that do not say.")] = None
    c: Annotated[str | None, _option("--c", "FILE", FILES, "The M x N matrix that is added.")] = None
    index: Annotated[str | None, _option("--index", "FILE", FILES, "The places of a compressed sparse A.")] = None
    a_scale: Annotated[str | None, _option("--a-scale", "FILE", FILES, "The instruction's block scales for A.")] = None
    b_scale: Annotated[str | None, _option("--b-scale", "FILE", FILES, "The instruction's block scales for B.")] = None
    tiled_scales: Annotated[
        bool, _option("--tiled-scales", None, FILES, "Both files of block scales are in tiles of 128 rows by 4.")
    ] = False
    round: Annotated[
        bool, _option("--round", None, FILES, "Take the nearest values where a file does not give an operand's bits.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class ScheduleOptions:
    """One for each field of `emu.Schedule`."""

    k_order: Annotated[
        str | None,
        _option("--k-order", "LIST", SCHEDULE, "One chunk's k as they are consumed, as in 0,1,4,5 or 0-3,8-11."),
    ] = None
    promote_every: Annotated[
        int | None, _option("--promote-every", "K", SCHEDULE, "Add the accumulator to a total after this many k.")
    ] = None
    split_k: Annotated[int | None, _option("--split-k", "PARTS", SCHEDULE, "Cut K into this many parts.")] = None
    split_unit: Annotated[
        int | None, _option("--split-unit", "K", SCHEDULE, "Make parts of whole units of this many k.")
    ] = None
    split_interleaved: Annotated[
        bool, _option("--split-interleaved", None, SCHEDULE, "Parts take the units in turn.")
    ] = False
    split_order: Annotated[
        str | None, _option("--split-order", "ORDER", SCHEDULE, "Add the parts forward, in reverse, or as a tree.")
    ] = None
    partial_format: Annotated[
        str | None, _option("--partial-format", "FORMAT", SCHEDULE, "Round each part to this.")
    ] = None
    total_format: Annotated[
        str | None, _option("--total-format", "FORMAT", SCHEDULE, "Round each sum of parts to this.")
    ] = None
    remainder_first: Annotated[
        int | None,
        _option("--remainder-first", "BLOCK", SCHEDULE, "Start each part with the k that do not fill a block."),
    ] = None
    c_last: Annotated[bool, _option("--c-last", None, SCHEDULE, "Add C to the finished sum.")] = False
    split_serial: Annotated[
        bool, _option("--split-serial", None, SCHEDULE, "Scale each part, and add it to a total that has the bias.")
    ] = False

    def build(self) -> Schedule | None:
        """None if no flag was given, which lets `check` accept any order that it finds."""
        given = settings(self)
        if self.k_order is not None:
            given["k_order"] = _k_order(self.k_order)
        return Schedule(**given) if given else None


@dataclass(frozen=True, kw_only=True)
class EpilogueOptions:
    """One for each field of `emu.Epilogue`."""

    scale_a: Annotated[
        str | None, _option("--scale-a", "NUMBER|FILE", EPILOGUE, "One scale, or one for each row or block of A.")
    ] = None
    scale_b: Annotated[
        str | None, _option("--scale-b", "NUMBER|FILE", EPILOGUE, "One scale, or one for each column or block of B.")
    ] = None
    bias: Annotated[str | None, _option("--bias", "NUMBER|FILE", EPILOGUE, "Added after the scales.")] = None
    output: Annotated[
        str | None, _option("--output-format", "FORMAT", EPILOGUE, "The result's format. Default: the accumulator's.")
    ] = None
    saturate: Annotated[bool, _option("--saturate", None, EPILOGUE, "Clamp the result to its format's range.")] = False
    scale_order: Annotated[
        str | None,
        _option("--scale-order", "ORDER", EPILOGUE, "a_first, b_first, or product to multiply the scales first."),
    ] = None
    fused: Annotated[bool, _option("--fused", None, EPILOGUE, "Fuse the last scale with the addition after it.")] = (
        False
    )
    beta: Annotated[
        str | None, _option("--beta", "NUMBER", EPILOGUE, "Keep C out of the sum, and add beta * C after the scales.")
    ] = None
    activation: Annotated[
        str | None, _option("--activation", "NAME", EPILOGUE, "relu, gelu, gelu_tanh or silu, after the bias.")
    ] = None
    scale_block: Annotated[
        int | None, _option("--scale-block", "SIZE", EPILOGUE, "The k, and the rows or columns, under one scale.")
    ] = None
    bias_first: Annotated[bool, _option("--bias-first", None, EPILOGUE, "Start the sum from the bias.")] = False
    fused_beta: Annotated[bool, _option("--fused-beta", None, EPILOGUE, "Fuse beta * C with its addition.")] = False
    round_before_bias: Annotated[
        bool, _option("--round-before-bias", None, EPILOGUE, "Round to the output's format before the bias too.")
    ] = False


def settings(options: Any) -> dict[str, Any]:
    """The options of a group that were given."""
    return {name: value for name, value in asdict(options).items() if value is not None and value is not False}


def _k_order(text: str) -> list[int]:
    order: list[int] = []
    for word in re.split(r"[,\s]+", text.strip(" ,()[]")):
        span = re.fullmatch(r"([0-9]{1,6})(?:-([0-9]{1,6}))?", word)
        if not span or len(order) > MAX_K_ORDER:
            raise Error(f"--k-order has {word!r}, but must list one chunk's k and ranges of them, as in 0,1,4-7,2,3.")
        first, last = span.groups()
        order += range(int(first), int(last or first) + 1)
    return order
