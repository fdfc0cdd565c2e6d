"""How AMD's GPUs and instructions are spelt, on CDNA and RDNA alike."""

import re

BRAND = r"(amd)?(instinct|radeonpro|radeon)?"


def mnemonic(name: str) -> str:
    """What the assembly mnemonic, the builtin and the LLVM intrinsic of one instruction have in common."""
    return re.sub(r"^(__builtin_amdgcn_|llvm\.amdgcn\.|v_)", "", name)
