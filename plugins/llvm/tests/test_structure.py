"""Control flow, calls and checks in native code."""

import os

import numpy as np
import pytest

from stepwell import BOOL, CompileError, Compiler, Module, build_function, testing
from stepwell.structure import MAX_CHECK_DETAILS, branch, call_function, check, extern, repeat
from stepwell_arith import vectors
from stepwell_arith.operators import convert
from stepwell_arith.types import F32, F64, I8, I32, I64, VectorType

ODD_TEXT = ['a"b', "back\\slash", "日本語 🙂", "nul\0", "x\n}\ndefine void @y() {", "%s %n", ""]


def compiled(*functions):
    return Compiler(verifies=True).compile(Module(functions))


def parsed(text):
    return compiled(*testing.parse("swir 1 " + text).functions)


def assert_like_interp(functions, cases):
    native = compiled(*functions)
    for args in cases:
        testing.assert_same(testing.run(Module(functions), *args), native(*args))


def test_branches_within_a_loop():
    def collatz(start):
        def trip(n, steps):
            (n,) = branch((n % 2).eq(0), lambda: n // 2, lambda: n * 3 + 1)
            return [n > 1, n, steps + 1]

        return branch(start > 1, lambda: repeat([start, start * 0], trip), lambda: [start, start])

    cases = [[np.int64(n)] for n in (-3, 1, 2, 27)]
    assert_like_interp([build_function("f", [I64], collatz)], cases)


def test_nested_loops_that_swap_what_they_carry():
    def build(a, b, n):
        def outer(a, b, i):
            a, b, _ = repeat([a, b, i], lambda a, b, j: [j > 1, b, a, j - 1])
            return [i > 1, a * 2.0, b, i - 1]

        return repeat([a, b, n], outer)

    cases = [[np.float64(1), np.float64(3), np.int64(n)] for n in range(5)]
    assert_like_interp([build_function("f", [F64, F64, I64], build)], cases)


@pytest.mark.parametrize("may_fail", [False, True])
@pytest.mark.parametrize("count", [0, 1, 4])
def test_calls_give_any_number_and_kind_of_result(may_fail, count):
    def several(x):
        if may_fail:
            check.emit(x > 0.0, error="ValueError")
        return [vectors.splat(x, type=VectorType(F32, 8)), x > 2.0, convert(x, I8), -x][:count]

    def main(x):
        results = call_function(callee, x)
        return [x, *(vectors.extract(v, lane=7) for v in results[:1]), *results[1:]]

    callee = build_function("several", [F32], several)
    cases = [[np.float32(1.5)], [np.float32(3)]]
    assert_like_interp([build_function("f", [F32], main), callee], cases)


def test_a_pure_function_may_call_the_first():
    function = parsed("""
        func @even(%n: i64) {
          %one = const [value=1] : i64
          %more = arith.compare(%n, %one) [predicate="gt"]
          %result = if(%more) {
            %less = arith.sub(%n, %one)
            %found = call(%less) [callee="odd", results=[i64], pure=true]
            yield %found
          } { yield %n }
          return %result
        }
        func @odd(%n: i64) {
          %one = const [value=1] : i64
          %less = arith.sub(%n, %one)
          %found = call(%less) [callee="even", results=[i64], pure=true]
          return %found
        }""")
    assert [function(np.int64(n)) for n in (10, 7)] == [0, 1]


def test_each_check_has_its_own_error_and_details():
    def deep(n):
        details = [n * -(10**i) for i in range(MAX_CHECK_DETAILS)]
        check.emit(n.ne(2), *details, error="IndexError", message="{} " * len(details))

    def main(n):
        check.emit(n.ne(1), error="ZeroDivisionError")
        call_function(middle, n)
        check.emit(n.ne(3), n, error="Custom", message="{{{}}}")
        return n

    inner = build_function("deep", [I64], deep)
    middle = build_function("middle", [I64], lambda n: call_function(inner, n))
    function = compiled(build_function("f", [I64], main), middle, inner)
    listed = "".join(f"{-2 * 10**i} " for i in range(MAX_CHECK_DETAILS))
    expected = [ZeroDivisionError(), IndexError(listed), RuntimeError("Custom: {3}")]
    for n, error in enumerate(expected, start=1):
        with pytest.raises(type(error)) as caught:
            function(np.int64(n))
        assert caught.value.args == error.args
    assert function(np.int64(4)) == 4


@pytest.mark.parametrize("text", [*ODD_TEXT, "malloc", "stepwell_entry", "llvm.trap"])
def test_names_and_messages_stay_text(text):
    message = text.replace("}", "}}").replace("{", "{{")
    callee = build_function(text, [BOOL], lambda c: check.emit(c, error="OSError", message=message))
    function = compiled(
        build_function(text + "!", [BOOL], lambda c: call_function(callee, c)), callee
    )
    assert function(np.True_) is None
    with pytest.raises(OSError) as caught:
        function(np.False_)
    assert str(caught.value) == text


def test_extern_calls_a_c_function():
    function = compiled(build_function("f", [], lambda: extern(symbol="getpid", results=(I32,))))
    assert function() == os.getpid()


@pytest.mark.parametrize(
    "symbol", ["no_such_function", "llvm.nothing", "\ud800", *ODD_TEXT], ids=ascii
)
def test_a_missing_c_function_is_named(symbol):
    with pytest.raises(CompileError, match="the process has no C function"):
        compiled(build_function("f", [], lambda: extern.emit(symbol=symbol)))


def test_python_cannot_enter_a_c_function():
    with pytest.raises(CompileError, match="@f is a C function"):
        parsed("func @f() [c=true] {}")


def test_a_type_that_nothing_lowers_is_named():
    text = "swir 1 func @f(%i: index) { return %i }"
    with pytest.raises(CompileError, match="no phase lowers the type index"):
        Compiler().backend.code(testing.parse(text))


def test_true_is_one_in_an_integer_constant():
    text = """swir 1
    func @f(%x: f32) {
      %p = mem.slot : ptr<f32>
      mem.store(%p, %x)
      %count = const [value=true] : i64
      %v = mem.load(%p, %count) : vec<f32, 4>
      %first = arith.extract(%v) [lane=0]
      return %first
    }"""
    compiler = Compiler()
    assert compiler.compile(compiler.parse(text))(np.float32(2.5)) == 2.5
