"""What torch.save wrote: a tensor, or dicts and lists of them. Only tensors are ever unpickled."""

from collections.abc import Iterator, Mapping
from typing import Any

from emu import Error
from emu.internal import as_array
from golden.files.opening import MAX_BYTES, FilePath, opened, require_sane, size_of
from golden.files.tensors.tensor import Choice, Tensor

MAX_NESTING = 100  # well within Python's limit on recursion


def read_pt(path: FilePath, choice: Choice) -> Tensor:
    if size_of(path) > MAX_BYTES:
        raise Error(f"{path} is past the limit of 16 GiB. Save the tensor alone, with .clone() if it is a view.")
    try:
        import torch
    except ImportError:
        raise Error(f"{path} can be read only by PyTorch. Install that, or save the tensor as safetensors.") from None
    with opened(path) as file:
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as problem:  # PyTorch has no one type for a bad file
            raise Error(
                f"{path} is damaged, or holds more than tensors and so is not unpickled ({type(problem).__name__}). "
                "Save a tensor, or a dict of them, with torch.save."
            ) from None
    tensors = {name: item for name, item in _leaves(saved, "", set()) if isinstance(item, torch.Tensor)}
    name = choice.among(path, tensors)
    tensor = tensors[name]
    where = f"{path}:{name}" if name else str(path)
    require_sane(where, tuple(tensor.shape), tensor.element_size())
    return Tensor(as_array(tensor, where), name or None)


def _leaves(item: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Everything inside `item`, under names such as "layers.0.weight"."""
    if not isinstance(item, Mapping | list | tuple):
        yield name, item
    elif id(item) not in seen and name.count(".") < MAX_NESTING:
        seen.add(id(item))
        children = item.items() if isinstance(item, Mapping) else enumerate(item)
        for key, inner in children:
            yield from _leaves(inner, f"{name}.{key}" if name else str(key), seen)
