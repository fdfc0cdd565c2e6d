"""One way in for every form of file."""

import os
from functools import cached_property
from typing import Any

import numpy as np

from emu import Error, Format, get_format
from emu.errors import require_choice
from emu.formats import format_of
from golden.files import elements
from golden.files.arrangement import Arrangement, parse_shape
from golden.files.forms import FORMS, form_of
from golden.files.opening import FilePath
from golden.files.printed.matrix import read_text
from golden.files.rocgdb import read_dump
from golden.files.tensors.numpy_files import read_npy, read_npz
from golden.files.tensors.pytorch_files import read_pt
from golden.files.tensors.safetensors_files import read_safetensors
from golden.files.tensors.tensor import Choice, Tensor

ARCHIVE_READERS = {"npz": read_npz, "safetensors": read_safetensors, "pt": read_pt}
FORMS_WITH_NAMES = (*ARCHIVE_READERS, "rocgdb")


def read(
    path: FilePath,
    format: Any = None,
    shape: Any = None,
    *,
    name: str | None = None,
    order: str | None = None,
    ld: int | None = None,
    nibbles: str | None = None,
    form: str | None = None,
) -> np.ndarray:
    """A user's array, from any of the forms in docs/files.md. An `Observed` if the file does not fix every bit.

    `name` picks one of several arrays, or a range of registers. `order` ("row_major" or "col_major"), `ld` (the leading
    dimension) and `nibbles` ("low_first" or "high_first") describe a file that only lists elements. `form` overrides
    the suffix: "npy", "npz", "safetensors", "pt", "raw", "memh", "text" or "rocgdb".
    """
    source = Source(path, choice=Choice(name), form=form)
    shape = None if shape is None else parse_shape(shape)
    wanted = Arrangement(where=str(path), shape=shape, order=order, ld=ld, nibbles=nibbles)
    return wanted.apply(source.elements(None if format is None else get_format(format), wanted))


class Source:
    """A file, which can be asked what it holds before it is read as some format."""

    def __init__(self, path: FilePath, *, choice: Choice, form: str | None = None) -> None:
        if not isinstance(path, str | os.PathLike):
            raise Error(f"path is a {type(path).__name__}, but must name a file.")
        if form is not None:
            require_choice("form", form, FORMS)
        self.path, self.choice, self.form = path, choice, form or form_of(path)
        can_be_named = self.form in FORMS_WITH_NAMES and isinstance(choice.name, str)
        if choice.name is not None and not can_be_named:
            raise Error(
                f"{path} has no array called {choice.name!r}: its form, {self.form}, holds one array, without a name."
            )

    @cached_property
    def tensor(self) -> Tensor | None:
        """What the file holds, if it is of a form that has a dtype and a shape."""
        if self.form == "npy":
            return read_npy(self.path)
        if self.form in ARCHIVE_READERS:
            return ARCHIVE_READERS[self.form](self.path, self.choice)
        return None

    @property
    def format(self) -> Format | None:
        """The format that the file names, if it does."""
        return format_of(self.tensor.array.dtype) if self.tensor else None

    def __str__(self) -> str:
        return f"{self.path}:{self.tensor.name}" if self.tensor and self.tensor.name else str(self.path)

    def elements(self, format: Format | None, wanted: Arrangement) -> np.ndarray:
        """In the file's own shape, or flat. `wanted` settles how they are packed."""
        if self.tensor:
            return elements.of_tensor(str(self), self.tensor, format, wanted)
        if self.form == "text":
            return read_text(self.path, format, wanted.shape)
        if self.form == "memh":
            return elements.of_memh(self.path, format, wanted)
        if self.form == "rocgdb":
            return elements.of_registers(read_dump(self.path, self.choice.name), format)
        if format is None:
            raise Error(f"{self.path} is raw binary, which does not say its format. Give it, as in --format f16.")
        return elements.of_raw(self.path, format, wanted)
