"""Loops whose trips are banded, taken together or cut short give NumPy's answers."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import stepwell
from stepwell_numpy.snippets import compiling, function_from, scheduled
from stepwell_numpy.testing import assert_matches
from stepwell_schedule.rewrites import wavefront

STATEMENTS = [
    "u[1:-1] += u[2:] - u[:-2]",
    "u[2:-1] = v[3:] * 3 + v[:-3]",
    "v[1:] -= u[:-1] + t",
    "v[:-2] += u[2:] * w[1:-1]",
    "u, v = v, u",
    "u = np.roll(u, 1, 0) + np.roll(u, -2, 0) + v",
    "u, v = v, v * 2 - u + np.roll(v, -1, 0)",
    "p = np.pad(v, [(1, 1)] + [(0, 0)] * (v.ndim - 1), mode='edge'); v = p[2:] - p[:-2] + u",
    "old = u.copy(); u[1:-1] = old[2:] + old[:-2] * 5",
    "u[0] = u[-2]",
    "v[-1] = v[1] + t",
    "u[-1] += w[t]",
    "u[41] += v[43]",
    "trace[t] = u[(70,) + (1,) * (u.ndim - 1)]",
    "count = count * 3 + 1; v[1:-1] += count + u[2:]",
    "u[1:] += v[:0:-1]",
    "v[3] = u[60]",
]


@pytest.fixture
def small_bands(monkeypatch):
    monkeypatch.setattr(wavefront, "_LARGE", 0)
    monkeypatch.setattr(wavefront, "_BAND", 1)


def time_loop(statements):
    body = "".join(f"    {line}\n" for line in statements)
    return function_from(
        ["u", "v", "w", "steps"],
        f"trace, count = np.zeros(20, int), np.int64(1)\nfor t in range(steps):\n{body}"
        "return u, v, trace, count",
    )


def grids(shape):
    return np.random.default_rng(0).integers(-99, 99, (3, *shape))


@settings(max_examples=settings().max_examples // 2)
@given(
    st.lists(st.sampled_from(STATEMENTS), min_size=1, max_size=3),
    st.integers(100, 500),
    st.sampled_from([(), (5,), (3, 4)]),
    st.integers(1, 3),
    st.sampled_from(["constant", "constant", "general"]),
)
@example([STATEMENTS[0], STATEMENTS[9], STATEMENTS[13]], 200, (5,), 2, "general")
def test_any_statements_in_bands(statements, rows, row, threads, mode):
    with pytest.MonkeyPatch.context() as patch, compiling(mode):
        patch.setattr(wavefront, "_LARGE", 0)
        patch.setattr(wavefront, "_BAND", 1)
        compiled = scheduled(time_loop(statements), threads=threads)
        for steps in (19, 0, 1, 2):
            assert_matches(compiled, *map(np.copy, grids((rows, *row))), steps)


@pytest.mark.parametrize(
    ("numbers", "is_banded"),
    [((0,), True), ((6,), True), ((0, 9, 12), True), ((2, 15), False), ((0, 2, 16), False)],
)
def test_only_near_rows_go_in_bands(small_bands, numbers, is_banded):
    compiled = scheduled(time_loop(STATEMENTS[n] for n in numbers), threads=2)
    args = [*map(np.copy, grids((400, 5))), 19]
    assert_matches(compiled, *args)
    assert ("in bands of rows" in repr(compiled.explain(*args))) == is_banded


def differences(a, out, dx, dy):
    for i in range(1, len(a) - 1):
        for j in range(a.shape[1]):
            out[i, j] = (a[i + 1, j] - a[i - 1, j]) * (1 / dx**2) + 1 / dy


def diffuse(a, out, dx, dy):
    sweeps = 0
    while sweeps < len(a) - 2:
        out[1:] += out[:-1] * (1 / dx**2)
        a[1:] -= a[:-1] * (1 / dy)
        sweeps += 1
    return sweeps


@pytest.mark.parametrize("backend", ["llvm", "cuda-sim"])
@pytest.mark.parametrize("function", [differences, diffuse])
def test_a_check_that_has_left_its_loop_fails_where_it_did(function, backend):
    compiled, a = stepwell.jit(function, backend=backend), np.arange(19 * 21.0).reshape(19, 21) % 7
    for rows in (19, 2):
        for dx, dy in ((2.0, 4.0), (0.0, 1.0), (1.0, 0.0), (1e200, 0.0)):
            assert_matches(compiled, a[:rows], a[:rows] + 1, dx, dy)
    assert "may raise" not in repr(compiled.explain(a, a + 1, 1.0, 1.0))


def jacobi(u):
    new = u.copy()
    new[1:-2, 2:] = u[3:, :-2] + u[:-3, 1:-1]
    return new


def gradient(u):
    new = np.full_like(u, 7)
    new[:, 1:-1] = u[:, 2:] - u[:, :-2]
    return new


def added_to(u):
    new = u * 2
    new[1:-1, 1:-1] += u[2:, 2:]
    return new


def read_between(u):
    new = u * 2
    total = new.sum()
    new[1:-1, 1:-1] = u[2:, 2:] - total
    return new


@pytest.mark.parametrize("function", [jacobi, gradient, added_to, read_between])
def test_a_fill_that_is_mostly_overwritten(function):
    compiled = stepwell.jit(function)
    for shape in ((40, 41), (43, 50), (2, 9), (9, 1), (0, 4), (4, 4)):
        assert_matches(compiled, np.arange(np.prod(shape), dtype=float).reshape(shape) ** 2)


@pytest.mark.parametrize("mode", ["constant", "general"])
@pytest.mark.parametrize(
    "update",
    [
        "np.minimum(a, a[:, k, None] + a[k], out=a)",
        "a -= np.outer(a[:, k], a[k]) + a[k, 1]",
        "a += a[:, order[k] % 37, None] * 3 - k",
        "a ^= a[k] + a[n - 1 - k].sum()",
    ],
)
def test_trips_that_are_taken_together(update, mode):
    function = function_from(["a", "order", "n"], f"for k in range(1, n):\n    {update}")
    a, order = grids((37, 41))[0].copy(), np.arange(37) * 5
    with compiling(mode):
        compiled = scheduled(function, is_threaded=True)
        for n in (37, 0, 3, 6):
            assert_matches(compiled, a, order, n)
        fixed = function_from(["a", "order"], f"n = 36\nfor k in range(n):\n    {update}")
        compiled = assert_matches(scheduled(fixed), a, order)
        if mode == "constant" and "order" not in update:
            assert "step=4" in compiled.ir(a, order, after="schedule.share")


def test_lanes_that_stop_at_different_trips():
    def escapes(c, steps):
        z, counts, active = np.zeros_like(c), np.zeros(len(c), np.int32), np.ones(len(c), bool)
        for _ in range(steps):
            z[active] = z[active] ** 2 + c[active]
            counts[active] += 1
            active[np.abs(z) > 2] = False
        return counts

    def keeps_the_last(c, steps):
        z, active = c.copy(), c > -1
        for t in range(steps):
            z[active] = z[active] * z[active] + t
            active[z > 50] = False
        return z, active

    for function in (escapes, keeps_the_last):
        compiled = stepwell.jit(function)
        for steps in (30, 0, 1, 3):
            assert_matches(compiled, np.linspace(-2.5, 1, 203), steps)


@pytest.mark.parametrize(
    "body",
    [
        "p, q = np.ones_like(x), x\nfor k in range(n): p, q = q, k * x * q - p\nreturn p, q",
        "p, q = y, x\nfor k in range(n): p, q = q, y * q - p\nq += 1\nreturn p",
        "p, q = x * 2, y * 3\nfor k in range(n): p, q = x[0, k] + x * p - q, p\nreturn p - q, q",
        "p, q = x, y\nfor k in range(n):\n    q += p * k\n    p, q = q, p\nreturn p",
        "p, q, r = x, y, x\nfor k in range(n): p, q, r = q, r, p + q * r\nreturn p + q, r * 1",
        "p = x * 0\nfor k in range(n):\n    m = x * k > p\n    p[m] = x[m]; y[m] = k\nreturn y",
        "for k in range(n): x = np.minimum(x, x[:, k : k + 1] + x[k : k + 1])\nreturn x",
    ],
)
def test_arrays_that_take_turns_point_by_point(body):
    compiled = scheduled(function_from(["x", "y", "n"], body), is_threaded=True)
    for n in (9, 0, 1, 2, 3):
        assert_matches(compiled, *map(np.copy, grids((37, 41))[:2]), n)


@pytest.mark.parametrize("shape", [(37, 41), (3, 5, 19), (1, 9), (9, 1)])
def test_a_recurrence_along_rows_runs_row_by_row(shape):
    def filtered(z, x):
        state = np.zeros_like(z[..., 0])
        for t in range(2, z.shape[-1]):
            state = state * 3 + z[..., t]
            x[..., t] = x[..., t - 1] - x[..., t - 2] + state
        return state

    args = [*map(np.copy, grids(shape)[:2])]
    text = assert_matches(scheduled(filtered), *args).ir(*args, after="schedule.share")
    assert min(shape) == 1 or text.rindex("buffer.map") < text.index("affine.for")


@pytest.mark.parametrize(
    "body",
    [
        "p = 0\nfor k in range(n): p = p * x + k\nreturn p",
        "s, term = 0, 1\nfor k in range(n):\n    s += term\n    term = term * x\nreturn s, term",
        "s, k = 1, 0\nwhile k < n:\n    s, k = s * 3 + x, k + 1\n    x[k] += s[0]\nreturn s",
        "s = np.ones(41, 'i1')\nfor k in range(n): s = s * 100 + x[k]\nreturn s",
    ],
)
def test_a_variable_that_becomes_another_array_settles(body):
    compiled, x = scheduled(function_from(["x", "n"], body)), grids((37, 41))[0].copy()
    for n in (9, 0, 1, 2, 3):
        assert_matches(compiled, x, n)
    module = compiled.compiler.lower(compiled.frontend.translate(x, 9), "tensor.fuse")
    loops = [op for op in module.walk() if op.axiom.name in ("affine.for", "loop")]
    assert loops and not any(op.axiom.name == "if" for op in loops[-1].walk())


@pytest.mark.parametrize(
    ("steps", "is_jammed"),
    [
        ("b[k+1:, k] = a[k+1:, k] - a[k, k]; a[k+1:, k:] -= np.outer(b[k+1:, k], a[k, k:])", True),
        ("a[k+1:, k] += a[k, k]; a[k+1:, k+1:] -= np.outer(a[k+1:, k], a[k, k+1:])", True),
        ("a[k+2:, k+2:] -= np.outer(b[k+2:, k], a[k+1, k+2:])", True),
        ("b[k+1:, k] = a[k+1:, -1]; a[k+1:, k:] -= np.outer(b[k+1:, k], a[k, k:])", False),
        ("b[k+1:, k] += a[k+1:, k]; a[k+1:, k+2:] -= b[k+1:, k+1, None]", False),
    ],
)
def test_an_elimination_whose_window_shrinks(steps, is_jammed):
    function = function_from(["a", "b"], f"for k in range(66): {steps}")
    for shape in ((70, 83), (83, 69)):
        args = [*map(np.copy, grids(shape)[:2])]
        compiled = assert_matches(scheduled(function, is_threaded=True), *args)
        assert ("step=4" in compiled.ir(*args, after="schedule.share")) == is_jammed
