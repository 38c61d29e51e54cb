"""Give a loop or a kernel a copy of a buffer with another axis innermost, where that repays.

Columns that a loop takes again and again become rows, and so do the coordinates of N x 3 points
that are all read for each point. The rows that a short product reads together are padded if they
would evict each other.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from stepwell import Effect, Function, Op, Region, Rewriter, Value, active
from stepwell.structure import if_, is_control
from stepwell_affine.algebra import ceildiv
from stepwell_affine.loops import reduce
from stepwell_affine.ranges import form
from stepwell_arith.types import size_of
from stepwell_buffer.axioms import allocate, dim, for_each, is_buffer, memory_of, read, write
from stepwell_buffer.kernels import LONGEST_SHORT_REDUCTION, dependences, is_long
from stepwell_buffer.shaped import extents_of
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access
from stepwell_schedule.kernel import is_leaf, loops_of
from stepwell_schedule.nests.expand_contraction import CACHE_SETS_APART
from stepwell_schedule.rewrites.neighbours import Moves, may_copy, move_access
from stepwell_schedule.rewrites.trips import lent_memory

_FEWEST_LANES = 16
_CACHE_WAYS = 8
_CACHE_LINE = 64
_REUSE = 12  # strided accesses for each element, which repay copying it there and back


class _Survey:
    """`votes` counts, for each buffer and axis, the accesses whose lanes would run along it."""

    def __init__(self, op: Op) -> None:
        self.depends = dependences(op)
        self.votes: dict[Value, Counter[int]] = defaultdict(Counter)
        self.written: set[Value] = set()
        self.names: dict[Value, set[Value | None]] = defaultdict(set)
        self.is_decided = False
        self.is_short = any(each.axiom is reduce and not is_long(each) for each in op.walk())
        self._visit(op, [], [])

    def _visit(self, op: Op, around: Sequence[Op], long: Sequence[Value]) -> None:
        """`long` has the loops around the op that could go in lanes, the innermost last."""
        is_access = op.axiom in (read, write)
        for buffer in filter(is_buffer, op.mentions if op.axiom is not dim else ()):
            self.names[memory_of(buffer)].add(buffer if is_access else None)
        if is_access:
            self._vote(Access.of(op), self._count(op, around, long), long)
        if op.regions:
            self.is_decided |= bool(loops_of(op) and op.decisions)
            fewest = _FEWEST_LANES * (4 if long and op.axiom is reduce else 1)  # merging costs
            own = [loop for loop, n in loops_of(op).items() if costs.guess(n) >= fewest]
            long = [*long, *own] if own and is_leaf(op) else long
            for inner in (inner for region in op.regions for inner in region.ops):
                self._visit(inner, [*around, op], long)

    def _count(self, access: Op, around: Sequence[Op], long: Sequence[Value]) -> int:
        """How often it runs, if it leaves the loops inside the lanes that it does not depend on."""
        varies = frozenset().union(*(self.depends.get(value, ()) for value in access.operands))
        owners = [loop.op for loop in long[-1:]]
        depth = around.index(owners[0]) + 1 if owners else len(around)
        inner = [op for op in around[depth:] if not varies.isdisjoint(op.regions[0].params)]
        return math.prod(map(costs.trips, [*around[:depth], *inner]))

    def _vote(self, access: Access, count: int, long: Sequence[Value]) -> None:
        if access.writes:
            self.written.add(access.buffer)
        if len(at := access.coordinates) < 2:
            return
        if not long or not self.depends.get(at[-1], frozenset()).isdisjoint(long):
            self.votes[access.buffer][len(at) - 1] += count
        elif along := [axis for axis, x in enumerate(at) if form(x).split(long[-1])[0] == 1]:
            self.votes[access.buffer][along[-1]] += count

    def turns(self) -> Iterator[tuple[Value, int]]:
        """Each outside buffer with an axis that should come last."""
        for buffer, votes in self.votes.items():
            is_plain = self.names[memory_of(buffer)] == {buffer} and buffer.type.is_dense
            if is_plain and may_copy(buffer) and buffer not in self.depends and not self.is_decided:
                sizes, ((axis, count),) = costs.sizes(buffer), votes.most_common(1)
                repays = count > 4 * votes[len(sizes) - 1] + _REUSE * math.prod(sizes)
                if repays and math.prod(sizes[axis + 1 :]) > 1:
                    yield buffer, axis
                elif self.is_short and buffer not in self.written and _is_crowded(buffer, count):
                    yield buffer, len(sizes) - 1


def _is_crowded(buffer: Value, reads: int) -> bool:
    """Whether its few rows fall in the same sets of the cache, and are read many times over."""
    *outer, length = costs.sizes(buffer)
    is_few = _CACHE_WAYS < math.prod(outer) <= LONGEST_SHORT_REDUCTION
    is_reread = reads > _REUSE * _CACHE_WAYS * math.prod(outer) * length
    is_apart = length * size_of(buffer.type.element) % CACHE_SETS_APART == 0
    return is_few and is_reread and is_apart and buffer.type.shape[-1] is not None


def _padded(length: Value, size: int) -> Value:
    """Whole cache lines, so that no vector straddles two, but not a large power of two."""
    line = max(_CACHE_LINE // size, 1)
    whole = ceildiv(length, line) * line
    return (
        whole + line if whole.constant and whole.constant * size % CACHE_SETS_APART == 0 else whole
    )


class Relayout(Rewriter):
    def __init__(self) -> None:
        super().__init__([move_access])
        self.moved: Moves = {}
        self.turns: dict[Op, dict[Value, tuple[int, bool]]] = {}

    def apply(self, function: Function) -> Function:
        self._plan(function.body, lent_memory(function), set())
        return self.function(function, reuse=False) if self.turns else function

    def _plan(self, region: Region, lent: set[Value], taken: set[Value]) -> None:
        """Each buffer is turned for the outermost op that it repays for, and never among tasks."""
        for op in (op for op in region.ops if op.regions and op.effects):
            if all(len(v.type.shape) < 2 for v in op.uses if is_buffer(v)) and is_leaf(op):
                continue
            survey, may_fail = _Survey(op), op.effects & Effect.FAIL
            for buffer, axis in survey.turns() if op.axiom is not if_ else ():
                is_written = buffer in survey.written
                if not (buffer in taken or (may_fail and is_written and memory_of(buffer) in lent)):
                    self.turns.setdefault(op, {})[buffer] = axis, is_written
            for inner in op.regions if is_control(op) and not is_leaf(op) else ():
                self._plan(inner, lent, taken | self.turns.get(op, {}).keys())

    def visit(self, op: Op) -> None:
        turns = self.turns.get(op, {})
        for buffer, (axis, _) in turns.items():
            active().location = op.location
            self._turn(buffer, axis)
        super().visit(op)
        for buffer, (_, is_written) in turns.items():
            if is_written:
                self._copy(buffer, is_back=True)
            del self.moved[buffer]

    def _turn(self, buffer: Value, axis: int) -> None:
        def turned(items: Sequence[Value]) -> list[Value]:
            return [*items[:axis], *items[axis + 1 :], items[axis]]

        *outer, length = turned(extents_of(self[buffer]))
        copy = allocate(
            buffer.type.element, [*outer, _padded(length, size_of(buffer.type.element))]
        )
        self.moved[buffer] = lambda at: (copy, turned(at))
        self._copy(buffer, is_back=False)

    def _copy(self, buffer: Value, is_back: bool) -> None:
        def move(*at: Value) -> None:
            places = [(self[buffer], at), self.moved[buffer](at)]
            (source, there), (target, here) = places[::-1] if is_back else places
            target[here] = source[there]

        for_each(extents_of(self[buffer]), move)
