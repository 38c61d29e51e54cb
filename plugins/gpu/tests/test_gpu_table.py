"""The cases that define the plugin: crossings, trees, grid sizes and errors."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import stepwell
from stepwell_gpu.testing import BACKEND, device, watching
from stepwell_numpy.testing import assert_matches


def heat_2d(u, alpha, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += alpha * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )


def test_a_hundred_steps_of_heat_cross_once_each_way():
    u = np.random.default_rng(0).random((43, 51))
    with watching() as work:
        assert_matches(heat_2d, u, 0.2, 100, backend=BACKEND, tolerance=1e-12)
    assert work.uploads == work.downloads == [u.nbytes]
    assert len(work.launches) >= 100
    assert work.allocations <= 3


def test_a_huge_sum_is_a_parallel_tree():
    x = np.resize(np.arange(251, dtype=np.uint8), 10**8)
    compiled = stepwell.jit(lambda x: x.sum(), backend=BACKEND)
    with watching() as work:
        assert compiled(x) == x.sum()
    (groups, items), last = work.launches
    assert groups * items >= 100_000 and last[0] == 1
    assert work.downloads == [8]
    code = compiled.code(x)
    assert "shfl.sync.bfly" in code and "st.shared" in code and "bar.sync" in code


def test_one_function_takes_any_extent_with_a_grid_to_match():
    compiled = stepwell.jit(lambda x: (x * 2 + 1, x.sum(), np.cumsum(x)), backend=BACKEND)
    for n in (77, 99, 0, 1, 1025, 70_001):
        with watching() as work:
            assert_matches(compiled, np.arange(n, dtype=np.int32))
        assert n < 1025 or 1 < max(groups for groups, _ in work.launches) <= n // 200
    assert compiled.compile_count <= 3


def test_a_huge_extent_is_not_cut_to_32_bits():
    """The simulator would take many minutes, so it runs only the groups at either end."""

    def ends(x, n):
        y = ((np.arange(n) >> 24) + x[0]).astype(np.uint8)
        y[n - 2] = 7
        return y[5], y[n - 2], y[n - 1]

    def at_the_ends(groups, items):
        return [range(number, number + 1) for number in sorted({0, groups - 1})]

    compiled, x = stepwell.jit(ends, backend=BACKEND), np.array([3])
    assert [compiled(x, n) for n in (77, 99)] == [(3, 7, 3)] * 2
    with watching() as work, mock.patch.object(device(), "batches", at_the_ends, create=True):
        assert compiled(x, 2**31 + 2**24 + 13) == (3, 7, 132)
    assert compiled.compile_count <= 2
    assert max(groups * items for groups, items in work.launches) >= 2**31 // 16


def gather(a, at):
    return a[at] * 2


def gather_by_loop(a, at):
    out = np.zeros(len(at))
    for i in range(len(at)):
        out[i] = a[at[i]] * 2
    return out


@pytest.mark.parametrize("function", [gather, gather_by_loop])
def test_a_gather_out_of_range_is_an_index_error_that_leaks_nothing(function):
    a, at = np.arange(50.0), np.arange(-50, 650) % 100 - 50
    compiled = assert_matches(function, a, at, backend=BACKEND)
    at[400] = -61
    with watching() as work, pytest.raises(IndexError, match=r"index -61 .* size 50"):
        compiled(a, at)
    assert work.launches and work.allocations
    assert "on the host" not in repr(compiled.explain(a, at))


def test_threads_may_call_at_once():
    compiled = stepwell.jit(lambda x: np.sqrt(x * x).max(axis=0), backend=BACKEND)
    inputs = [np.full((40, 9), float(n)) for n in range(16)]
    with watching(), ThreadPoolExecutor(4) as pool:
        assert [found[0] for found in pool.map(compiled, inputs)] == list(range(16))
