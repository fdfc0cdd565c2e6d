"""Exports that an earlier run left in a folder. Beside another run's case, they would fail a perfect device."""

import json
import zipfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from emu import Error
from emu.errors import listing
from golden.bringup.cases import exports
from golden.bringup.cases.archive import Header
from golden.files.tensors.numpy_files import ZIP_ERRORS, read_member

ARRAYS = ("a", "b", "c", "d", "defined", "index", "a_scale", "b_scale")
SIGNED = {"*_pkg.sv": "hex", "*.h": "c", "manifest.json": "raw"}  # the files that say who wrote them, by kind
HEAD = 200  # bytes of such a file in which it does


def require_none_stale(case_file: Path, header: Header, rewritten: Collection[str]) -> None:
    """Refuse to leave exports beside a case of other vectors. `rewritten` names the files that this run writes."""
    left = {name: kind for name, kind in _exports_in(case_file.parent).items() if name not in rewritten}
    if left and not _holds(case_file, header):
        raise Error(
            f"{case_file.parent} holds {listing(sorted(set(left.values())), 'and')} exports of other vectors "
            f"({', '.join(left)}), which would not match the new {case_file.name}. "
            "Name another folder, move those files away, or export the same kinds under the same name again."
        )


def _exports_in(folder: Path) -> dict[str, str]:
    """From each file's name to its kind of export."""
    found: dict[str, str] = {}
    for suffix, kind in ((".hex", "hex"), (".bin", "raw")):
        if (folder / f"defined{suffix}").exists():  # a d.hex on its own may be a device's results
            found |= {array + suffix: kind for array in ARRAYS if (folder / (array + suffix)).exists()}
    for pattern, kind in SIGNED.items():
        found |= {path.name: kind for path in sorted(folder.glob(pattern)) if _is_an_export(path)}
    return found


def _is_an_export(path: Path) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return exports.SIGNATURE.search(file.read(HEAD)) is not None
    return False


def _holds(case_file: Path, header: Header) -> bool:
    """Whether the case that is there has these very vectors, as when another kind of export is added."""
    with suppress(*ZIP_ERRORS, KeyError, TypeError), zipfile.ZipFile(case_file) as file:
        saved = json.loads(read_member(file, "header").array.tobytes())
        wanted = json.loads(json.dumps(header))  # as it would be saved
        return all(_agrees(saved[key], value) for key, value in wanted.items() if key != "provenance")
    return False


def _agrees(saved: Any, wanted: Any) -> bool:
    """An earlier wavemu described an instruction by fewer fields."""
    if isinstance(saved, dict) and isinstance(wanted, dict):
        return all(key in wanted and _agrees(value, wanted[key]) for key, value in saved.items())
    return bool(saved == wanted)
