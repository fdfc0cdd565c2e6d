"""Count the bank conflicts of shared memory with Nsight Compute, and compare wavemu's counts. See docs/running/ptx.md.

python benchmarks/ptx_on_gpu/bank_counts.py record banks.json [KERNELS.npz ...]     # needs the GPU, ptxas and ncu
python benchmarks/ptx_on_gpu/bank_counts.py check banks.json [KERNELS.npz ...]      # anywhere
"""

import csv
import json
import random
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import cuda_driver
import numpy as np
from pieces import HEADER

from emu import machine

sys.path.append(str(Path(__file__).parents[2] / "tests"))
import kernel_cases

SHARED_BYTES, LANES = 8192, 32
DATA = {1: ("u8", "%a"), 2: ("u16", "%a"), 4: ("b32", "%a"), 8: ("v2.b32", "{%a, %b}")}
DATA[16] = "v4.b32", "{%a, %b, %c, %d}"
# How each access is written, and its bytes for a lane.
ACCESSES = {
    **{f"ld{size}": (f"ld.volatile.shared.{type} {data}, [%at]", size) for size, (type, data) in DATA.items()},
    **{f"st{size}": (f"st.volatile.shared.{type} [%at], {data}", size) for size, (type, data) in DATA.items()},
    "ldmatrix1": ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%a}, [%at]", 16),
    "ldmatrix2": ("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%a, %b}, [%at]", 16),
    "ldmatrix4": ("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%a, %b, %c, %d}, [%at]", 16),
    "stmatrix2": ("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%at], {%a, %b}", 16),
    "stmatrix4": ("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%at], {%a, %b, %c, %d}", 16),
    "copy4": ("cp.async.ca.shared.global [%at], [%from4], 4", 4),
    "copy8": ("cp.async.ca.shared.global [%at], [%from8], 8", 8),
    "copy16": ("cp.async.ca.shared.global [%at], [%from16], 16", 16),
    "bypass16": ("cp.async.cg.shared.global [%at], [%from16], 16", 16),
    "add4": ("atom.shared.add.u32 %a, [%at], %a", 4),
    "max4": ("red.shared.max.u32 [%at], %a", 4),
    "exch8": ("atom.shared.exch.b64 %wide, [%at], %wide", 8),
    "cas4": ("atom.shared.cas.b32 %a, [%at], %a, %b", 4),
    "cas8": ("atom.shared.cas.b64 %wide, [%at], %wide, %from4", 8),
}
CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"
KERNELS_EACH, PATTERNS = 4, 25  # for each access, and in each kernel


def pattern(access: str, seed: int) -> list[int]:
    """An offset for each lane, or -1 if it is idle."""
    dice, size = random.Random(f"{access} {seed}"), ACCESSES[access][1]
    choose, places = dice.choice, SHARED_BYTES // size
    style = seed % 4
    if style == 0:  # a stride
        stride, start = choose((0, 1, 1, 2, 3, 4, 8, 16, 17, 32)), choose((0, 0, 1, 5))
        elements = [start + lane * stride for lane in range(LANES)]
    elif style == 1:  # a stride for each bit of the lane's number
        strides = [choose((0, 0, 1 << bit, 1 << bit, 1 << dice.randrange(7))) for bit in range(5)]
        elements = [sum(stride for bit, stride in enumerate(strides) if lane >> bit & 1) for lane in range(LANES)]
    else:
        limit = choose((2, 4, 128 // size, 256 // size, places))
        elements = [dice.randrange(limit) for _ in range(LANES)]
    if style == 3:  # lanes that share, but perhaps not everywhere
        masks = [choose((30, 29, 28, 27, 23, 15))] * 2 + [choose((30, 29, 31))]
        split = choose((4, 8, 16, 32, 32))
        elements = [elements[lane & masks[2 * (lane >= split)]] for lane in range(LANES)]
    sparse = dice.getrandbits(LANES) & dice.getrandbits(LANES)
    masks = (0xFFFF, 0xFF, 0xFF00FF, 0xFFFF0000, 0x55555555, 0x11111111, 0x0F0F0F0F, 1, sparse | 1, ~sparse)
    mask = choose(masks) if "matrix" not in access and dice.random() < 0.35 else -1
    return [element % places * size if mask >> lane & 1 else -1 for lane, element in enumerate(elements)]


def kernel(access: str, count: int) -> str:
    """One warp makes an access for each row of a table of offsets."""
    guard = "" if "matrix" in access else "@%active "
    step = f"""setp.ge.s32 %active, %at, 0; add.u32 %at, %at, %start;
{guard}{ACCESSES[access][0]};
{"cp.async.wait_all;" if "cp.async" in ACCESSES[access][0] else ""} bar.warp.sync -1;
add.u32 %sum, %sum, %a; xor.b32 %sum, %sum, %b; add.u32 %sum, %sum, %c; xor.b32 %sum, %sum, %d;
"""
    steps = "".join(f"ld.volatile.global.s32 %at, [%from4+{4 * LANES * row}]; {step}" for row in range(count))
    return f"""{HEADER}.visible .entry {access}(.param .u64 table, .param .u64 sums) {{
.shared .align 1024 .b8 tile[{SHARED_BYTES}];
.reg .b32 %lane, %start, %at, %a, %b, %c, %d, %sum;
.reg .b64 %table, %from4, %from8, %from16, %wide; .reg .pred %active;
mov.u32 %lane, %tid.x; mov.u32 %start, tile; ld.param.u64 %table, [table]; mad.wide.u32 %from4, %lane, 4, %table;
mad.wide.u32 %from8, %lane, 8, %table; mad.wide.u32 %from16, %lane, 16, %table; mov.b64 %wide, %from8;
mov.b32 %a, %lane; mov.b32 %b, 1; mov.b32 %c, 2; mov.b32 %d, 3; mov.b32 %sum, 0;
{steps}mov.b64 {{%a, %b}}, %wide; add.u32 %sum, %sum, %a; add.u32 %sum, %sum, %b;
ld.param.u64 %table, [sums]; mad.wide.u32 %table, %lane, 4, %table; st.global.b32 [%table], %sum;
ret;
}}
"""


class Launch(NamedTuple):
    text: str
    entry: str
    grid: list[int]
    block: list[int]
    arguments: list[Any]
    shared: int = 0


def of_patterns(name: str) -> Launch:
    access, number = name.split()
    patterns = [pattern(access, int(number) * PATTERNS + at) for at in range(PATTERNS)]
    return Launch(kernel(access, PATTERNS), access, [1], [LANES], [np.array(patterns, np.int32), np.zeros(LANES, "u4")])


def launches(files: list[str]) -> dict[str, Launch]:
    """The patterns, and those recorded kernels that use shared memory and have only plain arguments."""
    names = [f"{access} {number}" for access in ACCESSES for number in range(KERNELS_EACH)]
    found = {name: of_patterns(name) for name in names}
    for case in (kernel_cases.kernel_case(file, name) for file in files for name in kernel_cases.names(file)):
        entry = case.entry
        is_plain = all(each["kind"] in ("pointer", "scalar", "null") for each in entry["params"])
        if is_plain and "fault" not in entry and re.search(r"st\.shared", case.text) and "cluster" not in case.text:
            arguments = [bytes(8) if each is None else each for each in map(case.argument, entry["params"])]
            found[case.name] = Launch(
                case.text, entry["entry"], entry["grid"], entry["block"], arguments, entry["shared"]
            )
    return found


def conflicts(launch: Launch) -> int:
    program = machine.load(launch.text, "sm_90", launch.entry)
    run = program.launch(launch.grid, launch.block, launch.arguments, launch.shared, check=False, bank_conflicts=True)
    return sum(each.conflicts for each in run.bank_conflicts)


def launch_all(*files: str) -> None:
    """What runs under the profiler."""
    for each in launches(list(files)).values():
        cuda_driver.run(cuda_driver.assembled(each.text), *each[1:])


def record(path: str, *files: str) -> None:
    options = ["--csv", "--clock-control", "none", "--cache-control", "none", "--metrics", CONFLICTS]
    command = ["ncu", *options, sys.executable, __file__, "launch", *files]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    counts = [int(row[-1].replace(",", "")) for row in csv.reader(lines) if CONFLICTS in row]
    Path(path).write_text(json.dumps(dict(zip(launches(list(files)), counts, strict=True))))


def check(path: str, *files: str) -> None:
    counts, wrong = json.loads(Path(path).read_text()), 0
    for name, launch in launches(list(files)).items():
        if (found := conflicts(launch)) != counts[name]:
            print(f"{name}: {found} conflicts, but the GPU counted {counts[name]}")
            wrong += 1
    print(f"{len(counts) - wrong} of {len(counts)} kernels have the GPU's count.")
    sys.exit(wrong > 0)


if __name__ == "__main__":
    {"record": record, "check": check, "launch": launch_all}[sys.argv[1]](*sys.argv[2:])
