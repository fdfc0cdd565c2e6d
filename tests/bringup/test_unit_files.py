import dataclasses

import numpy as np
import pytest
from paths import assert_same_bits, gaussian

import emu
import golden
from emu.arithmetic.chain import is_compiled

BARE = 'family = "TruncatingSum"\ninputs = "f16"\ndepth = 8\nfraction_bits = 24\nfloor = -132\n'


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "unit.toml").write_text(text, encoding="utf-8")
        return golden.read_unit(tmp_path / "unit.toml")

    return read


def test_a_file_of_parameters_is_an_instruction_on_the_compiled_path(read):
    op, stock, rng = read(BARE), emu.instruction("sm_80", inputs="f16"), np.random.default_rng(0)
    assert is_compiled(op.arithmetic) and op.evidence == ("custom", "custom") and op.name == "unit"
    a, b = gaussian(rng, "f16", (5, 40)), gaussian(rng, "f16", (40, 3))
    assert_same_bits(emu.gemm(op, a, b), emu.gemm(stock, a, b))
    assert golden.check(op, a, b, emu.gemm(stock, a, b)).ok
    assert not golden.check(op, a, b, -emu.gemm(stock, a, b)).ok


def test_a_heading_letter_case_and_a_byte_order_mark_change_nothing(read):
    assert read(
        '\ufeff[Unit]\nFamily = "truncating_sum"\nInputs = "FP16"\ndepth = 8\nfraction-bits = 24\nfloor = -132\n'
    ) == read(BARE)


def test_like_borrows_a_targets_lane_maps_and_parameters(read):
    stock = emu.instruction("sm_90", inputs="f16")
    op = read('like = "H100"\ninputs = "f16"\nfraction_bits = 24')
    assert op == dataclasses.replace(stock, arithmetic=dataclasses.replace(stock.arithmetic, fraction_bits=24))
    assert op.evidence.arithmetic == "custom"
    exact = read('like = "H100"\ninputs = "f16"\nfamily = "ExactSum"').arithmetic
    assert exact == emu.arithmetic.ExactSum(a="f16", b="f16", depth=16)


def test_a_unit_of_odd_depth_and_80_bits_is_aimed_at_and_searched_around(read):
    text = 'family = "TruncatingSum"\ninputs = "bf16"\ndepth = 5\nfraction_bits = '
    dots = golden.generate_dots(read(text + "80"), 200)
    report = golden.verify(dots, emu.to_bits(read(text + "79").dot(dots.a, dots.b, dots.c)).tolist())
    assert [each.changes for each in report.explanations] == [{"fraction_bits": 79}]


def test_scaled_tiles_of_a_bare_unit_are_saved_and_rebuilt(read, tmp_path):
    op = read('family = "GroupedSum"\ninputs = "e2m3"\ndepth = 4\nscales = "e8m0"\nscale_block = 4\nshape = [3, 2, 8]')
    golden.generate(op, 45).save(tmp_path / "case.npz")
    case = golden.load(tmp_path / "case.npz")
    assert case.instruction == op
    assert_same_bits(op.execute(case.a_regs, case.b_regs, case.c_regs, **case.extras), case.d_regs)


def test_four_lines_describe_an_exact_sum_as_ieee_754_would_have_it(read):
    text = 'family = "ExactSum"\ninputs = "f16"\ndepth = 2\nieee = true\n'
    a, b = np.float16([[-0.0, -0.0], [np.inf, 0], [1, -1]]), np.float16([[1, 1], [0, 0], [1, 1]])
    c = np.float32([-0.0, 0, 0])
    assert emu.to_bits(read(text).dot(a, b, c)).tolist() == [0x80000000, 0x7FC00000, 0]
    other = read(text + 'rounding = "down"\nnan = 0x7fffffff')
    assert emu.to_bits(other.dot(a, b, c)).tolist() == [0x80000000, 0x7FFFFFFF, 0x80000000]


def test_e4m3_with_inf_is_a_format(read, tmp_path):
    op = read('family = "ExactSum"\ninputs = "e4m3_inf"\naccumulator = "f16"\ndepth = 2')
    assert op.dot(emu.from_bits([0x78, 0x77], op.a.format), emu.cast([1, 1], "e4m3_inf")) == np.inf
    golden.generate_dots(op, 200).save(tmp_path / "case.npz")
    assert golden.load(tmp_path / "case.npz").coverage.hit["result: Inf from Inf"]


def test_lane_maps_are_given_as_index_bits_or_as_tables(read, tmp_path):
    op = read(
        BARE + 'shape = [2, 2, 8]\n[Lane-Maps]\nA = { lane = "k2 m0", slot = "k0 k1" }\n'
        'b = { lane = "n0 k0", slot = "k1 k2", slot_bits = 32 }\nc = [[[0, 0]], [[1, 0]], [[0, 1]], [[1, 1]]]\n'
    )
    assert op.lanes == 4 and op.a.layout.locate(1, 6) == [(3, 2)] and op.d.layout.locate(1, 0) == [(1, 0)]
    assert op.b.layout.locate(5, 0) == [(2, 2)] and op.b.registers == 4
    golden.generate(op, 3).save(tmp_path / "case.npz")
    assert golden.load(tmp_path / "case.npz").instruction == op


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BARE + '[lane_maps]\na = { slot = "k0 k1" }', "lane_maps.a: The lane map of a covers"),
        (BARE + '[lane_maps]\na = { slot = "k0 k2 k2" }', "lane_maps.a: The lane map of a covers"),
        (BARE + '[lane_maps]\na = { slot = "k0 k1 n0" }', "n0 is no index bit of this operand"),
        (BARE + "[lane_maps]\na = [[[0, 0], [0, 7]]]", "has a hole"),
        (BARE + "[lane_maps]\na = [[[0, 0]], []]", "same number of slots"),
        (BARE + '[lane_maps]\nx = { slot = "k0" }', "An operand in lane_maps is 'x'"),
        (BARE + 'rounding = "nearest_evn"', "rounding is 'nearest_evn', but must be .* Did you mean 'nearest_even'"),
        (BARE + "fraction_bit = 3", "has no parameter 'fraction_bit'. Did you mean 'fraction_bits'"),
        (BARE.replace("fraction_bits = 24", ""), "needs a value for fraction_bits"),
        (BARE.replace("24", '"24"'), "must be a whole number from 1 to 300"),
        (BARE + "shape = [4, 4, 12]", "must divide"),
        (BARE + "[other]\ndepth = 4", "depth is given twice"),
        ("family = TruncatingSum", "is not valid TOML"),
        ('inputs = "f16"', "needs a family"),
        ('like = "sm_90"', "Say which of the instructions"),
    ],
)
def test_mistakes_are_named(read, text, message):
    with pytest.raises(emu.Error, match=f"unit.toml.*{message}"):
        read(text)
