"""Phases, the order that follows from what they declare, and the loop that runs them."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from stepwell.axiom import Axiom
from stepwell.builder import never_settles, rule_name
from stepwell.errors import IRError, PluginError
from stepwell.ir import Function, Module
from stepwell.rewrite import Rewriter, Rule
from stepwell.verify import verify

if TYPE_CHECKING:
    from stepwell.backend import Target
    from stepwell.registry import Registry


MAX_ROUNDS = 64


@dataclass(frozen=True)
class Context:
    """What a phase may consult: its options, its rules from all plugins, and the machine."""

    registry: Registry
    target: Target
    options: Mapping[str, Any]
    rules: Sequence[Rule]
    accepts: Callable[[Axiom], bool] = lambda axiom: True
    """Whether the backend takes an op, for a phase that would bring in a kind that it may not."""


def apply_rules(function: Function, context: Context) -> Function:
    return Rewriter(context.rules).function(function)


def apply_rules_until_settled(function: Function, context: Context) -> Function:
    """For rules that apply to what other rules build."""
    recent = []
    for _ in range(MAX_ROUNDS):
        rewriter = Rewriter(context.rules)
        function = rewriter.function(function)
        if rewriter.last_fired is None:
            return function
        recent.append(rule_name(rewriter.last_fired.apply))
    raise never_settles(set(recent[MAX_ROUNDS // 2 :]))


@dataclass(frozen=True)
class Phase:
    """One step down.

    `run` turns a function into its replacement, followed by any new functions that it needs. It
    sees only functions that hold an axiom in `removes` or `looks_at`, unless it runs `always`, as
    one that changes types must. Both name axioms, or whole plugins as in "tensor". `after` and
    `before` name phases, and those that are not installed do not count.
    """

    name: str
    doc: str
    run: Callable[[Function, Context], Function | Sequence[Function]] = apply_rules
    rules: Sequence[Rule] = ()
    after: Sequence[str] = ()
    before: Sequence[str] = ()
    removes: Sequence[str] = ()
    looks_at: Sequence[str] = ()
    always: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    """Each option's default. A setting must have the same type."""
    backends: Sequence[str] | None = None
    """The backends whose default pipeline has it, if not all. Any other must `enable` it."""

    def sees(self, function: Function) -> bool:
        return self.always or bool(matching(function.body.axioms, {*self.removes, *self.looks_at}))

    def apply(self, module: Module, context: Context) -> Module:
        kept: dict[str, Function] = {}
        added: dict[str, Function] = {}
        for function in module.functions:
            if self.sees(function):
                made = self.run(function, context)
                function, *more = [made] if isinstance(made, Function) else made
                added.update({each.name: each for each in more})
            kept[function.name] = function
        result = Module((*kept.values(), *(f for f in added.values() if f.name not in kept)))
        if left := matching(result.axioms, self.removes):
            raise PluginError(f"phase {self.name} promises to remove {left[0].name}, but left it")
        return result


NORMALIZE = Phase(
    "normalize",
    "Rebuild every op, which folds constants, merges equal ops and drops unused ones.",
    lambda function, context: Rewriter(context.rules).function(function, reuse=False),
    always=True,
    backends=(),
)


def matching(axioms: Iterable[Axiom], names: Collection[str]) -> list[Axiom]:
    """The axioms that are named, by themselves or by their plugin."""
    return [a for a in axioms if a.name in names or a.name.partition(".")[0] in names]


def ordered(phases: Iterable[Phase]) -> list[Phase]:
    """The phases in an order that satisfies every `after` and `before`, with ties by name."""
    by_name = {phase.name: phase for phase in phases}
    sorter = graphlib.TopologicalSorter[str]()
    for phase in by_name.values():
        sorter.add(phase.name, *(name for name in phase.after if name in by_name))
        for name in by_name.keys() & phase.before:
            sorter.add(name, phase.name)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise PluginError(f"no order satisfies the phases; they form a cycle: {cycle}") from None
    names: list[str] = []
    while ready := sorted(sorter.get_ready()):
        names += ready
        sorter.done(*ready)
    return [by_name[name] for name in names]


def verify_after(phase: Phase, module: Module) -> None:
    try:
        verify(module)
    except IRError as error:
        cause = f"phase {phase.name} produced invalid IR: {error.cause}"
        raise PluginError(cause, error.location) from None
