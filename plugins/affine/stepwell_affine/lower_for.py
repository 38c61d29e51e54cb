"""Turn counted loops into the core's branch and loop."""

from stepwell import Op, Phase, Replacement, Rewriter, Value, rule
from stepwell.structure import branch, const, repeat
from stepwell_affine.axioms import INDEX, max_
from stepwell_affine.loops import for_
from stepwell_affine.ranges import LEAST
from stepwell_arith.axioms import maximum


def _step_back(stop: Value, step: int) -> Value:
    """stop - step, or the least integer if that would wrap."""
    greater = max_ if stop.type is INDEX else maximum
    return greater(stop, const(value=LEAST + step, type=stop.type)) - step


@rule(for_)
def lower_counted_loop(new: Rewriter, op: Op) -> Replacement:
    """for i in start..stop: body  =>  if start < stop: do body while ++i < stop"""
    start, stop, *initial = new.all(op.operands)
    step = op.attrs.get("step", 1)
    limit = _step_back(stop, step) if step > 1 else None

    def trip(i: Value, *carried: Value) -> list[Value]:
        yielded = new.inline(op.regions[0], i, *carried)
        following = i + step
        # A step above 1 may wrap past the greatest integer, so the test comes before it.
        return [following < stop if limit is None else i < limit, following, *yielded]

    return branch(start < stop, lambda: repeat([start, *initial], trip)[1:], lambda: initial)


LOWER_FOR = Phase(
    "affine.lower_for",
    "Turn counted loops into the core's loops.",
    rules=[lower_counted_loop],
    after=["affine.outline_parallel", "mem.add_mem"],
    removes=["affine.for"],
)
