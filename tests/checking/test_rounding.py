"""Right kernels whose order is hard to name, or impossible."""

from dataclasses import replace

import numpy as np
import pytest
from checking.planted import job, span, visiting, without
from commands import wavemu
from paths import assert_same_bits, gaussian

import emu
import golden


def atomics(work, parts=8):
    sums = np.stack([visiting(replace(work, epilogue=None), ks) for ks in np.array_split(np.arange(work.k), parts)])
    total = np.add.accumulate(np.random.default_rng(0).permuted(sums, axis=0))[-1]
    return work.finish(total)


@pytest.mark.parametrize(("inputs", "output"), [("f16", "f16"), ("e4m3", "f32")])
def test_atomics_are_within_rounding(inputs, output):
    work = job("sm_90", inputs, (96, 96, 96), epilogue=emu.Epilogue(output=output))
    report = work.check(atomics(work, 3), accept="rounding")
    assert report.ok and not report.causes


def test_a_mismatch_says_that_it_would_be_close():
    work = job("sm_90", "f16", (16, 16, 64))
    report = work.check(atomics(work, 4))
    assert (report.verdict, report.within_rounding, report.causes) == ("mismatch", True, [])
    assert 'with accept="rounding" (--accept rounding) this would be close' in report.notes[-1]


def test_one_lost_product_among_4096_is_not_close():
    work = job("sm_90", "f16", (8, 8, 4096))
    work = replace(work, a=np.abs(work.a), b=np.abs(work.b))  # where a truncating unit's own error is largest
    d = atomics(work)
    assert golden.assert_matches(work.op, work.a, work.b, d, accept="rounding").verdict == "close"
    d[3, 5] -= np.median(np.abs(work.a[3] * work.b[:, 5]))
    report = work.check(d, accept="rounding")
    assert (report.verdict, report.within_rounding) == ("mismatch", False)


def test_13_of_333_k_missing_in_fp8_are_not_close():
    work = job("sm_90", "e4m3", (1, 4, 333))
    assert not work.check(without(work, span(320, 333)), accept="rounding").ok


def test_a_truncated_output_is_not_close():
    work = job("sm_90", "f16", (16, 16, 64), epilogue=emu.Epilogue(output="bf16"))
    d = emu.from_bits((work.run(epilogue=None).view("u4") >> 16).astype("u2"), "bf16")
    (cause,) = work.check(d, accept="rounding").causes
    assert (cause.kind, "toward zero" in cause.message) == ("precision", True)


def test_another_librarys_activation_is_close():
    work = job("sm_90", "f16", (16, 16, 32), epilogue=emu.Epilogue(activation="silu"))
    sums = work.run(epilogue=None)
    d = sums * (1 / (1 + np.exp(-sums)))
    assert [work.check(d, accept=accept).verdict for accept in ("bits", "rounding")] == ["mismatch", "close"]
    with pytest.raises(emu.Error, match="accept is 'round', but must be 'bits' or 'rounding'"):
        work.check(d, accept="round")


def test_two_products_in_one_accumulator():
    work = job("sm_90", "f16", (16, 16, 512))
    report = work.check(visiting(work, np.arange(512).reshape(2, 4, 64).swapaxes(0, 1).ravel()))
    assert report.verdict == "reordered"


BIAS, SCALES = (gaussian(np.random.default_rng(5), "f32", shape) for shape in (24, (16, 2)))


@pytest.mark.parametrize(
    ("asked", "really", "schedule"),
    [
        ({"bias": BIAS}, {"bias_first": True}, None),
        ({"scale_a": 0.3, "beta": 0.7}, {"fused_beta": True}, emu.Schedule(split_k=2)),
        ({"scale_a": SCALES}, {"fused": True}, emu.Schedule(promote_every=64)),
        ({"bias": BIAS}, {}, emu.Schedule(split_k=2, split_serial=True)),
    ],
)
def test_an_order_of_the_epilogue_is_found(asked, really, schedule):
    work = job("sm_90", "f16", (16, 24, 256), c="beta" in asked, epilogue=emu.Epilogue(**asked))
    d = work.run(epilogue=replace(work.epilogue, **really), schedule=schedule)
    report = work.check(d)
    assert report.verdict == "reordered"
    assert_same_bits(work.run(op=report.instruction, epilogue=report.epilogue, schedule=report.schedule), d)


@pytest.mark.parametrize(
    ("changes", "schedule"),
    [
        ({"round_before_bias": True}, emu.Schedule(split_k=6, split_unit=8, remainder_first=32, partial_format="f16")),
        ({}, emu.Schedule(split_k=3, split_serial=True, total_format="f16")),
    ],
)
def test_the_narrow_partial_sums_of_cublas_name_the_setting(changes, schedule):
    work = job("sm_90", "f16", (24, 24, 1000), epilogue=emu.Epilogue(bias=BIAS, output="f16"))
    d = work.run(epilogue=replace(work.epilogue, **changes), schedule=schedule)
    report = work.check(d)
    (cause,) = report.causes
    assert cause.kind == "precision" and "allow_fp16_reduced_precision_reduction" in cause.message
    assert_same_bits(work.run(op=report.instruction, epilogue=report.epilogue, schedule=report.schedule), d)


def test_the_commands_take_f32_files_as_tf32_and_the_new_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    a, b, c = gaussian(rng, "f32", (16, 8)), gaussian(rng, "f32", (8, 16)), gaussian(rng, "f16", (16, 16))
    epilogue = emu.Epilogue(beta=0.5, activation="silu")
    d = emu.gemm(emu.instruction("H100", inputs="tf32"), a, b, c, epilogue=epilogue)
    for name, array in {"a": a, "b": b, "c": c, "d": np.nextafter(d, 0)}.items():
        np.save(name, array)
    flags = "--c c.npy --beta 0.5 --activation silu --accept rounding"
    result = wavemu(*f"check H100 a.npy b.npy d.npy {flags}".split())
    assert (result.status, result.out.split(":")[0], "as tf32" in result.err) == (0, "close", True)
