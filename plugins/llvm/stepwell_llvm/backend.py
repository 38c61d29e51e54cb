"""The `llvm` backend: native code for the processor at hand."""

from __future__ import annotations

# A command or a cached function needs few of these.
__lazy_modules__ = [
    "stepwell_llvm.assembler",
    "stepwell_llvm.export.assembler",
    "stepwell_llvm.export.processors",
    "stepwell_llvm.loader",
    "stepwell_llvm.machine",
    "stepwell_llvm.polling",
]

from functools import cached_property
from typing import TYPE_CHECKING

from stepwell import Axiom, CachingBackend, Module, Target
from stepwell.backend import Linker, Processor, Remember
from stepwell.errors import DisabledPluginError
from stepwell_llvm.assembler import build
from stepwell_llvm.emitter import Emitter
from stepwell_llvm.export.assembler import export
from stepwell_llvm.export.processors import machine_for
from stepwell_llvm.image import Image
from stepwell_llvm.loader import load
from stepwell_llvm.machine import Machine, host
from stepwell_llvm.polling import Polls

if TYPE_CHECKING:
    from stepwell.convention import Convention
    from stepwell.exporting import Exportable
    from stepwell.registry import Registry


class LlvmBackend(CachingBackend):
    composes_results = True

    def __init__(self, registry: Registry) -> None:
        super().__init__(registry)
        if "llvm" not in registry.plugins:
            raise DisabledPluginError("the llvm backend needs the llvm plugin, which is disabled")
        self.rules = [rule for rules in registry.hook.stepwell_llvm_emitters() for rule in rules]
        self.axioms = {axiom for rule in self.rules for axiom in rule.axioms}

    @cached_property
    def machine(self) -> Machine:
        return host()

    @cached_property
    def target(self) -> Target:  # type: ignore[override]
        return self.machine.target

    @property
    def identity(self) -> str:
        return self.machine.identity

    def accepts(self, axiom: Axiom) -> bool:
        return axiom in self.axioms

    def code(self, module: Module) -> str:
        return Emitter(module, self.rules, self.machine.triple, Polls(module)).text()

    def build(self, module: Module, convention: Convention) -> bytes:
        return build(module, self.rules, convention, None).to_bytes()

    def build_for_link(self, module: Module, convention: Convention, remember: Remember) -> bytes:
        return build(module, self.rules, convention, remember).to_bytes()

    def link(self, image: bytes, convention: Convention, remember: Remember) -> Linker:
        return load(Image.from_bytes(image), convention, remember)

    def aimed_at(self, processor: Processor) -> LlvmBackend:
        aimed = type(self)(self.registry)
        aimed.machine = machine_for(processor)
        return aimed

    def export(self, program: Exportable, name: str | None) -> tuple[bytes, str]:
        return export(program, name, self.rules, self.machine)
