"""Python's own arithmetic on run-time complex numbers, with the errors that it raises."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stepwell import Value
from stepwell.structure import branch
from stepwell_arith import axioms as arith
from stepwell_arith.axioms import complex_
from stepwell_arith.complexes import by_parts, parts
from stepwell_arith.operators import convert, where
from stepwell_numpy import complex_kernels as kernels
from stepwell_numpy.complex_kernels import COMPLEX_KERNELS, is_finite, is_infinite, is_zero
from stepwell_numpy.failures import attempt, ensure
from stepwell_numpy.python_numbers import binary as real_binary
from stepwell_numpy.scalars import as_element, number_of, truth
from stepwell_numpy.values import PYTHON_NUMBERS, python_type

_EQUALITY = (operator.eq, operator.ne)
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv, operator.pow)


def as_complex(given: Any) -> Value:
    return as_element(given, np.dtype(complex))


def applies(action: Callable[..., Any], a: Any, b: Any) -> bool:
    """Whether `complex` does the operation. On its right, an np.float64 passes for a float."""
    kinds = python_type(a), python_type(b)
    if kinds == (complex, np.float64):
        return action in _EQUALITY + _ARITHMETIC
    return complex in kinds and all(kind in PYTHON_NUMBERS for kind in kinds)


def binary(action: Callable[..., Any], a: Any, b: Any) -> Any:
    attempt(action, python_type(a)(1), python_type(b)(1))  # for the TypeError, if there is one
    if action in _EQUALITY:
        is_equal = _equal(a, b)
        return number_of(is_equal if action is operator.eq else ~is_equal)
    z, w = as_complex(a), as_complex(b)
    if action is operator.pow:
        return number_of(_power(z, w))
    if action is operator.truediv:
        ensure(~is_zero(w), ZeroDivisionError, "division by zero")
    (x, y), (u, v) = parts(z), parts(w)
    # A real operand has no imaginary part, not even a zero to meet a sign or an infinity.
    if python_type(b) is not complex:
        is_scaling = action in (operator.mul, operator.truediv)
        return number_of(complex_(action(x, u), action(y, u) if is_scaling else y))
    if python_type(a) is not complex:
        if action is operator.truediv:
            return number_of(_quotient(x, None, w))
        imag = x * v if action is operator.mul else -v if action is operator.sub else v
        return number_of(complex_(action(x, u), imag))
    if action is operator.truediv:
        return number_of(_quotient(x, y, w))
    return number_of(
        _unless_lost(z * w, lambda: _product(z, w)) if action is operator.mul else action(z, w)
    )


def _is_lost(z: Value) -> Value:
    x, y = parts(z)
    return x.ne(x) & y.ne(y)


def _unless_lost(z: Value, recovered: Callable[[], Value]) -> Value:
    """Where both parts come out as NaN, Python follows Annex G of the C standard."""
    return branch(_is_lost(z), recovered, lambda: z)[0]


def _direction(x: Value) -> Value:
    return arith.copysign(convert(abs(x).eq(np.inf), x.type), x)


def _scaled(factor: float, z: Value) -> Value:
    return by_parts(lambda x: factor * x, z)


def _product(z: Value, w: Value) -> Value:
    def tamed(factor: Value) -> Value:
        zeroed = by_parts(lambda x: where(x.ne(x), _direction(x), x), factor)
        return where(is_infinite(factor), by_parts(_direction, factor), zeroed)

    is_huge = is_infinite(z) | is_infinite(w)
    for x, y in itertools.product(parts(z), parts(w)):
        is_huge |= abs(x * y).eq(np.inf)
    return where(is_huge & _is_lost(z * w), _scaled(np.inf, tamed(z) * tamed(w)), z * w)


def _quotient(a: Value, b: Value | None, w: Value) -> Value:
    """Smith's division of a + bi. Without b, the terms that hold it are left out."""
    c, d = parts(w)
    is_wide = abs(c) >= abs(d)
    large, small = where(is_wide, c, d), where(is_wide, d, c)
    ratio = small / large
    x, y = where(is_wide, a, a * ratio), where(is_wide, -a * ratio, -a)
    if b is not None:
        x, y = x + where(is_wide, b * ratio, b), y + where(is_wide, b, b * ratio)
    found = by_parts(lambda part: part / (large + small * ratio), complex_(x, y))

    def recovered() -> Value:
        way = kernels.conjugate(by_parts(_direction, w))
        if b is None:
            vanished = _scaled(0.0, by_parts(lambda part: a * part, way))
            return where(is_infinite(w) & (abs(a) < np.inf), vanished, found)
        z = complex_(a, b)
        grown = _scaled(np.inf, by_parts(_direction, z) * kernels.conjugate(w))
        rest = where(is_infinite(w) & is_finite(z), _scaled(0.0, z * way), found)
        return where(is_infinite(z) & is_finite(w), grown, rest)

    return _unless_lost(found, recovered)


def _equal(a: Any, b: Any) -> Value:
    if int not in (python_type(a), python_type(b)):
        same: Value = kernels.equal(as_complex(a), as_complex(b))
        return same
    whole, other = (a, b) if python_type(a) is int else (b, a)  # which compares exactly
    x, y = parts(as_complex(other))
    return truth(real_binary(operator.eq, whole, number_of(x))) & y.eq(0.0)


def _power(z: Value, w: Value) -> Value:
    (x, y), one = parts(w), arith.constant(1, z.type)
    is_whole = kernels.is_whole_exponent(w, kernels.LONGEST_PRODUCT + 1)
    vanishes = is_zero(kernels.whole_power(z, abs(x), lambda same: same))
    at_pole = where(is_whole, vanishes & (x < 0.0), is_zero(z) & ((x < 0.0) | y.ne(0.0)))
    ensure(~at_pole, ZeroDivisionError, "0.0 to a negative or complex power")
    by_squaring = partial(kernels.whole_power, z, x, partial(_quotient, *parts(one)))
    multiplied = _unless_lost(by_squaring(), lambda: by_squaring(_product))
    result = where(is_whole, multiplied, where(is_zero(z), 0, COMPLEX_KERNELS[np.power](z, w)))
    ensure(~is_infinite(result), OverflowError, "complex exponentiation")
    return result


def unary(action: Callable[..., Any], given: Any) -> Any:
    attempt(action, 1j)
    z = as_complex(given)
    if action is not operator.abs:
        return number_of(-z if action is operator.neg else z)
    size = kernels.magnitude(z)
    ensure((size < np.inf) | ~is_finite(z), OverflowError, "absolute value too large")
    return number_of(size)
