"""Turn counted loops into the core's branch and loop."""

from stepwell import Op, Phase, Replacement, Rewriter, Value, rule
from stepwell.structure import branch, repeat
from stepwell_affine.loops import for_


@rule(for_)
def lower_counted_loop(new: Rewriter, op: Op) -> Replacement:
    """for i in start..stop: body  =>  if start < stop: do body while ++i < stop"""
    start, stop, *initial = new.all(op.operands)

    def trip(i: Value, *carried: Value) -> list[Value]:
        yielded = new.inline(op.regions[0], i, *carried)
        following = i + op.attrs.get("step", 1)
        return [following < stop, following, *yielded]

    return branch(start < stop, lambda: repeat([start, *initial], trip)[1:], lambda: initial)


LOWER_FOR = Phase(
    "affine.lower_for",
    "Turn counted loops into the core's loops.",
    rules=[lower_counted_loop],
    after=["affine.outline_parallel", "mem.add_mem"],
    removes=["affine.for"],
)
