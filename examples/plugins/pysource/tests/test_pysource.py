import math
import random

import numpy as np
import pytest

import stepwell
from stepwell import testing
from stepwell_arith import axioms as arith
from stepwell_arith.types import F64, I32
from stepwell_numpy.testing import assert_matches


@pytest.mark.parametrize("seed", range(20))
def test_random_programs_do_what_they_do_on_interp(seed):
    rng = random.Random(seed)
    axioms = [arith.add, arith.sub, arith.mul, arith.div, arith.mod, arith.maximum]
    module = testing.random_module(rng, axioms, [F64, F64, I32, I32])
    args = testing.random_arguments(rng, module)
    testing.assert_same(testing.run(module, *args), testing.run(module, *args, backend="pysource"))


def series(n, x):
    total = 0.0
    for k in range(n):
        if k % 2:
            total += math.sqrt(k) / x
    return total


@pytest.mark.parametrize("args", [(9, 2.0), (0, 2.0), (3, 0.0)])
def test_loops_branches_and_checks(args):
    assert "while True:" in assert_matches(series, *args, backend="pysource").code(*args)


def test_a_message_stays_text():
    def refuse(x):
        if x < 0:
            raise ValueError('it\'s "negative"\n')
        return x

    with pytest.raises(ValueError, match='it\'s "negative"\n'):
        stepwell.jit(refuse, backend="pysource")(-1.0)


def test_arrays_are_refused():
    def double(x):
        return x * 2

    with pytest.raises(stepwell.CompileError, match="the pysource backend does not accept"):
        stepwell.jit(double, backend="pysource")(np.ones(100))
