"""What a vendor's folder tells the catalogue about one target."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from emu.errors import Error, listing
from emu.evidence import Evidence
from emu.formats import Format
from emu.fragments import ORDERS, ROLES, FragmentType, Product
from emu.isa import Instruction
from emu.layout import Layout

KIB = 1024


class Unavailable(Error):
    """A convention has no fragment of this shape and format, though another might."""


class Request(NamedTuple):
    """The arguments of `emu.fragment`, checked and spelt one way."""

    target: "Target"
    convention: str
    use: str
    m: int
    n: int
    k: int
    format: Format
    order: str | None
    lanes: int

    @property
    def role(self) -> str:
        """The operand whose lane map it takes: a, b or c."""
        return ROLES[self.use].replace("d", "c")

    def build(self, layout: Layout, product: Callable[[Format, Format, Format], Product], **rules: Any) -> FragmentType:
        """Unless the rules say otherwise, it loads and stores in the order of its declaration, if it has one."""
        orders = (self.order,) if self.order and self.role != "c" else ORDERS
        rules = {"loads_from": orders, "stores_to": orders} | rules
        given = {name: getattr(self, name) for name in ("convention", "use", "m", "n", "k", "format", "order")}
        return FragmentType(target=self.target.name, layout=layout, product=product, **given, **rules)

    def dense(self) -> list[Instruction]:
        """The instructions that fragments can be made of."""
        plain = (op for op in self.target.forms(self.lanes) if not op.sparse and not op.a_scale and op.blocks == 1)
        return [op for op in plain if op.a.layout and op.b.layout]  # a fragment lives in registers

    def among(self, candidates: Iterable[Instruction], a: Format, b: Format, c: Format) -> Instruction:
        """The first candidate with these formats."""
        for op in candidates:
            if (op.a.format, op.b.format, op.c.format) == (a, b, c):
                return op
        known = listing(f"{op.a.format} x {op.b.format} -> {op.c.format}" for op in self.dense() if op.a.format == a)
        raise Error(
            f"wavemu models no mma_sync for {a} x {b} -> {c} at {self.m}x{self.n}x{self.k} on {self.target.name} "
            f"({self.convention}). With {a}, its instructions are {known}."
        )


Convention = Callable[[Request], FragmentType]
Modifier = Callable[[Instruction, dict[str, int]], Instruction]


def unscaled(formats: Mapping[str, Format]) -> dict[str, tuple[Format, None]]:
    """Spellings of formats that imply no scales."""
    return {name: (format, None) for name, format in formats.items()}


def no_modifiers(op: Instruction, settings: dict[str, int]) -> Instruction:
    require_settings(op, settings, {})
    return op


def require_settings(op: Instruction, settings: Mapping[str, int], legal: Mapping[str, Sequence[int]]) -> None:
    for name, value in settings.items():
        if name not in legal:
            raise Error(
                f"{op.name} on {op.target} does not take {name}. It takes {listing(legal, 'and') or 'no modifier'}."
            )
        if value not in legal[name]:
            raise Error(f"{name} is {value}, but {op.name} on {op.target} takes {listing(legal[name])}.")


@dataclass(frozen=True, kw_only=True, eq=False)
class Target:
    name: str
    description: str
    aliases: tuple[str, ...] = ()
    brand: str = ""  # a pattern for what may stand before a name, such as its maker, in lower case and with no spaces
    # By the chip that they are built for, a pattern for products' names in lower case, with one space between words.
    products: Mapping[str, str] = field(default_factory=dict)
    wave_sizes: tuple[int, ...]  # the default first
    group_sizes: tuple[int, ...] = ()  # lanes of the instructions that several waves issue together
    # By wave size. Forms of one name that differ in format follow each other.
    rows: Callable[[int], Iterable[Instruction]]
    unlisted: Callable[[str], list[Instruction]] = lambda mnemonic: []  # forms too many to list, found only by name
    mnemonic: Callable[[str], str] = lambda name: name  # from any lower-case spelling of an instruction to one
    has_types: Callable[[Instruction, str], bool] = lambda op, name: True  # those that a name's suffixes may give
    preference: Callable[[Instruction], Any] = lambda op: op.k  # the greatest, and the first of those, is the default
    modifiers: tuple[str, ...] = ()
    value_of_true: Callable[[Instruction, str], int] = lambda op, modifier: 1
    modify: Modifier = no_modifiers
    # Modifiers that choose formats: from a form to the settings that select it.
    selectors: Callable[[Instruction], dict[str, int]] = lambda op: {}
    conventions: Mapping[str, Convention] = field(default_factory=dict)  # the default first
    uses: tuple[str, ...] = ("matrix_a", "matrix_b", "accumulator")
    spellings: Mapping[str, tuple[Format, Format | None]] = field(default_factory=dict)  # to an input and its scales
    hints: Mapping[Format, str] = field(default_factory=dict)  # for an accumulator that it lacks
    omissions: Mapping[str, str] = field(default_factory=dict)  # from a pattern of names that we lack, to what we say
    shared_memory: int  # bytes that one workgroup can have

    @cache  # noqa: B019 - targets live as long as the process
    def forms(self, lanes: int) -> tuple[Instruction, ...]:
        return tuple(self.rows(lanes))


def own_map(request: Request, note: str = "", **rules: Any) -> FragmentType:
    """The convention in which a fragment is one instruction's operand, in that instruction's own order."""
    fitting = [op for op in request.dense() if (op.m, op.n, op.k) == (request.m, request.n, request.k)]
    for op in fitting:
        operand = op.operands[request.role]
        if operand.format == request.format and operand.layout:
            known = operand.layout.evidence
            layout = operand.layout.graded(Evidence(known, note + known.source))
            return request.build(layout, lambda *formats: Product(request.among(fitting, *formats)), **rules)
    target, size = request.target, f"{request.m}x{request.n}x{request.k}"
    shapes = [
        f"{op.m}x{op.n}x{op.k}" + (f" with lanes={lanes}" if len(target.wave_sizes) > 1 else "")
        for lanes in target.wave_sizes
        for op in request._replace(lanes=lanes).dense()
        if op.operands[request.role].format == request.format
    ]
    advice = "Fragments are made of dense, unscaled, single-block instructions; run others with op.execute or op.mma."
    raise Unavailable(
        f"wavemu has no {size} fragment of {request.format} as {request.use} on {target.name} "
        f"at {request.lanes} lanes. " + (f"Its shapes for that are {listing(shapes)}." if shapes else advice)
    )


def instruction_order(request: Request) -> FragmentType:
    return own_map(request, "the instruction's own map, since the vendor library's order is not established here; ")
