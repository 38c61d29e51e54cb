"""Products in the shapes and layouts that are scheduled in ways of their own."""

import numpy as np
import pytest

import stepwell
from stepwell import testing


def whole_numbers(shape, dtype=float, order="C"):
    """Their products add up exactly, in any order."""
    real, imag = np.random.default_rng(sum(shape)).integers(-4, 5, (2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype, order)


def assert_agrees(function, *args, tolerance=0.0):
    ours, theirs = ([np.copy(arg) for arg in args] for _ in range(2))
    testing.assert_same(function(*theirs), stepwell.jit(function)(*ours), tolerance)
    testing.assert_same(theirs, ours, tolerance)


@pytest.mark.parametrize(
    ("rows", "steps", "columns", "order"),
    [(103, 531, 131, "F"), (17, 300, 333, "C"), (101, 13, 512, "C")],
    ids=["transposed", "low", "crowded"],
)
def test_packed_products(rows, steps, columns, order):
    a, b = whole_numbers((rows, steps), "f4", order), whole_numbers((steps, columns), "f4")
    assert_agrees(lambda a, b: a @ b + 1, a, b)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_sums_of_complex_numbers(dtype):
    def sums(a, x, y):
        return a @ x, y @ a, x @ x, (y @ a).real, (a.imag * np.arange(len(x))).sum(axis=1)

    assert_agrees(sums, *(whole_numbers(shape, dtype) for shape in [(131, 77), (77,), (131,)]))


@pytest.mark.parametrize("filters", [12, 19, 32])
def test_a_sum_of_products_with_few_columns(filters):
    def taps(x, weights):
        out = np.zeros((len(x) - 2, weights.shape[-1]))
        for tap in range(3):
            out += x[tap : tap + len(out)] @ weights[tap]
        return out

    assert_agrees(taps, whole_numbers((45, 18)), whole_numbers((3, 18, filters)))
