"""Plain memory for kernels: records, typed pointers and copies, all by address.

Kernels that call each other by address can pass only integers, so they share their state in records:

    @record
    class Span:
        start: int
        length: int

    spans = new(Span, 8)                                # in Python: a NumPy array of eight
    span_at(address, 3).length += 1                     # in a kernel, with span_at = accessor(Span)

Nothing here checks an address.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from emu.compiled.compiler import inlined

Record = Any  # in a kernel, a reference to one record
_WORD = ir.IntType(64)


def record(fields: type) -> np.dtype:
    """The dtype with a 64-bit integer for each of a class's annotated names."""
    return np.dtype([(name, np.int64) for name in fields.__annotations__], align=True)


def new(layout: Any, count: int = 1, /, **values: int) -> np.ndarray:
    """Records, with zero in the fields that are not given."""
    records = np.zeros(count, layout)
    for name, value in values.items():
        records[name] = value
    return records


def accessor(layout: Any) -> Callable[..., Record]:
    """For kernels: a function from (address, index) to that record of an array."""
    kind = numba.from_dtype(layout)

    @intrinsic
    def record_at(typing_context: Any, address: Any, index: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            place = builder.add(values[0], builder.mul(values[1], _WORD(layout.itemsize)))
            return builder.inttoptr(place, context.get_value_type(kind))

        return kind(numba.int64, numba.int64), generate

    return record_at


def _pointer_to(element: Any) -> Any:
    kind = numba.types.CPointer(element)

    @intrinsic
    def pointer(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            return builder.inttoptr(values[0], context.get_value_type(kind))

        return kind(numba.int64), generate

    return pointer


# None is unsigned and wide, because Numba makes a float of uint64 + int64.
uint8s, int32s, int64s = map(_pointer_to, (numba.uint8, numba.int32, numba.int64))


@inlined
def address_of(array: np.ndarray) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


@intrinsic
def copy_bytes(typing_context: Any, destination: Any, source: Any, count: Any) -> Any:
    """The two may overlap. With a constant count this is a load and a store."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        to, origin = (builder.inttoptr(address, cgutils.voidptr_t) for address in values[:2])
        cgutils.raw_memmove(builder, to, origin, values[2], 1)

    return numba.void(numba.int64, numba.int64, numba.int64), generate


@intrinsic
def fill_bytes(typing_context: Any, destination: Any, byte: Any, count: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        to = builder.inttoptr(values[0], cgutils.voidptr_t)
        cgutils.memset(builder, to, values[2], builder.trunc(values[1], ir.IntType(8)))

    return numba.void(numba.int64, numba.int64, numba.int64), generate


def _unaligned(bits: int) -> tuple[Any, Any]:
    unit = ir.IntType(bits)

    @intrinsic
    def load(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            return builder.zext(builder.load(builder.inttoptr(values[0], unit.as_pointer()), align=1), _WORD)

        return numba.int64(numba.int64), generate

    @intrinsic
    def store(typing_context: Any, address: Any, value: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
            builder.store(builder.trunc(values[1], unit), builder.inttoptr(values[0], unit.as_pointer()), align=1)

        return numba.void(numba.int64, numba.int64), generate

    return load, store


(_load_1, _store_1), (_load_2, _store_2), (_load_4, _store_4), (_load_8, _store_8) = map(_unaligned, (8, 16, 32, 64))


@inlined
def read(address: int, size: int) -> int:
    """The unsigned number in 1, 2, 4 or 8 bytes."""
    if size == 4:
        return _load_4(address)
    if size == 2:
        return _load_2(address)
    return _load_8(address) if size == 8 else _load_1(address)


@inlined
def write(address: int, size: int, value: int) -> None:
    if size == 4:
        _store_4(address, value)
    elif size == 2:
        _store_2(address, value)
    elif size == 8:
        _store_8(address, value)
    else:
        _store_1(address, value)
