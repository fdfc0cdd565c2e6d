"""Each way of ordering threads raises no alarm when it is done right, and is reported when it is not."""

from typing import NamedTuple

import numpy as np
import pytest
from machine.cuda_kernels import failure, kernel

from emu import machine

T = np.arange(64)
MIRRORED_SUMS = sum(64 * k + 63 - T for k in range(4))
THIRDS = np.where(T % 3, 0, 11000)
BOX = [16 * row + column if column < 16 else 0 for row in range(1, 9) for column in range(12, 20)]


class Twins(NamedTuple):
    result: object  # the start of `out`, when the kernel is right
    bugs: str = ""  # the kind of fault that each planted bug must give, from bug 1 on
    grid: int = 1
    block: int = 64
    depends_on_order: bool = False


ORDERING = {
    "exchange": Twins(127 - 2 * T, "race race"),
    "exchange_in_global": Twins(64 - T, "race"),
    "histogram": Twins([48] * 4, "race race race race", grid=3),
    "lock": Twins([6], "race race", grid=3, depends_on_order=True),
    "lock_for_each_lane": Twins([128], "deadlock", grid=2, depends_on_order=True),
    "lock_in_shared": Twins([64], "race", depends_on_order=True),
    "flags": Twins(np.repeat([4, 3, 2, 1], 64), "race race race deadlock", grid=4, depends_on_order=True),
    "release_and_acquire": Twins([7, 0, 7], "race missed", grid=3, depends_on_order=True),
    "last_workgroup_sums": Twins([10], "race", grid=4, depends_on_order=True),
    "grid_sync": Twins([3] * 256, "race missed", grid=4, depends_on_order=True),
    "warp_synchronous_sum": Twins([T.sum()], "uninitialized"),
    "sum_with_syncwarp": Twins([T.sum()], "race"),
    "tile_sum": Twins(T.reshape(8, 8).sum(1).repeat(8) + THIRDS, depends_on_order=True),
    "barriers_in_branches": Twins(np.where(T % 2, 3, -2) * (63 - T), "deadlock"),
    "shuffles_in_branches": Twins(np.where(T % 2, 3, 2) * (T ^ 1), "deadlock"),
    "votes_in_branches": Twins(np.where(T % 2, 1, -1) * 0b10101010111),
    "shuffles_in_halves": Twins(np.where(T % 32 < 16, T ^ 1, -(T ^ 2))),
    "producer_and_consumer": Twins([6] * 32, "deadlock deadlock"),
    "across_a_cluster": Twins(np.repeat([2, 1, 4, 3], 64), "race", grid=4),
    "same_value": Twins([1], "race", grid=3),
}
ASYNCHRONOUS = {
    "two_stages": Twins(MIRRORED_SUMS, "pending race race"),
    "pipeline": Twins(MIRRORED_SUMS, "pending race", depends_on_order=True),
    "group_copy": Twins(MIRRORED_SUMS, "pending"),
    "barrier_copy": Twins(MIRRORED_SUMS, "pending race deadlock race"),
    "bulk_store": Twins(range(256), "pending race"),
    "box_copy": Twins(BOX, "pending deadlock"),
    "product": Twins([64] * 128, "race pending pending", block=128),
}
KERNELS = ORDERING | ASYNCHRONOUS
# docs/running/machine.md lists these among what the checker does not see.
MISSED = pytest.mark.xfail(reason="a known limit of the checker")
BUGS = [
    pytest.param(name, bug, kind, marks=[MISSED] if kind == "missed" else [])
    for name, twins in KERNELS.items()
    for bug, kind in enumerate(twins.bugs.split(), start=1)
]


def prepared(name, bug):
    """(the program, the arguments of its launch)"""
    second = np.zeros(256, np.int32) if name in ORDERING else np.arange(256, dtype=np.int32)
    if name == "box_copy":
        second = machine.TensorMap(second, dtype="s32", dims=[16, 16], strides=[64], box=[8, 8])
    program = kernel(name, "ordering" if name in ORDERING else "asynchronous")
    return program, KERNELS[name].grid, KERNELS[name].block, [np.zeros(256, np.int32), second, bug]


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("name", KERNELS)
def test_a_correct_kernel_gives_its_result_and_no_alarm(name, check):
    program, grid, block, args = prepared(name, 0)
    run, expected = program.launch(grid, block, args, check=check), list(KERNELS[name].result)
    assert (args[0][: len(expected)].tolist(), run.warnings) == (expected, ())
    assert bool(run.caveats) == (KERNELS[name].depends_on_order or not check)


@pytest.mark.parametrize(("name", "bug", "kind"), BUGS)
def test_a_planted_bug_is_reported(name, bug, kind):
    error = failure(*prepared(name, bug))
    assert kind in error.kinds or kind == "missed"


def test_a_race_names_both_accesses_in_the_source_and_in_the_ptx():
    (race,) = failure(*prepared("exchange_in_global", 1), names=["out", "state", "bug"]).faults
    assert (race.memory, race.waves) == ("state", (0, 1))
    assert {(event.action, event.lines[0].number, event.lines[-1].file) for event in race.events} == {
        ("store", 21, "PTX"),
        ("load", 23, "PTX"),
    }
    assert "in exchange_in_global\n        state[T] = T + 1;\n        PTX line" in str(race)


def test_a_deadlock_names_the_line_at_which_each_lane_waits():
    (deadlock,) = failure(*prepared("shuffles_in_branches", 1)).faults
    assert "// odd" in str(deadlock) and "bar.sync" in str(deadlock)


def test_a_missing_proxy_fence_is_a_warning_that_can_be_ignored():
    program, *launch = prepared("bulk_store", 3)
    assert [warning.kind for warning in program.launch(*launch).warnings] == ["proxy-fence"]
    assert program.launch(*launch, ignore=["proxy-fence"]).warnings == ()


def test_reaching_a_workgroup_that_has_ended_is_a_warning():
    program, *launch = prepared("across_a_cluster", 2)
    assert "after that workgroup has ended" in program.launch(*launch).warnings[0].message


def test_a_race_that_is_let_pass_leaves_a_caveat():
    program, *launch = prepared("exchange", 2)
    assert program.launch(*launch, ignore="race").caveats == ("A fault of the kind race was ignored.",)
    assert "checks were off" in program.launch(*launch, check=False).caveats[0]


def test_a_deadlock_is_found_with_the_checks_off():
    assert failure(*prepared("box_copy", 2), check=False).kinds == {"deadlock"}
