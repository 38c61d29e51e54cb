"""Make one kernel of several over the same grid, where each point needs only its own elements."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from stepwell import Op, Region, Replacement, Rewriter, Rule, Value
from stepwell_buffer.axioms import for_each, memory_of, read, write
from stepwell_schedule.accesses import Access
from stepwell_schedule.rewrites.neighbours import Neighbours

_MOST_BUFFERS = 16  # streams through memory


class KernelMerger(Neighbours):
    def __init__(self) -> None:
        super().__init__()
        self.is_plain = functools.cache(self._is_plain)

    def joins(self, group: Sequence[Op], op: Op, region: Region) -> bool:
        ops = [*group, op]
        if op.operands != group[0].operands or not (self.is_plain(op) and self.is_plain(group[0])):
            return False
        clashing = {buffer for earlier in group for buffer in self.clashes(earlier, op)}
        buffers = {access.buffer for each in ops for access in self.kernel(each).accesses}
        if not clashing and len(buffers) > _MOST_BUFFERS:
            return False
        return all(len(set(self.near_places(ops, buffer))) == 1 for buffer in clashing)

    def _is_plain(self, op: Op) -> bool:
        kernel = self.kernel(op)
        always_writes = all(a.op in kernel.ops for a in kernel.accesses if a.writes)
        if kernel.long_reductions or not always_writes:
            return False
        return all(
            self._may_wait_for(access, later)
            for at, access in enumerate(kernel.accesses)
            if access.writes
            for later in kernel.accesses[at + 1 :]
        )

    def _may_wait_for(self, written: Access, later: Access) -> bool:
        """Whether a write can be put off until after an access of the same point."""
        if later.buffer is written.buffer:
            return written.is_same_or_apart(later)
        return not self.may_alias.issuperset(memory_of(a.buffer) for a in (written, later))

    def replace(self, group: Sequence[Op], region: Region) -> None:
        """Writes wait until the end of the body, and later reads take their values."""
        unread = set(self.all(self.temporaries(group, region)))
        pending: dict[tuple[Value, ...], Value] = {}

        def defer(new: Rewriter, op: Op) -> Replacement:
            access = Access.of(op)
            place = new.all([access.buffer, *access.coordinates])
            if access.writes:
                pending[place] = new[op.operands[1]]
                return ()
            if place not in pending:
                unread.discard(place[0])
            return pending.get(place)

        def body(*point: Value) -> None:
            for op in group:
                self.run(op, point, Rule((read, write), defer))
            for (buffer, *at), value in pending.items():
                if buffer not in unread:
                    buffer[at] = value

        for_each(self.all(self.points(group[0])), body)

    def points(self, op: Op) -> Sequence[Value]:
        return op.operands

    def run(self, op: Op, point: Sequence[Value], access: Rule) -> None:
        self.nested(op, [access]).inline(op.regions[0], *point)
