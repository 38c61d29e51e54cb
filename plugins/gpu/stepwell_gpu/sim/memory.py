"""Simulated memory, which knows what has been written, and by which thread."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from stepwell_gpu.device import DeviceError

type Array = np.ndarray[Any, Any]

_POISON = 0x7B  # what the host gets for a byte that nothing has written
_NO_THREAD = 2**62


class KernelFault(DeviceError):
    """A race, a use of uninitialized memory, or an access that is out of bounds or misaligned."""


class Block:
    """`known` says of each byte whether it has been written."""

    def __init__(self, size: int, space: str, contents: bytes | None = None) -> None:
        self.size, self.space = size, space
        padded = -(-size // 8) * 8  # so that it can be viewed as elements of any size
        self.data, self.known = np.zeros(padded, np.uint8), np.zeros(padded, np.uint8)
        if contents is not None:
            self.write(0, np.frombuffer(contents, np.uint8))

    def write(self, offset: int, source: Array, known: Any = 1) -> None:
        self.data[offset : offset + len(source)] = source
        self.known[offset : offset + len(source)] = known

    def read(self, offset: int, size: int) -> Array:
        span = slice(offset, offset + size)
        return np.where(self.known[span], self.data[span], np.uint8(_POISON))

    def are_known(self, cells: Array, size: int) -> Array:
        found: Array = self.known.view(f"u{size}")[cells] == _all_known(size)
        return found

    def set_known(self, cells: Array, size: int, known: Any) -> None:
        marks = self.known.view(f"u{size}")
        marks[cells] = np.multiply(known, _all_known(size), dtype=marks.dtype)


def _all_known(size: int) -> Any:
    return np.dtype(f"u{size}").type(int.from_bytes(b"\1" * size))


class Pointer(NamedTuple):
    """For each thread, an `offset` in bytes into its own `size` bytes from `base` on."""

    block: Block
    offset: Array
    size: int
    base: Array | None = None


class Visitors(NamedTuple):
    """The threads behind an access: each one's number in the grid, and its barriers so far."""

    threads: Array
    epochs: Array
    items: int


class _Visits:
    """For each cell, the lowest and the highest thread whose access no barrier has yet ordered."""

    def __init__(self, cells: int) -> None:
        # Zero stands for no thread, so the pages of cells that are never touched cost nothing.
        self.highest, self.below_none, self.epochs = (np.zeros(cells, np.int64) for _ in range(3))

    def _look_up(self, cells: Array, who: Visitors) -> tuple[Array, Array, Array]:
        low, high = _NO_THREAD - self.below_none[cells], self.highest[cells] - 1
        group = who.threads // who.items
        is_ours = (low // who.items == group) & (high // who.items == group)
        return low, high, is_ours & (self.epochs[cells] < who.epochs)

    def record(self, cells: Array, who: Visitors) -> None:
        ordered = cells[self._look_up(cells, who)[2]]
        self.highest[ordered] = self.below_none[ordered] = 0
        np.maximum.at(self.highest, cells, who.threads + 1)
        np.maximum.at(self.below_none, cells, _NO_THREAD - who.threads)
        self.epochs[cells] = who.epochs

    def rivals(self, cells: Array, who: Visitors) -> Array:
        """For each access, a thread that it races with, or -1."""
        low, high, is_ordered = self._look_up(cells, who)
        other = np.where(high == who.threads, low, high)
        return np.where(is_ordered | (other == who.threads), -1, other)


class Races:
    """The accesses of one launch to one block, as cells of one size."""

    def __init__(self, cells: int) -> None:
        self.cells, self.visits = cells, dict[str, _Visits]()

    def note(self, kind: str, cells: Array, who: Visitors) -> tuple[int, int, str] | None:
        """Record that threads "read", "write" or "update" atomically.

        Gives a position among the accesses, and the rival and its kind of access, if one races.
        """
        if kind not in self.visits:
            self.visits[kind] = _Visits(self.cells)
        self.visits[kind].record(cells, who)
        for theirs, visits in self.visits.items():
            if theirs != kind or kind == "write":
                rivals = visits.rivals(cells, who)
                if rivals[at := int((rivals >= 0).argmax())] >= 0:
                    return at, int(rivals[at]), theirs
        return None
