"""The GEMMs of the study, their operands, and the file that holds what a GPU made of them.

See docs/hardware/evidence.md.
"""

import json
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import emu

EDGE = 64  # of an output with more than 4 * EDGE rows or columns, only the first and last EDGE are kept


@dataclass(frozen=True)
class Study:
    kernel: str  # triton, faulty, mm or scaled_mm
    inputs: str  # a format, or A's and B's
    m: int
    n: int
    k: int
    output: str = "f32"
    scales: str | None = None  # one for each tensor, or for each row of A and column of B
    bias: bool = False
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        words = [self.kernel, self.inputs, f"{self.m}x{self.n}x{self.k}", self.output]
        words += [f"{self.scales}-scales"] * bool(self.scales) + ["bias"] * self.bias
        return " ".join(words + [f"{key}={value}" for key, value in self.options.items()])

    @property
    def formats(self) -> tuple[str, str]:
        names = self.inputs.split(",")
        return names[0], names[-1]

    def operands(self) -> dict[str, np.ndarray]:
        """a, b and any scale_a, scale_b and bias. They rest only on PCG64's raw stream, which NumPy never changes."""
        stream = np.random.PCG64(zlib.crc32(self.name.encode()))

        def bell(*shape: int) -> np.ndarray:
            parts = stream.random_raw(shape).astype("<u8").view("<u2").reshape(*shape, 4)
            return (parts.sum(axis=-1, dtype=np.int32) - 131070).astype(np.float32) * np.float32(1 / 37837)

        found = {}
        for name, format, shape in zip("ab", self.formats, ((self.m, self.k), (self.k, self.n)), strict=True):
            values = bell(*shape) * (40 if format == "s8" else 1)
            found[name] = values if format == "tf32" else emu.cast(values, format, saturate=True)
        if self.scales:
            for name, size in (("scale_a", self.m), ("scale_b", self.n)):
                found[name] = np.abs(bell(size if self.scales == "row" else 1)) / 8 + np.float32(0.01)
        if self.bias:
            found["bias"] = emu.cast(bell(self.n), self.output)
        return found

    def arguments(self, rows: Any, columns: Any) -> tuple[np.ndarray, np.ndarray, emu.Epilogue | None]:
        """A, B and the epilogue for part of the output. The epilogue does not say in which order it rounds."""
        rest = self.operands()
        a, b = rest.pop("a")[rows], rest.pop("b")[:, columns]
        rest = {name: x[rows if name == "scale_a" else columns] if x.size > 1 else x for name, x in rest.items()}
        return a, b, emu.Epilogue(output=self.output, **rest) if rest or self.output not in ("f32", "s32") else None


def kept(size: int) -> np.ndarray:
    return np.arange(size) if size <= 4 * EDGE else np.r_[:EDGE, size - EDGE : size]


@dataclass(frozen=True)
class Recorded:
    """The arguments of `golden.check` for the outputs that were kept, and what the GPU ran."""

    study: Study
    op: emu.Instruction
    a: np.ndarray
    b: np.ndarray
    actual: np.ndarray
    epilogue: emu.Epilogue | None
    ran: list[str]  # the matrix instructions in Triton's PTX, or the library's kernels and their grids


def save(path: Path, versions: dict[str, str], results: list[tuple[Study, np.ndarray, list[str]]]) -> None:
    meta = {"versions": versions, "studies": [{"study": asdict(study), "ran": ran} for study, _, ran in results]}
    outputs = {study.name: emu.to_bits(d)[np.ix_(kept(study.m), kept(study.n))] for study, d, _ in results}
    np.savez_compressed(path, meta=json.dumps(meta), **outputs)


def load(path: Path, containing: str = "") -> Iterator[Recorded]:
    with np.load(path) as file:
        meta = json.loads(str(file["meta"]))
        for entry in meta["studies"]:
            study = Study(**entry["study"])
            if containing not in study.name:
                continue
            op = emu.instruction(meta["versions"]["target"], inputs=study.formats)
            a, b, epilogue = study.arguments(kept(study.m), kept(study.n))
            yield Recorded(study, op, a, b, emu.from_bits(file[study.name], study.output), epilogue, entry["ran"])


def triton(inputs: str, shape: str, block: str, warps: int, output: str = "", **rest: Any) -> Study:
    scales, bias = rest.pop("scales", None), rest.pop("bias", False)
    m, n, k = map(int, shape.split("x"))
    output = output or ("s32" if inputs == "s8" else "f32")
    return Study("triton", inputs, m, n, k, output, scales, bias, {"block": block, "warps": warps, **rest})


TRITON = [
    triton("f16", "128x128x512", "16x16x16", 1),
    triton("f16", "128x128x512", "32x32x32", 2),
    triton("f16", "128x128x1024", "64x64x32", 4),
    triton("f16", "256x256x1024", "128x128x64", 8, "f16"),
    triton("f16", "256x256x512", "128x256x64", 8),
    triton("f16", "100x75x333", "32x64x64", 4),
    triton("f16", "129x65x1001", "64x64x128", 4, "f16"),
    triton("f16", "64x64x4096", "64x64x64", 4, split=4),
    triton("f16", "64x64x4096", "32x32x32", 4, split=8, interleaved=True),
    triton("f16", "50x70x3000", "64x32x64", 4, "f16", split=3),
    triton("f16", "128x128x512", "64x64x64", 4, "f16", scales="row", bias=True),
    triton("bf16", "128x128x512", "16x32x64", 2),
    triton("bf16", "128x128x2048", "64x128x64", 4),
    triton("bf16", "256x128x768", "128x64x32", 8, "bf16"),
    triton("bf16", "77x130x515", "64x64x32", 4),
    triton("bf16", "32x64x8192", "32x64x128", 4, split=16),
    triton("bf16", "65x33x2500", "64x32x64", 4, "bf16", split=2, interleaved=True),
    triton("bf16", "128x128x512", "64x64x64", 8, scales="tensor"),
    triton("tf32", "128x128x256", "32x32x32", 4),
    triton("tf32", "100x90x500", "64x64x32", 4),
    triton("e4m3", "128x128x512", "16x16x32", 1),
    triton("e4m3", "128x128x512", "32x32x64", 4),
    triton("e4m3", "128x128x512", "32x64x128", 2),
    triton("e4m3", "128x128x1024", "64x64x64", 4),
    triton("e4m3", "256x256x1024", "128x128x128", 8, "bf16"),
    triton("e4m3", "128x128x1024", "64x64x128", 4, imprecise=128),
    triton("e4m3", "128x128x1024", "64x64x128", 4, imprecise=32),
    triton("e4m3", "90x110x777", "64x64x64", 4),
    triton("e4m3", "64x64x4096", "64x64x128", 4, split=4),
    triton("e4m3", "32x32x2048", "32x32x64", 4, split=2, interleaved=True),
    triton("e4m3", "128x128x512", "64x128x64", 4, "bf16", scales="row"),
    triton("e4m3", "128x128x512", "64x64x64", 4, scales="row", bias=True),
    triton("e5m2", "128x128x512", "64x64x32", 4),
    triton("e5m2", "70x50x600", "32x32x32", 2),
    triton("e4m3,e5m2", "128x128x512", "128x64x64", 4),
    triton("s8", "128x128x512", "32x32x32", 2),
    triton("s8", "256x128x1024", "128x128x128", 8),
    triton("s8", "99x101x1003", "64x64x64", 4, split=2),
    triton("s8", "128x128x512", "64x64x64", 4, "f16", scales="row"),
]


def library(
    kernel: str, inputs: str, shapes: str, output: str, scales: str | None = None, **options: Any
) -> list[Study]:
    sizes = (map(int, shape.split("x")) for shape in shapes.split())
    return [Study(kernel, inputs, m, n, k, output, scales, options=options) for m, n, k in sizes]


LIBRARY = [
    *library("mm", "f16", "128x128x128 1024x1024x1024 100x200x300 127x255x1001", "f16"),
    *library("mm", "f16", "16x16x16384 64x64x8192 8x4096x4096 32x128x32768 1x1024x4096", "f16"),
    *library("mm", "f16", "256x256x2048 32x32x16384 128x64x10000 16x256x4096", "f32"),
    *library("mm", "bf16", "256x256x256 2048x2048x2048 200x72x1000 33x65x4099", "bf16"),
    *library("mm", "bf16", "16x64x16384 128x128x16384 4x1024x8192 48x48x65536", "bf16", b_transposed=True),
    *library("mm", "bf16", "512x512x512 64x64x32768 24x40x5000", "f32"),
    *library("mm", "tf32", "256x256x1024 32x32x8192", "f32"),
    *library("scaled_mm", "e4m3", "128x128x512 1024x1024x2048 16x16x16384 64x64x8192", "f32", "tensor"),
    *library("scaled_mm", "e4m3", "256x256x4096 16x1024x4096 48x80x1040", "bf16", "tensor"),
    *library("scaled_mm", "e4m3", "256x256x1024 32x32x16384", "f32", "tensor", fast=True),
    *library("scaled_mm", "e4m3", "256x256x1024 32x64x8192", "bf16", "row"),
    *library("scaled_mm", "e4m3", "128x256x2048", "bf16", "row", fast=True),
    *library("scaled_mm", "e5m2,e4m3", "128x128x1024 64x32x4096", "f16", "tensor"),
    *library("mm", "f16", "7x768x3072 96x96x12288 300x17x2047 512x8x20000 1x1x8192 63x129x255", "f16"),
    *library("mm", "f16", "2x4096x11008 192x192x6000 50x50x9002 1024x16x1028", "f32", b_transposed=True),
    *library("mm", "bf16", "12x48x50000 160x320x7168 5x333x777 256x1x4096 3000x3000x512", "bf16"),
    *library("mm", "bf16", "8x8x131072 40x24x3004", "f32"),
    *library("mm", "tf32", "100x60x3001", "f32"),
    *library("scaled_mm", "e4m3", "1x512x7168 96x48x32768 640x384x1536 32x16x50000", "f32", "tensor"),
    *library("scaled_mm", "e4m3", "16x128x14336 200x112x2064", "bf16", "row", fast=True),
]

FAULTS = {  # the bug planted in the kernel, and the kind of cause that names it
    "ragged_tail_dropped": "missing-k",
    "b_strides_swapped": "transposed",
    "sum_kept_in_f16": "precision",
    "last_tiles_not_launched": "unwritten",
    "sum_not_reset": "accumulator",
}
FAULTY = [Study("faulty", "f16", 160, 208, 208, options={"block": "64x64x64", "fault": fault}) for fault in FAULTS]
