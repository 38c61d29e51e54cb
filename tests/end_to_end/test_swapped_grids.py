"""A time loop takes turns between two grids, and its argument ends up as NumPy leaves it."""

import numpy as np
import pytest

import stepwell
from stepwell_numpy.testing import assert_matches


def staged(u, steps):
    for _ in range(steps):
        u[1:-2, 2:] += u[:-3, 1:-1] - u[3:, :-2]


def copied(u, steps):
    v, total = u * 2, 0.0
    for t in range(steps):
        u[0] = t
        old_u, old_v = u.copy(), v.copy()
        u[1:-1, 1:] = old_u[2:, 1:] - old_v[:-2, :-1]
        v[1:-1, 1:] += old_u[:-2, 1:] - old_v[2:, :-1] + u[1:-1, 1:]
        v[:, 0] = u[:, -1]
        total += (u - old_u).sum()
    return v, total


def until_large(u, steps):
    while u[5, 5] < steps * 50:
        u[1:] += u[:-1] + 1


def failing(u, steps):
    for t in range(steps):
        u[1:] += u[:-1]
        assert t < 2


@pytest.mark.parametrize("backend", ["llvm", "cuda-sim"])
@pytest.mark.parametrize("function", [staged, copied, until_large, failing])
def test_any_number_of_steps(function, backend):
    compiled, u = stepwell.jit(function, backend=backend), np.arange(19 * 21.0).reshape(19, 21) % 7
    for steps in (5, 0, 1, 4):
        assert_matches(compiled, u, steps)
    for shape in ((9, 12), (6, 6), (20, 7)) if backend == "llvm" else ():  # at run-time extents
        assert_matches(compiled, u[: shape[0], : shape[1]].copy(), 3)
    loops = compiled.compiler.lower(compiled.frontend.translate(u, 5), "schedule.share").walk()
    carries_grids = any(op.regions and len(op.results) >= 3 for op in loops)
    assert carries_grids == (function is not failing)


def test_a_copy_that_a_branch_hands_on_is_not_the_grid():
    def overwrites_the_copy(u, steps):
        total = 0.0
        for t in range(steps):
            old = u.copy()
            u[1:-1, 1:-1] = old[2:, 1:-1] - old[:-2, 1:-1]
            doubled = (old if t % 2 else u + 1) * 2
            total += (doubled @ doubled)[1, 1]
        return total

    assert_matches(overwrites_the_copy, np.arange(400.0).reshape(20, 20) % 7, 6)


def test_a_window_may_turn_out_empty():
    def smooth(u, steps):
        for _ in range(steps):
            u[1:-1, 1:-1] += u[2:, 1:-1] - u[1:-1, :-2]

    compiled = stepwell.jit(smooth)
    for shape in ((30, 31), (29, 33), (2, 9), (9, 1), (0, 4), (3, 3)):
        assert_matches(compiled, np.arange(np.prod(shape), dtype=float).reshape(shape) ** 2, 3)
