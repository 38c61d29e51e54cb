"""lower_for, outline_parallel and reduce."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import IRError, Module, build_function
from stepwell import testing as T
from stepwell.structure import check
from stepwell_affine.axioms import INDEX, from_int, index, to_int
from stepwell_affine.loops import for_, for_range, in_parallel, reduce, reduce_over, spawn
from stepwell_affine.ranges import GREATEST, LEAST
from stepwell_arith.axioms import constant, maximum
from stepwell_arith.types import I64
from stepwell_mem import axioms as mem

BACKENDS = ("interp", "llvm")


def assert_runs_like_range(start, stop, step, known=False):
    """The loop counts its trips and keeps its last counter. A check stops it if it runs away."""
    trips = range(start, stop, step)

    def trip(i, count, last):
        check.emit(count < len(trips), error="OverflowError")
        return count + 1, to_int(i)

    def main(*bounds):
        return for_range(*((start, stop) if known else bounds), trip, [constant(0, I64)] * 2, step)

    module, args = T.module_of([INDEX, INDEX], main), (np.int64(start), np.int64(stop))
    for phases in (["affine.lower_for"], ["affine.lower_index", "affine.lower_for"]):
        assert for_ not in T.assert_keeps_meaning(module, phases, *args).axioms
    for backend in BACKENDS:
        assert T.run(module, *args, backend=backend) == (len(trips), trips[-1] if trips else 0)


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(
    ("start", "stop", "step"),
    [
        (0, 5, 1),
        (-7, 8, 3),
        (0, 9, 4),
        (3, 3, 1),
        (5, -5, 2),
        (2, 3, 100),
        (GREATEST - 3, GREATEST, 1),
        (GREATEST - 7, GREATEST, 4),
        (LEAST, LEAST + 1, 4),
        (LEAST, LEAST + 9, 4),
        (LEAST, GREATEST, 2**62),
        (LEAST, GREATEST, GREATEST),
        (GREATEST, LEAST, 2),
    ],
)
def test_a_loop_runs_like_range(start, stop, step, known):
    assert_runs_like_range(start, stop, step, known)


@given(
    st.sampled_from([LEAST, -10, GREATEST - 20]),
    st.integers(0, 20),
    st.integers(0, 20),
    st.integers(1, 25),
)
def test_random_loops_run_like_range(base, start, stop, step):
    assert_runs_like_range(base + start, base + stop, step)


def test_a_loop_of_no_trip_or_one_is_not_built():
    def main(n):
        assert for_range(n, n, lambda i, x: x + 1, [n]) == [n]
        return for_range(n, n + 3, lambda i, x: x + i, [n], step=4)

    module = T.module_of([INDEX], main)
    assert for_ not in module.axioms
    assert T.run(module, np.int64(4)) == 8


def over_array(build, **attrs):
    takes = (("int64", (12,)), ("int64", None))
    types = [mem.PointerType(I64), I64]
    return Module((build_function("main", types, build, takes=takes, **attrs),))


def assert_fills(module, n, expected):
    phases = ["affine.lower_index", "affine.outline_parallel"]
    outlined = T.assert_keeps_meaning(module, phases, np.zeros(12, np.int64), np.int64(n))
    for backend in BACKENDS:
        out = np.zeros(12, np.int64)
        T.run(outlined, out, np.int64(n), backend=backend)
        assert out.tolist() == expected + [0] * (12 - len(expected))
    return outlined


@pytest.mark.parametrize("n", [-1, 0, 1, 12])
def test_a_task_takes_what_it_captures_but_not_constants(n):
    def main(out, n):
        in_parallel(
            from_int(n), lambda i: mem.store.emit(mem.lea(out, to_int(i)), to_int(i) * 7 + n)
        )

    module = assert_fills(over_array(main, fastmath=True), n, [i * 7 + n for i in range(n)])
    _, task = module.functions
    assert sorted(str(param.type) for param in task.body.params) == ["i64", "i64", "ptr<i64>"]
    assert task.attrs == {"fastmath": True}
    assert T.count(module, spawn.name) == 1


def test_nested_and_successive_parallel_loops_get_a_function_each():
    def main(out, n):
        def put(at):
            mem.store.emit(mem.lea(out, to_int(at)), to_int(at) + n)

        in_parallel(2, lambda i: in_parallel(3, lambda j: put(3 * i + j)))
        for_range(0, 2, lambda i: in_parallel(2, lambda j: put(6 + 2 * i + j)))

    assert len(assert_fills(over_array(main), 1, list(range(1, 11))).functions) == 4


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_check_that_fails_in_a_task_fails_the_call(backend):
    def main(n):
        in_parallel(9, lambda i: check.emit(i.ne(n), to_int(i), error="KeyError", message="{}"))

    module = T.module_of([INDEX], main)
    assert T.run(module, np.int64(9), backend=backend) is None
    with pytest.raises(KeyError, match="4"):
        T.run(module, np.int64(4), backend=backend)


def sum_and_peak(extents):
    def step(*args):
        *point, total, peak = args
        term = to_int(sum(((axis + 2) * i for axis, i in enumerate(point)), index(1)))
        return total + term, maximum(peak, term)

    initial = [constant(0, I64), constant(LEAST, I64)]
    return reduce_over(extents, initial, step, lambda a, b, c, d: (a + c, maximum(b, d)))


@pytest.mark.parametrize(
    ("extents", "rank"),
    [([3, 4], 2), ([None, 2], 2), ([1, None, 1], 1), ([1, 1], None), ([], None), ([3, 0], None)],
)
@pytest.mark.parametrize("n", [0, 5])
def test_a_reduction_folds_its_grid_and_drops_trivial_axes(extents, rank, n):
    module = T.module_of([INDEX], lambda n: sum_and_peak([n if e is None else e for e in extents]))
    ranks = [op.attrs["rank"] for op in module.walk() if op.axiom is reduce]
    assert ranks == ([rank] if rank else [])
    grid = np.ndindex(*(n if extent is None else extent for extent in extents))
    terms = [1 + sum((axis + 2) * i for axis, i in enumerate(point)) for point in grid]
    lowered = T.assert_keeps_meaning(module, ["affine.lower_index"], np.int64(n))
    for backend in BACKENDS:
        found = T.run(lowered, np.int64(n), backend=backend)
        assert found == (sum(terms), max(terms, default=LEAST))


def test_equal_reductions_merge():
    module = T.module_of([INDEX], lambda n: [*sum_and_peak([n]), *sum_and_peak([n])])
    assert T.count(module, reduce.name) == 1


def test_a_reduction_may_not_write():
    def main(out, n):
        reduce_over([3], [n], lambda i, x: (*mem.store.emit(out, x), x), lambda x, y: x + y)

    with pytest.raises(IRError, match="may only read"):
        over_array(main)
