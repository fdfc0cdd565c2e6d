"""The combinations of formats that NVIDIA's matrix instructions take."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from emu.formats import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    E8M0,
    F16,
    F32,
    F64,
    S4,
    S8,
    S32,
    TF32,
    U4,
    U8,
    UE4M3,
    Format,
)


class Kind(NamedTuple):
    """A and B are each any of `inputs`, of which the first is the widest."""

    inputs: tuple[Format, ...]
    accumulators: tuple[Format, ...]
    name: str = ""  # what follows `kind::`, if mma.sync needs that
    scales: Format | None = None
    scale_count: int = 0  # for each row of A in one instruction: the 4 of `scale_vec::4X`

    @property
    def slot_bits(self) -> int:
        """Narrower inputs take as much room as the widest."""
        return self.inputs[0].bits

    def forms(self) -> Iterator["Form"]:
        saturations = (False,) if self.inputs[0].is_float else (False, True)
        for a, b, c, saturate in product(self.inputs, self.inputs, self.accumulators, saturations):
            is_fp8_by_another_name = self == F8F6F4 and a in FP8.inputs and b in FP8.inputs
            if not is_fp8_by_another_name:
                yield Form(self, a, b, c, saturate)


class Form(NamedTuple):
    kind: Kind
    a: Format
    b: Format
    c: Format
    saturate: bool


HALF = Kind((F16,), (F32, F16))
BRAIN = Kind((BF16,), (F32,))
TENSOR = Kind((TF32,), (F32,))
DOUBLE = Kind((F64,), (F64,))
FP8 = Kind((E4M3, E5M2), (F32, F16))
INT8 = Kind((S8, U8), (S32,))
INT4 = Kind((S4, U4), (S32,))

NARROW_FLOATS = (E4M3, E5M2, E3M2, E2M3, E2M1)
F8F6F4 = Kind(NARROW_FLOATS, (F32, F16), name="f8f6f4")
MXF8F6F4 = Kind(NARROW_FLOATS, (F32,), name="mxf8f6f4", scales=E8M0, scale_count=1)
MXF4 = Kind((E2M1,), (F32,), name="mxf4", scales=E8M0, scale_count=2)
MXF4_AS_NVF4 = MXF4._replace(name="mxf4nvf4")  # the same machine instruction
NVF4 = Kind((E2M1,), (F32,), name="mxf4nvf4", scales=UE4M3, scale_count=4)
NVF4_E8M0 = NVF4._replace(scales=E8M0)
BLACKWELL_KINDS = (F8F6F4, MXF8F6F4, MXF4, MXF4_AS_NVF4, NVF4, NVF4_E8M0)
