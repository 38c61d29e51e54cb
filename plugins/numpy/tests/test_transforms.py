"""The short way to NumPy's Fourier kernels gives just what its public functions do."""

import itertools

import numpy as np
import pytest

from stepwell_numpy.transforms import QUICKER


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_results_have_numpys_bits_dtype_and_strides(name):
    public, random = getattr(np.fft, name), np.random.default_rng(0)
    shapes = [(2,), (7,), (64,), (3, 10), (0, 4), (2, 3, 49)]
    for shape, dtype in itertools.product(shapes, "fdi" + "FD" * (name != "rfft")):
        real, imag = random.normal(0, 9, (2, *shape))
        a = (real + 1j * imag if dtype in "FD" else real).astype(dtype)
        for given in (a, np.asfortranarray(a), a[..., ::-1]):
            found, expected = QUICKER[public](given), public(given)
            np.testing.assert_array_equal(found, expected, strict=True)
            assert found.strides == expected.strides
