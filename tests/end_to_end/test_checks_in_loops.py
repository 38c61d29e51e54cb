"""Indices are checked in the loop that uses them, where that cannot be told from checking first."""

import numpy as np
import pytest

import stepwell
from stepwell_numpy.testing import assert_matches


def totals(table, at):
    fresh = np.zeros(len(table))
    np.add.at(fresh, at, 1.5)
    return fresh


def sparse_rows(table, at):
    sums, ends = np.zeros(4), np.array([0, 0, 7, 8, len(at)])
    for row in range(4):
        sums[row] = table[at[ends[row] : ends[row + 1]]].sum()
    return sums


def into_argument(table, at):
    table[at] = -1.0


def after_a_write(table, at):
    picked = table[at]
    table[0] = 99.0
    return picked + 1


def mirrored(table, at):
    picked = table[at]
    return picked + picked[::-1]


def with_its_last(table, at):
    picked = table[at]
    return picked - picked[-1]


def caught(table, at):
    try:
        table[at] += np.take(table, at - 1)
    except IndexError:
        return table[:1] * 0
    return table[at]


IN_THE_LOOP = [
    lambda table, at: table[at],
    lambda table, at: table[at].max(),
    lambda table, at: table[at] + table[3:][at],
    lambda table, at: table[np.abs(at * 0.5).astype(int)] * 2,
    lambda table, at: table[(table[at] // 2).astype(int)],
    totals,
    sparse_rows,
]
BEFORE = [
    into_argument,
    caught,
    after_a_write,
    mirrored,
    with_its_last,
    lambda table, at: table[at][:5] + 1,
    lambda table, at: np.where(at < 10, table[at], 0).sum() + 1 // (len(at) - int(at[40])),
]


def indices(dtype, count):
    return (np.arange(count) % 9).astype(dtype)


@pytest.mark.parametrize("function", IN_THE_LOOP + BEFORE)
@pytest.mark.parametrize(("dtype", "count"), [("i8", 301), ("u2", 70_001)])
def test_the_results_the_errors_and_the_writes_are_numpys(function, dtype, count):
    compiled = stepwell.jit(function)
    for place in (0, 40, count - 1):
        for odd in (1, -1, -20, -21, 19, 20, count, 1 << 40):
            at = indices(dtype, count)
            at[place] = np.array(odd).astype(dtype)
            assert_matches(compiled, np.arange(20.0), at)


@pytest.mark.parametrize("function", IN_THE_LOOP)
def test_no_pass_finds_the_range(function):
    compiled = stepwell.jit(function)
    module = compiled.frontend.translate(np.ones(20), indices("i4", 301))
    ops = compiled.compiler.lower(module, "schedule.share").walk()
    assert not [op for op in ops if op.axiom.name == "affine.reduce" and len(op.results) == 2]
