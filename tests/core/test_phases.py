from types import SimpleNamespace

import pytest

from stepwell import (
    CompileError,
    Compiler,
    ConfigError,
    Function,
    Module,
    Phase,
    PluginError,
    Region,
    Settings,
    axiom,
    build_function,
    hookimpl,
    registry,
    rule,
    testing,
)
from stepwell.phase import ordered
from stepwell_arith.types import I64


@axiom("toy.double", semantics=lambda x: x * 2)
def double(x):
    return x


ADD = rule(double)(lambda new, op: new[op.operands[0]] + new[op.operands[0]])
LOWER = Phase("toy.lower", "", rules=[ADD], removes=["toy"])
DOUBLING = testing.module_of([I64], double)


@pytest.fixture
def compiler_with(monkeypatch):
    """A compiler whose installed plugins include one with these phases and further hooks."""
    bundled = registry.discover().plugins

    def make(*phases, settings=None, **hooks):
        hooks |= {"stepwell_axioms": lambda: [double], "stepwell_phases": lambda: phases}
        toy = type("Toy", (), {name: staticmethod(hookimpl(f)) for name, f in hooks.items()})
        found = registry.Registry(bundled | {"toy": toy})
        monkeypatch.setattr(registry, "discover", lambda *limits: found)
        return Compiler(settings, verifies=True)

    return make


def order(*phases):
    return [phase.name for phase in ordered(phases)]


def test_order_follows_after_and_before_whatever_the_order_given():
    phases = [
        Phase("a", "", after=["c"]),
        Phase("b", ""),
        Phase("c", ""),
        Phase("d", "", before=["c"]),
    ]
    assert order(*phases) == order(*phases[::-1]) == ["b", "d", "c", "a"]


def test_a_phase_that_is_not_installed_does_not_count():
    assert order(Phase("a", "", after=["absent"], before=["missing"])) == ["a"]


def test_a_cycle_is_named():
    with pytest.raises(PluginError, match=r"cycle: (a -> b -> a|b -> a -> b)$"):
        order(Phase("a", "", after=["b"], before=["b"]), Phase("b", ""), Phase("c", ""))


def test_a_plugins_phase_joins_the_default_pipeline(compiler_with):
    assert compiler_with(LOWER).compile(DOUBLING)(I64.literal(21)) == 42


def test_a_backend_that_accepts_everything_needs_no_phase(compiler_with):
    compiler = compiler_with(LOWER, settings=Settings(backend="interp"))
    assert compiler.pipeline == []
    assert compiler.compile(DOUBLING)(I64.literal(21)) == 42


def test_an_op_that_nothing_lowers_is_named(compiler_with):
    with pytest.raises(CompileError, match=r"no phase lowers toy\.double, and the llvm backend"):
        compiler_with().compile(DOUBLING)


def test_a_broken_promise_is_blamed(compiler_with):
    with pytest.raises(PluginError, match=r"toy\.lazy promises to remove toy\.double, but left"):
        compiler_with(Phase("toy.lazy", "", removes=["toy.double"])).lower(DOUBLING)


def test_invalid_ir_is_blamed(compiler_with):
    def drop_ops(function, context):
        return Function(function.name, Region(function.body.params, (), function.body.yields))

    with pytest.raises(PluginError, match=r"phase toy\.sloppy produced invalid IR"):
        compiler_with(Phase("toy.sloppy", "", drop_ops, removes=["toy"])).lower(DOUBLING)


def test_a_phase_sees_only_functions_with_work_for_it(compiler_with):
    seen, idle = [], build_function("idle", [I64], lambda x: x)

    def look(function, context):
        seen.append(function.name)
        return function

    only = Settings(pipeline=("toy.look",))
    compiler = compiler_with(Phase("toy.look", "", look, looks_at=["toy"]), settings=only)
    nothing_to_do = Module((idle,))
    assert compiler.lower(nothing_to_do) is nothing_to_do
    assert compiler.lower(Module((idle, DOUBLING.main))).functions[0] is idle
    compiler_with(Phase("toy.look", "", look, always=True), settings=only).lower(nothing_to_do)
    assert seen == ["main", "idle"]


def test_a_function_that_two_need_is_added_once(compiler_with):
    def add_helper(function, context):
        return [function, build_function("helper", [], lambda: ())]

    phase = Phase("toy.help", "", add_helper, always=True)
    module = Module((DOUBLING.main, build_function("second", [], lambda: ())))
    after = compiler_with(phase, settings=Settings(pipeline=("toy.help",))).lower(module)
    assert [function.name for function in after.functions] == ["main", "second", "helper"]


def test_rules_from_other_plugins_come_first(compiler_with):
    def stepwell_rules(phase):
        return [rule(double)(lambda new, op: -op.operands[0])] if phase == "toy.lower" else None

    compiler = compiler_with(LOWER, stepwell_rules=stepwell_rules)
    assert compiler.compile(DOUBLING)(I64.literal(21)) == -21


def test_plugins_observe_each_phase(compiler_with):
    changed = {}

    def observe(phase, before, after):
        changed[phase.name] = after is not before

    settings = Settings(pipeline=("affine.lower_for", "toy.lower"))
    compiler_with(LOWER, settings=settings, stepwell_after_phase=observe).lower(DOUBLING)
    assert changed == {"affine.lower_for": False, "toy.lower": True}


def test_lowering_stops_after_the_named_phase(compiler_with):
    compiler = compiler_with(LOWER, settings=Settings(pipeline=("affine.lower_for", "toy.lower")))
    assert compiler.lower(DOUBLING, "affine.lower_for") is DOUBLING
    with pytest.raises(ConfigError, match=r"did you mean 'toy\.lower'"):
        compiler.lower(DOUBLING, "toy.lowr")


@pytest.mark.parametrize(
    ("given", "outcome"),
    [
        ({}, {"depth": 2, "eager": False}),
        ({"depth": 5}, {"depth": 5, "eager": False}),
        (
            {"dept": 5},
            "phases.\"toy.tune\".dept: there is no such option\nhint: did you mean 'depth'",
        ),
        ({"depth": "5"}, "expected int, found '5'"),
        ({"depth": True}, "expected int, found True"),
    ],
)
def test_options(compiler_with, given, outcome):
    seen = SimpleNamespace()

    def tune(function, context):
        seen.options = context.options
        return function

    phase = Phase("toy.tune", "", tune, always=True, options={"depth": 2, "eager": False})
    settings = Settings(phases={"toy.tune": given})
    if isinstance(outcome, str):
        with pytest.raises(ConfigError, match=outcome):
            compiler_with(phase, settings=settings)
    else:
        compiler_with(phase, settings=settings).lower(DOUBLING)
        assert seen.options == outcome
