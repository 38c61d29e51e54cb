"""The exact remainder of floats."""

from stepwell import Value
from stepwell_arith import axioms as arith
from stepwell_arith.elementary import axioms
from stepwell_arith.elementary.floats import format_of, unless_rare
from stepwell_arith.expand_math import ROUTINES, subroutine
from stepwell_arith.operators import where

_any_remainder = subroutine("arith.any_rem")(arith.fmod)


@ROUTINES.implement(axioms.truncated_remainder)
def truncated_remainder(x: Value, y: Value) -> Value:
    """The rounded quotient is at most one too large, and what it leaves is a float."""
    a, b = abs(x), abs(y)
    quotient = arith.trunc(a / b)
    rest = arith.fma(-quotient, b, a)
    is_exact = (quotient < 2.0 ** format_of(x).fraction_bits) & (rest < b)
    usual = arith.copysign(where(rest < 0.0, rest + b, rest), x)
    return unless_rare(~is_exact, lambda: usual, lambda: _any_remainder(x, y))[0]
