import json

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


@pytest.mark.parametrize(
    ("words", "message"),
    [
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
