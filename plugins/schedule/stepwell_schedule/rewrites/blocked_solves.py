"""Take a triangular solve a few trips at a time.

Their sums have most steps in common, and one loop over those loads each known element once. Only
the last few steps of each wait for the trips before.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Op, Rewriter, Rule, Value
from stepwell.structure import branch
from stepwell_affine.algebra import maximum, minimum
from stepwell_affine.forms import Form
from stepwell_affine.loops import for_range, reduce, reduce_over
from stepwell_affine.ranges import at_most, form
from stepwell_arith.types import size_of
from stepwell_schedule import costs
from stepwell_schedule.accesses import accesses_in
from stepwell_schedule.kernel import Kernel, step_of
from stepwell_schedule.rewrites.early_sums import may_run_early, on_trip

_TRIPS = 4
_VECTOR_BYTES = 32
_HEAVIEST = 32


def is_triangular(loop: Op, op: Op) -> bool:
    """Whether the loop's only sum gains a step on each trip, and each trip writes past its end."""
    (region,), kernel = loop.regions, Kernel(loop)
    counter, k, count = form(region.params[0]), form(step_of(op).params[0]), form(op.operands[0])

    def is_past(written: Form, at: Form) -> bool:
        is_steady = kernel.is_outer(*(written - counter).atoms, *(at - k).atoms)
        return is_steady and at_most(count + at - k, written)

    pairs = [(w, r) for w in kernel.accesses if w.writes for r in accesses_in([op])]
    return (
        [each for each in region.ops if each.regions] == [op]
        and len(op.results) == loop.attrs.get("step", 1) == 1
        and kernel.is_leaf
        and kernel.is_outer(*(count - counter).atoms)
        and at_most(0, count)
        and costs.weight(region.ops) <= _HEAVIEST
        and may_run_early(kernel, op)
        and all(
            any(map(is_past, w.place()[1], r.place()[1])) for w, r in pairs if w.buffer is r.buffer
        )
    )


def in_blocks(new: Rewriter, loop: Op, op: Op) -> Sequence[Value]:
    (region,), (start, stop, *initial) = loop.regions, new.all(loop.operands)
    zeros, lanes = [new[op.operands[1]]] * _TRIPS, _VECTOR_BYTES // size_of(op.result.type)

    def merge(*both: Value) -> list[Value]:
        return [new.inline(op.regions[1], *both[n::_TRIPS])[0] for n in range(_TRIPS)]

    def block(first: Value, *carried: Value) -> Sequence[Value]:
        trips = [on_trip(new, loop, op, minimum(first + n, stop - 1)) for n in range(_TRIPS)]
        count = on_trip(new, loop, op, first)[op.operands[0]]

        def steps(k: Value, *sums: Value) -> list[Value]:
            pairs = zip(trips, sums, strict=True)
            return [trip.nested(op).inline(step_of(op), k, sum)[0] for trip, sum in pairs]

        def from_trip(n: int, before: Sequence[Value]) -> Sequence[Value]:
            def finish(inner: Rewriter, _: Op) -> Value:
                total = shared[n]
                for k in range(n):
                    (total,) = inner.nested(op).inline(step_of(op), count + k, total)
                return total

            after = new.nested(loop, [Rule((reduce,), finish)]).inline(region, first + n, *before)
            if n + 1 == _TRIPS:
                return after
            return branch(first + n + 1 < stop, lambda: from_trip(n + 1, after), lambda: after)

        bulk = maximum(count - 1, 0) // lanes * lanes  # a vector would wait for the newest store
        older = branch(
            bulk > 0,
            lambda: reduce_over([bulk], zeros, steps, merge, expansion="reduce", lanes=lanes),
            lambda: zeros,
        )
        shared = for_range(bulk, count, steps, older)
        return from_trip(0, carried)

    return for_range(start, stop, block, initial, step=_TRIPS)
