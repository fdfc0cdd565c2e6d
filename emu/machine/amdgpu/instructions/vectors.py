"""Instructions that only move or choose bits. Most of them cost no step: see `values`."""

from collections.abc import Callable
from functools import reduce

from emu.machine.amdgpu.context import IrContext
from emu.machine.amdgpu.instructions import floats, integers
from emu.machine.amdgpu.registry import lowers, stem_of
from emu.machine.amdgpu.text.syntax import IrInstruction, Typed
from emu.machine.amdgpu.text.types import REGISTER, split_evenly
from emu.machine.amdgpu.values import Scalar, Value, cut, joined, known, literal, width_of

INTEGER_REDUCTIONS = {
    f"llvm.vector.reduce.{name.removeprefix('llvm.')}": integers.OPERATIONS[name]
    for name in ("add", "mul", "and", "or", "xor", "llvm.umin", "llvm.umax", "llvm.smin", "llvm.smax")
}
FLOAT_REDUCTIONS = {
    "llvm.vector.reduce.fadd": "add",
    "llvm.vector.reduce.fmul": "multiply",
    "llvm.vector.reduce.fmin": "minimum",
    "llvm.vector.reduce.fmax": "maximum",
    "llvm.vector.reduce.fminimum": "minimum_or_nan",
    "llvm.vector.reduce.fmaximum": "maximum_or_nan",
}


@lowers("freeze", "llvm.expect", "llvm.ssa.copy", "llvm.arithmetic.fence", "llvm.threadlocal.address")
@lowers("llvm.launder.invariant.group", "llvm.strip.invariant.group", "llvm.expect.with.probability")
def same(c: IrContext, op: IrInstruction, x: Typed, *hints: Typed) -> Value:
    value = c.value(x)
    if stem_of(op) == "llvm.arithmetic.fence":  # a copy is no product, so nothing is fused with it
        return c.held(x.type, [c.compute("move", each) for each in c.in_registers(x)])
    return value


@lowers("bitcast")
def reinterpret(c: IrContext, op: IrInstruction, x: Typed) -> Value:
    if op.type.bits != x.type.bits or not x.type.bits:
        raise op.malformed(f"cannot go from {x.type} to {op.type}")
    return cut(c.value(x), op.type.widths)


def _chosen(c: IrContext, condition: int, first: Scalar, second: Scalar) -> Scalar:
    limbs = [c.compute("select", condition, a, b) for a, b in zip(c.limbs(first), c.limbs(second), strict=True)]
    return joined(c.from_registers(limbs, split_evenly(width_of(first), REGISTER)))


@lowers("select")
def select(c: IrContext, op: IrInstruction, condition: Typed, first: Typed, second: Typed) -> Value:
    if first.type is not second.type:
        raise op.malformed("needs two values of one type")
    if condition.type.kind == "vector":
        c.narrow(condition.type)
        return [_chosen(c, c.register(test), a, b) for test, a, b in c.columns(op.type, op.operands)]
    test, pairs = c.read(condition), zip(c.in_registers(first), c.in_registers(second), strict=True)
    return c.held(op.type, [a if a == b else c.compute("select", test, a, b) for a, b in pairs])


def _elements(c: IrContext, vector: Typed) -> Value:
    if vector.type.kind != "vector":
        raise c.op.malformed(f"takes a vector, not {vector.type}")
    return c.value(vector)


def _is_at(c: IrContext, index: Typed, place: int) -> int:
    return c.compute("equal", c.read(index), c.constant(place))


@lowers("extractelement")
def extract_element(c: IrContext, op: IrInstruction, vector: Typed, index: Typed) -> Value:
    elements, place = _elements(c, vector), known(c.one(index))
    if place is not None:
        return [elements[place] if place < len(elements) else literal(0, op.type.bits)]
    result = elements[0]
    for place in range(1, len(elements)):
        result = _chosen(c, _is_at(c, index, place), elements[place], result)
    return [result]


@lowers("insertelement")
def insert_element(c: IrContext, op: IrInstruction, vector: Typed, element: Typed, index: Typed) -> Value:
    if element.type is not vector.type.scalar:
        raise op.malformed(f"cannot put {element.type} into {vector.type}")
    elements, new, place = _elements(c, vector), c.one(element), known(c.one(index))
    if place is None:
        return [_chosen(c, _is_at(c, index, place), new, old) for place, old in enumerate(elements)]
    return [*elements[:place], new, *elements[place + 1 :]][: len(elements)]


@lowers("shufflevector")
def shuffle(c: IrContext, op: IrInstruction, first: Typed, second: Typed, mask: Typed) -> Value:
    both = _elements(c, first) + _elements(c, second)
    # An element that is poison is best taken from beside the last one, where it will not have to be moved.
    places = [each.value for each in mask.value] if isinstance(mask.value, list) else [0] * mask.type.length
    result, place = [], -1
    for given in places:
        place = (place + 1) % len(both) if given is None else given
        if not isinstance(place, int) or place >= len(both) or first.type is not second.type:
            raise op.malformed("needs two vectors of one type, and a constant mask that stays within them")
        result.append(both[place])
    return result


def _member(op: IrInstruction) -> slice:
    """Among the scalars of the aggregate."""
    type, start = op.operands[0].type, 0
    for index in op.indices:
        before = type.members[:index] if type.kind == "struct" else type.members * index
        start, type = start + sum(each.length for each in before), type.member(index)
    if type is not (op.type if op.name == "extractvalue" else op.operands[1].type):
        raise op.malformed(f"needs a member of type {type}")
    return slice(start, start + type.length)


@lowers("extractvalue")
def extract_member(c: IrContext, op: IrInstruction, aggregate: Typed) -> Value:
    return c.value(aggregate)[_member(op)]


@lowers("insertvalue")
def insert_member(c: IrContext, op: IrInstruction, aggregate: Typed, member: Typed) -> Value:
    result = list(c.value(aggregate))
    result[_member(op)] = c.value(member)
    return result


@lowers("llvm.vector.extract")
def extract_part(c: IrContext, op: IrInstruction, vector: Typed, start: Typed) -> Value:
    return _elements(c, vector)[c.number(start) :][: op.type.length]


@lowers("llvm.vector.insert")
def insert_part(c: IrContext, op: IrInstruction, vector: Typed, part: Typed, start: Typed) -> Value:
    elements, new, first = _elements(c, vector), _elements(c, part), c.number(start)
    return elements[:first] + new + elements[first + len(new) :]


def _reduced(c: IrContext, combine: Callable[[int, int], int]) -> Value:
    """From the first element to the last, after any starting value."""
    registers = [each for operand in c.op.operands for (each,) in c.rows(operand.type, [operand])]
    return c.result(reduce(combine, registers))


@lowers(*INTEGER_REDUCTIONS)
def reduce_integers(c: IrContext, op: IrInstruction, vector: Typed) -> Value:
    return _reduced(c, lambda a, b: c.compute(INTEGER_REDUCTIONS[stem_of(op)], a, b, bits=c.narrow(vector.type)))


@lowers(*FLOAT_REDUCTIONS)
def reduce_floats(c: IrContext, op: IrInstruction, first: Typed, vector: Typed | None = None) -> Value:
    if not op.type.format:
        raise op.malformed(f"gives a float, not {op.type}")

    def combine(a: int, b: int) -> int:
        result = floats.arithmetic(c, FLOAT_REDUCTIONS[stem_of(op)], op.type.format, a, b)
        floats.note_regrouping(c, op)
        return result

    return _reduced(c, combine)
