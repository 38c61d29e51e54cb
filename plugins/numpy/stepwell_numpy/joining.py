"""Join arrays, and split them into views."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from stepwell_affine.algebra import minimum
from stepwell_affine.axioms import index
from stepwell_numpy import memory
from stepwell_numpy.indexing import window
from stepwell_numpy.iteration import unrolled
from stepwell_numpy.operands import (
    as_array,
    axis_of,
    extents_of,
    is_listed,
    reading,
    require_equal,
)
from stepwell_numpy.scalars import constant_int, is_integer, number_of
from stepwell_numpy.shapes import ravel, transpose, with_unit_axes
from stepwell_numpy.table import implements
from stepwell_numpy.trace import attempt, ensure, refuse
from stepwell_numpy.values import PYTHON_NUMBERS, Array, python_type
from stepwell_tensor.arranging import joined

# For each rank that is asked for, the axes that an array of each lower rank gains.
_GAINED_AXES = {1: [[0]], 2: [[0, 1], [0]], 3: [[0, 1, 2], [0, 2], [2]]}


def at_least(rank: int, given: Any) -> Array:
    array = as_array(given)
    return array if array.ndim >= rank else with_unit_axes(array, _GAINED_AXES[rank][array.ndim])


def _each_at_least(rank: int, *arys: Any) -> Any:
    return at_least(rank, arys[0]) if len(arys) == 1 else tuple(at_least(rank, a) for a in arys)


for _rank, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), start=1):
    implements(_function)(partial(_each_at_least, _rank))


def flat(given: Any) -> Array:
    """The elements in row-major order, only to be read."""
    array = as_array(given)
    return array if array.ndim == 1 else ravel(array)


def along(array: Array, axis: int, start: Any, stop: Any = None) -> Array:
    """A slice of one axis."""
    return window(array, (*[slice(None)] * axis, slice(start, stop)))


def _parts(arrays: Any) -> list[Any]:
    if not isinstance(arrays, tuple | list | Array):
        refuse(f"a {python_type(arrays).__name__} cannot be joined", "give a list of arrays")
    parts = unrolled(arrays)
    ensure(len(parts) > 0, ValueError, "need at least one array to concatenate")
    return parts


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
) -> Array:
    given = _parts(arrays)
    if axis is None and any(python_type(part) in PYTHON_NUMBERS for part in given):
        refuse("joining Python numbers is not supported", "put each of them in a list")
    parts = [flat(part) if axis is None else as_array(part) for part in given]
    extents = list(parts[0].extents)
    ensure(len(extents) > 0, ValueError, "zero-dimensional arrays cannot be concatenated")
    axis = axis_of(0 if axis is None else axis, len(extents))
    for part in parts:
        ensure(part.ndim == len(extents), ValueError, "the arrays to join differ in rank")
        for other, extent in enumerate(part.extents):
            if other != axis:
                require_equal(extents[other], extent, "the arrays to join differ off the axis")
    samples = [np.empty(0, part.dtype) for part in parts]
    wanted = None if dtype is None else memory.dtype_from(dtype)
    found = attempt(np.concatenate, samples, dtype=wanted, casting=casting).dtype
    readers = [(reading(part, found, part.extents), part.extents[axis]) for part in parts]
    read, extents[axis] = joined(readers, axis)
    return memory.create(extents, read, _joined_order(parts))


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Array:
    parts, message = [as_array(part) for part in _parts(arrays)], "the arrays differ in shape"
    for part in parts:
        ensure(part.ndim == parts[0].ndim, ValueError, message)
        for ours, theirs in zip(parts[0].extents, part.extents, strict=True):
            require_equal(ours, theirs, message)
    axis = axis_of(axis, parts[0].ndim + 1)
    return concatenate([with_unit_axes(part, [axis]) for part in parts], axis, dtype=dtype)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Array:
    return concatenate([at_least(2, part) for part in _parts(tup)], 0, dtype=dtype)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Array:
    parts = [at_least(1, part) for part in _parts(tup)]
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


@implements(np.dstack)
def dstack(tup: Any) -> Array:
    return concatenate([at_least(3, part) for part in _parts(tup)], 2)


def as_column(given: Any) -> Array:
    array = as_array(given)
    return array if array.ndim > 1 else transpose(at_least(2, array))


@implements(np.column_stack)
def column_stack(tup: Any) -> Array:
    return concatenate([as_column(part) for part in _parts(tup)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Array:
    return concatenate([as_array(arr), as_array(values)], axis)


def _split(must_be_even: bool, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    if not isinstance(ary, Array):
        refuse("only an array can be split", "call np.asarray on it")
    axis = constant_int(axis, "an axis")
    extent = attempt(ary.extents.__getitem__, axis)
    if is_listed(indices_or_sections) or extents_of(indices_or_sections):
        ends = [0, *unrolled(indices_or_sections), None]
    elif is_integer(indices_or_sections):
        count = constant_int(indices_or_sections, "the number of sections")
        ensure(count != 0 or not must_be_even, ZeroDivisionError, "integer modulo by zero")
        ensure(count > 0, ValueError, "number sections must be larger than 0.")
        size, longer = extent // count, extent % count
        if must_be_even:
            require_equal(longer, index(0), "array split does not result in an equal division")
            longer = index(0)
        ends = [number_of(size * n + minimum(longer, n)) for n in unrolled(range(count + 1))]
    else:
        refuse("the number of sections must be an integer", "convert it with int()")
    return [along(ary, axis % ary.ndim, *pair) for pair in itertools.pairwise(ends)]


def _split_along(axis: int, least_rank: int, ary: Any, indices_or_sections: Any) -> list[Array]:
    rank = as_array(ary).ndim
    ensure(rank >= least_rank, ValueError, f"this split needs {least_rank} or more dimensions")
    return _split(True, ary, indices_or_sections, min(axis, rank - 1))


implements(np.split)(partial(_split, True))
implements(np.array_split)(partial(_split, False))
implements(np.vsplit)(partial(_split_along, 0, 2))
implements(np.hsplit)(partial(_split_along, 1, 1))
implements(np.dsplit)(partial(_split_along, 2, 3))
