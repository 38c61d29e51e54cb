"""Take several trips at once where each updates a whole grid from a few of its rows and columns.

That is the form of an elimination or a closure. What a trip reads of the grid is computed from the
grid as it was before them all, so each element is loaded and stored once for all of them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from stepwell import Effect, Op, Replacement, Rewriter, Rule, Value, active, rule
from stepwell_affine.algebra import maximum
from stepwell_affine.loops import for_, for_range
from stepwell_buffer.axioms import for_each, map_, memory_of, read, write
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access, accesses_in
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.rewrites.jamming import jammed
from stepwell_schedule.rewrites.trips import is_transparent
from stepwell_schedule.rewrites.windows import is_extent

_TRIPS = 4
_FEWEST_TRIPS = 32
_FEWEST_ELEMENTS = 1024
_HEAVIEST_UPDATE = 12  # instructions; a heavier one does not wait for memory
_LIGHTER = 16  # times, is all else in a trip than the update


def _nest(kernel: Op) -> list[Op] | None:
    """A kernel, perhaps another that ends it, and then the write that ends the last."""
    nest = [kernel]
    while nest[-1].axiom is map_ and not nest[-1].attrs and nest[-1].regions[0].ops:
        *before, last = nest[-1].regions[0].ops
        if any(op.regions or op.effects & ~Effect.READ for op in before):
            return None
        nest.append(last)
    return nest if len(nest) in (2, 3) and nest[-1].axiom is write else None


def _updated_grid(op: Op) -> Value | None:
    (region,) = op.regions
    if not region.ops or costs.trips(op) < _FEWEST_TRIPS or not (nest := _nest(region.ops[-1])):
        return None
    loop, (*kernels, last) = Kernel(op), nest
    _, grid, point = Access.of(last)
    extents = [extent for kernel in kernels for extent in kernel.operands]
    is_whole = point == tuple(axis for kernel in kernels for axis in kernel.regions[0].params)
    if not (is_whole and all(is_extent(grid, *pair) for pair in enumerate(extents))):
        return None
    if any(a.coordinates != point for a in accesses_in(kernels[-1:]) if a.buffer is grid):
        return None
    shared = [a for a in loop.accesses if a.writes and loop.is_outer(memory_of(a.buffer))]
    if [access.op for access in shared] != [last] or not is_transparent(loop):
        return None
    others, update = (costs.typical(costs.work(loop, x)) for x in (region.ops[:-1], nest[:1]))
    is_light = costs.weight(nest[:1]) <= _HEAVIEST_UPDATE and others * _LIGHTER <= update
    is_large = math.prod(costs.sizes(grid)) >= _FEWEST_ELEMENTS
    return grid if is_light and is_large and len(point) > 1 and grid in loop.read else None


class _Jam:
    def __init__(self, loop: Op, grid: Value) -> None:
        (self.region,), self.grid = loop.regions, grid
        self.trips: list[Rewriter] = []

    def emit(self, first: Value) -> None:
        *before, kernel = self.region.ops
        for number in range(_TRIPS):
            self.trips.append(new := Rewriter([self._reading(number)]))
            new.bind(self.region.params, [first + number])
            for op in before:
                new.visit(op)
        self._together(kernel, [])

    def _reading(self, trips: int) -> Rule:
        def after_them(new: Rewriter, op: Op) -> Replacement:
            buffer, *at = new.all(op.operands)
            return self._element(trips, at) if buffer is self.grid else None

        return Rule((read,), after_them)

    def _element(self, trips: int, at: Sequence[Value]) -> Sequence[Value]:
        """As it is after so many trips."""

        def compute() -> Value:
            if not trips:
                return self.grid[at]
            op, rest = self.region.ops[-1], iter(at)
            new = Rewriter([self._reading(trips - 1)], self.trips[trips - 1].values)
            while op.axiom is map_:
                op = _enter(new, op, [next(rest) for _ in op.operands])
            return new.all(op.operands[1:2])[0]

        return active().remember((self, trips, *at), compute)

    def _together(self, kernel: Op, outer: Sequence[Value]) -> None:
        def body(*at: Value) -> None:
            point = [*outer, *at]
            for done, new in enumerate(self.trips, 1):
                if (last := _enter(new, kernel, at)).axiom is write:
                    active().remember((self, done, *point), partial(new.all, last.operands[1:2]))
            if last.axiom is write:
                (self.grid[point],) = self._element(_TRIPS, point)
            else:
                self._together(last, point)

        for_each(self.trips[0].all(kernel.operands), body)


def _enter(new: Rewriter, kernel: Op, point: Sequence[Value]) -> Op:
    """Copy all of a point's ops but the last, which it gives."""
    *before, last = kernel.regions[0].ops
    new.bind(kernel.regions[0].params, point)
    for op in before:
        new.visit(op)
    return last


def _in_groups(loop: Op, grid: Value) -> Replacement:
    start, stop = loop.operands
    rest = start + maximum(stop - start, 0) // _TRIPS * _TRIPS
    for_range(start, rest, _Jam(loop, grid).emit, step=_TRIPS)
    return for_range(rest, stop, lambda k: Rewriter().inline(loop.regions[0], k))


@rule(for_)
def jam_trips(new: Rewriter, op: Op) -> Replacement:
    return jammed(new, op, _updated_grid, _in_groups)
