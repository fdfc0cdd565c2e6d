"""Registers that are not all written yet."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from emu.faults.fault import Fault
from emu.workgroup.checker.source import Site, here, lines_of
from emu.workgroup.checker.state import WaveState

_MOVES = ("copy", "ravel", "reshape", "swapaxes", "transpose")


class Registers(NDArrayOperatorsMixin):
    """Stands for an array [lanes, ...], and knows which elements hold a value.

    Indexing, element-wise arithmetic and `np.where` carry that knowledge along, so lanes that a mask later drops are no
    fault. Any other use is a read, and is reported. Whatever is wholly written comes out as a plain array.
    """

    def __init__(self, values: np.ndarray, wave: WaveState, origin: tuple[str, Site], written: Any = None) -> None:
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
            wave, by_lane = self.wave, missing.shape[:1] == (self.wave.lanes,)
            lanes, slots = np.nonzero(missing.reshape(wave.lanes if by_lane else 1, -1))
            events = (
                wave.who.event("use", lines_of(here()), lanes if by_lane else ()),
                wave.who.event(self.origin[0], lines_of(self.origin[1])),
            )
            message = f"slot {slots[0]} of some registers is read, but nothing has written it. Fill or load it first."
            wave.report(Fault(kind="uninitialized", message=message, events=events, address=int(slots[0])))
        return self.values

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
            return lambda *given: self._derived(*(getattr(each, name)(*given) for each in parts(self)))
        return getattr(self.values if name in ("dtype", "itemsize", "ndim", "shape", "size") else self.read(), name)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method == "__call__" and not ufunc.signature:
            where, (values, flags) = options.pop("where", True), zip(*map(parts, inputs), strict=True)
            results, written = ufunc(*values, **options), np.all(np.broadcast_arrays(*flags), axis=0)
            results = [self._derived(each, written.copy()) for each in (results if ufunc.nout > 1 else [results])]
        else:
            where, results = True, [getattr(ufunc, method)(*map(_plain, inputs), **options)]
        for place, result in zip(out or (), results, strict=False):
            place[...] = result if where is True else np.where(where, result, place)
        return tuple(out or results) if ufunc.nout > 1 else (out or results)[0]

    def __array_function__(self, function: Callable[..., Any], types: Any, given: Any, options: Any) -> Any:
        if function is np.where and len(given) == 3:
            values, flags = zip(*map(parts, given[1:]), strict=True)
            return self._derived(*(np.where(_plain(given[0]), *pair) for pair in (values, flags)))
        if function is np.copyto:
            given[0][...] = np.where(options.get("where", True), given[1], given[0])
            return None
        if function is np.clip and len(given) == 3 and all(each is not None for each in given):
            return np.minimum(np.maximum(given[0], given[1]), given[2], **options)
        if function in (np.ndim, np.shape, np.empty_like, np.zeros_like, np.ones_like, np.full_like):
            return function(parts(given[0])[0], *given[1:], **options)
        out = options.pop("out", None)
        result = function(*map(_plain, given), **{name: _plain(option) for name, option in options.items()})
        if out is None:
            return result
        out[...] = result
        return out


def parts(given: Any) -> tuple[Any, Any]:
    """The values of anything, and which of them are written."""
    return (given.values, given.written) if isinstance(given, Registers) else (given, True)


def _plain(given: Any) -> Any:
    if type(given) in (list, tuple):
        return type(given)(map(_plain, given))
    return given.read() if isinstance(given, Registers) else given
