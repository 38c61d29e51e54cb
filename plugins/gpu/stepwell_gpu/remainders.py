"""An exact `arith.fmod` for kernels. NVPTX's own rounds the quotient first."""

from __future__ import annotations

import math

from stepwell import Op, Replacement, Rewriter, Value, rule
from stepwell.structure import branch, repeat
from stepwell_arith import axioms as arith
from stepwell_arith.elementary.axioms import truncated_remainder
from stepwell_arith.operators import where
from stepwell_arith.types import lanes_of
from stepwell_arith.vectors import extract, pack


@rule(arith.fmod, truncated_remainder)
def divide_by_long_division(new: Rewriter, op: Op) -> Replacement:
    x, y = new.all(op.operands)
    if lanes := lanes_of(x.type):
        return pack(*(_fmod(extract(x, lane=at), extract(y, lane=at)) for at in range(lanes)))
    return _fmod(x, y)


def _fmod(x: Value, y: Value) -> Value:
    """Each subtraction is of numbers within a factor of two, and so is exact."""

    def double(part: Value) -> list[Value]:
        fits = part * 2.0 <= abs(x)
        return [fits, where(fits, part * 2.0, part)]

    def subtract(rest: Value, part: Value) -> list[Value]:
        return [part > abs(y), where(rest >= part, rest - part, rest), part * 0.5]

    def exact() -> Value:
        return arith.copysign(repeat([abs(x), *repeat([abs(y)], double)], subtract)[0], x)

    is_defined = (abs(x) < math.inf) & (abs(y) > 0.0)
    return branch(is_defined, exact, lambda: arith.constant(math.nan, x.type))[0]
