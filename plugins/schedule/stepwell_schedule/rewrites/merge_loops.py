"""Make one loop of several that go over the same data in order, as to count and to total by key."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from stepwell import Effect, Op, Region, Replacement, Rewriter, Value, active, rule
from stepwell.structure import branch, if_
from stepwell_affine.axioms import from_int
from stepwell_affine.loops import for_, for_range
from stepwell_buffer.axioms import memory_of, read
from stepwell_schedule.rewrites.neighbours import Neighbours
from stepwell_schedule.rewrites.trips import is_transparent


def _inline_all(new: Rewriter, regions: Sequence[Region]) -> None:
    for region in regions:
        new.inline(region)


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
        written = {memory for op in group for memory in self.kernel(op).written}

        @rule(read)
        def read_once(new: Rewriter, op: Op) -> Replacement:
            if memory_of(op.operands[0]) in written:
                return None
            return active().remember((read, new.all(op.operands)), lambda: new.clone(op))

        def trip(i: Value) -> None:
            new = Rewriter([read_once], {v: self[v] for op in group for v in op.uses})
            guarded: dict[Value, list[Region]] = defaultdict(list)
            for (body,) in (op.regions for op in group):
                *before, last = body.ops
                new.bind(body.params, [i])
                for op in before:
                    new.visit(op)
                if last.axiom is if_ and not last.regions[1].ops:
                    guarded[new[last.operands[0]]].append(last.regions[0])
                else:
                    new.visit(last)
            for condition, arms in guarded.items():
                branch(condition, partial(_inline_all, new, arms))

        start, stop = self.all(group[0].operands)
        for_range(start, stop, trip)
