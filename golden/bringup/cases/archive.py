"""The .npz file of a saved case. See docs/bring-up/case-format.md."""

import hashlib
import json
import math
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from emu import Error
from golden.atomic import replacing
from golden.files.tensors.numpy_files import ZIP_ERRORS, read_member

FORMAT_NAME = "wavemu case"
FORMAT_VERSION = 1
MAX_BYTES = 16 << 30
CHUNK_BYTES = 1 << 20
UNIX = 3  # the system that a zip member says it was made on, whichever it was

PathLike = str | os.PathLike[str]
Header = dict[str, Any]


class Stream(NamedTuple):
    """An array [count, *shape] that need not be in memory: `source` is the array, or a file of its raw bytes."""

    dtype: np.dtype
    shape: tuple[int, ...]
    source: np.ndarray | PathLike

    @classmethod
    def of(cls, array: np.ndarray) -> "Stream":
        return cls(array.dtype.newbyteorder("<"), array.shape, array)

    def chunks(self) -> Iterator[np.ndarray]:
        """Whole vectors, flattened, little-endian."""
        size = math.prod(self.shape[1:])
        step = max(1, CHUNK_BYTES // (size * self.dtype.itemsize))
        for start in range(0, self.shape[0], step):
            if isinstance(self.source, np.ndarray):
                yield np.ascontiguousarray(self.source[start : start + step], self.dtype).ravel()
            else:
                yield np.fromfile(self.source, self.dtype, step * size, offset=start * size * self.dtype.itemsize)


def _digest(chunks: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def entry(stream: Stream) -> dict[str, Any]:
    return {"dtype": stream.dtype.str, "shape": list(stream.shape), "sha256": _digest(stream.chunks())}


def _header_digest(header: Header) -> str:
    return _digest([json.dumps(header, sort_keys=True, separators=(",", ":")).encode()])


def require_size(size: int, what: str) -> None:
    if size > MAX_BYTES:
        raise Error(
            f"{what} takes {size / (1 << 30):,.0f} GiB, but one case holds at most {MAX_BYTES >> 30} GiB. "
            "Make several, each with its own start."
        )


def write(path: PathLike, header: Header, streams: Mapping[str, Stream], compress: bool = False) -> None:
    """The same content always gives the same bytes: nothing in the file says when or where it was written."""
    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION, **header}
    header["arrays"] = {name: entry(stream) for name, stream in streams.items()}
    text = json.dumps(header | {"sha256": _header_digest(header)}, sort_keys=True)
    members = {"header": Stream.of(np.frombuffer(text.encode(), np.uint8)), **streams}
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, stream in members.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            member.create_system = UNIX
            member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            with archive.open(member, "w", force_zip64=True) as file:
                layout = {"descr": stream.dtype.str, "fortran_order": False, "shape": stream.shape}
                np.lib.format.write_array_header_1_0(file, layout)
                for chunk in stream.chunks():
                    file.write(chunk.tobytes())


def read(path: PathLike) -> tuple[Header, dict[str, np.ndarray]]:
    try:
        with zipfile.ZipFile(path) as archive:
            require_size(sum(member.file_size for member in archive.infolist()), str(path))
            if "header.npy" not in archive.namelist():
                raise Error(f"{path} is not a saved case: it has no header. Make one with `wavemu generate`.")
            header = _checked_header(path, json.loads(_member(archive, "header").tobytes()))
            listed = header.pop("arrays")
            arrays = {name: _member(archive, name) for name in listed}
    except Error:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as problem:
        raise Error(f"{path} cannot be read: {problem.strerror}.") from None
    except (*ZIP_ERRORS, KeyError, TypeError) as problem:
        raise Error(f"{path} is damaged, or is not a saved case: {problem}. Copy or generate it again.") from None
    for name, array in arrays.items():
        if not array.ndim or not array.size or entry(Stream.of(array)) != listed[name]:
            raise Error(
                f"{path} is damaged: the array {name!r} does not match its checksum. Copy or generate it again."
            )
    return header, {name: array.astype(array.dtype.newbyteorder("="), copy=False) for name, array in arrays.items()}


def _member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    try:
        return read_member(archive, name, max_elements=MAX_BYTES).array
    except Error:  # whose advice is for arrays that users save themselves
        raise ValueError(f"the array {name!r} cannot be read") from None


def _checked_header(path: PathLike, header: Any) -> Header:
    if not isinstance(header, dict) or header.get("format") != FORMAT_NAME:
        raise Error(f"{path} is not a saved case: its header is another program's. Make one with `wavemu generate`.")
    if header["version"] != FORMAT_VERSION:
        raise Error(
            f"{path} has case format version {header['version']}, but this wavemu reads version {FORMAT_VERSION}. "
            "Upgrade wavemu."
        )
    if header.pop("sha256") != _header_digest(header):
        raise Error(f"{path} is damaged: the header does not match its checksum. Copy or generate it again.")
    return {key: value for key, value in header.items() if key not in ("format", "version")}
