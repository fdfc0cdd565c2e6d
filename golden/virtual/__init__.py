"""Standing in for the GPU of Triton and PyTorch. See docs/running/virtual-gpu.md.

`kernels/` is Triton's driver, and `pytorch/` makes "cuda" a place in the processor's memory. Only they import the two
libraries. `startup/` is what `wavemu run` puts on the path of every Python process under it.
"""

from golden.virtual.block import virtual_gpu
from golden.virtual.gpu import VirtualGPU

__all__ = ["VirtualGPU", "virtual_gpu"]
