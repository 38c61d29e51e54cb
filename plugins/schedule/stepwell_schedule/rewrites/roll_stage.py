"""Update a window in place through a few staged rows, where it was staged whole.

A row can go back once no later row reads what it replaces. Each chunk of rows holds back its first
and last few, which its neighbours read, until all chunks are done.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell import Op, Region, Value
from stepwell.structure import branch
from stepwell_affine.algebra import choose, maximum, minimum
from stepwell_affine.loops import for_range
from stepwell_affine.ranges import form
from stepwell_buffer.axioms import allocate, for_each, memory_of
from stepwell_schedule.accesses import pace
from stepwell_schedule.costs import guess
from stepwell_schedule.rewrites.neighbours import Neighbours

_FARTHEST_ROW = 8
_SMALLEST_WINDOW = 4096  # elements
_SHORTEST_ROW = 32
_ROWS_PER_HELD_ROW = 16
_CHUNKS_PER_THREAD = 4


class StageRoller(Neighbours):
    def __init__(self, threads: int) -> None:
        super().__init__()
        self.threads = threads

    def joins(self, group: Sequence[Op], op: Op, region: Region) -> bool:
        sizes = [guess(extent) for extent in op.operands]
        is_large = math.prod(sizes) >= _SMALLEST_WINDOW and math.prod(sizes[1:]) >= _SHORTEST_ROW
        is_pair = len(group) == 1 and op.operands == group[0].operands
        return is_pair and is_large and self._reach([group[0], op], region) is not None

    def _reach(self, pair: Sequence[Op], region: Region) -> int | None:
        """How many rows away the first kernel reads what the second writes, if they are a stage."""
        compute, put_back = map(self.kernel, pair)
        if len(compute.written) != 1 or len(put_back.written) != 1:
            return None
        (stage,), (target,) = compute.written, put_back.written
        own_point = tuple(map(form, compute.axes))
        if stage not in self.temporaries(pair, region) or any(
            at != own_point for _, at in self.places(pair, stage)
        ):
            return None
        if sum(memory_of(access.buffer) is target for access in put_back.accesses) != 1:
            return None
        *reads, (buffer, written) = self.places(pair, target)
        for axis, coordinate in enumerate(written):
            if pace(coordinate, compute.axes[0], compute.depends) == 1:
                gaps = [
                    (at[axis] - coordinate).constant if b is buffer else None for b, at in reads
                ]
                reach = max((_FARTHEST_ROW + 1 if g is None else abs(g) for g in gaps), default=0)
                return reach if reach <= _FARTHEST_ROW else None
        return None

    def replace(self, group: Sequence[Op], region: Region) -> None:
        (compute, put_back), reach = group, self._reach(group, region)
        assert reach is not None
        (stage,), (rows, *inner) = self.kernel(compute).written, self.all(compute.operands)
        wanted = rows // (_ROWS_PER_HELD_ROW * max(reach, 1))
        chunks = maximum(minimum(wanted, _CHUNKS_PER_THREAD * self.threads), 1)
        held = allocate(stage.type.element, [chunks, 2 * reach + 1, *inner])

        def bounds(chunk: Value) -> tuple[Value, Value]:
            return rows * chunk // chunks, rows * (chunk + 1) // chunks

        def run(op: Op, chunk: Value, row: Value) -> None:
            """The first rows of a chunk have places of their own, and the others take turns."""
            nth = row - bounds(chunk)[0]
            place = choose(nth < reach, nth, nth % (reach + 1) + reach)
            self.moved[stage] = lambda at: (held, [chunk, place, *at[1:]])
            for_each(inner, lambda *rest: self.inline(op.regions[0], row, *rest))
            self.moved.clear()

        def sweep(chunk: Value) -> None:
            def step(row: Value) -> None:
                run(compute, chunk, row)
                branch(row - start >= 2 * reach, lambda: run(put_back, chunk, row - reach))

            start, stop = bounds(chunk)
            for_range(start, stop, step)

        def release(chunk: Value, nth: Value) -> None:
            start, stop = bounds(chunk)
            row = choose(nth < reach, start + nth, stop - 2 * reach + nth)
            is_held = (row < stop) & ((nth < reach) | (row >= start + reach))
            branch(is_held, lambda: run(put_back, chunk, row))

        for_each([chunks], sweep)
        for_each([chunks, 2 * reach], release)
