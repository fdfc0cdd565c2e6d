"""What sm_100 and sm_120 add besides tcgen05: narrow formats in products, moves, conversions and copies, and f32x2."""

import ml_dtypes
import numpy as np
import pytest
from paths import assert_same_bits

import emu
from emu import machine

RNG_SEED = 120
LANE = np.arange(32)
G, T = LANE // 4, LANE % 4


def on_registers(body, registers, shared=None):
    """Run a body on a warp's %r0, %r1 and so on, and return them. `row` points to the lane's row of `shared`."""
    file, count = np.array(registers, np.uint32), np.shape(registers)[1]
    text = f""".version 8.8
    .target sm_120a
    .address_size 64
    .entry test(.param .u64 file, .param .u64 rows) {{
        .shared .align 16 .b8 tile[512];
        .reg .b32 %r<{count}>, %w<4>, lane, row; .reg .b64 at, there, %d<3>; .reg .b16 h; .reg .b8 byte, spare;
        mov.u32 lane, %laneid; mov.u32 row, tile; mad.lo.u32 row, lane, 16, row;
        ld.param.u64 at, [file]; mad.wide.u32 at, lane, {4 * count}, at;
        ld.param.u64 there, [rows]; mad.wide.u32 there, lane, 16, there;
        ld.global.v4.b32 {{%w0, %w1, %w2, %w3}}, [there]; st.shared.v4.b32 [row], {{%w0, %w1, %w2, %w3}}; bar.sync 0;
        {" ".join(f"ld.global.b32 %r{x}, [at + {4 * x}];" for x in range(count))}
        {body}
        {" ".join(f"st.global.b32 [at + {4 * x}], %r{x};" for x in range(count))}
        bar.sync 0; ld.shared.v4.b32 {{%w0, %w1, %w2, %w3}}, [row]; st.global.v4.b32 [there], {{%w0, %w1, %w2, %w3}};
    }}"""
    rows = np.zeros((32, 16), np.uint8) if shared is None else shared
    assert not machine.load(text).launch(grid=1, block=32, args=[file, rows]).warnings
    return file


def padded(elements, bits):
    """Rows of 16 elements, packed from the low bits up, and then filled to 16 bytes."""
    fields = np.unpackbits(elements[..., None], axis=-1, count=bits, bitorder="little").reshape(len(elements), -1)
    return np.pad(np.packbits(fields, axis=-1, bitorder="little"), ((0, 0), (0, 16 - 2 * bits)), constant_values=0xEE)


def test_a_block_scaled_product_takes_its_scales_from_the_lanes_and_bytes_selected():
    name = "mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e2m1.f32.ue8m0"
    op, rng = emu.instruction("sm_120", name), np.random.default_rng(RNG_SEED)
    a, b, c = (rng.standard_normal(each.shape).astype(each.format.dtype) for each in (op.a, op.b, op.c))
    scales = rng.integers(120, 134, (32, 2, 4), np.uint8)
    file = np.hstack([op.a.pack(a), op.b.pack(b), op.c.pack(c), scales.view(np.uint32)[..., 0]])
    d = "{%r6, %r7, %r8, %r9}"
    file = on_registers(f"{name} {d}, {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}}, {d}, %r10, {{3, 1}}, %r11, {{1, 2}};", file)
    row = np.arange(16)
    a_scale, b_scale = scales[4 * (row % 8) + 2 + row // 8, 0, 3], scales[4 * np.arange(8) + 2, 1, 1]
    assert_same_bits(op.d.unpack(file[:, 6:10]), op.mma(a, b, c, a_scale=a_scale[:, None], b_scale=b_scale[None]))


@pytest.mark.parametrize(
    ("form", "bits"),
    [
        ("m16n16.x2.trans.shared.b8", 8),
        ("m16n16.x2.trans.shared.b8x16.b4x16_p64", 4),
        ("m8n16.x4.shared.b8x16.b4x16_p64", 4),
        ("m8n16.x4.shared.b8x16.b6x16_p32", 6),
    ],
)
def test_loading_matrices_of_bytes(form, bits):
    rows = np.random.default_rng(RNG_SEED).integers(1 << bits, size=(32, 16), dtype=np.uint8)
    body = f"ldmatrix.sync.aligned.{form} {{%r0, %r1, %r2, %r3}}, [row];"
    file = on_registers(body, np.zeros((32, 4)), padded(rows, bits))
    eights = np.vstack([rows[:16].T, rows[16:].T]) if "trans" in form else rows
    assert_same_bits(file, np.ascontiguousarray(eights).view(np.uint32).reshape(4, 32).T)


def test_storing_matrices_of_bytes_transposes_an_accumulator():
    matrices, rows = np.arange(256, dtype=np.uint8).reshape(2, 16, 8), np.zeros((32, 16), np.uint8)
    slots = [matrices[:, G + 8 * (at // 2), 2 * T + at % 2].T for at in range(4)]
    file = np.ascontiguousarray(np.stack(slots, axis=-1)).view(np.uint32)[..., 0]
    on_registers("stmatrix.sync.aligned.m16n8.x2.trans.shared.b8 [row], {%r0, %r1};", file, rows)
    assert_same_bits(rows[:16], matrices.transpose(0, 2, 1).reshape(16, 16))
    assert not rows[16:].any()


@pytest.mark.parametrize("name", ["e2m1", "e2m3", "e3m2"])
def test_narrow_conversions_round_to_even_and_saturate(name):
    format = emu.instruction("sm_120", inputs=name).a.format
    grid = np.arange(1 << format.bits - 1, dtype=np.uint8).view(format.dtype).astype(np.float32)
    ties = np.resize(np.append((grid[1:] + grid[:-1]) / 2, np.float32(np.inf)), 32)
    pairs = np.stack([ties, -np.nextafter(ties, np.float32(0))], axis=1)
    narrow, widen = ("byte", "mov.b16 h, {byte, spare};") if format.bits == 4 else ("h", "")
    body = f"""cvt.rn.satfinite.{name}x2.f32 {narrow}, %r1, %r0; {widen}
        cvt.rn.f16x2.{name}x2 %r1, {narrow}; cvt.u32.u16 %r0, h;"""
    file = on_registers(body, pairs.view(np.uint32))
    expected = np.clip(pairs, -grid[-1], grid[-1]).astype(format.dtype)
    low, high = expected.view(np.uint8).astype(np.uint32).T
    assert_same_bits(file[:, 0], low | high << (4 if format.bits == 4 else 8))
    assert_same_bits(file[:, 1:].copy().view(np.float16), expected.astype(np.float16))


def test_conversions_of_scales():
    values = [1.0, 1.5, 2.0**-126, 2.0**-127, 0.0, 3e38, np.inf, np.nan]
    file = np.repeat(np.resize(np.float32(values), 32).view(np.uint32)[:, None], 3, axis=1)
    body = """cvt.rz.satfinite.ue8m0x2.f32 h, 0f00000000, %r0; cvt.u32.u16 %r0, h; cvt.rn.bf16x2.ue8m0x2 %r2, h;
        cvt.rp.ue8m0x2.f32 h, 0f00000000, %r1; cvt.u32.u16 %r1, h;"""
    down, up, back = on_registers(body, file)[:8].T
    assert down.tolist() == [127, 127, 1, 0, 0, 254, 254, 255]
    assert up.tolist() == [127, 128, 1, 0, 0, 255, 255, 255]
    powers = down.astype(np.uint8).view(ml_dtypes.float8_e8m0fnu).astype(np.float32)
    np.testing.assert_array_equal((back << 16).view(np.float32), powers)


def test_pairs_of_f32():
    x = np.random.default_rng(RNG_SEED).standard_normal((32, 6)).astype(np.float32)
    body = """mov.b64 %d0, {%r0, %r1}; mov.b64 %d1, {%r2, %r3}; mov.b64 %d2, {%r4, %r5};
        fma.rn.f32x2 %d2, %d0, %d1, %d2; mul.rn.f32x2 %d1, %d0, %d1; sub.rn.f32x2 %d0, %d0, %d1;
        mov.b64 {%r0, %r1}, %d0; mov.b64 {%r2, %r3}, %d1; mov.b64 {%r4, %r5}, %d2;"""
    a, b, c = np.hsplit(x, 3)
    expected = np.hstack([a - a * b, a * b, (a.astype(float) * b + c).astype(np.float32)])
    assert_same_bits(on_registers(body, x.view(np.uint32)).view(np.float32), expected)


@pytest.mark.parametrize(("dtype", "bits", "piece"), [("16u4_align8b", 4, 16), ("16u4_align16b", 4, 8), (15, 6, 12)])
def test_a_tensor_copy_of_narrow_elements_counts_their_packed_bytes(dtype, bits, piece):
    tensor = np.random.default_rng(RNG_SEED).integers(1, 256, (3, 32 * bits), np.uint8)
    box = np.vstack([tensor[1:, 16 * bits :], np.zeros((2, 16 * bits), np.uint8)]).reshape(-1, piece)
    text = f""".target sm_120a
    .entry test(.param .align 64 .b8 map[128], .param .u64 out) {{
        .shared .align 128 .b8 tile[512]; .shared .b64 done; .reg .b64 at, to; .reg .pred ok;
        {" ".join(f"st.shared.v2.b64 [tile + {x}], {{0, 0}};" for x in range(0, 512, 16))}
        mbarrier.init.shared.b64 [done], 1; mbarrier.arrive.expect_tx.shared.b64 _, [done], {box.size};
        mov.b64 at, map; cvta.param.u64 at, at; ld.param.u64 to, [out]; fence.proxy.async;
        cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes [tile], [at, {{128, 1}}], [done];
        poll: mbarrier.try_wait.parity.shared.b64 ok, [done], 0; @!ok bra poll;
        cp.async.bulk.global.shared::cta.bulk_group [to], [tile], 512;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
    }}"""
    out, expected = np.ones((32, 16), np.uint8), np.zeros((32, 16), np.uint8)
    tensor_map = machine.TensorMap(tensor, dtype=dtype, dims=[256, 3], strides=[32 * bits], box=[128, 4])
    machine.load(text).launch(grid=1, block=1, args=[tensor_map, out])
    expected[: len(box), :piece] = box
    assert_same_bits(out, expected)


def test_a_padded_map_needs_the_box_that_the_driver_does():
    with pytest.raises(emu.Error, match=r"needs box\[0\] = 128"):
        machine.TensorMap(np.zeros(128, np.uint8), dtype="16u4_align16b", dims=[256], strides=[], box=[64])
