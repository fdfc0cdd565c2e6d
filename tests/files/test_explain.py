import dataclasses
import json
from fractions import Fraction

import numpy as np
import pytest
from paths import gaussian, hard_bits, plain

import emu
from emu import Epilogue, Schedule
from golden.explaining import explain

OP = emu.instruction("sm_90", inputs="f16")
UNITS = [
    ("sm_90", {"inputs": "f16"}),
    ("sm_90", {"inputs": "e4m3"}),
    ("sm_90", {"inputs": "s8"}),
    ("gfx942", {"inputs": "f64"}),
    ("gfx942", {"inputs": "f16", "sparse": True}),
    ("gfx1100", {"inputs": "f16", "accumulator": "f16"}),
    ("vortex-bhf", {"inputs": "f16"}),
    ("vortex-tfr", {"inputs": "e4m3", "scales": "e8m0", "sparse": True}),
]


def operands(op, regime=None):
    rng, k = np.random.default_rng(0), 128
    stored = k * op.stored_k // op.k
    shapes = {"a": (19, stored), "b": (k, 18), "c": (19, 18)}
    if op.scale_block:
        shapes |= {"a_scale": (19, k // op.scale_block), "b_scale": (k // op.scale_block, 18)}
    arrays = {}
    for name, shape in shapes.items():
        format = op.operands[name].format
        arrays[name] = (
            emu.from_bits(hard_bits(rng, format, shape, regime), format) if regime else gaussian(rng, format, shape)
        )
    if op.sparse:
        arrays["index"] = np.sort(rng.random((19, k // 4, 4)).argsort()[..., :2]).reshape(19, stored)
    return arrays


@pytest.mark.parametrize(("target", "formats"), UNITS)
def test_steps_end_in_what_gemm_gives_and_name_the_registers_that_hold_each_factor(target, formats):
    op = emu.instruction(target, **formats)
    for regime in ("specials", "tiny", "huge", None):
        arrays = operands(op, regime)
        explanation = explain(op, **arrays, at=(18, 17))
        assert explanation.steps[-1].result.bits == emu.to_bits(emu.gemm(op, **arrays))[18, 17]
        assert json.loads(json.dumps(explanation.to_json(), allow_nan=False))["result"]["bits"] in str(explanation)
    first = [product for step in explanation.steps for product in step.products][: op.stored_k]
    for name, along in (("a", np.s_[..., 18 % op.m, :]), ("b", np.s_[..., 17 % op.n])):
        operand = op.operands[name]
        if operand.layout:
            tile = np.zeros(operand.shape, operand.format.dtype)
            tile[along] = arrays["a"][18, : op.stored_k] if name == "a" else arrays["b"][: op.k, 17]
            for factor in (getattr(product, name) for product in first):
                lane = int.from_bytes(operand.pack(tile)[factor.place.lane].tobytes(), "little")
                assert (
                    lane >> (32 * factor.place.register + factor.place.bit) & (1 << operand.format.bits) - 1
                    == factor.bits
                )


def test_the_exact_sum_and_the_dropped_bits():
    a, b = np.array([[1, 3 * 2.0**-14]], np.float16), np.array([[1], [2.0**-13]], np.float16)
    explanation = explain(OP, a, b, at=(0, 0))
    assert (explanation.result.value, explanation.exact) == (1, 1 + Fraction(3, 2**27))
    assert explanation.error_ulps == Fraction(-3, 16)
    row = next(line for line in str(explanation).splitlines() if line.lstrip().startswith("p1 "))
    assert row.split()[-3:] == ["-26", "2^-25", "11"]
    assert "L0 r0.16" in row


def test_every_field_of_a_schedule_and_an_epilogue_is_followed():
    rng, arrays = np.random.default_rng(1), operands(OP)
    rows, blocks = gaussian(rng, "f32", 19), gaussian(rng, "f32", (19, 4))
    schedules = [
        Schedule(k_order=rng.permutation(32), promote_every=32, c_last=True),
        Schedule(split_k=3, split_unit=16, split_interleaved=True, split_order="tree", partial_format="f16"),
        Schedule(split_k=4, split_order="reverse", total_format="bf16"),
        Schedule(remainder_first=48),
        Schedule(split_k=2, split_serial=True),
    ]
    epilogues = [
        Epilogue(scale_a=rows, scale_b=0.3, bias=0.7, scale_order="b_first"),
        Epilogue(scale_a=rows, scale_b=0.3, bias=0.7, scale_order="product", fused=True),
        Epilogue(scale_a=100, output="e4m3", saturate=True),
        Epilogue(scale_a=0.3, beta=0.7, fused_beta=True, bias=0.7, activation="relu"),
        Epilogue(scale_b=0.3, bias=0.7, bias_first=True, activation="gelu"),
        Epilogue(bias=0.7, round_before_bias=True, output="bf16"),
    ]
    used = {name for schedule in schedules for name in schedule.settings}
    assert used == {field.name for field in dataclasses.fields(Schedule)}
    pairs = [(s, e) for s in schedules for e in epilogues[:3]] + [(Schedule(split_k=2), e) for e in epilogues[3:]]
    pairs.append((schedules[0], Epilogue(scale_a=blocks, scale_b=0.3)))
    for schedule, epilogue in pairs:
        d = emu.to_bits(emu.gemm(OP, **arrays, schedule=schedule, epilogue=epilogue))
        for at in zip(range(0, 19, 2), range(17, 7, -1), strict=True):
            assert explain(OP, **arrays, at=at, schedule=schedule, epilogue=epilogue).history[-1].result.bits == d[at]
    a, b, c = (arrays[name].astype(float) for name in "abc")
    explanation = explain(OP, **arrays, at=(7, 3), schedule=schedules[1], epilogue=epilogues[0])
    assert float(explanation.exact) == pytest.approx((a @ b + c)[7, 3] * rows[7] * 0.3 + 0.7, rel=1e-6)


def test_batches_no_k_and_a_users_own_arithmetic():
    a, b = (gaussian(np.random.default_rng(2), "f16", shape) for shape in ((2, 3, 20), (20, 4)))
    assert explain(plain(OP), a, b, at=(1, 2, 3)).result.bits == emu.to_bits(emu.gemm(OP, a, b))[1, 2, 3]
    assert "Result: f32 0" in str(explain(OP, a[..., :0], b[:0], at=(0, 0, 0)))
    with pytest.raises(emu.Error, match=r"must be \(batch index, row, column\)"):
        explain(OP, a, b, at=(2, 3))


def test_a_long_k_shows_one_step_in_full_unless_asked(wavemu):
    np.save("a.npy", gaussian(np.random.default_rng(3), "f16", (2, 256)))
    line = "explain H100 a.npy a.npy:transposed --at 0,1"
    assert [wavemu(f"{line} {flags}").out.count(" of 16: ") for flags in ("", "--step 2 --step 9", "--all")] == [
        1,
        2,
        16,
    ]
    assert len(wavemu(f"{line} --json").json["history"]) == 16
