"""What `mma_sync` works out once for four fragment types: whether they fit, and the compiled product of them.

Fragments are the operands of one large instruction, which has their lane maps and the real instruction's arithmetic.
"""

from functools import lru_cache

import numpy as np

from emu.arithmetic.chain import chain
from emu.arithmetic.factors import LARGE, Factors
from emu.errors import Error
from emu.fragments.types import FragmentType
from emu.isa import entries
from emu.layout import Layout
from emu.operand import Operand
from emu.values import cast, to_bits

Bits = dict[str, np.ndarray]  # of the fragments a, b and c, each [lanes, slots]


class Multiplier:
    def __init__(self, d: FragmentType, a: FragmentType, b: FragmentType, c: FragmentType) -> None:
        _require_fit(d, a, b, c)
        op, k_order = a.product(a.format, b.format, c.format)
        kinds = {"a": a, "b": b, "c": c, "d": d}
        maps = {name: kind.multiplied_as or kind.layout for name, kind in kinds.items()}
        if k_order:  # the arithmetic takes k in rising order, so k is renumbered in the order of consumption
            turns = np.argsort(k_order)
            maps["a"], maps["b"] = _renumbered(maps["a"], 2, turns), _renumbered(maps["b"], 1, turns)
        self.instruction = op
        grades = (op.evidence.arithmetic, *(layout.evidence for layout in maps.values()))
        self.assumed = [grade for grade in grades if grade == "assumed"][:1]  # one warning is enough
        self._operands = {name: _operand(name, kind, maps[name]) for name, kind in kinds.items()}
        self._entry = None
        if op.d.format.dtype == d.format.dtype:
            large = d.m * d.n * d.k >= LARGE
            self._entry = entries.Entry(op.arithmetic, self._operands, keeps_unused=op.keeps_unused, large=large)

    def __call__(self, bits: Bits, d: np.ndarray) -> None:
        if self._entry is None or not self._entry.run(1, bits, d):
            self._multiply_widened(bits, d)  # which first raises the reason, if the entry found the result undefined

    def _multiply_widened(self, bits: Bits, d: np.ndarray) -> None:
        """A narrow accumulator is widened for each instruction, and narrowed after it."""
        op, result = self.instruction, self._operands["d"]
        a, b, total = (self._matrix(name, bits[name]) for name in "abc")
        for start in range(0, a.shape[2], op.k):
            factors = Factors(a[:, :, start : start + op.k], b[:, start : start + op.k])
            wide = chain(op.arithmetic, factors, to_bits(cast(total.view(result.format.dtype), op.d.format)))
            total = to_bits(cast(wide.view(op.d.format.dtype), result.format))
        d[...] = result.storage.spread(total.reshape(1, -1)).reshape(d.shape)

    def _matrix(self, name: str, bits: np.ndarray) -> np.ndarray:
        layout = self._operands[name].storage
        advice = "Write every copy of an element when you change x."
        return layout.collect(bits.reshape(1, -1), name, advice).reshape(layout.shape)


multiplier = lru_cache(maxsize=1024)(Multiplier)


def _require_fit(d: FragmentType, a: FragmentType, b: FragmentType, c: FragmentType) -> None:
    for name, kind, roles in (("d", d, "cd"), ("a", a, "a"), ("b", b, "b"), ("c", c, "c")):
        if kind.role not in roles:
            wanted = {"a": "a matrix_a", "b": "a matrix_b"}.get(name, "an accumulator")
            raise Error(f"{name} is a {kind.use} fragment, but must be {wanted}. The order is mma_sync(d, a, b, c).")
        if kind.is_shared:
            raise Error(f"{name} is {kind}, so it cannot be multiplied. Store it, and load whole fragments from there.")
        if (kind.target, kind.m, kind.n, kind.k, kind.layout.lanes) != (d.target, d.m, d.n, d.k, d.layout.lanes):
            raise Error(
                f"{name} is {kind} with {kind.layout.lanes} lanes, but d is {d} with {d.layout.lanes}. "
                "Declare all four with one target, shape and wave size."
            )
    if c.format != d.format:
        raise Error(f"c is {c.format} and d is {d.format}, but they must have one format.")
    libraries = {a.convention, c.convention} - {"instruction"}  # the instruction's own order goes with any library's
    if a.convention != b.convention or c.convention != d.convention or len(libraries) > 1:
        raise Error(f"The fragments mix conventions: a is {a}, b is {b}, c is {c}, d is {d}. Declare all with one.")


def _operand(name: str, kind: FragmentType, layout: Layout) -> Operand:
    """A fragment holds each element in a word of its own."""
    bits = 8 * kind.format.dtype.itemsize
    return Operand(name=name, format=kind.format, shape=layout.shape, layout=layout, word_bits=bits, slot_bits=bits)


def _renumbered(layout: Layout, axis: int, numbers: np.ndarray) -> Layout:
    table = layout.table.copy()
    table[..., axis] = np.where(layout.used, numbers[table[..., axis]], -1)
    return Layout(table, layout.evidence)
