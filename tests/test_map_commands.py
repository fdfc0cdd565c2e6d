import csv
import json
from xml.etree import ElementTree

import pytest
from commands import wavemu

import emu

MFMA = ("gfx942", "v_mfma_f32_16x16x16_f16")


def test_list():
    listed = json.loads(wavemu("list", "--json").out)["targets"]
    assert [each["name"] for each in listed] == emu.targets()
    assert "only 6 dot products" in wavemu("list", "MI350X").out
    ops = json.loads(wavemu("list", "gfx1100", "--format", "int8", "--lanes", "64", "--json").out)["instructions"]
    assert [(op["name"], op["lanes"], op["formats"]["b"]) for op in ops] == [("v_wmma_i32_16x16x16_iu8", 64, "s8")]


def test_the_two_questions():
    answer = "A[5][9] is in lane 37, register 0, bits 16 to 31 (slot 1)\n"
    assert (
        wavemu("layout", *MFMA, "A[5][9]").out == wavemu("layout", "MI300X", "fp16", "a", "--at", "5,9").out == answer
    )
    assert wavemu("layout", *MFMA, "A", "--lane", "37", "--register", "1").out.splitlines() == [
        "lane 37, register 1, bits 0 to 15 (slot 2) holds A[5][10]",
        "lane 37, register 1, bits 16 to 31 (slot 3) holds A[5][11]",
    ]
    assert wavemu("layout", "gfx1100", "f16", "A", "--at", "5,9").out.count("A[5][9]") == 2
    assert "registers 0 and 1, bits 30 to 35" in wavemu("layout", "gfx950", "e2m3", "A[0][5]").out
    sparse = wavemu("layout", "gfx942", "v_smfmac_f32_16x16x32_f16", "A[5][9]").out
    assert sparse.startswith("the first stored element of A[5][8..11] is in lane 21, register 0")
    broadcast = wavemu("layout", "gfx90a", "v_mfma_f32_16x16x4f16", "A[3][0]", "--block", "0", "-m", "cbsz=2,abid=1")
    assert "of block 0 is in lane 19" in broadcast.out


def test_tables_agree_with_the_lane_map():
    table = emu.instruction(*MFMA).b.layout.table
    rows = list(csv.DictReader(wavemu("layout", *MFMA, "B", "--csv", "--by", "register").out.splitlines()))
    assert [[int(row[axis]) for axis in ("block", "row", "column")] for row in rows] == table.reshape(-1, 3).tolist()
    entries = json.loads(wavemu("layout", *MFMA, "B", "--json").out)["entries"]
    assert [table[entry["lane"], entry["slot"], 1:].tolist() for entry in entries] == [
        [k, n] for k in range(16) for n in range(16)
    ]
    assert wavemu("layout", *MFMA, "A").out.splitlines()[10].split()[10] == "37:1"


def test_pictures(tmp_path):
    assert wavemu("layout", *MFMA, "A", "-o", tmp_path / "a.svg").status == 0
    cells = ElementTree.parse(tmp_path / "a.svg").findall("{*}rect")[1:]
    assert (len(cells), len({cell.get("fill") for cell in cells})) == (256, 64)
    assert wavemu("layout", "vortex-tfr", "f16", "D", "-o", tmp_path / "d.PNG").status == 0
    assert (tmp_path / "d.PNG").read_bytes().startswith(b"\x89PNG")


def test_a_ck_encoding():
    encoding = (
        "tile_distribution_encoding<sequence<>, tuple<sequence<4,2,4>, sequence<32>>, "
        "tuple<sequence<1,2>>, tuple<sequence<1,0>>, sequence<1,1>, sequence<0,2>>"
    )
    assert wavemu("layout", "--encoding", encoding, "--csv") == wavemu(
        "layout", "gfx942", "v_mfma_f32_32x32x8_f16", "D", "--csv"
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((*MFMA, "E"), "must be 'a', 'b', 'c' or 'd'"),
        ((*MFMA, "A[16][0]"), "The row is 16, but must be a whole number from 0 to 15"),
        ((*MFMA, "A", "--lane", "64"), "The lane is 64"),
        ((*MFMA, "A", "--at", "five"), "--at ROW,COLUMN"),
        ((*MFMA, "A", "-o", "a.gif"), "must be '.svg'"),
        (("sm_90", "e4m3", "B"), "not in registers"),
        (MFMA, "Give TARGET INSTRUCTION OPERAND"),
    ],
)
def test_refusals(words, message):
    ran = wavemu("layout", *words)
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err
