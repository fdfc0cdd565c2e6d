"""One file with what a probe found, and some of the tiles, which any machine can verify again."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import emu
from golden.atomic import replacing
from golden.files.tensors.numpy_files import ZIP_ERRORS, read_member
from golden.probe.findings import Finding, ProbeResults, Words
from golden.probe.kernel import ProbeKernel
from golden.probe.selection import described

KIND = "wavemu probe"
HEADER = {"kind": KIND, "version": 1}
MAX_BYTES = 1 << 30  # unpacked; every instruction of the largest target takes under a tenth of this


def save(results: ProbeResults, path: Path) -> None:
    meta = HEADER | {"wavemu": emu.__version__} | results.to_json()
    arrays: dict[str, Any] = {"meta": np.frombuffer(json.dumps(meta).encode(), np.uint8)}
    for finding in results.findings:
        arrays |= {f"{finding.kernel.name}/{name}": words for name, words in finding.kept.items()}
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **arrays)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever a damaged or foreign file makes go wrong becomes one refusal."""
    try:
        yield
    except (FileNotFoundError, PermissionError):  # these say what is wrong themselves
        raise
    except (*ZIP_ERRORS, LookupError, TypeError, AttributeError) as problem:
        detail = problem if isinstance(problem, emu.Error) else "It is damaged, or `wavemu probe` did not write it."
        raise emu.Error(f"{path} cannot be read as a probe's results. {detail}") from None


def parse(text: bytes) -> dict[str, Any]:
    meta: dict[str, Any] = json.loads(text)
    if meta["kind"] != KIND or not meta["instructions"]:
        raise ValueError("it lists no probed instructions")
    if meta["version"] != HEADER["version"]:
        raise emu.Error(f"Its version is {meta['version']}, but this wavemu reads {HEADER['version']}. Upgrade wavemu.")
    return meta


def verify(path: Path) -> ProbeResults:
    """Set the tiles that a recording kept against today's model."""
    with reading(path), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES:
            raise emu.Error(f"It unpacks to {size:,} bytes, and the limit is {MAX_BYTES:,}.")
        text = _member(archive, "meta").tobytes() if "meta.npy" in archive.namelist() else b""
        if KIND.encode() not in text:
            raise emu.Error("If it is a saved case, name the results to check after it.")
        meta = parse(text)
        kernels = described(meta["target"], meta["instructions"])
        findings = [Finding.of(kernel, _kept_tiles(archive, kernel)) for kernel in kernels]
        return ProbeResults(meta["target"], dict(meta["gpu"]), meta["seed"], findings, dict(meta.get("unbuilt", {})))


def _kept_tiles(archive: zipfile.ZipFile, kernel: ProbeKernel) -> Words:
    words = {name: _member(archive, f"{kernel.name}/{name}") for name in kernel.op.operands}
    batches = {array.shape[:-2] for array in words.values()}
    if len(batches) != 1 or words["d"].ndim != 3 or not len(words["d"]):
        raise ValueError("the operands do not all have the same number of tiles")
    return words


def _member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    try:
        return read_member(archive, name).array
    except emu.Error:  # whose advice is for arrays that users save themselves
        raise ValueError(f"the array {name!r} cannot be read") from None
