"""Loops that must keep their order give up some of their work to kernels, and stay right."""

import math

import numpy as np
import pytest

import stepwell
from stepwell_numpy.testing import assert_matches


def ir(compiled, *args):
    return compiled.ir(*args, after="schedule.share")


def decaying(t, out):
    level = 0.0
    for i in range(1, len(t)):
        level = level * math.exp(t[i - 1] - t[i]) + math.log(t[i])
        out[i] = math.sqrt(t[i]) * level if t[i] > 0.5 else np.sin(out[i - 1])
    return level


def test_costly_values_of_a_loop_come_from_a_kernel():
    compiled = stepwell.jit(decaying)
    for count in (200, 0, 1, 64, 65, 66, 130):
        t = np.random.default_rng(count).uniform(0.1, 1, count)
        assert_matches(compiled, t, np.zeros(count), tolerance=1e-12)
    t[70] = -1  # the error leaves what the earlier trips wrote
    assert_matches(compiled, t, np.zeros(130), tolerance=1e-12)
    assert_matches(compiled, same := abs(t) + 2, same[:60], tolerance=1e-12)
    assert "buffer.map" in ir(compiled, t, np.zeros(130))


def forward(a, x):
    for i in range(len(x)):
        x[i] = (x[i] - a[i, :i] @ x[:i]) / a[i, i]


def backward(a, x):
    for i in range(len(x) - 1, -1, -1):
        x[i] = (x[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]


@pytest.mark.parametrize("solve", [forward, backward])
def test_a_product_that_reads_the_last_result_ends_in_single_steps(solve):
    compiled = stepwell.jit(solve)
    for n in (45, 1, 12):
        a = np.random.default_rng(n).random((n, n)) + n * np.eye(n)
        assert_matches(compiled, a, np.arange(n) + 1.0, tolerance=1e-12)
    assert ir(compiled, np.eye(45), np.ones(45)).count("affine.for") == 2


def first_of_ties(x):
    for i in range(len(x) - 2, -1, -1):
        x[i] = np.argmax(x[i + 1 :]) % 2


def test_a_search_that_begins_at_the_last_result_keeps_its_order():
    assert_matches(first_of_ties, np.zeros(70))


def grouped(keys, values, totals):
    counts = np.bincount(keys, minlength=9)
    np.add.at(totals, keys, values)
    return counts, np.bincount(keys, totals[keys])


def test_scatters_by_the_same_keys_share_a_loop_unless_one_needs_the_other():
    keys, values = np.arange(500) * 7 % 9, np.random.default_rng(0).random(500)
    compiled = assert_matches(grouped, keys, values, np.zeros(9))
    assert ir(compiled, keys, values, np.zeros(9)).count("affine.for(") == 2
    assert_matches(compiled, keys + (np.arange(500) == 400) * 9, values, np.zeros(9))
