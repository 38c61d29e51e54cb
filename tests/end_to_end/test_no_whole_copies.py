"""Programs that update an array step by step never copy all of it in a step."""

import copy
import math
import runpy
from pathlib import Path

import pytest

import stepwell
from stepwell import testing

PROGRAMS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/programs/numpy_programs.py"))


def allocations_in_loops(module):
    loops = [op for op in module.walk() if op.axiom.name in ("affine.for", "loop")]
    inside = [op for loop in loops for op in loop.walk()]
    assert inside
    assert not any(op.axiom.name == "buffer.copy" for op in inside)
    return [op.result.type.shape for op in inside if op.axiom.name == "buffer.alloc"]


@pytest.mark.parametrize("name", ["heat_2d", "lu", "thomas"])
def test_no_step_copies_the_whole_array(name):
    plain, args = PROGRAMS[name], PROGRAMS[f"{name}_args"]("small")
    compiled = stepwell.jit(plain)
    large = PROGRAMS[f"{name}_args"]("large")
    # A stencil's window is staged, which sharing loops then shrinks to a few rows.
    for phase, share in (("tensor.lower_to_mem", 1), ("schedule.share", 0.1)):
        for shape in allocations_in_loops(testing.parse(compiled.ir(*large, after=phase))):
            assert len(shape) < 2 or math.prod(shape) < share * large[0].size

    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    testing.assert_same((plain(*theirs), theirs), (compiled(*ours), ours), 1e-12)
