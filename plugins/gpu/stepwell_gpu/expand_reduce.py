"""The `gpu.reduce` pattern: a team of threads for each point, which shares out its long reductions.

The team also shares out any kernels inside the point, which makes one pass of a softmax. If the
points are too few to fill the device, several groups take chunks of a reduction, and a second
launch merges those. The order of merging depends on the extents and the alignment alone.

team      the threads of each point
adjacent  whether neighbouring threads take neighbouring "steps" (rows) or "points" (columns)
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from stepwell import Effect, Op, Rewriter, Value
from stepwell.structure import branch
from stepwell_affine.algebra import ceildiv, choose, maximum, minimum
from stepwell_affine.axioms import index
from stepwell_arith.types import size_of
from stepwell_buffer.axioms import map_, memory_of
from stepwell_gpu import expand_map, grids, threads
from stepwell_gpu.axioms import MOST_SHARED_BYTES, WARP
from stepwell_gpu.grids import BUSY_GROUPS, ITEMS, Grid
from stepwell_gpu.teams import Team, every_nth
from stepwell_schedule.accesses import accesses_in
from stepwell_schedule.expansion import Site, fill_in
from stepwell_schedule.kernel import Kernel, loops_of, step_of

type Values = Sequence[Value]

_TEAMS = [1 << bits for bits in range(ITEMS.bit_length())]
_FEWEST_STEPS = 8  # of one thread; fewer would not repay the merging
_MOST_STEPS = 512  # of one thread, which keeps float sums accurate
_STREAMS = 4  # reads that a thread has under way if it cannot make them one
_MOST_OPS_IN_LANES = 200


def match(kernel: Kernel) -> str | None:
    given = kernel.op.attrs
    if given.get("team", 1) not in _TEAMS:
        return f"`team` must be one of {_TEAMS}"
    if given.get("adjacent", "steps") not in ("steps", "points"):
        return '`adjacent` must be "steps" or "points"'
    if not _shared(kernel.ops):
        return "it needs a long reduction, or a long kernel inside it"
    early = kernel.ops[: _end_of_teamwork(kernel.ops)]
    if any(op.effects & Effect.WRITE and (op.results or op.effects & Effect.FAIL) for op in early):
        return "an op that one thread must run alone gives results, or may fail"
    return None


def decide(kernel: Kernel, site: Site) -> None:
    longest = max(_shared(kernel.ops), key=grids.steps_of)
    points = grids.guess(Grid(kernel.op.operands).count)
    team = min(grids.power_of_two(grids.steps_of(longest) // _FEWEST_STEPS), ITEMS)
    is_known = all(extent.constant for extent in loops_of(longest).values())
    posted = sum(size_of(v.type) for op in grids.long_reductions(kernel.ops) for v in op.results)
    if posted * ITEMS > MOST_SHARED_BYTES:
        fill_in(kernel.op, adjacent="steps", team=min(team, WARP))  # shuffles alone merge these
    elif _runs_down_columns(kernel, longest):
        team = min(team, ITEMS // min(grids.power_of_two(points), WARP))
        fill_in(kernel.op, adjacent="points", team=team)
    else:
        fill_in(kernel.op, adjacent="steps", team=team if is_known or points < WARP else WARP)


def _runs_down_columns(kernel: Kernel, reduction: Op) -> bool:
    """Judged by the read that covers the most loops."""
    reads = sorted(accesses_in([reduction]), key=lambda a: -len(kernel.varies(*a.coordinates)))
    axes = [axis for axis in kernel.axes if kernel.extents[axis].constant != 1]
    if not (reads and axes) or kernel.stride(reads[0], list(loops_of(reduction))[-1]) in (1, -1):
        return False
    return kernel.stride(reads[0], axes[-1]) in (1, -1)


def _shared(ops: Sequence[Op]) -> list[Op]:
    """The ops whose steps a team shares out."""
    return [op for op in ops if loops_of(op) and grids.steps_of(op) > WARP]


def _end_of_teamwork(ops: Sequence[Op]) -> int:
    return ops.index(_shared(ops)[-1]) + 1


class _Order:
    """Puts a barrier between two ops if one writes a buffer that the other uses."""

    def __init__(self) -> None:
        self.since_barrier: set[tuple[Value, bool]] = set()

    def before(self, ops: Sequence[Op]) -> None:
        uses = {(memory_of(access.buffer), access.writes) for access in accesses_in(ops)}
        pairs = itertools.product(uses, self.since_barrier)
        if any(ours is theirs and (a or b) for (ours, a), (theirs, b) in pairs):
            threads.barrier.emit()
            self.since_barrier.clear()
        self.since_barrier |= uses


class _Emitter:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.grid = kernel, Grid(kernel.op.operands)
        self.size = kernel.op.attrs["team"]
        self.teams = ITEMS // self.size
        self.spacing = 1 if kernel.op.attrs["adjacent"] == "steps" else self.teams
        self.blocks = ceildiv(self.grid.count, self.teams)
        self.reductions = grids.long_reductions(kernel.ops)
        self.end = _end_of_teamwork(kernel.ops)
        self.aligned = grids.are_aligned(kernel)

    def emit(self) -> None:
        chunks = self._chunks()
        if chunks.constant == 1:
            self._launch(chunks, self._share, self._finish)
            return
        (reduction,) = self.reductions
        partials = [grids.on_device(v.type, [chunks, self.grid.count]) for v in reduction.results]

        def keep(new: Rewriter, chunk: Value, number: Value) -> None:
            for kept, value in zip(partials, new.all(reduction.results), strict=True):
                kept[chunk, number] = value

        def gather(new: Rewriter, op: Op, number: Value, first: Value, stride: Value) -> Values:
            def step(chunk: Value, *so_far: Value) -> Values:
                return _merge(new, op, *so_far, *(kept[chunk, number] for kept in partials))

            return every_nth(first, chunks, stride, step, _initial(new, op))

        self._launch(chunks, self._share, keep)
        self._launch(index(1), gather, self._finish)

    def _chunks(self) -> Value:
        kernel, (first, *others) = self.kernel, _shared(self.kernel.ops)
        extents = loops_of(first).values()
        writes = any(op.effects & Effect.WRITE for op in kernel.ops[: self.end])
        if others or writes or not kernel.is_outer(*extents):
            return index(1)
        steps = Grid(extents).count
        to_fill = minimum(
            BUSY_GROUPS // maximum(self.blocks, 1), steps // (self.size * _FEWEST_STEPS)
        )
        return maximum(maximum(to_fill, steps // (self.size * _MOST_STEPS)), 1)

    def _launch(
        self, chunks: Value, share: Callable[..., Values], finish: Callable[..., None]
    ) -> None:
        """`share` gives one thread's part of a reduction, and one thread of each team finishes."""
        count = self.grid.count

        def body(group: Value, item: Value) -> None:
            team, chunk = Team(item, self.size, self.spacing), group // self.blocks
            wanted = group % self.blocks * self.teams + team.number
            number = minimum(wanted, count - 1)  # teams past the end must still keep in step
            new, order = grids.thread(self.kernel.axes, self.grid.point(number)), _Order()
            first, stride = chunk * self.size + team.member, chunks * self.size
            leads = team.member.eq(0) & (wanted < count)
            for op in self.kernel.ops[: self.end]:
                order.before([op])
                if op in self.reductions:
                    own = share(new, op, number, first, stride)
                    new.bind(op.results, team.merged(own, partial(_merge, new, op)))
                elif op.axiom is map_:
                    tasks, work = expand_map.work_of_thread(op, new, self.aligned)
                    every_nth(team.member, choose(wanted < count, tasks, 0), self.size, work, ())
                elif op.effects & Effect.WRITE:
                    branch(leads, partial(new.visit, op))
                else:
                    new.visit(op)
            order.before(self.kernel.ops[self.end :])
            branch(leads, lambda: finish(new, chunk, number))

        grids.launch(self.blocks * chunks, body)

    def _finish(self, new: Rewriter, chunk: Value, number: Value) -> None:
        grids.visit_all(new, self.kernel.ops[self.end :])

    def _share(self, new: Rewriter, op: Op, number: Value, first: Value, stride: Value) -> Values:
        """Packets of a few steps, each with accumulators of its own, then any steps left over."""
        region, steps = step_of(op), Grid(new.all(loops_of(op).values()))
        (lanes, is_wide), initial = self._packet(op), _initial(new, op)
        packets = steps.count // lanes
        packets = choose(self.aligned, packets, 0) if is_wide else packets

        def parts(flat: Values) -> list[Values]:
            return [flat[at : at + len(initial)] for at in range(0, len(flat), len(initial))]

        def packet(at: Value, *flat: Value) -> Values:
            apart = (steps.point(at + packets * lane) for lane in range(lanes))
            points = steps.run(at, lanes) if is_wide else apart
            copies = [grids.forked(new) for _ in range(lanes)]
            for copy, point, so_far in zip(copies, points, parts(flat), strict=True):
                copy.bind(region.params, [*point, *so_far])
            grids.side_by_side(region.ops, copies)
            return [value for copy in copies for value in copy.all(region.yields)]

        def single(at: Value, *so_far: Value) -> Values:
            return new.inline(region, *steps.point(at), *so_far)

        total, *others = parts(every_nth(first, packets, stride, packet, [*initial] * lanes))
        for other in others:
            total = _merge(new, op, *total, *other)
        if lanes == 1:
            return total
        return every_nth(packets * lanes + first, steps.count, stride, single, total)

    def _packet(self, op: Op) -> tuple[int, bool]:
        """How many steps a thread takes at once, and whether they are neighbours."""
        kernel, loops, ops = self.kernel, list(loops_of(op)), step_of(op).ops
        if any(each.regions for each in ops) or _STREAMS * len(ops) > _MOST_OPS_IN_LANES:
            return 1, False
        reads = [a for a in accesses_in(ops) if not kernel.varies(*a.coordinates).isdisjoint(loops)]
        lanes = min(grids.widest_run(reads), 8 if len(op.results) == 1 else 4)
        in_runs = lanes > 1 and all(grids.goes_in_runs(kernel, a, loops, lanes) for a in reads)
        return (lanes, True) if in_runs and self.spacing == 1 else (_STREAMS, False)


def _initial(new: Rewriter, op: Op) -> Values:
    return new.all(op.operands[op.attrs["rank"] :])


def _merge(new: Rewriter, op: Op, *both: Value) -> Values:
    return new.inline(op.regions[1], *both)


def emit(kernel: Kernel) -> None:
    _Emitter(kernel).emit()
