"""Compute a reduction of a counted loop before its trip has come."""

from __future__ import annotations

from stepwell import Effect, Op, Rewriter, Value
from stepwell_schedule.accesses import accesses_in
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.rewrites.trips import is_transparent


def _inputs(loop: Op, reduction: Op) -> list[Op]:
    (region,), needed, found = loop.regions, set(reduction.uses), []
    for op in reversed(region.ops[: region.ops.index(reduction)]):
        if not needed.isdisjoint(op.results):
            needed.update(op.uses)
            found.append(op)
    return found[::-1]


def may_run_early(loop: Kernel, reduction: Op) -> bool:
    """Whether it needs only the trip's number and what it reads, and does no harm if an error ends
    the loop first. What it reads is for the caller to check."""
    inputs, carried = _inputs(loop.op, reduction), set(loop.op.regions[0].params[1:])
    reads = accesses_in([reduction])
    return (
        all(op.axiom.total and not (op.effects or op.regions) for op in inputs)
        and all(carried.isdisjoint(op.uses) for op in (*inputs, reduction))
        and loop.is_outer(reduction.operands[-1], *reduction.regions[1].captures)
        and not reduction.effects & Effect.FAIL
        and (not loop.may_fail or all(access.is_in_bounds for access in reads))
        and is_transparent(loop)
    )


def on_trip(new: Rewriter, loop: Op, reduction: Op, counter: Value) -> Rewriter:
    """A rewriter that knows what the reduction uses on that trip."""
    inner = new.nested(loop)
    inner.bind(loop.regions[0].params[:1], [counter])
    for op in _inputs(loop, reduction):
        inner.visit(op)
    return inner
