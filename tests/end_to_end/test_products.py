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
    [(103, 531, 131, "F"), (17, 150, 533, "C"), (101, 13, 512, "C")],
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


def kaczmarz(a, b, x):
    moved = 0.0
    for i in range(1, len(a), 2):
        gap = b[i] - a[i] @ x
        x += gap % 3 * a[i]
        moved += gap
    return moved


def shifted_update(a, b, x):
    for i in range(len(a)):
        x[1:] += a[i, 1:] @ x[:-1] % 3 * a[i, 1:]


def next_row_changes(a, b, x):
    for i in range(len(a) - 1):
        a[i + 1, 0] = gap = a[i] @ x % 3
        x += gap * a[i]


def rows_that_run_out(a, b, x):
    for i in range(len(b) + 1):
        x += a[i] @ x % 3 * a[i]


@pytest.mark.parametrize("function", [kaczmarz, shifted_update, next_row_changes])
def test_a_vector_that_is_updated_between_products(function):
    compiled = stepwell.jit(function)
    for rows, length in [(6, 77), (7, 16), (1, 40), (4, 3), (4, 8193)]:
        ours, theirs = (
            [whole_numbers(shape) for shape in [(rows, length), (rows,), (length,)]]
            for _ in range(2)
        )
        testing.assert_same(function(*theirs), compiled(*ours))
        testing.assert_same(theirs, ours)


def test_an_error_leaves_the_updates_before_it():
    ours, theirs = ([whole_numbers(shape) for shape in [(3, 90), (3,), (90,)]] for _ in range(2))
    for function, args in [(rows_that_run_out, theirs), (stepwell.jit(rows_that_run_out), ours)]:
        with pytest.raises(IndexError):
            function(*args)
    testing.assert_same(theirs, ours)


def forward(a, x):
    for i in range(len(x)):
        x[i] = np.minimum(abs(x[i] - a[i, :i] @ x[:i]), 99)


def forward_that_writes_back(a, x):
    for i in range(len(x)):
        x[i] = np.minimum(abs(x[i] - a[i, :i] @ x[:i]), 99)
        x[i // 2] += 1


@pytest.mark.parametrize("function", [forward, forward_that_writes_back])
def test_a_triangular_solve_of_any_length(function):
    compiled = stepwell.jit(function)
    for n in [23, 1, 2, 3, 4, 5, 9, 18]:
        a, ours, theirs = whole_numbers((n, n)), whole_numbers((n,)), whole_numbers((n,))
        compiled(a, ours), function(a, theirs)
        testing.assert_same(theirs, ours)


def recurrent(x, w, u):
    h = np.zeros(x.shape[1:])
    for t in range(len(x)):
        h = np.clip(x[t] @ w + h @ u.T, -3, 3)
    return h


def learning(x, w, u):
    for t in range(len(x)):
        x[t] = np.clip(x[t] @ w, -3, 3) @ u
        w[t] += 1


@pytest.mark.parametrize("function", [recurrent, learning])
def test_weights_that_a_loop_multiplies_by(function):
    assert_agrees(function, *map(whole_numbers, [(5, 7, 75), (75, 75), (75, 75)]))


def test_two_products_with_transposes_both_get_tiles():
    compiled, args = stepwell.jit(lambda a, b, c: a @ b.T + a @ c.T), np.ones((3, 64, 64))
    assert compiled.ir(*args.copy(), after="schedule.decide").count('"contraction"') == 2


@pytest.mark.parametrize("rows", [67, 9001])
def test_sums_down_a_few_columns(rows):
    points, weights = whole_numbers((rows, 3)), whole_numbers((rows,))
    assert_agrees(lambda p, w: (p.sum(axis=0), w @ p), points, weights)
