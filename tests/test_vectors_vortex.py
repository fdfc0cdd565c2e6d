import numpy as np
import pytest
from paths import assert_same_bits, plain
from recordings import cases, path

import emu

DOT_FILES = {name: f"vortex-{name}" for name in ("simx", "tfr", "bhf", "fpnew", "dsp", "dpi")} | {
    "simx_v2": "vortex2-simx",
    "dpi_v2": "vortex2-dpi",
}


def values(bits, operand):
    return emu.from_bits(bits << 13 if operand.right_aligned else bits, operand.format)


@pytest.mark.parametrize(("file", "target"), DOT_FILES.items())
def test_dots(file, target):
    found, meta = cases(path(f"vortex/dot_{file}.npz"))
    for case, arrays in found.items():
        for lanes in meta["cases"][case]["lanes"]:
            op = emu.instruction(target, f"wmma_{case.rpartition('_')[0]}", lanes=lanes)
            given = {name: values(bits, op.operands[name]) for name, bits in arrays.items()}
            expected = given.pop("d")
            assert op.arithmetic.depth == given["a"].shape[1]
            assert_same_bits(op.dot(**given), expected, case)
        assert_same_bits(plain(op).dot(**{name: x[::3] for name, x in given.items()}), expected[::3], case)


@pytest.mark.parametrize("back_end", ["simx", "tfr"])
def test_tiles(back_end):
    for case, arrays in cases(path(f"vortex/tile_{back_end}.npz"))[0].items():
        lanes, _, name = case.partition("_")
        op = emu.instruction(f"vortex-{back_end}", f"wmma_{name}", lanes=int(lanes[2:]))
        expected = arrays.pop("d_regs")
        arrays["index"] = arrays.pop("sparse_meta", None)
        assert_same_bits(op.execute(**arrays), expected, case)
        if op.lanes == 4:
            assert_same_bits(plain(op).execute(**arrays), expected, case)
        final = {step.micro_op.c_register: step.d for step in emu.vortex.run_micro_ops(op, **arrays)}
        assert_same_bits(np.stack([final[at] for at in emu.vortex.register_binding(op)["c"]], axis=-1), expected, case)


def test_lane_maps():
    for case, tables in cases(path("vortex/layouts.npz"))[0].items():
        lanes, bits, *sparse = case.split("_")
        inputs = {"b32": "tf32", "b16": "f16", "b8": "e4m3", "b4": "s4"}[bits]
        op = emu.instruction("vortex-simx", inputs=inputs, lanes=int(lanes[2:]), sparse=bool(sparse))
        for name, table in tables.items():
            assert np.array_equal(op.operands[name.lower()].layout.table[..., 1:], table), (case, name)


def test_micro_op_sequences():
    for case, arrays in cases(path("vortex/uops.npz"))[0].items():
        lanes, *sparse = case.split("_")
        op = emu.instruction("vortex-tfr", inputs="f16", lanes=int(lanes[2:]), sparse=bool(sparse))
        assert [list(micro) for micro in emu.vortex.micro_ops(op)] == arrays["uops"].tolist(), case
        assert emu.vortex.register_binding(op) == {side: tuple(arrays[f"{side}_freg"].tolist()) for side in "abc"}


def test_hmma844_as_written():
    found, _ = cases(path("vortex/layouts_hmma844.npz"))
    op, words = emu.instruction("vortex-hmma844", inputs="f16"), found.pop("hmma844")
    assert emu.vortex.instruction_words(op) == words["words_c"].tolist()
    assert emu.vortex.instruction_words(op, use_d=True) == words["words_d"].tolist()
    for case, tables in found.items():
        lanes, format, declared, stored = case.split("_")
        lanes, declared, stored, ldm = int(lanes[5:]), f"{declared[4:]}_major", f"{stored[3:]}_major", 32
        shape = (*[8 if lanes == 8 else 16] * 2, 16 if format == "fp16" else 8)
        for name, table in tables.items():
            major, minor = np.moveaxis(table if stored == "row_major" else table[..., ::-1], 2, 0)
            form = ("f32", stored) if name == "C" else (format, declared)
            frag = emu.fragment("vortex-hmma844", f"matrix_{name.lower()}", *shape, *form, lanes=lanes)
            memory = emu.from_bits(np.arange(ldm * ldm), frag.format)
            if name == "C":
                frag.x = emu.from_bits(np.arange(frag.x.size).reshape(frag.x.shape) + 5000, "f32")
                emu.store_matrix_sync(memory, frag, ldm, layout=stored)
            else:
                emu.load_matrix_sync(frag, memory, ldm * frag.format.bits // 32, layout=stored)
            assert_same_bits(frag.x, memory[major * ldm + minor], f"{case} {name}")
