"""The `gpu.contraction` pattern: tiles in shared memory, and a tile of accumulators per thread.

It fits any reduction whose step combines values of a row with values of a column. Several axes may
make up the rows or the columns. A group computes each such value once for each of its tiles, fused
producers included, and a thread runs the epilogue straight from its registers.

tile  the rows and the columns of each thread
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from stepwell import Effect, Op, Rewriter, Value
from stepwell.structure import branch
from stepwell_affine.algebra import ceildiv, delinearize, minimum
from stepwell_affine.axioms import index
from stepwell_affine.loops import for_range
from stepwell_arith.types import is_complex, is_scalar, size_of
from stepwell_buffer.axioms import memory_of, read
from stepwell_buffer.kernels import LONGEST_SHORT_REDUCTION
from stepwell_gpu import grids, threads
from stepwell_gpu.grids import ITEMS, Grid
from stepwell_gpu.threads import WIDEST_ACCESS
from stepwell_schedule.accesses import Access, accesses_in
from stepwell_schedule.expansion import Site, fill_in
from stepwell_schedule.kernel import Kernel, loops_of, step_of

_SIDE = 16  # a group is a square of threads
_STEPS = 16  # of each tile
_RUN = 4  # neighbouring rows or columns of a thread
_TILES = (1, 2, 4, 8)
_MOST_STAGED_BYTES = 40  # for one step of one row and one column; bounds the shared memory
_FEWEST_LINES = 8
_FEWEST_LARGE_TILES = 128
_MOST_OPS_IN_TILE = 1024
_LONGEST_PER_RESULT = 4  # beyond this, a team for each result keeps more threads busy


class _Side(NamedTuple):
    """The rows or the columns: their axes, and what a step needs of them."""

    axes: list[Value]
    staged: list[Value]


class _Roles(NamedTuple):
    reduction: Op
    batch: list[Value]
    sides: tuple[_Side, _Side]
    mixing: list[Op]
    """The ops of a step that run for each pair of a row and a column."""


def _roles(kernel: Kernel) -> _Roles | None:
    reductions = grids.long_reductions(kernel.ops, LONGEST_SHORT_REDUCTION)
    if len(reductions) != 1 or not kernel.is_leaf or kernel.op.effects & Effect.FAIL:
        return None
    (reduction,) = reductions
    step, before = step_of(reduction), kernel.ops[: kernel.ops.index(reduction)]
    axes = [axis for axis in kernel.axes if kernel.extents[axis].constant != 1]
    spans = [kernel.varies(*access.coordinates) for access in accesses_in(step.ops)]
    if any(access.writes for access in accesses_in(before)):
        return None
    if any(memory_of(access.buffer) in kernel.written for access in accesses_in(step.ops)):
        return None
    if not kernel.is_outer(*reduction.operands):
        return None
    batch = [axis for axis in axes if all(axis in span for span in spans if span & {*axes})]
    rest = [axis for axis in axes if axis not in batch]
    rows = [
        a for a in rest if not any({a, rest[-1]} <= span for span in spans) and a is not rest[-1]
    ]
    columns = [axis for axis in rest if axis not in rows]
    if not rows or any(span & {*rows} and span & {*columns} for span in spans):
        return None
    mixed, mixing = set(step.params[reduction.attrs["rank"] :]), []
    for op in step.ops:
        span = kernel.varies(*op.uses)
        if not mixed.isdisjoint(op.uses) or (span & {*rows} and span & {*columns}):
            mixed.update(op.results)
            mixing.append(op)
    needed = dict.fromkeys([*(value for op in mixing for value in op.uses), *step.yields])
    staged = [v for v in needed if v not in mixed and kernel.varies(v) - {*batch}]
    sides = (
        _Side(rows, [v for v in staged if kernel.varies(v).isdisjoint(columns)]),
        _Side(columns, [v for v in staged if not kernel.varies(v).isdisjoint(columns)]),
    )
    fits = all(is_scalar(v.type) for v in staged) and not any(op.effects for op in mixing)
    if not fits or any(kernel.varies(value) & {*rows} for value in sides[1].staged):
        return None
    is_small = sum(size_of(value.type) for value in staged) <= _MOST_STAGED_BYTES
    return _Roles(reduction, batch, sides, mixing) if is_small else None


def match(kernel: Kernel) -> str | None:
    tile = kernel.op.attrs.get("tile", (1, 1))
    if not (isinstance(tile, tuple) and len(tile) == 2 and all(n in _TILES for n in tile)):
        return f"`tile` must list two of {list(_TILES)}"
    return None if _roles(kernel) else "no axes divide the reduction's reads into rows and columns"


def _size(kernel: Kernel, axes: Sequence[Value]) -> int:
    return math.prod(grids.guess(kernel.extents[axis]) for axis in axes)


def suits(kernel: Kernel) -> bool:
    roles = _roles(kernel)
    assert roles
    is_wide = all(_size(kernel, side.axes) >= _FEWEST_LINES for side in roles.sides)
    results = _size(kernel, kernel.axes)
    return is_wide and grids.steps_of(roles.reduction) <= _LONGEST_PER_RESULT * results


def decide(kernel: Kernel, site: Site) -> None:
    roles = _roles(kernel)
    assert roles
    accumulated = sum(max(size_of(value.type), 4) for value in roles.reduction.results)
    staged = sum(size_of(value.type) for side in roles.sides for value in side.staged)
    ops = len(kernel.ops) + len(roles.mixing)
    is_large = _size(kernel, kernel.axes) >= _FEWEST_LARGE_TILES * (8 * _SIDE) ** 2
    most = 8 if is_large and accumulated == 4 and staged <= 8 else 4 if accumulated <= 16 else 2
    while most > 1 and most * most * ops > _MOST_OPS_IN_TILE:
        most //= 2
    lines = (grids.power_of_two(-(-_size(kernel, side.axes) // _SIDE)) for side in roles.sides)
    fill_in(kernel.op, tile=tuple(min(count, most) for count in lines))


class _Panel:
    """One side's part of a group's work: `_STEPS` steps of its rows or columns at a time."""

    def __init__(self, side: _Side, grid: Grid, lines: int, block: Value, place: Value) -> None:
        self.side, self.grid, self.lines, self.place = side, grid, lines, place
        self.width, self.run = lines * _SIDE, min(lines, _RUN)
        self.first = block * self.width
        self.pitch = self.width + _RUN  # the padding spreads a column over the banks
        self.tiles = [grids.in_shared(value.type, _STEPS, self.pitch) for value in side.staged]

    def offset(self, line: int) -> Value:
        """Where in the tile one of this thread's lines lies. Threads take runs in turn."""
        return (self.place + line // self.run * _SIDE) * self.run + line % self.run

    def fetch(self, step: Value) -> list[list[Value]]:
        """For each of this thread's lines, its staged values."""
        columns = []
        for tile in self.tiles:
            element = tile.type.element
            lanes = 1 if is_complex(element) else min(self.run, WIDEST_ACCESS // size_of(element))
            starts = [self.offset(line) for line in range(0, self.lines, lanes)]
            if lanes == 1:
                columns.append([tile[step, at] for at in starts])
            else:
                runs = (grids.read_run(tile, step * self.pitch + at, lanes) for at in starts)
                columns.append([value for run in runs for value in run])
        return [[column[line] for column in columns] for line in range(self.lines)]


class _Emitter:
    def __init__(self, kernel: Kernel) -> None:
        roles = _roles(kernel)
        assert roles
        self.kernel, self.roles, self.op = kernel, roles, roles.reduction
        self.position = kernel.ops.index(self.op)
        self.steps = Grid(loops_of(self.op).values())
        self.initial = self.op.operands[self.op.attrs["rank"] :]
        self.batch, *self.grids = (
            Grid(kernel.extents[axis] for axis in axes)
            for axes in (roles.batch, *(side.axes for side in roles.sides))
        )
        self.tile = kernel.op.attrs["tile"]
        blocks = (ceildiv(g.count, n * _SIDE) for g, n in zip(self.grids, self.tile, strict=True))
        self.groups = Grid([self.batch.count, *blocks])

    def _before(self, at: dict[Value, Value]) -> Rewriter:
        """The ops before the reduction. Those that need an axis which is not given go unused."""
        axes = self.kernel.axes
        new = grids.thread(axes, [at.get(axis, index(0)) for axis in axes])
        grids.visit_all(new, self.kernel.ops[: self.position])
        return new

    def _step_at(self, at: dict[Value, Value], step: Value) -> Rewriter:
        new = self._before(at)
        new.inline(step_of(self.op), *self.steps.point(step), *self.initial)
        return new

    def body(self, group: Value, item: Value) -> None:
        number, *blocks = self.groups.point(group)
        batch = dict(zip(self.roles.batch, self.batch.point(number), strict=True))
        places = delinearize(item, [_SIDE, _SIDE])
        panels = list(map(_Panel, self.roles.sides, self.grids, self.tile, blocks, places))
        pairs = list(itertools.product(*map(range, self.tile)))
        count = len(self.initial)

        def block(number: Value, *flat: Value) -> Sequence[Value]:
            first = number * _STEPS
            for panel in panels:
                self._stage(panel, batch, first, item)
            threads.barrier.emit()
            length = minimum(self.steps.count - first, _STEPS)
            sums = for_range(0, length, lambda k, *now: step(first, k, now), flat)
            threads.barrier.emit()
            return sums

        def step(first: Value, k: Value, flat: Sequence[Value]) -> list[Value]:
            common, region = self._step_at(batch, first + k), step_of(self.op)
            fetched = [panel.fetch(k) for panel in panels]
            following: list[Value] = []
            for at, pair in enumerate(pairs):
                new = grids.forked(common)
                new.bind(region.params[-count:], flat[at * count : (at + 1) * count])
                for panel, values, line in zip(panels, fetched, pair, strict=True):
                    new.bind(panel.side.staged, values[line])
                grids.visit_all(new, self.roles.mixing)
                following += new.all(region.yields)
            return following

        sums = for_range(0, ceildiv(self.steps.count, _STEPS), block, [*self.initial] * len(pairs))
        for at, pair in enumerate(pairs):
            self._finish(batch, panels, pair, sums[at * count : (at + 1) * count])

    def _stage(self, panel: _Panel, batch: dict[Value, Value], first: Value, item: Value) -> None:
        """Past the end of a side or of the steps, the last is repeated, and then not used."""
        along_steps = self._reads_along_steps(panel.side)
        for number in (item + at for at in range(0, _STEPS * panel.width, ITEMS)):
            if along_steps:
                line, k = delinearize(number, [panel.width, _STEPS])
            else:
                k, line = delinearize(number, [_STEPS, panel.width])
            point = panel.grid.point(minimum(panel.first + line, panel.grid.count - 1))
            at = batch | dict(zip(panel.side.axes, point, strict=True))
            new = self._step_at(at, minimum(first + k, self.steps.count - 1))
            for tile, value in zip(panel.tiles, panel.side.staged, strict=True):
                tile[k, line] = new[value]

    def _reads_along_steps(self, side: _Side) -> bool:
        reads = (Access.of(op) for op in step_of(self.op).ops if op.axiom is read)
        return not any(self.kernel.stride(access, side.axes[-1]) == 1 for access in reads)

    def _finish(
        self,
        batch: dict[Value, Value],
        panels: Sequence[_Panel],
        pair: Sequence[int],
        sums: Sequence[Value],
    ) -> None:
        numbers = [panel.first + panel.offset(n) for panel, n in zip(panels, pair, strict=True)]

        def epilogue() -> None:
            at = dict(batch)
            for panel, number in zip(panels, numbers, strict=True):
                at.update(zip(panel.side.axes, panel.grid.point(number), strict=True))
            new = self._before(at)
            new.bind(self.op.results, sums)
            grids.visit_all(new, self.kernel.ops[self.position + 1 :])

        row, column = (n < panel.grid.count for panel, n in zip(panels, numbers, strict=True))
        branch(row & column, epilogue)


def emit(kernel: Kernel) -> None:
    emitter = _Emitter(kernel)
    grids.launch(emitter.groups.count, emitter.body)
