"""Emit a leaf kernel as loops, with one loop in vector lanes and another unrolled.

A reduction inside both loops gets a tile of accumulators. A branch or a loop that only some lanes
take runs under a mask. Each op is emitted in the outermost loop where its operands are known.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from stepwell import Effect, Op, Region, Rewriter, Rule, Value, active
from stepwell.structure import branch, check, if_, loop, repeat
from stepwell_affine.algebra import ceildiv, minimum
from stepwell_affine.axioms import INDEX, Index, index
from stepwell_affine.loops import for_, for_range, reduce
from stepwell_affine.ranges import at_most, interval
from stepwell_arith import axioms as arith
from stepwell_arith.operators import broadcast
from stepwell_arith.types import I64, VectorType, lanes_of, size_of
from stepwell_arith.vectors import any_lane, iota, shuffle
from stepwell_buffer.axioms import memory_of, read, write
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access, written_by
from stepwell_schedule.kernel import has_trips, loops_of, step_of
from stepwell_schedule.nests.early_exit import hit_test, is_open, until_hit
from stepwell_schedule.nests.strips import Carried, Span, Strips
from stepwell_schedule.nests.widening import lift, merged_across_lanes, of_first_lane
from stepwell_schedule.rewrites.idle_trips import switch_of

_SUMMED_IN_A_ROW = {4: 32, 8: 256}
"""By element size. Longer float sums go in blocks, which keeps them as accurate as NumPy's."""

_HEAVIEST_UNSKIPPED_ARM = 8


def _apply(region: Region, outer: Mapping[Value, Value], *args: Value) -> Sequence[Value]:
    lanewise = tuple(axiom for axiom in region.axioms if axiom in arith.LANEWISE)
    rewriter = Rewriter([Rule(lanewise, lambda new, op: lift(op, new.all(op.operands)))], outer)
    return rewriter.inline(region, *args)


class Tiler(Strips):
    are_new: Sequence[Value] = ()
    """For the first copies of the unrolled loop: whether no earlier group had their points."""

    def nest(
        self,
        order: Sequence[Value],
        lanes: Mapping[Value, int],
        copies: Mapping[Value, int],
        spans: Mapping[Value, Span],
    ) -> None:
        """Emit the loops in `order` around the kernel's ops. No extent may be zero."""
        if not order:
            self.run(self.kernel.ops)
            return
        self._hoist(self.kernel.ops, set())
        axis, extent = order[0], self.kernel.extents[order[0]]

        def inner(_: Carried) -> Carried:
            self.nest(order[1:], lanes, copies, spans)
            return ()

        if axis in lanes:
            self.in_lanes(axis, lanes[axis], inner, spans.get(axis), is_innermost=len(order) == 1)
            return
        count = copies.get(axis, 1)

        def consecutive(number: Value) -> None:
            # The last group ends with the axis, and repeats some points.
            first = minimum(number * count, extent - count)
            rows = [first + offset for offset in range(count)]
            is_safe = self.may_repeat or (extent % count).constant == 0
            self.are_new = [] if is_safe else [row >= number * count for row in rows[:-1]]
            with self.inside({axis: rows}):
                inner(())

        def group(number: Value) -> None:
            # Copies past the end repeat the last one. Each op runs for all copies before the next
            # op does, so the repeats read what it reads and write what it writes.
            first = number * count
            rest = [minimum(first + offset, extent - 1) for offset in range(1, count)]
            with self.inside({axis: [first, *rest]}):
                inner(())

        start, stop, _ = spans.get(axis) or Span(index(0), ceildiv(extent, count))
        is_sliding = count > 1 and self.kernel.may_slide and at_most(count, extent)
        for_range(start, stop, consecutive if is_sliding else group)

    def run(self, ops: Sequence[Op]) -> None:
        for are_checks, group in itertools.groupby(ops, lambda op: op.axiom is check):
            if len(run := list(group)) > 1 and are_checks and self._may_check_together(run):
                self._check_together(run)
                continue
            for op in run:
                if not (op.results and op.result in self.values):
                    self._emit(op)

    def _may_check_together(self, checks: Sequence[Op]) -> bool:
        conditions = [op.operands[0] for op in checks]
        return self.width(*conditions) is not None and self.copies(conditions) == 1

    def _check_together(self, checks: Sequence[Op]) -> None:
        """One test for all, after which the first lane that fails any goes through them."""
        lanes = self.lanes
        assert lanes
        holds = (self.wide(op.operands[0], 0, lanes.width) for op in checks)
        bad = ~functools.reduce(operator.and_, holds) & lanes.live()

        def fail() -> None:
            numbers = iota(type=VectorType(I64, lanes.width))
            (first,) = of_first_lane(bad, [numbers])
            with self.inside({}, lanes._replace(mask=numbers.eq(broadcast(first, lanes.width)))):
                for op in checks:
                    self._emit(op)

        branch(arith.unlikely(any_lane(bad)), fail)

    def _hoist(self, ops: Sequence[Op], written: set[Value], will_run: bool = True) -> None:
        """Emit the ops whose operands are already known. `written` is what they may not read."""
        for op in ops:
            if op.results and op.result in self.values:
                continue
            if op.effects & Effect.OBSERVABLE:
                written = written | written_by(op)
                will_run = will_run and not op.effects & Effect.FAIL
            elif all(v in self.values or self.kernel.is_outer(v) for v in op.uses):
                is_safe = will_run or (op.axiom is read and Access.of(op).is_in_bounds)
                if op.axiom.total or (is_safe and written.isdisjoint(map(memory_of, op.uses))):
                    self._emit(op)
                continue
            for region in op.regions[:1] if op.axiom is reduce else op.regions:
                self._hoist(region.ops, written, will_run and has_trips(op))

    def _emit(self, op: Op) -> None:
        active().location = op.location
        if op.regions:
            ways = {reduce: self._reduction, for_: self._for, if_: self._branch, loop: self._loop}
            self.values.update(self._unflatten(op.results, ways[op.axiom](op)))
            return
        copies = [self._copy_of(op, copy) for copy in range(self.copies(op.operands))]
        for at, result in enumerate(op.results):
            self.values[result] = [results[at] for results in copies]

    def _copy_of(self, op: Op, copy: int) -> Sequence[Value]:
        if op.axiom is write and copy < len(self.are_new) and self.copies(op.operands) > 1:
            with self.inside({}):  # what the write widens is out of sight after the branch
                return branch(self.are_new[copy], lambda: self.one(op, copy))
        return self.one(op, copy)

    def _flatten(self, values: Sequence[Value], copies: int, width: int | None) -> list[Value]:
        flat = [self.wide(v, copy, width) for copy in range(copies) for v in values]
        real = self.lanes.real.constant if self.lanes and self.lanes.real is not None else None
        if not (width and real and self.lanes and self.lanes.loop in self.kernel.axes):
            return flat
        # A machine vector that is all padding repeats another, so that nothing computes it.
        used = -(-real // self.native) * self.native
        lanes = tuple(lane % used for lane in range(width))
        return [shuffle(vector, lanes=lanes) for vector in flat] if used < width else flat

    def _unflatten(self, values: Sequence[Value], flat: Carried) -> dict[Any, list[Value]]:
        bound: dict[Any, list[Value]] = {}
        for at, value in enumerate(values):
            bound |= self.narrowed(value, flat[at :: len(values)])
        return bound

    def _region(
        self,
        region: Region,
        bound: Mapping[Any, list[Value]],
        copies: int,
        width: int | None,
        mask: Value | None = None,
    ) -> list[Value]:
        masked = self.lanes._replace(mask=mask) if self.lanes and mask is not None else None
        with self.inside(bound, masked):
            self.run(region.ops)
            return self._flatten(region.yields, copies, width)

    def _branch(self, op: Op) -> Carried:
        copies, width, test = self.copies(op.uses), self.width(*op.results), op.operands[0]
        then, otherwise = op.regions
        if (lanes := self.width(test)) is None:
            return branch(
                self[test][0],
                lambda: self._region(then, {}, copies, width),
                lambda: self._region(otherwise, {}, copies, width),
            )

        def arm(region: Region, taken: Value) -> Carried:
            assert self.lanes
            mask = taken & self.lanes.live()
            is_total = all(inner.axiom.total for inner in region.ops)
            if is_total and costs.weight(region.ops) <= _HEAVIEST_UNSKIPPED_ARM:
                return self._region(region, {}, copies, lanes, mask)
            types = [VectorType(I64 if v.type is INDEX else v.type, lanes) for v in op.results]
            return branch(
                any_lane(mask),
                lambda: self._region(region, {}, copies, lanes, mask),
                lambda: [arith.constant(0, type) for type in types * copies],
            )

        holds = self.wide(test, 0, lanes)
        pairs = zip(arm(then, holds), arm(otherwise, ~holds), strict=True)
        return [arith.select(holds, *pair) for pair in pairs]

    def _for(self, op: Op) -> Carried:
        (region,), shape = op.regions, (self.copies(op.uses), self.width(*op.results))
        counter, *slots = region.params

        def trip(i: Value, *flat: Value) -> Carried:
            return self._region(region, {counter: [i]} | self._unflatten(slots, flat), *shape)

        self._hoist(region.ops, written_by(op), has_trips(op) and not op.effects & Effect.FAIL)
        start, stop = (self[bound][0] for bound in op.operands[:2])
        initial = self._flatten(op.operands[2:], *shape)
        if (switch := switch_of(op)) and self.width(*switch.operands) and not op.attrs:
            return self._until_all_stop(op, switch, start, stop, initial)
        return for_range(start, stop, trip, initial, **op.attrs)

    def _until_all_stop(
        self, op: Op, switch: Op, start: Value, stop: Value, initial: Carried
    ) -> Carried:
        """A lane that has stopped holds on only to the values that are used after the loop."""
        assert self.lanes
        (region,), live, width = op.regions, self.lanes.live(), self.lanes.width
        counter, *slots = region.params
        flag, used = slots.index(switch.operands[0]), self.kernel.used

        def goes_on(i: Value, flat: Carried) -> Value:
            return (i < stop) & any_lane(flat[flag] & live)

        def trip(i: Value, *flat: Value) -> Carried:
            with self.inside({counter: [i]} | self._unflatten(slots, flat)):
                self.run(region.ops[:-1])
                new = self._region(switch.regions[0], {}, 1, width, flat[flag] & live)
            for at, result in enumerate(op.results):
                if at == flag or result in used:
                    new[at] = arith.select(flat[flag], new[at], flat[at])
            return [goes_on(i + 1, new), i + 1, *new]

        first = goes_on(start, initial)
        return branch(first, lambda: repeat([start, *initial], trip)[1:], lambda: initial)

    def _loop(self, op: Op) -> Carried:
        """Each lane keeps its values from the trip on which it stops."""
        (region,), width = op.regions, self.width(*op.uses)

        def trip(*flat: Value, mask: Value | None = None) -> Carried:
            return self._region(region, self._unflatten(region.params, flat), 1, width, mask)

        def masked_trip(mask: Value, *flat: Value) -> Carried:
            again, *following = trip(*flat, mask=mask)
            kept = [arith.select(mask, *pair) for pair in zip(following, flat, strict=True)]
            return [any_lane(mask & again), mask & again, *kept]

        initial = self._flatten(op.operands, 1, width)
        if self.lanes is None or width is None:
            return repeat(initial, trip)
        return repeat([self.lanes.live(), *initial], masked_trip)[1:]

    def _reduction(self, op: Op) -> Carried:
        self._hoist(step_of(op).ops, set(), has_trips(op))
        loops, copies, count = list(loops_of(op)), self.copies(op.uses), len(op.results)
        outer_width = self.width(*op.results)
        own_width = op.attrs.get("lanes", 1) if outer_width is None and loops else 1
        width = own_width if own_width > 1 else outer_width
        initial = self._flatten(op.operands[len(loops) :], copies, width)

        def merge(ours: Carried, theirs: Carried) -> Carried:
            merged: list[Value] = []
            for copy in range(copies):
                at, region = slice(copy * count, (copy + 1) * count), op.regions[1]
                outer = {value: self.copy(value, copy) for value in region.captures}
                merged += _apply(region, outer, *ours[at], *theirs[at])
            return [broadcast(v, lanes_of(like.type)) for v, like in zip(merged, ours, strict=True)]

        def step(flat: Carried) -> Carried:
            bound = self._unflatten(step_of(op).params[len(loops) :], flat)
            following = self._region(step_of(op), bound, copies, width)
            if own_width == 1 or not self.lanes or self.lanes.real is None:
                return following
            mask = self.lanes.live()
            return [arith.select(mask, new, old) for new, old in zip(following, flat, strict=True)]

        in_a_row = _summed_in_a_row(op) if outer_width is None else None
        has_hit, live = hit_test(op), self.lanes.live() if self.lanes and outer_width else None

        def in_blocks(
            start: Value, stop: Value, body: Callable[..., Carried], flat: Carried
        ) -> Carried:
            if has_hit:
                return until_hit(start, stop, body, flat, has_hit, live)
            return _in_blocks(start, stop, body, flat, initial, merge, in_a_row)

        def over(remaining: Sequence[Value], flat: Carried) -> Carried:
            if not remaining:
                return step(flat)
            axis, extent = remaining[0], self[self.kernel.extents[remaining[0]]][0]
            if len(remaining) == 1 and own_width > 1:
                goes_on = has_hit and partial(is_open, has_hit, None)
                return self.strip(axis, own_width, extent, step, flat, None, in_blocks, goes_on)

            def trip(k: Value, *now: Value) -> Carried:
                with self.inside({axis: [k]}):
                    if in_a_row and len(remaining) > 1:
                        return merge(now, over(remaining[1:], initial))
                    return over(remaining[1:], now)

            return in_blocks(index(0), extent, trip, flat)

        flat = over(loops, initial)
        return merged_across_lanes(flat, merge) if own_width > 1 else flat


def _summed_in_a_row(reduction: Op) -> int | None:
    sums = [op for op in reduction.regions[1].ops if op.axiom in (arith.add, arith.accumulate)]
    sizes = [size_of(op.result.type) for op in sums if op.result.type.kind == "f"]
    return _SUMMED_IN_A_ROW[min(sizes)] if sizes else None


def _in_blocks(
    start: Index,
    stop: Value,
    body: Callable[..., Carried],
    carried: Carried,
    initial: Carried,
    merge: Callable[[Carried, Carried], Carried],
    in_a_row: int | None,
) -> Carried:
    """A loop whose accumulators start afresh for each block, and each block of blocks."""

    def level(first: Index, last: Value, values: Carried, size: int) -> Carried:
        if size == 1 or not in_a_row:
            return for_range(first, last, body, values)

        def block(at: Value, *now: Value) -> Carried:
            return merge(now, level(at, minimum(at + size, last), initial, size // in_a_row))

        return for_range(first, last, block, values, step=size)

    size, longest = 1, interval(stop)[1]
    while in_a_row and longest > 2 * size * in_a_row and size < 256:
        size *= in_a_row
    return level(start, stop, carried, size)
