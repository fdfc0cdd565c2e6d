"""Faults of the kinds that people report: scales, addresses, activations and roundings."""

from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
from checking.planted import job
from paths import gaussian

import emu
import golden
from golden.checking.emulation import tilewise

BF16_OUT = emu.Epilogue(output="bf16")
RNG = np.random.default_rng(0)


def assert_blames(report, kind, words="", *others):
    kinds = {cause.kind for cause in report.causes}
    assert not report.ok and kind in kinds and kinds <= {kind, *others}, str(report)
    assert any(words in cause.message for cause in report.causes), str(report)
    assert "Nothing that was tried" not in str(report)


def scales(*shape):
    return np.random.default_rng(shape).uniform(0.5, 2, shape).astype("f4")


def stale(array, *where):
    array = array.copy()
    array[where] = array[(*where[:-1], where[-1] - 1)]
    return array


ROWS, COLUMNS, BLOCKS, TILES = scales(32), scales(48), scales(32, 4), scales(4, 3)
BIAS = gaussian(RNG, "f32", 48, 8)
# What was asked for, what the kernel changed in that, and the kind and words of the cause.
EPILOGUES = {
    "forgotten": ({"scale_a": 0.5}, {"scale_a": None}, "scale", "scale_a was left out"),
    "twice": ({"scale_b": COLUMNS}, {"scale_b": COLUMNS * COLUMNS}, "scale", "applied twice"),
    "an odd factor": ({"bias": BIAS}, {"scale_a": 128**-0.5}, "scale", "0.08838835 times"),
    "each row's own": ({}, {"scale_a": ROWS}, "scale", "In row 0, the sums were multiplied by"),
    "another row's": ({"scale_a": ROWS}, {"scale_a": stale(ROWS, 9)}, "scale", "row 9"),
    "a stale block": ({"scale_a": BLOCKS}, {"scale_a": stale(BLOCKS, 8, 2)}, "scale", "In row 8, k 64 to 95"),
    "tiles transposed": ({"scale_b": TILES}, {"scale_b": TILES.reshape(3, 4).T}, "scale", "its scale for"),
    "bias by tile": ({"bias": BIAS}, {"bias": np.tile(BIAS[:16], 3)}, "address", "without the tile's offset"),
    "bias by row": ({"bias": BIAS}, {"bias": BIAS[:32, None]}, "address", "along the wrong axis"),
    "an undeclared bias": ({"scale_a": 0.5}, {"bias": BIAS}, "accumulator", "added to each column"),
    "one for each row": ({}, {"bias": BIAS[:32, None]}, "accumulator", "added to each row"),
    "relu": ({"bias": BIAS}, {"activation": "relu"}, "activation", "A ReLU was applied"),
    "no gelu": ({"activation": "gelu"}, {"activation": None}, "activation", "gelu, was left out"),
    "silu": ({}, {"activation": lambda x: x / (1 + np.exp(-x))}, "activation", "silu was applied"),
}


@pytest.mark.parametrize(("name", "output"), [*zip(EPILOGUES, cycle(["bf16", "f32"])), ("each row's own", "bf16")])
def test_a_fault_in_the_epilogue(name, output):
    asked, changes, kind, words = EPILOGUES[name]
    work = job("sm_90", "f16", (32, 48, 128), epilogue=emu.Epilogue(output=output, **asked))
    assert_blames(work.check(work.run(epilogue=replace(work.epilogue, **changes))), kind, words)


def test_a_factor_on_one_block_of_k_where_there_are_no_scales():
    work = job("sm_90", "f16", (32, 48, 128))
    halved = work.a * np.where(np.arange(128) // 32 == 1, 0.5, 1).astype("f2")
    assert_blames(work.check(work.run(a=halved)), "scale", "k 32 to 63 were multiplied by 0.5")


def test_weights_dequantized_with_a_stale_scale_give_a_lead():
    work, groups = job("sm_90", "f16", (32, 48, 256)), scales(2, 48)
    whole = np.rint(work.b.astype("f4") * 3)
    right, wrong = (emu.cast(whole * each.repeat(128, axis=0), "f16") for each in (groups, groups[[0, 0]]))
    report = replace(work, b=right).check(work.run(b=wrong))
    assert not report.causes and "only a lead: In column 0, k 128 to 255 were multiplied by" in " ".join(report.notes)


def test_a_factor_of_two_on_an_h100_is_no_encoding():
    work = job("sm_90", "e4m3", (16, 16, 64))
    report = work.check(work.run() * 2)
    assert_blames(report, "scale", "2 times what they should be")
    assert "run 2 times" in " ".join(report.notes)


def test_block_scales_that_are_not_in_tiles():
    op, work = emu.instruction("gfx950", inputs="e4m3", scales="e8m0"), job("sm_90", "e4m3", (128, 16, 128))
    a_scale, b_scale = gaussian(RNG, "e8m0", (128, 4)), gaussian(RNG, "e8m0", (4, 16))
    seen = a_scale.reshape(32, 4, 4).swapaxes(0, 1).reshape(128, 4)
    d = emu.gemm(op, work.a, work.b, a_scale=seen, b_scale=b_scale)
    assert_blames(golden.check(op, work.a, work.b, d, a_scale=a_scale, b_scale=b_scale), "scale", "128x4 tiles")


def read(buffer, addresses):
    return buffer.ravel().take(addresses, mode="wrap")


ROW, K = np.mgrid[:32, :64]
# A is buffer[:32, 8:72], in rows of 100. The columns of D, the address of each element, and the words.
ADDRESSES = {
    "a dense stride": (8, 8 + ROW * 64 + K, "a row stride of 64 in the place of 100"),
    "the view's offset": (8, ROW * 100 + K, "the start of the array"),
    "any stride and origin": (96, 45 + ROW * 91 + K, "a row stride of 91 in the place of 100, from 37 elements"),
    "half of each tile": (96, 8 + ROW * 100 + K + ROW // 8 % 2 * (8 - 800), "-8 in row and +8 in column"),
}


@pytest.mark.parametrize(("name", "output"), list(zip(ADDRESSES, cycle(["bf16", "f32"]))))
def test_a_read_from_the_wrong_addresses(name, output):
    columns, addresses, words = ADDRESSES[name]
    buffer = gaussian(np.random.default_rng(1), "f16", (40, 100))
    work = replace(job("sm_90", "f16", (32, columns, 64), epilogue=emu.Epilogue(output=output)), a=buffer[:32, 8:72])
    assert_blames(work.check(work.run(a=read(buffer, addresses))), "address", words)


def test_the_leading_dimension_of_b_in_a_tensor():
    torch = pytest.importorskip("torch")
    buffer = gaussian(np.random.default_rng(1), "f16", (40, 70))
    work = replace(job("sm_90", "f16", (64, 32, 32)), b=torch.from_numpy(buffer)[:32, :32])
    d = work.run(b=read(buffer, ROW[:, :32] * 59 + K[:, :32]))
    assert_blames(work.check(d), "address", "B was read with a row stride of 59")


def test_rows_that_run_on_past_k():
    work = job("sm_90", "f16", (24, 24, 37))
    work = replace(work, b=np.ascontiguousarray(work.b.T).T)
    a, w = (np.pad(x.ravel(), (0, 48))[37 * np.arange(24)[:, None] + np.arange(48)] for x in (work.a, work.b.T))
    assert_blames(work.check(work.run(a=a, b=w.T)), "address", "past K, as far as k 47")


def test_an_index_that_is_clamped_at_k_and_not_masked():
    work, k = job("sm_90", "f16", (24, 24, 37)), np.minimum(np.arange(64), 36)
    assert_blames(work.check(work.run(a=work.a[:, k], b=work.b[k])), "address", "read again past K, as far as k 63")


def test_a_nan_in_the_padding_has_two_readings():
    whole = job("sm_90", "f16", (16, 16, 48))
    whole.a[:, 37:], whole.b[40] = 0, np.nan
    report = replace(whole, a=whole.a[:, :37], b=whole.b[:37]).check(whole.run())
    assert_blames(report, "address", "B was read past K", "unwritten")
    copied = replace(whole, a=whole.a[:, :37].copy(), b=whole.b[:37].copy()).check(whole.run())
    assert "padding past K" in " ".join(copied.notes)


def test_a_buffer_that_is_refilled_early_now_and_then():
    work = job("sm_90", "f16", (64, 32, 256))
    seen = work.a.copy()
    for row, k in ((16, 176), (48, 48)):
        seen[row : row + 16, k : k + 16] = work.a[row : row + 16, k + 64 : k + 80]
    assert_blames(work.check(work.run(a=seen)), "k-mismatch", "64 elements too late", "address")


@pytest.mark.parametrize("k", [128, 512])
def test_any_permutation_of_all_k(k):
    work = job("sm_90", "f16", (64, 64, k))
    assert_blames(work.check(work.run(a=work.a[:, np.random.default_rng(k).permutation(k)])), "k-mismatch")


def test_one_lost_k_under_a_bf16_output():
    work = job("sm_90", "bf16", (32, 32, 2048), epilogue=BF16_OUT)
    work = replace(work, a=np.abs(work.a), b=np.abs(work.b))
    report = work.check(work.run(a=work.a[:, :-1], b=work.b[:-1]), accept="rounding")
    assert_blames(report, "missing-k", "k 2047 was never added")


def test_ties_away_are_named_if_they_are_many_and_offered_if_they_are_few():
    def rounded_away(work):
        return emu.from_bits(((work.run(epilogue=None).view("u4") + 0x8000) >> 16).astype("u2"), "bf16")

    work = job("sm_90", "f16", (32, 32, 64), epilogue=BF16_OUT)
    whole = replace(work, a=np.rint(work.a * 8), b=np.rint(work.b * 8))
    assert_blames(whole.check(rounded_away(whole)), "precision", "ties away from zero")
    work.a[0], work.b[:2, 0] = [256, 1] + [0] * 62, 1
    report = work.check(rounded_away(work))
    assert (report.mismatches, report.causes) == (1, [])
    assert "Only 1 output bears" in report.notes[0] and "ties away from zero" in report.notes[0]


def test_inputs_rounded_to_tf32_with_ties_away():
    op = emu.instruction("sm_90", inputs="tf32")
    a, b = gaussian(RNG, "f32", (2, 16, 16))
    rounded = [((x.view("u4") + 0x1000) & 0xFFFFE000).view("f4") for x in (a, b)]
    assert_blames(golden.check(op, a, b, emu.gemm(op, *rounded)), "precision", "tf32 with ties away")


def test_plain_f32_arithmetic_is_called_that():
    work = job("sm_90", "f16", (16, 16, 64))
    d = np.add.accumulate(work.a.astype("f4")[:, :, None] * work.b.astype("f4"), axis=1)[:, -1]
    report = work.check(d)
    assert_blames(report, "other-target", "plain f32 arithmetic")
    assert len(report.causes) == 1


def test_a_unit_must_give_the_dots_that_are_right_too():
    op = emu.instruction("vortex-tfr", inputs="f16")
    dots = golden.generate_dots(op, count=3000)
    got = replace(op, arithmetic=replace(op.arithmetic, sticky="none")).dot(dots.a, dots.b, dots.c)
    (cause,) = golden.check_dots(op, dots.a, dots.b, dots.c, got).causes
    assert "sticky" in cause.message and cause.region is None


def test_a_region_takes_in_no_output_that_its_cause_does_not_give():
    work = job("sm_90", "f16", (64, 64, 64))
    on_diagonal = np.equal.outer(np.arange(64) // 16, np.arange(64) // 16)
    (cause,) = work.check(np.where(on_diagonal, work.run(a=work.a[:, :48], b=work.b[:48]), work.run())).causes
    assert cause.region.startswith("rows 0 to 15, columns 0 to 15; rows 16 to 31, columns 16 to 31;")
    assert cause.region.endswith("and 256 more elsewhere")


def test_a_report_does_not_depend_on_the_size_of_its_tiles(monkeypatch):
    work = job("sm_90", "f16", (16, 24, 32), batch=(2,), scaled=True)
    results = [work.run()[:, ::-1], work.run(a=work.a[..., :16], b=work.b[:, :16]), work.run() * (np.arange(24) < 8)]
    reports = [work.check(d).to_json() for d in results]
    monkeypatch.setattr(tilewise, "TILE", 100)
    assert [work.check(d).to_json() for d in results] == reports
