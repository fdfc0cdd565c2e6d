"""Where vectors go: one .npz, one C header, or a folder of exports."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from emu import Error
from emu.errors import require_choice
from golden.atomic import all_or_none
from golden.bringup.cases import archive, exports
from golden.bringup.cases.archive import Header, PathLike
from golden.bringup.cases.earlier_exports import require_none_stale

CASE_FILE = "case.npz"  # in a folder of exports
SPELLINGS = {"readmemh": "hex", "memh": "hex", "sv": "hex", "h": "c", "header": "c", "bin": "raw"}


class Destination(NamedTuple):
    path: Path
    kinds: list[str]
    name: str

    @classmethod
    def checked(cls, path: PathLike, export: str | Sequence[str], name: str | None) -> Self:
        """Refuses now what would otherwise fail only after all the work."""
        words = ",".join([export] if isinstance(export, str) else export).lower().replace(",", " ").split()
        kinds = list(dict.fromkeys(SPELLINGS.get(word, word) for word in words))
        for kind in kinds:
            require_choice("export", kind, exports.EXPORTS)
        path = Path(path)
        is_header = path.suffix.lower() == ".h" and kinds in ([], ["c"])
        found = cls(path, [] if is_header else kinds, exports.identifier(name or (path.stem if is_header else "")))
        if found.kinds:
            _require_folder(path)
        else:
            _require_file(path)
        return found

    def prepare(self) -> None:
        if self.kinds:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
            except OSError as problem:
                raise Error(f"The folder {self.path} cannot be made: {problem.strerror}.") from None

    @property
    def main_file(self) -> Path:
        return self.path / CASE_FILE if self.kinds else self.path

    def require_room(self, header: Header, arrays: Collection[str]) -> None:
        if self.main_file.name == CASE_FILE:
            rewritten = [file for kind in self.kinds for file in exports.file_names(kind, self.name, arrays)]
            require_none_stale(self.main_file, header, rewritten)

    def write(self, header: Header, streams: exports.Streams) -> list[Path]:
        self.prepare()
        if self.main_file.suffix.lower() == ".h":
            return exports.write_c_file(self.path, self.name, header, streams)
        self.require_room(header, streams)
        with all_or_none():
            archive.write(self.main_file, header, streams)
            written = [exports.EXPORTS[kind](self.path, self.name, header, streams) for kind in self.kinds]
        return [self.main_file, *(file for files in written for file in files)]


def _require_folder(path: Path) -> None:
    if path.is_file() or path.suffix.lower() in (".npz", ".h"):
        raise Error(f"{path} names a file, but exports go in a folder. Name a folder, new or not.")


def _require_file(path: Path) -> None:
    if path.is_dir():
        raise Error(f"{path} is a folder. Name a .npz or .h file, or say what to export there: hex, c or raw.")
    if path.suffix.lower() in (".hex", ".mem", ".sv", ".bin", ".raw", ".json"):
        raise Error(f"{path}: that export is several files. Name a folder, and say what to export: hex or raw.")
    if not path.resolve().parent.is_dir():
        raise Error(f"{path} cannot be written: there is no folder {path.parent}.")
