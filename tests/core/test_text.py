import math
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell import BOOL, IRError, Module, Rewriter, build_function, print_module, testing, verify
from stepwell.parser import MAX_NESTING
from stepwell.structure import branch, check, repeat
from stepwell_arith import axioms as arith
from stepwell_arith.types import F32, F64, I64, VectorType
from stepwell_mem.axioms import PointerType

SAMPLES = sorted(Path(__file__).with_name("samples").glob("*.swir"))
TYPES = [BOOL, I64, VectorType(F32, 8), PointerType(PointerType(F64), (2, 3), "a>b")]
ODD_TEXT = [
    '"',
    "\\",
    "{ } |",
    "// no comment",
    "a\nb\r\t\0",
    "日本語 עברית é 🙂",
    "\u2028",
    "%0",
    "",
]

texts = st.text() | st.sampled_from(ODD_TEXT)
literals = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**127), 2**127)
    | st.floats()
    | texts
    | st.sampled_from(TYPES),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
)
steps = st.recursive(
    st.tuples(st.sampled_from(["add", "mul", "min"]), st.integers(0, 9))
    | st.tuples(st.just("const"), st.floats())
    | st.tuples(st.just("check"), texts),
    lambda inner: st.tuples(st.sampled_from(["if", "loop"]), st.lists(inner, max_size=4)),
)


def follow(program, values):
    """Build one op for each step, on the latest of the values."""
    for kind, detail in program:
        values = [*values, build_step(kind, detail, values)]
    return values[-1]


def build_step(kind, detail, values):
    last = values[-1]
    match kind:
        case "const":
            return last - arith.constant(detail, F64)
        case "check":
            message = detail.replace("{", "{{").replace("}", "}}")
            check.emit(last.eq(last), error=detail, message=message)
            return last
        case "if":
            return branch(last > 0.0, lambda: follow(detail, values), lambda: -last)[0]
        case "loop":
            return repeat([last], lambda now: [now < last, follow(detail, [*values, now])])[0]
    combine = {"add": arith.add, "mul": arith.mul, "min": arith.minimum}[kind]
    return combine(last, values[detail % len(values)])


def outline(module):
    return [(op.axiom, repr(op.attrs.get("value")), op.attrs.get("error")) for op in module.walk()]


@given(st.lists(steps, max_size=8))
@settings(max_examples=settings().max_examples * 2)
def test_programs_round_trip(program):
    module = testing.module_of([F64, F64], lambda *params: follow(program, params))
    assert outline(testing.round_trip(module)) == outline(module)


@given(texts, literals)
@settings(max_examples=settings().max_examples * 4)
def test_names_and_literals_round_trip(name, literal):
    parsed = testing.round_trip(Module((build_function(name, TYPES, lambda *_: (), a=literal),)))
    assert parsed.main.name == name
    assert repr(parsed.main.attrs["a"]) == repr(literal)


@pytest.mark.parametrize("text", ODD_TEXT)
def test_odd_strings_round_trip(text):
    parsed = testing.round_trip(Module((build_function(text, [], lambda: (), note=text),)))
    assert parsed.main.name == parsed.main.attrs["note"] == text


@pytest.mark.parametrize("number", [-0.0, -math.nan, math.nan, -math.inf, 5e-324, 1e22, 0.1])
@pytest.mark.parametrize("kind", [float, F64.literal])
def test_floats_keep_their_bits(number, kind):
    module = Module((build_function("f", [], lambda: (), number=kind(number)),))
    found = testing.round_trip(module).main.attrs["number"]
    assert F64.literal(found).tobytes() == F64.literal(number).tobytes()


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_samples_round_trip(sample):
    testing.round_trip(testing.parse(sample.read_text()))


def test_text_is_read_as_written():
    text = """\
swir 1

func @f(%0: bool) [inline=true] {
  %1 = const [value=1] : i64
  %2 = const [value=1] : i64
  %3 = arith.add(%1, %2) : i64
  %4 = if(%0) : i64 {
    yield %1
  } {
    yield %1
  }
  %5 = loop(%4) : i64 { |%6: i64|
    yield %0, %6
  }
  return %5
}
"""
    assert print_module(testing.parse(text)) == text
    assert print_module(testing.parse(" ".join(text.split()).replace("%", "%v."))) == text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%y = ^arith.addd(%x, %x)", "expected the name of an op(.|\n)*did you mean 'arith.add'"),
        ("%y = arith.add(%x, ^%z)", "expected a value that is defined here, found '%z'"),
        ("%y = arith.add(%x ^%x)", r"expected '\)'"),
        ("^%x = arith.neg(%x)", "%x is defined twice"),
        ("%y, ^%y = arith.neg(%x)", "%y is defined twice"),
        ("loop { |%i: i64, ^%i: i64| }", "%i is defined twice"),
        ("%y = ^arith.neg(%x) : f64", r"gives \[i64\], not \[f64\]"),
        ("^arith.neg(%x)", "has 1 results, not 0"),
        ("%y = ^arith.neg(%x) [speed=1]", "unexpected keyword argument 'speed'"),
        ("%y = ^arith.cast(%x)", "missing a required.* argument: 'type'"),
        ("%y = const [value=1, ^value=2] : i64", "an attribute that is not set yet"),
        ("%y = ^const [value=256] : u8", "256 does not fit u8"),
        ("%y = ^const [value=1] : f64", "needs a point"),
        (f"%y = const [value=^{2**128}] : i64", "an integer of at most 128 bits"),
        ("%y = const [value=^1e999] : f64", "a number that fits 64 bits"),
        ("%y = const [value=^" + "9" * 5000 + "] : i64", "a well-formed string or number"),
        ('call [callee=^"f]', "a well-formed string or number"),
        (r'call [callee=^"\q"]', "a well-formed string or number"),
        ("call [callee=^g]", "expected a number, a string, a list or a type, found 'g'"),
        ("^call [callee=3]", "call: `callee` is 3, but needs a string"),
        ('^call [callee="f", pure="false"]', "needs true or false"),
        ('^call [callee="f", results=i64]', "needs a list"),
        ('^call [callee="f", results=[1]]', "needs a list with a type"),
        ("%y = arith.cast(%x) : ^f46", "expected a type"),
        ("%y = arith.splat(%x) : ^vec<i64>", "its parameters are <element, lanes>"),
        ("%y = arith.splat(%x) : ^vec<i64, 0>", "type vec: "),
        ("%y = arith.splat(%x) : ^vec<i64, true>", "`lanes` is true, but needs an integer"),
        ('%y = mem.slot : ^ptr<i64, "">', "needs a list"),
        ("^loop", "regions"),
        ("^yield %x", "expected the name of an op"),
    ],
    ids=lambda text: text[:40],
)
def test_a_fault_is_shown_where_the_caret_is(line, message):
    with pytest.raises(IRError, match=message) as caught:
        testing.parse("swir 1\nfunc @f(%x: i64) {\n" + line.replace("^", "") + "\n}\n")
    assert caught.value.location == ("<string>", 3, line.index("^") + 1)
    assert len(str(caught.value)) < 600


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1:1: expected the header 'swir 1', found the end of the file"),
        ("swir 2", "1:6: expected format version 1"),
        ("swir 1\nfunc @f() {\n\n", "2:12: expected the name of an op, found the end of the file"),
        ("swir 1\nfunc @f() {}\nfunc @f() {}", "3:1: @f is defined twice"),
        ("swir 1 func @f() [a=" + "[" * 5000, "nested more than 64 deep"),
        ("swir 1 func @f(%p: " + "ptr<" * 5000, "nested more than 64 deep"),
        ("swir 1 func @f() {" + "loop {" * 5000, "nested more than 64 deep"),
    ],
    ids=lambda text: text[:30],
)
def test_faults_in_the_outline(text, message):
    with pytest.raises(IRError, match=re.escape(message)):
        testing.parse(text)


def test_the_caret_allows_for_tabs_and_wide_characters():
    with pytest.raises(IRError) as caught:
        testing.parse('swir 1\n  func\t@"語e\u0301" oops')
    assert str(caught.value).splitlines()[2] == "    " + "    \t" + " " * 7 + "^"


@pytest.mark.parametrize("backend", ["interp", "llvm"])
def test_the_deepest_nesting_compiles(backend):
    depth = MAX_NESTING - 2
    text = "swir 1 func @f(%c: bool) {" + " if(%c) {" * depth
    text += ' check(%c) [error="ValueError"]' + " } {}" * depth + " return %c }"
    assert testing.run(testing.parse(text), BOOL.literal(True), backend=backend)


def chain(length):
    def build(x):
        value = x
        for _ in range(length):
            value = arith.div(value, x)
        return value

    return testing.module_of([F64], build)


def go_through_every_pass(length):
    parsed = testing.parse(print_module(chain(length)))
    rebuilt = Module((Rewriter().function(parsed.main, reuse=False),))
    verify(rebuilt)
    assert testing.count(rebuilt, "arith.div") == length
    assert testing.run(rebuilt, F64.literal(1.0)) == 1


def test_no_pass_recurses_along_a_chain():
    go_through_every_pass(50_000)


def test_work_grows_in_step_with_the_length_of_a_chain():
    def calls(length):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            go_through_every_pass(length)
        finally:
            sys.setprofile(None)
        return len(events)

    calls(1)
    assert calls(1000) < 4.1 * calls(250)
