"""What printed numbers say about the bits that they were printed from. See docs/files.md."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import emu
from emu import Error, Format
from emu.formats import F32, F64
from emu.internal import float_mode
from golden.files.observed import Interval, Observed

C_DEFAULT_DIGITS = 6  # of %g and iostreams, which print 1.00000 as 1
TYPED_DIGITS = 3  # 2.5e3 means 2500, whereas 1.23457e+07 has lost digits
NUMPY_LAST_PLACE = -8  # NumPy prints the shortest digits, but none below this
EXACT = -30000  # the place of a hex float, which is not rounded
Place = Callable[[int], str]  # from an element's number to where it stands in the file


class Printed(NamedTuple):
    """Flat arrays. 0.0250 has 3 digits, the last in place -4; zero, Inf and NaN have none."""

    values: np.ndarray
    digits: np.ndarray
    places: np.ndarray
    scientific: np.ndarray


def parse(cells: list[str]) -> Printed:
    text = np.array(cells, "S")
    hexadecimal = np.strings.find(text, b"x") >= 0
    with float_mode.ieee_mode():
        values = np.array([_from_hex(cell) if "x" in cell else float(cell) for cell in cells])
    mantissa, mark, exponent = np.strings.partition(np.where(hexadecimal, b"0", text), b"e")
    scientific = mark == b"e"
    point, length = np.strings.find(mantissa, b"."), np.strings.str_len(mantissa)
    places = np.where(point < 0, 0, point + 1 - length)
    places[scientific] += exponent[scientific].astype(np.int64)
    significant = np.strings.lstrip(mantissa, b"+-0.")
    digits = np.strings.str_len(significant) - (np.strings.find(significant, b".") >= 0)
    digits[np.strings.isalpha(significant)] = 0
    places[hexadecimal] = EXACT
    return Printed(values, digits.astype(np.int16), places.astype(np.int16), scientific)


def _from_hex(cell: str) -> float:
    try:
        return float.fromhex(cell)
    except OverflowError:
        return float("inf")


def last_looks_cut(printed: Printed) -> bool:
    """Whether every number but the last is printed in one long style, and the last stops short of it."""
    digits, places, scientific = (field[:-1] for field in printed[1:])
    if len(digits) < 3:
        return False
    if scientific.all():
        return not printed.scientific[-1] and digits.max() > 3
    return bool(EXACT < places.min() == places.max() < min(-3, printed.places[-1]) and not printed.scientific[-1])


def integers(printed: Printed, format: Format, place: Place) -> np.ndarray:
    values = printed.values
    _refuse(values != np.rint(values), values, place, f"is not a whole number, but the format is {format}.")
    outside = (values < format.lowest) | (values > format.largest)
    _refuse(outside, values, place, f"is outside {format}, which holds {format.lowest:.0f} to {format.largest:.0f}.")
    rounded = (printed.places > 0) & ((printed.digits > TYPED_DIGITS) | (np.abs(values) >= 10**C_DEFAULT_DIGITS))
    if not rounded.any():
        return emu.cast(values, format)
    interval = _around(values, _significant_places(printed, C_DEFAULT_DIGITS))
    at = int(rounded.argmax())
    why = f"{place(at)}: {values[at]:g} is printed without its last digits. Print whole numbers in full."
    return Observed(emu.cast(values, format), interval=interval, why=why)


def floats(printed: Printed, format: Format, place: Place, *, by_numpy: bool = False) -> np.ndarray:
    """The nearest values: a plain array if the text fixes every bit, otherwise an `Observed`."""
    format = F32 if format.dtype == F32.dtype else format
    with float_mode.ieee_mode(), np.errstate(all="ignore"):
        text = _Text(printed, format)
        text.require_in_range(place)
        interval, unfixed = text.interpret(by_numpy)
    nan = np.isnan(printed.values) & (format.specials != "zero_nan")
    if not (unfixed | nan).any():
        return text.nearest
    at = int((nan if text.is_literal else unfixed | nan).argmax())
    number = repr(float(printed.values[at]))
    if nan[at]:
        why = f"{place(at)}: nan does not say which NaN it is."
    elif text.is_literal:
        return Observed(text.nearest, interval=interval)
    elif interval[0][at] <= text.wide[at] <= interval[1][at]:
        why = (
            f"{place(at)}: several {format} values print as {number}. It takes {digits_for(format)} digits to fix one."
        )
    else:
        why = f"{place(at)}: no {format} value prints as {number}; the nearest is {text.wide[at]:.9g}."
    return Observed(text.nearest, interval=interval, why=why)


def digits_for(format: Format) -> int:
    """Significant digits that tell all of a format's values apart."""
    return len(str(2 ** (format.point + 1))) + 1


class _Text:
    """One file's numbers, all taken to be printed in one style, which may have dropped trailing zeros."""

    def __init__(self, printed: Printed, format: Format) -> None:
        self.printed, self.format = printed, format
        values = printed.values
        self.finite = np.isfinite(values)
        clipped = np.where(self.finite, np.clip(values, format.lowest, format.largest), values)
        self.nearest = emu.cast(np.where(self.finite | (format.nan_bits is not None), clipped, 0), format)
        self.wide = self.nearest.astype(np.float64)
        self.counted = printed.digits > 0
        # Zeros have a say in the last place only as %f prints them.
        placed = printed.places[self.counted | (self.finite & ~printed.scientific & (printed.places > EXACT))]
        self.last_place = int(placed.min()) if len(placed) else EXACT
        self.is_fixed_point = EXACT < self.last_place == placed.max(initial=EXACT) < 0 and not printed.scientific.any()
        # d decimals spell a binary number in full if 2**d times it is whole.
        in_full = (np.ldexp(values, -printed.places.astype(np.int32)) % 1 == 0) & (printed.digits < 16)
        in_full = np.where(printed.places > 0, printed.digits <= TYPED_DIGITS, in_full) | ~self.counted
        self.is_literal = bool(((self.wide == values) & in_full)[self.finite].all())

    def require_in_range(self, place: Place) -> None:
        format, values = self.format, self.printed.values
        least = np.abs(values) - np.where(self.counted, 10.0**self.printed.places / 2, 0)
        beyond = np.where(self.finite, (least > format.largest) | (values < 0) & (not format.signed), self.counted)
        _refuse(beyond, values, place, f"is outside {format}, whose largest value is {format.largest:g}.")
        lacking = np.isinf(values) & (format.specials != "ieee") | np.isnan(values) & (format.nan_bits is None)
        _refuse(lacking, values, place, f"is not a value of {format}.")

    def interpret(self, by_numpy: bool) -> tuple[Interval, np.ndarray]:
        """Each element's interval, and whether it holds anything but exactly one value of the format."""
        printed, exact = self.printed, (self.wide, self.wide)
        nothing = np.zeros(len(self.wide), bool)
        if self.is_fixed_point:
            return self._fit(np.where(printed.places == EXACT, EXACT, self.last_place))[:2]
        if self.format is F64 and printed.digits.max() >= 16 + bool(printed.scientific.all()):
            return exact, nothing  # 17 digits, or the shortest that read back
        stripped = self.is_literal and not printed.scientific.all()
        places = _significant_places(printed, C_DEFAULT_DIGITS if stripped else 0)
        interval, unfixed, possible = self._fit(places)
        if stripped or not unfixed.any() or printed.scientific.all():
            return interval, unfixed
        # Rounding to so many decimals, and then dropping zeros, leaves small numbers fewer digits.
        zeros_too = self.counted | (not printed.scientific.any())
        capped = self._fit(np.where(zeros_too, np.maximum(places, self.last_place), places))
        if possible or capped[2] or not self._fit(np.where(self.counted, printed.places, EXACT))[2]:
            return capped[:2]
        # What is left is Python's and NumPy's way: each number has as few digits as read back to its value.
        cut = (printed.places == NUMPY_LAST_PLACE) & ~printed.scientific & by_numpy
        (low, high), unfixed, _ = self._fit(printed.places)
        return (np.where(cut, low, self.wide), np.where(cut, high, self.wide)), unfixed & cut

    def _fit(self, places: np.ndarray) -> tuple[Interval, np.ndarray, bool]:
        """If rounded in these places: the intervals, which do not fix one value, and whether each holds any."""
        low, high = _around(self.printed.values, places)
        missed = self.finite & ~((low <= self.wide) & (self.wide <= high))
        bits, unfixed = self.nearest.view(self.format.bits_dtype), missed
        magnitude = bits & ((1 << (self.format.bits - self.format.signed)) - 1)
        for step, exists in ((bits + 1, magnitude < self.format.largest_bits), (bits - 1, magnitude > 0)):
            neighbour = np.where(exists, step, bits).view(self.format.dtype).astype(np.float64)
            unfixed = unfixed | self.finite & exists & (low <= neighbour) & (neighbour <= high)
        return (low, high), unfixed, not missed.any()


def _significant_places(printed: Printed, least: int) -> np.ndarray:
    """Where each number was rounded if all have as many significant digits as the longest. That leaves zero exact."""
    digits = max(int(printed.digits.max()), least)
    return np.where(printed.digits > 0, printed.places + printed.digits - digits, EXACT)


def _around(values: np.ndarray, places: np.ndarray) -> Interval:
    """Half a unit either way, and one float64 more, so that a tie stays inside after these sums are rounded."""
    half = np.where(np.isfinite(values), 10.0 ** np.minimum(places, 308) / 2, 0)
    low, high = values - half, values + half
    return np.where(half > 0, np.nextafter(low, -np.inf), low), np.where(half > 0, np.nextafter(high, np.inf), high)


def _refuse(wrong: np.ndarray, values: np.ndarray, place: Place, problem: str) -> None:
    if wrong.any():
        at = int(wrong.argmax())
        raise Error(f"{place(at)}: {values[at]:.12g} {problem} Check the format; write bits as hex, with 0x.")
