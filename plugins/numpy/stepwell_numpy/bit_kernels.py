"""The kernels that take numbers apart: into bits, into fraction and exponent, into divisors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stepwell import Value
from stepwell.structure import repeat
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert, reinterpret, where
from stepwell_arith.types import F16, I32, U8, NumberType, dtype_of, kind_of


def _bits(x: Value) -> Value:
    return reinterpret(x, NumberType("i", x.type.bits))


def limits_of(x: Value) -> Any:
    return np.finfo(dtype_of(x.type))


def _modf(x: Value) -> tuple[Value, Value]:
    whole = arith.trunc(x)
    return arith.copysign(where(x.eq(whole), 0.0, x - whole), x), whole


def _frexp(x: Value) -> tuple[Value, Value]:
    limits = limits_of(x)
    digits, of_half = limits.nmant, limits.maxexp - 2
    is_subnormal = abs(x) < float(limits.tiny)
    bits = _bits(where(is_subnormal, x * 2.0**digits, x))
    exponent = ((bits >> digits) & (2 * limits.maxexp - 1)) - of_half
    fraction = reinterpret(bits - (exponent << digits), x.type)
    exponent = convert(where(is_subnormal, exponent - digits, exponent), I32)
    is_ordinary = x.ne(0.0) & (abs(x) < np.inf)
    return where(is_ordinary, fraction, x), where(is_ordinary, exponent, 0)


def _clamped(n: Value, most: int) -> Value:
    return where(n < -most, -most, where(n > most, most, n))


def _ldexp(x: Value, n: Value) -> Value:
    """Two factors, of which only the second can round."""
    limits, (fraction, exponent) = limits_of(x), _frexp(x)
    reach = limits.maxexp + 2 * limits.nmant
    total = _clamped(convert(_clamped(n, 2 * reach), I32) + exponent, reach)
    for part in (total >> 1, total - (total >> 1)):
        biased = convert(part + (limits.maxexp - 1), _bits(x).type)
        fraction *= reinterpret(biased << limits.nmant, x.type)
    return fraction


def _nextafter(x: Value, y: Value) -> Value:
    moved = reinterpret(where((x < y).eq(x > 0.0), _bits(x) + 1, _bits(x) - 1), x.type)
    least = arith.copysign(arith.constant(limits_of(x).smallest_subnormal, x.type), y)
    tied = x if x.type is F16 else y  # which shows in the sign of a zero
    return where(x.ne(x) | y.ne(y), x + y, where(x.eq(y), tied, where(x.eq(0.0), least, moved)))


def _spacing(x: Value) -> Value:
    if x.type is F16:  # NumPy looks upwards for these, and away from zero for the others
        away = _nextafter(x, arith.constant(np.inf, F16))
    else:
        away = reinterpret(_bits(where(x.eq(0.0), 0.0, x)) + 1, x.type)
    return where(abs(x) < np.inf, away - x, np.nan)


def _magnitude(x: Value) -> Value:
    """Unsigned, which also holds that of the least integer."""
    return convert(abs(x), NumberType("u", x.type.bits)) if kind_of(x.type) == "i" else x


def _bitwise_count(x: Value) -> Value:
    """Count in pairs of bits, then in nibbles and in bytes, and add the bytes up in the top one."""
    n, ones = _magnitude(x), (1 << x.type.bits) - 1
    n -= (n >> 1) & (ones // 3)
    n = (n & (ones // 5)) + ((n >> 2) & (ones // 5))
    n = (n + (n >> 4)) & (ones // 17)
    return convert((n * (ones // 255)) >> (x.type.bits - 8), U8)


def _common_divisor(x: Value, y: Value) -> Value:
    def step(a: Value, b: Value) -> list[Value]:
        rest = a % b  # 0 if b is
        return [rest.ne(0), where(b.eq(0), a, b), rest]

    return repeat([_magnitude(x), _magnitude(y)], step)[0]


BIT_KERNELS: dict[Any, Callable[..., Any]] = {
    np.modf: _modf,
    np.frexp: _frexp,
    np.ldexp: _ldexp,
    np.nextafter: _nextafter,
    np.spacing: _spacing,
    np.bitwise_count: _bitwise_count,
    np.gcd: lambda x, y: convert(_common_divisor(x, y), x.type),
    np.lcm: lambda x, y: convert(_magnitude(x) // _common_divisor(x, y) * _magnitude(y), x.type),
}
