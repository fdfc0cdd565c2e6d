"""cp.async, bulk copies, the tensor memory accelerator and its maps."""

from typing import Any

from emu.machine.bytecode import codes
from emu.machine.bytecode.codes import ZERO
from emu.machine.bytecode.kernel import FLOAT_ORDER
from emu.machine.ptx.context import LANES, PtxContext
from emu.machine.ptx.form import FLOATS, Opcode, lowers
from emu.machine.ptx.instructions.memory import (
    DATA_TYPES,
    ORDERS,
    SCOPES,
    SPACES,
    operands_before_hint,
    space_of,
    updated,
)
from emu.machine.ptx.syntax import TYPE_BITS, Negated, PtxRegister
from emu.machine.tensor_map import ELEMENT_TYPES, NAN_FILL, swizzle_mask

GROUPS = range(1 << 16)
REDUCTIONS = ("add", "min", "max", "and", "or", "xor", "inc", "dec")
DIMENSIONS = [f"{rank}d" for rank in range(1, codes.MOST_DIMENSIONS + 1)]
MBARRIER = "mbarrier::complete_tx::bytes"
DRIVER_TYPES = (0, 1, 2, 3, 4, 5, 6, 7, 10, 8, 9, 11, 12, 13, 14, 15)  # the driver's for tensormap.replace's
FLUSHING_TYPES = (10, 12)  # the driver's FLOAT32_FTZ and TFLOAT32_FTZ
MAP_ARRAYS = {"box_dim": codes.MAP_BOX, "global_dim": codes.MAP_SIZES, "element_stride": codes.MAP_STEPS}
MAP_ARRAYS |= {"global_stride": codes.MAP_STRIDES}
MAP_SCALARS = {"global_address": codes.MAP_ADDRESS, "rank": codes.MAP_LAST_DIMENSION}
MAP_CHOICES = ("elemtype", "swizzle_mode", "fill_mode", "interleave_layout", "swizzle_atomicity")


@lowers("cp.async", since=80)
def copy(c: PtxContext, form: Opcode) -> None:
    form.required(("shared", "shared::cta"))
    form.required(("global",))
    to, source, whole, part = operands_before_hint(form, 3, 4)
    size = c.number(whole, (4, 8, 16))
    length = c.constant(size) if part is None else c.read(part, "u32")
    if isinstance(part, Negated) or (isinstance(part, PtxRegister) and part.bits == 1):  # it says to read nothing
        length = c.compute("select", length, ZERO, c.constant(size))
    reads = c.address(to, codes.SHARED), c.address(source, codes.GLOBAL), length
    c.code.emit(codes.COPY, reads=reads, space=codes.GLOBAL, size=size, align=size)


@lowers("cp.async.commit_group", "cp.async.wait_group", "cp.async.wait_all", since=80)
def group_copies(c: PtxContext, form: Opcode) -> None:
    if form.name != "cp.async.wait_group":
        c.code.emit(codes.COMMIT, immediate=codes.COPIES)
    if form.name != "cp.async.commit_group":
        left = c.number(form.operands(1)[0], GROUPS) if form.name == "cp.async.wait_group" else 0
        c.code.emit(codes.AWAIT, immediate=codes.COPIES, size=left)


@lowers("cp.async.bulk.commit_group", since=90)
def commit_stores(c: PtxContext, form: Opcode) -> None:
    c.code.emit(codes.COMMIT, immediate=codes.BULK_STORES)


@lowers("cp.async.bulk.wait_group", since=90)
def await_stores(c: PtxContext, form: Opcode) -> None:
    form.skip(("read",))
    c.code.emit(codes.AWAIT, immediate=codes.BULK_STORES, size=c.number(form.operands(1)[0], GROUPS))


def _load(
    c: PtxContext, form: Opcode, op: int, to: Any, source: int, length: int, rest: list[Any], **fields: Any
) -> None:
    """`rest` has the mbarrier, and the mask of a multicast."""
    space = fields.pop("space")
    receivers = c.read(rest[1], "b16") if len(rest) > 1 else ZERO
    reads = [c.address(to, space), source, length, c.address(rest[0], space), receivers, *fields.pop("coordinates", ())]
    c.code.emit(op, reads=reads, space=space, flags=codes.BY_PROXY | fields.pop("flags", 0), **fields)


def _store(c: PtxContext, form: Opcode, op: int, reads: list[int], types: dict[int, str], **fields: Any) -> None:
    """A reduction has `types`: by the number in the tensor map, or just one."""
    form.required(("bulk_group",))
    flags = codes.FROM_SHARED | codes.BY_PROXY | fields.pop("flags", 0)
    if "reduce" not in form.name:
        c.code.emit(op, reads=reads, space=codes.SHARED, flags=flags, **fields)
        return
    operation, (old, given, chosen) = form.required(REDUCTIONS), (c.code.temporary() for _ in range(3))
    with c.code.body() as body:
        new = old
        for number, type in types.items():
            if type not in FLOATS or operation in ("add", "min", "max"):
                result = updated(
                    c, operation, type, old, given, is_global=c.constant(1), flushes=number in FLUSHING_TYPES
                )
                is_chosen = c.compute("equal", chosen, c.constant(number)) if len(types) > 1 else c.constant(1)
                new = c.compute("select", is_chosen, result, new)
    c.code.emit(op, (old, given, chosen), [*reads, new], space=codes.SHARED, flags=flags, body=body, **fields)
    if operation == "add" and any(type in FLOATS for type in types.values()):
        c.code.remark(FLOAT_ORDER, if_contended=True)


@lowers("cp.async.bulk", "cp.reduce.async.bulk", since=90)
def bulk_copy(c: PtxContext, form: Opcode) -> None:
    to_space, from_space = SPACES[form.required(SPACES)], SPACES[form.required(SPACES)]
    if to_space == codes.GLOBAL:
        form.skip(("noftz",))
        type = form.required(DATA_TYPES) if "reduce" in form.name else "b8"
        to, source, length = operands_before_hint(form, 3)
        reads = [c.address(source, codes.SHARED), c.address(to, codes.GLOBAL), c.read(length, "u32"), ZERO, ZERO]
        _store(c, form, codes.BULK_COPY, reads, {0: type}, immediate=codes.GLOBAL, size=min(8, TYPE_BITS[type] // 8))
        return
    form.required((MBARRIER,))
    to, source, length, *rest = operands_before_hint(form, 4 + form.has("multicast::cluster"))
    origin, size = c.address(source, from_space), c.read(length, "u32")
    _load(c, form, codes.BULK_COPY, to, origin, size, rest, space=to_space, immediate=from_space)


@lowers("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor", since=90)
def tensor_copy(c: PtxContext, form: Opcode) -> None:
    rank, to_space = int(form.required(DIMENSIONS)[0]), SPACES[form.required(SPACES)]
    form.required(SPACES)
    form.skip(("tile", "cta_group::1"))
    is_store = to_space == codes.GLOBAL
    may_list_rows = rank == 2 and "reduce" not in form.name and c.architecture >= 100
    lists_rows = may_list_rows and form.has("tile::scatter4" if is_store else "tile::gather4")
    if any(each.startswith(("im2col", "tile::")) for each in form.left):
        raise form.unsupported()
    fields: dict[str, Any] = {"size": rank, "flags": codes.LISTED_ROWS if lists_rows else 0}
    if is_store:
        box, shared, *rest = operands_before_hint(form, 2)
    else:
        form.required((MBARRIER,))
        shared, box, *rest = operands_before_hint(form, 3 + form.has("multicast::cluster"))
    tensor_map = c.address(box, codes.GENERIC)
    coordinates = c.read_all(c.vector(box.coordinates, 5 if lists_rows else rank), "s32")
    if is_store:
        reads = [c.address(shared, codes.SHARED), tensor_map, ZERO, ZERO, ZERO, *coordinates]
        _store(c, form, codes.BOX_COPY, reads, {at: each.type for at, each in enumerate(ELEMENT_TYPES)}, **fields)
    else:
        _load(
            c, form, codes.BOX_COPY, shared, tensor_map, ZERO, rest, space=to_space, coordinates=coordinates, **fields
        )


@lowers("st.async", since=90)
def store_and_signal(c: PtxContext, form: Opcode) -> None:
    form.skip(("weak", "cluster"))
    form.required((MBARRIER,))
    length, type, space = int((form.one_of(("v2", "v4")) or "v1")[1:]), form.required(DATA_TYPES), space_of(c, form)
    to, a, mbarrier = form.operands(3)
    values, size = c.read_all(c.vector(a, length), type), min(8, TYPE_BITS[type] // 8)
    c.code.emit(codes.STORE, reads=(c.address(to, space), *values), space=space, size=size, align=size * length)
    reads = c.address(mbarrier, space), ZERO, c.constant(-size * length)
    c.code.emit(codes.PHASE_ARRIVE, (c.code.temporary(),), reads, space=space)


def _chosen_fields(c: PtxContext, name: str, given: Any) -> dict[int, int]:
    """What a choice sets in the machine's encoding of a map."""
    if name == "elemtype":
        number = DRIVER_TYPES[c.number(given, range(len(DRIVER_TYPES)))]
        element = ELEMENT_TYPES[number]
        return {
            codes.MAP_ELEMENT_TYPE: number,
            codes.MAP_ELEMENT_BITS: element.bits,
            codes.MAP_GAP: element.gap,
            codes.MAP_DROPPED_BITS: element.dropped_bits,
        }
    if name == "swizzle_mode":
        return {codes.MAP_SWIZZLE_MASK: swizzle_mask(c.number(given, range(4)))}
    if name == "fill_mode":
        return {codes.MAP_FILL: NAN_FILL * c.number(given, range(2))}
    if given != 0:
        raise c.form.unsupported("It takes only 0 there.")
    return {}


@lowers("tensormap.replace", since=90)
def replace_in_map(c: PtxContext, form: Opcode) -> None:
    form.skip(("tile", "b1024"))
    name, space = form.required((*MAP_ARRAYS, *MAP_SCALARS, *MAP_CHOICES)), space_of(c, form)
    type = form.required(("b64",) if name in ("global_address", "global_stride") else ("b32",))
    size, (address, *given) = TYPE_BITS[type] // 8, form.operands(3 if name in MAP_ARRAYS else 2)
    if name in MAP_ARRAYS:
        dimension = c.number(given[0], range(codes.MOST_DIMENSIONS - (name == "global_stride")))
        fields = {MAP_ARRAYS[name] + size * dimension: c.read(given[1], type)}
    elif name in MAP_SCALARS:
        fields = {MAP_SCALARS[name]: c.read(given[0], type)}
    else:
        fields = {offset: c.constant(value) for offset, value in _chosen_fields(c, name, given[0]).items()}
    start = c.address(address, space)
    for offset, value in fields.items():
        c.code.emit(codes.STORE, reads=(start, value), space=space, immediate=offset, size=size, align=size)


@lowers("tensormap.cp_fenceproxy", since=90)
def publish_map(c: PtxContext, form: Opcode) -> None:
    """Each lane copies one word."""
    form.skip(("global", "shared::cta", "tensormap::generic", "sync", "aligned", *ORDERS, *SCOPES))
    to, source, size = form.operands(3)
    c.number(size, (codes.MAP_BYTES,))
    c.converge()
    word, offset = c.code.temporary(), c.compute("multiply", codes.LANE, c.constant(4))
    origin, place = (
        c.compute("add", c.address(*each), offset) for each in ((source, codes.SHARED), (to, codes.GLOBAL))
    )
    c.code.emit(codes.LOAD, (word,), (origin,), space=codes.SHARED, size=4, align=4)
    # Triton zeroes a map and sets only the fields that are not 0. The type 0 has elements of one byte.
    least = c.code.per_lane([8 if 4 * lane == codes.MAP_ELEMENT_BITS else 0 for lane in range(LANES)])
    word = c.compute("select", word, word, least)
    c.code.emit(codes.STORE, (), (place, word), space=codes.GLOBAL, size=4, align=4)
    c.code.emit(codes.FENCE, immediate=codes.DEVICE)
