from stepwell import Axiom, axioms_in, hookimpl
from stepwell_special import axioms, routines  # noqa: F401  (the routines register on import)

STEPWELL_API = 1
REQUIRES = ["arith"]


@hookimpl
def stepwell_axioms() -> list[Axiom]:
    return axioms_in(axioms)


@hookimpl(optionalhook=True)
def stepwell_numpy_functions() -> dict[str, Axiom]:
    return {"scipy.special.erf": axioms.erf, "scipy.special.expit": axioms.expit}
