"""What the multipliers are given for a batch of products."""

from typing import Any, NamedTuple

import numpy as np

LARGE = 1 << 19  # multiply-adds from which wide tiles and the ordinary route repay their compilation


class Factors(NamedTuple):
    """Bits a [batch, M, K] and b [batch, K, N], with K a multiple of the unit's depth.

    Scales are bytes, one beside each element. With sparsity (kept, group), b has group / kept times as many rows, and
    a[..., k] meets row k // kept * group + index[..., k].
    """

    a: np.ndarray
    b: np.ndarray
    a_scale: np.ndarray | None = None
    b_scale: np.ndarray | None = None
    index: np.ndarray | None = None  # type: ignore[assignment]
    sparsity: tuple[int, int] | None = None

    def select(self, batch: Any = slice(None), rows: Any = slice(None), columns: Any = slice(None)) -> "Factors":
        """The factors of some outputs. At most one of the three selections may be an array."""
        a, a_scale, index = (x if x is None else x[batch, rows] for x in (self.a, self.a_scale, self.index))
        b, b_scale = (x if x is None else x[batch][:, :, columns] for x in (self.b, self.b_scale))
        assert a is not None and b is not None
        return Factors(a, b, a_scale, b_scale, index, self.sparsity)

    def of_output(self, item: int, row: int, column: int) -> dict[str, list[int]]:
        """What one output's steps are given, in order: "a" and "b", and "a_scale" and "b_scale" if there are any."""
        ks = np.arange(self.a.shape[2])
        if self.sparsity and self.index is not None:
            ks = ks // self.sparsity[0] * self.sparsity[1] + self.index[item, row]
        inputs = {"a": self.a[item, row], "b": self.b[item, ks, column]}
        if self.a_scale is not None and self.b_scale is not None:
            inputs |= {"a_scale": self.a_scale[item, row], "b_scale": self.b_scale[item, ks, column]}
        return {name: bits.tolist() for name, bits in inputs.items()}
