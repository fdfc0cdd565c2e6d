"""The operands of one block of outputs, and what the matrix unit makes of them. order.py does the rest."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from emu.arithmetic.chain import Factors, chain
from emu.formats import F32, F64, S32, Format
from emu.isa import Instruction
from emu.matmul.epilogue import Epilogue
from emu.matmul.schedule import Schedule
from emu.threads import checkpoint

Scales = tuple[np.ndarray | None, np.ndarray | None]  # the epilogue's scale_a and scale_b


class SlabSize(NamedTuple):
    """A long run goes to the arithmetic in slabs of K, between which it can be interrupted."""

    work: int  # the most multiply-adds in one
    elements: int  # the most operand elements that are copied for one


SLAB_SIZES = {"cpu": SlabSize(1 << 26, 1 << 22), "cuda": SlabSize(1 << 37, 1 << 26)}


def total_format(accumulator: Format) -> Format:
    """What promoted runs and the parts of a split K are added in."""
    return accumulator if accumulator in (F64, S32) else F32


@dataclass(frozen=True, kw_only=True, eq=False)
class Block:
    """`arrays` holds, each with one batch axis: bits a, b and any of c, index, a_scale and b_scale; and the epilogue's
    values scale_a, scale_b and bias."""

    # The arrays that have a row for each row of D, and those that have a column for each of its columns.
    FOLLOW_ROWS: ClassVar = frozenset({"a", "index", "a_scale", "scale_a", "c", "bias"})
    FOLLOW_COLUMNS: ClassVar = frozenset({"b", "b_scale", "scale_b", "c", "bias"})

    op: Instruction
    schedule: Schedule
    epilogue: Epilogue  # its arrays are in `arrays`
    working: Format  # what the epilogue computes in
    output: Format
    arrays: dict[str, np.ndarray]
    runs: list[list[np.ndarray]]  # as `Schedule.runs` gives them
    scale_spans: tuple[int, int]  # the k under each of a_scale's and b_scale's entries
    scale_length: int | None  # the k under each of scale_a's and scale_b's entries, if they vary along k
    scaled_c_format: Format | None = None  # with a beta, C never enters the unit, so has a format of its own
    device: str = "cpu"

    @property
    def scales_each_run(self) -> bool:
        """Whether scale_a and scale_b apply as each run is promoted, and not in the epilogue."""
        return self.scale_length is not None

    @property
    def c_format(self) -> Format:
        return self.scaled_c_format or self.op.c.format

    @property
    def sums_c(self) -> bool:
        """Whether there is a C that is part of the sum, and not of the epilogue."""
        return "c" in self.arrays and self.epilogue.beta is None

    @property
    def plain_sum_format(self) -> Format:
        """What the accumulator's values are added in, when no scale has met them."""
        return total_format(self.op.d.format)

    @property
    def sum_format(self) -> Format:
        """What this block's runs and parts are added in."""
        return self.working if self.scales_each_run else self.plain_sum_format

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.arrays["a"].shape[:2], self.arrays["b"].shape[2]

    def factors(self, ks: np.ndarray) -> Factors:
        """What the arithmetic is given for these k, in this order."""
        arrays, sparsity = self.arrays, self.op.sparsity
        stored, a_ks = ks, ks  # the columns of A to take, and the k that each stands at if it is padding
        if sparsity:
            a_ks = ks.reshape(-1, sparsity.group)[:, : sparsity.kept].ravel()
            stored = a_ks // sparsity.group * sparsity.kept + a_ks % sparsity.group
        found = Factors(_take(arrays["a"], stored, 2, 0), _take(arrays["b"], ks, 1, 0), sparsity=sparsity)
        if sparsity:
            found = found._replace(index=_take(arrays["index"], stored, 2, (a_ks % sparsity.group).astype(np.uint8)))
        if self.op.a_scale:
            one = self.op.a_scale.format.bias << self.op.a_scale.format.point
            a_scale = _take(arrays["a_scale"], a_ks // self.scale_spans[0], 2, one)
            found = found._replace(a_scale=a_scale, b_scale=_take(arrays["b_scale"], ks // self.scale_spans[1], 1, one))
        return found

    def chained(self, ks: np.ndarray, start: np.ndarray | None) -> np.ndarray:
        """The accumulators after one run, from the bits `start` or from zero."""
        batch, m, n = self.shape
        bits = np.zeros(self.shape, self.op.d.format.bits_dtype) if start is None else start
        slab = SLAB_SIZES[self.device]
        most_k = min(slab.work // (batch * m * n), slab.elements // (batch * (m + n)))
        length = max(1, most_k // self.op.k) * self.op.k
        for at in range(0, len(ks), length):
            checkpoint()
            bits = chain(self.op.arithmetic, self.factors(ks[at : at + length]), bits, self.device)
        return bits.view(self.op.d.format.dtype)

    def chained_together(self, runs: list[np.ndarray]) -> np.ndarray:
        """[runs, items, 1, 1]: `chained` from zero for a batch of 1 x 1 products, in one call for each length."""
        accumulator, items = self.op.d.format, self.shape[0]
        sums = np.zeros((len(runs), items, 1, 1), accumulator.dtype)
        lengths = np.array([len(ks) for ks in runs])
        for length in set(lengths.tolist()) - {0}:
            alike = np.flatnonzero(lengths == length)
            joined = self.factors(np.concatenate([runs[at] for at in alike]))
            zeros = np.zeros((items * len(alike), 1, 1), accumulator.bits_dtype)
            bits = chain(self.op.arithmetic, _as_batch(joined, len(zeros)), zeros)
            sums[alike] = bits.view(accumulator.dtype).reshape(items, len(alike), 1, 1).swapaxes(0, 1)
        return sums

    @property
    def is_one_chain(self) -> bool:
        """Whether nothing happens outside the matrix unit."""
        scaled = any(name in self.arrays for name in ("scale_a", "scale_b", "bias"))
        scaled = scaled or self.epilogue.beta is not None
        converted = self.output != self.op.d.format or self.epilogue.saturate or self.epilogue.activation
        return not (scaled or converted or self.schedule.settings.keys() - {"k_order", "remainder_first"})

    def run_scales(self, *runs: np.ndarray) -> Scales:
        """What each run of k is multiplied by as it is promoted: [batch, M, runs] and [batch, runs, N]."""
        if self.scale_length is None:
            return None, None
        numbers = np.array([ks.min() for ks in runs]) // self.scale_length

        def entry(name: str, axis: int) -> np.ndarray | None:
            scale = self.arrays.get(name)
            return None if scale is None else scale[*(slice(None),) * axis, np.minimum(numbers, scale.shape[axis] - 1)]

        return entry("scale_a", 2), entry("scale_b", 1)

    def final_scales(self) -> Scales:
        """What the finished sum is multiplied by."""
        if self.scales_each_run:
            return None, None
        return self.arrays.get("scale_a"), self.arrays.get("scale_b")


def _as_batch(factors: Factors, count: int) -> Factors:
    """1 x 1 products, each cut along k into equal pieces, which make `count` products in all."""
    rows = {"a": factors.a, "a_scale": factors.a_scale, "index": factors.index}
    columns = {"b": factors.b, "b_scale": factors.b_scale}
    pieces: dict[str, Any] = {name: x.reshape(count, 1, -1) for name, x in rows.items() if x is not None}
    pieces |= {name: x.reshape(count, -1, 1) for name, x in columns.items() if x is not None}
    return Factors(**pieces, sparsity=factors.sparsity)


def _take(array: np.ndarray, places: np.ndarray, axis: int, padding: int | np.ndarray) -> np.ndarray:
    """array.take(places, axis), with `padding` past the end. A plain range is not copied."""
    size, first = array.shape[axis], int(places[0])
    before = (slice(None),) * axis
    is_range = places[-1] - first == len(places) - 1 and (places[1:] > places[:-1]).all()
    if is_range and first + len(places) <= size:
        return array[*before, first : first + len(places)]
    taken = array[*before, np.minimum(places, size - 1)]
    past = places >= size
    if past.any():
        taken[*before, past] = padding[past] if isinstance(padding, np.ndarray) else padding
    return taken
