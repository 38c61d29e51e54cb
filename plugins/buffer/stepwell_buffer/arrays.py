"""The reference value of a buffer: an ndarray that knows which block of memory it lies in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell_mem.memory import Block, MemoryFault, Pointer

type Array = np.ndarray[Any, Any]


class _Origin:
    """NumPy keeps the object that it made an array from as the array's `base`."""

    def __init__(self, first: Pointer, shape: Sequence[int], strides: Sequence[int] | None) -> None:
        self.first, cells = first, first.block.cells
        address, is_read_only = cells.__array_interface__["data"]
        self.__array_interface__ = {
            "version": 3,
            "typestr": cells.dtype.str,
            "data": (address + first.offset * cells.itemsize, is_read_only),
            "shape": tuple(shape),
            "strides": None if strides is None else tuple(s * cells.itemsize for s in strides),
        }


def array_at(first: Pointer, shape: Sequence[int], strides: Sequence[int] | None = None) -> Array:
    """Elements from `first` on: dense, or else these many cells apart along each axis."""
    array = np.asarray(_Origin(first, shape, strides))
    spans = [(n - 1) * s // array.itemsize for n, s in zip(shape, array.strides, strict=True)]
    lowest = first.offset + sum(min(span, 0) for span in spans)
    highest = first.offset + sum(max(span, 0) for span in spans)
    if array.size and not 0 <= lowest <= highest < (size := len(first.block.cells)):
        raise MemoryFault(f"a view of cells {lowest} to {highest} leaves a block of {size}")
    return array


def address_of(array: Array, position: int = 0) -> Pointer:
    """An array from elsewhere, such as an argument, is dense and counts as a block of its own."""
    base: Any = array.base
    first = base.first if type(base) is _Origin else Pointer(Block(array.reshape(-1)))
    return Pointer(first.block, first.offset + position) if position else first


def usable(array: Array, writes: bool = False) -> Array:
    """The array, unless this access to its memory is a fault."""
    base: Any = array.base
    if type(base) is _Origin:
        base.first.window(0)
        if writes and base.first.block.is_constant and array.size:
            raise MemoryFault("a constant buffer is written to")
    return array
