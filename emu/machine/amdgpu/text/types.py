"""LLVM's types, and how they lie in an AMD GPU's memory. Equal types are one object."""

from dataclasses import dataclass
from functools import cache, cached_property

from emu.integers import ceil_div, round_up

FLAT, GLOBAL, LDS, CONSTANT, PRIVATE, FAT_POINTER, RESOURCE = 0, 1, 3, 4, 5, 7, 8
POINTER_BITS = {FLAT: 64, GLOBAL: 64, LDS: 32, CONSTANT: 64, PRIVATE: 32, FAT_POINTER: 160, RESOURCE: 128}
WORD = 32
REGISTER = 64  # bits that one of the machine's registers holds


@dataclass(frozen=True, eq=False)
class IrType:
    kind: str  # integer, float, pointer, vector, array, struct, or one that has no values, such as void
    name: str
    bits: int = 0  # of a scalar or a vector
    format: str = ""  # of a float
    space: int = 0  # of a pointer
    members: tuple["IrType", ...] = ()  # a vector or an array has just one, `count` times
    count: int = 0
    is_packed: bool = False

    def __str__(self) -> str:
        return self.name

    @cached_property
    def scalar(self) -> "IrType":
        return self.members[0] if self.kind == "vector" else self

    @cached_property
    def is_aggregate(self) -> bool:
        return self.kind in ("array", "struct")

    def member(self, index: int) -> "IrType":
        return self.members[index if self.kind == "struct" else 0]

    @cached_property
    def length(self) -> int:
        """The scalars in a value."""
        if self.kind == "struct":
            return sum(each.length for each in self.members)
        return self.count * self.members[0].length if self.members else int(self.bits > 0)

    @cached_property
    def widths(self) -> list[int]:
        """The bits of each of those."""
        if self.kind == "struct":
            return [width for each in self.members for width in each.widths]
        return self.members[0].widths * self.count if self.members else [self.bits] * self.length

    @cached_property
    def register_widths(self) -> list[int]:
        """How a value is cut up when it must sit in registers. Narrow elements share words, as on the GPU."""
        if self.kind == "vector" and self.scalar.bits in (4, 8, 16):
            return split_evenly(self.bits, WORD)
        return [part for width in self.widths for part in split_evenly(width, REGISTER)]

    @cached_property
    def align(self) -> int:
        if self.is_aggregate:
            return 1 if self.is_packed else max((each.align for each in self.members), default=1)
        natural = 1 << (max(1, ceil_div(self.bits, 8)) - 1).bit_length()
        return min(natural, 8) if self.kind == "integer" else natural

    @cached_property
    def offsets(self) -> list[int]:
        """Of a structure's members, and then of its end."""
        offsets, end = [], 0
        for each in self.members:
            offsets.append(end if self.is_packed else round_up(end, each.align))
            end = offsets[-1] + each.size
        return [*offsets, end]

    def offset(self, index: int) -> int:
        return self.offsets[index] if self.kind == "struct" else index * self.members[0].size

    @cached_property
    def size(self) -> int:
        """Bytes from one to the next in an array."""
        if self.kind == "array":
            return self.offset(self.count)
        return int(round_up(self.offsets[-1] if self.kind == "struct" else ceil_div(self.bits, 8), self.align))


def split_evenly(total: int, most: int) -> list[int]:
    """[32, 32, 8], from 72 and 32."""
    return [min(most, total - start) for start in range(0, total, most)]


LONGEST_NAME = 120  # a type that nests others many times over could otherwise have a name of any length


@cache
def integer(bits: int) -> IrType:
    return IrType("integer", f"i{bits}", bits)


@cache
def pointer(space: int) -> IrType:
    return IrType("pointer", f"ptr addrspace({space})" if space else "ptr", POINTER_BITS[space], space=space)


@cache
def vector(element: IrType, count: int) -> IrType:
    return IrType("vector", f"<{count} x {element}>", count * element.bits, members=(element,), count=count)


@cache
def array(element: IrType, count: int) -> IrType:
    return IrType("array", f"[{count} x {element}]"[:LONGEST_NAME], members=(element,), count=count)


@cache
def struct(members: tuple[IrType, ...], is_packed: bool) -> IrType:
    name = f"{{ {', '.join(map(str, members))} }}"[:LONGEST_NAME]
    return IrType("struct", name, members=members, count=len(members), is_packed=is_packed)


def shaped_like(shape: IrType, element: IrType) -> IrType:
    return vector(element, shape.count) if shape.kind == "vector" else element


VOID, METADATA = IrType("void", "void"), IrType("metadata", "metadata")
BOOLEAN, BYTE, I32, I64 = (integer(bits) for bits in (1, 8, 32, 64))
FLOAT_TYPES = {
    name: IrType("float", name, bits, format)
    for name, bits, format in (("half", 16, "f16"), ("bfloat", 16, "bf16"), ("float", 32, "f32"), ("double", 64, "f64"))
}
NAMED = {each.name: each for each in (VOID, METADATA, BOOLEAN, BYTE, integer(16), I32, I64, *FLOAT_TYPES.values())}
