from stepwell import Op, Replacement, Rewriter, Rule, hookimpl, rule
from stepwell_arith.elementary.axioms import power
from stepwell_arith.elementary.exponential import exp2

STEPWELL_API = 1
REQUIRES = ["arith"]


@rule(power)
def power_of_two_as_exp2(new: Rewriter, op: Op) -> Replacement:
    base, exponent = new.all(op.operands)
    # The routine, not the axiom: a phase does not visit what its rules build.
    return exp2(exponent) if base.constant == 2 else None


@hookimpl
def stepwell_rules() -> dict[str, list[Rule]]:
    return {"arith.expand_math": [power_of_two_as_exp2]}
