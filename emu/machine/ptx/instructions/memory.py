"""Loads, stores, atomics, fences, and addresses in the generic space."""

from typing import Any

from emu.machine.bytecode import codes
from emu.machine.bytecode.kernel import FLOAT_ORDER, VALUE_ORDER
from emu.machine.ptx.context import WINDOWS, PtxContext
from emu.machine.ptx.form import FLOATS, Opcode, lowers
from emu.machine.ptx.instructions.floats import NANS, arithmetic, flushed, is_nan
from emu.machine.ptx.instructions.integers import sign_of
from emu.machine.ptx.syntax import TYPE_BITS, PtxRegister

SPACES = {
    "global": codes.GLOBAL,
    "shared": codes.SHARED,
    "shared::cta": codes.SHARED,
    "shared::cluster": codes.CLUSTER,
    "local": codes.LOCAL,
    "const": codes.CONSTANT,
    "param::entry": codes.CONSTANT,
    "param::func": codes.LOCAL,
}
SCOPES = {"cta": codes.GROUP, "cluster": codes.GROUP, "gpu": codes.DEVICE, "gl": codes.DEVICE, "sys": codes.DEVICE}
ORDERS = ("relaxed", "acquire", "release", "acq_rel", "sc", "volatile")
_PRIORITIES = ("evict_normal", "evict_unchanged", "evict_first", "evict_last", "no_allocate")
CACHE_HINTS = {"ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "weak", "mmio", "L2::64B", "L2::128B", "L2::256B"}
CACHE_HINTS |= {f"{level}::{priority}" for level in ("L1", "L2") for priority in _PRIORITIES}
DATA_TYPES = [type for type in TYPE_BITS if type != "pred"]
UPDATES = ("add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas")


def space_of(c: PtxContext, form: Opcode) -> int:
    if form.has("param"):
        return codes.CONSTANT if c.function.is_kernel else codes.LOCAL
    name = form.one_of(SPACES)
    return SPACES[name] if name else codes.GENERIC


def operands_before_hint(form: Opcode, least: int, most: int | None = None) -> list[Any]:
    """A cache policy comes last, and changes nothing."""
    form.skip(CACHE_HINTS)
    if form.has("L2::cache_hint"):
        form.statement.operands = form.statement.operands[:-1]
    return form.operands(least, most)


def _vector_type(form: Opcode) -> tuple[str, int]:
    length, type = int((form.one_of(("v2", "v4", "v8")) or "v1")[1:]), form.required(DATA_TYPES)
    return ("b64", 2 * length) if type == "b128" else (type, length)


def _release(c: PtxContext, form: Opcode) -> bool:
    """Put a fence before an access that releases. Return whether the access is a strong one, which may race."""
    order, scope = form.one_of(ORDERS), SCOPES[form.one_of(SCOPES) or "gpu"]
    if order in ("release", "acq_rel"):
        c.code.emit(codes.FENCE, immediate=scope)
    return order is not None


def _access(c: PtxContext, op: int, form: Opcode, address: Any, elements: list[int], size: int) -> None:
    flags = codes.VOLATILE if _release(c, form) else 0
    register, offset, space = c.memory_operand(address, space_of(c, form))
    writes, reads = (elements, [register]) if op == codes.LOAD else ([], [register, *elements])
    c.code.emit(op, writes, reads, space=space, immediate=offset, size=size, align=size * len(elements), flags=flags)
    if flags:
        c.code.remark(VALUE_ORDER, if_contended=True)


@lowers("ld", "ldu")
def load(c: PtxContext, form: Opcode) -> None:
    (type, length), (d, address) = _vector_type(form), operands_before_hint(form, 2)
    results = c.vector(d, length)
    registers = [c.destination(each) for each in results]
    _access(c, codes.LOAD, form, address, registers, TYPE_BITS[type] // 8)
    for result, register in zip(results, registers, strict=True):
        if (value := c.extended(register, type, result)) != register:
            c.write(result, value)


@lowers("st")
def store(c: PtxContext, form: Opcode) -> None:
    (type, length), (address, a) = _vector_type(form), operands_before_hint(form, 2)
    _access(c, codes.STORE, form, address, c.read_all(c.vector(a, length), type), TYPE_BITS[type] // 8)


def updated(
    c: PtxContext,
    operation: str,
    type: str,
    old: int,
    given: int,
    *,
    is_global: int = codes.ZERO,
    flushes: bool = False,
) -> int:
    """What an atomic leaves in memory. `is_global` is a register, and only global memory flushes f32."""
    bits = TYPE_BITS[type]
    if type in FLOATS:
        name = {"add": "add", "min": "minimum", "max": "maximum"}.get(operation)
        if not name:
            raise c.form.unsupported()
        if type == "f64":
            return _f64_update(c, name, old, given, is_global)
        result = c.on_each_half(type, lambda half, x, y: arithmetic(c, name, half, x, y), old, given)
        if type != "f32" or not flushes:
            return result
        without_subnormals = arithmetic(c, name, type, flushed(c, type, old), flushed(c, type, given))
        return c.compute("select", is_global, flushed(c, type, without_subnormals), result)
    if operation in ("min", "max"):
        return c.compute(f"{operation}imum.{sign_of(type)}", old, given, bits=bits)
    if operation == "inc":
        return c.compute("select", c.compute("less.unsigned", old, given, bits=bits), c.sum(old, 1, bits), codes.ZERO)
    if operation == "dec":
        less = c.sum(old, -1, bits)
        return c.compute("select", c.compute("less.unsigned", less, given, bits=bits), less, given)
    return c.compute("move", given) if operation == "exch" else c.compute(operation, old, given, bits=bits)


def _f64_update(c: PtxContext, name: str, old: int, given: int, is_global: int) -> int:
    """Global memory passes a NaN on as it is, the new one first. Shared memory makes it quiet, the old one first."""
    result = c.compute(f"{name}.f64", old, given, nan=NANS["f64"])
    unchanged = c.compute("select", is_nan(c, "f64", old), old, result)
    return c.compute("select", is_global, c.compute("select", is_nan(c, "f64", given), given, unchanged), result)


def _is_in(c: PtxContext, address: int, space: int) -> int:
    regions = {
        codes.SHARED: codes.SHARED_REGION,
        codes.LOCAL: codes.LOCAL_REGION,
        codes.CONSTANT: codes.CONSTANT_REGION,
    }
    region = c.field(address, codes.REGION_SHIFT, 64)
    if space == codes.GLOBAL:
        return c.compute("at_most.unsigned", c.constant(codes.FIRST_VARIABLE), c.sum(region, -codes.FIRST_REGION))
    return c.compute("equal", region, c.constant(codes.FIRST_REGION + regions.get(space, codes.SHARED_REGION)))


@lowers("atom", "red")
def atomic(c: PtxContext, form: Opcode) -> None:
    """Each element of a vector is an atomic of its own."""
    operation, (type, length), space = form.required(UPDATES), _vector_type(form), space_of(c, form)
    operands = operands_before_hint(form, 2 + (form.name == "atom") + (operation == "cas"))
    d, address, *sources = operands if form.name == "atom" else [["_"] * length, *operands]
    if length > 1 and type not in FLOATS:
        raise form.unsupported()
    _release(c, form)
    register, offset, space = c.memory_operand(address, space)
    is_global = _is_in(c, register, codes.GLOBAL) if space == codes.GENERIC else c.constant(space == codes.GLOBAL)
    flushes = not form.has("noftz")
    results, size = c.vector(d, length), TYPE_BITS[type] // 8
    olds = [c.code.temporary() for _ in results]
    for at, (result, old) in enumerate(zip(results, olds, strict=True)):
        given = [c.read(c.vector(each, length)[at], type) for each in sources]
        with c.code.body() as body:
            if operation == "cas":
                new = c.compute("select", c.compute("equal", old, given[0], bits=8 * size), given[1], old)
            else:
                new = updated(c, operation, type, old, given[0], is_global=is_global, flushes=flushes)
        fields = {"space": space, "immediate": offset + at * size, "size": size, "align": size if at else size * length}
        c.code.emit(codes.ATOMIC, (old,), (register, new), body=body, **fields)
        is_used = isinstance(result, PtxRegister) and result in c.flow.ever_read
        if type in FLOATS and operation == "add":
            c.code.remark(FLOAT_ORDER, if_contended=True)
        elif is_used or operation in ("exch", "cas"):
            c.code.remark(VALUE_ORDER, if_contended=True)
    c.write_all(results, olds)


@lowers("fence", "membar")
def fence(c: PtxContext, form: Opcode) -> None:
    form.skip((*ORDERS, "mbarrier_init", "sync_restrict::shared::cta", "sync_restrict::shared::cluster"))
    c.code.emit(codes.FENCE, immediate=SCOPES[form.required(SCOPES)])


@lowers("fence.proxy", "membar.proxy")
def proxy_fence(c: PtxContext, form: Opcode) -> None:
    kind = form.required(("async", "async::generic", "alias", "tensormap::generic"))
    form.skip((*ORDERS, *SCOPES, "sync_restrict::shared::cta", "sync_restrict::shared::cluster"))
    if space_of(c, form) != codes.GLOBAL and kind.startswith("async"):
        c.code.emit(codes.PROXY_FENCE)


@lowers("cvta")
def change_space(c: PtxContext, form: Opcode) -> None:
    is_from_generic = form.has("to")
    space = codes.CONSTANT if form.has("param") else SPACES[form.required(SPACES)]
    type, (d, a) = form.required(("u64",)), form.operands(2)
    c.write(d, c.sum(c.read(a, type), -WINDOWS[space] if is_from_generic else WINDOWS[space]))


@lowers("isspacep")
def is_in_space(c: PtxContext, form: Opcode) -> None:
    space = codes.CONSTANT if form.has("param") else SPACES[form.required(SPACES)]
    d, a = form.operands(2)
    address = c.read(a, "u64")
    result = _is_in(c, address, space)
    if space == codes.SHARED:
        result = c.compute("and", result, c.compute("equal", c.field(address, codes.RANK_SHIFT, 8), codes.RANK))
    c.write(d, result)


@lowers("mapa", since=90)
def in_other_workgroup(c: PtxContext, form: Opcode) -> None:
    form.skip(("shared::cluster",))
    type, (d, a, rank) = form.required(("u32", "u64")), form.operands(3)
    bounds = c.constant(codes.RANK_SHIFT), c.constant(8)
    c.write(d, c.compute("insert_field", c.read(rank, "u32"), c.read(a, type), *bounds, bits=TYPE_BITS[type]))


@lowers("getctarank", since=90)
def rank_of_address(c: PtxContext, form: Opcode) -> None:
    form.skip(("shared::cluster",))
    type, (d, a) = form.required(("u32", "u64")), form.operands(2)
    c.write(d, c.field(c.read(a, type), codes.RANK_SHIFT, 8))


@lowers("createpolicy")
def cache_policy(c: PtxContext, form: Opcode) -> None:
    """Only the cache would read it."""
    form.left.clear()
    c.write(form.operands(1, 5)[0], codes.ZERO)


@lowers("prefetch", "prefetchu", "cp.async.bulk.prefetch", "applypriority", "discard")
@lowers("nanosleep", "setmaxnreg", "griddepcontrol", "pmevent")
def affect_only_time(c: PtxContext, form: Opcode) -> None:
    form.left.clear()
