"""Make one loop of several that go over the same data in order, as to count and to total by key."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Effect, Op, Region, Value
from stepwell_affine.axioms import from_int
from stepwell_affine.loops import for_, for_range
from stepwell_schedule.neighbours import Neighbours
from stepwell_schedule.trips import is_transparent


class LoopMerger(Neighbours):
    def is_candidate(self, op: Op) -> bool:
        """Scatters, which no kernel could take."""
        is_plain = op.axiom is for_ and not (op.results or op.attrs or op.effects & Effect.FAIL)
        if not is_plain or from_int not in op.regions[0].axioms:
            return False
        return self.kernel(op).is_leaf and is_transparent(self.kernel(op))

    def joins(self, group: Sequence[Op], op: Op, region: Region) -> bool:
        shares_reads = not self.kernel(op).read.isdisjoint(self.kernel(group[0]).read)
        is_free = not any(self.clashes(earlier, op) for earlier in group)
        return op.operands == group[0].operands and shares_reads and is_free

    def replace(self, group: Sequence[Op], region: Region) -> None:
        def trip(i: Value) -> None:
            for op in group:
                self.inline(op.regions[0], i)

        start, stop = self.all(group[0].operands)
        for_range(start, stop, trip)
