"""What the routines share: float formats, polynomials, powers of two and rare paths."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from stepwell import Value
from stepwell.builder import Yields
from stepwell.structure import branch
from stepwell_arith import axioms as arith
from stepwell_arith.operators import anywhere, coerced, reinterpret, where
from stepwell_arith.types import NumberType, element_of

_LONGEST_CHAIN = 7


class Format(NamedTuple):
    """The layout of a float type."""

    width: int
    fraction_bits: int
    bias: int

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def shifter(self) -> float:
        """Adding this rounds to an integer, and leaves that plus the bias in the low bits."""
        return 1.5 * 2.0**self.fraction_bits + self.bias

    def encode(self, number: float) -> int:
        """The bits of a number."""
        return int(NumberType("f", self.width).literal(number).view(f"u{self.width // 8}"))

    def split(self, number: Fraction, count: int = 2, spare_bits: int = 0) -> list[float]:
        """Ever smaller floats, all of one sign, whose sum is nearly the positive number.

        The first can be multiplied exactly by an integer of `spare_bits` bits.
        """
        if not count or not number:
            return [0.0] * count
        unit = Fraction(2) ** (math.frexp(number)[1] - 1 - self.fraction_bits + spare_bits)
        first = number // unit * unit
        return [float(first), *self.split(number - first, count - 1)]

    def nearest_pair(self, number: Fraction) -> tuple[float, float]:
        """The nearest float, and what it lacks."""
        high = float(NumberType("f", self.width).literal(float(number)))
        return high, float(number - Fraction(high))


_FORMATS = {32: Format(32, 23, 127), 64: Format(64, 52, 1023)}


def format_of(x: Value) -> Format:
    return _FORMATS[element_of(x.type).bits]


def to_bits(x: Value) -> Value:
    return reinterpret(x, NumberType("u", format_of(x).width))


def from_bits(bits: Value) -> Value:
    return reinterpret(bits, NumberType("f", format_of(bits).width))


def top_bit_is_set(x: Value) -> Value:
    """Of a float, this is the sign, even for -0.0."""
    return reinterpret(x, NumberType("i", format_of(x).width)) < 0


def with_sign_of(x: Value, magnitude: Value) -> Value:
    """Multiply by the sign of x, which takes an instruction less than `copysign`."""
    return from_bits(to_bits(magnitude) ^ (to_bits(x) & (1 << format_of(x).width - 1)))


def at_most(x: Value, limit: float) -> Value:
    """One instruction, unlike `arith.min`. NaN stays."""
    return where(x > limit, limit, x)


def at_least(x: Value, limit: float) -> Value:
    return where(x < limit, limit, x)


def fma(x: Any, y: Any, z: Any) -> Value:
    return arith.fma(*coerced(x, y, z))


def polynomial(x: Value, by_width: Mapping[int, Sequence[float]]) -> Value:
    """Horner's rule. In a long one, the small terms form two chains that run side by side."""
    terms = by_width[format_of(x).width]
    if len(terms) <= _LONGEST_CHAIN:
        return _horner(x, terms)
    large = len(terms) // 3
    small = fma(_horner(x * x, terms[large + 1 :: 2]), x, _horner(x * x, terms[large::2]))
    return _horner(x, [*terms[:large], small])


def _horner(x: Value, terms: Sequence[Any]) -> Value:
    *rest, total = coerced(x, *terms)[1:]
    for term in reversed(rest):
        total = fma(total, x, term)
    return total


class Whole(NamedTuple):
    """A small integer in a float, held with `Format.shifter` added. No conversion is needed."""

    shifted: Value

    @staticmethod
    def nearest(x: Value, times: Fraction | None = None) -> Whole:
        shifter = format_of(x).shifter
        return Whole(x + shifter if times is None else fma(x, times, shifter))

    @property
    def value(self) -> Value:
        return self.shifted - format_of(self.shifted).shifter

    @property
    def power_of_two(self) -> Value:
        """2 to this power, which must be a normal float."""
        return from_bits(to_bits(self.shifted) << format_of(self.shifted).fraction_bits)


def unless_rare(
    rare: Value, usual: Callable[[], Yields], general: Callable[[], Yields]
) -> tuple[Value, ...]:
    """`general` if some lane is rare. In the other lanes it must give just what `usual` does."""
    return branch(arith.unlikely(anywhere(rare)), general, usual)
