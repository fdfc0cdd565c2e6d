"""One array of a file, and how it is chosen among several."""

from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

import numpy as np

from emu import Error, Format
from emu.errors import listing, suggestion
from golden.files.opening import FilePath

NAMES_SHOWN = 12  # in a message
# Finding the nearest name takes time, and a model's weights may have very many long ones.
NAMES_COMPARED, CHARACTERS_COMPARED = 5000, 200


class Tensor(NamedTuple):
    array: np.ndarray  # of a void dtype if the file keeps only the elements' width
    name: str | None = None
    only: Format | None = None  # the one format that the bits can be, if the header gives that away


class Choice(NamedTuple):
    """Which of a file's arrays is wanted: the one called `name`, or its only one, or one with a name in `usual`."""

    name: str | None = None
    usual: tuple[str, ...] = ()

    def among(self, path: FilePath, names: Collection[str]) -> str:
        if not names:
            raise Error(f"{path} holds no arrays.")
        if self.name is not None:
            if self.name in names:
                return self.name
            nearest = suggestion(self.name, [name[:CHARACTERS_COMPARED] for name in islice(names, NAMES_COMPARED)])
            raise Error(f"{path} has no array {self.name!r}.{nearest} It holds {_listed(names)}.")
        likely = [name for name in names if len(names) == 1 or name.lower() in self.usual]
        if len(likely) != 1:
            raise Error(
                f"{path} holds {len(names):,} arrays: {_listed(names)}. "
                f"Say which, as {path}:NAME (in Python, with name=)."
            )
        return likely[0]


def _listed(names: Collection[str]) -> str:
    shown = [f"{name!r:.80}" for name in islice(names, NAMES_SHOWN)]
    if len(names) > NAMES_SHOWN:
        shown.append(f"{len(names) - NAMES_SHOWN:,} more")
    return listing(shown, "and")
