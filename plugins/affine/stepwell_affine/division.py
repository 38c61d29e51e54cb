"""Remove divisions of indices, wherever ranges show that nothing carries."""

import math

from stepwell import Function, Op, Replacement, Value, require
from stepwell.verify import VERIFIES
from stepwell_affine.axioms import floordiv, index, rem
from stepwell_affine.forms import Form
from stepwell_affine.ranges import at_most, form, interval, less

_TRUSTED = 2**61


@VERIFIES.implement(floordiv, rem)
def forbid_zero_divisor(op: Op, function: Function) -> None:
    require(op.operands[1].constant != 0, f"{op.axiom.name} divides by the constant 0")


@floordiv.normalizer
@rem.normalizer
def fold_division(op: Op) -> Replacement:
    x, divisor = map(form, op.operands)
    if divisor == 0:
        return index(0)
    if x.constant is not None and divisor.constant:
        quotient, remainder = map(index, divmod(x.constant, divisor.constant))
    elif found := _without_carry(x, divisor):
        quotient, remainder = map(index, found)
    elif peeled := _peel(x, divisor.constant or 0):
        quotient, remainder = peeled
    else:
        return None
    return quotient if op.axiom is floordiv else remainder


def _without_carry(x: Form, divisor: Form) -> tuple[Form, Form] | None:
    """The quotient and remainder, if x is a multiple of the divisor plus less than the divisor."""
    quotient, rest = x.divide(divisor)
    if (number := divisor.constant or 0) > 0:
        least, greatest = interval(rest)
        if abs(least) <= _TRUSTED and (carry := least // number) == greatest // number:
            return quotient + carry, rest - carry * number
    return (quotient, rest) if at_most(0, rest) and less(rest, divisor) else None


def _peel(x: Form, divisor: int) -> tuple[Value, Value] | None:
    """(g * high + low) floordiv (g * n)  =>  high floordiv n, for the largest g with low < g."""
    factors, common = set(), divisor
    for coefficient in sorted((abs(c) for _, c in x.ordered()), reverse=True):
        common = math.gcd(common, coefficient)
        factors |= {common, math.gcd(divisor, coefficient)}
    for factor in sorted(factors, reverse=True):
        if 1 < factor < divisor and (parts := _without_carry(x, Form.of(factor))):
            high, low = map(index, parts)
            return high // (divisor // factor), high % (divisor // factor) * factor + low
    return None
