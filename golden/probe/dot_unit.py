"""A GPU's instruction as a function like `op.dot`. Each dot product takes one output on a tile's diagonal."""

from collections.abc import Callable

import numpy as np

import emu
from emu import Instruction
from emu.integers import ceil_div
from golden.probe.findings import Words


def as_dot_unit(op: Instruction, execute: Callable[[Words], np.ndarray]) -> Callable[..., np.ndarray]:
    """`execute` takes the registers of some tiles, and gives D's."""
    diagonal = np.arange(min(op.m, op.n))

    def dot(a: np.ndarray, b: np.ndarray, c: np.ndarray, **scales: np.ndarray) -> np.ndarray:
        count = len(c)
        tiles = ceil_div(count, op.blocks * len(diagonal))
        items, places = np.divmod(np.arange(count), len(diagonal))
        bits = {x: np.zeros((tiles * op.blocks, *y.shape[-2:]), y.format.bits_dtype) for x, y in op.operands.items()}
        b_rows = np.arange(op.k)
        if op.sparsity:
            bits["index"][...] = np.tile(op.sparsity.choices[0], op.k // op.sparsity.group)
            b_rows = op.sparsity.columns(bits["index"][0, 0])
        bits["a"][items, places] = emu.to_bits(a)
        bits["b"][items[:, None], b_rows, places[:, None]] = emu.to_bits(b)
        bits["c"][items, places, places] = emu.to_bits(c)
        if scales:
            bits["a_scale"][items, places] = emu.to_bits(scales["a_scale"])
            bits["b_scale"][items, :, places] = emu.to_bits(scales["b_scale"])
        inputs = {name: operand for name, operand in op.operands.items() if name != "d"}
        words = {name: operand.pack_bits(bits[name].reshape(tiles, -1)) for name, operand in inputs.items()}
        d = op.d.unpack(execute({x: words[x].reshape(tiles, *operand.packed_shape) for x, operand in inputs.items()}))
        return np.asarray(d.reshape(-1, op.m, op.n)[items, places, places])

    return dot
