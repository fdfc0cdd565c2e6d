"""Opening a user's file, and the limits on what it may hold. See docs/files.md."""

import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from emu import Error

FilePath = str | os.PathLike[str]
Shape = tuple[int, ...]

MAX_BYTES = 1 << 34
MAX_TEXT_BYTES = 1 << 31
MAX_ELEMENTS = 1 << 32
MAX_AXES = 16


def size_of(path: FilePath) -> int:
    """Refuses anything but an ordinary file with something in it."""
    try:
        status = os.stat(path)
    except (OSError, ValueError) as problem:
        raise Error(f"{path} cannot be read: {getattr(problem, 'strerror', problem)}.") from None
    if not stat.S_ISREG(status.st_mode):
        raise Error(f"{path} is a folder, a pipe or a device, but must be an ordinary file. Save the data to one.")
    if not status.st_size:
        raise Error(f"{path} is empty. Check that the program that writes it has finished.")
    return status.st_size


@contextmanager
def opened(path: FilePath, *, text: bool = False) -> Iterator[IO[Any]]:
    size = size_of(path)
    if text and size > MAX_TEXT_BYTES:
        raise Error(f"{path} has {size:,} bytes, past the limit of 2 GiB for text. Save it as .npy or raw binary.")
    try:
        with open(path, encoding="utf-8-sig", errors="replace") if text else open(path, "rb") as file:
            yield file
    except OSError as problem:
        raise Error(f"{path} cannot be read: {problem.strerror or problem}.") from None


def require_sane(path: FilePath, shape: Shape, itemsize: int = 1, *, max_elements: int = MAX_ELEMENTS) -> None:
    """Called before anything is allocated for a shape that a header or a user claims."""
    count = math.prod(size or 1 for size in shape[:MAX_AXES])
    if len(shape) > MAX_AXES or count > max_elements or count * itemsize > MAX_BYTES:
        raise Error(
            f"{path}: the shape {shape!s:.200} is past the limit of 2**32 elements, 16 GiB and {MAX_AXES} axes. "
            "If it is right, save the array in pieces."
        )


def spelt(shape: Shape) -> str:
    """A shape for a message: 64x32, or 64x? if a size is still open."""
    return "x".join("?" if size < 0 else str(size) for size in shape) or "a single number"
