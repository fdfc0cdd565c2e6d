"""`golden.identify`. benchmarks/identification.py tries it on 100 random units."""

import dataclasses
import json

import numpy as np
import pytest

import emu
import golden
from benchmarks.identification import results, trial
from emu.arithmetic import ExactSum, RoundedNetwork

OP = emu.instruction("sm_70", inputs="f16")


def black_box(unit):
    return lambda a, b, c: results(unit, {"a": emu.to_bits(a), "b": emu.to_bits(b), "c": emu.to_bits(c)})


@pytest.mark.parametrize("seed", [2, 12])
def test_a_random_unit_is_recovered(seed):
    _, found, wrong = trial(seed)
    assert found.exact and found.asked <= 20_000 and not wrong


def test_each_parameter_is_found_and_written_as_a_file_that_gives_the_unit(tmp_path):
    changes = {"depth": 2, "fraction_bits": 29, "alignment": "down", "flush_inputs": True, "nan": 0xFFC00001}
    unit = dataclasses.replace(OP.arithmetic, **changes)
    found = golden.identify(OP, black_box(unit), budget=6000)
    assert found.exact and found.instruction == dataclasses.replace(OP, arithmetic=unit) and found.asked <= 6000
    assert found.instruction.evidence.arithmetic == "custom"
    assert "keeps 29 bits below the largest exponent" in str(found)
    assert json.loads(json.dumps(found.to_json()))["parameters"]["depth"] == 2
    (tmp_path / "found.toml").write_text(found.to_toml())
    assert golden.read_unit(tmp_path / "found.toml").arithmetic == unit


def test_an_unusual_order_of_addition_is_read_off():
    unit = RoundedNetwork(a="f16", b="f16", depth=4, order="((p0 + p3) + (c + p2)) + p1")
    found = golden.identify(OP, black_box(unit), budget=4000)
    assert found.exact and found.instruction.arithmetic.order == "((c + p2) + (p0 + p3)) + p1"


def test_a_device_of_no_family_is_said_to_be_and_its_nans_may_be_ignored():
    ieee = black_box(ExactSum(a="f16", b="f16", depth=4, zero_sign="ieee"))

    def with_payloads(a, b, c):
        d = ieee(a, b, c)
        return np.where(d == 0xFFC00000, d | emu.to_bits(a)[:, 0], d).tolist()

    found = golden.identify(OP, with_payloads, budget=2000)
    assert not found.exact and found.mismatches and "not identified" in str(found)
    assert golden.identify(OP, with_payloads, budget=2000, ignore="nan_payload").exact


@pytest.mark.parametrize(
    ("dut", "message"),
    [
        (OP, "must be a function"),
        (lambda a, b, c: None, "dut gave None"),
        (lambda a, b, c: c[:1], r"dut gave shape \(1,\)"),
        (lambda a, b, c: np.full(len(c), 0.1), "dut's result"),
    ],
)
def test_a_function_that_is_not_like_dot_is_refused(dut, message):
    with pytest.raises(emu.Error, match=message):
        golden.identify(OP, dut)
