"""The vector and matrix norms that need no singular values."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepwell import Value
from stepwell_arith import axioms as arith
from stepwell_arith.complexes import parts
from stepwell_numpy import creation
from stepwell_numpy.failures import ensure, fail
from stepwell_numpy.operands import as_array, dtype_of
from stepwell_numpy.reduction_calls import OMITTED, extreme, reduce
from stepwell_numpy.reductions import Reduction
from stepwell_numpy.scalars import constant_int, is_integer
from stepwell_numpy.shapes import with_unit_axes
from stepwell_numpy.table import implements
from stepwell_numpy.trace import refuse
from stepwell_numpy.ufuncs import apply
from stepwell_numpy.values import Array, is_constant


def _euclidean(array: Array, axis: Any, keepdims: Any) -> Any:
    reduction, dtype = Reduction(array, axis, keepdims), dtype_of(array)
    read = reduction.reading(dtype)

    def square(at: Any) -> Value:
        if dtype.kind != "c":
            return read(at) * read(at)
        real, imag = parts(read(at))
        return real * real + imag * imag

    return reduction.fold(np.add, square, np.finfo(dtype).dtype, arith.sqrt)


def _end(sizes: Any, order: Any, axis: int, keepdims: Any = False) -> Any:
    """The greatest for a positive order, and otherwise the least."""
    ufunc, initial = (np.maximum, 0) if order > 0 else (np.minimum, OMITTED)
    return extreme(ufunc, sizes, axis, keepdims=keepdims, initial=initial)


def _of_vectors(sizes: Any, order: Any, axis: int, keepdims: Any) -> Any:
    dtype = dtype_of(sizes)
    if abs(order) == np.inf:
        return _end(sizes, order, axis, keepdims)
    if order in (0, 1):
        terms = sizes if order else apply(np.not_equal, sizes, 0)
        return reduce(np.add, terms, axis, dtype, keepdims=keepdims)
    total = reduce(np.add, apply(np.power, sizes, dtype.type(order)), axis, keepdims=keepdims)
    return apply(np.power, total, np.reciprocal(dtype.type(order)))


def _of_matrices(sizes: Any, order: Any, axes: Any, keepdims: Any) -> Any:
    if order in (2, -2, "nuc"):
        refuse("a norm that needs singular values is not supported", "take them from np.linalg.svd")
    ensure(order in (1, -1, np.inf, -np.inf), ValueError, "Invalid norm order for matrices.")
    summed, other = axes if abs(order) == 1 else axes[::-1]
    result = _end(reduce(np.add, sizes, summed), order, other - (other > summed))
    return with_unit_axes(as_array(result), axes) if keepdims else result


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    given = as_array(x)
    array = given if given.dtype.kind in "fc" else creation.asarray(given, float)
    reduction = Reduction(array, axis, keepdims)
    axes, order = reduction.axes, constant_int(ord, "`ord`") if is_integer(ord) else ord
    if order is not None or axis is not None:
        ensure(len(axes) in (1, 2), ValueError, "Improper number of dimensions to norm.")
    if not (is_constant(order) and isinstance(order, int | float | str | None)):
        refuse("`ord` must be an integer, or else a constant")
    if order is None or (order, len(axes)) in ((2, 1), ("fro", 2), ("f", 2)):
        return _euclidean(array, axis, keepdims)
    if len(axes) == 2:
        return _of_matrices(apply(np.absolute, array), order, axes, reduction.keeps)
    if isinstance(order, str):
        fail(ValueError, "Invalid norm order for vectors")
    return _of_vectors(apply(np.absolute, array), order, axes[0], keepdims)
