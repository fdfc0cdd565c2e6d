"""Atomics, bulk reductions, and the matrix instructions that read memory."""

import random
import re

from edge_values import width_of
from pieces import ROW_BYTES, Piece, register_bits, spellings

UPDATES = "<add|min|max|and|or|xor|inc|dec|exch|cas>"
TYPES = "b16 b32 b64 u32 s32 u64 s64 f32 f64 f16 bf16 f16x2 bf16x2"
MAP_TYPES = {"u32": 2, "s32": 3, "u64": 4, "s64": 5, "f16": 6, "f32": 7, "f32.ftz": 8, "f64": 9, "bf16": 10}


def _vector(registers: list[str]) -> str:
    return "{" + ", ".join(registers) + "}"


def atomic_names() -> list[str]:
    """The last word says where the address points."""
    scalar = f"<atom|red>S.{UPDATES}<|.noftz>.T"
    return [
        *spellings(f"{scalar} global", S=".global .relaxed.gpu", T=TYPES),
        *spellings(f"{scalar} shared", S=".shared .shared::cluster .relaxed.gpu", T=TYPES),
        *spellings("<atom|red>.global.<add|min|max><|.noftz><.v2|.v4|.v8>.T global", T="f32 f16 bf16 f16x2 bf16x2"),
    ]


def atomic(name: str) -> Piece:
    """Each thread has 16 bytes of its own."""
    piece, (opcode, space) = Piece(name, 32), name.split()
    type, length = opcode.rpartition(".")[2], int((re.findall(r"\.v(\d)", opcode) or [1])[0])
    start, extra = piece.next_result(), piece.compute("b64", "mul.wide.u32", "%thread", 8)
    piece.next_result()
    assert start == "[%out+0]"
    cell = place = piece.compute("b64", "add.u64", "%out", extra)
    if space == "shared":
        cell = piece.compute("b64", "add.u64", piece.compute("b64", "cvt.u64.u32", "%own"), extra)
        piece.add("bar.sync 0")
    address = piece.compute("b64", "cvta.shared.u64", cell) if space == "shared" and space not in opcode else cell
    piece.add(f"st.{space}.b64 [{cell}+8], {piece.load(type, 'b64')}")
    piece.add(f"st.{space}.b64 [{cell}], {piece.load(type, 'b64')}")
    pack = _vector if length > 1 else "".join
    sources = [pack([piece.load(type) for _ in range(length)]) for _ in range(2 if ".cas" in opcode else 1)]
    olds = [piece.register(type) for _ in range(length)] if opcode.startswith("atom") else []
    piece.add(f"{opcode} " + ", ".join(filter(None, [olds and pack(olds), f"[{address}]", *sources])))
    for old in olds:
        piece.store(old, type)
    if space == "shared":
        piece.add(f"st.global.b64 [{place}], {piece.compute('b64', 'ld.shared.b64', f'[{cell}]')}")
    return piece


def _stage(piece: Piece, *rows: tuple[str, int]) -> list[str]:
    """Fill shared memory with so many rows of each kind, and return where each kind starts."""
    piece.add("bar.sync 0")
    starts, at = [], 0
    for kind, count in rows:
        starts.append(piece.compute("b32", "add.u32", "%staged", at))
        for _ in range(count):
            piece.add(f"st.shared.b64 [%own+{at}], {piece.load(kind, 'b64')}")
            at += ROW_BYTES
    piece.add("fence.proxy.async", "bar.sync 0")
    return starts


def bulk_names() -> list[str]:
    return spellings(f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{UPDATES}<|.noftz>.T", T=TYPES)


def tensor_names() -> list[str]:
    """The assembler cannot know a map's type, so these are only the pairs that the PTX ISA allows."""
    return [
        *spellings("add <u32|s32|u64|f16|bf16|f32|f32.ftz|f64>"),
        *spellings("<min|max> <u32|s32|u64|s64|f16|bf16>"),
        *spellings("<inc|dec> u32"),
        *spellings("<and|or|xor> <u32|u64>"),
    ]


def _reduced(piece: Piece, type: str, instructions: list[str]) -> Piece:
    """The first thread reduces a row of shared memory into the first row of results."""
    piece.add(f"st.global.b64 [%out], {piece.load(type, 'b64')}")
    _stage(piece, (type, 1))
    first = piece.compute("pred", "setp.eq.u32", "%thread", 0)
    ending = "cp.async.bulk.commit_group", "cp.async.bulk.wait_group 0"
    piece.add(f"@!{first} bra done", *instructions, *ending, "done:", "bar.sync 0")
    return piece


def bulk_reduction(name: str) -> Piece:
    piece = Piece(name, 32)
    piece.next_result()
    return _reduced(piece, name.rpartition(".")[2], [f"{name} [%out], [%staged], {ROW_BYTES}"])


def tensor_reduction(name: str) -> Piece:
    """The first warp builds a map of two lines in the second row of results, which is cleared at the end."""
    piece, (operation, type) = Piece(name, 32), name.split()
    piece.next_result()
    map_row, element = piece.next_result(), type.partition(".")[0]
    columns, line = ROW_BYTES // 2 * 8 // width_of(element), ROW_BYTES // 2
    start = piece.compute("b64", "mad.wide.s32", "%thread", -8, "%out")
    published = piece.compute("b64", "add.u64", start, ROW_BYTES)
    piece.add("bar.sync 0", "st.shared.b64 [%own], 0", "bar.sync 0")
    first = piece.compute("pred", "setp.eq.u32", "%thread", 0)
    fields = [("global_address", 64, start), ("rank", 32, 1), ("global_stride", 64, f"0, {line}")]
    for field, values in (("box_dim", (columns, 2)), ("global_dim", (columns, 2)), ("element_stride", (1, 1))):
        fields += [(field, 32, f"{at}, {value}") for at, value in enumerate(values)]
    fields += [("elemtype", 32, MAP_TYPES[type])]
    fields += [(field, 32, 0) for field in ("interleave_layout", "swizzle_mode", "fill_mode")]
    for field, bits, value in fields:
        piece.add(f"@{first} tensormap.replace.tile.{field}.shared::cta.b1024.b{bits} [%staged], {value}")
    piece.add("bar.sync 0", f"@{piece.compute('pred', 'setp.ge.u32', '%thread', 32)} bra published")
    copy = "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
    acquire = f"fence.proxy.tensormap::generic.acquire.gpu [{published}], 128"
    piece.add(f"{copy} [{published}], [%staged], 128", acquire, "published:")
    zero = piece.compute("b32", "mov.b32", 0)
    reduce = f"cp.reduce.async.bulk.tensor.2d.global.shared::cta.{operation}.tile.bulk_group"
    _reduced(piece, element, [f"{reduce} [{published}, {{{zero}, {zero}}}], [%staged]"])
    piece.add(f"st.global.b64 {map_row}, 0")
    return piece


def _kind(format: str, is_ordinary: bool) -> str:
    if format[0] in "su" or format == "b1":
        return "s32" if format == "s32" else "random"
    return ("ordinary_" if is_ordinary else "") + format.replace("tf32", "f32")


def wmma_names() -> list[str]:
    """The shape, the orders of A, B and C, the formats of D, of A and B, and of C, a modifier, and the values."""
    usual, orders = "<m16n16k16|m32n8k16|m8n32k16>", "<row|col> <row|col> <row|col>"
    return [
        *spellings(f"{usual} {orders} <f16|f32> f16 <f16|f32> - <ordinary|edges>"),
        *spellings(f"{usual} {orders} f32 bf16 f32 - <ordinary|edges>"),
        *spellings(f"{usual} {orders} s32 <s8|u8> s32 <-|satfinite> edges"),
        *spellings(f"m16n16k8 {orders} f32 tf32 f32 - <ordinary|edges>"),
        *spellings(f"m8n8k4 {orders} f64 f64 f64 <-|rn|rz|rm|rp> ordinary"),
        *spellings("m8n8k32 row col <row|col> s32 <s4|u4> s32 <-|satfinite> edges"),
    ]


def wmma(name: str) -> Piece:
    """Stores D as a matrix, and the registers of A, B and D as they are."""
    shape, a_order, b_order, c_order, d, inputs, c, modifier, values = name.split()
    piece, (m, n, k) = Piece(name, 4), map(int, re.findall(r"\d+", shape))
    starts = _stage(piece, *((_kind(each, values == "ordinary"), 1) for each in (inputs, inputs, c, d)))

    def fragment(format: str, elements: int, is_input: bool) -> tuple[list[str], str]:
        type, bits = "b64" if format == "f64" else "b32", int(re.sub(r"\D", "", format))
        count = 8 if is_input and format == "f16" else elements * bits // 32 // register_bits(type)
        return [piece.register(type) for _ in range(count)], type

    fragments = [fragment(*each) for each in ((inputs, m * k, True), (inputs, k * n, True), (c, m * n, False))]
    loads = zip("abc", (a_order, b_order, c_order), (inputs, inputs, c), fragments, starts, strict=False)
    for role, order, format, (registers, _), start in loads:
        piece.add(f"wmma.load.{role}.sync.aligned.{order}.{shape}.shared.{format} {_vector(registers)}, [{start}]")
    result = fragment(d, m * n, False)
    formats = f"{d}.{c}" if inputs == "f16" else f"{d}.{inputs}.{inputs}.{c}"
    formats = {"-": formats, "satfinite": f"{formats}.satfinite"}.get(modifier, f"{modifier}.{formats}")
    operands = ", ".join(_vector(registers) for registers, _ in (result, *fragments))
    piece.add(f"wmma.mma.sync.aligned.{a_order}.{b_order}.{shape}.{formats} {operands}")
    piece.add(f"@{piece.compute('pred', 'setp.ge.u32', '%thread', 32)} bra stored")
    piece.add(f"wmma.store.d.sync.aligned.{c_order}.{shape}.shared.{d} [{starts[3]}], {_vector(result[0])}")
    piece.add("stored:", "bar.sync 0")
    piece.store(piece.compute("b64", "ld.shared.b64", f"[%own+{3 * ROW_BYTES}]"), "b64")
    for registers, type in (result, *fragments[:2]):
        for register in registers:
            piece.store(register, type)
    return piece


def mma_names() -> list[str]:
    return [
        *spellings("m8n8k4.<row|col>.<row|col>.<f16|f32>.f16.f16.<f16|f32>"),
        *spellings("<m8n8k4|m16n8k4|m16n8k8|m16n8k16>.row.col<|.rn|.rz|.rm|.rp>.f64.f64.f64.f64"),
    ]


def mma(name: str) -> Piece:
    piece, (d, a, b, c) = Piece(name, 4), name.split(".")[-4:]
    m, n, k = map(int, re.findall(r"\d+", name)[:3])
    type, lanes = ("b64", 32) if d == "f64" else ("b32", 8)

    def count(format: str, elements: int) -> range:
        return range(elements * width_of(format) // register_bits(type) // lanes)

    given = [
        [piece.load(f"ordinary_{x}", type) for _ in count(x, size)] for x, size in ((a, m * k), (b, k * n), (c, m * n))
    ]
    results = [piece.register(type) for _ in count(d, m * n)]
    piece.add(f"mma.sync.aligned.{name} " + ", ".join(map(_vector, (results, *given))))
    for result in results:
        piece.store(result, type)
    return piece


def wgmma_names() -> list[str]:
    formats = "f32.f16.f16 f16.f16.f16 f32.bf16.bf16 f32.tf32.tf32 f32.e4m3.e5m2 f16.e5m2.e4m3 s32.s8.u8 s32.u8.s8"
    forms = spellings("<dense|sparse> T <registers|shared>", T=formats)
    return [f"{form} {seed}" for form in forms for seed in range(24 if "f16.f16" in form or "bf16" in form else 8)]


def wgmma(name: str) -> Piece:
    """With a random N, swizzles, signs and transposes."""
    density, formats, a_place, _ = name.split()
    piece, choose, (d, a, b) = Piece(name, 2), random.Random(name).choice, formats.split(".")
    is_sparse, bits, n = density == "sparse", 32 if a == "tf32" else width_of(a), choose((8, 16, 24, 32))
    is_ordinary = choose((True, True, False))
    starts = _stage(piece, (_kind(a, is_ordinary), 8), (_kind(b, is_ordinary), 8))

    def descriptor(start: str) -> str:
        """Every such layout stays within eight rows."""
        swizzle = choose(range(4))
        leading, stride = choose(((128, 512), (512, 128))) if swizzle == 0 else (2048, 2048 >> swizzle)
        address = piece.compute("b64", "cvt.u64.u32", piece.compute("b32", "bfe.u32", start, 4, 14))
        return piece.compute("b64", "or.b64", address, hex(swizzle << 62 | stride >> 4 << 32 | leading >> 4 << 16))

    results = [piece.load(_kind(d, is_ordinary), "b32") for _ in range(n * width_of(d) // 64)]
    in_registers = a_place == "registers"
    first = (
        _vector([piece.load(_kind(a, is_ordinary), "b32") for _ in range(4)]) if in_registers else descriptor(starts[0])
    )
    operands = [_vector(results), first, descriptor(starts[1])]
    if is_sparse:
        legal = (0x4, 0xE) if bits == 32 else (0x4, 0x8, 0xC, 0x9, 0xD, 0xE)
        patterns = [sum(choose(legal) << at for at in range(0, 32, 4)) for _ in range(2)]
        turned = piece.compute(
            "b32", "shf.l.wrap.b32", *map(hex, patterns), piece.compute("b32", "and.b32", piece.load("random"), 28)
        )
        operands += [turned, choose((0, 1)) if bits > 8 else 0]
    operands.append(piece.compute("pred", "setp.ne.u32", "%block", choose((1, 2, 2))))
    operands += [choose((1, -1)) for _ in range(0 if d == "s32" else 2)]
    operands += [choose((0, 1)) for _ in range(2 - in_registers if bits == 16 else 0)]
    shape = f"m64n{n}k{(512 if is_sparse else 256) // bits}"
    opcode = f"wgmma.mma_async{'.sp' if is_sparse else ''}.sync.aligned.{shape}.{formats}"
    piece.add("wgmma.fence.sync.aligned", f"{opcode} {', '.join(map(str, operands))}")
    piece.add("wgmma.commit_group.sync.aligned", "wgmma.wait_group.sync.aligned 0")
    for result in results:
        piece.store(result, "b32")
    return piece
