import gc
import sys

import numpy as np
import pytest

from stepwell import CompileError, Compiler, Module, Settings, Type, axiom, print_module, testing
from stepwell.builder import build_function
from stepwell.structure import call, call_function
from stepwell_arith.types import F64, I64
from stepwell_mem.memory import MemoryFault

INTERP = Settings(backend="interp")


def run(text, *args):
    return testing.run(testing.parse("swir 1 " + text), *args)


def test_an_axiom_runs_by_its_own_semantics():
    @axiom("toy.split", semantics=lambda x, *, by: divmod(x, by))
    def split(x, *, by):
        return x, x

    module = testing.module_of([I64], lambda x: split.emit(x, by=5))
    testing.assert_same((np.int64(3), np.int64(2)), testing.run(module, np.int64(17)))


def test_semantics_never_see_tokens():
    class Token(Type):
        keyword = "token"
        erased = True

    @axiom("toy.next", semantics=lambda x: x + 1)
    def following(x):
        return x

    callee = build_function("callee", [I64, Token()], following.emit)

    def build(x, token):
        return following.emit(*call.emit(x, token, callee="callee", results=(I64,)))

    module = Module((build_function("main", [I64, Token()], build), callee))
    assert testing.run(module, np.int64(1)) == 3


def test_an_op_without_semantics_is_refused_before_anything_runs():
    module = testing.parse('swir 1 func @f() {\n  extern [symbol="abort"] }')
    with pytest.raises(CompileError, match="<string>:2:3: extern has no reference semantics"):
        Compiler(INTERP).compile(module)


def test_its_code_is_the_ir():
    module = testing.module_of([F64], lambda x: x * x)
    assert Compiler(INTERP).code(module) == print_module(module)


def test_no_result_is_none():
    assert run("func @f() {}") is None


def test_arithmetic_wraps_and_divides_by_zero_without_a_warning():
    module = testing.module_of([I64, F64], lambda n, x: [n + n, x / (x * x)])
    with np.errstate(all="raise"):
        found = testing.run(module, np.int64(2**62), np.float64(0))
    testing.assert_same((np.int64(-(2**63)), np.float64("nan")), found)


def test_a_loop_updates_its_carried_values_all_at_once():
    text = """func @f(%a: i64, %b: i64, %limit: i64) {
      %p, %q = loop(%a, %b) { |%x: i64, %y: i64|
        %sum = arith.add(%x, %y)
        %again = arith.compare(%sum, %limit) [predicate="lt"]
        yield %again, %y, %sum
      }
      return %p, %q
    }"""
    assert run(text, *np.array([0, 1, 50])) == (34, 55)


def test_each_level_of_recursion_has_its_own_values():
    text = """func @factorial(%n: i64) {
      %one = const [value=1] : i64
      %more = arith.compare(%n, %one) [predicate="gt"]
      %result = if(%more) {
        %less = arith.sub(%n, %one)
        %rest = call(%less) [callee="factorial", results=[i64]]
        %product = arith.mul(%n, %rest)
        yield %product
      } { yield %one }
      return %result
    }"""
    assert run(text, np.int64(10)) == 3628800


def test_a_function_is_called_again_with_new_arguments():
    square = build_function("square", [I64], lambda x: x * x)
    main = build_function("f", [I64], lambda x: call_function(square, *call_function(square, x)))
    assert testing.run(Module((main, square)), np.int64(3)) == 81


POKE = """func @f(%p: ptr<i64>, %rows: i64, %i: i64)
    [takes=[["int64", [?, 2]], ["int64", ?]], gives=[["int64", [2, ?]]]] {
  mem.store(%p, %rows)
  %at = mem.lea(%p, %i)
  mem.store(%at, %i)
  %five = const [value=5] : i64
  %good = arith.compare(%i, %five) [predicate="ne"]
  check(%good, %i, %rows) [error="IndexError", message="{} of {}"]
  return %p, %rows
}"""


def test_arrays_pass_as_an_address_and_extents():
    x = np.zeros((3, 2), np.int64)
    result = run(POKE, x, np.int64(4))
    testing.assert_same(np.array([[3, 0], [0, 0], [4, 0]]), x)
    testing.assert_same(x.reshape(2, 3), result)
    assert not np.shares_memory(x, result)


def test_writes_before_a_failed_check_stay():
    x = np.zeros((3, 2), np.int64)
    with pytest.raises(IndexError, match=r"^5 of 3$"):
        run(POKE, x, np.int64(5))
    assert x[2, 1] == 5


def test_an_access_out_of_bounds_is_noticed():
    with pytest.raises(MemoryFault):
        run(POKE, np.zeros((3, 2), np.int64), np.int64(6))


def test_a_call_keeps_no_argument_alive():
    function, x = Compiler(INTERP).compile(testing.parse("swir 1 " + POKE)), np.zeros((3, 2), int)
    before = sys.getrefcount(x)
    gc.disable()
    try:
        function(x, np.int64(1))
        assert sys.getrefcount(x) == before
    finally:
        gc.enable()
