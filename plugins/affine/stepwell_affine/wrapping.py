"""Indices that count from the end if they are negative, and the checks that go with them."""

from __future__ import annotations

from stepwell import Op, Replacement, Rewriter, Value, active, rule
from stepwell.structure import branch, check
from stepwell_affine.axioms import compare, from_int, select
from stepwell_affine.forms import Form
from stepwell_affine.ranges import form
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert
from stepwell_arith.types import I64, U64


def _compared(condition: Value, predicate: str) -> tuple[Value, ...]:
    made = condition.made_by(compare)
    return made.operands if made and made.attrs["predicate"] == predicate else ()


def checked_range(op: Op) -> tuple[Value, Value, Value] | None:
    """`low`, `high` and `n`, for a check that `low >= -n and high < n`."""
    both = op.operands[0].made_by(arith.and_) if op.axiom is check else None
    match both and (*_compared(both.operands[0], "ge"), *_compared(both.operands[1], "lt")):
        case low, least, high, n if form(least) == -form(n):
            return low, high, n
    return None


def wrapped(op: Op) -> tuple[Value, Form] | None:
    """`at` and `n`, for the select `at + n if at < 0 else at`."""
    condition, moved, at = op.operands
    match _compared(condition, "lt"):
        case tested, zero if tested is at and zero.constant == 0:
            return at, form(moved) - form(at)
    return None


@rule(check)
def wrap_when_checking(new: Rewriter, op: Op) -> Replacement:
    """Data seldom holds a negative index, so one unsigned test sends both cases aside."""
    match checked_range(op):
        case low, high, n if low is high and low.made_by(from_int) and not op.results:
            at, extent = new[low], new[n]
        case _:
            return None

    def from_end() -> Value:
        new.clone(op)
        return arith.add(at, extent)

    limit = arith.maximum(extent, arith.constant(0, I64))  # ranges may no longer show its sign
    is_outside = arith.unlikely(convert(at, U64) >= convert(limit, U64))
    active().remember((wrapped, at, form(n)), lambda: branch(is_outside, from_end, lambda: at))
    return ()


@rule(select)
def take_wrapped_index(new: Rewriter, op: Op) -> Replacement:
    builder, found = active(), wrapped(op)
    return found and builder.scope.lookup((wrapped, new[found[0]], found[1]), builder.top)
