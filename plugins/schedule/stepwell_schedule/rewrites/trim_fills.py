"""Fill only the frame of a new buffer whose window the next kernel to use it overwrites.

new = u.copy(); new[window] = f(u)  =>  new[frame] = u[frame]; new[window] = f(u)
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from stepwell import Function, Op, Region, Value, active
from stepwell_affine.ranges import form
from stepwell_buffer.axioms import alloc, dim, map_, memory_of
from stepwell_schedule import costs
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.rewrites.sparing import OutsideTasks, regions_outside_kernels
from stepwell_schedule.rewrites.windows import covers, over_frame, window_of

_FEWEST_ELEMENTS = 1024
_SHORTEST_ROW = 16  # the ends of each row are filled one by one


def _overwritten(region: Region) -> Iterator[tuple[Op, Op, Sequence[int]]]:
    """Each fill, with the kernel that follows it and the corner of that one's window."""
    users: dict[Value, list[Op]] = {op.result: [] for op in region.ops if op.axiom is alloc}
    for op in region.ops if users else ():
        for buffer in users.keys() & op.uses if op.axiom is not dim else ():
            users[buffer].append(op)
    for buffer, (fill, writer) in ((b, ops[:2]) for b, ops in users.items() if ops[1:]):
        if fill.axiom is writer.axiom is map_ and _repays(buffer, writer):
            is_filled = window_of(fill) == (buffer, [0] * len(fill.operands))
            target, corner = window_of(writer) or (None, [])
            reads = {*Kernel(fill).read, *Kernel(writer).read}
            is_replaced = target is buffer and buffer not in map(memory_of, reads)
            is_known = all(_is_known_at(fill, extent, region) for extent in writer.operands)
            if is_filled and is_replaced and is_known and covers(fill, buffer):
                yield fill, writer, corner


def _repays(buffer: Value, writer: Op) -> bool:
    count, window = (
        math.prod(costs.sizes(buffer)),
        [costs.typical(form(n)) for n in writer.operands],
    )
    is_large = _FEWEST_ELEMENTS <= count <= 2 * math.prod(window)
    return is_large and window[-1] >= _SHORTEST_ROW and not buffer.op.decisions  # type: ignore[union-attr]


def _is_known_at(op: Op, value: Value, region: Region) -> bool:
    return value.op not in region.ops[region.ops.index(op) :]


class FillTrimmer(OutsideTasks):
    def __init__(self) -> None:
        super().__init__(())
        self.fills: dict[Op, tuple[Op, Sequence[int]]] = {}

    def apply(self, function: Function) -> Function:
        for region in regions_outside_kernels(function.body):
            self.fills |= {fill: (writer, corner) for fill, writer, corner in _overwritten(region)}
        return self.function(function, reuse=False) if self.fills else function

    def visit(self, op: Op) -> None:
        if op not in self.fills:
            super().visit(op)
            return
        (writer, corner), active().location = self.fills[op], op.location
        shape, window = self.all(op.operands), self.all(writer.operands)
        over_frame(shape, corner, window, lambda at: self.inline(op.regions[0], *at))
