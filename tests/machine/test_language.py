"""CUDA C++ beyond arithmetic, and the faults of a single thread."""

import numpy as np
import pytest
from machine.cuda_kernels import failure, kernel, ptx

import emu
from emu import machine
from emu.workgroup import output

T = np.arange(64)


def zeros(count=64):
    return np.zeros(count, np.int32)


@pytest.mark.parametrize(
    ("name", "n", "expected"),
    [
        ("recursion", 9, np.array([0, 1, 1, 2, 3, 5, 8, 13, 21])[T % 9]),
        ("deep_recursion", 100, np.where(T == 4, np.bitwise_xor.reduce(np.arange(101)), 0)),
        ("function_pointers", 2, np.where(T % 2, T * T, 2 * T)),
        ("virtual_calls", 2, np.where(T % 2, T * T, T * T // 2)),
        ("structures", 1, 1 + 2 * T + np.where(T % 3 == 1, T, 0)),
        ("switch_table", 8, np.choose(T % 8, [10, 12, 7, T * T, 0, -1, -T, -T])),
        ("local_array", 3, (3 - T) % 16),
        ("leaves_early", 40, T < 40),
        ("waits_a_while", 500, T >= 0),
    ],
)
def test_results(name, n, expected):
    out = zeros()
    assert kernel(name).launch(1, 64, [out, n], max_steps=10**6).warnings == ()
    assert (out == expected).all()


@pytest.mark.parametrize(
    ("name", "n", "kind", "words"),
    [
        ("deep_recursion", 140, "out-of-bounds", "its stack of calls"),
        ("function_pointers", 3, "trap", "Is a function pointer null?"),
        ("function_pointers", 4, "out-of-bounds", "byte 24 of functions, which has 24 bytes"),
        ("local_array", 16, "out-of-bounds", "byte 64 of local memory"),
        ("local_array", -1, "out-of-bounds", "byte -4 of local memory"),
        ("traps", 33, "trap", "wave 1, lane 1: trap at language.cu"),
        ("stores_at", 8, "out-of-bounds", "byte 256 of args[0] (element 64), which has 256 bytes"),
        ("loads_at", 1, "out-of-bounds", "wave 1, lane 31: load"),
        ("dynamic_shared", 64, "out-of-bounds", "Give the launch more shared memory"),
        ("endless", 1, "deadlock", "within its limit of 200,000 steps"),
    ],
)
@pytest.mark.parametrize("check", [True, False])
def test_faults_that_are_found_with_or_without_checks(name, n, kind, words, check):
    error = failure(kernel(name), 1, 64, [zeros(), n], check=check, max_steps=200_000)
    assert kind in error.kinds and words in str(error)


def test_printf_and_assert():
    printed = "0| 1.50|hi|0xff|1099511627776|a|{0:<3}|1.000000e-03|%\n"
    printed += "-1| 2.50|hi|0xff|1099511627776|b|{0:<3}|1.000000e-03|%\n"
    assert kernel("prints").launch(2, 64, [None, 64]).output == 2 * printed.format(64)
    error = failure(kernel("prints"), 2, 64, [None, 5])
    assert error.output == printed.format(5)
    assert "trap: The assertion `threadIdx.x < n` fails" in str(error) and error.faults[0].lanes == tuple(range(5, 32))


def test_alignment_counts_from_the_start_of_the_allocation():
    out = zeros()
    kernel("loads_vector").launch(1, 1, [out[1:], 3])
    assert failure(kernel("loads_vector"), 1, 1, [out[1:], 4]).kinds == {"misaligned"}


def test_a_null_pointer_is_named():
    assert "through a null pointer" in str(failure(kernel("stores_at"), 1, 1, [None, 2]))


def test_an_output_must_be_written_whole_and_before_it_is_read():
    kernel("stores_at").launch(1, 60, [output(zeros(), where=T >= 4), 4])
    error = failure(kernel("stores_at"), 1, 60, [output(zeros()), 4])
    assert error.faults[0].message == "4 of the 64 elements of args[0] are never written. The first is [0]."
    assert failure(kernel("loads_at"), 1, 64, [output(zeros()), 0]).kinds == {"uninitialized"}


def test_unwritten_shared_memory_is_a_fault_if_it_reaches_a_result():
    out = zeros()
    kernel("dynamic_shared").launch(1, 64, [out, 64], shared=256)
    assert (out == 63 - T).all()
    assert failure(kernel("dynamic_shared"), 1, 64, [out, 63], shared=256).kinds == {"uninitialized"}


def test_a_whole_wave_that_leaves_before_a_barrier_is_a_warning():
    assert [each.kind for each in kernel("leaves_early").launch(1, 64, [zeros(), 32]).warnings] == ["early-exit"]


@pytest.mark.parametrize("name", ["tells_time", "waits_a_while"])
def test_a_clock_that_may_matter_is_a_caveat(name):
    assert "wavemu makes a value up" in kernel(name).launch(1, 1, [zeros(), 9], max_steps=10**6).caveats[0]


def test_variables_last_from_launch_to_launch_and_go_by_their_names_in_the_source():
    program, out, launches = machine.load(ptx("language"), entry="variables"), zeros(), np.array([5], np.int32)
    program.launch(1, 64, [out, 4], symbols={"launches": launches})
    assert (out == 101 + T % 4).all() and launches[0] == 6
    program.launch(1, 64, [out, 4], symbols={"table": np.int32([7, 8]), "tuning::offset": np.int32(0)})
    program.launch(1, 64, [out, 4])
    assert out[:4].tolist() == [7, 8, 3, 4]
    kernel("traps").launch(1, 1, [out, 1], symbols={"offset": np.int32(1)})  # which that kernel does not use


def test_a_function_that_we_lack_is_refused_by_name():
    with pytest.raises(emu.Error, match=r"PTX line \d+: call.uni names malloc"):
        kernel("heap")
