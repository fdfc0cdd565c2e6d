import numpy as np
import pytest
from paths import assert_same_bits, gaussian

import emu


def declare(target, shape, inputs, accumulator, orders=("row_major", "col_major"), **options):
    a, b = (
        emu.fragment(target, f"matrix_{side}", *shape, inputs, order, **options)
        for side, order in zip("ab", orders, strict=True)
    )
    return a, b, emu.fragment(target, "accumulator", *shape, accumulator, **options)


def load(frag, matrix, order):
    """From an offset in padded memory."""
    padded = np.pad(matrix if order == "row_major" else matrix.T, ((1, 0), (0, 8)))
    emu.load_matrix_sync(frag, padded.ravel()[padded.shape[1] :], padded.shape[1], layout=order)


def stored(frag, shape, order):
    memory = np.zeros(shape if order == "row_major" else shape[::-1], frag.format.dtype)
    emu.store_matrix_sync(memory.ravel(), frag, memory.shape[1], layout=order)
    return memory if order == "row_major" else memory.T


def packed(k, depth, groups=4):
    """The k of successive instructions when each lane's k are adjacent."""
    return np.arange(k).reshape(groups, k // depth, -1).transpose(1, 0, 2).ravel()


CASES = [
    ("gfx942", (16, 16, 16), "f16", {}, None),
    ("gfx942", (16, 16, 64), "f16", {}, packed(64, 16)),
    ("gfx942", (32, 64, 32), "bf16", {}, packed(32, 16)),
    ("gfx942", (32, 32, 64), "e4m3fnuz", {}, packed(64, 32)),
    ("gfx950", (16, 16, 32), "f16", {}, None),
    ("gfx90a", (16, 16, 32), "s8", {}, None),
    ("gfx90a", (16, 16, 16), "f32", {}, packed(16, 4)),
    ("gfx90a", (16, 16, 4), "f64", {}, None),
    ("gfx942", (16, 16, 64), "f16", {"convention": "rocwmma-1.6"}, packed(32, 16)),
    ("gfx942", (32, 32, 16), "f16", {"convention": "rocwmma-1.6"}, packed(16, 8, groups=2)),
    ("gfx942", (32, 32, 8), "f16", {}, None),
    ("gfx1100", (16, 16, 16), "f16", {}, None),
    ("gfx1201", (16, 16, 16), "e4m3", {"lanes": 64}, None),
    ("sm_90", (32, 8, 16), "f16", {}, None),
    ("sm_80", (16, 8, 16), "bf16", {}, None),
    ("vortex-simx", (8, 4, 8), "f16", {}, None),
    ("vortex-tfr", (16, 16, 64), "e4m3", {"lanes": 32}, None),
    ("vortex-tfr", (8, 8, 8), "tf32", {"lanes": 8}, None),
]


@pytest.mark.parametrize("orders", [("row_major", "col_major"), ("col_major", "row_major")])
@pytest.mark.parametrize(("target", "shape", "inputs", "options", "k_order"), CASES)
def test_load_multiply_store_equals_gemm(target, shape, inputs, options, k_order, orders):
    op, rng, (m, n, k) = (
        emu.instruction(target, inputs=inputs, lanes=options.get("lanes")),
        np.random.default_rng(0),
        shape,
    )
    if k < op.k or (m == 32 and "convention" in options):
        op = emu.instruction(target, "v_mfma_f32_32x32x8_f16")
    frags = declare(target, shape, inputs, op.c.format, orders, **options)
    matrices = [gaussian(rng, frag.format, size) for frag, size in zip(frags, ((m, k), (k, n), (m, n)), strict=True)]
    for frag, matrix, order in zip(frags, matrices, (*orders, orders[0]), strict=True):
        load(frag, matrix, order)
        assert_same_bits(frag.x, matrix[frag.layout.table[..., 1], frag.layout.table[..., 2]])
    emu.mma_sync(frags[2], *frags)
    assert_same_bits(
        stored(frags[2], (m, n), orders[1]), emu.gemm(op, *matrices, schedule=emu.Schedule(k_order=k_order))
    )


def test_rocwmma_element_orders():
    def held(use, shape, order, lane, **options):
        format = "f32" if use == "accumulator" else "f16"
        return emu.fragment("gfx942", use, *shape, format, order, **options).layout.table[lane, :, 1:].tolist()

    assert held("matrix_a", (32, 32, 16), "row_major", 17) == [[row, k] for row in (2, 3) for k in range(4, 8)]
    assert held("matrix_a", (32, 32, 16), "col_major", 17) == [[row, k] for k in range(4, 8) for row in (2, 3)]
    assert held("accumulator", (32, 32, 16), None, 17)[:6] == [[8, 2], [10, 2], [12, 2], [14, 2], [8, 3], [10, 3]]
    old = held("matrix_b", (16, 16, 64), "row_major", 17, convention="rocwmma-1.6")
    assert old == [[k, 1] for k in (*range(8, 16), *range(40, 48))]


def test_a_16_bit_rocwmma_accumulator_is_narrowed_after_each_instruction():
    rng, op = np.random.default_rng(1), emu.instruction("gfx942", inputs="f16")
    a, b, c = declare("gfx942", (16, 16, 32), "f16", "f16")
    x, y, expected = gaussian(rng, "f16", (16, 32)), gaussian(rng, "f16", (32, 16)), np.zeros((16, 16), "f2")
    load(a, x, "row_major")
    load(b, y, "col_major")
    emu.mma_sync(c, a, b, c)
    for ks in packed(32, 16).reshape(2, 16):
        expected = op.mma(x[:, ks], y[ks], expected.astype("f4")).astype("f2")
    assert_same_bits(stored(c, (16, 16), "row_major"), expected)


def test_fill_and_writes_through_x():
    a, b, c = declare("gfx942", (16, 16, 32), "s8", "s32")
    for frag, value in ((a, -3), (b, 2), (c, 5.0)):
        emu.fill_fragment(frag, value)
    a.x[0] = 1
    emu.mma_sync(c, a, b, c)
    c.x *= 2
    assert stored(c, (16, 16), "row_major")[:2, 0].tolist() == [2 * (5 + 8 * 2 - 24 * 6), 2 * (5 - 32 * 6)]
    halves = emu.fragment("sm_90", "matrix_a", 16, 16, 16, "bf16", "row_major")
    for value, bits in ((0.0, 0), (-0.0, 0x8000), (0.1, 0x3DCD)):
        emu.fill_fragment(halves, value)
        assert (emu.to_bits(halves.x) == bits).all()


def test_own_maps_say_so():
    assert "instruction's own map" in emu.fragment("gfx1100", "accumulator", 16, 16, 16, "f32").evidence.source
    assert emu.fragment("sm_80", "accumulator", 16, 16, 16, "f32").evidence == "assumed"


@pytest.mark.parametrize(
    ("convention", "lanes", "right_blocks"),
    [
        ("repaired", 8, [[1]]),
        ("repaired", 32, [[1, 1], [1, 1]]),
        ("as-written", 8, [[1]]),
        ("as-written", 32, [[1, 0], [0, 1]]),
    ],
)
def test_hmma844_products(convention, lanes, right_blocks):
    size, rng = 8 * len(right_blocks), np.random.default_rng(2)
    forms = {"a": ("f16", "row_major"), "b": ("f16", "col_major"), "c": ("f32", "row_major"), "d": ("f32", "row_major")}
    a, b, c, d = (
        emu.fragment("hmma844", f"matrix_{use}", size, size, 16, *form, lanes=lanes, convention=convention)
        for use, form in forms.items()
    )
    x, y = rng.integers(-9, 9, (2, size, 16)).astype("f2")
    for frag, memory in ((a, x), (b, y)):
        emu.load_matrix_sync(frag, memory.ravel(), 8 if convention == "as-written" else 16)
    emu.fill_fragment(c, 0x3F800000)
    with pytest.warns(emu.AssumedWarning):
        emu.mma_sync(d, a, b, c)
    right = stored(d, (size, size), "row_major") == x.astype("f4") @ y.T.astype("f4") + 1
    assert right.reshape(size // 8, 8, -1, 8).all(axis=(1, 3)).astype(int).tolist() == right_blocks
    with pytest.raises(emu.Error, match="cannot be loaded"):
        emu.load_matrix_sync(c, np.zeros(256, "f4"), 16)
    with pytest.raises(emu.Error, match="c is a matrix_d fragment"):
        emu.mma_sync(d, a, b, d)
    with pytest.raises(emu.Error, match="can only be stored as row_major"):
        stored(d, (size, size), "col_major")


A, B, C = declare("gfx942", (16, 16, 16), "f16", "f32")
CUDA_A = emu.fragment("sm_90", "matrix_a", 16, 16, 16, "f16", "row_major")
MEMORY = np.zeros(256, np.float16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: emu.mma_sync(C, B, A, C), "a is a matrix_b fragment, but must be a matrix_a"),
        (lambda: emu.mma_sync(C, CUDA_A, B, C), "one target, shape and wave size"),
        (lambda: emu.mma_sync(C, A, declare("gfx942", (16, 16, 32), "f16", "f32")[1], C), "one target, shape"),
        (
            lambda: emu.mma_sync(C, A, declare("gfx942", (16, 16, 16), "bf16", "f32")[1], C),
            "no mma_sync for f16 x bf16",
        ),
        (lambda: emu.mma_sync(C, A, B, emu.fragment("gfx942", "accumulator", 16, 16, 16, "f16")), "one format"),
        (lambda: emu.fragment("gfx942", "matrix_a", 16, 16, 16, "s8", "row_major"), "no s8 matrix_a with K = 16"),
        (lambda: emu.fragment("sm_90", "matrix_a", 16, 16, 32, "f16", "row_major"), "CUDA WMMA has no 16x16x32"),
        (lambda: emu.fragment("sm_90", "matrix_a", 16, 16, 16, "f16"), "needs its memory order"),
        (
            lambda: emu.fragment("vortex-tfr", "matrix_a", 16, 16, 16, "f16"),
            "Its shapes for that are 8x4x8 with lanes=4, 8x8x16 with lanes=8",
        ),
        (lambda: emu.fragment("gfx942", "matrix_x", 16, 16, 16, "f16"), "Did you mean 'matrix_"),
        (
            lambda: emu.fragment("gfx942", "accumulator", 16, 16, 16, "f32", convention="ck"),
            "'rocwmma-2', 'rocwmma-1.6'",
        ),
        (lambda: emu.load_matrix_sync(A, MEMORY[1:], 16), "reaches element 255, but memory has only 255"),
        (lambda: emu.store_matrix_sync(MEMORY, A, 17), "reaches element 270"),
        (lambda: emu.load_matrix_sync(A, MEMORY, 8), "would overlap itself"),
        (lambda: emu.load_matrix_sync(A, MEMORY, -16), "ldm is -16"),
        (lambda: emu.load_matrix_sync(A, MEMORY, 16, layout="col_major"), "can only be loaded as row_major"),
        (lambda: emu.load_matrix_sync(A, MEMORY.reshape(16, 16), 16), "must be flat"),
        (lambda: emu.load_matrix_sync(A, MEMORY.astype("f4"), 16), "must be float16"),
        (lambda: emu.load_matrix_sync(C, MEMORY.astype("f4"), 16), "has no memory order"),
        (lambda: emu.store_matrix_sync(MEMORY, CUDA_A, 16), "cannot be stored"),
        (lambda: emu.store_matrix_sync(MEMORY.astype(">f2"), A, 16), "cannot be written in place"),
        (lambda: emu.store_matrix_sync(A, MEMORY, 16), "Check the argument order"),
        (
            lambda: emu.fill_fragment(declare("gfx942", (16, 16, 32), "s8", "s32")[0], 200),
            "s8 holds the integers -128 to 127",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(emu.Error, match=message):
        call()
