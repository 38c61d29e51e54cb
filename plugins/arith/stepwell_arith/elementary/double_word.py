"""Numbers of twice the precision, as the unevaluated sum of two floats."""

from typing import NamedTuple

from stepwell import Value
from stepwell_arith.elementary.floats import fma


class Pair(NamedTuple):
    high: Value
    low: Value


def exact_sum(large: Value | float, small: Value) -> Pair:
    """`large` must be a multiple of the last place of `small`, as it is if it is the larger."""
    high = large + small
    return Pair(high, (large - high) + small)


def exact_product(x: Value, y: Value | float) -> Pair:
    high = x * y
    return Pair(high, fma(x, y, -high))


def product(x: Pair, y_high: Value | float, y_low: Value | float | None = None) -> Pair:
    high, low = exact_product(x.high, y_high)
    low = fma(x.low, y_high, low)
    return Pair(high, low if y_low is None else fma(x.high, y_low, low))
