"""How an array lies in memory, and how one that is not dense is passed to compiled code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

NDArray = np.ndarray[Any, Any]


class ArrayKind(NamedTuple):
    """`order` lists the axes by falling stride. `is_unit` says that the last of them is dense."""

    type: type
    dtype: np.dtype[Any]
    order: tuple[int, ...]
    is_dense: bool
    is_unit: bool
    standing: tuple[int, ...]
    writeable: bool
    needs_copy: bool
    overlaps_itself: bool


def _order_of(array: NDArray) -> tuple[int, ...]:
    axes = range(array.ndim)
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return tuple(axes if array.flags.c_contiguous else reversed(axes))
    return tuple(sorted(axes, key=lambda axis: -abs(array.strides[axis])))


def array_kind(array: NDArray) -> ArrayKind:
    order, flags, size = _order_of(array), array.flags, array.itemsize or 1
    moving = [
        (abs(array.strides[a]), array.shape[a]) for a in reversed(order) if array.shape[a] > 1
    ]
    needs_copy = not flags.aligned or any(stride % size for stride, _ in moving)
    is_dense = needs_copy or flags.forc or array.transpose(order).flags.c_contiguous
    reach, overlaps_itself = size, False
    for stride, extent in moving:
        overlaps_itself |= stride < reach and not is_dense
        reach += stride * (extent - 1)
    is_unit = is_dense or array.strides[order[-1]] == size
    standing = () if is_dense else tuple(a for a in order if array.strides[a] == 0)
    return ArrayKind(
        type(array),
        array.dtype,
        order,
        is_dense,
        is_unit,
        standing,
        flags.writeable,
        needs_copy,
        overlaps_itself,
    )


def span_arguments(arrays: Sequence[NDArray]) -> list[Any]:
    """The memory that holds the arrays, then each one's offset, extents and strides in elements."""
    bounds, size = [byte_bounds(array) for array in arrays], arrays[0].itemsize
    start, stop = min(low for low, _ in bounds), max(high for _, high in bounds)
    owner = max(zip(arrays, bounds, strict=True), key=lambda pair: pair[0].flags.writeable)[0]
    count = (stop - start) // size
    before = (owner.ctypes.data - start) // size
    first = as_strided(owner, (before + 1,), (-size,))[before:]
    arguments: list[Any] = [as_strided(first, (count,), (size,))]
    for array in arrays:
        strides = [stride // size for stride in array.strides]
        arguments += [(array.ctypes.data - start) // size, *array.shape, *strides]
    return arguments
