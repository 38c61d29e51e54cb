"""Programs that are rare, and once made the frontend fail."""

import numpy as np
import pytest

from stepwell_numpy.testing import assert_matches


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_a_match_that_falls_through(mode):
    def function(x, mode):
        match mode:
            case 0:
                x = x + 1
            case 1:
                x = x * 3
        return x

    assert_matches(function, np.ones(2), mode)


def test_a_callee_that_cannot_be_hashed():
    assert_matches(lambda x, pair: pair(x), np.ones(2), ({}, 1))


def test_a_rank_that_grows_on_every_trip():
    def function(u, v, steps):
        for _ in range(steps):
            u, v = u + np.roll(v, 1, 0)[None] * u, v - u * v
        return u, v

    assert_matches(function, np.ones((2, 2)), np.ones((2, 2)), 5)
