"""What lanewise operations need beyond the vector vocabulary. Every function is defined for all its inputs."""

from collections.abc import Sequence

from llvmlite import ir
from numba.core import cgutils

from emu.compiled.vector import Vector, where

_INDEX = ir.IntType(32)


def instruction(name: str, left: Vector, right: Vector | int) -> Vector:
    """One of LLVM's binary instructions, by its name in llvmlite."""
    return Vector(left.emitter, getattr(left.emitter.builder, name)(left.value, left.like(right).value), left.kind)


def below(a: Vector, b: Vector | int, signed: bool = False) -> Vector:
    if signed:
        return a < b
    return Vector(a.emitter, a.emitter.builder.icmp_unsigned("<", a.value, a.like(b).value), "bool")


def shifted_left(x: Vector, count: Vector) -> Vector:
    """LLVM leaves a shift by 64 or more undefined. Here everything is shifted out."""
    return where(below(count, 64), x << (count & 63), 0)


def shifted_right(x: Vector, count: Vector | int, signed: bool = False) -> Vector:
    count = x.like(count)
    if signed:
        return x >> where(below(count, 64), count, 63)
    return where(below(count, 64), instruction("lshr", x, count & 63), 0)


def low_mask(count: Vector) -> Vector:
    return ~shifted_left(count.like(-1), count)


def sign_extended(x: Vector, bits: Vector) -> Vector:
    """`bits` is from 1 to 64."""
    spare = (64 - bits) & 63
    return x << spare >> spare


def count_leading_zeros(x: Vector) -> Vector:
    """Of 64 bits, and 64 for zero."""
    builder, flag = x.emitter.builder, ir.IntType(1)
    shape = ir.FunctionType(x.value.type, [x.value.type, flag])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.ctlz.v{x.emitter.lanes}i64")
    return Vector(x.emitter, builder.call(function, [x.value, flag(0)]), "i64")


def looked_up(name: str, table: Sequence[int], index: Vector) -> Vector:
    """table[index], or table[0] past either end. `name` stands for the table, so that there is one copy of it."""
    builder, word = index.emitter.builder, ir.IntType(64)
    if name not in builder.module.globals:
        cgutils.global_constant(builder.module, name, ir.Constant(ir.ArrayType(word, len(table)), list(table)))
    index = where(below(index, len(table)), index, 0)
    found = index.value
    for lane in map(_INDEX, range(index.emitter.lanes)):
        entry = builder.gep(builder.module.globals[name], [word(0), builder.extract_element(index.value, lane)])
        found = builder.insert_element(found, builder.load(entry), lane)
    return Vector(index.emitter, found, "i64")
