"""The `contraction` pattern: a register tile for any reduction whose reads are rows and columns.

Each task takes a block of columns and a block of rows. For each block of steps, it packs its
columns into panels that stay in the second cache, and passes a few rows at a time over them. Rows
of a large transposed matrix, or whose steps lie a large power of two apart, are packed too.

vector  the axis of the columns; `lanes` is the width of a panel
unroll  the height of the tile, on the axis of the rows
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from stepwell import Op, Target, Value, inline
from stepwell.structure import boolean, branch
from stepwell_affine.algebra import ceildiv, choose, maximum, minimum, product
from stepwell_affine.axioms import Index, floordiv, index, rem
from stepwell_affine.loops import for_range
from stepwell_affine.ranges import at_most
from stepwell_arith.types import size_of
from stepwell_buffer.axioms import allocate, for_each
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access, accesses_in
from stepwell_schedule.expansion import Expansion, Site, fill_in
from stepwell_schedule.kernel import Kernel, step_of
from stepwell_schedule.nests import decide_map, match_map
from stepwell_schedule.nests.early_exit import hit_test
from stepwell_schedule.nests.reduction import Separated, why_not_separable
from stepwell_schedule.nests.register_tile import MOST_ROWS, tile_rows

_ROWS_PER_TASK = 768  # bounds the partial results
_FEWEST_ROWS_PER_TASK = 48  # fewer would not repay packing
_FEWEST_ROWS_TO_PACK = 16
_TASKS_PER_THREAD = 4
_FEWEST_RESULTS = 64
_HEAVIEST_STEP = 12
_LONG_ROW = 512
_LONGEST_UNPACKED = 16  # side of each product in a batch
_UNPACKED_ROWS = 4
_FEWEST_GRAINS = 16  # to share out columns, whose results then meet in cache lines
_MOST_UNPACKED_STEPS = 256  # of a transposed row, each of which takes a cache line
_FEWEST_COLUMNS_TO_PACK = 128
_TILES_PER_PACKING = 8
CACHE_SETS_APART = 2048  # bytes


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
    parts = Separated(kernel)
    strides = {kernel.stride(access, parts.loops[-1]) for access in accesses_in([parts.op])}
    if hit_test(parts.op) and strides <= {1, 2}:  # packing would read what the searches skip
        return False
    # The divisions that a reshape leaves cancel out in the address.
    arithmetic = [op for op in step_of(parts.op).ops if op.axiom not in (floordiv, rem)]
    return costs.points(kernel) >= _FEWEST_RESULTS and costs.weight(arithmetic) <= _HEAVIEST_STEP


def panel_width(kernel: Kernel, target: Target, columns: Value) -> int:
    results = len(kernel.long_reductions[0].results)
    vectors = max(target.vector_registers // 8 // results, 2 if results <= 2 else 1)
    wanted = kernel.native_lanes(target) * vectors
    whole = 1 << (costs.guess(columns) - 1).bit_length()
    return min(1 << wanted.bit_length() - 1, whole, match_map.MOST_LANES)


def decide(kernel: Kernel, site: Site) -> None:
    roles, target = _roles(kernel), site.target
    assert roles
    height = costs.guess(kernel.op.operands[roles.rows])
    native = kernel.native_lanes(target)
    results = len(Separated(kernel).op.results)
    lanes = panel_width(kernel, target, kernel.op.operands[roles.columns])
    vectors = math.ceil(lanes / native)
    free, each = target.vector_registers - vectors * len(roles.panels), vectors * results
    # Rows take turns with two registers to broadcast into, unless each has several reads.
    fitting = (free - 2) // each if len(roles.lines) == 1 else free // (each + len(roles.lines))
    rows = tile_rows(height, fitting)
    unroll = tuple(rows if axis == roles.rows else 1 for axis in range(len(kernel.axes)))
    threads = (roles.rows,) if decide_map.wants_threads(kernel, site) else ()
    fill_in(kernel.op, vector=roles.columns, lanes=lanes, unroll=unroll, threads=threads)


class _Span(NamedTuple):
    start: Value
    length: Value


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

    def span(self, number: Value) -> _Span:
        if self.count.constant == 1:
            return _Span(index(0), self.total)
        return _Span(number * self.size, minimum(self.size, self.total - number * self.size))


class _Plan:
    """What is packed, and how the steps, the columns and the rows are cut into blocks."""

    def __init__(self, kernel: Kernel, site: Site) -> None:
        roles, given = _roles(kernel), kernel.op.attrs
        assert roles
        self.kernel, self.site, self.parts, self.roles = kernel, site, Separated(kernel), roles
        self.lanes, self.height = given["lanes"], given["unroll"][roles.rows]
        self.threads = site.target.threads if given["threads"] else 1
        self.batch_axes = [axis for axis in range(len(kernel.axes)) if axis not in roles[:2]]
        self.batch = [kernel.op.operands[axis] for axis in self.batch_axes]
        rows, columns = (kernel.op.operands[axis] for axis in roles[:2])
        self.packed_columns = roles.panels if self._packs_columns(rows) else []
        self.packed_rows = [access for access in roles.lines if self._packs_rows(access, columns)]
        self.steps = self._step_blocks(rows, columns)
        self.columns = self._column_blocks(rows, columns)
        self.rows = self._row_blocks(rows)

    def _packs_columns(self, rows: Value) -> bool:
        reads, axis = self.roles.panels, self.kernel.axes[self.roles.columns]
        step = self.parts.loops[0]
        if all(
            (self.kernel.stride(a, axis, self.lanes), self.kernel.stride(a, step))
            == (1, self.lanes)
            for a in reads
        ):
            return False  # they are panels already
        is_dense = all(self.kernel.stride(access, axis) == 1 for access in reads)
        is_reread = not at_most(rows, self.height) and any(map(self._evicts_itself, reads))
        return is_reread or not (is_dense and at_most(rows, _FEWEST_ROWS_TO_PACK))

    def _packs_rows(self, access: Access, columns: Value) -> bool:
        if self._evicts_itself(access):
            return not at_most(columns, 2 * self.lanes)
        is_transposed = self.kernel.stride(access, self.kernel.axes[self.roles.rows]) == 1
        is_short = at_most(self.parts.extents[0], _MOST_UNPACKED_STEPS)
        return is_transposed and not (is_short or at_most(columns, _FEWEST_COLUMNS_TO_PACK - 1))

    def _evicts_itself(self, access: Access) -> bool:
        """Whether the steps of a read fall in so few sets of the cache that none of it stays."""
        stride = self.kernel.stride(access, self.parts.loops[0])
        return bool(stride and stride * size_of(access.op.result.type) % CACHE_SETS_APART == 0)

    def _step_blocks(self, rows: Value, columns: Value) -> _Blocks:
        """The rows of one tile fill half of the first cache, and packed ones span two panels.

        Few rows mostly wait for the columns, which fewer steps let them read in longer runs.
        """
        room = self.site.target.l1_cache // 2 // (MOST_ROWS + 2) // self.kernel.widest
        is_low = at_most(rows, _FEWEST_ROWS_PER_TASK) and not at_most(columns, _LONG_ROW)
        share = 8 if is_low else 2 if self.packed_rows else 1
        self.most_steps, length = max(room // share, 16), self.parts.extents[0]
        return _Blocks.of(length, maximum(ceildiv(length, self.most_steps), 1), 1)

    def _column_blocks(self, rows: Value, columns: Value) -> _Blocks:
        """The panels fill half of the second cache. Threads that cannot share rows share these."""
        steps = costs.guess(minimum(self.steps.size, self.most_steps))
        panel = steps * self.kernel.widest * len(self.roles.panels) * self.lanes
        width = max(self.site.target.l2_cache // 2 // panel, 1) * self.lanes
        least = maximum(ceildiv(columns, width), 1)
        is_low = index(product([*self.batch, rows])) < self.threads * _FEWEST_ROWS_PER_TASK
        is_low &= index(costs.work(self.kernel)) >= _FEWEST_GRAINS * self.site.grain
        even = ceildiv(least, self.threads) * self.threads
        return _Blocks.of(columns, choose(is_low, even, least), self.lanes)

    def _row_blocks(self, rows: Value) -> _Blocks:
        least, threads = maximum(ceildiv(rows, _ROWS_PER_TASK), 1), self.threads
        if threads == 1:
            return _Blocks.of(rows, least, self.height)
        others = maximum(product([*self.batch, self.columns.count]), 1)
        is_large = index(costs.work(self.kernel)) > 256 * self.site.grain
        wanted = ceildiv(choose(is_large, _TASKS_PER_THREAD * threads, threads), others)
        count = maximum(least, wanted)
        even = choose((count * others % threads).eq(0), count, ceildiv(count, threads) * threads)
        most = rows // _FEWEST_ROWS_PER_TASK
        return _Blocks.of(rows, maximum(least, minimum(even, most)), self.height)

    def emit(self) -> None:
        grid = [*self.batch, self.rows.count, self.columns.count]
        threads = tuple(range(len(grid))) if self.kernel.op.attrs["threads"] else ()
        for_each(grid, lambda *at: _Task(self, *at).run(), expansion="map", threads=threads)

    def emit_unpacked(self) -> None:
        """For a batch of products that turn out too small to repay blocks and panels."""
        kernel, (rows, columns) = self.kernel, self.roles[:2]
        for_each(
            kernel.op.operands,
            partial(inline, kernel.op.regions[0]),
            expansion="map",
            order=(*self.batch_axes, rows, columns),
            vector=columns,
            lanes=kernel.native_lanes(self.site.target),
            unroll=tuple(_UNPACKED_ROWS if axis == rows else 1 for axis in range(len(kernel.axes))),
            threads=(self.batch_axes[0],) if self.threads > 1 else (),
        )


class _Panels:
    """Copies of some reads for a block of steps, `width` rows or columns side by side."""

    def __init__(self, plan: _Plan, reads: Sequence[Access], size: Value, width: int) -> None:
        self.plan, self.width = plan, width
        # A spare step keeps the panels from starting in the same sets of the cache.
        shape = [ceildiv(size, width), plan.steps.size + 1, index(width)]
        self.copies = {each.op: allocate(each.op.result.type, shape) for each in reads}
        self.along_steps = any(plan.kernel.stride(a, plan.parts.loops[0]) == 1 for a in reads[:1])

    def fill(self, steps: _Span, count: Value, point: Callable[[Value], Sequence[Value]]) -> None:
        def copy(k: Value, at: Value) -> None:
            for op, panels in self.copies.items():
                element = self.plan.parts.inner_value(op.result, point(at), steps.start + k)
                panels[at // self.width, k, at % self.width] = element

        if self.copies:
            order = (1, 0) if self.along_steps else (0, 1)
            _in_lanes([steps.length, count], copy, self.width, order=order)

    def reads(self, at: Value) -> dict[Op, Callable[[Value], Value]]:
        def element(panels: Value, k: Value) -> Value:
            return panels[at // self.width, k, at % self.width]

        return {op: partial(element, panels) for op, panels in self.copies.items()}


def _in_lanes(extents: Sequence[Value], body: Callable[..., None], lanes: int, **rest: Any) -> None:
    for_each(extents, body, expansion="map", vector=1, lanes=lanes, **rest)


class _Task:
    """One block of rows by one block of columns."""

    def __init__(self, plan: _Plan, *numbers: Value) -> None:
        *self.batch, row_block, column_block = numbers
        self.plan, parts = plan, plan.parts
        self.rows, self.columns = plan.rows.span(row_block), plan.columns.span(column_block)
        self.panels = _Panels(plan, plan.packed_columns, plan.columns.size, plan.lanes)
        self.group = plan.height * _TILES_PER_PACKING
        native = plan.kernel.native_lanes(plan.site.target)
        self.lines = _Panels(plan, plan.packed_rows, index(self.group), native)
        self.sums = [
            allocate(v.type, [plan.rows.size, plan.columns.size]) for v in parts.op.results
        ]

    def point(self, i: Index, j: Index) -> list[Value]:
        roles, place = self.plan.roles, dict(zip(self.plan.batch_axes, self.batch, strict=True))
        place |= {roles.rows: self.rows.start + i, roles.columns: self.columns.start + j}
        return [place[axis] for axis in sorted(place)]

    def run(self) -> None:
        for_range(0, self.plan.steps.count, self._take_steps)

    def _take_steps(self, block: Value) -> None:
        plan, height, width = self.plan, self.rows.length, self.columns.length
        steps = plan.steps.span(block)

        def tiles(above: Value, rows: Value) -> None:
            self.lines.fill(steps, rows, lambda row: self.point(above + row, 0))
            tile = partial(self._tile, block, steps, above)
            _in_lanes([rows, width], tile, plan.lanes, order=(0, 1), unroll=(plan.height, 1))

        self.panels.fill(steps, width, lambda j: self.point(0, j))
        if plan.packed_rows:
            group = self.group
            for_range(0, height, lambda at: tiles(at, minimum(group, height - at)), step=group)
        else:
            tiles(index(0), height)

    def _tile(self, block: Value, steps: _Span, above: Value, row: Value, j: Value) -> None:
        i, parts = above + row, self.plan.parts
        own = parts.part(self.point(i, j), *steps, self.panels.reads(j) | self.lines.reads(row))
        total = branch(
            block > 0, lambda: parts.merge(*(sums[i, j] for sums in self.sums), *own), lambda: own
        )

        def keep() -> None:
            for sums, value in zip(self.sums, total, strict=True):
                sums[i, j] = value

        is_last = (block + 1).eq(self.plan.steps.count)
        branch(is_last, lambda: parts.finish(self.point(i, j), total), keep)


def emit(kernel: Kernel, site: Site) -> Sequence[Value]:
    plan = _Plan(kernel, site)
    sizes = [plan.rows.total, plan.columns.total, plan.parts.extents[0]]
    is_tiny = boolean(bool(plan.batch) and any(size.constant is None for size in sizes[1:]))
    for size in sizes:
        is_tiny &= size <= _LONGEST_UNPACKED
    branch(is_tiny, plan.emit_unpacked, lambda: branch(plan.rows.total > 0, plan.emit))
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
