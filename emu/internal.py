"""What `golden` may use of `emu` besides its public names. None of it is promised to users.

`golden` imports from `emu`, from its public subpackages, from `emu.errors`, `emu.evidence`, `emu.formats` and
`emu.integers`, which are the vocabulary of both, and from here. `tests/test_layout.py` holds it to that.
"""

# ruff: noqa: F401

from emu.arithmetic import exact
from emu.arithmetic.built_in import as_built_in, is_compiled
from emu.arithmetic.chain import Factors, chain, plain_steps
from emu.arithmetic.families import order
from emu.arithmetic.family import datapath_of, terms_of
from emu.arithmetic.float_family import FloatFamily
from emu.arithmetic.loops.arrays import ArrayRunner
from emu.arithmetic.loops.c_step import c_step
from emu.arithmetic.parameters import parameter_of
from emu.arithmetic.trace import Event, Trace
from emu.catalog import get_target, products_named
from emu.compiled.deferred import float_mode
from emu.faults.fault import fault_kinds
from emu.isa import defined_bits
from emu.matmul.activations import ACTIVATIONS, Activation, activated, activation_name
from emu.matmul.block import Block
from emu.matmul.epilogue import SCALE_ORDERS
from emu.matmul.order import ArrayOrder, Ending, OrderOfWork
from emu.matmul.product import Gemm, mixes_blocks
from emu.matmul.stacked import StackedOrder
from emu.matmul.tiling import block_cuts, compute_in_blocks
from emu.sparsity import Sparsity
from emu.threads import code_identity, completed, require_same_code
from emu.values import as_array, bits_of, is_unlabelled, to_float64
from emu.wmma.nvidia.cuda_wmma import SHAPES as CUDA_WMMA_SHAPES
from emu.wmma.nvidia.modifiers import legal_settings as nvidia_selectors
