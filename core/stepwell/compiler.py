"""A configured compiler: plugins, a backend, and the pipeline that leads down to it."""

from __future__ import annotations

# The first two import NumPy, and compiling Python has no use for the others.
__lazy_modules__ = [
    "stepwell.caching",
    "stepwell.convention",
    "stepwell.parser",
    "stepwell.reproducer",
]

import reprlib
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from stepwell import debugging, registry
from stepwell.axiom import Axiom
from stepwell.backend import Backend, CachingBackend, Entry, Linker
from stepwell.caching import CodeCache
from stepwell.config import Settings
from stepwell.convention import Convention
from stepwell.errors import (
    CompileError,
    ConfigError,
    DisabledPluginError,
    IllTypedError,
    Location,
    PluginError,
    StepwellError,
    suggest,
)
from stepwell.fingerprint import module_parts
from stepwell.garbage import collecting_rarely
from stepwell.ir import Module
from stepwell.locking import COMPILING
from stepwell.parser import parse_module
from stepwell.phase import Context, Phase, matching, ordered, verify_after
from stepwell.reproducer import save_reproducer
from stepwell.rewrite import Rule, rules_by_axiom


class Compiler:
    """With `verifies`, the IR is verified after each phase, and a fault is blamed on the phase.

    `cache_hits` counts the modules that were loaded without being compiled.
    """

    def __init__(self, settings: Settings | None = None, verifies: bool = False) -> None:
        self.settings = settings = settings or Settings()
        self.verifies, self.cache_hits = verifies, 0
        plugins = registry.installed(registry.PLUGINS)
        for name in settings.plugins or ():
            if name not in plugins:
                raise settings.error(
                    "plugins", f"there is no plugin {name!r}", suggest(name, plugins)
                )
        chosen = None if settings.plugins is None else frozenset(settings.plugins)
        self.registry = registry.discover(frozenset(settings.disable).intersection(plugins), chosen)
        self.unloaded = plugins.keys() - self.registry.plugins
        self.backend: Backend = registry.load(registry.BACKENDS, settings.backend)(self.registry)
        for name in settings.disable:
            if name.partition(".")[0] not in self.unloaded:
                self._phase("disable", name, *plugins)
        for name in settings.phases:
            if name.partition(".")[0] not in self.unloaded:
                self._options(self._phase("phases", name))
        self.pipeline = [p for p in self._candidates() if p.name not in settings.disable]

    def _candidates(self) -> list[Phase]:
        settings = self.settings
        if settings.pipeline is not None:
            return [self._phase("pipeline", name) for name in settings.pipeline]
        needs_lowering = not all(map(self.backend.accepts, self.registry.axioms.values()))
        usual = [
            phase
            for phase in self.registry.phases.values()
            if (needs_lowering if phase.backends is None else settings.backend in phase.backends)
            and not self._lowers_needlessly(phase)
        ]
        return ordered([*usual, *(self._phase("enable", name) for name in settings.enable)])

    def _lowers_needlessly(self, phase: Phase) -> bool:
        """Whether the backend takes, as they are, all the ops that the phase is there to remove."""
        removed = matching(self.registry.axioms.values(), phase.removes)
        return bool(removed) and all(map(self.backend.accepts, removed))

    def _require_loaded(self, name: str, location: Location | None = None) -> None:
        if (plugin := name.partition(".")[0]) in self.unloaded:
            raise DisabledPluginError(f"{name} needs plugin {plugin}, which is disabled", location)

    def _explain_unknown(self, name: str, location: Location) -> None:
        """An op's name says whose it is. A type's does not."""
        self._require_loaded(name, location)
        if self.unloaded and name.isidentifier():
            hint = f"it may be from one that is disabled: {', '.join(sorted(self.unloaded))}"
            raise DisabledPluginError(f"no enabled plugin defines {name!r}", location, hint)

    def _phase(self, key: str, name: str, *also_valid: str) -> Phase:
        phases = self.registry.phases
        if name not in phases:
            self._require_loaded(name)
            hint = suggest(name, [*phases, *also_valid])
            raise self.settings.error(key, f"there is no phase {name!r}", hint)
        return phases[name]

    def _options(self, phase: Phase) -> dict[str, Any]:
        given = self.settings.phases.get(phase.name, {})
        for name, value in given.items():
            key = f'phases."{phase.name}".{name}'
            if name not in phase.options:
                hint = suggest(name, phase.options)
                raise self.settings.error(key, "there is no such option", hint)
            if type(value) is not (wanted := type(phase.options[name])):
                found = reprlib.repr(value)
                raise self.settings.error(key, f"expected {wanted.__name__}, found {found}")
        return {**phase.options, **given}

    def parse(self, text: str, file: str = "<string>") -> Module:
        known = self.registry
        return parse_module(text, known.axioms, known.types, file, self._explain_unknown)

    def steps(self, module: Module) -> Iterator[tuple[Phase, Module]]:
        """Run the pipeline, giving each phase with the module after it."""
        debug = debugging.current()
        for name in debug.named_phases:
            self._phase("debug", name)
        for phase in self.pipeline:
            before, module = (
                module,
                debug.watch(phase.name, module, partial(self._run, phase, module)),
            )
            self.registry.hook.stepwell_after_phase(phase=phase, before=before, after=module)
            yield phase, module

    def _rules(self, phase: Phase) -> list[Rule]:
        return [*self.registry.rules_for(phase.name), *phase.rules]

    def _run(self, phase: Phase, module: Module) -> Module:
        if not any(map(phase.sees, module.functions)):
            return module
        options = self._options(phase)
        try:
            backend, rules = self.backend, self._rules(phase)
            context = Context(self.registry, backend.target, options, rules, backend.accepts)
            after = phase.apply(module, context)
            if after is not module and (self.verifies or debugging.current().verify):
                verify_after(phase, after)
        except Exception as error:
            fault = _blamed(phase, error)
            changed = self.settings.phases.get(phase.name, {})
            advice = save_reproducer(module, phase.name, self.settings.backend, changed)
            fault.hint = "; ".join(filter(None, (fault.hint, advice)))
            raise fault from (error if fault is not error else None)
        return after

    def lower(self, module: Module, until: str | None = None) -> Module:
        """The module after the named phase, or after the whole pipeline."""
        names = [phase.name for phase in self.pipeline]
        if until is not None and until not in names:
            raise ConfigError(f"the pipeline has no phase {until!r}", hint=suggest(until, names))
        for phase, module in self.steps(module):  # noqa: B007, B020
            if phase.name == until:
                break
        return module

    def code(self, module: Module) -> str:
        return self.backend.code(self.lower_for_backend(module))

    def load(self, module: Module, convention: Convention) -> Linker:
        with COMPILING:
            backend, may_cache = self.backend, self.settings.cache and self._is_registered(module)
            if may_cache and isinstance(backend, CachingBackend):
                return self._load_through_cache(backend, module, convention)
            return backend.load(self.lower_for_backend(module), convention)

    def _is_registered(self, module: Module) -> bool:
        """Whether every op, phase and hook is a plugin's. The key covers no other code."""
        known = self.registry
        return (
            all(known.axioms.get(axiom.name) is axiom for axiom in module.axioms)
            and all(known.phases.get(phase.name) is phase for phase in self.pipeline)
            and len(known.manager.list_name_plugin()) == len(known.plugins)
        )

    def _load_through_cache(
        self, backend: CachingBackend, module: Module, convention: Convention
    ) -> Linker:
        observers = self.registry.hook.stepwell_after_phase.get_hookimpls()
        is_watched = self.verifies or observers or debugging.current() != debugging.Debug()
        lowered, is_hit = self.lower_for_backend(module) if is_watched else None, True

        def build() -> bytes:
            nonlocal is_hit
            is_hit = False
            ready = lowered or self.lower_for_backend(module)
            return backend.build_for_link(ready, convention, cache)

        phases = repr([(phase.name, self._options(phase)) for phase in self.pipeline])
        parts = [self.settings.backend, phases, convention.outline.text, *module_parts(module)]
        cache = CodeCache(backend)
        linker = backend.link(cache(parts, build), convention, cache)
        self.cache_hits += is_hit
        return linker

    @collecting_rarely()
    def compile(self, module: Module) -> Entry:
        """The module's first function, as one that takes C-ordered arrays and NumPy scalars."""
        convention = Convention.plain(module.main)

        def misfit(*args: Any, **kwargs: Any) -> None:
            raise TypeError(f"@{module.main.name} takes {list(convention.params)}")

        return self.load(module, convention)(misfit)

    def lower_for_backend(self, module: Module) -> Module:
        """The module after the whole pipeline, which must leave only what the backend accepts."""
        lowered = module
        try:
            for _, after in self.steps(module):
                lowered = after
        except PluginError as fault:
            # A phase that changes types breaks the ops that one before it should have lowered.
            if isinstance(fault.__cause__, IllTypedError):
                self._require_accepted(lowered, {a for a in lowered.axioms if self._is_left(a)})
            raise
        self._require_accepted(lowered, lowered.axioms)
        return lowered

    def _is_left(self, axiom: Axiom) -> bool:
        """Whether no phase of the pipeline says that it may remove it."""
        return not any(
            matching([axiom], phase.removes) or axiom in rules_by_axiom(self._rules(phase))
            for phase in self.pipeline
        )

    def _require_accepted(self, module: Module, axioms: Collection[Axiom]) -> None:
        if refused := {axiom for axiom in axioms if not self.backend.accepts(axiom)}:
            op = next(op for op in module.walk() if op.axiom in refused)
            unloaded = ", ".join(sorted(self.unloaded))
            raise CompileError(
                f"no phase lowers {op.axiom.name}, and the {self.settings.backend} backend does "
                "not accept it",
                op.location,
                "add the phase that removes it to the pipeline"
                + (unloaded and f", or its plugin; these are not loaded: {unloaded}"),
            )


def _blamed(phase: Phase, error: Exception) -> StepwellError:
    """The error as a fault of the phase. One about the user's program is raised as it is."""
    if isinstance(error, IllTypedError):
        return PluginError(f"phase {phase.name} built an invalid op: {error.cause}", error.location)
    if isinstance(error, PluginError):
        error.cause = (
            error.cause if phase.name in error.cause else f"phase {phase.name}: {error.cause}"
        )
        return error
    if isinstance(error, StepwellError | MemoryError):
        raise error
    if isinstance(error, RecursionError):
        return CompileError(f"the function nests too deeply for phase {phase.name}")
    return PluginError(f"phase {phase.name} crashed: {type(error).__name__}: {error}")
