"""The hooks by which a plugin contributes to the core. Mark implementations with `hookimpl`."""

from collections.abc import Iterable, Mapping
from types import ModuleType

import pluggy

from stepwell.axiom import Axiom
from stepwell.ir import Module
from stepwell.phase import Phase
from stepwell.rewrite import Rule
from stepwell.types import Type

hookspec = pluggy.HookspecMarker("stepwell")
hookimpl = pluggy.HookimplMarker("stepwell")


@hookspec
def stepwell_hookspecs() -> ModuleType | None:
    """A module with this plugin's own `hookspec`s, for other plugins to implement."""


@hookspec
def stepwell_types() -> Iterable[Type | type[Type]] | None:
    """The types that IR text may name: classes for those with parameters, else instances."""


@hookspec
def stepwell_axioms() -> Iterable[Axiom] | None:
    """The axioms that this plugin owns."""


@hookspec
def stepwell_phases() -> Iterable[Phase] | None:
    """The phases that this plugin owns."""


@hookspec
def stepwell_rules(phase: str) -> Mapping[str, Iterable[Rule]] | Iterable[Rule] | None:
    """Rules to add to phases, which are tried before a phase's own.

    Take no argument and give them by phase name, and a misspelt name is an error. Or take `phase`,
    and give the rules for that one.
    """


@hookspec
def stepwell_cache_key() -> Iterable[str] | None:
    """Whatever changes this plugin's output and is not in its files, such as a variable's value."""


@hookspec
def stepwell_after_phase(phase: Phase, before: Module, after: Module) -> None:
    """Observe a phase that has run. `after` is `before` if it had nothing to do."""


@hookspec
def stepwell_explain(module: Module, phase: str) -> Iterable[str] | None:
    """Lines for `explain`. Called with the module after each phase, and first with "input".

    A line that has been said already is dropped. One that starts as `report.source_of` gives is
    put in the order of the source.
    """
