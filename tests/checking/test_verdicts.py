import dataclasses
import json

import numpy as np
import pytest
from checking.planted import PACKED, job, span, visiting
from paths import assert_same_bits
from recordings import ROOT, cases, path

import emu
import golden
from golden.files.observed import Observed

SCHEDULES = [
    emu.Schedule(promote_every=64),
    emu.Schedule(split_k=5, split_unit=32, split_order="reverse"),
    emu.Schedule(split_k=4, split_order="tree", c_last=True),
    emu.Schedule(split_k=2, split_unit=64, split_interleaved=True),
    emu.Schedule(k_order=PACKED, promote_every=128),
    emu.Schedule(remainder_first=64),
    emu.Schedule(remainder_first=32, split_k=3, split_unit=8),
]


def pasted(report, work):
    """What the line in the report gives when it is run."""
    names = {"emu": emu, "dataclasses": dataclasses, "op": work.op, "a": work.a, "b": work.b, "epilogue": work.epilogue}
    exec(report.reproduce["python"], names)
    return work.run(**{name: names[name] for name in ("op", "a", "b", "schedule", "epilogue")})


@pytest.mark.parametrize("whole", [True, False])
def test_the_ten_recorded_gemms_need_no_schedule(whole):
    verdicts = []
    file = path("nvidia/h100-gemms.npz") if whole else ROOT / "golden/data/h100-gemms.npz"
    for format, arrays in cases(file)[0].items():
        a, b = (emu.from_bits(arrays.pop(name), format) for name in "ab")
        op = emu.instruction("sm_90", inputs=format)
        verdicts += [golden.check(op, a, b, emu.from_bits(d, "f32")).verdict for d in arrays.values()]
    assert sorted(verdicts) == ["exact"] * 8 + ["reordered"] * 2


@pytest.mark.parametrize("schedule", SCHEDULES, ids=lambda each: "+".join(each.settings))
def test_a_schedule_is_found_and_can_be_pasted(schedule):
    work = job("gfx942", "f16", (20, 24, 300), c=True, schedule=schedule)
    report = work.check(work.run())
    assert (report.ok, report.verdict, report.causes) == (True, "reordered", [])
    assert report.mismatches == np.count_nonzero(work.run() != work.run(schedule=None))
    assert_same_bits(pasted(report, work), work.run())


def test_remainder_first_pads_the_start_of_k():
    work = job("sm_90", "f16", (8, 8, 300))
    padded = np.insert(work.a, [44] * 4, 0, axis=1), np.insert(work.b, [44] * 4, 0, axis=0)
    assert_same_bits(work.run(schedule=emu.Schedule(remainder_first=128)), emu.gemm(work.op, *padded))


def test_a_wider_sibling_and_another_order_of_scaling():
    work = job("sm_90", "e4m3", (24, 24, 256), epilogue=emu.Epilogue(scale_a=0.3, scale_b=1.7))
    d = work.run(
        op=emu.instruction("sm_90", inputs="f16"),
        a=emu.cast(work.a, "f16"),
        b=emu.cast(work.b, "f16"),
        schedule=emu.Schedule(split_k=2),
        epilogue=dataclasses.replace(work.epilogue, scale_order="product"),
    )
    report = work.check(d)
    assert report.verdict == "reordered"
    assert report.reproduce["flags"].endswith("--scale-order product")
    assert_same_bits(pasted(report, work), d)


def test_another_schedule_is_not_ok_if_one_was_given():
    work = job("sm_90", "e4m3", (16, 16, 512), schedule=emu.Schedule(promote_every=128))
    assert work.check(work.run(), schedule=work.schedule).verdict == "exact"
    report = work.check(work.run(), schedule=emu.Schedule())
    assert (report.ok, report.verdict, report.reproduce["flags"]) == (False, "reordered", "--promote-every 128")


def test_narrow_partial_sums_are_exact_only_if_asked_for():
    work = job("sm_90", "f16", (16, 16, 256), schedule=emu.Schedule(split_k=4, partial_format="f16"))
    assert work.check(work.run(), schedule=work.schedule).verdict == "exact"
    report = work.check(work.run())
    assert (report.verdict, report.causes[0].kind) == ("mismatch", "precision")
    assert_same_bits(pasted(report, work), work.run())


def test_a_transposed_view_is_its_contiguous_copy():
    work = job("gfx942", "f16", (16, 24, 32))
    view = np.ascontiguousarray(work.b.T).T
    assert golden.check(work.op, work.a, view, np.asfortranarray(work.run())).verdict == "exact"


def printed(d):
    values = np.array([float(f"{x:.5e}") for x in d.ravel()]).reshape(d.shape)
    half = 0.5e-5 * 10 ** np.floor(np.log10(np.abs(values)))
    return Observed(values.astype(np.float32), interval=(values - half, values + half), why="6 digits")


def test_text_is_compared_at_its_printed_precision():
    work = job("gfx942", "f16", (24, 24, 256))
    report = work.check(printed(work.run()))
    assert (report.ok, report.verdict, report.mismatches) == (True, "consistent", 0)
    report = work.check(printed(work.run(schedule=emu.Schedule(split_k=4))))
    assert (report.ok, report.verdict, bool(report.schedule.settings)) == (True, "consistent", True)
    assert "k 0 to 15 were never added" in str(work.check(printed(visiting(work, span(16, 256)))))


def test_unknown_digits_never_pass():
    work = job("gfx942", "f16", (8, 8, 16))
    report = work.check(Observed(work.run(), unknown=np.eye(8, dtype=bool), why="x digits"))
    assert (report.verdict, report.mismatches, report.beyond_bound, report.causes) == ("mismatch", 8, 8, [])


def test_nan_payloads_are_compared_only_where_they_are_established():
    for target, epilogue, ok in (
        ("sm_90", None, False),
        ("sm_90", emu.Epilogue(scale_a=2), True),
        ("gfx90a", None, True),
    ):
        work = job(target, "f16", (8, 8, 32), epilogue=epilogue)
        work.a[0, 0] = np.nan
        d = work.run()
        emu.to_bits(d)[0] = 0xFFC00123
        assert work.check(d).ok == ok
        d[0] = 1
        assert work.check(d).beyond_bound == 8


def test_an_assumed_arithmetic_is_inconclusive_only_within_the_bound():
    work = job("vortex-hmma844", "f16", (8, 8, 32))
    d = work.run()
    emu.to_bits(d)[2, 3] += 1
    assert (work.check(d).verdict, work.check(d).ok) == ("inconclusive", False)
    d[2, 3] += 1
    assert work.check(d).verdict == "mismatch"


@pytest.mark.parametrize("shape", [(0, 4, 8), (4, 4, 0), (1, 1, 1), (1, 9, 70), (9, 1, 70)])
def test_the_smallest_shapes(shape):
    work = job("sm_90", "f16", shape, c=True)
    assert work.check(work.run()).verdict == "exact"
    assert work.check(work.run() + 1).mismatches == shape[0] * shape[1]


def test_a_result_that_cannot_be_this_products_is_refused():
    work = job("sm_90", "f16", (4, 6, 16))
    with pytest.raises(emu.Error, match=r"shape \(6, 4\), but a times b has shape \(4, 6\)\. If it is stored as"):
        work.check(work.run().T)
    with pytest.raises(emu.Error, match=r"actual is f16, but this product gives f32.*Epilogue\(output='f16'\)"):
        work.check(work.run().astype(np.float16))


@pytest.fixture(scope="module")
def broken():
    work = job("gfx942", "s8", (32, 16, 32))
    d = work.run()
    d[16:, 8:] = 0
    return work, d


def test_the_text_of_a_failure(broken):
    work, d = broken
    with pytest.raises(AssertionError) as failure:
        golden.assert_matches(work.op, work.a, work.b, d)
    first = int(work.run()[16, 8])
    lines = str(failure.value).splitlines()
    assert lines[0] == "mismatch: 128 of 512 outputs differ, all by more than any order of summation could cause."
    assert lines[3].startswith("cause (unwritten): 128 outputs were never written, and still hold zero: rows 16 to 31,")
    assert lines[7].split() == [
        "[16,",
        "8]",
        f"{first % 2**32:#010x}",
        str(first),
        "0x00000000",
        "0",
        f"{abs(first):,}",
    ]
    with pytest.raises(emu.Error, match=r"report\.ok"):
        bool(work.check(d))


def test_json_is_strict_and_its_fields_are_documented():
    work = job("sm_90", "f16", (4, 4, 16))
    fields = json.loads(json.dumps(work.check(np.full((4, 4), np.nan, np.float32)).to_json(), allow_nan=False))
    assert (fields["max_ulps"], fields["differences"][0]["actual"], fields["causes"][0]["outputs"]) == (None, "nan", 16)
    page = (ROOT / "docs/checking/checking.md").read_text()
    assert not [name for name in (*fields, *fields["differences"][0], *fields["causes"][0]) if f"`{name}`" not in page]


def test_a_picture_is_written_whole_or_not_at_all(broken, tmp_path):
    pytest.importorskip("matplotlib")
    report = broken[0].check(broken[1])
    report.plot(tmp_path / "errors.png")
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(emu.Error, match="names no kind of picture"):
        report.plot(tmp_path / "errors.txt")
    assert [each.name for each in tmp_path.iterdir()] == ["errors.png"]
