import numpy as np
import pytest
from paths import assert_same_bits, plain
from recordings import OWN, ROOT, cases, path

import emu

INTERLEAVED = sorted(range(32), key=lambda k: k // 2 % 2)


@pytest.fixture(params=["all", "our cut"])
def h100(request):
    return lambda name: cases(path(f"nvidia/{name}") if request.param == "all" else OWN / name)[0]


def test_h100_registers(h100):
    for name, arrays in h100("h100-registers.npz").items():
        op = emu.instruction("sm_90", name)
        a, b, c, d = (arrays[f"{operand}_regs"] for operand in "abcd")
        assert_same_bits(op.execute(a, b, c), d, name)


def test_h100_registers_by_the_plain_definition():
    for name, arrays in cases(OWN / "h100-registers.npz")[0].items():
        op = emu.instruction("sm_90", name)
        a, b, c, d = (arrays[f"{operand}_regs"] for operand in "abcd")
        tiles = slice(0, 10, 3) if op.m < 64 else slice(2, 3)
        assert_same_bits(plain(op).execute(a[tiles], b[tiles], c[tiles]), d[tiles], name)


@pytest.mark.parametrize("file", ["published-dots.npz", "model-dots.npz", "tensor-mirror-dots.npz"])
def test_dots(file):
    for case, arrays in cases(path(f"nvidia/{file}"))[0].items():
        op = emu.instruction(*case.split("/"))
        a, b, c, d = (emu.from_bits(arrays[name], op.operands[name].format) for name in "abcd")
        assert_same_bits(op.dot(a, b, c), d, case)
        assert_same_bits(plain(op).dot(a[::13], b[::13], c[::13]), d[::13], case)


def test_cuda_wmma_fragments(h100):
    found = h100("h100-wmma.npz")
    assert len(found) == 2 * 17
    for case, arrays in found.items():
        _, shape, result, inputs = case.removesuffix("/map").split(".")
        m, n, k = map(int, shape[1:].replace("n", "k").split("k"))
        if case.endswith("/map"):
            for use, table in arrays.items():
                declared = (
                    ("accumulator", m, n, k, result)
                    if use == "accumulator"
                    else (f"matrix_{use[0]}", m, n, k, inputs, use[2:])
                )
                assert np.array_equal(emu.fragment("sm_90", *declared).layout.table[..., 1:], table), (case, use)
            continue
        a, b = (emu.fragment("sm_90", use, m, n, k, inputs, "row_major") for use in ("matrix_a", "matrix_b"))
        c = emu.fragment("sm_90", "accumulator", m, n, k, result)
        for tile, expected in enumerate(arrays["d"]):
            for name, frag, ldm in (("a", a, k), ("b", b, n), ("c", c, n)):
                emu.load_matrix_sync(
                    frag, emu.from_bits(arrays[name][tile].ravel(), frag.format), ldm, layout="row_major"
                )
            emu.mma_sync(c, a, b, c)
            memory = np.zeros(m * n, c.format.dtype)
            emu.store_matrix_sync(memory, c, n, layout="row_major")
            assert_same_bits(memory, expected.ravel(), case)


@pytest.mark.parametrize("whole", [True, False])
def test_ten_recorded_gemms(whole):
    checked = 0
    for format, arrays in cases(path("nvidia/h100-gemms.npz") if whole else ROOT / "golden/data/h100-gemms.npz")[
        0
    ].items():
        a, b = (emu.from_bits(arrays.pop(name), format) for name in "ab")
        for kernel, expected in arrays.items():
            if (format, kernel) == ("e4m3", "triton_block32"):
                op, schedule = emu.instruction("sm_90", inputs="f16"), emu.Schedule(k_order=INTERLEAVED)
                d = emu.gemm(op, emu.cast(a, "f16"), emu.cast(b, "f16"), schedule=schedule)
            else:
                schedule = emu.Schedule(promote_every=128 if kernel == "cublaslt_promoted" else None)
                d = emu.gemm(emu.instruction("sm_90", inputs=format), a, b, schedule=schedule)
            assert_same_bits(d, expected, f"{format} {kernel}")
            checked += 1
    assert checked == 10
