from stepwell import Axiom, Phase, Type, axioms_in, hookimpl
from stepwell_buffer import axioms, callbacks
from stepwell_buffer.free import FREE
from stepwell_buffer.lower_ptr import LOWER_PTR

REQUIRES = ["affine", "mem"]


@hookimpl
def stepwell_types() -> list[type[Type]]:
    return [axioms.BufferType]


@hookimpl
def stepwell_axioms() -> list[Axiom]:
    return axioms_in(axioms, callbacks)


@hookimpl
def stepwell_phases() -> list[Phase]:
    return [FREE, LOWER_PTR]
