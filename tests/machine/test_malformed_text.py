"""Whatever the text, only `emu.Error` comes out, and a kernel that loads stays inside its arrays."""

import os
import random
import re
from contextlib import suppress

import numpy as np
import pytest
from kernel_cases import kernel_case
from machine.cuda_kernels import ptx
from recordings import OWN

import emu
from emu import machine

ROUNDS = int(os.environ.get("WAVEMU_FUZZ_ROUNDS", 10))  # for each kernel
HEAD = ".version 8.0\n.target sm_90\n.address_size 64\n"
RECORDED = [
    *("cuda_shuffles", "cuda_branches", "cuda_generic", "cuda_structs", "cuda_local_sort", "cuda_cluster_swap"),
    *("cuda_mma_sparse_f16", "cuda_named_barriers", "tma_copy3_f32", "locked_sum", "probe_multicast", "probe_corners"),
]
ODD_WORDS = [
    *("0", "-1", "255", "65536", "2147483647", "0xffffffffffffffff", "1e999", "0f7FC00000", "_", "%tid.x", "%clock"),
    *'{}[](),;:@!|<>+-="',
    *("/*", ".reg", ".func", ".entry", ".local", ".shared", ".extern", ".b128", ".pred", ".v4", "call", "bra"),
]
GUARD = 4096  # bytes on each side of an array


def in_kernel(body):
    return f"{HEAD}.entry k() {{\n.reg .b32 %r<4>;\n{body}\n}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b".version 8.0", "text is a bytes"),
        ("gemm.ptx", "not its source or the name of a file"),
        (HEAD, "The text has no kernel."),
        (HEAD.replace("64", "32"), "PTX line 3: wavemu runs only code with 64-bit addresses."),
        (in_kernel("ret;")[:-1], "PTX line 7: expected an instruction or '}', but found the end of the text."),
        (in_kernel("frobnicate.b32 %r0;"), "PTX line 6: wavemu does not model frobnicate.b32."),
        (in_kernel("add.wobbly.s32 %r0, %r1, 1;"), "PTX line 6: wavemu does not model add.wobbly.s32."),
        (in_kernel("add.s32 %r0, %r1;"), "PTX line 6: add.s32 takes 3 operands, but has 2."),
        (in_kernel("mov.b32 %r4, 0;"), "PTX line 6: mov.b32 names %r4, which is not declared"),
        (in_kernel("bra nowhere;"), "PTX line 6: bra names nowhere"),
        (in_kernel("a: a: ret;"), "PTX line 6: a is defined twice."),
        (in_kernel("mov.b32 %r0, " + "(" * 5000), "nested more deeply"),
        (in_kernel(".local .b8 x[9999999]; mov.b32 %r0, x;"), "bytes of local memory"),
        (in_kernel(".global .b8 x[2000000000]; mov.b32 %r0, x;"), "global variables take 2,000,000,000 bytes"),
        (in_kernel("elect.sync _|%r0, -1;").replace("sm_90", "sm_80"), "needs sm_90, but the text is for sm_80"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_the_message_names_the_line_and_the_cause(text, message):
    with pytest.raises(emu.Error, match=re.escape(message)):
        machine.load(text)


def test_text_as_editors_save_it_loads():
    assert machine.load("\ufeff" + in_kernel("ret;").replace("\n", "\r\n") + "\0").launch(block=1).caveats == ()


def mutated(text, rng):
    """Most changes swap a word for one of its own sort, so that the text still loads and goes wrong as it runs."""
    pieces = re.split(r"([%$]?\w+|[^\w\s])", re.sub(r"//.*|\.loc\s.*|\.section(?s:.*)", "", text))
    words = range(1, len(pieces), 2)
    for at in rng.sample(words, rng.randint(1, 3)):
        sort = re.sub(r"\d+", "", pieces[at])
        kin = [pieces[each] for each in words if re.sub(r"\d+", "", pieces[each]) == sort]
        if rng.random() < 0.2:
            pieces[at] = rng.choice(["", rng.choice(ODD_WORDS), pieces[rng.choice(words)]])
        else:
            pieces[at] = rng.choice(ODD_WORDS[:6] if pieces[at].isdigit() else kin)
    lines = "".join(pieces).split("\n")
    if rng.random() < 0.3:
        lines[rng.randrange(len(lines))] = rng.choice(["", rng.choice(lines)])
    return "\n".join(lines)


def guarded(data):
    """(an array that is an allocation of its own, the larger one that it lies in)"""
    whole = np.full(data.size + 2 * GUARD, 0xA5, np.uint8)
    whole[GUARD:-GUARD] = data
    return np.frombuffer(whole[GUARD:-GUARD].data, np.uint8), whole


@pytest.mark.parametrize("name", RECORDED)
def test_a_damaged_recording_is_refused_or_stays_inside_its_arrays(name):
    rng, ran = random.Random(name), 0
    for _ in range(ROUNDS):
        case = kernel_case(OWN / "h100-kernels.npz", name)
        arrays = {buffer: guarded(data) for buffer, data in case.memory.items()}
        case.text, case.memory = mutated(case.text, rng), {buffer: array for buffer, (array, _) in arrays.items()}
        with suppress(emu.Error):
            with suppress(emu.workgroup.KernelError):
                case.launch(check=rng.random() < 0.5, max_steps=20_000, ignore=["out-of-bounds"])
            ran += 1
        assert all((whole[:GUARD] == 0xA5).all() and (whole[-GUARD:] == 0xA5).all() for _, whole in arrays.values())
    assert 0 < ran < ROUNDS


def test_so_are_damaged_calls_and_variables():
    text = ptx("language")
    text, rng = text[: text.index(".visible .entry switch_table")], random.Random(0)
    for _ in range(2 * ROUNDS):
        entry = rng.choice(["recursion", "function_pointers", "virtual_calls", "structures"])
        out, whole = guarded(np.zeros(256, np.uint8))
        with suppress(emu.Error):
            machine.load(mutated(text, rng), entry=entry).launch(1, 64, [out, 2], max_steps=20_000)
        assert (whole[:GUARD] == 0xA5).all() and (whole[-GUARD:] == 0xA5).all()
