"""Long runs: shards are made anywhere and in any order, kept on disk as they come, and not made twice."""

import hashlib
import json
import shutil
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from pathlib import Path

import numpy as np

from emu import Error, Instruction
from emu.internal import completed, is_compiled
from golden.bringup.cases.archive import PathLike, Stream
from golden.bringup.cases.destination import Destination
from golden.bringup.cases.generation import Run

NAME_KEPT, DIGEST_DIGITS = 40, 12  # characters in the name of a spool, which must stay short enough for any disk


class Spool:
    """A folder with each array's raw bytes, and a journal with a line for each shard that is in them."""

    def __init__(self, run: Run, beside: Path) -> None:
        self.run, self.first = run, run.first()
        # Named after the run, so that one with other settings neither uses it nor destroys it.
        key = json.dumps(run.header(), sort_keys=True) + str([run.k, _checksum(self.first.values())])
        digest = hashlib.sha256(key.encode()).hexdigest()[:DIGEST_DIGITS]
        self.folder = beside.with_name(f"{beside.name[:NAME_KEPT]}.{digest}.partial")
        self.journal = self.folder / "journal"
        self.files = {name: self.folder / name for name in self.first}

    def unfinished(self) -> list[Run]:
        """A shard counts as finished only if its bytes are still those that the journal recorded."""
        if not is_compiled(self.run.op.arithmetic):  # its code may have changed since, and nothing would show it
            self.remove()
        self.folder.mkdir(exist_ok=True)
        for file in (self.journal, *self.files.values()):
            file.touch()
        lines = set(self.journal.read_bytes().split())
        starts = {line.partition(b":")[0] for line in lines}

        def is_finished(shard: Run) -> bool:
            return b"%d" % shard.start in starts and _line(shard, self._read(shard)) in lines

        return [shard for shard in self.run.shards() if not is_finished(shard)]

    def _offset(self, name: str, shard: Run) -> int:
        return (shard.start - self.run.start) * self.first[name].nbytes

    def _read(self, shard: Run) -> Iterable[np.ndarray]:
        for name, file in self.files.items():
            with open(file, "rb") as opened:
                opened.seek(self._offset(name, shard))
                yield np.frombuffer(opened.read(shard.count * self.first[name].nbytes), np.uint8)

    def add(self, shard: Run, arrays: dict[str, np.ndarray]) -> None:
        stored = [np.ascontiguousarray(arrays[name], x.dtype.newbyteorder("<")) for name, x in self.first.items()]
        for (name, file), array in zip(self.files.items(), stored, strict=True):
            with open(file, "r+b") as opened:
                opened.seek(self._offset(name, shard))
                opened.write(array.data)
        with open(self.journal, "ab") as journal:
            journal.write(b"\n" + _line(shard, stored))

    def streams(self) -> dict[str, Stream]:
        return {
            name: Stream(x.dtype.newbyteorder("<"), (self.run.count, *x.shape[1:]), self.files[name])
            for name, x in self.first.items()
        }

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _checksum(arrays: Iterable[np.ndarray]) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    return checksum


def _line(shard: Run, arrays: Iterable[np.ndarray]) -> bytes:
    return b"%d:%d:%08x" % (shard.start, shard.count, _checksum(arrays))


def write_vectors(
    op: Instruction,
    path: PathLike,
    *,
    count: int = 1000,
    seed: int = 0,
    start: int = 0,
    dots: bool = False,
    k: int | None = None,
    export: str | Sequence[str] = (),
    name: str | None = None,
    executor: Executor | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[Path]:
    """Generate straight to files, in flat memory, and return their paths. The same call resumes an interrupted one.

    The bytes are those that `generate` or `generate_dots` and then `save` or `export` would give, on any executor.
    `progress` is called with the vectors done and `count`.
    """
    destination = Destination.checked(path, export, name)
    run = Run.checked(op, count, seed, start, dots, k)
    destination.prepare()
    spool = Spool(run, destination.main_file)
    destination.require_room(run.header(), spool.first)
    report = progress or (lambda done, total: None)
    try:
        shards = spool.unfinished()
        done = run.count - sum(shard.count for shard in shards)
        report(done, run.count)
        for shard, arrays in completed(Run.arrays, ((shard, shard) for shard in shards), len(shards), executor):
            spool.add(shard, arrays)
            done += shard.count
            report(done, run.count)
    except OSError as problem:
        raise Error(f"{path} was not finished: {problem}. The same command goes on from where this stopped.") from None
    files = destination.write(run.header(), spool.streams())
    spool.remove()
    return files
