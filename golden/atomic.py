"""Writing a file, or a set of them, so that each is either whole or as it was.

Write a draft only through Python's own files. `ndarray.tofile`, which `np.save` uses for a real file, does not report a
failure in its last buffer.
"""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from emu import Error

OWNER_ONLY = 0o600
# Inside `all_or_none`: the finished drafts, by the file that each is to replace.
_held_back: ContextVar[dict[Path, Path] | None] = ContextVar("held_back", default=None)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that takes the place of `path` if the block ends without error."""
    final = Path(os.path.realpath(path))
    if final.exists() and not final.is_file():
        raise Error(f"{path} is not an ordinary file, so it cannot be replaced. Name a file to write.")
    draft = final.with_name(f".{uuid.uuid4().hex}{Path(path).suffix}")
    with all_or_none() as drafts:
        drafts[final] = draft
        try:
            if final.exists():
                draft.touch(OWNER_ONLY)  # the old file may be private
            yield draft
            with open(draft, "rb+") as file:
                os.fsync(file.fileno())  # a network disk may admit only now that it is full
            if final.exists():
                _copy_access(final, draft)
        except OSError as problem:
            raise _unwritable(path, problem) from None


@contextmanager
def all_or_none() -> Iterator[dict[Path, Path]]:
    """Files that are written in this block take their places only at its end, when all of them are whole."""
    drafts = _held_back.get()
    if drafts is not None:
        yield drafts
        return
    drafts = {}
    token = _held_back.set(drafts)
    try:
        yield drafts
        for final, draft in drafts.items():
            try:
                os.replace(draft, final)
            except OSError as problem:
                raise _unwritable(final, problem) from None
    finally:
        _held_back.reset(token)
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(AttributeError, OSError):  # only root may give a file away, and Windows has no owners
            os.chown(new, owner, group)
    with suppress(PermissionError):  # some disks have no modes
        shutil.copymode(old, new)


def _unwritable(path: str | os.PathLike[str], problem: OSError) -> Error:
    return Error(f"{path} cannot be written: {problem.strerror or problem}.")
