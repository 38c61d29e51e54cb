"""Emit a leaf kernel as loops, with one loop in vector lanes and another unrolled.

Each value of the kernel becomes one new value, or one for each copy of the unrolled loop if it
depends on that loop; each is a vector if it depends on the loop in lanes. So a reduction inside
both loops gets a tile of accumulators. An index that varies over lanes is kept as its first lane.
Each op is emitted in the outermost loop where its operands are known.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from stepwell import Op, Region, Rewriter, Rule, Target, Value, active
from stepwell.structure import branch, if_
from stepwell_affine.algebra import ceildiv, choose, minimum
from stepwell_affine.axioms import INDEX, Index, compare, index, to_int
from stepwell_affine.loops import for_, for_range, reduce
from stepwell_affine.ranges import at_most, form, interval
from stepwell_arith import axioms as arith
from stepwell_arith.operators import broadcast, convert
from stepwell_arith.types import I32, I64, VectorType, lanes_of, size_of, with_lanes
from stepwell_arith.vectors import extract, iota, pack, shuffle
from stepwell_buffer.axioms import load, memory_of, position, read, store, write
from stepwell_schedule.costs import WIDEST_SHUFFLED_STRIDE
from stepwell_schedule.kernel import Access, Kernel, loops_of, step_of

Carried = Sequence[Value]
Step = Callable[[Carried], Carried]

_SUMMED_IN_A_ROW = {4: 32, 8: 256}
"""By element size. Longer float sums go in blocks, which keeps them as accurate as NumPy's."""


class Span(NamedTuple):
    """Part of a loop, counted in whole vectors or whole unrolled groups."""

    start: Value
    stop: Value
    has_tail: Value | None = None


class _Lanes(NamedTuple):
    loop: Value
    width: int
    real: Value | None = None
    """In a tail, how many lanes are real."""


def lift(op: Op, operands: Sequence[Value]) -> Value:
    """A lane-wise op on operands of which some may be vectors."""
    lanes = max((lanes_of(operand.type) or 0 for operand in operands), default=0) or None
    attrs = dict(op.attrs)
    if "type" in attrs:
        attrs["type"] = with_lanes(attrs["type"], lanes)
    return op.axiom(*[broadcast(operand, lanes) for operand in operands], **attrs)


def _apply(region: Region, *args: Value) -> Sequence[Value]:
    lanewise = tuple(axiom for axiom in region.axioms if axiom in arith.LANEWISE)
    rewriter = Rewriter([Rule(lanewise, lambda new, op: lift(op, new.all(op.operands)))])
    return rewriter.inline(region, *args)


class Tiler:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel = kernel
        self.values: dict[Value, list[Value]] = {}
        self.lanes: _Lanes | None = None
        sizes = [size_of(access.buffer.type.element) for access in kernel.accesses]
        self.can_mask = min(sizes, default=8) >= target.narrowest_masked_access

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
        self._hoist(self.kernel.ops)
        loop, extent = order[0], self.kernel.extents[order[0]]

        def inner(_: Carried) -> Carried:
            self.nest(order[1:], lanes, copies, spans)
            return ()

        if loop in lanes:
            self._strip(_Lanes(loop, lanes[loop]), extent, inner, (), spans.get(loop))
            return
        count = copies.get(loop, 1)

        def group(number: Value) -> None:
            # Copies past the end repeat the last one. Each op runs for all copies before the next
            # op does, so the repeats read what it reads and write what it writes.
            first = number * count
            rest = [minimum(first + offset, extent - 1) for offset in range(1, count)]
            with self._inside({loop: [first, *rest]}):
                inner(())

        start, stop, _ = spans.get(loop) or Span(index(0), ceildiv(extent, count))
        for_range(start, stop, group)

    def run(self, ops: Sequence[Op]) -> None:
        for op in ops:
            if not (op.results and op.result in self.values):
                self._emit(op)

    def __getitem__(self, value: Value) -> list[Value]:
        return self.values.get(value) or [value]

    def _copy(self, value: Value, copy: int) -> Value:
        found = self[value]
        return found[copy if len(found) > 1 else 0]

    def _copies(self, values: Sequence[Value]) -> int:
        return max((len(self[value]) for value in values), default=1)

    def _width(self, *values: Value) -> int | None:
        lanes = self.lanes
        return lanes.width if lanes and lanes.loop in self.kernel.varies(*values) else None

    @contextmanager
    def _inside(
        self, bound: Mapping[Value, list[Value]], lanes: _Lanes | None = None
    ) -> Iterator[None]:
        outer = self.values, self.lanes
        self.values, self.lanes = {**self.values, **bound}, lanes or self.lanes
        yield
        self.values, self.lanes = outer

    def _hoist(self, ops: Sequence[Op], will_run: bool = True) -> None:
        """Emit the ops whose operands are already known."""
        written = set()
        for op in ops:
            if op.axiom is write:
                written.add(memory_of(op.operands[0]))
            elif not op.results or op.result in self.values:
                continue
            elif not all(v in self.values or self.kernel.is_outer(v) for v in op.uses):
                if op.axiom is reduce and not written:
                    self._hoist(step_of(op).ops, will_run and self._has_trips(op))
            elif op.axiom.total or (will_run and written.isdisjoint(map(memory_of, op.uses))):
                self._emit(op)

    def _has_trips(self, reduction: Op) -> bool:
        return all(at_most(1, extent) for extent in loops_of(reduction).values())

    def _strip(
        self,
        lanes: _Lanes,
        extent: Value,
        step: Step,
        carried: Carried,
        span: Span | None = None,
        repeat: Callable[..., Carried] = for_range,
    ) -> Carried:
        """Run a loop in whole vectors, then its tail in one that is partly masked."""

        def run(first: Value, count: Value | None, values: Carried) -> Carried:
            with self._inside({lanes.loop: [first]}, lanes._replace(real=count)):
                return step(values)

        def tail() -> Carried:
            if self.can_mask or rest.constant is not None:
                return run(extent - rest, rest, carried)
            return for_range(extent - rest, extent, lambda i, *v: run(i, index(1), v), carried)

        start, stop, has_tail = span or Span(index(0), extent // lanes.width)
        carried = repeat(start, stop, lambda i, *v: run(i * lanes.width, None, v), carried)
        rest = extent % lanes.width
        return branch(
            rest > 0 if has_tail is None else has_tail & (rest > 0), tail, lambda: carried
        )

    def _emit(self, op: Op) -> None:
        builder = active()
        builder.location = op.location
        if op.axiom in (reduce, for_, if_):
            flat = {reduce: self._reduction, for_: self._loop, if_: self._branch}[op.axiom](op)
            self.values.update(self._unflatten(op.results, flat))
            return
        copies = [self._one(op, copy) for copy in range(self._copies(op.operands))]
        for at, result in enumerate(op.results):
            self.values[result] = [results[at] for results in copies]

    def _one(self, op: Op, copy: int) -> Sequence[Value]:
        operands = [self._copy(value, copy) for value in op.operands]
        if self._width(*op.operands) is None:
            return op.axiom.emit(*operands, **op.attrs)
        if op.axiom is read:
            return [self._read(Access.of(op), copy)]
        if op.axiom is write:
            self._write(Access.of(op), copy, operands[1])
            return ()
        if op.axiom is to_int:
            return [self._integers(op.operands[0], copy)]
        if op.axiom is compare:
            return [arith.compare(*(self._integers(v, copy) for v in op.operands), **op.attrs)]
        if op.result.type is INDEX:
            return [self._at_lane(op.result, copy, 0)]
        return [lift(op, operands)]

    def _at_lane(self, value: Value, copy: int, lane: int) -> Value:
        assert self.lanes
        is_index = value.type is INDEX
        if self._width(value) is None or (is_index and lane == 0 and value in self.values):
            return self._copy(value, copy)
        if value is self.lanes.loop:
            return self._copy(value, copy) + lane
        if not is_index:
            return extract(broadcast(self._copy(value, copy), self.lanes.width), lane=lane)
        assert value.op
        operands = [self._at_lane(operand, copy, lane) for operand in value.op.operands]
        return value.op.axiom(*operands, **value.op.attrs)

    def _integers(self, value: Value, copy: int) -> Value:
        assert self.lanes
        width = self.lanes.width
        slope = self.kernel.slope(form(value), self.lanes.loop)
        if slope is None or slope.constant is None:
            return pack(*(to_int(self._at_lane(value, copy, lane)) for lane in range(width)))
        first = broadcast(to_int(self._copy(value, copy)), width)
        return first + iota(type=VectorType(I64, width)) * slope.constant

    def _position(self, access: Access, copy: int) -> Value:
        first = [self._copy(value, copy) for value in access.coordinates]
        return position(access.buffer, first)

    def _real_lanes(self, access: Access, copy: int) -> Iterator[tuple[Value, list[Value]]]:
        """For each lane, whether it is real, and its coordinates: if it is not, the first's."""
        assert self.lanes
        count = index(self.lanes.width) if self.lanes.real is None else self.lanes.real
        for lane in range(self.lanes.width):
            is_real = count > lane if lane else count.eq(count)
            pairs = (
                (self._at_lane(v, copy, lane), self._copy(v, copy)) for v in access.coordinates
            )
            yield is_real, [choose(is_real, own, first) for own, first in pairs]

    def _read(self, access: Access, copy: int) -> Value:
        assert self.lanes
        loop, width, count = self.lanes
        type = VectorType(access.buffer.type.element, width)
        stride = self.kernel.stride(access, loop, width)
        if stride == 1:
            counts = () if count is None else (count,)
            return load(access.buffer, self._position(access, copy), *counts, type=type)
        if (half := self.kernel.half(access, loop)) is not None:
            first, doubled = (
                self._position(access, copy) - half,
                () if count is None else (count * 2,),
            )
            pairs = load(access.buffer, first, *doubled, type=VectorType(type.element, 2 * width))
            return shuffle(pairs, lanes=tuple(range(half, 2 * width, 2)))
        if stride and abs(stride) <= WIDEST_SHUFFLED_STRIDE and count is None:
            lanes = [lane * stride - min(stride, 0) * (width - 1) for lane in range(width)]
            span = VectorType(type.element, max(lanes) + 1)
            whole = load(access.buffer, self._position(access, copy) - lanes[0], type=span)
            return shuffle(whole, lanes=tuple(lanes))
        return pack(*(read(access.buffer, *at) for _, at in self._real_lanes(access, copy)))

    def _write(self, access: Access, copy: int, value: Value) -> None:
        assert self.lanes
        loop, width, count = self.lanes
        value = broadcast(value, width)
        if self.kernel.stride(access, loop, width) == 1:
            counts = () if count is None else (count,)
            store.emit(access.buffer, value, self._position(access, copy), *counts)
            return
        partner = self.kernel.partners.get(access.op)
        if partner and (half := self.kernel.half(access, loop)) is not None:
            if half:  # the second write stores both
                both = broadcast(self._copy(partner.operands[1], copy), width), value
                pairs = pack(*(extract(v, lane=lane) for lane in range(width) for v in both))
                doubled = () if count is None else (count * 2,)
                store.emit(access.buffer, pairs, self._position(access, copy) - 1, *doubled)
            return
        for lane, (is_real, at) in enumerate(self._real_lanes(access, copy)):
            if is_real.constant is not False:
                element = arith.select(is_real, extract(value, lane=lane), extract(value, lane=0))
                write.emit(access.buffer, element, *at)

    def _flatten(self, values: Sequence[Value], copies: int, width: int | None) -> list[Value]:
        return [broadcast(self._copy(v, copy), width) for copy in range(copies) for v in values]

    def _unflatten(self, values: Sequence[Value], flat: Carried) -> dict[Value, list[Value]]:
        return {value: list(flat[at :: len(values)]) for at, value in enumerate(values)}

    def _region(
        self, region: Region, bound: Mapping[Value, list[Value]], copies: int, width: int | None
    ) -> list[Value]:
        with self._inside(bound):
            self.run(region.ops)
            return self._flatten(region.yields, copies, width)

    def _branch(self, op: Op) -> Carried:
        shape = self._copies(op.uses), self._width(*op.results)
        then, otherwise = op.regions
        return branch(
            self[op.operands[0]][0],
            lambda: self._region(then, {}, *shape),
            lambda: self._region(otherwise, {}, *shape),
        )

    def _loop(self, op: Op) -> Carried:
        (region,), shape = op.regions, (self._copies(op.uses), self._width(*op.results))
        counter, *slots = region.params

        def trip(i: Value, *flat: Value) -> Carried:
            return self._region(region, {counter: [i]} | self._unflatten(slots, flat), *shape)

        start, stop = (self[bound][0] for bound in op.operands[:2])
        return for_range(start, stop, trip, self._flatten(op.operands[2:], *shape), **op.attrs)

    def _reduction(self, op: Op) -> Carried:
        self._hoist(step_of(op).ops, self._has_trips(op))
        loops, copies, count = list(loops_of(op)), self._copies(op.uses), len(op.results)
        outer_width = self._width(*op.results)
        own_width = op.attrs.get("lanes", 1) if outer_width is None and loops else 1
        width = own_width if own_width > 1 else outer_width
        initial = self._flatten(op.operands[len(loops) :], copies, width)

        def merge(ours: Carried, theirs: Carried) -> Carried:
            parts = (slice(copy * count, (copy + 1) * count) for copy in range(copies))
            merged = [v for at in parts for v in _apply(op.regions[1], *ours[at], *theirs[at])]
            return [broadcast(v, lanes_of(like.type)) for v, like in zip(merged, ours, strict=True)]

        def step(flat: Carried) -> Carried:
            bound = self._unflatten(step_of(op).params[len(loops) :], flat)
            following = self._region(step_of(op), bound, copies, width)
            if own_width == 1 or not self.lanes or self.lanes.real is None:
                return following
            real = broadcast(convert(to_int(self.lanes.real), I32), own_width)
            mask = iota(type=real.type) < real
            return [arith.select(mask, new, old) for new, old in zip(following, flat, strict=True)]

        in_a_row = _summed_in_a_row(op) if outer_width is None else None

        def repeat(
            start: Value, stop: Value, body: Callable[..., Carried], flat: Carried
        ) -> Carried:
            return _in_blocks(start, stop, body, flat, initial, merge, in_a_row)

        def over(remaining: Sequence[Value], flat: Carried) -> Carried:
            if not remaining:
                return step(flat)
            loop, extent = remaining[0], self[self.kernel.extents[remaining[0]]][0]
            if len(remaining) == 1 and own_width > 1:
                return self._strip(_Lanes(loop, own_width), extent, step, flat, repeat=repeat)

            def trip(k: Value, *now: Value) -> Carried:
                with self._inside({loop: [k]}):
                    if in_a_row and len(remaining) > 1:
                        return merge(now, over(remaining[1:], initial))
                    return over(remaining[1:], now)

            return repeat(index(0), extent, trip, flat)

        flat = over(loops, initial)
        while own_width > 1:
            own_width //= 2
            low, high = (tuple(range(at, at + own_width)) for at in (0, own_width))
            flat = merge(
                [shuffle(v, lanes=low) for v in flat], [shuffle(v, lanes=high) for v in flat]
            )
            if own_width == 1:
                flat = [extract(value, lane=0) for value in flat]
        return flat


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
