"""Whole-number arithmetic that Python has no name for."""

from typing import Any


def ceil_div(dividend: Any, divisor: Any) -> Any:
    return (dividend + divisor - 1) // divisor


def round_up(number: Any, multiple: Any) -> Any:
    return ceil_div(number, multiple) * multiple
