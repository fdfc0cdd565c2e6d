"""Writing a file so that it is either whole or as it was."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from emu import Error


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that takes the place of `path` if the block ends without error."""
    final = Path(os.path.realpath(path))
    if final.exists() and not final.is_file():
        raise Error(f"{path} is not an ordinary file, so it cannot be replaced. Name a file to write.")
    draft = final.with_name(f".{uuid.uuid4().hex}{final.suffix}")
    try:
        yield draft
        os.replace(draft, final)
    except OSError as problem:
        raise Error(f"{path} cannot be written: {problem.strerror or problem}.") from None
    finally:
        if draft.exists():
            draft.unlink()
