"""Fragments: the vendor libraries' view of a tile in registers, and the four operations on them."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from emu.arithmetic.chain import Factors, chain
from emu.compiled.deferred import moves
from emu.errors import Error, require_choice, whole_number
from emu.evidence import Evidence
from emu.formats import Format
from emu.fragment_plan import plan
from emu.isa import Instruction
from emu.layout import Layout
from emu.values import as_array, bits_of, cast, to_bits

ORDERS = ("row_major", "col_major")
ROLES = {"matrix_a": "a", "matrix_b": "b", "accumulator": "c", "matrix_c": "c", "matrix_d": "d"}
# Set inside a checked kernel: wraps a new fragment's elements in a stand-in that notices reads of unwritten ones.
WATCH: ContextVar[Callable[[np.ndarray], Any] | None] = ContextVar("watch", default=None)


class Addresses(NamedTuple):
    """Slot (l, s) is element major[l, s] * ldm * unit + minor[l, s] of memory. Unused slots have major -1."""

    major: np.ndarray
    minor: np.ndarray
    last_major: int
    last_minor: int
    unit: int

    @classmethod
    def of(cls, major: np.ndarray, minor: np.ndarray, unit: int = 1) -> "Addresses":
        major, minor = (np.array(table, np.int64, order="C") for table in np.broadcast_arrays(major, minor))
        return cls(major, minor, int(major.max()), int(minor.max()), unit)


class Product(NamedTuple):
    """What `mma_sync` runs: the instruction, and the fragments' k in the order in which it is consumed."""

    instruction: Instruction
    k_order: tuple[int, ...] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class FragmentType:
    """What a vendor's header fixes at compile time. Conventions build these; see docs/fragments.md."""

    target: str
    convention: str
    use: str
    m: int
    n: int
    k: int
    format: Format
    order: str | None  # the memory order in its declaration
    layout: Layout
    product: Callable[[Format, Format, Format], Product]  # from the formats of A, B and the accumulator
    multiplied_as: Layout | None = None  # how mma_sync reads it, if a defect makes that differ from how it is loaded
    addresses: Callable[[str], Addresses] | None = None  # by memory order, if they do not follow from the layout
    loads_from: tuple[str, ...] = ORDERS
    stores_to: tuple[str, ...] = ORDERS
    fills_with_bits: bool = False  # fill_fragment copies an integer's low 32 bits into every register
    share: tuple[int, int] = (0, 1)  # (turn, waves) if several waves hold the tile between them

    def __repr__(self) -> str:
        shared = f", shared by {self.share[1]} waves" * (self.share[1] > 1)
        return f"{self.use} {self.m}x{self.n}x{self.k} {self.format} on {self.target} ({self.convention}{shared})"

    @property
    def role(self) -> str:
        return ROLES[self.use]

    @cached_property
    def shape(self) -> tuple[int, int]:
        return {"a": (self.m, self.k), "b": (self.k, self.n)}.get(self.role, (self.m, self.n))

    @cached_property
    def by_order(self) -> dict[str, Addresses]:
        if self.addresses:
            return {order: self.addresses(order) for order in ORDERS}
        row, column = self.layout.table[..., 1], self.layout.table[..., 2]
        return {"row_major": Addresses.of(row, column), "col_major": Addresses.of(column, row)}

    def memory_order(self, layout: str | None, storing: bool) -> str:
        allowed, verb = (self.stores_to, "stored") if storing else (self.loads_from, "loaded")
        order = layout or self.order
        if order in allowed:
            return order
        if not allowed:
            raise Error(f"A fragment of type {self} cannot be {verb}: the vendor's header has no such function.")
        if order is None:
            raise Error(f"A fragment of type {self} has no memory order. Pass layout='row_major' or 'col_major'.")
        require_choice("layout", order, ORDERS)
        raise Error(f"A fragment of type {self} can only be {verb} as {allowed[0]}, not {order}. Declare another.")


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
    stride = (ldm if type(ldm) is int and ldm >= 0 else whole_number("ldm", ldm, 0)) * addresses.unit
    # A stride of zero repeats one row, as kernels do to load a bias.
    if stride <= addresses.last_minor and (stride or storing) and not kind.addresses:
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
    if not bits.flags.writeable or (
        (type(memory) is not np.ndarray or not memory.dtype.isnative)
        and not np.may_share_memory(bits, as_array(memory))
    ):
        raise Error("memory cannot be written in place. Pass a writable array in this machine's memory and byte order.")
    addresses, stride = checked_addresses(kind, len(bits), ldm, layout, storing=True)
    moves.store(bits, addresses.major, addresses.minor, stride, frag.bits)


def mma_sync(d: Fragment, a: Fragment, b: Fragment, c: Fragment) -> None:
    """d = a b + c, by the instructions that the vendor's library issues. `d` may be `c`."""
    kind = type_of(d, "d")
    op, (a_map, b_map, c_map, d_map), assumed = plan(kind, type_of(a, "a"), type_of(b, "b"), type_of(c, "c"))
    if assumed:
        op.warn_if_assumed(*assumed)
    a_bits, b_bits, total = a_map.matrix(_read(a), "a"), b_map.matrix(_read(b), "b"), c_map.matrix(_read(c), "c")
    if op.d.format.dtype == kind.format.dtype:
        total = chain(op.arithmetic, Factors(a_bits, b_bits), total)
    else:  # a narrow accumulator is widened for each instruction, and narrowed after it
        for start in range(0, kind.k, op.k):
            factors = Factors(a_bits[:, :, start : start + op.k], b_bits[:, start : start + op.k])
            wide = chain(op.arithmetic, factors, to_bits(cast(total.view(kind.format.dtype), op.d.format)))
            total = to_bits(cast(wide.view(op.d.format.dtype), kind.format))
    slots = total.take(d_map.elements)
    d.bits[...] = slots if d_map.is_plain else np.where(d_map.layout.used, slots, c.bits if op.keeps_unused else 0)
    d.unwritten = None
