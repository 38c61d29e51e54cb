"""Matrix products and their relatives, each a sum of products over labelled axes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from stepwell import Value
from stepwell_affine.axioms import index
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert
from stepwell_arith.types import U8
from stepwell_numpy import memory, searches, ufuncs
from stepwell_numpy.failures import ensure
from stepwell_numpy.kernels import KERNELS
from stepwell_numpy.masks import map_reduce
from stepwell_numpy.memory import Point
from stepwell_numpy.operands import (
    as_array,
    axes_of,
    common_extents,
    is_listed,
    reading,
    require_equal,
    stretched,
)
from stepwell_numpy.scalars import as_element, constant_int, scalar_of, truth
from stepwell_numpy.shapes import ravel
from stepwell_numpy.table import implements
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import Array

type Labels = Sequence[Hashable]


def contract(operands: Sequence[tuple[Array, Labels]], result: Labels, name: str) -> Any:
    """The C-ordered sum of products over the labels that the result lacks."""
    arrays, labels = zip(*operands, strict=True)
    is_dot = not result and len(set(map(tuple, labels))) == len(labels[0]) == 1
    if is_dot and all(x.dtype.kind == "b" and searches.is_worthwhile(x) for x in arrays):
        for array in arrays[1:]:
            require_equal(arrays[0].count, array.count, f"{name}: shapes are not aligned")
        return searches.settled(
            True, lambda *xs: _summed([(x, "i") for x in xs], (), name), *arrays
        )
    return _summed(operands, result, name)


def _summed(operands: Sequence[tuple[Array, Labels]], result: Labels, name: str) -> Any:
    dtype = memory.dtype_from(np.result_type(*(array.dtype for array, _ in operands)))
    extents: dict[Hashable, Value] = {}
    mismatch = f"{name}: shapes are not aligned"
    for array, labels in operands:
        for label, extent in zip(labels, array.extents, strict=True):
            require_equal(extents.setdefault(label, extent), extent, mismatch)
    kept = [label for label in result if extents[label].constant != 1]
    summed = [label for label in extents if label not in result and extents[label].constant != 1]
    finish = partial(convert, element=memory.type_of(dtype))
    is_logical, dtype = dtype.kind == "b", memory.summed_in(dtype)
    readers = [(reading(array, dtype, array.extents), labels) for array, labels in operands]
    add = arith.or_ if is_logical else KERNELS[np.add]
    carried = U8 if is_logical else memory.type_of(dtype)  # as in a reduction

    def step(outer: Point, inner: Point, total: Sequence[Value]) -> Any:
        point = dict(zip([*kept, *summed], [*outer, *inner], strict=True))
        term, *factors = (
            read([point.get(x, index(0)) for x in labels]) for read, labels in readers
        )
        for factor in factors:
            term = KERNELS[np.multiply](term, factor)
        return (arith.accumulate if dtype.kind in "fc" else add)(*total, convert(term, carried))

    zero = arith.constant(0, carried)
    grid, span, shape = ([extents[x] for x in labels] for labels in (kept, summed, result))
    (total,) = map_reduce(grid, span, [zero], step, add, finish)
    if kept:
        return memory.adopt(total, shape, [list(result).index(label) for label in kept])
    return memory.create(shape, lambda _: total) if result else scalar_of(total)


def _into(out: Any, result: Any, matrix_rank: int) -> Any:
    """Only the axes before the last `matrix_rank` may broadcast."""
    target, source = out[0] if isinstance(out, tuple) and len(out) == 1 else out, as_array(result)
    ensure(isinstance(target, Array), TypeError, "return arrays must be of ArrayType")
    if target.ndim != source.ndim:
        refuse("a product cannot be stored in an array of another rank", "assign it instead")
    for axis in range(-matrix_rank, 0):
        require_equal(source.extents[axis], target.extents[axis], "`out` does not fit")
    return ufuncs.copy_into(target, source)


@implements(np.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None) -> Any:
    a, b = as_array(x1), as_array(x2)
    ensure(a.ndim > 0 and b.ndim > 0, ValueError, "matmul: an operand has no dimensions")
    batch = common_extents([a.extents[:-2], b.extents[:-2]])
    shared: list[Hashable] = list(range(len(batch)))
    operands: list[tuple[Array, Labels]] = []
    result = list(shared)
    for array, core, own in ((a, ["i", "k"], "i"), (b, ["k", "j"], "j")):
        if array.ndim == 1:
            operands.append((array, ["k"]))
        else:
            operands.append((stretched(array, [*batch, *array.extents[-2:]]), [*shared, *core]))
            result.append(own)
    product = contract(operands, result, "matmul")
    return product if out is None else _into(out, product, len(result) - len(shared))


def _over_pairs(a: Array, b: Array, pairs: Sequence[tuple[int, int]], name: str) -> Any:
    ours: list[Hashable] = [("a", axis) for axis in range(a.ndim)]
    theirs: list[Hashable] = [("b", axis) for axis in range(b.ndim)]
    for first, second in pairs:
        theirs[second] = ours[first]
    free = [label for label in (*ours, *theirs) if (label in ours) != (label in theirs)]
    return contract([(a, ours), (b, theirs)], free, name)


@implements(np.dot, method="dot")
def dot(a: Any, b: Any) -> Any:
    x, y = as_array(a), as_array(b)
    if x.ndim and y.ndim:
        return _over_pairs(x, y, [(x.ndim - 1, max(y.ndim - 2, 0))], "dot")
    scaled = ufuncs.apply(np.multiply, x, y)
    return _as_from_blas(scaled, y if x.ndim else x)


def _as_from_blas(scaled: Any, factor: Array) -> Any:
    """BLAS adds the multiples to zeros, and adds nothing for a factor of zero."""
    if not (isinstance(scaled, Array) and scaled.ndim <= 2 and scaled.dtype.char in "fdFD"):
        return scaled
    read, zero = memory.reader(scaled), as_element(0, scaled.dtype)
    is_single, is_skipped = scaled.count.eq(1), ~truth(factor)

    def element(at: Point) -> Value:
        return arith.select(is_single, read(at), arith.select(is_skipped, zero, zero + read(at)))

    return memory.create(scaled.extents, element)


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    x, y = as_array(a), as_array(b)
    if x.ndim and y.ndim:
        return _over_pairs(x, y, [(x.ndim - 1, y.ndim - 1)], "inner")
    return dot(x, y)


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return dot(ufuncs.conjugated(ravel(a)), ravel(b))


@implements(np.outer)
def outer(a: Any, b: Any) -> Any:
    x, y = (array if array.ndim == 1 else ravel(array) for array in map(as_array, (a, b)))
    return ufuncs.outer(np.multiply, x, y)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    x, y = as_array(a), as_array(b)
    if not is_listed(axes):
        count = constant_int(axes, "`axes`")
        ensure(count <= min(x.ndim, y.ndim), IndexError, "an operand has too few axes")
        axes = [range(-count, 0), range(count)]
    ensure(len(axes) == 2, ValueError, "`axes` must be a number or a pair")
    ours, theirs = axes_of(axes[0], x.ndim), axes_of(axes[1], y.ndim)
    ensure(len(ours) == len(theirs), ValueError, "shape-mismatch for sum")
    return as_array(_over_pairs(x, y, list(zip(ours, theirs, strict=True)), "tensordot"))
