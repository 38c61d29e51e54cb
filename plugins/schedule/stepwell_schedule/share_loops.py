"""Have kernels share their outer loops, so that a row goes through all of them while in cache.

A temporary that only they use shrinks to the rows in hand.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from stepwell import Op, Region, Value
from stepwell_affine.algebra import ceildiv, minimum
from stepwell_affine.axioms import index
from stepwell_affine.ranges import form
from stepwell_buffer.axioms import allocate, for_each
from stepwell_buffer.shaped import extents_of
from stepwell_schedule.costs import guess
from stepwell_schedule.kernel import Kernel, accesses_in, loops_of
from stepwell_schedule.neighbours import Neighbours

_FEWEST_ROWS = 8
_LONG_ROW = 128  # elements; shorter rows go in blocks, so that lanes can run across them
_BLOCK = 2048  # elements


def _can_share(kernel: Kernel, depth: int) -> bool:
    """Whether the first loops are also outermost in memory, and no tile wants several rows."""
    shared, rest = set(kernel.axes[:depth]), set(kernel.axes[depth:])
    for access in kernel.accesses:
        is_inner = False
        for loops in map(kernel.varies, access.coordinates):
            if is_inner and loops & shared:
                return False
            is_inner |= bool(loops - shared)
    reads = [kernel.varies(*a.coordinates) for a in accesses_in(kernel.long_reductions)]
    return not any(loops & rest and not shared <= loops for loops in reads)


def _row(kernel: Kernel, depth: int) -> int:
    reduced = [loops_of(op).values() for op in kernel.ops if op.regions]
    longest = max((math.prod(map(guess, extents)) for extents in reduced), default=1)
    return longest * math.prod(map(guess, kernel.op.operands[depth:]))


class LoopSharer(Neighbours):
    def joins(self, group: Sequence[Op], op: Op, region: Region) -> bool:
        return any(self.clashes(earlier, op) for earlier in group) and self._depth([*group, op]) > 0

    def _depth(self, ops: Sequence[Op]) -> int:
        """How many loops the kernels can share, or 0 if that is not worth it."""
        kernels, extents = list(map(self.kernel, ops)), ops[0].operands
        clashing = {b for at, op in enumerate(ops) for x in ops[:at] for b in self.clashes(x, op)}
        for depth in range(min(len(op.operands) for op in ops), 0, -1):
            if (
                all(op.operands[:depth] == extents[:depth] for op in ops)
                and all(_can_share(kernel, depth) for kernel in kernels)
                and all(self._shared_axes(ops, buffer, depth) for buffer in clashing)
            ):
                rows = math.prod(map(guess, extents[:depth]))
                size = rows * max(_row(kernel, depth) for kernel in kernels)
                return depth if rows >= _FEWEST_ROWS and size > 2 * _BLOCK else 0
        return 0

    def _shared_axes(self, ops: Sequence[Op], memory: Value, depth: int) -> list[int] | None:
        """For each shared loop, the buffer's axis that it alone steps along in every access."""
        kernel, places = self.kernel(ops[0]), self.places(ops, memory)
        (buffer, first), axes = places[0], []
        for loop in kernel.axes[:depth]:
            for axis, coordinate in enumerate(first):
                is_common = all(b is buffer and at[axis] == coordinate for b, at in places)
                if is_common and kernel.is_outer(*(coordinate - form(loop)).atoms):
                    axes.append(axis)
                    break
            else:
                return None
        return axes

    def replace(self, group: Sequence[Op], region: Region) -> None:
        depth = self._depth(group)
        row = max(_row(self.kernel(op), depth) for op in group)
        block = 1 if row >= _LONG_ROW else 1 << (_BLOCK // row).bit_length() - 1
        *outer, rows = self.all(group[0].operands[:depth])
        shrunk = {
            buffer: axes
            for buffer in self.temporaries(group, region)
            if (axes := self._shared_axes(group, buffer, depth))
        }

        def body(*numbers: Value) -> None:
            *point, first = *numbers[:-1], numbers[-1] * block
            count = minimum(block, rows - first) if block > 1 else index(1)
            for buffer, axes in shrunk.items():
                self._shrink(group, buffer, axes, [*point, first], block)
            for op in group:
                run = partial(self._run_rows, op, point, first)
                for_each([count, *self.all(op.operands[depth:])], run)
            self.moved.clear()

        for_each([*outer, ceildiv(rows, block)], body)

    def _run_rows(self, op: Op, point: list[Value], first: Value, row: Value, *rest: Value) -> None:
        self.inline(op.regions[0], *point, first + row, *rest)

    def _shrink(
        self, group: Sequence[Op], buffer: Value, axes: list[int], start: list[Value], block: int
    ) -> None:
        extents, (_, place) = extents_of(self[buffer]), self.places(group, buffer)[0]
        loops = self.kernel(group[0]).axes
        origin = [index(0)] * len(extents)
        for axis, loop, first in zip(axes, loops, start, strict=False):
            offset = place[axis] - form(loop)
            origin[axis] = first + offset.substitute({a: form(self[a]) for a in offset.atoms})
            extents[axis] = index(block if axis == axes[-1] else 1)
        local = allocate(buffer.type.element, extents)
        self.moved[buffer] = lambda at: (local, [a - b for a, b in zip(at, origin, strict=True)])
