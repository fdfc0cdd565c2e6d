"""Threads, memory and Ctrl-C."""

import signal
import threading
import tracemalloc

import numpy as np
import pytest
from machine.cuda_kernels import failure, kernel

import emu

GROUPS = 400


@pytest.fixture(autouse=True)
def usual_threads():
    yield
    emu.set_threads(None)


def test_threads_change_neither_the_result_nor_the_report():
    outcomes = []
    for threads in (1, 4):
        emu.set_threads(threads)
        right, racy, seen = np.zeros(GROUPS * 64, np.int32), np.zeros(GROUPS * 64, np.int32), []
        run = kernel("hashes").launch(GROUPS, 64, [right, right.size], progress=lambda *x, seen=seen: seen.append(x))
        error = failure(kernel("hashes"), GROUPS, 64, [racy, racy.size - 100])  # the last workgroups wrap round
        assert seen[-1] == (GROUPS, GROUPS) and error.kinds == {"race"}
        outcomes.append((right.tobytes(), run, racy.tobytes(), str(error)))
    assert outcomes[0] == outcomes[1]


def test_memory_does_not_grow_with_the_grid():
    def peak(grid):
        tracemalloc.start()
        kernel("idles").launch(grid, 64, [np.zeros(64, np.int32), 0])
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    emu.set_threads(1)
    peak(1)
    assert peak(40_000) < 1.1 * peak(10_000)  # the checker's records first grow to a fixed size


@pytest.mark.parametrize("check", [True, False])
def test_ctrl_c_stops_an_endless_loop_and_leaves_no_thread(check, request):
    def interrupt(done, total):
        signal.raise_signal(signal.SIGINT)

    theirs = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores the signal
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, theirs))

    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        kernel("endless").launch(4, 64, [np.zeros(64, np.int32), 1], check=check, progress=interrupt)
    assert threading.active_count() == before
