"""Each kind of fault is found, in either order of the waves, and named in full."""

import pickle
from functools import partial, wraps
from itertools import combinations

import numpy as np
import pytest

import emu
from emu.workgroup import KernelError, inout, launch, output

AMD = "gfx942"


def exchange(wave, out, with_barrier):
    lds = wave.shared("lds", 128, "s32")
    lds[wave.thread] = wave.thread.astype(np.int32)
    if with_barrier:
        wave.barrier()
    out[128 * wave.block_idx.x + wave.thread] = lds[127 - wave.thread]


def test_a_barrier_lets_waves_exchange_data(faults_of):
    out = np.zeros(256, np.int32)
    assert not faults_of(launch, exchange, AMD, grid=2, block=128, args=(output(out), True))
    assert out.tolist() == 2 * list(range(127, -1, -1))


def test_a_race_names_both_waves_both_lines_and_the_address():
    with pytest.raises(emu.Error) as found:
        launch(exchange, AMD, grid=2, block=128, args=(output(np.zeros(256, np.int32)), False))
    line = exchange.__code__.co_firstlineno
    assert str(found.value) == (
        "The kernel has 1 fault.\n"
        "race (2 times): byte 0 of shared lds (and 511 more, up to 511) is written by one wave and read by another, "
        "in no set order. Put a barrier between the two, or give each wave its own addresses.\n"
        f"    workgroup (0, 0, 0), wave 0, lane 0: store at test_faults.py:{line + 2} in exchange\n"
        "        lds[wave.thread] = wave.thread.astype(np.int32)\n"
        f"    workgroup (0, 0, 0), wave 1, lane 63: load at test_faults.py:{line + 5} in exchange\n"
        "        out[128 * wave.block_idx.x + wave.thread] = lds[127 - wave.thread]"
    )
    (fault,) = pickle.loads(pickle.dumps(found.value)).faults
    assert (fault.workgroup, fault.waves, fault.lanes, fault.address) == ((0, 0, 0), (0, 1), (0, 63), 0)
    assert [each.number for each in fault.lines] == [line + 2, line + 5]


@pytest.mark.parametrize(("byte", "expected"), [(7, [("race", 7)]), (8, [])])
def test_views_in_different_formats_race_byte_by_byte(faults_of, byte, expected):
    def kernel(wave):
        lds = wave.shared("lds", 16)
        if wave.index:
            lds[byte] = 1
        else:
            lds.view("f32")[1] = 1.0

    assert [(fault.kind, fault.address) for fault in faults_of(launch, kernel, AMD, block=128)] == expected


@pytest.mark.parametrize("memory", ["shared", "output", "inout"])
def test_random_programs_get_the_faults_that_comparing_every_pair_of_accesses_gives(faults_of, memory):
    def touch(cells, cell, writing):
        cells.store(cell, 1) if writing else cells.load(cell)

    def kernel(wave, program, array):
        cells = wave.shared("cells", 6) if memory == "shared" else array
        for phase in range(3):
            for *who, cell, writing in program:
                if who == [wave.block_idx.x, phase, wave.index]:
                    if cell == 0:  # a line for each cell, since faults on one line are merged
                        touch(cells, 0, writing)
                    elif cell == 1:
                        touch(cells, 1, writing)
                    else:
                        touch(cells, 2, writing)
            wave.barrier()

    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(120):
        groups = 1 if memory == "shared" else int(rng.integers(1, 3))
        program = rng.integers(0, [groups, 3, 3, 3, 2], (rng.integers(2, 9), 5)).tolist()
        program.sort(key=lambda access: access[:3])
        raced = {
            p[3]
            for p, q in combinations(program, 2)
            if p[3] == q[3] and (p[4] or q[4]) and (p[0] != q[0] or (p[1] == q[1] and p[2] != q[2]))
        }
        early = {p[3] for at, p in enumerate(program) if not p[4] and [p[3], 1] not in [q[3:] for q in program[:at]]}
        early = set() if memory == "inout" else early
        array = np.zeros(6, np.uint8)
        declared = inout(array) if memory == "inout" else output(array, where=False)
        faults = faults_of(launch, kernel, "vortex-simx", grid=groups, block=12, args=(program, declared))
        races = {fault.address for fault in faults if fault.kind != "uninitialized"}
        reads = {fault.address for fault in faults if fault.kind == "uninitialized"}
        assert races == raced, program
        assert early - raced <= reads <= early, program
        outcomes.add((bool(races), bool(reads)))
    assert len(outcomes) == (2 if memory == "inout" else 4)


@pytest.mark.parametrize(("grid", "block"), [(2, 64), (1, 128)])
def test_two_writers_of_a_global_element(faults_of, grid, block):
    def kernel(wave, out):
        out[63 * (wave.index + wave.block_idx.x) + wave.lane] = 1.0

    (fault,) = faults_of(launch, kernel, AMD, grid=grid, block=block, args=(output(np.zeros(127, np.float32)),))
    assert (fault.kind, fault.memory, fault.address) == ("two-writers", "out", 63)
    assert [(event.workgroup.x + event.waves[0], event.lanes) for event in fault.events] == [(0, (63,)), (1, (0,))]


def test_two_lanes_of_one_store_are_two_writers(faults_of):
    def kernel(wave, out):
        out[np.minimum(wave.lane, 61)] = wave.lane

    (fault,) = faults_of(launch, kernel, AMD, args=(output(np.zeros(62, np.int64)),))
    assert (fault.kind, fault.address, fault.lanes) == ("two-writers", 61, (61, 62, 63))


def test_each_workgroup_starts_with_unwritten_shared_memory(faults_of):
    def kernel(wave):
        lds = wave.shared("lds", 64, "f16")
        lds.store(wave.lane, 1.0, mask=wave.lane < 64 - wave.block_idx.y)
        wave.barrier()
        lds[wave.lane]

    (fault,) = faults_of(launch, kernel, AMD, grid=(1, 2))
    assert (fault.kind, fault.workgroup, fault.lanes, fault.address) == ("uninitialized", (0, 1, 0), (63,), 126)


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(("shift", "lanes", "address"), [(-2, (0, 1), -2), (1, (63,), 64)])
def test_an_access_out_of_bounds_is_dropped_and_never_wraps(faults_of, check, shift, lanes, address):
    def kernel(wave, source, out):
        (out + shift)[wave.lane] = source[wave.lane + shift]

    around = np.zeros(70, np.int64)
    faults = faults_of(launch, kernel, AMD, args=(np.arange(1, 65), inout(around[3:67])), check=check)
    assert {(fault.kind, fault.memory, fault.lanes, fault.address) for fault in faults} == {
        ("out-of-bounds", name, lanes, address) for name in ("source", "out")
    }
    assert around.tolist() == [at + 1 if max(0, shift) <= at < 64 + min(0, shift) else 0 for at in range(-3, 67)]


def test_an_unwritten_output_names_the_element_and_the_nearest_store(faults_of):
    def kernel(wave, out):
        out.store(wave.lane, 0, mask=wave.lane % 8 != 7)

    out = np.zeros((8, 8), np.int32)
    (fault,) = faults_of(launch, kernel, AMD, args=(output(out),))
    assert (fault.kind, fault.address, fault.lanes) == ("unwritten", 7, (6,))
    assert fault.message.startswith("element 7 [0, 7] of out (and 7 more, up to 63) is never written.")
    assert not faults_of(launch, kernel, AMD, args=(output(out, where=np.arange(8) < 7),))


@pytest.mark.parametrize("check", [True, False])
def test_a_wave_that_leaves_is_named_with_its_return(faults_of, source_of, check):
    def kernel(wave):
        wave.barrier()
        if wave.index == 2 and wave.block_idx.x:
            return  # too soon
        wave.barrier()
        wave.barrier()

    (fault,) = faults_of(launch, kernel, AMD, grid=2, block=256, check=check)
    assert (fault.kind, fault.workgroup, fault.count) == ("early-exit", (1, 0, 0), 1)
    assert [(event.waves, source_of(event)) for event in fault.events] == [
        ((2,), "return  # too soon"),
        ((0, 1, 3), "wave.barrier()"),
    ]


def test_the_return_is_found_under_decorators_and_partials(faults_of, source_of):
    def logged(function):
        return wraps(function)(lambda *given, **options: function(*given, **options))

    @logged
    def kernel(wave, leaving):
        if wave.index == leaving:
            return  # inside
        wave.barrier()

    (fault,) = faults_of(launch, partial(kernel, leaving=1), AMD, block=128)
    assert source_of(fault.events[0]) == "return  # inside"


@pytest.mark.parametrize(("target", "limit"), [("gfx942", 64 << 10), ("gfx950", 160 << 10), ("vortex-tfr", 16 << 10)])
def test_shared_memory_may_fill_the_target_but_no_more(target, limit):
    def kernel(wave, extra):
        wave.shared("first", limit // 4, "f16")
        wave.shared("second", limit // 2 + extra)

    launch(kernel, target, block=128, args=(0,))
    for extra in (1, 1 << 50):
        with pytest.raises(KernelError, match=f"to {limit + extra} bytes, but {target} has {limit}") as found:
            launch(kernel, target, block=128, args=(extra,))
        assert found.value.kinds == {"shared-limit"}


def test_with_checking_off_a_race_goes_unreported_and_the_order_shows():
    outs = {order: np.zeros(128, np.int32) for order in ("forward", "reverse")}
    for order, out in outs.items():
        launch(exchange, AMD, block=128, args=(output(out), False), check=False, order=order)
    assert (outs["forward"] != outs["reverse"]).any()
