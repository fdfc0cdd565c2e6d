"""Registers and masks of lanes, and the steps that move values between lanes."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from emu.compiled.compiler import call, inlined, subroutine
from emu.compiled.pointers import Record, int32s, int64s

_WORD = ir.IntType(64)
_HALF = 32  # lanes in the narrowest wave


@inlined
def source(wave: Record, step: Record, which: int) -> Any:
    """The row of a register that the step reads."""
    return int64s(wave.registers + int32s(step.reads)[which])


@inlined
def destination(wave: Record, step: Record, which: int) -> Any:
    return int64s(wave.registers + int32s(step.writes)[which])


@intrinsic
def first_lane(typing_context: Any, mask: Any) -> Any:
    return numba.int64(numba.int64), lambda context, builder, signature, values: builder.cttz(
        values[0], ir.IntType(1)(0)
    )


@intrinsic
def count_lanes(typing_context: Any, mask: Any) -> Any:
    return numba.int64(numba.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def _nonzero_half(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        row = ir.VectorType(_WORD, _HALF)
        loaded = builder.load(builder.inttoptr(values[0], row.as_pointer()), align=8)
        return builder.zext(builder.bitcast(builder.icmp_unsigned("!=", loaded, row(None)), ir.IntType(_HALF)), _WORD)

    return numba.int64(numba.int64), generate


@inlined
def nonzero_lanes(m: Record, row: int) -> int:
    """The mask of lanes in which the register at this address is not zero."""
    low = _nonzero_half(row)
    return low if m.lanes == _HALF else low | _nonzero_half(row + 8 * _HALF) << _HALF


@inlined
def set_lanes(m: Record, row: Any, mask: int, value: int) -> None:
    for lane in range(m.lanes):
        if mask >> lane & 1:
            row[lane] = value


@inlined
def run_body(m: Record, wave: Record, step: Record, mask: int) -> None:
    call(m.lanewise, (step.body, step.body_count, wave.registers, mask, m.lanes))


@subroutine
def ballot(m: Record, wave: Record, step: Record, mask: int) -> None:
    voters = nonzero_lanes(m, wave.registers + int32s(step.reads)[0])
    set_lanes(m, destination(wave, step, 0), mask, voters & mask)


@subroutine
def permute(m: Record, wave: Record, step: Record, mask: int) -> None:
    values, origins, taken = source(wave, step, 0), source(wave, step, 1), int64s(m.buffer)
    for lane in range(m.lanes):
        taken[lane] = values[origins[lane] & (m.lanes - 1)]
    result = destination(wave, step, 0)
    for lane in range(m.lanes):
        if mask >> lane & 1:
            result[lane] = taken[lane]


@subroutine
def for_each_lane(m: Record, wave: Record, step: Record, mask: int) -> None:
    for lane in range(m.lanes):
        if mask >> lane & 1:
            set_lanes(m, destination(wave, step, 0), mask, source(wave, step, 0)[lane])
            set_lanes(m, destination(wave, step, 1), mask, lane)
            run_body(m, wave, step, mask)
