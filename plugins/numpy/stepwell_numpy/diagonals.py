"""Diagonals and sliding windows: views in which one step moves along two axes, or two along one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stepwell import Value
from stepwell.structure import branch
from stepwell_affine.algebra import maximum, minimum
from stepwell_affine.axioms import index
from stepwell_affine.forms import Form
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert, where
from stepwell_numpy import memory, reductions
from stepwell_numpy.creation import checked_size
from stepwell_numpy.failures import ensure
from stepwell_numpy.joining import along, flat
from stepwell_numpy.memory import Point, Reader
from stepwell_numpy.operands import as_array, axes_of, axis_of, is_listed
from stepwell_numpy.python_numbers import exact
from stepwell_numpy.scalars import as_index, constant_flag, is_integer, number_of
from stepwell_numpy.shapes import moveaxis, new_extents, relabelled
from stepwell_numpy.table import implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array

_NARROW = 2  # bytes. Beside such elements, comparing the coordinates of each costs too much.


def _offset(given: Any) -> Value:
    if not is_integer(given):
        refuse("the number of a diagonal must be an integer", "convert it with int()")
    return as_index(given)


def _shorter(a: Value, b: Value) -> Value:
    trace = current()
    return a if trace.assumes(a, b) else b if trace.assumes(b, a) else minimum(a, b)


def _diagonal(array: Array, offset: Value) -> Array:
    """Of the last two axes."""
    rows = array.ndim - 2
    for axis, start in enumerate([exact("sub", index(0), offset), offset], rows):
        array = along(array, axis, number_of(maximum(start, 0)))
    length = _shorter(*array.extents[rows:])
    square = array.view([*array.extents[:rows], length, length])
    return relabelled(square, [*range(rows), rows, rows], range(rows + 1))


@implements(np.diagonal, method="diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    array, shift = as_array(a), _offset(offset)
    ensure(array.ndim >= 2, ValueError, "diag requires an array of at least two dimensions")
    axes = [axis_of(axis, array.ndim) for axis in (axis1, axis2)]
    ensure((shift >= -(2**31)) & (shift < 2**31), OverflowError, "the offset does not fit a C int")
    return replace(_diagonal(moveaxis(array, axes, [-2, -1]), shift), writeable=False)


@implements(np.trace, method="trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return reductions.reduce(np.add, diagonal(a, offset, axis1, axis2), -1, dtype)


def _written_on_zeros(extents: Sequence[Value], shift: Value, zero: Value, read: Reader) -> Array:
    made = memory.create(extents, lambda at: zero)
    memory.store(_diagonal(made, shift), read)
    return made


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    wanted, shift = memory.dtype_from(dtype), as_index(k)
    extents = checked_size(new_extents([N, N if M is None else M]), wanted)
    zero, one = (arith.constant(n, memory.type_of(wanted)) for n in (0, 1))
    if wanted.itemsize <= _NARROW:
        return _written_on_zeros(extents, shift, zero, lambda at: one)
    return memory.create(extents, lambda at: convert((at[1] - at[0]).eq(shift), one.type))


implements(np.identity)(lambda n, dtype=None: eye(n, dtype=dtype))


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Array:
    array, shift = as_array(v), _offset(k)
    ensure(array.ndim in (1, 2), ValueError, "Input must be 1- or 2-d.")
    if array.ndim == 2:
        return diagonal(array, k)
    (length,), read = array.extents, memory.reader(array)
    side = exact("add", length, maximum(shift, exact("sub", index(0), shift)))
    zero, extents = (
        arith.constant(0, memory.type_of(array.dtype)),
        checked_size([side, side], array.dtype),
    )
    if array.dtype.itemsize <= _NARROW or array.steps != [Form.of(1)]:
        return _written_on_zeros(extents, shift, zero, read)

    def element(at: Point) -> Value:
        is_on = (at[1] - at[0]).eq(shift)
        if shift.constant == 0:
            return where(is_on, read(at[:1]), zero)
        return branch(is_on, lambda: read([at[0] + minimum(shift, 0)]), lambda: zero)[0]

    return memory.create(extents, element)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    if not isinstance(a, Array) or constant_flag(wrap, "`wrap`"):
        refuse("np.fill_diagonal is supported only on an array, and without `wrap`")
    ensure(a.ndim >= 2, ValueError, "array must be at least 2-d")
    target = _diagonal(a, index(0)) if a.ndim == 2 else relabelled(a, [0] * a.ndim, [0])
    values = flat(as_array(val, a.dtype))
    (given,), (needed,), read = values.extents, target.extents, memory.reader(values)
    is_enough, element = current().assumes(needed, given), memory.type_of(a.dtype)
    if not (is_enough or current().assumes(1, given)):  # no values change nothing
        target = target.view([minimum(needed, needed * given)])
    period = maximum(given, 1)
    memory.store(target, lambda at: convert(read(at if is_enough else [at[0] % period]), element))


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    wanted, shift = memory.dtype_from(dtype), _offset(k)
    extents = [maximum(_offset(n), 0) for n in (N, N if M is None else M)]
    element = memory.type_of(wanted)
    return memory.create(
        checked_size(extents, wanted), lambda at: convert(at[1] - at[0] <= shift, element)
    )


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Array:
    array, sizes = as_array(x), new_extents(window_shape)
    given = range(array.ndim) if axis is None else axis if is_listed(axis) else [axis]
    axes = [axes_of(each, array.ndim)[0] for each in given]
    ensure(len(axes) == len(sizes), ValueError, "`window_shape` and `axis` differ in length")
    extents, steps = list(array.extents), array.layout.steps
    for each, size in zip(axes, sizes, strict=True):
        if not current().assumes(size, extents[each]):
            ensure(size <= extents[each], ValueError, "the window is larger than the array")
        extents[each] -= size - 1
    view = array.view([*extents, *sizes], steps=[*steps, *(steps[each] for each in axes)])
    return replace(view, writeable=False)


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(flat(v), k)
