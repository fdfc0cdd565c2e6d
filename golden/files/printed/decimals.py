"""What printed numbers say about the bits that they were printed from. See docs/files.md.

A printed number stands for an interval: 0.333 is anything from 0.3325 to 0.3335. That holds just one bf16 value, so it
fixes a bf16's bits, but it holds thousands of f32 values.

How wide the interval is depends on the style of printing, which a number alone does not show. Beside 0.123457, a 2 is
what %g leaves of 2.00000, and not anything from 1.5 to 2.5. So the style is worked out from the whole file.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import emu
from emu import Error, Format
from emu.formats import E8M0, F32, F64
from emu.internal import float_mode
from golden.files.observed import Interval, Observed

C_DEFAULT_DIGITS = 6  # of %g and iostreams, which print 1.00000 as 1
TYPED_DIGITS = 3  # 2.5e3 means 2500, whereas 1.23457e+07 has lost digits
NUMPY_LAST_PLACE = -8  # NumPy prints the shortest digits, but none below this
F64_DIGITS = 17  # significant digits that fix any f64. Its shortest digits are seldom fewer than 16.
F64_MAX_PLACE = 308  # a higher power of ten overflows
SHORT_DIGITS = 3  # numbers with no more digits than this may differ in length by chance
SPREADSHEET_DIGITS = 3  # Excel saves 0.0000123457 as 1.23E-05
LEAST_ALIKE = 4  # numbers that must have equally many decimals before that is taken for a style
UNLIKELY = 1e-4  # a chance that is taken for none
EXACT = -30000  # the place of a hex float, which is not rounded
Place = Callable[[int], str]  # from an element's number to where it stands in the file


class Printed(NamedTuple):
    """Flat arrays. 0.0250 has 3 digits, the last in place -4; zero, Inf and NaN have none."""

    values: np.ndarray
    digits: np.ndarray
    places: np.ndarray
    scientific: np.ndarray

    def part(self, which: slice) -> "Printed":
        return Printed(*(field[which] for field in self))


class Hints(NamedTuple):
    """What the text around the numbers says of who printed them."""

    brackets: bool  # NumPy, perhaps
    capital_exponents: bool  # a spreadsheet, perhaps


class _Interpretation(NamedTuple):
    """What a file's numbers mean, if they were printed in some one style."""

    interval: Interval
    unfixed: np.ndarray  # where the interval holds no value of the format, or several
    is_possible: bool  # every interval holds at least one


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
    digits[np.strings.isalpha(significant)] = 0  # inf and nan
    places[hexadecimal] = EXACT
    return Printed(values, digits.astype(np.int16), places.astype(np.int16), scientific)


def _from_hex(cell: str) -> float:
    try:
        return float.fromhex(cell)
    except OverflowError:
        return float("inf")


def last_looks_cut(printed: Printed) -> bool:
    """Whether every number but the last is printed in one long style, and the last stops short of it."""
    others = printed.part(slice(-1))
    if len(others.values) < 3 or printed.scientific[-1]:
        return False
    if others.scientific.all():
        return bool(others.digits.max() > SHORT_DIGITS)
    place = others.places.min()
    is_long_fixed_point = place == others.places.max() and EXACT < place < -SHORT_DIGITS
    return bool(is_long_fixed_point and place < printed.places[-1])


def integers(printed: Printed, format: Format, place: Place, hints: Hints) -> np.ndarray:
    values = printed.values
    _refuse(values != np.rint(values), values, place, f"is not a whole number, but the format is {format}.")
    outside = (values < format.lowest) | (values > format.largest)
    _refuse(outside, values, place, f"is outside {format}, which holds {format.lowest:.0f} to {format.largest:.0f}.")
    rounded = (printed.places > 0) & ((printed.digits > TYPED_DIGITS) | (np.abs(values) >= 10**C_DEFAULT_DIGITS))
    shortened = _shortened_exponent_forms(printed, format, hints)
    rounded |= shortened & (printed.places > 0)
    if not rounded.any():
        return emu.cast(values, format)
    places = _significant_places(printed, C_DEFAULT_DIGITS)
    interval = _around(values, _with_shortened(places, printed, shortened))
    at = int(rounded.argmax())
    why = f"{place(at)}: {values[at]:g} is printed without its last digits. Print whole numbers in full."
    return Observed(emu.cast(values, format), interval=interval, why=why)


def floats(printed: Printed, format: Format, place: Place, hints: Hints) -> np.ndarray:
    """The nearest values: a plain array if the text fixes every bit, otherwise an `Observed`."""
    format = F32 if format.dtype == F32.dtype else format
    with float_mode.ieee_mode(), np.errstate(all="ignore"):
        text = _FloatText(printed, format, hints)
        text.require_in_range(place)
        interval, unfixed, _ = text.interpret()
    open_nans = np.isnan(printed.values) & (format.specials != "zero_nan")  # such a format has only one NaN
    if not (unfixed | open_nans).any():
        return text.nearest
    # Numbers that spell values in full may be taken as they stand, so they can still be operands.
    guessed = open_nans if text.is_literal else unfixed | open_nans
    if not guessed.any():
        return Observed(text.nearest, interval=interval)
    at = int(guessed.argmax())
    if format is E8M0 and np.isin(printed.values, np.arange(256)).all():
        raise Error(
            f"{place(at)}: {printed.values[at]:g} is no power of two. If these are scale codes, in which 127 is 1, "
            "add :format=u8 to the file's name (in Python, read it as u8 and pass that to emu.from_bits)."
        )
    number, (low, high) = repr(float(printed.values[at])), interval
    if open_nans[at]:
        why = "nan does not say which NaN it is."
    elif low[at] <= text.nearest_f64[at] <= high[at]:
        why = f"several {format} values print as {number}. It takes {digits_for(format)} digits to fix one."
    else:
        why = f"no {format} value prints as {number}; the nearest is {text.nearest_f64[at]:.9g}."
    return Observed(text.nearest, interval=interval, why=f"{place(at)}: {why}")


def digits_for(format: Format) -> int:
    """Significant digits that tell all of a format's values apart."""
    return len(str(2 ** (format.point + 1))) + 1


class _FloatText:
    """One file's numbers, all taken to be printed in one style, which may have dropped trailing zeros."""

    def __init__(self, printed: Printed, format: Format, hints: Hints) -> None:
        self.printed, self.format = printed, format
        values = printed.values
        self.finite = np.isfinite(values)
        clipped = np.where(self.finite, np.clip(values, format.lowest, format.largest), values)
        self.nearest = emu.cast(np.where(self.finite | (format.nan_bits is not None), clipped, 0), format)
        self.nearest_f64 = self.nearest.astype(np.float64)
        self.has_digits = printed.digits > 0
        self.is_plain = self.finite & ~printed.scientific & (printed.places > EXACT)  # decimals with no exponent
        places = printed.places[self.is_plain]
        self.last_place = int(places.min()) if len(places) else EXACT
        has_equal_decimals = EXACT < self.last_place < 0 and self.last_place == places.max()
        self.is_fixed_point = has_equal_decimals and (len(places) >= LEAST_ALIKE or not printed.scientific.any())
        self.may_be_numpy = hints.brackets and self.last_place >= NUMPY_LAST_PLACE and not printed.scientific.any()
        self.shortened = _shortened_exponent_forms(printed, format, hints)
        self.is_literal = self._spells_values_in_full()

    def _spells_values_in_full(self) -> bool:
        """Whether every number is a value of the format with no digit missing, as 0.375 and 2.5e3 are."""
        printed = self.printed
        # d decimals spell a binary number in full if 2**d times it is whole. Past 15 digits, an f64 cannot show that.
        is_whole_when_scaled = np.ldexp(printed.values, -printed.places.astype(np.int32)) % 1 == 0
        has_every_decimal = is_whole_when_scaled & (printed.digits < F64_DIGITS - 1)
        is_typed = (printed.digits <= TYPED_DIGITS) & ~self.shortened
        in_full = np.where(printed.places > 0, is_typed, has_every_decimal) | ~self.has_digits
        return bool(((self.nearest_f64 == printed.values) & in_full)[self.finite].all())

    def require_in_range(self, place: Place) -> None:
        format, values = self.format, self.printed.values
        least = np.abs(values) - np.where(self.has_digits, 10.0**self.printed.places / 2, 0)
        outside = least > format.largest
        if not format.signed:
            outside |= values < 0
        has_overflowed = ~self.finite & self.has_digits  # as 1e999, which Python reads as an infinity
        outside = (outside & self.finite) | has_overflowed
        _refuse(outside, values, place, f"is outside {format}, whose largest value is {format.largest:g}.")
        lacks_infinity, lacks_nan = format.specials != "ieee", format.nan_bits is None
        lacking = (np.isinf(values) & lacks_infinity) | (np.isnan(values) & lacks_nan)
        _refuse(lacking, values, place, f"is not a value of {format}.")

    def interpret(self) -> _Interpretation:
        """Try the styles of printing in turn, and read the numbers by the first that accounts for them."""
        printed, all_scientific = self.printed, self.printed.scientific.all()

        # %f: a fixed number of decimals. pandas gives some columns exponents instead.
        if self.is_fixed_point:
            exponent_places = _significant_places(printed, 0, among=printed.scientific)
            return self._rounded_in(np.where(printed.scientific, exponent_places, printed.places))

        # All the digits of an f64, or its shortest that read back.
        if self.format is F64 and printed.digits.max() >= (F64_DIGITS if all_scientific else F64_DIGITS - 1):
            return _Interpretation((self.nearest_f64, self.nearest_f64), np.zeros(len(printed.values), bool), True)

        # %e and %g: a fixed number of significant digits, of which %g drops trailing zeros.
        if self.is_literal and not all_scientific:
            return self._rounded_in(_significant_places(printed, C_DEFAULT_DIGITS))
        places = _significant_places(printed, 0)
        if self.may_be_numpy:
            places = np.where(self.has_digits, np.maximum(places, NUMPY_LAST_PLACE), places)
        by_digits = self._rounded_in(places)
        if all_scientific or not by_digits.unfixed.any():
            return by_digits

        # round(x, n): rounding to so many decimals, and then dropping zeros, leaves small numbers fewer digits.
        was_rounded = self.is_plain & (self.has_digits | (not printed.scientific.any()))
        by_decimals = self._rounded_in(np.where(was_rounded, np.maximum(places, self.last_place), places))
        if by_digits.is_possible or by_decimals.is_possible:
            return by_decimals

        # Python and NumPy: each number has as few digits as read back to its value.
        if self._rounded_in(np.where(self.has_digits, printed.places, EXACT)).is_possible:
            return self._as_shortest_digits()
        return by_decimals

    def _as_shortest_digits(self) -> _Interpretation:
        """Each number is its nearest value, or any that was cut to it, as NumPy cuts 0.012345703 to 0.0123457."""
        cut_place = self._cut_place()
        hides_small_values = cut_place > NUMPY_LAST_PLACE  # by default NumPy gives those an exponent, so 0. is zero
        places = np.where(self.is_plain & (self.has_digits | hides_small_values), cut_place, EXACT)
        places = _with_shortened(places, self.printed, self.shortened)
        low, high = (np.where(places > EXACT, end, self.nearest_f64) for end in _around(self.printed.values, places))
        return self._within(np.minimum(low, self.nearest_f64), np.maximum(high, self.nearest_f64))

    def _cut_place(self) -> int:
        """Where shortest digits were cut off, or EXACT if nowhere."""
        format, unit = self.format, 10.0**self.last_place
        longest = self.nearest_f64[self.is_plain & self.has_digits & (self.printed.places == self.last_place)]
        exponents = np.maximum(np.frexp(longest)[1] - 1, format.min_exponent)
        # Where values lie closer together than the last digit's unit, only some of them need no further digit.
        chance_that_none_does = np.minimum(2.0 ** (exponents - format.fraction_bits) / unit, 1).prod()
        if chance_that_none_does < UNLIKELY or self.shortened.any():
            return self.last_place
        return NUMPY_LAST_PLACE if self.may_be_numpy else EXACT

    def _rounded_in(self, places: np.ndarray) -> _Interpretation:
        return self._within(*_around(self.printed.values, _with_shortened(places, self.printed, self.shortened)))

    def _within(self, low: np.ndarray, high: np.ndarray) -> _Interpretation:
        format = self.format
        holds_none = self.finite & ~((low <= self.nearest_f64) & (self.nearest_f64 <= high))
        # If an interval holds a second value, it holds one next to the nearest.
        bits = self.nearest.view(format.bits_dtype)
        magnitude_bits = format.bits - 1 if format.signed else format.bits
        magnitude = bits & ((1 << magnitude_bits) - 1)
        unfixed = holds_none.copy()
        for neighbour_bits, exists in ((bits + 1, magnitude < format.largest_bits), (bits - 1, magnitude > 0)):
            neighbour = np.where(exists, neighbour_bits, bits).view(format.dtype).astype(np.float64)
            unfixed |= self.finite & exists & (low <= neighbour) & (neighbour <= high)
        return _Interpretation((low, high), unfixed, not holds_none.any())


def _significant_places(printed: Printed, least: int, among: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Where each number was rounded if all have as many significant digits as the longest. That leaves zero exact."""
    digits = int(printed.digits[among].max(initial=least))
    return np.where(printed.digits > 0, printed.places + printed.digits - digits, EXACT)


def _shortened_exponent_forms(printed: Printed, format: Format, hints: Hints) -> np.ndarray:
    """Which numbers a spreadsheet gave an exponent, and fewer digits than the rest.

    Three digits are common among an f16's shortest, but not among an f32's. For narrow formats, only the E tells.
    """
    digits = int(printed.digits[printed.scientific].max(initial=0))
    is_oddly_short = format.is_float and format.bits >= 32 and digits == SPREADSHEET_DIGITS
    is_by_spreadsheet = hints.capital_exponents and SPREADSHEET_DIGITS <= digits <= C_DEFAULT_DIGITS
    are_mixed = not printed.scientific.all()
    return np.asarray(printed.scientific & (printed.digits > 0) & (are_mixed and (is_oddly_short or is_by_spreadsheet)))


def _with_shortened(places: np.ndarray, printed: Printed, shortened: np.ndarray) -> np.ndarray:
    """`places`, with the shortened numbers judged by their own longest."""
    if not shortened.any():
        return places
    return np.where(shortened, _significant_places(printed, 0, among=shortened), places)


def _around(values: np.ndarray, places: np.ndarray) -> Interval:
    """Half a unit either way, and one float64 more, so that a tie stays inside after these sums are rounded."""
    half = np.where(np.isfinite(values), 10.0 ** np.minimum(places, F64_MAX_PLACE) / 2, 0)
    low, high = values - half, values + half
    return np.where(half > 0, np.nextafter(low, -np.inf), low), np.where(half > 0, np.nextafter(high, np.inf), high)


def _refuse(wrong: np.ndarray, values: np.ndarray, place: Place, problem: str) -> None:
    if wrong.any():
        at = int(wrong.argmax())
        raise Error(f"{place(at)}: {values[at]:.12g} {problem} Check the format; write bits as hex, with 0x.")
