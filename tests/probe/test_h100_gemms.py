"""A few rows of the GEMMs that benchmarks/silicon recorded on an H100, checked with no schedule given."""

import runpy

import pytest
from recordings import OWN, ROOT, cases

import emu
import golden

STUDIES = runpy.run_path(str(ROOT / "benchmarks/silicon/studies.py"))
RECORDED = cases(OWN / "h100-studies.npz")[0]  # by study, then by the first row kept


def check(part_of_name):
    (name,) = (name for name in RECORDED if part_of_name in name)
    (study,) = (each for group in ("TRITON", "LIBRARY", "FAULTY") for each in STUDIES[group] if each.name == name)
    ((first, bits),) = RECORDED[name].items()
    rows = slice(int(first), int(first) + len(bits))
    a, b, epilogue = study.arguments(rows, slice(None))
    op = emu.instruction("sm_90", inputs=study.formats)
    return golden.check(op, a, b, emu.from_bits(bits, study.output), epilogue=epilogue)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("triton f16 64x64x4096", {"split_k": 8, "split_interleaved": True}),
        ("triton e4m3 32x32x2048", {"split_k": 2, "split_interleaved": True}),
        ("triton e4m3 128x128x512", {}),  # its bias is added by a fused multiply-add
        ("mm f16 100x200x300", {}),  # the ragged part of K comes first
        ("mm bf16 24x40x5000", {"split_k": 3}),
        ("scaled_mm e4m3 128x128x512", {"promote_every": 128}),
    ],
)
def test_a_real_kernels_order_is_found(name, settings):
    report = check(name)
    assert report.verdict == "reordered"
    assert settings.items() <= report.schedule.settings.items()


@pytest.mark.parametrize(
    ("name", "kind"),
    [("mm f16 127x255x1001", "precision"), ("mm tf32 32x32x8192", "precision"), *STUDIES["FAULTS"].items()],
)
def test_a_real_kernels_fault_is_named(name, kind):
    report = check(name)
    assert not report.ok
    assert kind in {cause.kind for cause in report.causes}
