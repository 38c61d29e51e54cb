"""Hand-written IR, which reaches lower_index without having been normalized."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import CompileError, IRError, build_function
from stepwell import testing as T
from stepwell_affine.axioms import INDEX


def parse(params, body, rest=""):
    numbers = "".join(f"%{n} = const [value={n}] : index " for n in (0, 2, 3, 4, 6, 8, 9))
    declared = ", ".join(f"%{name}: index" for name in params)
    return T.parse(f"swir 1 func @main({declared}) {{ {numbers} {body} }} {rest}")


def lowered(module, args, expected):
    args = list(map(np.int64, args))
    assert T.run(module, *args) == expected
    module = T.assert_keeps_meaning(module, ["affine.lower_index"], *args)
    assert T.run(module, *args, backend="llvm") == expected
    assert {a.name for a in module.axioms if a.name.startswith("affine.")} <= {"affine.for"}
    return module


small = st.integers(-20, 20)


@given(small, small, small.filter(bool))
def test_the_shorthands_compute_what_python_does(x, y, d):
    module = parse(
        "xyd",
        """%a = affine.add(%x, %y)  %b = affine.sub(%x, %y)  %c = affine.neg(%x)
        %up = affine.ceildiv(%x, %d)  %third = affine.ceildiv(%x, %3)
        %at = affine.linearize(%x, %y, %4, %d)
        %i, %j, %k = affine.delinearize(%x, %2, %d, %3)
        return %a, %b, %c, %up, %third, %at, %i, %j, %k""",
    )
    rounded, point = (-(-x // d), -(-x // 3)), (x // 3 // d, x // 3 % d, x % 3)
    lowered(module, [x, y, d], (x + y, x - y, -x, *rounded, x * d + y, *point))


@pytest.mark.parametrize("x", [2**63 - 1, -(2**63)])
def test_rounding_up_does_not_wrap(x):
    lowered(parse("x", "%r = affine.ceildiv(%x, %3) return %r"), [x], -(-x // 3))


def test_a_run_time_divisor_of_zero_gives_zero():
    body = """%q = affine.floordiv(%x, %d)  %r = affine.rem(%x, %d)  %c = affine.ceildiv(%x, %d)
        return %q, %r, %c"""
    lowered(parse("xd", body), [7, 0], (0, 0, 0))


def remainder_map(extent):
    return f"""affine.map(%x, %{extent}, %8) [rank=1] {{ |%i: index|
        %r = affine.rem(%i, %8) yield %r }}"""


def test_one_map_is_folded_only_for_the_extents_that_allow_it():
    module = parse("x", f"%a = {remainder_map(8)} %b = {remainder_map(9)} return %a, %b")
    body = lowered(module, [7], (7, 7)).main.body
    assert body.yields[0] is body.params[0]
    assert body.yields[1] is not body.params[0]
    lowered(parse("x", f"%a = {remainder_map(9)} return %a"), [8], 0)


def test_the_reference_notices_a_point_outside_a_map():
    with pytest.raises(IndexError, match="8 lies outside"):
        T.run(parse("x", f"%a = {remainder_map(8)} return %a"), np.int64(8))


def test_a_reshape_as_a_map_has_no_division():
    module = parse(
        "xyz",
        """%a, %b = affine.map(%x, %y, %z, %2, %3, %4, %6, %4) [rank=3] {
            |%i: index, %j: index, %k: index|
            %at = affine.linearize(%i, %j, %k, %2, %3, %4)
            %row, %column = affine.delinearize(%at, %6, %4)
            yield %row, %column
        } return %a, %b""",
    )
    names = {axiom.name for axiom in lowered(module, [1, 2, 3], (5, 3)).axioms}
    assert names == {"const", "arith.mul", "arith.add"}


def test_a_bounds_check_that_ranges_decide_is_removed():
    def module(predicate):
        return parse(
            "n",
            f"""affine.for(%0, %n) {{ |%i: index|
                %within = affine.compare(%i, %n) [predicate="lt"]
                %other = affine.compare(%i, %8) [predicate="{predicate}"]
                check(%within) [error="IndexError"]  check(%other) [error="IndexError"]
            }} return %n""",
        )

    assert T.count(lowered(module("lt"), [3], 3), "check") == 1


def test_an_index_that_only_calls_see_is_lowered():
    module = T.parse("""swir 1
        func @main(%c: bool) {
            if(%c) { %i = call [callee="make", results=[index]]  call(%i) [callee="take"] } { } }
        func @make() { %i = const [value=1] : index return %i }
        func @take(%i: index) { }""")
    assert T.run(module, np.True_, backend="llvm") is None


@pytest.mark.parametrize(
    "body",
    [
        "%r = affine.linearize(%x, %2, %3)",
        "%r = affine.map(%x, %2) [rank=1] { |%i: index| yield %i }",
        "%r = affine.map(%x) [rank=1] { |%i: index| yield %i }",
        f"affine.for(%0, %x) [step={2**63}] {{ |%i: index| }}",
        "affine.for(%0, %x) [step=0] { |%i: index| }",
    ],
)
def test_malformed_ops_are_errors(body):
    with pytest.raises(IRError, match=r"affine\."):
        parse("x", body)


@pytest.mark.parametrize(("summands", "squarings"), [(1, 40), (12, 6)], ids=["degree", "terms"])
def test_a_product_that_would_take_too_long_to_multiply_out_is_refused(summands, squarings):
    def power(*indices):
        x = sum(indices[1:], indices[0])
        for _ in range(squarings):
            x *= x
        return x

    with pytest.raises(CompileError, match="a product of indices has over 4096 terms"):
        build_function("power", [INDEX] * summands, power)
