"""Where things run, what crosses, and that whatever stays on the host is right and is shown."""

from unittest import mock

import numpy as np
import pytest

import stepwell
from stepwell import axiom, testing
from stepwell_arith.types import F64
from stepwell_buffer import axioms as buffer
from stepwell_buffer.axioms import BufferType, for_each
from stepwell_gpu.sim.memory import KernelFault
from stepwell_gpu.testing import BACKEND, device, watching
from stepwell_numpy.testing import assert_matches


def grid():
    return np.arange(120.0).reshape(12, 10) % 7


def swapping(u, steps):
    old, new = u, u * 2
    for _ in range(steps):
        new[1:-1] = old[2:] - old[:-2]
        old, new = new, old
    return old


def with_corners(u, steps):
    for step in range(steps):
        u *= 0.5
        u[0, 0] = step
        for k in range(1, 9):
            u[k, k] += u[k - 1, k - 1]


def until_small(u, steps):
    while abs(u).max() > 1 / (1 + steps):
        u = u / 2 if u[0, 1] > 0.5 else u / 3
    return u


def sorting(u, steps):
    for _ in range(steps):
        u[:] = np.sort(-u * 2, axis=0)
    return u.sum(axis=1)


def serial_then_parallel(u, steps):
    v = u + 1
    for i in range(1, 99 * steps):
        v[i % 12, i % 10] += v[(i - 1) % 12, 0] * u[i % 12, 1] % 5
    return v * v


def independent_rows(u, steps):
    v = np.zeros((40, 40))
    for i in range(40):
        v[i] = (u[:, :, None] * np.arange(40.0 * steps, 40.0 * steps + 40)).sum(axis=(0, 1)) + i
        v[i, 1:] += v[i, :-1]
    return v


def fails_after_writing(u, steps):
    for step in range(steps):
        u += u.T[step * 4, 0]


def fails_in_the_middle_of_a_loop(u, steps):
    u *= 2
    for i in range(1, 9 * steps):
        u[i, 0] = u[i - 1, 0] + 1
    u -= 1


def fails_in_a_library(u, steps):
    u *= 0
    return np.linalg.inv(u[:10] + steps)


def pivoting(u, steps):
    for k in range(steps):
        before = u[k, k] * 2
        u[k + 1 :] -= u[k] + before
        corner = u[-1, -1]
        u[-1] = u[0] + 1
        u[1:] += u[0] + corner + before
    return u[:, 0] - u[0, 1]


def remembering(u, steps):
    old, new = u.sum(axis=0), u[0] * 3
    old[1:] += u[1, 1:]
    before = old[7]
    for _ in range(steps):
        new[1:] = old[:-1] + 1
        old, new = new, old
    return old * before, old


def centred(u, steps):
    return u - (u[0, 0] + u[-1, -1]) * steps


def test_an_element_that_only_kernels_need_is_not_fetched():
    with watching() as work:
        assert_matches(stepwell.jit(centred, backend=BACKEND), grid(), 3)
    assert work.downloads == [grid().nbytes]


PROGRAMS = [
    *[swapping, with_corners, until_small, sorting, serial_then_parallel, independent_rows],
    *[pivoting, remembering],
    *[fails_after_writing, fails_in_the_middle_of_a_loop, fails_in_a_library],
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_results_arguments_and_errors_are_numpys(function):
    compiled = stepwell.jit(function, backend=BACKEND)
    with watching():
        for steps in (0, 1, 4):
            assert_matches(compiled, grid(), steps)


@pytest.mark.parametrize("function", [swapping, with_corners, until_small, serial_then_parallel])
def test_offload_keeps_the_meaning(function):
    compiled = stepwell.jit(function, backend=BACKEND)
    module = compiled.compiler.lower(compiled.frontend.translate(grid(), 3), "tensor.lower_to_mem")
    offloaded = testing.assert_keeps_meaning(module, ["gpu.offload"], grid(), np.int64(3))
    assert testing.count(offloaded, "gpu.buf_mirror") == 1


@pytest.mark.parametrize(
    ("function", "arrays_back"), [(swapping, 2), (with_corners, 1), (until_small, 1)]
)
def test_arrays_stay_on_the_device_through_loops_and_branches(function, arrays_back):
    with watching() as work:
        stepwell.jit(function, backend=BACKEND)(grid(), 21)
    assert work.uploads == [grid().nbytes]
    assert [size for size in work.downloads if size > 8] == [grid().nbytes] * arrays_back


def test_explain_shows_the_kernels_and_what_stays_on_the_host():
    def line(function, offset):
        return f"{__file__}:{function.__code__.co_firstlineno + offset}: "

    said = repr(stepwell.jit(sorting, backend="cuda").explain(grid(), 2))
    assert line(sorting, 2) + "on the host: a call to numpy.sort" in said
    assert "by the gpu.map pattern" in said
    said = repr(stepwell.jit(serial_then_parallel, backend="cuda").explain(grid(), 2))
    assert line(serial_then_parallel, 2) + "on the host: a loop" in said


def test_a_kernel_with_decisions_for_the_cpu_runs_there_between_kernels_that_do_not():
    def main(x):
        for decisions in ({}, {"vector": 0, "lanes": 4}, {}):
            for_each([50], lambda i: buffer.write.emit(x, x[i] * 2.0 + 1.0, i), **decisions)

    x = np.arange(50.0)
    with watching() as work:
        testing.run(testing.module_of([BufferType(F64, (50,))], main), x, backend=BACKEND)
    assert list(x) == list(np.arange(50.0) * 8 + 7) and len(work.launches) == 2


@axiom("toy.twice", total=True, semantics=lambda x: 2 * x)
def twice(x):
    return x


def test_a_kernel_with_an_op_that_nothing_is_known_of_stays_on_the_host():
    def main(x):
        for_each([50], lambda i: buffer.write.emit(x, twice(x[i]), i))
        for_each([49], lambda i: buffer.write.emit(x, x[i] + 1.0, i))

    module, x = (
        testing.lower(testing.module_of([BufferType(F64, (50,))], main), "gpu.offload"),
        np.ones(50),
    )
    testing.run(module, x)
    assert list(x) == [3] * 49 + [2]
    assert [what for *_, what in module.main.attrs["on_host"]] == ["code with toy.twice"]


def test_a_kernel_with_more_inputs_than_a_launch_takes_stays_on_the_host():
    def polynomial(x, coefficients):
        total = x
        for coefficient in coefficients:
            total = total * 0.5 + coefficient
        return total

    args = grid(), [float(n) for n in range(600)]
    assert "too many inputs" in repr(
        assert_matches(polynomial, *args, backend=BACKEND).explain(*args)
    )


def test_a_read_only_argument_that_a_loop_carries_is_not_written_back(tmp_path):
    np.save(tmp_path / "u.npy", grid())
    mapped = np.load(tmp_path / "u.npy", mmap_mode="r")
    np.testing.assert_array_equal(
        stepwell.jit(until_small, backend=BACKEND)(mapped, 9), until_small(grid(), 9)
    )


def test_what_lies_between_the_elements_of_a_view_is_left_alone():
    """Its owner changes it here while the view is on the device."""
    base, launch = np.zeros((40, 40)), device().launch

    def fill(view):
        view += 1

    def meanwhile(*args):
        base[:, 20:] = 5
        launch(*args)

    with mock.patch.object(device(), "launch", meanwhile):
        stepwell.jit(fill, backend=BACKEND)(base[:, :20])
    assert (base[:, :20] == 1).all() and (base[:, 20:] == 5).all()


def test_np_empty_may_be_filled_in_parts():
    def in_parts(x):
        out = np.empty_like(x)
        out[x > 2] = 1
        copy = out.copy()
        copy[x <= 2] = -1
        return copy * x

    assert_matches(in_parts, grid(), backend=BACKEND)


def test_the_simulator_names_the_line_that_computes_with_np_empty():
    def careless(x):
        return x + np.empty_like(x)

    line = careless.__code__.co_firstlineno + 1
    with pytest.raises(KernelFault, match=rf"offload\.py:{line}.*uninitialized memory"):
        stepwell.jit(careless, backend="cuda-sim")(grid())


def test_any_function_name_makes_a_kernel_name():
    def größe(x):
        return x + 1

    assert ".entry kernel0_gr_f6_dfe(" in assert_matches(größe, grid(), backend=BACKEND).code(
        grid()
    )
