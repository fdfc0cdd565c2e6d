"""The folder that a probe program is built and run in, and what it leaves there."""

import json
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import emu
from golden.atomic import all_or_none, replacing
from golden.bringup import Case, generate
from golden.probe import recording
from golden.probe.findings import Finding, ProbeResults, Words, tiles_for
from golden.probe.kernel import ProbeKernel, tile_words
from golden.probe.selection import describe, described
from golden.probe.source import BUILD_LOG, UNBUILT, program, script
from golden.probe.toolchains import platform_of

MANIFEST, SCRIPT, FACTS = "probe.json", "run.sh", "device.txt"
LEAST_TILES = 8  # a tile aims at one corner, however many outputs it has
WORD_BYTES = 4
Progress = Callable[[int, int], None]


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def write_program(folder: Path, target: str, architecture: str, kernels: Sequence[ProbeKernel]) -> list[str]:
    """Return the command that builds it."""
    toolchain = platform_of(target).toolchain
    _write(folder / toolchain.source, program(toolchain, architecture, kernels).encode())
    return toolchain.command(architecture, kernels[0].op.lanes if kernels else 0)


def write_vectors(folder: Path, kernel: ProbeKernel, outputs: int, seed: int) -> Case:
    # Forms that share a unit would otherwise repeat each other's vectors.
    start = zlib.crc32(kernel.name.encode())
    case = generate(kernel.op, max(tiles_for(kernel.op, outputs), LEAST_TILES), seed, start=start)
    write_inputs(folder, kernel, case.arrays)
    return case


def write_inputs(folder: Path, kernel: ProbeKernel, words: Words) -> None:
    content = b"".join(words[operand.name].astype("<u4", copy=False).tobytes() for operand in kernel.inputs)
    _write(folder / f"{kernel.name}.in", content)


def inputs_of(kernel: ProbeKernel, case: Case) -> Words:
    return {operand.name: case.arrays[operand.name] for operand in kernel.inputs}


def emit(
    folder: Path, architecture: str, kernels: Sequence[ProbeKernel], outputs: int, seed: int, progress: Progress
) -> None:
    """Write everything that a machine without Python needs, and each case for `wavemu verify`."""
    target = kernels[0].op.target
    _require_room(folder, platform_of(target).toolchain.source, kernels)
    folder.mkdir(parents=True, exist_ok=True)
    manifest = {**recording.HEADER, "target": target, "seed": seed, "instructions": [*map(describe, kernels)]}
    with all_or_none():  # an earlier probe's files must not stay among the new
        _write(folder / MANIFEST, json.dumps(manifest, indent=1).encode())
        build = write_program(folder, target, architecture, kernels)
        _write(folder / SCRIPT, script(build, kernels).encode())
        for done, kernel in enumerate(kernels, 1):
            write_vectors(folder, kernel, outputs, seed).save(folder / f"{kernel.name}.npz")
            progress(done, len(kernels))


def _require_room(folder: Path, source: str, kernels: Sequence[ProbeKernel]) -> None:
    """Only an earlier probe that has not run may be written over: results would be taken for the new vectors'."""
    if folder.exists() and not folder.is_dir():
        raise emu.Error(f"{folder} is a file, but --emit needs a folder. Give another name.")
    names = [FACTS, *(f"{kernel.name}.bin" for kernel in kernels)]
    manifest = folder / MANIFEST
    is_an_earlier_probe = manifest.is_file() and recording.KIND.encode() in manifest.read_bytes()
    if not is_an_earlier_probe:
        names += [MANIFEST, SCRIPT, UNBUILT, BUILD_LOG, source, "probe"]
        names += [kernel.name + suffix for kernel in kernels for suffix in (".in", ".npz")]
    for name in names:
        if (folder / name).exists():
            raise emu.Error(
                f"{folder} already holds {name}, which would be lost. Name another folder, or empty it first."
            )


def read_facts(folder: Path) -> dict[str, str]:
    lines = (line.partition(": ") for line in (folder / FACTS).read_text(errors="replace").splitlines())
    return {key: value for key, _, value in lines}


def read_result(folder: Path, kernel: ProbeKernel, count: int) -> np.ndarray:
    path = folder / f"{kernel.name}.bin"
    size = WORD_BYTES * count * tile_words(kernel.op.d)
    if not path.is_file() or path.stat().st_size != size:
        found = f"has {path.stat().st_size:,} bytes" if path.is_file() else "is missing"
        raise emu.Error(
            f"{path} {found}, but {count:,} tiles take {size:,}. Run {SCRIPT} to its end, and copy it back."
        )
    return np.fromfile(path, "<u4").reshape(count, *kernel.op.d.packed_shape)


def _read_words(folder: Path, kernel: ProbeKernel) -> Words:
    path = folder / f"{kernel.name}.in"
    sizes = [tile_words(operand) for operand in kernel.inputs]
    count, left_over = divmod(path.stat().st_size, WORD_BYTES * sum(sizes))
    if left_over or not count:
        raise emu.Error(f"{path} does not hold whole tiles of {WORD_BYTES * sum(sizes):,} bytes. Copy it again.")
    parts = np.split(np.fromfile(path, "<u4"), count * np.cumsum(sizes[:-1]))
    words = {x.name: part.reshape(count, *x.packed_shape) for x, part in zip(kernel.inputs, parts, strict=True)}
    return words | {"d": read_result(folder, kernel, count)}


def verify(folder: Path) -> ProbeResults:
    """Check an emitted folder whose program has run."""
    if not (folder / MANIFEST).is_file():
        raise emu.Error(f"{folder} has no {MANIFEST}. Name a folder that `wavemu probe --emit` wrote.")
    with recording.reading(folder / MANIFEST):
        manifest = recording.parse((folder / MANIFEST).read_bytes())
        target, seed = manifest["target"], manifest["seed"]
        kernels = described(target, manifest["instructions"])
    if not (folder / FACTS).is_file():
        raise emu.Error(f"{folder} holds no results. Run `sh {SCRIPT}` in it on the GPU's machine, and copy it back.")
    numbers = (folder / UNBUILT).read_text(errors="replace").split() if (folder / UNBUILT).is_file() else []
    unbuilt = {each.name: f"see {folder / BUILD_LOG}" for number, each in enumerate(kernels) if str(number) in numbers}
    findings = [Finding.of(each, _read_words(folder, each)) for each in kernels if each.name not in unbuilt]
    if not findings:
        raise emu.Error(f"No kernel in {folder} was built. {folder / BUILD_LOG} says why.")
    return ProbeResults(target, read_facts(folder), seed, findings, unbuilt)
