"""tcgen05 in hand-written PTX. Operands are laid out by the formulas of the manual, not by the machine's tables."""

import re

import numpy as np
import pytest
from paths import assert_same_bits

import emu
from emu import machine
from emu.workgroup import KernelError

COLUMNS, SHARED = 64, 1 << 15
A_AT, B_AT = 0, SHARED // 2
START = 1024  # the address of the first shared variable that the kernel names
ALL = "{" + ", ".join(f"%v{at}" for at in range(COLUMNS)) + "}"
SWIZZLES = {16: 0, 128: 2, 64: 4, 32: 6}
COMMIT = "@one tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [done];"
WAIT = "poll: mbarrier.try_wait.parity.shared.b64 ok, [done], 0; @!ok bra poll;"
FREE = f"@first tcgen05.dealloc.cta_group::1.sync.aligned.b32 base, {COLUMNS};"


def kernel(body):
    """Fills shared and tensor memory from arrays, runs the body, and copies tensor memory back."""
    return f""".version 8.8
    .target sm_100a
    .address_size 64
    .entry test(.param .u64 shared_bytes, .param .u64 words, .param .u64 seen) {{
        .shared .align 1024 .b8 tile[{SHARED}]; .shared .b64 done; .shared .b32 slot;
        .reg .b32 %v<{COLUMNS}>, tid, base, own, at, x, %t<3>;
        .reg .b64 from, row, out; .reg .pred one, first, ok, yes, no;
        mov.u32 tid, %tid.x; setp.eq.u32 one, tid, 0; setp.lt.u32 first, tid, 32; mov.pred yes, 1; mov.pred no, 0;
        mov.u32 at, tile; mad.lo.u32 at, tid, 16, at;
        @first tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], {COLUMNS};
        @one mbarrier.init.shared.b64 [done], 1;
        ld.param.u64 from, [shared_bytes]; mad.wide.u32 from, tid, 16, from;
        {" ".join(f"cp.async.cg.shared.global [at + {x}], [from + {x}], 16;" for x in range(0, SHARED, 2048))}
        cp.async.wait_all; fence.proxy.async; bar.sync 0;
        ld.shared.b32 base, [slot]; and.b32 own, tid, 96; shl.b32 own, own, 16; add.u32 own, own, base;
        ld.param.u64 row, [words]; mad.wide.u32 row, tid, {4 * COLUMNS}, row;
        ld.param.u64 out, [seen]; mad.wide.u32 out, tid, {4 * COLUMNS}, out;
        {" ".join(f"ld.global.b32 %v{x}, [row + {4 * x}];" for x in range(COLUMNS))}
        tcgen05.st.sync.aligned.32x32b.x{COLUMNS}.b32 [own], {ALL};
        tcgen05.wait::st.sync.aligned; tcgen05.fence::before_thread_sync; bar.sync 0;
        {body}
        {COMMIT}
        {WAIT}
        tcgen05.ld.sync.aligned.32x32b.x{COLUMNS}.b32 {ALL}, [own];
        tcgen05.wait::ld.sync.aligned;
        {" ".join(f"st.global.b32 [row + {4 * x}], %v{x};" for x in range(COLUMNS))}
        bar.sync 0;
        {FREE}
    }}"""


class Memories:
    def __init__(self):
        self.rng = np.random.default_rng(5)
        self.shared = self.rng.integers(256, size=SHARED, dtype=np.uint8)
        self.tensor = self.rng.integers(1 << 32, size=(128, COLUMNS), dtype=np.uint32)
        self.seen = np.zeros_like(self.tensor)

    def run(self, text):
        return machine.load(text).launch(grid=1, block=128, args=[self.shared, self.tensor, self.seen])

    def values(self, shape, format):
        return (self.rng.standard_normal(shape) * (1 if format.is_float else 40)).astype(format.dtype)

    def place(self, start, matrix, width=16, transposed=False, bits=None, padded=False):
        """Put a matrix [M or N, K] in shared memory, and return its descriptor."""
        lines = packed(matrix.T if transposed else matrix, bits, padded)
        line, byte = np.indices(lines.shape)
        is_wide = transposed and matrix.itemsize == 4
        depth = 4 if is_wide else 8
        down = depth * max(width, lines.shape[1]) + (0 if width > 16 else 48)
        along = depth * width
        address = start + line // depth * down + byte // width * along + line % depth * width + byte % width
        address ^= (address >> 7 & 3) << 5 if is_wide else (address >> 7 & width // 16 - 1) << 4
        self.shared[address] = lines
        leading, stride = (down, along) if transposed and width == 16 else (along, down)
        swizzle = 1 if is_wide else SWIZZLES[width]
        return f"{START + start >> 4 | leading << 12 | stride << 28 | 1 << 46 | swizzle << 61:#x}"


def packed(matrix, bits=None, padded=False):
    """As bytes. Padding follows every 16 elements, and is not zero."""
    data = np.ascontiguousarray(matrix).view(np.uint8)
    if bits not in (4, 6):
        return data
    fields = np.unpackbits(data[..., None], axis=-1, count=bits, bitorder="little")
    groups = np.packbits(fields.reshape(len(data), -1, 16 * bits), axis=-1, bitorder="little")
    if padded:
        groups = np.pad(groups, ((0, 0), (0, 0), (0, 16 - 2 * bits)), constant_values=0xEE)
    return groups.reshape(len(data), -1)


def descriptor(m, n, a=0, b=0, d=1, rest=0):
    return d << 4 | a << 7 | b << 10 | n >> 3 << 17 | m >> 4 << 24 | rest


def mma(kind, *operands):
    return f"@one tcgen05.mma.cta_group::1.kind::{kind} {', '.join(map(str, operands))};"


F16 = emu.instruction("sm_100", "tcgen05.mma.m128n32k16.f32.f16.f16")


@pytest.mark.parametrize(
    ("m", "first_lane", "width", "transposed", "negated"),
    [(128, 0, 16, 0, 0), (128, 0, 16, 3, 1), (64, 16, 32, 1, 2), (64, 0, 64, 2, 3), (128, 0, 128, 1, 0)],
)
def test_a_product_from_shared_memory(m, first_lane, width, transposed, negated):
    memory, rows = Memories(), np.arange(m)
    a, b = memory.values((m, 16), F16.a.format), memory.values((32, 16), F16.b.format)
    c = memory.values((m, 32), F16.c.format)
    lanes = rows if m == 128 else rows // 16 * 32 + rows % 16 + first_lane
    memory.tensor[lanes, 8:40] = c.view(np.uint32)
    expected = memory.tensor.copy()
    expected[lanes, 8:40] = emu.gemm(F16, -a if negated & 1 else a, -b.T if negated & 2 else b.T, c).view(np.uint32)
    factors = memory.place(A_AT, a, width, transposed & 1), memory.place(B_AT, b, width, transposed & 2)
    how = descriptor(m, 32, rest=negated << 13 | transposed << 15)
    run = memory.run(kernel(mma("f16", f"[base + {first_lane << 16 | 8}]", *factors, how, "{0, 0, 0, 0}", "yes")))
    assert_same_bits(memory.tensor, expected)
    assert (run.evidence, run.warnings) == ("documented", ())
    assert ["No B200 has checked" in each for each in run.caveats] == [True]


def test_transposed_tf32_has_a_swizzle_of_its_own():
    op, memory = emu.instruction("sm_100", inputs="tf32"), Memories()
    a, b = memory.values((128, 8), op.a.format), memory.values((32, 8), op.b.format)
    factors = memory.place(A_AT, a, 128, transposed=True), memory.place(B_AT, b, 32)
    memory.run(kernel(mma("tf32", "[base]", *factors, descriptor(128, 32, a=2, b=2, rest=1 << 15), "no")))
    assert_same_bits(memory.tensor[:, :32].view(np.float32), emu.gemm(op, a, b.T))


def test_a_commit_signals_each_block_of_its_mask():
    text = """.target sm_100a
    .entry test(.param .b16 blocks) {
        .shared .b64 done; .reg .pred ok, first; .reg .b32 rank; .reg .b16 mask;
        ld.param.b16 mask, [blocks]; mov.u32 rank, %cluster_ctarank; setp.eq.u32 first, rank, 0;
        mbarrier.init.shared.b64 [done], 1; barrier.cluster.arrive; barrier.cluster.wait;
        @first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [done], mask;
        poll: mbarrier.try_wait.parity.shared.b64 ok, [done], 0; @!ok bra poll;
    }"""
    program = machine.load(text)
    assert not program.launch(grid=2, block=1, cluster=2, args=[0b11]).warnings
    with pytest.raises(KernelError, match=r"(?s)deadlock.*workgroup \(1, 0, 0\)"):
        program.launch(grid=2, block=1, cluster=2, args=[0b01])


def test_a_is_copied_to_tensor_memory_and_multiplied_with_no_wait_between():
    memory = Memories()
    a, b = memory.values((128, 16), F16.a.format), memory.values((32, 16), F16.b.format)
    copy = f"@one tcgen05.cp.cta_group::1.128x256b [base + 32], {memory.place(A_AT, a, 32)};"
    memory.run(kernel(copy + mma("f16", "[base]", "[base + 32]", memory.place(B_AT, b), descriptor(128, 32), "no")))
    assert_same_bits(memory.tensor[:, 32:40], a.view(np.uint32))
    assert_same_bits(memory.tensor[:, :32].view(np.float32), emu.gemm(F16, a, b.T))


def test_scales_are_found_by_bits_that_are_known_only_at_run_time():
    op = emu.instruction("sm_100", inputs=("e4m3", "e2m1"), scales="e8m0")
    memory = Memories()
    a, b = memory.values((128, 32), op.a.format), memory.values((40, 32), op.b.format)
    a_scale, b_scale = (memory.rng.integers(120, 134, (rows, 1), np.uint8) for rows in (128, 40))
    as_bytes = memory.tensor.view(np.uint8).reshape(4, 32, COLUMNS, 4)
    for scale, column, byte in ((a_scale, 48, 2), (b_scale, 56, 1)):
        line = np.arange(len(scale))
        as_bytes[:, line % 32, column + line // 32, byte] = scale[:, 0]
    factors = memory.place(A_AT, a, 32), memory.place(B_AT, b, 64, bits=4, padded=True)
    how = f"""add.u32 x, base, 0x80000030; shr.u32 %t0, x, 1; and.b32 %t1, %t0, 0x60000000;
        or.b32 %t2, %t1, {descriptor(128, 40, b=5, d=0, rest=1 << 23 | 1 << 4)};"""
    memory.run(kernel(how + mma("mxf8f6f4.block_scale", "[base]", *factors, "%t2", "[x]", "[base + 56]", "no")))
    expected = emu.gemm(op, a, b.T, a_scale=a_scale, b_scale=b_scale.T)
    assert_same_bits(memory.tensor[:, :40].view(np.float32), expected)


@pytest.mark.parametrize(
    ("form", "quarters", "bits"),
    [
        ("128x128b", [0, 1, 2, 3], 8),
        ("64x128b.warpx2::02_13", [0, 1, 0, 1], 8),
        ("64x128b.warpx2::01_23.b8x16.b6x16_p32", [0, 0, 1, 1], 6),
        ("32x128b.warpx4.b8x16.b4x16_p64", [0, 0, 0, 0], 4),
    ],
)
def test_copies(form, quarters, bits):
    memory = Memories()
    rows = memory.rng.integers(1 << bits, size=(32 * max(quarters) + 32, 16), dtype=np.uint8)
    expected = memory.tensor.copy()
    expected[:, 4:8] = (rows << 2 if bits == 4 else rows).view(np.uint32).reshape(-1, 32, 4)[quarters].reshape(128, 4)
    source = memory.place(A_AT, rows, bits=bits, padded=True)
    run = memory.run(kernel(f"@one tcgen05.cp.cta_group::1.{form} [base + 4], {source};"))
    assert_same_bits(memory.tensor, expected)
    assert run.evidence == ("assumed" if bits == 4 else "documented")


# The (lane, column) of each register of threads 5 and 22, at .x2.
CELLS = {
    "32x32b": ([(5, 0), (5, 1)], [(22, 0), (22, 1)]),
    "16x64b": ([(9, 0), (9, 2)], [(5, 1), (5, 3)]),
    "16x128b": ([(1, 1), (9, 1), (1, 5), (9, 5)], [(5, 2), (13, 2), (5, 6), (13, 6)]),
    "16x256b": (
        [(1, 2), (1, 3), (9, 2), (9, 3), (1, 10), (1, 11), (9, 10), (9, 11)],
        [(5, 4), (5, 5), (13, 4), (13, 5), (5, 12), (5, 13), (13, 12), (13, 13)],
    ),
    "16x32bx2": ([(5, 0), (5, 1)], [(6, 2), (6, 3)]),
}


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("shape", CELLS)
def test_loads_and_stores(shape, is_packed):
    """Load from column 0, and store the same registers from column 32."""
    memory, count, lanes = Memories(), len(CELLS[shape][0]), int(shape[:2])
    registers, first = "{" + ", ".join(f"%v{at}" for at in range(count)) + "}", 32 - lanes
    pack, unpack = (".pack::16b", ".unpack::16b") if is_packed else ("", "")
    half = f", {2 << is_packed}" if shape == "16x32bx2" else ""
    before = memory.tensor.reshape(4, 32, COLUMNS).copy()
    body = f"""tcgen05.ld.sync.aligned.{shape}.x2{pack}.b32 {registers}, [own + {first << 16}]{half};
        tcgen05.st.sync.aligned.{shape}.x2{unpack}.b32 [own + {first << 16 | 32}]{half}, {registers};
        {" ".join(f"st.global.b32 [out + {4 * x}], %v{x};" for x in range(count))}"""
    memory.run(kernel(body))
    source = before[:, first:, :32]
    words = source[..., ::2] & 0xFFFF | source[..., 1::2] << 16 if is_packed else source
    for thread, cells in zip((5, 22), CELLS[shape], strict=True):
        assert_same_bits(memory.seen[thread::32, :count], words[:, *np.transpose(cells)])
    columns = count * 32 // lanes << is_packed
    before[:, first:, 32 : 32 + columns] = source[..., :columns] & (0xFFFF if is_packed else 0xFFFFFFFF)
    assert_same_bits(memory.tensor, before.reshape(128, COLUMNS))


def plain_product(memory):
    a, b = memory.values((128, 16), F16.a.format), memory.values((32, 16), F16.b.format)
    return kernel(mma("f16", "[base]", memory.place(A_AT, a), memory.place(B_AT, b), descriptor(128, 32), "no"))


def changed(text, old, new):
    assert old in text
    return text.replace(old, new)


@pytest.mark.parametrize(
    ("old", "new", "kind", "words"),
    [
        (WAIT, "bar.sync 0;", "pending", "column 0 of tensor memory is touched while .* writing"),
        (COMMIT, "@one mbarrier.arrive.shared.b64 _, [done];", "pending", "tensor memory"),
        (COMMIT, f"bar.sync 0; @one st.shared.b32 [tile], 1; {COMMIT}", "pending", "byte 0 of shared .* reading"),
        ("tcgen05.wait::st.sync.aligned;", "", "pending", "tensor memory"),
        ("before_thread_sync; bar.sync 0;", "before_thread_sync;", "race|pending", "tensor memory"),
        (WAIT, f"{FREE} ret;", "pending", "deallocation"),
        (COMMIT, "", "deadlock", "waiting"),
        ("f16 [base]", "f16 [base + 40]", "out-of-bounds", "lane 0, column 64 of tensor memory .* not allocated"),
        ("f16 [base]", "f16 [base + 0x100000]", "trap", "must start at lane 0"),
        ("@one tcgen05.mma", "@first tcgen05.mma", "trap", "Elect one"),
        ("[base], 0x40", "[base], 0x00", "trap", "Bits 46 to 48"),
        (FREE, "", "trap", "without freeing"),
        (FREE, FREE + FREE, "trap", "not an allocation"),
        ("[slot], 64", "[slot], 96", "trap", "96 columns .* power of two"),
        (COMMIT, "@first tcgen05.alloc.cta_group::1.sync.aligned.b32 [slot], 512;", "deadlock", "tcgen05.alloc"),
    ],
)
def test_a_planted_fault_is_found(old, new, kind, words):
    memory = Memories()
    with pytest.raises(KernelError) as found:
        memory.run(changed(plain_product(memory), old, new))
    assert any(re.fullmatch(kind, each.kind) and re.search(words, str(each)) for each in found.value.faults)


def test_a_load_that_is_never_waited_for_is_a_warning():
    memory = Memories()
    (warning,) = memory.run(changed(plain_product(memory), "tcgen05.wait::ld.sync.aligned;", "")).warnings
    assert warning.kind == "pending" and "no wait for an earlier load" in warning.message


def test_a_warp_reaches_its_own_lanes_whichever_it_names():
    memory = Memories()
    before = memory.tensor.copy()
    run = memory.run(changed(kernel(""), f"{ALL}, [own]", f"{ALL}, [base]"))
    assert_same_bits(memory.tensor, before)
    assert any("another warp's lanes" in each for each in run.caveats)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (mma("f16", "[base]", 0, 0, "tid", "no"), "must be a constant"),
        (mma("f16", "[base]", 0, 0, descriptor(128, 32, rest=4), "no"), "bits 0x4, .* sparsity"),
        (mma("f16", "[base]", 0, 0, descriptor(128, 32, a=3), "no"), "a format that kind::f16 does not"),
        (mma("f16", "[base]", 0, 0, descriptor(256, 32), "no"), "m256n32k16"),
        (mma("f16", "[base]", 0, 0, descriptor(128, 32), "no", 3), "scale-input-d"),
        (mma("f16", "[base]", 0, 0, descriptor(128, 32), "{0, 1, 0, 0}", "no"), "disable-output-lane"),
        ("tcgen05.mma.cta_group::2.kind::f16 [base], 0, 0, 0, no;", "cta_group::2. *kind::f16. It models .* one block"),
        ("tcgen05.mma.ws.cta_group::1.kind::f16 [base], 0, 0, 0, no;", "mma.ws"),
        ("tcgen05.mma.sp.cta_group::1.kind::f16 [base], 0, 0, [base], 0, no;", "mma.sp"),
        ("tcgen05.cp.cta_group::1.4x256b [base], 0;", "4x256b"),
        ("tcgen05.shift.cta_group::1.down [base];", "shift"),
        ("tcgen05.ld.red.sync.aligned.32x32b.x2.max.u32 {%v0, %v1}, x, [own];", "ld.red"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name_and_line(body, words):
    text = kernel(body)
    with pytest.raises(emu.Error, match=f"(?s)wavemu does not model tcgen05.*{words}") as refusal:
        machine.load(text)
    assert re.search(rf"[Ll]ine {text[: text.index(body)].count(chr(10)) + 1}\b", str(refusal.value))
