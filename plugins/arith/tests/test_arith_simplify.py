"""The normalizers keep every bit: what the builder makes computes what was asked for."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import from_dtype

from stepwell import BOOL, testing
from stepwell.structure import branch
from stepwell_arith import axioms as arith
from stepwell_arith import vectors
from stepwell_arith.operators import broadcast, convert, reinterpret
from stepwell_arith.types import F32, F64, I32, NUMBERS, U32, dtype_of, kind_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SCALARS = (BOOL, *NUMBERS)
BITWISE = [arith.and_, arith.or_, arith.xor]
RING = [arith.add, arith.sub, arith.mul]
INTEGER = [*BITWISE, *RING, arith.floordiv, arith.mod, arith.shl, arith.shr]
BINARY = {"b": BITWISE, "i": INTEGER, "u": INTEGER, "f": [*RING, arith.div, arith.copysign]}
INVOLUTIONS = {"b": [arith.not_], "f": [arith.neg]} | dict.fromkeys("iu", (arith.not_, arith.neg))
TEMPTING = [0, 1, -1, 2, 3]
TEMPTING_FLOATS = [*TEMPTING, -0.0, 0.5, -4, 2.0**99, 2.0**-127, 2.0**-1074, np.inf, np.nan]

each_type = pytest.mark.parametrize("type", SCALARS, ids=str)


def tempting(type):
    """The constants that a normalizer might take for an identity."""
    return list(
        np.array(TEMPTING_FLOATS if kind_of(type) == "f" else TEMPTING).astype(dtype_of(type))
    )


def numbers(type):
    return st.sampled_from(tempting(type)) | from_dtype(dtype_of(type)).map(dtype_of(type).type)


def assert_same_bits(expected, found):
    assert expected.dtype == found.dtype
    assert expected.tobytes() == found.tobytes() or (np.isnan(expected) and np.isnan(found))


def assert_keeps_bits(type, x, *recipes):
    """A recipe takes a way to apply axioms, a way to make constants, and x."""

    def build(value):
        def apply(axiom, *operands, **attrs):
            return axiom(*operands, **attrs)

        return [recipe(apply, lambda c: arith.constant(c, type), value) for recipe in recipes]

    def evaluate(axiom, *operands, **attrs):
        return axiom.evaluate(*operands, **attrs)

    found = testing.run(testing.module_of([type], lambda value: [value, *build(value)]), x)
    for recipe, result in zip(recipes, found[1:], strict=True):
        assert_same_bits(recipe(evaluate, lambda c: c, x), result)


@each_type
@given(data=st.data())
def test_ops_with_a_constant(type, data):
    def recipe(axiom, number, order, apply, constant, x):
        return apply(axiom, *[{"x": x, "c": constant(number)}[letter] for letter in order])

    choices = itertools.product(BINARY[kind_of(type)], tempting(type), ["xc", "cx", "xx"])
    recipes = [functools.partial(recipe, *choice) for choice in choices]
    assert_keeps_bits(type, data.draw(numbers(type)), *recipes)


@each_type
@given(data=st.data())
def test_random_expressions(type, data):
    def extend(inner):
        unary = st.tuples(st.sampled_from(INVOLUTIONS[kind_of(type)]), inner)
        smooth = [axiom for axiom in BINARY[kind_of(type)] if axiom is not arith.copysign]
        return unary | st.tuples(st.sampled_from(smooth), inner, inner)

    def recipe(tree, apply, constant, x):
        if not isinstance(tree, tuple):
            return x if tree is None else constant(tree)
        return apply(tree[0], *(recipe(part, apply, constant, x) for part in tree[1:]))

    tree = data.draw(st.recursive(st.none() | numbers(type), extend, max_leaves=6))
    assert_keeps_bits(type, data.draw(numbers(type)), functools.partial(recipe, tree))


@each_type
@given(data=st.data())
def test_casts_there_and_back(type, data):
    def recipe(other, apply, _, x):
        return apply(arith.cast, apply(arith.cast, x, type=other), type=type)

    recipes = [functools.partial(recipe, other) for other in SCALARS]
    assert_keeps_bits(type, data.draw(numbers(type)), *recipes)


@pytest.mark.parametrize("condition", [np.False_, np.True_])
def test_selects_of_bools(condition):
    def recipe(choice, apply, constant, x):
        return apply(arith.select, *(x if c is None else constant(c) for c in choice))

    choices = itertools.product([None, np.False_, np.True_], repeat=3)
    assert_keeps_bits(BOOL, condition, *(functools.partial(recipe, c) for c in choices))


@given(numbers(F64), numbers(F64))
def test_a_cheap_branch_becomes_a_select(x, y):
    module = testing.module_of([F64, F64], lambda a, b: branch(a < b, lambda: -a, lambda: a * b))
    assert (testing.count(module, "if"), testing.count(module, "arith.select")) == (0, 1)
    assert_same_bits(-x if x < y else x * y, testing.run(module, x, y))


def test_a_costly_branch_stays():
    module = testing.module_of([F64, F64], lambda a, b: branch(a < b, lambda: a / b, lambda: a))
    assert testing.count(module, "if") == 1


@pytest.mark.parametrize("bits", [0x7F800001, 0xFFC00123, 0x80000000, 1])
def test_folding_a_bitcast_keeps_the_bits_of_a_nan(bits):
    def build():
        return reinterpret(reinterpret(arith.constant(bits, U32), F32), U32)

    assert testing.run(testing.module_of([], build)) == bits


@pytest.mark.parametrize(
    ("type", "build", "left"),
    [
        (I32, lambda x: ((x + 0) * 1 >> 0) // 1, []),
        (I32, lambda x: convert(convert(x, F64), I32), []),
        (F32, lambda x: arith.neg(-x) * 1, []),
        (F32, lambda x: x + 0, ["arith.add"]),
        (F32, lambda x: x / 4, ["arith.mul"]),
        (F32, lambda x: x / 3, ["arith.div"]),
        (F32, lambda x: arith.accumulate(x, x * x), ["arith.mul_add"]),
        (F32, lambda x: vectors.extract(broadcast(x, 4), lane=3), []),
        (F32, lambda x: vectors.extract(vectors.pack(-x, x), lane=1), []),
        (BOOL, lambda x: x & True | False, []),
    ],
)
def test_what_is_left(type, build, left):
    names = [op.axiom.name for op in testing.module_of([type], build).walk()]
    assert [name for name in names if name != "const"] == left
