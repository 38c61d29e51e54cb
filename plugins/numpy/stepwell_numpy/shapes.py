"""Functions that give another view of an array, and the attributes that describe one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stepwell import Value
from stepwell.structure import boolean
from stepwell_affine.algebra import choose, maximum, product
from stepwell_affine.axioms import index
from stepwell_affine.forms import Form
from stepwell_affine.ranges import form
from stepwell_numpy import memory
from stepwell_numpy.failures import attempt, ensure
from stepwell_numpy.indexing import get_item, window
from stepwell_numpy.operands import (
    as_array,
    axes_of,
    axis_of,
    common_extents,
    dtype_of,
    is_listed,
    is_nominal_axis,
    require_equal,
    stretched,
    strict_axes_of,
)
from stepwell_numpy.python_numbers import exact
from stepwell_numpy.scalars import as_count, as_scalar, constant_flag, constant_int, number_of
from stepwell_numpy.table import ATTRIBUTES, implements
from stepwell_numpy.trace import NeedsConstant, current, refuse
from stepwell_numpy.values import Array, python_type

_MOST_AXES = 64  # as in NumPy 2


def _given_extents(shape: Any) -> list[Value]:
    if isinstance(shape, Array) and shape.ndim == 1:
        try:
            length = current().constant(shape.extents[0], "the rank of a result")
        except NeedsConstant as error:
            if current().depends_on_arrays(shape.extents[0]):
                error.value = None  # or the call is left to NumPy, whose rank would be a guess
            raise
        shape = [get_item(shape, axis) for axis in range(min(length, _MOST_AXES + 1))]
    extents = [as_count(extent, ValueError) for extent in (shape if is_listed(shape) else [shape])]
    ensure(len(extents) <= _MOST_AXES, ValueError, f"an array has at most {_MOST_AXES} dimensions")
    return extents


def _scalar_if_from_one(given: Any, result: Array) -> Any:
    """The methods of a NumPy scalar give a scalar where an array's give no axes."""
    is_scalar = issubclass(python_type(given), np.generic) and not result.ndim
    return as_scalar(result) if is_scalar else result


def new_extents(shape: Any) -> list[Value]:
    """The extents of a `shape` argument."""
    extents = _given_extents(shape)
    for extent in extents:
        if not current().assumes(0, extent):
            ensure(extent >= 0, ValueError, "negative dimensions are not allowed")
    return extents


def permuted(array: Array, axes: Sequence[int]) -> Array:
    """The view with just these axes. Any others have extent 1."""
    return array.view([array.extents[a] for a in axes], steps=[array.layout.steps[a] for a in axes])


def relabelled(array: Array, labels: Sequence[Hashable], wanted: Sequence[Hashable]) -> Array:
    """A view with an axis for each wanted label: a diagonal if it repeats, 1 if it is absent."""
    extents: dict[Hashable, Value] = {}
    steps = dict.fromkeys(wanted, array.layout.standing)
    for label, extent, step in zip(labels, array.extents, array.layout.steps, strict=True):
        require_equal(extents.setdefault(label, extent), extent, "a repeated label has two extents")
        steps[label] = tuple(a + b for a, b in zip(steps[label], step, strict=True))
    return array.view([extents.get(x, index(1)) for x in wanted], steps=list(steps.values()))


def with_unit_axes(array: Array, axes: Sequence[int]) -> Array:
    """The view with an axis of extent 1 at each of these places in the result."""
    rank = array.ndim + len(axes)
    return window(array, tuple(None if axis in axes else slice(None) for axis in range(rank)))


@implements(np.transpose, np.permute_dims)
def transpose(a: Any, axes: Any = None) -> Any:
    array = as_array(a)
    order = range(array.ndim)[::-1] if axes is None else axes_of(axes, array.ndim)
    ensure(len(order) == array.ndim, ValueError, "axes don't match array")
    return _scalar_if_from_one(a, permuted(array, order))


@implements(method="transpose")
def transpose_method(a: Any, *axes: Any) -> Any:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    array = as_array(a)
    first, second = axis_of(axis1, array.ndim), axis_of(axis2, array.ndim)
    return permuted(array, [{first: second, second: first}.get(n, n) for n in range(array.ndim)])


@implements(np.matrix_transpose)
def _matrix_transpose(a: Any) -> Array:
    ensure(as_array(a).ndim >= 2, ValueError, "matrix transpose with ndim < 2 is undefined")
    return swapaxes(a, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    array = as_array(a)
    sources, places = axes_of(source, array.ndim), axes_of(destination, array.ndim)
    ensure(len(sources) == len(places), ValueError, "`source` and `destination` differ in length")
    moved = dict(zip(places, sources, strict=True))
    rest = (axis for axis in range(array.ndim) if axis not in sources)
    return permuted(array, [moved[at] if at in moved else next(rest) for at in range(array.ndim)])


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    array = as_array(a)
    return with_unit_axes(array, axes_of(axis, array.ndim + (len(axis) if is_listed(axis) else 1)))


@implements(np.squeeze, method="squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    array = as_array(a)
    if axis is None or is_nominal_axis(axis, array):
        ones = (number_of(extent.eq(1)) for extent in array.extents)
        dropped = [n for n, one in enumerate(ones) if constant_flag(one, "the rank of a result")]
    else:
        dropped = list(strict_axes_of(axis, array.ndim))
    for each in dropped:
        require_equal(array.extents[each], index(1), "cannot squeeze out an axis of another size")
    kept = [n for n in range(array.ndim) if n not in dropped]
    return permuted(array, kept) if dropped else _scalar_if_from_one(a, array)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    array = as_array(m)
    axes = range(array.ndim) if axis is None else axes_of(axis, array.ndim)
    steps = (-1 if each in axes else 1 for each in range(array.ndim))
    return get_item(array, tuple(slice(None, None, step) for step in steps))


def _flip_along(axis: int, m: Any) -> Any:
    array = as_array(m)
    ensure(array.ndim > axis, ValueError, f"Input must be >= {axis + 1}-d.")
    return flip(array, axis)


implements(np.flipud)(lambda m: _flip_along(0, m))
implements(np.fliplr)(lambda m: _flip_along(1, m))


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    if not is_listed(axes):
        refuse("the axes of a rotation must be a tuple or a list")
    array, plane = as_array(m), [constant_int(axis, "an axis") for axis in axes]
    attempt(np.rot90, np.empty((0,) * array.ndim), 0, plane)
    turns = constant_int(k, "the number of turns") % 4
    flipped = flip(array, [[], plane[1:], plane, plane[:1]][turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Array:
    return replace(stretched(as_array(array), new_extents(shape)), writeable=False)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    """Those that are stretched are read-only here. NumPy warns of a write to one."""
    arrays = [as_array(each) for each in args]
    extents = common_extents([array.extents for array in arrays])
    return tuple(
        x if list(x.extents) == extents else replace(stretched(x, extents), writeable=False)
        for x in arrays
    )


def _runs(array: Array) -> list[tuple[Form, Form]] | None:
    """The size and stride of each run of axes that walks memory as one. None if that is open."""
    trace = current()
    runs: list[tuple[Form, Form]] = []
    for extent, step in zip(array.extents, array.steps, strict=True):
        if extent.constant == 1:
            continue
        if runs and runs[-1][1] != step * form(extent):
            joins = trace.decide(index(runs[-1][1] - step * form(extent)).eq(0), insist=True)
            units = [trace.decide(index(n).eq(1), insist=True) for n in (form(extent), runs[-1][0])]
            if units[0]:
                continue
            if not (joins or units[1]):
                if None in (joins, *units):
                    return None
                runs.append((Form.of(1), step))
        size = runs.pop()[0] if runs else Form.of(1)
        runs.append((size * form(extent), step))
    return runs


def _steps_within(runs: list[tuple[Form, Form]], extents: Sequence[Value]) -> list[Form] | None:
    """Strides for new extents, if each falls within one run."""
    steps, covered, runs = [], Form.of(1), list(runs)
    for extent in reversed(extents):
        steps.append(covered * runs[-1][1] if runs else covered)
        covered *= form(extent)
        if len(runs) > 1 and current().decide(index(covered - runs[-1][0]).eq(0), insist=True):
            runs.pop()
            covered = Form.of(1)
    return steps[::-1] if len(runs) <= 1 else None


def reshaped(array: Array, extents: Sequence[Value], is_dense: bool = False) -> Array:
    """A view wherever NumPy gives one. With `is_dense`, only of an array that is contiguous."""
    kept = [axis for axis, extent in enumerate(array.extents) if extent.constant != 1]
    if not is_dense and [array.extents[a] for a in kept] == [n for n in extents if n.constant != 1]:
        ones = [axis for axis, extent in enumerate(extents) if extent.constant == 1]
        return with_unit_axes(permuted(array, kept), ones)
    runs = _runs(array) if memory.has_known_order(array) else None
    steps = None if runs is None else _steps_within(runs, extents)
    if steps is not None and is_dense and runs:
        has_no_gaps = index(runs[0][1]).eq(1) | (array.count <= 1)
        is_unit = len(runs) == 1 and current().decide(has_no_gaps, insist=True)
        steps, runs = steps if is_unit else None, None if is_unit is None else runs
    if steps is None:
        if runs is None:
            array = memory.copy_or_view(array)
        else:
            array = memory.create(array.extents, memory.reader(array))
        steps = memory.dense_steps(extents)
    origin = (array.flattened(array.layout.origin),)
    return array.view(extents, steps=[(step,) for step in steps], origin=origin, is_flat=True)


def _is_negative(extent: Value) -> Value:
    """A constant, unless that hangs on what arrays hold."""
    known = current().decide(extent < 0, insist=True)
    return extent < 0 if known is None else boolean(known)


def _is_fortran(order: Any) -> bool:
    if order not in ("C", "F", None):
        refuse(f"order={order!r} is not supported here", 'use "C" or "F"')
    return bool(order == "F")


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C") -> Any:
    array = as_array(a)
    extents = _given_extents(shape)
    if _is_fortran(order):
        return transpose(reshape(transpose(a), [*map(number_of, extents[::-1])]))
    for extent in extents:
        current().specialize_on(extent)  # else each access may divide by it
    message = "cannot reshape an array into another size"
    unknown = [_is_negative(extent) for extent in extents]
    size, unknowns = index(1), index(0)
    for extent, is_unknown in zip(extents, unknown, strict=True):
        size = exact("mul", size, choose(is_unknown, 1, extent))
        unknowns += choose(is_unknown, 1, 0)
    ensure(unknowns <= 1, ValueError, "can only specify one unknown dimension")
    if unknowns.constant != 0:
        ensure((size > 0) | unknowns.eq(0), ValueError, message)
        quotient, rest = form(array.count).divide(form(size))
        inferred = index(quotient) if rest == 0 else array.count // maximum(size, 1)
        extents = [choose(flag, inferred, n) for n, flag in zip(extents, unknown, strict=True)]
    require_equal(index(product(extents)), array.count, message)
    return _scalar_if_from_one(a, reshaped(array, extents))


@implements(method="reshape")
def reshape_method(a: Any, *shape: Any, order: Any = "C") -> Any:
    ensure(len(shape) > 0, TypeError, "reshape() takes exactly 1 argument (0 given)")
    return reshape(a, shape[0] if len(shape) == 1 else shape, order)


@implements(np.ravel, method="ravel")
def ravel(a: Any, order: Any = "C") -> Array:
    array = transpose(as_array(a)) if _is_fortran(order) else as_array(a)
    return reshaped(array, [array.count], is_dense=True)


@implements(method="flatten")
def flatten(a: Any, order: Any = "C") -> Array:
    array = transpose(as_array(a)) if _is_fortran(order) else as_array(a)
    return ravel(memory.create(array.extents, memory.reader(array)))


@implements(np.shape)
def shape_of(a: Any) -> tuple[Any, ...]:
    return tuple(map(number_of, as_array(a).extents))


@implements(np.size)
def size_of(a: Any, axis: Any = None) -> Any:
    array = as_array(a)
    axes = range(array.ndim) if axis is None else axes_of(axis, array.ndim)
    return number_of(index(product([array.extents[each] for each in axes])))


ATTRIBUTES.update(
    shape=shape_of,
    size=size_of,
    ndim=implements(np.ndim)(lambda a: as_array(a).ndim),
    dtype=dtype_of,
    itemsize=lambda a: dtype_of(a).itemsize,
    nbytes=lambda a: number_of(as_array(a).count * dtype_of(a).itemsize),
    T=lambda a: transpose(a) if isinstance(a, Array) else a,
    mT=_matrix_transpose,
)
