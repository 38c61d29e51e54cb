"""The scheduler finds the fast pattern in code as NumPy programmers write it."""

import numpy as np

import stepwell
from stepwell import testing


def test_a_product_of_a_reshaped_array_is_a_contraction():
    def merge_heads(heads, weights):
        return heads.transpose(0, 2, 1, 3).reshape(3, 50, 96) @ weights

    rng, compiled = np.random.default_rng(0), stepwell.jit(merge_heads)
    args = rng.random((3, 4, 50, 24)), rng.random((96, 40))
    testing.assert_same(merge_heads(*args), compiled(*args), 1e-13)
    assert "contraction" in str(compiled.explain(*args))


def test_sums_of_any_length_in_one_loop():
    def segment_sums(x, bounds):
        sums = np.empty(len(bounds) - 1, x.dtype)
        for at in range(len(sums)):
            sums[at] = x[bounds[at] : bounds[at + 1]].sum()
        return sums

    bounds = np.cumsum([0, 0, 1, 33, 4095, 4096, 4097, 600_001, 7])
    x = np.random.default_rng(0).integers(-99, 99, bounds[-1])
    testing.assert_same(segment_sums(x, bounds), stepwell.jit(segment_sums)(x, bounds))
