"""Programs in which a rewrite of loops or kernels would be tempting, and wrong."""

import sys

import numpy as np
import pytest

import stepwell
from stepwell import testing
from stepwell_numpy.snippets import compiling, function_from, scheduled
from stepwell_numpy.testing import assert_matches

SQUARE = np.random.default_rng(0).integers(0, 99, (100, 100))
BESIDE_ANOTHER_LOOP = """\
for i in range(len(A)):
    {}
for i in range(len(A)):
    c[i] = i"""


@pytest.mark.parametrize(
    "trip",
    [
        "A[i, 0] = -1; b[i] = A[i, :12].sum()",
        "A[i, 0] = -1; b[i] = A[i, i % 3]",
        "A[i, 0] = 1; A[i, i % 3] = 2; A[i, 0] = 3",
    ],
)
def test_a_merged_kernel_sees_its_own_writes(trip):
    function = function_from("Abc", BESIDE_ANOTHER_LOOP.format(trip))
    assert_matches(scheduled(function), SQUARE, SQUARE[0].copy(), SQUARE[1].copy())


@pytest.mark.parametrize("columns", [100, 200])
def test_a_narrow_kernel_reads_rows_before_a_wide_one_replaces_them(columns):
    function = function_from("ABC", "B[1:, :3] = A[:-1, 5:6]\nA[1:] = C[1:] * 2")
    wide = np.resize(SQUARE, (100, columns))
    assert_matches(scheduled(function), wide, wide + 1, wide + 2)


def histograms(image):
    counts = np.zeros((len(image), 256), np.int64)
    for channel in range(len(image)):
        for at in range(image.shape[1]):
            counts[channel, image[channel, at]] += 1
    return counts


@pytest.mark.parametrize("backend", ["llvm", "cuda-sim"])
def test_the_points_of_a_kernel_do_not_each_add_up_a_whole_table(backend):
    image = np.random.default_rng(0).integers(0, 256, (40, 160_000), np.uint8)
    compiled = stepwell.jit(histograms, backend=backend)
    compiled.compiler.backend.target = stepwell.Target(threads=4)
    module = compiled.compiler.lower(compiled.frontend.translate(image), "schedule.share")
    kernels = [op for op in module.walk() if op.axiom.name == "buffer.map"]
    assert kernels and not testing.count(module, "affine.parallel")


def test_an_array_on_the_device_is_not_transposed_by_the_host():
    function = function_from("P", "return (P[:, None, 0] * P[None, :, 1]).max()")
    assert_matches(function, SQUARE[:, :3].copy(), backend="cuda-sim")


@pytest.mark.parametrize("test", ["i > k", "i <= k", "i - 5 >= k", "i + 5 < k", "2 * i > k"])
def test_a_border_may_lie_at_the_end_of_the_integers(test):
    function = function_from("ak", f"for i in range(len(a)):\n    if {test}:\n        a[i] = -1")
    compiled = scheduled(function)
    with compiling("constant"):
        for k in (3, 700, sys.maxsize, -sys.maxsize - 1):
            assert_matches(compiled, np.arange(2000), k)


def test_an_error_tells_of_the_first_trip_that_raises_it():
    @stepwell.jit
    def copy_small(a):
        out = np.zeros(len(a))
        for i in range(len(a)):
            if a[i] > 2:
                raise ValueError(f"{-a[i]} at {i}")
            out[i] = a[i]
        return out

    with pytest.raises(ValueError, match=r"^-3 at 3$"):
        copy_small(np.arange(100))


@pytest.mark.parametrize("bounds", ["-2**62, 2**62", "-k, k", "0, k, 3", "k, -k"])
def test_a_range_may_be_longer_than_an_index_can_count(bounds):
    body = f"out = np.zeros(len(a))\nfor i in range({bounds}):\n    out[i] = a[i]\nreturn out"
    assert_matches(scheduled(function_from("ak", body)), np.arange(2000), sys.maxsize)


def test_an_element_is_not_held_while_trips_swap_its_buffer():
    def swapping(a, b, n):
        u, v = a + 1, b * 2
        for j in range(n % 5, 0, -2):
            if v[n % 3] > 1:
                v[min(1, j)], b[1] = u[abs(n)], v[n % 3]
            a, b, u = b, u, a
        return u + 0, b + 0, a

    assert_matches(swapping, np.arange(4.0), np.ones(4), 3)
