"""What a compiler is asked, and what it answers."""

from typing import NamedTuple

from emu import Error
from golden.files.opening import opened, size_of

LARGEST_FILE = 1 << 26
LOG_LINES_SHOWN = 40
ONLY_TEMPLATES = (
    "{} has no __global__ function, or only templates. "
    "Name a template with its arguments, as in --entry 'gemm<float, 64>'."
)


class CompileRequest(NamedTuple):
    path: str
    target: str  # as the catalogue names it
    entry: str | None = None  # as the user named it, perhaps with template arguments
    fuse: bool | None = None
    options: tuple[str, ...] = ()  # for the compiler, such as -DTILE=16

    def read(self) -> str:
        if (size := size_of(self.path)) > LARGEST_FILE:
            raise Error(f"{self.path} has {size:,} bytes, past the limit of {LARGEST_FILE:,} for a kernel.")
        with opened(self.path, text=True) as file:
            return str(file.read())


class KernelText(NamedTuple):
    text: str
    entry: str | None  # the name to load it by
    log: str = ""  # the compiler's warnings


def shortened(log: str) -> str:
    lines = [line for line in log.splitlines() if line.strip()]
    if len(lines) > LOG_LINES_SHOWN:
        lines[LOG_LINES_SHOWN:] = [f"... and {len(lines) - LOG_LINES_SHOWN} more lines"]
    return "\n".join(lines)
