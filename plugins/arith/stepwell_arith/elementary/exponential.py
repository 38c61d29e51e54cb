"""exp(x) = 2**k * exp(r), where k is the integer nearest to x / log(2)."""

import math
from typing import NamedTuple

from stepwell import Value
from stepwell_arith.axioms import copysign
from stepwell_arith.elementary import axioms, coefficients
from stepwell_arith.elementary.constants import LN2
from stepwell_arith.elementary.double_word import Pair, exact_sum
from stepwell_arith.elementary.floats import Whole, fma, format_of, polynomial, unless_rare
from stepwell_arith.expand_math import ROUTINES
from stepwell_arith.operators import where


class Reduced(NamedTuple):
    """x = k * log(2) + head + tail, and r is head + tail, rounded."""

    k: Whole
    r: Value
    head: Value
    tail: Value


def reduce_by_ln2(x: Value) -> Reduced:
    high, low = format_of(x).nearest_pair(LN2)
    k = Whole.nearest(x, times=1 / LN2)
    head = fma(k.value, -high, x)
    return Reduced(k, fma(k.value, -low, head), head, k.value * -low)


def is_extreme(k: Whole) -> Value:
    """Whether 2**k is near or beyond the ends of the normal floats, or NaN."""
    return ~(abs(k.value) < format_of(k.value).bias - 1)


def scale_by_any(x: Value, k: Whole) -> Value:
    """x * 2**k, for an x near 1. Where k is far out of range, x does not matter."""
    half, far = Whole.nearest(k.value * 0.5), 1.5 * format_of(x).bias
    scaled = x * half.power_of_two * Whole(k.shifted - half.value).power_of_two
    return where(k.value > far, math.inf, where(k.value < -far, 0, scaled))


def scale(x: Value, k: Whole) -> Value:
    """`scale_by_any`, quickly."""
    return unless_rare(is_extreme(k), lambda: x * k.power_of_two, lambda: scale_by_any(x, k))[0]


def precise_exp(x: Pair) -> tuple[Value, Whole]:
    """The exponential as a factor near 1 and a power of two, with little but the last rounding."""
    k, _, head, tail = reduce_by_ln2(x.high)
    tail = tail + x.low
    r, leading = head + tail, exact_sum(1, head)
    return leading.high + fma(r * r, polynomial(r, coefficients.EXP), leading.low + tail), k


@ROUTINES.implement(axioms.exp)
def exp(x: Value) -> Value:
    k, r, _, _ = reduce_by_ln2(x)
    return scale(fma(fma(polynomial(r, coefficients.EXP), r, 1), r, 1), k)


@ROUTINES.implement(axioms.exp2)
def exp2(x: Value) -> Value:
    k = Whole.nearest(x)
    r = x - k.value
    return scale(fma(polynomial(r, coefficients.EXP2), r, 1), k)


@ROUTINES.implement(axioms.expm1)
def expm1(x: Value) -> Value:
    k, r, head, tail = reduce_by_ln2(x)
    rest, power = fma(r * r, polynomial(r, coefficients.EXPM1), tail), k.power_of_two
    usual = fma(power, rest, fma(power, head, power - 1))
    (result,) = unless_rare(
        is_extreme(k),
        lambda: usual,
        lambda: where(is_extreme(k), scale_by_any(head + rest + 1, k) - 1, usual),
    )
    return copysign(result, x)
