"""The inverse trigonometric functions: whole quarter turns, plus a series in a small argument."""

from fractions import Fraction

from stepwell import Value
from stepwell_arith import axioms as arith
from stepwell_arith.elementary import axioms, coefficients
from stepwell_arith.elementary.constants import HALF_PI
from stepwell_arith.elementary.floats import (
    fma,
    format_of,
    polynomial,
    top_bit_is_set,
    with_sign_of,
)
from stepwell_arith.expand_math import ROUTINES
from stepwell_arith.operators import where


def _turns_plus_asin(quarters: Value, s: Value, z: Value) -> Value:
    # With just 1.5 of pi / 2, the first sum is below 1, and so exact, whenever the result is.
    high, low = 1.5, float(HALF_PI - Fraction(3, 2))
    return fma(quarters, high, s) + fma(s * z, polynomial(z, coefficients.ASIN), quarters * low)


def _turns_plus_atan(quarters: Value, s: Value) -> Value:
    z, (high, low) = s * s, format_of(s).nearest_pair(HALF_PI)
    return fma(quarters, high, s) + fma(s * z, polynomial(z, coefficients.ATAN), quarters * low)


def _choose(condition: Value, x: float, y: float, like: Value) -> Value:
    return where(condition, arith.constant(x, like.type), y)


def _halve_steep_angle(x: Value) -> tuple[Value, Value, Value]:
    """Whether |x| > 1/2, where acos|x| = 2 asin(sqrt(z)); the series' z; and 2 sqrt(z)."""
    steep, gap = abs(x) > 0.5, fma(abs(x), -0.5, 0.5)
    return steep, where(steep, gap, x * x), arith.sqrt(gap) * 2


@ROUTINES.implement(axioms.asin)
def asin(x: Value) -> Value:
    steep, z, chord = _halve_steep_angle(x)
    s = where(steep, -chord, abs(x))
    return with_sign_of(x, _turns_plus_asin(_choose(steep, 1, 0, x), s, z))


@ROUTINES.implement(axioms.acos)
def acos(x: Value) -> Value:
    steep, z, chord = _halve_steep_angle(x)
    quarters = where(steep, _choose(x < 0, 2, 0, x), 1)
    return _turns_plus_asin(quarters, where(steep, with_sign_of(x, chord), -x), z)


@ROUTINES.implement(axioms.atan)
def atan(x: Value) -> Value:
    steep = abs(x) >= 1  # from this side, atan(1) rounds to pi / 4
    s = where(steep, -1 / abs(x), abs(x))
    return with_sign_of(x, _turns_plus_atan(_choose(steep, 1, 0, x), s))


@ROUTINES.implement(axioms.atan2)
def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    steep = (rise >= run) & (rise > 0)
    slope = where(steep, -run, rise) / where(steep, rise, run)
    slope = where(rise.eq(run), _choose(steep, -1, 0, x), slope)  # 0 / 0 and inf / inf
    quarters = where(steep, 1, _choose(top_bit_is_set(x), 2, 0, x))
    return with_sign_of(y, _turns_plus_atan(quarters, with_sign_of(x, slope)))
