"""A loop is traced as if it changed what its text suggests, which must also be right if not."""

import runpy

import numpy as np
import pytest

import stepwell
from stepwell_numpy.control import _Loop
from stepwell_numpy.testing import assert_matches

DEPTH = 7


@pytest.mark.parametrize(
    "statement", ["a[i0] += i6", "np.add(a, 1, out=a)", "s += a[i6]", "s = max(s, a[i6])"]
)
def test_the_traces_of_a_nest_do_not_double_with_each_level(statement, tmp_path, monkeypatch):
    loops = "".join(f"{' ' * (n + 1)}for i{n} in range(n):\n" for n in range(DEPTH))
    body = f" s = 0\n{loops}{' ' * (DEPTH + 1)}{statement}\n return s\n"
    (file := tmp_path / "nest.py").write_text(f"import numpy as np\ndef f(a, n):\n{body}")
    traces, trace = [], _Loop._try
    monkeypatch.setattr(_Loop, "_try", lambda *args: traces.append(1) or trace(*args))
    assert_matches(stepwell.jit(runpy.run_path(file)["f"], backend="interp"), np.arange(3.0), 2)
    assert len(traces) <= DEPTH**2


def never_written(a, b, n, is_verbose=False):
    for i in range(n):
        if is_verbose:
            b[i] = 0
        a[i] += b[i]
    return b


def through_two_names(a, b, n):
    c = a[1:]
    for i in range(n):
        c[i] = a[i] + b[i]
    return c


def changing_type(a, b, n):
    s, k = n, n
    for i in range(n):
        k = k + 0
        for j in range(i):
            s += a[j] * k
    return s, k


def with_a_twin(a, b, n):
    c, d = np.zeros(5), np.zeros(5)
    while n > 0:
        n -= 1
        c[n] = d[n - 1] + c[n - 1] + a[n]
    return c, d


@pytest.mark.parametrize("f", [never_written, through_two_names, changing_type, with_a_twin])
def test_wrong_and_partial_guesses(f):
    jitted = stepwell.jit(f, backend="interp")
    for n in (3, 0, 1):
        assert_matches(jitted, np.arange(5.0), np.ones(5), n)
