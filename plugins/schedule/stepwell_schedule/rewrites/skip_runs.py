"""Have a loop that lists what a mask selects skip the runs in which it selects nothing.

Such a loop writes on every trip, to the next free place, and moves on if the mask holds. Of a run
in which it does not move, only the last trip leaves a trace.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from stepwell import BOOL, Op, Replacement, Rewriter, Value, rule
from stepwell.structure import branch
from stepwell_affine.algebra import choose, minimum
from stepwell_affine.axioms import INDEX, from_int
from stepwell_affine.loops import for_, for_range, reduce_over
from stepwell_affine.ranges import form
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert
from stepwell_arith.types import U8
from stepwell_buffer.axioms import read
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access, pace
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.rewrites.trips import is_transparent

_RUN = 32
_FEWEST_TRIPS = 4 * _RUN


def _flag_that_moves(op: Op) -> Access | None:
    """The read of the mask, if the loop carries only a count of where that holds."""
    (region,) = op.regions
    if op.attrs or [value.type for value in region.params] != [INDEX, INDEX]:
        return None
    moved = form(region.yields[0]) - form(region.params[1])
    value = next((atom for atom in moved.atoms if moved == form(atom)), None)
    for axiom in (from_int, arith.cast):
        made = None if value is None else value.made_by(axiom)
        value = made.operands[0] if made else None
    flag = value.made_by(read) if value is not None and value.type is BOOL else None
    return Access.of(flag) if flag else None


def _only_lists(loop: Kernel, flag: Access) -> bool:
    counter, count = loop.op.regions[0].params
    if loop.may_fail or any(op.regions for op in loop.op.regions[0].ops):
        return False
    places = [at for access in loop.accesses if access.writes for at in access.coordinates]
    is_free = loop.read.isdisjoint(loop.written) and is_transparent(loop)
    paces = [pace(form(at), counter, loop.depends) for at in flag.coordinates[-1:]]
    is_dense = paces == [1] and flag.buffer.type.is_dense and loop.is_outer(*flag.coordinates[:-1])
    return is_free and is_dense and all(at is count or loop.is_outer(at) for at in places)


@rule(for_)
def skip_unselected_runs(new: Rewriter, op: Op) -> Replacement:
    flag = _flag_that_moves(op)
    if not flag or costs.trips(op) < _FEWEST_TRIPS or not _only_lists(Kernel(op), flag):
        return None
    (region,), (start, stop, initial) = op.regions, new.all(op.operands)

    def trip(i: Value, count: Value) -> Sequence[Value]:
        return new.nested(op).inline(region, i, count)

    def tally(first: Value, at: Value, found: Value) -> Value:
        inner = new.nested(op)
        inner.bind(region.params, [first + at, initial])
        for each in region.ops[: region.ops.index(flag.op) + 1]:
            if each.results:
                inner.visit(each)
        return arith.or_(found, convert(inner[flag.op.result], U8))

    def run(first: Value, count: Value) -> Sequence[Value]:
        last, none = minimum(first + _RUN, stop), arith.constant(0, U8)
        step = partial(tally, last - _RUN)  # the last run looks back, so that all are whole
        (found,) = reduce_over([_RUN], [none], step, arith.or_)
        return for_range(choose(found.eq(0), last - 1, first), last, trip, [count])

    return branch(
        stop - start >= _RUN,
        lambda: for_range(start, stop, run, [initial], step=_RUN),
        lambda: for_range(start, stop, trip, [initial]),
    )
