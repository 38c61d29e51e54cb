from stepwell import Axiom, Phase, Type, axioms_in, hookimpl
from stepwell_tensor import axioms
from stepwell_tensor.fuse import FUSE
from stepwell_tensor.lower_to_mem import LOWER_TO_MEM


@hookimpl
def stepwell_types() -> list[type[Type]]:
    return [axioms.TensorType]


@hookimpl
def stepwell_axioms() -> list[Axiom]:
    return axioms_in(axioms)


@hookimpl
def stepwell_phases() -> list[Phase]:
    return [FUSE, LOWER_TO_MEM]
