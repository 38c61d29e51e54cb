"""Variance and standard deviation: two passes as in NumPy, or one where memory is the cost."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from stepwell import Value
from stepwell_affine.algebra import delinearize
from stepwell_affine.axioms import index, to_int
from stepwell_affine.ranges import form
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert
from stepwell_arith.types import F64
from stepwell_numpy import memory, ufuncs
from stepwell_numpy.complex_support import holds_complex, refuse_complex
from stepwell_numpy.control import either
from stepwell_numpy.memory import Point, Reader
from stepwell_numpy.operands import reading
from stepwell_numpy.python_numbers import as_float
from stepwell_numpy.reductions import Reduction, divided, float_dtype, mean, reduce
from stepwell_numpy.scalars import truth
from stepwell_numpy.table import ATTRIBUTES, implements
from stepwell_numpy.trace import current
from stepwell_numpy.values import DType

_LEAST_BYTES_FOR_ONE_PASS = 1 << 20
_SAMPLES = 8
_MOST_CANCELLED = 0.75  # of the sum of squares, which loses two bits


@implements(np.var, method="var")
def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    if holds_complex([a, dtype]):
        if dtype is not None:
            refuse_complex("a variance with `dtype`")
        spreads = (
            var(ATTRIBUTES[x](a), axis, ddof=ddof, keepdims=keepdims) for x in ("real", "imag")
        )
        return ufuncs.apply(np.add, *spreads)
    reduction = Reduction(a, axis, keepdims)
    array, wanted = reduction.array, float_dtype(np.var, reduction.array, dtype)
    working = np.result_type(array.dtype, wanted)
    count = convert(to_int(reduction.count), F64)
    freedom = arith.maximum(count - as_float(ddof), arith.constant(0, F64))

    def in_two_passes() -> Any:
        average = mean(array, axis, dtype, keepdims=axis is not None)
        centre, read = reading(average, working, array.extents), reduction.reading(working)

        def square(at: Point) -> Value:
            deviation = read(at) - centre(at)
            return convert(deviation * deviation, memory.type_of(wanted))

        return reduction.fold(np.add, square, wanted, functools.partial(divided, divisor=freedom))

    if working != wanted or wanted == np.float16 or not _leaves_the_cache(reduction):
        return in_two_passes()
    variance, is_accurate = _in_one_pass(reduction, wanted, count, freedom)
    return either(truth(reduce(np.logical_and, is_accurate)), lambda: variance, in_two_passes)


def _leaves_the_cache(reduction: Reduction) -> bool:
    """Whether a second pass would have to read memory again. Rows are done one at a time."""
    array = reduction.array
    order = memory.stored_axes(array.extents, memory.memory_order([array]))
    size = memory.size_hint(form(array.count)) * array.dtype.itemsize
    is_large = size >= _LEAST_BYTES_FOR_ONE_PASS and order[0] in reduction.axes
    return is_large and current().assumes(1, reduction.count)


def _in_one_pass(reduction: Reduction, dtype: DType, count: Value, freedom: Value) -> list[Any]:
    """The variance from sums about a guess at the mean, and whether that guess was near enough."""
    read, centre = reduction.reading(dtype), _sampled_mean(reduction, dtype)

    def step(at: Point, sums: Point) -> list[Value]:
        deviation = read(at) - centre(at)
        return [sums[0] + deviation, arith.accumulate(sums[1], deviation * deviation)]

    def finish(total: Value, squares: Value) -> list[Value]:
        excess = total * divided(total, count)
        is_accurate = (excess <= squares * _MOST_CANCELLED) & (squares < np.inf)
        return [divided(squares - excess, freedom), is_accurate]

    zero = arith.constant(0, memory.type_of(dtype))
    return reduction.run([zero, zero], step, lambda a, b, c, d: [a + c, b + d], finish)


def _sampled_mean(reduction: Reduction, dtype: DType) -> Reader:
    array, read = reduction.array, reduction.reading(dtype)
    reduced = [array.extents[axis] for axis in reduction.axes]
    kept = [n if axis not in reduction.axes else index(1) for axis, n in enumerate(array.extents)]

    def sample(at: Point, number: int) -> Value:
        position = (reduction.count - 1) * number // (_SAMPLES - 1)
        moved = dict(zip(reduction.axes, delinearize(position, reduced), strict=True))
        return read([moved.get(axis, coordinate) for axis, coordinate in enumerate(at)])

    def average(at: Point) -> Value:
        return functools.reduce(arith.add, (sample(at, n) for n in range(_SAMPLES))) / _SAMPLES

    if len(reduced) == array.ndim:
        single = average(kept)
        return lambda at: single
    return reading(memory.create(kept, average), dtype, array.extents)


@implements(np.std, method="std")
def std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    return ufuncs.apply(np.sqrt, var(a, axis, dtype, ddof=ddof, keepdims=keepdims))
