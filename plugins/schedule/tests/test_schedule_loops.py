"""Loops as users write them become kernels where that is legal, and keep their meaning."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell import BOOL, Compiler, Module, Settings, Target, build_function, testing
from stepwell.structure import branch, check, repeat
from stepwell_affine.algebra import maximum, minimum
from stepwell_affine.axioms import INDEX, from_int, index, to_int
from stepwell_affine.loops import for_, for_range, in_parallel, parallel
from stepwell_arith import axioms as arith
from stepwell_arith.types import I64
from stepwell_buffer.axioms import BufferType, alloc, allocate, for_each, map_
from stepwell_buffer.shaped import extents_of
from stepwell_buffer.strides import duplicate

TARGETS = [Target(16, 16, 16, threads=3), Target(), Target(64, 32, 1, threads=4)]
PHASES = ("schedule.raise_loops", "schedule.share", "schedule.decide", "schedule.expand")
SIDE = 40  # of each buffer; every coordinate below stays inside it
SQUARE = BufferType(I64, (SIDE, SIDE))

# From the counters of the innermost loop and the one around it.
COORDINATES = {
    "i": lambda i, j: i,
    "j": lambda i, j: j,
    "i+1": lambda i, j: i + 1,
    "2i": lambda i, j: i * 2,
    "2i+1": lambda i, j: i * 2 + 1,
    "i+j": lambda i, j: i + j,
    "-i": lambda i, j: 20 - i,
    "i/2": lambda i, j: i // 2,
    "0": lambda i, j: index(0),
    "last": lambda i, j: index(SIDE - 1),
}
coordinates = st.sampled_from(["i", "j"] * 4 + sorted(COORDINATES))
places = st.tuples(st.integers(0, 2), st.just("j") | coordinates, st.just("i") | coordinates)
assignments = st.tuples(
    st.sampled_from(["set", "add", "add", "if", "if", "lookup", "while", "check"]), places, places
)
bounds = st.sampled_from(["3", "11", "19", "n", "below", "above", "even"])
statements = st.recursive(
    assignments,
    lambda inner: st.tuples(st.just("for"), bounds, st.lists(inner, min_size=1, max_size=2)),
    max_leaves=3,
)
nests = st.tuples(st.just("for"), bounds, st.lists(statements, min_size=1, max_size=2))


def run(statement, buffers, n, i, j, depth=0):
    kind, first, second = statement
    if kind == "for":
        start, stop = {"n": (0, n), "below": (0, i), "above": (i + 1, 19), "even": (0, 19)}.get(
            first
        ) or (0, int(first))

        def trip(k):
            for inner in second:
                run(inner, buffers, n, k, i, depth + 1)

        if depth < 3:
            for_range(start, stop, trip, step=1 + (first == "even"))
        return
    (target, to), (source, at) = (
        (buffers[number], [COORDINATES[name](i, j) for name in names])
        for number, *names in (first, second)
    )
    value = source[at]

    def put(new):
        target[to] = new

    if kind == "set":
        put(value + to_int(i))
    elif kind == "add":
        put(target[to] * 3 + value)
    elif kind == "if":
        branch(
            (value & 2).eq(0),
            lambda: put(target[to] + 1),
            lambda: branch(i > j, lambda: put(value)),
        )
    elif kind == "lookup":
        inside = (value >= 0) & (value < SIDE)
        branch(inside, lambda: put(source[at[0], from_int(value)]))
    elif kind == "while":
        steps, _ = repeat([index(0), value & 63], lambda k, x: [x > 1, k + 1, x >> 1])
        put(to_int(steps))
    else:
        error = "IndexError" if first[0] else "ValueError"
        check.emit(value.ne(59), error=error)


def module_of(build, types=(SQUARE, SQUARE, INDEX)):
    return Module((build_function("f", types, build, distinct=True),))


def outcome(function, args):
    given = [np.copy(arg)[()] for arg in args]
    try:
        return function(*given), given
    except (IndexError, ValueError) as error:
        return np.array(type(error) is IndexError), given


def assert_same_everywhere(module, args, target):
    expected = outcome(lambda *given: testing.run(module, *given), args)
    options = {name: {"grain": 1} for name in PHASES[2:]}
    for backend, pipeline in (("interp", PHASES), ("llvm", None)):
        compiler = Compiler(Settings(backend=backend, pipeline=pipeline, phases=options), True)
        compiler.backend.target = target
        testing.assert_same(expected, outcome(compiler.compile(module), args))


def squares(seed):
    return list(np.random.default_rng(seed).integers(-10, 60, (2, SIDE, SIDE)))


@settings(max_examples=settings().max_examples * 2)
@given(nests, st.integers(-1, 19), st.sampled_from(TARGETS), st.integers(0, 9))
def test_a_random_nest_keeps_its_meaning(nest, n, target, seed):
    def build(a, b, n):
        own = duplicate(a)
        run(nest, [own, a, b], minimum(maximum(n, 0), 19), index(2), index(1))
        return own

    assert_same_everywhere(module_of(build), [*squares(seed), np.int64(n)], target)


def shape_after(build, *phases):
    """The loops and kernels that are left, outermost first."""
    lowered = testing.lower(module_of(build), *phases)
    return [
        (op.axiom, len(op.regions[0].params)) for op in lowered.walk() if op.axiom in (for_, map_)
    ]


def test_a_product_in_three_loops_becomes_one_kernel_that_carries_its_sum():
    def build(a, b, n):
        def add(i, k, j):
            a[i, j] = a[i, j] + b[i, k] * b[k, j]

        for_range(
            0,
            SIDE,
            lambda i: for_range(0, SIDE, lambda k: for_range(0, SIDE, lambda j: add(i, k, j))),
        )

    assert shape_after(build, *PHASES[:2]) == [(map_, 2), (for_, 2)]
    assert_same_everywhere(module_of(build), [*squares(0), np.int64(0)], TARGETS[2])


@pytest.mark.parametrize(
    ("written", "read", "is_raised"),
    [
        ("i", "i", True),
        ("2i", "2i+1", True),
        ("i", "last", True),
        ("i+1", "i", False),
        ("i", "i/2", False),
        ("0", "0", False),
    ],
)
def test_only_a_loop_of_independent_trips_is_raised(written, read, is_raised):
    def build(a, b, n):
        run(("for", "19", [("set", (0, "0", written), (0, "0", read))]), [a], n, index(0), index(0))

    assert shape_after(build, PHASES[0]) == [(map_ if is_raised else for_, 1)]


def test_a_loop_that_may_fail_after_writing_an_argument_keeps_its_order():
    def build(a, b, n):
        steps = [("set", (0, "0", "i"), (1, "0", "i")), ("check", (1, "0", "i"), (1, "0", "i"))]
        run(("for", "19", steps), [a, b], n, index(0), index(0))

    assert shape_after(build, PHASES[0]) == [(for_, 1)]


@pytest.mark.parametrize("target", TARGETS)
def test_a_recurrence_down_columns_runs_in_strips(target):
    def build(a, n):
        def row(i):
            for_each([600], lambda j: a.__setitem__((i, j), a[i - 1, j] * 3 + a[i, j]))

        for_range(1, n, row)

    module = module_of(build, (BufferType(I64, (5, 600)), INDEX))
    outermost = testing.lower(module, "schedule.share").main.body.ops[-1]
    assert outermost.axiom is map_
    assert_same_everywhere(module, [np.arange(3000).reshape(5, 600), np.int64(5)], target)


@pytest.mark.parametrize("target", TARGETS)
def test_points_that_have_stopped_skip_their_trips(target):
    def build(a, b, n):
        flags = positives(a)

        def step(i, j):
            is_on = flags[i, j]
            value = arith.select(is_on, a[i, j] * 3 + 1, a[i, j])
            a[i, j] = value
            flags[i, j] = is_on & (value < 1000)

        for_range(0, n, lambda _: for_each([SIDE, SIDE], step))

    def positives(a):
        flags = allocate(BOOL, [SIDE, SIDE])
        for_each([SIDE, SIDE], lambda i, j: flags.__setitem__((i, j), a[i, j] > 0))
        return flags

    lowered = testing.lower(module_of(build), "schedule.share")
    (loop,) = [op for op in lowered.walk() if op.axiom is for_]
    assert not loop.effects
    assert_same_everywhere(module_of(build), [*squares(1), np.int64(9)], target)


@pytest.mark.parametrize(("is_sum", "trips"), [(True, 70_001), (True, 100), (False, 70_001)])
def test_threads_add_to_copies_of_a_table(is_sum, trips):
    def build(keys, table):
        def count(i):
            at = from_int(keys[i]) % 7
            table[at] = table[at] + keys[i] if is_sum else table[at] * 3 + keys[i]

        for_range(0, extents_of(keys)[0], count)

    compiler = Compiler(verifies=True)
    compiler.backend.target = TARGETS[2]
    module = module_of(build, (BufferType(I64, (None,)), BufferType(I64, (7,))))
    assert testing.count(compiler.lower(module, "schedule.share"), "affine.parallel") == is_sum
    keys, found, expected = np.arange(trips) ** 2, np.ones(7, np.int64), np.ones(7, np.int64)
    compiler.compile(module)(keys, found)
    serial = Compiler(Settings(disable=["schedule.share"]))
    serial.compile(module)(keys, expected)
    np.testing.assert_array_equal(found, expected)


def test_tasks_do_not_each_copy_back_a_whole_buffer():
    def build(a, b, n):
        def add(column, t):
            for_each([SIDE], lambda i: a.__setitem__((i, column), a[i, column] + a[i, t % 2]))

        def along_row(row, t):
            for_each([32], lambda j: b.__setitem__((row, j), b[row, j] + a[t % 2, j + 8]))

        def task(number):
            for_range(0, 500, lambda t: add(number + 2, t))
            for_range(0, 5000, lambda t: along_row(number, t))

        in_parallel(2, task)

    lowered = testing.lower(module_of(build), "schedule.share")
    (tasks,) = [op for op in lowered.walk() if op.axiom is parallel]
    assert alloc not in tasks.regions[0].axioms


def test_nested_kernels_stay_apart_if_two_parameters_may_be_one_buffer():
    def build(a, b):
        def row(i):
            first = a[i, 0]
            for_each([SIDE], lambda j: b.__setitem__((i, j), first + 1))

        for_each([SIDE], row)

    lowered = testing.lower(testing.module_of([SQUARE] * 2, build), "schedule.share")
    square = squares(0)[0]
    expected = np.repeat(square[:, :1] + 1, SIDE, 1)
    testing.run(lowered, square, square)
    np.testing.assert_array_equal(square, expected)


def test_a_kernel_that_is_unrolled_by_hand_is_not_given_a_branch():
    def build(a, b, n):
        def search(i):
            def step(j, is_on, total):
                return is_on & (a[i, j] > 0), arith.select(is_on, total + a[i, j], total)

            b[i, 0] = for_range(0, SIDE, step, [a[i, 0] > 0, b[i, 0]])[1]

        for_each([SIDE], search, vector=None, unroll=(2,))

    assert_same_everywhere(module_of(build), [*squares(0), np.int64(0)], TARGETS[1])


@pytest.mark.parametrize("rows", [SIDE - 2, 1000 * SIDE])
def test_a_fill_stays_in_its_buffer_before_a_window_is_checked(rows):
    def build(a, b, n):
        new, rows = allocate(I64, [SIDE, SIDE]), maximum(n, SIDE - 2)
        for_each([SIDE, SIDE], lambda *at: new.__setitem__(at, a[at]))
        a[index(0), index(0)] = b[index(0), index(0)]
        check.emit(rows < SIDE, error="ValueError")
        for_each([rows, SIDE - 2], lambda i, j: new.__setitem__((i + 1, j + 1), b[i, j]))
        for_each([SIDE, SIDE], lambda *at: a.__setitem__(at, new[at[::-1]]))

    assert_same_everywhere(module_of(build), [*squares(0), np.int64(rows)], TARGETS[1])
