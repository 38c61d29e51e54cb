"""What each ufunc does to one element of each operand, once those have the dtypes of its loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stepwell import BOOL, Value
from stepwell_arith import axioms as arith
from stepwell_arith.elementary import axioms as elementary
from stepwell_arith.operators import convert, reinterpret, where
from stepwell_arith.types import F64, I32, I64, U64, kind_of, size_of
from stepwell_numpy.bit_kernels import BIT_KERNELS
from stepwell_numpy.trace import current

type Kernel = Callable[..., Any]


def _by_kind(default: Kernel, **special: Kernel) -> Kernel:
    """A kernel for each of NumPy's kinds that needs one of its own: b, i, u or f."""
    return lambda x, *rest: special.get(kind_of(x.type), default)(x, *rest)


def _same(x: Value) -> Value:
    return x


def _always(flag: bool) -> Kernel:
    return lambda x: arith.constant(flag, BOOL)


def is_nan(x: Value) -> Value:
    return x.ne(x) if kind_of(x.type) == "f" else arith.constant(False, BOOL)


def _compare(predicate: str, x: Value, y: Value) -> Value:
    if x.type is y.type:
        return arith.compare(x, y, predicate=predicate)
    # int64 against uint64, which NumPy compares exactly.
    signed = x if x.type is I64 else y
    if_negative = arith.PREDICATES[predicate](int(x is not signed), int(y is not signed))
    unsigned = arith.compare(convert(x, U64), convert(y, U64), predicate=predicate)
    return where(signed < 0, if_negative, unsigned)


def float_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """The floored quotient and its remainder, rounded as Python and NumPy round them."""
    rest = elementary.truncated_remainder(x, y)
    is_short = rest.ne(0.0) & (y < 0.0).ne(rest < 0.0)
    exact = where(is_short, (x - rest) / y - 1.0, (x - rest) / y)
    floored = arith.floor(exact)
    nearest = where(exact - floored > 0.5, floored + 1.0, floored)
    zero = arith.constant(0.0, x.type)
    quotient = where(y.eq(0.0), x / y, where(exact.eq(0.0), arith.copysign(zero, x / y), nearest))
    return quotient, where(rest.eq(0.0), arith.copysign(zero, y), where(is_short, rest + y, rest))


def _truncated_remainder(x: Value, y: Value) -> Value:
    floored = x % y
    return where(floored.ne(0) & (x < 0).ne(y < 0), floored - y, floored)


def _repeated(x: Value, count: int) -> Value:
    if count <= 1:
        return x if count else arith.constant(1, x.type)
    half = _repeated(x, count // 2)
    return half * half * x if count % 2 else half * half


def power(x: Value, y: Value) -> Value:
    """Small constant exponents multiply, where that stays within 2 ulp."""
    known = y.constant
    if kind_of(x.type) != "f":
        return elementary.integer_power(x, y) if known is None or known < 0 else _repeated(x, known)
    if known in (0, 1, 2, 3):
        return _repeated(x, int(known))
    if known == -1:
        return 1.0 / x
    if x.type is not F64 and known in range(-6, 7):
        wide = _repeated(convert(x, F64), abs(int(known)))
        return convert(wide if known > 0 else 1.0 / wide, x.type)
    return elementary.power(x, y)


def _sign(x: Value) -> Value:
    one, zero = (arith.constant(n, x.type) for n in (1, 0))
    return where(x > 0, one, where(x < 0, -one, where(x.eq(0), zero, x)))


def _sign_bit(x: Value) -> Value:
    return reinterpret(x, I64 if size_of(x.type) == 8 else I32) < 0


def _ignoring_nan(extreme: Kernel) -> Kernel:
    return lambda x, y: where(is_nan(x), y, where(is_nan(y), x, extreme(x, y)))


def _log_of_sum(exp: Kernel, scale: float, x: Value, y: Value) -> Value:
    gap = elementary.log1p(exp(-abs(x - y))) * scale
    return where(x.eq(y), x + math.log(2) * scale, arith.maximum(x, y) + gap)


def _logical(combine: Kernel) -> Kernel:
    return lambda *xs: combine(*(convert(x, BOOL) for x in xs))


def _scaled(numerator: float, denominator: float) -> Kernel:
    def kernel(x: Value) -> Value:
        return x * (arith.constant(numerator, x.type) / denominator)

    return kernel


_minimum = _by_kind(arith.minimum, b=arith.and_)
_maximum = _by_kind(arith.maximum, b=arith.or_)
_COMPARISONS = {
    np.equal: "eq",
    np.not_equal: "ne",
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
}
COMPARISONS = frozenset(_COMPARISONS)
_ELEMENTARY = {
    axiom.evaluate: axiom
    for axiom in vars(elementary).values()
    if isinstance(getattr(axiom, "evaluate", None), np.ufunc)
}


def kernel_of(ufunc: Any) -> Kernel:
    """A plugin of the function being compiled may have given an axiom for it."""
    return current().kernels.get(ufunc) or KERNELS[ufunc]


KERNELS: dict[Any, Kernel] = {
    **_ELEMENTARY,
    **BIT_KERNELS,
    **{ufunc: partial(_compare, predicate) for ufunc, predicate in _COMPARISONS.items()},
    np.add: _by_kind(arith.add, b=arith.or_),
    np.subtract: arith.sub,
    np.multiply: _by_kind(arith.mul, b=arith.and_),
    np.divide: arith.div,
    np.floor_divide: _by_kind(arith.floordiv, f=lambda x, y: float_divmod(x, y)[0]),
    np.remainder: _by_kind(arith.mod, f=lambda x, y: float_divmod(x, y)[1]),
    np.divmod: _by_kind(lambda x, y: (x // y, x % y), f=float_divmod),
    np.fmod: _by_kind(arith.mod, i=_truncated_remainder, f=elementary.truncated_remainder),
    np.power: power,
    np.float_power: power,
    np.square: lambda x: x * x,
    np.sqrt: arith.sqrt,
    np.reciprocal: _by_kind(lambda x: convert(1.0 / convert(x, F64), x.type), f=lambda x: 1.0 / x),
    np.negative: arith.neg,
    np.positive: _same,
    np.conjugate: _same,
    np.absolute: _by_kind(arith.absolute, b=_same, u=_same),
    np.fabs: arith.absolute,
    np.sign: _sign,
    np.signbit: _sign_bit,
    np.copysign: arith.copysign,
    np.heaviside: lambda x, at_zero: where(x.eq(0), at_zero, where(x < 0, 0, _sign(x))),
    np.minimum: _minimum,
    np.maximum: _maximum,
    np.fmin: _ignoring_nan(_minimum),
    np.fmax: _ignoring_nan(_maximum),
    np.floor: _by_kind(_same, f=arith.floor),
    np.ceil: _by_kind(_same, f=arith.ceil),
    np.trunc: _by_kind(_same, f=arith.trunc),
    np.rint: arith.rint,
    np.isnan: is_nan,
    np.isinf: _by_kind(_always(False), f=lambda x: abs(x).eq(np.inf)),
    np.isfinite: _by_kind(_always(True), f=lambda x: abs(x) < np.inf),
    np.logical_and: _logical(arith.and_),
    np.logical_or: _logical(arith.or_),
    np.logical_xor: _logical(arith.xor),
    np.logical_not: _logical(arith.not_),
    np.bitwise_and: arith.and_,
    np.bitwise_or: arith.or_,
    np.bitwise_xor: arith.xor,
    np.invert: arith.not_,
    np.left_shift: arith.shl,
    np.right_shift: arith.shr,
    np.logaddexp: partial(_log_of_sum, elementary.exp, 1.0),
    np.logaddexp2: partial(_log_of_sum, elementary.exp2, 1 / math.log(2)),
    **dict.fromkeys((np.radians, np.deg2rad), _scaled(math.pi, 180.0)),
    **dict.fromkeys((np.degrees, np.rad2deg), _scaled(180.0, math.pi)),
}
