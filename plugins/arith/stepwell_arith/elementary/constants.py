"""Mathematical constants as fractions, far more precise than any float."""

from fractions import Fraction

_BITS = 1400  # reducing the greatest float64 modulo pi takes about 1,200


def _odd_series(n: int, sign: int) -> Fraction:
    """atanh(1 / n) if the sign is 1, and atan(1 / n) if it is -1."""
    total, power, i = 0, (1 << _BITS) // n, 0
    while power:
        total += sign**i * (power // (2 * i + 1))
        power, i = power // (n * n), i + 1
    return Fraction(total, 1 << _BITS)


LN2 = 2 * _odd_series(3, 1)
LN10 = 3 * LN2 + 2 * _odd_series(9, 1)
HALF_PI = 8 * _odd_series(5, -1) - 2 * _odd_series(239, -1)
