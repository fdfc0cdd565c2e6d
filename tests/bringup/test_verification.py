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


ENQ = "90: tcu FEDP-enq: wid=0, i=0, j=1, m=0, n=0, a_row={0x0, 0x3c00}, b_col={0x0, 0x4000}, c_val=0x0 (#7)\n"
DEQ = "98: tcu FEDP-deq: wid=0, i=0, j=1, d_val=0x40000000 (#7)\n"


def trace_of(dots, results):
    """Two cores log each pair of dot products, and finish them in the other order."""
    lines = []
    for at in range(0, len(dots), 2):
        for core in (0, 1):
            a, b = (", ".join(map(hex, dots.arrays[x][at + core].view("<u4")[::-1].tolist())) for x in "ab")
            c = dots.arrays["c"][at + core]
            inputs = f"a_row={{{a}}}, b_col={{{b}}}, c_val={c:#x}"
            lines.append(f"{at:>8}: core{core}-tcu FEDP-enq: wid=0, cta_id=2, i=1, j=0, {inputs} (#{at})")
        lines.append(f"{at + 1:>8}: core0-commit: wid=0, PC=0x80000000")
        lines += [
            f"{at + 9:>8}: core{core}-tcu FEDP-deq: wid=0, i=1, j=0, d_val={results[at + core]:#x} (#{at})"
            for core in (1, 0)
        ]
    return "\n".join(lines)


def test_a_trace_carries_its_own_inputs(tmp_path):
    (path := tmp_path / "run.log").write_text(ENQ + DEQ)
    assert golden.verify_trace(TFR, path).outputs == 1 and golden.verify_trace(TFR, path).ok
    path.write_text(ENQ + DEQ.replace("0x40000000", "0x4000xxxx"))
    assert golden.verify_trace(TFR, path).failures[0].place == "line 1"
    for inputs in ("f16", "tf32", "s4"):
        op = emu.instruction("vortex-tfr", inputs=inputs)
        case = golden.generate(op, 1)
        micro = emu.vortex.run_micro_ops(op, case.a_regs[0], case.b_regs[0], case.c_regs[0])[0]
        a, b = (f"{{{x[1]:#x}, {x[0]:#x}}}" for x in (micro.a, micro.b))
        path.write_text(f"FEDP-enq: a_row={a}, b_col={b}, c_val={micro.c[0]:#x}\nFEDP-deq: d_val={micro.d[0]:#x}")
        assert golden.verify_trace(op, path).ok


def test_a_trace_of_another_back_end_is_named(tmp_path):
    dots = golden.generate_dots(TFR, 200)
    results = emu.instruction("vortex-simx", inputs="f16").dot(dots.a, dots.b, dots.c)
    (path := tmp_path / "run.log").write_text(trace_of(dots, emu.to_bits(results)))
    assert "vortex-simx" in messages(golden.verify_trace(TFR, path))[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ENQ, "1 FEDP-enq lines, from line 1, have no FEDP-deq line"),
        (DEQ, "line 1: this result has no FEDP-enq line"),
        (ENQ[:70] + "\n" + DEQ, "line 1: it has no b_col"),
        (ENQ.replace("3c00", "3cxx") + DEQ, "an input has x or z digits"),
        (ENQ.replace("{0x0,", "{0x0, 0x0, 0x0,") + DEQ, "has 4 words in a_row"),
        ("hello\n", "has no FEDP-enq and FEDP-deq lines"),
    ],
)
def test_a_broken_trace_is_refused(text, message, tmp_path):
    (tmp_path / "run.log").write_text(text)
    with pytest.raises(emu.Error, match=message):
        golden.verify_trace(TFR, tmp_path / "run.log")
