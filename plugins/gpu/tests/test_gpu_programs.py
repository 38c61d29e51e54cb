"""The benchmark programs at the small size: their answers, where they run, and their PTX."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell_gpu.testing import BACKEND, assemble, watching
from stepwell_numpy.testing import assert_matches

PROGRAMS = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/programs/numpy_programs.py"))[
    "PROGRAMS"
]
WHOLLY_ON_THE_DEVICE = ("elementwise", "reduction", "stencil", "contraction")
WHOLLY_ON_THE_HOST = ("cholesky", "crc32")


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_answer_is_numpys(name):
    _, function, make_args = PROGRAMS[name]
    args = make_args("small")
    compiled = stepwell.jit(function, backend=BACKEND)
    compiled.compiler.verifies = True
    with watching() as work:
        assert_matches(compiled, *args, tolerance=2e-4 if args[0].dtype == np.float32 else 1e-9)
    assert bool(work.launches) == (name not in WHOLLY_ON_THE_HOST)


@pytest.mark.parametrize("name", [n for n in PROGRAMS if PROGRAMS[n][0] in WHOLLY_ON_THE_DEVICE])
def test_no_array_work_stays_on_the_host(name):
    _, function, make_args = PROGRAMS[name]
    compiled = stepwell.jit(function, backend="cuda")
    module = compiled.compiler.lower(
        compiled.frontend.translate(*make_args("small")), "gpu.offload"
    )
    kernels = [op for op in module.walk() if op.axiom.name == "buffer.map"]
    assert kernels and all(op.attrs["expansion"].startswith("gpu.") for op in kernels)
    assert module.main.attrs["on_host"] == ()


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in WHOLLY_ON_THE_HOST])
def test_ptxas_assembles_every_kernel_without_spills(name):
    _, function, make_args = PROGRAMS[name]
    code = stepwell.jit(function, backend="cuda").code(*make_args("small"))
    for architecture in ("sm_80", "sm_90"):
        spilled = assemble(code, architecture)
        assert len(spilled) >= code.count(".entry") > 0
        assert not any(spilled.values()), spilled
