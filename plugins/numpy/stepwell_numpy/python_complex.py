"""Python's own arithmetic on run-time complex numbers, with the errors that it raises."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from stepwell import Value
from stepwell_arith import axioms as arith
from stepwell_arith.complexes import parts
from stepwell_arith.operators import where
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
    if action is operator.truediv:
        ensure(~is_zero(w), ZeroDivisionError, "complex division by zero")
        return number_of(kernels.divide(z, w, by_reciprocal=False))
    return number_of(_power(z, w) if action is operator.pow else action(z, w))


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
    multiplied = kernels.whole_power(z, x, lambda part: kernels.divide(one, part, False))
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
