"""Triton's linear layouts, as its IR, its `LinearLayout` and Gluon write them.

    #ttg.linear<{register = [[0, 1], [8, 0]], lane = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warp = [[16, 0]]}>

Each bit of a register's, a lane's and a warp's number has a basis, a (row, column). An element is the XOR of the bases
of the bits that are set. So register 1 of lane 5 of warp 1 holds (0, 1) ^ (0, 2) ^ (1, 0) ^ (16, 0) = (17, 3).
"""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from emu import Error

MAX_BITS = 20  # of a slot's number over all threads, and of a row or a column
INPUTS = ("register", "lane", "warp", "block")
_NAME = r"\b(reg|register|lane|warp|block)(?:_bases)?"
LISTED = re.compile(rf"""{_NAME}["']?\s*[=:,]\s*(\[\s*(?:\[[\d\s,]*+\][\s,]*+)*+\])""")  # lane = [[0, 2], [0, 4]]
ARROW = re.compile(rf"{_NAME}=\d+ -> \(([\d\s,]*)\)")  # lane=1 -> (0, 2)
OTHER_ENCODINGS = re.compile(
    r"#(?:ttg|triton_gpu)\.(?!linear)|\b(?:DotOperand|NVMMADistributed|AMD\w+|Blocked)Layout\("
)


class LinearLayout(NamedTuple):
    """Each is int [bits, (row, column)]. The blocks of a cluster count as more warps."""

    register: np.ndarray
    lane: np.ndarray
    warp: np.ndarray

    @property
    def lanes(self) -> int:
        return 1 << len(self.lane)

    def table(self) -> np.ndarray:
        """[threads, registers, (row, column)]"""
        elements = np.zeros((1, 2), np.int64)
        for basis in np.concatenate(self):
            elements = np.concatenate([elements, elements ^ basis])
        return elements.reshape(-1, 1 << len(self.register), 2)


def linear_layout(given: Any) -> LinearLayout | None:
    """From text, a mapping of bases, or one of Triton's objects. None if it is none of those."""
    if isinstance(given, Mapping):
        bases = {str(name).removesuffix("_bases"): each for name, each in given.items()}
    elif isinstance(given, str) or type(given).__module__.startswith("triton"):
        bases = _bases_in(str(given))
    else:
        bases = {}
    if "lane" not in bases:
        return None
    if "reg" in bases:
        bases["register"] = bases.pop("reg")
    register, lane, warp, block = (_checked(name, bases.get(name, [])) for name in INPUTS)
    if len(register) + len(lane) + len(warp) + len(block) > MAX_BITS:
        raise Error(f"The linear layout is past the limit of {1 << MAX_BITS:,} slots over all its threads.")
    return LinearLayout(register, lane, np.concatenate([warp, block]))


def _bases_in(text: str) -> dict[str, Any]:
    if OTHER_ENCODINGS.search(text):
        raise Error(
            "Of Triton's layouts only the linear one is read, since the others depend on the tensor's shape. "
            "Convert it with Gluon's to_linear_layout(layout, shape)."
        )
    bases: dict[str, Any] = {}
    try:
        for name, listed in LISTED.findall(text):
            if name in bases:
                raise Error(f"The text gives the bases of {name} twice, but must hold one linear layout.")
            bases[name] = json.loads(re.sub(r",\s*\]", "]", listed))
        for name, basis in ARROW.findall(text):
            bases.setdefault(name, []).append(json.loads(f"[{basis}]"))
    except json.JSONDecodeError:
        raise Error("The linear layout's bases must be lists of numbers, as in lane = [[0, 1], [0, 2]].") from None
    if "lane" in bases and not re.search(r"\breg", text):
        raise Error("The linear layout has no register bases. Give them, even if there are none: register = [].")
    return bases


def _checked(name: str, bases: Any) -> np.ndarray:
    def is_a_pair(basis: Any) -> bool:
        if not isinstance(basis, list | tuple | np.ndarray) or len(basis) != 2:
            return False
        return all(isinstance(index, int | np.integer) and 0 <= index < 1 << MAX_BITS for index in basis)

    if not np.iterable(bases) or not all(map(is_a_pair, bases)):
        raise Error(f"The bases of {name} are {bases!r:.80}, but each must be a row and a column. Drop any batch axis.")
    return np.array(bases, np.int64).reshape(-1, 2)
