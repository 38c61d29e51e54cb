"""Kinds of arguments and results, captured state, and when a function is compiled again."""

import linecache
import runpy
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stepwell
from stepwell_numpy.testing import assert_matches


def block(*shape):
    return np.arange(float(np.prod(shape))).reshape(shape)


def unaligned(count):
    array = np.zeros(8 * count + 1, np.uint8)[1:].view(float)
    array[:] = range(count)
    return array


def read_only(array):
    array.flags.writeable = False
    return array


LAYOUTS = {
    "strided": lambda n: block(n, 6)[:, ::2],
    "reversed": lambda n: block(n, 3)[::-1, ::-1],
    "fortran": lambda n: np.asfortranarray(block(n, 3)),
    "permuted": lambda n: block(n, 3, 2).transpose(1, 2, 0),
    "0-d": lambda n: np.array(float(n)),
    "empty": lambda n: block(0, n),
    "broadcast": lambda n: np.broadcast_to(block(3), (n, 3)),
    "read-only": lambda n: read_only(block(n)),
    "unaligned": unaligned,
    "field": lambda n: np.ones(n, "f8,i4")["f0"],
}


def reading(a):
    return a * 2, a, a.sum()


def viewing(a):
    return a[...], a.T


def writing(a):
    a += 1
    return a


@pytest.mark.parametrize("function", [reading, viewing, writing])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(layout, function):
    jitted = stepwell.jit(function)
    if function is viewing and layout in ("unaligned", "field"):
        with pytest.raises(stepwell.CompileError, match="view of an argument"):
            jitted(LAYOUTS[layout](4))
        return
    for n in (4, 5, 1):
        assert_matches(jitted, LAYOUTS[layout](n))


def test_memmap(tmp_path):
    mapped = np.memmap(tmp_path / "data", float, "w+", shape=3)
    assert stepwell.jit(writing)(mapped) is mapped
    assert_matches(reading, mapped)
    assert mapped.tolist() == [1, 1, 1]


@pytest.mark.parametrize("array", [np.ma.ones(3), np.ones(3, object), np.ones(3, ">f8")])
def test_arrays_with_other_rules_are_refused(array):
    with pytest.raises(stepwell.CompileError, match=r"MaskedArray|dtype"):
        stepwell.jit(reading)(array)


def accumulate(a, b):
    a += b
    a += b
    return b


def test_overlap_is_seen_at_each_call():
    jitted, x = stepwell.jit(accumulate), block(9)
    for pair in [(x[:4], x[4:8]), (x[:4], x[1:5]), (x, x), (x, x[::-1]), (x[:4], x[4:8])]:
        assert_matches(jitted, *pair)


def test_overlap_of_unaligned_arrays_is_never_missed():
    jitted, x = stepwell.jit(accumulate), unaligned(8)
    assert_matches(jitted, x[:4], x[4:])
    with pytest.raises(stepwell.CompileError, match="overlap"):
        jitted(x[:4], x[1:5])


def test_overlap_that_is_only_read_may_mix_dtypes():
    def function(a, b, c, d):
        a += b
        return c + d

    x, y = block(4), block(4)
    assert_matches(function, x, x, y, y.view(np.int64))


def test_results_share_what_they_share_in_python():
    def function(a, items):
        b = a + 1
        return {"twice": [b, b], "views": (b[1:], a[::2], items[0]), "plain": (None, "s", 2**70)}

    assert_matches(function, block(4), [block(2)])


def test_a_list_argument_has_its_arrays_updated():
    def step(weights, rate):
        for i in range(len(weights)):
            weights[i] -= rate

    assert_matches(step, [block(2), block(3)], 0.5)


def test_changing_extents_compile_three_times():
    jitted = stepwell.jit(lambda a, b: (a[1:] + a[:-1]).sum(axis=0) + b)
    for rows, columns in [(4, 5), (6, 5), (7, 8), (9, 3), (12, 12), (5, 40)]:
        assert_matches(jitted, block(rows, columns), block(columns))
    assert jitted.compile_count <= 3


def test_the_short_axes_of_large_calls_change_once_and_stay_constant():
    jitted, counts = stepwell.jit(lambda a: a.sum(axis=1)), []
    for shape in [(4, 5), (30_000, 3), (30_001, 3), (30_002, 4), (30_003, 6), (7, 9)]:
        assert_matches(jitted, np.ones(shape))
        counts.append(jitted.compile_count)
    assert counts == [1, 2, 2, 3, 3, 3]


def test_short_axes_that_never_changed_are_given_up_last():
    jitted, counts = stepwell.jit(lambda a: a.sum(axis=2)), []
    for shape in [(5, 6, 3), (7, 6, 3), (7, 8, 3), (9, 9, 3), (9, 9, 2), (6, 5, 4)]:
        assert_matches(jitted, np.ones(shape))
        counts.append(jitted.compile_count)
    assert counts == [1, 2, 3, 3, 4, 4]


def test_odd_extents_stop_compiling():
    jitted = stepwell.jit(lambda a, b, n: a[n:] + b[:-n])
    for size in range(6):
        for other in range(6):
            for n in range(-3, 4):
                assert_matches(jitted, block(size), block(other), n)
    assert jitted.compile_count <= 8


def test_equal_arguments_share_a_specialization():
    class Scale:
        def apply(self, x):
            return 2 * x

    jitted, scale = stepwell.jit(lambda a, at, f, mode="": f(a[at]) + len(mode)), Scale()
    for _ in range(3):
        assert jitted(block(3), slice(1, 2), scale.apply, mode="".join("ab")).tolist() == [4]
    assert jitted.compile_count == 1


def test_threads_call_at_once():
    jitted = stepwell.jit(lambda a: (a * 2).sum())
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda n: jitted(np.ones(n)), range(2, 40)))
    assert sums == list(range(4, 80, 2))
    assert jitted.compile_count <= 3


GAIN, OFFSETS, TERMS = 2.0, np.zeros(3), [1.0, np.ones(3)]


def helper(a):
    return a


def uses_globals(a):
    return helper(a) * GAIN + OFFSETS + sum(TERMS)


def test_globals_are_seen_at_the_next_call(monkeypatch):
    jitted = assert_matches(uses_globals, block(3))
    changes = {"GAIN": 3, "OFFSETS": np.ones(1), "helper": lambda a: -a, "TERMS": [1.0]}
    for name, value in changes.items():
        monkeypatch.setitem(globals(), name, value)
        assert_matches(jitted, block(3))
    OFFSETS[0] = 5
    TERMS.append(2.0)
    assert_matches(jitted, block(3))
    monkeypatch.delitem(globals(), "GAIN")
    assert_matches(jitted, block(3))


def test_state_that_keeps_changing_stops_compiling():
    state = types.SimpleNamespace()
    table = {}
    jitted = stepwell.jit(lambda a: a * rate + state.w + table["w"] * table["t"] + state.pair[1][0])
    for step in range(8):
        rate, state.w, state.pair = step / 2, block(3) + step, (block(3), [step + 0.5])
        table.update(w=block(3) * step, t=step * 1000)
        assert_matches(jitted, block(3))
    assert jitted.compile_count <= 2


def test_a_method_updates_the_arrays_of_self():
    class Counter:
        def __init__(self):
            self.counts = np.zeros(2)

        @stepwell.jit
        def add(self, amount=1):
            self.counts += amount
            return self.counts

    first, second = Counter(), Counter()
    assert first.add() is first.add(amount=2) is first.counts
    assert (first.counts[0], second.add()[0]) == (3, 1)


def test_a_captured_array_may_be_the_argument():
    shared = block(3)
    jitted = stepwell.jit(lambda a: accumulate(a, shared))
    jitted(block(3))
    assert jitted(shared) is shared
    assert shared.tolist() == [0, 4, 8]


def test_an_attribute_that_is_made_anew_each_time():
    assert_matches(lambda a: a + len(np.float32.__name__) + len(helper.__name__), block(3))


def without_source(text):
    namespace = {"np": np}
    exec(text, namespace)
    return namespace["f"]


@pytest.mark.parametrize(
    "body",
    [
        "return np.exp(a * 0).sum() + a[1:] * n",
        "for i in range(n): a[i] += len(a)",
        "return a if n > 1 else -a",
        "return [x * 2 for x in (a, n)], max(n, 2), abs(a), float(n), a.shape",
        "return a.astype(np.float32), isinstance(a, np.ndarray), a.dtype == np.float64",
        "return np.zeros(n, dtype=int), a[n:], (a is None), 2 ** n, divmod(n, 2)",
        "return np.sum([a, a], axis=0), sum(x for x in a), a[9]",
        "x = [a]; x.append(a); return len(x), type(a) is np.ndarray, a.dtype.type is np.float64",
        "return a + missing",
    ],
)
def test_no_source(body):
    jitted = stepwell.jit(without_source(f"def f(a, n):\n    {body}"))
    for size, n in [(3, 2), (4, 1), (5, 3)]:
        assert_matches(jitted, block(size), n)


@pytest.mark.parametrize(
    "body", ["return a if a[0] else n", "return f'{n}'", "return n in {1, 2}", "return '%s' % n"]
)
def test_no_source_and_a_value_that_python_itself_must_see(body):
    with pytest.raises(stepwell.CompileError, match="in a file"):
        stepwell.jit(without_source(f"def f(a, n):\n    {body}"))(block(3), 2)


def test_stale_source_is_not_believed(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def f(a):\n    return a + 1\n")
    function = runpy.run_path(str(path))["f"]
    path.write_text("def f(a):\n    return a + 2\n")
    linecache.checkcache()
    assert_matches(function, block(3))


def test_lambdas_on_one_line():
    for function in (lambda a: a + 1, lambda a: a if a[0] else a + 2):
        assert_matches(function, block(3))


def test_looking_at_a_function_neither_runs_nor_compiles_it():
    jitted, a = stepwell.jit(writing), block(100)
    assert "tensor." in jitted.ir(a)
    assert "define" in jitted.code(a)
    assert "test_calling.py" in str(jitted.explain(a))
    assert (jitted.compile_count, a[0]) == (0, 0)


def test_in_a_package_with_relative_imports(tmp_path, monkeypatch):
    (package := tmp_path / "orchard").mkdir()
    (package / "helpers.py").write_text("SCALE = 3\ndef scaled(x):\n    return x * SCALE\n")
    (package / "__init__.py").write_text(
        "import stepwell\nfrom . import helpers\n@stepwell.jit\ndef f(x):\n"
        "    from .helpers import SCALE\n    return helpers.scaled(x) + SCALE\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    orchard = __import__("orchard")
    assert orchard.f(np.ones(2)).tolist() == [6, 6]
    orchard.helpers.SCALE = 4
    assert orchard.f(np.ones(2)).tolist() == [8, 8]
