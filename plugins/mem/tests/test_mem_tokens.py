"""add_mem, the verifier's rule for tokens, and the normalizers that follow them."""

import re

import numpy as np
import pytest

from stepwell import Compiler, IRError, print_module
from stepwell import testing as T


def parse(body, params="%x: i64", rest=""):
    return T.parse(f"swir 1 func @main({params}) {{ {body} }} {rest}")


PRELUDE = """
    %zero = const [value=0] : i64
    %one = const [value=1] : i64
    %two = const [value=2] : i64
    %s = mem.slot : ptr<i64, [32]>
    %p = mem.lea(%s, %zero)
    %q = mem.lea(%s, %one)
    %far = mem.lea(%q, %one)
    %any = mem.lea(%s, %x)
    %y = arith.add(%x, %two)
    %v = arith.splat(%x) : vec<i64, 2>
    %w = arith.splat(%y) : vec<i64, 2>
    %positive = arith.compare(%x, %zero) [predicate="gt"]
"""
LOAD = "%r = mem.load(%p) : i64 return %r"
LAST_LANE = "%l = mem.load(%p) : vec<i64, 2> %r = arith.extract(%l) [lane=1] return %r"
CHECK = 'check(%positive) [error="ValueError"]'


def threaded(module, expected, *phases):
    module = T.assert_keeps_meaning(module, ["mem.add_mem", *phases], np.int64(1))
    for backend in ("interp", "llvm"):
        assert T.run(module, np.int64(1), backend=backend) == expected
    return module


# The program, then the loads and stores that remain, and its result for x = 1.
ACCESSES = {
    "a store reaches a load": (f"mem.store(%p, %x) {LOAD}", 0, 1, 1),
    "past another cell": (f"mem.store(%p, %x) mem.store(%q, %y) {LOAD}", 0, 2, 1),
    "past another slot": (
        f"%t = mem.slot : ptr<i64> mem.store(%p, %x) mem.store(%t, %y) {LOAD}", 0, 2, 1
    ),
    "not past what may be the cell": (
        "mem.store(%q, %x) mem.store(%any, %y) %r = mem.load(%q) : i64 return %r", 1, 2, 3
    ),
    "not past a vector that overlaps": (
        "mem.store(%far, %x) mem.store(%q, %w) %r = mem.load(%far) : i64 return %r", 1, 2, 3
    ),
    "not past a copy": (
        f"mem.store(%p, %x) mem.store(%q, %y) mem.memcpy(%p, %q, %one) {LOAD}", 1, 2, 3
    ),
    "not past a branch that stores": (
        f"mem.store(%p, %x) if(%positive) {{ mem.store(%p, %y) }} {{ }} {LOAD}", 1, 2, 3
    ),
    "a load reaches a load": (
        "mem.store(%p, %v) %a = mem.load(%q) : i64 %b = mem.load(%q) : i64 "
        "%r = arith.add(%a, %b) return %r", 1, 1, 2
    ),
    "an overwritten store goes": (f"mem.store(%p, %x) mem.store(%p, %y) {LOAD}", 0, 1, 3),
    "with the read that fed it": (
        "mem.store(%far, %v) %a = mem.load(%far) : i64 "
        f"mem.store(%p, %a) mem.store(%p, %y) {LOAD}", 0, 2, 3
    ),
    "not across an error exit": (f"mem.store(%p, %x) {CHECK} mem.store(%p, %y) {LOAD}", 0, 2, 3),
    "not if it is read": (
        "mem.store(%q, %x) %r = mem.load(%any) : i64 mem.store(%q, %y) return %r", 1, 2, 1
    ),
    "some lanes do not overwrite all": (
        f"mem.store(%p, %v) mem.store(%p, %w, %x) {LAST_LANE}", 1, 2, 1
    ),
    "all lanes overwrite some": (f"mem.store(%p, %v, %x) mem.store(%p, %w) {LAST_LANE}", 0, 1, 3),
    "the same lanes reach a load": (
        "mem.store(%p, %w, %x) %l = mem.load(%p, %x) : vec<i64, 2> "
        "%r = arith.extract(%l) [lane=0] return %r", 0, 1, 3
    ),
    "an unused read goes": ("%a = mem.load(%p) : i64 mem.store(%p, %x) return %x", 0, 1, 1),
}  # fmt: skip


@pytest.mark.parametrize("case", ACCESSES)
def test_forwarding_and_dead_stores(case):
    program, loads, stores, expected = ACCESSES[case]
    module = threaded(parse(PRELUDE + program), expected)
    assert (T.count(module, "mem.load"), T.count(module, "mem.store")) == (loads, stores)


def test_tokens_pass_through_calls_branches_loops_and_error_exits():
    program = f"""{PRELUDE} mem.store(%p, %x)
        affine.for(%zero, %y) {{ |%i: i64|
            if(%positive) {{ call(%p) [callee="double"] }} {{ {CHECK} }}
        }} {LOAD}"""
    callee = """func @double(%p: ptr<i64>) {
        %a = mem.load(%p) : i64 %b = arith.add(%a, %a) mem.store(%p, %b) }"""
    module = threaded(parse(program, rest=callee), 8)
    for op in module.walk():
        assert bool(op.effects) == any(result.type.erased for result in op.results)
    assert all(function.body.yields[-1].type.erased for function in module.functions)
    assert T.lower(module, "mem.add_mem").functions == module.functions
    threaded(module, 8, "affine.lower_for")
    for backend in ("interp", "llvm"):
        with pytest.raises(ValueError):
            T.run(module, np.int64(0), backend=backend)


def test_each_address_space_has_its_own_chain():
    program = f"""{PRELUDE} %d = mem.slot : ptr<i64, [], "device">
        mem.store(%d, %x) mem.store(%any, %y) %r = mem.load(%d) : i64
        if(%positive) {{ mem.store(%d, %y) }} {{ }} {CHECK} return %r"""
    module = threaded(parse(program), 1)
    gives = {op.axiom.name: [str(v.type) for v in op.results] for op in module.main.body.ops}
    assert gives["check"] == ["M", 'M<"device">']
    assert gives["if"] == ['M<"device">']
    assert "mem.load" not in gives


def test_a_branch_whose_reads_are_forwarded_becomes_a_select():
    program = f"""{PRELUDE} mem.store(%p, %y)
        %r = if(%positive) {{ %a = mem.load(%p) : i64 yield %a }} {{ yield %x }} return %r"""
    module = threaded(parse(program), 3)
    assert (T.count(module, "if"), T.count(module, "arith.select")) == (0, 1)


def test_a_check_that_forwarding_decides_is_dropped():
    program = f"""{PRELUDE} mem.store(%p, %one) %a = mem.load(%p) : i64
        %holds = arith.compare(%a, %zero) [predicate="gt"]
        check(%holds) [error="ValueError"] return %x"""
    assert T.count(threaded(parse(program), 1), "check") == 0


def test_a_later_phase_drops_an_unused_read():
    module = parse(
        """%zero = const [value=0] : i64 %s, %m1 = mem.slot(%m) : ptr<i64>, M
        %m4 = affine.for(%zero, %x, %m1) { |%i: i64, %m2: M|
            %a, %m3 = mem.load(%s, %m2) : i64, M yield %m3 }
        return %x, %m4""",
        "%x: i64, %m: M",
    )
    assert T.count(threaded(module, 1, "affine.lower_for"), "mem.load") == 0


def test_a_function_with_no_effect_or_with_one_in_an_unknown_region_is_left_alone():
    tasks = "affine.parallel(%two) { |%i: i64| mem.store(%p, %y) }"
    for program in ("return %x", f"{PRELUDE} mem.store(%p, %x) {tasks} {LOAD}"):
        module = parse(program)
        assert print_module(T.lower(module, "mem.add_mem")) == print_module(module)


STORE = "%m1 = mem.store(%p, %x, %m)"
BROKEN = {
    f"{STORE} %m2 = mem.store(%p, %x, %m) return %m2": "consumed more than once",
    f"{STORE} return %m": "already consumed",
    STORE: "must return one M",
    f"{STORE} return %m1, %m1": "must return one M",
    "mem.store(%p, %x) return %m": "mem.store must take an M",
    f"if(%c) {{ {STORE} }} {{ }} return %m": "never consumed",
    f"%r = if(%c) {{ {STORE} yield %m1 }} {{ yield %m }} return %m": "already consumed",
    f"loop {{ {STORE} yield %c }} return %m": "consumed more than once",
    "%r = loop(%m) { |%n: M| yield %c, %m } return %r": "already consumed",
}


@pytest.mark.parametrize("program", BROKEN)
def test_the_verifier_demands_that_each_token_is_consumed_once(program):
    with pytest.raises(IRError, match=re.escape(BROKEN[program])):
        parse(program, "%p: ptr<i64>, %x: i64, %c: bool, %m: M")


def test_the_place_of_the_phases_in_the_pipeline():
    names = [phase.name for phase in Compiler().pipeline]
    wanted = ["affine.lower_index", "affine.outline_parallel", "mem.sroa", "mem.mem2reg"]
    wanted += ["mem.add_mem", "affine.lower_for", "arith.expand_math"]
    assert [name for name in names if name in wanted] == wanted
