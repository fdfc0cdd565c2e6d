import dataclasses
from pathlib import Path

import numpy as np
import pytest
from paths import assert_same_bits, gaussian

import emu
import golden
from golden.cli.product_options import EpilogueOptions, ScheduleOptions

M, N, K = 6, 5, 64
OP = emu.instruction("sm_90", inputs="f16")


@pytest.fixture
def product():
    rng = np.random.default_rng(0)
    a, b = gaussian(rng, "f16", (M, K)), gaussian(rng, "f16", (K, N))
    d = emu.gemm(OP, a, b)
    for name, array in zip("abd", (a, b, d), strict=True):
        np.save(name, array)
    return a, b, d


def test_demo(wavemu):
    found = wavemu("demo --json")
    assert found.status == 0
    assert found.json["attention"]["mismatches"] == 0
    assert found.json["attention"]["broken"]["faults"][0]["kind"] == "race"
    assert [kernel["mismatches"] for kernel in found.json["kernels"]] == [0] * 10
    assert sum(kernel["numpy_mismatches"] for kernel in found.json["kernels"]) > 8000
    assert "missing-k" in [cause["kind"] for cause in found.json["broken"]["causes"]]


def test_exit_statuses(wavemu, product):
    assert wavemu("gemm H100 a.npy b.npy -o out.npy --json").json["shape"] == [M, N]
    assert_same_bits(np.load("out.npy"), product[2])
    right = wavemu("check H100 a.npy b.npy out.npy --json")
    assert (right.status, right.json["verdict"]) == (0, "exact")
    np.save("out.npy", np.zeros((M, N), np.float32))
    wrong = wavemu("check H100 a.npy b.npy out.npy")
    assert wrong.status == 1 and wrong.out.startswith("mismatch")
    assert wavemu("check H100 a.npy b.npy none.npy") == (
        2,
        "",
        "error: none.npy cannot be read: No such file or directory.\n",
    )


def test_every_field_of_a_schedule_and_an_epilogue_has_its_flag():
    for options, fields in ((ScheduleOptions, emu.Schedule), (EpilogueOptions, emu.Epilogue)):
        flags = {each.name: each.type.__metadata__[0].default for each in dataclasses.fields(options)}
        expected = {each.name: "--" + each.name.replace("_", "-") for each in dataclasses.fields(fields)}
        assert flags == expected | ({"output": "--output-format"} if fields is emu.Epilogue else {})


def test_schedule_and_epilogue_flags(wavemu, product):
    a, b, d = product
    np.save("rows.npy", rows := np.linspace(1, 2, M, dtype=np.float32))
    Path("bias.txt").write_text("1\n2\n3\n4\n5\n")
    flags = (
        "--c d.npy --k-order 0-7,16-23,8-15,24-31 --split-k 2 --c-last --scale-a rows.npy --scale-b 0.1 --bias bias.txt"
    )
    assert wavemu(f"gemm sm_90 a.npy b.npy -o out.npz {flags} --fused --threads 1").status == 0
    schedule = emu.Schedule(k_order=np.r_[0:8, 16:24, 8:16, 24:32], split_k=2, c_last=True)
    epilogue = emu.Epilogue(scale_a=rows, scale_b=0.1, bias=np.arange(1, 6), fused=True)
    assert_same_bits(golden.read("out.npz"), emu.gemm(OP, a, b, d, schedule=schedule, epilogue=epilogue))


@pytest.mark.parametrize("fault", ["a.npy a.npy", "a.npy b.npy --promote-every 5", "a.npy b.npy --device tpu", "disk"])
def test_a_failed_gemm_leaves_the_output_as_it_was(wavemu, product, fault, monkeypatch):
    def fill_the_disk(file, array):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(np, "save", fill_the_disk if fault == "disk" else np.save)
    assert wavemu(f"gemm H100 {fault.replace('disk', 'a.npy b.npy')} -o d.npy").status == 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gemm H100 a.npy b.npy -o a.npy", "a.npy is one of the inputs"),
        ("gemm H100 a.npy b.npy -o d.xlsx", "the suffix says how to write a file"),
        ("gemm H100 a.npy a.npy -o x.npy", "If B is stored as N x K, say a.npy:transposed"),
        ("gemm H100 d.npy d.npy:transposed -o x.npy -f f16", "d.npy holds f32, but must hold f16 or its bits"),
        ("gemm H100 a.npy b.npy -o x.npy --shape 6x5", "must give M, N and K"),
        ("gemm H100 a.npy b.npy -o x.npy --shape 6x5x32", "a.npy holds 6x64, but 6x32 is expected"),
        ("gemm H100 a.npy:oder=col b.npy -o x.npy", "Did you mean 'order'"),
        ("gemm H100 a.npy b.npy -o x.npy --scale-a 0,5", "must be one number, with a decimal point, or a file"),
        ("gemm H100 a.npy b.npy -o x.npy --k-order one", "--k-order has 'one'"),
        ("gemm H100 a.npy b.npy -o x.npy --index a.npy", "A must be M x K/2, as --index is given"),
        ("gemm H100 a.npy b.npy -o x.npy --a-scale a.npy", "scales"),
        ("check H100 a.npy b.npy a.npy", "a.npy holds 6x64, but 6x5 is expected"),
        ("check H100 a.npy b.npy d.npy --output-format bf16", "of its values are not bf16"),
        ("check H100 a.npy b.npy d.npy --registers --split-k 2", "takes no schedule"),
        ("explain H100 a.npy b.npy --at 6,0", "The row is 6, but must be a whole number from 0 to 5"),
        ("explain H100 a.npy b.npy --at top", "--at is 'top'"),
    ],
)
def test_refusals(wavemu, product, line, message):
    refused = wavemu(line)
    assert (refused.status, refused.out) == (2, "") and message in refused.err


def test_ocp_fp8_is_refused_by_an_fnuz_instruction(wavemu):
    golden.write("a.npz", emu.cast(np.ones((4, 4)), "e4m3"))
    for flags in ("", "-f fp8", "-i v_mfma_f32_16x16x32_fp8_fp8"):
        refused = wavemu(f"gemm gfx942 a.npz a.npz -o d.npy {flags}")
        assert refused.status == 2 and "e4m3fnuz" in refused.err


def test_files_with_no_shape_or_format(wavemu, product):
    a, b, d = product
    golden.write("a.hex", a)
    np.pad(b.T, ((0, 0), (0, 3))).tofile("b.bin")
    np.savetxt("d.txt", d.ravel(), "%.9g")
    files = f"H100 a.hex b.bin:order=col,ld={K + 3} d.txt"
    assert "a.hex does not say its number format" in wavemu(f"check {files}").err
    assert "Give --shape" in wavemu(f"check {files} -f half").err
    assert wavemu(f"check {files} -f half --shape {M}x{N}x{K}").out.startswith("exact")
    inferred = wavemu("check H100 a.hex b.npy d.txt -f f16")
    assert inferred.out.startswith("exact") and "it is read as 6x64" in inferred.err
    golden.write("b.bin", b.T)
    assert wavemu("check H100 a.npy b.bin:transposed d.txt -f f16").out.startswith("exact")


def test_one_archive_with_a_batch_and_a_transposed_weight(wavemu, product):
    a, b, d = product
    np.savez("run.npz", A=np.stack([a, a[::-1]]), weight=b.T, out=np.stack([d, d[::-1]]))
    assert wavemu("check H100 run.npz run.npz:weight,transposed run.npz").out.startswith("exact")


def test_short_text_is_compared_at_its_precision(wavemu, product):
    np.savetxt("d.csv", product[2], "%g", ",")
    assert wavemu("check H100 a.npy b.npy d.csv --json").json["verdict"] == "consistent"
    np.savetxt("d.csv", product[2] * 1.0001, "%g", ",")
    assert wavemu("check H100 a.npy b.npy d.csv").status == 1


def test_an_x_digit_fails_even_where_zero_would_pass(wavemu):
    np.save("a.npy", np.ones((1, 1), np.float16))
    Path("d.hex").write_text("3f80xxxx\n")
    assert wavemu("check H100 a.npy a.npy d.hex").status == 1
    assert "must be known in every bit" in wavemu("gemm H100 a.npy a.npy --c d.hex -o d.npy --round").err


def test_operands_are_rounded_only_when_asked(wavemu, product):
    a, b, _ = product
    np.savetxt("a.csv", a, "%.2f", ",")
    np.save("b.npy", b.astype(np.float64) * 1.0001)
    assert "several f16 values print as" in wavemu("gemm H100 a.csv b.npy -f f16 -o d.npy").err
    assert "rounding to f16 changed 320 of 320" in wavemu("gemm H100 a.csv b.npy -f f16 -o d.npy --round").err
    assert_same_bits(np.load("d.npy"), emu.gemm(OP, emu.cast(np.loadtxt("a.csv", delimiter=","), "f16"), b))


def test_the_output_format_comes_from_a_narrower_result(wavemu, product):
    narrow = emu.cast(product[2], "bf16")
    golden.write("d.safetensors", narrow)
    found = wavemu("check H100 a.npy b.npy d.safetensors")
    assert found.out.startswith("exact") and "as with --output-format bf16" in found.err
    np.save("d.npy", narrow)
    assert "Give their format with --output-format" in wavemu("check H100 a.npy b.npy d.npy").err
    np.save("wide.npy", narrow.astype(np.float32))
    for result in ("d.npy --output-format bf16", "d.npy:format=bf16", "wide.npy --output-format bf16"):
        assert wavemu(f"check H100 a.npy b.npy {result}").out.startswith("exact")


def test_the_flags_of_a_reordered_report_reproduce_it(wavemu):
    rng = np.random.default_rng(0)
    a, b = (
        emu.from_bits(rng.integers(0, 0x7F, shape) | rng.integers(0, 2, shape) << 7, "e4m3")
        for shape in ((M, K), (K, N))
    )
    np.savez("run.npz", a=emu.to_bits(a), b=emu.to_bits(b), d=emu.gemm(OP, emu.cast(a, "f16"), emu.cast(b, "f16")))
    line = "check H100 run.npz run.npz run.npz -f e4m3 --json"
    found = wavemu(line).json
    assert found["verdict"] == "reordered"
    assert wavemu(f"{line} {found['reproduce']['flags']}").json["verdict"] == "exact"


def test_block_scales_and_a_compressed_sparse_a(wavemu):
    rng = np.random.default_rng(0)
    op = emu.instruction("vortex-tfr", inputs="e4m3", scales="e8m0", sparse=True)
    shapes = {"a": (M, K // 2), "b": (K, N), "a_scale": (M, K // 32), "b_scale": (K // 32, N)}
    arrays = {name: gaussian(rng, op.operands[name].format, shape) for name, shape in shapes.items()}
    arrays["index"] = np.tile(np.array([1, 3], np.uint8), (M, K // 4))
    for name, array in arrays.items():
        golden.write(f"{name}.npz", array)
    golden.write("index.csv", arrays["index"])
    flags = "--index index.csv --a-scale a_scale.npz --b-scale b_scale.npz"
    assert wavemu(f"gemm vortex-tfr a.npz b.npz {flags} -o d.npy").status == 0
    assert_same_bits(np.load("d.npy"), emu.gemm(op, **arrays))


def test_register_dumps(wavemu):
    rng = np.random.default_rng(0)
    op = emu.instruction("gfx942", inputs="f16")
    a, b, c = (x.pack(gaussian(rng, x.format, x.shape)) for x in (op.a, op.b, op.c))
    d = op.execute(a, b, c)
    lines = [f"v{at}  {{{', '.join(map(hex, lanes))}}}\n" for at, lanes in enumerate(np.hstack([a, b, c, d]).T)]
    Path("gdb.txt").write_text("".join(lines))
    line = "check gfx942 -f f16 --registers gdb.txt:v0-v1 gdb.txt:v[2:3] --c gdb.txt:v4-v7"
    assert wavemu(f"{line} gdb.txt:v8-v11").out.startswith("exact")
    d[5, 2] ^= 1
    golden.write("d.hex", d)
    found = wavemu(f"{line} d.hex --json")
    assert (found.status, found.json["mismatches"]) == (1, 1)
