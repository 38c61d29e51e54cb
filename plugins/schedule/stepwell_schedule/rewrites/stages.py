"""Cut a trip of a time loop into stages, and bound how many rows lie between two that conflict.

A stage is a kernel that sweeps the rows of the grids, or some work on one row: a boundary, a
source or a probe. Rows are counted around a ring, on which the last is next to the first.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from stepwell import Effect, Op, Value
from stepwell.structure import is_control
from stepwell_affine.axioms import compare, select
from stepwell_affine.forms import Form
from stepwell_affine.loops import reduce
from stepwell_affine.ranges import at_most, form
from stepwell_buffer.axioms import alloc, dim, is_buffer, map_, memory_of, read, write
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access, accesses_in
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.rewrites.neighbours import may_copy

_FARTHEST = 8  # rows


class Stage(NamedTuple):
    ops: Sequence[Op]
    row: Form
    """The first axis of its one kernel, or else the row that it is at."""
    sweeps: bool


class Trip(NamedTuple):
    stages: Sequence[Stage]
    grids: Sequence[Value]
    reach: int
    """With bands of at least this many rows, only a band and its neighbours conflict."""


def _is_plain(op: Op) -> bool:
    """Whether it uses buffers by their elements alone."""
    if op.axiom in (read, write, dim):
        return True
    if op.axiom is alloc:
        return op.attrs.keys() == {"type"}
    is_open = is_control(op) or op.axiom in (map_, reduce)
    return (is_open or not op.effects) and not any(map(is_buffer, op.mentions))


def _runs(loop: Kernel, changing: set[Value]) -> list[list[Op]] | None:
    """Each kernel alone, and between them the ops that depend on what the loop changes."""
    (region,), runs, run_of = loop.op.regions, [list[Op]()], dict[Value, list[Op]]()
    for op in region.ops:
        touches = any(memory_of(access.buffer) in changing for access in accesses_in([op]))
        sources = [run_of[value] for value in op.uses if value in run_of]
        if op.axiom is map_:
            runs += [[op], []]
        elif touches or sources:
            runs[-1].append(op)
            run_of |= dict.fromkeys(op.results, runs[-1])
        if any(source is not runs[-1] for source in sources):
            return None
    return list(filter(None, runs)) if run_of.keys().isdisjoint(region.yields) else None


def _stage(loop: Kernel, ops: Sequence[Op], accesses: Sequence[Access]) -> Stage | None:
    if not accesses:
        return None
    first, row = ops[0], min(accesses, key=lambda access: not access.writes).coordinates[0]
    if loop.is_outer(row):
        return Stage(ops, form(row), sweeps=False)
    if first.axiom is not map_ or first.attrs or not first.operands:
        return None
    if costs.typical(form(first.operands[0])) <= 2 * _FARTHEST:  # it may serve both ends
        return Stage(ops, Form.of(0), sweeps=False)
    return Stage(ops, form(first.regions[0].params[0]), sweeps=True)


def _choice_in(row: Form) -> tuple[Value, Form, Form] | None:
    """A condition on which the row depends, and what it is if that holds and if not."""
    for atom in row.atoms:
        if choice := atom.made_by(select):
            test, then, otherwise = choice.operands
            return test, row.substitute({atom: form(then)}), row.substitute({atom: form(otherwise)})
    return None


class _Reach:
    """`reads` and `writes` have how far from a stage's row they fall, and `seam` is how far from
    the ends of the grid those lie that cross from one end to the other."""

    def __init__(self, loop: Kernel, extents: Sequence[Value]) -> None:
        self.loop, self.extents, self.seam = loop, extents, 0
        self.reads, self.writes = set[int](), set[int]()

    def total(self) -> int:
        offsets = self.reads | self.writes
        gaps = [abs(a - b) for a, b in itertools.product(offsets, self.writes)]
        return max([1, *gaps, self.seam and self.seam + max(map(abs, offsets))])

    def add(self, stage: Stage, row: Form, offsets: set[int]) -> bool:
        own = stage.row
        if (gap := (row - own).constant) is not None and abs(gap) <= _FARTHEST:
            offsets.add(gap)
            return True
        for most in range(1, _FARTHEST + 1):
            if at_most(own - most, row) and at_most(row, own + most):
                offsets.update((-most, most))
                return True
        if stage.sweeps:
            return self._wraps(stage, row, offsets)
        choice = _choice_in(row)
        return self._cross(1, own, *(choice[1:] if choice else [row]))

    def _wraps(self, stage: Stage, row: Form, offsets: set[int]) -> bool:
        """For a row that is chosen by whether the stage's own is at one end."""
        choice = _choice_in(row)
        test = choice[0].made_by(compare) if choice else None
        if not (choice and test and test.attrs["predicate"] == "lt"):
            return False
        (axis,), (_, below, above) = stage.row.atoms, choice
        limit = form(test.operands[1]) - form(test.operands[0]) + stage.row
        for first, count, at_end, elsewhere in (
            (Form.of(0), limit.constant, below, above),
            (limit, (form(stage.ops[0].operands[0]) - limit).constant, above, below),
        ):
            if count is not None and count <= _FARTHEST:
                slope, rest = at_end.split(axis)
                is_simple = slope.constant in (-1, 0, 1) and self.loop.is_outer(*rest.atoms)
                crosses = is_simple and self._cross(count, first, slope * first + rest)
                return crosses and self.add(stage, elsewhere, offsets)
        return False

    def _cross(self, count: int, *rows: Form) -> bool:
        """Note that each of these, and `count` - 1 beside it, are at an end."""
        for row in rows:
            depths = (
                depth
                for depth in range(_FARTHEST + 1)
                if at_most(row, depth - 1) or any(at_most(n, row + depth) for n in self.extents)
            )
            if (depth := next(depths, None)) is None:
                return False
            self.seam = max(self.seam, depth + max(count - 1, 0), 1)
        return True


def trip_of(loop: Kernel) -> Trip | None:
    """None unless all that the counted loop does to memory has such a bound."""
    (region,) = loop.op.regions
    if region.effects & Effect.FAIL or not all(map(_is_plain, region.walk())):
        return None
    own = [op.result for op in region.ops if op.axiom is alloc]
    changing = {*filter(loop.is_outer, loop.written), *filter(is_buffer, region.params), *own}
    if (runs := _runs(loop, changing)) is None:
        return None
    staged = {op for ops in runs for op in ops}
    if any(op.regions and op.effects for op in region.ops if op not in staged):
        return None  # every band would repeat it
    used = [[a for a in accesses_in(ops) if memory_of(a.buffer) in changing] for ops in runs]
    for ops, accesses in zip(runs, used, strict=True):
        if ops[0].axiom is not map_:  # what only one row's work uses stays in order anyway
            others = {memory_of(a.buffer) for each in used if each is not accesses for a in each}
            accesses[:] = [
                a for a in accesses if memory_of(a.buffer) in others or not loop.is_outer(a.buffer)
            ]
    grids = list(dict.fromkeys(access.buffer for each in used for access in each))
    if not all(b in changing and b.type.is_dense and b.type.shape and may_copy(b) for b in grids):
        return None
    stages = [stage for pair in zip(runs, used, strict=True) if (stage := _stage(loop, *pair))]
    reach = _Reach(loop, [stage.ops[0].operands[0] for stage in stages if stage.sweeps])
    is_bounded = len(stages) == len(runs) and all(
        reach.add(stage, form(a.coordinates[0]), reach.writes if a.writes else reach.reads)
        for stage, accesses in zip(stages, used, strict=True)
        for a in accesses
    )
    return Trip(stages, grids, reach.total()) if is_bounded and reach.writes else None
