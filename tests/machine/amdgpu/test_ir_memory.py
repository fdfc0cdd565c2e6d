"""Address spaces, buffers, atomics, loads to LDS, and the checker's view of them."""

import struct

import numpy as np
import pytest
from ir_kernels import launch, module, words

import emu
from emu import machine
from emu.workgroup import KernelError

LDS = "@lds = addrspace(3) global [1024 x i32] undef, align 16"
TRITON = 'source_filename = "LLVMDialectModule"'
BOTH = "ptr addrspace(1) %in, ptr addrspace(1) %out"


def resource(size):
    arguments = f"ptr addrspace(1) %in, i16 0, i64 {size}, i32 0"
    return f"%rsrc = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1({arguments})"


def kinds(text, *args, **options):
    try:
        launch(text, *args, **options)
    except KernelError as error:
        return error.kinds
    return set()


def through_buffer(size, load, before="", block=4):
    body = f"""{resource(size)}
        %offset = mul i32 %tid, 8
        {load}
        %to = getelementptr <2 x i32>, ptr addrspace(1) %out, i32 %tid
        store <2 x i32> %pair, ptr addrspace(1) %to"""
    out = np.full(2 * block, -1, np.int32)
    run = launch(module(body, BOTH, before), np.arange(1, 7, dtype=np.int32), out, block=block)
    return out.tolist(), run


RAW = "%pair = call <2 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v2i32(ptr addrspace(8) %rsrc, i32 {}, i32 0, i32 0)"
FAT = """%fat = addrspacecast ptr addrspace(8) %rsrc to ptr addrspace(7)
    %at = getelementptr i8, ptr addrspace(7) %fat, i32 %offset
    %pair = load <2 x i32>, ptr addrspace(7) %at"""
WORDS = """%number = ptrtoint ptr addrspace(8) %rsrc to i128
    %words = bitcast i128 %number to <4 x i32>
    %pair = call <2 x i32> @llvm.amdgcn.raw.buffer.load.v2i32(<4 x i32> %words, i32 %offset, i32 0, i32 0)"""


@pytest.mark.parametrize("load", [RAW.format("%offset"), FAT, WORDS], ids=["raw", "fat", "words"])
def test_each_dword_past_a_buffers_size_is_zero_but_the_array_still_has_bounds(load):
    assert through_buffer(20, load)[0] == [1, 2, 3, 4, 5, 0, 0, 0]
    with pytest.raises(KernelError, match="out-of-bounds"):
        through_buffer(32, load)


def test_a_negative_offset_from_triton_is_a_warning_and_a_masked_lane_is_not():
    for offset, expected in ((-8, ["out-of-bounds"]), (-(2**31), [])):
        out, run = through_buffer(2**31 - 2, RAW.format(offset), TRITON)
        assert (out, [each.kind for each in run.warnings]) == ([0] * 8, expected)


def test_composable_kernels_store_under_a_mask():
    text = r"v_cmpx_le_u32 exec, 1, $4\0Abuffer_store_dword $0, $1, $2, 0 offen offset:$3\0As_mov_b64 exec $5"
    operands = "i32 7, i32 %offset, ptr addrspace(8) %rsrc, i32 4, i32 %mask, i64 -1"
    body = f"""{resource(16)}
        %offset = mul i32 %tid, 4
        %mask = and i32 %tid, 1
        call void asm sideeffect "{text}", "v,v,s,n,v,s"({operands})"""
    data = np.zeros(8, np.int32)
    launch(module(body, "ptr addrspace(1) %in"), data, block=8)
    assert data.tolist() == [0, 0, 7, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("scopes", "wait", "expected"),
    [
        (", !alias.scope !0", "", {"pending"}),
        (", !alias.scope !0", "call void @llvm.amdgcn.s.waitcnt(i32 -16257)", {"pending"}),  # for LDS only
        (", !alias.scope !0", "call void @llvm.amdgcn.s.waitcnt(i32 3954)", {"pending"}),  # vmcnt(2)
        (", !alias.scope !0", "call void @llvm.amdgcn.s.waitcnt(i32 3953)", set()),
        (", !alias.scope !0", 'call void asm sideeffect "s_waitcnt vmcnt($0) lgkmcnt(0)", "n"(i32 1)', set()),
        (", !alias.scope !0", 'call void asm sideeffect "s_waitcnt 0xF71", ""()', set()),
        ("", "", set()),  # the back end waits by itself
    ],
)
def test_a_load_to_lds_is_pending_until_vmcnt_covers_it(scopes, wait, expected):
    arguments = "ptr addrspace(8) %rsrc, ptr addrspace(3) {}, i32 4, i32 %offset, i32 0, i32 0, i32 0"
    copy = f"call void @llvm.amdgcn.raw.ptr.buffer.load.lds({arguments})"
    body = f"""{resource(8)}
        %offset = mul i32 %tid, 4
        {copy.format("inttoptr (i32 2147483647 to ptr addrspace(3))")}{scopes}
        {copy.format("@lds")}{scopes}
        {copy.format("getelementptr (i32, ptr addrspace(3) @lds, i32 64)")}{scopes}
        {wait}
        %at = getelementptr i32, ptr addrspace(3) @lds, i32 %tid
        %r = load i32, ptr addrspace(3) %at
        store i32 %r, ptr addrspace(1) %own"""
    out = np.ones(64, np.int32)
    assert kinds(module(body, BOTH, LDS), np.int32([5, 6]), out, target="gfx950") == expected
    assert expected or out.tolist() == [5, 6] + [0] * 62


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        *{"add": 16, "sub": 4, "xchg": 3, "and": 0, "or": 11, "xor": 10, "umin": 0, "max": 10}.items(),
        *{"uinc_wrap": 3, "udec_wrap": 3, "usub_sat": 4, "nand": -2}.items(),
    ],
)
def test_atomics_take_the_lanes_in_turn(operation, expected):
    out = np.int32([10])
    launch(module(f"%old = atomicrmw {operation} ptr addrspace(1) %out, i32 %tid monotonic, align 4"), out, block=4)
    assert out.tolist() == [expected]


@pytest.mark.parametrize(("ordering", "expected"), [("release", set()), ("monotonic", {"race"})])
def test_a_lock_orders_memory_only_if_it_releases(ordering, expected):
    body = f"""br label %spin
        spin:
        %pair = cmpxchg ptr addrspace(1) %in, i32 0, i32 1 syncscope("agent") acquire monotonic, align 4
        %has_it = extractvalue {{ i32, i1 }} %pair, 1
        br i1 %has_it, label %inside, label %spin
        inside:
        %count = load i32, ptr addrspace(1) %out
        %more = add i32 %count, 1
        store i32 %more, ptr addrspace(1) %out
        store atomic i32 0, ptr addrspace(1) %in syncscope("agent") {ordering}, align 4"""
    out = np.zeros(1, np.int32)
    assert kinds(module(body, BOTH), np.zeros(1, np.int32), out, block=1, grid=5) == expected
    assert expected or out.tolist() == [5]


def test_flat_pointers_reach_lds_and_private_memory():
    body = """%private = alloca [2 x i32], align 4, addrspace(5)
        %mine = addrspacecast ptr addrspace(5) %private to ptr
        %ours = getelementptr i32, ptr addrspacecast (ptr addrspace(3) @lds to ptr), i32 %tid
        %is_odd = trunc i32 %tid to i1
        %either = select i1 %is_odd, ptr %mine, ptr %ours
        store i32 0, ptr addrspace(5) %private
        store i32 %tid, ptr %either
        %back = addrspacecast ptr %mine to ptr addrspace(5)
        %value = load i32, ptr addrspace(5) %back
        %is_shared = call i1 @llvm.amdgcn.is.shared(ptr %either)
        %r = select i1 %is_shared, i32 100, i32 %value
        store i32 %r, ptr addrspace(1) %own"""
    assert words(body, before=LDS, block=4) == [100, 1, 100, 3]


@pytest.mark.parametrize("length", ["21", "160", "%n"])
@pytest.mark.parametrize(("to", "origin"), [(3, 0), (0, 3)])
def test_memmove_and_memset(length, to, origin):
    body = f"""%to = getelementptr i8, ptr %p, i32 {to}
        %from = getelementptr i8, ptr %p, i32 {origin}
        %far = getelementptr i8, ptr %p, i32 200
        call void @llvm.memmove.p0.p0.i64(ptr align 1 %to, ptr %from, i64 {length}, i1 false)
        call void @llvm.memset.p0.i64(ptr %far, i8 7, i64 {length}, i1 false)"""
    data, count = np.arange(400).astype(np.uint8), 37 if length == "%n" else int(length)
    expected = data.copy()
    expected[to : to + count], expected[200 : 200 + count] = data[origin : origin + count], 7
    launch(module(body, "ptr %p, i64 %n"), data, 37, block=1)
    assert np.array_equal(data, expected)


def test_a_masked_load_does_not_touch_what_is_masked_off():
    arguments = "ptr addrspace(1) %out, i32 4, <2 x i1> <i1 true, i1 false>, <2 x i32> splat (i32 9)"
    body = f"""%pair = call <2 x i32> @llvm.masked.load.v2i32.p1({arguments})
        %sum = call i32 @llvm.vector.reduce.add.v2i32(<2 x i32> %pair)
        store i32 %sum, ptr addrspace(1) %out"""
    assert words(body, block=1) == [9]


def test_structures_variables_and_hidden_arguments():
    before = """%"struct.a b" = type { i8, ptr }
        @table = addrspace(1) global { i16, [2 x i32] } { i16 1, [2 x i32] [i32 20, i32 30] }
        @last = private addrspace(4) constant ptr addrspace(1) getelementptr (i8, ptr addrspace(1) @table, i64 8)"""
    body = """%field = getelementptr %"struct.a b", ptr addrspace(4) %given, i64 0, i32 1
        %to = load ptr, ptr addrspace(4) %field
        %entry.at = load ptr addrspace(1), ptr addrspace(4) @last
        %thirty = load i32, ptr addrspace(1) %entry.at
        %hidden = call ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()
        %groups = load i32, ptr addrspace(4) %hidden
        %packet = call ptr addrspace(4) @llvm.amdgcn.dispatch.ptr()
        %threads.at = getelementptr i8, ptr addrspace(4) %packet, i64 12
        %threads = load i32, ptr addrspace(4) %threads.at
        %both = insertvalue [3 x i32] zeroinitializer, i32 %thirty, 0
        %more = insertvalue [3 x i32] %both, i32 %groups, 1
        %all = insertvalue [3 x i32] %more, i32 %threads, 2
        store [3 x i32] %all, ptr %to"""
    out = np.zeros(3, np.int32)
    text = module(body, 'i1 %flag, ptr addrspace(4) byref(%"struct.a b") align 8 %given', before)
    launch(text, True, machine.Struct(struct.pack("<BxxxxxxxQ", 1, 0), {8: out}), grid=3, block=5)
    assert out.tolist() == [30, 3, 15]


@pytest.mark.parametrize(
    ("target", "bytes_each", "stride", "ways"),
    [("gfx942", 4, 4, 1), ("gfx942", 4, 8, 2), ("gfx950", 4, 8, 2), ("gfx942", 16, 16, 1), ("gfx1201", 16, 32, 2)],
)
def test_bank_conflicts_of_a_strided_read(target, bytes_each, stride, ways):
    body = f"""%at = getelementptr [{stride} x i8], ptr addrspace(3) @lds, i32 %tid
        %r = load <{bytes_each} x i8>, ptr addrspace(3) %at"""
    run = launch(module(body, "", LDS), target=target, bank_conflicts=True)
    assert [each.ways for each in run.bank_conflicts] == ([ways] if ways > 1 else [])


def test_a_wide_read_meets_the_lanes_of_its_own_phase():
    """Lanes 1 and 20 want other words of the same banks. They share a phase on CDNA3, but not on RDNA4."""
    body = """%is_20 = icmp eq i32 %tid, 20
        %at = getelementptr [128 x i8], ptr addrspace(3) @lds, i1 %is_20
        %in_lds = getelementptr i8, ptr addrspace(3) %at, i32 128
        %is_1 = icmp eq i32 %tid, 1
        %takes_part = or i1 %is_1, %is_20
        br i1 %takes_part, label %read, label %done
        read:
        %r = load <4 x i32>, ptr addrspace(3) %in_lds
        br label %done
        done:"""
    counts = [
        len(launch(module(body, "", LDS), target=x, bank_conflicts=True).bank_conflicts) for x in ("gfx942", "gfx1201")
    ]
    assert counts == [1, 0]
    with pytest.raises(emu.Error, match="no published rules for the banks of gfx90a"):
        launch(module(body, "", LDS), target="gfx90a", bank_conflicts=True)
