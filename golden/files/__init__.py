"""Reading and writing the files that people keep matrices and registers in."""

from golden.files.observed import Observed

__all__ = ["Observed"]
