"""TVM's cooperative fetch: a flat copy spread over the threads of a workgroup. See docs/running/libraries.md."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from emu.catalog import get_target
from emu.errors import Error, whole_number
from emu.integers import ceil_div

__all__ = ["CooperativeFetch", "Owner", "Trace"]

WIDEST_VECTORIZED = 4  # bytes in an element


class Owner(NamedTuple):
    step: Any
    y: Any
    x: Any
    vector_lane: Any


@dataclass(frozen=True, kw_only=True)
class CooperativeFetch:
    """A copy of `extent` elements, split as (step, y, x, vector lane). threadIdx.z takes no part."""

    extent: int
    threads_x: int
    threads_y: int = 1
    vector: int = 1  # the width asked for; `width` is what the copy gets
    element_bytes: int = 4  # of the widest type that the copy touches

    def __post_init__(self) -> None:
        for name, size in vars(self).items():
            whole_number(name, size, 1)

    @property
    def width(self) -> int:
        return 1 if self.extent % self.vector or self.element_bytes > WIDEST_VECTORIZED else self.vector

    @property
    def steps(self) -> int:
        return ceil_div(self.extent, self.threads_y * self.threads_x * self.width)

    def owner(self, element: Any) -> Owner:
        """Who moves an element, or each of an array of them."""
        if np.any((element < 0) | (element >= self.extent)):
            raise Error(f"element is {element!r:.60}, but the copy has the elements 0 to {self.extent - 1}.")
        vectors, vector_lane = divmod(element, self.width)
        rows, x = divmod(vectors, self.threads_x)
        step, y = divmod(rows, self.threads_y)
        return Owner(step, y, x, vector_lane)

    def moves(self, x: Any, y: Any = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each step, the elements [lanes, width] that these threads move, and the mask [lanes] of those that do."""
        x, y = np.broadcast_arrays(x, y)
        for step in range(self.steps):
            first = ((step * self.threads_y + y) * self.threads_x + x) * self.width
            takes_part = (x < self.threads_x) & (y < self.threads_y) & (first < self.extent)
            yield first[..., None] + np.arange(self.width), takes_part


class ScheduleTrace:
    """What the rewriting pass remembers of a schedule: call these in the order of the schedule's instructions."""

    def __init__(self, target: Any, *, lanes: int | None = None) -> None:
        self._lanes = get_target(target).wave_sizes[0] if lanes is None else whole_number("lanes", lanes, 1)
        self._extents: dict[str, int] = {}

    def bind(self, axis: str, extent: int) -> None:
        """A loop bound to an axis such as "threadIdx.x". The latest binding counts."""
        if axis not in [f"{kind}.{name}" for kind in ("threadIdx", "blockIdx", "vthread") for name in "xyz"]:
            raise Error(f"axis is {axis!r}, but must be threadIdx, blockIdx or vthread, followed by .x, .y or .z.")
        self._extents[axis] = whole_number("extent", extent, 1)

    def warp_execution(self) -> None:
        """The annotation that a block runs on whole waves, which makes x the wave size."""
        self._extents["threadIdx.x"] = self._lanes

    def cooperative_fetch(self, extent: int, *, vector: int = 1, element_bytes: int = 4) -> CooperativeFetch:
        """The split of a copy that is annotated at this point."""
        if "threadIdx.x" not in self._extents:
            raise Error(
                "Nothing is bound to threadIdx.x yet, so TVM would split by -1. Call bind or warp_execution first."
            )
        x, y = self._extents["threadIdx.x"], self._extents.get("threadIdx.y", 1)
        return CooperativeFetch(extent=extent, threads_x=x, threads_y=y, vector=vector, element_bytes=element_bytes)


Trace = ScheduleTrace  # the public name, which `emu.arithmetic` has for another class too
