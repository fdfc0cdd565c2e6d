"""The C routines that stand for the vocabulary's float operations.

They are IEEE 754 operations to nearest even, on bits and in integers alone, so that no compiler flag and no float mode
can change a result. They know no unit. No twin depends on the payload of a NaN that an operation makes.
"""

import re

# Definitions are set apart by blank lines, and each comes after those that it uses.
ROUTINES = r"""
typedef struct { int fraction_bits, bias; word sign, infinity; } float_format;

static const float_format f32 = {23, 127, 0x80000000ULL, 0x7f800000ULL};

static const float_format f64 = {52, 1023, 0x8000000000000000ULL, 0x7ff0000000000000ULL};

#define MAGNITUDE(f, x) ((x) & ((f)->sign - 1))

#define QUIET_NAN(f) ((f)->infinity | (f)->infinity >> 1)

/* A finite x is worth SIGNIFICAND * 2^EXPONENT. A subnormal has the exponent field of the least normal value. */
#define FIELD(f, x) ((x) & (f)->infinity ? (int)(((x) & (f)->infinity) >> (f)->fraction_bits) : 1)

#define SIGNIFICAND(f, x) (MAGNITUDE(f, x) - ((word)(FIELD(f, x) - 1) << (f)->fraction_bits))

#define EXPONENT(f, x) (FIELD(f, x) - (f)->bias - (f)->fraction_bits)

/* Of an x that is not zero. */
static int leading_zeros(word x) {
  int count = 0;
  if (!(x >> 32)) count += 32, x <<= 32;
  if (!(x >> 48)) count += 16, x <<= 16;
  if (!(x >> 56)) count += 8, x <<= 8;
  if (!(x >> 60)) count += 4, x <<= 4;
  if (!(x >> 62)) count += 2, x <<= 2;
  return count + !(x >> 63);
}

/* Shift right, and set the last bit if any that is lost was set. */
static word shift_sticky(word x, int places) {
  if (places >= 64) return x != 0;
  return x >> places | (x >> places << places != x);
}

/* Arithmetic shift right, of an integer whose top bit is `sign`. */
static word shift_signed(word x, word places, word sign) {
  return ((x ^ sign) >> places) - (sign >> places);
}

/* The one rounding: of significand * 2^exponent. */
static word float_pack(const float_format *f, word sign, int exponent, word significand) {
  int shift, field;
  word kept, rest;
  if (!significand) return sign;
  shift = leading_zeros(significand);
  significand <<= shift;
  field = exponent - shift + 63 + f->bias;
  if (field > 2 * f->bias) return sign | f->infinity;
  if (field < 1) significand = shift_sticky(significand, 1 - field), field = 1;
  kept = significand >> (63 - f->fraction_bits);
  rest = significand << (f->fraction_bits + 1);
  if (rest >> 63 && (rest << 1 || kept & 1)) kept++;
  return sign | (((word)(field - 1) << f->fraction_bits) + kept); /* the hidden bit carries into the field */
}

static word float_add(const float_format *f, word x, word y) {
  const int guard = 61 - f->fraction_bits;
  const word larger = MAGNITUDE(f, x) < MAGNITUDE(f, y) ? y : x, smaller = larger ^ x ^ y;
  word total, aligned;
  if ((x ^ y) == f->sign) return MAGNITUDE(f, x) < f->infinity ? 0 : QUIET_NAN(f);
  if (MAGNITUDE(f, larger) >= f->infinity || !MAGNITUDE(f, smaller)) return larger;
  total = SIGNIFICAND(f, larger) << guard;
  aligned = shift_sticky(SIGNIFICAND(f, smaller) << guard, FIELD(f, larger) - FIELD(f, smaller));
  total = (x ^ y) & f->sign ? total - aligned : total + aligned;
  return float_pack(f, larger & f->sign, EXPONENT(f, larger) - guard, total);
}

/* Worth (high * 2^64 + low) * 2^exponent. */
typedef struct { word high, low; int exponent; } wide_number;

/* Of two finite magnitudes. */
static wide_number wide_product(const float_format *f, word x, word y) {
  const word p = SIGNIFICAND(f, x), q = SIGNIFICAND(f, y), half = 0xffffffffULL;
  const word middle = (p >> 32) * (q & half) + (p & half) * (q >> 32) + ((p & half) * (q & half) >> 32);
  wide_number product;
  product.high = (p >> 32) * (q >> 32) + (middle >> 32);
  product.low = p * q;
  product.exponent = EXPONENT(f, x) + EXPONENT(f, y);
  return product;
}

/* The top bit of x must be clear. */
static word wide_pack(const float_format *f, word sign, wide_number x) {
  const int over = x.high ? 64 - leading_zeros(x.high) : 0;
  return float_pack(f, sign, x.exponent + over, over ? x.high << (64 - over) | shift_sticky(x.low, over) : x.low);
}

static word float_multiply(const float_format *f, word x, word y) {
  const word sign = (x ^ y) & f->sign, p = MAGNITUDE(f, x), q = MAGNITUDE(f, y);
  if (p > f->infinity || q > f->infinity) return QUIET_NAN(f);
  if (p == f->infinity || q == f->infinity) return p && q ? sign | f->infinity : QUIET_NAN(f);
  if (!p || !q) return sign;
  if (f->fraction_bits >= 32) return wide_pack(f, sign, wide_product(f, p, q));
  return float_pack(f, sign, EXPONENT(f, p) + EXPONENT(f, q), SIGNIFICAND(f, p) * SIGNIFICAND(f, q));
}

/* The same value, which is not zero, with its leading one at bit 125. */
static wide_number wide_normalised(wide_number x) {
  const int shift = (x.high ? leading_zeros(x.high) : 64 + leading_zeros(x.low)) - 2;
  x.high = shift >= 64 ? x.low << (shift - 64) : x.high << shift | x.low >> (64 - shift);
  x.low = shift >= 64 ? 0 : x.low << shift;
  x.exponent -= shift;
  return x;
}

/* With a greater exponent, and a sticky last bit. */
static wide_number wide_aligned(wide_number x, int exponent) {
  const int places = exponent - x.exponent;
  if (places >= 64) x.low = shift_sticky(x.high, places - 64) | (x.low != 0), x.high = 0;
  else if (places) x.low = x.high << (64 - places) | shift_sticky(x.low, places), x.high >>= places;
  x.exponent = exponent;
  return x;
}

static word float_fma(const float_format *f, word x, word y, word z) {
  const word p = MAGNITUDE(f, x), q = MAGNITUDE(f, y);
  word sign = (x ^ y) & f->sign;
  wide_number total, addend;
  if (!p || !q || p >= f->infinity || q >= f->infinity) return float_add(f, float_multiply(f, x, y), z);
  if (MAGNITUDE(f, z) >= f->infinity) return z;
  if (!MAGNITUDE(f, z)) return float_multiply(f, x, y);
  addend.high = 0, addend.low = SIGNIFICAND(f, z), addend.exponent = EXPONENT(f, z);
  total = wide_normalised(wide_product(f, p, q)), addend = wide_normalised(addend);
  if (total.exponent < addend.exponent) total = wide_aligned(total, addend.exponent);
  else addend = wide_aligned(addend, total.exponent);
  if (sign != (z & f->sign)) addend.high = ~addend.high + !addend.low, addend.low = 0 - addend.low;
  total.low += addend.low;
  total.high += addend.high + (total.low < addend.low);
  if (total.high >> 63) total.high = ~total.high + !total.low, total.low = 0 - total.low, sign ^= f->sign;
  return total.high || total.low ? wide_pack(f, sign, total) : 0;
}

#define LESS 1

#define EQUAL 2

#define GREATER 4

/* Whether x and y stand in one of these relations. A NaN stands in none. */
static word float_is(const float_format *f, word x, int relations, word y) {
  const word p = MAGNITUDE(f, x), q = MAGNITUDE(f, y);
  if (p > f->infinity || q > f->infinity) return 0;
  x = x & f->sign ? f->sign - p : f->sign + p;
  y = y & f->sign ? f->sign - q : f->sign + q;
  return (relations & (x < y ? LESS : x == y ? EQUAL : GREATER)) != 0;
}

typedef enum { NEAREST_EVEN, NEAREST_AWAY, TOWARD_ZERO, DOWN, UP } rounding_mode;

static word float_whole(const float_format *f, word x, rounding_mode rounding) {
  const word sign = x & f->sign;
  word quarters, whole, rest;
  if (EXPONENT(f, x) >= 0) return x;
  quarters = shift_sticky(SIGNIFICAND(f, x) << 2, -EXPONENT(f, x));
  whole = quarters >> 2, rest = quarters & 3;
  if (rounding == NEAREST_EVEN) whole += rest + (whole & 1) > 2;
  else if (rounding == NEAREST_AWAY) whole += rest >= 2;
  else if (rounding == (sign ? DOWN : UP)) whole += rest != 0;
  return float_pack(f, sign, 0, whole);
}

static word float_convert(const float_format *from, const float_format *to, word x) {
  const word sign = x & from->sign ? to->sign : 0;
  if (MAGNITUDE(from, x) > from->infinity) return sign | QUIET_NAN(to);
  if (MAGNITUDE(from, x) == from->infinity) return sign | to->infinity;
  return float_pack(to, sign, EXPONENT(from, x), SIGNIFICAND(from, x));
}

/* Toward zero. No twin uses the result if it does not fit. */
static word float_to_integer(const float_format *f, word x) {
  const int exponent = EXPONENT(f, x);
  word whole = 0;
  if (-64 < exponent && exponent < 64)
    whole = exponent < 0 ? SIGNIFICAND(f, x) >> -exponent : SIGNIFICAND(f, x) << exponent;
  return x & f->sign ? 0 - whole : whole;
}

static word float_of_integer(const float_format *f, word x) {
  return x >> 63 ? float_pack(f, f->sign, 0, 0 - x) : float_pack(f, 0, 0, x);
}
"""

# A macro, a type, a constant or a function.
_DEFINED = re.compile(r"^#define (\w+)|^typedef .* (\w+);|^static [\w ]* (\w+)(?:\(| =)", re.MULTILINE)


def with_needed(definitions: list[str], code: str) -> str:
    """`code`, after those of the definitions that it needs. Compilers warn of any other."""
    used = set(re.findall(r"\w+", code))
    needed = [code]
    for definition in reversed(definitions):
        found = _DEFINED.search(definition)
        assert found and found.lastindex
        if found[found.lastindex] in used:
            used.update(re.findall(r"\w+", definition))
            needed.append(definition)
    return "\n\n".join(reversed(needed))


def routines() -> list[str]:
    return ROUTINES.strip().split("\n\n")
