"""Functions that NumPy writes as short formulas over ufuncs, with the same steps and roundings."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from stepwell import Value
from stepwell.structure import boolean
from stepwell_arith.operators import where
from stepwell_numpy import creation, memory
from stepwell_numpy.control import either
from stepwell_numpy.indexing import get_item
from stepwell_numpy.iteration import unrolled
from stepwell_numpy.operands import as_array, dtype_of, extents_of, promotable, unlisted
from stepwell_numpy.operators import binary, unary
from stepwell_numpy.python_numbers import as_float
from stepwell_numpy.reductions import reduce
from stepwell_numpy.scalars import as_element, constant_flag, number_of, truth
from stepwell_numpy.table import implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.ufuncs import apply, select_between
from stepwell_numpy.values import python_type


def _or_both_nan(matches: Any, x: Any, y: Any, equal_nan: Any) -> Any:
    if not constant_flag(equal_nan, "`equal_nan`"):
        return matches
    return apply(
        np.logical_or, matches, apply(np.logical_and, *(apply(np.isnan, v) for v in (x, y)))
    )


def _all(flags: Any) -> Any:
    return number_of(truth(reduce(np.logical_and, flags)))


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    x, y, rtol, atol = map(unlisted, (a, b, rtol, atol))
    if python_type(y) in (bool, int):
        y = number_of(as_float(y))
    elif dtype_of(y).kind not in "fc":
        y = creation.asarray(y, np.result_type(promotable(y), 1.0))
    allowed = binary(operator.add, atol, binary(operator.mul, rtol, unary(operator.abs, y)))
    is_near = apply(np.less_equal, unary(operator.abs, binary(operator.sub, x, y)), allowed)
    is_near = apply(np.logical_and, is_near, apply(np.isfinite, y))
    return _or_both_nan(apply(np.logical_or, is_near, binary(operator.eq, x, y)), x, y, equal_nan)


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return _all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    x, y = as_array(a1), as_array(a2)
    if x.ndim != y.ndim:
        return False
    open_pairs = (p for p in zip(x.extents, y.extents, strict=True) if not current().equal(*p))
    fits = functools.reduce(operator.and_, (m.eq(n) for m, n in open_pairs), boolean(True))

    def compare() -> Any:
        other = y.view(x.extents)
        return _all(_or_both_nan(apply(np.equal, x, other), x, other, equal_nan))

    return either(fits, compare, lambda: False)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    result = creation.array(x, copy=copy)
    if result.dtype.kind == "c":
        refuse("np.nan_to_num of complex numbers is not supported", "apply it to each part")
    if result.dtype.kind == "f":
        limits, read = np.finfo(result.dtype), memory.reader(result)
        ends = [limits.max if posinf is None else posinf, limits.min if neginf is None else neginf]
        if any(extents_of(unlisted(each)) for each in (nan, *ends)):
            refuse("the replacements must be numbers", "use np.where")
        for_nan, high, low = (as_element(each, result.dtype) for each in (nan, *ends))

        def element(point: memory.Point) -> Value:
            value = read(point)
            finite = where(value.eq(np.inf), high, where(value.eq(-np.inf), low, value))
            return where(value.ne(value), for_nan, finite)

        memory.store(result, element)
    return result if result.ndim else get_item(result, ())


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    points = as_array(x)
    total = creation.full_like(points, 0)
    for coefficient in unrolled(as_array(p)):
        total = apply(np.add, apply(np.multiply, total, points), coefficient)
    return total


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = apply(np.multiply, np.pi, as_array(x))
    dtype = dtype_of(angle)
    angle = select_between(angle, angle, np.finfo(dtype).eps if dtype.kind == "f" else 1e-20)
    return apply(np.divide, apply(np.sin, angle), angle)
