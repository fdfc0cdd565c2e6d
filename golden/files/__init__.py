"""Reading and writing the files that people keep matrices and registers in."""

from golden.files.observed import Observed
from golden.files.reading import read
from golden.files.writing import write

__all__ = ["Observed", "read", "write"]
