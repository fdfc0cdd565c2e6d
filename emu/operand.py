"""An operand: a number format, a lane map, and how the hardware reads it."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from emu.compiled.deferred import moves
from emu.errors import Error
from emu.formats import INDEX, Format
from emu.layout import Layout
from emu.values import as_array, bits_of


def split_batch(array: np.ndarray, core: tuple[int, ...], name: str, meaning: str) -> tuple[int, ...]:
    """The leading axes of an array whose last ones must be `core`."""
    if array.shape[-len(core) :] != core:
        raise Error(f"{name} has shape {array.shape}, but must end in {core}: {meaning}.")
    return array.shape[: -len(core)]


def common_batch(batches: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    if len(distinct := set(batches.values())) == 1:
        return distinct.pop()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        given = ", ".join(f"{name} {batch}" for name, batch in batches.items())
        raise Error(f"The batch axes do not broadcast: {given}. Give each the same leading axes, or none.") from None


@dataclass(frozen=True, kw_only=True)
class Operand:
    name: str
    format: Format
    shape: tuple[int, ...]  # (rows, columns), after the block count if there are several blocks
    layout: Layout | None = None  # None if it is not in registers
    memory: Layout | None = None  # otherwise how `execute` takes it, with rows of words in the place of lanes
    word_bits: int = 32
    slot_bits: int | None = None  # if wider than the format; the value sits in the low bits
    right_aligned: bool = False  # the format's ignored low bits are not stored
    read_as: Format | None = None  # a format with more fraction bits, which the hardware takes each slot for
    route: tuple[int, ...] | None = None  # a modifier: what belongs in each lane is read from this one
    absolute: bool = False
    negated: tuple[bool, bool] = (False, False)  # even slots, odd slots
    if_copies_differ: str = field(default="", compare=False)  # more advice, for that refusal

    is_one_slot_each: ClassVar[bool] = True  # an element's bits lie in its slot, so a table can move them

    def __post_init__(self) -> None:
        least = self.format.bits if self.is_one_slot_each else 1
        if self.width < least or (self.width > 8 and self.width not in (16, 32, 64)):
            raise Error(
                f"{self.name} has slots of {self.width} bits, but they must hold {self.format}'s {self.format.bits}, "
                "and have at most 8, or else 16, 32 or 64."
            )

    @property
    def meanings(self) -> np.ndarray | None:
        """If its slots hold codes for indices: uint8 [elements that share a slot, codes], the index of each."""
        return None

    @property
    def index_limit(self) -> int:
        """If it holds indices, they are below this."""
        return 1 << INDEX.bits

    @property
    def padding_bits(self) -> int:
        """Below the element in its slot. `pack` makes them zero."""
        return self.read_as.bits - self.format.bits if self.read_as else 0

    @property
    def mapped_shape(self) -> tuple[int, ...]:
        """The matrix that the lane map must cover."""
        return self.shape

    @cached_property
    def storage(self) -> Layout:
        """The map, checked at this first use: building every table would add half a second to each look-up."""
        storage = self.layout or self.memory
        if storage is None:
            raise Error(
                f"{self.name} is never in registers, so it has no lane map. Use op.mma or emu.gemm on matrices."
            )
        if storage.shape != (1, *self.mapped_shape)[-3:]:
            raise Error(
                f"The lane map of {self.name} covers (blocks, rows, columns) = {storage.shape}, "
                f"but {self.name} has shape {self.mapped_shape}. Give it a map of that shape."
            )
        if storage.slots * self.width % self.word_bits:
            raise Error(
                f"The lane map of {self.name} has {storage.slots} slots of {self.width} bits in a lane, "
                f"which do not fill whole words of {self.word_bits} bits. Add unused slots, marked -1."
            )
        if self.route is not None and (len(self.route) != storage.lanes or set(self.route) - set(range(storage.lanes))):
            raise Error(f"The route of {self.name} must name a source lane for each of its {storage.lanes} lanes.")
        return storage

    @cached_property
    def width(self) -> int:
        """Bits in a slot."""
        return self.slot_bits or self.format.bits

    @cached_property
    def registers(self) -> int:
        """Registers in each lane; 0 if the operand is not in registers."""
        return self.packed_shape[1] if self.layout else 0

    @cached_property
    def packed_shape(self) -> tuple[int, ...]:
        """The last axes of what `pack` gives and `execute` takes."""
        return self.storage.lanes, self.storage.slots * self.width // self.word_bits

    @cached_property
    def word(self) -> np.dtype:
        return np.dtype(f"u{self.word_bits // 8}")

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def is_modified(self) -> bool:
        return self.route is not None or self.absolute or any(self.negated)

    @cached_property
    def sources(self) -> np.ndarray:
        """int [blocks, rows, columns, (lane, slot)]: where the hardware reads each element, modifiers included."""
        lane, slot = np.divmod(self.storage.places.astype(np.int64), self.storage.slots)
        lane = lane if self.route is None else np.array(self.route)[lane]
        return np.stack([lane, slot], axis=-1).reshape(*self.storage.shape, 2)

    def pack(self, matrix: Any) -> np.ndarray:
        """A matrix [..., *shape] as registers [..., lanes, registers], with zero in unused slots."""
        bits = self.matrix_bits(matrix)
        packed = self.pack_bits(bits.reshape(-1, self.size))
        return packed.reshape(bits.shape[: -len(self.shape)] + self.packed_shape)

    def unpack(self, registers: Any) -> np.ndarray:
        """The inverse of `pack`. Modifiers act later, when the instruction reads the matrix."""
        words = self.words(registers)
        bits = self.unpack_bits(words)
        return bits.reshape(words.shape[: -len(self.packed_shape)] + self.shape).view(self.format.dtype)

    def element_bits(self, elements: Any) -> np.ndarray:
        """Of an array of any shape. Block scales may come as plain bytes, which is how most kernels hold them."""
        array = as_array(elements, self.name)
        if self.format == INDEX:
            return index_bits(array, self.index_limit)
        if self.name in ("a_scale", "b_scale") and array.dtype == np.uint8:
            return array
        return bits_of(array, self.format, self.name)

    def matrix_bits(self, matrix: Any) -> np.ndarray:
        bits = self.element_bits(matrix)
        if bits.shape[-len(self.shape) :] != self.shape:
            axes = "rows, columns" if len(self.shape) == 2 else "blocks, rows, columns"
            split_batch(bits, self.shape, self.name, f"{axes} of one instruction. For other sizes, use emu.gemm")
        return bits

    def words(self, registers: Any) -> np.ndarray:
        words = as_array(registers, self.name)
        if words.dtype != self.word:
            if not self.layout and words.dtype == self.format.dtype and words.itemsize == self.word.itemsize:
                return self.words(words.view(self.word))
            raise Error(
                f"The registers of {self.name} have dtype {words.dtype}, but must be {self.word}. "
                f"Build them with op.{self.name}.pack(matrix), or if the bits are right, use .view(np.{self.word})."
            )
        if words.shape[-len(self.packed_shape) :] != self.packed_shape:
            axes = "lanes, registers" if self.layout else "its words as the hardware stores them"
            split_batch(words, self.packed_shape, self.name, f"{axes}. Build it with op.{self.name}.pack(matrix)")
        return words

    @cached_property
    def _slot(self) -> np.dtype:
        return np.dtype(f"u{max(1, self.width // 8)}")

    @cached_property
    def _slots_stored(self) -> int:
        """In a tile; where slots are narrower than that, its bytes."""
        return math.prod(self.packed_shape) * self.word.itemsize // self._slot.itemsize

    def pack_bits(self, bits: np.ndarray) -> np.ndarray:
        """Bits [tiles, size] to words [tiles, all words]."""
        if self.right_aligned:
            bits = bits >> self.format.ignored_bits
        if self.read_as:
            bits = bits << self.padding_bits
        slots = self.storage.spread(np.ascontiguousarray(bits, self._slot))
        if self.width >= 8:
            return slots.view(self.word)
        packed = np.empty((len(slots), slots.shape[1] * self.width // 8), np.uint8)
        moves.join_fields(slots.ravel(), self.width, packed.ravel())
        return packed.view(self.word)

    def unpack_bits(self, words: np.ndarray) -> np.ndarray:
        """The words of any number of tiles to bits [tiles, size]."""
        slots = words.ravel().view(self._slot).reshape(-1, self._slots_stored)
        if self.width < 8:
            packed, slots = slots, np.empty((len(slots), slots.shape[1] * 8 // self.width), np.uint8)
            moves.split_fields(packed.ravel(), self.width, slots.ravel())
        bits = self.storage.collect(slots, self.name, self._advice)
        if self.right_aligned:
            bits <<= self.format.ignored_bits
        if self.read_as:
            bits = self._without_padding(bits)
        if self.format.is_float and self.format.bits < 8:  # the rest of a byte is ignored
            bits &= (1 << self.format.bits) - 1
        return bits if self.slot_bits is None else bits.astype(self.format.bits_dtype)

    def _without_padding(self, slots: np.ndarray) -> np.ndarray:
        if (padded := slots[slots & ((1 << self.padding_bits) - 1) != 0]).size:
            raise Error(
                f"{self.name} has a slot that holds {padded[0]:#04x}, which the hardware reads as {self.read_as}: "
                f"{self.format} belongs {self.padding_bits} bits up, with zeros below it. Shift it up, or to see what "
                f"these registers give, use op.execute or the instruction with {self.read_as} for {self.name}."
            )
        return slots >> self.padding_bits

    @cached_property
    def _advice(self) -> str:
        return f"Load every copy, or build the registers with op.{self.name}.pack(matrix).{self.if_copies_differ}"

    def as_read(self, bits: np.ndarray) -> np.ndarray:
        """What the multipliers see of the matrices [tiles, size] that were packed, after the modifiers."""
        if not self.is_modified:
            return bits
        lane, slot = self.sources.reshape(-1, 2).T
        seen = bits[:, self.storage.elements[lane * self.storage.slots + slot]]
        sign = bits.dtype.type(self.format.sign_bit)
        return (seen & ~sign if self.absolute else seen) ^ (np.array(self.negated)[slot % 2] * sign)


def index_bits(index: Any, group: int) -> np.ndarray:
    array = as_array(index, "index")
    if array.dtype.kind not in "iu" or (array.size and not 0 <= array.min() <= array.max() < group):
        raise Error(f"index must hold integers from 0 to {group - 1}: each stored element's place in its group of k.")
    return array.astype(np.uint8)
