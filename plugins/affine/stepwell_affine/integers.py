"""What each index op is on i64, or lane by lane on vectors of them."""

import functools
import operator
from collections.abc import Callable

from stepwell import Axiom, Op, Value
from stepwell_affine import axioms as affine
from stepwell_affine.ranges import at_most
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert
from stepwell_arith.types import I64, U64


def _sum(op: Op, *terms: Value) -> Value:
    zero = total = arith.constant(0, terms[0].type if terms else I64)
    for term, coefficient in zip(terms, op.attrs["coefficients"], strict=True):
        if coefficient == -1:
            total -= term
        else:
            scaled = term if coefficient == 1 else term * coefficient
            total = scaled if total is zero else total + scaled
    offset = int(op.attrs.get("offset", 0))
    return total + offset if offset else total


def _division(op: Op, *operands: Value) -> Value:
    """Unsigned division is faster, and the same where nothing is negative."""
    type = U64 if all(at_most(0, operand) for operand in op.operands) else I64
    x, divisor = (convert(operand, type) for operand in operands)
    return convert(x // divisor if op.axiom is affine.floordiv else x % divisor, I64)


def _like(counterpart: Axiom) -> Callable[..., Value]:
    return lambda op, *operands: counterpart(*operands, **op.attrs)


ON_INTEGERS: dict[Axiom, Callable[..., Value]] = {
    affine.sum_: _sum,
    affine.mul: lambda op, *factors: functools.reduce(operator.mul, factors),
    affine.floordiv: _division,
    affine.rem: _division,
    affine.min_: _like(arith.minimum),
    affine.max_: _like(arith.maximum),
    affine.select: _like(arith.select),
    affine.compare: _like(arith.compare),
    **dict.fromkeys(
        (affine.from_int, affine.to_int, affine.likely, affine.within), lambda op, x, *_: x
    ),
}
"""Each takes the op, and then its operands as integers."""
