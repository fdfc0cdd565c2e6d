"""Fitting every family to a device's results: where to start each, and what to try once every fit has stalled."""

from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields
from itertools import islice, product
from typing import Any

from emu import Error
from emu.arithmetic import FAMILIES, Family, RoundedNetwork
from emu.integers import divisors
from emu.internal import FloatFamily
from golden.suspects import orders
from golden.suspects.fitting import CONVENTIONS, Changes, Fitter, numbers_of, with_depth
from golden.suspects.neighbours import declared_parameters, with_changes
from golden.suspects.other_targets import formats_of

EVERY_VALUE = 1000  # more points than any number has
SHAPES = 20  # of one family's datapath, to which its widths are fitted anew
NEARLY_RIGHT = 0.04  # a fit that misses no greater share gets the slower changes at once
FINALISTS = 3  # fits that get the slower changes
FIRST_GUESSES = {"fraction_bits": 24, "sum_bits": 40}  # for parameters that have no default


def search_families(fitter: Fitter, first: Family, known: Iterable[Family] = (), *, exhaustive: bool = False) -> Family:
    """The best fit that is found from `first`, from these other units, or from any family's defaults."""
    if not fitter.goes_on(first):
        return first
    formats = formats_of(first)
    # Rounding, flushing and depth show even in a unit of the wrong family.
    plain = fitter.best_of(first, islice(usual_starts(formats, [fitter.k]), 1))
    rough = fitter.descend(plain, [*_conventions(plain), "depth"])
    depths = divisors(fitter.k) if exhaustive else sorted({rough.depth, fitter.k})
    by_family: dict[type, list[Family]] = {}
    for start in (first, rough, *known, *usual_starts(formats, depths)):
        by_family.setdefault(type(start), []).append(start)
    starts = [_best_start(fitter, own, _conventions(rough)) for own in by_family.values()]
    best, fits = fitter.best_of(first, starts), []
    for start in sorted(starts, key=fitter.misses):
        if not fitter.goes_on(best):
            return best
        fit = fitter.descend(fitter.best_change(start, [_conventions(best)]))
        if fitter.misses(fit) <= NEARLY_RIGHT * len(fitter.actual) and fitter.misses(fit) <= fitter.misses(best):
            fit = fitter.descend_thoroughly(fit)
        fits.append(fit)
        best = fitter.best_of(best, fits)
    fits = [_with_widths_of(fitter, best, fit) if fitter.goes_on(best) else fit for fit in fits]
    best = fitter.best_of(best, fits)
    for fit in sorted(fits, key=fitter.misses)[:FINALISTS]:
        if fitter.goes_on(best):
            best = fitter.best_of(best, [fitter.descend_thoroughly(fit)])
    farther = fitter.best_of(best, _far_neighbours(fitter, best, by_family.get(type(best), [])))
    best = best if farther is best else fitter.descend_thoroughly(farther)
    return _farther_afield(fitter, best, fits) if exhaustive else best


def _best_start(fitter: Fitter, units: list[Family], conventions: Changes) -> Family:
    """Of one family. Its own conventions get their turn too."""
    changed = {with_changes(unit, conventions) or unit: unit for unit in reversed(units)}
    in_order = list(reversed(changed))
    best = fitter.best_of(in_order[0], in_order)
    return fitter.best_of(changed[best], [best])


def _with_widths_of(fitter: Fitter, other: Family, fit: Family) -> Family:
    """Another family's fit often has the right depth and widths, which this one could not reach from afar."""
    shared = {name: getattr(other, name) for name in numbers_of(other) if name in numbers_of(fit)}
    if type(other) is type(fit) or not shared:
        return fit
    starts = [with_changes(fit, shared | _conventions(other) | each) for each in with_depth(fit, other.depth)]
    start = min(filter(None, starts), key=fitter.misses, default=fit)
    return min(fit, fitter.descend(start), key=fitter.misses)


def _far_neighbours(fitter: Fitter, unit: Family, others: list[Family]) -> Iterator[Family | None]:
    """Another unit's order, or a change that mends nothing until some width moves far too."""
    for network in (each for each in others if isinstance(each, RoundedNetwork) and type(unit) is type(each)):
        yield with_changes(unit, {"depth": network.depth, "order": network.order})
    for name, parameter in declared_parameters(unit).items():
        if parameter.kind in ("divisor", "choice", "switch"):
            for other in filter(None, (with_changes(unit, each) for each in fitter.quick_changes(unit, name))):
                if parameter.kind == "divisor" or fitter.misses(other) <= fitter.misses(unit):
                    yield fitter.swept(other)


def _farther_afield(fitter: Fitter, best: Family, fits: list[Family]) -> Family:
    """Every value of each number, and then every family's fit in its other shapes."""
    best = fitter.descend(fitter.swept(best, EVERY_VALUE))
    for fit in sorted({type(each): each for each in (*fits, best)}.values(), key=fitter.misses):
        if fitter.goes_on(best) and (reshaped := fitter.best_of(fit, _reshaped(fitter, fit))) is not fit:
            best = fitter.best_of(best, [fitter.descend_thoroughly(reshaped)])
    return fitter.descend(fitter.swept(best, EVERY_VALUE))


def _reshaped(fitter: Fitter, unit: Family) -> Iterator[Family]:
    """A wrong shape of datapath bends the widths and the rounding to suit it, so they are fitted to each shape."""
    if not isinstance(unit, FloatFamily) or not (numbers := numbers_of(unit)):
        return
    settings: list[Changes] = [{}]
    for name, parameter in declared_parameters(unit).items():
        if parameter.kind in ("choice", "switch") and name not in CONVENTIONS:
            settings += fitter.quick_changes(unit, name)
    shapes = [cut | setting for cut in fitter.quick_changes(unit, "depth") for setting in settings]
    defaults = {each.name: each.default for each in fields(unit) if each.name in numbers}
    turned_off = {name: None for name in numbers if defaults[name] is None}
    for widths in (turned_off, defaults | _first_guesses(type(unit))):
        starts = dict.fromkeys(filter(None, (with_changes(unit, widths | shape) for shape in shapes)))
        for start in sorted(starts, key=fitter.misses)[:SHAPES]:
            yield fitter.descend(start, [*numbers, "rounding"])


def _conventions(unit: Family) -> Changes:
    return {name: getattr(unit, name) for name in CONVENTIONS} if isinstance(unit, FloatFamily) else {}


def _first_guesses(family: type[Family]) -> Changes:
    required = {declared.name for declared in fields(family) if declared.default is MISSING}
    return {name: value for name, value in FIRST_GUESSES.items() if name in required}


def usual_starts(formats: dict[str, Any], depths: Iterable[int]) -> Iterator[Family]:
    """A unit of each family that takes these formats (a, b, accumulator and any scales), at each of these depths."""
    for family, depth in product(FAMILIES.values(), depths):
        names = {declared.name for declared in fields(family)}
        if not formats.keys() <= names:
            continue
        variants = [{"order": each} for each in orders.usual_orders(depth)] if "order" in names else [{}]
        for variant in variants:
            parameters: dict[str, Any] = {**formats, "depth": depth, **_first_guesses(family), **variant}
            try:
                unit = family(**parameters)
            except Error:
                continue
            if unit.scale_format == formats.get("scales"):
                yield unit
