"""Work that a function need not do, or can do on a better layout, with NumPy's answers."""

import numpy as np
import pytest

from stepwell_affine.loops import for_
from stepwell_numpy.testing import assert_matches

NUMBERS = np.random.default_rng(0)


def lowered(function, args, phase):
    jitted = assert_matches(function, *args, tolerance=1e-9)
    return jitted.compiler.lower(jitted.frontend.translate(*args), phase)


def inside_loops(module):
    return {inner.axiom.name for op in module.walk() if op.axiom is for_ for inner in op.walk()}


@pytest.mark.parametrize("steps", [0, 3])
def test_costly_work_that_no_trip_changes_is_done_once(steps):
    def relax(x, y, steps):
        for _ in range(steps):
            x = x * np.exp(y) + y.sum()
        return x

    module = lowered(relax, (*NUMBERS.random((2, 99)), steps), "tensor.fuse")
    assert inside_loops(module).isdisjoint({"arith.exp", "affine.reduce"})


def test_a_lookup_is_not_hoisted_past_its_check():
    def gather(x, at, steps):
        total = 0.0
        for _ in range(steps):
            total += np.exp(x[at]).sum()
        return total

    for steps in (0, 2):
        assert_matches(gather, np.ones(9), np.array([1, 1 << 40]), steps)


def test_a_tensor_that_no_trip_reads_again_is_not_carried():
    def smooth(x, steps):
        for _ in range(steps):
            wide = np.pad(x, 1)
            x = sum(wide[k : k + len(x)] for k in range(3))
        return x

    (loop,) = (
        op for op in lowered(smooth, (np.ones(50), 2), "tensor.fuse").walk() if op.axiom is for_
    )
    assert sum(hasattr(result.type, "shape") for result in loop.results) == 1


def test_the_batch_axes_of_a_product_come_first():
    def scores(q, k):
        return np.exp(np.einsum("qhd,khd->qkh", q, k)).sum(axis=1) * 2

    def peaks(q, k):
        each = np.einsum("qhd,khd->qkh", q, k)
        return (each - each.max(axis=1, keepdims=True)).min(axis=1)

    args = NUMBERS.random((19, 3, 20)), NUMBERS.random((23, 3, 20))
    assert_matches(scores, *args, tolerance=1e-9)
    shapes = {
        getattr(v.type, "shape", ())
        for op in lowered(peaks, args, "tensor.fuse").walk()
        for v in op.results
    }
    assert (3, 19, 23) in shapes


def test_columns_that_a_loop_comes_back_to_become_rows():
    def sweep(a):
        for j in range(a.shape[1]):
            for i in range(j):
                a[:, j] -= a[:, i] * (a[:, i] @ a[:, j]) * 0.01

    module = lowered(sweep, (NUMBERS.random((70, 30)),), "schedule.share")
    assert [op.result.type.shape for op in module.walk() if op.axiom.name == "buffer.alloc"] == [
        (30, 72)
    ]


def test_a_table_is_updated_in_place_past_its_own_row_and_column():
    def closure(weights):
        d = weights.copy()
        for k in range(len(d)):
            d = np.minimum(d, d[:, k, None] + d[None, k, :])
        return d

    module = lowered(closure, (NUMBERS.integers(-1, 99, (40, 40)),), "tensor.lower_to_mem")
    sizes = [op.result.type.shape for op in module.walk() if op.axiom.name == "buffer.alloc"]
    assert sizes == [(40, 40), (40,)]


def test_a_filter_keeps_its_last_output_in_a_register():
    def smooth(x, y):
        for i in range(1, len(x)):
            y[i] = 0.9 * y[i - 1] + x[i]

    module = lowered(smooth, tuple(NUMBERS.random((2, 50))), "schedule.share")
    (loop,) = (op for op in module.walk() if op.axiom is for_)
    assert [op.axiom.name for op in loop.walk()].count("buffer.read") == 1


def test_a_column_that_every_row_reads_is_gathered_once():
    def spread(a, at):
        return a[0][:, None] * a[:, 1] - a[at, 2]

    module = lowered(spread, (NUMBERS.random((40, 30)), NUMBERS.permutation(40)), "schedule.share")
    sizes = [op.result.type.shape for op in module.walk() if op.axiom.name == "buffer.alloc"]
    assert sizes.count((40,)) == 2
