"""Hoist allocations out of loops, by keeping each one's block for the next trip.

The loop carries a spare for each site, an `alloc` in it. The `alloc` takes the spare if that has
its extents, and a buffer that dies becomes the spare. So a temporary is allocated once, a buffer
that each trip replaces takes turns with one other, and nothing is allocated earlier than it was.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from stepwell import Op, Region, Value
from stepwell.structure import boolean, branch
from stepwell_buffer.axioms import absent, alloc, free, memory_of, view
from stepwell_buffer.families import Families
from stepwell_buffer.liveness import last_uses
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


def assign_sites(region: Region, allocations: Container[Op], families: Families) -> dict[Op, Op]:
    """For each of these allocations in the region, the one whose spare it uses.

    Temporaries of one size that follow each other share a spare, so that they hold one block.
    """
    sites: dict[Op, Op] = {}
    busy_until: dict[tuple[Any, ...], dict[Op, int]] = defaultdict(dict)
    last = last_uses(region, memory_of)
    for at, op in enumerate(region.ops):
        if op in allocations:
            twins = busy_until[op.result.type, op.operands] if families.stays(op.result) else {}
            sites[op] = next((site for site, end in twins.items() if end < at), op)
            twins[sites[op]] = last.get(op.result, at)
    return sites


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
