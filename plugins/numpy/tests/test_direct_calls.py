"""Common forms of call reach compiled code with no Python in between, and stay right."""

import contextlib
import gc
import itertools
import sys
import types
from collections import namedtuple
from unittest import mock

import numpy as np
import pytest

import stepwell
from stepwell_numpy.dispatch import Dispatcher
from stepwell_numpy.testing import assert_matches

Pair = namedtuple("Pair", "first second")
X = np.arange(6.0)
STATE = types.SimpleNamespace(weights=X + 1, layers=[{"w": X * 2, "gain": 3}])


def scaled(x, factor=2.0, *, shift=1):
    return x * factor + shift


def layered(x):
    return x * STATE.weights + STATE.layers[0]["w"] * STATE.layers[0]["gain"]


def bump(view, *, into):
    into += view.sum()
    return into


CALLS = {
    "keywords": (scaled, lambda f: f(X, shift=3, factor=0.5)),
    "defaults": (scaled, lambda f: f(X)),
    "strided": (scaled, lambda f: f(X[::-2], 1.5)),
    "captured": (layered, lambda f: f(X)),
    "nested": (lambda p, d: p[1][0] + d["a"] * d[2], lambda f: f(Pair(1, [X]), {"a": X, 2: 0.5})),
    "an argument back": (bump, lambda f: f(X[::2], into=np.ones(2))),
    "a strided argument back": (bump, lambda f: f(X, into=np.ones(4)[::2])),
    "a view": (lambda x: x[1:][::-1], lambda f: f(X[::-2])),
    "a list and a dict": (lambda x: [{"sum": x.sum()}, {1: x[0]}], lambda f: f(X)),
    "a generator": (lambda rng: rng.random(), lambda f: f(np.random.default_rng(1))),
}


@pytest.mark.parametrize("backend", ["llvm", "interp"])
@pytest.mark.parametrize("form", CALLS)
def test_the_second_call_runs_no_dispatcher(form, backend):
    function, call = CALLS[form]
    jitted = stepwell.jit(function, backend=backend)
    np.testing.assert_array_equal(call(jitted), call(function))
    with mock.patch.object(Dispatcher, "__call__", side_effect=AssertionError):
        np.testing.assert_array_equal(call(jitted), call(function))


def test_calls_of_other_forms_are_told_apart():
    jitted = stepwell.jit(scaled)
    keywords = [
        {},
        {"factor": 3},
        {"shift": 3},
        {"shift": 3, "factor": 5},
        {"factor": 3, "shift": 5},
    ]
    for given in [*keywords, {"".join("shift"): 4}] * 2:
        np.testing.assert_array_equal(jitted(X, **given), scaled(X, **given))
    with pytest.raises(TypeError):
        jitted(X, shifts=3)

    doubled = stepwell.jit(lambda items: [x * 2 for x in items])
    for given in [(1, 2), [3, 4], Pair(5, 6), (7,), ((8,), 9), {1: 0, 2: 0}, {2: 0, 1: 0}] * 2:
        assert_matches(doubled, given)


def test_changes_to_captured_state_are_seen(monkeypatch):
    jitted = assert_matches(layered, X)
    monkeypatch.setattr(STATE, "layers", [{"w": X[::-1], "gain": 3}])
    for change in [{"w": X + 5}, {"gain": 4}, {"gain": 5}, {"w": 2}, {"w": X}, {"more": 1}]:
        STATE.layers[0].update(change)
        assert_matches(jitted, X)
    monkeypatch.delattr(STATE, "weights")
    assert_matches(jitted, X)


def views():
    block = np.arange(48.0).reshape(6, 8)
    for rows, columns in itertools.product([1, 2, -1, 9], [1, 3, -2]):
        yield from (block[::rows, ::columns], block[1:5:rows, 2:][:, ::columns].T)
    yield from (np.broadcast_to(block[0], (3, 8)), np.broadcast_to(block[:, :1], (6, 2)))
    yield from (np.lib.stride_tricks.sliding_window_view(block[0], 3), block[:0, ::2])


def test_each_strided_layout_gets_its_own_code_or_none():
    def shifted(a):
        a += 1
        return a * 2

    jitted = stepwell.jit(shifted)
    for view in [*views()][::3] * 2:
        assert_matches(jitted, view)


def test_references_are_released_whatever_happens():
    def pick(items, *, at):
        return items["x"][0][at] + STATE.weights[0]

    jitted, x = stepwell.jit(pick), np.ones(3)
    watched = [x, STATE.weights]

    def counts_after_calls():
        for at in (0, 5, np.int8(1)):
            for items in ({"x": [x]}, {"x": (x,)}):
                try:  # noqa: SIM105
                    jitted(items, at=at)
                except IndexError:
                    pass
        return list(map(sys.getrefcount, watched))

    counts_after_calls()
    gc.collect()
    assert counts_after_calls() == counts_after_calls()


def composed(x, flag):
    made = x * 2
    views = [x[1:], made[::-1], made[:0], made]
    table = {"again": views, 0: Pair(x[0], range(len(x)))}
    return (views, table) if flag else np.sort(x[::-1])[1:]


@pytest.mark.parametrize("backend", ["llvm", "interp", "cuda-sim"])
def test_composed_results(backend):
    jitted = stepwell.jit(composed, backend=backend)
    for x in (X, X[::-2], np.broadcast_to(X[:1], 3)):
        for flag in (True, False):
            assert_matches(jitted, x, flag)
        views, table = jitted(x, True)
        assert table["again"] is views and views[0].flags.writeable == x.flags.writeable


@pytest.mark.parametrize("size", [6, 20_000])
def test_composed_results_and_library_calls_leave_nothing_behind(size):
    def f(x, at, rng):
        total = sum(rng.normal() + np.random.default_rng(n).random() for n in range(at))
        return composed(x, at % 2), np.partition(x[::-1], at * at * x.size // 8), [total]

    jitted, x, rng = stepwell.jit(f), np.ones(size), np.random.default_rng(0)

    def held_after_calls():
        for at in [1, 2, 3] * 20:  # the last is out of bounds
            with contextlib.suppress(ValueError):
                jitted(x, at, rng)
        gc.collect()
        watched = [x, x.dtype, rng, rng.bit_generator.lock, Pair]
        return list(map(sys.getrefcount, watched)), sys.getallocatedblocks()

    (counts, blocks), (later_counts, later_blocks) = [held_after_calls() for _ in range(3)][1:]
    assert counts == later_counts and later_blocks - blocks < 20
