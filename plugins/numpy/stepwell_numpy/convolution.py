"""Convolutions, correlations and cross products: sums of products of shifted elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell import Value
from stepwell_affine.algebra import choose, maximum, minimum
from stepwell_affine.axioms import index
from stepwell_affine.loops import reduce_over
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert
from stepwell_numpy import creation, memory, ufuncs
from stepwell_numpy.failures import ensure
from stepwell_numpy.indexing import assign, window
from stepwell_numpy.joining import along, at_least, stack
from stepwell_numpy.kernels import KERNELS
from stepwell_numpy.memory import Point
from stepwell_numpy.operands import allocate, as_array, axis_of, reading
from stepwell_numpy.products import contract
from stepwell_numpy.scalars import constant_int, number_of
from stepwell_numpy.shapes import flip, moveaxis
from stepwell_numpy.table import implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array

_MODES = ("valid", "same", "full")


def _partial_sums(target: Array, signal: Array, taps: Array, first: Value) -> None:
    """Store the convolution from its element `first` on, with only the terms that exist."""
    dtype, (length,), (count,) = memory.summed_in(target.dtype), signal.extents, taps.extents
    sample, weight = (reading(x, dtype, x.extents) for x in (signal, taps))
    add, zero = KERNELS[np.add], arith.constant(0, memory.type_of(dtype))

    def element(point: Point) -> Value:
        k = first + point[0]
        low, high = maximum(k - length + 1, 0), minimum(k + 1, count)

        def step(j: Value, total: Value) -> Any:
            return add(total, KERNELS[np.multiply](sample([k - low - j]), weight([low + j])))

        (total,) = reduce_over([maximum(high - low, 0)], [zero], step, add)
        return convert(total, memory.type_of(target.dtype))

    memory.store(target, element)


def _whole_sums(signal: Array, taps: Array) -> Any:
    """The part of a convolution in which every tap meets the signal."""
    (length,), (count,) = signal.extents, taps.extents
    windows = signal.view([length - count + 1, count], steps=signal.layout.steps * 2)
    return contract([(windows, "ij"), (flip(taps), "j")], "i", "convolve")


def _convolved(a: Array, v: Array, mode: Any, is_correlation: bool) -> Array:
    if not (isinstance(mode, str) and mode in _MODES):
        refuse("this mode is not supported", f"the modes are: {', '.join(_MODES)}")
    trace, (n,), (m,) = current(), a.extents, v.extents
    if not (trace.assumes(1, n) and trace.assumes(1, m)):
        ensure((n > 0) & (m > 0), ValueError, "an operand cannot be empty")
    fits = True if trace.assumes(m, n) else trace.decide(m <= n)
    longer, shorter = {True: (n, m), False: (m, n), None: (maximum(n, m), minimum(n, m))}[fits]
    signal, taps = (v, a) if fits is False else (a, v)
    if mode == "valid" and fits is not None:
        whole: Array = _whole_sums(signal, taps)
        return whole
    # NumPy correlates with the longer operand first, and reverses what that gives.
    is_reversed = (m > n if fits is None else not fits) & is_correlation
    lean = choose(is_reversed, 1, 0) if isinstance(is_reversed, Value) else int(is_reversed)
    first, count = {
        "valid": (shorter - 1, longer - shorter + 1),
        "same": ((shorter - 1 + lean) // 2, longer),
        "full": (index(0), longer + shorter - 1),
    }[mode]
    result = allocate([count], memory.dtype_from(np.result_type(a.dtype, v.dtype)))
    if fits is None:
        _partial_sums(result, signal, taps, first)
        return result
    start, stop = number_of(shorter - 1 - first), number_of(longer - first)
    assign(along(result, 0, start, stop), _whole_sums(signal, taps))
    _partial_sums(along(result, 0, None, start), signal, taps, first)
    _partial_sums(along(result, 0, stop), signal, taps, longer)
    return result


def _require_vectors(arrays: Sequence[Array]) -> None:
    ensure(all(x.ndim == 1 for x in arrays), ValueError, "the operands must have one dimension")


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Array:
    signal, taps = at_least(1, a), at_least(1, v)
    _require_vectors([signal, taps])
    return _convolved(signal, taps, mode, is_correlation=False)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Array:
    signal, taps = as_array(a), as_array(v)
    _require_vectors([signal, taps])
    return _convolved(signal, flip(ufuncs.conjugated(taps)), mode, is_correlation=True)


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = as_array(a), as_array(b)
    ensure(x.ndim > 0 and y.ndim > 0, ValueError, "At least one array has zero dimension")
    x, y = (moveaxis(v, axis_of(at, v.ndim), -1) for v, at in ((x, axisa), (y, axisb)))
    lengths = {constant_int(number_of(v.extents[-1]), "the length of a vector") for v in (x, y)}
    ensure(lengths == {3}, ValueError, "incompatible dimensions for cross product")

    def term(i: int, j: int) -> Any:
        return ufuncs.apply(np.multiply, window(x, (..., i % 3)), window(y, (..., j % 3)))

    parts = [ufuncs.apply(np.subtract, term(n + 1, n + 2), term(n + 2, n + 1)) for n in range(3)]
    result = creation.ascontiguousarray(stack(parts, -1))
    return moveaxis(result, -1, axis_of(axisc, result.ndim))
