"""The reference model of memory, which notices every access that native code must not make."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

ON_ALLOCATION: ContextVar[Callable[[Block], None]] = ContextVar("told of each new heap block")


class MemoryFault(Exception):
    """A program read or wrote outside a block, used a freed one or wrote to a constant one."""


class Block:
    def __init__(
        self, cells: np.ndarray[Any, Any], on_heap: bool = False, is_constant: bool = False
    ) -> None:
        self.cells = cells
        self.on_heap = on_heap
        self.is_constant = is_constant
        self.freed = False
        if on_heap and (observer := ON_ALLOCATION.get(None)):
            observer(self)


class _Parts(Block):
    """A block of complex numbers, with a cell for each part. It is freed along with the whole."""

    def __init__(self, whole: Block) -> None:
        self.whole, self.cells = whole, whole.cells.view(whole.cells.real.dtype)
        self.on_heap, self.is_constant = whole.on_heap, whole.is_constant

    @property
    def freed(self) -> bool:
        return self.whole.freed

    @freed.setter
    def freed(self, freed: bool) -> None:
        self.whole.freed = freed


class Pointer(NamedTuple):
    block: Block
    offset: int = 0
    shape: tuple[int, ...] = ()

    def window(self, count: int) -> np.ndarray[Any, Any]:
        """The `count` cells from here on, as a view."""
        cells = self.block.cells
        if self.block.freed:
            raise MemoryFault("a block is used after it was freed")
        if count < 0 or (count and not 0 <= self.offset <= len(cells) - count):
            raise MemoryFault(f"{count} cells at {self.offset} lie outside a block of {len(cells)}")
        return cells[self.offset : self.offset + count]

    def writable(self, count: int) -> np.ndarray[Any, Any]:
        if self.block.is_constant and count:
            raise MemoryFault("a constant block is written to")
        return self.window(count)

    def to_parts(self) -> Pointer:
        return Pointer(_Parts(self.block), 2 * self.offset)

    def free(self) -> None:
        if self.block.freed or self.offset or not self.block.on_heap:
            raise MemoryFault("only the start of a heap block can be freed, and only once")
        self.block.freed = True


def uninitialized(count: int, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """Cells that will spoil any result that depends on them."""
    return np.full(
        count, {"f": np.nan, "c": complex(np.nan, np.nan), "O": None}.get(dtype.kind, 85), dtype
    )
