import pytest

import stepwell
from stepwell import testing
from stepwell_tracer.frontend import Tracer


def horner(x, start=1.0):
    for term in (2, 3, 4):
        start = start * x + term
    return start


@pytest.mark.parametrize("backend", ["interp", "llvm"])
def test_one_specialization_serves_every_call(backend):
    compiled = stepwell.jit(horner, backend=backend)
    assert isinstance(compiled.frontend, Tracer)
    testing.assert_same(horner(0.5), compiled(0.5))
    testing.assert_same(horner(0.5, 2.0), compiled(0.5, 2.0))
    testing.assert_same(horner(3.0, 2.0), compiled(start=2, x=3))
    assert compiled.compile_count == 1


def test_python_loops_unroll():
    assert testing.count(testing.parse(stepwell.jit(horner).ir(0.5)), "arith.mul") == 3


def test_a_branch_on_a_value_is_refused():
    with pytest.raises(TypeError, match="no truth value"):
        stepwell.jit(lambda x: x if x > 0 else -x)(1.0)
