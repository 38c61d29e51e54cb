"""The kinds of fault that array compilers are known for.

Each array repeats seven values to a length of 143, which puts all of them in full vectors and in
the tail. The second mode has run-time extents, and threads for every kernel.
"""

# ruff: noqa: E501
import numpy as np
import pytest

import stepwell
from stepwell_numpy.snippets import assert_cases_match, compiling, scheduled
from stepwell_numpy.testing import assert_matches

LEAST, GREATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def repeated(values, dtype=None):
    return np.resize(np.array(values, dtype), 143)


READ_ONLY = np.arange(143.0)
READ_ONLY.flags.writeable = False
GIVEN = {
    "x": np.arange(143.0),
    "m": np.arange(143.0 * 143).reshape(143, 143) % 11,
    "f": repeated([np.nan, np.inf, -np.inf, -0.0, 1e308, 5e-324, 0.1]),
    "g": repeated([1.0, np.inf, 0.0, -0.0, 10.0, 0.3, 0.7]),
    "i": repeated([LEAST, LEAST, GREATEST, -7, 7, -7, 0]),
    "j": repeated([-1, 0, 64, 2, -2, 65, 0]),
    "b": repeated([127, -128, 100, -100, 1, -1, 0], np.int8),
    "u": repeated([0, 1, 2**63, 2**64 - 1, 2**53 + 1, 5, 6], np.uint64),
    "k": repeated([1, 0, 0, 1, 1, 0, 1], bool),
    "at": repeated([0, 0, -1, 142, 5, 5, -143]),
    "fixed": READ_ONLY,
    "n": 300,
    "zero": 0,
}
KINDS = {
    "overlap": """
        x[1:] += x[:-1]; x[:-2] = x[2:] * 2; x
        m += m.T; m
        x -= x[::-1]; np.multiply(x[1:], x[:-1], out=x[1:]); x
        m -= m[:, :1]; m *= m[0]; m
    """,
    "order": """
        old = x * 2; x[:] = 1; old + x
        total = x.sum(); first = x[0]; x += 5; x / total + first
        x[at] += 1; np.add.at(g, at, 1); x, g
    """,
    "views": """
        x[::2][1:] = -1; m.ravel()[::3] = 0; m.reshape(11, -1)[2] += 1; m.T[1] = 9; x, m, m.T, x[3:]
        m.T.ravel()[:] = 0; m
    """,
    "dtypes": """
        b + 1, (b + b) // 2, b * b > 0, -b, abs(b), f.astype("f4") * 0.1, b * 0.5, b > n, u - 1
        u + n, u // 3, u > -1, u == i, k + k, k * k[::-1], (k + k).sum(), b + np.int16(n)
        b + n
        u + -n
    """,
    "integers": "i // j, i % j, i // zero, i % zero, b // -1, i << j % 70, i >> j % 70, b << 8, u >> 64",
    "python numbers": """
        x + n / zero
        x + n % zero
        x + 1.0 // zero
        x + max(f[0], 1.0) , x + max(1.0, f[0]), x + min(float(f[0]), n), x + min(n, float(f[0]))
    """,
    "floats": """
        f * g + g, g * g - g / 3, f - f, f * 0, f + 0, f / f, g / 3, np.sqrt(f), 1 / -f, (g + 1e16) - 1e16
        np.maximum(f, g + 1), np.minimum(g + 1, f), f[1:].max(), f[1:].argmin(), g.argmax(), m.argmin(0)
        x[-1] = np.nan; x.max(), x.min(), x.argmax(), x.argmin()
        np.where(f > 1e300, 0, np.where(abs(f) < 9, f.astype(int), 1))
    """,
    "sums": "s = 0.0; s = sum(e * 1e15 / 7 for e in x); s, x.sum(), m @ m, m.sum(0), m.mean(1)",
    "edges": """
        x[n:] + 1, x[:n] + 1, x[n:].sum(), m[:zero] @ m, m[:, :zero] @ m[:zero], x[: n - 299] + x
        m[: n - 299] * m, m[:, x < 1] + m, np.cumsum(x[n:])
        x[n:].max()
        x[1:] + x
        x[k] + x
    """,
    "bounds": """
        x[at], x[-n // 3], m[at, at[::-1]]
        x += 1; at[-1] = 143; x[at] = 0; x
        x += 1; at[70] = -144; g[:] = x[at]; g
        x += 1; x[n] = 0; x += 1; x
        x += 1; fixed += x; x
    """,
}


@pytest.mark.parametrize("mode", ["constant", "general"])
@pytest.mark.parametrize("kind", KINDS)
def test_kind(kind, mode):
    assert_cases_match(KINDS[kind], GIVEN, mode)


@pytest.mark.parametrize("is_threaded", [False, True])
def test_arguments_that_overlap(is_threaded):
    def add_to(a, b):
        a += b * 2
        return a + b

    compiled, x = scheduled(add_to, is_threaded), np.arange(144.0)
    for pair in [(x, x), (x[1:], x[:-1]), (x[:-1], x[1:]), (x, x[::-1])]:
        assert_matches(compiled, *pair)


@pytest.mark.parametrize("is_threaded", [False, True])
def test_a_result_is_never_reused(is_threaded):
    compiled = scheduled(lambda a: a + 1, is_threaded)
    results = [compiled(np.full(2**14 + 7, float(n))) for n in range(4)]
    assert [set(each) for each in results] == [{1}, {2}, {3}, {4}]


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda a, n: a + n * 2**62, OverflowError),
        (lambda a, n: a + (n << 62), OverflowError),
        (lambda a, n: a + n**40, OverflowError),
        (lambda a, n: a + n ** -int(a[1]), ValueError),
        (lambda a, n: a + float(-a[1]) ** 0.5, ValueError),
    ],
)
def test_python_numbers_never_wrap_or_change_type(function, error):
    with pytest.raises(error):
        stepwell.jit(function)(np.arange(143.0), 4)


@pytest.mark.parametrize("is_threaded", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementary_functions_of_special_values(dtype, is_threaded):
    def several(a):
        return np.exp(a), np.log(a), np.sin(a), np.tanh(a), a**1.7

    given = repeated([np.nan, np.inf, -np.inf, -0.0, 1e30, 1e-40, 0.7], dtype)
    with compiling("general"):
        assert_matches(scheduled(several, is_threaded), given, tolerance=3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("is_threaded", [False, True])
def test_captured_state_is_seen_at_the_next_call(is_threaded):
    scale, weights, helper = 2, np.ones(143), np.negative
    compiled = scheduled(lambda a: helper(a * scale + weights), is_threaded)
    assert_matches(compiled, GIVEN["x"])
    weights[[3, -1]] = 7
    assert_matches(compiled, GIVEN["x"])
    scale = 3
    assert_matches(compiled, GIVEN["x"])
    helper = np.square
    assert_matches(compiled, GIVEN["x"])
