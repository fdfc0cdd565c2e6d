import numpy as np
import pytest
from paths import assert_same_bits, gaussian

import emu
import golden
from golden.files import memh

MATRIX = [[1.25, -3.0, 0.5], [100.0, 0.0, -0.125]]
CLEAN = "1.25,-3,0.5\n1e2,0,-0.125\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.upper(),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("\n", ",\n\n,,\n"),
        "Matrix D, 2 x 3\n\n" + CLEAN + "done\n",
        "2 x 3 matrix\n2025-01-31 12:00\n" + CLEAN,
        "sep=,\nx,y,z\n" + CLEAN,
        "# by np.savetxt\n" + CLEAN.replace("\n", " // a row\n"),
        '"1,25","-3","0,5"\n"100","0","-0,125"\n',
        ",0,1,2\n0,1.25,-3,0.5\n1,1e2,0,-0.125\n",
        "0,1,2\n1.25,-3.0,0.5\n100.0,0.0,-0.125\n",
        "[ 1.25 -3 0.5 ]\n[ 100 0 -0.125 ]\n",
        "----- D[2][3] -----\n1.250000e+00  -3.000000e+00  5.000000e-01\n1.000000e+02  0.000000e+00  -1.250000e-01\n",
        "1.25\n-3\n0.5\n100\n0\n-0.125\n",
        "array([[ 1.25 , -3.   ,\n   0.5  ],\n  [100., 0., -0.125]], dtype=float16)",
        "tensor([[1.2500, -3.0000, 0.5000],\n [100.0000, 0.0000, -0.1250]], device='cuda:0',\n   dtype=torch.float16)",
        str(MATRIX),
        "a = {{1.25, -3, 0.5}, {100, 0, -0.125}};",
        "0x3d00, 0xC200, 0x3800\n0x5640, 0, 0xb000\n",
        "0x1.4p+0 -0x1.8p+1 0x1p-1\n0x1.9p+6 0x0p+0 -0x1p-3\n",
        "3d00\nc200\n3800\n5640\n0000\nb000\n",
    ],
)
def test_however_it_was_saved_it_reads_the_same(saved, text):
    x = golden.read(saved("x.txt", text), "f16", (2, 3))
    assert_same_bits(x, np.array(MATRIX, np.float16))  # which also refuses an array whose bits are open


def test_the_shape_comes_from_rows_and_brackets(saved):
    x = np.arange(240).reshape(2, 3, 40)
    assert np.array_equal(golden.read(saved("x.txt", str(x)), "s32"), x)
    assert golden.read(saved("x.txt", "[ 0 -1 -2 ]\n[ 3 4 5 ]\n"), "s8").tolist() == [[0, -1, -2], [3, 4, 5]]
    assert golden.read(saved("x.txt", "1\n2\n3\n"), "s8").shape == (3,)


@pytest.mark.parametrize(
    ("text", "format", "message"),
    [
        ("1,2,3\n\n4,5\n", "f16", "x.csv, line 3: the row has 2 numbers, but the first, on line 1, has 3"),
        ("1,2,3\n4,,6\n", "f16", "x.csv, line 2, column 2: the cell is empty"),
        ("1,2,3\n4,5,six\n", "f16", "x.csv, line 2, column 3: 'six' is not a number"),
        ("1,2,3.O\n4,5,6\n", "f16", "x.csv, line 1, column 3: '3.o' is not a number"),
        ("1,2,checked\n4,5\n", "f16", "x.csv, line 1, column 3: 'checked' is not a number"),
        ("one,2,3\n4,5,6\n", "f16", "x.csv, line 1, column 1: 'one' is not a number"),
        ("1,2,3\n#NUM!,5,6\n", "f16", "x.csv, line 2, column 1: '#num!' is not a number"),
        (",2,3\n4,5,6\n", "f16", "x.csv, line 1: the first cell is empty"),
        ("1,2\n,4\n", "f16", "x.csv, line 2, column 1: the cell is empty"),
        ("1,2\nB:\n3,4\n", "f16", "x.csv, line 2: 'b:' stands between rows of numbers"),
        ("1.0e+03 *\n1.5 2.5 3.5\n", "f16", r"x.csv, line 1, column 2: '\*' is not a number"),
        ("[[1 2 ... 9]\n [1 2 ... 9]]", "f16", "stands for elements that were not printed"),
        ("[[1 2]\n [3 4", "f16", "x.csv, line 2: the file ends inside brackets"),
        ("1.500000 2.500000\n3.500000 4.5", "f16", "x.csv, line 2, column 2: the last number is shorter"),
        ("0,1,2\n1.5,2.5,3.5\n", "f16", "may be the columns' numbers or the first row"),
        ("1,2\n3,500\n", "e4m3", "x.csv, line 2, column 2: 500 is outside e4m3"),
        ("1,inf\n", "e4m3", "inf is not a value of e4m3"),
        ("1,2.5\n", "s8", "2.5 is not a whole number"),
        ("1,128\n", "s8", "128 is outside s8"),
        ("1;1,000\n", "s32", "the comma may group thousands"),
        ("0x3f800000\n", "f16", "is not the 16 bits of one f16"),
        ("nothing here\n", "f16", "x.csv has no row made only of numbers"),
    ],
)
def test_damage_is_named_with_its_place(saved, text, format, message):
    with pytest.raises(emu.Error, match=message):
        golden.read(saved("x.csv", text), format)


STYLES = {
    **{style: style.__mod__ for style in ("%g", "%.3g", "%.7g", "%.9g", "%e", "%.2e", "%.18e", "%f", "%.2f", "%.12f")},
    "repr": lambda value: repr(float(value)),
    "shortest": str,
    "rounded": lambda value: repr(round(float(value), 3)),
}


@pytest.mark.parametrize("format", ["f64", "f32", "f16", "bf16", "e4m3"])
def test_a_printed_value_lies_in_its_interval_and_fixed_bits_are_right(saved, format):
    rng = np.random.default_rng(1)
    for size, scale in [(2, 1), (2, 30), (5, 1), (5, 0.01), (20, 1), (20, 30)] * 2:
        x = gaussian(rng, format, (size, size), scale)
        x[0, 1] = 0
        texts = {name: "\n".join(" ".join(map(style, row)) for row in x) for name, style in STYLES.items()}
        for name, text in (texts | {"numpy": str(x)}).items():
            back = golden.read(saved("x.txt", text + "\n"), format)
            if type(back) is np.ndarray:
                assert_same_bits(back, x, f"{name}\n{text}")
            else:
                assert ((back.interval[0] <= x.astype(float)) & (x.astype(float) <= back.interval[1])).all(), text


@pytest.mark.parametrize(
    ("format", "style", "fixes"),
    [
        *(("f32", style, True) for style in ("%.9g", "%.18e", "repr", "shortest")),
        *(("f32", style, False) for style in ("%g", "%.7g", "%e", "%f")),
        *((format, style, True) for format in ("f16", "bf16") for style in ("%g", "%e", "shortest")),
        ("f16", "%.3g", False),
        ("f16", "%.2f", False),
        ("f64", "repr", True),
        ("f64", "%.9g", False),
    ],
)
def test_which_styles_fix_the_bits(saved, format, style, fixes):
    x = gaussian(np.random.default_rng(2), format, 300)
    x[0] = 0
    back = golden.read(saved("x.txt", "\n".join(map(STYLES[style], x))), format)
    assert (type(back) is np.ndarray) == fixes
    if not fixes:
        with pytest.raises(
            emu.Error, match=rf"not known bit for bit: x.txt, line \d+: several {format} values print as"
        ):
            emu.to_bits(back)


def test_dropped_zeros_do_not_widen_an_interval(saved):
    low, high = golden.read(saved("x.txt", "2 0.123457 -1234.57\n"), "f32").interval
    assert np.allclose((high - low).ravel(), [1e-5, 1e-6, 1e-2])
    low, high = golden.read(saved("x.txt", "[ 0 -1 -2 ]\n"), "f32").interval
    assert np.allclose((high - low).ravel(), [0, 1e-5, 1e-5])


def test_float32_text_is_not_quietly_rounded_to_f16(saved):
    x = golden.read(saved("x.txt", "1.250000e+00  -3.000000e-01\n"), "f16")
    with pytest.raises(emu.Error, match=r"line 1, column 2: no f16 value prints as -0.3; the nearest is -0.300048828"):
        emu.to_bits(x.T)


def test_specials_in_any_case(saved):
    x = golden.read(saved("x.txt", "NaN -INF Infinity -nan(ind) -0\n"), "f16")
    assert [str(value) for value in np.asarray(x)[0]] == ["nan", "-inf", "inf", "nan", "-0.0"]
    assert "nan does not say which NaN" in x.open_bits


def test_subnormals_are_read_in_a_process_that_flushes_them(saved):
    torch = pytest.importorskip("torch")
    torch.set_flush_denormal(True)
    try:
        golden.write("x.csv", emu.from_bits([[1, 77]], "f32"))
        assert emu.to_bits(golden.read("x.csv", "f32")).tolist() == [[1, 77]]
    finally:
        torch.set_flush_denormal(False)


def test_readmemh_words_hold_elements_from_the_low_bits_up(saved):
    saved("x.hex", "\ufeffResults\r\n// comment\r\n@1\r\n4400_4200 /* two\r\nlines */\r\n@0\r\n3C00_4000\r\n")
    assert golden.read("x.hex", "f16", (2, 2)).tolist() == [[2, 1], [3, 4]]
    assert golden.read("x.hex").tolist() == [0x3C004000, 0x44004200]
    assert golden.read(saved("x.hex", "00003c00\n00004000\n"), "f16", 2).tolist() == [1, 2]
    assert golden.read(saved("x.hex", "0x3c00 0x0\n"), "f16").tolist() == [1, 0]


def test_x_and_z_digits_are_marked_and_never_taken_as_an_operand(saved):
    x = golden.read(saved("x.hex", "3f800000\n3f80xxxx\n0x000000\nz\n"), "f32", (2, 2), order="col_major")
    assert x.unknown.tolist() == [[False, True], [True, True]]
    assert golden.read(saved("y.hex", "0x00\n"), "f16").unknown.tolist() == [True]
    with pytest.raises(emu.Error, match=r"x.hex: the word at @1 has x or z digits"):
        emu.to_bits(x)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3f800000\n" * 3, "x.hex holds 3 words of 1 element, but 2x2 takes 4. It is cut short"),
        ("3f800000\n" * 3 + "3f8", "x.hex, line 4: '3f8' is shorter than every other word"),
        ("3f800000\n3g800000\n", "x.hex, line 2: '3g800000' is no hex word"),
        ("3f800000\n@2\n0 0 0\n", "no word is given for the addresses @1 to @1"),
        ("3c00\n" * 4, "x.hex has words of 4 digits, but f32 takes 8"),
        ("13f800000\n0 0 0\n", "the word at @0 does not fit the 32 bits of one f32"),
        ("0 0 0 0 /* and\n", "ends inside a /\\* comment"),
    ],
)
def test_readmemh_damage(saved, text, message):
    with pytest.raises(emu.Error, match=message):
        golden.read(saved("x.hex", text), "f32", (2, 2))


def test_readmemh_does_not_depend_on_where_its_pieces_end(saved, monkeypatch):
    saved("x.hex", "title\n\n@2 a /* b\nc\n*/ 1x\n// d\n@0\n123\n4\n")
    for size in range(1, 40):
        monkeypatch.setattr(memh, "CHUNK", size)
        words = memh.read_words("x.hex", bits=12)
        assert words.values.view("<u2").ravel().tolist() == [0x123, 4, 0xA, 0x10]
        assert words.unknown.view("<u2").ravel().tolist() == [0, 0, 0, 0xF]


DUMP = """(gdb) info registers
v10            {0x3c004000 <repeats 64 times>}
v9   {0x1, 0x0 <repeats 62 times>,
   -1}
s0             0x5                 5
exec           0xffffffffffffffff  18446744073709551615
"""


def test_rocgdb_registers_come_in_the_order_of_their_numbers(saved):
    registers = golden.read(saved("dump.txt", DUMP))
    assert registers.dtype == np.uint32 and registers.shape == (64, 2)
    assert registers[[0, 1, 63]].tolist() == [[1, 0x3C004000], [0, 0x3C004000], [0xFFFFFFFF, 0x3C004000]]
    assert golden.read("dump.txt", "f16", name="v[10:10]").tolist() == [[2, 1]] * 64


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("v11 {0x1, 0x2}", "line 7: v11 has 2 lanes, but the first register has 64"),
        ("v11 {0x1, 0x2...}", "line 7: v11 is cut short"),
        ("v11 {1.5 <repeats 64 times>}", "line 7: v11 has '1.5 .* in lane 0, which is no 32-bit word"),
        ("v9 {0x2 <repeats 64 times>}", "line 7: v9 was printed before, with other values"),
        ("a0 {0x2 <repeats 64 times>}", "holds a0 to a0 and v9 to v10. Say which"),
    ],
)
def test_rocgdb_damage(saved, more, message):
    with pytest.raises(emu.Error, match=message):
        golden.read(saved("dump.txt", DUMP + more))
