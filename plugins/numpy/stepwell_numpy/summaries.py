"""Reductions that leave out NaN, ranges and weighted averages."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from stepwell_numpy import creation, scans, variance
from stepwell_numpy.failures import ensure
from stepwell_numpy.operands import as_array, axes_of, dtype_of, is_nominal_axis
from stepwell_numpy.reduction_calls import OMITTED, extreme, mean, reduce
from stepwell_numpy.reductions import place_of_extreme
from stepwell_numpy.scalars import truth
from stepwell_numpy.shapes import relabelled
from stepwell_numpy.table import implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.ufuncs import apply, select_between
from stepwell_numpy.values import Array


def _can_hold_nan(array: Array) -> bool:
    return array.dtype.kind in "fc"


def _nan_as(value: float, a: Any) -> Array:
    array = as_array(a)
    return select_between(apply(np.isnan, array), value, array) if _can_hold_nan(array) else array


def _total(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = OMITTED,
    where: Any = True,
) -> Any:
    return reduce(ufunc, _nan_as(ufunc.identity, a), axis, dtype, out, keepdims, initial, where)


def _running(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return scans.cumulative(ufunc, _nan_as(ufunc.identity, a), axis, dtype)


def _extreme(ufunc: np.ufunc, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return extreme(ufunc, a, axis, keepdims=keepdims)


def _place(ufunc: np.ufunc, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    array = as_array(a)
    if _can_hold_nan(array):
        is_hopeless = reduce(np.logical_and, apply(np.isnan, array), axis)
        ensure(~truth(reduce(np.logical_or, is_hopeless)), ValueError, "All-NaN slice encountered")
    worst = np.inf if ufunc is np.minimum else -np.inf
    return place_of_extreme(ufunc, _nan_as(worst, array), axis, keepdims=keepdims)


implements(np.nansum)(partial(_total, np.add))
implements(np.nanprod)(partial(_total, np.multiply))
implements(np.nancumsum)(partial(_running, np.add))
implements(np.nancumprod)(partial(_running, np.multiply))
implements(np.nanmin)(partial(_extreme, np.fmin))
implements(np.nanmax)(partial(_extreme, np.fmax))
implements(np.nanargmin)(partial(_place, np.minimum))
implements(np.nanargmax)(partial(_place, np.maximum))


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    array = as_array(a)
    if not _can_hold_nan(array):
        return mean(array, axis, dtype, keepdims=keepdims)
    axis = None if is_nominal_axis(axis, array) else axis
    return mean(array, axis, dtype, keepdims=keepdims, where=apply(np.equal, array, array))


@implements(np.nanvar)
def nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    array = as_array(a)
    if not _can_hold_nan(array):
        return variance.var(array, axis, ddof=ddof, keepdims=keepdims)
    is_number = apply(np.equal, array, array)
    gaps = apply(np.absolute, apply(np.subtract, array, nanmean(array, axis, keepdims=True)))
    total = reduce(np.add, apply(np.square, gaps), axis, keepdims=keepdims, where=is_number)
    freedom = apply(np.subtract, reduce(np.add, is_number, axis, keepdims=keepdims), ddof)
    divisor = select_between(apply(np.greater, freedom, 0), freedom, np.nan)
    return creation.astype(apply(np.divide, total, divisor), dtype_of(total))


@implements(np.nanstd)
def nanstd(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return apply(np.sqrt, nanvar(a, axis, ddof=ddof, keepdims=keepdims))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    ends = (extreme(ufunc, a, axis, keepdims=keepdims) for ufunc in (np.maximum, np.minimum))
    return apply(np.subtract, *ends)


def _aligned(weights: Array, array: Array, axes: tuple[int, ...] | None) -> Array:
    """Weights have the shape of the array, or of the axes that are averaged."""
    is_whole = weights.ndim == array.ndim or axes is None
    if is_whole and axes is not None and len(axes) == array.ndim and list(axes) != sorted(axes):
        refuse("weights for axes that are out of order are not supported", "sort the axes")
    covered = range(array.ndim) if is_whole or axes is None else axes
    error, message = TypeError if axes is None else ValueError, "the weights have the wrong shape"
    ensure(weights.ndim == len(covered), error, message)
    for extent, axis in zip(weights.extents, covered, strict=True):
        if not current().equal(extent, array.extents[axis]):
            ensure(extent.eq(array.extents[axis]), error, message)
    return relabelled(weights, covered, range(array.ndim))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    array = as_array(a)
    axes = None if axis is None else axes_of(axis, array.ndim)
    if weights is None:
        result = mean(array, axes, keepdims=keepdims)
        ensure(as_array(result).count > 0, ZeroDivisionError, "division by zero")
        return result
    scales = _aligned(as_array(weights), array, axes)
    dtype = np.result_type(array.dtype, scales.dtype, *[float] * (not _can_hold_nan(array)))
    total = reduce(np.add, scales, axes, dtype, keepdims=keepdims)
    is_void = truth(reduce(np.logical_or, apply(np.equal, total, 0.0)))
    ensure(~is_void, ZeroDivisionError, "Weights sum to zero, can't be normalized")
    weighted = apply(np.multiply, array, scales, dtype=dtype)
    return apply(np.divide, reduce(np.add, weighted, axes, keepdims=keepdims), total)
