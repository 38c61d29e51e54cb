"""Add small integers in the narrowest type that holds their total, which gives more lanes."""

from __future__ import annotations

import math
from collections.abc import Callable

from stepwell import BOOL, Op, Rewriter, Value
from stepwell_affine.loops import reduce_extents, reduce_over
from stepwell_affine.ranges import interval
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert
from stepwell_arith.types import I16, I32, U8, U16, kind_of, size_of
from stepwell_mem.axioms import HOST
from stepwell_schedule.accesses import accesses_in


def _summed(reduction: Op) -> Value | None:
    """The bool or the integer that a sum from zero widens and adds."""
    step, merge = reduction.regions
    total = step.yields[0].made_by(arith.add)
    if len(step.yields) > 1 or not total or [op.axiom for op in merge.ops] != [arith.add]:
        return None
    before, widened = step.params[-1], total.operands[1].made_by(arith.cast)
    users = [op for op in step.walk() if before in op.operands]
    if not widened or users != [total] or reduction.operands[-1].constant != 0:
        return None
    (term,) = widened.operands
    return term if kind_of(term.type) in "biu" and kind_of(before.type) in "iu" else None


def narrowed(new: Rewriter, reduction: Op) -> Callable[[], Value] | None:
    """What builds the narrower sum, if there is one."""
    if (term := _summed(reduction)) is None:
        return None
    if any(access.buffer.type.space != HOST for access in accesses_in([reduction])):
        return None
    extents, wide = new.all(reduce_extents(reduction)), reduction.result.type
    count = math.prod(max(interval(extent)[1], 1) for extent in extents)
    least, greatest = (count * end for end in ((0, 1) if term.type is BOOL else term.type.limits))
    fitting = (t for t in (U8, U16, I16, I32) if t.limits[0] <= least and greatest <= t.limits[1])
    if size_of(narrow := next(fitting, wide)) >= size_of(wide):
        return None

    def step(*args: Value) -> Value:
        inner = new.nested(reduction)
        inner.inline(reduction.regions[0], *args[:-1], arith.constant(0, wide))
        return arith.add(args[-1], convert(inner[term], narrow))

    zero = arith.constant(0, narrow)
    return lambda: convert(reduce_over(extents, [zero], step, arith.add)[0], wide)
