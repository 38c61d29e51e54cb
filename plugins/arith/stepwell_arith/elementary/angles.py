"""Take whole quarter turns off an angle of any size."""

from collections.abc import Callable, Sequence

from stepwell import Value
from stepwell.structure import repeat
from stepwell_arith import axioms as arith
from stepwell_arith import vectors
from stepwell_arith.elementary.constants import HALF_PI
from stepwell_arith.elementary.double_word import Pair, exact_product, exact_sum, product
from stepwell_arith.elementary.floats import (
    Whole,
    fma,
    format_of,
    to_bits,
    unless_rare,
    with_sign_of,
)
from stepwell_arith.expand_math import subroutine
from stepwell_arith.operators import broadcast, convert, reinterpret, where
from stepwell_arith.types import F32, F64, I32, I64, lanes_of, with_element

_LARGE = {32: 2.0**15, 64: 2.0**30}
"""Up to here, three floats hold enough of pi."""

_WORDS = 20
_TWO_OVER_PI = int(2 ** (64 * (_WORDS - 1)) / HALF_PI)
"""In fixed point, with one word before the point."""


def reduce_angle(x: Value, precisely: bool = False) -> tuple[Whole, Pair]:
    """k and r with x = k * pi / 2 + r modulo 2 pi, and |r| at most about pi / 4.

    The low word of r is of use only if it is asked for `precisely`.
    """
    form = format_of(x)
    first, second, third = form.split(HALF_PI, 3)
    k = Whole.nearest(x, times=1 / HALF_PI)
    head = fma(k.value, -first, x)
    if precisely:
        step = exact_product(k.value, -second)
        high, low = exact_sum(head, step.high)
        usual = [k.shifted, *exact_sum(high, low + fma(k.value, -third, step.low))]
    else:
        usual = [k.shifted, fma(k.value, -third, fma(k.value, -second, head))]
    large = abs(x) > _LARGE[form.width]

    def general() -> list[Value]:
        found = (_reduce_in_float64 if form.width == 32 else _reduce_each_lane)(x)
        return [where(large, *both) for both in zip(found, usual, strict=False)]

    shifted, r, *rest = unless_rare(large, lambda: usual, general)
    return Whole(shifted), Pair(r, rest[0] if rest else arith.constant(0, x.type))


@subroutine("arith.reduce_in_float64")
def _reduce_in_float64(x: Value) -> Sequence[Value]:
    k, r = reduce_angle(convert(x, F64))
    quarters = fma(arith.floor(k.value * 0.25), -4, k.value)
    high = convert(r.high, F32)
    low = convert(r.high - convert(high, F64), F32)
    return Whole.nearest(convert(quarters, F32)).shifted, high, low


@subroutine("arith.reduce_huge_angle")
def _reduce_each_lane(x: Value) -> Sequence[Value]:
    return _lane_by_lane(_reduce_huge, x, results=3)


def _lane_by_lane(
    build: Callable[[Value], Sequence[Value]], x: Value, results: int
) -> Sequence[Value]:
    """Run scalar code on each lane in a loop, which is far less code than its vector form."""
    lanes = lanes_of(x.type)
    if lanes is None:
        return build(x)
    numbers = vectors.iota(type=with_element(x.type, I64))

    def step(lane: Value, waiting: Value, *done: Value) -> Sequence[Value]:
        here, found = numbers.eq(broadcast(lane, lanes)), build(vectors.extract(waiting, lane=0))
        merged = [where(here, broadcast(a, lanes), b) for a, b in zip(found, done, strict=True)]
        rotated = vectors.shuffle(waiting, lanes=(*range(1, lanes), 0))
        return lane < lanes - 1, lane + 1, rotated, *merged

    return repeat([arith.constant(0, I64), x, *[x] * results], step)[2:]


def _reduce_huge(x: Value) -> Sequence[Value]:
    """Payne and Hanek: multiply by just the bits of 2 / pi that matter modulo 4."""
    form, bits = format_of(x), to_bits(abs(x))
    digits = bits & (1 << form.fraction_bits) - 1 | 1 << form.fraction_bits
    exponent = (bits >> form.fraction_bits) - (form.bias + form.fraction_bits)
    first, second, third = _window_of_two_over_pi(exponent + (64 - 2))
    # x * 2 / pi, in two words, of which two bits are before the point.
    carried = _high_product(digits, third)
    low = digits * second + carried
    high = digits * first + _high_product(digits, second)
    high = where(low < carried, high + 1, high)
    quarters = convert(convert((high + (1 << 61)) >> 62, I32), F64)
    pieces = reinterpret(high << 2, I64) >> 22, (high << 44 | low >> 20) >> 22, low << 22 >> 22
    a, b, c = (
        convert(reinterpret(piece, I64), F64) * 2.0 ** (-42 * place)
        for place, piece in enumerate(pieces, 1)
    )
    leading = exact_sum(a, b)
    r = exact_sum(*product(exact_sum(leading.high, leading.low + c), *form.nearest_pair(HALF_PI)))
    nan_if_infinite = x * 0
    k = Whole.nearest(with_sign_of(x, quarters))
    return k.shifted, with_sign_of(x, r.high) + nan_if_infinite, with_sign_of(x, r.low)


def _window_of_two_over_pi(skipped: Value) -> list[Value]:
    """The three words that follow so many bits. They are chosen among constants, not loaded."""
    words = [_TWO_OVER_PI >> 64 * place for place in reversed(range(_WORDS))]
    chosen = [arith.constant(word, skipped.type) for word in words]
    for stride in (16, 8, 4, 2, 1):
        moves, pairs = (skipped & 64 * stride).ne(0), zip(chosen[stride:], chosen, strict=False)
        moved = [where(moves, later, word) for later, word in pairs]
        chosen = moved + chosen[len(moved) :]
    shift = skipped & 63
    return [chosen[i] << shift | chosen[i + 1] >> 64 - shift for i in range(3)]


def _high_product(x: Value, y: Value) -> Value:
    """The upper word of the product of two words."""
    mask = (1 << 32) - 1
    middle = (x >> 32) * (y & mask) + ((x & mask) * (y & mask) >> 32)
    other = (x & mask) * (y >> 32) + (middle & mask)
    return (x >> 32) * (y >> 32) + (middle >> 32) + (other >> 32)
