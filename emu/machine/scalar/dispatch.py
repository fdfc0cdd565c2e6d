"""One routine that runs any list of lanewise steps on the active lanes of a wave."""

import hashlib
from collections.abc import Sequence
from functools import cache

from llvmlite import ir

from emu.arithmetic.loops.routines import WORD, loop
from emu.compiled.compiler import routine
from emu.compiled.vector import Emitter, Vector, where
from emu.machine.scalar import conversions, elementary, floats, integers, quadratics  # noqa: F401 - these fill the table
from emu.machine.scalar.table import OPERATIONS, LanewiseOperation, Settings

AT_ONCE = 8  # lanes: one 512-bit vector of registers
# A step is eight int32. Registers are given as byte offsets.
CODE, RESULT, OPERANDS, BITS, NAN, FIELDS = 0, 1, 2, 6, 7, 8
MOST_OPERANDS = BITS - OPERANDS


def operation(name: str) -> LanewiseOperation:
    return OPERATIONS[name]


@cache
def lanewise_routine() -> int:
    """The address of (steps, count, registers, mask, lanes)."""
    tables = hashlib.sha256(quadratics.coefficient_text().encode()).hexdigest()
    return routine(f"lanewise {list(OPERATIONS)} {tables}", _emit)


def _emit(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
    steps, count = arguments[:2]
    with loop(builder, WORD(0), count) as at:
        step = builder.add(steps, builder.mul(at, WORD(4 * FIELDS)))
        done = builder.append_basic_block()
        switch = builder.switch(Emitter(builder, 1).load(step, WORD(CODE), "i32").value, done)
        for each in OPERATIONS.values():
            case = builder.append_basic_block()
            switch.add_case(each.code, case)
            builder.position_at_end(case)
            _emit_step(builder, each, step, *arguments[2:5])
            builder.branch(done)
        builder.position_at_end(done)
    return WORD(0)


def _emit_step(
    builder: ir.IRBuilder, each: LanewiseOperation, step: ir.Value, registers: ir.Value, mask: ir.Value, lanes: ir.Value
) -> None:
    emitter = Emitter(builder, AT_ONCE)

    def row(field: int) -> ir.Value:
        return builder.add(registers, Emitter(builder, 1).load(step, WORD(field), "i32").to("i64").value)

    result, nan = row(RESULT), row(NAN)
    operands = [row(OPERANDS + at) for at in range(len(each.operands))]
    bits = emitter.broadcast(step, WORD(BITS), "i32").to("i64")
    with loop(builder, WORD(0), lanes, AT_ONCE) as lane:
        settings = Settings(bits, lambda: emitter.load(nan, lane, "i64"))
        value = each.apply([emitter.load(operand, lane, "i64") for operand in operands], settings)
        active = builder.trunc(builder.lshr(mask, lane), ir.IntType(AT_ONCE))
        is_active = Vector(emitter, builder.bitcast(active, emitter.type("bool")), "bool")
        emitter.store(where(is_active, value, emitter.load(result, lane, "i64")), result, lane)
