"""The `contraction` pattern: a register tile for any reduction whose reads are rows and columns.

Each task takes a block of columns and a block of rows. For each block of steps, it packs its
columns into panels that stay in the second cache, and passes a few rows at a time over them. Rows
whose steps lie a large power of two apart are copied too.

vector  the axis of the columns; `lanes` is the width of a panel
unroll  the height of the tile, on the axis of the rows
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from stepwell import Op, Value
from stepwell.structure import branch
from stepwell_affine.algebra import ceildiv, choose, maximum, minimum, product
from stepwell_affine.axioms import floordiv, index, rem
from stepwell_affine.loops import for_range
from stepwell_affine.ranges import at_most
from stepwell_arith.types import size_of
from stepwell_buffer.axioms import allocate, for_each
from stepwell_schedule import costs, decide_map, match_map
from stepwell_schedule.accesses import Access, accesses_in
from stepwell_schedule.expansion import Expansion, Site, fill_in
from stepwell_schedule.kernel import Kernel, step_of
from stepwell_schedule.reduction import Separated, why_not_separable

_MOST_ROWS = 6  # each takes a general register for its address
_ROWS_PER_TASK = 768  # bounds the partial results
_FEWEST_ROWS_PER_TASK = 48  # fewer would not repay packing
_FEWEST_ROWS_TO_PACK = 16
_TASKS_PER_THREAD = 4
_FEWEST_RESULTS = 64
_HEAVIEST_STEP = 12
_TILES_PER_PACKING = 8
_CACHE_SETS_APART = 2048  # bytes


class _Roles(NamedTuple):
    rows: int
    columns: int
    panels: list[Access]
    """The reads that depend on the column and the step, and not on the row."""
    lines: list[Access]
    """Those that depend on the row and the step."""


def _roles(kernel: Kernel) -> _Roles | None:
    parts, given = Separated(kernel), kernel.op.attrs
    reads = {a: kernel.varies(*a.coordinates) for a in accesses_in(step_of(parts.op).ops)}
    moving = {access: loops for access, loops in reads.items() if parts.loops[0] in loops}
    inner_first = decide_map.natural_order(kernel)[::-1]
    unrolled = [axis for axis, copies in enumerate(given.get("unroll", ())) if copies > 1]
    largest_first = sorted(inner_first, key=lambda a: -costs.guess(kernel.extents[kernel.axes[a]]))
    for columns in [given["vector"]] if given.get("vector") is not None else inner_first:
        for rows in unrolled or largest_first:
            i, j = kernel.axes[rows], kernel.axes[columns]
            panels = [access for access, loops in moving.items() if j in loops]
            lines = [access for access, loops in moving.items() if i in loops]
            is_apart = not any(i in moving[access] for access in panels)
            if panels and lines and is_apart and not kernel.rigid & {i, j}:
                return _Roles(rows, columns, panels, lines)
    return None


def match(kernel: Kernel) -> str | None:
    if reason := why_not_separable(kernel) or match_map.match(kernel):
        return reason
    if kernel.op.attrs.get("vector", 0) is None:
        return "it needs an axis in lanes"
    parts = Separated(kernel)
    if len(parts.loops) != 1 or any(op.regions for op in step_of(parts.op).ops):
        return "the reduction must be one plain loop"
    if not kernel.axes or (roles := _roles(kernel)) is None:
        return "no two axes divide the reduction's reads into rows and columns"
    carried = set(step_of(parts.op).params[1:])
    for op in step_of(parts.op).ops:
        if not carried.isdisjoint(op.operands):
            carried.update(op.results)
    if any(access.op.result in carried for access in roles.panels):
        return "a column's place depends on the accumulators"
    return None


def suits(kernel: Kernel, site: Site) -> bool:
    # The divisions that a reshape leaves cancel out in the address.
    arithmetic = [op for op in step_of(Separated(kernel).op).ops if op.axiom not in (floordiv, rem)]
    return costs.points(kernel) >= _FEWEST_RESULTS and costs.weight(arithmetic) <= _HEAVIEST_STEP


def decide(kernel: Kernel, site: Site) -> None:
    roles, target = _roles(kernel), site.target
    assert roles
    height, width = (costs.guess(kernel.extents[kernel.axes[axis]]) for axis in roles[:2])
    native = kernel.native_lanes(target)
    results = len(Separated(kernel).op.results)
    wanted = native * max(target.vector_registers // 8 // results, 1)
    lanes = min(1 << wanted.bit_length() - 1, 1 << (width - 1).bit_length(), match_map.MOST_LANES)
    vectors = math.ceil(lanes / native)
    broadcast = 4 * len(roles.lines) - 2  # LLVM keeps more of them alive if a row has several
    free = target.vector_registers - vectors * len(roles.panels) - broadcast
    rows = min(max(free // (vectors * results), 1), _MOST_ROWS, height)
    unroll = tuple(rows if axis == roles.rows else 1 for axis in range(len(kernel.axes)))
    threads = (roles.rows,) if decide_map.wants_threads(kernel, site) else ()
    fill_in(kernel.op, vector=roles.columns, lanes=lanes, unroll=unroll, threads=threads)


@dataclass(frozen=True)
class _Blocks:
    """A range cut into `count` blocks of `size`, the last of which may be shorter."""

    total: Value
    size: Value
    count: Value

    @staticmethod
    def of(total: Value, wanted: Value, multiple: int) -> _Blocks:
        if wanted.constant == 1:
            return _Blocks(total, ceildiv(total, multiple) * multiple, index(1))
        size = maximum(ceildiv(ceildiv(total, wanted), multiple), 1) * multiple
        return _Blocks(total, size, maximum(ceildiv(total, size), 1))

    def span(self, number: Value) -> tuple[Value, Value]:
        """The start and length of one block."""
        if self.count.constant == 1:
            return index(0), self.total
        return number * self.size, minimum(self.size, self.total - number * self.size)


class _Emitter:
    def __init__(self, kernel: Kernel, site: Site) -> None:
        roles, given = _roles(kernel), kernel.op.attrs
        assert roles
        self.kernel, self.parts, self.roles = kernel, Separated(kernel), roles
        self.lanes, self.height = given["lanes"], given["unroll"][roles.rows]
        self.batch_axes = [axis for axis in range(len(kernel.axes)) if axis not in roles[:2]]
        extents = [kernel.extents[axis] for axis in kernel.axes]
        self.batch = [extents[axis] for axis in self.batch_axes]
        rows, columns = extents[roles.rows], extents[roles.columns]
        is_dense = all(kernel.stride(a, kernel.axes[roles.columns]) == 1 for a in roles.panels)
        is_reread = not at_most(rows, self.height) and any(map(self._evicts_itself, roles.panels))
        self.packs = is_reread or not (is_dense and at_most(rows, _FEWEST_ROWS_TO_PACK))
        self.scattered_rows = [
            access
            for access in roles.lines
            if self._evicts_itself(access) and not at_most(columns, 2 * self.lanes)
        ]

        # The rows of one tile fill half of the first cache, and the panels half of the second.
        target, length = site.target, self.parts.extents[0]
        most_steps = max(target.l1_cache // 2 // (_MOST_ROWS + 2) // kernel.widest, 16)
        self.steps = _Blocks.of(length, maximum(ceildiv(length, most_steps), 1), 1)
        column_bytes = costs.guess(minimum(self.steps.size, most_steps)) * kernel.widest
        panels = max(target.l2_cache // 2 // (column_bytes * len(roles.panels) * self.lanes), 1)
        wanted = maximum(ceildiv(columns, panels * self.lanes), 1)
        self.columns = _Blocks.of(columns, wanted, self.lanes)
        self.rows = _Blocks.of(rows, self._row_blocks(rows, site), self.height)

    def _evicts_itself(self, access: Access) -> bool:
        """Whether the steps of a read fall in so few sets of the cache that none of it stays."""
        stride = self.kernel.stride(access, self.parts.loops[0])
        return bool(stride and stride * size_of(access.op.result.type) % _CACHE_SETS_APART == 0)

    def _row_blocks(self, rows: Value, site: Site) -> Value:
        least = maximum(ceildiv(rows, _ROWS_PER_TASK), 1)
        if not self.kernel.op.attrs["threads"]:
            return least
        threads = site.target.threads
        others = maximum(product([*self.batch, self.columns.count]), 1)
        is_large = index(costs.work(self.kernel)) > 256 * site.grain
        wanted = ceildiv(choose(is_large, _TASKS_PER_THREAD * threads, threads), others)
        count = maximum(least, wanted)
        even = choose((count * others % threads).eq(0), count, ceildiv(count, threads) * threads)
        return maximum(least, minimum(even, rows // _FEWEST_ROWS_PER_TASK))

    def emit(self) -> None:
        grid = [*self.batch, self.rows.count, self.columns.count]
        threads = tuple(range(len(grid))) if self.kernel.op.attrs["threads"] else ()
        for_each(grid, self._task, expansion="map", threads=threads)

    def _task(self, *numbers: Value) -> None:
        *batch, row_block, column_block = numbers
        (top, height), (left, width) = self.rows.span(row_block), self.columns.span(column_block)
        parts, lanes = self.parts, self.lanes

        def point(i: Value, j: Value) -> list[Value]:
            place = dict(zip(self.batch_axes, batch, strict=True))
            place |= {self.roles.rows: top + i, self.roles.columns: left + j}
            return [place[axis] for axis in sorted(place)]

        shape = [self.columns.size // lanes, self.steps.size, lanes]
        packed = {a.op: allocate(a.op.result.type, shape) for a in self.roles.panels if self.packs}
        shape = [self.steps.size, index(self.height * _TILES_PER_PACKING)]
        lines = {a.op: allocate(a.op.result.type, shape) for a in self.scattered_rows}
        sums = [allocate(v.type, [self.rows.size, self.columns.size]) for v in parts.op.results]

        def block(number: Value) -> None:
            first, count = self.steps.span(number)

            def pack(k: Value, j: Value) -> None:
                for op, panels in packed.items():
                    element = parts.inner_value(op.result, point(index(0), j), first + k)
                    panels[j // lanes, k, j % lanes] = element

            def tile(above: Value, row: Value, j: Value) -> None:
                i = above + row
                reads: dict[Op, Callable[[Value], Value]] = {
                    op: partial(lambda panels, k: panels[j // lanes, k, j % lanes], panels)
                    for op, panels in packed.items()
                } | {op: partial(lambda held, k: held[k, row], held) for op, held in lines.items()}
                own = parts.part(point(i, j), first, count, reads)
                total = branch(
                    number > 0, lambda: parts.merge(*(s[i, j] for s in sums), *own), lambda: own
                )

                def keep() -> None:
                    for partial_sums, value in zip(sums, total, strict=True):
                        partial_sums[i, j] = value

                is_last = (number + 1).eq(self.steps.count)
                branch(is_last, lambda: parts.finish(point(i, j), total), keep)

            settled: dict[str, Any] = {"expansion": "map", "vector": 1, "lanes": lanes}
            if packed:
                for_each([count, width], pack, order=self._packing_order(), **settled)

            def tiles(above: Value, rows: Value) -> None:
                def hold(k: Value, row: Value) -> None:
                    for op, held in lines.items():
                        at = point(above + row, index(0))
                        held[k, row] = parts.inner_value(op.result, at, first + k)

                if lines:
                    for_each([count, rows], hold, expansion="map", order=(0, 1), threads=())
                unroll = (self.height, 1)
                for_each(
                    [rows, width], partial(tile, above), order=(0, 1), unroll=unroll, **settled
                )

            if lines:
                group = self.height * _TILES_PER_PACKING
                for_range(0, height, lambda at: tiles(at, minimum(group, height - at)), step=group)
            else:
                tiles(index(0), height)

        for_range(0, self.steps.count, block)

    def _packing_order(self) -> tuple[int, int]:
        along_steps = self.kernel.stride(self.roles.panels[0], self.parts.loops[0]) == 1
        return (1, 0) if along_steps else (0, 1)


def emit(kernel: Kernel, site: Site) -> Sequence[Value]:
    emitter = _Emitter(kernel, site)
    branch(emitter.rows.total > 0, emitter.emit)
    return ()


CONTRACTION = Expansion(
    "contraction",
    match,
    emit,
    decide,
    suits,
    priority=20,
    decisions=("vector", "lanes", "unroll", "threads"),
)
