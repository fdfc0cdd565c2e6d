"""From the names that people type to instructions and fragments."""

import re
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from emu.errors import Error, flag, listing, require_choice, suggestion, whole_number
from emu.formats import E4M3, F32, F64, S32, SCALED_NAMES, UE4M3, Format, get_format
from emu.fragments import ORDERS, Fragment, FragmentType
from emu.isa import Instruction
from emu.mfma import targets as cdna
from emu.target import Request, Target, Unavailable
from emu.vortex import targets as vortex
from emu.wmma import targets as rdna
from emu.wmma.nvidia import targets as nvidia

TARGETS = {target.name: target for folder in (cdna, rdna, nvidia, vortex) for target in folder.TARGETS}
MODIFIERS = tuple(dict.fromkeys(name for target in TARGETS.values() for name in target.modifiers))
SHORTEST_FAMILY = 4  # letters, below which a word would be found in too many descriptions
LONGEST_NAME = 200  # characters that are searched for a product
NEAR_SPELLING = 0.8  # hoper is that like hopper, and kepler is not
FORMS_SHOWN = 5  # in a message
LARGEST_FRAGMENT = 4096
LEFT_OUT = dict.fromkeys(
    ("gfx1250", "gfx1251", "cdna5", "mi400", "mi450", "mi455x"),
    "wavemu does not model gfx1250 (CDNA5): nobody has published how its matrix unit rounds.",
)
_ORDER_SPELLINGS = {"mem_row_major": "row_major", "mem_col_major": "col_major", "column_major": "col_major"}


def _squeezed(name: Any) -> str:
    return re.sub(r"[-_. ]", "", str(name).lower())


_BRANDS = {target.brand for target in TARGETS.values()}
_TARGET_NAMES = {_squeezed(name): target for target in TARGETS.values() for name in (target.name, *target.aliases)}


def get_target(name: Any) -> Target:
    """By any of its names, in any letter case, or as a driver prints a product or an architecture."""
    typed = _squeezed(str(name).split(":")[0])
    word = min((re.sub(f"^{brand}", "", typed) for brand in _BRANDS), key=len)
    if word in _TARGET_NAMES:
        return _TARGET_NAMES[word]
    if word in LEFT_OUT:
        raise Error(LEFT_OUT[word])
    products = products_named(name)
    if len(products) == 1:
        return next(iter(products))
    if products:
        raise Error(f"The target {name!r} leaves the bits open. Say {listing(each.name for each in products)}.")
    family = [each.name for each in TARGETS.values() if word in _squeezed(f"{each.name} {each.description}")]
    if len(family) > 1 and len(word) >= SHORTEST_FAMILY:
        raise Error(f"The target {name!r} leaves the bits open. Say {listing(family)}.")
    raise Error(
        f"Unknown target {name!r}.{_misspelt(word)} A GPU's architecture names it too, and `rocminfo` or "
        f"`nvidia-smi --query-gpu=compute_cap --format=csv` shows that. The targets are {', '.join(TARGETS)}."
    )


def products_named(name: Any) -> dict[Target, str]:
    """The targets of the products in a name such as "NVIDIA A100-SXM4-80GB", each with its chip."""
    # `nvidia-smi -L` numbers its GPUs, and a processor's name ends with its GPU's: "Ryzen 7 w/ Radeon 780M".
    text = re.sub(r"^\s*gpu \d+:|^.* w/ |\([^()]*\)", " ", str(name).lower()[:LONGEST_NAME])
    words = " ".join(re.findall(r"[a-z0-9]+", text))
    found: dict[Target, str] = {}
    has_only_its_brand_before = False  # Intel's Arc Pro A40 is not NVIDIA's A40
    for target in TARGETS.values():
        for chip, pattern in target.products.items():
            if product := re.search(rf"\b(?:{pattern})\b", words):
                found.setdefault(target, chip)
                has_only_its_brand_before |= bool(re.fullmatch(target.brand, _squeezed(words[: product.start()])))
    return found if has_only_its_brand_before else {}


def _misspelt(word: str) -> str:
    """A suggestion that mends only letters. Another digit, or another letter before it, is another GPU."""
    spellings = {_squeezed(known): known for each in TARGETS.values() for known in (each.name, *each.aliases)}

    def is_meant(known: str) -> bool:
        if re.sub(r"\D", "", known) != re.sub(r"\D", "", word):
            return known.startswith("gfx") and word == f"{known}0"  # no architecture ends so
        if re.search(r"\d", word):
            return sorted(known) == sorted(word)
        return SequenceMatcher(None, known, word[:LONGEST_NAME]).ratio() >= NEAR_SPELLING

    return suggestion(word, [spellings[known] for known in spellings if is_meant(known)])


def targets() -> list[str]:
    return list(TARGETS)


def instructions(target: Any, *, lanes: int | None = None, all_formats: bool = False) -> list[Instruction]:
    """One for each mnemonic or, with `all_formats`, one for each choice of formats that a mnemonic has."""
    found = get_target(target)
    forms = found.forms(_wave_size(found, lanes))
    first = {op.name: op for op in reversed(forms)}
    return [op for op in forms if all_formats or first[op.name] is op]


def _wave_size(target: Target, lanes: Any) -> int:
    if lanes is None:
        return target.wave_sizes[0]
    if whole_number("lanes", lanes, 1) not in target.wave_sizes:
        raise Error(f"lanes is {lanes}, but a wave on {target.name} has {listing(target.wave_sizes)} lanes.")
    return int(lanes)


def _mnemonic(target: Target, name: Any) -> str:
    return _squeezed(target.mnemonic(_bare(name)))


def _bare(name: Any) -> str:
    """Without the @ that LLVM puts before a function, or the quotes of inline assembly."""
    return str(name).lower().strip(' \t\n@";(')


@cache
def _by_name(target: Target, lanes: int) -> dict[str, list[Instruction]]:
    found: dict[str, list[Instruction]] = {}
    for op in target.forms(lanes):
        for spelling in {_mnemonic(target, name) for name in (op.name, *op.aliases)}:
            found.setdefault(spelling, []).append(op)
    return found


def _forms_named(target: Target, name: Any, lanes: int) -> list[Instruction]:
    forms = _by_name(target, lanes).get(_mnemonic(target, name)) or target.unlisted(target.mnemonic(_bare(name)))
    return [op for op in forms if target.has_types(op, _bare(name))]


def _named(target: Target, name: Any, lanes: int | None) -> list[Instruction]:
    # A name may imply its wave size, so with none given all are tried.
    for size in target.wave_sizes if lanes is None else [_wave_size(target, lanes)]:
        if forms := _forms_named(target, name, size):
            return forms
    for pattern, omission in target.omissions.items():
        if re.search(pattern, str(name).lower()):
            raise Error(f"wavemu has no instruction {name!r} on {target.name}. {omission}")
    others = [other.name for other in TARGETS.values() if _forms_named(other, name, other.wave_sizes[0])]
    at_lanes = f" at {lanes} lanes" if lanes else ""
    elsewhere = f" It exists on {listing(others, 'and')}." if others and target.name not in others else ""
    nearest = suggestion(name, [op.name for op in instructions(target.name)])
    raise Error(
        f"wavemu has no instruction {name!r} on {target.name}{at_lanes}.{elsewhere}{nearest} "
        f"`wavemu list {target.name}` shows them all."
    )


def _spelt(target: Target, name: Any) -> tuple[Format, Format | None]:
    """A format as this target means it, and any scales that the name implies."""
    word = name.strip().lower() if isinstance(name, str) else ""
    return target.spellings.get(word) or SCALED_NAMES.get(word) or (get_format(name), None)


def _formats(op: Instruction) -> str:
    inputs = str(op.a.format) if op.a.format == op.b.format else f"{op.a.format} x {op.b.format}"
    return f"{inputs} -> {op.d.format}" + (f" with {op.a_scale.format} scales" if op.a_scale else "")


class _Wanted(NamedTuple):
    """What a look-up asks for. None leaves a part open."""

    a: Format | None
    b: Format | None
    accumulator: Format | None
    scales: Format | None
    sparse: bool | None

    def with_defaults(self) -> "_Wanted":
        """With no name to go by, the usual accumulator and a dense A are meant."""
        if self.a is None:
            return self
        usual = F64 if self.a == F64 else F32 if self.a.is_float else S32
        return self._replace(accumulator=self.accumulator or usual, sparse=bool(self.sparse))

    def is_met_by(self, op: Instruction) -> bool:
        scales = op.a_scale and op.a_scale.format
        if scales == UE4M3 and self.scales == E4M3:  # the dtype that such scales are held in
            scales = E4M3
        own = (op.a.format, op.b.format, op.d.format, scales, op.sparse)
        return all(wanted is None or wanted == has for wanted, has in zip(self, own, strict=True))

    def __str__(self) -> str:
        parts = []
        if self.a or self.b:
            parts.append(f"{self.a} inputs" if self.a == self.b else f"{self.a} x {self.b}")
        if self.accumulator:
            parts.append(f"an {self.accumulator} accumulator")
        if self.scales:
            parts.append(f"{self.scales} scales")
        if self.sparse:
            parts.append("sparsity")
        return listing(parts, "and") or "a dense A"


def _wanted(target: Target, inputs: Any, accumulator: Any, scales: Any, sparse: Any) -> _Wanted:
    pair = inputs if isinstance(inputs, tuple | list) else (inputs, inputs)
    if len(pair) != 2:
        raise Error(f"inputs is {inputs!r}, but must be one format or a pair of them, for A and B.")
    (a, a_scales), (b, b_scales) = ((None, None) if each is None else _spelt(target, each) for each in pair)
    if a_scales and b_scales and a_scales != b_scales:
        raise Error(f"inputs is {inputs!r}, with {a_scales} and {b_scales} scales, but A and B must share that format.")
    return _Wanted(
        a=a,
        b=b,
        accumulator=None if accumulator is None else _spelt(target, accumulator)[0],
        scales=(a_scales or b_scales) if scales is None else get_format(scales),
        sparse=None if sparse is None else flag("sparse", sparse),
    )


def instruction(
    target: Any,
    name: str | None = None,
    *,
    inputs: Any = None,
    accumulator: Any = None,
    scales: Any = None,
    sparse: bool | None = None,
    lanes: int | None = None,
    **modifiers: Any,
) -> Instruction:
    """Look up an instruction by name or, with no name, the target's default for some formats.

    `inputs` is one format or a pair for A and B. Modifiers are the hardware's fields, in lower case.
    """
    found = get_target(target)
    settings = {key: _setting(key, value) for key, value in modifiers.items()}
    if name is not None:
        forms = _named(found, name, None if lanes in found.group_sizes else lanes)
        wanted = _wanted(found, inputs, accumulator, scales, sparse)
        fitting = [op for op in forms if wanted.is_met_by(op)]
        if not fitting:
            raise Error(_none_fits(found, f"no form of {forms[0].name}", forms, wanted))
        op = _selected(found, fitting, settings)
    elif inputs is not None:
        forms = list(found.forms(_wave_size(found, lanes)))
        wanted = _wanted(found, inputs, accumulator, scales, sparse).with_defaults()
        fitting = [op for op in forms if wanted.is_met_by(op) and (wanted.scales or not op.a_scale)]
        if not fitting:
            raise Error(_none_fits(found, "no instruction", forms, wanted))
        op = _selected(found, [max(fitting, key=found.preference)], settings)
    else:
        raise Error(f"Name an instruction, or give its inputs, as in emu.instruction({found.name!r}, inputs='f16').")
    settings |= {key: found.value_of_true(op, key) for key, value in modifiers.items() if value is True}
    acting = {key: value for key, value in settings.items() if value and key not in found.selectors(op)}
    return replace(found.modify(op, acting), modifiers=acting) if acting else op


def _setting(key: str, value: Any) -> int:
    if key not in MODIFIERS:
        options = (*MODIFIERS, "inputs", "accumulator", "scales", "sparse", "lanes")
        raise Error(f"Unknown option {key!r}.{suggestion(key, options)} The modifiers are {', '.join(MODIFIERS)}.")
    return whole_number(key, int(value) if isinstance(value, bool | np.bool_) else value, 0)


def _selected(target: Target, forms: list[Instruction], settings: dict[str, int]) -> Instruction:
    """The first form that agrees with the modifiers that choose formats."""
    for op in forms:
        if all(settings.get(key, value) == value for key, value in target.selectors(op).items()):
            return op
    given = listing((f"{key}={settings[key]}" for key in target.selectors(forms[0]) if key in settings), "and")
    legal = listing(f"{target.selectors(op)} for {_formats(op)}" for op in forms[:FORMS_SHOWN])
    raise Error(
        f"On {forms[0].name}, {given} chooses the input formats, and does not fit: use {legal}. Or give only inputs=."
    )


def _none_fits(target: Target, subject: str, forms: list[Instruction], wanted: _Wanted) -> str:
    near = [op for op in forms if (op.a.format, op.b.format) == (wanted.a, wanted.b)]
    has = listing(map(_formats, near)) if near else f"the inputs {listing((op.a.format for op in forms), 'and')}"
    if wanted.sparse and not any(op.sparse for op in near or forms):
        has += ", none of them sparse"
    hint = target.hints.get(wanted.accumulator, "") if wanted.accumulator else ""
    return f"On {target.name}, wavemu models {subject} with {wanted}. It has {has}. {hint}".strip()


def fragment(
    target: Any,
    use: str,
    m: int,
    n: int,
    k: int,
    format: Any,
    layout: str | None = None,
    *,
    lanes: int | None = None,
    convention: str | None = None,
) -> Fragment:
    """Declare a fragment, as the vendor's library would. Its elements start as zero. See docs/running/fragments.md."""
    arguments = (target, use, m, n, k, format, layout, lanes, convention)
    try:
        hash(arguments)
    except TypeError:
        raise Error(f"A fragment is declared with names and whole numbers, not with {arguments!r:.300}.") from None
    return Fragment(fragment_type(*arguments))


@lru_cache(maxsize=4096, typed=True)
def fragment_type(
    target: Any,
    use: str,
    m: int,
    n: int,
    k: int,
    format: Any,
    layout: str | None,
    lanes: int | None,
    convention: str | None,
) -> FragmentType:
    found = get_target(target)
    use = str(use).lower()
    order = layout and _ORDER_SPELLINGS.get(str(layout).lower(), str(layout).lower())
    require_choice("use", use, found.uses)
    if order is not None:
        require_choice("layout", order, ORDERS)
    m, n, k = (whole_number(name, size, 1, LARGEST_FRAGMENT) for name, size in (("m", m), ("n", n), ("k", k)))
    if convention is None:  # the library's order, or for a shape that the library lacks, the instruction's own
        names = list(dict.fromkeys([next(iter(found.conventions)), *found.conventions.keys() & {"instruction"}]))
    else:
        spellings = {_squeezed(known): known for known in found.conventions}
        names = [spellings.get(_squeezed(convention), convention)]
        require_choice(f"On {found.name}, convention", names[0], found.conventions)
    refusals = []
    for name in names:
        try:
            return found.conventions[name](
                Request(found, name, use, m, n, k, _spelt(found, format)[0], order, _wave_size(found, lanes))
            )
        except Unavailable as refusal:
            refusals.append(str(refusal))
    raise Error(" ".join(refusals))
