from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from checking.planted import FAULTS, PACKED, applies, in_chunks, in_region, job, span, visiting, without
from paths import assert_same_bits

import emu
import golden
from golden.checking.engine import investigation
from golden.checking.hypotheses.tiles import moved_sums

JOBS = {
    "AMD, square": lambda: job("gfx942", "f16", (64, 64, 128), c=True),
    "NVIDIA, square": lambda: job("sm_90", "f16", (48, 48, 96), c=True),
    "Vortex, square": lambda: job("vortex-tfr", "f16", (48, 48, 96), c=True),
    "AMD, ragged": lambda: job("gfx942", "f16", (41, 35, 101), c=True),
    "NVIDIA, ragged": lambda: job("sm_90", "f16", (50, 37, 107), c=True),
    "Vortex, ragged": lambda: job("vortex-tfr", "f16", (45, 33, 100), c=True),
    "integers in a batch": lambda: job("gfx942", "s8", (48, 40, 130), c=True, batch=(2,)),
    "an epilogue": lambda: job("sm_90", "f16", (70, 48, 128), scaled=True),
}
ONE_OF_EACH = list({kind: name for name, (kind, _, _) in FAULTS.items()}.values())
EVERY_FAULT_ON = ("AMD, square", "NVIDIA, ragged", "integers in a batch")
ONE_OF_EACH_ON = ("AMD, ragged", "Vortex, square", "an epilogue")
CASES = [
    (where, name)
    for where in (*EVERY_FAULT_ON, *ONE_OF_EACH_ON)
    for name in (FAULTS if where in EVERY_FAULT_ON else ONE_OF_EACH)
    if applies(name, JOBS[where]()) and (where, name) != ("an epilogue", "another target")
]


def assert_names(report, kind, words=""):
    assert (report.ok, report.verdict) == (False, "mismatch")
    assert {cause.kind for cause in report.causes} == {kind}, str(report)
    assert any(words in cause.message for cause in report.causes), str(report)
    assert "Nothing that was tried" not in str(report)


@pytest.mark.parametrize(("where", "name"), CASES)
def test_a_planted_fault_is_named(where, name):
    (kind, words, kernel), work = FAULTS[name], JOBS[where]()
    assert_names(work.check(kernel(work)), kind, words)


@pytest.mark.parametrize("name", ["B transposed", "row bits", "a block skipped", "zeros left", "B's k shuffled"])
def test_a_fault_on_top_of_a_reordering(name, monkeypatch):
    monkeypatch.setattr(investigation, "MOST_HELD_TWICE", 0)  # as for a huge result
    (kind, words, kernel), work = FAULTS[name], job("gfx942", "f16", (64, 48, 128), schedule=emu.Schedule(split_k=2))
    report = work.check(kernel(work))
    assert_names(report, kind, words)
    assert report.schedule.settings
    assert_same_bits(report.expected, work.run(schedule=None))


@pytest.mark.parametrize("where", list(JOBS)[3:])
def test_no_cause_is_named_for_right_output_or_for_noise(where):
    work, rng = JOBS[where](), np.random.default_rng(3)
    right = work.run()
    report = work.check(right)
    assert (report.verdict, report.causes, report.notes) == ("exact", [], [])
    bits = emu.to_bits(right)
    flips = (rng.random(right.shape) < 0.01) << rng.integers(0, 8 * bits.itemsize - 2, right.shape)
    unrelated = job(work.op.target, work.op.a.format, (*right.shape[-2:], work.k), seed=9)
    noises = [
        bits ^ flips.astype(bits.dtype),
        bits + rng.integers(0, 2, right.shape, bits.dtype),
        emu.to_bits(in_region(work, work.run(a=np.broadcast_to(unrelated.a, work.a.shape)))),
    ]
    for noise in noises:
        report = work.check(noise.view(right.dtype))
        assert (report.verdict, report.causes) == ("mismatch", []), str(report)


@pytest.mark.parametrize("period", [8, 32, 64])
def test_any_pairing_of_k_is_inferred_from_one_tile(period):
    work = job("gfx942", "f16", (16, 16 + period // 64 * 16, 64))
    ks = in_chunks(64, np.random.default_rng(period).permutation(period))
    assert_names(work.check(work.run(a=work.a[:, ks])), "k-mismatch")


def test_four_tiles_that_share_one_accumulator():
    work, total = job("gfx942", "f16", (48, 32, 64)), None
    for k, row, column in product(range(0, 64, 16), (0, 16), (0, 16)):
        total = emu.gemm(work.op, work.a[row : row + 16, k : k + 16], work.b[k : k + 16, column : column + 16], total)
    d = work.run()
    d[:32] = np.tile(total, (2, 2))
    assert_names(work.check(d), "accumulator", "4 tiles shared one accumulator")


def test_sums_misplaced_before_the_epilogue(monkeypatch):
    monkeypatch.setattr(moved_sums, "SMALL_RECTANGLE", 16)
    work = JOBS["an epilogue"]()
    assert_names(work.check(work.run(a=work.a[np.arange(70) ^ 1])), "permuted", "row bit 0 is inverted")


def test_noise_among_small_integers_names_nothing():
    work, rng = job("gfx942", "s8", (16, 16, 32)), np.random.default_rng(0)
    work = replace(work, a=work.a % 3 - 1, b=work.b % 2)
    for share in (0.01, 0.1, 1):
        noise = rng.choice([-1, 1], (16, 16)) * (rng.random((16, 16)) < share)
        assert work.check(work.run() + noise.astype(np.int32)).causes == []


def test_two_faults_in_two_regions():
    work = JOBS["NVIDIA, square"]()
    d = in_region(work, without(work, span(0, 16)), slice(16), slice(None))
    d[32:] = 0
    assert sorted((cause.kind, cause.region) for cause in work.check(d).causes) == [
        ("missing-k", "rows 0 to 15"),
        ("unwritten", "rows 32 to 47"),
    ]


def test_sparse_and_block_scaled_instructions():
    rng = np.random.default_rng(0)
    work = job("gfx942", "f16", (32, 32, 128))
    work = replace(work, op=emu.instruction("gfx942", inputs="f16", sparse=True), a=work.a * (np.arange(128) % 2 > 0))
    assert_names(work.check(visiting(work, span(0, 32, 64, 128))), "missing-k", "were never added")
    work = job("vortex-tfr", "e4m3", (24, 24, 128))
    op = emu.instruction("vortex-tfr", inputs="e4m3", scales="e8m0")
    a_scale, b_scale = (emu.from_bits(rng.integers(125, 129, shape), "e8m0") for shape in ((24, 4), (4, 24)))
    d = emu.gemm(op, work.a[:, :96], work.b[:96], a_scale=a_scale[:, :3], b_scale=b_scale[:3])
    assert_names(golden.check(op, work.a, work.b, d, a_scale=a_scale, b_scale=b_scale), "missing-k", "k 96 to 127")


def test_packed_k_must_be_the_same_in_a_and_b():
    work = JOBS["AMD, square"]()
    ks = in_chunks(work.k, PACKED)
    assert_names(work.check(work.run(b=work.b[ks])), "k-mismatch")
    report = work.check(visiting(work, ks))
    assert (report.ok, report.verdict, report.schedule) == (True, "reordered", emu.Schedule(k_order=PACKED))


def test_swapping_the_halves_of_a_or_of_b_are_both_named():
    work = job("sm_90", "f16", (32, 32, 64))
    report = work.check(work.run(a=work.a[:, np.arange(64) ^ 8]))
    assert [cause.message[:5] for cause in report.causes] == ["A's k", "B's k"]
    assert "cannot tell them apart" in str(report)


def test_inputs_of_all_ones_are_said_to_hide_faults():
    work = job("sm_90", "f16", (32, 32, 64))
    work = replace(work, a=np.ones_like(work.a), b=np.ones_like(work.b))
    report = work.check(work.run()[::-1])
    assert report.ok and "could not have shown" in report.notes[0]
    assert_names(work.check(visiting(work, span(0, 48))), "missing-k", "16 of the 64 k were never added")


def test_an_output_of_all_zeros_does_not_pass():
    work = job("gfx942", "f16", (32, 32, 64))
    work = replace(work, a=work.a / 4096)
    zeros = np.zeros((32, 32), np.float32)
    assert np.allclose(zeros, work.run(), atol=1e-2)
    assert_names(work.check(zeros), "unwritten", "D was never written")


def test_fnuz_bytes_fed_to_gfx950():
    work = job("gfx942", "e4m3fnuz", (32, 32, 128))
    ocp = emu.instruction("gfx950", inputs="e4m3")
    d = work.run(op=ocp, a=work.a.view(ocp.a.format.dtype), b=work.b.view(ocp.a.format.dtype))
    words = "e4m3fnuz, but its bits were read as e4m3"
    assert_names(work.check(d), "encoding", f"{words}, as gfx950 does, so every product is 4 times too large")
    values = replace(work, op=ocp, a=emu.cast(work.a, "e4m3"), b=emu.cast(work.b, "e4m3"))
    stored = [emu.cast(x, "e4m3fnuz").view(x.dtype) for x in (values.a, values.b)]
    assert_names(values.check(values.run(a=stored[0], b=stored[1])), "encoding", words)


def test_flushed_subnormals():
    work = job("gfx942", "f16", (32, 32, 64))
    work = replace(work, a=work.a / 8192)
    assert_names(work.check(work.run(op=emu.instruction("gfx90a", inputs="f16"))), "other-target", "flushes subnormals")


def test_a_worst_case_bound_passes_a_product_with_32_k_missing():
    work = job("sm_90", "e4m3", (32, 32, 512))
    report = work.check(visiting(work, span(0, 160, 192, 512)))
    assert_names(report, "missing-k", "k 160 to 191 were never added")
    assert report.beyond_bound < report.mismatches // 100


def test_a_product_transposed_before_c_and_the_epilogue():
    work = job("gfx942", "f16", (32, 32, 64), c=True, scaled=True)
    assert_names(work.check(work.run(a=work.b.T, b=work.a.T)), "transposed", "The product was taken transposed")


def test_registers_in_another_order():
    work = job("sm_80", "f16", (16, 8, 16), c=True)
    a, b, c = work.op.a.pack(work.a), work.op.b.pack(work.b), work.op.c.pack(work.c)
    report = golden.check_registers(work.op, a, b, c, work.op.execute(a[:, [0, 2, 1, 3]], b, c))
    assert_names(report, "permuted", "A's registers were given in the order 0, 2, 1 and 3")


def test_constant_inputs_do_not_make_a_skipped_half_look_unwritten():
    work = job("gfx942", "f16", (32, 32, 64))
    work = replace(work, a=np.ones_like(work.a), b=np.ones_like(work.b))
    assert work.check(visiting(work, span(0, 32))).causes[0].kind == "missing-k"


def test_a_wave64_map_from_slots_to_elements_names_the_wave_size():
    report = golden.check_layouts(emu.instruction("gfx1201", inputs="f16"), d=lambda at, i: (at // 16 * 4 + i, at % 16))
    assert_names(report, "other-target", "the map is for 64 lanes")


def test_printed_text_lends_no_agreement_to_outputs_that_were_not_emulated(tmp_path):
    work = job("gfx942", "f16", (16, 16, 32))
    work = replace(work, a=work.a / 1024, b=work.b / 1024)
    d = work.run()
    d[3] = 0
    np.savetxt(tmp_path / "d.txt", d, fmt="%g")
    assert_names(work.check(golden.read(tmp_path / "d.txt", "f32")), "unwritten", "row 3")
    np.savetxt(tmp_path / "d.txt", d, fmt="%.3f")
    assert "an output that was never written would agree too" in str(work.check(golden.read(tmp_path / "d.txt", "f32")))
