"""log(x) = e * log(2) + log(1 + f), where 1 + f lies between sqrt(1/2) and sqrt(2)."""

import math
from fractions import Fraction

from stepwell import Value
from stepwell_arith.axioms import copysign
from stepwell_arith.elementary import axioms, coefficients
from stepwell_arith.elementary.constants import LN2, LN10
from stepwell_arith.elementary.double_word import Pair, exact_product, exact_sum, product
from stepwell_arith.elementary.floats import (
    fma,
    format_of,
    from_bits,
    polynomial,
    to_bits,
    unless_rare,
)
from stepwell_arith.expand_math import ROUTINES
from stepwell_arith.operators import convert, reinterpret, where
from stepwell_arith.types import F32, I32

_EXPONENT_BITS = {32: 8, 64: 11}


def decompose(x: Value) -> tuple[Value, Value]:
    """e and f with x = 2**e * (1 + f). If log(x) is not finite, e is log(x) and f is finite."""
    form = format_of(x)

    def general() -> tuple[Value, Value]:
        subnormal = x < form.least_normal
        e, f = _decompose_normal(where(subnormal, x * 2.0**form.width, x))
        e = where(x < math.inf, where(subnormal, e - form.width, e), x)
        return where(x > 0, e, where(x.eq(0), e - math.inf, math.nan)), f

    least, infinity = form.encode(form.least_normal), form.encode(math.inf)
    rare = to_bits(x) - least >= infinity - least
    e, f = unless_rare(rare, lambda: _decompose_normal(x), general)
    return e, f


def _decompose_normal(x: Value) -> tuple[Value, Value]:
    form = format_of(x)
    start, places = form.encode(math.sqrt(0.5)), form.fraction_bits
    if form.width == 32:
        bits = to_bits(x) - start
        e = convert(reinterpret(bits, I32) >> places, F32)
    else:  # AVX2 can neither convert 64-bit integers nor shift them with their sign
        bits = to_bits(x) + (form.encode(1.0) - start)
        e = from_bits((bits >> places) | form.encode(2.0**places)) - (2.0**places + form.bias)
    return e, from_bits((bits & (1 << places) - 1) + start) - 1


def _curvature(f: Value) -> tuple[Value, Value]:
    """Two factors of log(1 + f) - f. In float64, a division saves a dozen terms."""
    if format_of(f).width == 32:
        return f * f, polynomial(f, coefficients.LOG1P)
    s = f / (f + 2)
    return s, fma(s * s, polynomial(s * s, coefficients.LOG_RATIO), -f)


def log_plus(x: Value, addend: Value) -> Value:
    """log(x) + addend, for a small addend. It may be NaN where log(x) is not finite."""
    e, f = decompose(x)
    high, low = format_of(x).split(LN2)
    finite = where(addend < 1, addend, 1)
    return fma(e, high, f + fma(*_curvature(f), fma(e, low, finite)))


def precise_log(x: Value) -> Pair:
    """The logarithm with a dozen bits to spare, by the series in s = 2 f / (2 + f)."""
    form = format_of(x)
    e, f = decompose(x)
    inverse = 1 / fma(f, 0.5, 1)
    s = f * inverse
    s_low = fma(s * -0.5, f, f - s) * inverse
    square = exact_product(s, s)
    z, terms = square.high, polynomial(square.high, coefficients.PRECISE_LOG_RATIO)
    twelfth, twelfth_low = form.nearest_pair(Fraction(1, 12))
    series = fma(z, terms, twelfth)
    cubic = product(product(square, s), series, fma(z, terms, twelfth - series) + twelfth_low)
    ln2, ln2_low = form.split(LN2, spare_bits=_EXPONENT_BITS[form.width])
    linear = exact_sum(e * ln2, s)
    total = exact_sum(linear.high, cubic.high)
    slope = fma(fma(z, 1 / 16, 1 / 4), z, 1)
    low = fma(s_low, slope, cubic.low) + (linear.low + total.low)
    return Pair(total.high, fma(e, ln2_low, low))


@ROUTINES.implement(axioms.log)
def log(x: Value) -> Value:
    e, f = decompose(x)
    if format_of(x).width == 32:  # log(2) happens to be very near a float32
        return fma(e, LN2, fma(*_curvature(f), f))
    high, low = format_of(x).split(LN2)
    return fma(e, high, f + fma(*_curvature(f), e * low))


def _rescaled_log1p(f: Value, factor: Fraction, addend: Value | None = None) -> Value:
    """log(1 + f) * factor + addend."""
    high, low = format_of(f).nearest_pair(factor)
    first, second = _curvature(f)
    small = f * low if addend is None else fma(f, low, addend)
    return fma(f, high, fma(first * second, high, small))


@ROUTINES.implement(axioms.log2)
def log2(x: Value) -> Value:
    e, f = decompose(x)
    return e + _rescaled_log1p(f, 1 / LN2)


@ROUTINES.implement(axioms.log10)
def log10(x: Value) -> Value:
    e, f = decompose(x)
    high, low = format_of(x).split(LN2 / LN10)
    return fma(e, high, _rescaled_log1p(f, 1 / LN10, e * low))


@ROUTINES.implement(axioms.log1p)
def log1p(x: Value) -> Value:
    rounded = x + 1
    return copysign(log_plus(rounded, (x - (rounded - 1)) / rounded), x)
