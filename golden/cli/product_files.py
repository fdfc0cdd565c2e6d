"""From the files and options of a command to the arguments of `emu.gemm`."""

import os
import re
from contextlib import suppress
from typing import Any

import numpy as np

import emu
from emu import Epilogue, Error, Format, Instruction
from emu.formats import E8M0, F32, F64, S32, TF32, U8
from emu.integers import ceil_div
from emu.internal import to_float64
from golden.cli.console import note
from golden.cli.file_argument import FileArgument
from golden.cli.options import is_unit_file, select_instruction
from golden.cli.product_options import EpilogueOptions, FileOptions, ScheduleOptions, UnitOptions, settings
from golden.files.arrangement import parse_shape
from golden.files.opening import Shape, spelt


class ProductFiles:
    """The instruction is settled on construction; the matrices are read by `operands` and `epilogue`."""

    def __init__(self, target: str, a: str, b: str, unit: UnitOptions, options: FileOptions) -> None:
        self.options = options
        given = {"a": a, "b": b} | {name: getattr(options, name) for name in ("c", "index", "a_scale", "b_scale")}
        self.files = {name: FileArgument(text, name, f"{name}_regs") for name, text in given.items() if text}
        if not (a and b):
            raise Error("A and B must each name a file, but one is empty.")
        self.op = self._instruction(target, unit)
        self._c_format = self.op.c.format  # unless `epilogue` meets a beta

    def _instruction(self, target: str, unit: UnitOptions) -> Instruction:
        scale = self.files["a_scale"].format if "a_scale" in self.files else None
        rest: dict[str, Any] = {  # all that chooses an instruction, but its name and its inputs
            "accumulator": unit.accumulator,
            "lanes": unit.lanes,
            "modifiers": unit.modifiers,
            "scales": unit.scales or (scale.name if scale and scale.is_float else None),
            "sparse": unit.sparse or "index" in self.files,
        }
        a, b = self.files["a"], self.files["b"]
        found = (a.format, b.format) if a.format and b.format else None
        if unit.instruction is not None:
            return self._named(target, unit, unit.format or found, rest)
        if unit.format is not None:
            return select_instruction(target, None, unit.format, **rest)
        if is_unit_file(target):
            return select_instruction(target, None, None, **rest)
        emu.instructions(target, lanes=unit.lanes)  # a wrong target is the first thing to say
        if found is None:
            silent = b if a.format else a
            raise Error(f"{silent} does not say its number format. Give it, as in --format f16, or give --instruction.")
        if found == (F32, F32) and _takes_f32_only_as_tf32(target, unit.lanes):
            note(f"{target} multiplies f32 only as tf32, so the low 13 bits of each input are ignored")
            found = (TF32, TF32)
        try:
            op = select_instruction(target, None, found, **rest)
        except Error as refusal:
            raise Error(f"{refusal} The formats were taken from {a} and {b}; --format gives another.") from None
        if U8 in found:
            note("reading unsigned bytes as u8. If they are the bits of another format, give it with --format")
        return op

    def _named(self, target: str, unit: UnitOptions, inputs: Any, rest: dict[str, Any]) -> Instruction:
        """The files may hold a format that the instruction lacks: bits, or values that the kernel widens first."""
        try:
            return select_instruction(target, unit.instruction, inputs, **rest)
        except Error:
            op = select_instruction(target, unit.instruction, None, **rest)
            if unit.format is None:  # reading the files will show whether they fit
                return op
            narrow = select_instruction(target, None, unit.format, lanes=unit.lanes)
            if not (widens(narrow.a.format, op.a.format) and widens(narrow.b.format, op.b.format)):
                raise
        self.files["a"].stated_format, self.files["b"].stated_format = narrow.a.format, narrow.b.format
        return op

    def arguments(self, schedule: ScheduleOptions, epilogue: EpilogueOptions) -> dict[str, Any]:
        """The keywords that `emu.gemm` and `golden.explain` share."""
        return {"schedule": schedule.build(), "epilogue": self.epilogue(epilogue), **self.operands()}

    def operands(self) -> dict[str, np.ndarray]:
        """a, b, and those of c, index, a_scale and b_scale that were given."""
        op, files = self.op, self.files
        op.present(**{name: files.get(name) for name in ("a_scale", "b_scale")})
        if self.options.tiled_scales and not op.a_scale:
            raise Error(f"--tiled-scales is for --a-scale and --b-scale, but {op.name} has no block scales.")
        arrays = self._factors()
        (m, stored), n = arrays["a"].shape[-2:], arrays["b"].shape[-1]
        shapes = {"c": (m, n), "index": (m, stored), "a_scale": (m, -1), "b_scale": (-1, n)}
        for name in shapes.keys() & files.keys():
            file = files[name]
            if name in ("a_scale", "b_scale") and self.options.tiled_scales:
                arrays[name] = self._untiled(name, m, n, k=arrays["b"].shape[-2])
            elif name == "c":
                arrays[name] = self._operand(file, self._c_format, shapes[name])
            elif name != "index":
                arrays[name] = self._operand(file, op.operands[name].format, shapes[name])
            elif file.source.tensor:  # an index may have any integer dtype
                arrays[name] = file.read(None)
            else:
                arrays[name] = self._operand(file, U8, shapes[name])
        return arrays

    def _untiled(self, name: str, m: int, n: int, k: int) -> np.ndarray:
        tiles = self._operand(self.files[name], self.op.operands[name].format)
        blocks = ceil_div(k, self.op.scale_block)
        try:
            return emu.untile_scales(tiles, m, blocks) if name == "a_scale" else emu.untile_scales(tiles, n, blocks).T
        except Error as refusal:
            raise Error(f"{self.files[name]} does not fit --tiled-scales. {refusal}") from None

    def _factors(self) -> dict[str, np.ndarray]:
        op, a, b = self.op, self.files["a"], self.files["b"]
        kept, group = op.sparsity if op.sparsity and "index" in self.files else (1, 1)

        def columns_of_a(k: int) -> int:
            return int(ceil_div(k, group) * kept)

        if self.options.shape is not None:
            m, n, k = _sizes(self.options.shape)
            left = self._operand(a, op.a.format, (m, columns_of_a(k)))
            return {"a": left, "b": self._operand(b, op.b.format, (k, n))}
        if a.needs_shape or b.needs_shape:
            raise Error(f"{a if a.needs_shape else b} has an order or ld, which needs the sizes. Give --shape MxNxK.")
        left, right = self._operand(a, op.a.format), self._operand(b, op.b.format)
        if left.ndim < 2 and right.ndim < 2:
            raise Error(f"Neither {a} nor {b} says its shape. Give the sizes, as in --shape 64x64x512 for M, N and K.")
        if left.ndim < 2:
            left = a.shaped(left, (-1, columns_of_a(right.shape[-2])))
            note(f"{a} does not say its shape; to fit {b}, it is read as {spelt(left.shape)}")
        elif right.ndim < 2:
            right = b.shaped(right, (left.shape[-1] // kept * group, -1))
            note(f"{b} does not say its shape; to fit {a}, it is read as {spelt(right.shape)}")
        if left.shape[-1] != columns_of_a(right.shape[-2]):
            columns = "K" if kept == group else "K/2, as --index is given,"
            advice = f" If B is stored as N x K, say {b}:transposed." if left.shape[-1] == right.shape[-1] else ""
            raise Error(
                f"{a} is {spelt(left.shape)} and {b} is {spelt(right.shape)}, "
                f"but A must be M x {columns} and B K x N.{advice}"
            )
        return {"a": left, "b": right}

    def _operand(self, file: FileArgument, format: Format, shape: Shape | None = None) -> np.ndarray:
        """Its exact bits, or with --round the nearest."""
        holds_integers = file.dtype is not None and file.dtype.kind in "iu"
        if format is E8M0 and (holds_integers or file.stated_format is U8):
            # Scale codes are never rounded, which would turn 126, 127 and 128 into three 128s.
            codes = file.read(U8 if file.stated_format is U8 else E8M0, shape)
            return self._exactly(codes).view(format.dtype)
        may_be_any_bits = file.format is U8 and not file.stated_format
        own = None if may_be_any_bits else file.format
        if own and widens(own, format):
            note(f"{file} holds {own}, which is widened exactly to {format}")
            return emu.cast(self._exactly(file.read(own, shape)), format)
        holds_another_format = own is not None and own.dtype != format.dtype
        # Integers of the format's own width are its bits, unless the file names them as a format.
        holds_whole_values = holds_integers and file.dtype is not None and file.dtype.itemsize != format.dtype.itemsize
        if self.options.round and (holds_another_format or holds_whole_values or file.dtype == np.int64):
            values = self._exactly(file.read(own, shape))
            rounded = _rounded(file, values, format)
            note(f"{file}: rounding to {format} changed {changed(values, rounded):,} of {values.size:,} values")
            return rounded
        if file.stated_format and file.stated_format.dtype != format.dtype:
            raise Error(
                f"{file} is said to hold {own}, but the instruction takes {format} there. To convert it, give --round."
            )
        return self._exactly(file.read(format, shape))

    def _exactly(self, array: np.ndarray) -> np.ndarray:
        why = getattr(array, "open_bits", None)
        if why and getattr(array, "unknown", None) is not None:
            raise Error(f"{why} An operand must be known in every bit.")
        if why and not self.options.round:
            raise Error(
                f"{why} An operand's bits are never guessed: save them, or take the nearest values with --round."
            )
        if why:
            note(f"{why} The nearest values are used, so a mismatch may come from that")
        return np.asarray(array)

    def epilogue(self, options: EpilogueOptions) -> Epilogue | None:
        given, accumulator = settings(options), self.op.d.format
        is_scaled = "scale_a" in given or "scale_b" in given
        stays_whole = accumulator == S32 and not is_scaled
        working = accumulator if accumulator == F64 or stays_whole else F32
        for name in given.keys() & {"scale_a", "scale_b", "bias"}:
            given[name] = self._number_or_file(name, given[name], working)
        if "beta" in given:
            given["beta"] = self._number_or_file("beta", given["beta"], working)
            own = self.files["c"].format if "c" in self.files else None
            self._c_format = own if own and own.is_float and own.bits <= working.bits else working
        return Epilogue(**given) if given else None

    def _number_or_file(self, name: str, text: str, working: Format) -> Any:
        if re.fullmatch(r"[-+]?[0-9]{1,9}", text):
            return int(text)
        is_hex_float = re.fullmatch(r"[-+]?0x.*p.*", text.lower())
        with suppress(OverflowError, ValueError):
            return float.fromhex(text) if is_hex_float else float(text)
        if re.fullmatch(r"[-+.,0-9]+", text) and not os.path.exists(text):
            raise Error(f"{name} is {text!r}, but must be one number, with a decimal point, or a file.")
        file = self.files[name] = FileArgument(text, name)
        if file.source.format and not file.stated_format and not self.options.round:
            return file.read(None)  # the epilogue takes any dtype whose values it can hold
        if working == S32 and file.format and file.format.is_float:
            working = F32
        return self._operand(file, working)

    def require_other_than(self, output: str) -> None:
        for file in self.files.values():
            if os.path.exists(output) and os.path.samefile(output, file.path):
                raise Error(f"{output} is one of the inputs, which writing it would lose. Name another file.")


def _takes_f32_only_as_tf32(target: str, lanes: int | None) -> bool:
    formats = {op.a.format for op in emu.instructions(target, lanes=lanes, all_formats=True)}
    return TF32 in formats and F32 not in formats


def _rounded(file: FileArgument, values: np.ndarray, format: Format) -> np.ndarray:
    try:
        return emu.cast(values if format.is_float else to_float64(values), format)  # as floats, so as not to wrap
    except Error:  # whose advice to saturate would be taken for --saturate, which acts on the result
        raise Error(f"{file} holds a NaN or a value outside {format}. Clamp it first, or check the format.") from None


def widens(narrow: Format, wide: Format) -> bool:
    """Whether every value of one float format is a value of another, which has more bits."""
    fits = narrow.fraction_bits <= wide.fraction_bits and narrow.exponent_bits <= wide.exponent_bits
    return narrow.is_float and narrow.bits < wide.bits and wide.bits >= 16 and fits


def changed(before: np.ndarray, after: np.ndarray) -> int:
    old, new = to_float64(before), to_float64(after)
    return int(np.count_nonzero((old != new) & ~(np.isnan(old) & np.isnan(new))))


def _sizes(text: str) -> Shape:
    sizes = parse_shape(text)
    if len(sizes) != 3 or min(sizes) < 0:
        raise Error(f"--shape is {text!r}, but must give M, N and K, as in 64x64x512.")
    return sizes
