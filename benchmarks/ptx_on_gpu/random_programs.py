"""Run seeded programs on an sm_90 GPU and in wavemu, and compare every bit. See docs/running/ptx.md.

    python benchmarks/ptx_on_gpu/random_programs.py record programs.npz [FAMILY ...]     # needs the GPU and ptxas
    python benchmarks/ptx_on_gpu/random_programs.py check programs.npz [FAMILY ...]      # anywhere

A recording has a digest of each program's results, and some of the results themselves where wavemu's differed.
"""

import json
import multiprocessing
import os
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import chains
import cuda_driver
import fusion_graphs
import memory_forms
import numpy as np
import scalar_forms
from pieces import BLOCK, FACTOR, Piece, digest, kernel

import emu

BLOCKS_KEPT, THREADS_RETRIED = 2, 24  # of a program that differs
LINES_ASKED = 1000  # programs that the assembler is shown at once


class Family(NamedTuple):
    names: Callable[[], list[str]]
    build: Callable[[str], Piece]
    per_kernel: int = 24


FAMILIES = {
    "scalar": Family(scalar_forms.names, scalar_forms.on_registers),
    "constant": Family(lambda: [], scalar_forms.on_constants),  # of those scalar forms that exist
    "fusion": Family(fusion_graphs.names, fusion_graphs.graph, 1),
    "chain": Family(chains.names, chains.chain, 8),
    "warp": Family(scalar_forms.warp_names, scalar_forms.on_registers),
    "partial_warp": Family(scalar_forms.partial_names, scalar_forms.in_part_of_a_warp),
    "atomic": Family(memory_forms.atomic_names, memory_forms.atomic),
    "mma": Family(memory_forms.mma_names, memory_forms.mma, 4),
    "wmma": Family(memory_forms.wmma_names, memory_forms.wmma, 8),
    "bulk": Family(memory_forms.bulk_names, memory_forms.bulk_reduction, 4),
    "wgmma": Family(memory_forms.wgmma_names, memory_forms.wgmma, 4),
    "tensor": Family(memory_forms.tensor_names, memory_forms.tensor_reduction, 1),
}


def batched(names: list[str], size: int) -> list[tuple[str, ...]]:
    return [tuple(names[at : at + size]) for at in range(0, len(names), size)]


def accepted(family: str, names: tuple[str, ...]) -> list[str]:
    """Those that the assembler does not fault by line. A last line that is surely wrong saves it the compiling."""
    pieces = [FAMILIES[family].build(name) for name in names]
    while True:
        text = kernel(pieces).replace("ret;", "add.u32 %thread;")
        try:
            cuda_driver.assembled(text)
        except cuda_driver.RefusedError as refusal:
            lines = refusal.lines
        starts = [number for number, line in enumerate(text.splitlines()[:-2], 1) if line == "{"]
        faulted = {int(np.searchsorted(starts, line, "right")) - 1 for line in lines if line < text.count("\n") - 1}
        if not faulted:
            return [piece.name for piece in pieces]
        pieces = [piece for at, piece in enumerate(pieces) if at not in faulted]


def verdict(piece: Piece, expected: str, kept: np.ndarray | None = None) -> tuple[str, np.ndarray | None]:
    """How wavemu fares against a digest, and its results. With the GPU's results, a caveat must fit each thread."""
    given = piece.operands()
    warnings.simplefilter("ignore", emu.AssumedWarning)  # it comes with a caveat
    try:
        results, caveats = piece.emulated(given)
    except emu.workgroup.KernelError:
        return "FAULT", None
    except emu.Error:
        return "refused", None
    if digest(results) == expected:
        return "equal, with a caveat" if caveats else "equal", results
    threads = [] if kept is None else np.argwhere((results[: len(kept)] != kept).any(axis=1))[:THREADS_RETRIED]
    alone = (np.repeat(given[block, :, thread], BLOCK).reshape(1, -1, BLOCK) for block, thread in threads)
    return "other, with a caveat" if caveats and all(piece.emulated(x)[1] for x in alone) else "DIFFERENT", results


def _on_gpu(pieces: list[Piece]) -> Iterator[tuple[Piece, np.ndarray]]:
    try:
        binary = cuda_driver.assembled(kernel(pieces))
    except cuda_driver.RefusedError:
        if len(pieces) > 1:
            yield from (found for piece in pieces for found in _on_gpu([piece]))
        return
    blocks, rows = pieces[0].blocks, [piece.blocks * piece.result_count for piece in pieces]
    given = np.concatenate([*(piece.operands().ravel() for piece in pieces), np.zeros(1, np.uint64)])
    results = np.zeros((sum(rows), BLOCK), np.uint64)
    cuda_driver.run(binary, "pieces", [blocks], [BLOCK], [given, results, FACTOR])
    for piece, own in zip(pieces, np.split(results, np.cumsum(rows)), strict=False):
        yield piece, own.reshape(blocks, -1, BLOCK)


def recorded(family: str, names: tuple[str, ...]) -> list[tuple[dict[str, Any], np.ndarray | None]]:
    found = []
    for piece, results in _on_gpu([FAMILIES[family].build(name) for name in names]):
        word, emulated = verdict(piece, digest(results), results)
        entry = {"family": family, "name": piece.name, "digest": digest(results), "count": results.size}
        entry["verdict"], kept = word, None
        if not word.startswith("equal"):
            differs = np.ones(len(results), bool) if emulated is None else (emulated != results).any(axis=(1, 2))
            entry["blocks"] = np.flatnonzero(differs)[:BLOCKS_KEPT].tolist()
            kept = results[entry["blocks"]]
        found.append((entry, kept))
    return found


def _existing(pool: Executor, families: list[str]) -> dict[str, list[str]]:
    asked = {
        family: FAMILIES[family].names() for family in ({"scalar"} if "constant" in families else set()) | {*families}
    }
    jobs = {
        family: [pool.submit(accepted, family, part) for part in batched(x, LINES_ASKED)] for family, x in asked.items()
    }
    names = {family: [name for job in parts for name in job.result()] for family, parts in jobs.items()}
    return names | {"constant": scalar_forms.constant_names(names.get("scalar", []))}


def record(pool: Executor, path: Path, families: list[str]) -> list[dict[str, Any]]:
    compiled = pool.submit(verdict, scalar_forms.on_registers("mov.b32 =b32, b32"), "")  # once, for all the workers
    names = _existing(pool, families)
    compiled.result()
    parts = [(family, part) for family in families for part in batched(names[family], FAMILIES[family].per_kernel)]
    entries, arrays = [], {}
    try:
        for (family, part), job in [(each, pool.submit(recorded, *each)) for each in parts]:
            if job.exception():
                print(f"Not recorded: {family} {part[0]} and {len(part) - 1} more: {job.exception()!r}", flush=True)
                continue
            for entry, kept in job.result():
                if kept is not None:
                    arrays[str(len(entries))] = kept
                entries.append(entry)
    finally:  # so that Ctrl-C keeps what is done
        manifest = json.dumps({"device": cuda_driver.device_name(), "programs": entries})
        np.savez_compressed(path, manifest=np.frombuffer(manifest.encode(), np.uint8), **arrays)
    return entries


def programs_in(path: Path) -> list[dict[str, Any]]:
    with np.load(path) as archive:
        return json.loads(archive["manifest"].tobytes())["programs"]


def checked(entry: dict[str, Any]) -> dict[str, Any]:
    return entry | {"verdict": verdict(FAMILIES[entry["family"]].build(entry["name"]), entry["digest"])[0]}


def main(action: str, path: str, *chosen: str) -> None:
    families = list(chosen or FAMILIES)
    os.environ["WAVEMU_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        if action == "record":
            entries = record(pool, Path(path), families)
        else:
            entries = list(
                pool.map(checked, [x for x in programs_in(Path(path)) if x["family"] in families], chunksize=50)
            )
    programs, results = defaultdict(Counter), Counter()
    for entry in entries:
        programs[entry["family"]][entry["verdict"]] += 1
        results[entry["verdict"]] += entry["count"]
    for family, counts in programs.items():
        print(f"{family}: {counts.total():,} programs; " + "; ".join(f"{n:,} {word}" for word, n in counts.items()))
    print("Results, by their program's verdict: " + "; ".join(f"{n:,} {word}" for word, n in results.items()))
    if wrong := [f"{x['verdict']}: {x['family']} {x['name']}" for x in entries if x["verdict"].isupper()]:
        sys.exit("\n".join([*wrong[:20], f"{len(wrong):,} programs are wrong."]))


if __name__ == "__main__":
    main(*sys.argv[1:])
