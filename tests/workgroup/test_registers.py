"""Reads of registers that nothing wrote are reported, and nothing else is."""

import copy

import numpy as np
import pytest

import emu
from emu.workgroup import inout, launch, rocwmma


def run(faults_of, body):
    out = np.zeros(256, np.float32)
    return faults_of(launch, body, "gfx942", args=(np.arange(256, dtype=np.float32), inout(out))), out


def factors(wave):
    pair = [wave.fragment(use, 16, 16, 16, "f16", "row_major") for use in ("matrix_a", "matrix_b")]
    for frag in pair:
        emu.fill_fragment(frag, 1)
    return pair


USES = {
    "multiplied": lambda wave, frag, out: emu.mma_sync(frag, *factors(wave), frag),
    "stored": lambda wave, frag, out: emu.store_matrix_sync(out, frag, 16),
    "stored by lane": lambda wave, frag, out: out.store(4 * wave.lane, 2 * frag.x + 1),
    "summed": lambda wave, frag, out: np.sum(frag.x),
    "viewed": lambda wave, frag, out: out.view(np.uint64).store(2 * wave.lane, frag.x.view(np.uint8).view(np.uint64)),
    "cast": lambda wave, frag, out: emu.cast(frag.x, "f16"),
    "copied": lambda wave, frag, out: copy.copy(frag),
    "transformed": lambda wave, frag, out: rocwmma.apply_data_layout(frag, "col_major"),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("last_lane", [62, 63])
def test_a_fragment_must_be_wholly_written_before_it_is_used(faults_of, source_of, use, last_lane):
    def kernel(wave, source, out):
        frag = emu.fragment("gfx942", "accumulator", 16, 16, 16, "f32", "row_major")
        frag.x[:, :3] = 0
        frag.x[: last_lane + 1, 3] = 0
        USES[use](wave, frag, out)

    (faults, _), slot = run(faults_of, kernel), 1 if use == "viewed" else 3
    assert [(fault.kind, fault.lanes, fault.address) for fault in faults] == [("uninitialized", (63,), slot)] * (
        last_lane == 62
    )
    assert all(source_of(fault.events[1]).startswith("frag = emu.fragment(") for fault in faults)


WRITES = {
    "assignment": lambda frag, ones: setattr(frag, "x", ones),
    "fill": lambda frag, ones: frag.x.fill(1),
    "columns": lambda frag, ones: [frag.x[:, slot].__setitem__(..., 1) for slot in range(4)],
    "reshaped": lambda frag, ones: frag.x.reshape(-1).__setitem__(..., 1),
    "bits": lambda frag, ones: frag.x.view(np.uint32).__setitem__(..., 0x3F800000),
    "copyto": lambda frag, ones: np.copyto(frag.x, ones),
    "ufunc": lambda frag, ones: np.multiply(ones, ones, out=frag.x),
    "halves": lambda frag, ones: [np.abs(ones, out=frag.x, where=np.arange(4) % 2 == odd) for odd in (0, 1)],
    "clip": lambda frag, ones: np.clip(5 * ones, 0, 1, out=frag.x),
    "take": lambda frag, ones: np.take(ones, [3, 2, 1, 0], axis=1, out=frag.x),
}


@pytest.mark.parametrize("write", WRITES)
def test_the_usual_ways_to_write_x_count(faults_of, write):
    def kernel(wave, source, out):
        frag = wave.fragment("accumulator", 16, 16, 16, "f32", "row_major")
        WRITES[write](frag, np.ones(frag.x.shape, frag.x.dtype))
        frag.x += 1
        emu.store_matrix_sync(out, frag, 16)

    faults, out = run(faults_of, kernel)
    assert not faults and (out == 2).all()


def test_lanes_that_a_mask_drops_again_are_no_fault(faults_of):
    def kernel(wave, source, out):
        inside = wave.lane < 10
        values = source.load(wave.lane, mask=inside)
        gathered = source.load(values.astype(np.int32) + 1, mask=inside)
        out.store(wave.lane, np.clip(2 * gathered, 0, 16), mask=inside)
        out[64 + wave.lane] = np.where(inside, values, np.float32(-1))

    faults, out = run(faults_of, kernel)
    assert not faults
    assert out[:11].tolist() == [2, 4, 6, 8, 10, 12, 14, 16, 16, 16, 0] and out[73:75].tolist() == [9, -1]


@pytest.mark.parametrize("other", [None, 0])
def test_a_store_with_a_wider_mask_than_its_load_reads_nothing(faults_of, other):
    def kernel(wave, source, out):
        out.store(4 * wave.lane, source.load(4 * wave.lane, width=4, mask=wave.lane < 60, other=other))

    faults, _ = run(faults_of, kernel)
    assert [fault.lanes for fault in faults] == [(60, 61, 62, 63)] * (other is None)


def test_accumulating_into_unwritten_registers_does_not_write_them(faults_of):
    def kernel(wave, source, out):
        totals = wave.registers(2, "f32")
        totals[:, 0] = 0
        totals += source.load(wave.lane, width=2)
        out[2 * wave.lane] = totals

    (fault,), _ = run(faults_of, kernel)
    assert (fault.kind, fault.address, len(fault.lanes)) == ("uninitialized", 1, 64)


def test_outside_a_kernel_a_fragment_is_still_a_plain_array_of_zeros(faults_of):
    run(faults_of, lambda wave, source, out: None)
    x = emu.fragment("gfx942", "accumulator", 16, 16, 16, "f32").x
    assert type(x) is np.ndarray and not x.any()
