"""Products that PyTorch computed on an H100: one of each call, format and verdict."""

import pytest

from benchmarks.library_products import CUT, checked, products

PRODUCTS = products(CUT)


@pytest.mark.parametrize(("case", "bits"), PRODUCTS, ids=[str(case["seed"]) for case, _ in PRODUCTS])
def test_a_right_product_passes_or_names_pytorchs_setting(case, bits):
    report = checked(case, bits)
    if not report.ok:
        assert {cause.kind for cause in report.causes} == {"precision"}, report
        assert "reduced_precision_reduction" in str(report)
