"""What a launch takes, and what it refuses."""

import re
import struct

import numpy as np
import pytest
from machine.cuda_kernels import failure, kernel, ptx

import emu
from emu import machine

OUT = np.zeros(64, np.int32)
MAP = {"dtype": "f16", "dims": [64, 64], "strides": [128], "box": [64, 8]}


def test_numbers_take_their_parameters_types():
    out = np.zeros(6)
    kernel("numbers").launch(1, 1, [out, -3, 65535, -(2**40), 0.1, 7, True])
    assert out.tolist() == [-3, 65535, -(2**40), float(np.float32(0.1)), 7, 1]


def test_a_view_points_at_its_first_element_and_may_reach_its_base():
    base = np.zeros((4, 8), np.int32)
    kernel("stores_at").launch(1, 3, [base[1:, 2:].T, 7])
    assert np.flatnonzero(base).tolist() == [17, 18, 19]
    assert "covers bytes -40 to 87" in str(failure(kernel("stores_at"), 1, 1, [base[1:, 2:], 22]))


def test_a_tensor_is_written_in_place():
    base = pytest.importorskip("torch").zeros(8).int()
    kernel("stores_at").launch(1, 2, [base[4:], 1])
    assert base.tolist() == [0, 0, 0, 0, 0, 1, 1, 0]


def test_a_read_only_array_is_never_written():
    data = bytes(8)
    assert "is read-only" in str(failure(kernel("stores_at"), 1, 1, [np.frombuffer(data, np.int32), 0], check=False))
    assert data == bytes([0] * 8)


def test_a_struct_holds_a_pointer():
    out = np.zeros(4, np.int32)
    span = machine.Struct(struct.pack("<i4xQf4x", 3, 0, 2.5), pointers={8: np.int32([2, 4, 6])})
    kernel("scales").launch(1, 4, [out, span])
    assert out.tolist() == [5, 10, 15, 0]


@pytest.mark.parametrize("check", [True, False])
def test_a_host_address_is_honoured_only_inside_an_array_that_is_listed(check):
    out, rows = np.zeros(2, np.int32), [np.int32([11]), np.int32([22])]
    args = [out, np.array([row.ctypes.data for row in rows])]
    assert "list any others in `memory`" in str(failure(kernel("gathers"), 1, 2, args, memory=rows[:1], check=check))
    assert out.tolist() == [11, 0]
    kernel("gathers").launch(1, 2, args, memory=rows, check=check)
    assert out.tolist() == [11, 22]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"args": OUT}, "For one argument, write args=[x]."),
        ({"args": [OUT]}, "stores_at takes 2 arguments (u64, u32), but was given 1."),
        ({"args": [OUT, OUT]}, "args[1] is a pointer, of 8 bytes, but stores_at_param_1 is u32"),
        ({"args": [OUT, 2**32]}, "args[1] is 4294967296, which does not fit"),
        ({"args": [OUT, 0.5]}, "Pass a whole number."),
        ({"args": [OUT, b"abc"]}, "args[1] is bytes, of 3 bytes"),
        ({"args": [[1, 2], 0]}, "args[0] is a list, but must be an array"),
        ({"args": [np.array([None]), 0]}, "has dtype object"),
        ({"args": [OUT.astype(">i4"), 0]}, "this machine's byte order"),
        ({"names": ["out"]}, "a name for each of the 2 arguments"),
        ({"grid": 0}, "the x of grid is 0"),
        ({"grid": (1, 65536)}, "the y of grid is 65536"),
        ({"grid": (1, 1, 1, 1)}, "one to three sizes"),
        ({"grid": 2.0}, "must be a whole number"),
        ({"block": None}, "does not fix the size of its block"),
        ({"block": (64, 32)}, "block has 2048 threads"),
        ({"block": (1, 1, 65)}, "the z of block is 65"),
        ({"cluster": 2, "grid": 3}, "must be a multiple of the cluster"),
        ({"cluster": (8, 4), "grid": (8, 4)}, "cluster has 32 workgroups"),
        ({"shared": -1}, "shared is -1"),
        ({"shared": 232_449}, "a workgroup on sm_90 can have 232,448"),
        ({"memory": OUT}, "For one, write memory=[x]."),
        ({"memory": [3]}, "memory[0] is a int"),
        ({"symbols": OUT}, "must map the names of variables"),
        ({"symbols": {"tabel": OUT}}, "Did you mean 'table'?"),
        ({"symbols": {"table": OUT}}, "has 256 bytes, but the variable has 16"),
        ({"symbols": {"table": 3}}, "must be an array or bytes"),
        ({"check": "no"}, "must be True or False"),
        ({"ignore": ["races"]}, "Did you mean 'race'?"),
        ({"max_steps": 0}, "max_steps is 0"),
        ({"progress": True}, "must be a function"),
    ],
)
def test_a_wrong_launch_is_refused(changes, message):
    with pytest.raises(emu.Error, match=re.escape(message)):
        kernel("stores_at").launch(**{"grid": 1, "block": 1, "args": [OUT, 0]} | changes)


def test_the_kernels_own_bounds_are_kept():
    with pytest.raises(emu.Error, match="bounded on sm_90 allows 64"):
        kernel("bounded").launch(1, 65)
    with pytest.raises(emu.Error, match=re.escape("was compiled for (2, 1, 1)")):
        kernel("across_a_cluster", "ordering").launch(4, 64, [OUT, OUT, 0], cluster=4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "kernels that could be meant. Give the entry: recursion,"),
        ({"entry": "trap"}, "Did you mean 'traps'?"),
        ({"entry": "traps", "target": "B200"}, "The PTX is for sm_90a, so the driver would not load it on sm_100"),
        ({"entry": "traps", "target": "MI300X"}, "cannot run on gfx942"),
        ({"entry": "traps", "fuse": "off"}, "must be True or False"),
    ],
)
def test_a_wrong_load_is_refused(options, message):
    with pytest.raises(emu.Error, match=re.escape(message)):
        machine.load(ptx("language"), **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dtype": "complex"}, "must be the driver's number for it"),
        ({"strides": [2, 128]}, "a list of 1 numbers"),
        ({"strides": [100]}, "needs multiples of 16"),
        ({"box": [64, 257]}, "from 1 to 256"),
        ({"swizzle": "CU_TENSOR_MAP_SWIZZLE_64B"}, "must fit in the swizzle's 64"),
        ({"interleave": 1}, "does not model interleaved"),
    ],
)
def test_a_tensor_map_that_the_driver_would_refuse_is_refused(changes, message):
    with pytest.raises(emu.Error, match=re.escape(message)):
        machine.TensorMap(OUT, **MAP | changes)


def test_a_wrong_struct_is_refused():
    with pytest.raises(emu.Error, match=r"Try struct\.pack"):
        machine.Struct("text")
    with pytest.raises(emu.Error, match="from 0 to 8"):
        machine.Struct(bytes(16), pointers={12: OUT})
