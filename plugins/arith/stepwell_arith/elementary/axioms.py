"""The elementary functions. As `expand_math` builds them, each is within 2 ulp everywhere."""

import numpy as np

from stepwell import Type
from stepwell_arith.axioms import alike, lanewise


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


@lanewise("arith.pow", np.power, cost=85)
def power(x: Type, y: Type) -> Type:
    """x to the power y, with C's special cases."""
    return alike("f", x, y)


@lanewise("arith.ipow", lambda x, y: np.power(x, np.maximum(y, 0)), cost=30)
def integer_power(x: Type, y: Type) -> Type:
    """x to the power y, wrapping. A negative exponent counts as 0."""
    return alike("iu", x, y)
