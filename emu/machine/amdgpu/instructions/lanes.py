"""Values that cross lanes. Each pattern is a function from a lane to the one that it takes from, or None."""

from collections.abc import Callable
from functools import cache

import numpy as np

from emu.compiled.transfers import Transfer
from emu.machine.amdgpu.context import IrContext
from emu.machine.amdgpu.instructions import floats, integers
from emu.machine.amdgpu.memory.accesses import loaded, place_of
from emu.machine.amdgpu.registry import lowers, stem_of
from emu.machine.amdgpu.text import types
from emu.machine.amdgpu.text.syntax import IrInstruction, Typed
from emu.machine.amdgpu.values import Value, cut
from emu.machine.bytecode import codes
from emu.machine.bytecode.codes import LANE, ZERO

ROW, HALF = 16, 32
NO_LANE = 64  # whose bit no mask has
Pattern = Callable[[int], int | None]
TRANSPOSED_BITS = {f"llvm.amdgcn.ds.read.tr{bits}.b64": bits for bits in (4, 8, 16)}
IDLE_SOURCE = "A lane reads a register of one that is not active, which holds whatever the back end left there."
FIRST_INTEGER_PREDICATE = 32  # in LLVM's numbering, which goes on in this order
INTEGER_PREDICATES = ("eq", "ne", "ugt", "uge", "ult", "ule", "sgt", "sge", "slt", "sle")


def _active(c: IrContext) -> int:
    if _active not in c.in_this_block:
        c.in_this_block[_active] = c.code.across_lanes(codes.BALLOT, c.constant(1))
    return c.in_this_block[_active]


def _is_active(c: IrContext, lane: int) -> int:
    return c.compute("unpack", _active(c), lane, bits=1)


def _sources(c: IrContext, pattern: Pattern) -> int:
    return c.code.per_lane([NO_LANE if (source := pattern(lane)) is None else source for lane in range(c.lanes)])


def _taken(c: IrContext, value: Typed, source: int, otherwise: list[int] | None = None) -> list[int]:
    """Each register of a value, from the source lane. Where that is not active, `otherwise`, or with none, zero."""
    is_there, registers = _is_active(c, source), c.in_registers(value)
    if value.type is not c.op.type:
        raise c.op.malformed(f"takes a value of type {c.op.type}")
    return [
        c.compute("select", is_there, c.code.across_lanes(codes.PERMUTE, each, source), kept)
        for each, kept in zip(registers, otherwise or [ZERO] * len(registers), strict=True)
    ]


def _read_whether_active_or_not(c: IrContext, value: Typed, source: int) -> list[int]:
    c.doubt(c.compute("equal", _is_active(c, source), ZERO), IDLE_SOURCE)
    return [c.code.across_lanes(codes.PERMUTE, each, source) for each in c.in_registers(value)]


def _old(c: IrContext, old: Typed) -> list[int]:
    if old.type is not c.op.type:
        raise c.op.malformed(f"takes a value of type {c.op.type}")
    return c.in_registers(old)


def _lane_number(c: IrContext, register: int, start: int = 0) -> int:
    return c.field(register, start, c.lanes.bit_length() - 1)


@lowers("llvm.amdgcn.readfirstlane")
def read_first_lane(c: IrContext, op: IrInstruction, value: Typed) -> Value:
    if read_first_lane not in c.in_this_block:
        c.in_this_block[read_first_lane] = c.compute("leading_zeros", c.compute("reverse_bits", _active(c)))
    first = c.in_this_block[read_first_lane]
    registers = [x if x in c.literals else c.code.across_lanes(codes.PERMUTE, x, first) for x in c.in_registers(value)]
    return c.held(value.type, registers)


@lowers("llvm.amdgcn.readlane")
def read_lane(c: IrContext, op: IrInstruction, value: Typed, lane: Typed) -> Value:
    return c.held(value.type, _read_whether_active_or_not(c, value, _lane_number(c, c.read(lane))))


@lowers("llvm.amdgcn.writelane")
def write_lane(c: IrContext, op: IrInstruction, value: Typed, lane: Typed, old: Typed) -> Value:
    is_mine = c.compute("equal", LANE, _lane_number(c, c.read(lane)))
    pairs = zip(_old(c, value), _old(c, old), strict=True)
    return c.held(op.type, [c.compute("select", is_mine, new, kept) for new, kept in pairs])


def _mask(c: IrContext, condition: int) -> Value:
    return c.result(c.field(c.code.across_lanes(codes.BALLOT, condition), 0, c.narrow(c.op.type)))


@lowers("llvm.amdgcn.ballot")
def ballot(c: IrContext, op: IrInstruction, condition: Typed) -> Value:
    return _mask(c, c.read(condition))


@lowers("llvm.amdgcn.icmp")
def ballot_of_integers(c: IrContext, op: IrInstruction, a: Typed, b: Typed, predicate: Typed) -> Value:
    numbers = range(FIRST_INTEGER_PREDICATE, FIRST_INTEGER_PREDICATE + len(INTEGER_PREDICATES))
    name = INTEGER_PREDICATES[numbers.index(c.number(predicate, numbers))]
    x, y = (c.scalar(c.read(each), a.type.bits) for each in (a, b))
    return _mask(c, c.register(integers.compared(c, name, x, y)))


@lowers("llvm.amdgcn.fcmp")
def ballot_of_floats(c: IrContext, op: IrInstruction, a: Typed, b: Typed, predicate: Typed) -> Value:
    if not a.type.format:
        raise op.malformed(f"takes floats, not {a.type}")
    return _mask(c, floats.compared(c, a.type.format, c.read(a), c.read(b), c.number(predicate, range(16))))


@lowers("llvm.amdgcn.inverse.ballot")
def own_bit(c: IrContext, op: IrInstruction, mask: Typed) -> Value:
    return c.result(c.compute("unpack", c.read(mask), LANE, bits=1))


@lowers("llvm.amdgcn.mbcnt.lo", "llvm.amdgcn.mbcnt.hi")
def count_below(c: IrContext, op: IrInstruction, mask: Typed, start: Typed) -> Value:
    shift = HALF if stem_of(op).endswith("hi") else 0
    below = c.code.per_lane([((1 << lane) - 1) >> shift & 0xFFFFFFFF for lane in range(c.lanes)])
    return c.result(
        c.compute("add", c.compute("count_ones", c.compute("and", c.read(mask), below)), c.read(start), bits=32)
    )


def _addressed_lane(c: IrContext, address: Typed) -> int:
    """RDNA3 crosses only within 32 lanes, even in a wave of 64."""
    lane = _lane_number(c, c.read(address), 2)
    if c.target.name == "gfx1100" and c.lanes > HALF:
        return c.compute("insert_field", lane, LANE, ZERO, c.constant(5))
    return lane


@lowers("llvm.amdgcn.ds.bpermute")
def pull(c: IrContext, op: IrInstruction, address: Typed, value: Typed) -> Value:
    return c.held(op.type, _taken(c, value, _addressed_lane(c, address)))


@lowers("llvm.amdgcn.ds.permute")
def push(c: IrContext, op: IrInstruction, address: Typed, value: Typed) -> Value:
    """The highest of several senders wins, and a lane with none gets zero."""
    parcel = c.compute("pack", c.read(value), _addressed_lane(c, address), bits=32)
    result, sent, sender = c.compute("move", ZERO), c.code.temporary(), c.code.temporary()
    with c.code.body() as body:
        is_mine = c.compute("equal", c.field(sent, 32, 32), LANE)
        c.compute("select", is_mine, c.field(sent, 0, 32), result, into=result)
    c.code.emit(codes.FOR_EACH_LANE, (sent, sender), (parcel,), body=body)
    return c.result(result)


def _in_quads(control: int) -> Pattern:
    return lambda lane: lane & ~3 | control >> 2 * (lane & 3) & 3


def _swizzle(control: int) -> Pattern | None:
    low, middle, high = (control >> start & 31 for start in (0, 5, 10))
    if control < 0x8000:
        return lambda lane: lane & HALF | ((lane & low) | middle) ^ high
    if control < 0xC000:
        return _in_quads(control)
    if control < 0xE000:  # a rotation, which leaves the bits of `low` alone. Bit 10 turns it round
        distance = -middle if high & 1 else middle
        return lambda lane: lane & (HALF | low) | (lane + distance) & 31 & ~low
    return None


@lowers("llvm.amdgcn.ds.swizzle")
def swizzle(c: IrContext, op: IrInstruction, value: Typed, control: Typed) -> Value:
    pattern = _swizzle(c.number(control))
    if pattern is None:
        raise op.unsupported(" in its FFT mode.")
    return c.held(op.type, _taken(c, value, _sources(c, pattern)))


def _dpp(control: int, lanes: int) -> Pattern | None:
    n = control % ROW
    by_rows: dict[int, Pattern] = {
        0x100: lambda lane: lane + n if lane % ROW + n < ROW else None,
        0x110: lambda lane: lane - n if lane % ROW >= n else None,
        0x120: lambda lane: lane - lane % ROW + (lane - n) % ROW,
        0x150: lambda lane: lane - lane % ROW + n,
        0x160: lambda lane: lane ^ n,
    }
    others: dict[int, Pattern] = {
        0x130: lambda lane: lane + 1 if lane + 1 < lanes else None,
        0x134: lambda lane: (lane + 1) % lanes,
        0x138: lambda lane: lane - 1 if lane else None,
        0x13C: lambda lane: (lane - 1) % lanes,
        0x140: lambda lane: lane ^ 15,
        0x141: lambda lane: lane ^ 7,
        0x142: lambda lane: lane - lane % ROW - 1 if lane >= ROW else None,
        0x143: lambda lane: HALF - 1 if lane >= HALF else None,
    }
    return _in_quads(control) if control < 0x100 else others.get(control) or by_rows.get(control - n)


@lowers("llvm.amdgcn.update.dpp")
def update_dpp(
    c: IrContext, op: IrInstruction, old: Typed, value: Typed, control: Typed, rows: Typed, banks: Typed, bound: Typed
) -> Value:
    pattern, kept = _dpp(c.number(control), c.lanes), _old(c, old)
    if pattern is None:
        raise op.unsupported(f" with the control {c.number(control):#x}.")
    results = _taken(c, value, _sources(c, pattern), None if c.number(bound) else kept)
    row_mask, bank_mask = c.number(rows), c.number(banks)
    enabled = [row_mask >> lane // ROW & bank_mask >> lane % ROW // 4 & 1 for lane in range(c.lanes)]
    if not all(enabled):
        results = [c.compute("select", c.code.per_lane(enabled), *pair) for pair in zip(results, kept, strict=True)]
    return c.held(op.type, results)


@lowers("llvm.amdgcn.mov.dpp")
def move_dpp(
    c: IrContext, op: IrInstruction, value: Typed, control: Typed, rows: Typed, banks: Typed, bound: Typed
) -> Value:
    return update_dpp(c, op, Typed(value.type, None), value, control, rows, banks, bound)


@lowers("llvm.amdgcn.mov.dpp8")
def move_in_eights(c: IrContext, op: IrInstruction, value: Typed, selectors: Typed) -> Value:
    fields = c.number(selectors)
    return c.held(op.type, _taken(c, value, _sources(c, lambda lane: lane & ~7 | fields >> 3 * (lane & 7) & 7)))


@lowers("llvm.amdgcn.permlane16", "llvm.amdgcn.permlanex16")
def permute_in_rows(
    c: IrContext,
    op: IrInstruction,
    old: Typed,
    value: Typed,
    low: Typed,
    high: Typed,
    fetches_idle: Typed,
    bound: Typed,
) -> Value:
    crossing = ROW if stem_of(op).endswith("x16") else 0
    selectors = c.compute("pack", c.read(low), c.read(high), bits=32)
    within = c.compute("unpack", selectors, c.code.per_lane([4 * (lane % ROW) for lane in range(c.lanes)]), bits=4)
    source = c.compute("or", _sources(c, lambda lane: lane - lane % ROW ^ crossing), within)
    if c.number(fetches_idle):
        return c.held(value.type, _read_whether_active_or_not(c, value, source))
    return c.held(op.type, _taken(c, value, source, None if c.number(bound) else _old(c, old)))


@lowers("llvm.amdgcn.permlane64")
def swap_halves(c: IrContext, op: IrInstruction, value: Typed) -> Value:
    return c.held(value.type, _read_whether_active_or_not(c, value, _sources(c, lambda lane: (lane ^ HALF) % c.lanes)))


@lowers("llvm.amdgcn.permlane16.swap", "llvm.amdgcn.permlane32.swap")
def trade(c: IrContext, op: IrInstruction, a: Typed, b: Typed, fetches_idle: Typed, bound: Typed) -> Value:
    """a's upper half, or its odd rows, trade places with b's lower half, or its even rows."""
    distance = ROW if "16" in stem_of(op) else HALF
    is_upper, x, y = c.code.per_lane([lane & distance for lane in range(c.lanes)]), c.read(a), c.read(b)
    partner = _sources(c, lambda lane: lane ^ distance)
    c.doubt(c.compute("equal", _is_active(c, partner), ZERO), IDLE_SOURCE)
    received = c.code.across_lanes(codes.PERMUTE, c.compute("select", is_upper, x, y), partner)
    results = c.compute("select", is_upper, received, x), c.compute("select", is_upper, y, received)
    return c.from_registers(results, (a.type.bits, b.type.bits))


@cache
def _transposition(bits: int, lanes: int) -> Transfer:
    """Within a row of lanes, join the 8 bytes of each as e[]. Element j of lane i is then e[16 * j + i].

    A transfer writes whole bytes, so with 4 bits the odd elements go to two more registers, to be merged afterwards.
    """
    count = 64 // bits
    lane, element = np.indices((lanes, count))
    origin, place = np.divmod(ROW * element + lane % ROW, count)

    def offset(lane: np.ndarray, bit: np.ndarray) -> np.ndarray:
        return np.asarray((bit // 32 * lanes + lane) * 32 + bit % 32)

    to = element * bits if bits >= 8 else element // 2 * 8 + element % 2 * 64
    return Transfer(
        offset(lane - lane % ROW + origin, place * bits), offset(lane, to), bits=bits, size=max(1, bits // 8)
    )


@lowers(*TRANSPOSED_BITS)
def read_transposed(c: IrContext, op: IrInstruction, pointer: Typed) -> Value:
    bits = TRANSPOSED_BITS[stem_of(op)]
    words = c.registers(loaded(c, types.vector(types.I32, 2), place_of(c, pointer)), (32, 32))
    results = [c.code.temporary() for _ in range(2 if bits >= 8 else 4)]
    require_whole_wave(c)
    c.code.rearrange(_transposition(bits, c.lanes), words, results)
    if bits < 8:
        results = [c.compute("multiply_add", results[at + 2], c.constant(1 << bits), results[at]) for at in range(2)]
    return cut(c.from_registers(results, (32, 32)), op.type.widths)


def require_whole_wave(c: IrContext) -> None:
    """Nothing waits for absent lanes, but it is a warning if there are any."""
    if require_whole_wave not in c.in_this_block:
        c.in_this_block[require_whole_wave] = ZERO
        c.code.emit(codes.CONVERGE, reads=(ZERO,), flags=codes.WHOLE_WAVE)
