"""Barriers, fences, and waits for loads to LDS. Every other kind of wait is the back end's business."""

from emu.machine.amdgpu.context import IrContext
from emu.machine.amdgpu.registry import lowers
from emu.machine.amdgpu.text.syntax import IrInstruction, Typed
from emu.machine.amdgpu.values import signed
from emu.machine.bytecode import codes
from emu.machine.bytecode.codes import ZERO

RELEASING = {"release", "acq_rel", "seq_cst"}
WITHIN_WORKGROUP = ('"workgroup', '"wavefront', '"singlethread')
WORKGROUP_BARRIER = -1
NO_WAIT = 63  # the largest vmcnt


def await_copies(c: IrContext, left_pending: int) -> None:
    """As for vmcnt. It also counts ordinary loads, so this may finish fewer copies than the GPU would."""
    if left_pending >= NO_WAIT or (c.modes.marks_copies and left_pending):
        return
    if c.modes.marks_copies:
        c.code.emit(codes.COMMIT, immediate=codes.COPIES)
    c.code.emit(codes.AWAIT, immediate=codes.COPIES, size=left_pending)


def await_tracked_copies(c: IrContext) -> None:
    if c.modes.has_tracked_copies:
        await_copies(c, 0)


@lowers("fence")
def release(c: IrContext, op: IrInstruction) -> None:
    """For a fence, or before an access, if its ordering releases. To acquire needs no step."""
    if not RELEASING.isdisjoint(op.words):
        await_tracked_copies(c)
        is_local = any(word.startswith(WITHIN_WORKGROUP) for word in op.words)
        c.code.emit(codes.FENCE, immediate=codes.GROUP if is_local else codes.DEVICE)


def _require_workgroup_barrier(c: IrContext, barrier: Typed | None) -> None:
    if barrier and signed(c.number(barrier), barrier.type.bits) != WORKGROUP_BARRIER:
        raise c.op.unsupported(" on any barrier but the workgroup's, which is -1.")


@lowers("llvm.amdgcn.s.barrier.signal")
def arrive(c: IrContext, op: IrInstruction, barrier: Typed | None = None) -> None:
    _require_workgroup_barrier(c, barrier)
    c.code.emit(codes.ARRIVE, reads=(ZERO, ZERO, ZERO))


@lowers("llvm.amdgcn.s.barrier.wait")
def wait(c: IrContext, op: IrInstruction, barrier: Typed | None = None) -> None:
    _require_workgroup_barrier(c, barrier)
    c.code.emit(codes.WAIT, reads=(ZERO,))


@lowers("llvm.amdgcn.s.barrier")
def barrier(c: IrContext, op: IrInstruction) -> None:
    """It matches by count, not by place."""
    arrive(c, op)
    wait(c, op)


@lowers("llvm.amdgcn.s.waitcnt")
def wait_for_counters(c: IrContext, op: IrInstruction, counters: Typed) -> None:
    """Only gfx9 loads to LDS. There, vmcnt is bits 3:0, with 15:14 above them."""
    fields = c.number(counters)
    await_copies(c, fields & 0xF | (fields >> 14 & 3) << 4)


@lowers("llvm.amdgcn.asyncmark")
def close_group(c: IrContext, op: IrInstruction) -> None:
    c.code.emit(codes.COMMIT, immediate=codes.COPIES)


@lowers("llvm.amdgcn.wait.asyncmark")
def wait_for_groups(c: IrContext, op: IrInstruction, left_pending: Typed) -> None:
    c.code.emit(codes.AWAIT, immediate=codes.COPIES, size=c.number(left_pending) & 0xFFFF)


@lowers("llvm.amdgcn.wave.barrier", "llvm.amdgcn.sched.*", "llvm.amdgcn.iglp.opt", "llvm.amdgcn.s.wait.*")
@lowers("llvm.amdgcn.s.setprio", "llvm.amdgcn.s.sleep", "llvm.amdgcn.s.nop", "llvm.amdgcn.s.prefetch.data")
@lowers("llvm.amdgcn.s.dcache.*", "llvm.amdgcn.buffer.wbinvl1*", "llvm.prefetch")
def affect_only_time(c: IrContext, op: IrInstruction, *operands: Typed) -> None:
    """The lanes of a wave run together here, so wave.barrier has nothing to order."""
