"""Make one kernel of several that pass rows along, so that each row comes from memory once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from stepwell import Op, Region, Value
from stepwell_affine.loops import reduce_extents
from stepwell_affine.ranges import form
from stepwell_buffer.axioms import for_each
from stepwell_gpu import grids
from stepwell_schedule.accesses import accesses_in, common_coordinates
from stepwell_schedule.kernel import loops_of
from stepwell_schedule.rewrites.neighbours import Neighbours

_FEWEST_ROWS = 256  # fewer would leave the device idle, where chunks of long rows would not
_LONGEST_WHATEVER_THE_ROWS = 1 << 14


class RowSharer(Neighbours):
    """map i: m[i] = max(x[i]); map i, j: y[i, j] = x[i, j] - m[i]  =>  map i: ...; map j: ..."""

    def _reductions(self, op: Op) -> list[Op]:
        return grids.long_reductions(op.regions[0].ops)

    def _rank(self, ops: Sequence[Op]) -> int:
        """How many leading axes number the rows: all those of each kernel that reduces."""
        ranks = {len(op.operands) for op in ops if self._reductions(op)}
        return ranks.pop() if len(ranks) == 1 else 0

    def joins(self, group: Sequence[Op], op: Op, region: Region) -> bool:
        ops = [*group, op]
        rank, first = self._rank(ops), self.kernel(group[0])
        rows = group[0].operands[:rank]
        if not rank or len(rows) < rank or not all(self._fits(each, rows) for each in ops):
            return False
        clashing = {buffer for earlier in group for buffer in self.clashes(earlier, op)}
        own = [form(axis) for axis, n in zip(first.axes, rows, strict=False) if n.constant != 1]
        for buffer in clashing:
            agreed = common_coordinates(at for _, at in self.places(ops, buffer))
            if not all(axis in agreed for axis in own):
                return False
        return bool(clashing)

    def _fits(self, op: Op, rows: Sequence[Value]) -> bool:
        reductions = self._reductions(op)
        lengths = [op.operands[len(rows) :], *map(reduce_extents, reductions)]
        is_short = all(
            math.prod(map(grids.guess, n)) <= _LONGEST_WHATEVER_THE_ROWS for n in lengths
        )
        has_many = math.prod(n.constant or 1 for n in rows) >= _FEWEST_ROWS
        return (
            op.operands[: len(rows)] == tuple(rows)
            and (is_short or has_many)
            and all(self._runs_along_rows(op, reduction) for reduction in reductions)
        )

    def _runs_along_rows(self, op: Op, reduction: Op) -> bool:
        """Each read that moves with the steps takes the same for all rows, or a row of its own."""
        kernel, step = self.kernel(op), list(loops_of(reduction))[-1]
        axes = {axis for axis in kernel.axes if kernel.extents[axis].constant != 1}
        for access in accesses_in([reduction]):
            loops = kernel.varies(*access.coordinates)
            if step not in loops or not loops & axes:
                continue
            if not (loops >= axes and form(access.coordinates[-1]).split(step)[0] == 1):
                return False
        return True

    def replace(self, group: Sequence[Op], region: Region) -> None:
        rank = self._rank(group)

        def body(*row: Value) -> None:
            for op in group:
                new = self.nested(op)
                if rest := self.all(op.operands[rank:]):
                    for_each(rest, partial(new.inline, op.regions[0], *row))
                else:
                    new.inline(op.regions[0], *row)

        for_each(self.all(group[0].operands[:rank]), body)
