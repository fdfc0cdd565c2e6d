from dataclasses import replace

import numpy as np
import pytest
from paths import gaussian, plain

import emu
import golden
from golden.files.observed import Observed

MFMA = emu.instruction("gfx942", "v_mfma_f32_16x16x16_f16")


def registers(op, tiles=(3,)):
    rng = np.random.default_rng(0)
    return [x.pack(gaussian(rng, x.format, (*tiles, *x.shape))) for x in (op.a, op.b, op.c)]


def kinds(report):
    return {cause.kind for cause in report.causes}


def test_a_wrong_bit_is_placed_by_tile_lane_and_register():
    a, b, c = registers(MFMA)
    d = MFMA.execute(a, b, c)
    assert golden.check_registers(MFMA, a, b, c, d).verdict == "exact"
    d[2, 37, 1] ^= 1
    report = golden.check_registers(MFMA, a, b, c, d)
    assert (report.verdict, report.mismatches, report.max_ulps, report.causes) == ("mismatch", 1, 1, [])
    assert report.differences[0].place == "tile 2, lane 37, register 1 (row 9, column 5)"
    assert report.differences[0].index == (2, 37, 1) == tuple(np.argwhere(report.wrong)[0])


def test_faults_in_registers_are_diagnosed():
    a, b, c = registers(MFMA)
    lane = np.arange(64)
    crossed = MFMA.execute(a, b, c)[:, lane ^ ((lane >> 4 ^ lane >> 5) & 1) * 48]
    assert "lane bits 4 and 5 are exchanged" in golden.check_registers(MFMA, a, b, c, crossed).causes[0].message
    assert kinds(golden.check_registers(MFMA, a, b, c, MFMA.execute(a[..., ::-1], b, c))) == {"k-mismatch"}
    assert kinds(golden.check_registers(MFMA, a, b, c, MFMA.execute(a, b, 0 * c))) == {"accumulator"}


def test_modifiers_blocks_and_unused_halves():
    for op in (emu.instruction("gfx942", "v_mfma_f32_4x4x4_16b_f16", cbsz=2, abid=1), RDNA3_HALVES):
        a, b, c = registers(op, ())
        d = op.execute(a, b, c)
        assert golden.check_registers(op, a, b, c, d).ok
        assert kinds(golden.check_registers(op, a, b, c, op.execute(a, b, 0 * c))) == {"accumulator"}
    assert golden.check_registers(op, a, b, c, d | 0xABCD0000).ok


RDNA3_HALVES = emu.instruction("gfx1100", inputs="f16", accumulator="f16")


def test_unknown_digits_never_pass():
    a, b, c = registers(MFMA)
    d = MFMA.execute(a, b, c)
    unknown = np.zeros(d.shape, bool)
    unknown[1, 2, 3] = True
    report = golden.check_registers(MFMA, a, b, c, Observed(d, unknown=unknown, why="x digits"))
    assert (report.ok, report.mismatches, report.differences[0].actual_bits) == (False, 1, "x")


def test_dots():
    op, rng = emu.instruction("vortex-tfr", inputs="f16"), np.random.default_rng(0)
    a, b, c = gaussian(rng, "f16", (200, 12)), gaussian(rng, "f16", (200, 12)), gaussian(rng, "f32", 200)
    assert golden.check_dots(op, a, b, c, op.dot(a, b, c)).verdict == "exact"
    report = golden.check_dots(op, a, b, c, emu.instruction("vortex-simx", inputs="f16").dot(a, b, c))
    assert kinds(report) == {"other-target"} and "vortex-simx" in str(report)
    assert "k 8 to 11 were never added" in str(golden.check_dots(op, a, b, c, op.dot(a[:, :8], b[:, :8], c)))
    with pytest.raises(emu.Error, match=r"d has shape \(199,\), but these operands give \(200,\)"):
        golden.check_dots(op, a, b, c, c[1:])


def test_a_unit_of_the_users_own():
    op = replace(plain(MFMA), target="custom")
    a, b, c = (x[:4, :16] for x in map(np.asarray, gaussian(np.random.default_rng(0), "f16", (3, 4, 16))))
    c = c[:, 0].astype(np.float32)
    assert golden.check_dots(op, a, b, c, MFMA.dot(a, b, c)).ok
    assert kinds(golden.check_dots(op, a, b, c, MFMA.dot(a, b))) == {"accumulator"}


@pytest.mark.parametrize("changes", [{"fraction_bits": 23}, {"rounding": "nearest_even"}])
def test_every_checker_names_a_unit_that_no_target_has(changes):
    op, rng = emu.instruction("sm_90", inputs="f16"), np.random.default_rng(0)
    device = replace(op, arithmetic=replace(op.arithmetic, **changes))
    a, b = gaussian(rng, "f16", (32, 64)), gaussian(rng, "f16", (64, 32))
    dots, given = golden.generate_dots(op, 500), registers(op)
    d = device.dot(dots.a, dots.b, dots.c)
    assert golden.verify(dots, d).explanations[0].changes == changes
    ((name, value),) = changes.items()
    for report in (
        golden.check(op, a, b, emu.gemm(device, a, b)),
        golden.check_dots(op, dots.a, dots.b, dots.c, d),
        golden.check_registers(op, *given, device.execute(*given)),
    ):
        (cause,) = report.causes
        assert cause.kind == "other-target" and cause.message.endswith(f"({name}={value!r}).")


def test_a_changed_rule_is_named_too():
    op = emu.instruction("sm_90", inputs="bf16")
    dots = golden.generate_dots(op, 500)
    d = np.where(np.isinf(dots.d), np.copysign(np.finfo(np.float32).max, dots.d), dots.d)
    (cause,) = golden.check_dots(op, dots.a, dots.b, dots.c, d).causes
    assert cause.message == "The bits are those of a unit that gives the largest finite value in place of Inf."


def test_a_neighbour_that_gives_only_some_outputs_is_not_named():
    op, rng = emu.instruction("sm_90", inputs="f16"), np.random.default_rng(0)
    a, b = gaussian(rng, "f16", (64, 64)), gaussian(rng, "f16", (64, 64))
    d = emu.gemm(replace(op, arithmetic=replace(op.arithmetic, fraction_bits=23)), a, b)
    d.view(np.uint32)[5, 7] ^= 1
    assert golden.check(op, a, b, d).causes == []
