"""Transpose, broadcast, pad and join: checks, then one `generate` that readers can absorb."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

from stepwell import Value
from stepwell.structure import branch
from stepwell_affine.algebra import choose, maximum, minimum
from stepwell_affine.axioms import Index, index, likely
from stepwell_affine.ranges import at_most, less
from stepwell_arith.operators import where
from stepwell_buffer.shaped import extents_of
from stepwell_tensor.builders import generate, reindex
from stepwell_tensor.failures import MISMATCH, NO_BROADCAST, NOTHING_TO_REPEAT


def agreed(first: Sequence[Value], *others: Sequence[Value]) -> list[Value]:
    """Check that lists of extents are equal. Returns one, with every constant that any has."""
    known = list(first)
    for other in others:
        for axis, (ours, theirs) in enumerate(zip(first, other, strict=True)):
            MISMATCH.unless(ours.eq(theirs), ours, theirs)
            if known[axis].constant is None and theirs.constant is not None:
                known[axis] = theirs
    return known


def transpose(source: Value, axes: Sequence[int]) -> Value:
    if list(axes) == sorted(axes):
        return source
    extents, inverse = extents_of(source), sorted(range(len(axes)), key=axes.__getitem__)
    return reindex(source, [extents[a] for a in axes], lambda *at: [at[a] for a in inverse])


def broadcast(source: Value, extents: Sequence[Index]) -> Value:
    added = len(extents) - len(source.type.shape)
    steps = list(map(_step, extents_of(source), map(index, extents[added:])))
    return reindex(source, extents, lambda *at: list(map(operator.mul, at[added:], steps)))


def _step(have: Value, want: Value) -> Value:
    """1 along an axis that is read through, and 0 along one that repeats."""
    if have.constant == 1:
        return index(0)
    NO_BROADCAST.unless(have.eq(want) | have.eq(1), have, want)
    if have.constant is not None:
        return index(1)
    return likely(choose(have.eq(want), 1, 0), value=1)


def _edge(at: Value, extent: Value, reach: Value) -> Value:
    return minimum(maximum(at, 0), extent - 1)


def _reflect(at: Value, extent: Value, reach: Value) -> Value:
    period = maximum(2 * extent - 2, 1)
    phase = maximum(at, -at) if less(reach, extent) else at % period
    return minimum(phase, period - phase)


def _wrap(at: Value, extent: Value, reach: Value) -> Value:
    if at_most(reach, extent):
        return choose(at < 0, at + extent, choose(at < extent, at, at - extent))
    return at % extent


# From a coordinate at most `reach` outside an extent, to the one inside that it repeats.
_REPEATED: dict[str, Callable[[Value, Value, Value], Value]] = {
    "constant": _edge,
    "edge": _edge,
    "reflect": _reflect,
    "wrap": _wrap,
}


def pad(
    source: Value, widths: Sequence[tuple[Index, Index]], mode: str, value: Value | None = None
) -> Value:
    """`value` goes with the mode "constant". No width may be negative."""
    inner = extents_of(source)
    reach = [maximum(*pair) for pair in widths]
    padded = [axis for axis, most in enumerate(reach) if most.constant != 0]
    if value is None:
        for axis in padded:
            NOTHING_TO_REPEAT.unless((inner[axis] > 0) | reach[axis].eq(0))

    def element(*point: Value) -> Value:
        at = [i - before for i, (before, _) in zip(point, widths, strict=True)]
        nearest = list(at)
        for axis in padded:
            nearest[axis] = _REPEATED[mode](at[axis], inner[axis], reach[axis])
        if value is None or not padded:
            return source[nearest]
        tests = ((at[axis] >= 0) & (at[axis] < inner[axis]) for axis in padded)
        is_inside = functools.reduce(operator.and_, tests)
        if all(less(0, inner[axis]) for axis in padded):
            return where(is_inside, source[nearest], value)
        return branch(is_inside, lambda: source[at], lambda: value)[0]  # it may have no element

    outer = [n + before + after for n, (before, after) in zip(inner, widths, strict=True)]
    return generate(outer, element)[0]


def concat(parts: Sequence[Value], axis: int) -> Value:
    shared = agreed(*(_without(extents_of(part), axis) for part in parts))
    parts = [part for part in parts if part.type.shape[axis] != 0] or parts[:1]
    lengths = (extents_of(part)[axis] for part in parts)
    starts = list(itertools.accumulate(lengths, initial=index(0)))

    def element(point: Sequence[Value], low: int, high: int) -> Value:
        if high - low == 1:
            return parts[low][[*point[:axis], point[axis] - starts[low], *point[axis + 1 :]]]
        middle = (low + high) // 2
        return branch(
            point[axis] < starts[middle],
            lambda: element(point, low, middle),
            lambda: element(point, middle, high),
        )[0]

    extents = [*shared[:axis], starts[-1], *shared[axis:]]
    return generate(extents, lambda *point: element(point, 0, len(parts)))[0]


def _without(extents: Sequence[Value], axis: int) -> list[Value]:
    return [*extents[:axis], *extents[axis + 1 :]]
