"""Kernels over the few coordinates of many points merge, and give NumPy's answers."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwell
from stepwell_numpy.snippets import function_from, scheduled
from stepwell_numpy.testing import assert_matches

STATEMENTS = [
    "s = (a * b).sum(axis=-1)",
    "s = s + a.max(axis=-1) - b[..., 0]",
    "a = a * s[..., None] + b",
    "a -= b * s[..., None]",
    "b[..., 1] += a[..., -1] * s",
    "b[..., :2] = a[..., -2:] + s[..., None]",
    "a[:] = a[..., ::-1] + b",
    "b = np.roll(a, 1, axis=-1) * 3 - b",
    "a = np.stack([s + k * b[..., k] for k in range(a.shape[-1])], axis=-1)",
    "b = np.where((s % 2 == 0)[..., None], a, b + 1)",
    "a[1:] += b[:-1]",
    "s = s[::-1] + a[..., 0]",
    "b += np.take_along_axis(a, s[..., None] % 2, axis=-1)",
    "a[..., n % 2] += s",
]


@settings(max_examples=settings().max_examples // 2)
@given(
    st.lists(st.sampled_from(STATEMENTS), min_size=2, max_size=6),
    st.sampled_from([(37,), (5, 7)]),
    st.integers(2, 4),
    st.booleans(),
)
def test_any_statements_on_points(statements, points, width, is_repeated):
    lines = ["for _ in range(n):", *(f"    {s}" for s in statements)] if is_repeated else statements
    function = function_from(["a", "b", "s", "n"], "\n".join([*lines, "return a, b, s"]))
    a, b, c = map(np.copy, np.random.default_rng(0).integers(-9, 9, (3, *points, width)))
    assert_matches(scheduled(function, is_threaded=True), a, b, c[..., 0].copy(), 3)


def test_a_norm_and_its_quotient_are_one_kernel():
    def normalise(x):
        return x / np.sqrt((x * x).sum(axis=1, keepdims=True))

    x = np.arange(1.0, 301).reshape(100, 3)
    compiled = assert_matches(stepwell.jit(normalise), x)
    assert compiled.ir(x, after="schedule.share").count("buffer.map") == 1
