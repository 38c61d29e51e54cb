"""The `gpu.map` pattern: a thread for each point, or for a run of points that it loads at once.

Neighbouring threads take neighbouring points of the last axis, so their accesses coalesce.

run  the points of each thread
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell import Effect, Op, Rewriter, Value
from stepwell.structure import branch
from stepwell_affine.algebra import ceildiv, choose, minimum
from stepwell_affine.loops import for_range
from stepwell_gpu import grids
from stepwell_gpu.axioms import WARP
from stepwell_gpu.grids import ITEMS, Grid
from stepwell_schedule.expansion import Site, fill_in
from stepwell_schedule.kernel import Kernel

_LANES = (1, 2, 4, 8, 16)
_MOST_OPS_IN_LANES = 600  # keeps the code, and the registers that it needs, within bounds


def match(kernel: Kernel) -> str | None:
    lanes = kernel.op.attrs.get("run", 1)
    return None if lanes in _LANES else f"`run` must be one of {list(_LANES)}"


def decide(kernel: Kernel, site: Site) -> None:
    size, lanes = sum(1 for _ in kernel.op.walk()), grids.widest_run(kernel.accesses)
    lanes = min(lanes, 4 if kernel.widest > 2 else lanes)
    while lanes > 1 and not (lanes * size <= _MOST_OPS_IN_LANES and _gains(kernel, lanes)):
        lanes //= 2
    fill_in(kernel.op, run=lanes)


def _gains(kernel: Kernel, lanes: int) -> bool:
    writes = [access for access in kernel.accesses if access.writes]
    keeps_order = kernel.op.effects & Effect.FAIL  # so that the earliest failure is the one raised
    return bool(kernel.axes and kernel.is_leaf and not keeps_order) and all(
        access.op in kernel.ops and grids.goes_in_runs(kernel, access, kernel.axes, lanes)
        for access in writes
    )


def work_of_thread(
    op: Op, outer: Rewriter, aligned: Value
) -> tuple[Value, Callable[[Value], None]]:
    """How many threads a kernel is for, and what builds the code of the one with a given number."""
    (region,), grid, lanes = op.regions, Grid(outer.all(op.operands)), op.attrs.get("run", 1)
    runs = choose(aligned, grid.count // lanes, 0)

    def at(point: Sequence[Value]) -> Rewriter:
        new = grids.forked(outer)
        new.bind(region.params, point)
        return new

    def one(number: Value) -> None:
        grids.visit_all(at(grid.point(number)), region.ops)

    def run(number: Value) -> None:
        first = number * lanes
        branch(
            number < runs,
            lambda: grids.side_by_side(region.ops, [*map(at, grid.run(number, lanes))]),
            lambda: for_range(first, minimum(first + lanes, grid.count), one),
        )

    return ceildiv(grid.count, lanes), run if lanes > 1 else one


def emit(kernel: Kernel) -> None:
    aligned = grids.are_aligned(kernel)
    threads, work = work_of_thread(kernel.op, grids.thread(), aligned)
    items = WARP if grids.guess(threads) <= WARP else ITEMS

    def body(group: Value, item: Value) -> None:
        branch(group * items + item < threads, lambda: work(group * items + item))

    grids.launch(ceildiv(threads, items), body, items)
