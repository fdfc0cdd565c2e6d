"""What all built-in families of dot-product units share."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from emu.arithmetic import exact
from emu.arithmetic.exact import Term
from emu.arithmetic.parameters import Datapath, format_field, number, parameter_of
from emu.arithmetic.reading import Reading
from emu.arithmetic.step import Step
from emu.arithmetic.trace import SILENT, Trace
from emu.compiled.vector import Rounding, Vector
from emu.errors import Error, listing, require_choice, whole_number
from emu.evidence import CUSTOM, Evidence
from emu.formats import F32, Format, get_format

MAX_DEPTH = 128
Scales = list[tuple[int, int]]  # for each k, the bytes of A's and B's scales


class Arithmetic(Protocol):
    """Any object with these is an arithmetic. On a scaled instruction, `step` also gets `a_scale` and `b_scale`."""

    @property
    def depth(self) -> int: ...

    def step(self, a_bits: Sequence[int], b_bits: Sequence[int], c_bits: int) -> int: ...


@dataclass(frozen=True, kw_only=True)
class Family:
    """One step takes `depth` products and the accumulator, and its result is the next step's accumulator.

    A family gives `define`, the plain definition, and `vector_step`, its compiled twin. The twin sees decoded inputs
    and not their formats, so units that differ only in those share a kernel.
    """

    a: Format = format_field()
    b: Format = format_field()
    accumulator: Format = format_field(F32)
    depth: int = number(
        1,
        MAX_DEPTH,
        kind="depth",
        wording="rounds after every {new} products, not every {old}",
        wording_for={1: "rounds after every product, not every {old}"},
    )
    # Not an argument, so that dataclasses.replace() cannot carry a grade over to a changed unit.
    evidence: Evidence = field(default=CUSTOM, init=False, compare=False, repr=False)

    accumulators: ClassVar[tuple[Format, ...]] = (F32,)

    def __post_init__(self) -> None:
        for declared in fields(self):
            name, given, parameter = declared.name, getattr(self, declared.name), parameter_of(declared)
            if given is None and declared.default is None:
                continue
            if parameter.limits:
                object.__setattr__(self, name, whole_number(name, given, *parameter.limits))
            elif parameter.kind == "choice":
                require_choice(name, given, parameter.choices)
            elif parameter.kind == "format":
                object.__setattr__(self, name, get_format(given))
            elif parameter.kind == "switch" and not isinstance(given, bool):
                raise Error(f"{name} is {given!r}, but must be true or false.")
        self.require(
            self.accumulator in self.accumulators,
            f"accumulates into {listing(self.accumulators)}, not {self.accumulator}",
        )
        for format in (self.a, self.b):
            self.require(self.takes(format), f"does not take {format} inputs into {self.accumulator}")
        self.validate()

    def require(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise Error(f"{type(self).__name__} {otherwise}.")

    def takes(self, format: Format) -> bool:
        return format.is_float and format.signed and format.bits <= 32

    def validate(self) -> None:
        """Refuse parameters that do not fit each other."""

    def graded(self, evidence: Evidence) -> Self:
        twin = copy.copy(self)
        object.__setattr__(twin, "evidence", evidence)
        return twin

    def reading(self, format: Format) -> Reading:
        return Reading(format=format)

    @cached_property
    def readings(self) -> tuple[Reading, Reading]:
        return self.reading(self.a), self.reading(self.b)

    @property
    def scale_format(self) -> Format | None:
        return getattr(self, "scales", None)

    @property
    def datapath(self) -> Datapath:
        return Datapath()

    @property
    def registers_wide(self) -> int:
        """Vector registers of outputs that are worked on together: more hide latency, until they spill."""
        return 4

    @property
    def has_ordinary_route(self) -> bool:
        return False

    @property
    def products_fit_f32(self) -> bool:
        """Whether every product of two significands is exact in f32."""
        product_bits = (self.a.fraction_bits + 1) + (self.b.fraction_bits + 1)
        return product_bits <= F32.fraction_bits + 1

    @property
    def scaled_together(self) -> list[Sequence[int]]:
        """The sets of a step's products that all take one block scale."""
        return [range(self.depth)]

    def repairs(self) -> dict[str, dict[str, Any]]:
        """For each known defect that this unit has, the parameters that would mend it."""
        return {}

    def step(
        self,
        a_bits: Sequence[int],
        b_bits: Sequence[int],
        c_bits: int,
        *,
        a_scale: Sequence[int] | None = None,
        b_scale: Sequence[int] | None = None,
        trace: Trace = SILENT,
    ) -> int:
        """The plain definition, on bits. S scale bytes cover depth / S products each."""
        if not len(a_bits) == len(b_bits) == self.depth:
            raise Error(f"A step takes {self.depth} elements of a and of b, but got {len(a_bits)} and {len(b_bits)}.")
        scales: Scales = []
        if self.scale_format:
            if a_scale is None or b_scale is None or not len(a_scale) == len(b_scale) > 0:
                raise Error("This unit is scaled: pass a_scale and b_scale, two lists of bytes of one length.")
            places = (k * len(a_scale) // self.depth for k in range(self.depth))
            scales = [(int(a_scale[place]), int(b_scale[place])) for place in places]
        a = _read_side("a", self.readings[0], a_bits, trace)
        b = _read_side("b", self.readings[1], b_bits, trace)
        return self.define(a, b, _bits(self.accumulator, c_bits), scales, trace)

    def define(self, a: list[Term], b: list[Term], c_bits: int, scales: Scales, trace: Trace) -> int:
        raise NotImplementedError

    def vector_step(self, step: Step) -> Vector:
        raise NotImplementedError


def datapath_of(unit: Arithmetic) -> Datapath:
    """Nothing is known of an object that belongs to no family."""
    return unit.datapath if isinstance(unit, Family) else Datapath()


def _read_side(side: str, reading: Reading, elements: Sequence[int], trace: Trace) -> list[Term]:
    return [read(reading, _bits(reading.format, bits), f"{side}{k}", trace) for k, bits in enumerate(elements)]


def _bits(format: Format, given: Any) -> int:
    if not isinstance(given, int | np.integer) or int(given) >> 8 * format.dtype.itemsize:
        raise Error(f"A step takes bits as unsigned integers, but got {given!r} for {format}. emu.to_bits gives them.")
    return int(given)


def read(reading: Reading, bits: int, name: str, trace: Trace) -> Term:
    term = reading.term(bits)
    if reading.flush != "none" and (stored := exact.decode(reading.format, bits)).is_subnormal:
        trace.add("flush", name, stored.value, 0)
    return term


def terms_of(a: list[Term], b: list[Term], c: Term, trace: Trace) -> dict[str, Term]:
    """The products, named p0, p1, ..., and then c."""
    terms = {f"p{k}": x.times(y) for k, (x, y) in enumerate(zip(a, b, strict=True))} | {"c": c}
    for name, term in terms.items():
        if term.kind == "finite":
            trace.add("term", name, term.value, exponent=term.exponent)
    return terms


def consecutive_groups(depth: int, groups: int) -> list[range]:
    """The k of each group, for groups of equal size."""
    size = depth // groups
    return [range(start, start + size) for start in range(0, depth, size)]


def ieee_special(terms: dict[str, Term], format: Format, nan: int, trace: Trace) -> int | None:
    """The result's bits if an Inf or a NaN among the terms decides it."""
    invalid = [name for name, term in terms.items() if term.kind == "nan"]
    infinite = {term.sign: name for name, term in terms.items() if term.kind == "inf"}
    if invalid or len(infinite) == 2:
        trace.add("special", f"{invalid[0]} is NaN" if invalid else f"{infinite[1]} is +Inf and {infinite[-1]} is -Inf")
        return nan
    for sign, name in infinite.items():
        trace.add("special", f"{name} is {'+' if sign > 0 else '-'}Inf")
        return exact.infinity(format, sign)
    return None


def align(name: str, value: int, grid: int, rounding: Rounding, trace: Trace) -> int:
    """Cut a value to a multiple of 2**grid."""
    kept = exact.to_grid(value, grid, rounding)
    if value:
        trace.add("align", name, value, kept, grid)
    return kept


def round_result(
    format: Format, value: int, trace: Trace, rounding: Rounding = "nearest_even", fraction_bits: int | None = None
) -> int:
    """The bits of a value in an IEEE-like format. In every rounding, overflow is Inf and underflow keeps its sign."""
    fraction_bits = format.fraction_bits if fraction_bits is None else fraction_bits
    grid = max(exact.lg(value), format.min_exponent) - fraction_bits
    kept = exact.to_grid(value, grid, rounding)
    trace.add("round", f"the {format} result", value, kept, grid)
    return exact.encode(format, kept, -1 if value < 0 else 1)
