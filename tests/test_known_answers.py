"""What a bare clone can check on every target: worked examples, and digests of our own output."""

import hashlib
import json
import os
import random

import numpy as np
import pytest
from paths import catalogue, plain
from recordings import OWN

import emu

CANCELLING = ([0xE400, 0x4200, 0xE400, 0x3A00], [0xE400, 0x3C01, 0x6400, 0x3C01], 0xBF802000)


def halves(*values):
    return emu.to_bits(np.array(values, np.float16)).tolist()


@pytest.mark.parametrize(
    ("target", "inputs", "a", "b", "c", "d"),
    [
        ("gfx908", "f16", *CANCELLING, 0x40302C00),
        ("gfx90a", "f16", *CANCELLING, 0x402FF000),
        ("gfx942", "f16", *CANCELLING, 0x402C0000),
        ("gfx1100", "f16", *CANCELLING, 0x40340000),
        ("gfx1201", "f16", *CANCELLING, 0x402C0000),
        ("gfx950", "e4m3", [0x78, 0x08, 0xF8], [0x38] * 3, 0, 0),
        ("gfx950", "e4m3", [0x78, 0, 0xF8, 0, 0, 0, 0, 0, 0x08], [0x38] * 9, 0, 0x3C800000),
        ("gfx1100", "f16", halves(3, 8), halves(8, 4), 0xBF800000, 0x425C0001),
        ("gfx1100", "f16", halves(1, 1), halves(1, 1), 0xC0000000, 0x34000000),
        ("gfx1201", "bf16", [0x2900], [0x2280], 0x8000082D, 0x0BFFFFFF),
        ("vortex-tfr", "f16", [0x3FC0] * 4, [0x3FC0] * 4, 0x3F800000, 0xC17FC000),
        ("vortex-simx", "f16", [0x3FC0] * 4, [0x3FC0] * 4, 0x3F800000, 0x41802000),
        # Seven products of 2**-152: each is on the grid of the alignment floor, and their sum truncates to zero.
        ("sm_90", "bf16", [0x1980] * 7, [0x1980] * 7, 0, 0),
        ("sm_90", "bf16", [0x1980] * 16, [0x1980] * 16, 0, 2),
    ],
)
def test_worked_examples(target, inputs, a, b, c, d):
    op = emu.instruction(target, inputs=inputs)
    a, b = (emu.from_bits(bits + [0] * (-len(bits) % op.arithmetic.depth), inputs) for bits in (a, b))
    for form in (op, plain(op)):
        assert emu.to_bits(form.dot(a, b, emu.from_bits(c, "f32"))) == d


def test_the_defects_that_an_output_met():
    op = emu.instruction("vortex-tfr", inputs="f16")
    a = np.array([[1.9375] * 4, [0.5] * 4, [1, -(2.0**-14), 0, 0]], np.float16)
    b, c = np.array([[1.9375, 1]] * 4, np.float16), np.array([[1, 1], [1, 1], [0, 2**24]], np.float32)
    met = {name: np.argwhere(mask).tolist() for name, mask in emu.defects(op, a, b, c).items()}
    assert met == {"sum-wrap": [[0, 0]], "sticky-sign": [[2, 1]]}
    op, one = emu.instruction("vortex-tfr", inputs="mxfp4"), emu.cast([[1]], "e2m1")
    scales = {"a_scale": emu.from_bits([[116]], "e8m0"), "b_scale": emu.from_bits([[117]], "e8m0")}
    assert emu.gemm(op, one, one, **scales) == 2.0**43
    assert emu.defects(op, one, one, **scales)["exponent-wrap"].all()
    assert emu.defects(emu.instruction("sm_90", inputs="f16"), a, b) == {}


def stable_values(seed, format, shape):
    """Python's generator, unlike NumPy's, promises the same bits in every version. Every other row stays near one."""
    words = np.frombuffer(random.Random(seed).randbytes(8 * int(np.prod(shape))), "<u8").reshape(shape)
    bits = words >> np.uint64(64 - format.bits)
    if format.is_float:
        field = format.bias - (words & np.uint64(1)) + (words >> np.uint64(1) & np.uint64(1))
        bits[::2] = (bits & ~np.uint64(format.exponent_mask) | field << np.uint64(format.point))[::2]
    return emu.from_bits(bits, format)


def digest(target):
    found, sampled = hashlib.sha256(), set()
    for op in (op for op in catalogue() if op.target == target):
        found.update(f"{op.name} {op.arithmetic.depth}".encode())
        if op.n <= 32:
            for operand in op.operands.values():
                found.update(operand.storage.table.astype("<i2").tobytes() if op.lanes else b"")
        if op.arithmetic not in sampled:
            sampled.add(op.arithmetic)
            k, names = (
                2 * op.arithmetic.depth,
                [name for name in ("a", "b", "a_scale", "b_scale") if name in op.operands],
            )
            blocks = -(-k * op.k // (op.scale_block * op.stored_k)) if op.scale_block else 0
            given = {
                name: stable_values(name, op.operands[name].format, (200, blocks if "scale" in name else k))
                for name in names
            }
            d = emu.to_bits(op.dot(**given, c=stable_values("c", op.c.format, (200,))))
            found.update(d.astype("<u8").tobytes())
    return found.hexdigest()[:16]


@pytest.mark.parametrize("target", emu.targets())
def test_digests_of_lane_maps_and_results(target):
    """After a deliberate change, run this test once with WAVEMU_NEW_DIGESTS=1 and no parallel workers."""
    path = OWN / "digests.json"
    known = json.loads(path.read_text())
    if os.environ.get("WAVEMU_NEW_DIGESTS"):
        path.write_text(json.dumps(known | {target: digest(target)}, indent=1) + "\n")
        pytest.skip("the digest was rewritten")
    assert digest(target) == known[target]
