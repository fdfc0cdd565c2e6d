"""A file on the command line, with what must be said about it: FILE:NAME,SETTING=VALUE,...

For example `model.safetensors:fc1.weight,transposed`, or `b.bin:format=bf16,shape=64x32,order=col_major`.
"""

import os
import re
from dataclasses import replace
from typing import Any

import numpy as np

from emu import Error, Format, get_format
from emu.errors import require_choice
from golden.files.arrangement import Arrangement, parse_shape
from golden.files.opening import Shape
from golden.files.reading import Source
from golden.files.tensors.tensor import Choice

SETTINGS = ("name", "format", "shape", "order", "ld", "nibbles", "form", "transposed")


class FileArgument:
    def __init__(self, text: str, *usual_names: str) -> None:
        """From a file of several arrays, one with a usual name is taken if the user names none."""
        self.path, rest = _split(text)
        settings = settings_in(text, self.path, rest, SETTINGS)
        self.transposed = settings.pop("transposed", False)
        choice = Choice(settings.pop("name", None), usual_names)
        self.source = Source(self.path, choice=choice, form=settings.pop("form", None))
        self.stated_format = get_format(settings.pop("format")) if "format" in settings else None
        self._shape = parse_shape(settings.pop("shape")) if "shape" in settings else None
        self._storage = settings  # order, ld and nibbles

    def __str__(self) -> str:
        return str(self.source)

    @property
    def format(self) -> Format | None:
        """The format that the user or the file names, if either does."""
        return self.stated_format or self.source.format

    @property
    def dtype(self) -> np.dtype | None:
        """Of the array in the file, if it is of a form that has one."""
        return self.source.tensor.array.dtype if self.source.tensor else None

    @property
    def needs_shape(self) -> bool:
        return self._shape is None and bool(self._storage.keys() & {"order", "ld"})

    @property
    def is_rearranged(self) -> bool:
        return self.transposed or bool(self._storage)

    def read(self, format: Format | None, shape: Shape | None = None) -> np.ndarray:
        """`shape` is what the product needs, after any transposing. A file with batch axes keeps them."""
        stored = (*shape[:-2], shape[-1], shape[-2]) if shape and self.transposed else shape
        wanted = Arrangement(where=str(self), shape=self._shape or stored, **self._storage)
        array = self.source.elements(format, wanted)
        has_batch_axes = self._shape is None and array.ndim > 2
        if has_batch_axes and stored and len(stored) == 2:
            wanted = replace(wanted, shape=array.shape[:-2] + stored)
        array = wanted.apply(array)
        return array.swapaxes(-1, -2) if self.transposed and array.ndim > 1 else array

    def shaped(self, flat: np.ndarray, shape: Shape) -> np.ndarray:
        """What `read` gave for a file with no shape, now that one is known."""
        return Arrangement(where=str(self), shape=shape, order="col_major" if self.transposed else None).apply(flat)


def settings_in(text: str, path: str, rest: str, keys: tuple[str, ...]) -> dict[str, Any]:
    """`rest` is what follows the path in `text`. A word without = is the array's name."""
    settings: dict[str, Any] = {}
    # A comma before a number is part of a shape, as in shape=64,32.
    for word in filter(None, map(str.strip, re.split(r",(?![-\d])", rest))):
        if word == "transposed" and word in keys:
            settings[word] = True
            continue
        key, value = word.split("=", 1) if "=" in word else ("name", word)
        require_choice(f"A setting of {path}", key, [each for each in keys if each != "transposed"])
        if key in settings:
            raise Error(f"{text} gives {key} twice. Write a setting as KEY=VALUE, as in order=col_major.")
        settings[key] = int(value) if key == "ld" and re.fullmatch("[0-9]{1,30}", value) else value
    return settings


def _split(text: str) -> tuple[str, str]:
    """A file's own name may hold colons, so the path is the longest part that exists."""
    colons = [at for at, character in enumerate(text) if character == ":"]
    for end in [len(text), *reversed(colons)]:
        if os.path.exists(text[:end]):
            return text[:end], text[end + 1 :]
    return text, ""
