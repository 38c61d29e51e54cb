"""The `map` pattern: a loop nest with lanes, unrolling and threads. It fits every kernel.

order    the axes from the outermost loop to the innermost
tiles    the size of a tile on each axis, or ? for the whole; the loops over tiles come first
vector   the axis in lanes, or ? for none; `lanes` is how many
unroll   how many copies of the body each axis gets; one axis at most has several
threads  the axes whose points are shared out among threads: tiled ones, or one that is not

A reduction takes only `lanes`, for its own last axis. Outside a kernel, that is the `reduce`
pattern.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from stepwell import Axiom, Op, Value, inline
from stepwell.structure import CARRIES, boolean, branch
from stepwell_affine.algebra import ceildiv, delinearize, maximum, minimum, product
from stepwell_affine.axioms import index
from stepwell_affine.loops import for_, for_range, in_parallel, reduce
from stepwell_affine.ranges import MAX_EXTENT, at_most
from stepwell_arith.expand_math import ROUTINES
from stepwell_buffer.axioms import for_each, read
from stepwell_buffer.kernels import LONGEST_SHORT_REDUCTION
from stepwell_schedule import costs
from stepwell_schedule.expansion import Expansion, Site, fill_in, is_list
from stepwell_schedule.kernel import Kernel, accesses_in, loops_of, step_of
from stepwell_schedule.tiler import Span, Tiler

_TASKS_PER_THREAD = 16
_FEWEST_THREADED_ROWS = 8
_LIGHT_BODY = 12  # instructions: more accumulators hide the latency of such a step
_ROWS_SHARING_A_READ = 4
_FEWEST_SHARED_READS = 6
_HEAVIEST_INTERLEAVED = 300
_MOST_LANES = 64
_MOST_COPIES = 32


def _is_lane_count(lanes: Any) -> bool:
    return type(lanes) is int and 1 <= lanes <= _MOST_LANES and lanes.bit_count() == 1


def match(kernel: Kernel) -> str | None:
    given: Any = kernel.op.attrs
    axes = range(len(kernel.axes))
    order, threads = given.get("order", tuple(axes)), given.get("threads", ())
    vector, unroll = given.get("vector"), given.get("unroll", (1,) * len(axes))
    tiles = given.get("tiles", (None,) * len(axes))
    if not is_list(order, axes) or sorted(order) != list(axes):
        return "`order` must list each axis once"
    if not is_list(threads, axes) or len(set(threads)) != len(threads):
        return "`threads` must list distinct axes"
    if not is_list(tiles, range(1, MAX_EXTENT), blanks=True) or len(tiles) != len(axes):
        return "`tiles` must give a positive size or ? for each axis"
    if not is_list(unroll, range(1, _MOST_COPIES + 1)) or len(unroll) != len(axes):
        return f"`unroll` must give 1 to {_MOST_COPIES} copies for each axis"
    if not is_list((vector,), axes, blanks=True) or not _is_lane_count(given.get("lanes", 1)):
        return f"`vector` must be an axis, and `lanes` a power of two up to {_MOST_LANES}"
    widened = [axis for axis in axes if unroll[axis] > 1] + [vector] * (vector is not None)
    has_lanes = given.get("lanes", 1) > 1
    if not kernel.is_leaf:
        reason = "it holds kernels or calls, so it has no lanes and is not unrolled"
        return reason if widened or has_lanes else None
    if sum(copies > 1 for copies in unroll) > 1 or len(set(widened)) < len(widened):
        return "one axis at most is unrolled, and not the one in lanes"
    if sum(tiles[axis] is None for axis in threads) > 1:
        return "of the axes that are not tiled, one at most has threads"
    if any(kernel.axes[a] in (kernel.unmaskable if a == vector else kernel.rigid) for a in widened):
        return "control flow depends on an axis that is unrolled or in lanes"
    if has_lanes and vector is None and _candidates(kernel, order) == [None]:
        return "it has `lanes`, but no axis can go in them"
    return _match_reductions(kernel, None if vector is None else kernel.axes[vector], kernel.ops)


def _match_bare_reduction(kernel: Kernel) -> str | None:
    return _match_reductions(kernel, None, kernel.ops)


def _match_reductions(kernel: Kernel, lane: Value | None, ops: Sequence[Op]) -> str | None:
    for op in ops:
        inner_lane, lanes = lane, op.attrs.get("lanes", 1)
        others = {name: value for name, value in op.decisions.items() if name != "lanes"}
        if others not in ({}, {"expansion": "reduce"}):
            return "a reduction inside a kernel takes no decision but `lanes`"
        if op.axiom is reduce and lanes != 1:
            inner_lane = [None, *loops_of(op)][-1]
            if not _is_lane_count(lanes):
                return f"a reduction's `lanes` must be a power of two up to {_MOST_LANES}"
            if lane in kernel.varies(*op.results) or inner_lane in kernel.unmaskable:
                return "a reduction in lanes depends on another loop in lanes, or steers control"
        for region in op.regions:
            if reason := _match_reductions(kernel, inner_lane, region.ops):
                return reason
    return None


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
        for axis in _candidates(kernel, order)
    }
    vector = min(estimates, key=lambda axis: estimates[axis].total)
    across = estimates[vector].across
    if kernel.axes:
        unroll = [1] * len(axes)
        lane = None if vector is None else kernel.axes[vector]
        lanes = _lanes(kernel, site, lane, kernel.ops) if lane is not None else 1
        if shared := _rows_that_share_reads(kernel, order, lane, across):
            rows = costs.guess(kernel.extents[kernel.axes[shared[0]]])
            vectors = -(-lanes * kernel.widest // site.target.vector_bytes)
            room = site.target.vector_registers * 3 // 4 // (vectors * shared[1])
            unroll[shared[0]] = max(min(rows, room, _ROWS_SHARING_A_READ), 1)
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


def _candidates(kernel: Kernel, order: Sequence[int]) -> list[int | None]:
    """The axes that might go in lanes, innermost first, among what is already decided."""
    given = kernel.op.attrs
    if "vector" in given:
        return [given["vector"]]
    unroll = given.get("unroll", (1,) * len(order))
    free = [axis for axis in reversed(order) if kernel.axes[axis] not in kernel.unmaskable]
    lane_of = kernel.axes.__getitem__
    fit = [
        a for a in free if unroll[a] == 1 and not _match_reductions(kernel, lane_of(a), kernel.ops)
    ]
    return [*fit] if fit and "lanes" in given else [*fit, None]


def _accumulating(ops: Sequence[Op]) -> list[Op]:
    """The innermost loops among these ops that carry values."""
    found = []
    for op in ops:
        inner = [each for region in op.regions for each in _accumulating(region.ops)]
        found += inner or [op] * (op.axiom in (reduce, for_) and bool(op.results))
    return found


def _rows_that_share_reads(
    kernel: Kernel, order: Sequence[int], lane: Value | None, across: set[Op]
) -> tuple[int, int] | None:
    """An axis whose points would each read the same vectors again, and what each accumulates."""
    for axis in [axis for axis in order if kernel.axes[axis] is not lane][-1:]:
        row = kernel.axes[axis]
        for op in _accumulating(kernel.ops) if row not in kernel.rigid else ():
            wide = lane if lane is not None else op.regions[0].params[0] if op in across else None
            reads = [kernel.varies(*access.coordinates) for access in accesses_in([op])]
            is_shared = any(wide in loops and row not in loops for loops in reads)
            is_light = costs.weight(step_of(op).ops) <= _LIGHT_BODY
            is_long = op.axiom is for_ or costs.trips(op) > LONGEST_SHORT_REDUCTION
            if is_shared and is_light and is_long and row in kernel.varies(*op.results):
                return axis, len(op.results)
        reads = [kernel.varies(*op.operands) for op in kernel.ops if op.axiom is read]
        count = sum(lane in loops and row not in loops for loops in reads)
        is_product = count >= _FEWEST_SHARED_READS and costs.weight(kernel.ops) <= 4 * count
        if is_product and row not in kernel.rigid and kernel.axes[order[-1]] is lane:
            return axis, 1  # as in a product whose short sum has been unrolled
    return None


def _has_long_chains(kernel: Kernel, site: Site, ops: Sequence[Op]) -> bool:
    """Whether it iterates or evaluates polynomials, with work enough to repay twice the code."""
    inner = [each for op in ops for each in op.walk()]
    iterates = any(op.axiom in CARRIES for op in inner) and read not in _axioms_in_loops(inner)
    has_chains = iterates or any(op.axiom in ROUTINES for op in inner)
    is_large = not site.is_nested and not at_most(costs.work(kernel), 8 * site.grain)
    fits = site.target.vector_registers >= 32 and costs.weight(ops) <= _HEAVIEST_INTERLEAVED
    return has_chains and is_large and fits


def _axioms_in_loops(ops: Sequence[Op]) -> set[Axiom]:
    return {axiom for op in ops if op.axiom in CARRIES for axiom in op.regions[0].axioms}


def _lanes(kernel: Kernel, site: Site, loop: Any, ops: Sequence[Op], copies: int = 1) -> int:
    """Several of the machine's vectors, whose instructions then interleave."""
    native = max(site.target.vector_bytes // kernel.widest, 2)
    reductions = _accumulating(ops)
    accumulators = sum(len(op.results) for op in reductions) * copies
    is_light = all(costs.weight(step_of(op).ops) <= _LIGHT_BODY for op in reductions)
    waits = (1 <= accumulators <= 2 and is_light) or _has_long_chains(kernel, site, ops)
    vectors = 4 if waits else 2
    strides = [kernel.stride(access, loop) for access in accesses_in(ops)]
    if any(stride not in (-1, 0, 1) for stride in strides):
        vectors = 1
    extent = costs.guess(kernel.extents[loop])
    return min(native * vectors, 1 << (extent - 1).bit_length(), _MOST_LANES)


def emit(kernel: Kernel, site: Site) -> Sequence[Value]:
    has_points = boolean(True)
    for axis in kernel.axes:
        has_points &= kernel.extents[axis] > 0
    is_tiled = any(kernel.op.attrs.get("tiles", ()))
    build = _emit_tiles if is_tiled else _emit_leaf if kernel.is_leaf else _emit_outer
    return branch(has_points, lambda: build(kernel, site))


def _in_plain_loops(op: Op, point: Sequence[Value], carried: Sequence[Value]) -> Sequence[Value]:
    """For a reduction whose step has a loop of its own, which the tiler cannot widen."""
    if len(point) == op.attrs["rank"]:
        return inline(op.regions[0], *point, *carried)
    extent = op.operands[len(point)]
    return for_range(0, extent, lambda i, *rest: _in_plain_loops(op, [*point, i], rest), carried)


def _emit_reduction(kernel: Kernel, site: Site) -> Sequence[Value]:
    if not kernel.is_leaf:
        return _in_plain_loops(kernel.op, [], kernel.op.operands[kernel.op.attrs["rank"] :])
    tiler = Tiler(kernel, site.target)
    tiler.run(kernel.ops)
    return [tiler[result][0] for result in kernel.op.results]


def _emit_tiles(kernel: Kernel, site: Site) -> None:
    """A kernel over the tiles, around one over the points of a tile."""
    given: dict[str, Any] = {**kernel.op.attrs, "expansion": "map"}
    tiles, threads = given.pop("tiles"), given.pop("threads")
    pairs = list(zip(kernel.op.operands, tiles, strict=True))

    def tile(*numbers: Value) -> None:
        starts = [number * (size or 0) for number, size in zip(numbers, tiles, strict=True)]
        extents = [
            n if size is None else index(1) if size == 1 else minimum(size, n - start)
            for (n, size), start in zip(pairs, starts, strict=True)
        ]

        def body(*offsets: Value) -> None:
            inline(kernel.op.regions[0], *map(operator.add, starts, offsets))

        for_each(extents, body, **given, threads=tuple(a for a in threads if not tiles[a]))

    grid = [ceildiv(n, size) if size else 1 for n, size in pairs]
    outer = tuple(axis for axis in threads if tiles[axis])
    for_each(grid, tile, expansion="map", order=given["order"], threads=outer)


def _emit_leaf(kernel: Kernel, site: Site) -> None:
    given, axes = kernel.op.attrs, kernel.axes
    if not axes:
        Tiler(kernel, site.target).run(kernel.ops)
        return
    order = [axes[axis] for axis in given["order"]]
    is_wide = given["vector"] is not None and given["lanes"] > 1
    lanes = {axes[given["vector"]]: given["lanes"]} if is_wide else {}
    copies = dict(zip(axes, given["unroll"], strict=True))
    if not given["threads"]:
        Tiler(kernel, site.target).nest(order, lanes, copies, {})
        return
    loop = axes[given["threads"][0]]
    extent = kernel.extents[loop]
    units = extent // lanes[loop] if loop in lanes else ceildiv(extent, copies[loop])
    _share_out(
        kernel,
        site,
        units,
        lambda span: Tiler(kernel, site.target).nest(order, lanes, copies, {loop: span}),
    )


def _emit_outer(kernel: Kernel, site: Site) -> None:
    given, region = kernel.op.attrs, kernel.op.regions[0]
    extents = [kernel.extents[axis] for axis in kernel.axes]
    threaded = [axis for axis in given["order"] if axis in given["threads"]]
    serial = [axis for axis in given["order"] if axis not in threaded]

    def nest(point: dict[int, Value], rest: Sequence[int]) -> None:
        if rest:
            for_range(0, extents[rest[0]], lambda i: nest(point | {rest[0]: i}, rest[1:]))
        else:
            inline(region, *(point[axis] for axis in range(len(extents))))

    def run(span: Span) -> None:
        def one(position: Value) -> None:
            nest(dict(zip(threaded, delinearize(position, shared), strict=True)), serial)

        for_range(span.start, span.stop, one)

    shared = [extents[axis] for axis in threaded]
    if threaded:
        _share_out(kernel, site, index(product(shared)), run)
    else:
        nest({}, serial)


def _share_out(kernel: Kernel, site: Site, units: Value, run: Callable[[Span], None]) -> None:
    """Cut the units into tasks: one if there is little work, else a multiple of the threads."""
    threads = site.target.threads
    worth = minimum(index(costs.work(kernel)) // site.grain, _TASKS_PER_THREAD * threads)
    even = maximum(worth // threads * threads, minimum(worth, threads))
    least = 1 if wants_threads(kernel, site) else threads  # else they were asked for by hand
    count = maximum(minimum(maximum(even, least), units), 1)

    def task(number: Value) -> None:
        start, stop = (units * n // count for n in (number, number + 1))
        run(Span(start, stop, (number + 1).eq(count)))

    in_parallel(count, task)


MAP = Expansion(
    "map",
    match,
    emit,
    decide,
    decisions=("order", "tiles", "vector", "lanes", "unroll", "threads"),
)
REDUCE = Expansion(
    "reduce",
    _match_bare_reduction,
    _emit_reduction,
    decide,
    decisions=("lanes",),
    implements=[reduce.name],
)
