from stepwell import Axiom, Type, axioms_in, hookimpl
from stepwell_mem import axioms


@hookimpl
def stepwell_types() -> list[type[Type]]:
    return [axioms.PointerType]


@hookimpl
def stepwell_axioms() -> list[Axiom]:
    return axioms_in(axioms)
