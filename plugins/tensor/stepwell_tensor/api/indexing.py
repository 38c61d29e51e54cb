"""Slices, single elements, and elements that other tensors pick."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stepwell import Body, Value, require
from stepwell_affine.algebra import ceildiv, maximum, minimum
from stepwell_affine.axioms import INDEX, index
from stepwell_buffer.shaped import extents_of
from stepwell_tensor import axioms, builders, composites
from stepwell_tensor.api.arguments import as_index, as_scalar, axis_in, listed, rank_of
from stepwell_tensor.api.creation import full
from stepwell_tensor.api.elementwise import broadcast_arrays, common_extents, stretch
from stepwell_tensor.axioms import TensorType, is_tensor
from stepwell_tensor.lookups import checked_coordinate, from_end_if_negative


class _Window(NamedTuple):
    extents: list[Value]
    place: Callable[..., list[Value]]


def _span(key: slice, extent: Value) -> tuple[Value, int, Value]:
    """The start, step and length of a slice, which is clipped as Python clips it."""
    step = 1 if key.step is None else key.step
    require(isinstance(step, int) and step, "a slice's step must be a constant other than 0")
    low, high = (index(0), extent) if step > 0 else (index(-1), extent - 1)

    def clipped(given: Any, default: Value) -> Value:
        if given is None:
            return default
        return minimum(maximum(from_end_if_negative(as_index(given), extent), low), high)

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = clipped(key.start, first), clipped(key.stop, last)
    return start, step, ceildiv(maximum(stop - start if step > 0 else start - stop, 0), abs(step))


def _window(x: Value, key: Sequence[Any]) -> _Window:
    """What NumPy's basic indexing selects."""
    old, parts = extents_of(x), list(key if ... in key else [*key, ...])
    missing = len(old) - sum(part is not None and part is not ... for part in parts)
    require(missing >= 0 and parts.count(...) == 1, f"too many indices for {x.type}")
    parts[parts.index(...) : parts.index(...) + 1] = [slice(None)] * missing
    extents: list[Value] = []
    lines: list[tuple[Value, int, int]] = []  # for each old axis: start, step, and the new axis
    for part in parts:
        if part is None:
            extents.append(index(1))
        elif isinstance(part, slice):
            start, step, length = _span(part, old[len(lines)])
            lines.append((start, step, len(extents)))
            extents.append(length)
        else:
            lines.append((checked_coordinate(as_index(part), len(lines), old[len(lines)]), 0, 0))
    return _Window(
        extents,
        lambda *at: [start + at[axis] * step if step else start for start, step, axis in lines],
    )


def _is_point(x: Value, key: Sequence[Any]) -> bool:
    is_whole = any(part is None or part is ... or isinstance(part, slice) for part in key)
    return len(key) == rank_of(x) and not is_whole


def get(x: Value, key: Any) -> Value:
    """`x[key]`, with every integer checked. One integer for each axis gives a scalar."""
    parts = listed(key)
    if _is_point(x, parts):
        return composites.checked_get(x, *map(as_index, parts))
    return builders.reindex(x, *_window(x, parts))


def set(x: Value, key: Any, value: Any) -> Value:
    """The tensor as it would be after `x[key] = value`."""
    parts = listed(key)
    if _is_point(x, parts):
        element = _spread(value, x, [])[()]
        return composites.checked_set(x, element, *map(as_index, parts))
    extents, place = _window(x, parts)
    source = _spread(value, x, extents)
    return builders.update(x, extents, lambda *at: (source[at], place(*at)))


def _spread(value: Any, target: Value, extents: Sequence[Value]) -> Value:
    if isinstance(value, Value) and is_tensor(value):
        return stretch(value, extents)
    return full(extents, as_scalar(value, target.type.element))


def _subscript(x: Value, key: Any) -> Value:
    """One index for each axis is a kernel's read, which cannot fail and so is not checked."""
    parts = listed(key)
    if not _is_point(x, parts):
        return get(x, parts)
    point = []
    for axis, part in enumerate(parts):
        if isinstance(part, int):
            known = x.type.shape[axis]
            require(known is None or -known <= part < known, f"{x.type} has no index {part}")
            part = from_end_if_negative(index(part), extents_of(x)[axis])
        point.append(as_index(part) if isinstance(part, Value) and part.type is not INDEX else part)
    return axioms.get(x, *map(index, point))


TensorType.operators["getitem"] = _subscript


def gather(x: Value, indices: Value | Sequence[Value], axis: int = 0) -> Value:
    """`x[:, i, j]`: integer tensors, broadcast together, index the axes from `axis` on."""
    return composites.gather(x, *broadcast_arrays(*listed(indices)), axis=axis_in(axis, rank_of(x)))


def scatter(
    x: Value,
    indices: Value | Sequence[Value],
    values: Any,
    axis: int = 0,
    combine: Callable[[Value, Value], Value] | None = None,
) -> Value:
    """The tensor after `x[:, i, j] = values`, or after `ufunc.at` if there is `combine`."""
    axis, picks, old = axis_in(axis, rank_of(x)), broadcast_arrays(*listed(indices)), extents_of(x)
    extents = [*old[:axis], *common_extents(*map(extents_of, picks)), *old[axis + len(picks) :]]
    regions = [Body([x.type.element] * 2, combine)] if combine else []
    operands = (x, _spread(values, x, extents), *picks)
    return composites.scatter.emit(*operands, regions=regions, axis=axis)[0]


def compress(x: Value, mask: Value) -> Value:
    """`x[mask]`, for a mask over the leading axes."""
    return composites.compress(x, mask)
