"""Registers that are not all written yet.

x = a.load(offsets, mask=inside)    # the lanes outside the mask get no value
y = 2 * x                           # no fault: those lanes of y have none either
d.store(offsets, y, mask=inside)    # no fault: they are dropped
y.sum()                             # an uninitialized read, which names this line and the load
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from emu.faults.fault import Fault
from emu.workgroup.checker.source import Site, here, lines_of
from emu.workgroup.checker.state import WaveState

_MOVES = ("copy", "ravel", "reshape", "swapaxes", "transpose")  # methods that only move elements about
_SHAPE_ATTRIBUTES = ("dtype", "itemsize", "ndim", "shape", "size")
_SHAPE_FUNCTIONS = (np.ndim, np.shape, np.empty_like, np.zeros_like, np.ones_like, np.full_like)  # these read no value


class Origin(NamedTuple):
    """What made registers without giving them values."""

    action: str
    site: Site


class Registers(NDArrayOperatorsMixin):
    """Stands for an array [lanes, ...], and knows which elements hold a value.

    Indexing, element-wise arithmetic and `np.where` carry that knowledge along, so lanes that a mask later drops are no
    fault. Any other use is a read, and is reported. Whatever is wholly written comes out as a plain array.
    """

    def __init__(self, values: np.ndarray, wave: WaveState, origin: Origin, written: Any = None) -> None:
        self.values, self.wave, self.origin = values, wave, origin
        if written is not None:
            self.written = written

    @cached_property
    def written(self) -> np.ndarray:
        return np.zeros(self.values.shape, bool)

    def read(self, used: np.ndarray | None = None) -> np.ndarray:
        """The values, reporting any that are used though nothing wrote them."""
        missing = ~self.written if used is None else used & ~self.written
        if missing.any():
            self._report(missing)
        return self.values

    def _report(self, missing: np.ndarray) -> None:
        wave = self.wave
        by_lane = missing.shape[:1] == (wave.lanes,)  # indexing may have taken the lane axis away
        lanes, slots = np.nonzero(missing.reshape(wave.lanes if by_lane else 1, -1))
        use = wave.who.event("use", lines_of(here()), lanes if by_lane else ())
        origin = wave.who.event(self.origin.action, lines_of(self.origin.site))
        message = f"slot {slots[0]} of some registers is read, but nothing has written it. Fill or load it first."
        wave.report(Fault(kind="uninitialized", message=message, events=(use, origin), address=int(slots[0])))

    def _derived(self, values: Any, written: Any) -> Any:
        if np.all(written):
            return values
        if np.shape(written) != np.shape(values):
            written = np.broadcast_to(written, np.shape(values)).copy()
        return Registers(np.asarray(values), self.wave, self.origin, np.asarray(written))

    def __repr__(self) -> str:
        return f"<Registers {self.values.dtype} {self.values.shape}, {self.written.sum()} written>"

    def __len__(self) -> int:
        return len(self.values)

    def __bool__(self) -> bool:
        return bool(self.read())

    def __float__(self) -> float:
        return float(self.read())

    def __int__(self) -> int:
        return int(self.read())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.read(), dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        return self._derived(self.values[key], self.written[key])

    def __setitem__(self, key: Any, given: Any) -> None:
        self.values[key], self.written[key] = parts(given)

    def fill(self, value: Any) -> None:
        self[...] = value

    def astype(self, dtype: Any) -> Any:
        return self._derived(self.values.astype(dtype), self.written.copy())

    def view(self, dtype: Any) -> Any:
        values = self.values.view(dtype)
        if values.shape == self.values.shape:
            return self._derived(values, self.written)
        by_byte = self.written.repeat(self.values.itemsize, axis=-1)
        return self._derived(values, by_byte.reshape(*values.shape, -1).all(axis=-1))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _MOVES:
            move_values, move_written = getattr(self.values, name), getattr(self.written, name)
            return lambda *given: self._derived(move_values(*given), move_written(*given))
        return getattr(self.values if name in _SHAPE_ATTRIBUTES else self.read(), name)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        is_elementwise = method == "__call__" and not ufunc.signature  # unlike a reduction, or matmul
        if is_elementwise:
            where = options.pop("where", True)
            results = self._elementwise(ufunc, inputs, options)
        else:
            where = True
            results = [getattr(ufunc, method)(*map(_plain, inputs), **options)]
        if out:
            for place, result in zip(out, results, strict=False):
                place[...] = result if where is True else np.where(where, result, place)
            results = out
        return tuple(results) if ufunc.nout > 1 else results[0]

    def _elementwise(self, ufunc: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> list[Any]:
        """An element of a result is written if it is in every input."""
        values, flags = zip(*map(parts, inputs), strict=True)
        results = ufunc(*values, **options)
        written = np.all(np.broadcast_arrays(*flags), axis=0)
        if ufunc.nout == 1:
            results = [results]
        return [self._derived(result, written.copy()) for result in results]

    def __array_function__(self, function: Callable[..., Any], types: Any, given: Any, options: Any) -> Any:
        if function is np.where and len(given) == 3:
            condition = _plain(given[0])
            values, flags = zip(parts(given[1]), parts(given[2]), strict=True)
            return self._derived(np.where(condition, *values), np.where(condition, *flags))
        if function is np.copyto:
            destination, source = given[:2]
            destination[...] = np.where(options.get("where", True), source, destination)
            return None
        if function is np.clip and len(given) == 3 and all(each is not None for each in given):
            array, low, high = given
            return np.minimum(np.maximum(array, low), high, **options)
        if function in _SHAPE_FUNCTIONS:
            return function(values_of(given[0]), *given[1:], **options)
        out = options.pop("out", None)
        result = function(*map(_plain, given), **{name: _plain(option) for name, option in options.items()})
        if out is None:
            return result
        out[...] = result
        return out


def values_of(given: Any) -> Any:
    """The values of anything, written or not."""
    return given.values if isinstance(given, Registers) else given


def parts(given: Any) -> tuple[Any, Any]:
    """The values of anything, and which of them are written."""
    return (given.values, given.written) if isinstance(given, Registers) else (given, True)


def _plain(given: Any) -> Any:
    """With all registers in it read, and so checked."""
    if type(given) in (list, tuple):
        return type(given)(map(_plain, given))
    return given.read() if isinstance(given, Registers) else given
