"""The hyperbolic functions and their inverses."""

import math

from stepwell import Value
from stepwell_arith import axioms as arith
from stepwell_arith.elementary import axioms, coefficients
from stepwell_arith.elementary.constants import LN2
from stepwell_arith.elementary.double_word import Pair, exact_sum
from stepwell_arith.elementary.exponential import reduce_by_ln2, scale
from stepwell_arith.elementary.floats import (
    Whole,
    at_least,
    at_most,
    fma,
    format_of,
    from_bits,
    polynomial,
    to_bits,
    with_sign_of,
)
from stepwell_arith.elementary.logarithm import log_plus
from stepwell_arith.expand_math import ROUTINES
from stepwell_arith.operators import where

_TANH_IS_ONE = 20.0
_ONE_IS_NEGLIGIBLE = 2.0**30  # beside the square of this


def _half_sum_of_exponentials(x: Value, sign: int) -> Value:
    """(exp(x) + sign * exp(-x)) / 2 for x >= 0, by the addition formulas for k * log(2) + r."""
    k, r, head, tail = reduce_by_ln2(x)
    z = r * r
    cosh_rest = z * polynomial(z, coefficients.COSH)
    sinh_rest = fma(z * r, polynomial(z, coefficients.SINH), tail)
    mirror = Whole(fma(at_most(k.value, 40), -2, format_of(x).shifter - 1)).power_of_two
    even, odd = fma(mirror, sign, 0.5), fma(mirror, -sign, 0.5)
    rest = fma(even, cosh_rest, odd * sinh_rest)
    if sign > 0:
        return scale(fma(odd, head, rest + mirror) + 0.5, k)
    # Where the leading terms cancel, their sum is nearly exact, so it comes first.
    return scale(fma(odd, head, even) + rest, k)


@ROUTINES.implement(axioms.sinh)
def sinh(x: Value) -> Value:
    return with_sign_of(x, _half_sum_of_exponentials(abs(x), -1))


@ROUTINES.implement(axioms.cosh)
def cosh(x: Value) -> Value:
    return _half_sum_of_exponentials(abs(x), 1)


@ROUTINES.implement(axioms.tanh)
def tanh(x: Value) -> Value:
    """With |x| = k * log(2) + r and t = tanh(r), exp(2 |x|) is 4**k * (1 + t) / (1 - t)."""
    form, size = format_of(x), at_most(abs(x), _TANH_IS_ONE)
    # Rounding is biased so that k is 0 until the result passes 1/2. This shifter holds half a bias.
    shifter = form.shifter - form.bias // 2
    shifted = fma(size, 1 / LN2, -0.3) + shifter
    k, twice_power = shifted - shifter, from_bits(to_bits(shifted) << form.fraction_bits + 1)
    r = fma(k, -LN2, size)
    t = fma(r * r * r, polynomial(r * r, coefficients.TANH), r)
    falling = fma(t, -2, 2)
    half_gap = falling / fma(twice_power, t + 1, falling)
    return with_sign_of(x, where(k.eq(0), t, fma(half_gap, -2, 1)))


def _log_of_sum_with_root(x: Value, total: Pair, root: Value, residual: Value) -> Value:
    """log(x + sqrt(root**2 + residual)), given x + root. The root is about x, if that is huge."""
    huge, twice = x > _ONE_IS_NEGLIGIBLE, at_least(root + root, format_of(x).least_normal)
    correction = fma(total.low, twice, residual) / (twice * total.high)
    return log_plus(where(huge, x, total.high), where(huge, LN2, correction))


@ROUTINES.implement(axioms.asinh)
def asinh(x: Value) -> Value:
    size, root = abs(x), arith.sqrt(fma(x, x, 1))
    residual = fma(x, x, fma(-root, root, 1))
    return with_sign_of(x, _log_of_sum_with_root(size, exact_sum(root, size), root, residual))


@ROUTINES.implement(axioms.acosh)
def acosh(x: Value) -> Value:
    square = where(x < 1, math.nan, fma(x, x, -1))
    root = arith.sqrt(square)
    return _log_of_sum_with_root(x, exact_sum(x, root), root, fma(-root, root, square))


@ROUTINES.implement(axioms.atanh)
def atanh(x: Value) -> Value:
    """log((1 + x) / (1 - x)) / 2, corrected for each rounding in the ratio."""
    size = abs(x)
    above, below = exact_sum(1, size), exact_sum(1, -size)
    ratio = above.high / below.high
    residual = fma(-ratio, below.high, above.high) + fma(-ratio, below.low, above.low)
    result = with_sign_of(x, log_plus(ratio, residual / above.high) * 0.5)
    return where(size < 2.0 ** -(format_of(x).fraction_bits // 2 + 2), x, result)
