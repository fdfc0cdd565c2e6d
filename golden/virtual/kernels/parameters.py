"""From the arguments of a Triton function to the parameters of its compiled kernel.

def copy(x_ptr, n, shape, BLOCK: tl.constexpr)        called with (x, 1000, (1, 24), 128)
signature: "*fp16", "i32", ("constexpr", "i32"), "constexpr"
parameters: x, 1000, 24, and then two pointers to scratch memory
"""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from emu import machine
from emu.errors import Error

POINTER = "u64"
FLOATS: dict[str, Any] = {
    "fp16": np.float16,
    "f16": np.float16,
    "fp32": np.float32,
    "f32": np.float32,
    "fp64": np.float64,
    "f64": np.float64,
}
# A descriptor's metadata numbers these types as the GPU does, which is not as the driver does.
DRIVER_TYPES = {8: "float32_ftz", 9: "float64", 10: "bfloat16"}


class NamedArgument(NamedTuple):
    name: str  # as the user knows it
    value: Any  # as `Program.launch` takes it

    @property
    def tensor(self) -> Any:
        held = self.value.array if isinstance(self.value, machine.TensorMap) else self.value
        return held if isinstance(held, torch.Tensor) else None


def kernel_arguments(source: Any, metadata: Any, args: Sequence[Any]) -> list[NamedArgument]:
    if len(args) != len(source.signature):
        raise TypeError(f"{metadata.name} takes {len(source.signature)} arguments, but was given {len(args)}.")
    layouts = iter(getattr(metadata, "tensordesc_meta", None) or ())
    return [
        argument
        for (name, type), given in zip(source.signature.items(), args, strict=True)
        for argument in _flattened(name if isinstance(name, str) else f"args[{name}]", type, given, layouts)
    ]


def _flattened(name: str, type: Any, given: Any, layouts: Iterator[dict[str, Any]]) -> Iterator[NamedArgument]:
    if isinstance(type, tuple):
        for index, (member_type, member) in enumerate(zip(type, given, strict=True)):
            yield from _flattened(f"{name}[{index}]", member_type, member, layouts)
    elif type.startswith("tensordesc"):
        yield from (NamedArgument(name, value) for value in _descriptor(given, next(layouts, None)))
    elif type.startswith("*"):
        yield NamedArgument(name, pointer(given))
    elif type != "constexpr":
        yield NamedArgument(name, _scalar(type, given))


def pointer(given: Any) -> Any:
    if given is None or isinstance(given, torch.Tensor):
        return given
    if isinstance(given, int):
        return _scalar(POINTER, given)
    if not hasattr(given, "data_ptr"):
        raise TypeError(f"A pointer argument must be a tensor or an address, not a {type(given).__name__}.")
    base = getattr(given, "base", None)  # as of triton.reinterpret
    is_wrapper = isinstance(base, torch.Tensor) and base.data_ptr() == given.data_ptr()
    return base if is_wrapper else _scalar(POINTER, given.data_ptr())


def _scalar(type: str, given: Any) -> bytes:
    """As Triton's launchers convert it: integers wrap, and bf16 is cut from f32, not rounded."""
    with np.errstate(over="ignore"):
        if type == "bf16":
            return np.float32(given).tobytes()[2:]
        if type in FLOATS:
            return np.array(given, FLOATS[type]).tobytes()
    if type[0] not in "iu" or not type[1:].isdecimal():
        raise Error(f"The virtual GPU does not have kernel arguments of the type {type}.")
    bits = max(8, int(type[1:]))
    return (operator.index(given) % (1 << bits)).to_bytes(bits // 8, "little")


def _descriptor(given: Any, layout: dict[str, Any] | None) -> Iterator[Any]:
    if layout:
        yield _tensor_map(given, layout)
    else:  # the compiler has turned its loads into plain ones
        yield pointer(given.base)
        yield from (_scalar("i64", each) for each in (*given.shape, *given.strides))
        yield _scalar("i1", given.padding == "nan")
        if hasattr(given, "round_f32_to_tf32"):  # from Triton 3.7
            yield _scalar("i1", given.round_f32_to_tf32)
    yield from (_scalar("i32", each) for each in given.shape)
    yield from (_scalar("i64", each) for each in given.strides)


def _tensor_map(given: Any, layout: dict[str, Any]) -> machine.TensorMap:
    if layout.get("is_im2col"):
        raise Error("The virtual GPU does not have im2col tensor descriptors.")
    *outer, innermost = given.shape
    dtype = DRIVER_TYPES.get(layout["elem_type"], layout["elem_type"])
    return machine.TensorMap(
        pointer(given.base),
        dtype="tfloat32" if getattr(given, "round_f32_to_tf32", False) else dtype,
        dims=[2 * innermost if layout["fp4_padded"] else innermost, *outer[::-1]],
        strides=[layout["elem_size"] * stride for stride in given.strides[-2::-1]],
        box=layout["block_size"][::-1],
        swizzle=layout["swizzle"],
        oob_fill="nan" if given.padding == "nan" else "zero",
    )
