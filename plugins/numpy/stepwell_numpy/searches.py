"""Reductions that the first hit settles, such as `any`. They take a large array block by block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stepwell import Value
from stepwell_affine.algebra import maximum, minimum, product
from stepwell_affine.axioms import index, to_int, within
from stepwell_affine.ranges import form
from stepwell_numpy import memory
from stepwell_numpy.control import either, open_loop
from stepwell_numpy.scalars import as_index, element_of, number_of, scalar_of, truth
from stepwell_numpy.values import Array

_FIRST_BLOCK = 1 << 10  # elements
_SHORTEST = 1 << 14
_GROWTH = 4  # a later block is this many times smaller than all before it, and so gets threads


def is_worthwhile(array: Array) -> bool:
    """What has yet to be computed is better fused into one pass, and NumPy computes it all too."""
    is_stored = bool(array.base.origins) and array.ndim > 0
    return is_stored and memory.size_hint(form(array.count)) >= _SHORTEST


def _block(array: Array, axis: int, start: Value, count: Value) -> Array:
    distances = [start if at == axis else index(0) for at in range(array.ndim)]
    extents = [count if at == axis else n for at, n in enumerate(array.extents)]
    return array.view(extents, origin=array.layout.moved(distances))


def _outer_axis(array: Array) -> int:
    return memory.stored_axes(array.extents, memory.memory_order([array]))[0]


def _search(hit: bool, reduce: Callable[..., Any], arrays: Sequence[Array]) -> tuple[Value, ...]:
    """Whether some block reduces to `hit`, and the start and the length of the last one tried."""
    axis = _outer_axis(first := arrays[0])
    length, row = first.extents[axis], product(first.extents[:axis] + first.extents[axis + 1 :])
    least = max(_FIRST_BLOCK // memory.size_hint(row), 1)

    def trip(state: Any) -> tuple[Value, Any]:
        start = within(as_index(state[1]) + as_index(state[2]), index(0), length)
        count = within(minimum(maximum(start // _GROWTH, least), length - start), index(0), length)
        found = truth(reduce(*(_block(array, axis, start, count) for array in arrays))).eq(hit)
        return ~found & (start + count < length), tuple(map(number_of, (found, start, count)))

    found, start, count = open_loop((False, 0, 0), trip)
    return truth(found), *(within(as_index(n), index(0), length) for n in (start, count))


def settled(hit: bool, reduce: Callable[..., Any], *arrays: Array) -> Any:
    """`reduce(*arrays)`, which is `hit` if it is that for any block."""
    return scalar_of(_search(hit, reduce, arrays)[0].eq(hit))


def place_of(has_hit: Callable[..., Any], place: Callable[..., Any], array: Array) -> Any:
    """That of the first hit in a C-ordered array, or else 0. `place` finds it in a block."""
    (found, start, count), axis = _search(True, has_hit, [array]), _outer_axis(array)

    def inside() -> Any:
        before = start * index(product(array.extents[axis + 1 :]))
        return scalar_of(to_int(before) + element_of(place(_block(array, axis, start, count))))

    return either(found, inside, lambda: np.intp(0))
