"""mma.sp and wgmma.sp: registers recorded on an H100, and the metadata of tf32 and 4-bit inputs."""

from dataclasses import replace

import numpy as np
import pytest
from paths import assert_same_bits, execute_on, plain, random_matrices
from recordings import OWN

import emu
from golden.probe import recording
from golden.probe.findings import Finding

TF32 = emu.instruction("H100", inputs="tf32", sparse=True)
S4 = emu.instruction("H100", inputs="s4", sparse=True)


@pytest.fixture(scope="module")
def findings():
    return recording.verify(OWN / "h100-sparse.npz").findings


def test_both_paths_give_every_recorded_bit(findings):
    assert len(findings) == 24
    assert {each.kernel.name: each.first for each in findings if each.mismatches} == {}
    for finding in (each for each in findings if each.kernel.op.m == 16):
        a, b, c, index, d = (finding.kept[name][:2] for name in ("a", "b", "c", "index", "d"))
        assert_same_bits(plain(finding.kernel.op).execute(a, b, c, index=index), d, finding.kernel.name)


def test_4_bit_sums_saturate_once_though_the_assembler_splits_them(findings):
    finding = next(each for each in findings if each.kernel.op.k == 128 and each.kernel.op.arithmetic.saturate)
    op = finding.kernel.op
    twice = plain(replace(op, arithmetic=replace(op.arithmetic, depth=32)))
    assert Finding.of(finding.kernel._replace(op=twice), finding.kept).mismatches


def test_a_target_without_recordings_says_so():
    assert emu.instruction("A100", inputs="f16", sparse=True).evidence == ("documented", "assumed")
    assert emu.instruction("A100", inputs="s4", sparse=True).evidence == ("documented", "documented")
    assert emu.instruction("H100", inputs="e4m3", sparse=True).evidence == ("recorded", "recorded")


def test_tf32_metadata_has_two_legal_codes():
    words = {name: TF32.operands[name].pack(x) for name, x in random_matrices(np.random.default_rng(0), TF32).items()}
    assert {digit for word in words["index"][::4, 0] for digit in f"{word:08x}"} == {"4", "e"}
    words["index"][0] = 0x44444448
    with pytest.raises(emu.Error, match="holds 0b1000, but only 0b0100 or 0b1110 has a defined result"):
        TF32.execute(words["a"], words["b"], words["c"], index=words["index"])


def test_4_bit_elements_are_kept_in_pairs():
    a, b = np.zeros((16, 128)), emu.cast(np.arange(128 * 8).reshape(128, 8) % 7, "s4")
    a[3, [9, 14, 15]] = 1, 2, 3
    stored, index = S4.sparsity.compress(emu.to_bits(emu.cast(a, "s4")), S4.a.format)
    assert index[3, 4:8].tolist() == [0, 1, 6, 7]
    given = {"a": emu.from_bits(stored, "s4"), "b": b, "c": np.zeros((16, 8), np.int32), "index": index}
    assert (S4.d.unpack(execute_on(S4, given)) == a @ b.astype(np.int64)).all()
    a[3, 10] = 1  # four elements, but in three pairs
    with pytest.raises(emu.Error, match=r"not 4:8 sparse in aligned pairs: row 3 .* k 8 to 15"):
        S4.mma(emu.cast(a, "s4"), b)
    index[3, 4:8] = 1, 2, 6, 7
    with pytest.raises(emu.Error, match=r"indices \[1, 2, 6, 7\].* in aligned pairs"):
        emu.gemm(S4, **given)
    with pytest.raises(emu.Error, match=r"index holds \[1, 2\], but the metadata can only say \[0, 1\]"):
        S4.index.pack(index)
