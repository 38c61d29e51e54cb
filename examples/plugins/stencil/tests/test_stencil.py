import numpy as np
import pytest

import stepwell
from stepwell import IRError, Target, testing
from stepwell_numpy.testing import assert_matches

BY_HAND = """
swir 1
func @pairs(%u: buffer<f64, [4, 7, 5]>) {
  %planes = const [value=3] : index
  %rows = const [value=7] : index
  %columns = const [value=5] : index
  %one = const [value=1] : index
  %sums = buffer.alloc(%planes, %rows, %columns) : buffer<f64, [3, 7, 5]>
  buffer.map(%planes, %rows, %columns) [expansion="stencil", band=BAND] {
    |%i: index, %j: index, %k: index|
    %next = affine.add(%i, %one) : index
    %below = buffer.read(%u, %i, %j, %k) : f64
    %above = buffer.read(%u, %next, %j, %k) : f64
    %sum = arith.add(%below, %above) : f64
    buffer.write(%sums, %sum, %i, %j, %k)
  }
  return %sums
}
"""


def smooth(u):
    return u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, :-2] + u[1:-1, 2:, 2:]


@pytest.mark.parametrize(("rows", "is_chosen"), [(100, True), (6, False)])
def test_it_is_chosen_for_planes_that_overflow_the_cache(rows, is_chosen):
    u = np.random.default_rng(0).random((6, rows, 64))
    compiled = stepwell.jit(smooth)
    compiled.compiler.backend.target = Target(l2_cache=64 << 10)
    assert ('expansion="stencil"' in compiled.ir(u, after="schedule.decide")) == is_chosen
    assert_matches(compiled, u)


@pytest.mark.parametrize("band", ["1", "3", "9"])
def test_any_band_keeps_the_meaning(band):
    module, u = testing.parse(BY_HAND.replace("BAND", band)), np.arange(140.0).reshape(4, 7, 5)
    testing.assert_keeps_meaning(module, ["schedule.decide", "schedule.expand"], u)


def test_a_bad_band_is_refused():
    with pytest.raises(IRError, match="`band` must be a positive integer"):
        testing.lower(testing.parse(BY_HAND.replace("BAND", "0")), "schedule.verify")
