import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import assert_same_bits

import emu
from emu.arithmetic import exact
from emu.formats import FORMATS
from emu.values import to_float64

NARROW = [format for format in FORMATS.values() if format.bits <= 16]


@pytest.mark.parametrize("format", NARROW, ids=str)
def test_every_code_decodes_as_ml_dtypes_has_it_and_casts_back(format):
    codes = np.arange(1 << (format.bits - format.unread_sign))
    values = to_float64(emu.from_bits(codes, format))
    for code, value in zip(codes.tolist(), values.tolist(), strict=True):
        term = exact.decode(format, code)
        ours = term.sign * term.significand * 2.0 ** (term.exponent - term.point)
        assert (ours == value) if term.kind == "finite" else (str(abs(value)) == term.kind)
    numbers = ~np.isnan(values)
    assert emu.to_bits(emu.cast(values[numbers], format)).tolist() == codes[numbers].tolist()


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.sampled_from(["f32", "tf32", "f16", "bf16", "e5m2"]), st.integers(0, 2**31 - 1), st.sampled_from([-1, 0, 1]))
def test_cast_rounds_once_even_beside_a_tie(name, code, nudge):
    format = FORMATS[name]
    code = code % format.largest_bits >> format.ignored_bits << format.ignored_bits
    low, high = to_float64(emu.from_bits([code, code + (1 << format.ignored_bits)], format))
    tie = (low + high) / 2
    expected = high if nudge > 0 or (nudge == 0 and code >> format.ignored_bits & 1) else low
    assert to_float64(emu.cast(-tie * (1 + nudge * 2.0**-50), format)) == -expected


def test_cast_past_the_range():
    assert np.isnan(to_float64(emu.cast(500, "e4m3")))
    assert to_float64(emu.cast([500, -np.inf], "e4m3", saturate=True)).tolist() == [448, -448]
    assert to_float64(emu.cast([1e9, 7], "e2m1")).tolist() == [6, 6]
    assert np.isinf(emu.cast(1e300, "f16"))
    assert emu.cast(np.array([200, -9]), "s8").tolist() == [-56, -9]
    assert emu.cast([200.0, 2.5], "s8", saturate=True).tolist() == [127, 2]
    assert float(emu.cast(2**60 + 2**36 + 1, "f32")) == 2.0**60 + 2.0**37


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: emu.cast(1.0, "fp8"), "leaves the bits open. Say e4m3 or e4m3fnuz"),
        (lambda: emu.cast(200.0, "s8"), "Pass saturate=True"),
        (lambda: emu.cast(np.nan, "e2m1"), "is NaN, which e2m1 cannot hold"),
        (lambda: emu.cast("1", "f16"), "must hold real numbers"),
        (lambda: emu.from_bits([0x10000], "f16"), "does not fit the 16 bits"),
        (lambda: emu.from_bits(np.array([16], np.uint8), "e2m1"), "does not fit the 4 bits"),
        (lambda: emu.from_bits([1.5], "f16"), "must be integers"),
        (lambda: emu.to_bits(np.ma.zeros(2)), "masked array"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(emu.Error, match=message):
        call()


def test_dlpack_objects_are_arrays():
    class Foreign:
        __dlpack__ = np.arange(4, dtype=np.float16).__dlpack__
        __dlpack_device__ = np.zeros(1).__dlpack_device__

    assert_same_bits(Foreign(), np.arange(4, dtype=np.float16))


def test_pytorch_tensors_are_arrays():
    torch = pytest.importorskip("torch")
    values = torch.tensor([[1.0, -2.5], [0.375, 448.0]], requires_grad=True)
    for dtype, name in ((torch.bfloat16, "bf16"), (torch.float8_e4m3fn, "e4m3"), (torch.float32, "f32")):
        assert_same_bits(values.to(dtype).T, emu.cast(values.detach().numpy().T, name))
