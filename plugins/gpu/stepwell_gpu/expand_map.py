"""The `gpu.map` pattern: a thread for each point, or for a run of points that it loads at once.

Neighbouring threads take neighbouring points of the last axis, so their accesses coalesce.

run  the points of each thread
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Value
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
    return bool(kernel.axes and kernel.is_leaf) and all(
        access.op in kernel.ops and grids.goes_in_runs(kernel, access, kernel.axes, lanes)
        for access in writes
    )


def emit(kernel: Kernel, site: Site) -> Sequence[Value]:
    grid, lanes = Grid(kernel.op.operands), kernel.op.attrs["run"]
    threads = ceildiv(grid.count, lanes)
    items = WARP if grids.guess(threads) <= WARP else ITEMS
    runs = choose(grids.are_aligned(kernel), grid.count // lanes, 0) if lanes > 1 else None

    def one(number: Value) -> None:
        grids.visit_all(grids.thread(kernel.axes, grid.point(number)), kernel.ops)

    def body(group: Value, item: Value) -> None:
        number = group * items + item

        def whole_run() -> None:
            points = grid.run(number, lanes)
            grids.side_by_side(kernel.ops, [grids.thread(kernel.axes, point) for point in points])

        def one_by_one() -> None:
            for_range(number * lanes, minimum(number * lanes + lanes, grid.count), one)

        if runs is None:
            branch(number < grid.count, lambda: one(number))
        else:
            branch(number < runs, whole_run, one_by_one)

    grids.launch(ceildiv(threads, items), body, items)
    return ()
