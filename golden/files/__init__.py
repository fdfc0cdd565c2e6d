"""Reading and writing the files that people keep matrices and registers in. See docs/files.md.

Reading has three steps. `forms.py` tells which form a file is in. Its reader gives arrays, bytes or words, which
`elements.py` turns into elements of the wanted format. `arrangement.py` then makes them a matrix.
"""

from golden.files.observed import Observed
from golden.files.reading import read
from golden.files.writing import write

__all__ = ["Observed", "read", "write"]
