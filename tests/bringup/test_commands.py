import dataclasses
import json
from xml.etree import ElementTree

import numpy as np
import pytest
from commands import wavemu
from paths import assert_same_bits

import emu
import golden

DOTS = ("generate", "vortex-tfr", "--format", "f16", "--dots", "--count", 60)
UNIT = 'like = "vortex-tfr"\ninputs = "f16"\nsum_bits = 40\n'


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_generate_writes_the_librarys_bytes_and_verify_takes_raw_registers(tmp_path):
    ran = wavemu("generate", "vortex-tfr", "wmma_fp16_fp32", "-o", "case.npz", "--count", 3, "--seed", 4)
    assert ran.status == 0 and "reachable bins hit, in all 96 outputs" in ran.out and "missed:" in ran.out
    case = golden.generate(emu.instruction("vortex-tfr", inputs="f16"), 3, 4)
    case.save("same.npz")
    assert (tmp_path / "case.npz").read_bytes() == (tmp_path / "same.npz").read_bytes()
    case.d_regs.tofile("d.bin")
    assert wavemu("verify", "case.npz", "d.bin").status == 0
    (case.d_regs ^ np.uint32(1 << 31)).tofile("d.bin")
    ran = wavemu("verify", "case.npz", "d.bin", "--json", "--no-explain")
    assert (ran.status, json.loads(ran.out)["mismatches"]) == (1, 96)


def test_a_folder_of_exports_is_a_case_and_a_recording_needs_no_results():
    written = json.loads(wavemu(*DOTS, "-o", "out", "--export", "hex,c", "--json").out)
    assert {"out/a.hex", "out/vectors.h", "out/vectors_pkg.sv"} <= set(written["files"])
    assert written["coverage"]["sampled"] == 60
    assert wavemu("verify", "out", "out/d.hex").status == 0
    dots = golden.load("out")
    dots.with_results(np.roll(dots.d, 1), device="a board").save("recording.npz")
    ran = wavemu("verify", "recording.npz")
    assert ran.status == 1 and "1 vector late" in ran.out


def test_a_units_file_stands_wherever_a_target_does(tmp_path):
    (tmp_path / "unit.toml").write_text(UNIT)
    assert wavemu("generate", "unit.toml", "-o", "case.npz", "--dots", "--no-coverage").status == 0
    assert golden.load("case.npz").instruction.arithmetic.sum_bits == 40
    a, c = np.full((1, 4), 1.999, np.float16), np.full((1, 1), 1.9, np.float32)
    for name, array in {"a": a, "b": a.T, "c": c}.items():
        np.save(name, array)
    assert wavemu("gemm", "unit.toml", "a.npy", "b.npy", "--c", "c.npy", "-o", "d.npy").status == 0
    assert_same_bits(np.load("d.npy"), emu.gemm(golden.read_unit("unit.toml"), a, a.T, c))
    assert wavemu("check", "unit.toml", "a.npy", "b.npy", "d.npy", "--c", "c.npy").status == 0
    assert wavemu("check", "vortex-tfr", "a.npy", "b.npy", "d.npy", "--c", "c.npy").out[:5] != "exact"
    assert "takes f16 for a, not bf16" in wavemu("generate", "unit.toml", "-f", "bf16", "-o", "x.npz").err


def test_a_traces_lanes_follow_from_its_rows(tmp_path):
    enq = "90: tcu FEDP-enq: wid=0, a_row={0x0, 0x0, 0x0, 0x3c00}, b_col={0x0, 0x0, 0x0, 0x4000}, c_val=0x0 (#7)\n"
    (tmp_path / "run.log").write_text(enq + "98: tcu FEDP-deq: wid=0, d_val=0x40000000 (#7)\n")
    assert wavemu("verify", "vortex-tfr", "run.log", "--format", "fp16").status == 0
    assert wavemu("verify", "vortex-tfr", "run.log", "--format", "bf16").status == 1


def test_junit_says_what_the_report_does_whatever_the_units_name():
    dots = golden.generate_dots(dataclasses.replace(emu.instruction("vortex-tfr", inputs="f16"), name="<a&\x01>"), 20)
    dots.with_results(dots.d).save("right.npz")
    dots.with_results(np.roll(dots.d, 1)).save("late.npz")
    for name, failures in (("right", 0), ("late", 1)):
        assert wavemu("verify", f"{name}.npz", "--junit", "report.xml").status == failures
        suite = ElementTree.parse("report.xml").find("testsuite")
        assert suite.get("failures") == str(failures) and "<a&" in suite.find("testcase").get("name")
    assert "1 vector late" in suite.find("testcase/failure").text


@pytest.mark.parametrize("form", [{"inputs": "f16"}, {"inputs": "mxfp8", "sparse": True}])
def test_explain_takes_a_case_and_a_number(form):
    op = emu.instruction("vortex-tfr", **form)
    dots, tiles = golden.generate_dots(op, 45, k=32), golden.generate(op, 4)
    assert [golden.explain(dots, number).result.bits for number in range(45)] == dots.arrays["d"].tolist()
    dots.save("dots.npz")
    tiles.save("tiles.npz")
    assert wavemu("explain", "dots.npz", 7).out.startswith("D[7] on vortex-tfr")
    shown = wavemu("explain", "tiles.npz", 3, "--at", "5,2", "--json").json
    assert shown["at"] == [3, 5, 2] and int(shown["result"]["bits"], 16) == emu.to_bits(tiles.matrices["d"])[3, 5, 2]


def test_coverage_of_arrays_and_of_a_trace_merges_across_runs(tmp_path):
    op = emu.instruction("vortex-tfr", inputs="f16")
    dots = golden.generate_dots(op, 60)
    for name in "abc":
        np.save(name, getattr(dots, name)[:25])
    dots.take(slice(25, 60)).export("rest", "hex")
    assert wavemu("coverage", "vortex-tfr", "a.npy", "b.npy", "c.npy", "-o", "first.json").status == 0
    files = [f"rest/{name}.hex" for name in "abc"]
    both = wavemu("coverage", "vortex-tfr", *files, "-f", "f16", "--merge", "first.json", "--json").json
    assert golden.Coverage.from_json(both) == dots.coverage
    assert wavemu("coverage", "first.json", "rest", "--json").json == both
    (tmp_path / "run.log").write_text("FEDP-enq: a_row={0x0, 0x7c00}, b_col={0x0, 0x0}, c_val=0x0\n")
    assert wavemu("coverage", "vortex-tfr", "run.log", "-f", "f16", "-o", "trace.json").status == 0
    assert golden.read_trace(op, "run.log").coverage.hit["result: NaN from 0 * Inf"] == 1
    assert wavemu("coverage", "vortex-tfr", "run.log", "-f", "bf16", "-o", "other.json").status == 0
    assert "different units" in wavemu("coverage", "trace.json", "other.json").err
    tiles = golden.generate(op, 2)
    own = golden.tiles_from(op, tiles.a_regs, tiles.b_regs, tiles.c_regs)
    assert own.coverage == tiles.coverage and golden.verify(own, tiles.d_regs).ok


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("explain", "case.npz"), "Say which of the 4 vectors"),
        (("explain", "case.npz", 4), "from 0 to 3"),
        (("explain", "H100", "a.npy"), "Give a target and both matrices"),
        (("coverage", "H100"), "is followed by 0 files"),
        (("verify", "case.npz", "short.bin", "--follow-up", "case.npz"), "would replace the case"),
        (("generate", "vortex-tfr", "-f", "f16", "--accumulator", "f16", "-o", "x.npz"), "only SimX"),
        (("generate", "vortex-tfr", "-o", "x.npz"), "Say which instruction"),
        ((*DOTS, "-o", "x.npz", "--k", 6), "multiple of the unit's depth"),
        (("verify", "absent.npz", "short.bin"), "absent.npz cannot be read"),
        (("verify", "absent", "short.bin"), "no saved case"),
        (("verify", "case.npz", "short.bin"), "is cut short"),
        (("verify", "case.npz"), "is not a recording"),
        (("verify", "short.bin", "case.npz"), "is not a saved case"),
        (("verify", "case.npz", "short.bin", "-f", "f16"), "are for a trace"),
    ],
)
def test_bad_input_exits_2_with_its_cause(words, message):
    golden.generate_dots(emu.instruction("vortex-tfr", inputs="f16"), 4).save("case.npz")
    np.zeros(3, np.uint32).tofile("short.bin")
    ran = wavemu(*words)
    assert ran.status == 2 and message in ran.err
