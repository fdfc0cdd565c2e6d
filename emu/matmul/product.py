"""A whole product: checking its operands, and cutting blocks out of them."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emu.arithmetic.chain import require_device
from emu.errors import Error
from emu.formats import Format, format_of
from emu.integers import ceil_div
from emu.isa import Instruction
from emu.matmul.block import Block, total_format
from emu.matmul.block_scales import ADVICE, k_under_one_scale
from emu.matmul.epilogue import Epilogue
from emu.matmul.in_place import can_stand_in, is_on_gpu, product_on, require_out, stand_in, suits_tensors, write_out
from emu.matmul.order import ArrayOrder
from emu.matmul.schedule import Schedule
from emu.matmul.tiling import compute_in_blocks
from emu.operand import common_batch, index_bits
from emu.sparsity import scale_span
from emu.values import as_array, bits_of

MAX_OUTPUTS = 1 << 32


def gemm(
    op: Instruction,
    a: Any,
    b: Any,
    c: Any = None,
    *,
    schedule: Schedule | None = None,
    epilogue: Epilogue | None = None,
    device: str | None = None,
    out: Any = None,
    index: Any = None,
    a_scale: Any = None,
    b_scale: Any = None,
    executor: Executor | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Any:
    """What a kernel built from `op` gives for a [..., M, K] times b [..., K, N], plus c [..., M, N].

    A sparse A and block scales are given as to `op.mma`. Blocks of outputs run on `executor` if there is one, and
    `progress` is told (outputs done, outputs in all) after each.

    The result is a new NumPy array, or is written into `out`, an array or a PyTorch tensor, which is then returned.
    `device` is "cpu" or "cuda"; by default it is "cuda" only if `out` is there.
    """
    if device is None:
        device = "cuda" if is_on_gpu(out) else "cpu"
    operands = {"a": a, "b": b, "c": c}
    checked = partial(Gemm, op, schedule=schedule, epilogue=epilogue, index=index, a_scale=a_scale, b_scale=b_scale)
    gpu = next((x.device for x in (out, a, b) if is_on_gpu(x)), None)
    stays = device == "cuda" and gpu is not None and executor is None and progress is None
    stays = stays and not getattr(op, "sparse", False)  # checking a sparse A needs its values
    tensors = {name: x for name, x in operands.items() if stays and can_stand_in(x)}
    whole = checked(*(stand_in(x) if name in tensors else x for name, x in operands.items()))
    if stays and not suits_tensors(whole.blank):
        stays, whole = False, checked(a, b, c)
    if out is not None:
        require_out(out, whole.shape, whole.output)
    op.warn_if_assumed(op.evidence.arithmetic)
    if stays:
        d = product_on(gpu, whole.blank, whole.arrays, tensors).reshape(whole.shape)
    else:
        d = whole.compute(executor, progress, device)
    if out is None:
        return as_array(d)
    write_out(out, d)
    return out


class Gemm:
    """A checked product, any block of which can be computed alone."""

    def __init__(
        self,
        op: Instruction,
        a: Any,
        b: Any,
        c: Any = None,
        *,
        schedule: Schedule | None = None,
        epilogue: Epilogue | None = None,
        index: Any = None,
        a_scale: Any = None,
        b_scale: Any = None,
    ) -> None:
        schedule = Schedule() if schedule is None else schedule
        epilogue = Epilogue() if epilogue is None else epilogue
        for name, given, wanted in (
            ("op", op, Instruction),
            ("schedule", schedule, Schedule),
            ("epilogue", epilogue, Epilogue),
        ):
            if not isinstance(given, wanted):
                raise Error(f"{name} is a {type(given).__name__}, but must be an emu.{wanted.__name__}.")
        op.require_unmodified("a whole product")
        arrays = {"a": bits_of(a, op.a.format, "a"), "b": bits_of(b, op.b.format, "b")}
        self.m, self.n, self.k = _sizes(op, arrays["a"], arrays["b"], index is not None)
        working = epilogue.working_format(total_format(op.d.format))
        scaled_c_format = _scaled_c_format(c, epilogue, working)
        if c is not None:
            arrays["c"] = bits_of(c, scaled_c_format or op.c.format, "c")
            _require_shape("c", arrays["c"], self.m, self.n)
        spans = (1, 1)
        if op.present(a_scale=a_scale, b_scale=b_scale):
            arrays["a_scale"] = op.operands["a_scale"].element_bits(a_scale)
            arrays["b_scale"] = op.operands["b_scale"].element_bits(b_scale)
            spans = _scale_spans(op, arrays, self.m, self.n, self.k)
        if op.sparsity or index is not None:
            arrays |= _stored(op, arrays["a"], index)
        arrays |= epilogue.matrices(working, self.m, self.n)
        scale_length = k_under_one_scale(arrays, self.k, epilogue.block_shape, schedule.promote_every)
        self.schedule = schedule = _promoting_each_block(op, schedule, scale_length)
        runs = schedule.runs(op, self.k)
        _require_intact(op, schedule, spans)
        if scale_length and mixes_blocks(runs, scale_length):
            raise Error("k_order or split_unit mixes k from two scale blocks in one run. Make them fit promote_every.")
        if epilogue.bias_first and "bias" in arrays and not op.d.format.is_float:
            _require_whole_bias(op, epilogue)
        self.batch = common_batch({name: array.shape[:-2] for name, array in arrays.items()})
        self.shape = (*self.batch, self.m, self.n)
        if math.prod(self.shape) > MAX_OUTPUTS:
            raise Error(
                f"The result would have shape {self.shape}, past the limit of 2**32 outputs. Compute it in pieces."
            )
        self.output = epilogue.output_format(op.d.format)
        self.arrays = {name: np.broadcast_to(x, (self.batch or (1,)) + x.shape[-2:]) for name, x in arrays.items()}
        self.blank = Block(
            op=op,
            schedule=schedule,
            epilogue=replace(epilogue, scale_a=None, scale_b=None, bias=None),
            working=working,
            output=self.output,
            arrays={},
            runs=runs,
            scale_spans=spans,
            scale_length=scale_length,
            scaled_c_format=scaled_c_format,
        )

    def block(self, items: range, rows: Any = slice(None), columns: Any = slice(None)) -> Block:
        """Some items of the flattened batch, and of those some rows and columns, as slices or lists."""
        is_whole_batch = len(items) == math.prod(self.batch)
        where = np.unravel_index(items[0] if len(items) == 1 else items, self.batch or (1,))
        arrays = {}
        for name, array in self.arrays.items():
            # Cutting comes before picking the items, which copies.
            array = array[..., rows, :] if name in Block.FOLLOW_ROWS else array
            array = array[..., columns] if name in Block.FOLLOW_COLUMNS else array
            if is_whole_batch:
                arrays[name] = array.reshape(len(items), *array.shape[-2:])
            else:
                arrays[name] = array[where][None] if len(items) == 1 else array[where]
        return replace(self.blank, arrays=arrays)

    def compute(
        self, executor: Executor | None = None, progress: Callable[[int, int], None] | None = None, device: str = "cpu"
    ) -> np.ndarray:
        require_device(device, self.blank.op.arithmetic)
        d = np.empty((math.prod(self.batch), self.m, self.n), self.output.dtype)

        def block_at(items: slice, rows: slice, columns: slice) -> Block:
            return replace(self.block(range(len(d))[items], rows, columns), device=device)

        compute_in_blocks(d, self.k, block_at, ArrayOrder.compute, device=device, executor=executor, progress=progress)
        return d.reshape(self.shape)


def mixes_blocks(runs: list[list[np.ndarray]], length: int) -> bool:
    """Whether any run has k from two blocks of this length."""
    return any(ks.min() // length != ks.max() // length for part in runs for ks in part)


def _promoting_each_block(op: Instruction, schedule: Schedule, scale_length: int | None) -> Schedule:
    """Scales that vary along k apply at promotion, so they imply one."""
    if scale_length is None:
        return schedule
    every = schedule.promote_every
    if scale_length % (every or op.k):
        step = f"promote_every, which is {every}" if every else f"the instruction's {op.k}"
        raise Error(f"Each scale covers {scale_length} k, but that must be a multiple of {step}. {ADVICE}.")
    return replace(schedule, promote_every=every or scale_length)


def _scaled_c_format(c: Any, epilogue: Epilogue, working: Format) -> Format | None:
    if epilogue.beta is None or (c is None and epilogue.beta == 0):
        return None
    if c is None:
        raise Error(f"beta is {epilogue.beta}, but there is no C for it to scale. Pass c, or leave beta out.")
    dtype = as_array(c, "c").dtype
    format = format_of(dtype)
    if format is None or format.bits > working.bits or (format.is_float and not working.is_float):
        raise Error(f"c has dtype {dtype}, but beta * C is in {working}. Round it with emu.cast(c, {working.name!r}).")
    return format


def _require_whole_bias(op: Instruction, epilogue: Epilogue) -> None:
    if as_array(epilogue.bias, "bias").dtype.kind not in "iu":
        raise Error(f"bias_first puts the bias in the {op.d.format} accumulator, so it must have an integer dtype.")


def _sizes(op: Instruction, a: np.ndarray, b: np.ndarray, compressed: bool) -> tuple[int, int, int]:
    for name, array, axes in (("a", a, "M, K"), ("b", b, "K, N")):
        if array.ndim < 2:
            raise Error(
                f"{name} has shape {array.shape}, but must be a matrix [..., {axes}]. Give a vector an axis of 1."
            )
    m, (k, n) = a.shape[-2], b.shape[-2:]
    wanted = ceil_div(k, op.sparsity.group) * op.sparsity.kept if compressed and op.sparsity else k
    if a.shape[-1] != wanted:
        advice = " If b is stored as [N, K], pass its transpose." if a.shape[-1] == n else ""
        raise Error(
            f"a is {m}x{a.shape[-1]} and b is {k}x{n}, but with {k} rows in b, a needs {wanted} columns.{advice}"
        )
    return m, n, k


def _require_shape(name: str, array: np.ndarray, rows: int, columns: int) -> None:
    if array.shape[-2:] != (rows, columns):
        raise Error(f"{name} has shape {array.shape}, but must end in {(rows, columns)} to fit a and b.")


def _scale_spans(op: Instruction, arrays: dict[str, np.ndarray], m: int, n: int, k: int) -> tuple[int, int]:
    assert op.scale_block
    a_scale, b_scale = arrays["a_scale"], arrays["b_scale"]
    # Any count along k is left to `scale_span`. The usual one is only for the message, if the other axis is wrong.
    usual = ceil_div(k, op.scale_block)
    a_fits = a_scale.ndim > 1 and a_scale.shape[-2] == m
    b_fits = b_scale.ndim > 1 and b_scale.shape[-1] == n
    _require_shape("a_scale", a_scale, m, a_scale.shape[-1] if a_fits else usual)
    _require_shape("b_scale", b_scale, b_scale.shape[-2] if b_fits else usual, n)
    least = min(op.k, op.scale_block)
    return (
        scale_span("a_scale", a_scale.shape[-1], k, op.scale_block, least),
        scale_span("b_scale", b_scale.shape[-2], k, op.scale_block, least),
    )


def _stored(op: Instruction, a: np.ndarray, index: Any) -> dict[str, np.ndarray]:
    if not op.sparsity:
        raise Error(f"{op.name} is dense, so it takes no index. Look up an instruction with sparse=True.")
    if index is None:
        padded = np.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, -a.shape[-1] % op.sparsity.group)])
        return dict(zip(("a", "index"), op.sparsity.compress(padded, op.a.format), strict=True))
    places = index_bits(index, op.sparsity.group)
    _require_shape("index", places, *a.shape[-2:])
    op.sparsity.require_legal(places)
    return {"index": places}


def _require_intact(op: Instruction, schedule: Schedule, spans: tuple[int, int]) -> None:
    """A reordering may not part what the hardware takes as one: a sparse group, or the k under one scale."""
    if not schedule.k_order or not (op.sparsity or op.scale_block):
        return
    ks = Schedule(k_order=schedule.k_order).runs(op, math.lcm(len(schedule.k_order), op.k, *spans))[0][0]
    if op.sparsity:
        groups = ks.reshape(-1, op.sparsity.group)
        if (groups != groups[:, :1] // op.sparsity.group * op.sparsity.group + np.arange(op.sparsity.group)).any():
            raise Error(f"k_order must move whole groups of {op.sparsity.group} k, since {op.name} is sparse.")
    if not op.scale_block:
        return
    for span in spans:
        blocks = ks.reshape(-1, min(op.k, op.scale_block)) // span
        if (blocks != blocks[:, :1]).any():
            raise Error(f"k_order mixes k that have different block scales, but {op.name} takes one for each {span}.")
