import pytest

from stepwell import (
    BOOL,
    Function,
    IRError,
    Location,
    Module,
    Op,
    Region,
    Value,
    axiom,
    build_function,
    require,
    testing,
    verify,
)
from stepwell.structure import repeat
from stepwell.verify import VERIFIES
from stepwell_arith import axioms as arith
from stepwell_arith.types import F64, I64

X, C = Value(I64, None, 0, True), Value(BOOL, None, 1, True)


def negation(operand, type=I64):
    op = Op(arith.neg, (operand,), {}, Location("made.py", 4))
    op.seal((), [type])
    return op


def verify_body(ops, yields=(), params=(X, C)):
    verify(Module((Function("f", Region(params, ops, yields)),)))


def test_use_before_definition():
    first = negation(X)
    second = negation(first.result)
    verify_body([first, second])
    with pytest.raises(IRError, match=r"made.py:4: operand 0 of arith.neg is not defined before"):
        verify_body([second, first])


def test_an_op_placed_twice():
    with pytest.raises(IRError, match="defined twice"):
        verify_body([negation(X)] * 2)


def test_a_wrong_result_type():
    with pytest.raises(IRError, match=r"must give \[i64\], not \[f64\]"):
        verify_body([negation(X, F64)])


def test_a_value_cannot_leave_its_region():
    body = build_function("f", [I64, BOOL], lambda x, c: repeat([x], lambda v: [c, -v])).body
    _, inner = body.ops[0].regions[0].yields
    with pytest.raises(IRError, match="yields a value that it cannot see"):
        verify_body(body.ops, [inner], body.params)
    with pytest.raises(IRError, match="not defined before"):
        verify_body([*body.ops, negation(inner)], (), body.params)


def test_two_functions_of_one_name():
    with pytest.raises(IRError, match="same name"):
        verify(Module(tuple(build_function("f", [], lambda: ()) for _ in range(2))))


def test_an_axiom_adds_conditions_of_its_own():
    @axiom("toy.rough")
    def rough(x):
        return x

    VERIFIES.implement(rough)(lambda op, f: require(f.attrs.get("fastmath"), "needs fastmath"))
    verify(Module((build_function("f", [F64], rough, fastmath=True),)))
    with pytest.raises(IRError, match="needs fastmath"):
        verify(Module((build_function("f", [F64], rough),)))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ('call(%c) [callee="gard"]', "no function @gard(.|\n)*did you mean 'guard'"),
        ('call [callee="guard"]', r"@guard takes \[bool\], not \[\]"),
        ('%r = call(%c) [callee="guard", results=[i64]]', r"@guard returns \[\], not \[i64\]"),
        ('call(%c) [callee="guard", pure=true]', "marked pure, but @guard has effects"),
    ],
)
def test_a_call_must_match_its_callee(op, message):
    guard = 'func @guard(%c: bool) { check(%c) [error="ValueError"] }'
    with pytest.raises(IRError, match="<string>:2:.*" + message):
        testing.parse(f"swir 1 {guard} func @f(%c: bool) {{\n{op} }}")


@pytest.mark.parametrize(
    "ports",
    [
        "3",
        '"float64"',
        "[3]",
        "[]",
        '[["float64"]]',
        '[["float64", ?, ?]]',
        "[[f64, [?]]]",
        '[["float64", 3]]',
        '[["float64", ?]]',
        '[["float32", [?]]]',
        '[["object", [?]]]',
        '[["float64", [4]]]',
        '[["float64", [?, ?]]]',
        '[["float64", [?, -1]]]',
        '[["float64", [?, 1.0]]]',
        '[["float64", [?, true]]]',
        '[["float64", [?, 9223372036854775808]]]',
        '[["float64", [?' + ", 1" * 64 + "]]]",
        '[["float64", [4]], ["int32", ?]]',
        '[["float64", [4]], ["int64", []]]',
        '[["float64", [?]], ["int64", ?]]',
    ],
)
@pytest.mark.parametrize("name", ["takes", "gives"])
def test_ports_must_describe_the_values(name, ports):
    with pytest.raises(IRError, match=f"<string>:2:1: @f: `{name}`"):
        testing.parse(
            f"swir 1\nfunc @f(%p: ptr<f64>, %n: i64) [{name}={ports}] {{ return %p, %n }}"
        )


@pytest.mark.parametrize("type", ["vec<f64, 4>", "ptr<vec<f64, 4>>", "f64"])
def test_only_an_address_of_elements_carries_an_array(type):
    with pytest.raises(IRError, match="`takes` is"):
        testing.parse(f'swir 1 func @f(%p: {type}) [takes=[["float64", [4]]]] {{}}')
