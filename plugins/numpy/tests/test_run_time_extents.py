"""Code for extents that are not known, on sizes around those at which it changes course."""

import copy
import itertools

import numpy as np
import pytest

import stepwell

RANDOM = np.random.default_rng(0)


def generalized(function, make):
    """It has seen two shapes that share no extent."""
    jitted = stepwell.jit(function)
    for shape in ((70, 80), (90, 75)):
        jitted(*make(*shape))
    return jitted


def assert_agrees(jitted, args):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    found, expected = jitted(*ours), jitted.__wrapped__(*theirs)
    for a, b in zip((found, *ours), (expected, *theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-12)


def box(a):
    rows = a[:-2] + a[1:-1] + a[2:]
    return rows[:, :-2] + rows[:, 1:-1] * 2 + rows[:, 2:]


def padded_cross(a):
    p = np.pad(a, 1)
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] * 3 + p[1:-1, 2:] + a


def relax(a):
    total = 0
    for _ in range(5):
        old = a.copy()
        a[1:-1, 1:-1] = old[2:, 1:-1] + old[:-2, 1:-1] - old[1:-1, 2:] - old[1:-1, :-2]
        total += (a > old).sum()
    return total


@pytest.mark.parametrize(("function", "dtype"), [(box, "f4"), (padded_cross, "u1"), (relax, "i8")])
def test_stencils_take_any_number_of_rows_and_columns(function, dtype):
    def make(*shape):
        return [RANDOM.integers(0, 9, shape).astype(dtype)]

    jitted = generalized(function, make)
    for shape in itertools.product(range(2, 10), (2, 3, 4, 9, 10, 17, 18, 19, 34, 35, 66, 67, 131)):
        assert_agrees(jitted, make(*shape))


def test_arrays_of_one_shape_are_walked_as_one_until_their_shapes_differ():
    def blend(a, b):
        b += a
        return a * 2 + b

    jitted = generalized(blend, lambda *shape: RANDOM.random((2, *shape)).copy())
    for ours, theirs in [((5, 3), (5, 3)), ((0, 4), (0, 4)), ((1, 3), (5, 3)), ((5, 1), (5, 3))]:
        assert_agrees(jitted, [RANDOM.random(ours), RANDOM.random(theirs)])
    with pytest.raises(ValueError, match="broadcast"):
        jitted(np.ones((5, 4)), np.ones((5, 3)))


def test_parallel_arrays_may_turn_out_to_differ_in_length():
    def rows(data, columns, starts, x):
        y = np.zeros(len(starts) - 1)
        for i in range(len(y)):
            y[i] = data[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
        return y

    def make(count, size, spare=0):
        columns = RANDOM.integers(-size, size, count + spare)
        return [RANDOM.random(count), columns, np.arange(0, count + 1, 5), RANDOM.random(size)]

    jitted = generalized(rows, make)
    assert_agrees(jitted, make(20, 3))
    *others, _ = make(20, 30)
    for short in (np.ones(2), np.ones(0)):
        with pytest.raises(IndexError):
            jitted(*others, short)
    assert jitted.compile_count == 2
    assert_agrees(jitted, make(20, 3, spare=4))
    with pytest.raises(ValueError, match=r"aligned|mismatch"):
        jitted(*make(20, 3, spare=-1))


def test_a_square_matrix_may_be_followed_by_a_wide_one():
    def closure(d):
        for k in range(len(d)):
            np.minimum(d, d[:, k, None] + d[None, k, :], out=d)
        return d

    jitted = generalized(closure, lambda n, _: [RANDOM.integers(1, 99, (n, n))])
    for shape in [(1, 1), (3, 3), (7, 7), (8, 8), (37, 37), (0, 0), (5, 9), (0, 3)]:
        assert_agrees(jitted, [RANDOM.integers(1, 99, shape)])


@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_rows_may_turn_out_shorter_than_a_vector(dtype):
    def scale(a, w):
        a[:, 1:] += w[1:]
        return a * w

    def make(rows, columns):
        return [RANDOM.integers(0, 9, shape).astype(dtype) for shape in ((rows, columns), columns)]

    jitted = generalized(scale, make)
    for columns in (*range(2, 19), 32, 33, 64, 65, 66):
        assert_agrees(jitted, make(3, columns))


def test_a_batch_of_products_may_turn_out_tiny():
    def make(steps, columns, rows=None):
        return [RANDOM.random((3, rows or steps, steps)), RANDOM.random((3, steps, columns))]

    jitted = generalized(lambda a, b: a @ b + 1, make)
    for sizes in itertools.product((0, 2, 16, 17), (2, 5, 16, 17), (2, 5, 16, 17)):
        assert_agrees(jitted, make(*sizes))
