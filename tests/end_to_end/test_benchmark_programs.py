"""The benchmark programs give NumPy's answers, and every phase keeps what they mean.

The interpreter is slow, so it sees a corner of each input. With STEPWELL_TEST_SIZE=small it sees
all of the benchmark's small size.
"""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell.testing import assert_keeps_meaning
from stepwell_numpy.snippets import compiling, scheduled
from stepwell_numpy.testing import assert_matches

ROOT = Path(__file__).parents[2]
PROGRAMS = runpy.run_path(str(ROOT / "benchmarks/programs/numpy_programs.py"))["PROGRAMS"]
NAMES = [
    *["black_scholes", "gelu_tanh", "adam_step", "softmax", "layer_norm", "logsumexp"],
    *["standardise", "describe", "kmeans_assign", "heat_2d", "wave_3d", "pressure_poisson"],
    *["matmul", "mlp", "lu", "edit_distance"],
]
CORNER = {1: 19, 2: 5, 3: 4}
"""The extent of a corner, by the greatest rank among the inputs."""


def program(name):
    _, function, make_args = PROGRAMS[name]
    args = make_args("small")
    return function, args, 2e-4 if args[0].dtype == np.float32 else 1e-9


def corners(args):
    extent = CORNER[max(np.ndim(arg) for arg in args)]
    return [arg[(slice(extent),) * arg.ndim].copy() if np.ndim(arg) else arg for arg in args]


@pytest.mark.parametrize("name", NAMES)
def test_the_answer_is_numpys(name):
    function, args, tolerance = program(name)
    assert_matches(scheduled(function), *args, tolerance=tolerance)


@pytest.mark.parametrize("name", NAMES)
def test_the_answer_is_numpys_with_run_time_extents_on_threads(name):
    function, args, tolerance = program(name)
    with compiling("general"):
        compiled = assert_matches(scheduled(function, is_threaded=True), *args, tolerance=tolerance)
        assert_matches(compiled, *corners(args), tolerance=tolerance)


@pytest.mark.parametrize("name", NAMES)
def test_every_phase_keeps_the_meaning(name):
    function, args, tolerance = program(name)
    args = args if os.environ.get("STEPWELL_TEST_SIZE") == "small" else corners(args)
    compiled = stepwell.jit(function)
    module, phases = compiled.frontend.translate(*args), compiled.compiler.pipeline
    given = [arg if np.ndim(arg) else np.asarray(arg)[()] for arg in args]
    assert_keeps_meaning(module, [phase.name for phase in phases], *given, tolerance=tolerance)


def test_the_quickstart_runs():
    command = [sys.executable, str(ROOT / "examples/quickstart.py")]
    assert "the answers agree" in subprocess.check_output(command, text=True)
