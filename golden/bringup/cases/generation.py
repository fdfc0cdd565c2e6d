"""Making golden vectors: the stimulus, and what the instruction does with it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import emu
from emu import Error, Instruction
from emu.errors import whole_number
from emu.internal import chain, completed, defined_bits
from golden.bringup.cases.archive import Header, require_size
from golden.bringup.cases.vectors import Case, Dots, is_packed
from golden.bringup.coverage.report import Coverage, sample_size
from golden.bringup.stimulus import outputs, recipe_mix
from golden.bringup.stimulus.unit_profile import UnitProfile, products_per_scale
from golden.bringup.units import identity

SHARD_ELEMENTS = 1 << 20  # made at once: enough to keep NumPy busy, and few enough to keep memory flat
DOT_OVERHEAD = 8  # what a dot product costs besides its factors, counted in elements
MAX_K = 4096
MAX_NUMBER = (1 << 62) - 1


@dataclass(frozen=True)
class Run:
    """Vectors `start` to `start + count - 1` of a seed's endless sequence. They are dot products if `k` is given."""

    op: Instruction
    seed: int
    start: int
    count: int
    k: int | None

    @classmethod
    def checked(cls, op: Any, count: Any, seed: Any, start: Any, dots: bool, k: Any = None) -> "Run":
        require_instruction(op)
        if dots:
            k = checked_k(op, k)
        elif k is not None:
            raise Error("k is given, but a tile's k is the instruction's own. Leave it out, or ask for dot products.")
        seed, start = whole_number("seed", seed, 0, (1 << 64) - 1), whole_number("start", start, 0, MAX_NUMBER)
        run = cls(op, seed, start, whole_number("count", count, 1), k)
        relied_on = [op.evidence.arithmetic] if dots else op.evidence  # a dot product has no lane map
        op.warn_if_assumed(*relied_on)
        require_size(run.count * sum(array.nbytes for array in run.first().values()), f"A count of {run.count:,}")
        return run

    def first(self) -> dict[str, np.ndarray]:
        """One vector, from which to learn each array's type and shape."""
        return replace(self, count=1).arrays()

    def shards(self) -> list["Run"]:
        op = self.op
        elements = 2 * self.k + DOT_OVERHEAD if self.k else op.a.size + op.b.size + op.blocks * op.c.size
        step, stop = max(1, SHARD_ELEMENTS // elements), self.start + self.count
        return [replace(self, start=at, count=min(step, stop - at)) for at in range(self.start, stop, step)]

    def header(self) -> Header:
        op = self.op
        return {
            "kind": Dots.kind if self.k else Case.kind,
            "generator": recipe_mix.GENERATOR_VERSION,
            "seed": self.seed,
            "start": self.start,
            "count": self.count,
            "instruction": identity.describe(op),
            "result_bits": op.d.width if is_packed(op.d) and not self.k else 8 * op.d.format.dtype.itemsize,
            "provenance": {"wavemu": emu.__version__},
        }

    def arrays(self) -> dict[str, np.ndarray]:
        if self.k:
            profile = UnitProfile(self.op, 1, 1, self.k)
            return self.with_results(recipe_mix.dot_inputs(profile, self.seed, self.start, self.count))
        return self.with_results(recipe_mix.tile_inputs(self.op, self.seed, self.start, self.count))

    def _results(self, inputs: outputs.DotBatch) -> dict[str, np.ndarray]:
        d = chain(self.op.arithmetic, *inputs)
        return {"d": d, "defined": defined_bits(d, self.op.d.format, self.op.evidence.arithmetic.unknown)}

    def with_results(self, bits: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The arrays of a case whose inputs are these elements or matrices."""
        if not self.k:
            return self._tiles(bits)
        return bits | {name: x.ravel() for name, x in self._results(outputs.of_dots(bits)).items()}

    def _tiles(self, bits: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        op, arrays = self.op, {}
        for name, x in (bits | self._results(outputs.of_tiles(op, bits))).items():
            operand = op.operands.get(name, op.d)
            if is_packed(operand):
                arrays[name] = operand.pack_bits(x.reshape(self.count, -1)).reshape(-1, *operand.packed_shape)
            else:
                arrays[name] = x.reshape(-1, *operand.shape)
        return arrays

    def coverage(self) -> Coverage:
        """Of the whole run, from a sample of its first vectors."""
        first = replace(self, count=min(self.count, sample_size(1 if self.k else self.op.d.size)))
        kind = Dots if self.k else Case
        return kind(first.header(), first.in_memory(), self.op).coverage_as_first_of(self.count)

    def in_memory(self) -> dict[str, np.ndarray]:
        shards, arrays = self.shards(), {}
        for shard, part in completed(Run.arrays, ((shard, shard) for shard in shards), len(shards)):
            for name, bits in part.items():
                if name not in arrays:
                    arrays[name] = np.empty((self.count, *bits.shape[1:]), bits.dtype)
                arrays[name][shard.start - self.start :][: shard.count] = bits
        return arrays


def require_instruction(op: Any) -> None:
    if not isinstance(op, Instruction):
        raise Error(f"op is {op!r:.100}, but must be an instruction, as from emu.instruction('sm_90', inputs='f16').")


def checked_k(op: Instruction, given: Any) -> int:
    depth = op.arithmetic.depth
    k = whole_number("k", depth if given is None else given, 1, MAX_K)
    if k % depth:
        raise Error(f"k is {k}, but must be a multiple of the unit's depth, {depth}.")
    if op.scale_block:
        block = products_per_scale(op)
        if k > block and k % block:
            raise Error(f"k is {k}, but must be a multiple of the {block} products that share a scale.")
    return k


def generate(op: Instruction, count: int = 1000, seed: int = 0, *, start: int = 0) -> Case:
    """Directed and random tiles. A tile's bits depend only on the instruction, the seed and its own number."""
    run = Run.checked(op, count, seed, start, dots=False)
    return Case(run.header(), run.in_memory(), op)


def generate_dots(op: Instruction, count: int = 1000, seed: int = 0, *, start: int = 0, k: int | None = None) -> Dots:
    """Directed and random dot products for the instruction's unit, of one step each unless `k` asks for more."""
    run = Run.checked(op, count, seed, start, dots=True, k=k)
    return Dots(run.header(), run.in_memory(), op)
