"""Reductions that end at a hit, count in narrow types or skip runs give what NumPy gives."""

import numpy as np
import pytest

import stepwell
from stepwell_numpy.testing import assert_matches

SEARCHES = [
    lambda a: (a.any(axis=0), a.any(axis=1), (~a).all(axis=1)),
    lambda a: (a.argmax(axis=0), a.argmax(axis=1), (~a).argmin(axis=1), (~a).argmin()),
    lambda a: (a[:9] @ a[:10].T, a[:, 0] @ a, a.T[:13] @ a[:, :70]),
    lambda a: (*np.nonzero(a), *np.nonzero(a.T), np.flatnonzero(a.ravel()[1:])),
]


def flags(shape):
    rng = np.random.default_rng(0)
    yield from (rng.random(shape) < share for share in (0, 0.004, 0.5, 1))
    yield np.eye(*shape, dtype=bool)
    yield np.eye(*shape, dtype=bool)[::-1, ::-1].copy()


@pytest.mark.parametrize("function", SEARCHES)
def test_a_hit_is_found_wherever_it_is(function):
    compiled = stepwell.jit(function)
    for shape in [(139, 300), (255, 129)]:  # the second has run-time extents
        for a in flags(shape):
            assert_matches(compiled, a)


@pytest.mark.parametrize(
    ("value", "most"),
    [(np.True_, 255), (np.True_, 65_535), (np.uint8(255), 257), (np.int8(-128), 256)],
)
@pytest.mark.parametrize("more", [0, 1])
def test_the_greatest_totals_and_the_last_places_fit(value, most, more):
    a = np.full((2, most + more), value)
    a[1, :-1] = 0
    assert_matches(lambda a: (a.sum(axis=1), a[1].argmax(), a.argmin(axis=1)), a)
