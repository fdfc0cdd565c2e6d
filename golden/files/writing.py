"""Saving a matrix so that `golden.read` gives its bits back."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import emu
from emu import Error, Format
from emu.errors import listing
from emu.formats import format_of
from emu.internal import as_array, to_float64
from golden.atomic import replacing
from golden.files.forms import SUFFIXES
from golden.files.opening import FilePath
from golden.files.printed.decimals import C_DEFAULT_DIGITS, digits_for
from golden.files.raw import join_fields, width_of
from golden.files.tensors.numpy_files import FORMAT_SUFFIX

CHUNK = 1 << 16  # elements that are turned into text at once
Writer = Callable[[Path, np.ndarray, str], None]


def write(path: FilePath, array: Any, *, name: str = "d") -> None:
    """Save an array in the form that the suffix names, whole or not at all. `name` is its name in an archive."""
    values = as_array(array, "array")
    writer = writer_for(path, values.dtype)
    with replacing(path) as draft:
        writer(draft, values, name)


def writer_for(path: FilePath, dtype: np.dtype) -> Writer:
    """Refuses what could not be written, so that a command can ask before it computes."""
    suffix, format = Path(path).suffix.lower(), format_of(dtype)
    if suffix not in SUFFIXES:
        raise Error(f"{path}: the suffix says how to write a file, and must be {listing(SUFFIXES)}.")
    if not Path(path).parent.is_dir():
        raise Error(f"{path} cannot be written: there is no folder {Path(path).parent}.")
    if format is None and dtype.kind not in "iu":
        raise Error(f"array has dtype {dtype}, which is no number format. Convert it with emu.cast first.")
    form = SUFFIXES[suffix]
    if form in ("safetensors", "pt") and format and format.bits < 8:
        raise Error(f"{path}: {format} cannot be written as {suffix}. Use .npz, which keeps its format too.")
    if form == "text":
        return partial(_text, separator={".csv": ",", ".tsv": "\t", ".txt": " "}[suffix])
    writers = {"npy": _npy, "npz": _npz, "safetensors": _safetensors, "pt": _pt, "raw": _raw, "memh": _memh}
    return writers[form]


def numpy_keeps(dtype: np.dtype) -> bool:
    """np.load does not give the dtypes of ml_dtypes back."""
    return dtype.type.__module__ == "numpy"


def _npy(path: Path, array: np.ndarray, name: str) -> None:
    with open(path, "wb") as file:
        stream: Any = SimpleNamespace(write=file.write)  # given a real file, NumPy would not report every failure
        np.save(stream, array if numpy_keeps(array.dtype) else emu.to_bits(array))


def _npz(path: Path, array: np.ndarray, name: str) -> None:
    arrays: dict[str, Any] = {name: array}
    if not numpy_keeps(array.dtype):
        arrays = {name: emu.to_bits(array), name + FORMAT_SUFFIX: str(format_of(array.dtype))}
    if name in ("file", "allow_pickle"):
        raise Error(f"name is {name!r}, which np.savez keeps for itself. Choose another.")
    with open(path, "wb") as file:
        np.savez(file, **arrays)


def _safetensors(path: Path, array: np.ndarray, name: str) -> None:
    import safetensors.numpy

    try:
        path.write_bytes(safetensors.numpy.save({name: np.array(array, order="C", copy=None)}))
    except safetensors.SafetensorError as problem:
        raise Error(f"This version of safetensors cannot write {array.dtype} ({problem}). Use .npz.") from None


def _pt(path: Path, array: np.ndarray, name: str) -> None:
    try:
        import torch
    except ImportError:
        raise Error("Only PyTorch can write a .pt file. Install that, or write .safetensors.") from None
    content = io.BytesIO()  # PyTorch would hide why a write failed
    torch.save(emu.to_torch(array), content)
    path.write_bytes(content.getbuffer())


def _raw(path: Path, array: np.ndarray, name: str) -> None:
    path.write_bytes(join_fields(emu.to_bits(array), width_of(array.dtype)).data)


def _pieces(array: np.ndarray, columns: int) -> Iterator[np.ndarray]:
    rows, step = array.reshape(-1, columns), max(1, CHUNK // columns)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def _memh(path: Path, array: np.ndarray, name: str) -> None:
    with open(path, "w", encoding="ascii") as file:
        for piece in _pieces(emu.to_bits(array), 1):
            text = piece.astype(f">u{array.itemsize}").tobytes().hex("\n", array.itemsize) + "\n"
            if width_of(array.dtype) == 4:  # one digit of each byte is enough
                text = "".join(f"{word[1]}\n" for word in text.split())
            file.write(text)


def _text(path: Path, array: np.ndarray, name: str, separator: str) -> None:
    """Floats get all the digits that fix their bits, trailing zeros included, so that a reader can see that they do."""
    format: Format | None = format_of(array.dtype)
    style = f"%.{max(digits_for(format), C_DEFAULT_DIGITS) - 1}e" if format and format.is_float else "%d"
    columns = array.shape[-1] if array.ndim > 1 and array.size else 1
    with open(path, "w", encoding="ascii") as file:
        for piece in _pieces(array, columns):
            np.savetxt(file, to_float64(piece) if format else piece, style, separator)
