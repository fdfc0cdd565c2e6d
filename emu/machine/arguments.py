"""From a launch's arguments to the bytes of the kernel's parameters."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from emu.errors import Error, whole_number
from emu.formats import F32, F64, format_of
from emu.machine.bytecode import codes
from emu.machine.bytecode.kernel import KernelParameter, LoweredKernel
from emu.machine.cpp_names import plain_name
from emu.machine.launching.address_space import AddressSpace, HostView, host_view, is_array
from emu.machine.tensor_map import TensorMap
from emu.values import cast

POINTER_BYTES = 8
PARAMETERS_SHOWN = 24


class Struct:
    """The bytes of a structure, with the address of an array, or a whole TensorMap, put in at each of some offsets."""

    def __init__(self, data: Any, pointers: Mapping[int, Any] | None = None) -> None:
        try:
            self.data = memoryview(data).tobytes()
        except (TypeError, ValueError):
            raise Error(f"A Struct is made of bytes, not of a {type(data).__name__}. Try struct.pack.") from None
        if not isinstance(pointers, Mapping | None):
            raise Error(f"pointers is a {type(pointers).__name__}, but must map offsets to arrays, as in {{8: x}}.")
        self.pointers = dict(pointers or {})
        for offset, target in self.pointers.items():
            size = codes.MAP_BYTES if isinstance(target, TensorMap) else POINTER_BYTES
            whole_number(f"An offset in a Struct of {len(self.data)} bytes", offset, 0, len(self.data) - size)


class _Patch(NamedTuple):
    """Bytes that depend on an array's address."""

    offset: int
    view: HostView
    encode: Callable[[int], bytes]


class Arguments:
    def __init__(self, kernel: LoweredKernel, args: Sequence[Any], names: Sequence[str] | None = None) -> None:
        if not isinstance(args, list | tuple):
            raise Error(f"args is a {type(args).__name__}, but must be a list. For one argument, write args=[x].")
        if len(args) != len(kernel.parameters):
            types = ", ".join(each.type for each in kernel.parameters[:PARAMETERS_SHOWN])
            wanted = f"{len(kernel.parameters)} arguments ({types})"
            raise Error(f"{plain_name(kernel.name)} takes {wanted}, but was given {len(args)}.")
        if names is None:
            names = [f"args[{index}]" for index in range(len(args))]
        if not isinstance(names, list | tuple) or len(names) != len(args):
            raise Error(f"names is {names!r}, but must be a list with a name for each of the {len(args)} arguments.")
        self._data = bytearray(kernel.constant_bytes)
        self._patches: list[_Patch] = []
        for name, parameter, given in zip(names, kernel.parameters, args, strict=True):
            self._take(str(name), parameter, given)

    @property
    def views(self) -> list[HostView]:
        return [patch.view for patch in self._patches]

    def constant_memory(self, memory: AddressSpace, others: Mapping[int, bytes]) -> np.ndarray:
        """`others` is what lies there besides the arguments, by offset."""
        data = self._data.copy()
        patches = {patch.offset: patch.encode(memory.address_of(patch.view)) for patch in self._patches}
        for offset, value in {**others, **patches}.items():
            data[offset : offset + len(value)] = value
        return np.frombuffer(data, np.uint8)

    def _take(self, name: str, parameter: KernelParameter, given: Any) -> None:
        if isinstance(given, Struct):
            data, what = given.data, "a Struct"
            for offset, target in given.pointers.items():
                self._point(f"{name} at offset {offset}", parameter.offset + offset, target)
        elif isinstance(given, bytes | bytearray | memoryview):
            data, what = bytes(given), "bytes"
        elif isinstance(given, TensorMap):
            data, what = bytes(codes.MAP_BYTES), "a TensorMap"
            self._point(name, parameter.offset, given)
        elif given is None or is_array(given):
            data, what = bytes(POINTER_BYTES), "a pointer"
            if parameter.format:
                raise Error(f"{name} is a pointer, but {parameter.name} is {parameter.type}. Pass a number.")
            self._point(name, parameter.offset, given)
        else:
            data, what = _number(name, parameter, given), "a number"
        if len(data) != parameter.size:
            raise Error(
                f"{name} is {what}, of {len(data)} bytes, but {parameter.name} is {parameter.type}, of "
                f"{parameter.size}. Check the order of the arguments."
            )
        self._data[parameter.offset : parameter.offset + len(data)] = data

    def _point(self, name: str, offset: int, target: Any) -> None:
        if isinstance(target, TensorMap):
            self._patches.append(_Patch(offset, host_view(name, target.array), target.encoded))
        elif target is not None:
            self._patches.append(_Patch(offset, host_view(name, target), _pointer))


def _pointer(address: int) -> bytes:
    return address.to_bytes(POINTER_BYTES, "little")


def _number(name: str, parameter: KernelParameter, given: Any) -> bytes:
    is_whole = isinstance(given, numbers.Integral | np.bool_)
    is_narrow_float = isinstance(given, np.generic) and format_of(given.dtype)
    if not is_whole and not is_narrow_float and not isinstance(given, float):
        raise Error(
            f"{name} is a {type(given).__name__}, but must be an array, a tensor, a number, None, bytes, "
            "a Struct or a TensorMap."
        )
    misfit = f"{name} is {given!r}, which does not fit {parameter.name}, of type {parameter.type}."
    if is_whole and (parameter.is_integer or parameter.is_untyped):
        bits = parameter.bits or 8 * parameter.size
        # The text does not say whether the source's type was signed.
        if not -(1 << bits - 1) <= int(given) < 1 << bits:
            raise Error(misfit)
        return (int(given) % (1 << bits)).to_bytes(parameter.size, "little")
    takes_any_bits = not parameter.format and not parameter.is_integer
    if takes_any_bits and isinstance(given, np.generic) and given.itemsize == parameter.size:
        return given.tobytes()
    format = parameter.format or ({4: F32, 8: F64}.get(parameter.size) if parameter.is_untyped else None)
    if format is None:
        advice = "a whole number" if parameter.is_integer else "a NumPy scalar of its type, or bytes"
        raise Error(f"{misfit} Pass {advice}.")
    if is_whole and abs(int(given)) > format.largest:
        raise Error(misfit)
    rounded = cast(np.float64(given), format)
    if math.isfinite(given) and not math.isfinite(rounded):
        raise Error(misfit)
    return rounded.tobytes()
