"""What names mean inside a pair of braces."""

import re
from typing import Any

from emu.machine.ptx.syntax import (
    TYPE_BITS,
    AddressByte,
    Bracketed,
    Negated,
    Offset,
    Pair,
    PtxLabel,
    PtxRegister,
    Selected,
)

_NUMBERED = re.compile(r"(.*\D)(0|[1-9]\d{0,8})")
_PARTS = re.compile(r"b[0-7]{1,4}|h[0-3]{1,2}")
_COMPONENTS = {name: at for names in ("xyzw", "rgba") for at, name in enumerate(names)}


def new_register(name: str, type: str, count: int) -> PtxRegister | list[PtxRegister]:
    """A vector is a list of registers, and so is a register too wide for the machine's."""
    bits = TYPE_BITS[type]
    parts = [PtxRegister(name, min(bits, 64)) for _ in range(count * max(1, bits // 64))]
    return parts if len(parts) > 1 else parts[0]


class PtxScope:
    def __init__(self, outer: "PtxScope | None" = None) -> None:
        self.outer = outer
        self.names: dict[str, Any] = {}
        self.ranges: dict[str, tuple[int, str, int]] = {}  # from %r<20>, to (20, its type, its vector's length)

    def resolved(self, operand: Any, mentions: dict[Any, None]) -> Any:
        """The operand with its names looked up. A name with no declaration stays as it is."""
        if isinstance(operand, str):
            found = self.names.get(operand) or self._look_up(operand)
            if isinstance(found, PtxLabel):
                found.is_used = True
            elif found is not operand:
                mentions.update(dict.fromkeys(found) if isinstance(found, list) else {found: None})
            return found
        if isinstance(operand, list):
            return [self.resolved(each, mentions) for each in operand]
        if isinstance(operand, Negated | Pair | Offset | Bracketed | AddressByte):
            return type(operand)(*(self.resolved(each, mentions) for each in operand))
        return operand

    def _look_up(self, name: str) -> Any:
        whole, _, component = name.partition(".")
        numbered = _NUMBERED.fullmatch(whole)
        scope: PtxScope | None = self
        while scope and whole not in scope.names:
            count, type, length = scope.ranges.get(numbered[1], (0, "", 0)) if numbered else (0, "", 0)
            if numbered and int(numbered[2]) < count:
                scope.names[whole] = new_register(whole, type, length)
            else:
                scope = scope.outer
        if not scope:
            return name
        found = scope.names[whole]
        if not component:
            return found
        if isinstance(found, PtxRegister) and _PARTS.fullmatch(component):
            return Selected(found, component)
        is_component = isinstance(found, list) and _COMPONENTS.get(component, len(found)) < len(found)
        return found[_COMPONENTS[component]] if is_component else name
