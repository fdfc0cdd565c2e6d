"""A file on the command line, with what must be said about it: FILE:NAME,SETTING=VALUE,..."""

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

SETTINGS = ("name", "format", "shape", "order", "ld", "nibbles", "form")


class FileArgument:
    def __init__(self, text: str, *usual_names: str) -> None:
        """From a file of several arrays, one with a usual name is taken if the user names none."""
        self.path, rest = _split(text)
        words = [word.strip() for word in re.split(r",(?![-\d])", rest) if word.strip()]
        self.transposed = "transposed" in words
        self._settings: dict[str, Any] = {}
        for word in filter("transposed".__ne__, words):
            key, _, value = word.partition("=") if "=" in word else ("name", "", word)
            require_choice(f"A setting of {self.path}", key, SETTINGS)
            if key in self._settings:
                raise Error(f"{text} gives {key} twice. Write a setting as KEY=VALUE, as in order=col_major.")
            self._settings[key] = int(value) if key == "ld" and re.fullmatch("[0-9]{1,30}", value) else value
        take = self._settings.pop
        self.source = Source(self.path, choice=Choice(take("name", None), usual_names), form=take("form", None))
        self.stated_format = get_format(take("format")) if "format" in self._settings else None
        self._shape = parse_shape(take("shape")) if "shape" in self._settings else None

    def __str__(self) -> str:
        return str(self.source)

    @property
    def format(self) -> Format | None:
        """The format that the user or the file names, if either does."""
        return self.stated_format or self.source.format

    @property
    def needs_shape(self) -> bool:
        return self._shape is None and bool(self._settings.keys() & {"order", "ld"})

    def read(self, format: Format | None, shape: Shape | None = None) -> np.ndarray:
        """`shape` is what the product needs, after any transposing. A file with batch axes keeps them."""
        stored = shape and ((*shape[:-2], shape[-1], shape[-2]) if self.transposed else shape)
        wanted = Arrangement(where=str(self), shape=self._shape or stored, **self._settings)
        array = self.source.elements(format, wanted)
        if self._shape is None and array.ndim > len(stored or ()) == 2:
            wanted = replace(wanted, shape=array.shape[:-2] + (stored or ()))
        array = wanted.apply(array)
        return array.swapaxes(-1, -2) if self.transposed and array.ndim > 1 else array

    def shaped(self, flat: np.ndarray, shape: Shape) -> np.ndarray:
        """What `read` gave for a file with no shape, now that one is known."""
        return Arrangement(where=str(self), shape=shape, order="col_major" if self.transposed else None).apply(flat)


def _split(text: str) -> tuple[str, str]:
    """A file's own name may hold colons, so the path is the longest part that exists."""
    for end in [len(text), *(colon.start() for colon in reversed(list(re.finditer(":", text))))]:
        if os.path.exists(text[:end]):
            return text[:end], text[end + 1 :]
    return text, ""
