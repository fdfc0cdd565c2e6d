"""Whole products. See docs/checking/gemm.md."""

from emu.matmul.epilogue import Epilogue
from emu.matmul.product import gemm
from emu.matmul.schedule import Schedule

__all__ = ["Epilogue", "Schedule", "gemm"]
