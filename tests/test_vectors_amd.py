import json

import numpy as np
import pytest
from paths import assert_same_bits, plain
from recordings import cases, path

import emu
from emu.mfma.rows import MIXED_FORMATS

ROW_SETTINGS = ("a_signed", "b_signed", "clamp", "fp16_ovfl", "a_format", "b_format")
TABLED = ["cdna1", "cdna2", "cdna3", "rdna3", "rdna4"]
OPERANDS = {"A": "a", "B": "b", "C": "c", "D": "d", "K": "index"}


def instruction_for(target, name, settings):
    if name.startswith("v_dot2"):  # not a matrix instruction, but one step of the same unit
        _, _, result, inputs = name.split("_")
        return emu.instruction(target, inputs=inputs, accumulator=result)
    modifiers = {key: settings[key] for key in ("clamp", "fp16_ovfl") if key in settings}
    if "a_signed" in settings:
        modifiers["neg"] = settings["a_signed"] + 2 * settings["b_signed"]
    if "a_format" in settings:
        modifiers["inputs"] = (MIXED_FORMATS[settings["a_format"]], MIXED_FORMATS[settings["b_format"]])
    return emu.instruction(target, name, **modifiers)


@pytest.mark.parametrize("target", [*TABLED, "cdna4"])
def test_arithmetic(target):
    for name, arrays in cases(path(f"amd-arithmetic/{target}.npz"))[0].items():
        keys = [key for key in ROW_SETTINGS if key in arrays]
        settings = np.array([arrays[key] for key in keys], int).reshape(len(keys), len(arrays["d"])).T
        for setting in {tuple(row) for row in settings.tolist()}:
            op = instruction_for(target, name, dict(zip(keys, setting, strict=True)))
            rows = np.flatnonzero((settings == setting).all(axis=1))
            for form, chosen in ((op, rows), (plain(op), rows[arrays["silicon"][rows] | (rows % 16 == 0)])):
                given = {
                    key: emu.from_bits(arrays[key][chosen], x.format) for key, x in op.operands.items() if key in arrays
                }
                expected = given.pop("d")
                for key in "ab":
                    given[key] = np.pad(given[key], ((0, 0), (0, -given[key].shape[1] % op.arithmetic.depth)))
                actual, open_bits = emu.to_bits(form.dot(**given)), ~op.defined_bits(expected)
                # Status 3 is no claim about hardware: there the sign of a zero may differ, if we mark it as open.
                ignored = np.where((arrays["status"][chosen] == 3) & (emu.to_bits(expected) << 1 == 0), open_bits, 0)
                assert_same_bits(actual | ignored, emu.to_bits(expected) | ignored, f"{name} {setting}")


@pytest.mark.parametrize("target", ["cdna1", "cdna2", "cdna3"])
def test_every_unknown_nan_is_marked(target):
    for name, arrays in cases(path(f"amd-arithmetic/{target}.npz"))[0].items():
        op = emu.instruction(target, name)
        open_bits = op.defined_bits(emu.from_bits(arrays["d"], op.d.format)) != (1 << op.d.format.bits) - 1
        assert open_bits[arrays["status"] == 2].all(), name


@pytest.mark.parametrize("target", TABLED)
def test_lane_maps(target):
    for case, tables in cases(path(f"amd-layouts/{target}.npz"))[0].items():
        name, _, wave = case.partition("/w")
        op = emu.instruction(target, name, lanes=int(wave or 64))
        for key, table in tables.items():
            assert np.array_equal(op.operands[OPERANDS[key]].layout.table, table), (case, key)


def test_modified_lane_maps():
    for case, tables in cases(path("amd-layouts/modifiers.npz"))[0].items():
        target, name, *wave, operand = case.split("/")
        for settings, table in tables.items():
            modifiers = {key: int(value) for key, value in (setting.split("=") for setting in settings.split(","))}
            op = emu.instruction(target, name, lanes=int(wave[0][1:]) if wave else 64, **modifiers)
            assert np.array_equal(op.operands[OPERANDS[operand]].sources, table), (case, settings)


@pytest.mark.parametrize("target", TABLED)
def test_shapes_formats_builtins_and_modifiers(target):
    listed = json.loads(path("amd-layouts/instructions.json").read_text())[target]
    assert sorted(op.name for op in emu.instructions(target)) == sorted(listed)
    for name, entry in listed.items():
        for wave, builtin in [*entry["builtin"].items(), *entry.get("builtin_tied", {}).items()]:
            op = emu.instruction(target, builtin)
            assert (op.name, op.lanes, op.sparse) == (name, int(wave[1:]), entry["sparse"])
            assert (op.m, op.n, op.k, op.blocks) == tuple(entry[key] for key in ("m", "n", "k", "blocks"))
            assert {key: op.operands[OPERANDS[key]].format.name for key in entry["formats"]} == entry["formats"]
            assert {key: op.operands[OPERANDS[key]].registers for key in entry["registers"][wave]} == entry[
                "registers"
            ][wave]
        accepted = {"neg" if word == "neg_sign" else word.removesuffix("_neg") for word in entry["modifiers"]}
        for modifier in ("cbsz", "blgp", "opsel", "neg_hi", "clamp"):
            setting = {modifier: 4 if modifier == "opsel" and not entry["sparse"] else 1}
            if modifier == "opsel" and entry.get("index_sets", {}).get("w32") == 1:
                continue
            if modifier in accepted:
                assert emu.instruction(target, name, **setting).modifiers == setting
            else:
                with pytest.raises(emu.Error, match="does not take"):
                    emu.instruction(target, name, **setting)
