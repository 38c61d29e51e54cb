"""What Python has gained or changed since 3.12. The new syntax is in strings."""

import itertools
import math
import operator
import runpy
import sys

import numpy as np
import pytest

import stepwell
from stepwell_numpy.snippets import function_from
from stepwell_numpy.testing import assert_matches

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="it is about Python 3.15")

IMPORTS = "import copy, functools, heapq, itertools, math, math.integer, operator, types\n"
A = np.array([3.0, -1.5, 2.0, 8.0, 0.25])


@pytest.mark.parametrize(
    "body",
    [
        "return [*(x, n) for x in a], [*range(k) for k in range(n)], sum(*r for r in (a, a))",
        "return sorted({*(k, n) for k in range(4)}), {**d for d in ({1: a}, {2: n}, {1: 0})}",
        "return {**d for d in [a]}",
        "return [*x for x in a]",
        "return list(map(operator.add, a, a, strict=True)), list(itertools.batched(a, 2))",
        "return list(itertools.batched(range(n), 2, strict=True))",
        "return functools.reduce(operator.mul, a, initial=n), operator.is_none(a)",
        "return functools.partial(operator.sub, functools.Placeholder, n)(a)",
        "return functools.partial(operator.sub, functools.Placeholder, n)()",
        "h = list(a)\nheapq.heapify_max(h)\nheapq.heappush_max(h, a[2] + n)\n"
        "return heapq.heappop_max(h), heapq.heappushpop_max(h, a[0]), h",
        "return math.fma(a[0], n, 0.1), math.fmax(a[0], math.nan), math.fmin(n, a[1])",
        "return math.fma(a[0], 1e308, n)",
        "return math.fma(a[0] * 0, math.inf, n)",
        "return [f(x / 1e308) for f in (math.isnormal, math.issubnormal, math.signbit) for x in a]",
        "return math.integer.gcd(n, 6), math.integer.isqrt(n), math.sumprod(a, a), n.is_integer()",
        "return sum([1e16, n, n / 2, -1e16]), sum([1e16j, n * 1j, 1e16, n, -1e16 - 1e16j])",
        "return sum(complex(x, 0.1) for x in a), sum(range(n), 0.1), sum([0.1j, a[0], n])",
        "try:\n    return a[n + 9]\nexcept KeyError, IndexError:\n    return 0",
        "def g[T](x: Missing[T]) -> Missing:\n    y: Missing = x + 1\n    return y\nreturn g(a)",
        "d = frozendict(p=2, q=(1, 2))\nreturn a * d['p'], len(d), 'q' in d, {**d}, d | {1: 2}",
        "d = frozendict({3: 1.5, 4: 2})\nreturn d.get(int(a[0])), d[n], list(d.items()), dict(d)",
        "frozendict()[1] = n",
        "return types.SimpleNamespace({'p': n}, q=a).p",
    ],
)
def test_new_syntax_and_functions(body):
    assert_matches(function_from("an", IMPORTS + body), A, 3, backend="interp")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return t'{a}'", "t-string"),
        ("type T = int", "statement"),
        ("try:\n    pass\nexcept* ValueError:\n    pass", "statement"),
        ("return frozendict(p=a)", "frozendict"),
        ("return frozendict(p=[1])", "frozendict that holds a list"),
        ("return frozendict() | {'p': [1]}", "frozendict that holds a list"),
        ("return HOLDS_ARRAY['p']", "frozendict that holds a ndarray"),
        ("return sentinel('S')", "sentinel"),
        ("return list(map(max, a, a[1:], strict=True))", "strict"),
    ],
)
def test_refusals(body, cause):
    function = function_from("a", body, HOLDS_ARRAY=eval("frozendict(p=A)"))
    with pytest.raises(stepwell.CompileError, match=cause):
        stepwell.jit(function)(A)


MODULE = """
import collections, copy, dataclasses, functools
lazy import numpy as np
lazy import lazy_constants
lazy import not_installed
lazy from lazy_constants import SCALE, double

UNSET = sentinel("UNSET")
OPTIONS = frozendict(axis=0)
Pair = collections.namedtuple("Pair", "p q")
minus_one = functools.partial(pow, functools.Placeholder, 2)

@dataclasses.dataclass
class State:
    x: OnlyForTypeCheckers
    n: not_installed.Count = 1

def f(a: OnlyForTypeCheckers, n=UNSET) -> not_installed.Array:
    state = copy.replace(State(a), n=2 if n is UNSET else n)
    total = np.sum(double(state.x), **OPTIONS) * SCALE + lazy_constants.tau
    return total, minus_one(state.n), copy.replace(Pair(1, 2), q=total).q

def g(a):
    return not_installed.f(a)
"""


def test_a_module_with_lazy_imports_and_deferred_annotations(tmp_path, monkeypatch):
    constants = "lazy from math import tau\nSCALE = 3\ndef double(x):\n    return 2 * x\n"
    (tmp_path / "lazy_constants.py").write_text(constants)
    (tmp_path / "user.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    names = runpy.run_path(str(tmp_path / "user.py"))
    jitted = stepwell.jit(names["f"])
    assert jitted(A) == jitted(A) == names["f"](A)
    assert jitted.compile_count == 1
    stepwell.jit(names["f"]).export(tmp_path / "f.o", [A, 2])
    with pytest.raises(ImportError):
        stepwell.jit(names["g"])(A)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv"])
def test_complex_arithmetic_on_special_values(name):
    def outcome(function, *args):
        try:
            return repr(function(*args))
        except ArithmeticError as error:
            return type(error)

    action = getattr(operator, name)
    reals = [0.0, -0.0, 1.5, -1e200, math.inf, -math.inf, math.nan]
    numbers = reals + [complex(*pair) for pair in itertools.product(reals, reals)]
    jitted = stepwell.jit(lambda x, y: action(x, y))
    for pair in itertools.product(numbers, numbers):
        assert outcome(jitted, *pair) == outcome(action, *pair), pair


@pytest.mark.parametrize(
    "call", ["np.matrix_transpose(True)", "np.outer({}, a[k, k:])", "np.diag_indices_from(None)"]
)
def test_ill_typed_arguments_are_no_fault_of_the_compiler(call):
    function = function_from("a", f"for k in range(len(a)):\n    {call}")
    with pytest.raises((stepwell.CompileError, ValueError, TypeError)) as raised:
        stepwell.jit(function)(np.eye(3))
    assert "Stepwell failed" not in str(raised.value)
