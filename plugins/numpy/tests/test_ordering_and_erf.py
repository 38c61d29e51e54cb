"""The functions that do not go through NumPy's or Python's own code give what that gives."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import stepwell
from stepwell.testing import assert_same
from stepwell_numpy import ordering


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(
    a=arrays.arrays(
        st.sampled_from(["?", "u1", "i8", "u8", "f2", "f4", "f8", "c8"]),
        arrays.array_shapes(min_dims=1, max_dims=3, max_side=5),
    ),
    axis=st.sampled_from([None, 0, -1]),
)
def test_sorts_and_medians(a, axis):
    for x in (a, a.T):
        assert_same(np.sort(x, axis), ordering.sort(x, axis))
        assert_same(np.median(x, axis), ordering.median(x, axis))


def test_erf_is_within_two_ulp():
    @stepwell.jit
    def each(x):
        out = np.empty_like(x)
        for i in range(len(x)):
            out[i] = math.erf(x[i])
        return out

    x = np.concatenate([np.linspace(-7, 7, 50_001), np.geomspace(5e-324, 1e308, 2000)])
    np.testing.assert_array_max_ulp(each(x), np.array([*map(math.erf, x)]), 2)
    odd = np.array([0.0, -0.0, np.inf, -np.inf, np.nan])
    assert_same(each.__wrapped__(odd), each(odd))
