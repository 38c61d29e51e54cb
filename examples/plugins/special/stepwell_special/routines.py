"""What `arith.expand_math` builds for each op. One routine serves every width and lane count."""

from stepwell import Value
from stepwell_arith.axioms import copysign
from stepwell_arith.elementary.axioms import exp
from stepwell_arith.elementary.floats import at_most, fma, format_of, polynomial
from stepwell_arith.expand_math import ROUTINES
from stepwell_arith.operators import where
from stepwell_special import axioms
from stepwell_special.coefficients import FAR, NEAR, SATURATED


@ROUTINES.implement(axioms.erf)
def erf(x: Value) -> Value:
    size = at_most(abs(x), SATURATED[format_of(x).width])
    near = fma(size, polynomial(size * size, NEAR), size)
    far = 1 - exp(polynomial(size - 1, FAR))
    return copysign(where(size < 1, near, far), x)


@ROUTINES.implement(axioms.expit)
def expit(x: Value) -> Value:
    return 1 / (1 + exp(-x))
