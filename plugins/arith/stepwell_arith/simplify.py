"""Normalizers. Each keeps every bit of the result, for NaN, infinity and -0.0 too."""

import math
from collections.abc import Callable, Sequence

from stepwell import Axiom, Op, Region, Replacement, Rewriter, Rule, Type, Value
from stepwell.structure import check, if_
from stepwell_arith import axioms as arith
from stepwell_arith.types import kind_of, size_of

_MOST_SPECULATED_COST = 4

SELECTS: dict[Type, Callable[[Value, Value, Value], Value]] = {}
"""What builds `select` for other plugins' scalar types."""


def _drop_identity(axiom: Axiom, identity: int, commutes: bool, kinds: str = "biu") -> None:
    @axiom.normalizer
    def drop_identity(op: Op) -> Replacement:
        x, y = op.operands
        if y.constant == identity and kind_of(x.type) in kinds:
            return x
        return y if commutes and x.constant == identity and kind_of(x.type) in kinds else None


for _axiom in (arith.add, arith.or_, arith.xor):
    _drop_identity(_axiom, 0, commutes=True)
for _axiom in (arith.sub, arith.shl, arith.shr):
    _drop_identity(_axiom, 0, commutes=False)
_drop_identity(arith.mul, 1, commutes=True, kinds="iuf")
_drop_identity(arith.and_, 1, commutes=True, kinds="b")
_drop_identity(arith.floordiv, 1, commutes=False)


@arith.and_.normalizer
@arith.or_.normalizer
def absorb(op: Op) -> Replacement:
    x, y = op.operands
    absorbing = op.axiom is arith.or_
    return x if x is y or x.constant is absorbing else y if y.constant is absorbing else None


@arith.not_.normalizer
@arith.neg.normalizer
def cancel_involution(op: Op) -> Replacement:
    inner = op.operands[0].made_by(op.axiom)
    return inner.operands[0] if inner else None


@arith.div.normalizer
def multiply_by_exact_reciprocal(op: Op) -> Replacement:
    x, y = op.operands
    fraction, exponent = math.frexp(y.constant or 0)
    if abs(fraction) != 0.5 or abs(exponent) > 100:
        return None
    return arith.mul(x, arith.constant(1 / y.constant, y.type))


@arith.cast.normalizer
@arith.bitcast.normalizer
def drop_conversion_to_same_type(op: Op) -> Replacement:
    return op.operands[0] if op.operands[0].type is op.result.type else None


@arith.cast.normalizer
def undo_widening(op: Op) -> Replacement:
    inner = op.operands[0].made_by(arith.cast)
    if inner is None or inner.operands[0].type is not op.result.type:
        return None
    narrow, wide = op.result.type, inner.result.type
    keeps = kind_of(narrow) != "f" or kind_of(wide) == "f"
    return inner.operands[0] if keeps and size_of(wide) > size_of(narrow) else None


@arith.select.normalizer
def select_known_side(op: Op) -> Replacement:
    condition, x, y = op.operands
    if x is y or condition.constant is not None:
        return x if condition.constant else y
    is_condition = x.constant is True and y.constant is False and x.type is condition.type
    return condition if is_condition else None


@arith.select.normalizer
def take_extreme_instead(op: Op) -> Replacement:
    """x < y ? x : y  =>  min(x, y), for integers"""
    test, x, y = op.operands[0].made_by(arith.compare), *op.operands[1:]
    if test is None or kind_of(x.type) not in "iu" or set(test.operands) != {x, y}:
        return None
    if (side := test.attrs["predicate"][0]) not in "lg":
        return None
    return (arith.minimum if (side == "l") == (test.operands[0] is x) else arith.maximum)(x, y)


@arith.select.normalizer
def select_operand_instead(op: Op) -> Replacement:
    """c ? x ^ k : x  =>  x ^ (c ? k : 0), where the choice need not wait for x"""
    condition, changed, x = op.operands
    made = changed.made_by(arith.xor) or changed.made_by(arith.or_) or changed.made_by(arith.add)
    if made is None or made.operands[0] is not x or kind_of(x.type) not in "iu":
        return None
    k = made.operands[1]
    zero = arith.constant(0, x.type)
    return None if k.constant is None else made.axiom(x, arith.select(condition, k, zero))


@arith.accumulate.normalizer
def accumulate_product(op: Op) -> Replacement:
    total, term = op.operands
    product = term.made_by(arith.mul)
    return arith.mul_add(*product.operands, total) if product else None


@if_.normalizer
def select_between_cheap_branches(op: Op) -> Replacement:
    """if c { cheap } else { cheap }  =>  both, then a select"""
    selects = [SELECTS.get(result.type, arith.select) for result in op.results]
    is_plain = all(v.type in SELECTS or kind_of(v.type) != "?" for v in op.results)
    if not (is_plain and all(map(_is_cheap, op.regions))):
        return None
    test = op.operands[0]
    if test.made_by(arith.unlikely) and op.effects:  # the branch is there to spare a check
        return None
    sides = map(_speculated, op.regions, (~test, test))
    return [select(test, x, y) for select, x, y in zip(selects, *sides, strict=True)]


def _speculated(region: Region, is_skipped: Value) -> Sequence[Value]:
    def excuse(new: Rewriter, op: Op) -> Replacement:
        holds, *details = new.all(op.operands)
        return check.emit(holds | is_skipped, *details, **op.attrs)

    return Rewriter([Rule((check,), excuse)]).inline(region)


def _is_cheap(region: Region) -> bool:
    def cost(op: Op) -> float:
        is_plain_check = op.axiom is check and not op.results
        return 1 if is_plain_check else arith.LANEWISE.get(op.axiom, math.inf)

    return sum(map(cost, region.ops)) <= _MOST_SPECULATED_COST
