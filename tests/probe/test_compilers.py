"""The vendors' own compilers, as a second opinion on the catalogue and on the probe's programs."""

import os
import re
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest

import emu
from golden.probe import cuda, selection
from golden.probe.source import program
from golden.probe.toolchains import CUDA, HIP

LEAST_CLANG = 20  # the first with gfx950
AMD = [(name, 64) for name in emu.targets() if name.startswith("gfx")] + [("gfx1100", 32), ("gfx1201", 32)]
NVIDIA = [name for name in emu.targets() if name.startswith("sm_")]


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on the PATH")


@cache
def find_clang():
    for name in filter(None, [os.environ.get("WAVEMU_CLANG"), "clang", "amdclang"]):
        if shutil.which(name):
            version = subprocess.run([name, "-dumpversion"], capture_output=True, text=True).stdout
            targets = subprocess.run([name, "-print-targets"], capture_output=True, text=True).stdout
            if int(version.split(".")[0]) >= LEAST_CLANG and "amdg" in targets:
                return name
    return None


def issued(target, kernels):
    """For each kernel, the matrix instructions in its assembly."""
    clang = find_clang() or pytest.skip(f"no clang {LEAST_CLANG} or later on the PATH, or in WAVEMU_CLANG")
    device_only = ["--no-default-config", "-x", "hip", "-nogpuinc", "-nogpulib", "--cuda-device-only", "-DKERNELS_ONLY"]
    command = [clang, *device_only, *HIP.flags(target, kernels[0].op.lanes), "-S", "-", "-o", "-"]
    built = subprocess.run(command, input=program(HIP, target, kernels), capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    bodies = (built.stdout.split(f"\nrun_{kernel.name}:")[1].split("s_endpgm")[0] for kernel in kernels)
    return [re.findall(r"^\s+(v_(?:mfma|smfmac|wmma|swmmac)_.*)", body, re.MULTILINE) for body in bodies]


def field(line, name):
    """A modifier as a number. Assembly leaves out those that are zero, and lists some bit by bit."""
    found = re.search(rf" {name}:(\S+)", line)
    return sum(int(digits) << bit for bit, digits in enumerate(re.findall(r"\d+", found[1]))) if found else 0


@pytest.mark.parametrize(("target", "lanes"), AMD)
def test_each_hip_kernel_issues_its_mnemonic_once_on_the_catalogues_registers(target, lanes):
    kernels = selection.every_kernel(target, lanes=lanes)
    assert len(kernels) == len(emu.instructions(target, lanes=lanes, all_formats=True))
    for kernel, (line,) in zip(kernels, issued(target, kernels), strict=True):
        op = kernel.op
        assert line.split()[0] == op.name
        spans = re.findall(r" [va](?:\[(\d+):(\d+)\]|\d+)", line)
        widths = [int(last) - int(first) + 1 if last else 1 for first, last in spans]
        assert widths[:3] == [op.d.registers, op.a.registers, op.b.registers], line
        for name, value in emu.catalog.get_target(target).selectors(op).items():
            assert field(line, {"neg": "neg_lo"}.get(name, name)) == value, line


@pytest.mark.parametrize(
    ("target", "name", "modifiers", "spelt"),
    [
        ("gfx90a", "v_mfma_f32_4x4x4f16", {"cbsz": 2, "abid": 1, "blgp": 5}, "cbsz:2 abid:1 blgp:5"),
        ("gfx942", "v_mfma_f64_16x16x4_f64", {"neg": 6}, "neg:[0,1,1]"),
        ("gfx942", "v_smfmac_f32_16x16x32_f16", {"abid": 3}, "abid:3"),
        ("gfx1100", "v_wmma_f16_16x16x16_f16", {"opsel": 4}, "op_sel:[0,0,1]"),
        ("gfx1201", "v_wmma_i32_16x16x16_iu8", {"clamp": 1}, "clamp"),
    ],
)
def test_modifiers_reach_the_assembly(target, name, modifiers, spelt):
    ((line,),) = issued(target, [selection.kernel_of(emu.instruction(target, name, **modifiers))])
    assert line.endswith(spelt)


def test_rdna_builds_with_a_rocm_whose_header_refuses_64_lanes_and_whose_index_is_a_short(tmp_path):
    (tmp_path / "hip").mkdir()
    (tmp_path / "hip/hip_runtime.h").write_text("#error HIP is not supported with wavefront size 64\n")
    kernel = selection.kernel_of(emu.instruction("gfx1201", inputs="f16", sparse=True, lanes=64))
    older = f"#define {kernel.op.aliases[0]}(a, b, c, i) {kernel.op.aliases[0]}(a, b, c, static_cast<short>(i))\n"
    clang = find_clang() or pytest.skip(f"no clang {LEAST_CLANG} or later on the PATH, or in WAVEMU_CLANG")
    flags = ["--no-default-config", "-x", "hip", "-nogpuinc", "-nogpulib", "--cuda-device-only", f"-I{tmp_path}"]
    command = [clang, *flags, *HIP.flags("gfx1201", 64), "-S", "-", "-o", "-"]
    built = subprocess.run(command, input=older + program(HIP, "gfx1201", [kernel]), capture_output=True, text=True)
    assert kernel.op.name in built.stdout, built.stderr


def test_the_scale_byte_that_the_model_reads_is_the_one_that_clang_encodes():
    """The builtin takes a byte number for each scale, and the instruction splits it over op_sel and op_sel_hi."""
    settings = [{"opsel": low, "opsel_hi": high} for low in range(4) for high in range(4)]
    ops = [emu.instruction("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4", **each) for each in settings]
    kernels = [*map(selection.kernel_of, ops)]
    for each, kernel, (line,) in zip(settings, kernels, issued("gfx950", kernels), strict=True):
        a_byte, b_byte = (np.flatnonzero(x.layout.used[0]).item() for x in (kernel.op.a_scale, kernel.op.b_scale))
        assert f"{a_byte}, a_scale, {b_byte}, b_scale" in kernel.body
        assert {"opsel": field(line, "op_sel"), "opsel_hi": field(line, "op_sel_hi")} == each


def ptx_line(op):
    def vector(operand):
        kind, count = ("%d", operand.registers // 2) if operand.format.bits == 64 else ("%r", operand.registers)
        return "{" + ", ".join(f"{kind}{i}" for i in range(count)) + "}"

    metadata = ", %r0, 0" if op.sparse else ""
    scales = ", %r0, {0, 0}, %r1, {0, 0}" if op.a_scale else ""
    if op.b.layout:
        return f"{op.name} {', '.join(map(vector, (op.d, op.a, op.b, op.c)))}{metadata}{scales};"
    flags = ", 1, 1" * op.a.format.is_float + ", 0" * (op.a.format.bits == 16)
    return f"{op.name} {vector(op.d)}, {vector(op.a)}, %descriptor{metadata}, 1{flags};"


def assemble(target, ops):
    ptxas, architecture = tool("ptxas"), f"{target}a" if int(target[3:]) >= 90 else target
    version = "9.0" if target in ("sm_103", "sm_110", "sm_121") else "8.7"
    registers = ".reg .b32 %r<128>; .reg .f64 %d<8>; .reg .b64 %descriptor;"
    entries = "".join(f".entry k{i}() {{ {registers} {ptx_line(op)} }}\n" for i, op in enumerate(ops))
    text = f".version {version}\n.target {architecture}\n.address_size 64\n{entries}"
    command = [ptxas, f"-arch={architecture}", "-o", os.devnull, "-"]
    built = subprocess.run(command, input=text, capture_output=True, text=True)
    if "for option 'gpu-name'" in built.stderr or "Unsupported .version" in built.stderr:
        pytest.skip(f"this ptxas does not have {architecture} with PTX {version}")
    return built


@pytest.mark.parametrize("target", NVIDIA)
def test_ptxas_accepts_a_sample_of_the_catalogue(target):
    """One form of each shape and spelling, and wgmma forms at a stride that meets every format."""
    ops = [each for op in emu.instructions(target, all_formats=True) if op.lanes for each in cuda.variants(op)]
    shapes = {(re.sub(r"n\d+|\.(e\dm\d|[us][48])", "", op.name)): op for op in ops}
    built = assemble(target, [*shapes.values(), *[op for op in ops if op.m == 64][::101]])
    assert built.returncode == 0, built.stderr


def test_ptxas_refuses_a_form_on_a_target_that_does_not_list_it():
    assert assemble("sm_80", [emu.instruction("sm_89", inputs="e4m3")]).returncode != 0


def test_nvcc_builds_a_program_with_each_kind_of_kernel(tmp_path):
    tool("nvcc")
    kernels = selection.every_kernel("sm_90")[::19]
    assert {kernel.name.split("_")[0] for kernel in kernels} == {"mma", "wgmma", "wmma"}
    (tmp_path / CUDA.source).write_text(program(CUDA, "sm_90", kernels))
    built = subprocess.run(CUDA.command("sm_90", 32), cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
