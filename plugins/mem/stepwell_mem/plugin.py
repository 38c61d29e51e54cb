from stepwell import Axiom, Phase, Type, axioms_in, hookimpl
from stepwell_mem import axioms, callbacks, lanes
from stepwell_mem.add_mem import ADD_MEM
from stepwell_mem.mem2reg import MEM2REG
from stepwell_mem.sroa import SROA
from stepwell_mem.tokens import TokenType

REQUIRES = ["arith"]


@hookimpl
def stepwell_types() -> list[type[Type]]:
    return [axioms.PointerType, TokenType]


@hookimpl
def stepwell_axioms() -> list[Axiom]:
    return axioms_in(axioms, lanes, callbacks)


@hookimpl
def stepwell_phases() -> list[Phase]:
    return [lanes.LOWER_LANES, SROA, MEM2REG, ADD_MEM]
