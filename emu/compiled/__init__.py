"""Machine code: the vector vocabulary, its compilation through Numba, and the processor's float mode.

Only `vector` may be imported when `emu` is; the other modules import Numba, which listing and look-up do not need.
"""
