"""The `math` module, whose functions raise where a ufunc would give a NaN or an infinity."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stepwell import BOOL
from stepwell_arith import axioms as arith
from stepwell_arith.types import F64
from stepwell_numpy import operators
from stepwell_numpy.error_function import erf
from stepwell_numpy.failures import ensure
from stepwell_numpy.kernels import KERNELS
from stepwell_numpy.library_calls import Row
from stepwell_numpy.python_builtins import folding, single
from stepwell_numpy.python_numbers import as_float, float_power
from stepwell_numpy.scalars import number_of


def _on_floats(name: str, overflow: type[Exception] | None, *args: Any) -> Any:
    ufunc = getattr(np, name)
    if len(args) != ufunc.nin:
        return Row().of(getattr(math, name))(*args)
    operands = [as_float(single(arg)) for arg in args]
    result = KERNELS[ufunc](*operands)
    if result.type is F64 and overflow is not None:
        is_number = is_finite = arith.constant(True, BOOL)
        for x in operands:
            is_number, is_finite = is_number & x.eq(x), is_finite & (abs(x) < math.inf)
        ensure(result.eq(result) | ~is_number, ValueError, "math domain error")
        message = "math range error" if overflow is OverflowError else "math domain error"
        ensure(abs(result).ne(math.inf) | ~is_finite, overflow, message)
    return number_of(result)


_MATH: dict[type[Exception] | None, str] = {
    OverflowError: "exp exp2 expm1 sinh cosh",
    ValueError: "sqrt log2 log10 log1p sin cos tan asin acos acosh atanh fmod",
    None: "atan atan2 asinh tanh cbrt hypot fabs copysign radians degrees isnan isinf isfinite",
}
for _overflow, _names in _MATH.items():
    for _name in _names.split():
        folding(getattr(math, _name), partial(_on_floats, _name, _overflow))


def _logarithm(x: Any, base: Any = None) -> Any:
    natural = _on_floats("log", ValueError, x)
    return (
        natural if base is None else operators.binary(operator.truediv, natural, _logarithm(base))
    )


_CALLED = """comb dist erfc factorial frexp fsum gamma isclose isqrt lcm ldexp lgamma modf
    nextafter perm remainder sumprod ulp"""
for _name in _CALLED.split():
    folding(getattr(math, _name), Row().of(getattr(math, _name)))
folding(math.erf, lambda x, /: number_of(erf(as_float(single(x)))))
folding(math.log, _logarithm)
folding(math.pow, lambda x, y: number_of(float_power(as_float(x), as_float(y), ValueError)))


def _fma(x: Any, y: Any, z: Any, /) -> Any:
    a, b, c = (as_float(single(each)) for each in (x, y, z))
    result = arith.fma(a, b, c)
    ensure(result.eq(result) | a.ne(a) | b.ne(b) | c.ne(c), ValueError, "invalid operation in fma")
    is_finite = (abs(a) < math.inf) & (abs(b) < math.inf) & (abs(c) < math.inf)
    ensure(abs(result).ne(math.inf) | ~is_finite, OverflowError, "overflow in fma")
    return number_of(result)


def _has_size(least: float, limit: float, x: Any, /) -> Any:
    size = abs(as_float(single(x)))
    return number_of((size >= least) & (size < limit))


_RECENT: dict[str, Callable[..., Any]] = {
    "fma": _fma,
    "isnormal": partial(_has_size, sys.float_info.min, math.inf),
    "issubnormal": partial(_has_size, math.ulp(0.0), sys.float_info.min),
    **{name: partial(_on_floats, name, None) for name in ("fmax", "fmin", "signbit")},
}
for _name in _RECENT.keys() & vars(math):
    folding(getattr(math, _name), _RECENT[_name])
