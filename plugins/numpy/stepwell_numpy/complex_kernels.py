"""What each ufunc that takes complex numbers does to one element of each operand."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from stepwell import Value
from stepwell_arith import axioms as arith
from stepwell_arith.axioms import complex_
from stepwell_arith.complexes import by_parts, parts
from stepwell_arith.elementary import axioms as elementary
from stepwell_arith.operators import where
from stepwell_arith.types import is_complex
from stepwell_numpy.bit_kernels import limits_of
from stepwell_numpy.installed import RECIPROCAL_OF_ZERO
from stepwell_numpy.kernels import KERNELS, Kernel

LONGEST_PRODUCT = 100
"""Whole exponents below this multiply."""


def _is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def _on_each_part(ufunc: np.ufunc, combine: Kernel) -> Kernel:
    return lambda *zs: combine(*(KERNELS[ufunc](*xs) for xs in zip(*map(parts, zs), strict=True)))


equal = _on_each_part(np.equal, arith.and_)
is_finite = _on_each_part(np.isfinite, arith.and_)
is_infinite = _on_each_part(np.isinf, arith.or_)


def is_zero(z: Value) -> Value:
    x, y = parts(z)
    return x.eq(0.0) & y.eq(0.0)


def _ordered(strict: str, predicate: str, z: Value, w: Value) -> Value:
    (a, b), (c, d) = parts(z), parts(w)
    by_real = arith.compare(a, c, predicate=strict) & b.eq(b) & d.eq(d)
    return by_real | (a.eq(c) & arith.compare(b, d, predicate=predicate))


def has_nan(z: Value) -> Value:
    x, y = parts(z)
    return x.ne(x) | y.ne(y)


def stays(predicate: str, z: Value, w: Value) -> Value:
    """Whether the first is the extreme, by "ge" or "le". It is if they tie, or if it has a NaN."""
    return has_nan(z) | _ordered(predicate[0] + "t", predicate, z, w)


def clipped(z: Value, low: Value, high: Value) -> Value:
    """Unlike a maximum, this does not look for a NaN in a limit."""
    for limit, predicate in ((low, "gt"), (high, "lt")):
        (a, b), (c, d) = parts(z), parts(limit)
        beyond = partial(arith.compare, predicate=predicate)
        z = where(has_nan(z) | where(a.eq(c), beyond(b, d), beyond(a, c)), z, limit)
    return z


def conjugate(z: Value) -> Value:
    x, y = parts(z)
    return complex_(x, -y) if is_complex(z.type) else z


def magnitude(z: Value) -> Value:
    return elementary.hypot(*parts(z))


def angle(z: Value) -> Value:
    return elementary.atan2(*parts(z)[::-1])


def divide(z: Value, w: Value) -> Value:
    """Smith's division, which NumPy ends by multiplying by the reciprocal of the scale."""
    (a, b), (c, d) = parts(z), parts(w)
    is_wide = abs(c) >= abs(d)
    large, small = where(is_wide, c, d), where(is_wide, d, c)
    ratio = where(is_zero(w), 0.0, small / large)
    scale = where(is_zero(w), 0.0, large + small * ratio)
    x = where(is_zero(w), a, where(is_wide, a + b * ratio, a * ratio + b))
    y = where(is_zero(w), b, where(is_wide, b - a * ratio, b * ratio - a))
    return complex_(x * (1.0 / scale), y * (1.0 / scale))


def _reciprocal(z: Value) -> Value:
    x, y = parts(z)
    is_wide = abs(y) <= abs(x)
    large, small = where(is_wide, x, y), where(is_wide, y, x)
    ratio = small / large
    scale = large + small * ratio
    real = where(large.eq(0.0) & is_wide, RECIPROCAL_OF_ZERO, where(is_wide, 1.0, ratio) / scale)
    return complex_(real, -where(is_wide, ratio, 1.0) / scale)


def _times(factor: Value, large: Value) -> Value:
    """A product in which a zero stays one, whatever the other factor is."""
    return where(factor.eq(0.0), factor * arith.copysign(_like(1, large), large), factor * large)


def _like(number: float, x: Value) -> Value:
    return arith.constant(number, x.type)


def _edge_of_exp(x: Value) -> int:
    return math.floor(math.log(limits_of(x).max))


def _before_overflow(x: Value) -> tuple[Value, Value]:
    """x limited to where `exp` is finite, and the root of the factor that this leaves out."""
    edge = _edge_of_exp(x)
    is_huge = abs(x) > edge
    root = where(is_huge, elementary.exp((abs(x) - edge) * 0.5), 1.0)
    return where(is_huge, arith.copysign(_like(edge, x), x), x), root


def exp(z: Value) -> Value:
    x, y = parts(z)
    if x.constant == 0:
        return complex_(elementary.cos(y), elementary.sin(y))
    is_huge = x > _edge_of_exp(x)
    size = elementary.exp(where(is_huge, x * 0.5, x))  # so that only the product may overflow
    again, is_lost = where(is_huge, size, 1.0), abs(x).eq(math.inf) & ~_is_finite(y)
    real = where(is_lost, size, elementary.cos(y) * size * again)
    imag = where(y.eq(0.0), y, elementary.sin(y) * size * again)
    return complex_(real, where(is_lost & (x < 0.0), 0.0, imag))


def _scaled(z: Value) -> tuple[Value, Value, Value]:
    """The parts times a power of four that keeps their magnitude normal, and that power."""
    (x, y), limits = parts(z), limits_of(parts(z)[0])
    largest, up = arith.maximum(abs(x), abs(y)), _like(4.0 ** (limits.nmant + 1), x)
    scale = where(largest > limits.max / 4, 0.25, where(largest < limits.tiny * 4, up, 1.0))
    return x * scale, y * scale, scale


def log(z: Value) -> Value:
    x, y, scale = _scaled(z)
    large, small = arith.maximum(abs(x), abs(y)), arith.minimum(abs(x), abs(y))
    near_one = elementary.log1p(arith.fma(small, small, (large - 1.0) * (large + 1.0))) * 0.5
    shift = _like(math.log(4) * (limits_of(x).nmant + 1), x)
    shift = where(scale > 1.0, shift, where(scale < 1.0, _like(-math.log(4), x), 0.0))
    far = elementary.log(elementary.hypot(x, y)) - shift
    return complex_(where((large > 0.5) & (large < 2.0), near_one, far), angle(z))


def sqrt(z: Value) -> Value:
    (x, y), (a, b, scale) = parts(z), _scaled(z)
    root = arith.sqrt((abs(a) + elementary.hypot(a, b)) * 0.5) / arith.sqrt(scale)
    other = where(root.eq(0.0), 0.0, abs(y) / (root + root))
    is_steep = abs(y).eq(math.inf)
    real, imag = (
        where(is_steep, math.inf, where(x < 0.0, *pair)) for pair in ((other, root), (root, other))
    )
    return complex_(real, arith.copysign(imag, y))


def _hyperbolic(is_sine: bool, z: Value) -> Value:
    x, y = parts(z)
    limited, root = _before_overflow(x)
    sinh, cosh = elementary.sinh(limited), elementary.cosh(limited)
    cos, sin = elementary.cos(y), elementary.sin(y)
    if is_sine:
        real, imag = _times(sinh, cos), _times(sin, cosh)
    else:
        real, imag = cosh * cos, where(x.eq(0.0), _times(x, sin), _times(sin, sinh))
    real, imag = (_times(_times(part, root), root) for part in (real, imag))
    is_lost = abs(x).eq(math.inf) & ~_is_finite(y)
    return complex_(where(is_lost, math.inf, real), imag)


def _turned(z: Value) -> Value:
    """z times i."""
    x, y = parts(z)
    return complex_(-y, x)


def whole_power(
    z: Value, count: Value, inverse: Callable[[Value], Value], times: Kernel = arith.mul
) -> Value:
    """By squaring, for a float count that is whole and at most `LONGEST_PRODUCT` in size."""
    result = arith.constant(1, z.type)
    for bit in range(LONGEST_PRODUCT.bit_length()):
        halved = arith.floor(abs(count) * 0.5**bit)
        result = where(halved.ne(arith.floor(halved * 0.5) * 2.0), times(result, z), result)
        z = times(z, z)
    return where(count < 0.0, inverse(result), result)


def is_whole_exponent(w: Value, limit: int) -> Value:
    x, y = parts(w)
    return y.eq(0.0) & arith.floor(x).eq(x) & (abs(x) < limit)


def _power(z: Value, w: Value) -> Value:
    one, count = arith.constant(1, z.type), parts(w)[0]
    multiplied = whole_power(z, count, partial(divide, one))
    for short in (1, 2, 3):  # NumPy leaves out the first factor of 1, which shows in infinities
        multiplied = where(count.eq(short), functools.reduce(arith.mul, [z] * short), multiplied)
    result = where(is_whole_exponent(w, LONGEST_PRODUCT), multiplied, exp(w * log(z)))
    at_zero = where(count > 0.0, arith.constant(0, z.type), complex(math.nan, math.nan))
    return where(is_zero(w), one, where(is_zero(z), at_zero, result))


COMPLEX_KERNELS: dict[np.ufunc, Kernel] = {
    **{
        ufunc: KERNELS[ufunc]
        for ufunc in (
            *(np.add, np.subtract, np.multiply, np.negative, np.positive, np.square),
            *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
        )
    },
    np.divide: divide,
    np.reciprocal: _reciprocal,
    np.power: _power,
    np.float_power: _power,
    np.conjugate: conjugate,
    np.absolute: magnitude,
    np.rint: partial(by_parts, arith.rint),
    np.equal: equal,
    np.not_equal: _on_each_part(np.not_equal, arith.or_),
    np.less: partial(_ordered, "lt", "lt"),
    np.less_equal: partial(_ordered, "lt", "le"),
    np.greater: partial(_ordered, "gt", "gt"),
    np.greater_equal: partial(_ordered, "gt", "ge"),
    np.maximum: lambda z, w: where(stays("ge", z, w), z, w),
    np.minimum: lambda z, w: where(stays("le", z, w), z, w),
    np.isnan: has_nan,
    np.isinf: is_infinite,
    np.isfinite: is_finite,
    np.exp: exp,
    np.log: log,
    np.sqrt: sqrt,
    np.sinh: partial(_hyperbolic, True),
    np.cosh: partial(_hyperbolic, False),
    np.sin: lambda z: -_turned(_hyperbolic(True, _turned(z))),
    np.cos: lambda z: _hyperbolic(False, _turned(z)),
}
