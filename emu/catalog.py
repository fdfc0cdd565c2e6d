"""From the names that people type to instructions and fragments."""

import re
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from emu.errors import Error, flag, listing, require_choice, suggestion, whole_number
from emu.formats import F32, F64, S32, Format, get_format
from emu.fragments import ORDERS, Fragment, FragmentType
from emu.isa import Instruction
from emu.registry import TARGETS
from emu.target import Request, Target, Unavailable

MODIFIERS = ("cbsz", "abid", "blgp", "opsel", "opsel_hi", "neg", "neg_hi", "clamp", "fp16_ovfl", "selector")
_ORDER_SPELLINGS = {"mem_row_major": "row_major", "mem_col_major": "col_major", "column_major": "col_major"}


def _squeezed(name: Any) -> str:
    return re.sub(r"[-_. ]", "", str(name).lower())


_TARGET_NAMES = {_squeezed(name): target for target in TARGETS.values() for name in (target.name, *target.aliases)}


def get_target(name: Any) -> Target:
    """By any of its names, in any letter case, even with a vendor in front or features such as `:xnack-` behind."""
    word = re.sub(r"^(amd|nvidia)?(instinct|radeonpro|radeon|geforce)?", "", _squeezed(str(name).split(":")[0]))
    if word in _TARGET_NAMES:
        return _TARGET_NAMES[word]
    family = [
        each.name for each in TARGETS.values() if len(word) > 3 and word in _squeezed(f"{each.name} {each.description}")
    ]
    if len(family) > 1:
        raise Error(f"The target {name!r} leaves the bits open. Say {listing(family)}.")
    spellings = [spelling for each in TARGETS.values() for spelling in (each.name, *each.aliases)]
    raise Error(f"Unknown target {name!r}.{suggestion(name, spellings)} The targets are {', '.join(TARGETS)}.")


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


def _mnemonic(name: Any) -> str:
    """One spelling for a mnemonic, its builtin, its LLVM intrinsic and its shortened PTX."""
    word = re.sub(r"^(__builtin_amdgcn_|llvm\.amdgcn\.|v_)", "", str(name).strip().lower())
    parts = [part for part in word.split(".") if part not in ("sync", "aligned", "mma_async")]
    return _squeezed("".join(sorted(parts, key=lambda part: part == "satfinite"))).replace("rowcol", "")


@cache
def _by_name(target: Target, lanes: int) -> dict[str, list[Instruction]]:
    found: dict[str, list[Instruction]] = {}
    for op in target.forms(lanes):
        for spelling in {_mnemonic(name) for name in (op.name, *op.aliases)}:
            found.setdefault(spelling, []).append(op)
    return found


def _named(target: Target, name: Any, lanes: int | None) -> list[Instruction]:
    for size in target.wave_sizes if lanes is None else [_wave_size(target, lanes)]:  # a builtin may name its wave size
        if forms := _by_name(target, size).get(_mnemonic(name)):
            return forms
    others = [other.name for other in TARGETS.values() if _mnemonic(name) in _by_name(other, other.wave_sizes[0])]
    elsewhere = f" It exists on {listing(others, 'and')}." if others and target.name not in others else ""
    nearest = suggestion(name, [op.name for op in instructions(target.name)])
    raise Error(
        f"{target.name} has no instruction {name!r}{f' at {lanes} lanes' if lanes else ''}.{elsewhere}{nearest} "
        f"`wavemu list {target.name}` shows them all."
    )


def _spelt(target: Target, name: Any) -> tuple[Format, Format | None]:
    """A format as this target means it (`fp8` is FNUZ on gfx942), and any scales that the name implies."""
    word = name.strip().lower() if isinstance(name, str) else ""
    return target.spellings[word] if word in target.spellings else (get_format(name), None)


def _formats(op: Instruction) -> str:
    inputs = str(op.a.format) if op.a.format == op.b.format else f"{op.a.format} x {op.b.format}"
    return f"{inputs} -> {op.d.format}" + (f" with {op.a_scale.format} scales" if op.a_scale else "")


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
    sparse = None if sparse is None else flag("sparse", sparse)
    if name is not None:
        lanes = (
            None if lanes == 128 and found.wave_sizes == (32,) else lanes
        )  # a warpgroup, which only the name can ask for
        forms = _named(found, name, lanes)
    elif inputs is None:
        raise Error(f"Name an instruction, or give its inputs, as in emu.instruction({found.name!r}, inputs='f16').")
    else:
        forms = list(found.forms(_wave_size(found, lanes)))
    pair = inputs if isinstance(inputs, tuple | list) else (inputs, inputs)
    if len(pair) != 2:
        raise Error(f"inputs is {inputs!r}, but must be one format or a pair of them, for A and B.")
    (a, implied), (b, _) = ((None, None) if each is None else _spelt(found, each) for each in pair)
    scale = implied if scales is None else get_format(scales)
    c = None if accumulator is None else _spelt(found, accumulator)[0]
    if name is None and a:
        c, sparse = c or (F64 if a == F64 else F32 if a.is_float else S32), bool(sparse)

    def fits(op: Instruction) -> bool:
        own_scale = op.a_scale.format if op.a_scale else None
        asked = ((a, op.a.format), (b, op.b.format), (c, op.d.format), (sparse, op.sparse))
        same_scale = own_scale == scale or (name is not None and scale is None)
        return same_scale and all(wanted is None or wanted == own for wanted, own in asked)

    fitting = [op for op in forms if fits(op)]
    if not fitting:
        raise Error(_no_such_formats(found, forms if name is not None else None, lanes, a, b, c, scale, sparse))
    op = _selected(found, fitting, settings) if name is not None else max(fitting, key=found.preference)
    selecting = found.selectors(_selected(found, [op], settings))
    acting = {key: value for key, value in settings.items() if value and key not in selecting}
    if modifiers.get("opsel") is True and op.keeps_unused:  # the builtin's bool stands for bit 2
        acting["opsel"] = 4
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
    legal = listing(f"{target.selectors(op)} for {_formats(op)}" for op in forms[:5])
    raise Error(
        f"On {forms[0].name}, {given} chooses the input formats, and does not fit: use {legal}. Or give only inputs=."
    )


def _no_such_formats(
    target: Target,
    named: list[Instruction] | None,
    lanes: int | None,
    a: Format | None,
    b: Format | None,
    c: Format | None,
    scale: Format | None,
    sparse: bool | None,
) -> str:
    asked = [f"{a} inputs" if a == b else f"{a} x {b}"] * bool(a or b)
    asked += [f"an {c} accumulator"] * bool(c) + [f"{scale} scales"] * bool(scale) + ["sparsity"] * bool(sparse)
    forms = named or target.forms(_wave_size(target, lanes))
    near = [op for op in forms if (op.a.format, op.b.format) == (a, b)]
    has = listing(map(_formats, near)) if near else f"the inputs {listing((op.a.format for op in forms), 'and')}"
    if sparse and not any(op.sparse for op in near or forms):
        has += ", none of them sparse"
    subject = f"{named[0].name} on {target.name} has no form" if named else f"{target.name} has no instruction"
    hint = target.hints.get(c, "") if c else ""
    return f"{subject} with {listing(asked, 'and') or 'a dense A'}. It has {has}. {hint}".strip()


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
    """Declare a fragment, as the vendor's library would. Its elements start as zero. See docs/fragments.md."""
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
    use, order = str(use).lower(), layout and _ORDER_SPELLINGS.get(str(layout).lower(), str(layout).lower())
    require_choice("use", use, found.uses)
    if order is not None:
        require_choice("layout", order, ORDERS)
    m, n, k = (whole_number(name, size, 1, 4096) for name, size in (("m", m), ("n", n), ("k", k)))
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
