"""Functions that are written for any dtype, on the two that are not plain numbers in the IR."""

import numpy as np
import pytest

from stepwell_numpy.snippets import assert_cases_match

CASES = """
    np.concatenate([x, y]), np.stack([x, y], 1), np.hstack([x, n]), np.vstack([m, x])
    np.dstack([x, y]), np.column_stack([x, y]), np.split(x + 1, 2)[1], np.array_split(x + 1, 3)[0]
    np.atleast_2d(x + 1), np.roll(m, 1, 1), np.tile(x, 2), np.repeat(x, 2), np.pad(x, 1)
    np.pad(x, 2, 'wrap'), np.rot90(+m), np.pad(x, 1, constant_values=2), np.diag(x)
    np.diagonal(+m), np.trace(m), np.kron(x, y), np.diff(m), np.cumsum(x), m.cumprod(1)
    np.einsum('ij,j', m, x), np.cross(x[:3], y[1:]), np.meshgrid(x, y)[0], np.convolve(x, y[:3])
    np.correlate(x, y[:3]), np.vecdot(m, x), np.gradient(x), np.fliplr(+m), x[n], m[n, n]
    np.take(x, n), np.take_along_axis(x, n, 0), x[n > 0], np.select([n > 1], [x], y)
    np.nonzero(x)[0], np.flatnonzero(x), np.argwhere(m), np.sort(x), np.fft.fft(x)
    np.fft.fftshift(x), np.linalg.norm(x, np.inf), np.linalg.norm(m), np.tensordot(m, m, 1)
    np.inner(x, y), np.tri(2, dtype=x.dtype)
    x[n] = y; x
    x[n > 1] = 2; x
    x[n > 1] *= y[n > 1]; x
    np.add.at(x, n, y); x
    np.copyto(x, y); x
    np.fill_diagonal(m, x); m
    np.put_along_axis(x, n, y, 0); x
    np.matmul(m, m.T, out=m); m
"""


@pytest.mark.parametrize("dtype", ["f2", "c8"])
def test_library(dtype):
    numbers = np.arange(24) % 5 + 0.5
    numbers = (numbers + 1j * np.roll(numbers, 2) if dtype == "c8" else numbers).astype(dtype)
    given = {"x": numbers[:4], "y": numbers[4:8], "m": numbers[8:].reshape(4, 4)}
    given = {name: array.copy() for name, array in given.items()}
    assert_cases_match(CASES, given | {"n": np.array([2, 0, 1, 2])}, ulps=4)
