"""Divisions of indices, case by case: what is left of them, and what they give."""

import itertools

import numpy as np
import pytest

from stepwell import IRError, Module, build_function
from stepwell import testing as T
from stepwell_affine import shorthands
from stepwell_affine.algebra import ceildiv, delinearize, linearize
from stepwell_affine.axioms import INDEX, floordiv, index, rem, to_int
from stepwell_affine.loops import for_range
from stepwell_arith.axioms import constant
from stepwell_arith.types import I64

BACKENDS = ("interp", "llvm")


def nest(ranges, body):
    """A module that mixes the indices that `body(n, *point)` gives into one number."""

    def main(n):
        def loops(point, mixed):
            if len(point) == len(ranges):
                for value in body(n, *point):
                    mixed = mixed * 31 + to_int(value)
                return [mixed]
            start, stop = ranges[len(point)]
            stop = n if stop is None else stop
            return for_range(start, stop, lambda i, m: loops([*point, i], m), [mixed])

        return loops([], constant(0, I64))

    return Module((build_function("main", [INDEX], main),))


def assert_like_python(ranges, body, n=5):
    mixed = 0
    for point in itertools.product(*(range(a, n if b is None else b) for a, b in ranges)):
        for value in body(n, *point):
            mixed = (mixed * 31 + value + 2**63) % 2**64 - 2**63
    module = T.assert_keeps_meaning(nest(ranges, body), ["affine.lower_index"], np.int64(n))
    assert [T.run(module, np.int64(n), backend=backend) for backend in BACKENDS] == [mixed] * 2


# The extents, the dividend and divisor, and the quotient and remainder unless both stay.
CASES = {
    "below the divisor": ([8], lambda n, i: (i, 8), lambda n, i: (0, i)),
    "up to the divisor": ([9], lambda n, i: (i, 8), None),
    "by one": ([3], lambda n, i: (n - 7 * i, 1), lambda n, i: (n - 7 * i, 0)),
    "no carry": ([3, 4], lambda n, i, j: (4 * i + j, 4), lambda n, i, j: (i, j)),
    "a carry": ([3, 5], lambda n, i, j: (4 * i + j, 4), None),
    "nested": (
        [2, 3, 4], lambda n, i, j, k: ((3 * i + j) * 4 + k, 12), lambda n, i, j, k: (i, 4 * j + k)
    ),
    "nested another way": (
        [2, 3, 4],
        lambda n, i, j, k: (k + 2 * (2 * j + 6 * i), 12),
        lambda n, i, j, k: (i, 4 * j + k),
    ),
    "peeled": ([6, 4], lambda n, i, j: (4 * i + j, 12), lambda n, i, j: (i // 3, i % 3 * 4 + j)),
    "a constant term": ([3, 3], lambda n, i, j: (4 * i + j + 5, 4), lambda n, i, j: (i + 1, j + 1)),
    "reversed": ([3, 4], lambda n, i, j: (11 - (4 * i + j), 4), lambda n, i, j: (2 - i, 3 - j)),
    "a run-time divisor": ([3, None], lambda n, i, j: (n * i + j, n), lambda n, i, j: (i, j)),
    "below zero": ([3], lambda n, i: (i - 1, 2), None),
    "a negative divisor": ([7], lambda n, i: (i - 3, -2), None),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_division(case):
    extents, operands, folded = CASES[case]

    def divide(n, *point):
        x, divisor = operands(n, *point)
        return x // divisor, x % divisor

    def inspect(n, *point):
        quotient, remainder = divide(n, *point)
        if folded:
            assert (quotient, remainder) == tuple(map(index, folded(n, *point)))
        else:
            assert quotient.made_by(floordiv) and remainder.made_by(rem)
        return ()

    ranges = [(0, extent) for extent in extents]
    nest(ranges, inspect)
    assert_like_python(ranges, divide)


@pytest.mark.parametrize("extent", [2**59, 2**59 + 1])
def test_division_at_the_edge_of_the_trusted_range(extent):
    def divide(n, i, j):
        return (4 * i + j) // 4, (4 * i + j) % 4

    if extent == 2**59:
        assert {floordiv, rem}.isdisjoint(nest([(0, extent), (0, 4)], divide).axioms)
    assert_like_python([(extent - 3, extent), (0, 4)], divide)


def test_a_multiple_rounds_up_to_itself_and_parts_recombine():
    def inspect(n, i):
        assert ceildiv(4 * i, 4) is i
        assert shorthands.ceildiv(4 * i, index(4)) is i
        assert shorthands.ceildiv(4 * n, index(4)) is n
        assert n // 7 * 7 + n % 7 is n
        return ()

    nest([(0, 3)], inspect)
    assert_like_python([(0, 3)], lambda n, i: [(n - 9 * i) // 7 * 7 + (n - 9 * i) % 7])


@pytest.mark.parametrize("backend", BACKENDS)
def test_division_floors_below_zero(backend):
    module = T.module_of([INDEX], lambda i: [(i - 1) // 2, (i - 1) % 3, ceildiv(i - 3, 2)])
    assert T.run(module, np.int64(0), backend=backend) == (-1, 2, -1)


def test_division_is_unsigned_only_where_nothing_is_negative():
    module = nest([(0, 9)], lambda n, i: [i // 3, (i - 1) // 3])
    ops = T.lower(module, "affine.lower_index").walk()
    assert [str(op.result.type) for op in ops if op.axiom.name == "arith.floordiv"] == [
        "u64",
        "i64",
    ]


def test_a_reshape_that_splits_an_axis_needs_no_division():
    def read(n, i, j, k):
        source = delinearize(linearize([i, j, k], [2, 3, 4]), [6, 4])
        assert source == [3 * i + j, k]
        return source

    ranges = [(0, 2), (0, 3), (0, 4)]
    module, direct = nest(ranges, read), nest(ranges, lambda n, i, j, k: [3 * i + j, k])
    for backend in BACKENDS:
        assert T.run(module, np.int64(0), backend=backend) == T.run(direct, np.int64(0))


@pytest.mark.parametrize("name", ["floordiv", "rem", "ceildiv"])
def test_a_constant_divisor_of_zero_is_an_error(name):
    text = f"func @main(%x: index) {{ %z = const [value=0] : index %r = affine.{name}(%x, %z) }}"
    with pytest.raises(IRError, match="divides by the constant 0"):
        T.parse("swir 1 " + text)
