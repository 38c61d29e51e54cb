"""Repeat arrays and their elements, and lay them out over a grid."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from stepwell import Value
from stepwell_affine.algebra import maximum
from stepwell_affine.axioms import from_int, index, to_int, within
from stepwell_affine.loops import for_range
from stepwell_affine.ranges import MAX_EXTENT
from stepwell_numpy import creation, memory, ufuncs
from stepwell_numpy.failures import attempt, ensure
from stepwell_numpy.iteration import unrolled
from stepwell_numpy.joining import at_least, flat
from stepwell_numpy.operands import (
    as_array,
    axis_of,
    dtype_of,
    extents_of,
    is_c_ordered,
    is_listed,
    reading,
    stretched,
)
from stepwell_numpy.python_numbers import exact
from stepwell_numpy.reductions import reduce
from stepwell_numpy.scalars import as_index, constant_flag, is_integer, number_of, truth
from stepwell_numpy.shapes import new_extents, relabelled, reshaped, with_unit_axes
from stepwell_numpy.table import implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array
from stepwell_tensor import builders


def _with_rank(array: Array, rank: int) -> Array:
    return with_unit_axes(array, range(rank - array.ndim))


def _copied_over(array: Array, extents: Sequence[Value]) -> Array:
    """A C-ordered copy, broadcast to these extents."""
    creation.checked_size(extents, array.dtype)
    return memory.create(extents, reading(array, array.dtype, extents))


def _in_pairs(array: Array) -> Array:
    """Each two neighbouring axes as one."""
    extents = array.extents
    return reshaped(array, list(map(partial(exact, "mul"), extents[::2], extents[1::2])))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Array:
    given = unrolled(reps) if is_listed(reps) or extents_of(reps) else [reps]
    if not all(map(is_integer, given)):
        refuse("the number of tiles must be an integer", "convert it with int()")
    array = _with_rank(as_array(A), len(given))
    counts = [index(1)] * (array.ndim - len(given)) + [as_index(count) for count in given]
    if not is_c_ordered(array) and all(constant_flag(number_of(n.eq(1)), "`reps`") for n in counts):
        return creation.copy(array)
    extents = []
    for count, extent in zip(counts, array.extents, strict=True):
        if not current().assumes(0, count):
            ensure((count >= 0) | extent.eq(0), ValueError, "negative dimensions are not allowed")
            count = maximum(count, 0)
        extents += [count, extent]
    return _in_pairs(_copied_over(with_unit_axes(array, range(0, len(extents), 2)), extents))


def _owners(counts: Array, extent: Value) -> Array:
    """For each place along the repeated axis, the place that it copies."""
    counts = stretched(counts, [extent])
    is_negative = reduce(np.logical_or, ufuncs.apply(np.less, counts, 0))
    ensure(~truth(is_negative), ValueError, "repeats may not contain negative values.")
    fits = ufuncs.apply(np.less, reduce(np.add, counts, dtype=float), float(MAX_EXTENT))
    ensure(truth(fits), ValueError, "array is too big")
    total = within(as_index(reduce(np.add, counts, dtype=int)), index(0), index(MAX_EXTENT))
    int64 = np.dtype(np.int64)
    read = reading(counts, int64, [extent])

    def append(i: Value, owners: Value, start: Value) -> list[Value]:
        stop = start + from_int(read([i]))

        def put(at: Value, so_far: Value) -> Value:
            return builders.update(so_far, [], lambda: (to_int(i), [at]))

        return [*for_range(start, stop, put, [owners]), stop]

    empty = builders.empty(memory.type_of(int64), [total])
    return memory.adopt(for_range(0, extent, append, [empty, index(0)])[0], [total], [0])


@implements(np.repeat, method="repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    if dtype_of(repeats).kind not in "iu" or dtype_of(repeats) == np.uint64:
        refuse("the number of repeats must be a signed integer", "convert it to int")
    array = flat(a) if axis is None else at_least(1, a)
    axis = axis_of(0 if axis is None else axis, array.ndim)
    before, extent, after = array.extents[:axis], array.extents[axis], array.extents[axis + 1 :]
    if not (is_listed(repeats) or extents_of(repeats)):
        (count,) = new_extents([repeats])
        copies = _copied_over(with_unit_axes(array, [axis + 1]), [*before, extent, count, *after])
        return reshaped(copies, [*before, exact("mul", extent, count), *after])
    owners = _owners(as_array(repeats), extent)
    read, owner = memory.reader(array), memory.reader(owners)
    extents = creation.checked_size([*before, *owners.extents, *after], array.dtype)
    return memory.create(
        extents, lambda at: read([*at[:axis], from_int(owner([at[axis]])), *at[axis + 1 :]])
    )


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    x, y = as_array(a), as_array(b)
    rank = max(x.ndim, y.ndim)
    if not y.ndim:
        return ufuncs.apply(np.multiply, x, y)
    outer = with_unit_axes(_with_rank(x, rank), range(1, 2 * rank, 2))
    inner = with_unit_axes(_with_rank(y, rank), range(0, 2 * rank, 2))
    return _in_pairs(ufuncs.apply(np.multiply, outer, inner))


@implements(np.meshgrid)
def meshgrid(*xi: Any, sparse: Any = False, indexing: Any = "xy") -> tuple[Array, ...]:
    attempt(np.meshgrid, indexing=indexing)
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [relabelled(flat(x), [axes[n]], range(len(xi))) for n, x in enumerate(xi)]
    extents = [lines[n].extents[axis] for axis, n in enumerate(axes)]
    is_sparse = constant_flag(sparse, "`sparse`")
    return tuple(_copied_over(line, line.extents if is_sparse else extents) for line in lines)
