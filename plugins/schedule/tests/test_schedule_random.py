"""Whatever decisions are legal, a kernel gives the same result."""

import functools

import numpy as np
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from stepwell import Compiler, IRError, Settings, Target, axiom, testing
from stepwell.structure import branch
from stepwell_affine.algebra import choose, maximum, minimum
from stepwell_affine.axioms import from_int, to_int
from stepwell_affine.loops import for_range, reduce_over
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert, where
from stepwell_arith.types import F32, F64, I16, I64, dtype_of
from stepwell_buffer.axioms import BufferType, allocate, for_each, write
from stepwell_buffer.shaped import extents_of

SCHEDULE = ("schedule.verify", "schedule.share", "schedule.decide", "schedule.expand")
TARGETS = [Target(16, 16, 16, 1 << 10, 4 << 10, 3), Target(), Target(64, 32, 1, threads=4)]


def total(a, term, **decisions):
    zero = [arith.constant(0, a.type.element)]
    return reduce_over(extents_of(a)[1:], zero, lambda k, s: s + term(k), arith.add, **decisions)[0]


def place_of_least(a, b, i, j):
    """Two accumulators, and a merge that is more than one op."""

    def merge(at, least, other_at, other):
        takes = (other < least) | (other.eq(least) & (other_at < at))
        return [where(takes, other_at, at), where(takes, other, least)]

    first = [arith.constant(0, I64), arith.constant(99, a.type.element)]
    step = lambda k, *best: merge(*best, to_int(k), a[i, k] + b[k, j])  # noqa: E731
    return convert(reduce_over(extents_of(a)[1:], first, step, merge)[0], a.type.element)


def least_or_old(a, old, i):
    """The merge uses a value of the point."""
    first, merge = [arith.constant(99, old.type)], lambda x, y: minimum_of(x, y, old)
    step = lambda k, least: merge(least, a[i, k])  # noqa: E731
    return reduce_over(extents_of(a)[1:], first, step, merge)[0]


def minimum_of(*values):
    return functools.reduce(arith.minimum, values)


def in_order(a, b, i, j):
    step = lambda k, s: a[i, k] + b[k, j] - s  # noqa: E731
    return for_range(0, extents_of(a)[1], step, [b[0, j]])[0]


def looked_up(a, b, i, j):
    return b[from_int(convert(abs(b[0, j]), I64)) % extents_of(b)[0], j] + a[i, 0]


# Each is an element of an n x m result, from a (n x k), b (k x m) and the result's old value.
BODIES = {
    "elementwise": lambda a, b, old, i, j: a[i, 0] * b[0, j] + old,
    "reversed": lambda a, b, old, i, j: b[0, extents_of(b)[1] - 1 - j] - a[i, 0],
    "coordinates": lambda a, b, old, i, j: where(
        i < j, convert(to_int(i * 3 + j // 2), old.type), old
    ),
    "lookup": lambda a, b, old, i, j: looked_up(a, b, i, j),
    "branch": lambda a, b, old, i, j: branch(i > 2, lambda: b[0, j], lambda: a[i, 0])[0],
    "product": lambda a, b, old, i, j: total(a, lambda k: a[i, k] * b[k, j]) + old,
    "columns": lambda a, b, old, i, j: total(a, lambda k: b[k, j]) * a[i, 0],
    "rows": lambda a, b, old, i, j: total(a, lambda k: a[i, k], lanes=4) - b[0, j],
    "least": lambda a, b, old, i, j: place_of_least(a, b, i, j),
    "capturing": lambda a, b, old, i, j: least_or_old(a, old, i),
    "ordered": lambda a, b, old, i, j: in_order(a, b, i, j),
}

DECISIONS = st.fixed_dictionaries(
    {},
    optional={
        "order": st.permutations([0, 1]).map(tuple),
        "tiles": st.tuples(*[st.sampled_from([None, 1, 3, 8])] * 2),
        "vector": st.sampled_from([None, 0, 1]),
        "lanes": st.sampled_from([1, 2, 8, 16]),
        "unroll": st.sampled_from([(1, 1), (3, 1), (1, 2)]),
        "threads": st.sampled_from([(), (0,), (1,), (0, 1)]),
    },
) | st.fixed_dictionaries(
    {"expansion": st.sampled_from(["contraction", "split"])},
    optional={"lanes": st.sampled_from([2, 8]), "unroll": st.sampled_from([(4, 1), (1, 2)])},
)


def compilers(target, grain):
    """One that stops after the schedule and interprets, and one that makes native code."""
    options = {name: {"grain": grain} for name in SCHEDULE[2:]}
    for backend, pipeline in (("interp", SCHEDULE), ("llvm", None)):
        compiler = Compiler(Settings(backend=backend, pipeline=pipeline, phases=options), True)
        compiler.backend.target = target
        yield compiler


def assert_schedule_keeps_meaning(module, args, target, grain):
    def outcome(function):
        given = [arg.copy() for arg in args]
        return function(*given), given

    expected = outcome(lambda *given: testing.run(module, *given))
    for compiler in compilers(target, grain):
        testing.assert_same(expected, outcome(compiler.compile(module)))


def small_integers(shape, element, seed):
    """Sums of these are exact, so no order of summing shows."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype_of(element))


@given(
    body=st.sampled_from(sorted(BODIES)),
    extents=st.tuples(st.integers(0, 13), st.sampled_from([1, 3, 17, 37]), st.integers(0, 21)),
    element=st.sampled_from([F32, F64, I16]),
    is_static=st.booleans(),
    decisions=DECISIONS,
    target=st.sampled_from(TARGETS),
)
@example(
    body="least",
    extents=(9, 17, 9),
    element=F32,
    is_static=False,
    decisions={"vector": None},
    target=TARGETS[0],
)
@example(
    body="capturing",
    extents=(5, 37, 9),
    element=F32,
    is_static=True,
    decisions={"vector": None, "unroll": (3, 1)},
    target=TARGETS[0],
)
def test_any_legal_decisions_give_one_result(body, extents, element, is_static, decisions, target):
    n, k, m = extents
    shapes = [(n, k), (k, m), (n, m)]

    def build(a, b, out):
        def point(i, j):
            out[i, j] = BODIES[body](a, b, out[i, j], i, j)

        for_each([extents_of(a)[0], extents_of(b)[1]], point, **decisions)

    types = [BufferType(element, shape if is_static else (None, None)) for shape in shapes]
    module = testing.module_of(types, build)
    try:
        testing.lower(module, "schedule.verify")
    except IRError:
        assume(False)
    args = [small_integers(shape, element, seed) for seed, shape in enumerate(shapes)]
    assert_schedule_keeps_meaning(module, args, target, grain=1)


@given(
    extents=st.tuples(st.integers(1, 9), st.integers(1, 70)),
    element=st.sampled_from([F64, I16]),
    is_static=st.booleans(),
    target=st.sampled_from(TARGETS),
)
def test_points_that_are_computed_twice_are_updated_once(extents, element, is_static, target):
    """Rows go in pairs and end with a whole vector, and the last of each overlaps the others."""
    n, m = extents
    shapes = [(n + 2, m + 2), (n, m)]

    def build(x, out):
        def point(i, j):
            out[i, j] += x[i, j + 1] + x[i + 1, j + 1] * x[i + 2, j + 1] - x[i + 1, j]

        for_range(0, 2, lambda _: for_each(extents_of(out), point))

    types = [BufferType(element, shape if is_static else (None, None)) for shape in shapes]
    args = [small_integers(shape, element, seed) for seed, shape in enumerate(shapes)]
    assert_schedule_keeps_meaning(testing.module_of(types, build), args, target, grain=1)


def test_rows_that_are_computed_twice_may_scatter_their_lanes():
    def build(x, out):
        def point(i, j):
            out[i, (j + 3) % 19] = x[i, j]

        for_each([7, 19], point, unroll=(3, 1), vector=1, lanes=4)

    module = testing.module_of([BufferType(F64, (7, 19))] * 2, build)
    args = [small_integers((7, 19), F64, seed) for seed in range(2)]
    assert_schedule_keeps_meaning(module, args, TARGETS[0], grain=1)


def test_a_stencil_whose_rows_need_an_op_that_has_no_lanes():
    twice = axiom("test.twice", total=True)(lambda x: x)
    twice.semantics(lambda x: x * 2)

    def build(x, out):
        def point(i, j):
            out[i, j] = x[i, j] + x[i + 1, j] + x[i + 2, j] * twice(x[i, 0])

        for_each([7, 40], point)

    shapes = [(9, 40), (7, 40)]
    module = testing.module_of([BufferType(F64, shape) for shape in shapes], build)
    x, out = (small_integers(shape, F64, seed) for seed, shape in enumerate(shapes))
    next(compilers(TARGETS[0], grain=1)).compile(module)(x, out)
    np.testing.assert_array_equal(out, x[:-2] + x[1:-1] + x[2:] * x[:-2, :1] * 2)


@given(rows=st.integers(1, 70), columns=st.integers(1, 70), target=st.sampled_from(TARGETS))
@settings(max_examples=4)
@example(rows=53, columns=21, target=TARGETS[0])
def test_a_product_whose_steps_lie_far_apart(rows, columns, target):
    def build(a, b, out):
        def point(i, j):
            step = lambda k, total: total + a[k, i] * b[k, j]  # noqa: E731
            (out[i, j],) = reduce_over([19], [arith.constant(0, F64)], step, arith.add)

        for_each([rows, columns], point, expansion="contraction")

    assume(rows > 1 < columns)
    shapes = [(19, 256), (19, 256), (rows, columns)]
    module = testing.module_of([BufferType(F64, shape) for shape in shapes], build)
    args = [small_integers(shape, F64, seed) for seed, shape in enumerate(shapes)]
    assert_schedule_keeps_meaning(module, args, target, grain=1000)


@given(rows=st.integers(0, 30), is_static=st.booleans(), target=st.sampled_from(TARGETS))
@settings(max_examples=5)
@example(rows=101, is_static=False, target=TARGETS[2])
def test_a_symmetric_product_finishes_each_point_once(rows, is_static, target):
    def build(a, out):
        def point(i, j):
            step = lambda k, total: arith.mul_add(a[i, k], a[j, k], total)  # noqa: E731
            (found,) = reduce_over([17], [arith.constant(0, F64)], step, arith.add)
            out[i, j] += found * a[i, 0]

        for_each(extents_of(a)[:1] * 2, point, expansion="symmetric")

    extent = rows if is_static and rows > 1 else None
    module = testing.module_of([BufferType(F64, (extent, n)) for n in (17, extent)], build)
    args = [small_integers((rows, n), F64, n) for n in (17, rows)]
    assert_schedule_keeps_meaning(module, args, target, grain=1)


def border(kind, x, n, i, j, shift):
    at = j + shift
    if kind == "clamp":
        return x[i, minimum(maximum(at, 0), n - 1)]
    if kind == "wrap":
        return x[i, choose(at < 0, n - 1, choose(at >= n, 0, at))]
    if kind == "skip":
        return branch((at * 2).ne(n) & (at > 1), lambda: x[i, n - 1 - j], lambda: x[i, 0])[0]
    return branch((n - at <= 3) | at.eq(0), lambda: x[i, j] * 2, lambda: x[i, j // 2])[0]


@given(
    reads=st.lists(
        st.tuples(st.sampled_from(["clamp", "wrap", "skip", "join"]), st.integers(-50, 50)),
        min_size=1,
        max_size=3,
    ),
    width=st.sampled_from([0, 1, 5, 20, 90]),
    is_static=st.booleans(),
    target=st.sampled_from(TARGETS),
)
def test_peeling_borders_gives_one_result(reads, width, is_static, target):
    def build(x, out):
        n = extents_of(x)[1]

        def point(i, j):
            out[i, j] = sum((border(kind, x, n, i, j, s) for kind, s in reads), start=out[i, j])

        for_each([3, n], point)

    module = testing.module_of([BufferType(I64, (3, width if is_static else None))] * 2, build)
    args = [small_integers((3, width), I64, seed) for seed in range(2)]
    assert_schedule_keeps_meaning(module, args, target, grain=1)


READS = {
    "same": lambda x, n, m, i, j: x[i, j],
    "mirrored": lambda x, n, m, i, j: x[i, m - 1 - j],
    "upside down": lambda x, n, m, i, j: x[n - 1 - i, j],
    "first": lambda x, n, m, i, j: x[i, 0],
    "row sum": lambda x, n, m, i, j: total(x, lambda k: x[i, k]),
}


@settings(max_examples=settings().max_examples // 2)
@given(
    steps=st.lists(
        st.tuples(st.sampled_from(sorted(READS)), st.integers(0, 9), st.booleans()),
        min_size=2,
        max_size=4,
    ),
    shape=st.sampled_from([(3, 5), (9, 18), (1400, 3)]),
    names=st.sampled_from([{}, {}, {"loops": ("row",)}]),
    stripe=st.sampled_from([None, 1, 4]),
    target=st.sampled_from(TARGETS),
)
def test_kernels_that_are_merged_or_share_loops_give_one_result(
    steps, shape, names, stripe, target
):
    n, m = shape

    def build(x):
        made = [x]
        for how, choice, in_place in steps:
            source, other = made[-1], made[choice % len(made)]
            storage = {"stripes": (stripe, None)} if names and stripe and len(made) == 1 else {}
            into = other if in_place and other is not source else stored(storage)

            def point(i, j, how=how, source=source, other=other, into=into):
                write.emit(into, READS[how](source, n, m, i, j) + other[i, j], i, j)

            for_each(shape, point, **names)
            made.append(into)
        return made[-1]

    def stored(storage):
        plain = allocate(I64, shape)
        return plain.op.axiom(*plain.op.operands, type=plain.type, **storage)

    module = testing.module_of([BufferType(I64, shape)], build)
    try:
        testing.lower(module, "schedule.verify")
    except IRError:
        assume(False)
    assert_schedule_keeps_meaning(module, [small_integers(shape, I64, 0)], target, grain=1)
