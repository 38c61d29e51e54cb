"""Loops that append or count become kernels, and raise what Python raises first."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepwell
from stepwell_numpy.snippets import function_from, scheduled
from stepwell_numpy.testing import assert_matches

BODIES = {
    "return np.array([x[i : i + 3].sum() for i in range(n)])": True,
    "return np.array([[a - b for b in x] for a in x[:n]]).ravel()": True,
    "l = [x]\nfor i in range(2, n): l.append(x * i); l.append(-x)\nreturn np.array(l)": False,
    "o, k = np.zeros(99), 1\nfor i in range(n):\n    o[k] = x[i]\n    k += 2\nreturn o, k": True,
    "l = []\nfor i in range(n):\n    for j in range(i): l.append(x[j])\nreturn np.array(l)": False,
    "l = [1.5]\nfor i in range(n):\n    l.append(x[i]); l.append(l.pop(0) + 1)\nreturn l": False,
    "l = []\nfor i in range(n):\n    l.append(x[i])\n    if i == 9: l = [x[0]]\nreturn l": False,
    "l = []\nfor i in range(n):\n    if x[i]: l.append(0.5)\n    l.append(x[i])\nreturn l": False,
}


@pytest.mark.parametrize("body", BODIES)
def test_any_number_of_trips(body):
    compiled, x = scheduled(function_from(["x", "n"], body), is_threaded=True), np.arange(40.0) % 5
    for n in (37, 1, 0, 2, -3):
        assert_matches(compiled, x, n)
    if BODIES[body]:
        assert "needs a value from the one before" not in repr(compiled.explain(x, 37))


@pytest.mark.parametrize("bounds", [(0, 2**62), (-(2**63), 2**63 - 1)])
def test_a_list_that_no_memory_holds(bounds):
    with pytest.raises(MemoryError):
        stepwell.jit(lambda a, b: np.array([i * 2.0 for i in range(a, b)]))(*bounds)


def test_an_error_may_end_a_loop_over_a_huge_range():
    assert_matches(lambda x, n: np.array([x[i] for i in range(n)]), np.ones(5), 2**62)


@scheduled
def fails_in_three_ways(x):
    return np.array([1 / math.sqrt(v) + math.exp(v) for v in x])


@given(st.dictionaries(st.integers(0, 36), st.sampled_from([0.0, -1.0, 1e3]), max_size=3))
def test_the_first_error_wins_in_lanes(faults):
    x = np.ones(37)
    x[list(faults)] = list(faults.values())
    assert_matches(fails_in_three_ways, x, tolerance=1e-15)


def test_checks_of_math_functions_leave_a_loop_its_lanes():
    assert "no lanes" not in repr(fails_in_three_ways.explain(np.ones(37)))
