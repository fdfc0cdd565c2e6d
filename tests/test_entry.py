"""The compiled entry, and the checks that keep its tables inside their arrays."""

import copy
import pickle
from dataclasses import replace

import numba
import numpy as np
import pytest
from paths import assert_same_bits, random_bits

import emu
from emu.compiled.compiler import call
from emu.compiled.pointers import address_of

H100 = emu.instruction("H100", inputs="f16")


def random_registers(op, rng):
    return {
        name: x.pack(random_bits(rng, x.format, x.shape).view(x.format.dtype))
        for name, x in op.operands.items()
        if name != "d"
    }


@numba.njit
def call_entry(routine, plan, scratch, a, b, c):
    return call(routine, (plan, address_of(scratch), address_of(a), address_of(b), address_of(c), address_of(c)))


@pytest.mark.parametrize("target", ["sm_90", "gfx942", "gfx1100"])
def test_a_kernel_calls_it_by_address_on_registers_in_either_order(target):
    op = emu.instruction(target, inputs="f16")
    words = random_registers(op, np.random.default_rng(0))
    expected = op.mma(*(op.operands[name].unpack(x) for name, x in words.items()))
    for by_register in (frozenset(), frozenset("abcd")):
        entry = op.entry(by_register=by_register)
        a, b, c = (np.ascontiguousarray(x.T) if by_register else x.copy() for x in words.values())
        assert call_entry(entry.routine, entry.plan, np.empty(entry.scratch_bytes, np.uint8), a, b, c) == 0
        assert_same_bits(op.d.unpack(c.T if by_register else c), expected)


def test_a_copy_of_an_instruction_takes_no_addresses_along():
    words = random_registers(H100, np.random.default_rng(1))
    expected = H100.execute(*words.values())
    for twin in (pickle.loads(pickle.dumps(H100)), copy.deepcopy(H100)):
        assert twin.entry() is not H100.entry()
        assert_same_bits(twin.execute(*words.values()), expected)


def test_an_operand_refuses_the_lane_map_of_another_shape():
    with pytest.raises(emu.Error) as refusal:
        replace(H100.b, layout=H100.a.layout).pack(np.ones((16, 8), np.float16))
    assert str(refusal.value) == (
        "The lane map of b covers (blocks, rows, columns) = (1, 16, 16), but b has shape (16, 8). "
        "Give it a map of that shape."
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"slot_bits": 8}, "must hold f16's 16"),
        ({"slot_bits": 24}, "16, 32 or 64"),
        ({"route": (0, 1)}, "each of its 32 lanes"),
        ({"route": tuple(range(1, 33))}, "each of its 32 lanes"),
        ({"word_bits": 256}, "whole words"),
    ],
)
def test_an_operand_refuses_what_would_take_it_past_its_registers(changes, words):
    with pytest.raises(emu.Error, match=words):
        replace(H100.a, **changes).pack(np.ones((16, 16), np.float16))


def test_an_instruction_refuses_operands_that_do_not_fit_each_other():
    with pytest.raises(emu.Error, match=r"c has shape \(16, 16\), but .* needs \(16, 8\)"):
        replace(H100, c=emu.instruction("gfx942", inputs="f16").c)
    with pytest.raises(emu.Error, match="both a sparsity and an index"):
        replace(emu.instruction("H100", inputs="f16", sparse=True), index=None)


def test_a_unit_may_not_put_two_blocks_under_one_scale():
    op = emu.instruction("gfx950", inputs="e2m1", scales="e8m0")
    with pytest.raises(emu.Error, match=r"one scale to products 0 to 63, but .* a scale for every 32"):
        replace(op, arithmetic=replace(op.arithmetic, depth=64, groups=8))
    op = emu.instruction("vortex-tfr", inputs="nvfp4", lanes=32)
    with pytest.raises(emu.Error, match="a scale for every 16"):
        replace(op, arithmetic=replace(op.arithmetic, scale_span=32))
