"""Registers and masks of lanes, and the steps that move values between lanes."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from emu.compiled.compiler import call, inlined, subroutine
from emu.compiled.pointers import Record, int32s, int64s

_WORD = ir.IntType(64)
_HALF = 32  # lanes in the narrowest wave
_WIDE, _NARROW = ir.VectorType(_WORD, _HALF), ir.VectorType(ir.IntType(32), _HALF)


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
        loaded = builder.load(builder.inttoptr(values[0], _WIDE.as_pointer()), align=8)
        return builder.zext(builder.bitcast(builder.icmp_unsigned("!=", loaded, _WIDE(None)), ir.IntType(_HALF)), _WORD)

    return numba.int64(numba.int64), generate


@inlined
def nonzero_lanes(m: Record, row: int) -> int:
    """The mask of lanes in which the register at this address is not zero."""
    low = _nonzero_half(row)
    return low if m.lanes == _HALF else low | _nonzero_half(row + 8 * _HALF) << _HALF


@intrinsic
def _narrow_half(typing_context: Any, words: Any, row: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        wide = builder.load(builder.inttoptr(values[1], _WIDE.as_pointer()), align=8)
        builder.store(builder.trunc(wide, _NARROW), builder.inttoptr(values[0], _NARROW.as_pointer()), align=4)

    return numba.void(numba.int64, numba.int64), generate


@intrinsic
def _widen_half(typing_context: Any, row: Any, words: Any, mask: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        place = builder.inttoptr(values[0], _WIDE.as_pointer())
        wide = builder.zext(builder.load(builder.inttoptr(values[1], _NARROW.as_pointer()), align=4), _WIDE)
        is_active = builder.bitcast(builder.trunc(values[2], ir.IntType(_HALF)), ir.VectorType(ir.IntType(1), _HALF))
        builder.store(builder.select(is_active, wide, builder.load(place, align=8)), place, align=8)

    return numba.void(numba.int64, numba.int64, numba.int64), generate


@inlined
def words_from_row(words: int, row: int, lanes: int) -> None:
    """The low 32 bits of each lane of a register."""
    _narrow_half(words, row)
    if lanes > _HALF:
        _narrow_half(words + 4 * _HALF, row + 8 * _HALF)


@inlined
def row_from_words(row: int, words: int, lanes: int, mask: int) -> None:
    _widen_half(row, words, mask)
    if lanes > _HALF:
        _widen_half(row + 8 * _HALF, words + 4 * _HALF, mask >> _HALF)


@inlined
def is_whole(m: Record, mask: int) -> bool:
    return count_lanes(mask) == m.lanes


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
    lanes = m.lanes
    for lane in range(lanes):
        taken[lane] = values[origins[lane] & (lanes - 1)]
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
