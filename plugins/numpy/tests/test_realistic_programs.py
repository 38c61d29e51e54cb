"""Programs in the styles that people write, each of which was once refused."""

import dataclasses
import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import stepwell
from stepwell_numpy.testing import assert_matches

RNG = np.random.default_rng(0)


def poisson(p, b, tol):
    residuals, error = [], np.inf
    while error > tol and len(residuals) < 300:
        old = p.copy()
        around = old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1]
        p[1:-1, 1:-1] = 0.25 * (around - b[1:-1, 1:-1])
        error = np.linalg.norm(p - old) / (np.linalg.norm(old) + 1e-12)
        residuals.append(error)
    return p, residuals


def viterbi(observed, moves, emissions):
    moves, emissions = map(np.log, (moves, emissions))
    best, pointers = emissions[:, observed[0]], []
    for symbol in observed[1:]:
        scores = best[:, None] + moves
        pointers.append(scores.argmax(0))
        best = scores.max(0) + emissions[:, symbol]
    path = [int(best.argmax())]
    for back in reversed(pointers):
        path.append(int(back[path[-1]]))
    return path[::-1]


def convolve(x, w, stride):
    (height, width), (down, across) = ((n - len(w)) // stride + 1 for n in x.shape), x.strides
    patches = as_strided(x, (height, width, *w.shape), (down * stride, across * stride, *x.strides))
    return np.tensordot(patches, w)


def walsh_hadamard(a):
    h = 1
    while h < len(a):
        for i in range(0, len(a), h * 2):
            x, y = a[i : i + h].copy(), a[i + h : i + 2 * h]
            a[i : i + h] += y
            a[i + h : i + 2 * h] = x - y
        h *= 2


def exponential(a):
    squarings = max(0, math.ceil(math.log2(np.abs(a).sum(axis=1).max())) + 1)
    total = term = np.eye(*a.shape)
    for k in range(1, 12):
        term = term @ a / 2**squarings / k
        total = total + term
    return np.linalg.matrix_power(total, 2**squarings)


CASES = {
    poisson: (np.zeros((8, 8)), RNG.random((8, 8)), 1e-2),
    viterbi: (RNG.integers(0, 4, 30), RNG.random((6, 6)), RNG.random((6, 4))),
    convolve: (RNG.random((9, 8)), RNG.random((3, 3)), 2),
    walsh_hadamard: (RNG.integers(-5, 5, 16),),
    exponential: (RNG.random((4, 4)),),
}


@pytest.mark.parametrize("function", CASES)
def test_program(function):
    assert_matches(function, *CASES[function], tolerance=1e-9)


@dataclasses.dataclass
class Dense:
    weights: np.ndarray

    def forward(self, x):
        self.x, self.y = x, np.tanh(x @ self.weights)
        return self.y

    def backward(self, gradient):
        gradient = gradient * (1 - self.y**2)
        passed_on = gradient @ self.weights.T
        self.weights -= 0.01 * self.x.T @ gradient
        return passed_on


def batches(x, size):
    for start in range(0, len(x), size):
        yield x[start : start + size]


def train(layers, x, losses):
    for batch in batches(x, 8):
        out = batch
        for layer in layers:
            out = layer.forward(out)
        losses.append(np.square(gradient := out - batch).sum())
        for layer in reversed(layers):
            gradient = layer.backward(gradient)


def test_layers_that_keep_their_state_from_call_to_call():
    x, weights, outcomes = RNG.random((100, 3)), RNG.random((2, 3, 3)), []
    for function in (train, stepwell.jit(train)):
        layers, losses = [Dense(each.copy()) for each in weights], []
        for _ in range(2):
            function(layers, x, losses)
        outcomes.append(np.concatenate([losses, layers[0].weights.flat, layers[1].x.flat]))
    np.testing.assert_allclose(*outcomes)
