"""Whatever a file holds, reading it gives an array or an emu.Error. WAVEMU_FUZZ sets the rounds for each sample."""

import os
import random
from pathlib import Path

import numpy as np
import pytest

import emu
import golden

ROUNDS = int(os.environ.get("WAVEMU_FUZZ", 300))
TEXTS = {
    "x.csv": 'title\n,0,1,2\n0,1.25,"-3",5e-1\n1,100,nan,-0.125\n',
    "x.tsv": "1,5;2;3\n4;5,25;6\n",
    "x.txt": "array([[[ 1.25, -3., 0x1p-1],\n  [100., 0., -inf]]], dtype=float16)\n",
    "x.log": "v1 {0x1, 0x0 <repeats 2 times>}\n$2 = {1, -2, 3}\n",
    "x.out": "0x3c00 0x0 0x1\n0x4000 0 0x2\n",
    "x.hex": "// c\n@1\n3c00_4000 /* a */ 3f80xxxx\n@0\n00000001\n",
}
PIECES = [
    *(bytes([byte]) for byte in b"0919,;.\"'\n\r\t []{}()-+e@xz_#/*|\0\xff"),
    *(b"e9999", b"e-9999", b"p9999", b"9" * 30, b"0" * 400, b"nan", b"inf", b"0x", b"...", b"-1", b"null", b"True"),
    *("\N{ARABIC-INDIC DIGIT THREE}\N{NO-BREAK SPACE}\N{SUPERSCRIPT TWO}"[at].encode() for at in range(3)),
]
FORMATS = [None, "f16", "f16", "f16", "f32", "f64", "e4m3", "e8m0", "e2m1", "e3m2", "s32", "s4"]
SHAPES = [None, None, (2, 3), (-1, 3), (6,), (), (0, 3), (1, 2, 3)]
OPTIONS = [{}] * 6 + [{"order": "col"}, {"ld": 4}, {"nibbles": "high"}, {"name": "v1"}, {"form": "memh"}]


def mutated(rng, data):
    for _ in range(rng.choice([0, 1, 1, 1, 2, 5])):
        at, length = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 3, 20, 1000])
        piece = rng.choice([b"", rng.choice(PIECES), rng.choice(PIECES), rng.randbytes(min(length, 4)), data[:at]])
        data = data[:at] + piece + data[at + rng.choice([length, len(piece)]) :]
    return data


@pytest.mark.parametrize("name", [*TEXTS, "x.npy", "x.npz", "x.safetensors", "x.bin"])
def test_nothing_but_refusals_comes_out(name):
    if name not in TEXTS:
        golden.write(name, emu.cast(np.ones((2, 3)), "f16" if name != "x.npz" else "bf16"))
    sample = TEXTS[name].encode() if name in TEXTS else Path(name).read_bytes()
    rng, read = random.Random(name), 0
    for _ in range(ROUNDS):
        Path(name).write_bytes(data := mutated(rng, sample))
        arguments, options = (rng.choice(FORMATS), rng.choice(SHAPES)), rng.choice(OPTIONS)
        try:
            read += isinstance(golden.read(name, *arguments, **options), np.ndarray)
        except emu.Error:
            pass
        except Exception as crash:
            raise AssertionError(f"{data!r} with {arguments} and {options}") from crash
    assert read, "no mutant got past the parser, so what follows it was not tried"
