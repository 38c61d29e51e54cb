"""Float scatters add in NumPy's order, bit for bit, however their work is shared out."""

import numpy as np
import pytest

import stepwell
from stepwell_numpy.testing import assert_matches


def binned(x, values, low, high):
    inside = (x >= low) & (x < high)
    bins = ((x[inside] - low) / (high - low) * 7).astype(np.intp)
    totals = np.zeros(7)
    np.add.at(totals, bins, values[inside])
    return np.bincount(bins), totals


def under_two_masks(x, values, low, high):
    above, below, totals = x > low, x < high, np.zeros((2, 40))
    np.add.at(totals[0], (x[above] / high).astype(int), 0.1)
    np.add.at(totals[1], (x[below] / high).astype(int), values[below])
    return totals


def after_a_write(x, values, low, high):
    inside = (x >= low) & ~(x >= high)
    bins, totals = (x[inside] / 0.3).astype(int), np.zeros(40)
    x[::2] = high
    np.add.at(totals, bins, values[inside])
    return totals


def into_what_it_tests(x, values, low, high):
    inside = x > low
    np.add.at(x, (x[inside] / high).astype(int), -1.0)


def by_hand(x, values, low, high):
    for i in range(9, len(x)):
        values[int(x[i] / high)] += x[i]


@pytest.mark.parametrize("count", [100, (1 << 18) + 77])
@pytest.mark.parametrize(
    "function", [binned, under_two_masks, after_a_write, into_what_it_tests, by_hand]
)
def test_the_totals_and_the_errors_are_numpys(function, count):
    compiled, (x, values) = stepwell.jit(function), np.random.default_rng(0).normal(size=(2, count))
    assert_matches(compiled, x.copy(), values.copy(), -1.0, 1.5)
    x[count // 2] = 1e9
    assert_matches(compiled, x.copy(), values.copy(), -1.0, 1.5)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_elements_are_stored_whole(dtype):
    def scatter(grid, at):
        grid[at, 1] = at * (1 + 2j)
        np.add.at(grid[::-1, 0], at, 1j)

    assert_matches(scatter, np.zeros((9, 4), dtype)[:, ::2], np.array([3, -1, 3, 0, 8] * 9))
