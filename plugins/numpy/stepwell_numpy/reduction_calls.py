"""Reductions as users call them: with `out`, `initial` and `where`, and by any binary ufunc."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from stepwell import Value
from stepwell_arith.axioms import select
from stepwell_arith.operators import convert
from stepwell_numpy import creation, memory, reductions, ufuncs
from stepwell_numpy.complex_support import refuse_complex
from stepwell_numpy.failures import ensure
from stepwell_numpy.kernels import kernel_of
from stepwell_numpy.memory import Point
from stepwell_numpy.operands import as_array, axes_of, extents_of, stretched, unlisted
from stepwell_numpy.reductions import REDUCIBLE, Reduction, identity
from stepwell_numpy.scalars import as_element, scalar_of
from stepwell_numpy.scans import delivered, running_dtype
from stepwell_numpy.table import call_checked, implements
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import Array, DType

OMITTED: Any = object()
_WIDENED_BY_OUT = (np.add, np.multiply, np.minimum, np.maximum)


def mask_for(array: Array, where: Any) -> Array:
    ufuncs.require_mask(where)
    return stretched(creation.asarray(where, bool), array.extents)


def _in_order(ufunc: np.ufunc, reduction: Reduction, dtype: DType) -> Any:
    """From the first element on, for a ufunc whose operands cannot be reordered."""
    message = f"reduction operation '{ufunc.__name__}' is not reorderable"
    ensure(len(reduction.axes) <= 1, ValueError, message)
    reduction.require_start(ufunc)
    read, start = reduction.reading(dtype), identity(np.add, dtype)

    def step(point: Point, so_far: Point) -> Any:
        if not reduction.axes:
            return read(point)
        is_first = point[reduction.axes[0]].eq(0)
        return select(is_first, read(point), kernel_of(ufunc)(*so_far, read(point)))

    return reduction.run([start], step, None)[0]


def reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = OMITTED,
    where: Any = True,
) -> Any:
    array = as_array(a)
    wanted = running_dtype(ufunc, array, dtype)
    if isinstance(out, Array) and dtype is None and ufunc in _WIDENED_BY_OUT:
        wanted = memory.dtype_from(np.promote_types(array.dtype, out.dtype))
    if ufunc not in REDUCIBLE:
        if initial is not OMITTED or where is not True:
            refuse(f"np.{ufunc.__name__}.reduce with `initial` or `where` is not supported")
        return delivered(out, _in_order(ufunc, Reduction(array, axis, keepdims), wanted))
    if where is not True:
        has_start = ufunc.identity is not None or initial is not OMITTED
        ensure(has_start, ValueError, "to use a where mask one has to specify 'initial'")
        operands = creation.asarray(array, wanted), scalar_of(identity(ufunc, wanted))
        array = ufuncs.select_between(mask_for(array, where), *operands)
    if initial is OMITTED:
        return delivered(out, reductions.reduce(ufunc, array, axis, wanted, keepdims=keepdims))
    if wanted.kind == "c" and ufunc.identity is None:
        refuse_complex(f"np.{ufunc.__name__}.reduce with `initial`")
    if extents_of(unlisted(initial)):
        refuse("`initial` must be a number")
    reduction, first = Reduction(array, axis, keepdims), as_element(initial, wanted, is_stored=True)

    def with_first(total: Value) -> Any:
        return kernel_of(ufunc)(convert(first, total.type), total)

    found = reduction.fold(ufunc, reduction.reading(wanted), wanted, with_first)
    return delivered(out, found)


def reduce_method(ufunc: np.ufunc, array: Any, axis: Any = 0, *args: Any, **options: Any) -> Any:
    return call_checked(f"{ufunc.__name__}.reduce", reduce, (ufunc, array, axis, *args), options)


def extreme(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = OMITTED,
    where: Any = True,
) -> Any:
    return reduce(ufunc, a, axis, None, out, keepdims, initial, where)


def _logical(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    *,
    out: Any = None,
    keepdims: Any = False,
    where: Any = True,
) -> Any:
    return reduce(ufunc, a, axis, None, out, keepdims, where=where)


implements(np.sum, method="sum")(partial(reduce, np.add))
implements(np.prod, method="prod")(partial(reduce, np.multiply))
implements(np.min, np.amin, method="min")(partial(extreme, np.minimum))
implements(np.max, np.amax, method="max")(partial(extreme, np.maximum))
implements(np.any, method="any")(partial(_logical, np.logical_or))
implements(np.all, method="all")(partial(_logical, np.logical_and))


@implements(np.mean, method="mean")
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    if where is True:
        return delivered(out, reductions.mean(a, axis, dtype, keepdims=keepdims))
    array = as_array(a)
    if axis is not None:
        axes_of(axis, array.ndim)  # unlike a sum, it takes no nominal axis
    wanted = reductions.float_dtype(np.mean, array, dtype)
    count = reduce(np.add, mask_for(array, where), axis, keepdims=keepdims)
    working = np.promote_types(wanted, np.float32)
    total = reduce(np.add, array, axis, working, keepdims=keepdims, where=where)
    return delivered(out, creation.astype(ufuncs.apply(np.divide, total, count), wanted))
