"""Counted loops, parallel loops and reductions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from stepwell import (
    Body,
    Effect,
    Op,
    Region,
    Replacement,
    Type,
    Value,
    axiom,
    inline,
    require,
    types_of,
)
from stepwell.builder import Yields, as_values
from stepwell.ir import without_tokens
from stepwell.structure import (
    CALLS,
    CARRIES,
    CheckFailed,
    Runnable,
    forward_unchanged_values,
    require_region,
    unwrap,
)
from stepwell_affine.axioms import INDEX, Index, index, require_indices
from stepwell_affine.ranges import BOUNDS, GREATEST, Bounds, at_most, form, less
from stepwell_arith.types import I64, is_scalar


def _require_counter(*types: Type) -> Type:
    require(set(types) in ({INDEX}, {I64}), "the bounds must be indices, or all i64")
    return types[0]


@axiom("affine.for")
def for_(start: Type, stop: Type, *initial: Type, regions: Sequence[Region], step: int = 1) -> Any:
    """Run the region for start, start + step and so on below stop, carrying values along."""
    require(type(step) is int and 0 < step <= GREATEST, "`step` must be a positive 64-bit integer")
    require_region(regions, (_require_counter(start, stop), *initial), initial)
    return initial


@for_.semantics
def _(start: Any, stop: Any, *carried: Any, regions: Sequence[Runnable], step: int = 1) -> Any:
    for i in range(start, stop, step):
        carried = regions[0](type(start)(i), *carried)
    return unwrap(carried)


CARRIES.implement(for_)(lambda op: len(op.operands) - 2)


@BOUNDS.implement(for_)
def _(op: Op, value: Value) -> Bounds:
    if not value.is_param or value.index:
        return Bounds()
    start, stop = map(form, op.operands[:2])
    step, span = op.attrs.get("step", 1), stop - start
    if (count := span.constant) is not None:
        return Bounds([start], [start + (count - 1) // step * step])
    return Bounds([start], [stop - (step if span.divide(form(step))[1] == 0 else 1)])


def _known_trips(start: Value, stop: Value, step: int) -> int | None:
    """0 or 1, if the loop is known to run that often."""
    if start.type is not INDEX:
        return None
    if at_most(stop, start):
        return 0
    return 1 if less(start, stop) and at_most(stop, form(start) + step) else None


@for_.normalizer
def drop_loop_of_one_trip(op: Op) -> Replacement:
    start, stop, *initial = op.operands
    trips = _known_trips(start, stop, op.attrs.get("step", 1))
    return None if trips is None else inline(op.regions[0], start, *initial) if trips else initial


for_.normalizer(forward_unchanged_values)


def for_range(
    start: Index,
    stop: Index,
    body: Callable[..., Yields],
    initial: Sequence[Value] = (),
    step: int = 1,
) -> Sequence[Value]:
    """Build a `for`: `body(i, *carried)` returns the next carried values."""
    start, stop = index(start), index(stop)
    if (trips := _known_trips(start, stop, step)) is not None:
        return as_values(body(start, *initial)) if trips else initial
    region = Body((start.type, *types_of(initial)), body)
    return for_.emit(
        start, stop, *initial, regions=[region], **({"step": step} if step > 1 else {})
    )


def fold(
    extents: Sequence[Index],
    initial: Sequence[Value],
    step: Callable[[Sequence[Value], Sequence[Value]], Yields],
) -> Sequence[Value]:
    """Loops over a grid in row-major order: `step(point, carried)` gives the next values."""

    def nest(point: Sequence[Value], carried: Sequence[Value]) -> Sequence[Value]:
        if len(point) == len(extents):
            return as_values(step(point, carried))
        return for_range(0, extents[len(point)], lambda i, *rest: nest([*point, i], rest), carried)

    return nest([], initial)


@axiom("affine.parallel")
def parallel(count: Type, *, regions: Sequence[Region]) -> None:
    """Run the region for each task number below the count, in any order and on any threads.

    If checks fail, that of the lowest task counts, and later tasks may or may not have run.
    """
    require_region(regions, (_require_counter(count),), ())


@parallel.semantics
def _(count: Any, *, regions: Sequence[Runnable]) -> Any:
    # Backwards, so that a test notices tasks that depend on their order.
    earliest = None
    for task in reversed(range(count)):
        try:
            regions[0](type(count)(task))
        except CheckFailed as failure:
            earliest = failure
    if earliest:
        raise earliest
    return ()


def in_parallel(count: Index, body: Callable[[Value], Yields]) -> None:
    if index(count).constant == 1:
        body(index(0))
    else:
        parallel.emit(index(count), regions=[Body((INDEX,), body)])


@axiom("affine.spawn", effects=Effect.ANY)
def spawn(count: Type, *args: Type, callee: str) -> None:
    """`parallel` with its region outlined: the callee takes the task number, then the rest."""
    _require_counter(count)
    require(isinstance(callee, str), "`callee` must be a string")


@spawn.semantics
def _(count: Any, *args: Any, callee: Runnable) -> Any:
    assert parallel.evaluate
    return parallel.evaluate(count, regions=[lambda task: callee(task, *args)])


CALLS.implement(spawn)(lambda op: (types_of(without_tokens(op.operands)), ()))


@axiom("affine.reduce", by_structure=True)
def reduce(*operands: Type, regions: Sequence[Region], rank: int, **decisions: Any) -> Any:
    """Fold over a grid. The operands are `rank` extents, then the accumulators' first values.

    The first region takes the coordinates and the accumulators, and yields the next accumulators.
    The second merges two sets of accumulators. Merging must be associative and commutative with
    the first values as its identity, because the grid may be split over lanes and threads. Each
    set of accumulators still meets its points in rising order. For a fold that keeps one order over
    all points, use `for`. If checks fail at several points, any one of them counts.
    """
    require(type(rank) is int and 0 <= rank < len(operands), "`rank` leaves no accumulator")
    require_indices(*operands[:rank])
    initial = operands[rank:]
    require(all(map(is_scalar, initial)), "the accumulators must be scalars")
    require(len(regions) == 2, "it needs a step region and a merge region")
    require_region(regions[:1], operands, initial)
    require_region(regions[1:], initial * 2, initial)
    others = regions[0].effects & ~Effect.FAIL | regions[1].effects
    require(not others & ~Effect.READ, "its regions may only read, and its step may check")
    return initial


@reduce.semantics
def _(*operands: Any, regions: Sequence[Runnable], rank: int) -> Any:
    accumulators = operands[rank:]
    for point in grid(operands[:rank]):
        accumulators = regions[0](*point, *accumulators)
    return unwrap(accumulators)


def grid(extents: Sequence[int]) -> itertools.product[tuple[int, ...]]:
    return itertools.product(*map(range, extents))


def coordinate_bounds(extents: Sequence[Value], value: Value) -> Bounds:
    """For ops whose first region takes one coordinate for each of these extents."""
    is_coordinate = value.is_param and value.index < len(extents)
    return Bounds([0], [form(extents[value.index]) - 1]) if is_coordinate else Bounds()


BOUNDS.implement(parallel)(lambda op, value: coordinate_bounds(op.operands, value))
BOUNDS.implement(reduce)(lambda op, value: coordinate_bounds(reduce_extents(op), value))


def reduce_extents(op: Op) -> tuple[Value, ...]:
    return op.operands[: op.attrs["rank"]]


def reduce_over(
    extents: Sequence[Index],
    initial: Sequence[Value],
    step: Callable[..., Yields],
    merge: Callable[..., Yields],
    **decisions: Any,
) -> Sequence[Value]:
    """Build a `reduce`: `step(*coordinates, *accumulators)` and `merge(*ours, *theirs)`."""
    operands = (*map(index, extents), *initial)
    regions = [Body(types_of(operands), step), Body(types_of(initial) * 2, merge)]
    return reduce.emit(*operands, regions=regions, rank=len(extents), **decisions)


@reduce.normalizer
def drop_trivial_axes(op: Op) -> Replacement:
    extents = reduce_extents(op)
    initial = op.operands[len(extents) :]
    if any(extent.constant == 0 for extent in extents):
        return initial
    kept = [extent for extent in extents if extent.constant != 1]
    if kept and (len(kept) == len(extents) or len(op.attrs) > 1):
        return None

    def step(*args: Value) -> Yields:
        rest = iter(args)
        point = [index(0) if extent.constant == 1 else next(rest) for extent in extents]
        return inline(op.regions[0], *point, *rest)

    if not kept:
        return step(*initial)
    return reduce_over(kept, initial, step, lambda *both: inline(op.regions[1], *both))
