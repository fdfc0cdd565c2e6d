"""Where a kernel's arguments and variables lie.

Constant memory holds the arguments, the runtime's hidden arguments, the dispatch packet, and then private constants.
"""

import struct

from emu.errors import Error
from emu.integers import round_up
from emu.machine.amdgpu.text import types
from emu.machine.amdgpu.text.module import IrModule
from emu.machine.amdgpu.text.syntax import IrFunction, IrGlobal, refusal
from emu.machine.bytecode import codes
from emu.machine.bytecode.kernel import LaunchShape

HIDDEN_BYTES, PACKET_BYTES = 256, 64
# Among the hidden arguments. The others are zero.
GRID_IN_BLOCKS, BLOCK, DIMENSIONS, DYNAMIC_LDS = 0, 12, 64, 120
MOST_VARIABLE_BYTES = 1 << 30
MOST_CONSTANT_BYTES = 1 << 26


class MemoryPlan:
    def __init__(self, module: IrModule, kernel: IrFunction, names: list[str]) -> None:
        self.arguments, end = [], 0
        for parameter in kernel.parameters:
            self.arguments.append(round_up(end, parameter.align))
            end = self.arguments[-1] + (parameter.pointee or parameter.type).size
        self.hidden = round_up(end, 8)
        self.packet = self.hidden + HIDDEN_BYTES
        self.constant_bytes = self.packet + PACKET_BYTES
        self.static_shared = 0
        self.variables = {name: found for name in names if (found := module.variable(name))}
        self.addresses: dict[str, int] = {}  # each in its own space
        self.regions: dict[str, int] = {}
        dynamic = [each for each in self.variables.values() if each.space == types.LDS and each.is_external]
        # As the back end does, so that padding is least.
        for variable in sorted(self.variables.values(), key=lambda each: -each.align):
            if variable not in dynamic:
                self._place(variable)
        self.static_shared = round_up(self.static_shared, max((each.align for each in dynamic), default=1))
        self.addresses |= {each.name: self.static_shared for each in dynamic}
        total = sum(self.variables[name].initial.type.size for name in self.regions)
        if total > MOST_VARIABLE_BYTES or self.constant_bytes > MOST_CONSTANT_BYTES:
            raise Error(
                f"The kernel has {total:,} bytes of variables and {self.constant_bytes:,} of arguments and constants, "
                f"but wavemu's limits are {MOST_VARIABLE_BYTES:,} and {MOST_CONSTANT_BYTES:,}."
            )

    def _place(self, variable: IrGlobal) -> None:
        name, size = variable.name, variable.initial.type.size
        if variable.space == types.LDS:
            self.addresses[name] = round_up(self.static_shared, variable.align)
            self.static_shared = self.addresses[name] + size
        elif variable.space not in (types.FLAT, types.GLOBAL, types.CONSTANT):
            raise refusal(variable.line, f"{name} is in address space {variable.space}, which holds no variables.")
        elif variable.is_external:
            raise refusal(variable.line, f"{name} is declared but not defined. Link the module that defines it.")
        elif variable.is_private_constant:
            offset = round_up(self.constant_bytes, variable.align)
            self.addresses[name], self.constant_bytes = codes.CONSTANT_WINDOW + offset, offset + size
        else:
            self.regions[name] = codes.FIRST_VARIABLE + len(self.regions)
            if self.regions[name] >= codes.FIRST_ARRAY:
                raise Error(f"The kernel has more than {len(self.regions) - 1} global variables, wavemu's limit.")
            self.addresses[name] = codes.start_of(self.regions[name])

    def pointer_to(self, name: str) -> types.IrType:
        return types.pointer(self.variables[name].space)

    def hidden_arguments(self, shape: LaunchShape) -> dict[int, bytes]:
        """As in version 5 of AMD's code objects, and HSA's kernel dispatch packet."""
        threads = [groups * size for groups, size in zip(shape.grid, shape.block, strict=True)]
        if max(threads) >> 32:
            raise Error(f"grid and block make {max(threads):,} threads along one axis, but that must fit 32 bits.")
        dimensions = max((axis + 1 for axis, count in enumerate(threads) if count > 1), default=1)
        shared = self.static_shared + shape.shared
        return {
            self.hidden + GRID_IN_BLOCKS: struct.pack("<3I", *shape.grid),
            self.hidden + BLOCK: struct.pack("<3H", *shape.block),
            self.hidden + DIMENSIONS: struct.pack("<H", dimensions),
            self.hidden + DYNAMIC_LDS: struct.pack("<I", shape.shared),
            self.packet: struct.pack("<2x4H2x3I4xI", dimensions, *shape.block, *threads, shared),
        }
