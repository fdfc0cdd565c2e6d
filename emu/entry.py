"""The one compiled way to run an instruction: registers in, registers out, callable from any kernel by address.

    entry = op.entry()
    call(entry.routine, (entry.plan, scratch, a, b, c, d, index, a_scale, b_scale))     # in a kernel

Each operand is the address of its words as `execute` takes them, or 0 if the instruction lacks it, and `scratch` that
of `entry.scratch_bytes` bytes. D may be C. The call gives 0, or `UNDEFINED` if the operands have no defined result.

Lane maps and modifiers are all worked into tables here, so the compiled code knows nothing of them. It moves each
operand into a matrix, runs the arithmetic's sweep on each block, and moves the result out.
"""

from collections.abc import Collection, Mapping

import numba
import numpy as np

from emu.arithmetic import Family
from emu.arithmetic.loops.sweep import BYTES, CACHE_LINE, as_bytes, prepare, sweep
from emu.compiled.compiler import addressed, call, inlined, kernel
from emu.compiled.pointers import Record, accessor, address_of, copy_bytes, fill_bytes, new, read, record, write
from emu.compiled.transfers import Transfer, transfer
from emu.integers import round_up
from emu.operand import Operand
from emu.sparsity import Sparsity

UNDEFINED = 1  # copies of an element disagree, or sparse indices do not rise
INPUTS = ("a", "b", "c", "index", "a_scale", "b_scale")


@record
class InputPlan:
    gather: int  # the address of a TransferPlan, from the operand's words into its matrix
    matrix: int  # its place in scratch memory
    copies: int  # a TransferPlan from the slots that repeat others, or 0 if none does
    originals: int  # the same from the slots that they repeat
    copied_bytes: int
    meanings: int  # the address of a table from each byte gathered to the index that it stands for, or 0


@record
class EntryPlan:
    sweep: int
    sweep_plan: int
    blocks: int
    inputs: int  # an InputPlan for each of INPUTS
    scatter: int  # a TransferPlan from C's matrix, where the result is left, into D's words
    d_bytes: int
    clears_d: int  # the scatter leaves gaps, which are zero
    keeps_c: int  # or which keep C's bits
    index_count: int
    kept: int
    group: int
    spare: int  # the place of the scratch memory that follows the matrices


input_at, entry_at = accessor(InputPlan), accessor(EntryPlan)


class Entry:
    """Operands in `by_register` are stored [register, lane], not [lane, register]. `large` is as for a sweep."""

    def __init__(
        self,
        unit: Family,
        operands: Mapping[str, Operand],
        *,
        sparsity: Sparsity | None = None,
        keeps_unused: bool = False,
        by_register: Collection[str] = (),
        large: bool = False,
    ) -> None:
        a, b, d = operands["a"], operands["b"], operands["d"]
        blocks, m, stored_k = a.storage.shape
        self._by_register = by_register
        self._sweep = prepare(unit, m, d.shape[-1], stored_k, sparsity, large)
        self._transfers: list[Transfer] = []  # the plans hold only their addresses
        self._meanings = operands["index"].meanings if sparsity else None
        self._inputs = new(InputPlan, len(INPUTS))
        used = 0
        for plan, name in zip(self._inputs, INPUTS, strict=True):
            if name in operands:
                sources = _beside_elements(name, operands[name].sources, stored_k, b.shape[-2])
                plan["matrix"] = used
                used += round_up(self._plan_input(plan, name, operands[name], sources), CACHE_LINE)
        has_gaps = not d.storage.used.all() or d.width != 8 * d.format.dtype.itemsize
        kept, group = sparsity or (0, 0)
        self._plan = new(
            EntryPlan,
            sweep=sweep(),
            sweep_plan=self._sweep.plan.ctypes.data,
            blocks=blocks,
            inputs=self._inputs.ctypes.data,
            scatter=self._scatter(d),
            d_bytes=d.storage.lanes * d.storage.slots * d.width // 8,
            clears_d=has_gaps and not keeps_unused,
            keeps_c=has_gaps and keeps_unused,
            index_count=a.size if sparsity else 0,
            kept=kept,
            group=group,
            spare=used,
        )
        self.routine: int = run_instruction()
        self.plan: int = self._plan.ctypes.data
        spare = max(self._sweep.scratch_bytes, 2 * int(self._inputs["copied_bytes"].max()))
        self.scratch_bytes = used + spare

    def run(self, count: int, words: Mapping[str, np.ndarray], d: np.ndarray) -> bool:
        """Run `count` tiles into the contiguous `d`. Return whether every result is defined."""
        arrays = map(as_bytes, (*map(words.get, INPUTS), d))
        return not _run_tiles(self.routine, self.plan, as_bytes(np.empty(self.scratch_bytes, np.uint8)), count, *arrays)

    def _offsets(self, name: str, operand: Operand, lane: np.ndarray, slot: np.ndarray) -> np.ndarray:
        """Where slots start, in bits."""
        if name not in self._by_register:
            return (lane * operand.storage.slots + slot) * operand.width
        register, within = np.divmod(slot * operand.width, operand.word_bits)
        return np.asarray((register * operand.storage.lanes + lane) * operand.word_bits + within)

    def _accumulator_offsets(
        self, operand: Operand, block: np.ndarray, row: np.ndarray, column: np.ndarray
    ) -> np.ndarray:
        return ((block * operand.shape[-2] + row) * self._sweep.padded_n + column) * 8 * self._sweep.word.itemsize

    def _keep(self, moves: Transfer) -> int:
        self._transfers.append(moves)
        return moves.address

    def _plan_input(self, plan: np.void, name: str, operand: Operand, sources: np.ndarray) -> int:
        """Fill in the plan, and return the size of the operand's matrix in bytes."""
        lane, slot = sources[..., 0], sources[..., 1]
        if name == "c":
            size = self._sweep.word.itemsize
            places = self._accumulator_offsets(operand, *np.indices(lane.shape))
            matrix_bytes = lane[..., 0].size * self._sweep.padded_n * size
        else:
            size = operand.format.dtype.itemsize
            places, matrix_bytes = 8 * size * np.arange(lane.size), lane.size * size
        sign = np.uint64(operand.format.sign_bit).astype(np.int64)
        flips = np.array(operand.negated)[slot % 2] * sign
        if name == "index" and self._meanings is not None:
            plan["meanings"] = self._meanings.ctypes.data
            turn = np.indices(lane.shape)[-1] % len(self._meanings)  # among the elements that share a slot
            flips = turn << operand.width  # which makes the byte a place in the table
        gather = Transfer(
            self._offsets(name, operand, lane, slot),
            places,
            bits=min(operand.width, 8 * operand.format.dtype.itemsize),
            size=size,
            shift=operand.format.ignored_bits if operand.right_aligned else 0,
            keep=int(~sign) if operand.absolute else -1,
            flips=flips,
        )
        plan["gather"] = self._keep(gather)
        slot_bytes = max(1, operand.width // 8)
        for field, slots in zip(("copies", "originals"), operand.storage.copies, strict=True):
            if len(slots):
                offsets = self._offsets(name, operand, *np.divmod(slots.astype(np.int64), operand.storage.slots))
                in_a_row = 8 * slot_bytes * np.arange(len(slots))
                plan[field] = self._keep(Transfer(offsets, in_a_row, bits=operand.width, size=slot_bytes))
                plan["copied_bytes"] = slot_bytes * len(slots)
        return matrix_bytes

    def _scatter(self, d: Operand) -> int:
        size = d.format.dtype.itemsize
        scatter = Transfer(
            self._accumulator_offsets(d, *d.storage.table[d.storage.used].T),
            self._offsets("d", d, *np.nonzero(d.storage.used)),
            bits=8 * size,
            size=size,
            shift=-d.format.ignored_bits if d.right_aligned else 0,
        )
        return self._keep(scatter)


def _beside_elements(name: str, sources: np.ndarray, stored_k: int, k: int) -> np.ndarray:
    """A sweep takes a scale for each element, so each is read once for every k of its block."""
    if name == "a_scale":
        return np.repeat(sources, stored_k // sources.shape[2], axis=2)
    if name == "b_scale":
        return np.repeat(sources, k // sources.shape[1], axis=1)
    return sources


@inlined
def _copies_agree(plan: Record, words: int, spare: int) -> bool:
    transfer(plan.copies, spare, words)
    transfer(plan.originals, spare + plan.copied_bytes, words)
    different = 0
    for at in range(plan.copied_bytes):
        different |= read(spare + at, 1) ^ read(spare + plan.copied_bytes + at, 1)
    return different == 0


@inlined
def _look_up(codes: int, count: int, table: int) -> None:
    for at in range(count):
        write(codes + at, 1, read(table + read(codes + at, 1), 1))


@inlined
def _indices_rise(plan: Record, indices: int) -> bool:
    for first in range(0, plan.index_count, plan.kept):
        previous = -1
        for at in range(first, first + plan.kept):
            if not previous < read(indices + at, 1) < plan.group:
                return False
            previous = read(indices + at, 1)
    return True


@addressed
def run_instruction(
    plan_address: int, scratch: int, a: int, b: int, c: int, d: int, index: int, a_scale: int, b_scale: int
) -> int:
    plan = entry_at(plan_address, 0)
    spare = scratch + plan.spare
    given = (a, b, c, index, a_scale, b_scale)
    for at in range(len(given)):
        operand = input_at(plan.inputs, at)
        if operand.gather:
            if operand.copies and not _copies_agree(operand, given[at], spare):
                return UNDEFINED
            transfer(operand.gather, scratch + operand.matrix, given[at])
            if operand.meanings:
                _look_up(scratch + operand.matrix, plan.index_count, operand.meanings)
    a_matrix, b_matrix, total = _matrix(plan, scratch, 0), _matrix(plan, scratch, 1), _matrix(plan, scratch, 2)
    indices, a_scales, b_scales = _matrix(plan, scratch, 3), _matrix(plan, scratch, 4), _matrix(plan, scratch, 5)
    if indices and not _indices_rise(plan, indices):
        return UNDEFINED
    call(plan.sweep, (plan.sweep_plan, spare, plan.blocks, a_matrix, b_matrix, a_scales, b_scales, indices, total))
    if plan.clears_d:
        fill_bytes(d, 0, plan.d_bytes)
    elif plan.keeps_c:
        copy_bytes(d, c, plan.d_bytes)
    transfer(plan.scatter, d, total)
    return 0


@inlined
def _matrix(plan: Record, scratch: int, which: int) -> int:
    """The address of the matrix of INPUTS[which], or 0 if there is none."""
    operand = input_at(plan.inputs, which)
    return scratch + operand.matrix if operand.gather else 0


@inlined
def _tile(words: np.ndarray, tile: int, count: int) -> int:
    return address_of(words) + len(words) // count * tile


@kernel
def _run_tiles(routine, plan, scratch, count, a, b, c, index, a_scale, b_scale, d):  # type: ignore[no-untyped-def]
    for at in range(count):
        tiles = (_tile(a, at, count), _tile(b, at, count), _tile(c, at, count), _tile(d, at, count))
        extras = (_tile(index, at, count), _tile(a_scale, at, count), _tile(b_scale, at, count))
        if call(routine, (plan, address_of(scratch), *tiles, *extras)):
            return UNDEFINED
    return 0


_run_tiles.compile((numba.int64, numba.int64, BYTES, numba.int64, *[BYTES] * 7))
_run_tiles.disable_compile()
