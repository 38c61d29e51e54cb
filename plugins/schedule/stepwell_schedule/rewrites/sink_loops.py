"""Move a loop into the kernel that it repeats, along the axes whose points never meet.

Threads then start once, and what the trips update stays in registers or in the first cache.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell import Effect, Op, Replacement, Rewriter, Value, active, rule
from stepwell_affine.algebra import ceildiv, maximum, minimum
from stepwell_affine.axioms import INDEX
from stepwell_affine.loops import for_, for_range, reduce
from stepwell_arith.types import size_of
from stepwell_buffer.axioms import for_each, map_, memory_of
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access, common_coordinates, pace
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.rewrites.join_kernels import inline_at, only_kernel
from stepwell_schedule.rewrites.trips import is_transparent

_HEAVIEST_PRELUDE = 16  # instructions of a trip that each vector of points would repeat
_MOST_STREAMS = 32
_CACHED = 1 << 19  # bytes
_LONGEST_REDUCTION = 256  # a longer one has patterns of its own
_BLOCK = 2048  # elements
_NARROWEST_STRIP = 256


def _is_own(loop: Kernel, axis: Value) -> bool:
    """Whether each step along the axis has a slice of its own in every buffer that is written."""
    for memory in loop.written:
        places = [a.coordinates for a in loop.accesses if memory_of(a.buffer) is memory]
        if not any(pace(at, axis, loop.depends) == 1 for at in common_coordinates(places)):
            return False
    return True


def _bytes(access: Access) -> int:
    return math.prod(costs.sizes(access.buffer)) * size_of(access.buffer.type.element)


def _follows_a_row(loop: Kernel, access: Access, counters: set[Value]) -> bool:
    """Whether the trips move it along the last axis, and the points only from row to row."""
    *rows, last = access.coordinates
    return bool(rows) and loop.varies(last) <= counters and not loop.varies(*rows) & counters


def fits_registers(loop: Kernel, kernel: Op) -> bool:
    """Whether one vector of points can go through all trips without walking down long columns."""
    counters = {op.regions[0].params[0] for op in loop.op.walk() if op.axiom is for_}
    trips = math.prod(costs.trips(op) for op in loop.op.walk() if op.axiom is for_)
    axes = set(kernel.regions[0].params)
    for access in loop.accesses:
        loops = loop.varies(*access.coordinates)
        is_cached = None not in access.buffer.type.shape and _bytes(access) <= _CACHED
        streams = loops & axes and not is_cached and trips > _MOST_STREAMS
        is_varied = bool(loops & counters) and not _follows_a_row(loop, access, counters)
        if is_varied and (access.writes or streams):
            return False
    reductions = [op for op in kernel.walk() if op.axiom is reduce]
    is_short = all(costs.trips(op) < _LONGEST_REDUCTION for op in reductions)
    return is_short and costs.weight(loop.op.regions[0].ops[:-1]) <= _HEAVIEST_PRELUDE


class LoopSinker(Rewriter):
    def __init__(self, threads: int) -> None:
        super().__init__([sink_loop])
        self.threads, self.has_sunk = threads, False


@rule(for_)
def sink_loop(new: LoopSinker, op: Op) -> Replacement:
    if op.results or op.operands[0].type is not INDEX or map_ not in op.regions[0].axioms:
        return None
    builder = active()
    op = new.draft(op)  # with the loops inside it already sunk
    kernel = only_kernel(op)
    if kernel is None or op.effects & Effect.FAIL or not Kernel(kernel).is_leaf:
        return builder.place(op)
    loop, extents = Kernel(op), kernel.operands
    is_plain = is_transparent(loop)
    own = [at for at, x in enumerate(kernel.regions[0].params) if is_plain and _is_own(loop, x)]
    start, stop = op.operands

    def all_trips(*point: Value) -> None:
        for_range(start, stop, lambda t: inline_at(Rewriter(), op, [t], point), **op.attrs)

    if is_plain and len(own) == len(extents) and fits_registers(loop, kernel):
        for_each(extents, all_trips)
    elif own and reduce not in kernel.regions[0].axioms and _is_wide(extents, own[0]):
        _in_strips(loop, kernel, own[0], new.threads)
    else:
        return builder.place(op)
    new.has_sunk = True
    return ()


def _is_wide(extents: Sequence[Value], axis: int) -> bool:
    sizes = list(map(costs.guess, extents))
    is_known = all(extent.constant is not None for extent in extents)
    return sizes[axis] > 1 and (not is_known or math.prod(sizes[axis:]) >= 2 * _NARROWEST_STRIP)


def _in_strips(loop: Kernel, kernel: Op, axis: int, threads: int) -> None:
    """Strips fit the first cache if trips come back to their elements, else one is a thread's."""
    op, extents = loop.op, kernel.operands
    counter, axes = op.regions[0].params[0], set(kernel.regions[0].params)
    row = math.prod(map(costs.guess, extents[axis + 1 :]))
    places = [loop.varies(*access.coordinates) for access in loop.accesses]
    comes_back = any(loops >= axes and counter not in loops for loops in places)
    cached = _BLOCK // row // math.prod(map(costs.guess, extents[:axis]))
    wanted = cached if comes_back else ceildiv(extents[axis], threads)
    size = maximum(wanted, -(-_NARROWEST_STRIP // row))

    def strip(number: Value) -> None:
        first = number * size
        grid = [*extents[:axis], minimum(size, extents[axis] - first), *extents[axis + 1 :]]

        def point(t: Value, at: Sequence[Value]) -> None:
            inline_at(Rewriter(), op, [t], [*at[:axis], first + at[axis], *at[axis + 1 :]])

        def trip(t: Value) -> None:
            for_each(grid, lambda *at: point(t, at))

        for_range(op.operands[0], op.operands[1], trip, **op.attrs)

    for_each([ceildiv(extents[axis], size)], strip, expansion="map")
