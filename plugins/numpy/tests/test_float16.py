import numpy as np
import pytest

import stepwell
from stepwell_numpy.kernels import KERNELS
from stepwell_numpy.snippets import assert_cases_match, function_from, modes

EVERY = np.arange(1 << 16, dtype="u2").view("f2")


@pytest.mark.parametrize("mode", modes("general"))
def test_values_are_numpys(mode):
    x = np.linspace(-3, 4, 38).astype("f2")
    given = {"x": x, "m": x.reshape(2, 19), "u": np.arange(19, dtype="u1"), "h": x[5], "t": 0.1}
    cases = """
        x * x + t, x / h, x // h, m + u, np.sqrt(u), np.sqrt(x > 0), x**2, -h, h * t, x > t
        m.T.copy(), x**0.5, h.item(), int(h), np.convolve(x, x[:9])
        x.sum(), m.sum(1), m.mean(), m.max(0), x.argmin(), m @ m.T, x.round(1), x.clip(0, 1)
        x.astype(int), x.astype(bool), x.astype('c8'), (u * 999.0).astype('f2'), np.float16(t)
        np.where(x > 0, x, t), np.full(3, t, 'f2'), np.eye(2, dtype='f2'), np.signbit(h)
        np.arange(0, 3, 0.1, dtype='f2'), np.linspace(0, 1, 7, dtype='f2')
        np.linspace(h, 2, 7), x.sum(initial=1)
        x[1:] += x[:-1]; x[0] = t; x
    """
    assert_cases_match(cases, given, mode)


def test_every_ufunc_is_within_one_step():
    ufuncs = [u for u in KERNELS if any(types.startswith("e" * u.nin) for types in u.types)]
    cases = [f"np.{u.__name__}({', '.join('xy'[: u.nin])})" for u in ufuncs if u.nout == 1]
    plain = function_from("xy", "return " + ", ".join(cases))
    with np.errstate(all="ignore"):
        x = EVERY[::64] * 1  # with no signalling NaN
        y = np.random.default_rng(0).permutation(x)
        for case, want, got in zip(cases, plain(x, y), stepwell.jit(plain)(x, y), strict=True):
            assert got.dtype == want.dtype, case
            np.testing.assert_allclose(got * 1.0, want * 1.0, 2.0**-10, 2.0**-24, err_msg=case)


def test_doubles_are_rounded_once():
    exact = EVERY[np.isfinite(EVERY)].astype(float)
    ties = (exact[:-1] + exact[1:]) / 2
    ends = [65519.999999, 65520, 1e300, -1e-300, np.inf, np.nan]
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), ends])
    assert_cases_match("x.astype('f2'), y.astype(float)", {"x": x, "y": EVERY})
