"""Threads of one group that share the steps of a fold, and how they merge what they found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from stepwell import Value
from stepwell.builder import Yields
from stepwell_affine.algebra import ceildiv
from stepwell_affine.axioms import Index, index, to_int
from stepwell_affine.loops import for_range
from stepwell_gpu import threads
from stepwell_gpu.axioms import WARP
from stepwell_gpu.grids import ITEMS, in_shared

type Merge = Callable[..., Sequence[Value]]


class Team(NamedTuple):
    """`size` threads whose numbers lie `spacing` apart, of which `item` is one."""

    item: Value
    size: int = ITEMS
    spacing: int = 1

    @property
    def member(self) -> Value:
        return self.item // self.spacing % self.size

    @property
    def number(self) -> Value:
        """Which of the group's teams this is."""
        return self.item // (self.size * self.spacing) * self.spacing + self.item % self.spacing

    def merged(self, values: Sequence[Value], merge: Merge) -> Sequence[Value]:
        """The values of all members, merged as a tree. Each member gets the result."""
        distance, reach = self.spacing, self.size * self.spacing
        while distance < min(reach, WARP):
            values = merge(*values, *(shuffled(value, "xor", distance) for value in values))
            distance *= 2
        if distance == reach:
            return values
        posted = [in_shared(value.type, ITEMS) for value in values]
        for board, value in zip(posted, values, strict=True):
            board[self.item] = value
        threads.barrier.emit()
        first = self.item // reach * reach + self.item % distance
        found: list[Sequence[Value]] = [
            [board[first + offset] for board in posted] for offset in range(0, reach, distance)
        ]
        while len(found) > 1:
            found = [merge(*a, *b) for a, b in zip(found[::2], found[1::2], strict=True)]
        return found[0]


def shuffled(value: Value, mode: str, distance: int) -> Value:
    return threads.shuffle(value, to_int(index(distance)), mode=mode)


def every_nth(
    first: Value, stop: Value, stride: Index, step: Callable[..., Yields], carried: Sequence[Value]
) -> Sequence[Value]:
    """A loop over first, first + stride and so on, where the stride may be known only later."""
    if (known := index(stride).constant) is not None:
        return for_range(first, stop, step, carried, known)
    trips = ceildiv(stop - first, stride)
    return for_range(0, trips, lambda trip, *now: step(first + trip * stride, *now), carried)
