"""Below autograd, where every operator passes: a result lies where its inputs do, and products go to `emu.gemm`."""

from typing import Any

import torch
from torch._C import DispatchKey
from torch.utils._python_dispatch import TorchDispatchMode

from golden.virtual.gpu import VirtualGPU
from golden.virtual.pytorch import placement, products
from golden.virtual.pytorch.autocast import widened
from golden.virtual.pytorch.functions import DeviceMode
from golden.virtual.pytorch.placement import is_on_gpu, place_storage, storage_of, tensors_in

ON_THE_PROCESSOR = "PyTorch computed these operators on the processor, so their bits are not the GPU's."
# These only move or choose values, so they give the same bits anywhere.
EXACT = (
    "_to_copy _unsafe_view abs cat clone constant_pad_nd copy embedding empty empty_like empty_strided eye fill flip "
    "full full_like gather index index_select lift_fresh masked_fill neg new_empty new_empty_strided new_full "
    "new_ones new_zeros ones ones_like repeat resize roll scalar_tensor select_backward set slice_backward stack tril "
    "triu where zero zeros zeros_like"
)
# Autograd takes these apart into products, but there is no autograd in inference mode.
MADE_OF_PRODUCTS = frozenset(["einsum", "linalg_matmul", "linear", "matmul", "tensordot"])
# A GPU keeps their statistics and sums in f32. The processor's kernels use 16 bits, which fails tests' tolerances.
SUMMED_IN_F32 = frozenset(["native_layer_norm", "native_layer_norm_backward"])


def _in_f32(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Only the first result is narrowed again. Autograd narrows the gradients of weights."""
    first, *others = func(*map(widened, args), **kwargs)
    return (first if first is None else first.to(args[0].dtype), *others)


class OperatorMode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, gpu: VirtualGPU) -> None:
        super().__init__()
        self._gpu = gpu

    def __enter__(self) -> None:
        """Without the base class's flags for the whole process, which threads would set and clear out of order."""
        torch._C._push_on_torch_dispatch_stack(self)

    def __exit__(self, *problem: object) -> None:
        torch._C._pop_torch_dispatch_stack(None)

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import all of Dynamo

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        inputs = list(tensors_in(*args, *kwargs.values()))
        is_on_the_gpu = (
            any(map(is_on_gpu, inputs)) if inputs else placement.is_making()
        ) and self._gpu is VirtualGPU.current()
        if is_on_the_gpu and isinstance(func, torch._ops.OpOverload) and func.namespace != "aten":
            return self._users_operator(func, args, kwargs)
        with torch._C.DisableTorchFunction():
            if not is_on_the_gpu:
                return func(*args, **kwargs)
            result = self._computed(func, args, kwargs)
            old = [storage_of(each) for each in inputs if each is not kwargs.get("out")]  # Inductor's are unmarked
            for storage in map(storage_of, tensors_in(result)):
                if not any(storage is each for each in old):
                    place_storage(storage, True)
            return result

    def _computed(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        name = func.__name__.partition(".")[0].removesuffix("_")
        if name in MADE_OF_PRODUCTS and func.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd):
            with self:
                return func._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        result = products.emulated(self._gpu, name, func, args, kwargs)
        if result is None:
            result = _in_f32(func, args, kwargs) if name in SUMMED_IN_F32 else func(*args, **kwargs)
            may_round = name not in EXACT.split() and not getattr(func, "is_view", False)
            if may_round and any(each.is_floating_point() for each in tensors_in(result)):
                self._gpu.add_caveat(ON_THE_PROCESSOR, name.strip("_"))
        return result

    def _users_operator(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """One from `torch.library`. Its body is a part of the program, so it sees the GPU."""
        __tracebackhide__ = True
        has = func.has_kernel_for_dispatch_key
        is_python = func._schema.name in torch._library.custom_ops.OPDEFS
        key = DispatchKey.CUDA if has(DispatchKey.CUDA) and (is_python or not has(DispatchKey.CPU)) else DispatchKey.CPU
        with self, DeviceMode(self._gpu):
            return func._handle.redispatch_boxed(torch._C.DispatchKeySet(key), *args, **kwargs)
