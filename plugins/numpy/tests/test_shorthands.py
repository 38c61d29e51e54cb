"""Windows, index helpers, and the shorthands `np.r_` and `np.c_`."""

import numpy as np
import pytest

from stepwell_numpy.snippets import assert_cases_match

GIVEN = {
    "a": np.arange(20.0).reshape(4, 5) ** 1.5,
    "f": np.asfortranarray(np.arange(12, dtype="f4").reshape(4, 3)),
    "v": np.array([0.5, 7, -3, 2]),
    "u": np.array([3, 0, 2], "u1"),
    "m": np.array([True, False, True, True]),
    "n": 5,
    "k": 1,
    "zero": 0,
}
MODES = pytest.mark.parametrize("mode", ["constant", "general"])


@MODES
def test_shorthands_that_join(mode):
    cases = """
    np.r_[v, 0.0, u], np.r_[u, 1], np.r_[1, 2.5], np.r_[v], np.r_[a, a], np.r_[[1, 2], k]
    np.r_[0:n, v], np.r_[0:1:5j], np.r_[True, m], np.r_[f[0], 2.5], np.r_[u, 300], np.r_[a, v]
    np.c_[v, m], np.c_[a, v, f], np.c_[v], np.c_[1, 2], np.c_[0:4, v], np.c_[v, u], np.c_[f, f]
    """
    assert_cases_match(cases, GIVEN, mode)


@MODES
def test_signals_and_sequences(mode):
    cases = """
    np.hanning(n), np.hamming(zero), np.blackman(k), np.bartlett(-n), np.kaiser(n, 2.5), np.i0(a)
    np.hanning(4.5), np.unwrap(v), np.unwrap(a, axis=0), np.unwrap(u, period=2)
    np.ediff1d(a), np.ediff1d(v, 1.0), np.trapezoid(v), np.trapezoid(a, v, axis=0)
    np.trapezoid(f, dx=0.5), np.vander(v), np.vander(u, n, True), np.logspace(0, k, n)
    np.geomspace(1, 8.0, 4), np.geomspace(zero, 1), np.logspace(v, 2, 3)
    """
    assert_cases_match(cases, GIVEN, mode)


@MODES
def test_indices(mode):
    cases = """
    np.triu_indices(n, k), np.tril_indices(n, -1, 3), a[np.triu_indices_from(a)]
    np.indices(a.shape), np.indices((n, 2), sparse=True), np.unravel_index(a.argmax(), a.shape)
    np.unravel_index(n, (2, 2)), np.unravel_index(u, (2, n)), np.ravel_multi_index((u, u), (4, n))
    np.ravel_multi_index((1, 2), a.shape), np.block([[a, f], [f, a]]), np.block([v, k, u])
    np.block([[f.T @ f, u[:, None]], [u, 0]]), np.block([[a], [f]]), np.block(a)
    np.delete(a, k, 0), np.delete(v, u), np.delete(v, m), np.delete(f, [0, 2], 1), np.delete(v, n)
    np.delete(v, slice(1, 3)), np.insert(v, k, 9), np.insert(a, 2, v, axis=1), np.insert(v, u, 1.5)
    np.insert(v, [0, 1, 2], u), np.insert(a, 0, [1, 2, 3, 4, 5], axis=0)
    np.diagflat(v), np.diagflat(f, k), np.compress(m, a, 0), np.extract(a > 9, a)
    np.compress([True, False, True], v), np.trapezoid([1, 2, 3], v[:3])
    """
    assert_cases_match(cases, GIVEN, mode)


def test_corners_where_numpy_takes_another_path():
    given = {
        "x": np.array([np.nan, -0.0, -np.inf], np.float32),
        "s": np.float64(-np.inf),
        "u": np.zeros(3, np.uint8),
        "m": np.arange(12.0).reshape(3, 4),
        "n": 3,
    }
    cases = """
        np.power(s, 0.5), s ** 0.5, x[2] ** 0.5, x[2] ** np.float64(0.5), np.power(x[1], 0.5)
        np.dot(x, np.float32(0)), np.dot(2, x), np.dot(x[:1], 0), np.dot(x[0], 0), np.inner(x, 0)
        u[:] = [1, n, n * 100]; u
        np.percentile(x, np.float64(5)), np.percentile(x[1:2], np.float64(5)), np.quantile(x, [0.5])
        np.nanpercentile(x[:1], [5, 6]), np.nanquantile(x[:0], [0.5]), np.nanquantile(m, [0.5], 0)
        m.strides, m.T[::2].strides, x.view(np.uint32) + 0, np.mgrid[0:1:n * 1j, 0:1:(n - 2) * 1j]
        np.lib.stride_tricks.as_strided(m[1:], (2, n), (m.itemsize, m.strides[1] * 2)) + 0
        m.flat[::5] += 1; m
        r = np.random.RandomState(n); r.randn(3), r.randn(), r.randint(9)
    """
    assert_cases_match(cases, given)
