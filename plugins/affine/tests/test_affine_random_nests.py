"""Random index expressions in random nests of loops, against Python's integers."""

import operator
from functools import partial

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stepwell import testing as T
from stepwell_affine.algebra import choose, maximum, minimum
from stepwell_affine.axioms import INDEX, index, to_int
from stepwell_affine.loops import for_range
from stepwell_affine.ranges import at_most, differ, interval, less
from stepwell_arith.axioms import constant
from stepwell_arith.types import I64

MOST_POINTS = 300

# Each operation on Python's integers, and on indices if that is spelled differently.
OPERATIONS = {
    "+": [operator.add],
    "-": [operator.sub],
    "*": [operator.mul],
    "//": [operator.floordiv],
    "%": [operator.mod],
    "min": [min, minimum],
    "max": [max, maximum],
    "select": [lambda x, y: x + 1 if x < y else y, lambda x, y: choose(x < y, x + 1, y)],
}


def evaluate(tree, variables, symbolic):
    """Variables count from the innermost loop outwards, and then the arguments."""
    if isinstance(tree, int):
        return index(tree) if symbolic else tree
    if isinstance(tree, str):
        return variables[-1 - "ijklm".index(tree) % len(variables)]
    name, *operands = tree
    return OPERATIONS[name][-symbolic](*(evaluate(x, variables, symbolic) for x in operands))


variables = st.sampled_from("ijklm")
leaves = variables | variables | st.integers(-4, 9)
divisors = st.sampled_from([1, 2, 3, 4, 6, 8, 12, -1, -3]) | st.tuples(
    st.just("max"), variables, st.just(1)
)


def grow(trees):
    linear = st.tuples(st.just("+"), st.tuples(st.just("*"), trees, divisors), trees)
    division = st.tuples(st.sampled_from(["//", "%"]), trees | linear, divisors)
    return st.tuples(st.sampled_from(list(OPERATIONS)), trees, trees) | linear | division


expressions = st.recursive(leaves, grow, max_leaves=5)
bounds = st.recursive(leaves, grow, max_leaves=2)
loops = st.tuples(st.just(0) | bounds, st.integers(2, 6) | bounds, st.sampled_from([1, 1, 2, 3]))
nests = st.lists(loops, min_size=1, max_size=3)
arguments = st.tuples(st.integers(-3, 7), st.integers(1, 7))


def points(nest, outer):
    if not nest:
        yield outer
        return
    (start, stop, step), *inner = nest
    trips = range(evaluate(start, outer, False), evaluate(stop, outer, False), step)
    assume(len(trips) <= MOST_POINTS ** (1 / 2))
    for i in trips:
        yield from points(inner, [*outer, i])


def table(nest, trees, args):
    """The trees' values at each point of the nest, unless Python rejects a division."""
    try:
        rows = [[evaluate(tree, at, False) for tree in trees] for at in points(nest, args)]
    except ZeroDivisionError:
        assume(False)
    assume(len(rows) <= MOST_POINTS)
    return rows


def build(nest, trees, visit, *args):
    """Mix every value of the trees into one number. `visit` sees them as indices."""

    def run(nest, outer, mixed):
        if not nest:
            values = [evaluate(tree, outer, True) for tree in trees]
            visit(values)
            for value in values:
                mixed = mixed * 31 + to_int(value)
            return [mixed]
        (start, stop, step), *inner = nest
        start, stop = evaluate(start, outer, True), evaluate(stop, outer, True)
        return for_range(start, stop, lambda i, m: run(inner, [*outer, i], m), [mixed], step)

    return run(nest, args, constant(0, I64))


@given(nests, st.lists(expressions, min_size=3, max_size=5), arguments)
def test_folded_indices_equal_pythons(nest, trees, args):
    mixed = 0
    for row in table(nest, trees, args):
        for value in row:
            mixed = (mixed * 31 + value + 2**63) % 2**64 - 2**63
    module = T.module_of([INDEX, INDEX], partial(build, nest, trees, lambda values: None))
    args = list(map(np.int64, args))
    assert T.run(module, *args) == mixed
    T.assert_keeps_meaning(module, ["affine.lower_index", "affine.lower_for"], *args)
    assert T.run(module, *args, backend="llvm") == mixed


@settings(max_examples=4 * settings().max_examples)
@given(nests, st.lists(expressions, min_size=2, max_size=3), arguments)
def test_the_prover_proves_nothing_false(nest, trees, args):
    trees = [*trees, *"ijkl", 0]
    columns = np.array(table(nest, trees, args), object).T

    def visit(values):
        for x, xs in zip(values, columns, strict=True):
            least, greatest = interval(x)
            assert least <= min(xs) and max(xs) <= greatest
            for y, ys in zip(values, columns, strict=True):
                # The strongest claims that are false.
                assert not at_most(x, y + (max(xs - ys) - 1))
                assert not less(x, y + max(xs - ys))
                assert not differ(x, y + (xs - ys)[0])

    if columns.size:
        T.module_of([INDEX, INDEX], partial(build, nest, trees, visit))


def test_the_prover_follows_symbolic_bounds():
    def main(n, width):
        m = maximum(width, 0)

        def tile(t):
            def element(i):
                assert at_most(0, i) and less(i, n) and less(i - t, 8)
                assert less(i // 8, (n + 7) // 8)
                for_range(0, m, lambda j: proved.append(less(i * m + j, n * m)))

            for_range(t, minimum(t + 8, n), element)

        for_range(0, n, tile, step=8)

    proved = []
    T.module_of([INDEX, INDEX], main)
    assert proved == [True]
