"""One file with what a probe found, and some of the tiles, which any machine can verify again."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import emu
from golden.atomic import replacing
from golden.probe.findings import Finding, Results
from golden.probe.selection import described

KIND = "wavemu probe"
HEADER = {"kind": KIND, "version": 1}
MAX_BYTES = 1 << 30  # unpacked; every instruction of the largest target takes under a tenth of this


def save(results: Results, path: Path) -> None:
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
    except (ValueError, LookupError, TypeError, AttributeError, EOFError, zipfile.BadZipFile, zlib.error) as problem:
        detail = problem if isinstance(problem, emu.Error) else "It is damaged, or `wavemu probe` did not write it."
        raise emu.Error(f"{path} cannot be read as a probe's results. {detail}") from None


def parse(text: bytes) -> dict[str, Any]:
    meta: dict[str, Any] = json.loads(text)
    if meta["kind"] != KIND or not meta["instructions"]:
        raise ValueError
    if meta["version"] != HEADER["version"]:
        raise emu.Error(f"Its version is {meta['version']}, but this wavemu reads {HEADER['version']}. Upgrade wavemu.")
    return meta


def verify(path: Path) -> Results:
    """Set the tiles that a recording kept against today's model."""
    with reading(path), np.load(path, allow_pickle=False) as file:
        if (size := sum(member.file_size for member in file.zip.infolist())) > MAX_BYTES:
            raise emu.Error(f"It unpacks to {size:,} bytes, and the limit is {MAX_BYTES:,}.")
        if "meta" not in file or KIND.encode() not in file["meta"].tobytes():
            raise emu.Error("If it is a saved case, name the results to check after it.")
        meta = parse(file["meta"].tobytes())
        findings = []
        for kernel in described(meta["target"], meta["instructions"]):
            words = {name: file[f"{kernel.name}/{name}"] for name in kernel.op.operands}
            if len({x.shape[:-2] for x in words.values()}) != 1 or words["d"].ndim != 3 or not len(words["d"]):
                raise ValueError
            findings.append(Finding.of(kernel, words))
        return Results(meta["target"], dict(meta["gpu"]), meta["seed"], findings)
