"""Hoist allocations out of loops, by keeping each one's block for the next trip.

The loop carries a spare for each `alloc` in it. The `alloc` takes the spare if there is one of its
extents, and a buffer that dies becomes the spare. So a temporary is allocated once, a buffer that
each trip replaces takes turns with one other, and nothing is allocated earlier than it was.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from stepwell import Op, Value
from stepwell.structure import boolean, branch
from stepwell_buffer.axioms import absent, alloc, free, view
from stepwell_buffer.shaped import extents_of


class Spare(NamedTuple):
    """While it is not held, the buffer still tells the extents that its `alloc` last wanted."""

    buffer: Value
    is_held: Value

    def has_extents(self, extents: Sequence[Value]) -> Value:
        same = boolean(True)
        for ours, theirs in zip(extents_of(self.buffer), extents, strict=True):
            same &= ours.eq(theirs)
        return same


def free_if(condition: Value, buffer: Value) -> None:
    branch(condition, partial(free.emit, buffer))


class Spares(dict[Op, Spare]):
    """The spares in hand, by the old `alloc` that each serves."""

    @staticmethod
    def none_for(sites: Iterable[Op]) -> Spares:
        return Spares({op: Spare(absent(type=op.result.type), boolean(False)) for op in sites})

    @staticmethod
    def unpacked(sites: Sequence[Op], values: Sequence[Value]) -> Spares:
        return Spares(zip(sites, map(Spare, values[::2], values[1::2]), strict=True))

    def packed(self, sites: Sequence[Op]) -> list[Value]:
        return [value for site in sites for value in self[site]]

    def take(self, site: Op, extents: Sequence[Value]) -> Value:
        spare, type = self[site], site.result.type

        def replacement() -> Value:
            free_if(spare.is_held, spare.buffer)
            return alloc(*extents, type=type)

        fits = spare.is_held & spare.has_extents(extents)
        (taken,) = branch(fits, lambda: spare.buffer, replacement)
        taken = view(taken, *extents, type=type)  # keeps the extents known to index folding
        self[site] = Spare(taken, boolean(False))
        return taken

    def keep_or_free(self, buffer: Value, is_owned: Value, sites: Iterable[Op]) -> None:
        """Make the buffer the spare of the first of these sites that wants it, or else free it."""
        for site in sites:
            spare = self[site]
            is_kept = is_owned & ~spare.is_held & spare.has_extents(extents_of(buffer))
            self[site] = Spare(_either(is_kept, buffer, spare.buffer), spare.is_held | is_kept)
            is_owned &= ~is_kept
        free_if(is_owned, buffer)

    def free(self, sites: Iterable[Op]) -> None:
        for spare in map(self.pop, sites):
            free_if(spare.is_held, spare.buffer)


def _either(condition: Value, first: Value, second: Value) -> Value:
    return branch(condition, lambda: first, lambda: second)[0]
