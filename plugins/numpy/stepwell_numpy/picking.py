"""Functions that pick elements by indices or conditions, and that find or count indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stepwell import Value
from stepwell_affine.algebra import linearize, maximum, minimum, product
from stepwell_affine.axioms import from_int, index, to_int
from stepwell_affine.ranges import GREATEST
from stepwell_arith.operators import where
from stepwell_numpy import creation, masks, memory, scatters, selections, ufuncs
from stepwell_numpy.control import either
from stepwell_numpy.failures import ensure, fail
from stepwell_numpy.iteration import unrolled
from stepwell_numpy.memory import Point
from stepwell_numpy.operands import (
    as_array,
    axis_of,
    common_extents,
    is_listed,
    promotable,
    reading,
    require_equal,
    unlisted,
)
from stepwell_numpy.scalars import as_index, number_of, scalar_of
from stepwell_numpy.selections import INTP, Selection, extremes, index_array
from stepwell_numpy.shapes import ravel, with_unit_axes
from stepwell_numpy.table import implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array, is_constant
from stepwell_tensor.lookups import from_end_if_negative

_BOOL, _DOUBLE = np.dtype(bool), np.dtype(float)
_MODES: dict[str, Callable[[Value, Value], Value]] = {
    "raise": from_end_if_negative,
    "wrap": lambda at, extent: at % extent,
    "clip": lambda at, extent: maximum(minimum(at, extent - 1), 0),
}


def _integers(given: Any) -> Array:
    """Indices as the functions that NumPy writes in C read them, where bools are 0 and 1."""
    array = index_array(given)
    if array.dtype.kind not in "biu":
        if not isinstance(given, Array):
            refuse(f"indices of type {array.dtype} are not supported", "convert them to integers")
        fail(TypeError, f"Cannot cast array data from {array.dtype} to {INTP}")
    return array


def _along(axis: int, rank: int, array: Array) -> Array:
    return with_unit_axes(array, [other for other in range(rank) if other != axis])


@implements(np.take, method="take")
def take(a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    if not (is_constant(mode) and isinstance(mode, str) and mode in _MODES):
        refuse("this mode is not supported", 'use "raise", "wrap" or "clip"')
    source = as_array(a)
    source = ravel(source) if not source.ndim or (axis is None and source.ndim > 1) else source
    along, numbers = 0 if axis is None else axis_of(axis, source.ndim), _integers(indices)
    before, extent, stop = source.extents[:along], source.extents[along], along + numbers.ndim
    extents = [*before, *numbers.extents, *source.extents[along + 1 :]]
    if mode == "raise":
        selections.require_in_bounds(numbers, along, extent, index(product(before)).eq(0))
    elif not current().assumes(1, extent):
        message = "cannot do a non-empty take from an empty axes."
        ensure((extent > 0) | index(product(extents)).eq(0), IndexError, message)
    read, number = memory.reader(source), reading(numbers, INTP, numbers.extents)

    def element(at: Point) -> Value:
        found = _MODES[mode](from_int(number(at[along:stop])), extent)
        return read([*at[:along], found, *at[stop:]])

    return memory.create(extents, element) if extents else scalar_of(element([]))


def _key_along_axis(array: Any, indices: Any, axis: Any) -> tuple[Array, ...]:
    if not (isinstance(array, Array) and isinstance(indices, Array)):
        refuse("indexing along an axis needs two arrays", "call np.asarray on them")
    along = axis_of(axis, array.ndim)
    ensure(indices.dtype.kind in "iu", IndexError, "`indices` must be an integer array")
    message = "`indices` and `arr` must have the same number of dimensions"
    ensure(indices.ndim == array.ndim, ValueError, message)
    return tuple(
        indices if at == along else _along(at, array.ndim, creation.arange(number_of(extent)))
        for at, extent in enumerate(array.extents)
    )


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    if axis is None:
        is_flat = getattr(indices, "ndim", 1) == 1
        ensure(is_flat, ValueError, "when axis=None, `indices` must have a single dimension.")
        arr, axis = ravel(arr), 0
    return selections.get_item(arr, _key_along_axis(arr, indices, axis))


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        refuse("np.put_along_axis with axis=None is not supported")
    scatters.set_item(arr, _key_along_axis(arr, indices, axis), values)


def _mask_of_truths(array: Array) -> masks.Mask:
    return masks.mask_of(creation.asarray(array, _BOOL))


@implements(np.nonzero, method="nonzero")
def nonzero(a: Any) -> tuple[Array, ...]:
    array = as_array(a)
    ensure(array.ndim > 0, ValueError, "Calling nonzero on 0d arrays is not allowed.")
    return tuple(map(creation.copy, _mask_of_truths(array).lookups()))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Array:
    array = as_array(a)
    mask = _mask_of_truths(array if array.ndim else ravel(array))

    def position(at: Point) -> Value:
        return to_int(
            linearize([from_int(each[at]) for each in mask.positions], mask.array.extents)
        )

    return memory.create([mask.length], position)


@implements(np.argwhere)
def argwhere(a: Any) -> Array:
    array = as_array(a)
    if not array.ndim:
        refuse("np.argwhere of an array with no axes is not supported")
    mask = _mask_of_truths(array)

    def coordinate(at: Point) -> Value:
        found = mask.positions[0][at[:1]]
        for axis, positions in enumerate(mask.positions[1:], start=1):
            found = where(at[1].eq(axis), positions[at[:1]], found)
        return found

    return memory.create([mask.length, index(array.ndim)], coordinate, [1, 0])


@implements(np.where)
def where_or_nonzero(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return nonzero(condition)
    ensure(len(choices) != 1, ValueError, "either both or neither of x and y should be given")
    ensure(len(choices) == 2, TypeError, "where() takes from 1 to 3 positional arguments")
    return ufuncs.select_between(condition, *choices)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    conditions, given = [as_array(each) for each in unrolled(condlist)], unrolled(choicelist)
    message = "list of cases must be same length as list of conditions, and not empty"
    ensure(len(conditions) == len(given) > 0, ValueError, message)
    options = [unlisted(option) for option in (*given, default)]
    dtype = memory.dtype_from(np.result_type(*map(promotable, options)))
    choices = [as_array(option) for option in options]
    extents = common_extents([array.extents for array in (*conditions, *choices)])
    for condition, choice in zip(conditions, choices, strict=False):
        ensure(condition.dtype == _BOOL, TypeError, "condlist should hold boolean arrays")
        message = f"Cannot cast a choice from {choice.dtype} to {dtype}"
        ensure(bool(np.can_cast(choice.dtype, dtype, "same_kind")), TypeError, message)
    tests = [reading(condition, _BOOL, extents) for condition in conditions]
    *readers, otherwise = (reading(choice, dtype, extents) for choice in choices)

    def element(at: Point) -> Value:
        chosen = otherwise(at)
        for test, read in zip(tests[::-1], readers[::-1], strict=True):
            chosen = where(test(at), read(at), chosen)
        return chosen

    return memory.create(extents, element)


@implements(np.ix_)
def open_mesh(*args: Any) -> tuple[Array, ...]:
    def axis_from(given: Any) -> Array:
        array = index_array(given)
        ensure(array.ndim == 1, ValueError, "Cross index must be 1 dimensional")
        return nonzero(array)[0] if array.dtype == _BOOL else array

    return tuple(_along(axis, len(args), axis_from(given)) for axis, given in enumerate(args))


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    ensure(index_array(x).ndim == 1, ValueError, "the array must have one dimension")
    bins, least_length = _integers(x), as_index(minlength)
    ensure(least_length >= 0, ValueError, "'minlength' must not be negative")

    def totals(amounts: Any) -> Array:
        least, greatest = extremes(bins)
        ensure(least >= 0, ValueError, "'list' argument must have no negative elements")
        length = maximum(minimum(greatest, GREATEST - 1) + 1, maximum(least_length, 0))
        dtype = INTP if weights is None else _DOUBLE
        result = creation.full(number_of(length), 0, dtype)
        selection = Selection(result, creation.asarray(bins, INTP) if bins.dtype == _BOOL else bins)
        selection.unchecked.clear()  # the result was made to fit
        scatters.scatter(selection, amounts, dtype, _add_to)
        return result

    def weighted() -> Array:
        amounts = as_array(weights, _DOUBLE if is_listed(weights) else None)
        ensure(amounts.ndim == 1, ValueError, "the weights must have one dimension")
        ensure(bool(np.can_cast(amounts.dtype, _DOUBLE)), TypeError, "the weights must be real")
        message = "The weights and list don't have the same length"
        require_equal(amounts.extents[0], bins.extents[0], message)
        return totals(amounts.view(bins.extents))

    if weights is None:
        return totals(1)
    # With no elements, NumPy gives integers whatever the weights.
    is_empty = bins.count.eq(0)
    if current().decide(is_empty, insist=True) is False:
        return weighted()
    return either(is_empty, lambda: creation.full(minlength, 0, INTP), weighted)


def _add_to(total: Array, amount: memory.Reader) -> None:
    old = memory.reader(total)
    memory.store(total, lambda at: old(at) + amount(at))
