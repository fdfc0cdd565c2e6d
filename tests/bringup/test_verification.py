import dataclasses
import json

import numpy as np
import pytest

import emu
import golden

OP = emu.instruction("sm_90", inputs="f16")
TFR = emu.instruction("vortex-tfr", inputs="f16")


def changed(op, **parameters):
    return dataclasses.replace(op, arithmetic=dataclasses.replace(op.arithmetic, **parameters))


def verified(op, device, count=300):
    dots = golden.generate_dots(op, count)
    return golden.verify(dots, device.dot(dots.a, dots.b, dots.c))


def messages(report):
    return [each.message for each in report.explanations]


def test_a_narrower_aligner_is_named_and_shrunk_to_two_terms():
    device = changed(OP, fraction_bits=24)
    report = verified(OP, device)
    assert messages(report) == ["the device keeps 24 bits below the largest exponent, not 25"]
    assert "alignment: just inside the width" in [each.name for each in report.bins]
    a, b, c = (emu.from_bits([int(x, 16) for x in report.smallest.inputs[n]], OP.operands[n].format) for n in "abc")
    assert np.count_nonzero(a.astype(float) * b) + np.count_nonzero(c) == len(report.smallest.terms) == 2
    assert OP.dot(a, b, c[0]) != device.dot(a, b, c[0])
    assert json.loads(json.dumps(report.to_json()))["explanations"][0]["changes"] == {"fraction_bits": 24}


def test_a_model_that_rounds_after_every_k_is_told_apart_and_named():
    op = emu.instruction("gfx942", inputs="f16")
    dots = golden.generate_dots(op, 300)
    with np.errstate(invalid="ignore"):
        total = dots.c
        for k in range(op.arithmetic.depth):
            total = total + dots.a[:, k].astype(np.float32) * dots.b[:, k]
    results = np.where(np.isnan(total), 0xFFC00000, total.view(np.uint32)).astype(np.uint32)
    assert "rounds after every product" in messages(golden.verify(dots, results))[0]


def test_another_back_end_is_named_from_tiles():
    case = golden.generate(TFR, 45)
    report = golden.verify(
        case, emu.instruction("vortex-simx", inputs="f16").execute(case.a_regs, case.b_regs, case.c_regs)
    )
    assert "behaves as vortex-simx" in messages(report)[0]
    assert "(lane " in report.failures[0].place


def test_a_stuck_bit_of_the_result_is_pointed_out():
    dots = golden.generate_dots(OP, 100)
    report = golden.verify(dots, emu.to_bits(dots.d) | 1 << 8)
    assert report.notes[0] == "The failures differ only in bit 8 of the result, which is always 1 in them."


def test_two_changes_at_once_are_found():
    report = verified(TFR, changed(TFR, sum_bits=40, sticky="none"), 500)
    assert [each.changes for each in report.explanations] == [{"sticky": "none", "sum_bits": 30}]


def test_another_nan_is_named_alone_or_beside_the_real_difference():
    assert messages(verified(OP, changed(OP, nan=0x7FC00000))) == ["the device gives 0x7fc00000 for every NaN"]
    (found,) = verified(OP, changed(OP, nan=0x7FC00000, fraction_bits=24)).explanations
    assert found.changes == {"fraction_bits": 24, "nan": 0x7FC00000}


def test_one_result_that_an_explanation_does_not_give_rules_it_out():
    dots = golden.generate_dots(TFR, 500)
    results = emu.to_bits(changed(TFR, sticky="none").dot(dots.a, dots.b, dots.c))
    assert messages(golden.verify(dots, results))
    results[401] ^= 0x400
    report = golden.verify(dots, results)
    assert not report.explanations and report.smallest is None and "No neighbouring arithmetic" in report.notes[0]
    fit = report.partial_fit
    assert (fit.changes, fit.leaves, fit.smallest_failures[0].place) == ({"sticky": "none"}, 1, "vector 401")
    assert "It leaves 1 wrong" in str(report) and report.to_json()["partial_fit"]["classes"] == {"gross": 1}


def test_misplaced_lanes_are_left_to_the_register_check():
    case = golden.generate(TFR, 2)
    assert any("(permuted)" in note for note in golden.verify(case, case.d_regs[:, [1, 0, 3, 2]]).notes)


def test_a_testbench_that_samples_late_or_swaps_bytes_is_named():
    dots = golden.generate_dots(TFR, 50)
    assert "2 vectors late" in messages(golden.verify(dots, np.roll(dots.d, 2)))[0]
    assert "bytes in the other order" in messages(golden.verify(dots, dots.arrays["d"].byteswap()))[0]


def test_only_defined_bits_are_compared_and_outputs_are_counted_one_by_one():
    case = golden.generate(emu.instruction("gfx1100", inputs="f16", accumulator="f16"), 1)
    assert golden.verify(case, case.d_regs ^ np.uint32(0xFFFF0000)).ok
    case = golden.generate(emu.instruction("sm_70", inputs="f16", accumulator="f16"), 1)
    results = case.d_regs.copy()
    results[0, 3, 1] ^= 0x10001
    report = golden.verify(case, results, explain=False)
    assert (report.mismatches, report.outputs) == (2, 256)
    with pytest.raises(emu.Error, match="neither true nor false"):
        bool(report)


def test_results_are_read_in_each_form(tmp_path):
    case = golden.generate(TFR, 3)
    words = case.d_regs.ravel().tolist()
    (tmp_path / "r.hex").write_text(
        "// 0x00000000\r\n@0\r\n" + "".join(f"{x >> 16:04X}_{x & 65535:04X}\r\n" for x in words)
    )
    (tmp_path / "lanes.mem").write_text(
        "".join(f"{lane.tobytes()[::-1].hex()}\n" for lane in case.d_regs.reshape(-1, 8))
    )
    for name in ("r.bin", "r.out"):
        case.d_regs.tofile(tmp_path / name)
    np.save(tmp_path / "r.npy", case.d_regs.astype(">u4"))
    assert [golden.verify(case, path).ok for path in tmp_path.iterdir()] == [True] * 5


def test_an_x_is_a_mismatch_even_where_zero_is_expected_and_a_short_file_is_an_error(tmp_path):
    dots, path = golden.generate_dots(TFR, 100), tmp_path / "r.hex"
    lines = [f"{x:08x}" for x in dots.arrays["d"].tolist()]
    at = next(at for at, line in enumerate(lines) if line.endswith("0000"))
    path.write_text("\n".join([*lines[:at], lines[at][:4] + "xxxx", *lines[at + 1 :]]))
    report = golden.verify(dots, path)
    assert (report.mismatches, report.unknown, report.explanations) == (1, 1, [])
    assert report.failures[0].actual.endswith("xxxx")
    with pytest.raises(emu.Error, match="their bits are open"):
        golden.verify(dots, golden.read(path, format="f32"))
    path.write_text("\n".join(lines[:-1]))
    with pytest.raises(emu.Error, match="holds 99 words, but 100 are expected"):
        golden.verify(dots, path)
    with pytest.raises(emu.Error, match="dtype float64"):
        golden.verify(dots, np.zeros(100))


def test_failures_are_sorted_into_classes_each_with_its_smallest_inputs_and_some_may_be_ignored():
    dots = golden.generate_dots(TFR, 500)
    results = dots.arrays["d"].copy()
    nans, zeros, plain = np.isnan(dots.d), results == 0, np.flatnonzero(np.isfinite(dots.d) & (dots.d > 0))
    results[nans] = 0xFF800001 + np.arange(nans.sum())
    results[zeros] = 0x80000000
    counts = {"nan_payload": nans.sum(), "zero_sign": zeros.sum()}
    lenient = golden.verify(dots, results, ignore=["NaN payload", "zero-sign"])
    assert lenient.ok and lenient.ignored == sum(counts.values()) and "ignoring" in str(lenient)
    assert golden.verify(dots, results, explain=False, ignore="zero_sign").mismatches == counts["nan_payload"]
    results[plain[:40]] -= 1
    results[plain[40]] ^= 0x400
    results[np.flatnonzero(nans)[0]] = 0x7F800000  # an Inf is no NaN, whatever is ignored
    assert golden.verify(dots, results, explain=False, ignore=list(counts)).mismatches == 42
    report = json.loads(json.dumps(golden.verify(dots, results).to_json()))
    assert report["classes"] == counts | {"nan_payload": nans.sum() - 1, "last_bit": 40, "gross": 2}
    (smallest,) = (each for each in report["smallest_failures"] if each["kind"] == "last_bit")
    terms = ((dots.a != 0) & (dots.b != 0)).sum(axis=1) + (dots.c != 0)
    number = int(smallest["place"].removeprefix("vector "))
    assert number in plain[:40] and len(smallest["terms"]) == terms[number] == terms[plain[:40]].min()
    assert [int(x, 16) for x in smallest["inputs"]["b"]] == dots.arrays["b"][number].tolist()
    with pytest.raises(emu.Error, match="must be 'nan_payload' or 'zero_sign'"):
        golden.verify(dots, results, ignore="last_bit")


def test_many_changes_at_once_are_fitted():
    changes = {"fraction_bits": 21, "rounding": "down", "zero_sign": "ieee", "flush_inputs": True}
    (found,) = verified(TFR, changed(TFR, **changes), 500).explanations
    assert found.changes == changes and "rounds the result down" in found.message


def with_a_stuck_bit(op, k):
    """Multiplier k sees the last bit of a as 1 whenever neither factor is zero."""

    def dut(a, b, c):
        bits = emu.to_bits(a).copy()
        bits[:, k] |= (a[:, k] != 0) & (b[:, k] != 0)
        return op.dot(bits.view(a.dtype), b, c)

    return dut


def test_shrinking_against_the_device_pins_a_stuck_bit_to_its_multiplier():
    dots, dut = golden.generate_dots(OP, 100), with_a_stuck_bit(OP, 11)
    failing = golden.verify(dots, dut(dots.a, dots.b, dots.c), explain=False).failing
    smaller = golden.shrink(dots, dut)
    assert len(smaller) == len(failing) == golden.verify(smaller, explain=False).mismatches > 10
    assert (smaller.arrays["a"][:, 11] == dots.arrays["a"][failing, 11]).all()
    assert ((smaller.arrays["a"] != 0).sum(axis=1) + (smaller.arrays["c"] != 0) == 1).mean() > 0.8
    assert len(golden.shrink(dots, OP.dot)) == 0


def test_a_failure_that_needs_three_terms_is_folded_into_two():
    a, c = np.float16([[1, 2**-12, 0, 0]]), np.float32([2**-30])
    smaller = golden.shrink(golden.dots_from(TFR, a, a, c), changed(TFR, sticky="none").dot)
    assert smaller.a.tolist() == [[1, 0, 0, 0]] and smaller.c.tolist() == [2**-24 + 2**-30]


def test_follow_up_tiles_keep_a_failure_in_its_lanes():
    def device(case):
        wrong = case.matrices["d"].copy()
        wrong[(case.matrices["a"][:, 5, 2] != 0) & (case.matrices["c"][:, 5, 3] != 0), 5, 3] = 12345
        return TFR.d.pack(wrong)

    case = golden.generate(TFR, 1)
    for _ in range(4):
        case, last = golden.follow_up(case, device(case)), case
        if case is None:
            break
    (smallest,) = golden.verify(last, device(last)).smallest_failures
    assert case is None and "row 5, column 3" in smallest.place
    assert [term.split()[0] for term in smallest.terms] == ["p2", "c"]
