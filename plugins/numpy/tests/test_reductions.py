"""Reductions and products."""

import itertools

import numpy as np
import pytest

import stepwell
from stepwell_numpy.snippets import assert_cases_match, function_from, modes, scheduled
from stepwell_numpy.testing import assert_matches

DTYPES = ["?", "i1", "i4", "i8", "u1", "u8", "f4", "f8"]
EXACT = ["sum", "min", "max", "any", "all", "argmin", "argmax", "count_nonzero"]


def whole_numbers(*shape, dtype=float):
    """Their sums are the same in any order, and they hold many ties."""
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


GIVEN = {
    "t": whole_numbers(3, 5, 19),
    "x": whole_numbers(5, 19),
    "f": np.asfortranarray(whole_numbers(19, 5, dtype="f4")),
    "s": whole_numbers(19, 19),
    "v": whole_numbers(19),
    "i": whole_numbers(5, 19, dtype="i1") * np.int8(30),
    "e": np.zeros((0, 19)),
    "z": np.array(2.0),
    "n": 1,
    "h": 0.5,
    "k": np.int8(-2),
}


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_reduction_of_every_dtype(dtype):
    given = {"x": whole_numbers(13, 75, dtype=dtype)}
    axes, mode = [None, 0, 1], "general" if dtype == "u1" else "constant"
    cases = [f"np.{name}(x, {axis})" for name in EXACT for axis in axes]
    cases += ["x[:, :9].prod(1)", "x[:, :9].prod(0, int)", "np.logical_xor.reduce(x, 1)"]
    cases += [f"np.bitwise_{name}.reduce(x[:3])" for name in ("and", "or", "xor")]
    assert_cases_match(cases, given, mode)
    rounded = ["np.mean(abs(x), {})", "np.var(x, {})", "x.std({})", "np.linalg.norm(x, axis={})"]
    assert_cases_match([form.format(axis) for form in rounded for axis in axes], given, ulps=32)


@pytest.mark.parametrize("mode", modes("constant"))
def test_axes_and_edges(mode):
    cases = """
        t.sum((0, 2)), t.max((2, 1), keepdims=True), t.sum(()), t.min(-2), t.sum(n), t.T.sum(1)
        t.sum(keepdims=True), t.argmax(keepdims=True), t.argmin(1, keepdims=True), t.T.argmax(1)
        t.transpose(1, 2, 0).max(0), t[::-1, :, ::-2].argmax(), f.argmax(), t.T.argmin(), f.sum(0)
        t.T.sum(1, keepdims=True), t.T.argmax(1, keepdims=True), np.count_nonzero(t.T, (1,))
        x[:1].sum(0), x[:1, :1].max(), x[:, :1].argmax(1)
        x[:1, :1].sum(1), np.broadcast_to(v, (4, 19)).sum(0)
        z.sum(), z.max(0), z.argmax(), z.argmax(0), z.mean(), z.var(), z.sum(keepdims=True), z.any()
        np.sum(h), np.max(n), k.sum(), k.mean()
        np.sum([1, n]), np.argmax([h, 2]), np.mean([[1, 2]], 1)
        e.sum(), e.sum(0), e.sum(1), e.prod(0), e.max(1)
        e.argmax(1), e.any(), e.all(0), e.mean(0), e.var()
        i.sum(dtype="i1"), i.sum(0, "f4"), x.sum(1, int)
        x.sum(dtype=bool), f.mean(0, float), i.prod(0, "u1")
        np.add.reduce(x), np.maximum.reduce(t, (0, 1))
        np.add.reduce(x, None), np.logical_or.reduce(x)
        np.count_nonzero(x), np.count_nonzero(x, keepdims=True), np.count_nonzero(h)
        np.amax(x), np.amin(x)
        np.linalg.norm(v), np.linalg.norm(t), np.linalg.norm(x, "fro")
        np.linalg.norm(x, 1, 0), np.linalg.norm(z)
        np.linalg.norm(v, np.inf), np.linalg.norm(i, 2, 1, True)
        np.linalg.norm(e, np.inf, 0), np.linalg.norm(t, axis=(0, 2))
        np.signbit((-abs(x) * 0).sum()), np.signbit((-abs(x) * 0).sum(0))
        np.signbit((-abs(x) * 0).sum(()))
        v[:2].var(ddof=n), v[:2].std(ddof=2), v[:2].var(ddof=3)
        v[:2].var(ddof=h), x[:4].var(0, keepdims=True)
        e.max()
        e.min(0)
        e.argmax()
        e.argmin(0)
        e[:, :0].max(0)
        v[: i[0, 0] * 0].max()
        x.sum(2)
        x.sum((0, 0))
        x.sum([0])
        x.sum(h)
        x.sum(True)
        x.argmax((0, 1))
        x.argmax(2)
        z.sum(1)
        z.mean(0)
        z.var(0)
        np.linalg.norm(t, 2)
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("mode", modes("general"))
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_first_nan_or_the_first_of_the_best_wins(dtype, mode):
    x = whole_numbers(70, 301, dtype=dtype)
    x[1], x[2], x[:, 3], x[:, 4] = np.inf, -np.inf, np.inf, -np.inf
    y = x.copy()
    y[5, 300] = y[6, 0] = y[7, 17] = y[7, 8] = y[69, 8] = np.nan
    names = ["max", "argmax", "argmin"]
    cases = [f"{a}.{name}({axis})" for a in "xy" for name in names for axis in (None, 0, 1)]
    cases += ["y.T.argmax()", "y[8:].argmin()", "x[2:3, 4:].T.argmax()", "x[5:, 5:].T.argmin()"]
    assert_cases_match(cases, {"x": x, "y": y}, mode)


SUMS = "x.sum(), x.mean(), x.var(), x @ x, x.reshape(-1, 4).sum(0), x.reshape(4, -1).sum(1)"


def test_sums_of_a_million_float32_values_are_accurate():
    x = np.random.default_rng(0).uniform(1, 2, 1_000_000).astype("f4")
    function = function_from("x", f"return {SUMS}, x[::-3].sum(), x[None] @ x[:, None]")
    for found, exact in zip(scheduled(function)(x), function(x.astype(float)), strict=True):
        np.testing.assert_allclose(found, exact, rtol=1e-6)


def test_sums_have_the_same_bits_on_any_number_of_threads():
    x = np.random.default_rng(0).standard_normal(300_000).astype("f4")
    products = "x.reshape(500, -1) @ x.reshape(-1, 500), x[:500] @ x.reshape(500, -1)"
    function = function_from("x", f"return {SUMS}, {products}, x.reshape(500, -1).sum(0)")
    first, *others = (scheduled(function, n == 5, threads=n)(x) for n in (1, 2, 5))
    for other in others:
        assert [a.tobytes() for a in first] == [a.tobytes() for a in other]


def test_products_with_extents_known_at_run_time():
    cases = """
        v @ v, x @ v, v @ f, t[:1] @ t.mT, x[:, :1] @ s, t @ t[:2].mT
        s @= s; s
    """
    assert_cases_match(cases, GIVEN, "general")


def test_products():
    cases = """
        v @ v, x @ v, v @ f, x @ f, f @ x, x.T @ x, s[::-1, ::2] @ s[::2], x[:1] @ f[:, :1], s @ s
        t @ v, v[:5] @ t, t @ f, f @ t, t @ t.mT, t[:, None] @ t.mT, t[:1] @ t.mT, x[:, :1] @ x[:1]
        i @ i.T, i @ f, (i > 0) @ (f > 3), i.astype("u8") @ i.T, e @ s, e.T @ e, e[:, 0] @ e[:, 0]
        t.T[:, :, :2] @ t.T[:, :2], t[:, None].transpose(1, 0, 3, 2) @ t[:, None]
        np.matmul([1, 2], [3, h])
        np.maximum(x @ s + v, 0), (s * 2) @ (s - 1), (x @ s).sum(1), x @ s @ f
        np.dot(v, v), x.dot(f), np.dot(t, v), np.dot(t, t.mT)
        np.dot(2, f), np.dot(z, z), np.dot(i, n)
        np.dot(f, h), np.dot(k, f), np.inner(x, t), np.inner(v, v), np.inner(h, f), np.vdot(x, f)
        np.outer(v, v[:3]), np.outer(f, i[0]), np.outer(h, v), np.outer(v[::-1], [1, 2])
        np.tensordot(t, x), np.tensordot(x, s, 1), np.tensordot(v, v, 0), np.tensordot(x, x)
        np.tensordot(t, f, ((1, 2), (1, 0))), np.tensordot(x, x, (0, 0))
        x @= s; x
        s @= s; s
        v @= s; v
        x @= f; x
        i @= s; i
        t @= s; t
        np.matmul(s, s, out=s)
        np.matmul(v, v, out=z)
        np.matmul(x[None], s, out=t)
        np.matmul(x, f, out=s)
        np.matmul(x, f, out=n)
        x @ x
        x[:, :1] @ s
        t @ t[:2].mT
        v @ 2
        k @ k
        z @ v
        np.dot(x, x)
        np.vdot(x, v)
        np.tensordot(x, s)
        np.tensordot(v, v)
    """
    assert_cases_match(cases, GIVEN)


def test_a_search_finds_a_hit_in_any_block():
    def f(a, v):
        return a.any(), a.T.all(), a.argmax(), np.argmin(a), a[::-2].any(), v.argmax(), v @ v[::-1]

    jitted = stepwell.jit(f)
    for size in (70_000, 140_000, 100):
        for fill, place in itertools.product((False, True), (0, 0.117, 0.5, 1, None)):
            v = np.full(size, fill)
            if place is not None:
                v[int(place * (size - 1))] = not fill
            assert_matches(jitted, v.reshape(-1, 100), v)
    for size in (20_000, 30_000):
        v = (np.arange(size) * 7919 % size // 150 - 90).astype(np.int8)
        assert_matches(jitted, v.reshape(-1, 100), v)
    assert_matches(jitted, np.ones((0, 100), bool), np.ones(0, bool))
