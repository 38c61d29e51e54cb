"""Build what depends on how a buffer lies in memory: strides, positions, views and duplicates."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell import Value
from stepwell_affine.algebra import linearize, maximum, product
from stepwell_affine.axioms import Index, index
from stepwell_affine.forms import Form
from stepwell_arith.types import part_of
from stepwell_buffer.axioms import DENSE, BufferType, alloc, copy, stride, view
from stepwell_buffer.shaped import extents_of, shape_of


def strided(
    buffer: Value, offset: Index, strides: Sequence[Index], extents: Sequence[Index]
) -> Value:
    """Build a strided `view`, whose type holds those strides and extents that are constants."""
    type = BufferType(buffer.type.element, shape_of(extents), shape_of(strides), buffer.type.space)
    return view(buffer, *map(index, (offset, *strides, *extents)), type=type)


def view_of_parts(buffer: Value) -> Value:
    """A buffer of complex numbers as one of real numbers, with a last axis of extent 2."""
    old, extents = buffer.type, [*extents_of(buffer), index(2)]
    strides = [] if old.is_dense else [*(2 * n for n in strides_of(buffer)), index(1)]
    declared = DENSE if old.is_dense else shape_of(strides)
    type = BufferType(part_of(old.element), (*old.shape, 2), declared, old.space)
    return view(buffer, *([index(0), *strides] if strides else ()), *extents, type=type)


def strides_of(buffer: Value) -> list[Value]:
    if buffer.type.is_dense:
        return dense_strides(extents_of(buffer))
    return [stride(buffer, axis=axis) for axis in range(len(buffer.type.shape))]


def dense_strides(extents: Sequence[Value]) -> list[Value]:
    return [index(product(extents[axis + 1 :])) for axis in range(len(extents))]


def position(
    buffer: Value,
    coordinates: Sequence[Index],
    extents: Callable[[Value], Sequence[Value]] = extents_of,
    strides: Callable[[Value], Sequence[Value]] = strides_of,
) -> Value:
    """How many elements in memory lie between a buffer's first and the one at these coordinates.

    A phase that has taken the buffer apart says how to find its extents and strides.
    """
    if buffer.type.is_dense:
        return linearize(coordinates, extents(buffer))
    steps = zip(coordinates, strides(buffer), strict=True)
    return index(sum(map(product, steps), Form.of(0)))


def duplicate(buffer: Value) -> Value:
    """A new buffer with the same type and elements."""
    type, extents = buffer.type, extents_of(buffer)
    if type.is_dense:
        fresh = alloc(*extents, type=type)
    else:
        strides, last = strides_of(buffer), [maximum(extent - 1, 0) for extent in extents]
        spans = [n * step for n, step in zip(last, strides, strict=True)]
        before = sum((maximum(-span, 0) for span in spans), index(0))
        size = sum((maximum(span, 0) for span in spans), before + 1)
        memory = alloc(size, type=BufferType(type.element, shape_of([size]), DENSE, type.space))
        fresh = view(memory, before, *strides, *extents, type=type)
    copy.emit(fresh, buffer)
    return fresh
