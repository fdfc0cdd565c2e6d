"""Files that say what they hold: .npy, .npz, safetensors and PyTorch's."""

import json
import math
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from emu import Error, Format
from emu.errors import listing, suggestion
from emu.formats import FORMATS, get_format
from emu.internal import as_array
from golden.files.opening import MAX_BYTES, FilePath, Shape, opened, require_sane, size_of, spelt
from golden.files.raw import split_bytes, width_of

NPY_MAGIC = b"\x93NUMPY"
FORMAT_SUFFIX = ".format"  # in an .npz, the array NAME.format names the format whose bits NAME holds
MAX_NPY_HEADER, MAX_JSON_HEADER = 10_000, 100_000_000  # as in NumPy and safetensors
SAFETENSORS_DTYPES: dict[str, Any] = {
    **{name.upper(): FORMATS[name].dtype for name in ("f64", "f32", "f16", "bf16")},
    **{f"F8_{name.upper()}": FORMATS[name].dtype for name in ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0")},
    **{f"F6_{name.upper()}": FORMATS[name].dtype for name in ("e2m3", "e3m2")},
    **{f"{kind.upper()}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    "F4": FORMATS["e2m1"].dtype,
}


class Tensor(NamedTuple):
    array: np.ndarray  # of a void dtype if the file keeps only the elements' width
    name: str | None = None
    only: Format | None = None  # the one format that the bits can be, if the header gives that away


class Choice(NamedTuple):
    """Which of a file's arrays is wanted: the one called `name`, or its only one, or one with a name in `usual`."""

    name: str | None = None
    usual: tuple[str, ...] = ()

    def among(self, path: FilePath, names: Collection[str]) -> str:
        if not names:
            raise Error(f"{path} holds no arrays.")
        if self.name is None:
            likely = [name for name in names if name.lower() in self.usual or len(names) == 1]
        else:
            likely = [name for name in names if name == self.name]
        if len(likely) == 1:
            return likely[0]
        shown = [f"{name!r:.80}" for name in list(names)[:12]] + [f"{len(names) - 12:,} more"] * (len(names) > 12)
        if self.name is not None:
            nearest = suggestion(self.name, [name[:200] for name in list(names)[:5000]])
            raise Error(f"{path} has no array {self.name!r}.{nearest} It holds {listing(shown, 'and')}.")
        raise Error(
            f"{path} holds {len(names):,} arrays: {listing(shown, 'and')}. "
            f"Say which, as {path}:NAME in a command or with name= in golden.read."
        )


def read_npy(path: FilePath, choice: Choice) -> Tensor:
    with opened(path) as file:
        return _npy(str(path), file, size_of(path))


def _npy(where: str, file: IO[bytes], size: int) -> Tensor:
    """np.load rejects the '<f1' that np.save writes for e5m2, and allocates whatever a header claims."""
    start = file.read(8)
    if not start.startswith(NPY_MAGIC):
        raise Error(
            f"{where} is no .npy file: it starts with {start!r}. If it is raw binary or text, name it .bin or .txt."
        )
    length_bytes = 2 if start[6:7] == b"\x01" else 4
    length = int.from_bytes(file.read(length_bytes), "little")
    left = size - 8 - length_bytes - length
    if left < 0 or length > MAX_NPY_HEADER:
        raise Error(f"{where} is cut short or damaged: its header claims {length:,} of the file's {size:,} bytes.")
    dtype, fortran, shape = _npy_header(where, file.read(length).decode("latin-1"))
    itemsize = int(dtype[2:])
    require_sane(where, shape, itemsize)
    if (needed := math.prod(shape) * itemsize) != left:
        cause = "is cut short" if left < needed else "holds something after its array"
        raise Error(
            f"{where} {cause}: its header says {spelt(shape)}, which takes {needed:,} bytes, but {left:,} follow."
        )
    flat = _read_exactly(where, file, needed).view(dtype.replace("f1", "V1").replace("V", "u"))
    flat = as_array(flat).view(f"V{itemsize}") if dtype[1:] == "f1" or "V" in dtype else as_array(flat)
    return Tensor(flat.reshape(shape, order="F" if fortran else "C"), only=FORMATS["e5m2"] if "f1" in dtype else None)


def _npy_header(where: str, header: str) -> tuple[str, bool, Shape]:
    dtype, fortran, shape = (
        re.search(rf"""["']{key}["']\s*:\s*{value}""", header, re.ASCII)
        for key, value in (
            ("descr", r"""["']?([^"']*)"""),
            ("fortran_order", "(True|False)"),
            ("shape", r"\(\s*((?:\d{1,40}L?\s*,\s*)*+(?:\d{1,40}L?\s*)?)\)"),
        )
    )
    if not (dtype and fortran and shape):
        raise Error(f"{where} has a damaged header, {header.strip()[:100]!r}. Save it again with np.save.")
    if not re.fullmatch(r"[<>|=]([iuf][1248]|V[12])", dtype[1]):
        held = "Python objects, which are never unpickled" if "O" in dtype[1] else f"the dtype {dtype[1][:40]!r}"
        raise Error(f"{where} holds {held}, but must hold integers or floats of at most 64 bits.")
    return dtype[1], fortran[1] == "True", tuple(map(int, re.findall(r"\d+", shape[1])))


def _read_exactly(where: str, file: IO[bytes], count: int) -> np.ndarray:
    data = bytearray()
    while len(data) < count:  # growing, since a size inside an archive is only a claim
        if not (piece := file.read(min(count - len(data), 1 << 24))):
            raise Error(f"{where} is cut short: {count:,} bytes are promised, but {len(data):,} follow.")
        data += piece
    return np.frombuffer(data, np.uint8)


def read_npz(path: FilePath, choice: Choice) -> Tensor:
    with opened(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _npz(path, archive, choice)
        except Error:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as problem:
            raise Error(
                f"{path} is cut short, damaged or no .npz file ({problem}). Save it again with np.savez."
            ) from None


def _npz(path: FilePath, archive: zipfile.ZipFile, choice: Choice) -> Tensor:
    members = {
        each.filename.removesuffix(".npy"): each for each in archive.infolist() if each.filename.endswith(".npy")
    }
    if not members and any(name.endswith("data.pkl") for name in archive.namelist()):
        raise Error(f"{path} was saved by PyTorch. Name it .pt.")
    if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members.values()):
        raise Error(f"{path} is compressed in a way that NumPy does not use. Save it again with np.savez.")
    name = choice.among(path, [name for name in members if not name.endswith(FORMAT_SUFFIX)])
    member, where = members[name], f"{path}:{name}"
    with archive.open(member) as file:
        tensor = _npy(where, file, member.file_size)._replace(name=name)
    if name + FORMAT_SUFFIX not in members:
        return tensor
    with archive.open(members[name + FORMAT_SUFFIX]) as file:
        word = file.read(1024).rpartition(b"\n")[2].replace(b"\0", b"").decode("latin-1")
    format, bits = FORMATS.get(word), tensor.array
    if format is None or bits.dtype != format.bits_dtype or (bits.size and int(bits.max()) >> format.bits):
        raise Error(f"{where} is labelled {word[:40]!r}, but does not hold the bits of a format of that name.")
    return tensor._replace(array=bits.view(format.dtype))


def read_safetensors(path: FilePath, choice: Choice) -> Tensor:
    """The library gives NumPy no bf16 or fp8 unless it loads the whole file, which may be a model's weights."""
    size = size_of(path)
    with opened(path) as file:
        length = int.from_bytes(file.read(8), "little")
        if length > min(size - 8, MAX_JSON_HEADER):
            raise Error(
                f"{path} is cut short or no safetensors file: its header claims {length:,} of its {size:,} bytes."
            )
        try:
            header = json.loads(file.read(length))
            names = [name for name in header.keys() if name != "__metadata__"]  # noqa: SIM118 - a list must fail here
        except (AttributeError, RecursionError, ValueError):
            raise Error(f"{path} is damaged or no safetensors file: its header is no JSON object.") from None
        name = choice.among(path, names)
        where = f"{path}:{name}"
        dtype, shape, start, stop = _safetensors_entry(where, header[name])
        require_sane(where, shape, dtype.itemsize)
        bits = width_of(dtype)
        if 8 * (stop - start) != math.prod(shape) * bits:
            raise Error(
                f"{where} is mislabelled: {spelt(shape)} elements of {bits} bits do not take {stop - start:,} bytes."
            )
        if 8 + length + stop > size:
            raise Error(f"{where} is cut short: it ends at byte {8 + length + stop:,}, but the file has {size:,}.")
        file.seek(8 + length + start)
        return Tensor(split_bytes(_read_exactly(where, file, stop - start), bits).view(dtype).reshape(shape), name)


def _safetensors_entry(where: str, entry: Any) -> tuple[np.dtype, Shape, int, int]:
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [start, stop]} if all(
            type(number) is int and 0 <= number < 1 << 64 for number in (*shape, start, stop)
        ):
            if dtype not in SAFETENSORS_DTYPES:
                raise Error(f"{where} has the dtype {dtype!r:.40}, but must have {listing(SAFETENSORS_DTYPES)}.")
            return SAFETENSORS_DTYPES[dtype], tuple(shape), start, stop
    raise Error(f"{where} has a damaged entry in the header: it needs a dtype, a shape and two data_offsets.")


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
    tensor = tensors[name := choice.among(path, tensors)]
    where = f"{path}:{name}" if name else str(path)
    require_sane(where, tuple(tensor.shape), tensor.element_size())
    if str(tensor.dtype) == "torch.float4_e2m1fn_x2" and tensor.dim():
        return Tensor(split_bytes(tensor.view(torch.uint8).numpy(), 4).view(get_format("e2m1").dtype), name)
    return Tensor(as_array(tensor, where), name or None)


def _leaves(item: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if not isinstance(item, Mapping | list | tuple):
        yield name, item
    elif id(item) not in seen and name.count(".") < 100:
        seen.add(id(item))
        for key, inner in item.items() if isinstance(item, Mapping) else enumerate(item):
            yield from _leaves(inner, f"{name}.{key}" if name else str(key), seen)
