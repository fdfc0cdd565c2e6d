"""The early hmma_844 interface. Its loads and stores were run; it never computed a product.

See docs/hardware/vortex.md.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emu.arithmetic import RoundedNetwork
from emu.errors import Error
from emu.evidence import Evidence
from emu.formats import F16, F32, Format
from emu.fragments import ORDERS, Addresses, FragmentType, Product
from emu.isa import Instruction
from emu.layout import Layout
from emu.operand import Operand
from emu.target import Request

TARGET = "vortex-hmma844"
AS_WRITTEN = Evidence("recorded", "upstream's kernel header run on a host, defects included")
REPAIRED = Evidence("assumed", "this project's repair of upstream's maps, which do not give a product as written")
OWN_DEFINITION = Evidence("assumed", "this project's own definition: upstream's step was an empty stub")
WORDS = 8  # registers in every fragment


def size_of(lanes: int) -> int:
    return 8 if lanes == 8 else 16


def _octet(lane: np.ndarray, lanes: int) -> tuple[Any, Any]:
    """Which 8x8 block of the result a lane works on, and which of its rows (in A) or columns (in B) the lane holds."""
    return (0 * lane, lane) if lanes == 8 else (lane // 4 % 4, lane % 4 + 4 * (lane // 16))


def octet_map(role: str, lanes: int, slots: int, evidence: Evidence, whole: bool) -> Layout:
    """Each octet's operand as a block of its own or, if `whole`, at its place in the tile."""

    def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
        block, line = _octet(lane, lanes)
        down, across = (8 * (block % 2), 8 * (block // 2)) if whole else (0, 0)
        place = {
            "a": (down + line, slot),
            "b": (slot, across + line),
            # As A's row and the slot for a column, but with bit 1 of the two exchanged.
            "c": (down + (line & 0b101) + (slot & 0b010), across + (line & 0b010) + (slot & 0b101)),
        }[role]
        return place if whole else (block, *place)

    return Layout.from_formula(lanes, slots, formula, evidence)


def rows(lanes: int) -> Iterator[Instruction]:
    size, total = size_of(lanes), octet_map("c", lanes, WORDS, AS_WRITTEN, whole=True)
    yield Instruction(
        name="hmma_844_f16_f32",
        aliases=("hmma_844",),
        target=TARGET,
        a=Operand(name="a", format=F16, shape=(size, 16), layout=octet_map("a", lanes, 16, REPAIRED, whole=True)),
        b=Operand(name="b", format=F16, shape=(16, size), layout=octet_map("b", lanes, 16, REPAIRED, whole=True)),
        c=Operand(name="c", format=F32, shape=(size, size), layout=total),
        d=Operand(name="d", format=F32, shape=(size, size), layout=total),
        arithmetic=RoundedNetwork(a=F16, b=F16, depth=2, order="0 + p0 + p1 + c").graded(OWN_DEFINITION),
    )


def _rules(request: Request) -> tuple[int, dict[str, Any]]:
    """The slots of a fragment, and what the header lets it do."""
    size, is_total = size_of(request.lanes), request.role == "c"
    forms = [(F32, 16), (F32, 8)] if is_total else [(F16, 16), (F32, 8)]
    if (request.m, request.n) != (size, size) or (request.format, request.k) not in forms:
        raise Error(
            f"hmma_844 has no {request.m}x{request.n}x{request.k} {request.format} {request.use}. "
            f"At {request.lanes} lanes it is {size}x{size}x16 with f16 inputs, "
            f"or {size}x{size}x8 with f32 ones, and C and D are f32."
        )
    if request.order is None and not is_total:
        raise Error(f"In hmma_844 a {request.use} needs its order. Pass 'row_major' or 'col_major'.")
    stores_to = ((request.order,) if request.order else ORDERS) if is_total else ()
    rules = {"loads_from": () if is_total else ORDERS, "stores_to": stores_to, "fills_with_bits": True}
    return WORDS * 32 // request.format.bits, rules


def _product(request: Request) -> Any:
    def choose(a: Format, b: Format, c: Format) -> Product:
        return Product(request.among(request.dense(), a, b, c))

    return choose


def repaired(request: Request) -> FragmentType:
    slots, rules = _rules(request)
    return request.build(
        octet_map(request.role, request.lanes, slots, REPAIRED, whole=True), _product(request), **rules
    )


def as_written(request: Request) -> FragmentType:
    """`ldm` counts 32-bit words. A and B load alike, and a store ignores the memory order."""
    slots, rules = _rules(request)
    packed, slot = slots // WORDS, np.arange(slots)
    a, b, c = (octet_map(role, request.lanes, slots, AS_WRITTEN, whole=True).table for role in "abc")

    def addresses(order: str) -> Addresses:
        if request.role == "c":
            return Addresses.of(c[..., 1], c[..., 2])
        if order == request.order:
            return Addresses.of(a[..., 1], slot, packed)
        # Whole words move, not elements.
        return Addresses.of(slot // packed, packed * b[..., 2] + slot % packed, packed)

    order = request.order or "row_major"
    direct = addresses(order)[:2]
    layout = Layout(np.stack(direct if order == "row_major" else direct[::-1], axis=-1), AS_WRITTEN)
    # Each octet multiplies its own lanes' registers, whatever the loads put there.
    multiplied_as = octet_map(request.role, request.lanes, slots, REPAIRED, whole=False)
    return request.build(layout, _product(request), addresses=addresses, multiplied_as=multiplied_as, **rules)
