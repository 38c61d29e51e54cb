"""Reductions and running reductions. The result has the element type of the input."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from stepwell import BOOL, Body, Value, types_of
from stepwell.builder import Yields, as_values
from stepwell.structure import unwrap
from stepwell_affine.algebra import linearize, product
from stepwell_affine.axioms import INDEX, Index, index
from stepwell_affine.ranges import GREATEST
from stepwell_arith import axioms as arith
from stepwell_arith.operators import where
from stepwell_arith.types import F64, I64, kind_of
from stepwell_buffer.shaped import extents_of, shape_of
from stepwell_tensor import builders, composites
from stepwell_tensor.api.arguments import (
    Axes,
    as_extents,
    as_index,
    as_scalar,
    axes_in,
    axis_in,
    demand,
    listed,
    rank_of,
)
from stepwell_tensor.api.elementwise import astype
from stepwell_tensor.api.shapes import expand_dims, reshape
from stepwell_tensor.failures import Failure

_NO_IDENTITY = Failure("ValueError", "a reduction with no identity needs at least one element")


def map_reduce(
    parallel: Sequence[Index],
    reduced: Sequence[Index],
    inputs: Sequence[tuple[Value, Callable[..., Any]]],
    initial: Sequence[Value],
    combine: Callable[..., Yields],
    merge: Callable[..., Yields] | None = None,
    epilogue: Callable[..., Yields] | None = None,
    orders: Sequence[Sequence[int]] = (),
) -> Any:
    """Build a `tensor.map_reduce`. Several results come as a tuple.

    Each input is a tensor and its index map, from the parallel and then the reduced coordinates.
    `combine(*accumulators, *elements)` gives the next accumulators. `merge(*ours, *theirs)` allows
    any order, and must be associative and commutative with `initial` as its identity.
    """
    outer, inner, carried = as_extents(parallel), as_extents(reduced), types_of(initial)

    def region(index_map: Callable[..., Any]) -> Body:
        grid = [INDEX] * (len(outer) + len(inner))
        return Body(grid, lambda *at: [as_index(each) for each in listed(index_map(*at))])

    regions = [region(index_map) for _, index_map in inputs]
    regions.append(Body([*carried, *(x.type.element for x, _ in inputs)], combine))
    attrs: dict[str, Any] = {"shape": shape_of(outer), "reduced": len(inner)}
    for name, function, takes in (("merge", merge, carried * 2), ("epilogue", epilogue, carried)):
        if function:
            regions.append(Body(takes, function))
            attrs[name] = True
    if orders:
        attrs["orders"] = tuple(map(tuple, orders))
    operands = (*outer, *inner, *(x for x, _ in inputs), *initial)
    return unwrap(composites.map_reduce.emit(*operands, regions=regions, **attrs))


def add_term(total: Value, term: Value) -> Value:
    return arith.accumulate(total, term) if kind_of(total.type) == "f" else total + term


class _Reduction:
    """A tensor with some axes marked for reducing."""

    def __init__(self, x: Value, axis: Axes, keepdims: bool) -> None:
        self.x, self.keepdims = x, keepdims
        self.axes, self.extents = sorted(axes_in(axis, rank_of(x))), extents_of(x)
        self.count = index(product([self.extents[at] for at in self.axes]))

    def run(
        self,
        initial: Sequence[Value],
        combine: Callable[..., Yields],
        merge: Callable[..., Yields],
        epilogue: Callable[..., Yields] | None = None,
        beside: Sequence[Value] = (),
    ) -> Value:
        kept = [at for at in range(len(self.extents)) if at not in self.axes]
        dims = [[*kept, *self.axes].index(at) for at in range(len(self.extents))]
        inputs = [(x, lambda *point: [point[dim] for dim in dims]) for x in (self.x, *beside)]
        outer, inner = ([self.extents[at] for at in axes] for axes in (kept, self.axes))
        (result,) = as_values(map_reduce(outer, inner, inputs, initial, combine, merge, epilogue))
        return expand_dims(result, self.axes) if self.keepdims else result

    def fold(self, identity: Any, combine: Callable[[Value, Value], Value]) -> Value:
        return self.run([arith.constant(identity, self.x.type.element)], combine, combine)

    def farthest(self, side: int) -> Any:
        """The least (0) or the greatest (1) element, from which a search for the other starts."""
        demand(_NO_IDENTITY, self.count > 0)
        element = self.x.type.element
        limits = {"f": (-math.inf, math.inf), "b": (False, True)}.get(kind_of(element))
        return (limits or element.limits)[side]

    def position(self, side: int, beats: Callable[[Value, Value], Value]) -> Value:
        """Where the first of the best elements is. A NaN beats every number."""

        def best(ours: Value, here: Value, theirs: Value, there: Value) -> list[Value]:
            is_tie = ours.eq(theirs) | (ours.ne(ours) & theirs.ne(theirs))
            wins = where(is_tie, there < here, beats(theirs, ours) | theirs.ne(theirs))
            return [where(wins, theirs, ours), where(wins, there, here)]

        def numbered(*point: Value) -> Value:
            grid = [self.extents[at] for at in self.axes]
            return as_scalar(linearize([point[at] for at in self.axes], grid), I64)

        worst = arith.constant(self.farthest(side), self.x.type.element)
        initial = [worst, arith.constant(GREATEST, I64)]
        numbers = builders.generate(self.extents, numbered)
        return self.run(initial, best, best, lambda _, found: found, numbers)


def sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The sum, in any order."""
    reduction = _Reduction(x, axis, keepdims)
    return reduction.run([arith.constant(0, x.type.element)], add_term, arith.add)


def prod(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The product, in any order."""
    return _Reduction(x, axis, keepdims).fold(1, arith.mul)


def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The mean. That of integers or bools is float64."""
    rank_of(x)
    x = x if kind_of(x.type.element) == "f" else astype(x, F64)
    reduction, element = _Reduction(x, axis, keepdims), x.type.element
    count = as_scalar(reduction.count, element)
    return reduction.run([arith.constant(0, element)], add_term, arith.add, lambda s: s / count)


def max(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The greatest element, or NaN if there is one."""
    reduction = _Reduction(x, axis, keepdims)
    return reduction.fold(reduction.farthest(0), arith.maximum)


def min(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The least element, or NaN if there is one."""
    reduction = _Reduction(x, axis, keepdims)
    return reduction.fold(reduction.farthest(1), arith.minimum)


def argmax(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """The position of the first greatest element, as int64."""
    return _Reduction(x, axis, keepdims).position(0, operator.gt)


def argmin(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """The position of the first least element, as int64."""
    return _Reduction(x, axis, keepdims).position(1, operator.lt)


def any(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Whether some element is not zero."""
    return _Reduction(astype(x, BOOL), axis, keepdims).fold(False, arith.or_)


def all(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Whether no element is zero."""
    return _Reduction(astype(x, BOOL), axis, keepdims).fold(True, arith.and_)


def scan(x: Value, combine: Callable[[Value, Value], Value], axis: int = 0) -> Value:
    """`ufunc.accumulate`, in order, for any `combine(so_far, element)`."""
    axis = axis_in(axis, rank_of(x))
    return composites.scan.emit(x, regions=[Body([x.type.element] * 2, combine)], axis=axis)[0]


def cumsum(x: Value, axis: int | None = None) -> Value:
    """Running sums along an axis, or over the flattened tensor."""
    return scan(reshape(x, -1), arith.add) if axis is None else scan(x, arith.add, axis)
