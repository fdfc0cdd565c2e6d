"""Matrices as NumPy, pandas, spreadsheets and C programs really print them."""

import warnings

import numpy as np
import pytest
from paths import assert_same_bits, gaussian

import emu
import golden

pd = pytest.importorskip("pandas")
WHOLE = {"threshold": 1 << 20}


def as_excel_saves(value):
    """Excel reads a number with an exponent into the format 0.00E+00, and shows others in 11 characters."""
    if "e" in str(value):
        return f"{value:.2E}"
    return np.format_float_positional(float(str(value)), 10 - len(str(int(abs(value)))), trim="-")


def assert_not_misread(path, x, format, widest=2e-6):
    """Every bit is right, or else each value lies in an interval that is still narrow."""
    back, values = golden.read(path, format, x.shape), x.astype(float)
    if type(back) is np.ndarray:
        return assert_same_bits(back, x, path)
    low, high = back.interval
    assert ((low <= values) & (values <= high)).all()
    assert (high - low <= widest + 0.011 * np.abs(values)).all()


def named(x):
    return pd.DataFrame(x, columns=[f"c{column}" for column in range(x.shape[1])])


PRINTERS = {
    "str": lambda x: np.array2string(x, **WHOLE),
    "repr": np.array_repr,
    "suppress": lambda x: np.array2string(x, suppress_small=True, separator=", ", **WHOLE),
    "list of scalars": lambda x: str([list(row) for row in x]),
    "tolist": lambda x: str(x.tolist()),
    "csv": lambda x: pd.DataFrame(x).to_csv(),
    "csv, no index": lambda x: pd.DataFrame(x).to_csv(index=False),
    "csv, no header": lambda x: pd.DataFrame(x).to_csv(header=False),
    "tabs": lambda x: pd.DataFrame(x).to_csv(sep="\t"),
    "tabs, named": lambda x: named(x).to_csv(sep="\t"),
    "spaces": lambda x: pd.DataFrame(x).to_csv(sep=" "),
    "to_string": lambda x: pd.DataFrame(x).to_string(),
    "to_string, named": lambda x: named(x).to_string(),
    "to_string, no index": lambda x: pd.DataFrame(x).to_string(index=False),
    "json": lambda x: pd.DataFrame(x).to_json(orient="values"),
}


@pytest.mark.parametrize("printer", PRINTERS)
@pytest.mark.parametrize("format", ["f32", "f16"])
def test_a_right_result_is_never_misread(saved, printer, format):
    rng = np.random.default_rng(0)
    for size, scale, has_tiny_value in [(3, 1, 0), (4, 0.2, 0), (16, 1, 0), (16, 0.25, 0), (16, 40, 0), (12, 1, 1)]:
        x = gaussian(rng, format, (size, size), scale)
        if has_tiny_value:
            x[1, 2] *= x.dtype.type(6e-5)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # the printers' own, on f16
            text = PRINTERS[printer](x)
        assert_not_misread(saved("x.txt", text + "\n"), x, format)


@pytest.mark.parametrize("format", ["f32", "f16"])
def test_numbers_that_were_cut_short_are_not_misread(saved, format):
    rng = np.random.default_rng(0)
    for _ in range(8):
        x = gaussian(rng, format, (16, 16), 30 if format == "f32" else 1)
        cut = np.array2string(x, precision=6 if format == "f32" else 3, suppress_small=True)
        assert_not_misread(saved("x.txt", cut), x, format, widest=2e-3)
        x[1, 2] = rng.uniform(2e-5, 9e-5)
        assert_not_misread(saved("x.csv", "\n".join(",".join(map(as_excel_saves, row)) for row in x)), x, format)


@pytest.mark.parametrize("printer", PRINTERS)
def test_with_no_shape_a_header_is_dropped_or_doubted(saved, printer):
    x = np.random.default_rng(0).integers(-99, 99, (12, 3)).astype(np.int8)
    path = saved("x.txt", PRINTERS[printer](x) + "\n")
    if "no index" in printer or "no header" in printer:
        with pytest.warns(UserWarning, match="may be the (columns|rows)' numbers or the first"):
            assert golden.read(path, "s8").size > x.size
        return
    with warnings.catch_warnings(action="error"):
        assert_same_bits(golden.read(path, "s8"), x)


def test_a_shape_settles_that_numbers_from_zero_are_data(saved):
    with warnings.catch_warnings(action="error"):
        assert golden.read(saved("x.csv", "0,1\n1,5\n"), "s8", (2, 2)).tolist() == [[0, 1], [1, 5]]
        assert golden.read(saved("x.csv", "0,1\n7,5\n"), "s8", (1, -1)).tolist() == [[7, 5]]


@pytest.mark.parametrize(
    "text",
    [
        "static const float d[2][2] = {{0.5f, 1.5F},\n  {25e-1f, -1.f}};\n",
        "{0x3800u, 0x3e00u, 0x4100u, 0xbc00u}",
        "C : [0.5, 1.5, 2.5, -1, ]\n",
        "row 0: [0.5, 1.5]\nrow 1: [2.5, -1]\n",
        "result: [[0.5 1.5]\n [2.5 -1. ]]\n",
        "shape: [2, 2]\n0.5 1.5\n2.5 -1\n",
        " Result\n0.5 1.5\n2.5 -1\n",
        "\tResult\n0.5\t1.5\n2.5\t-1\n",
        "its size = [2, 2]\n0.5 1.5\n2.5 -1\n",
        "|    |   0 |    1 |\n|---:|----:|-----:|\n|  0 | 0.5 |  1.5 |\n|  1 | 2.5 | -1   |\n",
        "      4    5\n9   0.5  1.5\n10  2.5 -1.0\n",
    ],
)
def test_labels_and_suffixes(saved, text):
    assert golden.read(saved("x.txt", text), "f16", (2, 2)).tolist() == [[0.5, 1.5], [2.5, -1]]


def test_two_labelled_lists_are_not_one_matrix(saved):
    with pytest.raises(emu.Error, match="line 2: 'b' starts a second list"):
        golden.read(saved("x.txt", "A : [1, 2]\nB : [3, 4]\n"), "f16")


def test_a_whole_number_that_excel_shortened_is_open(saved):
    low, high = golden.read(saved("x.csv", "7654321,1.23E+05\n"), "s32").interval
    assert np.allclose([low[0, 1], high[0, 1]], [122_500, 123_500])
