"""The five library kernels: right where they should be, and caught where they are not."""

import importlib.util
import sys
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from paths import assert_same_bits, gaussian
from recordings import ROOT

import emu
from emu.workgroup import Wave, ck, tvm

NAMES = ["bitblas_mfma", "ck_preshuffle", "rocwmma_fused_gemm", "tvm_cooperative_fetch", "vortex_sgemm"]
F16 = emu.instruction("gfx942", inputs="f16")
FP8 = emu.instruction("gfx942", inputs="e4m3fnuz")


@cache
def example(name):
    spec = importlib.util.spec_from_file_location(name, ROOT / "examples" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def operands(op, m, n, k):
    rng = np.random.default_rng(1)
    return gaussian(rng, op.a.format, (m, k)), gaussian(rng, op.b.format, (k, n))


@pytest.mark.parametrize("name", NAMES)
def test_each_example_checks_itself(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name])
    assert example(name).main() == 0
    assert capsys.readouterr().out


def fused(m, n, k, **options):
    sample = example("rocwmma_fused_gemm")
    return sample.run(*sample.inputs(m, n, k), **options)


def small_bitblas(**options):
    script = example("bitblas_mfma")
    script.run(F16, script.CONFIGS[0], *operands(F16, 32, 32, 32), **options)


def small_ck(**options):
    script, order, (a, b) = example("ck_preshuffle"), ck.Preshuffle(F16, k=32), operands(F16, 64, 64, 192)
    script.run(script.CASES[0][2], order, a, order.shuffle(b.T), **options)


def small_tvm(**options):
    fetch = tvm.CooperativeFetch(extent=512, threads_x=64, threads_y=2, vector=2)
    example("tvm_cooperative_fetch").run("gfx942", fetch, np.ones(512, np.float32), **options)


LAUNCHES = {
    "bitblas_mfma": (small_bitblas, 2),
    "ck_preshuffle": (small_ck, 2),
    "rocwmma_fused_gemm": (lambda **options: fused(64, 128, 64, **options), 5),
    "tvm_cooperative_fetch": (small_tvm, 1),
}


@pytest.mark.parametrize("name", LAUNCHES)
def test_removing_any_barrier_is_a_race(name, monkeypatch, faults_of):
    (launching, count), barrier = LAUNCHES[name], Wave.barrier
    source = (ROOT / "examples" / f"{name}.py").read_text().splitlines()
    lines = [number for number, text in enumerate(source, 1) if "wave.barrier()" in text]
    assert len(lines) == count and not faults_of(launching)
    for line in lines:
        monkeypatch.setattr(Wave, "barrier", lambda wave, line=line: sys._getframe(1).f_lineno == line or barrier(wave))
        assert "race" in {fault.kind for fault in faults_of(launching)}, line


@pytest.mark.parametrize(
    ("target", "sizes"), [("gfx942", (64, 64, 64)), ("gfx90a", (128, 64, 192)), ("gfx950", (64, 192, 128))]
)
@pytest.mark.parametrize("check", [True, False])
def test_the_fused_sample_is_exact_at_multiples_of_64(target, sizes, check):
    a, b, v = (x.astype(np.int64) for x in example("rocwmma_fused_gemm").inputs(*sizes))
    assert 0.1 < (abs(a @ b) > 127).mean() < 0.9  # the clamp matters, and does not hide the first product
    assert np.array_equal(fused(*sizes, target=target, check=check), np.clip(a @ b, -128, 127) @ v)


@pytest.mark.parametrize("k", [32, 96])
def test_an_odd_number_of_k_steps_races_and_overruns(faults_of, source_of, k):
    faults = faults_of(fused, 64, 64, k)
    assert {(fault.kind, fault.memory) for fault in faults} == {
        ("race", "lds"),
        ("out-of-bounds", "v"),
        ("out-of-bounds", "d"),
        ("two-writers", "d"),
    }
    for race in (fault for fault in faults if fault.kind == "race"):
        load, store = sorted(race.events, key=lambda event: event.action)
        assert race.address < 4096 and load.lines[0].function == "read_lds" and "clamped" in source_of(store)
    assert [fault.address for fault in faults if fault.kind == "out-of-bounds"] == [64 * k] * 2


@pytest.mark.parametrize(
    ("m", "n", "kind", "group", "waves", "address"),
    [
        (80, 64, "unwritten", 1, (0, 1, 2, 3), 64 * 64),
        (96, 64, "early-exit", 1, (1, 3), None),
        (64, 80, "unwritten", 0, (0, 1, 2, 3), 0),
    ],
)
def test_the_early_return_is_named(faults_of, source_of, m, n, kind, group, waves, address):
    first = faults_of(fused, m, n, 64)[0]
    assert (first.kind, first.workgroup.x, first.events[0].waves, first.address) == (kind, group, waves, address)
    assert source_of(first.events[0]) == "return  # past the edge"


def test_the_fused_sample_takes_sizes_as_options(capsys):
    main = example("rocwmma_fused_gemm").main
    assert [main(["--m", "64", "--n", "64", "--k", k]) for k in ("64", "32", "48")] == [0, 1, 2]
    assert "k is 48, but must be a multiple of the fragment's size, 32" in capsys.readouterr().err


@pytest.mark.parametrize("lanes", [8, 32])
def test_hmma_844_loads_are_wrong_as_written(lanes):
    op = emu.instruction("vortex-hmma844", inputs="f16", lanes=lanes)
    a, b = operands(op, op.m, op.n, 16)

    def kernel(wave, a_order, a, b, d):
        left, right, total = (
            wave.fragment(use, op.m, op.n, 16, format, order, convention="as-written")
            for use, format, order in (
                ("matrix_a", "f16", "row_major"),
                ("matrix_b", "f16", "col_major"),
                ("matrix_c", "f32", "row_major"),
            )
        )
        emu.load_matrix_sync(left, a, 8 if a_order == "row_major" else op.m // 2, a_order)
        emu.load_matrix_sync(right, b, 8)
        emu.fill_fragment(total, 0)
        emu.mma_sync(total, left, right, total)
        emu.store_matrix_sync(d, total, op.n)

    def wrong(a_order, stored):
        d = np.zeros((op.m, op.n), np.float32)
        emu.workgroup.launch(kernel, op.target, lanes=lanes, args=(a_order, stored, b.T, emu.workgroup.inout(d)))
        return d != emu.gemm(op, a, b)

    rows, columns = np.indices((op.m, op.n))
    assert np.array_equal(wrong("row_major", a), rows // 8 != columns // 8)
    assert wrong("col_major", np.concatenate([a.T, a.T])).all()  # padded, since it also reads past the tile


@pytest.mark.parametrize(("warp_k", "agree"), [(64, True), (128, False)])
def test_mixing_the_old_and_new_shuffles_is_wrong_past_16_bytes_a_lane(warp_k, agree):
    script, (a, b) = example("ck_preshuffle"), operands(FP8, 32, 32, 128)
    config = script.Config(block=(32, 32, 128), waves=(1, 2), warp_k=warp_k)
    for kernel_order, host_order in product([ck.Preshuffle(FP8, k=warp_k, old=old) for old in (False, True)], repeat=2):
        d = script.run(config, kernel_order, a, host_order.shuffle(b.T))
        expected = emu.gemm(FP8, a, b, schedule=kernel_order.warp_gemm().schedule)
        if agree or kernel_order == host_order:
            assert_same_bits(d, expected)
        else:
            assert (abs(d - expected) > 0.01).mean() > 0.9


def test_tvm_repeats_the_copy_in_every_z_slice(faults_of):
    fetch = tvm.CooperativeFetch(extent=128, threads_x=32, vector=4)
    (fault,) = faults_of(example("tvm_cooperative_fetch").run, "sm_80", fetch, np.ones(128, np.float16), threads_z=2)
    assert (fault.kind, [event.action for event in fault.events]) == ("race", ["store", "store"])


def test_a_tile_configuration_that_does_not_divide_is_refused():
    (a, b), bitblas, preshuffle = operands(F16, 96, 96, 64), example("bitblas_mfma"), example("ck_preshuffle")
    for changes, message in (
        ({"block": (64, 32)}, "M is 96, but must be a multiple of the block tile, 64"),
        ({"block": (48, 32), "warp": (32, 16)}, "The block tile is 48, but must be a multiple of the warp tile"),
        ({"warp": (8, 16)}, "The warp tile is 8"),
        ({"rstep": 3}, "K is 64, but must be a multiple of the k tile, 48"),
    ):
        with pytest.raises(emu.Error, match=message):
            bitblas.run(F16, replace(bitblas.CONFIGS[0], **changes), a, b)
    order, config = ck.Preshuffle(F16, k=32), preshuffle.Config(block=(48, 32, 32), waves=(2, 2), warp_k=32)
    with pytest.raises(emu.Error, match="The block's M is 48"):
        preshuffle.run(config, order, a, order.shuffle(b.T))
