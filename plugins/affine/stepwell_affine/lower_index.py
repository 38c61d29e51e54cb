"""Turn indices into i64. What ranges can fold, the builder folds first."""

from collections.abc import Sequence

from stepwell import (
    Context,
    Function,
    Op,
    Phase,
    Replacement,
    Rewriter,
    Type,
    Value,
    axioms_in,
    rule,
)
from stepwell.structure import const
from stepwell_affine import axioms as affine
from stepwell_affine import shorthands
from stepwell_affine.axioms import INDEX
from stepwell_affine.integers import ON_INTEGERS
from stepwell_affine.loops import fold, reduce, reduce_extents
from stepwell_affine.wrapping import take_wrapped_index, wrap_when_checking
from stepwell_arith import axioms as arith
from stepwell_arith.types import I64

_REPLACED_FIRST = [reduce, *axioms_in(shorthands)]


class ToIntegers(Rewriter):
    def convert(self, type: Type) -> Sequence[Type]:
        return (I64 if type is INDEX else type,)

    def is_untouched(self, op: Op) -> bool:
        # A region may pass an index from call to call, with no op that a rule would notice.
        return not op.regions and super().is_untouched(op)


@rule(reduce)
def reduce_in_order(new: Rewriter, op: Op) -> Replacement:
    """A reduction that no schedule has expanded becomes a nest of loops."""
    extents = new.all(reduce_extents(op))
    initial = new.all(op.operands[len(extents) :])
    return fold(extents, initial, lambda point, so_far: new.inline(op.regions[0], *point, *so_far))


@rule(const)
def lower_constant(new: Rewriter, op: Op) -> Replacement:
    return arith.constant(op.attrs["value"], I64) if op.result.type is INDEX else None


@rule(affine.compare)
def lower_decided_comparison(new: Rewriter, op: Op) -> Replacement:
    """Parsed IR is not yet normalized, and this is the last chance to drop a bounds check."""
    return None if op.is_normal else affine.decide_by_ranges(op)


@rule(*ON_INTEGERS)
def lower_arithmetic(new: Rewriter, op: Op) -> Value:
    return ON_INTEGERS[op.axiom](op, *new.all(op.operands))


_LOWERINGS = [lower_constant, lower_decided_comparison, lower_arithmetic]
_LOWERED = [axiom for each in _LOWERINGS for axiom in each.axioms]
RULES = [wrap_when_checking, take_wrapped_index, *_LOWERINGS]


def _run(function: Function, context: Context) -> Function:
    body, divisions = function.body, (affine.floordiv, affine.rem)
    is_raw = any(op.axiom in divisions and not op.is_normal for op in body.walk())
    if is_raw or not body.axioms.isdisjoint(_REPLACED_FIRST):
        # Nothing is reused, since parsed IR is not yet normalized.
        function = Rewriter([reduce_in_order]).function(function, reuse=False)
    return ToIntegers(context.rules).function(function)


LOWER_INDEX = Phase(
    "affine.lower_index",
    "Fold divisions by range analysis, and turn indices into i64.",
    _run,
    RULES,
    after=["buffer.lower_ptr"],
    removes=sorted({a.name for a in (*_LOWERED, *_REPLACED_FIRST) if a is not const}),
    always=True,
)
