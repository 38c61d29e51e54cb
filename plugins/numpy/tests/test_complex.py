import cmath
import itertools
import re

import numpy as np
import pytest

import stepwell
from stepwell import CompileError
from stepwell.testing import assert_keeps_meaning
from stepwell_numpy.snippets import assert_cases_match, cases_in, function_from, modes, scheduled
from stepwell_numpy.testing import assert_matches

random = np.random.default_rng(0)


def sample(*shape, dtype=complex):
    return (random.uniform(0.5, 2, shape) + 1j * random.uniform(0.1, 0.4, shape)).astype(dtype)


GIVEN = {
    "z": sample(5, 7),
    "w": sample(7, 5).T,
    "s": sample(19, dtype="c8"),
    "v": sample(38)[::-2],
    "x": random.uniform(1, 2, 7),
    "h": random.uniform(1, 2, 19).astype("f4"),
    "n": np.arange(7),
    "p": 0.5 - 2j,
    "q": np.complex64(1 + 2j),
    "r": np.float64(1.5),
    "t": 0.25,
    "k": 3,
}


@pytest.mark.parametrize("mode", modes("general"))
def test_moving_and_converting(mode):
    cases = """
        z + w, z - x, -s, s + 1j, h + p, n + p, s + v, z.T.copy(), w.flatten(), v[::-1].copy()
        z.conj(), np.conj(s), (z + 1).real, (w + 1).imag, (x + 1).imag, np.real(v * 1), z[1, 2]
        z.astype('c8'), s.astype(float), x.astype(complex), z.astype(bool), np.where(x > 1.5, z, p)
        np.zeros((2, k), complex), np.ones_like(s), np.full(3, p), np.array([p, 1, q]), np.triu(z)
        np.eye(k, dtype='c8'), z == w, z != z, z < w, s >= q, np.isnan(z), z.any()
        np.complex64(p), np.complex128(k), q.real, q.item(), z[0, 0].imag, np.count_nonzero(z)
        z[1:] = z[:-1]; z[0, 0] = p; z[:, 1] = t; z += w; z
        z.real[...] = x; z.imag[1:] = z.real[:-1]; z.imag[0, k] += 1; z
        z.real[0] = p; z
        x[0] = p; x
        x += z[0]; x
        y = z.copy(); y[0] = 0; y, z
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("mode", modes("constant"))
def test_arithmetic_and_reductions(mode):
    cases = """
        z * w, z / w, s * h, 1 / s, abs(z), np.angle(w), np.angle(s, deg=True), np.angle(x), q * z
        z**2, z**3, z**-1, z**-2, z**0.5, s**k, z**p, 2**s, np.exp(1j * x)
        z.sum(), s.sum(), w.sum(0), z.mean(1), s.mean(), z.prod(0), z.var(), w.std(axis=1, ddof=1)
        np.linalg.norm(z), np.linalg.norm(s, 1), z @ w.T, z @ x, np.vdot(z, w), np.outer(s, h)
    """
    assert_cases_match(cases, GIVEN, mode, ulps=16)


def test_python_numbers():
    cases = """
        p + k, t - p, p * p, -p, p.real, p.imag, k.imag, p.conjugate(), p == k, p != t, bool(p)
        p * r, r * p, t * q, p + q, complex(t, k), complex(p, p), complex(q), p**2, p**k, p / 4
        p / (k - 3)
        (p - p) ** -k
        complex(t * 1e200) ** 2
        abs(complex(t * 1.7e308 * 4, 1.7e308))
        p < t
        p // t
        float(p)
    """
    assert_cases_match(cases, GIVEN)


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "phase"])
def test_cmath(name):
    plain = getattr(cmath, name)
    compiled = stepwell.jit(function_from("z", "return np.complex128(f(z))", f=plain))
    for z in (0.5 - 2j, 0j, -4 + 0j, 800 + 1j, complex(1, np.inf), complex(-np.inf, 1)):
        assert_matches(compiled, z, tolerance=1e-15)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_edges_of_functions(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, 1e-5, 0.6, 1, 3, np.log(limits.max) + 0.2, limits.max]
    reals = [sign * float(size) for size in (*sizes, np.inf) for sign in (1, -1)] + [np.nan]
    z = np.array([complex(*pair) for pair in itertools.product(reals, reals)], dtype)
    names = ["exp", "log", "sqrt", "sin", "cos", "sinh", "cosh", "reciprocal", "abs"]
    cases = [*(f"np.{name}(z)" for name in names), "z / z[::-1]", "z / z[5]", "z / 0"]
    plain = function_from("z", "return " + ", ".join(cases))
    with np.errstate(all="ignore"):
        for case, want, got in zip(cases, plain(z), stepwell.jit(plain)(z), strict=True):
            scale = np.maximum(abs(want.real), abs(want.imag))
            slack = 4 * limits.eps * np.where(np.isfinite(scale), scale, 0) + limits.tiny
            for a, b in ((want.real, got.real), (want.imag, got.imag)):
                # C leaves the sign of some infinities open where the argument is not finite.
                a, b = (np.where(np.isfinite(z) | np.isfinite(x), x, abs(x)) for x in (a, b))
                close = np.isclose(b, a, 4 * limits.eps, slack, equal_nan=True)
                assert close.all(), (case, z[~close][:4], want[~close][:4], got[~close][:4])


def butterflies(x):
    for half in (8, 16, 32):
        pairs = x.reshape(-1, 2 * half)
        odd = pairs[:, half:] * np.exp(-1j * np.pi * np.arange(half) / half)
        pairs[:, half:] = pairs[:, :half] - odd
        pairs[:, :half] += odd
    return x


def orbit(c, steps):
    z, last, point = np.zeros_like(c), c, 0j
    for step in range(steps):
        z, last = np.where(abs(z) < 2, z * z + c, z), z
        point = point * 0.5 + z[step] if step % 2 else point
    spread = np.exp(z)
    return last, point, spread[1:] - spread[:-1] + spread[::-1][1:]


def test_kernels_get_lanes():
    for function, args in ((butterflies, [sample(64)]), (orbit, [sample(67) - 1, 5])):
        compiled = assert_matches(scheduled(function), *args, tolerance=1e-14)
        lowered = compiled.ir(*args, after="schedule.decide")
        assert "vector=?" not in lowered
        assert not re.search(r"buffer.read.*: c128", lowered)


def test_each_level_has_reference_semantics():
    args = sample(7) - 1, np.int64(3)
    compiled = stepwell.jit(orbit)
    module = compiled.compiler.parse(compiled.ir(*args))
    phases = [phase.name for phase in compiled.compiler.pipeline]
    assert_keeps_meaning(module, phases, *args, tolerance=1e-14)


@pytest.mark.parametrize(
    "body",
    [
        *[],
        *[
            "z.real[1:][0] = 1",
            "y = z + 1; r = y.imag; y[0] = 0; return r",
        ],
        "r, s = z.real, 0.0\nfor i in range(len(z)):\n s += r[i - 1]; z[i] = s\nreturn s",
        *["np.fmax.at(z, [0], 1)"],
    ],
)
def test_what_is_refused(body):
    with pytest.raises(CompileError):
        stepwell.jit(function_from("z", body))(sample(3))


def test_other_forms_are_left_to_numpy():
    assert_cases_match(
        [
            "z.max()",
            "np.clip(z, 0, 1)",
            "np.arctan(z)",
            "np.maximum(z, z)",
            "z.argmin()",
            "np.linspace(0, z[0], 3)",
            "np.arange(3, dtype=complex)",
            "np.minimum.reduce(z)",
            "np.divide.reduce(z)",
            "np.maximum.accumulate(z)",
        ],
        {"z": sample(3)},
    )


def test_both_parts_are_returned():
    assert_matches(lambda z: (z.real, z.imag, (w := z * 2).real, w.imag), sample(5))


@pytest.mark.parametrize("mode", modes("constant"))
def test_extremes_limits_and_rounding_are_compiled(mode):
    rng = np.random.default_rng(0)
    z = rng.integers(1, 4, (9, 37)) + 1j * rng.integers(-30, 30, (9, 37)) / 7
    odd = z.copy()
    odd[2, 5], odd[2, 30], odd[7, 5] = complex(9, np.nan), complex(np.nan, 1), complex(1, np.nan)
    given = {"z": z, "odd": odd, "f": np.asfortranarray(odd, np.complex64)}
    cases = """
        z.max(), z.argmin(), z.argmax(1), np.minimum(z, odd[::-1]), np.clip(z, odd[::-1], 3)
        odd.max(), odd.min(0), odd.max(1), odd.argmax(), np.maximum.accumulate(odd, 1), odd.clip(2)
        f.min(), f.argmin(), f.clip(2, 2 + 1j), f.round(1), f.round(), z.round(-1), z[0, 0].round(2)
    """
    assert_cases_match(
        [*cases_in(cases), "np.maximum.at(z, ([0, 0], [1, 1]), 2j + 2); z"], given, mode
    )
    function = function_from(given, f"return {', '.join(cases_in(cases))}")
    assert "callback" not in stepwell.jit(function).ir(*given.values())
