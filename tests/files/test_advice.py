"""What a refusal advises is done here, and must give the right bits."""

import pickle
import re
from types import SimpleNamespace
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest
from paths import assert_same_bits

import emu
import golden
from emu.compiled import gpu
from emu.values import bits_of

CODES = np.array([126, 127, 128])
BF16 = emu.cast([0.5, 1, 2], "bf16")


@pytest.mark.parametrize(
    ("given", "format"),
    [
        *((CODES.astype(dtype), "e8m0") for dtype in (np.uint8, np.int8, np.int32, np.int64)),
        *((BF16.view(dtype), "bf16") for dtype in (np.uint16, np.int16, "V2")),
        *((emu.cast(BF16, "e4m3").view(dtype), "e4m3") for dtype in (np.uint8, np.int8, "V1")),
        (np.uint8([1, 2, 4]), "e2m1"),
        *((BF16.astype(np.float32), format) for format in ("e8m0", "e4m3", "f16")),
    ],
)
def test_the_first_call_that_a_refusal_names_gives_what_was_meant(given, format):
    with pytest.raises(emu.Error) as refusal:
        bits_of(given, emu.get_format(format), "x")
    (call,) = re.findall(r"emu\.\w+\(.*?\)", str(refusal.value))
    assert eval(call, {"emu": emu, "x": given}).tolist() == [0.5, 1, 2]


def test_a_cast_that_would_wrap_is_not_advised():
    with pytest.raises(emu.Error, match=r"Its values, -5 to 300, do not fit that\.$"):
        bits_of(np.array([-5, 300]), emu.get_format("s8"), "x")


def test_scale_codes_are_never_rounded(wavemu):
    ones, codes = emu.cast(np.ones((1, 96)), "e2m1"), CODES[None]
    golden.write("a.npz", ones), golden.write("b.npz", ones.T), np.save("t.npy", np.full((3, 1), 127, np.uint8))
    np.save("wide.npy", codes), np.savetxt("s.csv", codes, "%d", ","), np.save("s.npy", codes.astype(np.uint8))
    line = "gemm gfx950 a.npz b.npz -o d.npy --scales e8m0 --b-scale t.npy --round --a-scale "
    assert "as uint8" in wavemu(line + "wide.npy").err
    assert "add :format=u8 to the file's name." in wavemu(line + "s.csv").err
    for advised in ("s.npy", "s.csv:format=u8"):
        assert wavemu(line + advised).status == 0
        assert np.load("d.npy").tolist() == [[32 * 3.5]]


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.int32, np.int64])
def test_round_does_what_a_refusal_says_of_it(wavemu, dtype):
    np.save("a.npy", np.full((1, 1), 3, dtype))
    line = "gemm gfx942 a.npy a.npy -f s8 -o d.npy"
    assert "round them with --round." in wavemu(line).err
    assert wavemu(line + " --round").status == 0 and np.load("d.npy").tolist() == [[9]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--split-k 0", "--split-k is 0"),
        ("--index a.npy -i v_mfma_i32_16x16x32_i8", "sparsity"),
        ("--a-scale a.npy", "Look one up with --sparse or --scales"),
        ("--bias fine.npy", "Round it with --round."),
        ("-i v_mfma_i32_16x16x4_4b_i8 -m blgp=1", "Leave it out, or check one instruction with --registers."),
        ("--c large.npy --round", "large.npy holds a NaN or a value outside s32."),
        ("--c both.npz", "Say which, as both.npz:NAME."),
        ("--c split_k.npy", "split_k.npy cannot be read"),
    ],
)
def test_commands_speak_in_flags(wavemu, options, words):
    np.save("a.npy", np.ones((64, 64), np.int8))
    np.save("fine.npy", np.full(64, 0.1)), np.savez("both.npz", x=1, y=2)
    np.save("large.npy", np.full((64, 64), 1e20))
    if "bias" in options:
        options += " --scale-a 0.5"
    ran = wavemu(f"gemm gfx942 a.npy a.npy -o d.npy {options}")
    assert ran.status == 2 and words in ran.err
    assert not re.search(r"emu\.|golden\.|op\.|\w=\D|Python", ran.err)


@pytest.mark.parametrize(
    ("name", "content", "cure"),
    [
        ("x.mat", b"MATLAB 5.0 MAT-file", "a MATLAB file. .* as .csv"),
        ("x.XLSX", b"PK\x03\x04", "a spreadsheet. Save the sheet as CSV"),
        ("x.pkl", pickle.dumps([1.0], 0), "a pickle, .* Save the array as .npy"),
    ],
)
def test_a_form_that_is_not_read_has_its_cure_named(saved, name, content, cure):
    with pytest.raises(emu.Error, match=cure):
        golden.read(saved(name, content), "f32")


def test_matlabs_text_is_read(saved):
    assert golden.read(saved("x.mat", "   1.5000000e+00   2.0000000e+00\n"), "f16").tolist() == [[1.5, 2]]


def test_a_units_file_must_be_utf8(wavemu, saved):
    saved("unit.toml", 'like = "gfx942"\ninputs = "s8"\n'.encode("utf-16"))
    assert "Save it as UTF-8." in wavemu("list unit.toml").err


def test_control_characters_in_a_name_stay_text(wavemu, saved):
    family = 'family = "TruncatingSum"\ninputs = "f16"\naccumulator = "f32"\ndepth = 4\nfraction_bits = 24\n'
    saved("unit.toml", family + 'shape = [4, 4, 4]\nname = "u\\u001b[2J\\u0000\\u009b"\n')
    for line in ("list unit.toml", "layout unit.toml f16 A", "list \x1b[2J"):
        ran = wavemu(line)
        assert "\\x1b[2J" in ran.out + ran.err and (ran.out + ran.err).replace("\n", "").isprintable()
    assert wavemu("layout unit.toml f16 A -o x.svg").status == 0
    assert "u\\x1b[2J" in "".join(ElementTree.parse("x.svg").getroot().itertext())


def test_results_that_numpy_saved_as_plain_bytes():
    dots = golden.generate_dots(emu.instruction("gfx1100", inputs="bf16", accumulator="bf16"), count=5)
    np.save("d.npy", dots.d)
    assert golden.verify(dots, "d.npy").ok and golden.verify(dots, np.load("d.npy")).ok


def test_packed_bytes_that_were_saved_transposed():
    x = emu.from_bits(np.random.default_rng(0).integers(0, 16, (6, 8)), "e2m1")
    bits = emu.to_bits(x)
    np.save("x.npy", (bits[:, ::2] | bits[:, 1::2] << 4).T)
    with pytest.raises(emu.Error, match=r"was saved transposed.*Give its shape"):
        golden.read("x.npy", "e2m1", nibbles="low_first")
    assert_same_bits(golden.read("x.npy", "e2m1", (8, 6)), x.T)


def test_a_missing_nvvm_is_not_taken_for_a_missing_gpu(monkeypatch):
    cuda = SimpleNamespace(is_available=lambda: False)  # numba-cuda says so for either lack
    monkeypatch.setattr(gpu, "importlib", mock.Mock(import_module=lambda name: cuda))
    with pytest.raises(emu.Error, match=r"needs NVVM.*`cuda` extra"):
        gpu.runtime.__wrapped__()
