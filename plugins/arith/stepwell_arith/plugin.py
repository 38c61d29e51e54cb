from stepwell import Axiom, Phase, Type, axioms_in, hookimpl
from stepwell_arith import axioms, complexes, vectors
from stepwell_arith.elementary import axioms as elementary
from stepwell_arith.elementary import routines  # noqa: F401  (they register on import)
from stepwell_arith.expand_math import EXPAND_MATH
from stepwell_arith.types import STORED, VectorType


@hookimpl
def stepwell_types() -> list[Type | type[Type]]:
    return [*STORED, VectorType]


@hookimpl
def stepwell_axioms() -> list[Axiom]:
    return axioms_in(axioms, complexes, vectors, elementary)


@hookimpl
def stepwell_phases() -> list[Phase]:
    return [EXPAND_MATH]
