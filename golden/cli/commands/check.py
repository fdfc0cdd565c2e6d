"""wavemu check"""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import typer

import emu
import golden
from emu import Epilogue, Error, Format, Operand
from emu.formats import F16, F64, S32, U8
from emu.internal import Gemm
from golden.checking import Report
from golden.cli.console import note, out, print_json, progress_bar
from golden.cli.file_argument import FileArgument
from golden.cli.option_groups import grouped
from golden.cli.options import Json, Target, Threads
from golden.cli.product_files import ProductFiles, changed
from golden.cli.product_options import (
    Device,
    EpilogueOptions,
    FileOptions,
    MatrixA,
    MatrixB,
    ScheduleOptions,
    UnitOptions,
    settings,
)
from golden.files import Observed
from golden.files.opening import Shape, spelt

RESULT_NAMES = ("actual", "d", "d_regs", "out", "output", "result")
WORD_FORMATS = {1: U8, 2: F16, 4: S32, 8: F64}  # by bytes: any format of a register word's width can carry its bits


@grouped
def run(
    target: Target,
    a: MatrixA,
    b: MatrixB,
    actual: Annotated[str, typer.Argument(metavar="ACTUAL", help="The M x N matrix that the kernel gave.")],
    unit: UnitOptions,
    files: FileOptions,
    schedule: ScheduleOptions,
    epilogue: EpilogueOptions,
    registers: Annotated[
        bool, typer.Option("--registers", help="The files hold one instruction's registers, not matrices.")
    ] = False,
    accept: Annotated[
        str,
        typer.Option("--accept", metavar="WHAT", help="bits, or rounding to pass a reordering's errors."),
    ] = "bits",
    plot: Annotated[
        str | None, typer.Option("--plot", metavar="FILE", help="Draw where the errors are, as .png, .svg or .pdf.")
    ] = None,
    threads: Threads = None,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Say whether a kernel's output is right, and if it is not, why. Exits 1 if it is not."""
    emu.set_threads(threads)
    product, result = ProductFiles(target, a, b, unit, files), FileArgument(actual, *RESULT_NAMES)
    if not registers:
        report = _check_matrices(product, result, schedule, epilogue, device=device, accept=accept)
    elif settings(schedule) or settings(epilogue) or files.shape or files.round or device != "cpu" or accept != "bits":
        raise Error(
            "--registers checks single instructions, so it takes no schedule, epilogue, shape, rounding or device."
        )
    else:
        report = _check_registers(product, result)
    if json:
        print_json(report.to_json())
    else:
        out.print(str(report))
    if plot is not None:
        report.plot(plot)
    raise typer.Exit(0 if report.ok else 1)


def _check_matrices(
    product: ProductFiles, result: FileArgument, schedule: ScheduleOptions, options: EpilogueOptions, **how: Any
) -> Report:
    op, epilogue, own = product.op, product.epilogue(options), result.format
    usual = (epilogue or Epilogue()).output_format(op.d.format)
    if options.output is None and _implies_a_conversion(result, usual):
        note(f"{result} holds {own}, so the {usual} result is rounded to that, as with --output-format {own}")
        epilogue = replace(epilogue or Epilogue(), output=own)
    arguments: dict[str, Any] = {"schedule": schedule.build(), "epilogue": epilogue} | product.operands()
    whole = Gemm(op, **arguments)
    actual = _read_result(result, whole.output, whole.shape)
    with progress_bar("Checking") as progress:
        return golden.check(op, actual=actual, **arguments, **how, progress=progress)


def _implies_a_conversion(result: FileArgument, usual: Format) -> bool:
    """Whether the result's own format shows that the kernel rounded its output to that."""
    own = result.format
    if own is None or own == usual:
        return False
    return result.stated_format is not None or (own.is_float and own.bits < usual.bits)


def _read_result(result: FileArgument, format: Format, shape: Shape) -> np.ndarray:
    """A result is never rounded, which could hide an error. It may have been widened on its way to the file."""
    held = result.dtype
    if held is not None and _is_widened(held, format):
        return _narrowed(result, format, shape)
    if held is not None and not _may_hold(result, held, format):
        what = result.format or f"{held.itemsize}-byte elements"
        raise Error(f"{result} holds {what}, but this product gives {format}. Give their format with --output-format.")
    if result.stated_format and result.stated_format.dtype != format.dtype:
        raise Error(f"{result} is said to hold {result.stated_format}, but --output-format is {format}. Give one.")
    actual = result.read(format, shape)
    if actual.shape != shape:
        raise Error(f"{result} is {spelt(actual.shape)}, but A times B is {spelt(shape)}.")
    return actual


def _is_widened(held: np.dtype, format: Format) -> bool:
    return held.itemsize > format.dtype.itemsize and held.kind == ("f" if format.is_float else "i")


def _may_hold(result: FileArgument, held: np.dtype, format: Format) -> bool:
    """Whether an array of dtype `held` can be the format's values or its bits."""
    if held.itemsize != format.dtype.itemsize:
        return False
    return held == format.dtype or result.format in (None, U8) or result.stated_format is not None


def _narrowed(result: FileArgument, format: Format, shape: Shape) -> np.ndarray:
    wide = result.read(None, shape)
    narrow = emu.cast(wide, format, saturate=not format.is_float)
    if count := changed(wide, narrow):
        raise Error(
            f"{result} holds {result.dtype}, and {count:,} of its values are not {format}, which this product gives. "
            "Save the result as the kernel wrote it, or give its format with --output-format."
        )
    note(f"{result} holds {result.dtype}, but only values of {format}, which they are read as")
    return narrow


def _check_registers(product: ProductFiles, result: FileArgument) -> Report:
    op = product.op
    op.present(**{name: product.files.get(name) for name in ("index", "a_scale", "b_scale")})
    words = {name: _read_words(file, op.operands[name]) for name, file in product.files.items()}
    c = words.pop("c", np.zeros(op.c.packed_shape, op.c.word))
    return golden.check_registers(op, words.pop("a"), words.pop("b"), c, _read_words(result, op.d), **words)


def _read_words(file: FileArgument, operand: Operand) -> np.ndarray:
    """[..., lanes, registers]. A file with no shape lists each lane's registers, lane after lane."""
    typed = file.source.tensor is not None or file.source.form == "rocgdb"
    array = file.read(None if typed else WORD_FORMATS[operand.word.itemsize])
    if array.itemsize != operand.word.itemsize or getattr(array, "interval", None) is not None:
        raise Error(
            f"{file} must hold the registers of {operand.name} as {operand.word_bits}-bit words. "
            "Save them in hex or binary."
        )
    if array.ndim < 2:
        is_one_tile = array.size == np.prod(operand.packed_shape)
        array = file.shaped(array, operand.packed_shape if is_one_tile else (-1, *operand.packed_shape))
    words = np.asarray(array).view(operand.word)
    return Observed(words, unknown=array.unknown, why=array.open_bits) if isinstance(array, Observed) else words
