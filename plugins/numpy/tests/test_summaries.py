"""The options of reductions, those that leave out NaN, norms, comparisons and bit kernels."""

import numpy as np
import pytest

import stepwell
from stepwell_numpy.snippets import assert_cases_match, function_from, modes

GIVEN = {
    "v": np.array([3.0, -1, 4, 0, 5]),
    "n": np.array([[1, np.nan, 3], [np.nan, np.nan, -np.inf], [7, np.nan, 2]], np.float32).T,
    "i": np.arange(1, 16, dtype=np.int8).reshape(3, 5) * 6,
    "t": np.arange(24.0).reshape(2, 4, 3).transpose(2, 0, 1) - 9,
    "b": np.arange(5) % 2 == 0,
    "e": np.zeros((0, 5)),
    "k": 2,
}


@pytest.mark.parametrize("mode", modes("constant"))
def test_options_of_reductions(mode):
    cases = """
    i.sum(1, initial=k, where=b), np.prod(v, where=b), np.max(e, 0, initial=-1), i.min(initial=7.5)
    np.max(i, 1, None, True, 0, b), np.all(v, where=b), np.mean(i, 1, where=b), v.mean(where=False)
    np.subtract.reduce(i), np.subtract.reduce(t, -1), np.divide.reduce(i, 1, keepdims=True)
    np.gcd.reduce(i, None), np.lcm.reduce(i), np.hypot.reduce(t, (0, 2)), np.logaddexp.reduce(v)
    np.fmin.reduce(i), np.logaddexp.reduce(e), np.equal.reduce(b), np.subtract.reduce(k)
    np.max(v, where=b), v.sum(where=v), b.sum(where=i > 0), i.max(initial=300)
    np.subtract.reduce(e), np.sum(i, 0, out=v), np.sum(i, 1, out=v), np.max(i, 0, out=i[1])
    np.gcd(i, 9).sum(), np.mean(i, 0, out=v), np.any(i, 0, out=b), np.lcm.reduce(i, None)
    """
    assert_cases_match(cases, GIVEN, mode, ulps=4)


@pytest.mark.parametrize("mode", modes("constant"))
def test_summaries(mode):
    cases = """
    np.nansum(n, 0), np.nanprod(n, 1), np.nansum(i), np.nanmin(n, 1), np.nanmax(n), np.nanmax(b)
    np.nanmean(n, 1), np.nanmean(n[0]), np.nanmean(i), np.nanvar(n, 1), np.nanstd(n, 0, ddof=k - 1)
    np.nanstd(i), np.nanvar(v), np.nanargmax(n, 0), np.nanargmin(n), np.nancumsum(n), np.ptp(i, 0)
    np.average(i), np.average(i, 1, v), np.average(t, (2, 0), t[:, 1].T)
    np.average(b, weights=i[0])
    np.average(n, 0, n, keepdims=True), np.linalg.norm(v, 0), np.linalg.norm(i, k + 1, 1)
    np.linalg.norm(v, -np.inf), np.linalg.norm(i, 0.5, 0), np.linalg.norm(i, 1)
    np.linalg.norm(t, np.inf, (2, 0), True), np.linalg.norm(t, -1, (0, 1)), np.linalg.norm(v, -1)
    np.nanargmax(n, 1), np.nanmin(e), np.ptp(b), np.average(i, weights=v), np.average(i, 0, v)
    np.average(v, weights=v - v), np.average(e, 1), np.linalg.norm(i, 3), np.linalg.norm(v, 'fro')
    """
    assert_cases_match(cases, GIVEN, mode, ulps=4)


@pytest.mark.parametrize("mode", modes("general"))
def test_formulas(mode):
    cases = """
    np.isclose(n, n), np.isclose(n, n + 1e-6, equal_nan=True), np.isclose(i, 31, atol=k)
    np.isclose(k, 2.0), np.isclose(b, i), np.allclose(v, v + 1e-9), np.allclose(e, 1)
    np.array_equal(n, n), np.array_equal(n, n, True), np.array_equal(v, v[:1]), np.array_equal(v, i)
    np.array_equal(v[: i[0, 0] - 1], v), np.array_equal(k, 2), np.nan_to_num(n), np.nan_to_num(i)
    np.nan_to_num(n, nan=k, neginf=-1), np.nan_to_num(np.inf), np.polyval([1, k, 3], i)
    np.polyval(v, k), np.polyval([], v), np.sinc(v / 4 + 0.1), np.sinc(0)
    np.nan_to_num(n, copy=False); None
    """
    assert_cases_match(cases, GIVEN, mode, ulps=4)


def test_complex_numbers():
    z = np.arange(9).reshape(3, 3) * (1 + 2j) - 3j
    cases = """
    np.hstack([z, r]), np.pad(z, 1, constant_values=1j), np.roll(z, 1), np.diag(z[0], 1), z.trace()
    np.repeat(z, [1, 0, 2], 0), np.kron(z, r), z.cumsum(), z.cumprod(1), np.diff(z), np.diag(z[1])
    np.einsum('ij,jk', z, r), np.vecdot(z, z), np.correlate(z[0], z[1], 'full'), np.cross(z, z.T)
    np.polyval(z[0], z), np.isclose(z, z.T), np.array_equal(z, z, True), np.average(z, 0, z[1])
    np.nanmean(z), np.nansum(z), z.sum(initial=1j, where=r > 0), np.linalg.norm(z, 1)
    np.fill_diagonal(z, 1j); np.copyto(z, 2j, where=r == 0); None
    """
    assert_cases_match(cases, {"z": z, "r": np.eye(3)}, ulps=4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_are_taken_apart_exactly(dtype):
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 256, 8000, np.uint8).view(dtype)
    x = np.concatenate([bits, np.finfo(dtype).tiny * rng.random(99).astype(dtype)])
    given = {
        "x": x,
        "n": rng.integers(-1, 2, len(x)) * (2 ** rng.uniform(0, 12, len(x))).astype(int),
    }
    cases = "np.frexp(x), np.modf(x), np.spacing(x), np.ldexp(x, n), np.nextafter(x, x[::-1])"
    assert_cases_match([cases, "np.ldexp(x, 2), np.ldexp(x, n << 40)"], given)


@pytest.mark.parametrize(
    "case",
    [
        *[
            "x.sum(0, out=np.zeros(2, int))",
        ],
    ],
)
def test_rare_forms_are_refused(case):
    with pytest.raises(stepwell.CompileError):
        stepwell.jit(function_from("x", f"return {case}"))(np.eye(2))


def test_other_forms_are_left_to_numpy():
    assert_cases_match(
        [
            "np.power.reduce(x)",
            "np.subtract.reduce(x, initial=1)",
            "x.sum(initial=None)",
            "np.linalg.norm(x, 'nuc')",
            "np.nan_to_num(x, nan=x)",
        ],
        {"x": np.array([[1.0, 2.0], [4.0, 3.0]])},
    )
