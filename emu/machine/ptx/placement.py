"""Where a kernel's variables lie, and the frames of the functions that it can call.

A function's frame is in local memory. It starts with its results and parameters, so that a caller can place them
knowing only their sizes. A function that can be called again before it returns also keeps its caller's registers there.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from emu.errors import Error
from emu.integers import round_up
from emu.machine.bytecode import codes
from emu.machine.ptx.syntax import PtxFunction, PtxModule, PtxRegister, PtxVariable, leaves, refusal

SHARED_START = 1024  # the driver keeps the memory before it
LEAST_DYNAMIC_ALIGN = 16
FRAME_ALIGN = 128
DEEPEST_RECURSION, LARGEST_RECURSIVE_STACK = 128, 1 << 17
LARGEST_STACK = 1 << 19  # as on a GPU
LARGEST_CONSTANTS = 1 << 17
LARGEST_GLOBALS, LARGEST_UNUSED = 1 << 30, 1 << 20  # all that a kernel uses, and each one that it does not


def packed(items: Iterable[Any], start: int = 0) -> tuple[dict[Any, int], int]:
    """The offset of each variable or register, and the end of the last."""
    offsets = {}
    for item in items:
        size, align = (item.size, item.align) if isinstance(item, PtxVariable) else (register_bytes(item),) * 2
        offsets[item] = round_up(start, align)
        start = offsets[item] + size
    return offsets, start


def register_bytes(register: PtxRegister) -> int:
    return max(1, register.bits // 8)


class Frame(NamedTuple):
    offsets: dict[Any, int]
    saved: int | None  # where the registers are kept, if they are
    size: int


class VariablePlaces:
    def __init__(self, module: PtxModule, kernel: PtxFunction) -> None:
        used = _reachable(kernel)
        self.functions = [each for each in used if isinstance(each, PtxFunction) and each.body is not None]
        variables = sorted((each for each in used if isinstance(each, PtxVariable)), key=lambda each: each.line)
        for each in variables:
            if each.is_external and each.space != "shared" and not each.size:
                raise refusal(each.line, f"{each.name} is defined in another module. Link the two first.")
        self.parameters, end = packed(kernel.parameters)
        self.constants, self.constant_bytes = packed([each for each in module.variables if each.space == "const"], end)
        if self.constant_bytes > LARGEST_CONSTANTS:
            raise Error(
                f"The parameters and constants take {self.constant_bytes:,} bytes, more than a GPU has for them."
            )
        self._place_shared([each for each in variables if each.space == "shared"])
        self._place_globals(variables, module.variables)
        self._callees = self._call_graph()
        self.frames = {function: self._frame(function) for function in self.functions}
        self.local_bytes = self._deepest_stack(kernel)

    def _place_shared(self, variables: list[PtxVariable]) -> None:
        dynamic = [each for each in variables if each.is_external]
        self.shared, end = packed([each for each in variables if not each.is_external], SHARED_START)
        if dynamic:
            end = round_up(end, max(LEAST_DYNAMIC_ALIGN, *(each.align for each in dynamic)))
        self.shared |= dict.fromkeys(dynamic, end)
        self.static_shared = end - SHARED_START

    def _place_globals(self, used: list[PtxVariable], declared: list[PtxVariable]) -> None:
        """Those that the kernel does not use get a place too, while there is room, so that `symbols` may name them."""
        room = range(codes.FIRST_VARIABLE + 1, codes.FIRST_ARRAY)
        wanted = [each for each in used if each.space == "global"]
        if len(wanted) > len(room):
            raise Error(f"The kernel uses {len(wanted)} global variables, past wavemu's limit of {len(room)}.")
        if (size := sum(each.size for each in wanted)) > LARGEST_GLOBALS:
            raise Error(f"The kernel's global variables take {size:,} bytes, past the limit of {LARGEST_GLOBALS:,}.")
        others = [each for each in declared if each.space == "global" and each.size <= LARGEST_UNUSED]
        self.regions = dict(zip(dict.fromkeys([*wanted, *others]), room, strict=False))

    def _call_graph(self) -> dict[PtxFunction, set[PtxFunction]]:
        """A call through a pointer may reach any function."""
        graph = {}
        for function in self.functions:
            calls = [each.operands for each in function.statements if each.opcode.partition(".")[0] == "call"]
            callees = {next((x for x in operands if not isinstance(x, list)), None) for operands in calls}
            is_indirect = any(isinstance(each, PtxRegister) for each in callees)
            graph[function] = {each for each in self.functions[1:] if is_indirect or each in callees}
        return graph

    def _called_from(self, function: PtxFunction) -> set[PtxFunction]:
        found: set[PtxFunction] = set()
        waiting = [function]
        while waiting:
            new = self._callees[waiting.pop()] - found
            found |= new
            waiting += new
        return found

    def _frame(self, function: PtxFunction) -> Frame:
        interface = [] if function.is_kernel else [*function.results, *function.parameters]
        own = [
            each
            for each in function.mentions
            if isinstance(each, PtxVariable) and each.space in ("local", "param") and each not in function.parameters
        ]
        offsets, end = packed(dict.fromkeys([*interface, *own]))
        saved = None
        if function in self._called_from(function):
            saved = round_up(end, 8)
            end = saved + 8 * (1 + sum(isinstance(each, PtxRegister) for each in function.mentions))
        return Frame(offsets, saved, round_up(end, FRAME_ALIGN) if self._callees[function] else round_up(end, 16))

    def _deepest_stack(self, kernel: PtxFunction) -> int:
        """No chain of calls holds a function twice, unless it is recursive."""
        total = sum(frame.size for frame in self.frames.values())
        recursive = sum(frame.size for frame in self.frames.values() if frame.saved is not None)
        total += min(DEEPEST_RECURSION * recursive, LARGEST_RECURSIVE_STACK)
        if total > LARGEST_STACK:
            raise Error(
                f"{kernel.name} needs {total:,} bytes of local memory, but a thread can have {LARGEST_STACK:,}."
            )
        return total

    def address(self, variable: PtxVariable) -> tuple[int, int] | None:
        """(space, address), unless it is in a frame."""
        if variable in self.regions:
            return codes.GLOBAL, codes.start_of(self.regions[variable])
        for space, offsets in ((codes.SHARED, self.shared), (codes.CONSTANT, self.constants | self.parameters)):
            if variable in offsets:
                return space, offsets[variable]
        return None


def _reachable(kernel: PtxFunction) -> list[Any]:
    """The kernel first, and then all that it names, directly or not."""
    found: dict[Any, None] = {kernel: None}
    waiting: list[Any] = [kernel]
    while waiting:
        item = waiting.pop()
        named = item.mentions if isinstance(item, PtxFunction) else leaves([value for _, value in item.initial])
        new = [each for each in named if isinstance(each, PtxFunction | PtxVariable) and each not in found]
        found |= dict.fromkeys(new)
        waiting += [each for each in new if not (isinstance(each, PtxFunction) and each.is_kernel)]
    return [each for each in found if each is kernel or not (isinstance(each, PtxFunction) and each.is_kernel)]
