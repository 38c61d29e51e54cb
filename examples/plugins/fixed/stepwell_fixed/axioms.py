"""The type and its ops. The reference value of a fixed-point number is its bits, as an int32."""

from typing import Any

import numpy as np

from stepwell import Type, axiom, require
from stepwell_arith.types import F64, I32


class FixedType(Type):
    """32 bits with a sign, of which `point` lie after the point."""

    keyword = "fixed"
    point: int

    def __post_init__(self) -> None:
        require(type(self.point) is int and 0 <= self.point < 32, "the point must be 0 to 31")


def _saturated(exact: float) -> Any:
    return np.int32(min(max(exact, I32.limits[0]), I32.limits[1]))


@axiom("fixed.from_float", total=True)
def from_float(x: Type, *, point: int) -> Type:
    """The nearest fixed-point number. NaN gives 0."""
    require(x is F64, "it takes an f64")
    return FixedType(point)


@from_float.semantics
def _(x: Any, point: int) -> Any:
    return _saturated(0 if np.isnan(x) else np.rint(x * 2.0**point))


@axiom("fixed.to_float", total=True, semantics=lambda x, point: np.float64(x) / 2.0**point)
def to_float(x: Type, *, point: int) -> Type:
    """The same number as an f64."""
    require(x is FixedType(point), f"it takes a fixed<{point}>")
    return F64


@axiom("fixed.add", total=True, semantics=lambda x, y: _saturated(int(x) + int(y)))
def add(x: Type, y: Type) -> Type:
    """x + y, saturating. It also works on the bits, as an i32."""
    require(x is y and (x is I32 or isinstance(x, FixedType)), "it takes two of one fixed type")
    return x


@axiom("fixed.mul", total=True, semantics=lambda x, y, point: _saturated(int(x) * int(y) >> point))
def mul(x: Type, y: Type, *, point: int) -> Type:
    """x * y, rounded down and saturating. It also works on the bits, as an i32."""
    require(x is y and x in (FixedType(point), I32), f"it takes two of fixed<{point}>")
    return x
