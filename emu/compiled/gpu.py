"""The vector vocabulary in a CUDA thread, and its compilation through numba-cuda."""

import importlib.util
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from emu.compiled import compiler
from emu.compiled.vector import Emitter, Kind, Vector, size_of
from emu.errors import Error
from emu.integers import ceil_div

THREADS = 128  # in a block
REGISTERS = 168  # at most, in a thread, so that three blocks fit a multiprocessor
_INDEX = ir.IntType(32)
_kernels: dict[str, Any] = {}
_GLOBAL = 1  # NVVM's address space
_CONSTRAINTS = {"f32": "f", "f64": "d", "i32": "r"}
_ROUNDINGS = {"floor": "rmi", "ceil": "rpi", "trunc": "rzi", "rint": "rni"}


@cache
def runtime() -> Any:
    """`numba.cuda`, or a refusal that says what is missing."""
    if importlib.util.find_spec("numba_cuda") is None:
        raise Error(
            "device='cuda' needs numba-cuda, which is not installed. Install wavemu's `cuda` extra, or use 'cpu'."
        )
    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 looks this up, and NumPy 2.5 no longer has it
    cuda = importlib.import_module("numba.cuda")
    if not importlib.import_module("numba.cuda.cudadrv.nvvm").is_available():
        raise Error(
            "device='cuda' needs NVVM, CUDA's compiler library, and none was found. "
            "Install wavemu's `cuda` extra, which brings it, or use 'cpu'."
        )
    if not cuda.is_available():
        raise Error("device='cuda' needs an NVIDIA GPU and its driver, and none was found. Use device='cpu'.")
    return cuda


class ThreadEmitter(Emitter):
    """The lanes of a Vector are the outputs of one thread. NVVM splits vector arithmetic, but not calls."""

    def each_lane(self, ptx: str, *operands: Vector) -> Vector:
        """PTX that writes $0 from $1, $2, ..., all of one kind."""
        kind, builder = operands[0].kind, self.builder
        scalar = Emitter(builder, 1).type(kind)
        constraints = "=" + ",".join([_CONSTRAINTS[kind]] * (len(operands) + 1))
        code = ir.InlineAsm(ir.FunctionType(scalar, [scalar] * len(operands)), ptx, constraints)
        lanes = zip(*map(self.split, operands), strict=True)
        return self.join([builder.call(code, lane, attrs=("readnone", "nounwind")) for lane in lanes], kind)

    def opaque(self, number: Vector) -> Vector:
        """The same one-lane i64, read anew here."""
        shape = ir.FunctionType(number.value.type, [number.value.type])
        return Vector(number.emitter, self.builder.asm(shape, "mov.b64 $0, $1;", "=l,l", [number.value], True), "i64")

    def prefetch(self, address: Vector) -> None:
        shape = ir.FunctionType(ir.VoidType(), [address.value.type])
        self.builder.asm(shape, "prefetch.global.L1 [$0];", "l", [address.value], side_effect=True)

    def warp_product(self, a: Sequence[ir.Value], b: Sequence[ir.Value], c: Sequence[ir.Value]) -> list[ir.Value]:
        """The tensor cores' m16n8k16 on bf16, from this thread's registers. Every thread of the warp must come here."""
        operands = [*a, *b, *c]
        shape = ir.FunctionType(ir.LiteralStructType([x.type for x in c]), [x.type for x in operands])
        registers = "{$0,$1,$2,$3}, {$4,$5,$6,$7}, {$8,$9}, {$10,$11,$12,$13}"
        ptx = f"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {registers};"
        d = self.builder.asm(shape, ptx, "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f", operands, side_effect=True)
        return [self.builder.extract_value(d, at) for at in range(len(c))]

    def split(self, vector: Vector) -> list[ir.Value]:
        return [self.builder.extract_element(vector.value, _INDEX(lane)) for lane in range(self.lanes)]

    def join(self, scalars: Sequence[ir.Value], kind: Kind) -> Vector:
        value = ir.Constant(self.type(kind), ir.Undefined)
        for lane, scalar in enumerate(scalars):
            value = self.builder.insert_element(value, scalar, _INDEX(lane))
        return Vector(self, value, kind)

    def read(self, base: ir.Value, offset: ir.Value, further: int, kind: Kind, places: Sequence[int]) -> Vector:
        """Lane i gets element offset + further + places[i] of global memory. The run must be aligned to its length."""
        length, builder = max(places) + 1, self.builder
        element = Emitter(builder, 1).type(kind)
        start = builder.gep(builder.inttoptr(base, element.as_pointer(_GLOBAL)), [offset], inbounds=True)
        start = builder.gep(start, [offset.type(further)], inbounds=True)
        run = ir.VectorType(element, length)
        loaded = builder.load(
            builder.bitcast(start, run.as_pointer(_GLOBAL)), align=min(16, length * size_of(kind) // 8)
        )
        return self.join([builder.extract_element(loaded, _INDEX(place)) for place in places], kind)

    def any(self, mask: Vector) -> ir.Value:
        found, *others = self.split(mask)
        for other in others:
            found = self.builder.or_(found, other)
        return found

    def float_operation(self, name: str, left: Vector, right: Vector) -> ir.Value:
        if name == "mul":  # NVVM would fuse a plain one with the addition after it
            return self.each_lane(f"mul.rn.{left.kind} $0, $1, $2;", left, right).value
        return super().float_operation(name, left, right)

    def intrinsic(self, name: str, *operands: Vector) -> Vector:
        x = operands[0]
        if name == "copysign":
            return self.each_lane(f"copysign.{x.kind} $0, $2, $1;", *operands)
        if name == "round":
            whole = x.rounded("toward_zero")
            one_if_away = -(abs(x - whole) >= 0.5).to("i32")  # a mask widens to -1
            return whole + one_if_away.to(x.kind).with_sign_of(x)
        if name == "fma":
            return self.each_lane(f"fma.rn.{x.kind} $0, $1, $2, $3;", *operands)
        if name == "fabs":
            return self.each_lane(f"abs.{x.kind} $0, $1;", x)
        return self.each_lane(f"cvt.{_ROUNDINGS[name]}.{x.kind}.{x.kind} $0, $1;", x)


def _entry(count, b, c, d, e, f, g, h, i, j, k, m):  # type: ignore[no-untyped-def]
    thread = grid(1)  # noqa: F821
    if thread < count:
        body((thread, b, c, d, e, f, g, h, i, j, k, m))  # noqa: F821


def entry_point(cuda: Any, description: str, emit: compiler.Emit) -> Callable[..., None]:
    """A kernel whose code is what `emit` writes, given the thread's number and then the arguments."""
    body = importlib.import_module("numba.cuda.extending").intrinsic(compiler.typed_as(cuda.int64, emit))
    return compiler.specialised(_entry, f"cuda {description}", emit, body=body, grid=cuda.grid)


def launch(description: str, emit: compiler.Emit, count: int, *arguments: int) -> None:
    """Run `count` threads. The description must determine what `emit` writes."""
    if description not in _kernels:
        cuda = runtime()
        entry, signature = entry_point(cuda, description, emit), (cuda.int64,) * compiler.ARGUMENTS
        _kernels[description] = compiler.cached_if_possible(
            lambda cache: cuda.jit(signature, cache=cache, max_registers=REGISTERS)(entry)
        )
    padded = (count, *arguments, *[0] * (compiler.ARGUMENTS - 1 - len(arguments)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # a small product is not the user's mistake
        _kernels[description][ceil_div(count, THREADS), THREADS](*padded)
