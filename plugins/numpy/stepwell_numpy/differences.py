"""Differences between neighbours along an axis."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from stepwell_affine.axioms import index
from stepwell_numpy import creation, ufuncs
from stepwell_numpy.failures import ensure
from stepwell_numpy.indexing import assign
from stepwell_numpy.joining import along, concatenate
from stepwell_numpy.operands import (
    allocate,
    as_array,
    axes_of,
    axis_of,
    extents_of,
    stretched,
    unlisted,
)
from stepwell_numpy.operators import binary
from stepwell_numpy.scalars import constant_int
from stepwell_numpy.table import implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array

_OMITTED: Any = object()

# The weights of the first three elements and of the last three.
_SECOND_ORDER_ENDS = ((-1.5, 2.0, -0.5), (0.5, -2.0, 1.5))

_over = partial(binary, operator.truediv)


@implements(np.diff)
def diff(
    a: Any, n: Any = 1, axis: Any = -1, prepend: Any = _OMITTED, append: Any = _OMITTED
) -> Any:
    order = constant_int(n, "the order of a difference")
    if not order:
        return a
    array = as_array(a)
    ensure(order > 0, ValueError, "order must be non-negative")
    ensure(array.ndim > 0, ValueError, "diff requires input that is at least one dimensional")
    axis = axis_of(axis, array.ndim)
    slab = [index(1) if each == axis else extent for each, extent in enumerate(array.extents)]
    parts = [as_array(part) for part in (prepend, array, append) if part is not _OMITTED]
    if len(parts) > 1:
        array = concatenate([x if x.ndim else stretched(x, slab) for x in parts], axis)
    ufunc = np.not_equal if array.dtype.kind == "b" else np.subtract
    for _ in range(order):
        array = ufuncs.apply(ufunc, along(array, axis, 1), along(array, axis, None, -1))
    return array


def _slope(f: Array, axis: int, spacing: Any, edge_order: int) -> Array:
    """Central differences inside, and one-sided ones at the ends, rounded as NumPy rounds them."""
    if not current().assumes(edge_order + 1, f.extents[axis]):
        ensure(f.extents[axis] > edge_order, ValueError, "too few elements for a gradient")
    result = allocate(f.extents, f.dtype, creation.axis_order("K", f.ndim, f))
    rise = ufuncs.apply(np.subtract, along(f, axis, 2), along(f, axis, None, -2))
    assign(along(result, axis, 1, -1), _over(rise, binary(operator.mul, 2.0, spacing)))

    def slab(array: Array, at: int) -> Array:
        return along(array, axis, at, at + 1 or None)

    for end, weights in zip((0, -1), _SECOND_ORDER_ENDS, strict=True):
        near = [slab(f, n + end * (edge_order + 1)) for n in range(edge_order + 1)]
        if edge_order == 1:
            value = _over(ufuncs.apply(np.subtract, near[1], near[0]), spacing)
        else:
            pairs = zip(weights, near, strict=True)
            a, b, c = (binary(operator.mul, _over(weight, spacing), x) for weight, x in pairs)
            value = ufuncs.apply(np.add, ufuncs.apply(np.add, a, b), c)
        assign(slab(result, end), value)
    return result


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    array, order = as_array(f), constant_int(edge_order, "`edge_order`")
    axes = range(array.ndim) if axis is None else axes_of(axis, array.ndim)
    if any(extents_of(unlisted(spacing)) for spacing in varargs):
        refuse("a gradient over an array of coordinates is not supported", "give their spacing")
    if order < 1 or array.dtype.kind == "b":
        refuse("a gradient needs numbers, and an `edge_order` of 1 or 2")
    spacings = varargs if len(varargs) > 1 else (varargs or (1.0,)) * len(axes)
    ensure(len(spacings) == len(axes), TypeError, "invalid number of arguments")
    ensure(order <= 2, ValueError, "'edge_order' greater than 2 not supported")
    array = creation.asarray(array, float) if array.dtype.kind in "iu" else array
    slopes = tuple(_slope(array, *pair, order) for pair in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes
