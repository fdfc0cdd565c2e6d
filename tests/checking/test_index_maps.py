import json

import numpy as np
import pytest

import emu
import golden

MFMA = emu.instruction("gfx942", "v_mfma_f32_16x16x16_f16")
RDNA3 = emu.instruction("gfx1100", inputs="f16")


def a_map(i, j):
    return i + 16 * (j // 4), j % 4


def b_map(i, j):
    return j + 16 * (i // 4), i % 4


def told(report, *kinds):
    assert (report.ok, report.verdict) == (False, "mismatch")
    assert [cause.kind for cause in report.causes] == list(kinds), str(report)
    json.dumps(report.to_json(), allow_nan=False)
    return " ".join(cause.message for cause in report.causes)


@pytest.mark.parametrize("target", emu.targets())
def test_every_instruction_agrees_with_its_own_maps(target):
    for op in emu.instructions(target)[:60:3]:
        maps = {name: op.operands[name].layout for name in "abd" if op.operands[name].layout}
        assert golden.check_layouts(op, **maps).verdict == "exact", op


def test_functions_in_either_direction():
    assert golden.check_layouts(MFMA, a=a_map, b=b_map, d=b_map).verdict == "exact"
    for inverse in (lambda lane, s: (lane % 16, lane // 16 * 4 + s), lambda x, y: (x % 16, x // 16 * 4 + y)):
        report = golden.check_layouts(MFMA, a=inverse)
        assert report.verdict == "exact"
        assert "from (lane, slot)" in report.notes[0]


def test_b_may_be_indexed_either_way_unless_the_user_says_which():
    report = golden.check_layouts(MFMA, b=a_map)
    assert report.verdict == "exact"
    assert "indexed (n, k)" in report.notes[0]
    told(golden.check_layouts(MFMA, b=a_map, b_indexed="kn"), "transposed")
    told(golden.check_layouts(MFMA, b=lambda k, n: a_map(k, n)), "transposed")
    op = emu.instruction("sm_90", inputs="f16")
    assert golden.check_layouts(op, b=lambda i, j: op.b.layout.locate(j, i)).verdict == "exact"


def test_crossed_bits_are_named_with_the_first_slot_at_fault():
    crossed = emu.Layout.from_bits(lane="r0 r1 r2 r3 c3 c2", slot="c0 c1")
    assert told(golden.check_layouts(MFMA, a=crossed, b=b_map), "k-mismatch") == (
        "A: lane 16, slot 0 is given row 0, k 8, but the hardware has row 0, k 4 there; "
        "lane bit 4 feeds k bit 3, but the hardware feeds k bit 2; lane bit 5 feeds k bit 2, but the hardware feeds "
        "k bit 3. B does not order k in the same way."
    )
    rows = emu.Layout.from_bits(lane="c0 c1 c2 c3 r0 r1", slot="r2 r3")
    assert "lane bit 4 feeds row bit 0" in told(golden.check_layouts(MFMA, d=rows), "permuted")


def test_swapped_operands_transpose_d():
    assert "mfma(B, A)" in told(golden.check_layouts(MFMA, a=a_map, b=b_map, d=a_map), "transposed")
    assert golden.check_layouts(MFMA, a=a_map, b=b_map, d=a_map, swapped=True).verdict == "exact"
    told(golden.check_layouts(MFMA, d=b_map, swapped=True), "transposed")


def test_two_instructions_of_k_packed_in_a_lane():
    a = emu.Layout.from_bits(lane="r0 r1 r2 r3 c3 c4", slot="c0 c1 c2")
    packed = emu.Layout.from_bits(lane="c0 c1 c2 c3 r3 r4", slot="r0 r1 r2")
    plain = emu.Layout.from_bits(lane="c0 c1 c2 c3 r2 r3", slot="r0 r1 r4")
    told(golden.check_layouts(MFMA, a=a, b=plain), "k-mismatch")
    report = golden.check_layouts(MFMA, a=a, b=packed)
    assert (report.ok, report.verdict) == (True, "reordered")
    assert report.schedule.k_order[:8] == (0, 1, 2, 3, 8, 9, 10, 11)
    assert golden.check_layouts(MFMA, a=lambda i, j: (i + 16 * (j // 8), j % 8), b=packed, k=32).ok


def test_rows_renumbered_alike_in_a_and_d_give_the_right_product():
    assert golden.check_layouts(MFMA, a=lambda i, j: a_map(i ^ 5, j), d=lambda i, j: b_map(i ^ 5, j)).ok
    told(golden.check_layouts(MFMA, a=lambda i, j: a_map(i ^ 5, j), d=b_map), "permuted")


def test_an_rdna3_f16_accumulator_read_as_sixteen_halves():
    op = emu.instruction("gfx1100", inputs="f16", accumulator="f16")
    every_half = emu.Layout.from_formula(32, 16, lambda lane, slot: (slot, lane % 16))
    message = told(golden.check_layouts(op, d=every_half), "unwritten")
    assert "slots 1, 3, 5, 7, 9, 11, 13 and 15, which hold nothing" in message


def test_a_64_lane_map_on_a_wave32_instruction():
    op = emu.instruction("gfx1201", inputs="f16")
    for wide in (b_map, MFMA.d.layout):
        message = told(golden.check_layouts(op, d=wide), "other-target")
        assert "wave size" in message and "64 lanes" in message and "wave32" in message


def test_holes_collisions_and_copies():
    message = told(golden.check_layouts(MFMA, d=lambda i, j: b_map(i & 14, j)), "permuted")
    assert "collision: lane 0, slot 0 is given both (row 0, column 0) and (row 1, column 0)" in message
    table = MFMA.a.layout.table.copy()
    table[5, 2] = -1
    assert "no slot holds row 5, k 2" in told(golden.check_layouts(MFMA, a=table), "missing-k")
    half = np.where(np.arange(32)[:, None, None] < 16, RDNA3.a.layout.table, -1)
    assert "lanes 16 to 31 without a copy" in told(golden.check_layouts(RDNA3, a=half), "missing-k")
    report = golden.check_layouts(RDNA3, a=lambda i, j: (i, j))
    assert report.ok and "2 copies" in report.notes[0]


@pytest.mark.parametrize(
    ("maps", "words"),
    [({}, "No map"), ({"a": "row_major"}, "cannot be read"), ({"a": lambda i, j: (i / 2, j)}, "cannot be read")],
)
def test_what_is_no_map_is_refused(maps, words):
    with pytest.raises(emu.Error, match=words):
        golden.check_layouts(MFMA, **maps)


def test_an_operand_outside_registers_is_refused():
    with pytest.raises(emu.Error, match="does not keep B in registers"):
        golden.check_layouts(emu.instruction("sm_90", inputs="e4m3"), b=b_map)
