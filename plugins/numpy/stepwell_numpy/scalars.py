"""Move between constants, run-time scalars, indices and elements of a dtype."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from stepwell import BOOL, Value
from stepwell_affine.axioms import INDEX, from_int, index, to_int
from stepwell_affine.ranges import GREATEST, LEAST, interval
from stepwell_arith import axioms as arith
from stepwell_arith.complexes import known_number
from stepwell_arith.operators import convert
from stepwell_arith.types import C128, F64, I64, U64, dtype_of, kind_of
from stepwell_numpy import memory
from stepwell_numpy.failures import attempt, ensure, fail
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import (
    PYTHON_NUMBERS,
    Array,
    Choice,
    DType,
    Scalar,
    Symbolic,
    is_growing,
    is_number,
    python_type,
)

TOO_LARGE = "the integer does not fit 64 bits"


def within_64_bits(number: Any) -> bool:
    return type(number) is not int or LEAST <= number <= GREATEST


def as_scalar(given: Any, fold: bool = False) -> Any:
    """A number or an array of one element as a `Scalar`. With `fold`, a constant if it is one."""
    if isinstance(given, Array):
        return scalar_of(_only(given))
    if isinstance(given, Scalar):
        known = known_number(given.value) if fold else None
        return given if known is None else given.kind(known)
    if not is_number(given):
        refuse(f"a {type(given).__name__} cannot be used as a number here")
    if not within_64_bits(given):
        fail(OverflowError, TOO_LARGE)
    if type(given) is int:
        return Scalar(int, index(given))
    return Scalar(type(given), arith.constant(given, memory.type_of(np.dtype(type(given)))))


def scalar_of(element: Value) -> Any:
    """An element as a NumPy scalar."""
    return as_scalar(Scalar(dtype_of(element.type).type, element), fold=True)


def number_of(value: Value) -> Any:
    """An index, an f64, a c128 or a bool as a Python number."""
    kind = {INDEX: int, F64: float, C128: complex, BOOL: bool}[value.type]
    return as_scalar(Scalar(kind, value), fold=True)


def element_of(given: Any) -> Value:
    """A number as an element of its own dtype."""
    value: Value = _only(given) if isinstance(given, Array) else as_scalar(given).value
    return to_int(value) if value.type is INDEX else value


def _only(array: Array) -> Value:
    return memory.reader(array)([index(0)] * array.ndim)


def is_integer(given: Any) -> bool:
    if isinstance(given, Scalar | Array):
        return given.dtype.kind in "iu" and getattr(given, "ndim", 0) == 0
    return isinstance(given, int | np.integer) and not isinstance(given, bool)


def as_index(given: Any, error: type[Exception] = OverflowError) -> Value:
    """What `operator.index` gives. `error` is for an integer that does not fit 64 bits."""
    if isinstance(given, Choice):
        refuse("the type of this integer depends on a branch or a loop", "convert it with int()")
    if not isinstance(given, Symbolic):
        number = attempt(operator.index, given)
        ensure(within_64_bits(number), error, TOO_LARGE)
        return index(number)
    if not (is_integer(given) or getattr(given, "kind", None) is bool):
        fail(TypeError, "only integers can be interpreted as an index")
    element = element_of(given)
    if element.type is U64:
        ensure(element <= GREATEST, error, TOO_LARGE)
    return from_int(convert(element, I64))


def as_count(given: Any, error: type[Exception] = OverflowError) -> Value:
    """An extent or an axis, which unlike other indices cannot be a bool."""
    ensure(python_type(given) is not bool, TypeError, "an integer is required")
    return as_index(given, error)


def saturated_index(given: Any) -> Value:
    """A part of a slice. One that 64 bits cannot hold does what the nearest that they can does."""
    if isinstance(given, int | np.integer):
        return index(max(min(int(given), GREATEST), LEAST))
    if is_integer(given) and given.dtype == np.uint64:
        element = arith.minimum(element_of(given), arith.constant(GREATEST, U64))
        return from_int(convert(element, I64))
    return as_index(given)


def constant_int(given: Any, purpose: str) -> int:
    return int(current().constant(as_index(given), purpose))


def constant_flag(given: Any, purpose: str) -> bool:
    condition = truth(given)
    known = current().decide(condition, insist=True)
    return bool(current().constant(condition, purpose) if known is None else known)


def truth(given: Any) -> Value:
    if isinstance(given, Array):
        message = (
            "The truth value of an array with {} elements is ambiguous. Use a.any() or a.all()"
        )
        ensure(given.count.eq(1), ValueError, message, given.count)
    if isinstance(given, Scalar) and given.kind is int:
        return given.value.ne(0)
    if isinstance(given, Scalar | Array):
        return convert(element_of(given), BOOL)
    if is_growing(given):
        return truth(given[0])
    if isinstance(given, Symbolic):
        return truth(given.truth())
    return arith.constant(attempt(bool, given), BOOL)


def to_int_checked(element: Value) -> Value:
    """What `int()` gives, as an index."""
    if kind_of(element.type) == "c":
        element = convert(element, F64)
    if kind_of(element.type) != "f":
        return as_index(scalar_of(element if element.type is not BOOL else convert(element, I64)))
    wide = convert(element, F64)
    ensure(wide.eq(wide), ValueError, "cannot convert float NaN to integer")
    ensure((wide >= -(2.0**63)) & (wide < 2.0**63), OverflowError, TOO_LARGE)
    return from_int(convert(wide, I64))


def as_element(given: Any, dtype: DType, is_stored: bool = False) -> Value:
    """A number as an element of a dtype. A Python number must fit an integer dtype.

    So must a NumPy scalar that `is_stored` in an array of a signed one.
    """
    target = memory.type_of(dtype)
    if not isinstance(given, Scalar | Array):
        cell, is_cast = np.empty((), dtype), not (is_stored or type(given) in PYTHON_NUMBERS)
        attempt(cell.__setitem__, (), np.asarray(given) if is_cast else given)
        return arith.constant(cell.item(), target)
    element, kind = element_of(given), getattr(given, "kind", np.ndarray)
    if kind is complex and dtype.kind not in "bc":
        fail(TypeError, "a real number is required, not 'complex'")
    is_weak = kind in (int, float)
    is_checked = is_weak or (is_stored and dtype.kind == "i" and kind is not np.ndarray)
    if is_checked and dtype.kind in "iu" and not np.can_cast(given.dtype, dtype):
        number = from_int(element) if kind is int else to_int_checked(element)
        low, high = (min(limit, GREATEST) for limit in target.limits)
        if not low <= interval(number)[0] <= interval(number)[1] <= high:
            message = f"Python integer {{}} out of bounds for {dtype}"
            ensure((number >= low) & (number <= high), OverflowError, message, number)
        element = to_int(number)
    is_rounded = kind is int and dtype.kind in "fc"
    return convert(convert(element, F64) if is_rounded else element, target)
