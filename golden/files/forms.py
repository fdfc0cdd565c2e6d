"""Telling which form a file is in."""

import re
from pathlib import Path

from emu import Error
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
# Forms that are not read, and what to do about each.
CURES = {
    ".mat": "a MATLAB file. Save the matrix with fwrite, as .bin with order=col_major, or with writematrix, as .csv",
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet. Save the sheet as CSV, with every digit shown"),
    **dict.fromkeys(
        (".pkl", ".pickle"),
        "a pickle, which is never loaded since it can run code. Save the array as .npy, with np.save",
    ),
}
ZIP_MAGIC = b"PK\x03\x04"
HEAD = 1 << 16  # the characters of a text file that settle its form


def form_of(path: FilePath) -> str:
    """By its suffix. Text and unknown suffixes (.log, .dat) are told apart by how the file starts."""
    suffix = Path(path).suffix.lower()
    named = SUFFIXES.get(suffix, "text")
    with opened(path) as file:
        start = file.read(len(NPY_MAGIC))
    if start.startswith(NPY_MAGIC):
        return "npy"
    is_text_matrix = suffix == ".mat" and re.fullmatch(rb"[-+.,eE0-9\s]+|[#%].*", start, re.DOTALL)  # save -ascii
    if suffix in CURES and not is_text_matrix:
        raise Error(f"{path} is {CURES[suffix]}.")
    if start.startswith(ZIP_MAGIC) and named in ("text", "npy"):
        return "npz"
    if named != "text":
        return named
    with opened(path, text=True) as file:
        head = file.read(HEAD)
    has_nested_braces = re.search(r"\{\s*\{", head)  # as a C array has, and no register
    if rocgdb.START.search(head) and not has_nested_braces:
        return "rocgdb"
    whole_lines = head if len(head) < HEAD else head.rpartition("\n")[0]
    return "memh" if _is_hex(whole_lines) else "text"


def _is_hex(head: str) -> bool:
    """Whether these are hex words, and cannot be decimal numbers."""
    bare = memh.COMMENT.sub(" ", head)
    title = memh.TITLE.match(bare)
    words = bare[title.end() if title else 0 :].lower().split()
    if not all(re.fullmatch(r"@?[0-9a-fxz_]+", word) for word in words):
        return False
    if all(word.startswith("0x") for word in words):  # C's hex is read as text, which keeps the rows
        return False
    if any(word.startswith("@") or re.search(r"\d_\d", word) for word in words):  # only Verilog has these
        return True
    lengths = {len(word.replace("_", "")) for word in words}
    return len(lengths) == 1 and min(lengths) > 1 and any(map(_is_unlike_a_decimal, words))


def _is_unlike_a_decimal(word: str) -> bool:
    """3c00 and 0012 are, but not 1200 or 1e10, nor a word with no digit in it."""
    if re.fullmatch(r"0\d{3,}", word):
        return True
    return bool(re.search(r"\d", word)) and not re.fullmatch(r"\d+|\de\d\d?", word)
