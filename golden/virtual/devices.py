"""What a GPU says of itself when a program asks. The figures are from the vendors' data sheets."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from emu.errors import Error
from emu.internal import get_target, products_named

KIB, GIB = 1 << 10, 1 << 30
MOST_THREADS = 1024  # in a workgroup
REGISTERS = 65536  # of a multiprocessor


class Board(NamedTuple):
    name: str
    multiprocessors: int  # kernels cut their sums by this, so it bears on the bits
    memory_gib: int
    threads: int = 2048  # that a multiprocessor holds


# A target's first board stands for those that are not listed.
BOARDS = {
    "gfx908": [Board("AMD Instinct MI100", 120, 32)],
    "gfx90a": [
        Board("AMD Instinct MI250X", 110, 64),
        Board("AMD Instinct MI250", 104, 64),
        Board("AMD Instinct MI210", 104, 64),
    ],
    "gfx942": [
        Board("AMD Instinct MI300X", 304, 192),
        Board("AMD Instinct MI300A", 228, 128),
        Board("AMD Instinct MI325X", 304, 256),
    ],
    "gfx950": [Board("AMD Instinct MI355X", 256, 288), Board("AMD Instinct MI350X", 256, 288)],
    "gfx1100": [Board("AMD Radeon RX 7900 XTX", 48, 24)],  # HIP counts pairs of compute units on RDNA
    "gfx1201": [Board("AMD Radeon RX 9070 XT", 32, 16), Board("AMD Radeon AI PRO R9700", 32, 32)],
    "sm_70": [Board("Tesla V100-SXM2-32GB", 80, 32)],
    "sm_75": [Board("Tesla T4", 40, 16, 1024)],
    "sm_80": [Board("NVIDIA A100-SXM4-80GB", 108, 80), Board("NVIDIA A30", 56, 24)],
    "sm_86": [
        Board("NVIDIA GeForce RTX 3090", 82, 24, 1536),
        Board("NVIDIA A10", 72, 24, 1536),
        Board("NVIDIA A40", 84, 48, 1536),
    ],
    "sm_87": [Board("Orin", 16, 64, 1536)],
    "sm_89": [
        Board("NVIDIA GeForce RTX 4090", 128, 24, 1536),
        Board("NVIDIA L4", 58, 24, 1536),
        Board("NVIDIA L40", 142, 48, 1536),
        Board("NVIDIA L40S", 142, 48, 1536),
    ],
    "sm_90": [Board("NVIDIA H100 80GB HBM3", 132, 80), Board("NVIDIA H200", 132, 141)],
    "sm_100": [Board("NVIDIA B200", 148, 180)],
    "sm_103": [Board("NVIDIA B300", 148, 270)],
    "sm_110": [Board("NVIDIA Thor", 20, 128, 1536)],
    "sm_120": [Board("NVIDIA GeForce RTX 5090", 170, 32, 1536), Board("NVIDIA GeForce RTX 5080", 84, 16, 1536)],
    "sm_121": [Board("NVIDIA GB10", 48, 128, 1536)],
}


@dataclass(frozen=True, kw_only=True)
class VirtualDevice:
    target: str
    chip: str  # which the compiler is asked for: one target may have several
    board: Board
    lanes: int
    shared_memory: int

    @property
    def is_amd(self) -> bool:
        return self.chip.startswith("gfx")

    @property
    def capability(self) -> tuple[int, int]:
        """(9, 0) for sm_90, (9, 4) for gfx942 and (12, 0) for gfx1201."""
        digits = self.chip.removeprefix("gfx")[:-1] if self.is_amd else self.chip.removeprefix("sm_")
        return int(digits[:-1]), int(digits[-1])


def device_named(name: Any) -> VirtualDevice:
    target = get_target(name)
    if target.name not in BOARDS:
        raise Error(f"Triton has no back end for {target.name}, so name an AMD or NVIDIA GPU, such as MI300X or H100.")
    typed = re.sub(r"[^a-z0-9]", "", str(name).lower().split(":")[0])
    chip = typed if typed in target.products else products_named(name).get(target, target.name)
    boards = BOARDS[target.name]
    return VirtualDevice(
        target=target.name,
        chip=chip,
        board=next((each for each in boards if typed.endswith(each.name.split()[-1].lower())), boards[0]),
        lanes=target.wave_sizes[0],
        shared_memory=target.shared_memory,
    )
