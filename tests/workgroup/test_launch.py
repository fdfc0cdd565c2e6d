"""Indices, arguments, memory, and the ways in which a launch ends."""

import signal
import threading
from functools import partial
from itertools import product

import numpy as np
import pytest
from paths import assert_same_bits, gaussian

import emu
from emu.workgroup import KernelError, inout, launch, output, pointer, tile_count

AMD = "gfx942"


@pytest.mark.parametrize(("target", "block"), [(AMD, (128, 2, 2)), ("sm_80", (16, 4, 1)), ("gfx1100", (10, 3, 2))])
def test_every_thread_of_the_grid_runs_once(target, block):
    seen = []

    def kernel(wave):
        threads = np.stack(wave.thread_idx, axis=1)[wave.active].tolist()
        assert wave.wave_idx == (threads[0][0] // wave.lanes, *threads[0][1:])
        seen.extend((*wave.block_idx[::-1], *thread[::-1]) for thread in threads)

    launch(kernel, target, grid=(2, 3, 2), block=block)
    assert seen == list(product(*map(range, (2, 3, 2, *block[::-1]))))


def test_lanes_that_do_not_exist_touch_no_memory():
    def kernel(wave, source, out):
        out[wave.thread] = source[wave.thread]

    out = np.zeros(70, np.int64)
    launch(kernel, AMD, block=70, args=(np.arange(70), output(out)))
    assert out.tolist() == list(range(70))


def test_strides_never_matter_and_arrays_may_be_keywords():
    def kernel(wave, count, *, source, out):
        out[2 * wave.lane] = source[count[0] :].load(2 * wave.lane, width=2)

    source, parent = np.arange(130).reshape(2, 65).T, np.zeros((16, 16), np.int64)
    launch(partial(kernel), AMD, args=[np.array([2])], kwargs={"source": source, "out": output(parent[:, ::2])})
    assert parent[:, ::2].ravel().tolist() == source.ravel()[2:].tolist() and not parent[:, 1::2].any()


def test_a_view_reinterprets_the_same_bytes():
    def kernel(wave, out):
        halves = wave.shared("lds", 130, "f16")
        (halves + 2).store(2 * wave.lane, np.tile(np.float16([1, 2]), (64, 1)))
        out[wave.lane] = (np.int64(2) + halves).view(np.uint32)[wave.lane]

    out = np.zeros(64, np.uint32)
    launch(kernel, AMD, args=(output(out),))
    assert (out == 0x40003C00).all()


@pytest.mark.parametrize("target", ["gfx90a", "gfx1100", "gfx1201", "sm_80"])
@pytest.mark.parametrize("accumulator", ["f32", "f16"])
def test_fragments_act_on_pointers_as_on_arrays(target, accumulator):
    def kernel(wave, a, b, d):
        formats = {"matrix_a": "f16", "matrix_b": "f16", "accumulator": accumulator}
        left, right, total = (emu.fragment(target, use, 16, 16, 16, formats[use], "col_major") for use in formats)
        emu.load_matrix_sync(left, a[8:], 24)
        emu.load_matrix_sync(right, b, np.int32(16))
        emu.fill_fragment(total, 0.5)
        emu.mma_sync(total, left, right, total)
        emu.store_matrix_sync(d, total, 16, "row_major")

    a, b = gaussian(np.random.default_rng(0), "f16", (2, 400))
    launched, direct = np.zeros((2, 256), emu.get_format(accumulator).dtype)
    launch(kernel, target, args=(a, b, output(launched)))
    kernel(None, a, b, direct)
    assert_same_bits(launched, direct)


def test_a_kernel_that_raises_is_named_and_the_waiting_waves_unwind(source_of):
    unwound = []

    def kernel(wave):
        try:
            wave.barrier()
            wave.lanes // (wave.index - 2)
            wave.barrier()
        finally:
            unwound.append(wave.index)

    with pytest.raises(KernelError, match="ZeroDivisionError") as found:
        launch(kernel, AMD, grid=5, block=256)
    (fault,) = found.value.faults
    assert (fault.waves, source_of(fault.events[0])) == ((2,), "wave.lanes // (wave.index - 2)")
    assert isinstance(found.value.__cause__, ZeroDivisionError) and sorted(unwound) == [0, 1, 2, 3]


def test_an_exit_passes_through():
    def kernel(wave):
        wave.barrier()
        raise SystemExit(3)

    with pytest.raises(SystemExit, match="3"):
        launch(kernel, AMD, block=128)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_an_interrupt_ends_a_wave_that_loops_for_ever():
    def kernel(wave):
        wave.barrier()
        signal.pthread_kill(launcher, signal.SIGINT)
        while True:
            pass

    launcher, handler = threading.get_ident(), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            launch(kernel, AMD, block=128)
    finally:
        signal.signal(signal.SIGINT, handler)


def test_polling_a_flag_is_stopped(monkeypatch):
    def kernel(wave, flag):
        while not wave.index and not flag[0] + flag[1]:
            pass
        flag[0] = 1

    monkeypatch.setattr(pointer, "MAX_POLLS", 50)
    with pytest.raises(KernelError, match="Use a barrier instead of a flag"):
        launch(kernel, AMD, block=128, args=(inout(np.zeros(2, np.int32)),))


def waits_by_yielding(wave):
    yield


ARRAY = np.zeros(64, np.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": waits_by_yielding}, "must be a plain function"),
        ({"grid": 0}, "A size in grid is 0"),
        ({"grid": (1 << 12, 1 << 12)}, "at most 4194304 workgroups"),
        ({"block": (64, 32)}, "at most 1024 threads"),
        ({"lanes": 32}, "a wave on gfx942 has 64 lanes"),
        ({"order": "random"}, "must be 'forward' or 'reverse'"),
        ({"args": (1,)}, "missing a required argument: 'y'"),
        ({"args": ARRAY}, "write args=\\(x,\\)"),
        ({"args": (ARRAY, output(ARRAY[8:]))}, "y and x overlap"),
        ({"args": (1, output([0.0]))}, "y cannot be written in place"),
        ({"args": (1, output(ARRAY.astype(">f4")))}, "y cannot be written in place"),
        ({"args": (1, output(ARRAY, where=np.ones(3, bool)))}, "must be a bool mask for y"),
    ],
)
def test_a_bad_launch_is_refused(options, message):
    with pytest.raises(emu.Error, match=message):
        launch(**{"kernel": lambda wave, x, y: None, "target": AMD, "args": (1, 2)} | options)


def accumulator(target):
    return emu.fragment(target, "accumulator", 16, 16, 16, "f32", "row_major")


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda wave, a, d: a.store(wave.lane, 0), "a is read-only"),
        (lambda wave, a, d: d.store(wave.lane, wave.lane), "values has dtype int64, but d holds float32"),
        (lambda wave, a, d: a[wave.lane, 0], "Memory is flat"),
        (lambda wave, a, d: a[wave.lane / 2], "must be integers"),
        (lambda wave, a, d: a[np.arange(32)], "offsets has shape \\(32,\\), but must fit \\(64,\\)"),
        (lambda wave, a, d: a.load(wave.lane, mask=wave.lane), "must be bool"),
        (lambda wave, a, d: a + wave.lane, "write p\\[offsets\\]"),
        (lambda wave, a, d: list(a), "not iterable"),
        (lambda wave, a, d: (a + 1).view("f64"), "not aligned to the 8 bytes"),
        (lambda wave, a, d: d.view("f16"), "Pass it in as float16"),
        (lambda wave, a, d: a.view("s4"), "not stored packed"),
        (lambda wave, a, d: [wave.shared("lds", size) for size in (4, 8)], "declared with 4 bytes, not 8"),
        (lambda wave, a, d: emu.load_matrix_sync(accumulator(AMD), a.view("s32"), 16), "a holds int32 here"),
        (lambda wave, a, d: emu.load_matrix_sync(accumulator("gfx90a"), a, 16), "this wave has 64 on gfx942"),
        (lambda wave, a, d: wave.mma(emu.instruction("gfx90a", inputs="f32"), 0, 0, 0), "instruction of gfx942"),
        (lambda wave, a, d: wave.mma(emu.instruction(AMD, inputs="f32"), ARRAY, 0, 0), "takes \\(64, 1\\)"),
    ],
)
def test_a_mistake_in_a_kernel_is_refused_at_its_line(source_of, kernel, message):
    with pytest.raises(KernelError, match=message) as found:
        launch(kernel, AMD, args=(ARRAY, inout(ARRAY.copy())))
    assert source_of(found.value.faults[0].events[0]).startswith("(lambda wave, a, d:")


def test_a_tile_that_does_not_divide_is_refused_with_sizes_that_would():
    assert tile_count(128, 32) == 4
    with pytest.raises(emu.Error) as refusal:
        tile_count(100, 32, "M", "the block tile")
    assert str(refusal.value) == (
        "M is 100, but must be a multiple of the block tile, 32. Use 96 or 128, or change the tile."
    )
