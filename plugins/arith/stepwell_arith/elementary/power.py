"""Powers and roots."""

import math
from fractions import Fraction

from stepwell import Value
from stepwell.structure import repeat
from stepwell_arith import axioms as arith
from stepwell_arith.elementary import axioms, coefficients
from stepwell_arith.elementary.double_word import exact_product, product
from stepwell_arith.elementary.exponential import is_extreme, precise_exp, scale_by_any
from stepwell_arith.elementary.floats import (
    Whole,
    fma,
    format_of,
    polynomial,
    top_bit_is_set,
    unless_rare,
    with_sign_of,
)
from stepwell_arith.elementary.logarithm import decompose, precise_log
from stepwell_arith.expand_math import ROUTINES, subroutine
from stepwell_arith.operators import anywhere, where


@ROUTINES.implement(axioms.power)
def power(x: Value, y: Value) -> Value:
    """exp(y * log|x|). It is off by under half an ulp before rounding, so exact powers are."""
    factor, k = precise_exp(product(precise_log(abs(x)), y))

    def general() -> Value:
        magnitude = where(y.eq(0) | abs(x).eq(1) & y.eq(y) | x.eq(1), 1, scale_by_any(factor, k))
        whole, even = arith.trunc(y).eq(y), (arith.trunc(y * 0.5) * 2).eq(y)
        signed = where(whole & ~even, with_sign_of(x, magnitude), magnitude)
        return where((x < 0) & (x > -math.inf) & ~whole, math.nan, signed)

    rare = is_extreme(k) | top_bit_is_set(x)
    return unless_rare(rare, lambda: factor * k.power_of_two, general)[0]


_any_power = subroutine("arith.any_pow")(power)


@ROUTINES.implement(axioms.power_by_halves)
def power_by_halves(x: Value, count: int) -> Value:
    root, limit = arith.sqrt(x), 2.0 ** (format_of(x).bias // 2)
    if abs(count) == 3:  # the root's rounding error is put back, which leaves one rounding
        root = fma(x, root, fma(-root, root, x) * (0.5 * root))
    usual = root if count > 0 else 1.0 / root
    is_usual = (x > 1 / limit) & (x < limit)

    def general() -> Value:
        return where(is_usual, usual, *_any_power(x, arith.constant(count / 2, x.type)))

    return unless_rare(~is_usual, lambda: usual, general)[0]


@ROUTINES.implement(axioms.integer_power)
def integer_power(x: Value, y: Value) -> Value:
    def square_and_multiply(result: Value, square: Value, bits: Value) -> tuple[Value, ...]:
        result = where((bits & 1).ne(0), result * square, result)
        return anywhere(bits > 1), result, square * square, bits >> 1

    return repeat([arith.constant(1, x.type), x, where(y < 0, 0, y)], square_and_multiply)[0]


@ROUTINES.implement(axioms.cbrt)
def cbrt(x: Value) -> Value:
    """Newton's method, from a guess at the inverse root so that nothing is divided."""
    e, f = decompose(abs(x))
    k = Whole.nearest(e, times=Fraction(1, 3))
    spare = fma(k.value, -3, e)  # -1, 0 or 1
    cube = (f + 1) * Whole.nearest(spare).power_of_two
    up, down = math.cbrt(2), math.cbrt(0.5)
    spare_root = fma(fma(spare, (down + up) / 2 - 1, (down - up) / 2), spare, 1)
    inverse = polynomial(f, coefficients.INVERSE_CBRT) * spare_root
    if format_of(x).width == 64:
        inverse = fma(fma(cube * inverse, -(inverse * inverse), 1), inverse * (1 / 3), inverse)
    root = cube * (inverse * inverse)
    square = exact_product(root, root)
    residual = fma(-square.low, root, fma(-square.high, root, cube))
    root = fma(residual, inverse * inverse * (1 / 3), root)
    return where(abs(e) < math.inf, with_sign_of(x, root * k.power_of_two), x)


@ROUTINES.implement(axioms.hypot)
def hypot(x: Value, y: Value) -> Value:
    form = format_of(x)
    square = fma(x, x, y * y)
    small, finite = square < form.least_normal * 2.0**form.fraction_bits, square < math.inf

    def general() -> Value:
        step = 2.0 ** (form.bias * 4 // 5)
        factor = where(small, step, where(finite, arith.constant(1, x.type), 1 / step))
        a, b = x * factor, y * factor
        length = arith.sqrt(fma(a, a, b * b)) / factor
        return where(abs(x).eq(math.inf) | abs(y).eq(math.inf), math.inf, length)

    return unless_rare(small | ~finite, lambda: arith.sqrt(square), general)[0]
