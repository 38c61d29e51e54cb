"""Ufuncs and the other element-wise functions, for every dtype and at the edges of each."""

import itertools

import numpy as np
import pytest

from stepwell_numpy.kernels import KERNELS
from stepwell_numpy.snippets import assert_cases_match, function_from, modes, scheduled
from stepwell_numpy.testing import assert_matches

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]
ROUNDED = {
    *["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "logaddexp2"],
    *["sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "hypot", "cbrt"],
    *["sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "power", "float_power"],
}


def edges(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True, True, False, True, False, True])
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        sizes = [0.0, 0.5, 1.0, 2.5, 3.0, 7.25, 1e10, limits.max, limits.smallest_subnormal, np.inf]
        return np.array([*sizes, *(-size for size in sizes), np.nan], dtype)
    limits = np.iinfo(dtype)
    ends = [limits.min, limits.min + 1, limits.max, limits.max - 1, limits.bits, limits.bits - 1]
    return np.concatenate([np.array(ends, dtype), np.array([0, 1, 2, 7, -1, -2, -7]).astype(dtype)])


def pairs(first, second):
    """Every edge against every other, in a length that leaves a vector loop a tail."""
    x, y = np.meshgrid(edges(first), edges(second))
    return {"x": x.ravel(), "y": y.ravel()}


def calls(dtype, is_rounded):
    for ufunc in KERNELS:
        try:
            loop = ufunc.resolve_dtypes((np.dtype(dtype),) * ufunc.nin + (None,) * ufunc.nout)
        except TypeError:
            loop = ()
        if np.dtype(np.float16) not in loop and (ufunc.__name__ in ROUNDED) is is_rounded:
            yield f"np.{ufunc.__name__}({', '.join('xy'[: ufunc.nin])})"


@pytest.mark.parametrize("dtype", DTYPES)
def test_exact_ufuncs(dtype):
    cases = [case for case in calls(dtype, False) if case != "np.reciprocal(x)" or "f" in dtype]
    cases += ["np.reciprocal(x | (x == 0))"] * (dtype[0] in "iu")
    assert_cases_match(cases, pairs(dtype, dtype), "general" if "4" in dtype else "constant")


@pytest.mark.parametrize("dtype", ["i2", "u4", "f4", "f8"])
def test_rounded_ufuncs(dtype):
    assert_cases_match(calls(dtype, True), pairs(dtype, dtype), ulps=6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_zeros_keep_their_signs(dtype):
    others = ("min", "max", "bitwise", "invert", "shift", "ldexp", "gcd", "lcm")  # ties, and ints
    cases = [case for case in calls(dtype, False) if not any(name in case for name in others)]
    cases += ["x + 0", "x * 0", "0 - x", "x - x", "x * 1", "x**0.5", "x**1", "x**-1", "x.round(1)"]
    function, given = function_from("xy", f"return {', '.join(cases)}"), pairs(dtype, dtype)
    with np.errstate(all="ignore"):
        expected = function(**given)
    for case, theirs, ours in zip(cases, expected, scheduled(function)(**given), strict=True):
        is_zero = np.asarray(theirs) == 0
        assert np.array_equal(np.signbit(theirs)[is_zero], np.signbit(ours)[is_zero]), case


@pytest.mark.parametrize("first", DTYPES)
def test_arrays_of_two_dtypes(first):
    given = {f"y{at}": np.resize(edges(dtype), 23) for at, dtype in enumerate(DTYPES)}
    forms = ["x + {}", "x < {}", "np.where(x, x, {})"]
    cases = [form.format(name) for form in forms for name in given]
    castable = DTYPES if first[0] != "f" else ["?", "f4", "f8"]
    cases += [f"x.astype('{dtype}')" for dtype in castable]
    assert_cases_match(cases, given | {"x": np.resize(edges(first)[::-1], 23)})


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i8", "u8", "f4"])
def test_scalars_that_are_constant_or_known_at_run_time(dtype):
    texts = ["True", "3", "-1", "300", "2.5", "1e300", "np.int8(-3)", "np.float64(0.1)"]
    given = {f"s{at}": eval(text) for at, text in enumerate(texts)}
    forms = ["x + {}", "{} // x", "x >= {}", "np.where(x, {}, x)", "np.clip(x, {}, 100)"]
    cases = [form.format(scalar) for form in forms for scalar in [*texts, *given]]
    cases += [f"x[1] * {name}" for name in given]
    assert_cases_match(cases, given | {"x": edges(dtype)})


def test_python_ints_beyond_64_bits():
    forms = ["{} + {}", "{} < {}", "np.where(u, {}, {})", "np.clip({}, 0, {})", "{} / {}"]
    numbers = ["2**63", "2**64", "10**400"]
    cases = [form.format(*pair) for form in forms for pair in itertools.product("uif", numbers)]
    assert_cases_match(cases, {"u": edges("u8"), "i": edges("i8"), "f": edges("f8")[:13]})


GIVEN = {
    "x": np.arange(35.0).reshape(5, 7) - 11.25,
    "f": np.asfortranarray(np.arange(35, dtype="f4").reshape(5, 7) % 6),
    "i": np.arange(-17, 18).reshape(5, 7),
    "u": np.arange(7, dtype="u1") * 40,
    "m": np.arange(7) % 3 == 0,
    "row": np.arange(7.0)[None],
    "column": np.arange(5.0)[:, None],
    "z": np.array(2.0),
    "e": np.zeros((0, 7), int),
    "n": 2,
    "h": 0.5,
    "k": np.int8(-2),
}


@pytest.mark.parametrize("mode", modes("constant", "careful"))
def test_broadcasting_and_memory_order(mode):
    cases = """
        x + row, x * column, row - column, z + z, z + x, e + row, m & (x > 0)
        f + 1, f + f, f + x, x.T + 1, f + row, f * column, x[::-1, ::2] + 1, -f[::2]
        np.where(f > 2, f, 0), np.where(m, f, row), np.where(True, 1, 2.5), np.where(n, z, h)
        np.clip(f, row, 4), np.clip(f, row, column), f.round(1), f.round(), f[::2].round(1)
        np.add.outer(u, m), np.subtract.outer(f, u), np.multiply.outer(2, u), np.add.outer(z, z)
        x + [1, 2, 3, 4, 5, 6, 7], np.add([1, 2], (h, n)), np.sqrt(n), np.add(n, h), np.negative(n)
        x + x.T
        x + e
        x[:n] + x[: n - 1], x[: i[2, 4]] * x, x + x[:, : i[2, 4]]
        x[: i[2, 5]] + x
        for j in range(4): x[:3] += x[j : j + 1 + j % 2 * 2] * column[j : 1 + j * 2 - j]; x
        for j in range(8): x[:, j:] -= row[:, : 1 + (6 - j) * (j % 2)]; x
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("mode", modes("general"))
def test_out_and_where(mode):
    cases = """
        np.add(x, row, out=x)
        np.add(x, 1, x); x
        np.add(row, 1, out=(f,))
        np.add(1, 2, out=x)
        np.add(x[::-1], x[:, ::-1], out=x)
        np.add(x, 1, out=row)
        np.add(x, 1, out=i)
        np.add(x, 1, out=i, casting="unsafe")
        np.add(x, 1, out=n)
        np.add(z, 1, out=z)
        np.add(u, 1.5, out=x, where=m)
        np.sqrt(f, out=f, where=f[::-1] > 2)
        np.negative(x, out=x, where=False)
        np.negative(x, out=x, where=n)
        np.negative(x, out=x, where=u)
        np.negative(x, out=x, where=[1, 0, 1, 0, 1, 0, 2])
        np.power(i, i, out=i, where=i > 0)
        np.less(x, 0, out=i)
        np.clip(x, 0, 5, out=x)
        np.clip(x, 0, 5, out=i)
        np.clip(u, 0, 50, out=x)
        np.add(u, u, dtype=int), np.add(x, 1, dtype="f4"), np.less(u, 300, dtype=bool)
        np.add(u, 300, dtype=int), np.add(n, n, dtype="f4")
        np.add(x, 1, dtype=int)
        i += 0.5; i
        u -= i[0]; u
        m += m[::-1]; m
        row += x; row
        f /= i; f
        u **= 2; u
        m **= 2; m
    """
    assert_cases_match(cases, GIVEN, mode)


def test_powers_limits_and_rounding():
    cases = """
        i**0, i**3, i**n, u**40, 2**u, m**2, m**n, m**m, f**2, f**n, f**h, f**0.5, x**-1, e**-1
        i**-1
        i**k
        k**k
        2**i
        e**i[0]
        i[0, :1] ** -e.T[0]
        i**2.0, m**2.0, u**0.5, i**-1.0, z**2, k**2, k**n
        np.clip(i, None, 3), i.clip(3), i.clip(max=h), np.clip(i, 5, -5), np.clip(x, np.nan, 1)
        np.clip(u, -n, 300), np.clip(m, False, True), np.clip(n, 0, 1), np.clip(h, f, 3), x.clip()
        np.clip(k, 0, n), np.clip(z, 0, 1), np.clip(i, min=0), np.clip(x, None, None)
        np.clip(x, 0)
        np.clip(x, 0, 1, min=0)
        x.round(), (x / 7).round(3), (x * 9).round(-1), (f / 7).round(n), i.round(), np.round(h)
        np.round(n), np.round(k, 1), z.round(1), np.round(1e308 * z / 2, 2), np.round([0.5, 1.5])
        divmod(x, 3), np.divmod(i, u), abs(i), +x, ~m, ~u, u << 3, u >> n, m ^ True, m * m, m + n
        -m
        m - m
        x & 1
        ~x
    """
    assert_cases_match(cases, GIVEN)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4", "u4", "i2", "u1"])
def test_quotients_next_to_whole_numbers(dtype):
    rng, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    bits = np.frombuffer(rng.bytes(2 * 4099 * size), dtype).reshape(2, -1)
    with np.errstate(all="ignore"):
        if dtype[0] == "f":
            y = rng.normal(size=4099).astype(dtype)
            x = (y * np.floor(2 ** rng.uniform(0, 8 * size, 4099))).astype(dtype)
            x = np.nextafter(x, x * rng.integers(0, 3, 4099).astype(dtype))
        else:
            y = bits[1] >> rng.integers(0, 8 * size, 4099).astype(dtype)
            x = bits[0] // y * y - rng.integers(0, 2, 4099).astype(dtype)
    operands = np.concatenate([bits, [x, y]], axis=1)
    assert_matches(lambda x, y: (x // y, x % y, np.fmod(x, y)), *operands)
