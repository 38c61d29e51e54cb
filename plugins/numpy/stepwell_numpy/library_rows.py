"""The NumPy functions that are called as they are, each with the shapes of its results.

A row runs only once NumPy has accepted stand-ins for the arguments, so their ranks are valid.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stepwell_affine.algebra import maximum, minimum, product
from stepwell_affine.axioms import index
from stepwell_numpy import ordering, transforms
from stepwell_numpy.control import either
from stepwell_numpy.indexing import assign
from stepwell_numpy.library_calls import Row, shape_of
from stepwell_numpy.operands import as_array, axes_of, axis_of, common_extents
from stepwell_numpy.scalars import as_index, is_integer, truth
from stepwell_numpy.table import FUNCTIONS, implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array

type Shapes = Callable[..., Any]
_ONLY_COMPARING = (np.sort, np.argsort, np.partition, np.argpartition, np.searchsorted, np.lexsort)
_QUICKER: dict[Any, Any] = {np.sort: ordering.sort, np.median: ordering.median} | transforms.QUICKER


def row(*functions: Any, method: str = "", **samples: Any) -> Callable[[Shapes], Shapes]:
    def register(shapes: Shapes) -> Shapes:
        for function in functions:
            made = Row(shapes, samples, sees_traced=True, is_silent=function in _ONLY_COMPARING)
            called = _QUICKER.get(function)
            build = (
                made.of(called, f"{function.__module__}.{function.__name__}")
                if called
                else made.of(function)
            )
            implements(function, method=method)(build)
        return shapes

    return register


def _with(shape: Any, axis: Any, extent: Any) -> Any:
    at = axis_of(axis, len(shape))
    return (*shape[:at], extent, *shape[at + 1 :])


# Sorting and searching


def _sorted(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    shape = shape_of(a)
    return shape if shape and axis is not None else (product(shape),)


def _partitioned(a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> Any:
    return _sorted(a, axis)


row(np.sort)(_sorted)
row(np.argsort, method="argsort")(_sorted)
row(np.partition, kth=0)(_partitioned)
row(np.argpartition, method="argpartition", kth=0)(_partitioned)
row(np.searchsorted, method="searchsorted")(lambda a, v, side="left", sorter=None: shape_of(v))
row(np.digitize)(lambda x, bins, right=False: shape_of(x))
row(np.interp)(lambda x, xp, fp, left=None, right=None, period=None: shape_of(x))
row(np.lexsort)(lambda keys, axis=-1: shape_of(keys)[1:])
row(np.isin)(lambda element, test_elements, assume_unique=False, invert=False: shape_of(element))
row(np.union1d)(lambda ar1, ar2: None)
row(np.intersect1d, np.setdiff1d, np.setxor1d)(lambda ar1, ar2, assume_unique=False: None)


def _in_place(function: Any, a: Any, *args: Any, axis: Any, **options: Any) -> None:
    if not isinstance(a, Array):
        refuse(f"{function.__name__} of a NumPy scalar is not supported")
    assign(a, FUNCTIONS[function](a, *args, axis_of(axis, a.ndim), **options))


@implements(method="sort")
def sort_method(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    _in_place(np.sort, a, axis=axis, kind=kind, stable=stable)


@implements(method="partition")
def partition_method(a: Any, kth: Any, axis: Any = -1) -> None:
    _in_place(np.partition, a, kth, axis=axis)


@row(np.unique)
def _unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    shape, each = shape_of(ar), ("count",)
    values = each if axis is None else _with(shape, axis, "count")
    inverse = shape if axis is None else (shape[axis],)
    optional = [(each, return_index), (inverse, return_inverse), (each, return_counts)]
    return [values, *(found for found, is_wanted in optional if is_wanted)]


row(np.unique_values)(lambda x: _unique(x))
row(np.unique_counts)(lambda x: _unique(x, return_counts=True))
row(np.unique_inverse)(lambda x: _unique(x, return_inverse=True))
row(np.unique_all)(lambda x: _unique(x, True, True, True))


# Statistics


@row(np.median, np.nanmedian)
def reduced_shape(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    shape = shape_of(a)
    axes = range(len(shape)) if axis is None else axes_of(axis, len(shape))
    return tuple(1 if at in axes else n for at, n in enumerate(shape) if keepdims or at not in axes)


@row(np.histogram, bins=2, range=1)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = False, weights: Any = None
) -> Any:
    if isinstance(bins, str):
        return None
    count = as_index(bins) if is_integer(bins) else shape_of(bins)[0] - 1
    return [(count,), (count + 1,)]


def _covariances(first: Any, second: Any, by_rows: Any) -> Any:
    """One variable gives a result with no axes."""
    shapes = [shape_of(each) for each in (first, second) if each is not None]
    counts = [shape[0 if by_rows else 1] if shape[1:] else index(1) for shape in shapes]
    if second is not None:  # NumPy never transposes one row of it
        return (counts[0] + counts[1],) * 2 if by_rows or not shapes[1][1:] else None
    if current().decide(counts[0].eq(1), insist=True):
        current().constant(counts[0], "the number of variables")
        return ()
    return (counts[0],) * 2


@row(np.cov, fweights=1, aweights=1)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    return _covariances(m, y, rowvar)


row(np.corrcoef)(lambda x, y=None, rowvar=True, *, dtype=None: _covariances(x, y, rowvar))


@row(np.polyfit, deg=0, w=1)
def _polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None, cov: Any = False
) -> Any:
    terms = as_index(deg) + 1 if is_integer(deg) else None
    fitted = (terms, *shape_of(y)[1:])
    return [fitted, *([None] * 4 if full else [(terms, *fitted)] if cov else [])]


# Signals and sequences


@row(np.bartlett, np.blackman, np.hamming, np.hanning, M=2)
def _window(M: Any) -> Any:
    return (maximum(as_index(M), 0) if is_integer(M) else None,)


row(np.kaiser, M=2)(lambda M, beta: _window(M))
row(np.i0)(lambda x: shape_of(x))
row(np.unwrap)(lambda p, discont=None, axis=-1, *, period=None: shape_of(p))
row(np.ediff1d)(lambda ary, to_end=None, to_begin=None: None)
row(np.trapezoid)(lambda y, x=None, dx=1.0, axis=-1: None)
row(np.vander, N=2)(lambda x, N=None, increasing=False: (*shape_of(x), None))
row(np.logspace, num=2)(lambda start, stop, num=50, endpoint=True, base=10.0, dtype=None: None)
row(np.geomspace, num=2)(lambda start, stop, num=50, endpoint=True, dtype=None: None)


# Indices, and arrays whose extents they decide


row(np.triu_indices, np.tril_indices, n=2, k=0, m=2)(lambda n, k=0, m=None: [("count",)] * 2)
row(np.triu_indices_from, np.tril_indices_from, k=0)(lambda arr, k=0: [("count",)] * 2)
row(np.unravel_index, indices=0, shape=2)(lambda indices, shape, order="C": None)
row(np.ravel_multi_index, multi_index=0, dims=2)(lambda multi_index, dims, mode="", order="C": None)
row(np.delete, obj=0)(lambda arr, obj, axis=None: None)
row(np.insert, obj=0)(lambda arr, obj, values, axis=None: None)
row(np.block)(lambda arrays: None)
row(np.compress)(lambda condition, a, axis=None: None)
row(np.extract)(lambda condition, arr: None)


# Linear algebra


def _matrices(a: Any) -> tuple[Any, Any, Any, Any]:
    """The extents of the stack, then the rows, the columns and the fewer of those."""
    *stack, rows, columns = shape_of(a)
    return stack, rows, columns, minimum(rows, columns)


row(np.linalg.inv)(lambda a: shape_of(a))
row(np.linalg.cholesky)(lambda a, *, upper=False: shape_of(a))
row(np.linalg.det, np.linalg.slogdet)(lambda a: shape_of(a)[:-2])
row(np.linalg.cond)(lambda x, p=None: shape_of(x)[:-2])
row(np.linalg.matrix_rank)(lambda A, tol=None, hermitian=False: None)
row(np.linalg.eig)(lambda a: [shape_of(a)[:-1], shape_of(a)])
row(np.linalg.eigvals)(lambda a: shape_of(a)[:-1])
row(np.linalg.eigh)(lambda a, UPLO="L": [shape_of(a)[:-1], shape_of(a)])
row(np.linalg.eigvalsh)(lambda a, UPLO="L": shape_of(a)[:-1])
row(np.linalg.svdvals)(lambda x: _svd(x, compute_uv=False))


@row(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    left, right = shape_of(a), shape_of(b)
    return (*common_extents([left[:-2], right[:-2]]), *right[-2:])


@row(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    stack, rows, columns, _ = _matrices(a)
    return (*stack, columns, rows)


@row(np.linalg.qr)
def _qr(a: Any, mode: Any = "reduced") -> Any:
    stack, m, n, k = _matrices(a)
    forms = {"reduced": [(m, k), (k, n)], "complete": [(m, m), (m, n)], "r": [(k, n)]}
    return [(*stack, *shape) for shape in forms[mode]] if mode in forms else None


@row(np.linalg.svd)
def _svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    stack, m, n, k = _matrices(a)
    u, vh = ((m, m), (n, n)) if full_matrices else ((m, k), (k, n))
    return [(*stack, *shape) for shape in ([u, (k,), vh] if compute_uv else [(k,)])]


@row(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    _, _, columns, fewer = _matrices(a)
    return [(columns, *shape_of(b)[1:]), None, None, (fewer,)]


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    """The first power is the array itself, and negative powers of integers are floats."""
    array = as_array(a)

    def power(sample: int) -> Any:
        return Row(lambda a, n: a.shape, {"n": sample}).of(np.linalg.matrix_power)(array, n)

    def by_sign() -> Any:
        is_negative = _settled(as_index(n) < 0) & (array.dtype.kind in "biu")
        return either(is_negative, partial(power, -1), partial(power, 2))

    if not is_integer(n):
        return power(2)
    return either(_settled(as_index(n).eq(1)), partial(power, 1), by_sign)


def _settled(condition: Any) -> Any:
    known = current().decide(condition, insist=True)
    return condition if known is None else truth(known)


# Fourier transforms


def _length(kind: str, extent: Any, n: Any) -> Any:
    """Along the last axis that is transformed."""
    usual = (extent - 1) * 2 if kind == "to real" else extent
    n = usual if n is None else as_index(n)
    return n // 2 + 1 if kind == "from real" else n


def _along_one(kind: str, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    shape = shape_of(a)
    return _with(shape, axis, _length(kind, shape[axis], n))


def _along_many(
    kind: str, usual: Any, a: Any, s: Any = None, axes: Any = ..., norm: Any = None
) -> Any:
    shape, axes = shape_of(a), usual if axes is ... else axes
    if s is not None:  # where -1 stands for the extent at hand
        return None
    last = (axes or [None])[-1] if axes is not None else -1
    return shape if last is None else _along_one(kind, a, None, last)


for _kind, _names in [("complex", "fft ifft"), ("from real", "rfft"), ("to real", "irfft")]:
    for _name in _names.split():
        row(getattr(np.fft, _name), n=2)(partial(_along_one, _kind))
        row(getattr(np.fft, _name + "2"), s=2)(partial(_along_many, _kind, (-2, -1)))
        row(getattr(np.fft, _name + "n"), s=2)(partial(_along_many, _kind, None))
row(np.fft.hfft, n=2)(partial(_along_one, "to real"))
row(np.fft.ihfft, n=2)(partial(_along_one, "from real"))
row(np.fft.fftshift, np.fft.ifftshift)(lambda x, axes=None: shape_of(x))
row(np.fft.fftfreq, n=2)(lambda n, d=1.0: (as_index(n),))
row(np.fft.rfftfreq, n=2)(lambda n, d=1.0: (as_index(n) // 2 + 1,))
