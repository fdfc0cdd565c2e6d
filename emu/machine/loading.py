"""From a compiler's text to a Program, through the front end for its language."""

import re
from typing import Any

from emu.catalog import get_target
from emu.errors import Error, flag
from emu.machine.amdgpu import lowering as amdgpu
from emu.machine.program import Program
from emu.machine.ptx import lowering as ptx

LONGEST_TEXT = 1 << 26  # characters
# Each front end, with a pattern that only its language has.
FRONT_ENDS = (
    (re.compile(r"^[ \t]*\.(version|target)\s", re.MULTILINE), ptx.lower),
    (re.compile(r'^[ \t]*(target triple = "amdg|define [\w ]{0,80}amdgpu_kernel )', re.MULTILINE), amdgpu.lower),
)


def load(text: str, target: Any = None, entry: str | None = None, fuse: bool | None = None) -> Program:
    """Load one kernel of a module. `target` and `entry` come from the text where it has just one.

    `fuse` says whether the back end may contract a multiply and an add. The default is that back end's own.
    """
    if not isinstance(text, str):
        raise Error(f"text is a {type(text).__name__}, but must be the code itself, as from Path(name).read_text().")
    if len(text) > LONGEST_TEXT:
        raise Error(f"The text has {len(text):,} characters, past wavemu's limit of {LONGEST_TEXT:,}.")
    if not isinstance(entry, str | None):
        raise Error(f"entry is {entry!r}, but must be the name of a kernel.")
    text = text.removeprefix("\ufeff").rstrip("\0")
    settings = None if target is None else get_target(target), entry, None if fuse is None else flag("fuse", fuse)
    for pattern, lower in FRONT_ENDS:
        if pattern.search(text):
            try:
                return Program(lower(text, *settings))
            except RecursionError:
                raise Error("The text is nested more deeply than wavemu can follow.") from None
    raise Error(
        "The text is not PTX, which has a .target line, nor LLVM IR with an amdgpu_kernel. "
        f"It starts with {text[:40]!r}. Pass the compiler's output itself, not its source or the name of a file."
    )
