"""Large arrays take one pass, and must be as accurate as with two."""

import numpy as np
import pytest

import stepwell
from stepwell.testing import assert_same


def spreads(x):
    return x.var(), x.std(axis=0, ddof=1), x.var(axis=(0, 1), keepdims=True)


compiled = stepwell.jit(spreads)


def altered(change):
    x = np.random.default_rng(0).normal(1e6, 1, (9000, 20))
    change(x)
    return x


@pytest.mark.parametrize(
    "change",
    [
        lambda x: None,
        lambda x: x.fill(0.1),
        lambda x: x[0].fill(1e13),  # a sample that is far from the mean
        lambda x: x[5, :1].fill(np.nan),
        lambda x: x[7, 3:4].fill(np.inf),
        lambda x: x.__imul__(1e150),
    ],
)
def test_one_pass_agrees_with_numpy(change):
    x = altered(change)
    with np.errstate(all="ignore"):
        expected = spreads(x.astype(np.longdouble))
        for exact, plain, found in zip(expected, spreads(x), compiled(x), strict=True):
            assert (type(found), found.dtype, found.shape) == (
                type(plain),
                plain.dtype,
                plain.shape,
            )
            assert_same(np.isfinite(plain), np.isfinite(found))
            error, allowed = np.abs(found - exact), 2 * np.abs(plain - exact) + 1e-13 * exact
            assert not np.any(error > allowed + 1e-13)


def test_the_data_is_read_once_beside_other_reductions():
    describe = stepwell.jit(lambda x: (x.min(), x.mean(), x.var()))
    text = describe.ir(np.ones(10**6), after="tensor.fuse")
    assert text.split(" if(")[0].count("affine.reduce") == 1
