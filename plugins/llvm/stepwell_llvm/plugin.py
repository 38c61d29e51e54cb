from types import ModuleType

from stepwell import Axiom, Rule, axioms_in, hookimpl
from stepwell_llvm import (
    axioms,
    callbacks,
    emit_arith,
    emit_machine,
    emit_memory,
    emit_structure,
    hooks,
)

REQUIRES = ["affine", "mem"]


@hookimpl
def stepwell_hookspecs() -> ModuleType:
    return hooks


@hookimpl
def stepwell_axioms() -> list[Axiom]:
    return axioms_in(axioms)


@hookimpl
def stepwell_llvm_emitters() -> list[Rule]:
    modules = (emit_structure, emit_arith, emit_memory, emit_machine, callbacks)
    return [item for module in modules for item in vars(module).values() if isinstance(item, Rule)]
