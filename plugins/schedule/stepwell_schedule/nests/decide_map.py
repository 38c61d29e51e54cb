"""Choose the order, the lanes, the unrolling and the threads of a `map` or a `reduce`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from stepwell import BOOL, Op, Value
from stepwell.structure import CARRIES
from stepwell_affine.forms import Form
from stepwell_affine.loops import for_, reduce
from stepwell_affine.ranges import at_most, form
from stepwell_arith.expand_math import ROUTINES
from stepwell_buffer.axioms import read
from stepwell_buffer.kernels import LONGEST_SHORT_REDUCTION
from stepwell_schedule import costs
from stepwell_schedule.accesses import accesses_in
from stepwell_schedule.expansion import Site, fill_in
from stepwell_schedule.kernel import Kernel, loops_of, step_of
from stepwell_schedule.nests.early_exit import hit_test
from stepwell_schedule.nests.match_map import MOST_LANES, lane_candidates
from stepwell_schedule.nests.register_tile import register_tile

_FEWEST_THREADED_ROWS = 8
_LIGHT_BODY = 12  # instructions: more accumulators hide the latency of such a step
ROWS_OF_A_STENCIL = 3
_FEWEST_SHARED_READS = 6
_HEAVIEST_INTERLEAVED = 300


def natural_order(kernel: Kernel) -> list[int]:
    """The axes by falling stride. A write counts double."""

    def strides(axis: int) -> float:
        slopes = [(a, kernel.slope(kernel.address(a), kernel.axes[axis])) for a in kernel.accesses]
        sizes = [
            (2 if a.writes else 1, max(abs(costs.typical(s)), 1)) for a, s in slopes if s and s != 0
        ]
        total = sum(weight for weight, _ in sizes)
        return sum(weight * math.log(size) for weight, size in sizes) / total if total else 0

    return sorted(range(len(kernel.axes)), key=strides, reverse=True)


def decide(kernel: Kernel, site: Site) -> None:
    op, axes = kernel.op, range(len(kernel.axes))
    is_threaded = wants_threads(kernel, site)
    if tiled := [axis for axis, size in enumerate(op.attrs.get("tiles", ())) if size]:
        fill_in(op, threads=tuple(tiled) if is_threaded else ())
    if not kernel.is_leaf and op.axiom is reduce:
        fill_in(op, lanes=1)
        return
    if not kernel.is_leaf:
        fill_in(op, order=tuple(axes), threads=tuple(axes) if is_threaded else ())
        return
    order = op.attrs.get("order") or natural_order(kernel)
    estimates = {
        axis: costs.Estimate(
            kernel,
            site.target,
            [kernel.axes[each] for each in order],
            None if axis is None else kernel.axes[axis],
        )
        for axis in lane_candidates(kernel, order)
    }
    vector = min(estimates, key=lambda axis: estimates[axis].total)
    across = estimates[vector].across
    if kernel.axes:
        unroll = [1] * len(axes)
        lane = None if vector is None else kernel.axes[vector]
        lanes = _lanes(kernel, site, lane, kernel.ops) if lane is not None else 1
        if shared := _rows_that_share_reads(kernel, order, lane, across):
            row, loop = shared
            tile = register_tile(kernel, site.target, kernel.axes[row], lane, lanes, loop)
            unroll[row], lanes = tile
        elif vector == order[-1] and order[1:] and goes_in_groups(kernel, *order[-2:]):
            unroll[order[-2]] = ROWS_OF_A_STENCIL
            lanes = max(lanes // ROWS_OF_A_STENCIL, kernel.native_lanes(site.target))
        sizes = [costs.guess(kernel.extents[axis]) for axis in kernel.axes]
        threaded = max(order, key=lambda axis: min(sizes[axis], _FEWEST_THREADED_ROWS))
        fill_in(op, order=tuple(order), vector=vector)
        if vector is not None:
            fill_in(op, lanes=lanes)
        fill_in(op, unroll=tuple(unroll), threads=(threaded,) if is_threaded else ())
    copies = max(op.attrs.get("unroll", ()), default=1)
    for inner in (each for outer in kernel.ops for each in outer.walk() if each.axiom is reduce):
        last = [None, *loops_of(inner)][-1]
        is_wide = inner in across and last is not None
        fill_in(inner, lanes=_lanes(kernel, site, last, [inner], copies) if is_wide else 1)


def wants_threads(kernel: Kernel, site: Site) -> bool:
    is_small = at_most(costs.work(kernel), 2 * site.grain - 1)
    return site.target.threads > 1 and not site.is_nested and not is_small


def _accumulating(ops: Sequence[Op]) -> list[Op]:
    """The innermost loops among these ops that carry values."""
    found = []
    for op in ops:
        inner = [each for region in op.regions for each in _accumulating(region.ops)]
        found += inner or [op] * (op.axiom in (reduce, for_) and bool(op.results))
    return found


def _rows_that_share_reads(
    kernel: Kernel, order: Sequence[int], lane: Value | None, across: set[Op]
) -> tuple[int, Op | None] | None:
    """An axis whose points would each read the same vectors again, and the loop that does."""
    for axis in [axis for axis in order if kernel.axes[axis] is not lane][-1:]:
        row = kernel.axes[axis]
        for op in _accumulating(kernel.ops) if row not in kernel.rigid else ():
            wide = lane if lane is not None else op.regions[0].params[0] if op in across else None
            reads = [kernel.varies(*access.coordinates) for access in accesses_in([op])]
            is_shared = any(wide in loops and row not in loops for loops in reads)
            is_light = costs.weight(step_of(op).ops) <= _LIGHT_BODY
            is_long = op.axiom is for_ or costs.trips(op) > LONGEST_SHORT_REDUCTION
            if is_shared and is_light and is_long and row in kernel.varies(*op.results):
                return axis, op
        reads = [kernel.varies(*op.operands) for op in kernel.ops if op.axiom is read]
        count = sum(lane in loops and row not in loops for loops in reads)
        is_product = count >= _FEWEST_SHARED_READS and costs.weight(kernel.ops) <= 4 * count
        if is_product and row not in kernel.rigid and kernel.axes[order[-1]] is lane:
            return axis, None  # as in a product whose short sum has been unrolled
    return None


def rows_overlap(
    kernel: Kernel, rows: int, columns: int, known: Mapping[Value, Form] | None = None
) -> bool:
    """Whether the next row reads several of the vectors that this one does, as in a stencil.

    `known` has what some indices are, away from the borders.
    """
    row, lane = kernel.axes[rows], kernel.axes[columns]
    reads = {
        (a.buffer, kernel.address(a).substitute(known or {}))
        for a in kernel.accesses
        if not a.writes
    }
    places = {(b, at) for b, at in reads if row in at.atoms and kernel.slope(at, lane) == 1}
    below = {(buffer, at.substitute({row: form(row) + 1})) for buffer, at in places}
    is_free = "unroll" not in kernel.op.attrs and row not in kernel.rigid
    is_shared = len(places & below) >= max(len(places) / 3, 2)
    return is_free and is_shared and kernel.may_slide


def goes_in_groups(
    kernel: Kernel, rows: int, columns: int, known: Mapping[Value, Form] | None = None
) -> bool:
    is_tall = at_most(ROWS_OF_A_STENCIL, kernel.op.operands[rows])
    return is_tall and rows_overlap(kernel, rows, columns, known)


def _has_long_chains(kernel: Kernel, site: Site, ops: Sequence[Op]) -> bool:
    """Whether it iterates, or evaluates polynomials with work enough to repay twice the code."""
    inner = [each for op in ops for each in op.walk()]
    has_chains = any(op.axiom in ROUTINES for op in inner)
    is_summed = any(op.axiom is reduce for op in inner)  # the kernel around it has the work
    is_large = is_summed if site.is_nested else not at_most(costs.work(kernel), 8 * site.grain)
    return (_iterates(kernel, ops) or (has_chains and is_large)) and costs.weight(
        ops
    ) <= _HEAVIEST_INTERLEAVED


def _iterates(kernel: Kernel, ops: Sequence[Op]) -> bool:
    """Whether it has loops, and no trip needs a new vector from memory."""
    loops = [op for outer in ops for op in outer.walk() if op.axiom in CARRIES]
    places = (kernel.varies(*access.coordinates) for access in accesses_in(loops))
    axes = {*kernel.axes}
    return bool(loops) and all(place <= axes or axes.isdisjoint(place) for place in places)


def _lanes(kernel: Kernel, site: Site, loop: Any, ops: Sequence[Op], copies: int = 1) -> int:
    """Several of the machine's vectors, whose instructions then interleave."""
    reductions = _accumulating(ops)
    accumulators = sum(len(op.results) for op in reductions) * copies
    is_light = all(costs.weight(step_of(op).ops) <= _LIGHT_BODY for op in reductions)
    waits = (1 <= accumulators <= 2 and is_light) or _has_long_chains(kernel, site, ops)
    is_search = any(op.axiom is reduce and hit_test(op) for op in reductions)
    vectors = 4 if waits and not is_search else 2
    is_crowded = copies == 1 and 4 * accumulators > site.target.vector_registers
    if is_crowded and loop not in kernel.axes and costs.is_unbounded(kernel.extents[loop]):
        vectors = 1  # a second set of accumulators would spill in the blocks of so long a sum
    odd = [a for a in accesses_in(ops) if kernel.stride(a, loop) not in (-1, 0, 1)]
    if odd and not _iterates(kernel, ops):
        sums_pairs = waits and reductions and all(kernel.half(a, loop) is not None for a in odd)
        vectors = (2 if loop in kernel.axes else 4) if sums_pairs else 1
    extent = costs.guess(kernel.extents[loop])
    # LLVM takes apart, lane by lane, flags that cross a branch and have no vector of bytes to fit.
    has_flags = any(
        v.type is BOOL for outer in ops for op in outer.walk() if op.regions for v in op.results
    )
    most = min(site.target.vector_bytes, MOST_LANES) if has_flags else MOST_LANES
    own = Kernel(ops[0]) if loop not in kernel.axes else kernel  # a reduction may be narrower
    return min(own.native_lanes(site.target) * vectors, 1 << (extent - 1).bit_length(), most)
