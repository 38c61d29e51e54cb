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

import operator
from collections.abc import Callable, Sequence
from typing import Any

from stepwell import Rewriter, Value, inline
from stepwell.builder import as_values
from stepwell.structure import boolean, branch
from stepwell_affine.algebra import ceildiv, delinearize, maximum, minimum, product
from stepwell_affine.axioms import index
from stepwell_affine.loops import for_range, in_parallel, reduce
from stepwell_affine.lower_index import reduce_in_order
from stepwell_buffer.axioms import for_each
from stepwell_schedule import costs
from stepwell_schedule.expansion import Expansion, Site
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.nests.decide_map import decide, wants_threads
from stepwell_schedule.nests.match_map import match, match_bare_reduction
from stepwell_schedule.nests.strips import Span
from stepwell_schedule.nests.tiler import Tiler

_TASKS_PER_THREAD = 16


def emit(kernel: Kernel, site: Site) -> Sequence[Value]:
    has_points = boolean(True)
    for axis in kernel.axes:
        has_points &= kernel.extents[axis] > 0
    is_tiled = any(kernel.op.attrs.get("tiles", ()))
    build = _emit_tiles if is_tiled else _emit_leaf if kernel.is_leaf else _emit_outer
    return branch(has_points, lambda: build(kernel, site))


def _emit_reduction(kernel: Kernel, site: Site) -> Sequence[Value]:
    if not kernel.is_leaf:  # its step has a loop of its own, which the tiler cannot widen
        return as_values(reduce_in_order.apply(Rewriter(), kernel.op))
    tiler = Tiler(kernel, site)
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
        Tiler(kernel, site).run(kernel.ops)
        return
    order = [axes[axis] for axis in given["order"]]
    is_wide = given["vector"] is not None and given["lanes"] > 1
    lanes = {axes[given["vector"]]: given["lanes"]} if is_wide else {}
    copies = dict(zip(axes, given["unroll"], strict=True))
    if not given["threads"]:
        Tiler(kernel, site).nest(order, lanes, copies, {})
        return
    loop = axes[given["threads"][0]]
    extent = kernel.extents[loop]
    units = extent // lanes[loop] if loop in lanes else ceildiv(extent, copies[loop])
    _share_out(
        kernel,
        site,
        units,
        lambda span: Tiler(kernel, site).nest(order, lanes, copies, {loop: span}),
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
    match_bare_reduction,
    _emit_reduction,
    decide,
    decisions=("lanes",),
    implements=[reduce.name],
)
