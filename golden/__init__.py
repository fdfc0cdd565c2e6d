"""Checking kernels and hardware against `emu`.

Names are imported at first use, so that a command starts with only the part that it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from golden.bringup import *  # noqa: F403
    from golden.checking import *  # noqa: F403
    from golden.explaining import *  # noqa: F403
    from golden.files import *  # noqa: F403
    from golden.virtual import *  # noqa: F403

_PARTS = ("files", "checking", "explaining", "bringup", "virtual")
__all__ = [  # noqa: F405
    "Case",
    "Cause",
    "Coverage",
    "Difference",
    "Dots",
    "Explanation",
    "Identification",
    "Observed",
    "Report",
    "Verification",
    "VirtualGPU",
    "assert_matches",
    "check",
    "check_dots",
    "check_layouts",
    "check_registers",
    "dots_from",
    "explain",
    "follow_up",
    "generate",
    "generate_dots",
    "identify",
    "load",
    "read",
    "read_trace",
    "read_unit",
    "shrink",
    "tiles_from",
    "verify",
    "verify_trace",
    "virtual_gpu",
    "write",
    "write_model",
    "write_vectors",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        for part in _PARTS:
            module = importlib.import_module(f"golden.{part}")
            if name in module.__all__:
                return getattr(module, name)
    raise AttributeError(f"module 'golden' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
