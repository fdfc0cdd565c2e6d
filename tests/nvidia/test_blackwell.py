"""6-bit and 4-bit floats, and block scales, on sm_120 and sm_100."""

from dataclasses import replace

import numpy as np
import pytest
from commands import wavemu
from paths import assert_routes_agree, assert_same_bits, execute_on, gaussian, plain, random_matrices
from recordings import cases, path

import emu
import golden
from emu.arithmetic.loops.arrays import ArrayRunner

NVFP4 = emu.instruction("RTX 5090", inputs="nvfp4")
MXFP4 = emu.instruction("RTX 5090", inputs="mxfp4")
MXFP8 = emu.instruction("RTX 5090", inputs="mxfp8")


def values_of(op, arrays):
    return {name: emu.from_bits(bits, op.operands[name].format) for name, bits in arrays.items()}


def test_the_published_model_on_both_paths_and_on_tcgen05():
    found = cases(path("nvidia/blackwell-model-dots.npz"))[0]
    assert len(found) == 79
    on_tcgen05 = {op.arithmetic for op in emu.instructions("B200") if op.opcode == "tcgen05"}
    for case, arrays in found.items():
        op = emu.instruction(*case.split("/"))
        given = values_of(op, arrays)
        d = given.pop("d")
        assert_same_bits(op.dot(**given), d, case)
        assert_same_bits(plain(op).dot(**given), d, case)
        assert op.arithmetic in on_tcgen05


def test_an_rtx_5070_ti_through_the_registers_padding_and_all():
    for case, arrays in cases(path("nvidia/blackwell-recorded-dots.npz"))[0].items():
        op, d = emu.instruction(*case.split("/")), arrays.pop("d")
        words = {}
        for name, bits in arrays.items():  # each dot product is output (0, 0) of a tile
            operand = op.operands[name]
            if operand.width == 8:  # whole bytes were recorded
                operand = replace(operand, format=emu.get_format("u8"), read_as=None)
            tiles = np.zeros((len(d), *operand.shape), bits.dtype)
            line = tiles[:, :, 0] if name.startswith("b") else tiles[:, 0]
            line[:, : bits[0].size] = bits.reshape(len(d), -1)
            words[name] = operand.pack(emu.from_bits(tiles, operand.format))
        for tiles in np.array_split(np.arange(len(d)), 8):  # a larger job would compile kernels of its own
            a, b, c = (words[name][tiles] for name in "abc")
            scales = {name: x[tiles] for name, x in words.items() if "scale" in name}
            assert_same_bits(op.d.unpack(op.execute(a, b, c, **scales))[:, 0, 0], d[tiles], case)

        as_read = emu.instruction("sm_120", op.name.replace("e2m1", "e2m3")) if op.k == 32 else op
        used = {name: bits & ((1 << as_read.operands[name].format.bits) - 1) for name, bits in arrays.items()}
        assert_same_bits(plain(as_read).dot(**values_of(as_read, used)), d, case)


def test_a_group_that_cancels_still_raises_the_alignment():
    a, b = emu.cast([1, -1] + [0] * 62, "e2m1"), emu.cast(np.ones(64), "e2m1")
    c = np.float32(1 + 2**-20)
    for op in (MXFP4, plain(MXFP4)):
        high, one = np.uint8([127 + 16, 127]), np.uint8([127, 127])
        assert op.dot(a, b, c, a_scale=high, b_scale=one) == 1  # c is cut at 2**(16 - 35)
        assert op.dot(a, emu.cast(np.zeros(64), "e2m1"), c, a_scale=high, b_scale=one) == c


def test_ue4m3_ignores_its_top_bit_and_a_nan_scale_spoils_even_zeros():
    ones, zeros = emu.cast(np.ones(64), "e2m1"), emu.cast(np.zeros(64), "e2m1")
    one = np.uint8([0x38] * 4)
    for op in (NVFP4, plain(NVFP4)):
        assert op.dot(ones, ones, a_scale=np.uint8([0xB8, 0x40, 0x80, 0x01]), b_scale=one) == 16 * (1 + 2 + 2**-9)
        assert emu.to_bits(op.dot(zeros, zeros, a_scale=np.uint8([0, 0, 0xFF, 0]), b_scale=one)) == 0x7FFFFFFF


@pytest.mark.parametrize("op", [MXFP8, MXFP4, NVFP4], ids=repr)
def test_the_twin_follows_changed_parameters(op):
    for seed, changes in enumerate(
        [
            {"rounding": "down", "zero_sign": "ieee", "overflow": "ieee", "alignment": "down", "fraction_bits": 12},
            {"rounding": "nearest_even", "alignment": "up", "flush_inputs": True, "flush_result": True, "floor": -20},
            {"fraction_bits": 70, "result_bits": 13},
        ]
    ):
        assert_routes_agree(replace(op.arithmetic, **changes), seed, rows=1, compiled=False)


def test_e2m1_left_in_the_low_bits_of_its_byte_is_read_as_e2m3():
    op = emu.instruction("sm_120", inputs="e2m1")
    a, b = (x.pack(emu.cast(np.ones(x.shape), "e2m1")) for x in (op.a, op.b))
    c = np.zeros(op.c.packed_shape, np.uint32)
    assert (a == 0x08080808).all()
    assert (op.d.unpack(op.execute(a | 0xC0C0C0C0, b, c)) == 32).all()
    assert (op.d.unpack(op.execute(a >> 2, b, c)) == 32 * 0.25).all()
    with pytest.raises(emu.Error, match="holds 0x02, which the hardware reads as e2m3: e2m1 belongs 2 bits up"):
        op.a.unpack(a >> 2)


@pytest.mark.parametrize(("op", "byte"), [(MXFP8, 3), (MXFP4, 2), (NVFP4, 0)], ids=repr)
def test_the_selectors_choose_the_lanes_and_bytes_of_the_scales(op, byte):
    rng, count = np.random.default_rng(0), op.a_scale.shape[1]
    given = random_matrices(rng, op)
    a_bytes, b_bytes = rng.integers(0, 256, (2, 32, 4), np.uint8)
    for row in range(16):
        a_bytes[4 * (row % 8) + 2 + row // 8, byte : byte + count] = emu.to_bits(given["a_scale"][row])
    for column in range(8):
        b_bytes[4 * column + 3, :count] = emu.to_bits(given["b_scale"][:, column])
    chosen = emu.instruction("sm_120", op.name, byte_id_a=byte, thread_id_a=1, thread_id_b=3)
    a, b, c = (op.operands[name].pack(given[name]) for name in "abc")
    d = chosen.execute(a, b, c, a_scale=a_bytes.view(np.uint32), b_scale=b_bytes.view(np.uint32))
    assert_same_bits(d, execute_on(op, given))


@pytest.mark.parametrize(
    ("target", "name", "options"),
    [
        ("sm_120a", "mma.sync.aligned.kind::f8f6f4.m16n8k32.row.col.f32.e4m3.e4m3.f32", {"inputs": "e4m3"}),
        (
            "sm_120f",
            "mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0",
            {"inputs": "mxfp4"},
        ),
        (
            "sm_121a",
            "mma.sync.aligned.kind::mxf4nvf4.sp::ordered_metadata.block_scale.scale_vec::4X.m16n8k128.row.col"
            ".f32.e2m1.e2m1.f32.ue4m3",
            {"inputs": "e2m1", "scales": "float8_e4m3fn", "sparse": True},
        ),
        ("sm_90a", "wgmma.mma_async.sp.sync.aligned.m64n8k64.f32.e4m3.e4m3", {"inputs": "e4m3", "sparse": True}),
    ],
)
def test_spellings_as_real_code_has_them(target, name, options):
    assert emu.instruction(target, name) == emu.instruction(target, **options)


def test_tcgen05_is_found_at_any_legal_shape():
    name = "tcgen05.mma.m{}n{}k64.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.ue4m3"
    op = emu.instruction("B200", name.format(128, 256))
    assert (op.m, op.n, op.arithmetic, op.evidence.arithmetic) == (128, 256, NVFP4.arithmetic, "modelled")
    assert emu.instruction("B300", name.format(128, 48)).evidence.arithmetic == "assumed"
    for target, m, n in (("B200", 64, 8), ("B200", 128, 12), ("sm_120", 128, 16)):
        with pytest.raises(emu.Error, match=r"It models the dense tcgen05\.mma of one CTA"):
            emu.instruction(target, name.format(m, n))


def tiled(scales):
    rows, blocks = scales.shape
    across = -(-blocks // 4)
    flat = np.zeros(-(-rows // 128) * across * 512, scales.dtype)
    row, block = np.indices(scales.shape)
    flat[512 * (row // 128 * across + block // 4) + 16 * (row % 32) + 4 * (row % 128 // 32) + block % 4] = scales
    return flat


def test_untiling_scales():
    scales = np.arange(300 * 6, dtype=np.int32).reshape(300, 6)
    assert np.array_equal(emu.untile_scales(tiled(scales).reshape(384, 8), 300, 6), scales)
    with pytest.raises(emu.Error, match="There are 1800 scales, but 300 rows of 6 take 3072 in tiles of 128 by 4"):
        emu.untile_scales(scales, 300, 6)


@pytest.mark.parametrize("op", [MXFP4, NVFP4], ids=repr)
def test_operands_as_pytorch_holds_them(op):
    torch = pytest.importorskip("torch")
    rng, m, n, k = np.random.default_rng(1), 5, 7, 128
    a, weights = gaussian(rng, "e2m1", (m, k), 3), gaussian(rng, "e2m1", (n, k), 3)
    a_scale, w_scale = (gaussian(rng, op.a_scale.format, (rows, k // op.scale_block)) for rows in (m, n))
    expected = emu.gemm(op, a, weights.T, a_scale=a_scale, b_scale=w_scale.T)
    x, w = (
        torch.from_numpy(bits[:, ::2] | bits[:, 1::2] << 4).view(torch.float4_e2m1fn_x2)
        for bits in map(emu.to_bits, (a, weights))
    )
    for dtype in (torch.uint8, getattr(torch, op.a_scale.format.dtype.name)):
        x_tiles, w_tiles = (torch.from_numpy(tiled(emu.to_bits(each))).view(dtype) for each in (a_scale, w_scale))
        blocks = k // op.scale_block
        scales = {"a_scale": emu.untile_scales(x_tiles, m, blocks), "b_scale": emu.untile_scales(w_tiles, n, blocks).T}
        assert golden.check(op, x, w.t(), expected, **scales).verdict == "exact"


def test_a_command_takes_tiled_scales(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = random_matrices(np.random.default_rng(3), NVFP4)
    golden.write("a.npz", given["a"]), golden.write("b.npz", given["b"]), np.save("c.npy", given["c"])
    tiled(given["a_scale"]).tofile("s.bin"), np.save("t.npy", emu.to_bits(tiled(given["b_scale"].T)).reshape(32, 16))
    line = "gemm sm_120 a.npz b.npz --c c.npy -f nvfp4 -o d.npy --tiled-scales --a-scale s.bin --b-scale "
    assert wavemu(*(line + "t.npy").split()).status == 0
    assert_same_bits(np.load("d.npy"), NVFP4.mma(**given))
    golden.write("plain.npz", given["b_scale"])
    assert "plain.npz:d does not fit --tiled-scales. There are 32 scales" in wavemu(*(line + "plain.npz").split()).err


@pytest.mark.parametrize(
    ("op", "changes"),
    [(MXFP8, "floor=-134 floor=-132"), (MXFP4, "floor=-140 floor=-138 group=8 group=32"), (NVFP4, "group=8")],
    ids=["mxfp8", "mxfp4", "nvfp4"],
)
def test_generated_vectors_pin_the_floor_and_the_groups(op, changes):
    runner = ArrayRunner(*golden.generate_dots(op, 1000).outputs())
    expected = runner.through(op.arithmetic)
    for name, value in (change.split("=") for change in changes.split()):
        assert (runner.through(replace(op.arithmetic, **{name: int(value)})) != expected).any(), (name, value)


def test_scaled_dot_products_can_be_checked():
    rng = np.random.default_rng(2)
    a, b, c = gaussian(rng, "e2m1", (9, 64)), gaussian(rng, "e2m1", (9, 64)), gaussian(rng, "f32", 9)
    scales = {name: gaussian(rng, "ue4m3", (9, 4)) for name in ("a_scale", "b_scale")}
    assert golden.check_dots(NVFP4, a, b, c, NVFP4.dot(a, b, c, **scales), **scales).verdict == "exact"
