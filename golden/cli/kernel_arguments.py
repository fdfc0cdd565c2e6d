"""A kernel's arguments as they are typed, and saving those that it writes. See docs/running/machine.md.

a.npy    inout=c.npy    out=d.npy:shape=64x64,format=f32    256    0.5    0.5:format=f16    null    bytes=params.bin
"""

import math
import os
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import emu
from emu import Error
from emu.errors import require_choice
from emu.internal import to_float64
from golden.atomic import all_or_none
from golden.cli.console import note
from golden.cli.file_argument import FileArgument, settings_in
from golden.files.arrangement import parse_shape
from golden.files.forms import SUFFIXES
from golden.files.observed import Observed
from golden.files.opening import Shape, require_sane
from golden.files.raw import join_fields, read_bytes, split_bytes, width_of
from golden.files.reading import Source
from golden.files.tensors.tensor import Choice
from golden.files.writing import write, writer_for

ROLES = ("out", "inout", "bytes")
OUTPUT_SETTINGS = ("shape", "format", "fill", "name")
# Kernels use these for indices and counters, although no matrix unit does.
PLAIN_INTEGERS = {
    spelling: np.dtype(name)
    for name, short in (("int16", "s16"), ("uint16", "u16"), ("uint32", "u32"), ("int64", "s64"), ("uint64", "u64"))
    for spelling in (name, short, short.replace("s", "i"))
}
_WHOLE = re.compile(r"([-+]?(?:0x[0-9a-f]{1,40}|\d{1,40}))(?:u?l{0,2})")
_REAL = re.compile(r"([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|nan))f?")


@dataclass(kw_only=True)
class Buffer:
    """An array as the kernel sees it: in row-major order, and packed if its elements are narrower than a byte."""

    path: str
    name: str | None  # inside an archive
    shape: Shape
    dtype: np.dtype
    memory: np.ndarray
    is_saved: bool
    starts_blank: bool = False

    def __post_init__(self) -> None:
        self._checksum = None if self.is_saved else self._current_checksum()

    def _current_checksum(self) -> int:
        return zlib.crc32(self.memory.reshape(-1).view(np.uint8).data)

    @property
    def has_unsaved_changes(self) -> bool:
        return not self.is_saved and self._checksum != self._current_checksum()

    @property
    def values(self) -> np.ndarray:
        if width_of(self.dtype) >= 8:
            return self.memory
        fields = split_bytes(self.memory, width_of(self.dtype))
        return fields[: math.prod(self.shape)].view(self.dtype).reshape(self.shape)


class KernelArguments:
    def __init__(self, words: list[str], symbols: list[str], *, kernel: str, round: bool) -> None:
        self._round = round
        self._buffers: dict[str, Buffer] = {}  # by what was typed, so that a file that is given twice is one array
        taken = [self._take(word) for word in words]
        self.args = [_declared(each) for each in taken]
        self.names = [_name(each, place) for place, each in enumerate(taken, start=1)]
        self.symbols = dict(map(self._symbol, symbols))
        self._require_own_files(kernel)

    @property
    def inputs(self) -> list[Buffer]:
        return [each for each in self._buffers.values() if not each.is_saved]

    @property
    def outputs(self) -> list[Buffer]:
        return [each for each in self._buffers.values() if each.is_saved]

    def save(self) -> None:
        with all_or_none():
            for each in self.outputs:
                write(each.path, each.values, name=each.name or "d")

    def _take(self, word: str) -> Any:
        if word.lower() in ("null", "nullptr", "none"):
            return None
        if (number := _typed_number(word)) is not None:
            return number
        role, text = _role(word)
        if role == "bytes":
            return read_bytes(text).tobytes()
        if text not in self._buffers:
            self._buffers[text] = _new_array(text) if role == "out" else self._read(text)
        elif role == "out":
            raise Error(f"{word} is given twice. Give each output a file of its own.")
        if role == "inout":
            _require_rewritable(FileArgument(text), self._buffers[text])
            self._buffers[text].is_saved = True
        return self._buffers[text]

    def _symbol(self, word: str) -> tuple[str, Any]:
        name, _, text = word.partition("=")
        given = self._take(text) if text else None
        if not isinstance(given, Buffer | np.generic | bytes):
            raise Error(f"--symbol is {word!r}, but must be NAME=FILE, or a number with its format: n=3:format=s32.")
        return name, given.memory if isinstance(given, Buffer) else given

    def _read(self, text: str) -> Buffer:
        file = FileArgument(text)
        tensor = file.source.tensor
        if file.stated_format or (tensor and tensor.array.dtype.kind != "V") or file.format:
            values = self._exactly(file.read(file.stated_format))
        elif tensor or file.source.form == "raw":  # the kernel needs only the bytes
            values = file.read(emu.get_format("u8")) if tensor is None else file.read(_any_format_of(tensor.array))
        else:
            raise Error(f"{file} does not say the format of its elements. Give it, as in {file}:format=f32.")
        name = tensor.name if tensor else None
        return Buffer(
            path=file.path, name=name, shape=values.shape, dtype=values.dtype, memory=_packed(values), is_saved=False
        )

    def _exactly(self, values: np.ndarray) -> np.ndarray:
        if not isinstance(values, Observed) or not values.open_bits:
            return values
        if values.unknown is not None:
            raise Error(f"{values.open_bits} An argument must be known in every bit.")
        if not self._round:
            raise Error(f"{values.open_bits} Bits are never guessed: save them, or take the nearest with --round.")
        note(f"{values.open_bits} The nearest values are used")
        return values

    def _require_own_files(self, kernel: str) -> None:
        paths = [os.path.realpath(each) for each in (kernel, *(each.path for each in self._buffers.values()))]
        for each in self.outputs:
            if paths.count(os.path.realpath(each.path)) > 1:
                raise Error(
                    f"{each.path} is to be written, but is also given for something else. "
                    "Write to another file, or give it as inout= if it is one array that the kernel updates."
                )


def _declared(given: Any) -> Any:
    if not isinstance(given, Buffer):
        return given
    return emu.workgroup.output(given.memory) if given.starts_blank else given.memory


def _name(given: Any, place: int) -> str:
    if not isinstance(given, Buffer):
        return f"argument {place}"
    return f"{given.path}:{given.name}" if given.name else given.path


def _role(word: str) -> tuple[str | None, str]:
    role, has_role, text = word.partition("=")
    if os.path.exists(word) or os.path.exists(word.rpartition(":")[0]):
        return None, word
    if word.startswith("-"):
        raise Error(f"There is no option {role}. See wavemu launch --help.")
    if not has_role or not role.isidentifier():
        return None, word
    require_choice(f"The word before = in {word}", role.lower(), ROLES)
    return role.lower(), text


def _number(text: str) -> int | float | None:
    """As C or Python would write it."""
    text = text.lower()
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1], 16 if "x" in text else 10)
    if real := _REAL.fullmatch(text):
        return float(real[1])
    return {"true": 1, "false": 0}.get(text)


def _typed_number(word: str) -> Any:
    text, has_format, format = word.partition(":format=")
    number = _number(text)
    return _of_type(word, number, _dtype(format))[()] if has_format and number is not None else number


def _dtype(format: str) -> np.dtype:
    return PLAIN_INTEGERS.get(format.lower()) or emu.get_format(format).dtype


def _of_type(where: str, number: int | float, dtype: np.dtype) -> np.ndarray:
    if dtype.kind in "iu":
        if not isinstance(number, int) or not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
            raise Error(f"{where}: {number} does not fit {dtype}.")
        return np.array(number, dtype)
    value = np.asarray(emu.cast(np.float64(number), dtype))
    if math.isfinite(number) and not np.isfinite(to_float64(value)):
        raise Error(f"{where}: {number} does not fit {emu.get_format(dtype)}.")
    return value


def _any_format_of(unlabelled: np.ndarray) -> emu.Format:
    """np.save keeps only the width of bf16 and fp8."""
    return emu.get_format("u8" if unlabelled.itemsize == 1 else "bf16")


def _packed(values: np.ndarray) -> np.ndarray:
    """In an allocation of its own, so that its bounds are exactly its own."""
    if width_of(values.dtype) < 8:
        return join_fields(emu.to_bits(np.asarray(values)), width_of(values.dtype)).copy()
    return np.array(values, order="C")


def _new_array(text: str) -> Buffer:
    path, _, rest = text.rpartition(":")
    settings = settings_in(text, path, rest, OUTPUT_SETTINGS) if path else {}
    if not {"shape", "format"} <= settings.keys():
        raise Error(f"out={text} needs a shape and a format, as in out={path or text}:shape=64x64,format=f32.")
    shape, dtype = parse_shape(settings["shape"]), _dtype(settings["format"])
    if -1 in shape:
        raise Error(f"out={text}: an output's shape must give every size.")
    require_sane(path, shape, dtype.itemsize)
    writer_for(path, dtype)  # refuses a bad path now, not after the work
    values = np.zeros(shape, dtype)
    if "fill" in settings:
        if (fill := _number(settings["fill"])) is None:
            raise Error(f"out={text}: fill must be a number.")
        values[...] = _of_type(path, fill, dtype)
    about: dict[str, Any] = {"path": path, "name": settings.get("name"), "shape": shape, "dtype": dtype}
    return Buffer(**about, memory=_packed(values), is_saved=True, starts_blank="fill" not in settings)


def _require_rewritable(file: FileArgument, buffer: Buffer) -> None:
    """It is written whole and in row-major order, which must lose nothing and leave it readable as before."""
    writer_for(file.path, buffer.dtype)
    problem = None
    if file.is_rearranged:
        problem = "it is not stored in plain row-major order"
    elif SUFFIXES[Path(file.path).suffix.lower()] != file.source.form:
        problem = f"its suffix does not name its form, {file.source.form}"
    elif buffer.name and not _holds_one_array(file):
        problem = "its other arrays would be lost"
    if problem:
        raise Error(f"{file} cannot be written back: {problem}. Save the array in a .npy file of its own.")


def _holds_one_array(file: FileArgument) -> bool:
    try:
        return Source(file.path, choice=Choice(), form=file.source.form).tensor is not None
    except Error:
        return False
