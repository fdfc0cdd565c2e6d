import io
import json
import os
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from paths import assert_same_bits, random_bits

import emu
import golden
from emu.formats import FORMATS


def any_bits(format, shape=(3, 5)):
    format = emu.get_format(format)
    return emu.from_bits(random_bits(np.random.default_rng(0), format, shape), format)


def npy_header(shape, descr="<f4"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue()


def safetensors_file(entries, data):
    header = json.dumps(entries).encode()
    return len(header).to_bytes(8, "little") + header + data


@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors", "bin", "hex", "csv", "tsv", "txt"])
def test_what_is_written_reads_back_bit_for_bit(suffix):
    for format in FORMATS.values():
        if suffix == "safetensors" and (format.bits < 8 or format.name in ("e4m3fnuz", "e5m2fnuz", "e8m0")):
            continue  # older releases of the library lack these
        x = any_bits(format, (15, 17))
        if suffix in ("csv", "tsv", "txt"):
            with np.errstate(invalid="ignore"):
                x = np.where(np.isnan(x.astype(np.float64)), np.ones((), x.dtype), x)
        golden.write(f"x.{suffix}", x.T)
        back = golden.read(f"x.{suffix}", format, (17, 15))
        assert type(back) is np.ndarray and back.dtype == x.dtype, format
        assert_same_bits(back, x.T, format)


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_archives_keep_the_format(suffix):
    golden.write(f"x.{suffix}", any_bits("bf16"))
    assert golden.read(f"x.{suffix}").dtype == FORMATS["bf16"].dtype


@pytest.mark.parametrize("format", ["bf16", "e4m3", "e5m2", "e4m3fnuz", "e2m1", "s4"])
def test_numpy_loses_these_dtypes_so_the_format_must_be_given(format):
    x = any_bits(format)
    np.save("x.npy", x)
    np.save("bits.npy", emu.to_bits(x))
    np.savez_compressed("x.npz", only=np.asfortranarray(x))
    for path in ("x.npy", "bits.npy", "x.npz"):
        assert_same_bits(golden.read(path, format), x)
    with pytest.raises(emu.Error, match=r"x.npy holds \d-byte elements but not their format"):
        golden.read("x.npy")


def test_fortran_order_and_big_endian():
    x = any_bits("f32")
    np.save("x.npy", np.asfortranarray(x).byteswap().view(">f4"))
    np.save("bits.npy", emu.to_bits(any_bits("bf16")).astype(">u2"))
    assert_same_bits(golden.read("x.npy"), x)
    assert_same_bits(golden.read("bits.npy", "bf16"), any_bits("bf16"))


@pytest.mark.parametrize(
    ("held", "asked"), [("f32", "f16"), ("f16", "bf16"), ("s32", "f32"), ("e5m2", "e4m3"), ("s8", "u8"), ("s8", "s4")]
)
def test_another_dtype_is_never_converted_or_reinterpreted(held, asked):
    np.save("x.npy", any_bits(held))
    with pytest.raises(emu.Error, match=f"x.npy holds {held}, but must hold {asked} or its bits"):
        golden.read("x.npy", asked)


def test_one_of_several_tensors_is_picked_by_name():
    safetensors.numpy.save_file({"w": any_bits("e4m3"), "x": any_bits("bf16")}, "m.safetensors", {"by": "a test"})
    assert_same_bits(golden.read("m.safetensors", name="w"), any_bits("e4m3"))
    with pytest.raises(emu.Error, match=r"holds 2 arrays: '.' and '.'. Say which"):
        golden.read("m.safetensors")
    with pytest.raises(emu.Error, match="has no array 'y'"):
        golden.read("m.safetensors", name="y")


def test_safetensors_fnuz_and_packed_fp4(saved):
    entries = {
        "a": {"dtype": "F8_E4M3FNUZ", "shape": [1, 2], "data_offsets": [0, 2]},
        "b": {"dtype": "F4", "shape": [2], "data_offsets": [2, 3]},
    }
    saved("m.safetensors", safetensors_file(entries, bytes([0x40, 0xC8, 0x72])))
    assert golden.read("m.safetensors", name="a").astype(float).tolist() == [[1, -2]]
    assert golden.read("m.safetensors", name="b").astype(float).tolist() == [1, 6]


def test_raw_with_a_leading_dimension_in_either_order():
    memory = np.arange(20, dtype=np.float16)
    for stop in (20, 18):  # with and without the last line's padding
        memory[:stop].tofile("x.bin")
        assert np.array_equal(golden.read("x.bin", "f16", (4, 3), ld=5), memory.reshape(4, 5)[:, :3])
        assert np.array_equal(golden.read("x.bin", "f16", "3x-1", ld=5, order="col_major"), memory.reshape(4, 5).T[:3])


def test_nibble_order(saved):
    saved("x.bin", bytes([0x21, 0xF3]))
    assert golden.read("x.bin", "s4", (2, 2)).astype(int).tolist() == [[1, 2], [3, -1]]
    assert golden.read("x.bin", "s4", (2, 2), nibbles="high_first").astype(int).tolist() == [[2, 1], [-1, 3]]
    np.save("x.npy", np.array([[0x21], [0xF3]], np.uint8))
    assert golden.read("x.npy", "s4", (2, 2)).astype(int).tolist() == [[1, 2], [3, -1]]
    with pytest.raises(emu.Error, match="byte 0 is 0x21, which does not fit the 4 bits of s4"):
        golden.read("x.npy", "s4")


def test_a_matrix_is_never_reshaped_into_another():
    np.save("x.npy", any_bits("f32"))
    with pytest.raises(emu.Error, match=r"x.npy holds 3x5, but 5x3 is expected. If it is stored the other way round"):
        golden.read("x.npy", shape=(5, 3))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "x.npy",
            npy_header((3, 5)) + bytes(50),
            "x.npy is cut short: its header says 3x5, which takes 60 bytes, but 50",
        ),
        ("x.npy", npy_header((3, 5))[:40], "x.npy is cut short or damaged: its header claims"),
        ("x.npy", npy_header((1,), "|O") + pickle.dumps([1]), "x.npy holds Python objects, which are never unpickled"),
        ("x.npy", b"1,2\n3,4\n", "x.npy is no .npy file"),
        ("x.npz", b"PK\x03\x04" + bytes(30), "x.npz is cut short, damaged or no .npz file"),
        ("x.safetensors", b"1,2\n3,4\n5,6\n", "x.safetensors is cut short or no safetensors file"),
        (
            "x.safetensors",
            safetensors_file({"w": {"dtype": "F32", "shape": [3, 5], "data_offsets": [0, 60]}}, bytes(9)),
            "x.safetensors:w is cut short",
        ),
        ("x.bin", bytes(56), "x.bin has 56 bytes, but 3x5 of f32 takes 60. It is cut short"),
        ("x.bin", bytes(30), "That would fit elements of 16 bits"),
        ("x.bin", b"", "x.bin is empty"),
        ("x.csv", bytes(60), "x.csv, line 1: this is not UTF-8 text"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_damage_is_named(saved, name, content, message):
    with pytest.raises(emu.Error, match=message):
        golden.read(saved(name, content), "f32", (3, 5))


@pytest.mark.parametrize("shape", [(10**6, 10**6), (30000, 30000), (0, 10**30), (1,) * 100])
def test_a_huge_claim_allocates_nothing(saved, shape):
    saved("x.npy", npy_header(shape) + bytes(64))
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("x.npy")
    entry = {"dtype": "F32", "shape": shape, "data_offsets": [0, 4 * int(np.prod(shape, dtype=object))]}
    saved("x.safetensors", safetensors_file({"w": entry}, bytes(64)))
    saved("x.hex", "@ffffffffff\n3f800000\n")
    saved("x.txt", "v0 {0x1 <repeats 999999999 times>}\n")
    tracemalloc.start()
    try:
        for path in ("x.npy", "x.npz", "x.safetensors", "x.hex", "x.txt"):
            with pytest.raises(emu.Error, match=path):
                golden.read(path)
        with pytest.raises(emu.Error, match=r"x\.bin"):
            golden.read(saved("x.bin", bytes(64)), "f32", shape)
        assert tracemalloc.get_traced_memory()[1] < 1 << 23
    finally:
        tracemalloc.stop()


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_pytorch_files():
    torch = pytest.importorskip("torch")
    parent = torch.arange(24.0).reshape(4, 6).bfloat16()
    torch.save({"layer": {"w": parent.T[1:3]}, "step": 3}, "x.pt")
    assert np.array_equal(golden.read("x.pt").astype(float), np.arange(24).reshape(4, 6).T[1:3])
    golden.write("y.pt", any_bits("e4m3"))
    assert_same_bits(golden.read("y.pt"), any_bits("e4m3"))
    torch.save(torch.zeros(1).expand(10**6, 10**6), "huge.pt")
    with pytest.raises(emu.Error, match="past the limit"):
        golden.read("huge.pt")
    torch.save(MakesAFolder(), "code.pt")
    with pytest.raises(emu.Error, match="not unpickled"):
        golden.read("code.pt")
    assert not Path("unpickled").exists()


def test_what_is_no_file():
    for path, message in (
        ("none.npy", "none.npy cannot be read: No such file"),
        (".", "is a folder"),
        (3, "must name"),
    ):
        with pytest.raises(emu.Error, match=message):
            golden.read(path)


def test_an_unknown_npy_version_is_refused():
    Path("x.npy").write_bytes(npy_header((1,)).replace(b"NUMPY\1\0", b"NUMPY\1\7") + bytes(4))
    with pytest.raises(emu.Error, match=r"its \.npy version is not 1\.0, 2\.0 or 3\.0"):
        golden.read("x.npy")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_npy_version_is_read(version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, any_bits("f16"), version)
    assert_same_bits(golden.read("x.npy"), any_bits("f16"))
