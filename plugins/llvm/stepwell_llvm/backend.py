"""The `llvm` backend: native code for the processor at hand."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from stepwell import Axiom, Backend, Module, Target
from stepwell.backend import Linker
from stepwell.errors import DisabledPluginError
from stepwell_llvm.emitter import Emitter

if TYPE_CHECKING:
    from stepwell.convention import Convention
    from stepwell.registry import Registry


class LlvmBackend(Backend):
    def __init__(self, registry: Registry) -> None:
        super().__init__(registry)
        if not hasattr(registry.hook, "stepwell_llvm_emitters"):
            raise DisabledPluginError("the llvm backend needs the llvm plugin, which is disabled")
        self.rules = [rule for rules in registry.hook.stepwell_llvm_emitters() for rule in rules]
        self.axioms = {axiom for rule in self.rules for axiom in rule.axioms}

    @cached_property
    def _loader(self) -> Any:
        from stepwell_llvm import loader  # here, as a command may have no use for LLVM

        return loader

    @cached_property
    def target(self) -> Target:  # type: ignore[override]
        found: Target = self._loader.host().target
        return found

    def accepts(self, axiom: Axiom) -> bool:
        return axiom in self.axioms

    def code(self, module: Module) -> str:
        return Emitter(module, self.rules, self._loader.host().triple).text()

    def load(self, module: Module, convention: Convention) -> Linker:
        linker: Linker = self._loader.load(module, self.rules, convention)
        return linker
