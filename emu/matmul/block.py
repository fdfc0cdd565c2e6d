"""One block of outputs, from its operands to its finished values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from emu.arithmetic.chain import Factors, chain
from emu.compiled.deferred import float_mode
from emu.formats import F32, F64, S32, Format, get_format
from emu.isa import Instruction
from emu.matmul.epilogue import Epilogue
from emu.matmul.schedule import Schedule
from emu.threads import checkpoint
from emu.values import cast

# By device: the most multiply-adds between two chances to be interrupted, and operand elements copied for them.
SLABS = {"cpu": (1 << 26, 1 << 22), "cuda": (1 << 37, 1 << 26)}


def total_format(accumulator: Format) -> Format:
    """What promoted runs and the parts of a split K are added in."""
    return accumulator if accumulator in (F64, S32) else F32


@dataclass(frozen=True, kw_only=True, eq=False)
class Block:
    """`arrays` holds, each with one batch axis: bits a, b and any of c, index, a_scale and b_scale; and the epilogue's
    values scale_a, scale_b and bias."""

    op: Instruction
    schedule: Schedule
    epilogue: Epilogue  # its arrays are in `arrays`
    working: Format
    output: Format
    arrays: dict[str, np.ndarray]
    runs: list[list[np.ndarray]]
    scale_spans: tuple[int, int]  # the k under each of a_scale's and b_scale's entries
    scales_each_run: bool
    device: str = "cpu"

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.arrays["a"].shape[:2], self.arrays["b"].shape[2]

    def factors(self, ks: np.ndarray) -> Factors:
        """What the arithmetic is given for these k, in this order."""
        arrays, sparsity = self.arrays, self.op.sparsity
        stored, a_ks = ks, ks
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
        work, elements = SLABS[self.device]
        length = max(1, min(work // (batch * m * n), elements // (batch * (m + n))) // self.op.k) * self.op.k
        for at in range(0, len(ks), length):
            checkpoint()
            bits = chain(self.op.arithmetic, self.factors(ks[at : at + length]), bits, self.device)
        return bits.view(self.op.d.format.dtype)

    @property
    def is_one_chain(self) -> bool:
        """Whether nothing happens outside the matrix unit."""
        scaled = any(name in self.arrays for name in ("scale_a", "scale_b", "bias"))
        converted = self.output != self.op.d.format or self.epilogue.saturate
        return not (scaled or converted or self.schedule.settings.keys() - {"k_order", "remainder_first"})

    def compute(self) -> np.ndarray:
        schedule, accumulator, c = self.schedule, self.op.d.format, self.arrays.get("c")
        if self.is_one_chain:
            return self.chained(self.runs[0][0], c)
        with float_mode.ieee_mode():
            parts = [
                self._part_maker(at, c if at == 0 and not schedule.c_last else None) for at in range(len(self.runs))
            ]
            total = self._sum(parts[::-1] if schedule.split_order == "reverse" else parts)
            if c is not None and schedule.c_last:
                total = total + c.view(accumulator.dtype).astype(total.dtype)
            return self.finish(total)

    def finish(self, total: np.ndarray) -> np.ndarray:
        """The epilogue. `total` may have more leading axes."""
        arrays = self.arrays
        with float_mode.ieee_mode():
            scales = (None, None) if self.scales_each_run else (arrays.get("scale_a"), arrays.get("scale_b"))
            total = self.epilogue.scale_and_add(total.astype(self.working.dtype), *scales, arrays.get("bias"))
            if self.working.is_float:  # which NaN comes out of an addition depends on the processor
                total = np.where(np.isnan(total), self.working.dtype.type("nan"), total)
            return cast(total, self.output, saturate=self.epilogue.saturate)

    def _part_maker(self, at: int, c: np.ndarray | None) -> Callable[[], np.ndarray]:
        return lambda: _through(self._part(self.runs[at], c), self.schedule.partial_format)

    def _part(self, runs: list[np.ndarray], c: np.ndarray | None) -> np.ndarray:
        accumulator = self.op.d.format
        wide = self.working if self.scales_each_run else total_format(accumulator)
        if not self.schedule.promote_every:
            return self.chained(runs[0], c).astype(wide.dtype)
        total = np.zeros(self.shape, wide.dtype) if c is None else c.view(accumulator.dtype).astype(wide.dtype)
        for ks in filter(len, runs):
            a, b = self._run_scales(int(ks.min()) // self.schedule.promote_every)
            total = self.epilogue.scale_and_add(self.chained(ks, None).astype(wide.dtype), a, b, total)
        return total

    def _run_scales(self, block: int) -> Iterator[np.ndarray | None]:
        for name, axis in (("scale_a", 2), ("scale_b", 1)):
            scale = self.arrays.get(name) if self.scales_each_run else None
            yield scale if scale is None else scale.take([min(block, scale.shape[axis] - 1)], axis)

    def _sum(self, parts: list[Callable[[], np.ndarray]]) -> np.ndarray:
        """Parts are computed as they are needed, so that only a few exist at once."""

        def add(total: np.ndarray, part: np.ndarray) -> np.ndarray:
            return _through(total + part, self.schedule.total_format)

        if self.schedule.split_order != "tree":
            return reduce(add, (part() for part in parts[1:]), _through(parts[0](), self.schedule.total_format))
        if len(parts) == 1:
            return parts[0]()
        half = 1 << ((len(parts) - 1).bit_length() - 1)
        return add(self._sum(parts[:half]), self._sum(parts[half:]))


def _through(values: np.ndarray, format: str | None) -> np.ndarray:
    return values if format is None else cast(values, get_format(format)).astype(values.dtype)


def _take(array: np.ndarray, places: np.ndarray, axis: int, padding: int | np.ndarray) -> np.ndarray:
    """array.take(places, axis), with `padding` past the end. A plain range is not copied."""
    size, first = array.shape[axis], int(places[0])
    if first + len(places) <= size and (np.diff(places) == 1).all():
        return array[(slice(None),) * axis + (slice(first, first + len(places)),)]
    taken = array[(slice(None),) * axis + (np.minimum(places, size - 1),)]
    past = places >= size
    taken[(slice(None),) * axis + (past,)] = padding[past] if isinstance(padding, np.ndarray) else padding
    return taken
