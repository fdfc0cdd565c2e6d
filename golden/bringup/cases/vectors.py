"""Golden vectors in memory: whole tiles, or dot products for one unit."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from emu import Error, Format, Instruction, Operand
from emu.errors import whole_number
from emu.internal import as_array, is_unlabelled
from golden.bringup.cases import archive
from golden.bringup.cases.archive import Header, PathLike, Stream
from golden.bringup.cases.destination import CASE_FILE, Destination
from golden.bringup.coverage.report import OWN_STIMULUS_STEPS, SAMPLE_STEPS, Coverage, measure, sample_size
from golden.bringup.stimulus import outputs
from golden.bringup.units import identity


def is_packed(operand: Operand) -> bool:
    return bool(operand.layout or operand.memory)


class Vectors:
    """Inputs, expected results and the mask of their defined bits. Each array holds bits, one vector a row."""

    kind: ClassVar[str]

    def __init__(self, header: Header, arrays: dict[str, np.ndarray], op: Instruction | None = None) -> None:
        self.header, self.arrays, self._op = header, arrays, op

    def __len__(self) -> int:
        return len(self.arrays["d"])

    def __repr__(self) -> str:
        described = self.header["instruction"]
        return f"<{len(self):,} {self.kind} for {described['target']} {described['name']}>"

    @property
    def instruction(self) -> Instruction:
        """Of a loaded case, it is looked up only when something needs it."""
        self._op = self._op or identity.rebuild(self.header["instruction"], self._tile_shapes)
        return self._op

    @property
    def _tile_shapes(self) -> identity.Shapes | None:
        return None if self.kind == Dots.kind else {name: array.shape[1:] for name, array in self.arrays.items()}

    def format_of(self, operand: str) -> Format:
        return identity.format_of(self.header["instruction"], operand)

    @property
    def defined(self) -> np.ndarray:
        """A mask of the bits of each result that the evidence establishes. The others are never compared."""
        return self.arrays["defined"]

    @property
    def results(self) -> np.ndarray | None:
        """What a device gave, if this is a recording."""
        return self.arrays.get("results")

    @property
    def provenance(self) -> dict[str, Any]:
        return dict(self.header["provenance"])

    @cached_property
    def coverage(self) -> Coverage:
        """Measured when first asked for, on a sample if there are many outputs."""
        return self.measure_coverage(SAMPLE_STEPS if self.header["generator"] else OWN_STIMULUS_STEPS)

    def coverage_as_first_of(self, count: int) -> Coverage:
        """Taking these vectors as a sample of a run of `count`."""
        return replace(self.coverage, outputs=count * self.outputs_each)

    def measure_coverage(self, steps: int | None = None) -> Coverage:
        """Watch at most so many steps of the unit, or all of them."""
        total = len(self) * self.outputs_each
        if steps is None:
            return measure(self.instruction, self.outputs(), total, None)
        count = min(len(self), sample_size(self.outputs_each, whole_number("steps", steps, 1)))
        # Generated recipes take turns, so the first vectors stand for all. A user's own may change as a run goes on.
        which = slice(count) if self.header["generator"] else np.arange(count) * len(self) // max(count, 1)
        return measure(self.instruction, self.outputs(which), total, steps)

    @property
    def outputs_each(self) -> int:
        if self.kind == Dots.kind:
            return 1
        described = self.header["instruction"]
        m, n, _ = described["shape"]
        return int(described["blocks"] * m * n)

    def with_results(self, results: Any, **provenance: Any) -> Self:
        """A recording: these vectors with a device's results, and notes such as device="H100" that JSON can hold."""
        try:
            notes = json.loads(json.dumps(self.provenance | provenance, allow_nan=False))
        except (TypeError, ValueError) as problem:
            raise Error(f"Provenance must be text, numbers, lists and dictionaries: {problem}.") from None
        arrays = self.arrays | {"results": self.result_bits(results)}
        return type(self)(self.header | {"provenance": notes}, arrays, self._op)

    def take(self, which: Any) -> Self:
        """Some of the vectors, by a slice or a list of positions. The header's `numbers` says which they were."""
        positions = np.atleast_1d(np.arange(len(self))[which])
        if not len(positions):
            raise Error(f"{which!r} selects none of the {len(self):,} vectors. A case needs at least one.")
        if "numbers" in self.header:
            numbers = np.array(self.header["numbers"])[positions]
        else:
            numbers = self.header["start"] + positions
        header = self.header | {"count": len(positions), "numbers": numbers.tolist()}
        return type(self)(header, {name: array[positions] for name, array in self.arrays.items()}, self._op)

    def result_bits(self, results: Any) -> np.ndarray:
        """A device's results, shaped and typed like the expected ones."""
        if any(getattr(results, gap, None) is not None for gap in ("unknown", "interval")):
            raise Error(
                "The results were read from x or z digits or from short decimals, so their bits are open. "
                "Give golden.verify the path of a hex or raw file instead."
            )
        expected = self.arrays["d"]
        if isinstance(results, list) and all(isinstance(word, int) for word in results):
            if not all(0 <= word < 1 << 8 * expected.itemsize for word in results):
                raise Error(f"The results must be bits, as unsigned integers that fit {expected.dtype}.")
            results = np.array(results, expected.dtype)
        given = as_array(results, "results")
        format = self.format_of("d")
        holds_bits = given.dtype.kind in "iu" or given.dtype == format.dtype or is_unlabelled(given.dtype)
        if given.itemsize != expected.itemsize or not holds_bits:
            raise Error(f"The results have dtype {given.dtype}, but must be the bits as {expected.dtype}.")
        if given.shape not in (expected.shape, (expected.size,), (len(self), math.prod(expected.shape[1:]))):
            raise Error(f"The results have shape {given.shape}, but must be {expected.shape}, or that flattened.")
        return given.view(expected.dtype).reshape(expected.shape)

    def streams(self) -> dict[str, Stream]:
        if not len(self):
            raise Error("There are no vectors to write. A saved case needs at least one.")
        return {name: Stream.of(array) for name, array in self.arrays.items()}

    def save(self, path: PathLike, *, compress: bool = False) -> None:
        """Write one .npz file, which `golden.load` reads."""
        Destination(Path(path), [], "").require_room(self.header, self.streams())
        archive.write(path, self.header, self.streams(), compress)

    def export(self, path: PathLike, kinds: str | Sequence[str] = (), *, name: str | None = None) -> list[Path]:
        """Write "hex", "c" or "raw" files and the case itself to a folder, or only a header to a path ending in .h."""
        return Destination.checked(path, kinds, name).write(self.header, self.streams())

    def outputs(self, which: Any = slice(None)) -> outputs.DotBatch:
        raise NotImplementedError

    def as_outputs(self, words: np.ndarray) -> np.ndarray:
        """An array laid out like the results, as bits [items, m, n]."""
        raise NotImplementedError

    def _values(self, name: str, bits: np.ndarray) -> np.ndarray:
        return bits.view(self.format_of(name).dtype)


def _bits_property(name: str) -> Any:
    """A property that gives one of the arrays as bits, or None if the case has no such operand."""
    return property(lambda self: self.arrays.get(name))


def _values_property(name: str) -> Any:
    """The same, as values of the operand's format."""
    return property(lambda self: self._values(name, self.arrays[name]) if name in self.arrays else None)


class Dots(Vectors):
    """`d == op.dot(a, b, c)`. a and b are [count, k], c and d are [count], and any scales [count, blocks]."""

    kind = "dots"
    a, b, c, d, a_scale, b_scale = map(_values_property, ("a", "b", "c", "d", "a_scale", "b_scale"))

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        """The bits of a, b, c and any scales."""
        return {name: self.arrays[name] for name in ("a", "b", "c", "a_scale", "b_scale") if name in self.arrays}

    def outputs(self, which: Any = slice(None)) -> outputs.DotBatch:
        return outputs.of_dots({name: array[which] for name, array in self.arrays.items()})

    def as_outputs(self, words: np.ndarray) -> np.ndarray:
        return words.reshape(-1, 1, 1)


class Case(Vectors):
    """`d_regs == op.execute(a_regs, b_regs, c_regs, **extras)`. Registers are uint32 [count, lanes, registers].

    An operand with neither a lane map nor a stored form, as in tcgen05, is held as the bits of its matrix.
    """

    kind = "tiles"
    a_regs, b_regs, c_regs, d_regs = map(_bits_property, ("a", "b", "c", "d"))
    index, a_scale, b_scale = map(_bits_property, ("index", "a_scale", "b_scale"))

    @property
    def extras(self) -> dict[str, np.ndarray]:
        """Those of index, a_scale and b_scale that the instruction has."""
        return {name: self.arrays[name] for name in ("index", "a_scale", "b_scale") if name in self.arrays}

    @cached_property
    def matrices(self) -> dict[str, np.ndarray]:
        """Each operand as `op.mma` takes it, and d."""
        operands = self.instruction.operands
        return {name: self._unpacked(name, self.arrays[name]).view(x.format.dtype) for name, x in operands.items()}

    def _unpacked(self, name: str, words: np.ndarray) -> np.ndarray:
        operand = self.instruction.operands[name]
        bits = operand.unpack_bits(words.reshape(len(words), -1)) if is_packed(operand) else words
        return bits.reshape(-1, *operand.shape)

    def outputs(self, which: Any = slice(None)) -> outputs.DotBatch:
        inputs = (name for name in self.instruction.operands if name != "d")
        return outputs.of_tiles(self.instruction, {x: self._unpacked(x, self.arrays[x][which]) for x in inputs})

    def as_outputs(self, words: np.ndarray) -> np.ndarray:
        return self._unpacked("d", words).reshape(-1, self.instruction.m, self.instruction.n)


def load(path: PathLike, *, instruction: Instruction | None = None) -> Any:
    """A saved `Case` or `Dots`, or the one in a folder of exports.

    `instruction` is needed only to measure coverage or explain failures of a unit written in Python.
    """
    header, arrays = archive.read(Path(path) / CASE_FILE if Path(path).is_dir() else path)
    case = (Dots if header["kind"] == Dots.kind else Case)(header, arrays, instruction)
    if instruction is not None:
        saved, given = header["instruction"], identity.describe(instruction)
        for key in ("formats", "shape", "lanes", "depth"):
            if saved[key] != given[key]:
                raise Error(f"{path} was made with {key} {saved[key]}, but the instruction given has {given[key]}.")
        if case._tile_shapes and not identity.fits_registers(instruction, saved, case._tile_shapes):
            raise Error(f"{path} was made with other lane maps than those of the instruction given.")
    return case
