"""Refusals, and the helpers that word them."""

import difflib
import operator
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np


class Error(ValueError):
    """A refusal. The message says what was given, what was expected and what to do."""


class AssumedWarning(UserWarning):
    """The result rests on a part graded `assumed`: a best guess that nothing has checked."""


def listing(choices: Iterable[object], joiner: str = "or") -> str:
    """'a, b or c', without repeats."""
    words = list(dict.fromkeys(str(choice) for choice in choices))
    return f"{', '.join(words[:-1])} {joiner} {words[-1]}" if len(words) > 1 else "".join(words)


def printable(text: str) -> str:
    """With control characters spelt out, since they would act on a terminal and are illegal in XML."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def suggestion(given: object, known: Iterable[str]) -> str:
    """' Did you mean ...?', or nothing if no known name is near."""
    nearest = difflib.get_close_matches(str(given).lower()[:200], list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def require_choice(what: str, given: Any, choices: Collection[str]) -> None:
    if not isinstance(given, str) or given not in choices:
        raise Error(f"{what} is {given!r}, but must be {listing(map(repr, choices))}.{suggestion(given, choices)}")


def flag(what: str, given: Any) -> bool:
    """Text such as "no" would count as true, so only booleans, 0 and 1 are taken."""
    if np.ndim(given) or given not in (False, True):
        raise Error(f"{what} is {given!r}, but must be True or False.")
    return bool(given)


def whole_number(what: str, given: Any, low: int, high: int | None = None) -> int:
    """Return `given` as an int, refusing other types and values outside low..high."""
    if hasattr(given, "__index__") and not isinstance(given, bool) and getattr(given, "ndim", 0) == 0:
        number = operator.index(given)
        if low <= number and (high is None or number <= high):
            return number
    bounds = f"of at least {low}" if high is None else f"from {low} to {high}"
    raise Error(f"{what} is {given!r}, but must be a whole number {bounds}.")
