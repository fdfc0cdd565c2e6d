"""What a GPU's matrix unit computes, bit for bit."""

import importlib
from typing import TYPE_CHECKING, Any

from emu import arithmetic, vortex
from emu.catalog import fragment, instruction, instructions, targets
from emu.errors import AssumedWarning, Error
from emu.evidence import Evidence
from emu.formats import Format, get_format
from emu.fragments import Fragment, fill_fragment, load_matrix_sync, mma_sync, store_matrix_sync
from emu.isa import Instruction
from emu.layout import Layout
from emu.matmul import Epilogue, Schedule, gemm
from emu.matmul.defect_search import defects
from emu.matmul.in_place import gemm_into
from emu.operand import Operand
from emu.sparsity import untile_scales
from emu.threads import get_threads, set_threads
from emu.values import cast, from_bits, to_bits, to_torch

if TYPE_CHECKING:
    from emu import machine, workgroup

__version__ = "0.1.0"
__all__ = [
    "AssumedWarning",
    "Epilogue",
    "Error",
    "Evidence",
    "Format",
    "Fragment",
    "Instruction",
    "Layout",
    "Operand",
    "Schedule",
    "arithmetic",
    "cast",
    "defects",
    "fill_fragment",
    "fragment",
    "from_bits",
    "gemm",
    "gemm_into",
    "get_format",
    "get_threads",
    "instruction",
    "instructions",
    "load_matrix_sync",
    "machine",
    "mma_sync",
    "set_threads",
    "store_matrix_sync",
    "targets",
    "to_bits",
    "to_torch",
    "untile_scales",
    "vortex",
    "workgroup",
]


def __getattr__(name: str) -> Any:
    if name not in ("machine", "workgroup"):  # large, and many programs never use them
        raise AttributeError(f"module 'emu' has no attribute {name!r}")
    return importlib.import_module(f"emu.{name}")
