"""Inline assembly: the few statements that libraries really use. The rest is refused by name."""

import re

from emu.machine.amdgpu.context import IrContext
from emu.machine.amdgpu.instructions import runtime
from emu.machine.amdgpu.memory import synchronisation
from emu.machine.amdgpu.memory.accesses import in_buffer, store_value
from emu.machine.amdgpu.registry import lowers
from emu.machine.amdgpu.text import types
from emu.machine.amdgpu.text.syntax import IrInstruction, Typed
from emu.machine.amdgpu.values import Value, joined

_COMMENT = re.compile(r"(;|//).*")
_ONLY_TIME = re.compile(
    r"s_(nop|sleep|setprio|wait_\w+|waitcnt_\w+|delay_alu|icache_inv|dcache_\w+)|buffer_(wb|inv)\w*"
)
_NUMBER = re.compile(r"0|[1-9]\d{0,4}|0x[0-9a-fA-F]{1,4}")
_VMCNT = re.compile(r"vmcnt\s*\(\s*(\$?)\{?(\d{1,4})")
# Composable Kernel's store under a mask.
_MASKED_STORE = re.compile(
    r"v_cmpx_le_u32 exec, 1, \$4\nbuffer_store_(\w+) \$0, \$1, \$2, 0 offen offset:\$3\ns_mov_b64 exec,? \$5"
)
STORED_BITS = {"byte": 8, "short": 16, "dword": 32, "dwordx2": 64, "dwordx3": 96, "dwordx4": 128}


@lowers("asm")
def inline_assembly(c: IrContext, op: IrInstruction, *operands: Typed) -> Value:
    if len(op.words) != 2:
        raise op.malformed("needs its text and its constraints")
    text, constraints = op.words[0], [each for each in op.words[1].split(",") if each and each[0] not in "~="]
    statements = [" ".join(words) for line in text.split("\n") if (words := _COMMENT.sub("", line).split())]
    outputs = op.words[1].count("=")
    if (store := _MASKED_STORE.fullmatch("\n".join(statements))) and store[1] in STORED_BITS and len(operands) == 6:
        _store_under_mask(c, STORED_BITS[store[1]], *operands[:5])
    elif re.fullmatch(r"v_mov_b32(_e32)? \$0, \$1", "\n".join(statements)) and operands:
        return c.sliced(joined(c.value(operands[0])))
    elif re.fullmatch(r"s_getreg_b32 \$0, hwreg\(.*\)", "\n".join(statements)):
        return runtime.hardware_register(c, op)
    else:
        for statement in statements:
            _statement(c, statement, [None] * outputs + list(operands))
    # No statement writes a register, so an output can only be the input that is tied to it.
    tied = dict(zip(constraints, operands, strict=False))
    if any(str(at) not in tied for at in range(outputs)):
        raise op.unsupported(" with an output that nothing writes.")
    return [scalar for at in range(outputs) for scalar in c.value(tied[str(at)])]


def _statement(c: IrContext, statement: str, numbered: list[Typed | None]) -> None:
    name, _, rest = statement.partition(" ")
    if name == "s_waitcnt":
        if _NUMBER.fullmatch(rest):
            synchronisation.wait_for_counters(c, c.op, Typed(types.I32, int(rest, 0)))
        elif found := _VMCNT.search(rest):
            operand = dict(enumerate(numbered)).get(int(found[2])) if found[1] else Typed(types.I32, int(found[2]))
            if operand is None:
                raise c.op.malformed(f"has no input ${found[2]}")
            synchronisation.await_copies(c, c.number(operand))
    elif name == "s_barrier":
        synchronisation.barrier(c, c.op)
    elif statement == "s_barrier_signal -1":
        synchronisation.arrive(c, c.op)
    elif statement == "s_barrier_wait -1":
        synchronisation.wait(c, c.op)
    elif name == "s_trap":
        runtime.trap(c, c.op)
    elif name == "s_endpgm":
        runtime.end(c, c.op)
    elif not _ONLY_TIME.fullmatch(name):
        raise c.op.unsupported(f" with the instruction {name[:60]}. It runs only waits, barriers and traps there.")


def _store_under_mask(
    c: IrContext, bits: int, value: Typed, offset: Typed, resource: Typed, immediate: Typed, mask: Typed
) -> None:
    place = in_buffer(c, joined(c.value(resource)), c.plus(c.read(offset), c.number(immediate)))
    with c.code.where(c.read(mask)):
        store_value(c, types.vector(types.BYTE, bits // 8), place, c.value(value))
