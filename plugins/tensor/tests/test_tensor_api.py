"""The builder API against NumPy: as composite ops, as primitives, and as native code."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from stepwell import IRError, testing
from stepwell_arith import axioms as arith
from stepwell_arith.types import F64, I64
from stepwell_tensor import api as t

RNG = np.random.default_rng(0)
M, W, CUBE = (RNG.standard_normal(shape) for shape in ((4, 5), (5, 3), (2, 4, 5)))
V, PICKS = M[0].copy(), np.array([[3, -1], [0, 3]], np.int32)
MODES = ("constant", "edge", "reflect", "wrap")
extents = pytest.mark.parametrize("is_static", [True, False], ids=["constant", "run-time"])


def module_for(build, args, is_static):
    types = [
        t.tensor_type(x.dtype, *(x.shape if is_static else [None] * x.ndim))
        if isinstance(x, np.ndarray)
        else I64
        for x in args
    ]
    return testing.round_trip(testing.module_of(types, build))


def versions(module, is_native=False):
    yield module, "interp"
    yield testing.lower(module, "tensor.decompose"), "interp"
    if is_native:
        yield module, "llvm"


def assigned(x, key, value, combine=None):
    x = x.copy()
    combine.at(x, key, value) if combine else x.__setitem__(key, value)
    return x


def correlated(x, w):
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (2, 2)]), (3, 3), (2, 3))
    return np.einsum("ncijkl,ockl->noij", windows[:, :, ::2, :, ::2, ::2], w)


def both(function):
    return lambda *args: function(t, *args), lambda *args: function(np, *args)


SLICES = [
    np.s_[1],
    np.s_[::-1, 1:4],
    np.s_[..., -1],
    np.s_[None, -3:, None, 4:0:-2],
    np.s_[3:1],
    np.s_[-99:99:3, 99::-1],
]
REDUCTIONS = ["sum", "prod", "mean", "max", "min", "argmax", "argmin"]
CASES = {
    "operators": (*both(lambda n, x, v: [2 - x * v / 3, -abs(x), (x > v) & (x < 1)]), M, V),
    "functions": (
        *both(lambda n, x: [n.where(x > 0, n.log(n.sqrt(x)), 0), n.maximum(n.exp(x), 1)]),
        M,
    ),
    "ones that stretch": (*both(lambda n, x, y: [x + y, y * x + y]), M[:, :1].copy(), M[:1].copy()),
    "broadcast_to": (*both(lambda n, x: [n.broadcast_to(x, (2, 4, 3))]), M[:, :1].copy()),
    "creation": (*both(lambda n, k: [n.full((k, 2), 1.5), n.zeros(k), n.arange(k)]), np.int64(3)),
    "transpose": (*both(lambda n, x: [n.transpose(x), n.transpose(x, (1, -1, 0))]), CUBE),
    "reshape": (*both(lambda n, x: [n.reshape(x, s) for s in (-1, (5, -1), (4, 1, 10))]), CUBE),
    "flip and tile": (*both(lambda n, x: [n.flip(x), n.tile(n.flip(x, 1), (2, 1, 3))]), M),
    "slices": (*both(lambda n, x: [x[key] for key in SLICES]), M),
    "run-time slices": (*both(lambda n, x, k: [x[k:], x[:k:-1, k]]), M, np.int64(-3)),
    "pad": (*both(lambda n, x: [n.pad(x, [(2, 1), (0, 3)], mode) for mode in MODES]), M),
    "wide pad": (*both(lambda n, x: [n.pad(x, (9, 7), mode) for mode in MODES]), M[:1, :3].copy()),
    "pad of nothing": (*both(lambda n, x: [n.pad(x, 1)]), np.zeros((0, 2))),
    "concat": (
        *both(lambda n, x, e: [n.concat([x, e, x[::2], -x]), n.stack([x, x * 2], -1)]),
        M,
        np.zeros((0, 5)),
    ),
    "products": (
        *both(lambda n, c, w, v: [n.matmul(c, w), n.matmul(v, w), n.matmul(c, v), n.dot(c, w)]),
        CUBE,
        W,
        V,
    ),
    "einsum": (*both(lambda n, c, m: [n.einsum("bik,jk->jib", c, m)]), CUBE, M),
    "reductions": (*both(lambda n, x: [getattr(n, name)(x, 1) for name in REDUCTIONS]), CUBE),
    "whole reductions": (
        *both(lambda n, x: [getattr(n, name)(x, keepdims=True) for name in REDUCTIONS]),
        M,
    ),
    "ties and NaN": (
        *both(lambda n, x: [n.argmax(x, 1), n.argmin(x, 1), n.any(x > 1, 0), n.all(x, 1)]),
        np.array([[1, 2, 2, 1], [0, np.nan, 5, np.nan], [-np.inf] * 4]),
    ),
    "empty reductions": (*both(lambda n, x: [n.sum(x, 1), n.prod(x, 1)]), np.zeros((2, 0))),
    "cumsum": (*both(lambda n, x: [n.cumsum(x, axis) for axis in (None, 0, 1, 2)]), CUBE),
    "gather": (
        lambda x, i: [t.gather(x, i), t.gather(x, i, 1), t.gather(x, [i, i[0]])],
        lambda x, i: [x[i], x[:, i], x[i, i[0]]],
        M,
        PICKS,
    ),
    "scatter": (
        lambda x, i: [t.scatter(x, i, x[0]), t.scatter(x, i, 2.0, 1, arith.sub)],
        lambda x, i: [assigned(x, i, x[0]), assigned(x, np.s_[:, i], 2.0, np.subtract)],
        M,
        PICKS,
    ),
    "set": (
        lambda x: [t.set(x, np.s_[1:], x[:-1]), t.set(x, (-1, 2), t.get(x, (0, -2)))],
        lambda x: [assigned(x, np.s_[1:], x[:-1]), assigned(x, (-1, 2), x[0, -2])],
        M,
    ),
    "compress": (
        lambda x: [t.compress(x, x > 0), t.compress(x, x[:, 0] > 0), t.compress(x, x > 9)],
        lambda x: [x[x > 0], x[x[:, 0] > 0], x[x > 9]],
        M,
    ),
    "conv": (
        lambda x, w: [t.conv(x, w, strides=(2, 1), padding=(1, 2), dilation=2)],
        lambda x, w: [correlated(x, w)],
        RNG.standard_normal((2, 2, 5, 4)),
        RNG.standard_normal((3, 2, 2, 2)),
    ),
    "pooling": (
        lambda x: [t.max_pool(x, (2, 2)), t.mean_pool(x, (3,), 1)],
        lambda x: [
            sliding_window_view(x, (2, 2), (1, 2))[:, ::2, ::2].max((-2, -1)),
            sliding_window_view(x, 3, -1).mean(-1),
        ],
        CUBE,
    ),
}


@extents
@pytest.mark.parametrize("name", CASES)
def test_results_are_numpys(name, is_static):
    build, reference, *args = CASES[name]
    with np.errstate(all="ignore"):
        expected = reference(*args)
    for module, backend in versions(module_for(build, args, is_static), is_native=not is_static):
        found = testing.run(module, *args, backend=backend)
        testing.assert_same(expected, list(found) if len(expected) > 1 else [found], 1e-12)


@extents
def test_map_reduce_keeps_its_order_without_a_merge_and_maps_each_output(is_static):
    def build(a, b):
        (rows, inner), columns = t.shape(a), t.shape(b)[1]
        return t.map_reduce(
            [rows, columns],
            [inner],
            [(a, lambda i, j, k: (i, k)), (b, lambda i, j, k: (k, j))],
            [arith.constant(np.inf, F64), arith.constant(1.0, F64)],
            lambda least, horner, x, y: (arith.minimum(least, x + y), horner * 2 + x * y),
            epilogue=lambda least, horner: (least, horner - 32, least > 0),
            orders=[(1, 0), (0, 1), (1, 0)],
        )

    least = (M[:, :, None] + W).min(1).T
    expected = least, (M * 2.0 ** np.arange(4, -1, -1)) @ W, least > 0
    for module, backend in versions(module_for(build, [M, W], is_static), is_native=True):
        testing.assert_same(expected, testing.run(module, M, W, backend=backend), 1e-12)


FAILURES = {
    "index 4 is out of bounds for axis 0 with size 4": (t.gather, M, np.array([1, 4])),
    "index -6 is out of bounds for axis 1": (lambda x, i: t.gather(x, i, 1), M, np.array([-6, 9])),
    "index 9223372036854775807": (t.gather, M, np.array([2**64 - 1], np.uint64)),
    "index -5 is out": (lambda x, k: t.get(x, (k, 0)), M, np.int64(-5)),
    "index 5 is out": (lambda x, k: t.set(x, (0, k), 1.0), M, np.int64(5)),
    "cannot broadcast an extent of 5 to 4": (lambda x, y: x[:, 0] + y, M, V),
    "extents 3 and 4 must be equal": (t.matmul, W, M),
    "extents 5 and 3 must be equal": (lambda x, y: t.concat([x, y]), M, W),
    "extents 4 and 5 must be equal": (t.compress, M, V > 0),
    "empty axis": (lambda x: t.pad(x, 1, "wrap"), np.zeros(0)),
    "cannot reshape 20 elements into 18": (lambda x: t.reshape(x, (3, -1)), M),
    "at least one element": (t.max, np.zeros(0)),
    "cannot be -1": (t.zeros, np.int64(-1)),
    "window of 6": (lambda x: t.max_pool(x, (6,)), V),
}


@pytest.mark.parametrize("message", FAILURES)
def test_what_run_time_values_get_wrong_is_an_exception(message):
    build, *args = FAILURES[message]
    for module, backend in versions(module_for(build, args, is_static=False), "index" in message):
        with pytest.raises(IndexError if "index" in message else ValueError, match=message):
            testing.run(module, *args, backend=backend)


REFUSALS = {
    "cannot stretch": lambda x: x + x[:, 0],
    "extents 5 and 4 must be equal": lambda x: t.matmul(x, x),
    "shapes differ": lambda x: t.concat([x, t.transpose(x)]),
    "cannot reshape 20 elements into 21": lambda x: t.reshape(x, (3, 7)),
    "axis 2 is out of bounds": lambda x: t.sum(x, 2),
    "repeated": lambda x: t.flip(x, (0, -2)),
    "too many indices": lambda x: x[0, 0, 0],
    "no index 5": lambda x: x[0, 5],
    "`mode` must be": lambda x: t.pad(x, 1, "mirror"),
    "negative": lambda x: t.pad(x, -1),
    "indices are integers": lambda x: t.gather(x, x),
    "must hold bools": lambda x: t.compress(x, x),
    "same type": lambda x: x + t.astype(x, np.float32),
    "astype": lambda x: t.astype(x, I64) * 0.5,
    "`literal` makes": lambda x: x + M,
    "no tensors of complex128": lambda x: t.literal([1j]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_is_known_to_be_wrong_is_refused_at_once(message):
    with pytest.raises(IRError, match=message):
        module_for(REFUSALS[message], [M], is_static=True)
