"""Python's own arithmetic on run-time ints, floats and bools, with the errors that it raises."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from stepwell import BOOL, Value
from stepwell.structure import branch
from stepwell_affine.algebra import choose
from stepwell_affine.axioms import compare, from_int, index, to_int
from stepwell_affine.forms import Form
from stepwell_affine.ranges import GREATEST, LEAST, form, interval
from stepwell_arith import axioms as arith
from stepwell_arith.elementary.axioms import integer_power, power
from stepwell_arith.operators import convert
from stepwell_arith.types import F64, I64
from stepwell_numpy.complex_support import holds_complex
from stepwell_numpy.failures import attempt, ensure
from stepwell_numpy.kernels import float_divmod
from stepwell_numpy.scalars import (
    TOO_LARGE,
    as_element,
    as_index,
    as_scalar,
    number_of,
    within_64_bits,
)
from stepwell_numpy.trace import current
from stepwell_numpy.values import python_type

_MOST_TERMS = 16  # a larger polynomial is left to plain arithmetic
_LOGIC = (operator.and_, operator.or_, operator.xor)
_COMPARISONS = {getattr(operator, name): name for name in arith.PREDICATES}
_EXACT_AS_FLOAT = 2**53
_MODEST = 2**31


def as_float(given: Any) -> Value:
    """Of one of NumPy's complex scalars, this is the real part."""
    is_complex_array = python_type(given) is np.ndarray and holds_complex(given)
    ensure(not is_complex_array, TypeError, "a real number is required, not 'complex'")
    return as_element(given, np.dtype(float))


def binary(action: Callable[..., Any], a: Any, b: Any) -> Any:
    kinds = {python_type(a), python_type(b)}
    attempt(action, python_type(a)(1), python_type(b)(1))  # for the TypeError, if there is one
    if action in _COMPARISONS:
        return number_of(_compare(_COMPARISONS[action], a, b))
    if kinds == {bool} and action in _LOGIC:
        return number_of(action(as_scalar(a).value, as_scalar(b).value))
    if action is operator.truediv and float not in kinds:
        return number_of(_quotient(as_index(a), as_index(b)))
    if float in kinds:
        return number_of(_on_floats(action, as_float(a), as_float(b)))
    if action is operator.pow and current().decide(as_index(b) < 0, insist=True):
        return number_of(_on_floats(action, as_float(a), as_float(b)))
    return number_of(_on_ints(action, as_index(a), as_index(b)))


def unary(action: Callable[..., Any], given: Any) -> Any:
    attempt(action, python_type(given)(1))
    if python_type(given) is float:
        return given if action is operator.pos else number_of(action(given.value))
    x = as_index(given)
    if action is operator.invert:
        return number_of(-x - 1)
    if action is operator.pos:
        return number_of(x)
    negated = exact("sub", index(0), x)
    return number_of(negated if action is operator.neg else choose(x < 0, negated, x))


def _compare(predicate: str, a: Any, b: Any) -> Value:
    relation = arith.PREDICATES[predicate]
    if float not in (python_type(a), python_type(b)):
        if within_64_bits(a) and within_64_bits(b):
            return compare(as_index(a), as_index(b), predicate=predicate)
        return arith.constant(relation(*(0 if within_64_bits(n) else n for n in (a, b))), BOOL)
    if not (within_64_bits(a) and within_64_bits(b)):
        return _compare_with_huge(predicate, a, b)
    x, y = as_float(a), as_float(b)
    rough = arith.compare(x, y, predicate=predicate)
    integer = next((n for n in (a, b) if python_type(n) is int), None)
    if integer is None or max(map(abs, interval(as_index(integer)))) <= _EXACT_AS_FLOAT:
        return rough
    # Python compares exactly: where the rounded integer ties, compare as integers.
    whole = [to_int(as_index(n)) if n is integer else convert(x, I64) for n in (a, b)]
    beyond = arith.constant(relation(*(int(n is not integer) for n in (a, b))), BOOL)
    tie = arith.select(x >= 2.0**63, beyond, arith.compare(*whole, predicate=predicate))
    return arith.select(x.eq(y), tie, rough)


def _compare_with_huge(predicate: str, a: Any, b: Any) -> Value:
    """A float against a constant int past 64 bits, which decides by itself where they tie."""
    huge = b if within_64_bits(a) else a
    nearest = float(max(-sys.float_info.max, min(huge, sys.float_info.max)))
    x, y = (as_float(nearest if n is huge else n) for n in (a, b))
    tie = arith.PREDICATES[predicate](*(huge if n is huge else nearest for n in (a, b)))
    rough = arith.compare(x, y, predicate=predicate)
    return arith.select(x.eq(y), arith.constant(tie, BOOL), rough)


def _is_guarded_below(number: Form, limit: int) -> bool:
    """Whether its magnitude is within the limit, given guards that keep its unknowns modest."""
    trace, most = current(), sum(abs(c) * _MODEST ** len(m) for m, c in number.terms.items())
    atoms = sorted(number.atoms, key=lambda atom: atom.serial)
    return most <= limit and all(
        trace.assumes(-_MODEST, atom) and trace.assumes(atom, _MODEST) for atom in atoms
    )


def exact(operation: str, x: Value, y: Value) -> Value:
    """The sum, difference or product of indices, checked unless ranges show that it fits."""
    result: Form = getattr(operator, operation)(form(x), form(y))
    least, greatest = interval(result)
    if not (LEAST <= least <= greatest <= GREATEST or _is_guarded_below(result, GREATEST)):
        ensure(
            ~arith.overflows(to_int(x), to_int(y), operation=operation), OverflowError, TOO_LARGE
        )
    is_simple = all(len(m) <= 4 and abs(c) <= GREATEST for m, c in result.terms.items())
    if is_simple and len(result.terms) <= _MOST_TERMS:
        return index(result)
    return from_int(getattr(arith, operation)(to_int(x), to_int(y)))


def _on_ints(action: Callable[..., Any], x: Value, y: Value) -> Value:
    if action in (operator.add, operator.sub, operator.mul):
        return exact(action.__name__, x, y)
    if action is operator.pow:
        return _integer_power(x, y)
    if action in (operator.floordiv, operator.mod):
        is_positive = current().assumes(1, y)
        ensure(is_positive or y.ne(0), ZeroDivisionError, "integer division or modulo by zero")
        if action is operator.floordiv and not is_positive:
            ensure(x.ne(LEAST) | y.ne(-1), OverflowError, TOO_LARGE)
        if (y.constant or 0) > 0:
            return x // y if action is operator.floordiv else x % y
    if action in (operator.lshift, operator.rshift):
        ensure(y >= 0, ValueError, "negative shift count")
    result = action(to_int(x), to_int(y))
    if action is operator.lshift:
        is_kept = (result >> to_int(y)).eq(to_int(x)) & (result.ne(0) | x.eq(0))
        ensure(is_kept, OverflowError, TOO_LARGE)
    return from_int(result)


def _quotient(x: Value, y: Value) -> Value:
    """Python rounds the exact quotient, also of integers that a float cannot hold."""
    dividend, divisor = (convert(to_int(n), F64) for n in (x, y))
    ensure(current().assumes(1, y) or y.ne(0), ZeroDivisionError, "division by zero")
    rough = dividend / divisor
    if all(_is_guarded_below(form(n), _EXACT_AS_FLOAT) for n in (x, y)):
        return rough

    def lost(number: Value, rounded: Value) -> Value:
        low = to_int(number) & 2047
        return convert(to_int(number) - low, F64) - rounded + convert(low, F64)

    def corrected() -> Value:
        rest = arith.fma(-rough, divisor, dividend) + lost(x, dividend)
        return arith.copysign(rough + arith.fma(-rough, lost(y, divisor), rest) / divisor, rough)

    are_exact = [(n >= -_EXACT_AS_FLOAT) & (n <= _EXACT_AS_FLOAT) for n in (x, y)]
    return branch(are_exact[0] & are_exact[1], lambda: rough, corrected)[0]


def _integer_power(x: Value, y: Value) -> Value:
    if y.constant is not None and y.constant <= 4:
        result = index(1)
        for _ in range(y.constant):
            result = exact("mul", result, x)
        return result
    ensure(y >= 0, ValueError, "an int to a negative power would be a float; write the base as one")
    wrapped = integer_power(to_int(x), to_int(y))
    estimate = power(convert(to_int(x), F64), convert(to_int(y), F64))
    # A result that has wrapped is at least 2**63 from the true one.
    ensure(abs(abs(estimate) - abs(convert(wrapped, F64))) < 2.0**32, OverflowError, TOO_LARGE)
    is_negative = (x < 0) & (y % 2).eq(1)
    ensure((wrapped < 0).eq(is_negative), OverflowError, TOO_LARGE)
    return from_int(wrapped)


def _on_floats(action: Callable[..., Any], x: Value, y: Value) -> Value:
    if action is operator.pow:
        return float_power(x, y, ZeroDivisionError)
    if action in (operator.truediv, operator.floordiv, operator.mod):
        ensure(y.ne(0.0), ZeroDivisionError, "division by zero")
    if action in (operator.floordiv, operator.mod):
        return float_divmod(x, y)[action is operator.mod]
    result: Value = action(x, y)
    return result


def float_power(x: Value, y: Value, error_at_zero: type[Exception]) -> Value:
    is_finite = (abs(x) < np.inf) & (abs(y) < np.inf)
    if y.constant is None or y.constant < 0:
        at_pole = x.eq(0.0) & (y < 0.0) & is_finite
        ensure(~at_pole, error_at_zero, "zero cannot be raised to a negative power")
    is_real = ~((x < 0.0) & is_finite & arith.floor(y).ne(y))
    ensure(is_real, ValueError, "a negative float to a fractional power is not a float")
    result = x * x if y.constant == 2 else power(x, y)
    ensure(~(is_finite & abs(result).eq(np.inf)), OverflowError, "Numerical result out of range")
    return result
