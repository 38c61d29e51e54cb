"""Indices that are computed from floats are checked by the range of those floats."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwell
from stepwell_numpy.testing import assert_matches

LOOKUPS = [
    lambda table, x, k: table[(x * k).astype(np.intp)],
    lambda table, x, k: table[5 - np.floor(np.minimum(x, k)).astype(np.int32)],
    lambda table, x, k: table[np.clip(np.rint(k - x).astype(int) + 1, 0, 9)],
    lambda table, x, k: table[np.ceil(x[x > k]).astype(int)],
]


def partly(lookup):
    """No loop uses all the indices, so they are checked beforehand."""
    return stepwell.jit(lambda table, x, k: lookup(table, x, k)[1:] * 2)


COMPILED = [partly(lookup) for lookup in LOOKUPS]
ODD = [np.nan, np.inf, -np.inf, 1e300, 3e9, 0.0, 9.5, 10.0, -10.0, -11.0]


@settings(max_examples=200)
@given(
    compiled=st.sampled_from(COMPILED),
    odd=st.lists(st.sampled_from(ODD), max_size=2),
    k=st.sampled_from([1.0, -2.0, 0.0, 4.0, np.inf, np.nan]),
)
def test_the_elements_and_the_errors_are_numpys(compiled, odd, k):
    x = np.linspace(-2, 3, 301)
    x[100 : 100 + len(odd)] = odd
    if compiled is COMPILED[2] and not (abs(k - x) < 1e18).all():
        return  # the integer is left open, and the clip hides which it was
    assert_matches(compiled, np.arange(10.0), x, np.float64(k))


@pytest.mark.parametrize("compiled", COMPILED)
def test_the_usual_pass_converts_nothing(compiled):
    module = compiled.frontend.translate(np.ones(10), np.ones(301), np.float64(1))
    ops = compiled.compiler.lower(module, "schedule.share").walk()
    ranges = [op for op in ops if op.axiom.name == "affine.reduce" and len(op.results) == 2]
    assert all(op.result.type.kind == "f" for op in ranges)
    assert ranges or compiled is COMPILED[2]
