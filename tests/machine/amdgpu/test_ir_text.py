"""Control flow, calls, refusals, and damaged text."""

import random
import re

import numpy as np
import pytest
from ir_kernels import launch, module, words
from kernel_cases import kernel_case
from recordings import OWN

import emu
from emu import machine
from emu.workgroup import KernelError


def test_phis_change_together_and_outlive_a_loop_that_lanes_leave_at_different_times():
    body = """br label %loop
        after:                                   ; comes first in the text, but must run last
        %all = call i64 @llvm.amdgcn.ballot.i64(i1 true)
        %count = call i64 @llvm.ctpop.i64(i64 %all)
        %together = trunc i64 %count to i32
        %r = mul i32 %x, %together
        store i32 %r, ptr addrspace(1) %own
        br label %".the end"
        loop:
        %x = phi i32 [ 1, %entry ], [ %y, %loop ]
        %y = phi i32 [ 2, %entry ], [ %x, %loop ]
        %turn = phi i32 [ 0, %entry ], [ %next, %loop ]
        %next = add i32 %turn, /* (as LLVM notes some masks) */ 1
        %again = icmp ult i32 %turn, %tid
        br i1 %again, label %loop, label %after
        ".the end":"""
    assert words(body, block=4) == [4, 8, 4, 8]


def test_calls_switches_and_arguments_by_value():
    before = """define internal i32 @select(i32, ptr addrspace(5) byval(i32) %1) {
        %3 = load i32, ptr addrspace(5) %1
        store i32 0, ptr addrspace(5) %1
        switch i32 %0, label %5 [
          i32 1, label %4
          i32 3, label %4   ; ]
        ]
        4:
        ret i32 %3
        5:
        %6 = phi i32 [ 7, %2 ]
        ret i32 %6
        }"""
    body = """%slot = alloca i32, addrspace(5)
        store i32 50, ptr addrspace(5) %slot
        %first = call i32 @select(i32 %tid, ptr addrspace(5) byval(i32) %slot)
        %second = tail call fastcc noundef range(i32 0, 99) i32 @select(i32 noundef 1, ptr addrspace(5) %slot) #0
        %r = add i32 %first, %second
        store i32 %r, ptr addrspace(1) %own"""
    assert words(body, before=before, block=4) == [57, 100, 57, 100]


def test_a_hardware_register_that_assembly_reads_is_a_caveat():
    body = """%r = call i32 asm "s_getreg_b32 $0, hwreg(4, 8, 8)", "=r"()
        store i32 %r, ptr addrspace(1) %own"""
    run = launch(module(body), np.zeros(64, np.uint32))
    assert any("hardware register" in caveat for caveat in run.caveats)


@pytest.mark.parametrize("operands", ["ptr @message, i64 31", "ptr @message", ""])
def test_a_failed_triton_assertion_is_a_trap_with_its_message(operands):
    """LLVM drops an operand that is the same in every call."""
    message = '@message = private constant [31 x i8] c"device assertion failed: x < 3\\0A"'
    body = f"%first = load i8, ptr @message\ncall void @__triton_assert_fail({operands})"
    with pytest.raises(KernelError, match="trap: device assertion failed: x < 3"):
        launch(module(body, "", message))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%r = call i32 @llvm.amdgcn.lerp(i32 0, i32 0, i32 0)", "wavemu does not model @llvm.amdgcn.lerp."),
        ("%r = call float @__ocml_erf_f32(float 0.0)", "does not define it. Link ROCm's device libraries"),
        ("%r = va_arg ptr null, i32", "wavemu does not model va_arg."),
        ("call void @llvm.amdgcn.s.sendmsg(i32 1, i32 0)", "by which printf, tl.device_print and malloc call the host"),
        ('%r = call i32 asm "v_add_u32 $0, 1, 2", "=v"()', "asm with the instruction v_add_u32"),
        ('%r = call i32 asm "", "=v"()', "asm with an output that nothing writes"),
        ("call void @k()", "@k, since it is recursive"),
        ("call void %tid()", "call through a pointer"),
        ("%r = alloca i8, i32 %tid, addrspace(5)", "alloca of a size that is not constant"),
        ("%r = fadd fp128 0.0, 0.0", "no type that wavemu models"),
        ("%r = add i64 %tid, 1", "add takes a value of type i32 for one of type i64."),
        ("%r = add i32 %later, 1", "add names %later, which is not a value that is defined before it"),
        ("%r = call i32 @llvm.amdgcn.wmma.f32.16x16x16.f16(i32 0, i32 0, i32 0)", "It exists on gfx1100 and gfx1201"),
    ],
)
def test_what_we_lack_is_refused_by_name_and_line(line, message):
    with pytest.raises(emu.Error, match=f"^LLVM IR line 6: .*{re.escape(message)}"):
        machine.load(module(line, ""), "gfx942")


def test_a_variable_from_another_module_and_an_old_code_object_are_refused():
    with pytest.raises(emu.Error, match="line 1: @x is declared but not defined"):
        launch(module("%r = load i8, ptr addrspace(4) @x", "", "@x = external addrspace(4) constant i8"))
    old = '!0 = !{i32 1, !"amdhsa_code_object_version", i32 400}'
    with pytest.raises(emu.Error, match="-mcode-object-version=5"):
        launch(module("%r = call ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()", "", old))


def test_the_target_comes_from_the_text_if_it_is_there():
    triple, cpu = (
        module("", before='target triple = "amdgpu9.0a-amd-amdhsa"'),
        module("", attributes='"target-cpu"="gfx1101"'),
    )
    assert [machine.load(each.replace("\n", "\r\n")).target for each in (triple, cpu)] == ["gfx90a", "gfx1100"]
    for text, target, message in (
        (module(""), None, "does not say which GPU it is for"),
        (module(""), "H100", "cannot run on sm_90"),
        (triple, "MI300X", "is for gfx90a, so it cannot run on gfx942"),
    ):
        with pytest.raises(emu.Error, match=message):
            machine.load(text, target)


def test_a_launch_that_the_gpu_would_refuse():
    text = module("", "", "@lds = addrspace(3) global [1024 x i8] undef\n", '"amdgpu-flat-work-group-size"="1,256"')
    with pytest.raises(emu.Error, match="block has 512 threads, but k on gfx942 allows 256"):
        launch(text, block=512)
    with pytest.raises(emu.Error, match="a workgroup on gfx942 can have 65,536"):
        launch(text, shared=65537)


def damaged(text, rng):
    """One of its instructions loses a word, or gets one from elsewhere."""
    lines = text.split("\n")
    body = [at for at, line in enumerate(lines) if line.startswith(("  ", "define", "@"))]
    at = rng.choice(body)
    own, others = (re.findall(r"[\w.%@-]+|\s+|.", lines[each]) for each in (at, rng.choice(body)))
    strangers = ["", "0", "-1", "9" * 30, "i1", "i128", "void", "ptr", "<3 x i7>", "{}", "poison", rng.choice(others)]
    place = rng.choice([place for place, word in enumerate(own) if word.strip()])
    own[place] = rng.choice(strangers)
    lines[at] = "".join(own)
    return "\n".join(lines)[: rng.choice([None] * 20 + [rng.randrange(len(text))])]


@pytest.mark.parametrize("name", ["multiply_add_fused.gfx942", "casts_e4m3fnuz.gfx942", "transpose_f16.gfx950"])
def test_damaged_text_runs_or_is_refused_and_never_crashes(name):
    rng, refused = random.Random(name), 0
    for _ in range(120):
        case = kernel_case(OWN / "amdgpu-kernels.npz", name)
        case.text = damaged(case.text, rng)
        try:
            case.launch(max_steps=100_000)
        except emu.Error:
            refused += 1
    assert 60 < refused < 120
