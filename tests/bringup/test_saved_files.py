import dataclasses
import hashlib
import json
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest
from paths import assert_same_bits, plain
from recordings import OWN

import emu
import golden
from golden.bringup.cases import archive
from golden.bringup.units import identity

OP = emu.instruction("vortex-tfr", inputs="f16")


@pytest.fixture
def saved(tmp_path):
    golden.generate(OP, 5).save(tmp_path / "case.npz")
    return tmp_path / "case.npz"


def test_a_file_of_format_version_1_loads_for_good():
    case = golden.load(OWN / "case-version-1.npz")
    assert case.provenance["device"] == "none: these results are the model's"
    assert golden.verify(case).ok
    assert_same_bits(case.instruction.execute(case.a_regs, case.b_regs, case.c_regs, **case.extras), case.d_regs)


def test_loading_and_comparing_need_no_instruction(saved, monkeypatch):
    monkeypatch.delattr(identity, "rebuild")
    case = golden.load(saved)
    assert_same_bits(case.d_regs, golden.generate(OP, 5).d_regs)
    assert golden.verify(case, case.d_regs).ok


@pytest.mark.parametrize("form", [{"inputs": "bf16"}, {"inputs": "mxfp4", "sparse": True}])
def test_dot_products_come_back_in_their_formats(form, tmp_path):
    op = emu.instruction("vortex-tfr", **form)
    dots = golden.generate_dots(op, 20)
    dots.save(tmp_path / "dots", compress=True)
    loaded = golden.load(tmp_path / "dots")
    assert loaded.a.dtype == op.a.format.dtype and loaded.instruction is op
    assert_same_bits(loaded.b, dots.b)


def test_a_changed_unit_is_rebuilt_as_custom_and_a_python_one_is_only_compared(tmp_path):
    changed = dataclasses.replace(OP, arithmetic=dataclasses.replace(OP.arithmetic, sum_bits=40))
    golden.generate_dots(changed, 3).save(tmp_path / "changed.npz")
    assert golden.load(tmp_path / "changed.npz").instruction == changed
    golden.generate_dots(plain(OP), 3).save(tmp_path / "python.npz")
    report = golden.verify(tmp_path / "python.npz", np.ones(3, np.uint32))
    assert report.mismatches == 3 and "Python object Plain" in report.notes[0]
    assert golden.load(tmp_path / "python.npz", instruction=plain(OP)).coverage.sampled == 3


def with_operand(op, name, **changes):
    return dataclasses.replace(op, **{name: dataclasses.replace(op.operands[name], **changes)})


def in_more_lanes(op, name):
    """The same entries in the same order, in twice the lanes."""
    table = op.operands[name].layout.table
    return with_operand(op, name, layout=emu.Layout(table.reshape(2 * len(table), -1, 3)))


def with_inf(op):
    format = dataclasses.replace(op.a.format, specials="ieee", dtype=np.dtype(ml_dtypes.float8_e4m3))
    a, unit = dataclasses.replace(op.a, format=format), dataclasses.replace(op.arithmetic, a=format)
    return dataclasses.replace(op, a=a, arithmetic=unit)


SPARSE = emu.instruction("vortex-tfr", inputs="f16", sparse=True)
CHANGED = {
    "more lanes": in_more_lanes(OP, "a"),
    "lanes reversed": with_operand(OP, "b", layout=emu.Layout(OP.b.layout.table[::-1])),
    "wider slots": with_operand(OP, "a", slot_bits=32),
    "negated": with_operand(OP, "c", negated=(True, False)),
    "routed": with_operand(OP, "a", route=(1, 0, 3, 2)),
    "renamed": dataclasses.replace(OP, target="my chip", name="mma"),
    "a format under a known name": with_inf(emu.instruction("vortex-tfr", inputs="e4m3")),
    "beside a mask": in_more_lanes(SPARSE, "b"),
}


@pytest.mark.parametrize("op", CHANGED.values(), ids=CHANGED)
def test_a_case_keeps_whatever_was_changed_in_its_instruction(op, tmp_path):
    golden.generate(op, 3).save(tmp_path / "tiles.npz")
    case = golden.load(tmp_path / "tiles.npz")
    assert case.instruction == op and case.format_of("a") == op.a.format
    golden.generate_dots(op, 3).save(tmp_path / "dots.npz")
    assert golden.load(tmp_path / "dots.npz").instruction == op


def test_a_version_1_file_without_its_maps_gets_their_lanes_from_its_registers():
    case = golden.load(OWN / "case-version-1-16-lanes.npz")  # written by 0.1.0, which read it back with 8 lanes
    assert "own" not in case.header["instruction"] and case.instruction.lanes == 16
    assert_same_bits(case.instruction.execute(case.a_regs, case.b_regs, case.c_regs), case.d_regs)


def test_an_instruction_with_other_maps_is_not_taken_for_a_cases_own(saved):
    for op in (CHANGED["more lanes"], CHANGED["lanes reversed"]):
        with pytest.raises(emu.Error, match="made with other lane maps"):
            golden.load(saved, instruction=op)


def test_no_damaged_byte_changes_what_is_loaded(saved):
    original, data = golden.load(saved), saved.read_bytes()
    for at in range(0, len(data), 11):
        saved.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        try:
            case = golden.load(saved)
        except emu.Error:
            continue
        assert case.header == original.header  # the byte was one that a zip file never reads
        assert all((case.arrays[name] == array).all() for name, array in original.arrays.items())
    saved.write_bytes(data[:-100])
    with pytest.raises(emu.Error, match="is damaged"):
        golden.load(saved)


def test_an_edit_that_keeps_the_archive_valid_is_detected(saved):
    arrays = dict(np.load(saved))
    np.savez(saved, **arrays | {"d": arrays["d"] ^ 1})
    with pytest.raises(emu.Error, match="the array 'd' does not match its checksum"):
        golden.load(saved)
    np.savez(saved, **arrays | {"header": np.frombuffer(arrays["header"].tobytes().replace(b"tfr", b"bhf"), "u1")})
    with pytest.raises(emu.Error, match="the header does not match its checksum"):
        golden.load(saved)


def test_a_newer_version_and_a_foreign_file_are_refused_by_name(saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 2)
        golden.generate(OP, 1).save(saved)
    with pytest.raises(emu.Error, match=r"has case format version 2, but this wavemu reads version 1\. Upgrade"):
        golden.load(saved)
    np.savez(saved, a=np.zeros(3))
    with pytest.raises(emu.Error, match="is not a saved case"):
        golden.load(saved)


def test_hex_and_raw_exports_hold_the_arrays(tmp_path):
    case = golden.generate(emu.instruction("vortex-tfr", inputs="mxfp4", sparse=True), 4)
    case.export(tmp_path, ["hex", "raw"], name="mx")
    manifest, package = json.loads((tmp_path / "manifest.json").read_text()), (tmp_path / "mx_pkg.sv").read_text()
    assert manifest["arrays"].keys() == {*"abcd", "defined", "index", "a_scale", "b_scale"}
    for name, entry in manifest["arrays"].items():
        data, array = (tmp_path / entry["file"]).read_bytes(), case.arrays[name]
        assert hashlib.sha256(data).hexdigest() == entry["sha256"]
        assert_same_bits(np.frombuffer(data, entry["dtype"]).reshape(entry["shape"]), array)
        assert [int(line, 16) for line in (tmp_path / f"{name}.hex").read_text().split()] == array.ravel().tolist()
        assert f" {name.upper()}_WORDS = {array[0].size};" in package


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is absent")
@pytest.mark.parametrize("name", ["int", "9 lives", "é", '*/ #error "x" \\', "__LINE__"])
def test_the_header_compiles_and_checks_results_whatever_its_name(name, tmp_path):
    op = dataclasses.replace(OP, name=name)
    dots = golden.generate_dots(op, 10)
    (header,) = dots.export(tmp_path / "exported.h", name=name)
    prefix = header.read_text().split("_mismatches(")[0].split()[-1]
    results = ", ".join(map(hex, (dots.arrays["d"] ^ (np.arange(10) < 3)).tolist()))
    source = f"int main(void) {{ uint32_t r[] = {{{results}}}; return (int){prefix}_mismatches(r); }}\n"
    (tmp_path / "main.c").write_text('#include "exported.h"\n' + source)
    subprocess.run(["gcc", "-Wall", "-Wextra", "-Werror", "main.c"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 3


@pytest.mark.parametrize(
    ("path", "kinds", "message"),
    [
        ("x.npz", "hex", "exports go in a folder"),
        ("x", "verilog", "must be 'hex', 'c' or 'raw'"),
        ("x.hex", (), "several files"),
        (".", (), "is a folder"),
        ("no/x.npz", (), "there is no folder"),
    ],
)
def test_a_bad_destination_is_refused_before_any_work(path, kinds, message, tmp_path):
    with pytest.raises(emu.Error, match=message):
        golden.write_vectors(OP, tmp_path / path, count=10**7, export=kinds)
    assert not list(tmp_path.iterdir())
