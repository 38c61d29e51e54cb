"""The elementary functions. As `expand_math` builds them, each is within 2 ulp everywhere."""

import numpy as np

from stepwell import Op, Replacement, Type, require
from stepwell_arith.axioms import alike, compare, constant, fma, lanewise
from stepwell_arith.types import dtype_of


@lanewise("arith.exp", np.exp, cost=18)
def exp(x: Type) -> Type:
    """e to the power x."""
    return alike("f", x)


@lanewise("arith.exp2", np.exp2, cost=17)
def exp2(x: Type) -> Type:
    """2 to the power x."""
    return alike("f", x)


@lanewise("arith.expm1", np.expm1, cost=23)
def expm1(x: Type) -> Type:
    """exp(x) - 1, accurate near 0."""
    return alike("f", x)


@lanewise("arith.log", np.log, cost=22)
def log(x: Type) -> Type:
    """The natural logarithm."""
    return alike("f", x)


@lanewise("arith.log2", np.log2, cost=26)
def log2(x: Type) -> Type:
    """The logarithm to base 2."""
    return alike("f", x)


@lanewise("arith.log10", np.log10, cost=28)
def log10(x: Type) -> Type:
    """The logarithm to base 10."""
    return alike("f", x)


@lanewise("arith.log1p", np.log1p, cost=36)
def log1p(x: Type) -> Type:
    """log(1 + x), accurate near 0."""
    return alike("f", x)


@lanewise("arith.sin", np.sin, cost=26)
def sin(x: Type) -> Type:
    """The sine."""
    return alike("f", x)


@lanewise("arith.cos", np.cos, cost=26)
def cos(x: Type) -> Type:
    """The cosine."""
    return alike("f", x)


@lanewise("arith.tan", np.tan, cost=48)
def tan(x: Type) -> Type:
    """The tangent."""
    return alike("f", x)


@lanewise("arith.asin", np.arcsin, cost=32)
def asin(x: Type) -> Type:
    """The inverse sine."""
    return alike("f", x)


@lanewise("arith.acos", np.arccos, cost=35)
def acos(x: Type) -> Type:
    """The inverse cosine."""
    return alike("f", x)


@lanewise("arith.atan", np.arctan, cost=32)
def atan(x: Type) -> Type:
    """The inverse tangent."""
    return alike("f", x)


@lanewise("arith.sinh", np.sinh, cost=32)
def sinh(x: Type) -> Type:
    """The hyperbolic sine."""
    return alike("f", x)


@lanewise("arith.cosh", np.cosh, cost=30)
def cosh(x: Type) -> Type:
    """The hyperbolic cosine."""
    return alike("f", x)


@lanewise("arith.tanh", np.tanh, cost=32)
def tanh(x: Type) -> Type:
    """The hyperbolic tangent."""
    return alike("f", x)


@lanewise("arith.asinh", np.arcsinh, cost=62)
def asinh(x: Type) -> Type:
    """The inverse hyperbolic sine."""
    return alike("f", x)


@lanewise("arith.acosh", np.arccosh, cost=60)
def acosh(x: Type) -> Type:
    """The inverse hyperbolic cosine."""
    return alike("f", x)


@lanewise("arith.atanh", np.arctanh, cost=50)
def atanh(x: Type) -> Type:
    """The inverse hyperbolic tangent."""
    return alike("f", x)


@lanewise("arith.cbrt", np.cbrt, cost=42)
def cbrt(x: Type) -> Type:
    """The cube root."""
    return alike("f", x)


@lanewise("arith.atan2", np.arctan2, cost=45)
def atan2(y: Type, x: Type) -> Type:
    """The angle of the point (x, y)."""
    return alike("f", y, x)


@lanewise("arith.hypot", np.hypot, cost=18)
def hypot(x: Type, y: Type) -> Type:
    """sqrt(x * x + y * y), with no needless overflow or underflow."""
    return alike("f", x, y)


@lanewise("arith.rem", np.fmod, cost=20)
def truncated_remainder(x: Type, y: Type) -> Type:
    """`fmod`, by one division as long as a float holds the quotient."""
    return alike("f", x, y)


@lanewise("arith.pow", np.power, cost=85)
def power(x: Type, y: Type) -> Type:
    """x to the power y, with C's special cases."""
    return alike("f", x, y)


@lanewise("arith.pow_halves", lambda x, count: np.power(x, x.dtype.type(count / 2)), cost=28)
def power_by_halves(x: Type, *, count: int) -> Type:
    """`pow` with the exponent count / 2, for a count of -3, -1, 1 or 3."""
    require(count in (-3, -1, 1, 3), "`count` must be -3, -1, 1 or 3")
    return alike("f", x)


@power.normalizer
def take_root_instead(op: Op) -> Replacement:
    x, y = op.operands
    is_by_halves = y.constant in (-1.5, -0.5, 0.5, 1.5)
    return power_by_halves(x, count=int(2 * y.constant)) if is_by_halves else None


@compare.normalizer
def compare_squares_instead(op: Op) -> Replacement:
    """hypot(x, y) > c  =>  x * x + y * y > the greatest square whose root rounds to c"""
    length, limit = op.operands[0].made_by(hypot), op.operands[1].constant
    if length is None or not 2.0**-20 <= (limit or 0) <= 2.0**20:
        return None
    (x, y), predicate = length.operands, op.attrs["predicate"]
    if predicate in ("eq", "ne"):
        return None
    root = dtype_of(x.type).type(limit)
    square, outward = root * root, type(root)(np.inf if predicate in ("gt", "le") else 0)
    while np.sqrt(beyond := np.nextafter(square, outward)) == root:
        square = beyond
    holds = compare(fma(x, x, y * y), constant(square, x.type), predicate=predicate)
    # An infinite part makes the length infinite, even beside a NaN.
    return holds if predicate[0] == "l" else holds | abs(x).eq(np.inf) | abs(y).eq(np.inf)


@lanewise("arith.ipow", lambda x, y: np.power(x, np.maximum(y, 0)), cost=30)
def integer_power(x: Type, y: Type) -> Type:
    """x to the power y, wrapping. A negative exponent counts as 0."""
    return alike("iu", x, y)
