"""Have a time loop take turns between two buffers, where each trip would copy a whole grid.

    for t: old = u.copy(); u[window] = f(old)  =>  for t: v[window] = f(u); u, v = v, u

An update whose window was staged is such a copy too. What lies outside the window is copied over.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepwell import Body, Effect, Function, Op, Region, Replacement, Rewriter, Rule, Value, active
from stepwell.structure import CARRIES, boolean, branch
from stepwell_affine.ranges import form
from stepwell_buffer.axioms import alloc, allocate, copy, map_, read, write
from stepwell_buffer.shaped import extents_of
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access, written_by
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.rewrites.neighbours import may_copy
from stepwell_schedule.rewrites.sparing import OutsideTasks
from stepwell_schedule.rewrites.trips import is_transparent, lent_memory
from stepwell_schedule.rewrites.windows import covers, over_frame, window_of

_FEWEST_TRIPS = 4
_FEWEST_ELEMENTS = 256


class _Turn(NamedTuple):
    """`kernel` fills the window of the grid that begins at `corner`, and `copying` can go."""

    grid: Value
    temporary: Value
    kernel: Op
    corner: Sequence[int]
    copying: Op
    is_staged: bool
    """Whether the temporary holds the new window, and not the old grid."""


def _copied(op: Op) -> tuple[Value, list[int], Value] | None:
    """The target, its corner and the source, if the op only copies all of a buffer."""
    work = [each for each in op.regions[0].ops if each.effects] if op.axiom is map_ else []
    if [each.axiom for each in work] != [read, write] or not (window := window_of(op)):
        return None
    source = Access.of(work[0])
    is_copy = work[1].operands[1] is work[0].result and source.coordinates == op.regions[0].params
    return (*window, source.buffer) if is_copy and covers(op, source.buffer) else None


def _only_reads(op: Op, buffer: Value) -> bool:
    """A buffer that a region yields may be written under its new name."""
    return all(each.axiom is read or buffer not in each.mentions for each in op.walk())


def _turns(ops: Sequence[Op]) -> Iterator[_Turn]:
    made = {op.result for op in ops if op.axiom is alloc and op.attrs.keys() == {"type"}}
    for at, op in enumerate(ops):
        if (found := _copied(op)) is None:
            continue
        target, corner, source = found
        if source in made and target not in made:
            users = [each for each in ops if source in each.uses]
            between = ops[ops.index(users[0]) + 1 : at]
            is_stage = users[1:] == [op] and window_of(users[0]) == (source, [0] * len(corner))
            is_whole = is_stage and covers(users[0], source)
            if is_whole and not any(target in each.uses for each in between):
                yield _Turn(target, source, users[0], corner, op, is_staged=True)
        elif target in made and target.type is source.type and covers(op, target):
            writer = next((each for each in ops[at + 1 :] if source in written_by(each)), None)
            users = [each for each in ops if target in each.uses]
            is_kept = users[0] is op and all(_only_reads(each, target) for each in users[1:])
            if writer and is_kept and not any(corner) and (window := window_of(writer)):
                yield _Turn(source, target, writer, window[1], op, is_staged=False)


def _copy_frame(turn: _Turn, window: Sequence[Value], target: Value, source: Value) -> None:
    over_frame(
        extents_of(target), turn.corner, window, lambda at: write.emit(target, source[at], *at)
    )


def _has_steady_frame(turn: _Turn, region: Region) -> bool:
    return sum(turn.grid in written_by(op) for op in region.ops) == 1


def _repays(turn: _Turn, region: Region) -> bool:
    count = math.prod(costs.sizes(turn.grid))
    window = math.prod(costs.typical(form(size)) for size in turn.kernel.operands)
    if not turn.is_staged:  # with no frame, the copy may serve only its own point, and merge away
        return _FEWEST_ELEMENTS <= count <= 2 * window < 2 * count
    may_be_narrow = any(size.constant is None for size in turn.kernel.operands)
    is_cheap = not may_be_narrow or _has_steady_frame(turn, region)
    return is_cheap and _FEWEST_ELEMENTS <= count <= 2 * window


class Swapper(OutsideTasks):
    def __init__(self) -> None:
        super().__init__(())
        self.plans: dict[Op, list[_Turn]] = {}

    def apply(self, function: Function) -> Function:
        lent = functools.cache(lambda: lent_memory(function))
        for op in function.body.walk() if function.attrs.get("distinct") else ():
            if op.axiom in CARRIES and map_ in op.regions[0].axioms and (turns := self._plan(op)):
                shown = lent() if op.effects & Effect.FAIL else ()
                self.plans[op] = [turn for turn in turns if turn.grid not in shown]
        return self.function(function, reuse=False) if any(self.plans.values()) else function

    def _plan(self, loop: Op) -> list[_Turn]:
        (region,), found = loop.regions, dict[Value, _Turn]()
        for turn in _turns(region.ops) if costs.trips(loop) >= _FEWEST_TRIPS else ():
            grid = turn.grid
            is_plain = (grid.op is None or grid.made_by(alloc)) and grid.type.is_dense
            is_steady = region.captures.keys() >= {grid, *turn.kernel.operands}
            is_passed_on = not {grid, turn.temporary}.isdisjoint((*loop.operands, *region.yields))
            is_apart = all(
                turn.kernel not in (x.kernel, x.copying) and turn.copying is not x.kernel
                for x in found.values()
            )
            is_legal = is_plain and may_copy(grid) and is_steady and is_apart and not is_passed_on
            if is_legal and _repays(turn, region):
                found.setdefault(grid, turn)
        return list(found.values()) if found and is_transparent(Kernel(loop)) else []

    def visit(self, op: Op) -> None:
        if not (turns := self.plans.get(op)):
            super().visit(op)
            return
        (region,), active().location = op.regions, op.location
        grids = self.all(turn.grid for turn in turns)
        spares = [allocate(grid.type.element, extents_of(grid)) for grid in grids]
        for turn, grid, spare in zip(turns, grids, spares, strict=True):
            if _has_steady_frame(turn, region):
                _copy_frame(turn, self.all(turn.kernel.operands), spare, grid)

        def trip(*args: Value) -> list[Value]:
            count = len(region.params)
            is_odd, *buffers = args[count:]
            now, following = buffers[: len(turns)], buffers[len(turns) :]
            new = self.nested(op)
            new.bind([*region.params, *(turn.grid for turn in turns)], [*args[:count], *now])
            for each in region.ops:
                for turn, old, fresh in zip(turns, now, following, strict=True):
                    if each is turn.copying:
                        new.values[turn.temporary] = old
                        break
                    if each is turn.kernel:
                        _fill(new, turn, fresh)
                        if not _has_steady_frame(turn, region):
                            _copy_frame(turn, self.all(turn.kernel.operands), fresh, old)
                        new.values[turn.grid] = fresh
                        break
                else:
                    new.visit(each)
            return [*new.all(region.yields), ~is_odd, *following, *now]

        extra = [boolean(False), *grids, *spares]
        body = Body([value.type for value in (*region.params, *extra)], trip)
        results = op.axiom.emit(*self.all(op.operands), *extra, regions=[body], **op.attrs)
        self.bind(op.results, results[: len(op.results)])

        def copy_back() -> None:
            for grid, spare in zip(grids, spares, strict=True):
                copy.emit(grid, spare)

        branch(results[len(op.results)], copy_back)


def _fill(new: Rewriter, turn: _Turn, target: Value) -> None:
    """The turn's kernel, with its one write going to the target."""

    def redirect(inner: Rewriter, op: Op) -> Replacement:
        value, *at = inner.all(op.operands[1:])
        target[[i + start * turn.is_staged for i, start in zip(at, turn.corner, strict=True)]] = (
            value
        )
        return ()

    active().location = turn.kernel.location
    Rewriter([Rule((write,), redirect)], new.values).clone(turn.kernel)
