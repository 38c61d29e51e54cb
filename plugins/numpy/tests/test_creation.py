"""Functions that make arrays."""

import numpy as np
import pytest

from stepwell_numpy.snippets import assert_cases_match, modes

GIVEN = {
    "x": np.arange(24.0).reshape(4, 6),
    "f": np.asfortranarray(np.arange(24, dtype="f4").reshape(4, 6)),
    "t": np.arange(24).reshape(2, 3, 4).transpose(1, 2, 0),
    "u": np.arange(6, dtype="u1"),
    "z": np.array(2.0),
    "n": 3,
    "h": 0.3,
    "k": np.int8(-2),
    "w": np.float32(0.7),
    "big": 2**63 - 1,
}


@pytest.mark.parametrize("mode", modes("general"))
def test_filled_arrays(mode):
    cases = """
        np.zeros(n), np.ones((n, 2), int), np.zeros([2, n], bool, "F")
        np.ones(()), np.zeros((0, n))
        np.empty((n, u[2])).shape, np.ndarray((n, 0), "i2")
        np.zeros(np.array(2)), np.zeros(range(3))
        np.full(n, h), np.full(2, n), np.full(2, k), np.full((2, 6), u), np.full(n, 2.7, int)
        np.full(n, True), np.full((n, 2), [1, h], order="F"), np.full(2, k, "u1"), np.full(2, z)
        np.full(2, 2**63), np.full((2, 6), x[None, :1]), np.full(2, [h, 300], "i2")
        np.zeros_like(f), np.ones_like(t), np.ones_like(f, bool, "C"), np.zeros_like(x[::-1, ::2])
        np.zeros_like(h), np.ones_like([1, 2])
        np.zeros_like(f, shape=(2, n)), np.empty_like(t).shape
        np.zeros_like(x, order="F", shape=(2, 3, n)), np.zeros_like(f, shape=5), np.ones_like(k)
        np.full_like(u, 2.7), np.full_like(f, u), np.full_like(t, n, float)
        np.zeros_like(np.broadcast_to(u, (n, 6))), np.zeros_like(x[:, None].T)
        np.zeros_like(f[:1], shape=(2, 2))
        np.eye(n), np.eye(2, n, 1), np.eye(n, k=k, dtype=bool)
        np.identity(n, int), np.eye(0), np.eye(2, k=big)
        np.triu(x), np.tril(x, k), np.triu(t, n - 2), np.tril(u)
        np.triu(x > 3), np.triu(f), np.tril(f)
        np.zeros(-n)
        np.zeros(h)
        np.zeros(True)
        np.zeros(big)
        np.zeros((big, big))
        np.zeros(2, "nonsense")
        np.full(2, 300, "u1")
        np.full(2, -n, "u1")
        np.full(2, u)
        np.full_like(u, -1)
        np.eye(-1)
        np.eye(h)
        np.triu(z)
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("mode", modes("general"))
def test_copies_and_conversions(mode):
    cases = """
        np.array(f), np.array(f, order="C"), np.array(x, "i2", order="F"), np.array(t), np.array(h)
        np.array([n, h]), np.array([[1, 2], (n, k)]), np.array([])
        np.array([[], []]), np.array([w, 1])
        np.array([u, u]), np.array([x[0, 0], w]), np.array([True, k]), np.array(range(3), float)
        np.array([f, f]), np.array([[1, 2], [3, 4]], order="F")
        np.array([z, z]), np.array([1.7], int)
        np.array(k, "u1"), np.array([k], "u1"), np.array([2**63, 1]), np.array([[], u[:0]])
        np.asarray(f), np.asarray(f, order="C"), np.asarray(f, order="F"), np.asarray(x, float)
        np.asarray(x[:, ::2], order="C"), np.asarray(x[:1], order="F"), np.asanyarray(f, int)
        np.array(x, copy=False), np.array(x, copy=None)
        np.ascontiguousarray(f), np.ascontiguousarray(z)
        np.copy(f), f.copy(), f.copy("K"), t.copy(), np.copy(t)
        np.copy(h), k.copy(), z.copy(), f.copy(None)
        f.astype(int), x.astype(float, copy=False), np.astype(t, "f4")
        k.astype("u1"), z.astype(bool)
        np.array([[1], [1, 2]])
        np.array([u, u[:n]])
        np.array([1, [2]])
        np.array([300], "u1")
        np.array([-n], "u1")
        np.array(-n, "u1")
        np.array(x, int, copy=False)
        np.array([1], copy=False)
    """
    assert_cases_match(cases, GIVEN, mode)


def test_ranges():
    cases = """
        np.arange(n), np.arange(k, n), np.arange(9, k, -n), np.arange(-n), np.arange(1, 40, n, "i1")
        np.arange(u[4]), np.arange(u[1], u[4], u[1])
        np.arange(k, k + k, k), np.arange(n, dtype="f4")
        np.arange(h, 5, h), np.arange(5.0), np.arange(1, 0, -h)
        np.arange(0, n, 0.1, "f4"), np.arange(w)
        np.arange(w, w * 9, w), np.arange(0, 5, w)
        np.arange(300, dtype="u1"), np.arange(0, 1, np.inf)
        np.arange(big - 2, big), np.arange(np.uint64(3))
        np.arange(z), np.arange(300, 300, dtype="u1")
        np.arange(0, 1, 1000, "u1"), np.arange(n, step=2)
        np.arange(0, 5, 0)
        np.arange(0, 5, 0.0)
        np.arange(0, np.inf)
        np.arange(h * np.nan)
        np.arange(big // 2), np.arange(k * 50, k * -50), np.arange(0, w, 0), np.zeros(2, x)
        np.arange(-1, 2, dtype="u1")
        np.arange(255, 257, dtype="u1")
        np.linspace(0, 1), np.linspace(h, n, 7), np.linspace(1, k, n, False), np.linspace(0, 1, 0)
        np.linspace(2, 5, 1), np.linspace(h, h, n), np.linspace(w, 9, 11), np.linspace(w, w * 9, 11)
        np.linspace(-5, 5, 7, dtype=int), np.linspace(0, h, 9, dtype="f4")
        np.linspace(0, 5e-324, n)
        np.linspace(0, np.inf, 1), np.linspace(k, u[5], 4)
        np.linspace(True, 3, n), np.linspace(w, k, 7)
        np.linspace(0, 1, -1)
        np.linspace(0, 1, h)
        np.linspace(0, 1, (2, 3))
    """
    assert_cases_match(cases, GIVEN)


def test_narrow_diagonals():
    cases = "np.eye(3, 5, k, 'i1'), np.eye(n, k=-k, dtype=bool), np.eye(2, k=9, dtype='f2') + 1"
    given = {"k": 1, "n": 4, "v": np.arange(1, 4, dtype=np.uint8)}
    assert_cases_match(f"{cases}, np.diag(v, -k), np.diag(v[:0], k), np.diag(v)", given, "general")
