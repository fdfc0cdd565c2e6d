"""An instruction is data: operands and an arithmetic. One engine runs all of them."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from emu.arithmetic import Family
from emu.arithmetic.built_in import as_built_in, is_compiled
from emu.arithmetic.chain import chain
from emu.arithmetic.factors import LARGE, Factors
from emu.compiled.deferred import Deferred
from emu.errors import AssumedWarning, Error, listing, whole_number
from emu.evidence import CUSTOM, NAN_BITS, NEGATIVE_ZERO, ZERO_SIGN, Evidence, Grades, weakest
from emu.formats import Format
from emu.integers import ceil_div
from emu.operand import Operand, common_batch
from emu.sparsity import Sparsity, scale_span
from emu.threads import completed
from emu.values import bits_of

NO_LANE_MAP = Evidence("documented", "no operand is in registers, so there is no lane map")
CHUNK = 1 << 21  # multiply-adds of a batch that are worked on at once, so that their tiles stay in cache
Tiles = dict[str, np.ndarray]
entries = Deferred("emu.entry")


@dataclass(frozen=True, kw_only=True, repr=False)
class Instruction:
    """D = A B + C, for each of `blocks` independent blocks. Get one from `emu.instruction`."""

    name: str
    target: str
    a: Operand
    b: Operand
    c: Operand
    d: Operand
    arithmetic: Any  # anything with `depth` and `step`
    index: Operand | None = None
    a_scale: Operand | None = None
    b_scale: Operand | None = None
    sparsity: Sparsity | None = None
    scale_block: int | None = None  # the k that one scale covers, which may be more than the instruction's
    keeps_unused: bool = False  # slots of D that hold nothing keep C's bits instead of becoming zero
    modifiers: Mapping[str, int] = field(default_factory=dict, hash=False)  # those that are not zero
    aliases: tuple[str, ...] = field(default=(), compare=False)
    opcode: str = field(default="", compare=False)  # the vendor's word for all rows of this sort, such as "wgmma"

    def __post_init__(self) -> None:
        self._require_shapes()
        self._require_arithmetic()

    def _require_shapes(self) -> None:
        if (self.sparsity is None) != (self.index is None):
            raise Error(f"{self.name} must have both a sparsity and an index operand, or neither.")
        if not (self.a_scale is None) == (self.b_scale is None) == (self.scale_block is None):
            raise Error(f"{self.name} must have all of a_scale, b_scale and scale_block, or none.")
        lead = self.d.shape[:-2]
        kept, group = self.sparsity or (1, 1)
        stored = (*lead, self.m, self.k * kept // group)
        wanted = {"a": stored, "b": (*lead, self.k, self.n), "c": self.d.shape, "d": self.d.shape, "index": stored}
        if self.scale_block:
            count = ceil_div(self.k, self.scale_block)
            wanted |= {"a_scale": (*lead, self.m, count), "b_scale": (*lead, count, self.n)}
        for name, operand in self.operands.items():
            if operand.shape != wanted[name]:
                raise Error(
                    f"{name} has shape {operand.shape}, but {self.name} needs {wanted[name]}, "
                    f"since its d is {self.d.shape} and its k is {self.k}."
                )
        if self.c.format != self.d.format:
            raise Error(f"c is {self.c.format} and d is {self.d.format}, but {self.name} needs one format for both.")

    def _require_arithmetic(self) -> None:
        unit = self.arithmetic
        if not callable(getattr(unit, "step", None)) or not hasattr(unit, "depth"):
            raise Error(f"An arithmetic needs `depth` and `step(a_bits, b_bits, c_bits)`, which {unit!r} lacks.")
        if self.stored_k % whole_number("The arithmetic's depth", unit.depth, 1):
            raise Error(
                f"The arithmetic's depth is {unit.depth}, but must divide the {self.stored_k} products of {self.name}."
            )
        if isinstance(unit, Family):
            ours = (self.a.format, self.b.format, self.c.format, self.a_scale and self.a_scale.format)
            theirs = (unit.a, unit.b, unit.accumulator, unit.scale_format)
            if ours != theirs:
                raise Error(
                    f"The arithmetic's formats (a, b, accumulator, scales) are {theirs}, but {self.name} has {ours}. "
                    "Change them with dataclasses.replace, or start from an instruction with those formats."
                )
            if self.scale_block:
                self._require_one_scale_each(unit, self.scale_block * self.stored_k // self.k)

    def _require_one_scale_each(self, unit: Family, block: int) -> None:
        """`block` counts stored products."""
        for first in range(0, self.stored_k, unit.depth):
            for ks in unit.scaled_together:
                if (first + min(ks)) // block != (first + max(ks)) // block:
                    raise Error(
                        f"{type(unit).__name__} applies one scale to products {first + min(ks)} to {first + max(ks)}, "
                        f"but {self.name} has a scale for every {block}. Give the unit a depth that divides {block}."
                    )

    def __getstate__(self) -> dict[str, Any]:
        """Only the fields travel: compiled entries hold addresses, which mean nothing in a copy."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __repr__(self) -> str:
        settings = "".join(f" {name}={value}" for name, value in self.modifiers.items())
        return (
            f"<Instruction {self.target} {self.name}{settings}: {self.a.format} x {self.b.format} -> {self.d.format}>"
        )

    @property
    def m(self) -> int:
        return self.d.shape[-2]

    @property
    def n(self) -> int:
        return self.d.shape[-1]

    @property
    def k(self) -> int:
        return self.b.shape[-2]

    @cached_property
    def stored_k(self) -> int:
        """Products in each output: k, or fewer if A is sparse."""
        return self.a.shape[-1]

    @property
    def blocks(self) -> int:
        return math.prod(self.d.shape[:-2])

    @property
    def lanes(self) -> int:
        """0 if no operand is in registers."""
        return self.d.layout.lanes if self.d.layout else 0

    @property
    def sparse(self) -> bool:
        return self.sparsity is not None

    @cached_property
    def operands(self) -> dict[str, Operand]:
        names = ("a", "b", "c", "d", "index", "a_scale", "b_scale")
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    @cached_property
    def evidence(self) -> Grades:
        maps = [storage.evidence for operand in self.operands.values() if (storage := operand.layout or operand.memory)]
        return Grades(
            weakest(maps or [NO_LANE_MAP]), self.arithmetic.evidence if is_compiled(self.arithmetic) else CUSTOM
        )

    def defined_bits(self, d: Any) -> np.ndarray:
        """For results `d`, a mask of the bits that the evidence establishes. An unknown NaN need only be quiet."""
        return defined_bits(bits_of(d, self.d.format, "d"), self.d.format, self.evidence.arithmetic.unknown)

    def execute(
        self, a_regs: Any, b_regs: Any, c_regs: Any, *, index: Any = None, a_scale: Any = None, b_scale: Any = None
    ) -> np.ndarray:
        """D's registers, from uint32 [..., lanes, registers]. Other operands come as the hardware stores them."""
        given = self.present(a=a_regs, b=b_regs, c=c_regs, index=index, a_scale=a_scale, b_scale=b_scale)
        words = {name: self.operands[name].words(registers) for name, registers in given.items()}
        self.warn_if_assumed(*self.evidence)
        return self._batched(self._execute, words, "packed_shape")

    def entry(self, *, large: bool = False, by_register: frozenset[str] = frozenset()) -> Any:
        """The compiled form, an `emu.entry.Entry`; or None if the arithmetic or an operand's packing is Python."""
        if (large, by_register) not in self._entries:
            unit, entry = as_built_in(self.arithmetic), None
            if unit and all(operand.is_one_slot_each for operand in self.operands.values()):
                rules = {"sparsity": self.sparsity, "keeps_unused": self.keeps_unused}
                entry = entries.Entry(*self._as_registers_are_read(unit), large=large, by_register=by_register, **rules)
            self._entries[large, by_register] = entry
        return self._entries[large, by_register]

    def _as_registers_are_read(self, unit: Family) -> tuple[Family, dict[str, Operand]]:
        """The unit and the operands, in the formats that the hardware takes the slots for, padding and all."""
        operands = dict(self.operands)
        for name in ("a", "b"):
            if wider := operands[name].read_as:
                operands[name] = replace(operands[name], format=wider, read_as=None)
                unit = replace(unit, **{name: wider})  # type: ignore[arg-type]
        return unit, operands

    @cached_property
    def _entries(self) -> dict[tuple[bool, frozenset[str]], Any]:
        return {}

    def mma(
        self, a: Any, b: Any, c: Any = None, *, index: Any = None, a_scale: Any = None, b_scale: Any = None
    ) -> np.ndarray:
        """D from matrices [..., m, k], [..., k, n] and [..., m, n]; blocks are the last batch axis.

        A sparse A is given whole, with its zeros, or as its stored elements with `index`. Scales are
        [..., m, k blocks] and [..., k blocks, n].
        """
        if self.sparsity and index is None:
            whole = bits_of(a, self.a.format, "a")
            if whole.shape[-2:] != (self.m, self.k):
                raise Error(
                    f"a has shape {whole.shape}, but must end in {(self.m, self.k)}, zeros included. "
                    f"To give only the stored {self.a.shape}, pass index= too."
                )
            a, index = self.sparsity.compress(whole, self.a.format)
            a = a.view(self.a.format.dtype)
        c = np.zeros(self.c.shape, self.c.format.dtype) if c is None else c
        given = self.present(a=a, b=b, c=c, index=index, a_scale=a_scale, b_scale=b_scale)
        bits = {name: self.operands[name].matrix_bits(matrix) for name, matrix in given.items()}
        if self.is_modified:  # then the lane maps decide which elements meet
            self.warn_if_assumed(self.evidence.layout)
        self.warn_if_assumed(self.evidence.arithmetic)
        return self._batched(self._multiply, bits, "shape").view(self.d.format.dtype)

    def dot(self, a: Any, b: Any, c: Any = None, *, a_scale: Any = None, b_scale: Any = None) -> np.ndarray:
        """c + sum(a * b) over the last axis, whose length K is any multiple of the arithmetic's depth.

        On a sparse instruction, a and b are the stored elements and those that they select. Scales are [..., S].
        """
        self.require_unmodified("dot")
        given = self.present(a=a, b=b, a_scale=a_scale, b_scale=b_scale)
        bits = {name: self.operands[name].element_bits(x) for name, x in given.items()}
        depth = self.arithmetic.depth
        if not all(x.ndim for x in bits.values()) or bits["a"].shape[-1] != bits["b"].shape[-1]:
            shapes = listing((f"{name} {x.shape}" for name, x in bits.items()), "and")
            raise Error(f"The shapes are {shapes}, but each needs a last axis along k, of one length in a and b.")
        if (k := bits["a"].shape[-1]) % depth:
            raise Error(
                f"K is {k}, but must be a multiple of the unit's depth, {depth}. Pad with zeros, or use emu.gemm."
            )
        if self.scale_block:
            block = self.scale_block * self.stored_k // self.k
            for name in ("a_scale", "b_scale"):
                span = scale_span(name, bits[name].shape[-1], k, block, min(depth, block))
                bits[name] = np.repeat(bits[name], span, axis=-1)[..., :k]
        start = np.zeros((), self.c.format.bits_dtype) if c is None else bits_of(c, self.c.format, "c")
        batch = common_batch({name: x.shape[:-1] for name, x in bits.items()} | {"c": start.shape})
        count = math.prod(batch)
        row, column = (count, 1, k), (count, k, 1)
        shapes_of = {"a": row, "a_scale": row, "b": column, "b_scale": column}
        lines: dict[str, Any] = {
            name: np.broadcast_to(x, (*batch, k)).reshape(shapes_of[name]) for name, x in bits.items()
        }
        self.warn_if_assumed(self.evidence.arithmetic)
        d = chain(self.arithmetic, Factors(**lines), np.broadcast_to(start, batch).reshape(count, 1, 1))
        return d.reshape(batch).view(self.d.format.dtype)

    @cached_property
    def is_modified(self) -> bool:
        """Whether a modifier moves or negates operands, which has a meaning only for one whole instruction."""
        return any(operand.is_modified for operand in self.operands.values())

    def require_unmodified(self, what: str) -> None:
        if self.is_modified:
            raise Error(
                f"{listing(self.modifiers, 'and')} on {self.name} acts on the registers of one instruction, "
                f"so it has no meaning in {what}. Use op.mma or op.execute, or look the instruction up without it."
            )

    def warn_if_assumed(self, *parts: Evidence) -> None:
        for part in parts:
            if part == "assumed":
                warnings.warn(f"{self.target} {self.name} is only assumed: {part.source}", AssumedWarning, stacklevel=3)

    def present(self, **given: Any) -> dict[str, Any]:
        """Those of these operands that the instruction has, refusing any that is missing or extra."""
        found = {name: value for name, value in given.items() if value is not None}
        if found.keys() == given.keys() & self.operands.keys():
            return found
        if missing := (given.keys() & self.operands.keys()) - found.keys():
            name = min(missing)
            raise Error(f"{self.name} needs {name}, a {self.operands[name].format} operand, but none was given.")
        extra = listing(sorted(found.keys() - self.operands.keys()))
        raise Error(f"{self.name} has no {extra} operand. Look one up with sparse=True or scales=..., or leave it out.")

    def tiles(self, arrays: Tiles, core: str) -> tuple[tuple[int, ...], Tiles]:
        """The common batch shape, and each array as [tiles, flat]. `core` is "shape" or "packed_shape"."""
        cores = {name: getattr(self.operands[name], core) for name in arrays}
        batches = {name: array.shape[: -len(cores[name])] for name, array in arrays.items()}
        batch = common_batch(batches)
        count, flat = math.prod(batch), {}
        for name, array in arrays.items():
            whole = array if batches[name] == batch else np.broadcast_to(array, batch + cores[name])
            flat[name] = whole.reshape(count, math.prod(cores[name]))
        return batch, flat

    def register_tiles(self, **registers: Any) -> tuple[tuple[int, ...], Tiles]:
        """`tiles` for registers as `execute` takes them, by their operands' names. None stands for an absent one."""
        words = {name: self.operands[name].words(given) for name, given in self.present(**registers).items()}
        return self.tiles(words, "packed_shape")

    def _batched(self, work: Callable[[Tiles], np.ndarray], arrays: Tiles, core: str) -> np.ndarray:
        batch, tiles = self.tiles(arrays, core)
        count, shape = len(tiles["c"]), batch + getattr(self.d, core)
        step = max(1, CHUNK // (self.d.size * self.stored_k))
        if count <= step:
            return work(tiles).reshape(shape)
        d = np.empty((count, math.prod(shape[len(batch) :])), tiles["c"].dtype)
        pieces = [slice(start, start + step) for start in range(0, count, step)]
        jobs = ((piece, {name: array[piece] for name, array in tiles.items()}) for piece in pieces)
        for piece, result in completed(work, jobs, len(pieces)):
            d[piece] = result
        return d.reshape(shape)

    def _execute(self, words: Tiles) -> np.ndarray:
        count = len(words["c"])
        entry = self.entry(large=count * self.d.size * self.stored_k >= LARGE)
        d = np.empty((count, *self.d.packed_shape), self.d.word)
        if entry is None or not entry.run(count, words, d):
            return self._execute_in_steps(words)  # which raises the reason, if the entry found the result undefined
        return d.reshape(count, math.prod(self.d.packed_shape))

    def _execute_in_steps(self, words: Tiles) -> np.ndarray:
        matrices = {name: self.operands[name].unpack_bits(x) for name, x in words.items()}
        d = self.d.pack_bits(self._multiply(matrices))
        if self.keeps_unused:
            written = self.d.pack_bits(np.full((1, self.d.size), (1 << self.d.format.bits) - 1))
            d |= words["c"] & ~written
        return d

    def _as_read(self, name: str, bits: Tiles) -> np.ndarray:
        """An operand after its modifiers, as [tiles * blocks, rows, columns]."""
        operand = self.operands[name]
        return operand.as_read(bits[name]).reshape(-1, *operand.shape[-2:])

    def factors(self, bits: Tiles) -> Factors:
        """What the arithmetic is given, for flattened matrices [tiles, size]. Blocks join the batch."""
        seen = {name: self._as_read(name, bits) for name in self.operands if name not in ("c", "d")}
        if self.sparsity:
            self.sparsity.require_legal(seen["index"])
        if self.scale_block:
            count = seen["a_scale"].shape[2]
            seen["a_scale"] = np.repeat(seen["a_scale"], self.stored_k // count, axis=2)
            seen["b_scale"] = np.repeat(seen["b_scale"], self.k // count, axis=1)
        return Factors(**seen, sparsity=self.sparsity)

    def _multiply(self, bits: Tiles) -> np.ndarray:
        return chain(self.arithmetic, self.factors(bits), self._as_read("c", bits)).reshape(-1, self.d.size)


def defined_bits(bits: np.ndarray, format: Format, unknown: frozenset[str]) -> np.ndarray:
    """The mask of established bits for results, given what an `Evidence` leaves open."""
    mask = np.full(bits.shape, (1 << format.bits) - 1, bits.dtype)
    if format.is_float and unknown:
        magnitude = bits & (format.sign_bit - 1)
        if NAN_BITS in unknown and format.specials == "ieee":
            mask[magnitude > format.exponent_mask] = format.exponent_mask | format.quiet_bit
        elif NAN_BITS in unknown and format.specials == "top_nan":
            mask[magnitude > format.largest_bits] = format.sign_bit - 1
        if ZERO_SIGN in unknown:
            mask[magnitude == 0] = format.sign_bit - 1
        elif NEGATIVE_ZERO in unknown:
            mask[bits == format.sign_bit] = format.sign_bit - 1
    return mask
