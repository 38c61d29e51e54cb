from stepwell import Axiom, Phase, Rule, Type, axioms_in, hookimpl
from stepwell_fixed import axioms
from stepwell_fixed.lower import LOWER

STEPWELL_API = 1
REQUIRES = ["arith"]


@hookimpl
def stepwell_types() -> list[type[Type]]:
    return [axioms.FixedType]


@hookimpl
def stepwell_axioms() -> list[Axiom]:
    return axioms_in(axioms)


@hookimpl
def stepwell_phases() -> list[Phase]:
    return [LOWER]


@hookimpl(optionalhook=True)
def stepwell_llvm_emitters() -> list[Rule]:
    from stepwell_fixed import emit  # here, as the llvm plugin may be disabled

    return [emit.emit_sum, emit.emit_product]
