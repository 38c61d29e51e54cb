"""The `cuda` backend without a GPU: its errors, its cache, and the driver layer on a stand-in."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell_gpu.device import DeviceError
from stepwell_gpu.testing import BACKEND, device, watching

HERE = Path(__file__).parent
has_bindings = pytest.mark.skipif(not importlib.util.find_spec("cuda"), reason="no cuda-bindings")
can_fake = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc") or BACKEND == "cuda",
    reason="the stand-in for the driver needs Linux and a C compiler, and is no use on hardware",
)
on_a_driver = pytest.mark.skipif(BACKEND != "cuda", reason="it needs a driver")

CALL = """
import numpy as np, stepwell
from stepwell_gpu.device import DeviceError
f = stepwell.jit(lambda x: x + 1, backend="cuda")
assert ".entry" in f.code(np.ones(99))
try:
    f(np.ones(99))
except DeviceError as error:
    print(error)
"""


def output_of(program, **environment):
    command, env = [sys.executable, "-c", program], os.environ | environment
    return subprocess.check_output(command, text=True, env=env, cwd=HERE)


def test_without_the_bindings_the_error_names_the_extra():
    assert "stepwell[cuda]" in output_of("import sys; sys.modules['cuda'] = None" + CALL)


@has_bindings
def test_without_a_gpu_the_error_says_what_still_works():
    said = output_of(CALL, CUDA_VISIBLE_DEVICES="")
    assert "no NVIDIA GPU" in said and "cuda-sim" in said


@has_bindings
@can_fake
def test_a_driver_that_finds_no_device_is_quoted():
    said = output_of("import fake_driver; fake_driver.install()" + CALL, CUDA_VISIBLE_DEVICES="")
    assert "no NVIDIA GPU" in said and "cuInit gave CUDA_ERROR_NO_DEVICE" in said


@has_bindings
@can_fake
def test_the_hardware_tests_pass_through_the_real_bindings():
    files = [HERE / f"test_gpu_{name}.py" for name in ("driver", "dlpack", "by_hand", "table")]
    chosen = ["-q", "-p", "no:cacheprovider", "-k", "not huge and not library and not without"]
    command = [sys.executable, HERE / "fake_driver.py", *files, *chosen]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_cpu_users_import_little_of_the_plugin():
    program = """
import sys, numpy as np, stepwell
f = stepwell.jit(lambda x: (x * x).sum(axis=0), backend="llvm")
f(np.ones((99, 99)))
assert not any(phase.name.startswith("gpu") for phase in f.compiler.pipeline)
print(*sorted(name.partition(".")[2] for name in sys.modules if name.startswith("stepwell_gpu.")))
"""
    assert output_of(program).split() == ["addresses", "axioms", "lower_ptr", "plugin", "threads"]


@on_a_driver
def test_a_failed_call_to_the_driver_is_named():
    with pytest.raises(DeviceError, match="cuDeviceGet gave CUDA_ERROR_INVALID_DEVICE"):
        device(4096)


@on_a_driver
def test_running_out_of_device_memory_is_a_memory_error_that_leaks_nothing():
    def hungry(x, n):
        y = np.cumsum(np.arange(n) * x[0])
        return y[-1] + x.sum()

    compiled = stepwell.jit(hungry, backend="cuda")
    with watching(), pytest.raises(MemoryError, match="device memory"):
        compiled(np.ones(99), 1 << 40)
    assert compiled(np.ones(99), 100) == hungry(np.ones(99), 100)


@on_a_driver
def test_a_call_leaves_the_threads_context_as_it_was():
    gpu = device()
    before = int(gpu.call("cuCtxGetCurrent"))
    stepwell.jit(lambda x: -x, backend="cuda")(np.ones(99))
    assert int(gpu.call("cuCtxGetCurrent")) == before


@on_a_driver
def test_a_second_function_comes_from_the_cache():
    def triple(x):
        return 3 * x

    first, second = (stepwell.jit(triple, backend="cuda", cache=True) for _ in range(2))
    assert list(first(np.arange(99))) == list(second(np.arange(99))) == list(range(0, 297, 3))
    assert second.cache_hits == 1


@on_a_driver
def test_a_forked_child_is_told_to_spawn():
    compiled = stepwell.jit(lambda x: -x, backend="cuda")
    compiled(np.ones(99))
    if (child := os.fork()) == 0:
        try:
            compiled(np.ones(99))
        except DeviceError as error:
            os._exit(7 * ("spawn" in error.hint))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
