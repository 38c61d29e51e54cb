"""The `gpu.scan` pattern, for a kernel around a loop that `Scan` recognizes.

One launch totals each chunk of the trips. In a second, a group starts from the totals before its
chunk, and scans one tile of trips after another. Each trip then runs with the value that it would
have been handed.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from stepwell import Effect, Op, Replacement, Rewriter, Rule, Value
from stepwell.structure import branch
from stepwell_affine.algebra import ceildiv, maximum, minimum
from stepwell_affine.axioms import INDEX, from_int, to_int
from stepwell_affine.loops import for_range
from stepwell_arith import axioms as arith
from stepwell_arith.types import I64
from stepwell_buffer.axioms import memory_of, write
from stepwell_gpu import grids, threads
from stepwell_gpu.axioms import WARP
from stepwell_gpu.grids import BUSY_GROUPS, ITEMS, Grid
from stepwell_gpu.nests import derived_from, grid_of, one_trip
from stepwell_gpu.scans import Scan, identity
from stepwell_gpu.teams import Team, every_nth, shuffled
from stepwell_schedule.accesses import accesses_in
from stepwell_schedule.expansion import Site
from stepwell_schedule.kernel import Kernel

_NO_WRITES = Rule((write,), lambda new, op: ())


def _memories(ops: Sequence[Op], writes_only: bool = False) -> set[Value]:
    return {memory_of(a.buffer) for a in accesses_in(ops) if a.writes or not writes_only}


def match(kernel: Kernel) -> str | None:
    loop = next((op for op in kernel.ops if op.effects & Effect.WRITE), None)
    if loop is None or not kernel.is_leaf or not (scan := Scan.of(loop)):
        return "its first write must be in a loop that only carries a running sum, or the like"
    if not all(kernel.is_outer(*level.operands[:2]) for level in scan.levels):
        return "the loop's range varies from point to point"
    at = kernel.ops.index(loop)
    before, after = kernel.ops[:at], kernel.ops[at + 1 :]
    early = [op for op in before if _memories([op]) & kernel.written]
    stale = derived_from([result for op in early for result in op.results], before)
    is_apart = stale.isdisjoint([*loop.regions[0].captures, *(v for op in after for v in op.uses)])
    for ours, theirs in (([loop], after), (after, [loop])):
        is_apart &= _memories(ours, writes_only=True).isdisjoint(_memories(theirs))
    return None if is_apart else "the ops around the loop use elements that it uses"


def decide(kernel: Kernel, site: Site) -> None:
    """It takes no decisions."""


class _Emitter:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.grid = kernel, Grid(kernel.op.operands)
        self.loop = next(op for op in kernel.ops if op.effects & Effect.WRITE)
        scan = Scan.of(self.loop)
        assert scan
        self.levels, self.combine, self.trips = scan.levels, scan.combine, grid_of(scan.levels)
        self.trials = scan.trials
        self.is_index = self.loop.result.type is INDEX
        type = I64 if self.is_index else self.loop.result.type
        self.nothing = identity(self.combine, type)
        tiles = maximum(ceildiv(self.trips.count, ITEMS), 1)
        self.chunks = minimum(tiles, maximum(BUSY_GROUPS // maximum(self.grid.count, 1), 1))
        self.size = ceildiv(tiles, self.chunks) * ITEMS
        self.groups = Grid([self.grid.count, self.chunks])
        self.totals = grids.on_device(type, [self.grid.count, self.chunks + 1])
        """For each point: the first value, then the total of each chunk."""

    def _enter(self, group: Value) -> tuple[Rewriter, Value, Value, Value, Value]:
        number, chunk = self.groups.point(group)
        new = grids.thread(self.kernel.axes, self.grid.point(number))
        grids.visit_all(new, self.kernel.ops[: self.kernel.ops.index(self.loop)])
        first = chunk * self.size
        return new, number, chunk, first, minimum(first + self.size, self.trips.count)

    def _trip(self, outer: Rewriter, number: Value, so_far: Value, *rules: Rule) -> Value:
        at, *inner = self.trips.point(number)
        new = grids.thread((), (), one_trip(self.levels[1:], inner), *rules)
        new.values |= outer.values
        start = self.loop.operands[0]
        (following,) = new.inline(self.loop.regions[0], start + at, self._carried(so_far))
        return self._number(following)

    def _carried(self, number: Value) -> Value:
        return from_int(number) if self.is_index else number

    def _number(self, carried: Value) -> Value:
        return to_int(carried) if self.is_index else carried

    def _sum(self, item: Value, own: Sequence[Value]) -> Value:
        return Team(item).merged(own, lambda a, b: [self.combine(a, b)])[0]

    def total(self, group: Value, item: Value) -> None:
        new, number, chunk, first, stop = self._enter(group)

        def step(trip: Value, so_far: Value) -> Value:
            return self._trip(new, trip, so_far, _NO_WRITES)

        total = self._sum(item, every_nth(first + item, stop, ITEMS, step, [self.nothing]))

        def keep(at: Value, value: Value) -> None:
            self.totals[number, at] = value

        initial = self._number(new[self.loop.operands[2]])
        branch(item.eq(0), lambda: keep(chunk + 1, total))
        branch(item.eq(0) & chunk.eq(0), lambda: keep(chunk, initial))

    def sweep(self, group: Value, item: Value) -> None:
        new, number, chunk, first, stop = self._enter(group)
        board = grids.in_shared(self.nothing.type, ITEMS // WARP)

        def earlier(at: Value, so_far: Value) -> Value:
            return self.combine(so_far, self.totals[number, at])

        def tile(start: Value, carry: Value) -> Value:
            trip, is_real = start + item, start + item < stop
            (term,) = branch(
                is_real,
                lambda: self._trip(new, trip, self.nothing, _NO_WRITES),
                lambda: self.nothing,
            )
            so_far, carry = self._scanned(item, term, carry, board)
            lasts = term.ne(self.nothing) | trip.eq(self.trips.count - 1)
            trials = Rule((write,), partial(self._write_if, lasts))
            branch(is_real, lambda: self._trip(new, trip, so_far, trials), lambda: so_far)
            return carry

        carry = self._sum(item, every_nth(item, chunk + 1, ITEMS, earlier, [self.nothing]))
        new.bind(
            self.loop.results, [self._carried(for_range(first, stop, tile, [carry], ITEMS)[0])]
        )
        after = self.kernel.ops[self.kernel.ops.index(self.loop) + 1 :]
        branch(item.eq(0) & chunk.eq(self.chunks - 1), lambda: grids.visit_all(new, after))

    def _write_if(self, lasts: Value, new: Rewriter, op: Op) -> Replacement:
        return branch(lasts, lambda: new.clone(op)) if op in self.trials else None

    def _scanned(self, item: Value, term: Value, carry: Value, board: Value) -> tuple[Value, Value]:
        """The carry combined with the terms of all lower threads, and with those of all threads."""
        warp, lane, running = item // WARP, item % WARP, term
        for distance in (1 << bits for bits in range(WARP.bit_length() - 1)):
            lower = self.combine(shuffled(running, "up", distance), running)
            running = arith.select(lane >= distance, lower, running)
        branch(lane.eq(WARP - 1), lambda: write.emit(board, running, warp))
        in_warp = arith.select(lane > 0, shuffled(running, "up", 1), self.nothing)
        threads.barrier.emit()
        before = carry
        for other in range(ITEMS // WARP):
            carry = self.combine(carry, board[other])
            before = arith.select(warp > other, carry, before)
        threads.barrier.emit()
        return self.combine(before, in_warp), carry


def emit(kernel: Kernel) -> None:
    emitter = _Emitter(kernel)
    for body in (emitter.total, emitter.sweep):
        grids.launch(emitter.groups.count, body)
