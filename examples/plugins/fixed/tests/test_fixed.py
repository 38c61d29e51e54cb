import numpy as np
import pytest

from stepwell import Compiler, IRError, testing

PROGRAM = """
swir 1
func @multiply_add(%x: f64, %y: f64) {
  %a = fixed.from_float(%x) [point=16] : fixed<16>
  %b = fixed.from_float(%y) [point=16] : fixed<16>
  %product = fixed.mul(%a, %b) [point=16] : fixed<16>
  %sum = fixed.add(%product, %a) : fixed<16>
  %result = fixed.to_float(%sum) [point=16] : f64
  return %result
}
"""
UNIT = 2.0**-16


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (1.5, 2.25, 4.875),
        (-UNIT, 0.5, -2 * UNIT),
        (300.0, 300.0, 32768 - UNIT),
        (-np.inf, 1.0, -32768.0),
        (np.nan, 1.0, 0.0),
    ],
)
def test_every_level_gives_the_answer(x, y, expected):
    module, args = testing.parse(PROGRAM), np.array([x, y])
    testing.assert_keeps_meaning(module, ["fixed.lower"], *args)
    assert testing.run(module, *args) == testing.run(module, *args, backend="llvm") == expected


def test_the_emitters_are_used():
    code = Compiler().code(testing.parse(PROGRAM))
    assert "llvm.sadd.sat.i32" in code and "llvm.smul.fix.sat.i32" in code


def test_the_phase_takes_its_place():
    names = [phase.name for phase in Compiler().pipeline]
    places = [names.index(n) for n in ("tensor.lower_to_mem", "fixed.lower", "schedule.verify")]
    assert places == sorted(places)


def test_a_point_outside_the_bits_is_refused():
    with pytest.raises(IRError, match="the point must be 0 to 31"):
        testing.parse(PROGRAM.replace("16", "40"))
