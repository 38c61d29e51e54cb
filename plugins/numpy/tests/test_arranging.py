"""Repeats, diagonals, grids, differences and convolutions."""

import numpy as np
import pytest

import stepwell
from stepwell_numpy.snippets import assert_cases_match, function_from, modes, scheduled
from stepwell_numpy.testing import assert_matches

GIVEN = {
    "v": np.arange(11.0) ** 2,
    "m": np.arange(12, dtype=np.float32).reshape(3, 4) ** 2,
    "f": np.asfortranarray(np.arange(15, dtype=np.int8).reshape(5, 3) * 9),
    "t": np.arange(27, dtype=np.uint8).reshape(3, 3, 3).transpose(1, 2, 0),
    "b": np.arange(5) % 2 == 0,
    "c": np.array([2, 0, 3]),
    "e": np.zeros((0, 3)),
    "k": 2,
}


@pytest.mark.parametrize("mode", modes("constant"))
def test_repeats_and_grids(mode):
    cases = """
    np.tile(v, k), np.tile(f, (2, 1, k)), np.tile(f, 1), np.tile(k, ()), np.tile(e, (-1, 2))
    np.repeat(f, k), f.repeat(2, 0), np.repeat(k, 3), np.repeat(m, c, 0), np.repeat(b, [2])
    np.kron(m, f), np.kron(c, f), np.kron(f, f), np.kron(k, f), np.kron(f, k), np.kron(k, k)
    np.meshgrid(v, c, b), np.meshgrid(f, k, indexing='ij'), np.meshgrid(v, c, sparse=True)
    np.mgrid[:k, 1:8:3], np.mgrid[0:1:5j, -1:1:0.3], np.ogrid[:k, 3:0:-1], np.mgrid[1:k:4j]
    np.mgrid[:k], np.ogrid[0:1:1j, k:0], np.mgrid[0.5:k,]
    np.tile(v, -1), np.repeat(v, -k), np.repeat(v, c), np.repeat(c, -c), np.mgrid[k:0, :2]
    np.meshgrid(v, indexing='yx')
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("mode", modes("constant"))
def test_diagonals_windows_and_turns(mode):
    cases = """
    np.diag(b), np.diag(c, k), np.diag(c, -1), np.diag(f, -k), np.diag(e[:, 0], 1), m.diagonal(9)
    np.diagonal(t, 1, -1, 0), np.trace(f), t.trace(k - 1, dtype='f4'), np.tri(3, 4, k - 3, bool)
    np.lib.stride_tricks.sliding_window_view(f, (k, 2)), np.tri(-1), np.fliplr(t), np.flipud(v)
    np.lib.stride_tricks.sliding_window_view(v, (k, 3), (0, 0))
    np.rot90(m), np.rot90(f, k), np.rot90(t, -1, (2, 0)), np.rot90(m, 4)
    np.diag(t), np.diagonal(m, 0, 1, 1), np.fliplr(v), np.rot90(v), np.fill_diagonal(v, 0)
    np.lib.stride_tricks.sliding_window_view(v, 12), np.fill_diagonal(f, 300)
    np.diag(m)[0] = 1; m
    np.fill_diagonal(m, v); np.fill_diagonal(f, [1, k]); np.fill_diagonal(t, 1.5); None
    np.fill_diagonal(m, e); None
    np.copyto(m, v[:4]); np.copyto(f, k, where=f > 30); np.copyto(v, v[::-1]); None
    np.copyto(f, 2.5, 'unsafe'); np.copyto(c, m[None, :, 0], 'unsafe'); None
    np.copyto(f, 2.5), np.copyto(f, 300), np.copyto(v, m), np.copyto(f, 150 * k, 'unsafe')
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("mode", modes("constant"))
def test_differences_and_products(mode):
    cases = """
    np.diff(v), np.diff(f, 2, 0), np.diff(b), np.diff(v, 0), np.diff(c, 5), np.diff(f, prepend=k)
    np.diff(m, axis=0, append=m), np.gradient(v), np.gradient(f, 0.3, k), np.gradient(m, 0.3)
    np.gradient(m, np.float64(0.7), axis=-1, edge_order=2), np.gradient(v, 0.1, edge_order=2)
    np.cross(f, c), np.cross(m, m[::-1], axis=0), np.cross(t, f[:3], 0, 1, 1), np.cross(c, -c)
    np.convolve(b, b), np.convolve(f[0], f[1], 'same'), np.convolve(k, v), np.correlate(v, c)
    np.convolve(v[:4], v, 'same'), np.correlate(v[:4], v, 'same'), np.correlate(v, v[:4], 'full')
    np.convolve(v + 1, [np.inf, 1, 2]), np.correlate(c, v)
    np.diff(k), np.gradient(v[:1]), np.gradient(m, 1, 2, 3), np.cross(v, v), np.convolve(m, v)
    """
    assert_cases_match(cases, GIVEN, mode)


def test_convolutions_of_any_two_lengths():
    def convolutions(x, lengths):
        a, v = x[: lengths[0]], x[::-1][: lengths[1]]
        return np.convolve(a, v), np.correlate(a, v), np.correlate(a, v, "same")

    compiled = scheduled(convolutions)
    for lengths in np.ndindex(6, 6):
        assert_matches(compiled, GIVEN["v"], np.array(lengths))


@pytest.mark.parametrize(
    "case",
    [
        *["np.meshgrid(x, copy=False)"],
        *["np.fill_diagonal(x, 0, True)", "np.mgrid[1]"],
    ],
)
def test_rare_forms_are_refused(case):
    with pytest.raises(stepwell.CompileError):
        stepwell.jit(function_from("x", f"return {case}"))(np.eye(2))


def test_other_forms_are_left_to_numpy():
    assert_cases_match(
        ["np.gradient(x, x[0], x[1])", "np.cross(x, x)", "np.repeat(x, 1.5)"],
        {"x": np.array([[1.0, 2.0], [4.0, 3.0]])},
    )
