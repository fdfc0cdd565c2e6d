"""Vectors in the files that testbenches and bare-metal programs read. See docs/bring-up/case-format.md."""

import binascii
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from golden.atomic import replacing
from golden.bringup.cases import archive
from golden.bringup.cases.archive import Header, Stream

Streams = Mapping[str, Stream]
MANIFEST_VERSION = 1
MAX_IDENTIFIER = 64  # characters
C_WORDS_A_LINE = 8  # at most
SIGNATURE = re.compile(
    rb'Written by wavemu\. \d|"wavemu raw vectors"'
)  # near the start of a package, header or manifest


def identifier(name: str) -> str:
    """A name that C and SystemVerilog both take. Every use adds a suffix, so it cannot be a keyword."""
    word = re.sub(r"[^a-z0-9]+", "_", name.lower())[:MAX_IDENTIFIER].strip("_")
    return word if word[:1].isalpha() else f"vectors_{word}".strip("_")


def comment_text(text: str) -> str:
    """One line with nothing in it that could end a comment or continue it."""
    return re.sub(r"[^A-Za-z0-9 .,:;()'_-]", "_", text)


def _title(header: Header) -> str:
    op = header["instruction"]
    formats = ", ".join(f"{name} {format}" for name, format in op["formats"].items())
    source = f"seed {header['seed']}" if header["generator"] else "not generated"
    text = f"{header['count']} {header['kind']} for {op['target']} {op['name']}, {source}: {formats}"
    return f"Written by wavemu. {comment_text(text)}"


def _constants(header: Header, streams: Streams) -> dict[str, int]:
    op = header["instruction"]
    if header["kind"] == "dots":
        shape = {"K": streams["a"].shape[1]}
    else:
        shape = dict(zip("MNK", op["shape"], strict=True)) | {"BLOCKS": op["blocks"], "LANES": op["lanes"]}
    constants = {"COUNT": header["count"], **shape}
    for name, stream in streams.items():
        constants[f"{name.upper()}_WIDTH"] = 8 * stream.dtype.itemsize
        constants[f"{name.upper()}_WORDS"] = math.prod(stream.shape[1:])
    return constants


def _write(path: Path, pieces: Iterable[bytes | str]) -> Path:
    with replacing(path) as draft, open(draft, "wb") as file:
        for piece in pieces:
            file.write(piece.encode() if isinstance(piece, str) else piece)
    return path


def _hex_lines(words: np.ndarray) -> bytes:
    return binascii.hexlify(words.byteswap().tobytes(), b"\n", words.itemsize) + b"\n"


def write_hex(folder: Path, name: str, header: Header, streams: Streams) -> list[Path]:
    """A $readmemh file for each array, and a SystemVerilog package of their widths and counts."""
    files = [_write(folder / f"{array}.hex", map(_hex_lines, stream.chunks())) for array, stream in streams.items()]
    lines = [
        f"// {_title(header)}",
        "// X.hex holds COUNT * X_WORDS words of X_WIDTH bits. Compare only the bits of d that are set in defined.",
        f"package {name}_pkg;",
        *(f"  localparam int {constant} = {value};" for constant, value in _constants(header, streams).items()),
        "endpackage\n",
    ]
    return [*files, _write(folder / f"{name}_pkg.sv", ["\n".join(lines)])]


def write_raw(folder: Path, name: str, header: Header, streams: Streams) -> list[Path]:
    """A little-endian file for each array, and a manifest."""
    files = [_write(folder / f"{x}.bin", map(np.ndarray.tobytes, stream.chunks())) for x, stream in streams.items()]
    arrays = {array: {"file": f"{array}.bin", **archive.entry(stream)} for array, stream in streams.items()}
    manifest = {"format": "wavemu raw vectors", "version": MANIFEST_VERSION, **header, "arrays": arrays}
    return [*files, _write(folder / "manifest.json", [json.dumps(manifest, indent=2), "\n"])]


def _c_literals(words: np.ndarray, per_line: int) -> bytes:
    """Lines such as "0x3c00u, 0x4000u,". There may be millions, so NumPy fills in the characters."""
    prefix, suffix, width = b"0x", b"u, ", 2 * words.itemsize
    digits = np.frombuffer(_hex_lines(words), np.uint8).reshape(-1, per_line, width + 1)[..., :width]
    template = np.frombuffer(prefix + bytes(width) + suffix, np.uint8)
    text = np.tile(template, (len(digits), per_line, 1))
    text[..., len(prefix) : -len(suffix)] = digits
    text[:, -1, -1] = ord("\n")
    return text.tobytes()


def _c_header(name: str, header: Header, streams: Streams) -> Iterator[bytes | str]:
    upper, result = name.upper(), f"uint{8 * streams['d'].dtype.itemsize}_t"
    yield f"/* {_title(header)} */\n#ifndef WAVEMU_{upper}_H\n#define WAVEMU_{upper}_H\n\n#include <stdint.h>\n\n"
    yield from (f"#define {upper}_{constant} {value}\n" for constant, value in _constants(header, streams).items())
    for array, stream in streams.items():
        size = f"{upper}_COUNT * {upper}_{array.upper()}_WORDS"
        yield f"\n__attribute__((unused)) static const uint{8 * stream.dtype.itemsize}_t {name}_{array}[{size}] = {{\n"
        yield from (
            _c_literals(chunk, math.gcd(C_WORDS_A_LINE, math.prod(stream.shape[1:]))) for chunk in stream.chunks()
        )
        yield "};\n"
    yield (
        f"\n/* How many words of a device's results differ from {name}_d in a defined bit. */\n"
        f"static inline unsigned long {name}_mismatches(const {result} *results) {{\n"
        "  unsigned long word, wrong = 0;\n"
        f"  for (word = 0; word < (unsigned long){upper}_COUNT * {upper}_D_WORDS; word++)\n"
        f"    wrong += ((results[word] ^ {name}_d[word]) & {name}_defined[word]) != 0;\n"
        "  return wrong;\n}\n\n#endif\n"
    )


def write_c_file(path: Path, name: str, header: Header, streams: Streams) -> list[Path]:
    return [_write(path, _c_header(name, header, streams))]


def write_c(folder: Path, name: str, header: Header, streams: Streams) -> list[Path]:
    return write_c_file(folder / f"{name}.h", name, header, streams)


def file_names(kind: str, name: str, arrays: Collection[str]) -> list[str]:
    """What an export of this kind writes."""
    return {
        "hex": [*(f"{array}.hex" for array in arrays), f"{name}_pkg.sv"],
        "c": [f"{name}.h"],
        "raw": [*(f"{array}.bin" for array in arrays), "manifest.json"],
    }[kind]


EXPORTS: dict[str, Callable[[Path, str, Header, Streams], list[Path]]] = {
    "hex": write_hex,
    "c": write_c,
    "raw": write_raw,
}
