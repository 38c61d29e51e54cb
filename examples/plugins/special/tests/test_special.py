import re
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from scipy import special

import stepwell
from stepwell import testing
from stepwell_arith.types import F64
from stepwell_numpy.testing import assert_matches
from stepwell_special import axioms

EXACT = {"erf": mpmath.erf, "expit": lambda x: 1 / (1 + mpmath.exp(-x))}
each_function = pytest.mark.parametrize("ufunc", [special.erf, special.expit], ids=list(EXACT))
each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def calling(ufunc):
    def apply(x):
        return ufunc(x)

    return apply


@each_function
@each_float
def test_accuracy(ufunc, dtype):
    rng = np.random.default_rng(0)
    sizes = [rng.uniform(0, 7, 1500), rng.uniform(0.8, 1.2, 500), np.geomspace(1e-37, 80, 300)]
    x = (np.concatenate(sizes) * rng.choice([-1, 1], 2300)).astype(dtype)
    found = stepwell.jit(calling(ufunc))(x)
    with mpmath.workdps(30):
        exact = [EXACT[ufunc.__name__](mpmath.mpf(value)) for value in x.tolist()]
        errors = [float(abs(a - b)) for a, b in zip(exact, found.tolist(), strict=True)]
    assert max(errors / np.spacing(abs(found))) <= (2 if ufunc is special.erf else 3)


@each_function
@each_float
def test_special_values(ufunc, dtype):
    x = np.array([0.0, -0.0, np.inf, -np.inf, 1e30, -1e30, 800, -720, np.nan], dtype)
    found = assert_matches(calling(ufunc), x)(x)
    testing.assert_same(np.signbit(ufunc(x[:-1])), np.signbit(found[:-1]))


@each_function
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32, np.int64])
def test_dtypes_are_scipys(ufunc, dtype):
    assert_matches(calling(ufunc), np.arange(5).astype(dtype), tolerance=1e-6)


@pytest.mark.parametrize("x", [0.5, 2, np.float32(0.5)])
def test_scalars(x):
    assert_matches(calling(special.erf), x, tolerance=1e-6)


@pytest.mark.parametrize("backend", ["interp", "llvm"])
def test_out_and_where(backend):
    def update(x, y):
        special.expit(x, out=y, where=x > 0)
        return special.erf(x, x)

    assert_matches(update, np.linspace(-3, 3, 37), np.ones(37), tolerance=1e-15, backend=backend)


def test_gelu_is_one_kernel_of_vectors():
    def gelu(x):
        return 0.5 * x * (1 + special.erf(x * 0.5**0.5))

    x = np.linspace(-4, 4, 1000, dtype=np.float32)
    compiled = assert_matches(gelu, x, tolerance=1e-6)
    assert compiled.ir(x, after="schedule.decide").count("buffer.map") == 1
    assert re.search(r"special\.erf\.f32x\d+", compiled.code(x))


def test_the_routines_keep_the_meaning():
    module = testing.module_of([F64], lambda x: axioms.erf(x) + axioms.expit(x))
    testing.assert_keeps_meaning(module, ["arith.expand_math"], np.float64(1.5), tolerance=1e-15)


def test_loading_the_plugin_does_not_import_scipy():
    script = "import sys, stepwell; stepwell.jit(lambda x: x + 1)(1); print('scipy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
