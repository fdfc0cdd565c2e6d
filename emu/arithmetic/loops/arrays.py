"""Units' twins run on NumPy arrays, for searches that try many units on the same inputs and cannot compile each."""

import numpy as np

from emu.arithmetic.built_in import as_built_in
from emu.arithmetic.chain import chain_plainly
from emu.arithmetic.factors import Factors
from emu.arithmetic.family import Arithmetic, Family
from emu.arithmetic.reading import Reading
from emu.arithmetic.step import Step
from emu.compiled.arrays import ArrayEmitter
from emu.compiled.deferred import float_mode
from emu.compiled.vector import Vector
from emu.formats import F64

Planes = dict[str, list[Vector]]  # "value" and "exponent", for each k


class ArrayRunner:
    """Factors and accumulators [batch, M, N], to be run through any unit that takes their formats."""

    def __init__(self, factors: Factors, c: np.ndarray) -> None:
        self.factors, self.c = factors, c
        self._emitter = ArrayEmitter()
        self._rows = _by_k(factors)
        self._decoded: dict[tuple[str, Reading], Planes] = {}

    def through(self, unit: Arithmetic) -> np.ndarray:
        """What `chain` gives."""
        built_in = as_built_in(unit)
        if built_in is None:
            return chain_plainly(unit, self.factors, self.c)
        with np.errstate(all="ignore"), float_mode.ieee_mode():
            c = self._bits(self.c.ravel())
            for first in range(0, len(self._rows["a"]), built_in.depth):
                c = built_in.vector_step(self._step(built_in, first, c))
        return np.asarray(c.value.astype(self.c.dtype).reshape(self.c.shape))

    def _bits(self, array: np.ndarray) -> Vector:
        return self._emitter.of(array, "i64" if array.itemsize == 8 else "i32")

    def _step(self, unit: Family, first: int, c: Vector) -> Step:
        planes = {side: self._planes(side, reading) for side, reading in zip("ab", unit.readings, strict=True)}

        def load(side: str, plane: str, k: int) -> Vector:
            if plane == "scale":
                return self._emitter.of(self._rows[f"{side}_scale"][first + k], "i16")
            return planes[side][plane][first + k]

        return Step(load, c, unit.depth, ordinary=False)

    def _planes(self, side: str, reading: Reading) -> Planes:
        if (side, reading) not in self._decoded:
            values = reading.value(self._bits(self._rows[side]))
            whole = {"value": values}
            if reading.format != F64:
                whole["exponent"] = reading.exponent(values).to("i16")
            self._decoded[side, reading] = {
                name: [Vector(self._emitter, row, plane.kind) for row in plane.value] for name, plane in whole.items()
            }
        return self._decoded[side, reading]


def _by_k(factors: Factors) -> dict[str, np.ndarray]:
    """Each of a, b and any scales as [K, outputs]: what every output is given at each k."""
    (batch, m, k), n = factors.a.shape, factors.b.shape[2]
    b_rows = np.broadcast_to(np.arange(k), (batch, m, k))
    if factors.sparsity and factors.index is not None:
        b_rows = b_rows // factors.sparsity[0] * factors.sparsity[1] + factors.index
    found = {}
    for name in ("a", "b", "a_scale", "b_scale"):
        if (bits := getattr(factors, name)) is not None:
            spread = bits[..., None] if name.startswith("a") else bits[np.arange(batch)[:, None, None], b_rows]
            found[name] = np.moveaxis(np.broadcast_to(spread, (batch, m, k, n)), 2, 0).reshape(k, -1).copy()
    return found
