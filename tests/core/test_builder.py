import math
import threading

import numpy as np
import pytest

from stepwell import (
    BOOL,
    Body,
    Effect,
    IRError,
    Location,
    Module,
    Type,
    active,
    axiom,
    build_function,
    require,
    verify,
)
from stepwell.structure import boolean, branch, check, const, repeat


class Toy(Type):
    keyword = "toy"
    width: int = 1

    def literal(self, value):
        return value


TOY = Toy()


@axiom("toy.mix")
def mix(x, y, *, how=None):
    require(x is y, "the operands must have the same type")
    return x


@axiom("toy.cheap", floats=True)
def cheap(x):
    return x


@axiom("toy.flip")
def flip(x):
    return x


@flip.normalizer
def cancel_two_flips(op):
    inner = op.operands[0].made_by(flip)
    return None if inner is None else inner.operands[0]


@axiom("toy.touch", effects=lambda op: op.attrs["effects"])
def touch(x, *, effects):
    return x


@axiom("toy.map", by_structure=True)
def mapped(x, *, regions):
    return x


def built(build, types=(TOY, TOY, BOOL)):
    function = build_function("f", types, build)
    verify(Module((function,)))
    return function.body


def names(region):
    return [op.axiom.name for op in region.ops]


def test_equal_types_are_one_object():
    assert Toy(1) is TOY and Toy(2) is Toy(2) and Toy(2) is not TOY
    assert (str(TOY), str(Toy(2))) == ("toy", "toy<2>")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, y, c: mix(x, c), r"toy.mix\(toy, bool\): the operands must have the same type"),
        (lambda x, y, c: mix(x), "missing a required argument: 'y'"),
        (lambda x, y, c: mix(x, y, y), "too many operands"),
        (lambda x, y, c: mix(x, y, hoe=1), "unexpected keyword argument 'hoe'"),
        (lambda x, y, c: mix(x, 3), "3 is no value of this function"),
        (lambda x, y, c: x + y, "values of type toy have no operator 'add'"),
        (lambda x, y, c: branch(c, lambda: x, lambda: c), r"one branch yields \[toy\]"),
        (lambda x, y, c: repeat([x], lambda v: v), r"must yield \[bool, toy\]"),
        (lambda x, y, c: check.emit(c, error="E", message="{}"), "one {} for each detail"),
    ],
)
def test_an_ill_typed_op_is_refused(build, message):
    with pytest.raises(IRError, match=message):
        built(build)


def test_a_type_error_has_the_builders_location():
    def build(x, y, c):
        active().location = Location("model.py", 7)
        mix(x, c)

    with pytest.raises(IRError, match=r"^model\.py:7: toy\.mix"):
        built(build)


def test_a_value_of_another_function_is_refused():
    foreign = built(lambda x, y, c: x).params[0]
    with pytest.raises(IRError, match="no value of this function"):
        built(lambda x, y, c: mix(x, foreign))


def test_ops_need_a_builder():
    with pytest.raises(IRError, match="only inside"):
        boolean(True)


def test_a_value_has_no_truth():
    with pytest.raises(TypeError, match="no truth value"):
        built(lambda x, y, c: x if c else y)


def test_equal_pure_ops_merge():
    body = built(lambda x, y, c: [mix(x, y), mix(x, y), mix(y, x), mix(x, y, how=1)])
    assert body.yields[0] is body.yields[1]
    assert len(body.ops) == 3


def test_a_region_reuses_an_op_from_outside():
    body = built(lambda x, y, c: [mix(x, y), *branch(c, lambda: mix(x, y), lambda: y)])
    assert body.ops[1].regions[0].yields == (body.yields[0],)


def test_an_op_in_a_region_serves_nothing_outside_it():
    def build(x, y, c):
        return [*branch(c, lambda: mix(x, y), lambda: flip(mix(x, y))), mix(x, y)]

    assert [op.axiom for op in built(build).walk()].count(mix) == 3


@pytest.mark.parametrize("wrap", [float, np.float64, lambda number: (1, (number,))])
def test_floats_are_keyed_by_their_bits(wrap):
    numbers = [0.0, -0.0, math.nan, float("nan"), -math.nan]
    zero, minus_zero, nan, other_nan, minus_nan = built(
        lambda *_: [const(value=wrap(number), type=TOY) for number in numbers]
    ).yields
    assert zero is not minus_zero
    assert nan is other_nan and nan is not minus_nan


def test_an_integer_is_not_the_equal_float():
    assert len(built(lambda *_: [const(value=v, type=TOY) for v in (1, 1.0)]).ops) == 2


@pytest.mark.parametrize("effects", [Effect.READ, Effect.ALLOCATE, Effect.WRITE, Effect.FAIL])
def test_effects_never_merge(effects):
    assert len(built(lambda x, y, c: [touch(x, effects=effects) for _ in range(2)]).ops) == 2


@pytest.mark.parametrize(
    ("effects", "stays"),
    [
        (Effect.NONE, False),
        (Effect.READ, False),
        (Effect.ALLOCATE, False),
        (Effect.WRITE, True),
        (Effect.FAIL, True),
    ],
)
def test_unused_ops_stay_only_if_observable(effects, stays):
    def build(x, y, c):
        def then():
            touch(flip(mix(x, y)), effects=effects)

        branch(c, then)

    kept = [op.axiom.name for op in built(build).walk()]
    assert kept == ["if", "toy.mix", "toy.flip", "toy.touch"] * stays


def test_a_floating_op_goes_as_far_out_as_its_operands_allow():
    def build(x, y, c):
        return repeat([x], lambda v: [c, *branch(c, lambda: mix(cheap(y), cheap(v)), lambda: v)])

    body = built(build)
    (inner,) = body.ops[1].regions
    assert names(body) == ["toy.cheap", "loop"]
    assert names(inner) == ["toy.cheap", "if"]
    assert names(inner.ops[1].regions[0]) == ["toy.mix"]


def test_ops_merge_by_structure_only_if_their_regions_are_alike():
    def build(x, y, c):
        bodies = [lambda v: mix(v, y), lambda w: mix(w, y), lambda v: mix(y, v), lambda v: y]
        return [mapped.emit(x, regions=[Body([TOY], body)])[0] for body in bodies]

    first, second, *_ = yields = built(build).yields
    assert first is second and len(set(yields)) == 3


def test_a_normalizer_replaces_the_op():
    body = built(lambda x, y, c: flip(flip(x)))
    assert body.ops == () and body.yields == body.params[:1]


def test_structure_simplifies():
    def build(x, y, c):
        check.emit(boolean(True), error="ValueError")
        (known,) = branch(boolean(False), lambda: x, lambda: y)
        (common,) = branch(c, lambda: known, lambda: y)
        return repeat([common], lambda v: [c, v])

    body = built(build)
    assert body.ops == () and body.yields == body.params[1:2]


def test_each_thread_has_its_own_builder():
    meeting, bodies = threading.Barrier(2, timeout=60), []

    def build(x, y, c):
        meeting.wait()
        result = mix(x, y)
        meeting.wait()
        return result

    threads = [threading.Thread(target=lambda: bodies.append(built(build))) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [names(body) for body in bodies] == [["toy.mix"]] * 2
