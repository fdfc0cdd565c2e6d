"""The building blocks, against the instructions' own maps and the libraries' formulas written out plainly."""

from itertools import product

import numpy as np
import pytest
from paths import assert_same_bits, gaussian

import emu
import golden
from emu.workgroup import bitblas, ck, launch, rocwmma, tvm

ROW, COL = "row_major", "col_major"
F16 = emu.instruction("gfx942", "v_mfma_f32_16x16x16_f16")
WIDE = emu.instruction("gfx942", "v_mfma_f32_32x32x8_f16")
FP8 = emu.instruction("gfx942", "v_mfma_f32_16x16x32_fp8_fp8")


@pytest.mark.parametrize(("extent", "x", "y", "vector"), list(product((1, 96, 1001), (32, 48), (1, 3), (1, 4))))
def test_a_cooperative_fetch_moves_each_element_once_by_its_owner(extent, x, y, vector):
    fetch, moved = tvm.CooperativeFetch(extent=extent, threads_x=x, threads_y=y, vector=vector), []
    xs, ys = np.indices((x + 1, y + 1)).reshape(2, -1)  # a block that is larger than the copy uses
    width = 1 if extent % vector else vector
    for step, (elements, inside) in enumerate(fetch.moves(xs, ys)):
        for thread in np.flatnonzero(inside):
            for lane, e in enumerate(elements[thread].tolist()):
                formula = e // (width * x * y), e // (width * x) % y, e // width % x, e % width
                assert fetch.owner(e) == (step, ys[thread], xs[thread], lane) == formula
                moved.append(e)
    assert sorted(moved) == list(range(extent))


def test_a_trace_keeps_the_latest_extents_and_falls_back_to_scalars():
    trace = tvm.Trace("gfx942")
    with pytest.raises(emu.Error, match="Nothing is bound to threadIdx"):
        trace.cooperative_fetch(64)
    for axis, extent in (("threadIdx.x", 8), ("threadIdx.x", 16), ("threadIdx.z", 4)):
        trace.bind(axis, extent)
    before = trace.cooperative_fetch(64, vector=4)
    trace.bind("threadIdx.y", 2)
    trace.warp_execution()
    after = trace.cooperative_fetch(64, vector=4, element_bytes=8)
    assert [(each.threads_x, each.threads_y, each.width) for each in (before, after)] == [(16, 1, 4), (64, 2, 1)]


def test_the_named_index_maps_are_the_instructions_own():
    f32 = emu.instruction("gfx90a", inputs="f32")
    assert bitblas.shared_16x16_to_local_64x4_layout_A.layout == F16.a.layout
    assert bitblas.shared_16x16_to_local_64x4_layout_B.layout == F16.b.layout
    assert bitblas.shared_16x16_to_local_64x4_layout_C.layout == F16.c.layout
    assert bitblas.shared_16x4_to_local_64x1_layout_A.layout == f32.a.layout
    assert bitblas.shared_4x16_to_local_64x1_layout_B.layout == f32.b.layout
    assert bitblas.index_map(F16, "b", transposed=True) == bitblas.shared_16x16_to_local_64x4_layout_A
    with pytest.raises(emu.Error, match="No BitBLAS index map gives a of v_mfma_f32_32x32x8_f16"):
        bitblas.index_map(WIDE, "a")


@pytest.mark.parametrize(("op", "operand", "transposed"), list(product((F16, FP8), "ab", (False, True))))
def test_inter_transform_changes_the_memory_but_no_register(op, operand, transposed):
    index_map, matrix = bitblas.index_map(op, operand, transposed=transposed), np.arange(64 * 96).reshape(64, 96)
    tiles = bitblas.pretile(matrix, index_map.shape)
    assert np.array_equal(bitblas.untile(tiles), matrix)
    plain, tiled = np.zeros((2, *tiles.shape[:2], 64, index_map.slots), int)
    plain[index_map.warp_index(*np.indices(matrix.shape))] = matrix
    tiled[index_map.warp_index(*np.indices(tiles.shape), inter_transform=True)] = tiles
    assert np.array_equal(plain, tiled)
    assert np.array_equal(plain[1, 2], matrix.ravel()[index_map.offsets(1, 2, 96)])
    assert np.array_equal(plain[1, 2], tiles.ravel()[index_map.offsets(1, 2, 96, inter_transform=True)])
    _, rows, columns = np.moveaxis(op.operands[operand].layout.table, 2, 0)
    assert np.array_equal(plain[1, 2], (tiles[1, 2].T if transposed else tiles[1, 2])[rows, columns])


ENCODING = (
    "tile_distribution_encoding<sequence<>, tuple<sequence<4, 2, 4>, sequence<32>>, "
    "tuple<sequence<1, 2>>, tuple<sequence<1, 0>>, sequence<1, 1>, sequence<0, 2>>"
)


@pytest.mark.parametrize(
    "text",
    [
        ENCODING,
        ENCODING.replace(" ", ""),
        ENCODING.removeprefix("tile_distribution_encoding<")[:-1],
        f"constexpr auto c = ck_tile::{ENCODING}{{}};".replace("sequence", "ck_tile::sequence"),
        ENCODING.replace(", ", ", // a, <comment>\n\t").replace("32", "/* N */ 32u"),
        ENCODING.replace("32", "Impl::kCNLane"),
    ],
)
def test_an_encoding_is_read_as_people_paste_it(text):
    encoding = ck.parse_encoding(text, kCNLane=32)
    assert str(encoding) == ENCODING and encoding.layout() == WIDE.d.layout
    assert encoding.coordinates[37, 6].tolist() == [14, 5]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("32", "kN", "has 'kN' where a number belongs"),
        ("32", "8 * 4", "has '\\*' where ',' or '>' belongs"),
        ("32", "0", "An entry of hs is 0"),
        ("4, 2, 4", "4096, 2, 4096", "past the limit"),
        (", sequence<0, 2>>", ">", "the next of six arguments"),
        ("<0, 2>>", "<0, 2", "nothing more"),
        ("<0, 2>", "<0, 1>", "The digit \\(1, 1\\) is in P and Y 2 times"),
        ("<0, 2>", "<0, 3>", "names the digit \\(1, 3\\)"),
        ("<0, 2>", "<0>", "must pair off"),
        ("sequence<>", "sequence<2>", "The digit \\(0, 0\\) is in P and Y 0 times"),
        ("<0, 2>>", "<0, 2>>, " + ENCODING, "has 2 encodings"),
    ],
)
def test_a_bad_encoding_is_refused(old, new, message):
    with pytest.raises(emu.Error, match=message):
        ck.parse_encoding(ENCODING.replace(old, new))


@pytest.mark.parametrize("op", [F16, WIDE, FP8])
def test_a_warp_gemm_of_one_instruction_has_its_maps(op):
    gemm = ck.WarpGemm(op, k=op.k)
    assert (gemm.a.layout(), gemm.b.layout(transposed=True), gemm.c.layout()) == (op.a.layout, op.b.layout, op.c.layout)
    assert ck.WarpGemm(op, k=op.k, transposed_c=True).c.layout(transposed=True) == op.c.layout


def test_check_layouts_judges_encodings():
    def verdict(a, b, d):
        return golden.check_layouts(F16, a=a.layout(), b=b.layout(transposed=True), d=d.layout()).verdict

    plain, split = ck.WarpGemm(F16, k=16), ck.WarpGemm(F16, k=16, accesses=2)
    assert verdict(plain.a, plain.b, plain.c) == "exact"
    assert verdict(split.a, split.b, plain.c) == "reordered"
    assert verdict(split.a, plain.b, plain.c) == "mismatch"
    assert verdict(plain.a, plain.b, ck.WarpGemm(F16, k=16, transposed_c=True).c) == "mismatch"


def test_embedding_interleaves_the_waves_and_r_digits_make_copies():
    gemm = ck.WarpGemm(F16, k=32)
    c = ck.Encoding([], [[2, 2], [4, 3]], [[1, 2]], [[1, 1]], [1, 2], [0, 0]).embed(gemm.c)
    a = ck.Encoding([3], [[1, 2], [1]], [[1, 0]], [[1, 0]], [1, 2], [0, 0]).embed(gemm.a)
    assert (c.shape, c.p_lengths, c.y_lengths, c.layout().lanes) == ((64, 192), (6, 64), (2, 4, 1, 4), 384)
    for wave, m, n in np.ndindex(6, 2, 4):
        corner = 16 * (2 * m + wave // 3), 16 * (3 * n + wave % 3)
        assert np.array_equal(c.coordinates[wave].reshape(64, 2, 4, 4, 2)[:, m, n], gemm.c.coordinates + corner)
        assert np.array_equal(a.layout(wave=wave).table, gemm.a.layout().table + np.array([0, 16 * (wave // 3), 0]))


@pytest.mark.parametrize(("op", "k", "accesses"), [(F16, 32, 1), (F16, 64, 2), (WIDE, 16, 1), (FP8, 128, 2)])
@pytest.mark.parametrize("transposed_c", [False, True])
def test_a_warp_gemm_equals_gemm_under_its_schedule(op, k, accesses, transposed_c):
    gemm, rng = ck.WarpGemm(op, k=k, accesses=accesses, transposed_c=transposed_c), np.random.default_rng(0)
    a, b = gaussian(rng, op.a.format, (2, op.m, k), scale=30)
    c = gaussian(rng, "f32", (op.m, op.m))
    d = c.copy()

    def kernel(wave, a, b, d):
        places = gemm.c.offsets(op.m)
        d[places] = gemm(wave, d[places], a[gemm.a.offsets(k)], b[gemm.b.offsets(k)])

    launch(kernel, op.target, args=(a, b, emu.workgroup.inout(d)))
    assert_same_bits(d, emu.gemm(op, a, b.T, c, schedule=gemm.schedule))
    assert (d != emu.gemm(op, a, b.T, c)).any()


def test_iterate_k_gives_the_first_instruction_a_scattered_set_of_k():
    assert ck.WarpGemm(F16, k=32).schedule.k_order[:16] == tuple(8 * g + s for g in range(4) for s in range(4))
    with pytest.raises(emu.Error, match="k is 24, but must be a multiple of the depth"):
        ck.WarpGemm(F16, k=24)
    with pytest.raises(emu.Error, match="not laid out as a warp GEMM needs"):
        ck.WarpGemm(emu.instruction("gfx1201", inputs="f16"), k=16)


@pytest.mark.parametrize(("op", "k", "run"), [(F16, 16, 4), (F16, 64, 8), (WIDE, 16, 8), (FP8, 64, 16), (FP8, 128, 16)])
def test_the_preshuffle_follows_its_formula_and_agrees_with_the_old_one_up_to_16_bytes(op, k, run):
    order, weights = ck.Preshuffle(op, k=k), np.arange(64 * 256).reshape(64, 256)
    flat, (column, depth), size = order.shuffle(weights), np.indices(weights.shape), op.m
    offsets = ((column // size * (256 // run) + depth // run) * size + column % size) * run + depth % run
    assert flat.shape == (64 // size, 256 * size) and np.array_equal(flat.ravel()[offsets], weights)
    assert np.array_equal(order.unshuffle(flat), weights)
    agree = np.array_equal(ck.Preshuffle(op, k=k, old=True).shuffle(weights), flat)
    assert agree == (k * size // 64 * op.b.format.bits <= 128)


def loaded(frag, matrix):
    """`frag` with the elements of a matrix."""
    stored = matrix if frag.type.order == ROW else matrix.T
    emu.load_matrix_sync(frag, stored.ravel(), stored.shape[1])
    return frag


@pytest.mark.parametrize(("size", "order", "waves"), list(product((16, 32, 64), (ROW, COL), (1, 2, 4))))
def test_cooperative_fragments_and_their_transforms(size, order, waves):
    matrix, other = np.arange(size * 32).astype(np.float16).reshape(size, 32), COL if order == ROW else ROW
    stored, lines, depth = np.zeros(size * 32, np.float16), size // 16, 32 // (4 * waves)
    for turn in range(waves):
        whole = emu.fragment("gfx942", "matrix_a", size, 16, 32, "f16", order)
        part = loaded(rocwmma.cooperative(whole, (turn, waves)), matrix)
        for lane, a, q in product((0, 21, 63), range(lines), range(depth)):
            slot = depth * a + q if order == ROW else lines * q + a
            assert part.x[lane, slot] == matrix[lines * (lane % 16) + a, turn * 32 // waves + depth * (lane // 16) + q]
        flipped, moved = rocwmma.apply_transpose(part), rocwmma.apply_data_layout(part, other)
        assert (flipped.use, flipped.type.order, flipped.type.shape) == ("matrix_b", other, (32, size))
        assert np.array_equal(flipped.x, part.x) and np.array_equal(moved.x, part.x) == (size == 16)
        assert np.array_equal(loaded(emu.Fragment(flipped.type), matrix.T).x, flipped.x)
        emu.store_matrix_sync(stored, moved, 32 if other == ROW else size)
    assert np.array_equal(stored, (matrix if other == ROW else matrix.T).ravel())


def test_the_scheduler_counts_along_y_first():
    turns = []
    launch(lambda wave: turns.append(rocwmma.coop_row_major_2d(wave)), "gfx942", block=(128, 3))
    assert turns == [(turn, 6) for turn in (0, 3, 1, 4, 2, 5)]


def test_what_rocwmma_lacks_is_refused():
    a, b, c = (
        emu.fragment("gfx942", use, 16, 16, 16, format, ROW)
        for use, format in (("matrix_a", "f16"), ("matrix_b", "f16"), ("accumulator", "f32"))
    )
    older = emu.fragment("gfx942", "matrix_a", 16, 16, 16, "f16", ROW, convention="rocwmma-1.6")
    for mistake, message in (
        (lambda: emu.mma_sync(c, a, rocwmma.cooperative(b, (0, 2)), c), "shared by 2 waves\\), so it cannot be"),
        (lambda: rocwmma.cooperative(a, (0, 8)), "K is 16, but must be a multiple of 4 for each of 8 waves"),
        (lambda: rocwmma.cooperative(a, (2, 2)), "turn is 2"),
        (lambda: rocwmma.cooperative(older, (0, 2)), "current order"),
        (lambda: rocwmma.apply_transpose(c), "An accumulator cannot be transposed"),
        (lambda: rocwmma.apply_transpose(emu.fragment("sm_80", "matrix_a", 16, 16, 16, "f16", ROW)), "on gfx9"),
    ):
        with pytest.raises(emu.Error, match=message):
            mistake()
