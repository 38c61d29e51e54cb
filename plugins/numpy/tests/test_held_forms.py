"""Values that the frontend holds in a form of its own must not behave like that form."""

import collections
import math

import numpy as np
import pytest

from stepwell import CompileError
from stepwell_numpy.snippets import function_from
from stepwell_numpy.testing import assert_matches

ROWS = "rows = [[] for _ in range(4)]\nfor v in k:\n    rows[v].append(int(v))\n"
COUNTS = "counts = collections.Counter(k[k > 9].tolist())\n"


def compare_with_numpy(body):
    function = function_from(["k", "x"], body, collections=collections, math=math)
    assert_matches(function, np.array([1, 2, 1, 3]), np.array([-1.0, 2, 3, -4]), backend="interp")


@pytest.mark.parametrize(
    "body",
    [
        ROWS + "return rows[0] == [], [] != rows[1], rows == [], [] in rows, rows[1] == ()",
        ROWS + "return [7] + rows[1], sum(rows, [])",
        "return x.flat == [2], 2 < x.flat",
        "return np.piecewise(x, x < 0, [1.0, np.square]), np.piecewise(x[:2], x[:2] < 0, [1, 2])",
        "return np.random.default_rng(np.random.PCG64(1)).standard_normal(3)",
        "return sorted([(2**60 + int(k[1]), 0.5), (2**60 + int(k[0]), 1.5)])",
        "return sorted([(2**60 - int(v), (0.5, v)) for v in k[k > 0]], reverse=True)",
        "return sorted([(int(v), 0.5) for v in k[k > 9]])",
        "return np.isscalar(f'{x[0]}'), np.isscalar([x[0]])",
        "return math.asin(x[0], x[1])",
        COUNTS + "return len(counts.keys())",
    ],
)
def test_it_does_what_numpy_does(body):
    compare_with_numpy(body)


@pytest.mark.parametrize(
    "body",
    [
        ROWS + "return rows[1] == [1, 1]",
        ROWS + "return rows + [[1]]",
        COUNTS + "return 1 if counts.values() else 0",
        "return np.zeros(k[k > 1])",
        "return x + f'{x[0]}'",
        "return x[0] * f'{x[1]}'",
        "return np.trim_zeros(np.diag(k))",
        "return np.random.default_rng(np.random.RandomState(1)).standard_normal(3)",
        "return sorted([(x[0],), (x[1], x[2])])",
        "match x.fill(0):\n    case _:\n        return x",
    ],
)
def test_what_would_differ_is_refused(body):
    with pytest.raises(CompileError, match=r"not supported|must be known"):
        compare_with_numpy(body)


@pytest.mark.parametrize("big", [2**53 + 1, -(2**53) - 1, 2**63 - 1, 3])
def test_sorting_floats_among_integers_that_they_cannot_hold(big):
    def listed(n, x):
        return sorted([n, x, n - 1, 0.5]), sorted([x, n], reverse=True)

    def grown(n, x):
        items = []
        for i in range(n % 2 + 3):
            items.append(x if i == 1 else n - i)
        return sorted(items)

    for function in (listed, grown):
        assert_matches(function, big, float(big))
