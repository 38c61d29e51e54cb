"""Arrays that are written out in the source."""

import numpy as np

from stepwell_numpy.testing import assert_matches


def test_constant_lists_are_literals():
    def f(n):
        a, b = np.array([[1, 2], [3, 4]]), np.array([[1, 2], [3, 4]])
        for i in range(n):
            c = np.array([0.5, np.nan], np.float32)
            c[0] += i
            a[0] += b[1] * int(c[0])
        signs = np.signbit(np.array([0.0, 1])), np.signbit(np.array([-0.0, 1]))
        return a, b, np.array([[1, 2], [3, 4]]), np.array([True, False]), np.array([7]), signs

    assert "tensor.literal" in assert_matches(f, 3).ir(3)
