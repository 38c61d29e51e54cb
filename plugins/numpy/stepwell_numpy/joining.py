"""Join arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stepwell import Value
from stepwell_affine.algebra import maximum
from stepwell_affine.axioms import index
from stepwell_numpy import memory
from stepwell_numpy.control import counted_loop, over_options
from stepwell_numpy.failures import attempt, ensure
from stepwell_numpy.indexing import window
from stepwell_numpy.iteration import Items, is_short, items_of, mapped
from stepwell_numpy.operands import (
    allocate,
    as_array,
    axis_of,
    reading,
    require_equal,
)
from stepwell_numpy.scalars import as_index, number_of
from stepwell_numpy.shapes import ravel, transpose, with_unit_axes
from stepwell_numpy.table import implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import PYTHON_NUMBERS, Array, DType, python_type
from stepwell_tensor.arranging import joined

# For each rank that is asked for, the axes that an array of each lower rank gains.
_GAINED_AXES = {1: [[0]], 2: [[0, 1], [0]], 3: [[0, 1, 2], [0, 2], [2]]}


def at_least(rank: int, given: Any) -> Array:
    array = as_array(given)
    return array if array.ndim >= rank else with_unit_axes(array, _GAINED_AXES[rank][array.ndim])


def _each_at_least(rank: int, *arys: Any) -> Any:
    return at_least(rank, arys[0]) if len(arys) == 1 else tuple(at_least(rank, a) for a in arys)


for _rank in (1, 2, 3):
    implements(getattr(np, f"atleast_{_rank}d"))(partial(_each_at_least, _rank))


def flat(given: Any) -> Array:
    """The elements in row-major order, only to be read."""
    array = as_array(given)
    return array if array.ndim == 1 else ravel(array)


def along(array: Array, axis: int, start: Any, stop: Any = None) -> Array:
    """A slice of one axis."""
    return window(array, (*[slice(None)] * axis, slice(start, stop)))


def _parts(arrays: Any, prepare: Callable[[Any], Array] = as_array) -> Any:
    """A list, or else `Items` if how many there are is left to run time."""
    if not isinstance(arrays, tuple | list | Array | Mapped):
        refuse(f"a {python_type(arrays).__name__} cannot be joined", "give a list of arrays")
    items = arrays.items if isinstance(arrays, Mapped) else items_of(arrays)
    ensure(items.length > 0, ValueError, "need at least one array to concatenate")
    if items.is_listed or (isinstance(arrays, Array) and is_short(items.length)):
        return [prepare(part) for part in items.unrolled()]
    return Mapped(mapped(lambda x: over_options(prepare, current().as_arrays(x)), items))


class Mapped(NamedTuple):
    items: Items


def _first(parts: Any) -> Any:
    return parts.items.item(parts.items.start) if isinstance(parts, Mapped) else parts[0]


def _require_joinable(extents: Sequence[Value], part: Array, axis: int) -> None:
    ensure(part.ndim == len(extents), ValueError, "the arrays to join differ in rank")
    for other, extent in enumerate(part.extents):
        if other != axis:
            require_equal(extents[other], extent, "the arrays to join differ off the axis")


def join_at_run_time(items: Items, axis: Any, is_stack: bool = False) -> Any:
    """One loop finds the extent and the dtype, and another copies. A stack has extents of 1."""

    def each(state: Any, step: Callable[[Any, Array], Any]) -> Any:
        def trip(i: Value, now: Any) -> Any:
            return over_options(step, now, items.item(i))

        return counted_loop(items.start, items.stop, state, trip)

    def from_first(first: Array) -> Any:
        ensure(first.ndim > 0, ValueError, "zero-dimensional arrays cannot be concatenated")
        at = axis_of(axis, first.ndim)

        def measure(state: Any, part: Array) -> Any:
            _require_joinable(first.extents, part, at)
            total = 0 if is_stack else number_of(as_index(state[0]) + part.extents[at])
            return total, np.promote_types(state[1], part.dtype)

        def fill(total: Any, dtype: DType) -> Array:
            extents = list(first.extents)
            extents[at] = items.length if is_stack else maximum(as_index(total), 0)
            result = allocate(extents, dtype)

            def copy(start: Any, part: Array) -> Any:
                ensure(part.ndim == first.ndim, ValueError, "the arrays to join differ in rank")
                origin = [as_index(start) if a == at else index(0) for a in range(part.ndim)]
                target = result.view(part.extents, origin=result.layout.moved(origin))
                memory.store(target, reading(part, dtype, part.extents))
                return number_of(as_index(start) + part.extents[at])

            each(0, copy)
            return result

        return over_options(fill, *each((0, first.dtype), measure))

    return over_options(from_first, items.item(items.start))


def _joined_order(parts: Sequence[Array]) -> list[int]:
    """Unlike a ufunc, joining places axes from the outside in, and counts strides of 0."""
    strides = [
        {
            axis: abs(memory.size_hint(step))
            for axis, step in enumerate(part.steps)
            if part.extents[axis].constant != 1
        }
        for part in parts
    ]
    order: list[int] = []
    for axis in range(parts[0].ndim):
        position = axis
        for at in reversed(range(axis)):
            votes = [s[axis] > s[order[at]] for s in strides if axis in s and order[at] in s]
            if not all(votes):
                break
            position = at if votes else position
        order.insert(position, axis)
    return order


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    is_listed_here = isinstance(arrays, tuple | list) and not isinstance(arrays, Mapped)
    if axis is None and is_listed_here and any(python_type(x) in PYTHON_NUMBERS for x in arrays):
        refuse("joining Python numbers is not supported", "put each of them in a list")
    parts = _parts(arrays, flat if axis is None else as_array)
    if isinstance(parts, Mapped):
        if dtype is not None or casting != "same_kind":
            refuse("a list of run-time length is joined only in its own dtype", "use astype")
        return join_at_run_time(parts.items, 0 if axis is None else axis)
    extents = list(parts[0].extents)
    ensure(len(extents) > 0, ValueError, "zero-dimensional arrays cannot be concatenated")
    axis = axis_of(0 if axis is None else axis, len(extents))
    for part in parts:
        _require_joinable(extents, part, axis)
    samples = [np.empty(0, part.dtype) for part in parts]
    wanted = None if dtype is None else memory.dtype_from(dtype)
    found = attempt(np.concatenate, samples, dtype=wanted, casting=casting).dtype
    readers = [(reading(part, found, part.extents), part.extents[axis]) for part in parts]
    read, extents[axis] = joined(readers, axis)
    return memory.create(extents, read, _joined_order(parts))


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    def with_axis(part: Any) -> Array:
        array = as_array(part)
        return with_unit_axes(array, [axis_of(axis, array.ndim + 1)])

    parts = _parts(arrays, with_axis)
    if isinstance(parts, Mapped) and dtype is None:
        return join_at_run_time(parts.items, axis, is_stack=True)
    return concatenate(parts, axis, dtype=dtype)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Any:
    return concatenate(_parts(tup, partial(at_least, 2)), 0, dtype=dtype)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = _parts(tup, partial(at_least, 1))
    return over_options(lambda x: concatenate(parts, int(x.ndim > 1), dtype=dtype), _first(parts))


@implements(np.dstack)
def dstack(tup: Any) -> Any:
    return concatenate(_parts(tup, partial(at_least, 3)), 2)


def as_column(given: Any) -> Array:
    array = as_array(given)
    return array if array.ndim > 1 else transpose(at_least(2, array))


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    return concatenate(_parts(tup, as_column), 1)


JOINS = (np.concatenate, np.stack, np.vstack, np.hstack, np.dstack, np.column_stack)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate([as_array(arr), as_array(values)], axis)
