"""Run-time Python numbers give Python's results and errors, up to 64 bits."""

import itertools
import math
import random

import pytest

import stepwell

INTS = [0, 1, -1, 2, -3, 7, 63, 64, 2**31, 2**53 + 1, -(2**53) - 1, 3**39, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.5, 2.5, 0.1, 1e308, 5e-324, 2.0**53, 2.0**63, -(2.0**63), 710.0]
FLOATS += [math.inf, -math.inf, math.nan]
NUMBERS = [*INTS, *FLOATS, True, False]

EXACT = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "floor divide": lambda x, y: x // y,
    "modulo": lambda x, y: x % y,
    "divmod": lambda x, y: divmod(x, y),
    "compare": lambda x, y: (x < y, x <= y, x == y, x != y, x > y, x >= y),
    "compare with huge": lambda x, y: (x < 2**64 + 1, x == 2**63 + 1, x > -(10**400), x < 2**63),
    "logic": lambda x, y: (x & y, x | y, x ^ y),
    "left shift": lambda x, y: x << y % 80 - 5,
    "right shift": lambda x, y: x >> y,
    "extremes": lambda x, y: (min(x, y), max(x, y), x and y, x or y),
}
UNARY = {
    "negate": lambda x: -x,
    "abs": lambda x: abs(x),
    "convert": lambda x: (float(x), bool(x), +x, not x),
    "int": lambda x: (int(x), round(x), math.floor(x), math.ceil(x), math.trunc(x)),
    "classify": lambda x: (math.isnan(x), math.isinf(x), math.isfinite(x), math.fabs(x)),
    "sqrt": lambda x: math.sqrt(x),
    "square": lambda x: x**2,
}


def outcome(function, *args):
    try:
        result = function(*args)
    except (ArithmeticError, ValueError, TypeError) as error:
        return type(error)
    parts = result if isinstance(result, tuple) else (result,)
    overflows = any(type(part) is int and not -(2**63) <= part < 2**63 for part in parts)
    return OverflowError if overflows else ValueError if type(result) is complex else result


def differences(function, cases, is_same=lambda a, b: repr(a) == repr(b)):
    jitted = stepwell.jit(function)
    outcomes = [(args, outcome(function, *args), outcome(jitted, *args)) for args in cases]
    return [each for each in outcomes if not is_same(*each[1:])]


def is_close(a, b):
    return repr(a) == repr(b) or (type(a) is type(b) is float and math.isclose(a, b, rel_tol=1e-15))


@pytest.mark.parametrize("name", EXACT)
def test_two_operands(name):
    assert not differences(EXACT[name], itertools.product(NUMBERS, repeat=2))


@pytest.mark.parametrize("name", UNARY)
def test_one_operand(name):
    assert not differences(UNARY[name], [(x,) for x in NUMBERS])


@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log2", "log1p", "sin", "acos", "atanh", "cosh", "tanh", "cbrt"]
)
def test_math(name):
    function = getattr(math, name)
    assert not differences(lambda x: function(x), [(x,) for x in FLOATS], is_close)


@pytest.mark.parametrize("name", ["pow", "fmod", "atan2", "hypot", "copysign", "log"])
def test_math_of_two(name):
    function = getattr(math, name)
    assert not differences(lambda x, y: function(x, y), itertools.product(FLOATS, FLOATS), is_close)


def test_division():
    """An int past 2**53 is rounded to a float first."""
    assert not differences(lambda x, y: x / y, itertools.product(NUMBERS, repeat=2))


def test_powers():
    cases = [*itertools.product(NUMBERS, FLOATS), *itertools.product(INTS, range(-2, 66))]
    assert not differences(lambda x, y: x**y, cases, is_close)


def test_large_integers_divide_with_one_rounding():
    rng = random.Random(0)
    pairs = [
        (rng.getrandbits(64) - 2**63, rng.getrandbits(rng.randint(2, 63)) + 1) for _ in range(3000)
    ]
    assert not differences(lambda x, y: x / y, pairs)


def test_sum_rounds_as_this_python_does():
    total = stepwell.jit(lambda items: sum(items))
    for items in ([0.1] * 10, [1e100, 1.0, -1e100], [1, 0.1, 2, 0.2, True, 0.3], [math.inf, 1.0]):
        assert total(items) == sum(items)


def last_of_a_range(start, stop):
    last = 0
    for _ in range(start, stop):
        last = 1.5
    return last


@pytest.mark.parametrize("function", [last_of_a_range, lambda start, stop: len(range(start, stop))])
def test_an_empty_range_whose_bounds_are_far_apart(function):
    compiled = stepwell.jit(function)
    for bounds in [(1, 30), (2, 40), (2**62, -(2**62)), (5, -(2**63)), (2**63 - 1, -(2**63))]:
        assert repr(compiled(*bounds)) == repr(function(*bounds))


def test_a_range_that_is_too_long_for_len():
    assert stepwell.jit(lambda start, stop: bool(range(start, stop)))(-(2**63), 2**63 - 1)
    with pytest.raises(OverflowError):
        stepwell.jit(lambda start, stop: len(range(start, stop)))(-(2**63), 2**63 - 1)
