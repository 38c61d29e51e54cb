"""Functions that make complex numbers and take them apart, and the `cmath` module."""

from __future__ import annotations

import cmath
import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stepwell_arith import axioms as arith
from stepwell_arith.complexes import parts
from stepwell_numpy import complex_kernels as kernels
from stepwell_numpy import creation, ufuncs
from stepwell_numpy.complex_parts import part_of
from stepwell_numpy.failures import ensure
from stepwell_numpy.operands import dtype_of, elementwise, is_dense, unlisted
from stepwell_numpy.python_builtins import folding, single
from stepwell_numpy.python_complex import as_complex
from stepwell_numpy.scalars import as_index, constant_flag, element_of, number_of, scalar_of
from stepwell_numpy.table import ATTRIBUTES, implements
from stepwell_numpy.values import PYTHON_NUMBERS, Array, python_type


def _is_complex(x: Any) -> bool:
    return dtype_of(x).kind == "c"


def _part(number: int, val: Any) -> Any:
    given = unlisted(val)
    kind = python_type(given)
    if kind in (bool, int):
        return 0 if number else number_of(as_index(given))
    if not isinstance(given, Array):
        part = parts(element_of(given))[number]
        return number_of(part) if kind in PYTHON_NUMBERS else scalar_of(part)
    if not _is_complex(given):
        return _zero_part(given) if number else given
    return part_of(given, number)


def _zero_part(array: Array) -> Array:
    order = "F" if array.ndim > 1 and is_dense(array, range(array.ndim)[::-1]) else "C"
    zeros = creation.full([number_of(n) for n in array.extents], 0, array.dtype, order)
    return replace(zeros, writeable=False)


ATTRIBUTES.update(
    real=implements(np.real)(partial(_part, 0)), imag=implements(np.imag)(partial(_part, 1))
)
implements(np.iscomplexobj)(_is_complex)
implements(np.isrealobj)(lambda x: not _is_complex(x))


@implements(method="conj conjugate")
def conjugate(a: Any) -> Any:
    if python_type(a) is complex:
        return number_of(kernels.conjugate(as_complex(a)))
    return ufuncs.apply(np.conjugate, a) if _is_complex(a) else _part(0, a)


@implements(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    given = unlisted(z)
    if _is_complex(given):
        (result,) = elementwise(kernels.angle, [given], [dtype_of(given)])
    else:
        result = ufuncs.apply(np.arctan2, 0, creation.asarray(given))
    return (
        ufuncs.apply(np.multiply, result, 180 / math.pi) if constant_flag(deg, "`deg`") else result
    )


def _complex(real: Any, imag: Any = None) -> Any:
    first = as_complex(single(real))
    if imag is None:
        return number_of(first)
    (a, b), (c, d) = parts(first), parts(as_complex(single(imag)))
    return number_of(
        arith.complex_(a - d if _is_complex(imag) else a, c + b if _is_complex(real) else c)
    )


def _exp(given: Any) -> Any:
    z = as_complex(single(given))
    (x, y), result = parts(z), kernels.exp(z)
    ensure(abs(y).ne(math.inf) | ~(x > -math.inf), ValueError, "math domain error")
    ensure(~(kernels.is_finite(z) & kernels.is_infinite(result)), OverflowError, "math range error")
    return number_of(result)


def _log(given: Any) -> Any:
    z = as_complex(single(given))
    ensure(~kernels.is_zero(z), ValueError, "math domain error")
    return number_of(kernels.log(z))


folding(complex, _complex)
folding(cmath.exp, _exp)
folding(cmath.log, _log)
folding(cmath.sqrt, lambda z: number_of(kernels.sqrt(as_complex(single(z)))))
folding(cmath.phase, lambda z: number_of(kernels.angle(as_complex(single(z)))))
