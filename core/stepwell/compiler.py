"""A configured compiler: plugins, a backend, and the pipeline that leads down to it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stepwell import registry
from stepwell.backend import Backend, Entry, Linker
from stepwell.config import Settings
from stepwell.errors import CompileError, ConfigError, suggest
from stepwell.ir import Module
from stepwell.parser import parse_module
from stepwell.phase import Context, Phase, ordered, verify_after

if TYPE_CHECKING:
    from stepwell.convention import Convention


class Compiler:
    """With `verifies`, the IR is verified after each phase, and a fault is blamed on the phase."""

    def __init__(self, settings: Settings | None = None, verifies: bool = False) -> None:
        self.settings = settings = settings or Settings()
        self.verifies = verifies
        plugins = registry.installed(registry.PLUGINS)
        self.registry = registry.discover(frozenset(settings.disable).intersection(plugins))
        self.backend: Backend = registry.load(registry.BACKENDS, settings.backend)(self.registry)
        for name in settings.disable:
            if name.partition(".")[0] not in plugins.keys() & settings.disable:
                self._phase("disable", name, *plugins)
        for name in settings.phases:
            self._options(self._phase("phases", name))
        self.pipeline = [p for p in self._candidates() if p.name not in settings.disable]

    def _candidates(self) -> list[Phase]:
        if self.settings.pipeline is not None:
            return [self._phase("pipeline", name) for name in self.settings.pipeline]
        if all(map(self.backend.accepts, self.registry.axioms.values())):
            return []
        return ordered(self.registry.phases.values())

    def _phase(self, key: str, name: str, *also_valid: str) -> Phase:
        phases = self.registry.phases
        if name not in phases:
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
                raise self.settings.error(key, f"expected {wanted.__name__}, found {value!r}")
        return {**phase.options, **given}

    def parse(self, text: str, file: str = "<string>") -> Module:
        return parse_module(text, self.registry.axioms, self.registry.types, file)

    def steps(self, module: Module) -> Iterator[tuple[Phase, Module]]:
        """Run the pipeline, giving each phase with the module after it."""
        hook = self.registry.hook
        for phase in self.pipeline:
            rules = [rule for given in hook.stepwell_rules(phase=phase.name) for rule in given]
            options = self._options(phase)
            context = Context(self.registry, self.backend.target, options, [*rules, *phase.rules])
            before, module = module, phase.apply(module, context)
            if self.verifies and module is not before:
                verify_after(phase, module)
            hook.stepwell_after_phase(phase=phase, before=before, after=module)
            yield phase, module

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
        return self.backend.code(self._for_backend(module))

    def load(self, module: Module, convention: Convention) -> Linker:
        return self.backend.load(self._for_backend(module), convention)

    def compile(self, module: Module) -> Entry:
        """The module's first function, as one that takes C-ordered arrays and NumPy scalars."""
        from stepwell.convention import Convention  # here, as it imports NumPy

        convention = Convention.plain(module.main)

        def misfit(*args: Any, **kwargs: Any) -> None:
            raise TypeError(f"@{module.main.name} takes {list(convention.params)}")

        return self.load(module, convention)(misfit)

    def _for_backend(self, module: Module) -> Module:
        module = self.lower(module)
        if refused := {axiom for axiom in module.axioms if not self.backend.accepts(axiom)}:
            op = next(op for op in module.walk() if op.axiom in refused)
            raise CompileError(
                f"no phase lowers {op.axiom.name}, and the {self.settings.backend} backend does "
                "not accept it",
                op.location,
                "add the phase that removes it to the pipeline",
            )
        return module
