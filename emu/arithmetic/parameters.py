"""How a family declares its parameters, and describes the datapath that they make.

    fraction_bits: int = number(1, 40, 24, wording=FRACTION_BITS)

declares a whole number from 1 to 40, by default 24. Validation reads the limits. The search for a device's unit tries
23 and 25, and reports a hit in the parameter's own words: "keeps 23 bits below the largest exponent, not 24".
"""

from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, field
from typing import Any, Literal, get_args

# The kind says which values are a parameter's neighbours.
ParameterKind = Literal[
    "number",  # one more or less
    "divisor",  # of k, so half or twice as much
    "depth",  # half as much, since a deeper unit could not take the same inputs
    "nan",  # the bits of a NaN: another sign or payload
    "choice",  # each other word
    "switch",  # the opposite
    "order",  # a formula of additions: other brackets
    "format",  # none, since the inputs fix it
    "unknown",  # none: a field that a subclass added
]

FRACTION_BITS = "keeps {new} bits below the largest exponent, not {old}"
C_BITS = "keeps {new} bits of c, not {old}"
SUM_BITS = "has {new} bits for the sum, not {old}"
ROUNDING = "rounds the result {new}, not {old}"


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """All that is declared of one parameter. Its wording completes "The device ..."."""

    kind: ParameterKind
    limits: tuple[int, int] | None = None
    choices: tuple[str, ...] = ()
    wording: str = "has {name} = {new}, not {old}"
    wording_for: Mapping[Any, str] = field(default_factory=dict)  # for particular new values
    none_means: str | None = None  # the attribute that gives its value when it is None
    turns_on_near: str | None = None  # or None turns a feature off, and this attribute is a likely value for it
    needs_scales: bool = False  # it has no effect on a unit without them

    def as_field(self, default: Any = MISSING) -> Any:
        return field(default=default, metadata={"parameter": self})


def parameter_of(declared: Field) -> Parameter:
    if "parameter" in declared.metadata:
        return declared.metadata["parameter"]
    return Parameter(kind="switch" if declared.type is bool else "unknown")


def number(low: int, high: int, default: Any = MISSING, *, kind: ParameterKind = "number", **facts: Any) -> Any:
    """A whole-number parameter. It may be None only if that is its default."""
    return Parameter(kind=kind, limits=(low, high), **facts).as_field(default)


def choice(words: Any, default: Any = MISSING, **facts: Any) -> Any:
    """A parameter that is one of the words of a Literal type."""
    return Parameter(kind="choice", choices=get_args(words), **facts).as_field(default)


def switch(*, on: str, off: str, default: bool = False) -> Any:
    """A parameter that is true or false, with the wording for each setting."""
    return Parameter(kind="switch", wording_for={True: on, False: off}).as_field(default)


def format_field(default: Any = MISSING) -> Any:
    return Parameter(kind="format").as_field(default)


def saturation_switch() -> Any:
    return switch(on="saturates", off="does not saturate")


def nan_field(bits: int) -> Any:
    """The bits of every NaN result. The family's `nan_bits` gives the default."""
    wording = "gives the NaN {new:#x}, not {old:#x}"
    return number(0, (1 << bits) - 1, None, kind="nan", wording=wording, none_means="nan_bits")


def scale_span_field(least: int) -> Any:
    """How many products share a scale."""
    return number(least, 128, 32, kind="divisor", needs_scales=True)


@dataclass(frozen=True, kw_only=True)
class Datapath:
    """Where a unit loses bits. Stimulus is aimed at these places, and error bounds are taken from them.

    A width counts bits below the largest exponent. The defaults describe a unit that only rounds its sums to nearest.
    """

    term_widths: tuple[int, ...] = ()  # at which a product, a group of products or c is cut
    other_widths: tuple[int, ...] = ()  # at which anything else happens, such as a sum that wraps
    result_bits: int | None = None  # fraction bits of the result, if fewer than its format has
    aligns_terms: bool = False  # its trace has "align" events
    rounds_one_way: bool = False  # the result is rounded toward zero, up or down, not to nearest
    floor: int | None = None  # terms are never aligned to a smaller exponent
    headroom: int = 0  # how much a first stage, which merges products, adds to their exponent
    wraps_below: int | None = None  # a smaller exponent of a product wraps round to a large one
    saturates: bool = False
    scale_span: int | None = None  # products that share a scale, if the unit fixes that
