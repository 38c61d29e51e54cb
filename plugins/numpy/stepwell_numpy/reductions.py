"""Reductions along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from stepwell import Value
from stepwell.builder import Yields
from stepwell_affine.algebra import linearize, product
from stepwell_affine.axioms import index, to_int
from stepwell_affine.ranges import interval
from stepwell_arith import axioms as arith
from stepwell_arith.complexes import by_parts
from stepwell_arith.operators import convert, where
from stepwell_arith.types import F64, I16, I32, I64, U8, size_of
from stepwell_numpy import memory, searches, ufuncs
from stepwell_numpy.complex_kernels import stays
from stepwell_numpy.complex_support import refuse_complex
from stepwell_numpy.failures import attempt, ensure
from stepwell_numpy.kernels import is_nan, kernel_of
from stepwell_numpy.masks import map_reduce
from stepwell_numpy.memory import Point, Reader
from stepwell_numpy.operands import (
    as_array,
    axes_of,
    axis_of,
    is_c_ordered,
    is_nominal_axis,
    reading,
    strict_axes_of,
)
from stepwell_numpy.scalars import constant_flag, element_of, scalar_of
from stepwell_numpy.shapes import with_unit_axes
from stepwell_numpy.table import implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array, DType

type Step = Callable[[Point, Sequence[Value]], Yields]

_ON_BYTES: dict[np.ufunc, np.ufunc] = {
    **dict.fromkeys((np.logical_or, np.bitwise_or, np.add, np.maximum, np.fmax), np.bitwise_or),
    **dict.fromkeys((np.logical_and, np.bitwise_and, np.multiply), np.bitwise_and),
    **dict.fromkeys((np.minimum, np.fmin), np.bitwise_and),
    **dict.fromkeys((np.logical_xor, np.bitwise_xor), np.bitwise_xor),
}
"""What each does to bools. Without mask registers, a loop carries bytes many times as fast."""


class Reduction:
    """An array with some axes marked for reducing."""

    def __init__(self, a: Any, axis: Any, keepdims: Any = False) -> None:
        self.array = array = as_array(a)
        is_whole = axis is None or is_nominal_axis(axis, array)
        self.axes = range(array.ndim) if is_whole else strict_axes_of(axis, array.ndim)
        self.keeps = constant_flag(keepdims, "`keepdims`")
        self.count = index(product([array.extents[axis] for axis in self.axes]))

    def require_elements(self, message: str) -> None:
        if not current().assumes(1, self.count):
            ensure(self.count > 0, ValueError, message)

    def require_start(self, ufunc: np.ufunc) -> None:
        if ufunc.identity is None:
            name = ufunc.__name__
            self.require_elements(f"zero-size array to reduction operation {name} with no identity")

    def run(
        self,
        initial: Sequence[Value],
        step: Step,
        merge: Callable[..., Yields] | None,
        epilogue: Callable[..., Yields] = lambda first, *_: first,
        is_c_ordered: bool = False,
    ) -> list[Any]:
        """`step(point, accumulators)` sees each element's place in the array.

        The axes of the results lie as they do in the array, unless they are to be C-ordered.
        """
        array = self.array
        order = memory.stored_axes(array.extents, memory.memory_order([array]))
        kept, reduced = ([a for a in order if (a in self.axes) is side] for side in (False, True))
        kept = sorted(kept) if is_c_ordered else kept

        def placed(outer: Point, inner: Point, accumulators: Sequence[Value]) -> Yields:
            point = dict(zip([*kept, *reduced], [*outer, *inner], strict=True))
            return step([point.get(axis, index(0)) for axis in range(array.ndim)], accumulators)

        grid, span = ([array.extents[axis] for axis in axes] for axes in (kept, reduced))
        results = map_reduce(grid, span, initial, placed, merge, epilogue)
        return [self._shaped(result, kept) for result in results]

    def _shaped(self, result: Value, stored: Sequence[int]) -> Any:
        rest = [axis for axis in range(self.array.ndim) if axis not in self.axes]
        extents = [self.array.extents[axis] for axis in rest]
        if stored:
            found = memory.adopt(result, extents, [rest.index(axis) for axis in stored])
        elif rest or (self.keeps and self.array.ndim):
            found = memory.create(extents, lambda _: result)
        else:
            return scalar_of(result)
        return with_unit_axes(found, self.axes) if self.keeps else found

    def fold(
        self,
        ufunc: np.ufunc,
        read: Reader,
        dtype: DType,
        epilogue: Callable[[Value], Value] = lambda total: total,
    ) -> Any:
        in_bytes = _ON_BYTES.get(ufunc) if dtype.kind == "b" else None
        if (wide := np.dtype(np.uint8) if in_bytes else memory.summed_in(dtype)) != dtype:
            return self.fold(
                in_bytes or ufunc,
                lambda point: convert(read(point), memory.type_of(wide)),
                wide,
                lambda total: convert(epilogue(total), memory.type_of(dtype)),
            )
        is_sum = ufunc is np.add and dtype.kind in "fc"
        combine = arith.accumulate if is_sum else kernel_of(ufunc)

        def step(point: Point, so_far: Sequence[Value]) -> Yields:
            return combine(*so_far, read(point))

        return self.run([identity(ufunc, dtype)], step, kernel_of(ufunc), epilogue)[0]

    def reading(self, dtype: DType) -> Reader:
        return reading(self.array, dtype, self.array.extents)


def identity(ufunc: np.ufunc, dtype: DType) -> Value:
    if ufunc.identity is not None:
        return arith.constant(ufunc.identity, memory.type_of(dtype))
    if dtype.kind == "c":
        refuse_complex(f"np.{ufunc.__name__}.reduce")
    if dtype.kind == "f" and ufunc in (np.fmin, np.fmax):
        return arith.constant(np.nan, memory.type_of(dtype))
    ends = {"b": (0, 1), "f": (-np.inf, np.inf)}.get(dtype.kind) or memory.type_of(dtype).limits
    return arith.constant(ends[ufunc in (np.minimum, np.fmin)], memory.type_of(dtype))


REDUCIBLE = (
    *(np.add, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax),
    *(np.hypot, np.logaddexp, np.logaddexp2, np.gcd),
    *(np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
)


def result_dtype(function: Callable[..., Any], array: Array, dtype: Any) -> DType:
    """What NumPy gives for one element."""
    given = None if dtype is None else memory.dtype_from(dtype)
    return memory.dtype_from(attempt(function, np.ones(1, array.dtype), dtype=given).dtype)


def _whole(ufunc: np.ufunc, dtype: DType, array: Array) -> Any:
    reduction = Reduction(array, None)
    return reduction.fold(ufunc, reduction.reading(dtype), dtype)


def reduce(
    ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
) -> Any:
    reduction = Reduction(a, axis, keepdims)
    wanted = result_dtype(ufunc.reduce, reduction.array, dtype)
    reduction.require_start(ufunc)
    is_search = wanted.kind == "b" and _ON_BYTES.get(ufunc) in (np.bitwise_or, np.bitwise_and)
    is_whole = len(reduction.axes) == reduction.array.ndim and not reduction.keeps
    if is_search and is_whole and searches.is_worthwhile(reduction.array):
        hit = _ON_BYTES[ufunc] is np.bitwise_or
        return searches.settled(hit, partial(_whole, ufunc, wanted), reduction.array)
    if wanted.kind == "c" and ufunc in (np.minimum, np.maximum):  # it matters which NaN is first
        axes = [axis for axis in memory.memory_order([reduction.array]) if axis in reduction.axes]
        return _first_extreme(ufunc, reduction, wanted, axes, wants_place=False)
    return reduction.fold(ufunc, reduction.reading(wanted), wanted)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduce(np.add, ufuncs.apply(np.not_equal, a, False), axis, keepdims=keepdims)


def divided(total: Value, divisor: Value) -> Value:
    return by_parts(lambda part: convert(convert(part, F64) / divisor, part.type), total)


def float_dtype(function: Callable[..., Any], array: Array, dtype: Any) -> DType:
    wanted = result_dtype(function, array, dtype)
    if wanted.kind not in "fc":
        refuse(f"np.{function.__name__} with dtype {wanted} is not supported")
    return wanted


def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    reduction = Reduction(a, axis, keepdims)
    if axis is not None:
        axes_of(axis, reduction.array.ndim)  # unlike a sum, it takes no nominal axis
    wanted = float_dtype(np.mean, reduction.array, dtype)
    finish = partial(divided, divisor=convert(to_int(reduction.count), F64))
    return reduction.fold(np.add, reduction.reading(wanted), wanted, finish)


def _type_of_places(reduction: Reduction) -> Any:
    """One as narrow as the elements, if it holds their count, takes no more lanes than they do."""
    most, size = interval(reduction.count)[1], reduction.array.dtype.itemsize
    fitting = (t for t in (U8, I16, I32) if size_of(t) >= size and most <= t.limits[1])
    return next(fitting, I64)


def _place_of(reduction: Reduction, point: Point, axes: Sequence[int]) -> Value:
    place = linearize([point[a] for a in axes], [reduction.array.extents[a] for a in axes])
    return convert(to_int(place), _type_of_places(reduction))


def _first_extreme(
    ufunc: np.ufunc, reduction: Reduction, dtype: DType, ordered: Sequence[int], wants_place: bool
) -> Any:
    """The first NaN wins, or else the first of the best. `ordered` axes say which is first."""
    array, read, is_minimum = reduction.array, reduction.reading(dtype), ufunc is np.minimum
    axes = [axis for axis in memory.memory_order([array]) if axis in reduction.axes]

    def beats(x: Value, best: Value) -> Value:
        if dtype.kind == "c":
            return ~stays("le" if is_minimum else "ge", best, x)
        return ~arith.compare(x, best, predicate="ge" if is_minimum else "le") & ~is_nan(best)

    def merge(at: Value, best: Value, other_at: Value, other: Value) -> list[Value]:
        takes = beats(other, best) | (~beats(best, other) & (other_at < at))
        return [where(takes, other_at, at), where(takes, other, best)]

    def step(point: Point, so_far: Sequence[Value]) -> Sequence[Value]:
        x, (at, best) = read(point), so_far
        here = _place_of(reduction, point, ordered)
        if axes != ordered:  # memory order is not the order that breaks ties
            return merge(at, best, here, x)
        return [where(beats(x, best), here, at), where(beats(x, best), x, best)]

    end = np.inf if is_minimum else -np.inf
    worst = (
        arith.constant(complex(end, end), memory.type_of(dtype))
        if dtype.kind == "c"
        else identity(ufunc, dtype)
    )
    initial = [arith.constant(0, _type_of_places(reduction)), worst]

    def wanted(at: Value, best: Value) -> Value:
        return convert(at, I64) if wants_place else best

    return reduction.run(initial, step, merge, wanted, wants_place)[0]


def _first_flag(flag: bool, reduction: Reduction) -> Any:
    """The least place that holds the flag, or else 0."""
    read, type = reduction.reading(reduction.array.dtype), _type_of_places(reduction)
    none = arith.constant(type.limits[1], type)

    def step(point: Point, so_far: Sequence[Value]) -> Value:
        here = _place_of(reduction, point, sorted(reduction.axes))
        return arith.minimum(*so_far, where(read(point).eq(flag), here, none))

    def place(least: Value) -> Value:
        return convert(where(least.eq(none), 0, least), I64)

    return reduction.run([none], step, arith.minimum, place, is_c_ordered=True)[0]


def _empty_sequence(ufunc: np.ufunc) -> str:
    return f"attempt to get arg{ufunc.__name__[:3]} of an empty sequence"


def place_of_extreme(ufunc: np.ufunc, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    array = as_array(a)
    reduction = Reduction(array, None if axis is None else axis_of(axis, array.ndim or 1), keepdims)
    reduction.require_elements(_empty_sequence(ufunc))
    if array.dtype.kind == "b":
        return _first_flag(ufunc is np.maximum, reduction)
    return _first_extreme(ufunc, reduction, array.dtype, sorted(reduction.axes), wants_place=True)


def _place(ufunc: np.ufunc, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    array, whole = as_array(a), partial(place_of_extreme, ufunc)
    is_search = array.dtype.itemsize == 1 and axis is None and keepdims is False
    if is_search and is_c_ordered(array) and searches.is_worthwhile(array):
        # An index beside each byte would leave few lanes, so the best value is found first.
        is_flag = array.dtype.kind == "b"
        Reduction(array, None).require_elements(_empty_sequence(ufunc))
        best = element_of(ufunc is np.maximum if is_flag else _whole(ufunc, array.dtype, array))

        def holds_best(block: Array) -> Any:
            return scalar_of(element_of(_whole(ufunc, array.dtype, block)).eq(best))

        return searches.place_of(holds_best, whole, array)
    return whole(array, axis, keepdims=keepdims)


implements(np.argmin, method="argmin")(partial(_place, np.minimum))
implements(np.argmax, method="argmax")(partial(_place, np.maximum))
