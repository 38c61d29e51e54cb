"""sin, cos and tan, from series on an eighth of a turn either side of zero."""

from stepwell import Value
from stepwell_arith.elementary import axioms, coefficients
from stepwell_arith.elementary.angles import reduce_angle
from stepwell_arith.elementary.double_word import exact_sum
from stepwell_arith.elementary.floats import (
    Whole,
    fma,
    format_of,
    polynomial,
    to_bits,
    top_bit_is_set,
    with_sign_of,
)
from stepwell_arith.expand_math import ROUTINES
from stepwell_arith.operators import where


def _bit_on_top(k: Whole, plus: int, bit: int) -> Value:
    """One bit of k + plus, moved to where a float has its sign."""
    form = format_of(k.shifted)
    return to_bits(k.shifted) + (plus - form.bias) % 4 << form.width - 1 - bit


def _sine(x: Value, quarters_ahead: int) -> Value:
    k, (r, _) = reduce_angle(x)
    z = r * r
    cube = fma(z, r, 0)  # never -0.0, so that the sine of -0.0 keeps its sign
    sine = fma(cube, polynomial(z, coefficients.SIN), r)
    cosine = fma(z, polynomial(z, coefficients.COS), 1)
    is_even = top_bit_is_set(_bit_on_top(k, quarters_ahead + 1, 0))
    return with_sign_of(_bit_on_top(k, quarters_ahead, 1), where(is_even, sine, cosine))


@ROUTINES.implement(axioms.sin)
def sin(x: Value) -> Value:
    return _sine(x, 0)


@ROUTINES.implement(axioms.cos)
def cos(x: Value) -> Value:
    return _sine(x, 1)


@ROUTINES.implement(axioms.tan)
def tan(x: Value) -> Value:
    k, (r, r_low) = reduce_angle(abs(x), precisely=True)
    z = r * r
    slope = fma(fma(z, z, z), r_low, r_low)
    tangent = exact_sum(r, fma(z * r, polynomial(z, coefficients.TAN), slope))
    guess = -1 / tangent.high
    reciprocal = fma(fma(guess, tangent.low, fma(guess, tangent.high, 1)), guess, guess)
    is_even = top_bit_is_set(_bit_on_top(k, 1, 0))
    return with_sign_of(x, where(is_even, tangent.high, reciprocal))
