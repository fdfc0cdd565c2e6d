"""A fragment, and the four operations on it."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np

from emu.compiled.deferred import moves
from emu.errors import Error, whole_number
from emu.evidence import Evidence
from emu.formats import Format
from emu.fragments.multiplying import multiplier
from emu.fragments.types import Addresses, FragmentType
from emu.layout import Layout
from emu.values import as_array, bits_of, cast, to_bits

# Set inside a checked kernel: wraps a new fragment's elements in a stand-in that notices reads of unwritten ones.
WATCH: ContextVar[Callable[[np.ndarray], Any] | None] = ContextVar("watch", default=None)


class Fragment:
    """One wave's share of a tile. `x` is [lanes, num_elements], writable, in the vendor library's order."""

    __slots__ = ("bits", "raw", "type", "unwritten")

    def __init__(self, type: FragmentType) -> None:
        self.type = type
        self.bits = np.zeros((type.layout.lanes, type.layout.slots), type.format.bits_dtype)
        self.raw = self.bits.view(type.format.dtype)  # `x`, without the checks
        watch = WATCH.get()
        self.unwritten = watch(self.raw) if watch else None

    def __repr__(self) -> str:
        return f"<Fragment {self.type}>"

    def __copy__(self) -> "Fragment":
        return moved(self, self.type)

    def __deepcopy__(self, memo: Any) -> "Fragment":
        return self.__copy__()

    @property
    def x(self) -> np.ndarray:
        return self.raw if self.unwritten is None else self.unwritten

    @x.setter
    def x(self, values: Any) -> None:
        bits = bits_of(values, self.format, "x")
        if bits.shape != self.bits.shape:
            raise Error(f"x has shape {bits.shape}, but must be {self.bits.shape}: lanes, elements.")
        self.bits[...], self.unwritten = bits, None

    @property
    def layout(self) -> Layout:
        return self.type.layout

    @property
    def evidence(self) -> Evidence:
        """What stands behind the order of `x`."""
        return self.type.layout.evidence

    @property
    def format(self) -> Format:
        return self.type.format

    @property
    def use(self) -> str:
        return self.type.use

    @property
    def lanes(self) -> int:
        return self.type.layout.lanes

    @property
    def num_elements(self) -> int:
        return self.type.layout.slots


class CheckedMemory:
    """Memory that does its own loads and stores of fragments, as a kernel's pointers do."""

    __slots__ = ()

    def load_fragment(self, frag: Fragment, ldm: int, layout: str | None) -> None:
        raise NotImplementedError

    def store_fragment(self, frag: Fragment, ldm: int, layout: str | None) -> None:
        raise NotImplementedError


def _read(frag: Fragment) -> np.ndarray:
    """The bits of a fragment that is used whole."""
    if frag.unwritten is not None:
        frag.unwritten.read(frag.layout.used)
    return frag.bits


def moved(frag: Fragment, kind: FragmentType, slots: np.ndarray | None = None) -> Fragment:
    """A new fragment of another type, with the same elements or, in each lane, those from `slots`."""
    twin = Fragment.__new__(Fragment)
    twin.type, twin.unwritten = kind, None
    twin.bits = _read(frag).copy() if slots is None else _read(frag).take(slots, axis=1)
    twin.raw = twin.bits.view(kind.format.dtype)
    return twin


def type_of(frag: Any, name: str) -> FragmentType:
    if not isinstance(frag, Fragment):
        raise Error(
            f"{name} is a {type(frag).__name__}, but must be a Fragment from emu.fragment. Check the argument order."
        )
    return frag.type


def fill_fragment(frag: Fragment, value: Any) -> None:
    """Set every element to `value`, rounded to the fragment's format."""
    kind = type_of(frag, "frag")
    if type(value) in (int, float):  # repr tells -0.0 from 0.0
        moves.fill(frag.bits, _usual_pattern(kind.format, kind.fills_with_bits, value, repr(value)))
    else:
        moves.fill(frag.bits, _pattern(kind.format, kind.fills_with_bits, value))
    frag.unwritten = None


@lru_cache(maxsize=256)
def _usual_pattern(format: Format, as_bits: bool, value: float, spelling: str) -> np.ndarray:
    return _pattern(format, as_bits, value)


def _pattern(format: Format, as_bits: bool, value: Any) -> np.ndarray:
    if as_bits:
        if as_array(value, "value").dtype.kind not in "iu" or np.ndim(value):
            raise Error(f"This fragment is filled with an integer's bits, not with {value!r}. Pass emu.to_bits(value).")
        return np.array([int(value) & 0xFFFFFFFF], np.uint32).view(format.bits_dtype)
    number = as_array(value, "value")
    if number.ndim:
        raise Error(f"value has shape {number.shape}, but must be one number. To set each element, assign to frag.x.")
    rounded = number if number.dtype == format.dtype else cast(number, format)
    if not format.is_float and float(rounded) != float(number):
        raise Error(f"value is {value!r}, but {format} holds the integers {format.lowest:.0f} to {format.largest:.0f}.")
    return to_bits(rounded).reshape(1).copy()


def checked_addresses(
    kind: FragmentType, size: int, ldm: Any, layout: str | None, storing: bool
) -> tuple[Addresses, int]:
    """The addresses of a load or store, and their stride, refusing any outside an array of `size` elements."""
    addresses = kind.by_order[kind.memory_order(layout, storing)]
    if type(ldm) is not int or ldm < 0:  # the full check would be a tenth of a load's time
        ldm = whole_number("ldm", ldm, 0)
    stride = ldm * addresses.unit
    repeats_one_row = stride == 0 and not storing  # as kernels do to load a bias
    if stride <= addresses.last_minor and not repeats_one_row and not kind.addresses:
        raise Error(f"ldm is {ldm}, so the tile would overlap itself. It must be at least {addresses.last_minor + 1}.")
    if (needed := addresses.last_major * stride + addresses.last_minor + 1) > size:
        raise Error(
            f"{'Storing' if storing else 'Loading'} {kind} with ldm={ldm} reaches element {needed - 1}, "
            f"but memory has only {size}. Check ldm, the memory order and the offset."
        )
    return addresses, stride


def _flat_bits(memory: Any, format: Format) -> np.ndarray:
    bits = bits_of(memory, format, "memory")
    if bits.ndim != 1:
        raise Error(f"memory has shape {bits.shape}, but must be flat. Pass memory.reshape(-1), sliced for an offset.")
    return bits


def _is_a_copy(bits: np.ndarray, memory: Any) -> bool:
    if type(memory) is np.ndarray and memory.dtype.isnative:
        return False
    return not np.may_share_memory(bits, as_array(memory))  # two conversions that each copy share nothing


def load_matrix_sync(frag: Fragment, memory: Any, ldm: int, layout: str | None = None) -> None:
    """Load a tile from a flat array, with `ldm` elements from one row (or column, if col_major) to the next."""
    kind = type_of(frag, "frag")
    if isinstance(memory, CheckedMemory):
        memory.load_fragment(frag, ldm, layout)
    else:
        bits = _flat_bits(memory, kind.format)
        addresses, stride = checked_addresses(kind, len(bits), ldm, layout, storing=False)
        moves.load(bits, addresses.major, addresses.minor, stride, frag.bits)
    frag.unwritten = None


def store_matrix_sync(memory: Any, frag: Fragment, ldm: int, layout: str | None = None) -> None:
    """Store a tile into a flat array, in place."""
    kind = type_of(frag, "frag")
    _read(frag)
    if isinstance(memory, CheckedMemory):
        memory.store_fragment(frag, ldm, layout)
        return
    bits = _flat_bits(memory, kind.format)
    if not bits.flags.writeable or _is_a_copy(bits, memory):
        raise Error("memory cannot be written in place. Pass a writable array in this machine's memory and byte order.")
    addresses, stride = checked_addresses(kind, len(bits), ldm, layout, storing=True)
    moves.store(bits, addresses.major, addresses.minor, stride, frag.bits)


def mma_sync(d: Fragment, a: Fragment, b: Fragment, c: Fragment) -> None:
    """d = a b + c, by the instructions that the vendor's library issues. `d` may be `c`."""
    multiply = multiplier(type_of(d, "d"), type_of(a, "a"), type_of(b, "b"), type_of(c, "c"))
    multiply.instruction.warn_if_assumed(*multiply.assumed)
    multiply({"a": _read(a), "b": _read(b), "c": _read(c)}, d.bits)
    d.unwritten = None
