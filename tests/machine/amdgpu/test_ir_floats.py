"""Floats, against NumPy and ml_dtypes, and the caveats where the IR does not fix their bits."""

import math

import numpy as np
import pytest
from ir_kernels import Evaluated
from paths import hard_bits

import emu

TYPES = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def sample(type, seed):
    rng, format = np.random.default_rng(seed), emu.get_format(TYPES[type])
    regimes = ("any", "narrow", "wide", "ties", "tiny", "specials")
    return np.concatenate([hard_bits(rng, format, 40, each) for each in regimes]).view(format.dtype)


def assert_same(got, expected, what=""):
    """But for the bits of a NaN."""
    actual = got.array(expected.dtype, *expected.shape[1:])
    is_same = (emu.to_bits(actual) == emu.to_bits(expected)) | (np.isnan(actual) & np.isnan(expected))
    assert is_same.all(), (what, actual[~is_same], expected[~is_same])


def called(name, result, *inputs, **options):
    arguments = ", ".join(f"{type} %{x}" for x, (type, _) in zip("abc", inputs, strict=False))
    return Evaluated(f"%r = call {result} @llvm.{name}({arguments})", result, *inputs, **options)


@pytest.mark.parametrize("type", TYPES)
def test_exact_operations(type):
    a, b = sample(type, 1), sample(type, 2)
    for name, ufunc in {"fadd": np.add, "fsub": np.subtract, "fmul": np.multiply, "fdiv": np.divide}.items():
        got = Evaluated(f"%r = {name} {type} %a, %b", type, (type, a), (type, b))
        assert_same(got, ufunc(a, b), name)
        assert got.run.caveats == ()
    assert_same(Evaluated(f"%r = frem {type} %a, %b", type, (type, a), (type, b)), np.fmod(a, b))
    for name in ("floor", "ceil", "trunc", "rint", "fabs", "sqrt"):
        assert_same(called(name, type, (type, a)), getattr(np, name)(a), name)
    assert_same(called("copysign", type, (type, a), (type, b)), np.copysign(a, b))
    x, y = a.astype(float), b.astype(float)
    assert Evaluated(f"%r = fcmp ule {type} %a, %b", "i1", (type, a), (type, b)).integers == (~(x > y)).tolist()
    away = np.trunc(x) + np.copysign(abs(x - np.trunc(x)) >= 0.5, x)
    assert_same(called("round", type, (type, a)), away.astype(a.dtype))
    fits = abs(x) < 2**30
    assert (called("lround", "i32", (type, a)).array(np.int32)[fits] == away[fits]).all()


@pytest.mark.parametrize("type", TYPES)
def test_casts(type):
    a = sample(type, 3)
    for other in TYPES.keys() - {type}:
        assert_same(Evaluated(f"%r = fptrunc {type} %a to {other}", other, (type, a)), emu.cast(a, TYPES[other]), other)
    whole = np.clip(np.nan_to_num(a.astype(float)), -(2**31), 2**31 - 1).astype(np.int32)
    assert (Evaluated(f"%r = fptosi {type} %a to i32", "i32", (type, a)).array(np.int32) == whole).all()
    assert_same(Evaluated(f"%r = sitofp i32 %a to {type}", type, ("i32", whole)), emu.cast(whole, TYPES[type]))


@pytest.mark.parametrize("type", ["float", "double"])
def test_frexp_and_ldexp(type):
    a = sample(type, 4)
    exponents = np.random.default_rng(0).choice([-2200, -1070, -140, -30, 0, 5, 130, 1030], len(a)).astype(np.int32)
    assert_same(called("ldexp", type, (type, a), ("i32", exponents)), np.ldexp(a, exponents))
    got, (fraction, exponent) = called("frexp", f"{{ {type}, i32 }}", (type, a)), np.frexp(a)
    assert_same(got, fraction)
    assert (
        got.bytes[:, a.itemsize :][:, :4].copy().view(np.int32)[:, 0] == np.where(np.isfinite(a), exponent, 0)
    ).all()


@pytest.mark.parametrize("name", ["exp", "exp2", "log", "log2", "log10", "sin", "cos"])
def test_an_approximate_function_gives_the_rounded_result_and_a_caveat(name):
    a = sample("float", 5)
    a = a[~(abs(a) > 100)] if name in ("sin", "cos") else a
    got = called(name, "float", ("float", a))
    assert_same(got, getattr(np, name)(a.astype(float)).astype(np.float32))
    assert got.run.caveats == (f"llvm.{name} is approximate, and nobody has recorded its bits.",)


def test_a_bare_unit_flushes_subnormals_and_one_that_does_not_run_is_no_caveat():
    assert called("amdgcn.exp2", "float", ("float", np.float32([-130, 3]))).array(np.float32).tolist() == [0, 8]
    body = """%is_large = fcmp ogt float %a, 1.0e+01
        br i1 %is_large, label %large, label %done
        large:
        %inverse = call float @llvm.amdgcn.rcp.f32(float %a)
        br label %done
        done:
        %r = phi float [ %a, %entry ], [ %inverse, %large ]"""
    assert [len(Evaluated(body, "float", ("float", np.float32([x]))).run.caveats) for x in (1, 16)] == [0, 1]


def test_the_segments_of_two_over_pi_add_up():
    got = called("amdgcn.trig.preop", "double", ("double", np.ones(2)), ("i32", [0, 1])).array(np.float64)
    assert got[0] + got[1] == 2 / math.pi
    assert 0 < got[1] < 2.0**-53


@pytest.mark.parametrize(
    ("flag", "fuse", "is_fused"),
    [("", None, False), ("", True, True), ("contract", None, True), ("contract", False, True)],
)
def test_fusion_follows_the_flags_and_is_a_caveat_only_where_it_matters(flag, fuse, is_fused):
    body = f"""%pair = insertelement <2 x float> zeroinitializer, float %a, i32 1
        %products = fmul {flag} <2 x float> %pair, %pair
        %product = extractelement <2 x float> %products, i32 1
        %r = fsub {flag} float 1.0, %product"""
    x = np.float32(1 + 2**-12)
    got = Evaluated(body, "float", ("float", np.array([x])), fuse=fuse)
    assert got.array(np.float32) == (1 - float(x) ** 2 if is_fused else 1 - x * x)
    assert len(got.run.caveats) == is_fused
    assert Evaluated(body, "float", ("float", np.float32([3])), fuse=fuse).run.caveats == ()


def test_subnormals_are_kept_unless_the_kernel_says_otherwise():
    a = ("float", np.float32([1e-40]))
    flushing = '"denormal-fp-math-f32"="preserve-sign,preserve-sign"'
    assert Evaluated("%r = fadd float %a, %a", "float", a).array(np.float32) == 2 * a[1]
    assert Evaluated("%r = fadd float %a, %a", "float", a, attributes=flushing).integers == [0]


@pytest.mark.parametrize(
    ("type", "text", "bits"),
    [
        ("float", "0x3FF7154760000000", 0x3FB8AA3B),
        ("float", "f0x3FB8AA3B", 0x3FB8AA3B),
        ("float", "-2.500000e-01", 0xBE800000),
        ("float", "-inf", 0xFF800000),
        ("float", "+qnan", 0x7FC00000),
        ("float", "+nan(0x3F)", 0x7FC0003F),
        ("float", "0x7FF0000020000000", 0x7F800001),
        ("half", "0xH3C00", 0x3C00),
        ("bfloat", "0xR3F80", 0x3F80),
        ("<2 x half>", "splat (half 1.0e+00)", 0x3C003C00),
    ],
)
def test_literals(type, text, bits):
    assert Evaluated(f"%r = freeze {type} {text}", type, ("i8", [0])).integers == [bits]


@pytest.mark.parametrize(("target", "format"), [("gfx942", "e4m3fnuz"), ("gfx950", "e4m3")])
def test_fp8_saturates_only_in_the_overflow_mode(target, format):
    a = np.float32([0.3, -17, 1e-3, 1e6])
    body = "%r = call i32 @llvm.amdgcn.cvt.pk.fp8.f32(float %a, float 0.0, i32 4660, i1 true)"
    for before, saturate in (("", False), ("call void @llvm.amdgcn.s.setreg(i32 1473, i32 1)\n", True)):
        got = Evaluated(before + body, "i32", ("float", a), target=target)
        assert got.integers == [int(x) << 16 | 4660 for x in emu.to_bits(emu.cast(a, format, saturate=saturate))]


def test_scaled_conversions_use_only_the_exponent_of_the_scale():
    pairs = np.float16([[4, -24], [5, 100]])
    body = """%word = call i32 @llvm.amdgcn.cvt.scalef32.pk.fp4.f16(i32 -1, <2 x half> %a, float 7.0, i32 2)
        %r = call <2 x float> @llvm.amdgcn.cvt.scalef32.pk.f32.fp4(i32 %word, float 2.5, i32 2)"""
    got = Evaluated(body, "<2 x float>", ("<2 x half>", pairs), target="gfx950")
    assert got.array(np.float32, 2).tolist() == [[2, -12], [2, 12]]


def test_narrowing_toward_zero_does_not_overflow():
    a, b = ("float", np.float32([1 + 2**-10 - 2**-20])), ("float", np.float32([-1e9]))
    assert called("amdgcn.cvt.pkrtz", "<2 x half>", a, b).array(np.float16, 2).tolist() == [[1, -65504]]
