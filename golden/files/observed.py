"""An array from a file that does not fix every bit."""

from typing import Any, Self

import numpy as np

Interval = tuple[np.ndarray, np.ndarray]


class Observed(np.ndarray):
    """The nearest values to what a file says, with what it leaves open. `golden.check` honours both attributes.

    Indexing, `.T`, `transpose`, `swapaxes`, `reshape`, `ravel` and `copy` carry them along. Nothing else does.
    """

    interval: Interval | None = None  # float64 (low, high), inclusive: the values that print as each element did
    unknown: np.ndarray | None = None  # bool: elements with x or z digits, which were read as zeros
    # `emu` refuses an operand with this set, since its bits would be a guess. It is the reason, for the message.
    open_bits: str | None = None

    def __new__(
        cls, values: Any, *, interval: Interval | None = None, unknown: np.ndarray | None = None, why: str | None = None
    ) -> Self:
        array = np.asarray(values).view(cls)
        array.interval, array.unknown, array.open_bits = interval, unknown, why
        return array

    def _moved(self, method: str, *args: Any, **options: Any) -> Any:
        def move(array: np.ndarray) -> Any:
            return getattr(np.asarray(array), method)(*args, **options)

        values = move(self)
        if not isinstance(values, np.ndarray):
            return values
        interval = self.interval and (move(self.interval[0]), move(self.interval[1]))
        unknown = None if self.unknown is None else move(self.unknown)
        return Observed(values, interval=interval, unknown=unknown, why=self.open_bits)

    def __getitem__(self, key: Any) -> Any:
        return self._moved("__getitem__", key)

    @property
    def T(self) -> Any:
        return self._moved("transpose")

    def transpose(self, *axes: Any) -> Any:
        return self._moved("transpose", *axes)

    def swapaxes(self, *axes: Any) -> Any:
        return self._moved("swapaxes", *axes)

    def reshape(self, *shape: Any, order: Any = "C", **options: Any) -> Any:
        return self._moved("reshape", *shape, order=order, **options)

    def ravel(self, order: Any = "C") -> Any:
        return self._moved("ravel", order)

    def copy(self, order: Any = "C") -> Any:
        return self._moved("copy", order)
