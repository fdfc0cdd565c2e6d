"""The command, with a script in the place of the compiler, the program and the GPU."""

import dataclasses
import json
import os
import shutil
import subprocess

import commands
import numpy as np
import pytest
from recordings import OWN

import emu
import golden
from golden.probe import live, selection
from golden.probe.dot_unit import as_dot_unit
from golden.probe.kernel import tile_words
from golden.probe.toolchains import PLATFORMS

F16 = ("sm_90", "-f", "f16", "--outputs", "6000")
NAME = "mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32"


@pytest.fixture
def wavemu(monkeypatch, tmp_path):
    """Run the command in an empty folder; give its exit status and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        ran = commands.wavemu(*arguments)
        return ran.status, ran.out if "--json" in arguments else ran.out + ran.err

    return run


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Put an nvcc on the PATH whose every program is this shell script."""

    def install(script):
        tools = tmp_path / "tools"
        tools.mkdir()
        for name, text in (("nvcc", f"cp '{tools}/program' probe"), ("program", script)):
            (tools / name).write_text(f"#!/bin/sh\n{text}\n")
            (tools / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{tools}{os.pathsep}{os.environ['PATH']}")

    return install


def describing(architecture):
    return f"printf 'device: Some GPU\\narchitecture: {architecture}\\ndriver: 1\\ncompiler: nvcc 2\\n' > device.txt"


def answer(folder, flip=None):
    """Leave in an emitted folder what a GPU would, with one bit wrong in the word `flip`."""
    for path in folder.glob("*.npz"):
        d = golden.load(path).d_regs.copy()
        if flip:
            d[flip] ^= 1
        d.tofile(path.with_suffix(".bin"))
    (folder / "device.txt").write_text("device: Some GPU\n")


@pytest.mark.parametrize("flip", [None, (40, 5, 2)])
def test_a_run_is_recorded_and_verifies_again(wavemu, machine, tmp_path, flip):
    wavemu("probe", *F16, "--emit", "twin")
    answer(tmp_path / "twin", flip)
    same_vectors = f"cmp {NAME}.in '{tmp_path}/twin/{NAME}.in' && cp '{tmp_path}/twin/{NAME}.bin' ."
    machine(f"{describing('sm_90')}\nif [ -f {NAME}.in ]; then {same_vectors}; fi")
    status, text = wavemu("probe", *F16)
    assert status == bool(flip)
    assert ("first at tile 40, lane 5, slot 2 (row 9, column 2)" if flip else "exact: all 6,016 outputs") in text

    status, text = wavemu("verify", "probe-sm_90.npz", "--json")
    again = json.loads(text)
    assert (status, again["outputs"], again["mismatches"]) == (bool(flip), 4096, bool(flip))  # tile 40 was kept
    assert again["gpu"] == {"device": "Some GPU", "architecture": "sm_90", "driver": "1", "compiler": "nvcc 2"}
    assert again["instructions"][0]["causes"] == []


def test_a_live_gpu_that_disagrees_is_asked_until_its_unit_is_known(wavemu, machine, monkeypatch):
    def run(place):
        (place / "device.txt").write_text("device: Some GPU\narchitecture: sm_70\n")
        for path in place.glob("*.in"):
            words = np.fromfile(path, "<u4")
            sizes = [tile_words(operand) for operand in kernel.inputs]
            parts = np.split(words, len(words) // sum(sizes) * np.cumsum(sizes[:-1]))
            registers = [x.reshape(-1, *operand.packed_shape) for x, operand in zip(parts, kernel.inputs, strict=True)]
            gpu.execute(*registers).tofile(path.with_suffix(".bin"))

    op = emu.instruction("sm_70", inputs="f16")
    kernel, unit = selection.kernel_of(op), dataclasses.replace(op.arithmetic, fraction_bits=25, rounding="up")
    gpu = dataclasses.replace(op, arithmetic=unit)
    machine("true")
    monkeypatch.setattr(live, "_run", run)
    status, text = wavemu("probe", "sm_70", "-f", "f16", "--outputs", "1", "--json")
    found = json.loads(text)["instructions"][0]["identified"]
    assert status == 1 and found["exact"] and emu.arithmetic.TruncatingSum(**found["parameters"]) == unit


def test_dot_products_go_through_a_sparse_scaled_instruction():
    op = emu.instruction("vortex-tfr", inputs="mxfp8", sparse=True)
    dots = golden.generate_dots(op, 21, k=op.stored_k)
    dot = as_dot_unit(op, lambda words: op.execute(words.pop("a"), words.pop("b"), words.pop("c"), **words))
    assert golden.verify(dots, dot(dots.a, dots.b, dots.c, a_scale=dots.a_scale, b_scale=dots.b_scale)).ok


@pytest.mark.parametrize("choice", [F16, ("sm_90", "-i", "wgmma.m64n8k16.f32.f16.f16", "--outputs", "6000")])
def test_a_gpu_with_another_adder_has_it_named(wavemu, tmp_path, choice):
    wavemu("probe", *choice, "--emit", "run")
    answer(tmp_path / "run")
    for path in (tmp_path / "run").glob("*.npz"):
        case = golden.load(path)
        op = case.instruction
        gpu = dataclasses.replace(op, arithmetic=dataclasses.replace(op.arithmetic, fraction_bits=23))
        gpu.execute(case.a_regs, case.b_regs, case.c_regs).tofile(path.with_suffix(".bin"))
    status, text = wavemu("verify", "run")
    assert status == 1 and "(fraction_bits=23)" in text


@pytest.mark.parametrize(
    "choice",
    [
        ("H100", "-i", "wgmma.m64n24k32.f32.e4m3.e5m2"),
        ("sm_90", "-f", "bf16", "--sparse", "-m", "selector=1"),
        ("gfx1101", "-f", "s8,u8", "--lanes", "64"),
        ("MI355X", "-i", "v_mfma_scale_f32_16x16x128_f8f6f4", "-f", "e2m1,e4m3", "-m", "opsel=1"),
    ],
)
def test_verify_takes_an_emitted_folder_whole_or_a_case_at_a_time(wavemu, tmp_path, choice):
    assert wavemu("probe", *choice, "--outputs", "1", "--emit", "out")[0] == 0
    (case,) = (tmp_path / "out").glob("*.npz")
    for flip in (None, (3, 1, 0)):
        answer(tmp_path / "out", flip)
        assert wavemu("verify", "out")[0] == bool(flip)
        assert wavemu("verify", str(case), str(case.with_suffix(".bin")))[0] == bool(flip)


@pytest.mark.parametrize("emitted", [False, True])
def test_a_kernel_that_does_not_build_does_not_stop_the_others(wavemu, machine, monkeypatch, tmp_path, emitted):
    kernels = [each for each in selection.every_kernel("sm_80") if each.op.a.format.name == "s8"][:3]
    monkeypatch.setattr(selection, "every_kernel", lambda *_, **__: kernels)
    wavemu("probe", "sm_80", "--outputs", "1", "--emit", "twin")
    shutil.copytree("twin", "run")
    answer(tmp_path / "twin")
    machine(f"{describing('sm_80')}\nfor name in $(cat built); do cp '{tmp_path}/twin/'$name.bin .; done")
    (tmp_path / "tools/nvcc").write_text(
        "#!/bin/sh\n"
        "defines=$(printf '%s\\n' \"$@\" | grep '^-D')\n"
        "grep -v '^#include' probe.cu | gcc -E -xc++ $defines - | sed -n 's/.* run_\\(.*\\)(Tiles.*/\\1/p' > built\n"
        f"if grep -qx {kernels[1].name} built; then echo 'probe.cu: error: no such thing'; exit 1; fi\n"
        f"cp '{tmp_path}/tools/program' probe\n"
    )
    if emitted:
        subprocess.run(["sh", "run/run.sh"], check=True, capture_output=True)
    status, text = wavemu("verify", "run") if emitted else wavemu("probe", "sm_80", "--outputs", "1")
    assert status == 2 and "of 2 instructions on sm_80 equal" in text
    assert f"{kernels[1].name} was not built: {'see run/build.log' if emitted else 'probe.cu: error'}" in text
    if not emitted:
        assert list(json.loads(wavemu("verify", "probe-sm_80.npz", "--json")[1])["unbuilt"]) == [kernels[1].name]


def test_a_program_is_built_for_the_chip_that_was_named(wavemu, tmp_path):
    wavemu("probe", "gfx1101", "-f", "s8", "--outputs", "1", "--emit", "out")
    assert "hipcc -std=c++17 -O2 --offload-arch=gfx1101 probe.hip -o probe" in (tmp_path / "out/run.sh").read_text()


def test_a_folder_that_came_back_incomplete_is_refused(wavemu, tmp_path):
    wavemu("probe", *F16, "--emit", "out")
    folder = tmp_path / "out"

    def refusal():
        status, text = wavemu("verify", "out")
        assert status == 2
        return text

    assert "holds no results" in refusal()
    assert wavemu("probe", *F16, "--seed", "1", "--emit", "out")[0] == 0
    answer(folder)
    assert "already holds device.txt" in wavemu("probe", *F16, "--emit", "out")[1]
    os.truncate(folder / f"{NAME}.bin", 512)
    assert "has 512 bytes, but 47 tiles take 24,064" in refusal()
    (folder / f"{NAME}.bin").unlink()
    assert "is missing" in refusal()
    os.truncate(folder / f"{NAME}.in", 100)
    assert "does not hold whole tiles" in refusal()
    (folder / "probe.json").write_text("[]")
    assert "It is damaged" in refusal()
    (folder / "probe.json").unlink()
    assert "has no probe.json" in refusal()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "No compiler: nvcc is not on the PATH"),
        ("echo 'No NVIDIA GPU can be used: none found.' >&2; exit 2", "No NVIDIA GPU can be used"),
        (describing("sm_80"), "Wrong GPU: Some GPU is sm_80, not sm_90. Run `wavemu probe sm_80`"),
        (describing("sm_61"), "is sm_61, not sm_90. wavemu has no model of that"),
        (describing("sm_90"), ".bin is missing"),
    ],
)
def test_what_the_machine_lacks_is_named(wavemu, machine, monkeypatch, tmp_path, script, message):
    machine(script) if script else monkeypatch.setenv("PATH", str(tmp_path))
    status, text = wavemu("probe", *F16)
    assert status == 2 and message in text
    assert not list(tmp_path.glob("*.npz"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("vortex-tfr",), "vortex-tfr is neither"),
        (("sm_100", "-f", "e4m3", "--emit", "out"), "keeps no operand in registers"),
        (("gfx942", "-f", "f16", "-m", "fp16_ovfl", "--emit", "out"), "cannot set fp16_ovfl"),
        (("sm_90", "--outputs", "0"), "from 1 to 4194304"),
        ((*F16, "-o", "nowhere/r.npz"), "cannot be written to nowhere/r.npz"),
        ((*F16, "--emit", "."), "already holds run.sh"),
        ((*F16, "--emit", "run.sh"), "is a file"),
    ],
)
def test_refusals(wavemu, tmp_path, arguments, message):
    (tmp_path / "run.sh").touch()
    status, text = wavemu("probe", *arguments)
    assert status == 2 and message in text
    assert os.listdir(tmp_path) == ["run.sh"]


def test_a_damaged_recording_is_refused(wavemu, tmp_path):
    shutil.copy(OWN / "h100-probe.npz", "whole.npz")
    with np.load("whole.npz") as file:
        arrays = dict(file)
    np.savez("short.npz", **{name: x[:0] if name.endswith("/d") else x for name, x in arrays.items()})
    np.savez("bare.npz", meta=arrays["meta"])
    np.savez("foreign.npz", x=np.arange(3))
    np.save("array.npy", np.arange(3))
    os.truncate("whole.npz", 5000)
    for name in ("short.npz", "bare.npz", "foreign.npz", "array.npy", "whole.npz"):
        status, text = wavemu("verify", name)
        assert status == 2 and name in text


@pytest.mark.parametrize("target", PLATFORMS)
def test_every_form_in_registers_has_a_kernel_that_can_be_found_again(target):
    kernels = selection.every_kernel(target, every_n=True)
    assert len({kernel.name for kernel in kernels}) == len(kernels)
    forms = {(op.name, op.a.format, op.b.format) for op in emu.instructions(target, all_formats=True) if op.lanes}
    left_out = forms - {(op.name, op.a.format, op.b.format) for op, _ in kernels}
    assert all(name.endswith("4X.f32.e2m1.e2m1.f32.ue8m0") for name, _, _ in left_out)  # CUDA 13.0 cannot build those
    found = selection.described(target, [*map(selection.describe, kernels)])
    assert [(each.name, each.body) for each in found] == [(each.name, each.body) for each in kernels]
