import numpy as np
import pytest

from stepwell import testing
from stepwell_arith.axioms import constant
from stepwell_arith.elementary.axioms import power
from stepwell_arith.types import F64
from stepwell_numpy.testing import assert_matches


@pytest.mark.parametrize(("base", "takes_the_general_routine"), [(2, False), (3, True)])
def test_only_the_base_two_is_rewritten(base, takes_the_general_routine):
    module = testing.module_of([F64], lambda y: power(constant(base, F64), y))
    phases = ["arith.expand_math"]
    lowered = testing.assert_keeps_meaning(module, phases, np.float64(1.7), tolerance=1e-15)
    assert (testing.count(lowered, "call") > 0) == takes_the_general_routine


def test_under_jit():
    def gain(octaves):
        return 2.0**octaves

    x = np.array([*np.linspace(-3, 3, 40), np.nan, np.inf, -np.inf, 2000, -2000])
    assert "arith.pow" not in assert_matches(gain, x, tolerance=1e-15).code(x)
