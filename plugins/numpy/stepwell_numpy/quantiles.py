"""Quantiles are library calls, but NaN and empty arrays change what NumPy gives for them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from stepwell_numpy import creation
from stepwell_numpy.control import either
from stepwell_numpy.library_calls import Row, shape_of
from stepwell_numpy.library_rows import reduced_shape
from stepwell_numpy.operands import as_array, dtype_of, extents_of
from stepwell_numpy.scalars import truth
from stepwell_numpy.table import FUNCTIONS, implements
from stepwell_numpy.trace import current


def _shapes(
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: Any = "linear",
    keepdims: Any = False,
    weights: Any = None,
) -> Any:
    return (*shape_of(q), *reduced_shape(a, axis, keepdims=keepdims))


def _quantiles(
    function: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: Any = "linear",
    keepdims: Any = False,
    weights: Any = None,
) -> Any:
    """Where NumPy passes a NaN on, the result may keep the array's narrower dtype."""
    array, skips_nan = as_array(a), function in (np.nanpercentile, np.nanquantile)
    options = {"method": method, "keepdims": keepdims, "weights": weights}
    may_narrow = array.dtype in (np.float16, np.float32) and (skips_nan or not shape_of(q))

    def usual() -> Any:
        if not may_narrow:
            return Row(_shapes, {"weights": 1}, True).of(function)(a, q, axis, **options)
        row = Row(_with_kind, {"weights": 1}, sees_traced=True)
        call = row.of(partial(_widened, function), f"numpy.{function.__name__}")
        wide, kind = call(a, q, axis, **options)
        if dtype_of(wide) == array.dtype or (extents_of(wide) and not skips_nan):
            return wide
        return either(truth(kind), partial(creation.astype, wide, array.dtype), lambda: wide)

    if not skips_nan or current().assumes(1, array.count):
        return usual()
    mean = partial(FUNCTIONS[np.nanmean], array, axis, keepdims=keepdims)
    return either(array.count.eq(0), mean, usual)


def _with_kind(a: Any, q: Any, axis: Any, *, keepdims: Any = False, **options: Any) -> Any:
    return [_shapes(a, q, axis, keepdims=keepdims), ()]


def _widened(function: Any, a: Any, q: Any, axis: Any, **options: Any) -> Any:
    """The result in the dtype that it has without NaN, and whether it had another."""
    found = function(a, q, axis, **options)
    if not np.isnan(found).any():
        return found, False
    dtype = function(np.ones(2, np.asarray(a).dtype), q, method=options["method"]).dtype
    return found.astype(dtype), bool(found.dtype != dtype)


for _function in (np.percentile, np.quantile, np.nanpercentile, np.nanquantile):
    implements(_function)(partial(_quantiles, _function))
