"""A compiler's index map, however it is written, as a list of which element it puts in which slot."""

import inspect
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from emu import Error, Layout

LANE_WORDS = ("lane", "thread", "tid", "tx")  # how the first parameter of a function from slots to elements begins
LIMIT = 1 << 20  # on an index that a map gives


class Claim(NamedTuple):
    places: np.ndarray  # [entries, (lane, slot)]
    elements: np.ndarray  # [entries, (block, row, column)]
    lanes: int | None = None  # if it describes a whole wave; a function from elements need not list copies
    slots: int | None = None  # in each lane, if it was given as a table
    reading: str = ""  # how it was read, if not as it is documented first
    is_dealt_out: bool = False  # its slots were reordered, to stand as the instructions take them

    def transposed(self) -> "Claim":
        return self._replace(elements=self.elements[:, [0, 2, 1]])

    def table(self) -> np.ndarray:
        """[lanes, slots, (block, row, column)] of a claim that was given as one."""
        table = np.full((self.lanes or 0, self.slots or 0, 3), -1)
        table[tuple(self.places.T)] = self.elements
        return table


def claims(name: str, given: Any, truth: np.ndarray, b_indexed: str | None) -> list[Claim]:
    """Each way in which `given` can be read, the plainest first. `truth` is the hardware's table."""
    shape = tuple((truth.max(axis=(0, 1)) + 1).tolist())
    words = _parameters(given)
    flips = _flips_of_b(words, b_indexed) if name == "b" else [False]
    found, failure = [], None
    for read, flipped in product(_readers(given, words, truth), flips):
        try:
            claim = read((shape[0], shape[2], shape[1]) if flipped else shape)
        except Exception as problem:  # the user's function, outside its domain
            failure = failure or problem
            continue
        if flipped:
            reading = f"{claim.reading} and indexed (n, k)" if claim.reading else "indexed (n, k)"
            claim = claim.transposed()._replace(reading=reading)
        found.append(claim)
    if not found:
        raise Error(
            f"{name} cannot be read as a lane map: {failure!r}. Give an emu.Layout, a CuTe or Triton layout, or a "
            f"function from (row, column) of a {shape[1]}x{shape[2]} tile to (lane, slot)."
        ) from failure
    return found


def _flips_of_b(words: list[str], b_indexed: str | None) -> list[bool]:
    """Whether B's map is indexed (n, k). Both are tried unless the user, or a parameter named k, says which."""
    if b_indexed:
        return [b_indexed == "nk"]
    if len(words) == 2 and "k" in words:
        return [words[0] != "k"]
    return [False, True]


def _parameters(given: Any) -> list[str]:
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(given).parameters.values()
        return [each.name.lower() for each in parameters if each.default is each.empty]
    return []


def _readers(given: Any, words: list[str], truth: np.ndarray) -> Iterator[Callable[[tuple[int, ...]], Claim]]:
    """For each thing that `given` might be, a function from the tile's shape to what it then claims."""
    if not callable(given):
        yield lambda shape: of_table((given if isinstance(given, Layout) else Layout(given)).table)
        return
    if not (words and words[0].startswith(LANE_WORDS)):
        yield lambda shape: _of_elements(given, shape, len(words) == 3)
    yield lambda shape: _of_slots(given, truth)


def of_table(table: np.ndarray) -> Claim:
    used = table[..., 0] >= 0
    if not used.any() or table.max() >= LIMIT:
        raise Error("The map uses no slot, or names an element far outside any tile.")
    return Claim(np.argwhere(used), table[used], lanes=table.shape[0], slots=table.shape[1])


def _of_elements(function: Callable[..., Any], shape: tuple[int, ...], takes_block: bool) -> Claim:
    """It gives (lane, slot), or a list of them for copies, or None for nowhere."""
    entries = []
    for element in np.ndindex(shape[0] if takes_block else 1, *shape[1:]):
        result = function(*element) if takes_block else function(*element[1:])
        entries += [(*_indices(place, (2,)), *element) for place in _copies(result)]
    return _claim(entries)


def _copies(result: Any) -> Any:
    if result is None:
        return []
    is_list = not len(result) or np.iterable(result[0])
    return result if is_list else [result]


def _of_slots(function: Callable[..., Any], truth: np.ndarray) -> Claim:
    """It does not say its wave size. If it fills the tile exactly at another size only, it is for that one."""
    lanes, slots = truth.shape[:2]
    wanted = np.unique(truth[truth[..., 0] >= 0], axis=0)
    own = _over_wave(function, lanes, slots)
    if np.array_equal(np.unique(own.elements, axis=0), wanted):
        return own
    for size in (2 * lanes, lanes // 2):
        with suppress(Exception):  # the user's function, outside its domain
            other = _over_wave(function, size, lanes * slots // size)
            if len(other.elements) == len(wanted) and np.array_equal(np.unique(other.elements, axis=0), wanted):
                return other
    return own


def _over_wave(function: Callable[..., Any], lanes: int, slots: int) -> Claim:
    """It gives (row, column) or (block, row, column), or None for a slot that holds nothing."""
    entries = []
    for place in np.ndindex(lanes, slots):
        result = function(*place)
        if result is None:
            continue
        element = _indices(result, (2, 3))
        if len(element) == 2:
            element = (0, *element)
        if min(element) >= 0:
            entries.append((*place, *element))
    return _claim(entries)._replace(lanes=lanes, reading="a function from (lane, slot) to (row, column)")


def _indices(result: Any, lengths: tuple[int, ...]) -> tuple[int, ...]:
    indices = tuple(map(operator.index, result))
    if len(indices) not in lengths or max(map(abs, indices)) >= LIMIT:
        raise Error(f"it gave {result!r}, not a pair of indices")
    return indices


def _claim(entries: list[tuple[int, ...]]) -> Claim:
    if not entries:
        raise Error("it puts no element in any slot")
    table = np.unique(entries, axis=0)
    return Claim(table[:, :2], table[:, 2:])
