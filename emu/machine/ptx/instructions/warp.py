"""Values that cross the lanes of a warp."""

from collections.abc import Callable
from typing import Any

from emu.machine.bytecode import codes
from emu.machine.bytecode.codes import LANE, ZERO
from emu.machine.ptx.context import ALL_LANES, PtxContext
from emu.machine.ptx.form import Opcode, lowers
from emu.machine.ptx.instructions.floats import NANS, arithmetic, magnitude
from emu.machine.ptx.instructions.memory import updated
from emu.machine.ptx.syntax import TYPE_BITS


def _members(c: PtxContext, form: Opcode, operand: Any) -> int:
    """Wait for the lanes of the mask, and return those of them that have not ended."""
    form.required(("sync",))
    c.converge(operand)
    return c.compute("and", _active(c), c.read(operand, "b32"))


def _active(c: PtxContext) -> int:
    return c.code.across_lanes(codes.BALLOT, c.constant(1))


@lowers("activemask")
def active_mask(c: PtxContext, form: Opcode) -> None:
    form.required(("b32",))
    active = _active(c)
    is_split = c.compute("unequal", active, c.constant(ALL_LANES))
    c.code.caveat_where(is_split, "activemask is read while the warp is split, and a GPU may run other lanes together.")
    c.write(form.operands(1)[0], active)


@lowers("shfl")
def shuffle(c: PtxContext, form: Opcode) -> None:
    mode, type = form.required(("up", "down", "bfly", "idx")), form.required(("b32",))
    results, a, b, bounds, members = form.operands(5)
    form.required(("sync",))
    c.converge(members)
    if isinstance(b, int) and isinstance(bounds, int):
        origins = [_origin(_on_numbers, mode, lane, b & 31, bounds >> 8 & 31, bounds & 31) for lane in range(32)]
        origin, is_valid = (c.code.per_lane(column) for column in zip(*origins, strict=True))
    else:
        fields = ((b, 0), (bounds, 8), (bounds, 0))
        origin, is_valid = _origin(c.compute, mode, LANE, *(c.field(c.read(x, type), at, 5) for x, at in fields))
    c.write_all(c.both(results), (c.code.across_lanes(codes.PERMUTE, c.read(a, type), origin), is_valid))


def _origin(compute: Callable[..., int], mode: str, lane: int, step: int, segment: int, last: int) -> tuple[int, int]:
    """(the lane to read, whether it lies in the segment). In bytecode, or on numbers if all are known."""

    def within_segment(index: int) -> int:
        return compute("xor", index, compute("and", compute("xor", index, lane), segment))

    limit = within_segment(last)
    origin = (
        within_segment(step)
        if mode == "idx"
        else compute({"up": "subtract", "down": "add"}.get(mode, "xor"), lane, step)
    )
    is_valid = compute("at_most.signed", *((limit, origin) if mode == "up" else (origin, limit)))
    return compute("select", is_valid, origin, lane), is_valid


def _on_numbers(name: str, a: int, b: int, otherwise: int = 0) -> int:
    results = {"and": a & b, "xor": a ^ b, "add": a + b, "subtract": a - b, "at_most.signed": int(a <= b)}
    return (b if a else otherwise) if name == "select" else results[name]


@lowers("vote")
def vote(c: PtxContext, form: Opcode) -> None:
    mode, (d, a, members) = form.required(("all", "any", "uni", "ballot")), form.operands(3)
    form.required(("b32",) if mode == "ballot" else ("pred",))
    voters = _members(c, form, members)
    votes = c.compute("and", c.code.across_lanes(codes.BALLOT, c.read(a, "pred")), voters)
    if mode == "ballot":
        c.write(d, votes)
    elif mode == "uni":
        c.write(d, c.compute("or", c.compute("equal", votes, voters), c.compute("equal", votes, ZERO)))
    else:
        c.write(d, c.compute("equal", votes, voters) if mode == "all" else c.compute("unequal", votes, ZERO))


def _folded(c: PtxContext, value: int, members: int, start: int, step: Callable[[int, int, int], int]) -> int:
    """Over the members, in rising order: `step(so far, a member's value, its bit in a mask)`."""
    total, theirs, lane = c.code.variable(), c.code.temporary(), c.code.temporary()
    c.compute("move", start, into=total)
    with c.code.body() as body:
        bit = c.compute("shift_left", c.constant(1), lane)
        c.compute("select", c.compute("and", bit, members), step(total, theirs, bit), total, into=total)
    c.code.emit(codes.FOR_EACH_LANE, (theirs, lane), (value,), body=body)
    return total


@lowers("match", since=70)
def match_values(c: PtxContext, form: Opcode) -> None:
    mode, type, (results, a, mask) = form.required(("any", "all")), form.required(("b32", "b64")), form.operands(3)
    members, value = _members(c, form, mask), c.read(a, type)

    def step(found: int, theirs: int, bit: int) -> int:
        is_same = c.compute("equal", theirs, value, bits=TYPE_BITS[type])
        return c.compute("select", is_same, c.compute("or", found, bit), found)

    same = _folded(c, value, members, ZERO, step)
    all_agree = c.compute("equal", same, members)
    c.write_all(c.both(results), (same if mode == "any" else c.compute("select", all_agree, same, ZERO), all_agree))


@lowers("redux", since=80)
def reduce(c: PtxContext, form: Opcode) -> None:
    operation, type = (
        form.required(("add", "min", "max", "and", "or", "xor")),
        form.required(("s32", "u32", "b32", "f32")),
    )
    d, a, mask = form.operands(3)
    members, value = _members(c, form, mask), c.read(a, type)
    if type != "f32":
        start = ZERO if operation in ("add", "xor") else value
        c.write(d, _folded(c, value, members, start, lambda total, x, bit: updated(c, operation, type, total, x)))
        return
    if operation not in ("min", "max"):
        raise form.unsupported()
    name = f"{operation}imum" + ("_or_nan" if form.has("NaN") else "")
    value = magnitude(c, type, value) if form.has("abs") else value
    start = c.compute("canonical.f32", value, bits=0, nan=NANS[type])
    c.write(d, _folded(c, value, members, start, lambda total, x, bit: arithmetic(c, name, type, total, x)))


@lowers("elect", since=90)
def elect(c: PtxContext, form: Opcode) -> None:
    results, mask = form.operands(2)
    members = _members(c, form, mask)
    leader = c.compute("leading_zeros", c.compute("reverse_bits", members, bits=32), bits=32)
    c.write_all(c.both(results), (leader, c.compute("equal", leader, LANE)))
