"""Rearrange elements. Fusion turns most of these into index arithmetic in whatever reads them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell import Value, require
from stepwell_affine.algebra import delinearize, linearize, product
from stepwell_affine.axioms import index
from stepwell_buffer.shaped import extents_of
from stepwell_tensor import arranging, composites
from stepwell_tensor.api.arguments import (
    Axes,
    Extents,
    as_extents,
    as_scalar,
    axes_in,
    axis_in,
    demand,
    listed,
    rank_of,
)
from stepwell_tensor.builders import reindex
from stepwell_tensor.failures import Failure

_NO_RESHAPE = Failure("ValueError", "cannot reshape {} elements into {}")
_AMBIGUOUS = Failure("ValueError", "cannot infer an extent beside one of 0")
_WINDOW_TOO_WIDE = Failure("ValueError", "a window of {} does not fit an extent of {}")


def transpose(x: Value, axes: Sequence[int] | None = None) -> Value:
    """Permute the axes, by default into reverse order."""
    rank = rank_of(x)
    order = axes_in(range(rank)[::-1] if axes is None else axes, rank)
    require(len(order) == rank, f"{x.type} needs {rank} axes")
    return arranging.transpose(x, order)


def reshape(x: Value, shape: Extents) -> Value:
    """The same elements in row-major order. One extent may be -1, and is then inferred."""
    rank_of(x)
    old, given = extents_of(x), listed(shape)
    size, inferred = index(product(old)), [at for at, n in enumerate(given) if n == -1]
    require(len(inferred) <= 1, "only one extent can be inferred")
    new = as_extents([n for n in given if n != -1])
    if inferred:
        known = index(product(new))
        demand(_AMBIGUOUS, known > 0)
        exact, rest = product(old).divide(product(new))
        new.insert(inferred[0], index(exact) if rest == 0 else size // known)
    demand(_NO_RESHAPE, size.eq(product(new)), size, product(new))
    return reindex(x, new, lambda *at: delinearize(linearize(at, new), old))


def expand_dims(x: Value, axis: Axes) -> Value:
    """Insert axes of extent 1."""
    rank = rank_of(x) + len(listed(axis))
    added, old = axes_in(axis, rank), iter(extents_of(x))
    extents = [index(1) if at in added else next(old) for at in range(rank)]
    return reindex(x, extents, lambda *point: [i for at, i in enumerate(point) if at not in added])


def flip(x: Value, axis: Axes = None) -> Value:
    """Reverse the order of elements along these axes, by default all."""
    axes, extents = axes_in(axis, rank_of(x)), extents_of(x)

    def place(*point: Value) -> list[Value]:
        return [extents[at] - 1 - i if at in axes else i for at, i in enumerate(point)]

    return reindex(x, extents, place)


def tile(x: Value, reps: Extents) -> Value:
    """Repeat the whole tensor so many times along each axis."""
    counts = as_extents(reps)
    rank = max(rank_of(x), len(counts))
    old = extents_of(x)
    padded = ([*[index(1)] * (rank - len(each)), *each] for each in (old, counts))
    extents = [n * count for n, count in zip(*padded, strict=True)]
    added = rank - len(old)
    return reindex(x, extents, lambda *at: [i % n for i, n in zip(at[added:], old, strict=True)])


def sliding_windows(
    x: Value, window: Extents, strides: int | Sequence[int] = 1, dilation: int | Sequence[int] = 1
) -> Value:
    """`sliding_window_view` over the last axes: the positions, then the axes of the window."""
    sizes = as_extents(window)
    count, leading = len(sizes), rank_of(x) - len(sizes)
    steps, gaps, old = listed(strides, count), listed(dilation, count), extents_of(x)
    require(leading >= 0, f"{x.type} has fewer axes than the window")
    require(len(steps) == len(gaps) == count, "the window needs a stride and dilation per axis")
    require(all(n > 0 for n in (*steps, *gaps)), "strides and dilations must be positive")
    positions = []
    for extent, size, step, gap in zip(old[leading:], sizes, steps, gaps, strict=True):
        span = (size - 1) * gap + 1
        demand(_WINDOW_TOO_WIDE, span <= extent, span, extent)
        positions.append((extent - span) // step + 1)

    def place(*at: Value) -> list[Value]:
        moves = zip(at[leading:], steps, at[leading + count :], gaps, strict=False)
        return [*at[:leading], *(i * step + k * gap for i, step, k, gap in moves)]

    return reindex(x, [*old[:leading], *positions, *sizes], place)


def pad(x: Value, widths: Any, mode: str = "constant", value: Any = 0) -> Value:
    """Widths are constants: one for all, one (before, after) pair, or a pair for each axis."""
    given, rank = np.asarray(widths), rank_of(x)
    fits = given.shape in ((), (1,), (2,), (1, 2), (rank, 1), (rank, 2))
    require(fits and given.dtype.kind in "iu", f"{widths!r} are not widths for {x.type}")
    pairs = tuple(map(tuple, np.broadcast_to(given, (rank, 2)).tolist()))
    filler = [as_scalar(value, x.type.element)] if mode == "constant" else []
    return composites.pad(x, *filler, widths=pairs, mode=mode)


def concat(tensors: Sequence[Value], axis: int = 0) -> Value:
    """Join tensors along an axis that they have."""
    require(tensors, "there is nothing to join")
    return composites.concat(*tensors, axis=axis_in(axis, rank_of(tensors[0])))


def stack(tensors: Sequence[Value], axis: int = 0) -> Value:
    """Join tensors along a new axis."""
    return concat([expand_dims(x, axis) for x in tensors], axis)
