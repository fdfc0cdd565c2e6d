"""Matrix instructions that the assembler joins must leave every register as they would one at a time."""

import numpy as np
import pytest
from paths import assert_same_bits, gaussian

import emu
from emu import machine
from emu.machine.bytecode import codes

OP = emu.instruction("sm_90", "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16")
GROUPS = 12  # of four registers. A takes one group, and B and the accumulator each take half of one


def registers(group, count):
    return list(range(4 * group, 4 * group + count))


def program(rng):
    """A tiled product, mostly in order and mostly in place, with stray operands and moves that must hold it up."""
    steps = []
    for k in range(3):
        for row, column in np.ndindex(2, 2):
            a, b, c = registers(row + 2 * (k % 2), 4), registers(4 + column + 2 * (k % 2), 2), 8 + 2 * row + column
            step = [registers(c, 2), a, b, registers(c, 2)]
            for at in np.flatnonzero(rng.random(4) < 0.07):
                step[at] = registers(rng.integers(GROUPS), len(step[at]))
            steps.append(step)
            if rng.random() < 0.15:
                steps.append(rng.integers(4 * GROUPS, size=2).tolist())
    return steps


def text_of(steps):
    def line(step):
        if len(step) == 2:
            return f"mov.b32 %r{step[0]}, %r{step[1]};"
        return OP.name + " " + ", ".join("{" + ", ".join(f"%r{x}" for x in operand) + "}" for operand in step) + ";"

    return f"""
    .target sm_90
    .entry products(.param .u64 file) {{
        .reg .b32 %r<{4 * GROUPS}>, lane; .reg .b64 at;
        ld.param.u64 at, [file]; mov.u32 lane, %laneid; mad.wide.u32 at, lane, {16 * GROUPS}, at;
        {" ".join(f"ld.global.b32 %r{x}, [at + {4 * x}];" for x in range(4 * GROUPS))}
        {" ".join(map(line, steps))}
        {" ".join(f"st.global.b32 [at + {4 * x}], %r{x};" for x in range(4 * GROUPS))}
    }}"""


def test_random_tilings_give_the_registers_of_one_instruction_at_a_time():
    products = joined = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        steps, file = program(rng), gaussian(rng, "f16", (32, 8 * GROUPS), scale=0.2).view(np.uint32)
        expected = file.copy()
        for result, *sources in steps:
            given = [expected[:, each] for each in sources]
            expected[:, result] = OP.execute(*given) if len(given) == 3 else given[0]
        loaded = machine.load(text_of(steps))
        loaded.launch(block=32, args=[file])
        assert_same_bits(file, expected, f"seed {seed}")
        products += sum(len(step) == 4 for step in steps)
        joined += (loaded._kernel.code.steps["op"] == codes.MULTIPLY).sum()
    assert joined < 0.7 * products


@pytest.mark.parametrize("is_wanted", [False, True])
def test_a_sum_that_is_passed_on_is_stored_if_anything_else_reads_it(is_wanted):
    rng = np.random.default_rng(0)
    first, second = registers(8, 2), registers(9, 2)
    steps = [
        [first, registers(0, 4), registers(4, 2), registers(10, 2)],
        [second, registers(1, 4), registers(5, 2), first],
    ]
    text = text_of(steps)
    for x in () if is_wanted else first:
        text = text.replace(f"st.global.b32 [at + {4 * x}], %r{x};", "")
    file = gaussian(rng, "f16", (32, 8 * GROUPS)).view(np.uint32)
    partial = OP.execute(*(file[:, each] for each in steps[0][1:]))
    total, before = OP.execute(file[:, steps[1][1]], file[:, steps[1][2]], partial), file[:, first]
    machine.load(text).launch(block=32, args=[file])
    assert_same_bits(file[:, second], total)
    assert_same_bits(file[:, first], partial if is_wanted else before)
