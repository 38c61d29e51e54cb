from stepwell import Axiom, Phase, Type, axioms_in, hookimpl
from stepwell_affine import axioms, loops, shorthands
from stepwell_affine.lower_for import LOWER_FOR
from stepwell_affine.lower_index import LOWER_INDEX
from stepwell_affine.outline_parallel import OUTLINE_PARALLEL

REQUIRES = ["arith"]


@hookimpl
def stepwell_types() -> list[Type]:
    return [axioms.INDEX]


@hookimpl
def stepwell_axioms() -> list[Axiom]:
    return axioms_in(axioms, loops, shorthands)


@hookimpl
def stepwell_phases() -> list[Phase]:
    return [LOWER_INDEX, OUTLINE_PARALLEL, LOWER_FOR]
