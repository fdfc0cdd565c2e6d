"""How AMD's GPUs and instructions are spelt, on CDNA and RDNA alike."""

import re

from emu.isa import Instruction

BRAND = r"(amdgcnamdamdhsa)?(amd)?(instinct|radeonaipro|radeonpro|radeon)?"
# LLVM ends an overloaded intrinsic's name with its operands' types, of which the first is a vector: .v8f32.v16f16
_OVERLOADS = re.compile(r"(?:\.tied)?\.v\d+(?:b?f|i)\d+(?:\.\w+)*$|\.tied$|_e64$")
_VECTOR = re.compile(r"\.v(\d+)(?:b?f|i)(\d+)")


def mnemonic(name: str) -> str:
    """What the assembly mnemonic, the builtin and the LLVM intrinsic of one instruction have in common."""
    return re.sub(r"^(__builtin_amdgcn_|llvm\.amdgcn\.|v_)", "", _OVERLOADS.sub("", name))


def has_types(op: Instruction, name: str) -> bool:
    """The vectors of a scaled MFMA are A and B, which must fit in them. Others start with D, which shows the wave."""
    registers = [int(count) * int(bits) // 32 for count, bits in _VECTOR.findall(name)]
    if op.a_scale:
        return all(own.registers <= given for own, given in zip((op.a, op.b), registers, strict=False))
    return not registers or registers[0] == op.d.registers
