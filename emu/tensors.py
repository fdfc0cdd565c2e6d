"""Other libraries' tensors. NumPy has no bf16 or fp8, so those cross as integers of the same width."""

import ctypes
import sys
from typing import Any

import numpy as np

from emu.errors import Error
from emu.formats import BF16, E2M1, E4M3, E4M3FNUZ, E5M2, E5M2FNUZ, E8M0, S4, U4, Format, format_of, get_format

DLPACK_UNSIGNED = 1
# By (code, bits, lanes) of a DLDataType, the formats that NumPy refuses. PyTorch's fp4 comes two to a byte.
DLPACK_FORMATS = {
    (4, 16, 1): BF16,
    (10, 8, 1): E4M3,
    (11, 8, 1): E4M3FNUZ,
    (12, 8, 1): E5M2,
    (13, 8, 1): E5M2FNUZ,
    (14, 8, 1): E8M0,
    (17, 4, 2): E2M1,
}
# By the name of a capsule, the bytes before its DLDataType: the versioned one starts with four more fields.
DLPACK_TYPE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 32 + 20}
TORCH_PAIRS = "float4_e2m1fn_x2"
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def from_foreign(x: Any) -> np.ndarray:
    if is_torch(x):
        return _from_torch(torch_module(), x)
    if not hasattr(x, "__dlpack__") or isinstance(x, np.ndarray):
        return np.asarray(x)
    if hasattr(x, "__cuda_array_interface__"):
        return _from_dlpack(x, device="cpu")
    try:
        return np.asarray(x) if hasattr(x, "__array__") else _from_dlpack(x)
    except TypeError:  # __array__ may know only NumPy's own dtypes
        return _from_dlpack(x)


def _from_torch(torch: Any, tensor: Any) -> np.ndarray:
    host = tensor.detach().resolve_neg()
    if not host.is_floating_point():
        return np.asarray(host.cpu().numpy())
    bits = host.view(getattr(torch, f"int{8 * host.element_size()}"))
    if str(host.dtype) == f"torch.{TORCH_PAIRS}":
        return _unpaired(bits.cpu().numpy().view(np.uint8), host.stride())
    return np.asarray(bits.cpu().numpy().view(get_format(host.dtype).dtype))


def _unpaired(pairs: np.ndarray, strides: tuple[int, ...]) -> np.ndarray:
    """A byte's two elements, low half first, are neighbours along the axis that runs through memory."""
    if not pairs.ndim:
        pairs, strides = pairs.reshape(1), (1,)
    if 1 not in strides:
        raise ValueError(f"no axis is contiguous, so it is open along which one {TORCH_PAIRS} packs its pairs")
    axis = max(axis for axis, stride in enumerate(strides) if stride == 1)
    shape = list(pairs.shape)
    shape[axis] *= 2
    return np.stack([pairs & 0xF, pairs >> 4], axis + 1).reshape(shape).view(E2M1.dtype)


class _DLDataType(ctypes.Structure):
    _fields_ = (("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16))


class _AsUnsigned:
    """Exports what another object does, with a dtype that NumPy lacks relabelled as unsigned integers."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.format: Format | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)  # a description made for us alone, so ours to change
        name = _capsule_name(capsule)
        if name not in DLPACK_TYPE_OFFSETS:
            raise BufferError("its DLPack capsule has been used already")
        kind = _DLDataType.from_address(_capsule_pointer(capsule, name) + DLPACK_TYPE_OFFSETS[name])
        self.format = DLPACK_FORMATS.get((kind.code, kind.bits, kind.lanes))
        if self.format:
            kind.code, kind.bits, kind.lanes = DLPACK_UNSIGNED, kind.bits * kind.lanes, 1
        return capsule


def _from_dlpack(x: Any, **options: Any) -> np.ndarray:
    exporter = _AsUnsigned(x)
    array = np.from_dlpack(exporter, **options)
    if exporter.format is E2M1:
        return _unpaired(array, array.strides)
    return array.view(exporter.format.dtype) if exporter.format else array


def is_torch(x: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def torch_module() -> Any:
    try:
        import torch
    except ImportError:
        raise Error("A tensor needs PyTorch, which is not installed. Install it, or keep the NumPy array.") from None
    return torch


def as_torch(array: np.ndarray) -> Any:
    """A copy, which is contiguous and writable whatever the array was."""
    torch = torch_module()
    format, name = format_of(array.dtype), array.dtype.name
    if format is E2M1:
        array, name = _paired(array), TORCH_PAIRS
    elif format and format.bits < 8:  # PyTorch cannot compute with these, and each fits a byte's format exactly
        array = array.astype({S4: np.dtype(np.int8), U4: np.dtype(np.uint8)}.get(format, E4M3.dtype))
        name = array.dtype.name
    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype) or array.itemsize > 8:
        raise Error(f"This version of PyTorch has no {name}. Convert the array to a format that it has.")
    return torch.from_numpy(np.array(array, order="C").view(f"i{array.itemsize}")).view(dtype)


def _paired(array: np.ndarray) -> np.ndarray:
    if not array.ndim or array.shape[-1] % 2:
        raise Error(
            f"PyTorch holds e2m1 in pairs along the last axis, but the shape is {array.shape}. "
            "Widen it exactly with emu.cast(x, 'e4m3')."
        )
    bits = array.view(np.uint8) & 0xF
    return np.asarray(bits[..., ::2] | bits[..., 1::2] << 4)
