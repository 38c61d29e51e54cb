import pytest

from stepwell import (
    BOOL,
    Location,
    Module,
    Rewriter,
    Type,
    active,
    axiom,
    build_function,
    inline,
    rule,
    testing,
    types_of,
    verify,
)
from stepwell.structure import branch, call, repeat
from stepwell_arith import axioms as arith
from stepwell_arith.types import I64


class Pair(Type):
    keyword = "pair"


class Unit(Type):
    keyword = "unit"


PAIR, UNIT = Pair(), Unit()


@axiom("toy.double")
def double(x):
    return x


@axiom("toy.swap")
def swap(pair):
    return pair


@rule(double)
def add_to_itself(new, op):
    return new[op.operands[0]] + new[op.operands[0]]


@rule(swap)
def swap_parts(new, op):
    return new[op.operands[0]][::-1]


class Splitter(Rewriter):
    def convert(self, type):
        return {PAIR: (I64, I64), UNIT: ()}.get(type, (type,))


def rewritten(rewriter, function, **options):
    result = rewriter.function(function, **options)
    verify(Module((result,)))
    return result


def test_a_rule_replaces_ops_at_any_depth():
    def build(x, c):
        return repeat([x], lambda v: [v < 40, *branch(c, lambda: double(v), lambda: v + 1)])

    after = rewritten(Rewriter([add_to_itself]), build_function("f", [I64, BOOL], build))
    assert double not in after.body.axioms
    assert testing.run(Module((after,)), I64.literal(5), BOOL.literal(True)) == 80


def test_untouched_ops_and_regions_are_reused():
    def build(x, c):
        (kept,) = repeat([x], lambda v: [c, v * x])
        return arith.neg(double(kept))

    before = build_function("f", [I64, BOOL], build)
    old, new = before.body.ops, rewritten(Rewriter([add_to_itself]), before).body.ops
    assert new[0] is old[0]
    assert new[-1].axiom is arith.neg and new[-1] is not old[-1]
    assert [op.axiom for op in before.body.ops[1:]] == [double, arith.neg]


def test_without_reuse_text_is_normalized():
    before = testing.parse(
        "swir 1 func @f() { %a = const [value=2] : i64 %b = arith.neg(%a) return %b }"
    )
    assert rewritten(Rewriter(), before.main).body.ops == before.main.body.ops
    assert rewritten(Rewriter(), before.main, reuse=False).body.yields[0].constant == -2


def test_rules_are_tried_in_order_and_none_declines():
    rules = [rule(double)(lambda new, op: None), rule(double)(lambda new, op: op.operands[0])]
    after = rewritten(Rewriter([*rules, add_to_itself]), build_function("f", [I64], double))
    assert after.body.ops == ()


def test_new_ops_inherit_the_location():
    def build(x):
        active().location = Location("model.py", 3)
        return double(x)

    after = rewritten(Rewriter([add_to_itself]), build_function("f", [I64], build))
    assert {op.location for op in after.body.ops} == {Location("model.py", 3)}


def test_attributes_are_kept_and_added():
    after = Rewriter().function(build_function("f", [I64], double, a=1), b=2)
    assert (after.name, after.attrs) == ("f", {"a": 1, "b": 2})


def test_a_type_becomes_several_values_through_branches_and_loops():
    def build(pair, trips):
        def trip(now, left):
            return [left > 1, *branch(left > 0, lambda: swap(now), lambda: now), left - 1]

        return repeat([pair, trips], trip)[0]

    after = Module((rewritten(Splitter([swap_parts]), build_function("f", [PAIR, I64], build)),))
    assert testing.run(after, *map(I64.literal, (1, 2, 3))) == (2, 1)
    assert testing.run(after, *map(I64.literal, (1, 2, 4))) == (1, 2)


@pytest.mark.parametrize("types", [[UNIT, BOOL], [PAIR, UNIT], [UNIT, BOOL, PAIR]], ids=str)
def test_a_type_may_become_no_value(types):
    before = build_function("f", types, lambda *params: params[::-1])
    after = rewritten(Splitter(), before).body
    assert list(types_of(after.yields)) == Splitter().converted(before.body.yields)
    parts = iter(after.params)
    groups = [[next(parts) for _ in Splitter().convert(type)] for type in types]
    assert list(after.yields) == [value for group in groups[::-1] for value in group]


def test_a_call_states_its_converted_results():
    before = build_function("f", [PAIR], lambda pair: call(pair, callee="f", results=(PAIR,)))
    (op,) = rewritten(Splitter(), before).body.ops
    assert op.attrs["results"] == types_of(op.operands) == (I64, I64)


def test_a_region_can_be_inlined_twice():
    square = build_function("square", [I64], lambda x: x * x).body
    module = testing.module_of([I64], lambda x: inline(square, *inline(square, x)))
    assert testing.run(testing.round_trip(module), I64.literal(3)) == 81
