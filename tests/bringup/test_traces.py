"""Logs of Vortex: real ones, and made-up ones that are cut at every place."""

import gzip

import pytest
import recordings
from commands import wavemu

import emu
import golden

TFR = emu.instruction("vortex-tfr", inputs="f16")
ENQ = "90: tcu FEDP-enq: wid=0, i=0, j=1, m=0, n=0, a_row={0x0, 0x3c00}, b_col={0x0, 0x4000}, c_val=0x0 (#7)\n"
DEQ = "98: tcu FEDP-deq: wid=0, i=0, j=1, d_val=0x40000000 (#7)\n"
LATENCY = 5


@pytest.fixture
def check(tmp_path):
    def check(text, op=TFR, **options):
        (tmp_path / "run.log").write_bytes(text if isinstance(text, bytes) else "".join(text).encode())
        return golden.verify_trace(op, tmp_path / "run.log", **options)

    return check


def fields(dots, at, order=-1):
    a, b = (", ".join(map(hex, dots.arrays[x][at].view("<u4")[::order].tolist())) for x in "ab")
    return f"a_row={{{a}}}, b_col={{{b}}}, c_val={dots.arrays['c'][at]:#x}"


def pipelined(dots, results=None, core=0):
    """Every operation has the same tag, so only their order pairs them."""
    results, lines = dots.arrays["d"] if results is None else results, []
    for time in range(len(dots) + LATENCY):
        if time < len(dots):
            lines.append(f"{time:>6}: core{core}-tcu FEDP-enq: wid=0, j={time % 2}, {fields(dots, time)} (#0)\n")
        if (at := time - LATENCY) >= 0:
            lines.append(f"{time:>6}: core{core}-tcu FEDP-deq: wid=0, j={at % 2}, d_val={results[at]:#x} (#0)\n")
    return lines


def test_a_trace_carries_its_own_inputs(check):
    assert check(ENQ + DEQ).outputs == 1 and check(ENQ + DEQ).ok
    assert check(ENQ + DEQ.replace("0x40000000", "0x4000xxxx")).failures[0].place == "line 1"
    for inputs in ("f16", "tf32", "s4"):
        op = emu.instruction("vortex-tfr", inputs=inputs)
        case = golden.generate(op, 1)
        micro = emu.vortex.run_micro_ops(op, case.a_regs[0], case.b_regs[0], case.c_regs[0])[0]
        a, b = (f"{{{x[1]:#x}, {x[0]:#x}}}" for x in (micro.a, micro.b))
        assert check(f"FEDP-enq: a_row={a}, b_col={b}, c_val={micro.c[0]:#x}\nFEDP-deq: d_val={micro.d[0]:#x}", op).ok


def test_two_cores_of_another_back_end_are_named(check):
    lines = []
    for core in (0, 1):
        dots = golden.generate_dots(TFR, 100, seed=core)
        results = emu.instruction("vortex-simx", inputs="f16").dot(dots.a, dots.b, dots.c)
        lines.append(pipelined(dots, emu.to_bits(results), core))
    report = check(line for both in zip(*lines, strict=True) for line in both)
    assert "vortex-simx" in report.explanations[0].message


def test_a_cut_anywhere_never_makes_a_mismatch_and_only_a_lost_answer_fails(check):
    text = "".join(pipelined(golden.generate_dots(TFR, 24)))
    for start in range(0, len(text) // 3, 37):
        report = check(text[start:], explain=False)
        assert report.ok and report.outputs + report.skipped == text[start:].count("FEDP-deq"), start
        for kept in (text[: -start - 3], text[start : -start - 3]):
            report = check(kept, explain=False)
            assert (report.verdict, report.unexpected) == ("incomplete", 0) and report.unanswered, start
    assert check(ENQ).unanswered == 1 and "1 of the operations have no answer" in str(check(ENQ))


def test_a_unit_that_is_wrong_lags_or_answers_unasked_does_not_pass_for_a_cut_log(check):
    dots = golden.generate_dots(TFR, 24)
    d = dots.arrays["d"]
    assert check(pipelined(dots, [*d[:20], d[20] ^ 1, *d[21:]])[9:], explain=False).mismatches == 1
    assert not check(pipelined(dots, [0, 0, *d]), explain=False).ok
    report = check(ENQ + DEQ + DEQ.replace("#7", "#8"))
    assert (report.ok, report.unexpected) == (False, 1)


def test_simx_prints_one_line_with_the_lowest_word_first(check):
    op = emu.instruction("vortex2-simx", inputs="f16")
    dots = golden.generate_dots(op, 100)
    lines = [f"TRACE 7: FEDP: wid=3, {fields(dots, at, 1)}, d_val={d:#x}\r\n" for at, d in enumerate(dots.arrays["d"])]
    assert check(lines, op).outputs == 100 and check(lines, op).ok
    for cut in (5, 30):
        assert check([*lines, lines[1][:-cut]], op).unanswered == 1


def test_a_compressed_log_may_end_early_but_not_be_damaged(check):
    packed = gzip.compress("".join(pipelined(golden.generate_dots(TFR, 300))).encode())
    assert check(packed).outputs == 300
    cut = check(packed[: len(packed) // 2])
    assert cut.verdict == "incomplete" and "ends early" in cut.notes[0]
    with pytest.raises(emu.Error, match="is damaged"):
        check(packed[:-8] + bytes(8))


def test_a_change_of_format_is_named_and_each_part_can_be_checked(check):
    bf16 = emu.instruction("vortex-tfr", inputs="bf16")
    lines = [line for op in (TFR, bf16, TFR) for line in pipelined(golden.generate_dots(op, 15))]
    report = check(lines)
    assert not report.ok and "from f16 to bf16 at line 31 and to f16 at line 61" in report.explanations[0].message
    assert check(lines, bf16, lines=(31, 60)).ok and check(lines, lines=(61, None)).outputs == 15
    assert check(lines[:30], bf16).explanations[0].message == "the trace's inputs are f16, not bf16"


@pytest.mark.parametrize(
    ("name", "target", "status", "words"),
    [
        ("rtl_tfr_ok", "vortex-tfr", 0, "all 32 outputs"),
        ("rtl_tfr_killed_run", "vortex-tfr", 1, "20 of the operations have no answer"),
        ("rtl_tfr_tail", "vortex-tfr", 0, "Results that were not checked: 20"),
        ("rtl_tfr_f16_then_bf16", "vortex-tfr", 1, "changes format midway: from f16 to bf16"),
        ("simx23_sgemm_tcu", "vortex2-simx", 0, "all 40 outputs"),
        ("simx23_with_context", "vortex2-simx", 0, "all 4 outputs"),
    ],
)
def test_real_traces(name, target, status, words):
    ran = wavemu("verify", target, recordings.path(f"vortex/traces/{name}.log"), "-f", "f16")
    assert ran.status == status and words in " ".join(ran.out.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DEQ, "line 1: this result has no FEDP-enq line"),
        (ENQ[:70] + "\n" + DEQ, "line 1: it has no b_col"),
        (ENQ.replace("3c00", "3cxx") + DEQ, "an input has x or z digits"),
        (ENQ.replace("{0x0,", "{0x0, 0x0, 0x0,") + DEQ, "has 4 words in a_row"),
        ("hello\n", "has no FEDP-enq and FEDP-deq lines"),
    ],
)
def test_a_broken_trace_is_refused(text, message, check):
    with pytest.raises(emu.Error, match=message):
        check(text)
