"""Turn indices into i64. What ranges can fold, the builder folds first."""

from collections.abc import Sequence

from stepwell import Context, Function, Op, Phase, Replacement, Rewriter, Type, Value, rule
from stepwell.structure import const
from stepwell_affine import axioms as affine
from stepwell_affine.axioms import INDEX
from stepwell_affine.ranges import at_most
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert
from stepwell_arith.types import I64, U64

_COUNTERPARTS = {
    affine.min_: arith.minimum,
    affine.max_: arith.maximum,
    affine.select: arith.select,
    affine.compare: arith.compare,
}


class ToIntegers(Rewriter):
    def convert(self, type: Type) -> Sequence[Type]:
        return (I64 if type is INDEX else type,)


@rule(const)
def lower_constant(new: Rewriter, op: Op) -> Replacement:
    return arith.constant(op.attrs["value"], I64) if op.result.type is INDEX else None


@rule(affine.sum_)
def lower_sum(new: Rewriter, op: Op) -> Value:
    total = arith.constant(0, I64)
    for term, coefficient in zip(new.all(op.operands), op.attrs["coefficients"], strict=True):
        total = total - term if coefficient == -1 else total + term * coefficient
    return total + op.attrs.get("offset", 0)


@rule(affine.mul)
def lower_product(new: Rewriter, op: Op) -> Value:
    total, *factors = new.all(op.operands)
    for factor in factors:
        total *= factor
    return total


@rule(affine.floordiv, affine.rem)
def lower_division(new: Rewriter, op: Op) -> Value:
    """Unsigned division is faster, and the same where nothing is negative."""
    type = U64 if all(at_most(0, operand) for operand in op.operands) else I64
    x, divisor = (convert(operand, type) for operand in new.all(op.operands))
    return convert(x // divisor if op.axiom is affine.floordiv else x % divisor, I64)


@rule(*_COUNTERPARTS)
def lower_to_counterpart(new: Rewriter, op: Op) -> Value:
    return _COUNTERPARTS[op.axiom](*new.all(op.operands), **op.attrs)


@rule(affine.from_int, affine.to_int, affine.likely)
def drop_conversion(new: Rewriter, op: Op) -> Replacement:
    return new.all(op.operands)


RULES = [
    lower_constant,
    lower_sum,
    lower_product,
    lower_division,
    lower_to_counterpart,
    drop_conversion,
]


def _run(function: Function, context: Context) -> Function:
    if not function.body.axioms.isdisjoint([affine.floordiv, affine.rem]):
        function = Rewriter().function(function, reuse=False)  # parsed IR is not yet normalized
    return ToIntegers(context.rules).function(function)


LOWER_INDEX = Phase(
    "affine.lower_index",
    "Fold divisions by range analysis, and turn indices into i64.",
    _run,
    RULES,
    after=["buffer.lower_ptr"],
    removes=[axiom.name for each in RULES for axiom in each.axioms if axiom is not const],
    always=True,
)
