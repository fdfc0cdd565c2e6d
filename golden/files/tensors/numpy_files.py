"""The one reader of .npy, alone or inside an .npz: for users' arrays, saved cases and the probe's recordings.

A .npy file is a magic word, a version, the length of a header, the header, and then the elements:

    \\x93NUMPY  1 0  118  {'descr': '<f2', 'fortran_order': False, 'shape': (64, 32), }  ...

np.load is not used: it rejects the '<f1' that np.save writes for e5m2, and allocates whatever a header claims.
"""

import math
import re
import zipfile
import zlib
from typing import IO, NamedTuple

from emu import Error
from emu.formats import FORMATS
from emu.internal import as_array
from golden.files.opening import MAX_ELEMENTS, FilePath, Shape, opened, require_sane, size_of, spelt
from golden.files.raw import read_exactly
from golden.files.tensors.tensor import Choice, Tensor

NPY_MAGIC = b"\x93NUMPY"
LENGTH_BYTES = {b"\1\0": 2, b"\2\0": 4, b"\3\0": 4}  # by version: the size of the field with the header's length
MAX_HEADER = 10_000  # as in NumPy
FORMAT_SUFFIX = ".format"  # in an .npz, the array NAME.format names the format whose bits NAME holds
MAX_FORMAT_BYTES = 1024  # of that array, with its header
# What the zipfile module raises for a damaged archive.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)

# The header is a Python literal, but is matched and never evaluated. Python 2 wrote sizes as 64L.
_DESCR = re.compile(r"""["']descr["']\s*:\s*["']?([^"']*)""", re.ASCII)
_FORTRAN_ORDER = re.compile(r"""["']fortran_order["']\s*:\s*(True|False)""", re.ASCII)
_SHAPE = re.compile(r"""["']shape["']\s*:\s*\(\s*((?:\d{1,40}L?\s*,\s*)*+(?:\d{1,40}L?\s*)?)\)""", re.ASCII)


class _NpyHeader(NamedTuple):
    descr: str  # byte order, kind and bytes, as in "<f2". The kind V is bytes of no stated format.
    fortran_order: bool
    shape: Shape
    data_bytes: int  # all that follows the header


def read_npy(path: FilePath) -> Tensor:
    size = size_of(path)
    with opened(path) as file:
        return _read_array(str(path), file, size, size_on_disk=size)


def read_member(archive: zipfile.ZipFile, name: str, *, max_elements: int = MAX_ELEMENTS) -> Tensor:
    """The array `name` of an open .npz. Raises KeyError if there is none, and may raise any of `ZIP_ERRORS`."""
    path, member = str(archive.filename), archive.getinfo(f"{name}.npy")
    _require_usual_compression(path, member)
    with archive.open(member) as file:
        tensor = _read_array(f"{path}:{name}", file, member.file_size, size_of(path), max_elements)
    return tensor._replace(name=name)


def read_npz(path: FilePath, choice: Choice) -> Tensor:
    with opened(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _chosen_member(path, archive, choice)
        except Error:
            raise
        except ZIP_ERRORS as problem:
            raise Error(
                f"{path} is cut short, damaged or no .npz file ({problem}). Save it again with np.savez."
            ) from None


def _chosen_member(path: FilePath, archive: zipfile.ZipFile, choice: Choice) -> Tensor:
    members = {
        each.filename.removesuffix(".npy"): each for each in archive.infolist() if each.filename.endswith(".npy")
    }
    if not members and any(name.endswith("data.pkl") for name in archive.namelist()):
        raise Error(f"{path} was saved by PyTorch. Name it .pt.")
    for member in members.values():
        _require_usual_compression(path, member)
    name = choice.among(path, [name for name in members if not name.endswith(FORMAT_SUFFIX)])
    tensor = read_member(archive, name)
    if name + FORMAT_SUFFIX not in members:
        return tensor
    with archive.open(members[name + FORMAT_SUFFIX]) as file:
        # A header ends with a newline. The text after it is UTF-32, which for our names is ASCII among zero bytes.
        word = file.read(MAX_FORMAT_BYTES).rpartition(b"\n")[2].replace(b"\0", b"").decode("latin-1")
    format, bits = FORMATS.get(word), tensor.array
    if format is None or bits.dtype != format.bits_dtype or int(bits.max(initial=0)) >> format.bits:
        raise Error(f"{path}:{name} is labelled {word[:40]!r}, but does not hold the bits of a format of that name.")
    return tensor._replace(array=bits.view(format.dtype))


def _require_usual_compression(path: FilePath, member: zipfile.ZipInfo) -> None:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Error(f"{path} is compressed in a way that NumPy does not use. Save it again with np.savez.")


def _read_array(where: str, file: IO[bytes], size: int, size_on_disk: int, max_elements: int = MAX_ELEMENTS) -> Tensor:
    """`size` is that of the .npy, and `size_on_disk` that of the file which it is, or is in."""
    descr, fortran_order, shape, data_bytes = _read_header(where, file, size)
    byte_order, kind, itemsize = descr[0], descr[1], int(descr[2])
    require_sane(where, shape, itemsize, max_elements=max_elements)
    needed = math.prod(shape) * itemsize
    if data_bytes != needed:
        cause = "is cut short" if data_bytes < needed else "holds something after its array"
        raise Error(
            f"{where} {cause}: its header says {spelt(shape)}, which takes {needed:,} bytes, but {data_bytes:,} follow."
        )
    data = read_exactly(where, file, needed, size_on_disk=size_on_disk)
    is_e5m2 = kind == "f" and itemsize == 1  # no other format is saved as a float of one byte
    # as_array puts the bytes of each element in this machine's order.
    if kind == "V" or is_e5m2:
        flat = as_array(data.view(f"{byte_order}u{itemsize}")).view(f"V{itemsize}")
    else:
        flat = as_array(data.view(descr))
    return Tensor(flat.reshape(shape, order="F" if fortran_order else "C"), only=FORMATS["e5m2"] if is_e5m2 else None)


def _read_header(where: str, file: IO[bytes], size: int) -> _NpyHeader:
    start = file.read(len(NPY_MAGIC) + 2)
    if not start.startswith(NPY_MAGIC):
        raise Error(
            f"{where} is no .npy file: it starts with {start!r}. If it is raw binary or text, name it .bin or .txt."
        )
    length_bytes = LENGTH_BYTES.get(start.removeprefix(NPY_MAGIC))
    if length_bytes is None:
        raise Error(f"{where} is cut short or damaged: its .npy version is not 1.0, 2.0 or 3.0. Save it again.")
    length = int.from_bytes(file.read(length_bytes), "little")
    data_bytes = size - len(start) - length_bytes - length
    if data_bytes < 0 or length > MAX_HEADER:
        raise Error(f"{where} is cut short or damaged: its header claims {length:,} of the file's {size:,} bytes.")
    text = file.read(length).decode("latin-1")
    descr, fortran_order, shape = _DESCR.search(text), _FORTRAN_ORDER.search(text), _SHAPE.search(text)
    if not (descr and fortran_order and shape):
        raise Error(f"{where} has a damaged header, {text.strip()[:100]!r}. Save it again with np.save.")
    if not re.fullmatch(r"[<>|=]([iuf][1248]|V[12])", descr[1]):
        held = "Python objects, which are never unpickled" if "O" in descr[1] else f"the dtype {descr[1][:40]!r}"
        raise Error(f"{where} holds {held}, but must hold integers or floats of at most 64 bits.")
    sizes = tuple(map(int, re.findall(r"\d+", shape[1])))
    return _NpyHeader(descr[1], fortran_order[1] == "True", sizes, data_bytes)
