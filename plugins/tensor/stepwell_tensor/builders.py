"""Build tensor ops from Python functions of coordinates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from stepwell import Body, Op, Shape, Type, Value, active, types_of
from stepwell.builder import Yields, as_values
from stepwell_affine.axioms import INDEX, Index, index
from stepwell_affine.loops import fold as fold  # frontends take it from here
from stepwell_affine.loops import reduce_over
from stepwell_buffer.shaped import shape_of
from stepwell_tensor import axioms as tensor
from stepwell_tensor.axioms import TensorType


def generate(
    extents: Sequence[Index], elements: Callable[..., Yields], shape: Shape | None = None
) -> tuple[Value, ...]:
    """One tensor for each value of `elements(*coordinates)`.

    `shape` may leave extents that are constant to run time.
    """
    builder, operands = active(), tuple(map(index, extents))
    attrs: dict[str, tuple[Type, ...]] = {}
    op = Op(tensor.generate, operands, attrs, builder.location)
    with builder.inside(builder.open(op, types_of(operands))) as scope:
        region = scope.close(elements(*scope.params))
    declared = shape_of(operands) if shape is None else shape
    attrs["results"] = tuple(TensorType(value.type, declared) for value in region.yields)
    return builder.place(builder.finish(op, [region]))


def empty(element: Type, extents: Sequence[Index]) -> Value:
    return tensor.empty(*map(index, extents), type=TensorType(element, shape_of(extents)))


def splat(value: Value, extents: Sequence[Index]) -> Value:
    return generate(extents, lambda *_: value)[0]


def reindex(
    source: Value, extents: Sequence[Index], place: Callable[..., Sequence[Index]]
) -> Value:
    """A tensor whose element at each point is the source's at `place(*point)`."""
    return generate(extents, lambda *point: source[place(*point)])[0]


def update(
    target: Value,
    extents: Sequence[Index],
    change: Callable[..., tuple[Value, Sequence[Index]]],
    in_place: bool = False,
) -> Value:
    """The target with a window replaced: `change(*point)` gives a value and where it goes."""
    attrs = {"in_place": True} if in_place else {}

    def yielded(*point: Value) -> list[Value]:
        value, at = change(*point)
        return [value, *map(index, at)]

    if not extents:
        return tensor.set_(target, *yielded(), **attrs)
    body = Body([INDEX] * len(extents), yielded)
    return tensor.update.emit(target, *map(index, extents), regions=[body], **attrs)[0]


def map_reduce(
    extents: Sequence[Index],
    reduced: Sequence[Index],
    initial: Sequence[Value],
    step: Callable[[Sequence[Value], Sequence[Value], Sequence[Value]], Yields],
    merge: Callable[..., Yields] | None,
    epilogue: Callable[..., Yields] = lambda *accumulators: accumulators,
) -> Sequence[Value]:
    """A reduction for each point of `extents`: tensors, or scalars if there are no such extents.

    `step(point, reduced_point, accumulators)` gives the next accumulators, `merge` is as for
    `affine.reduce`, and `epilogue(*accumulators)` gives the elements of the results. Without
    `merge`, the reduction keeps its order.
    """
    rank = len(reduced)

    def elements(*point: Value) -> Yields:
        if merge is None:
            return epilogue(*fold(reduced, initial, partial(step, point)))
        stepper = lambda *args: step(point, args[:rank], args[rank:])  # noqa: E731
        return epilogue(*reduce_over(reduced, initial, stepper, merge))

    return generate(extents, elements) if extents else as_values(elements())
