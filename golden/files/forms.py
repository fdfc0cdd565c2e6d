"""Telling which form a file is in."""

import re
from pathlib import Path

from golden.files import memh, rocgdb
from golden.files.opening import FilePath, opened
from golden.files.tensors.numpy_files import NPY_MAGIC

SUFFIXES = {
    **{f".{form}": form for form in ("npy", "npz", "safetensors", "pt")},
    ".pth": "pt",
    **dict.fromkeys((".bin", ".raw"), "raw"),
    **dict.fromkeys((".hex", ".mem", ".memh", ".vmem"), "memh"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "text"),
}
FORMS = (*dict.fromkeys(SUFFIXES.values()), "rocgdb")
HEAD = 1 << 16


def form_of(path: FilePath) -> str:
    """By its suffix. Text and unknown suffixes (.log, .dat) are told apart by how the file starts."""
    named = SUFFIXES.get(Path(path).suffix.lower(), "text")
    with opened(path) as file:
        start = file.read(10)
    if start.startswith(NPY_MAGIC):
        return "npy"
    if start.startswith(b"PK\x03\x04") and named in ("text", "npy"):
        return "npz"
    if named != "text":
        return named
    with opened(path, text=True) as file:
        head = file.read(HEAD)
    if rocgdb.START.search(head) and not re.search(r"\{\s*\{", head):
        return "rocgdb"
    return "memh" if _is_hex(head if len(head) < HEAD else head.rpartition("\n")[0]) else "text"


def _is_hex(head: str) -> bool:
    """Whether these are hex words, and cannot be decimal numbers."""
    bare = memh.COMMENT.sub(" ", head)
    title = memh.TITLE.match(bare)
    words = bare[title.end() if title else 0 :].lower().split()
    if not all(re.fullmatch(r"@?[0-9a-fxz_]+", word) for word in words) or all(word[:2] == "0x" for word in words):
        return False
    if any(word[0] == "@" or re.search(r"\d_\d", word) for word in words):
        return True
    lengths = {len(word.replace("_", "")) for word in words}
    undecimal = any(re.search(r"\d", word) and not re.fullmatch(r"\d+|\de\d\d?", word) for word in words)
    return (
        len(lengths) == 1 and min(lengths) > 1 and (undecimal or any(re.fullmatch(r"0\d{3,}", word) for word in words))
    )
