"""Running sums and products, and the `accumulate` of other ufuncs."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from stepwell_numpy import memory
from stepwell_numpy.complex_kernels import COMPLEX_KERNELS
from stepwell_numpy.complex_support import refuse_complex
from stepwell_numpy.failures import ensure
from stepwell_numpy.indexing import assign
from stepwell_numpy.joining import at_least, flat
from stepwell_numpy.kernels import kernel_of
from stepwell_numpy.operands import as_array, axis_of, reading, require_equal
from stepwell_numpy.reductions import result_dtype
from stepwell_numpy.table import implements
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import Array, DType
from stepwell_tensor.sweeps import scan


def running_dtype(ufunc: np.ufunc, array: Array, dtype: Any) -> DType:
    """The dtype in which a ufunc combines the elements one after another."""
    found = result_dtype(ufunc.reduce, array, dtype)
    if ufunc in (np.power, np.ldexp):  # each would check or convert its second operand
        refuse(f"a chain of np.{ufunc.__name__} is not supported", "write it as a loop")
    if found.kind == "c" and ufunc not in (
        np.add,
        np.subtract,
        np.multiply,
        np.maximum,
        np.minimum,
    ):
        refuse_complex(f"a chain of np.{ufunc.__name__}")
    return found


def delivered(out: Any, result: Any) -> Any:
    """The result, in `out` if that is given. Another dtype would change how it is computed."""
    if out is None:
        return result
    source = as_array(result)
    if not isinstance(out, Array) or out.dtype != source.dtype:
        refuse(f"`out` must be an array of {source.dtype} here", "assign the result instead")
    ensure(out.ndim == source.ndim, ValueError, "`out` has the wrong number of dimensions")
    for ours, theirs in zip(source.extents, out.extents, strict=True):
        require_equal(ours, theirs, "`out` has the wrong shape")
    assign(out, source)
    return out


def accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    source = as_array(array)
    if not source.ndim or axis is None or isinstance(axis, tuple):
        refuse("`accumulate` needs one axis of an array", "give the axis as an integer")
    axis = axis_of(axis, source.ndim)
    wanted = running_dtype(ufunc, source, dtype)
    order = memory.memory_order([source])
    result = memory.create(source.extents, reading(source, wanted, source.extents), order)
    if axis in (stored := memory.stored_axes(source.extents, order)):
        kernel = COMPLEX_KERNELS[ufunc] if wanted.kind == "c" else kernel_of(ufunc)
        tensor = scan(memory.version(result.base), stored.index(axis), kernel)
        result = memory.adopt(tensor, source.extents, stored)
    return delivered(out, result)


def cumulative(
    ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    if axis is None:
        return accumulate(ufunc, flat(a), 0, dtype, out)
    array = at_least(1, a)
    return accumulate(ufunc, array, axis_of(axis, array.ndim), dtype, out)


implements(np.cumsum, method="cumsum")(partial(cumulative, np.add))
implements(np.cumprod, method="cumprod")(partial(cumulative, np.multiply))
