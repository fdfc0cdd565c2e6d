"""Whole-number arithmetic that Python has no name for."""

from typing import Any


def ceil_div(dividend: Any, divisor: Any) -> Any:
    return (dividend + divisor - 1) // divisor


def round_up(number: Any, multiple: Any) -> Any:
    return ceil_div(number, multiple) * multiple


def divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]
