"""Take out of an ordered loop the costly values that need no earlier trip, a block at a time.

    for i: s = s * exp(t[i])  =>  for each block: e = exp(t[block]); for i in it: s = s * e[i]

The first part is a kernel, and so gets lanes. In a long loop it gets a thread too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from stepwell import Axiom, Op, Region, Replacement, Rewriter, Rule, Value, rule
from stepwell.structure import CARRIES, branch, if_
from stepwell_affine.algebra import ceildiv, choose, maximum, minimum
from stepwell_affine.axioms import INDEX, from_int, index
from stepwell_affine.loops import for_, for_range, in_parallel, reduce
from stepwell_arith import axioms as arith
from stepwell_arith.expand_math import ROUTINES
from stepwell_arith.types import I64, is_scalar, kind_of
from stepwell_buffer.axioms import allocate, for_each, memory_of, read, write
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access
from stepwell_schedule.kernel import Kernel, is_leaf
from stepwell_schedule.rewrites.trips import is_transparent

_BLOCK = 64
_FEWEST_TRIPS = 32
_MOST_VALUES = 24
_SHARED_BLOCK = 1 << 14
_FEWEST_SHARED_BLOCKS = 16
_MOST_SHARED = 2  # values, which keeps their rows within half a megabyte

type _Rows = dict[Value, Value]


def _costly_axioms(region: Region) -> set[Axiom]:
    """A division hides behind a chain of carried values, but holds up a scatter."""
    is_scatter = from_int in region.axioms and write in region.axioms and not region.yields
    plain = (arith.sqrt, arith.div) if is_scatter else (arith.sqrt,)
    return {axiom for axiom in region.axioms if axiom in plain or axiom in ROUTINES}


def _ops_of_a_trip(region: Region) -> Iterator[Op]:
    for op in region.ops:
        yield op
        for arm in op.regions if op.axiom is if_ else ():
            yield from _ops_of_a_trip(arm)


def _gives_integer(op: Op) -> bool:
    """Few machines convert floats to 64-bit integers in lanes."""
    is_conversion = op.axiom is arith.cast and kind_of(op.operands[0].type) == "f"
    return op.axiom is from_int or (is_conversion and op.result.type is I64)


def _independent_ops(loop: Kernel) -> list[Op]:
    """Those that could run for any trip at any time, whichever branch they are in."""
    (region,), found = loop.op.regions, []
    known = {region.params[0]}
    for op in _ops_of_a_trip(region):
        if op.regions or not all(v in known or loop.is_outer(v) for v in op.operands):
            continue
        if op.axiom is read:
            access = Access.of(op)
            is_free = memory_of(access.buffer) not in loop.written and access.is_in_bounds
        else:
            may_be_wasted = op.axiom in ROUTINES and op not in region.ops
            is_free = op.axiom.total and not _gives_integer(op) and not may_be_wasted
        if is_free:
            found.append(op)
            known.update(op.results)
    return found


def _costly_values(loop: Kernel, ops: Sequence[Op]) -> list[Value]:
    """The last of the independent values that follow from a costly op."""
    costly: dict[Value, None] = {}
    axioms = _costly_axioms(loop.op.regions[0])
    for op in ops:
        varies = loop.varies(*op.operands)
        if (varies and op.axiom in axioms) or not costly.keys().isdisjoint(op.operands):
            costly |= dict.fromkeys(op.results)
    used = {value for op in loop.op.walk() if op not in ops for value in op.mentions}
    return [value for value in costly if value in used]


class _Parts:
    """The two parts of a loop, each over a block of trips. `slot` says which rows they use."""

    def __init__(self, new: Rewriter, loop: Op, early: Sequence[Op], values: Sequence[Value]):
        self.new, self.loop, self.early, self.values = new, loop, early, values
        self.start, self.stop, *self.initial = new.all(loop.operands)

    def in_turn(self) -> Sequence[Value]:
        rows = self._rows(1, _BLOCK)

        def block(first: Value, *carried: Value) -> Sequence[Value]:
            count = minimum(_BLOCK, self.stop - first)
            self._fill(rows, index(0), first, count)
            return self._run(rows, index(0), first, count, carried)

        return for_range(self.start, self.stop, block, self.initial, step=_BLOCK)

    def side_by_side(self) -> Sequence[Value]:
        """One thread fills a block while another runs the one before."""
        rows = self._rows(2, _SHARED_BLOCK)

        def block(number: Value) -> tuple[Value, Value, Value]:
            first = self.start + number * _SHARED_BLOCK
            count = choose(number < 0, 0, maximum(minimum(_SHARED_BLOCK, self.stop - first), 0))
            return number % 2, first, count

        def task(number: Value, part: Value) -> None:
            branch(
                part.eq(0),
                lambda: self._run(rows, *block(number - 1)),
                lambda: self._fill(rows, *block(number)),
            )

        blocks = ceildiv(self.stop - self.start, _SHARED_BLOCK)
        return for_range(0, blocks + 1, lambda n: in_parallel(index(2), partial(task, n)))

    def _rows(self, *shape: int) -> _Rows:
        return {value: allocate(value.type, shape) for value in self.values}

    def _fill(self, rows: _Rows, slot: Value, first: Value, count: Value) -> None:
        def fill(at: Value) -> None:
            inner = self.new.nested(self.loop)
            inner.bind(self.loop.regions[0].params[:1], [first + at])
            for op in self.early:
                inner.visit(op)
            for value, row in rows.items():
                row[slot, at] = inner[value]

        for_each([count], fill, threads=())

    def _run(
        self, rows: _Rows, slot: Value, first: Value, count: Value, carried: Sequence[Value] = ()
    ) -> Sequence[Value]:
        def trip(at: Value, *now: Value) -> Sequence[Value]:
            def fetch(_: Rewriter, op: Op) -> Replacement:
                return rows[op.result][slot, at] if op.result in rows else None

            axioms = tuple({value.op.axiom for value in rows if value.op})
            inner = self.new.nested(self.loop, [Rule(axioms, fetch)])
            return inner.inline(self.loop.regions[0], first + at, *now)

        return for_range(0, count, trip, carried)


def precomputing(threads: int) -> Rule:
    @rule(for_)
    def precompute_costly_values(new: Rewriter, op: Op) -> Replacement:
        (region,) = op.regions
        if op.operands[0].type is not INDEX or op.attrs or not _costly_axioms(region):
            return None
        if any(each in CARRIES or each is reduce for each in region.axioms):
            return None
        trips = costs.trips(op)
        if trips < _FEWEST_TRIPS or not is_leaf(op) or not is_transparent(loop := Kernel(op)):
            return None
        early = _independent_ops(loop)
        values = _costly_values(loop, early)
        if not 0 < len(values) <= _MOST_VALUES or not all(is_scalar(v.type) for v in values):
            return None
        parts = _Parts(new, op, early, values)
        is_long = trips >= _FEWEST_SHARED_BLOCKS * _SHARED_BLOCK and len(values) <= _MOST_SHARED
        is_shared = threads > 1 and is_long and not op.results
        return parts.side_by_side() if is_shared else parts.in_turn()

    return precompute_costly_values
