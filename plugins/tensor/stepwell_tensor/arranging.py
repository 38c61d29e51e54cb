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
from stepwell_affine.ranges import at_most
from stepwell_arith.operators import where
from stepwell_buffer.shaped import extents_of
from stepwell_tensor.builders import generate, reindex
from stepwell_tensor.failures import MISMATCH, NO_BROADCAST, NOTHING_TO_REPEAT

type Reader = Callable[[Sequence[Value]], Value]
type Fits = Callable[[Value], bool]
"""Whether the borders of an axis are known to be no wider than this."""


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


def _edge(at: Value, extent: Value, fits: Fits) -> Value:
    return minimum(maximum(at, 0), extent - 1)


def _reflect(at: Value, extent: Value, fits: Fits) -> Value:
    period = maximum(2 * extent - 2, 1)
    phase = maximum(at, -at) if fits(extent - 1) else at % period
    return minimum(phase, period - phase)


def _symmetric(at: Value, extent: Value, fits: Fits) -> Value:
    phase = maximum(at, -1 - at) if fits(extent) else at % (2 * extent)
    return minimum(phase, 2 * extent - 1 - phase)


def _wrap(at: Value, extent: Value, fits: Fits) -> Value:
    if fits(extent):
        return choose(at < 0, at + extent, choose(at < extent, at, at - extent))
    return at % extent


# From a coordinate outside an extent, to the one inside that it repeats.
REPEATED: dict[str, Callable[[Value, Value, Fits], Value]] = {
    "constant": _edge,
    "edge": _edge,
    "reflect": _reflect,
    "symmetric": _symmetric,
    "wrap": _wrap,
}


class Padding:
    """Borders around a grid. Building one checks. No width may be negative.

    `is_at_most` says whether one index is known not to exceed another.
    """

    def __init__(
        self,
        inner: Sequence[Value],
        widths: Sequence[tuple[Index, Index]],
        mode: str,
        is_at_most: Callable[[Index, Index], bool] = at_most,
    ) -> None:
        self.inner, self.widths, self.mode, self.is_at_most = inner, widths, mode, is_at_most
        self.axes = [axis for axis, pair in enumerate(widths) if maximum(*pair).constant != 0]
        self.extents = [n + first + last for n, (first, last) in zip(inner, widths, strict=True)]
        if mode != "constant":
            for axis in self.axes:
                NOTHING_TO_REPEAT.unless((inner[axis] > 0) | maximum(*widths[axis]).eq(0))

    def _fits(self, axis: int, limit: Value) -> bool:
        return all(self.is_at_most(width, limit) for width in self.widths[axis])

    def element(self, read: Reader, point: Sequence[Value], value: Value | None) -> Value:
        """`value` goes with the mode "constant"."""
        inner = self.inner
        at = [i - before for i, (before, _) in zip(point, self.widths, strict=True)]
        nearest = list(at)
        for axis in self.axes:
            fits = functools.partial(self._fits, axis)
            nearest[axis] = REPEATED[self.mode](at[axis], inner[axis], fits)
        if value is None or not self.axes:
            return read(nearest)
        tests = ((at[axis] >= 0) & (at[axis] < inner[axis]) for axis in self.axes)
        is_inside = functools.reduce(operator.and_, tests)
        if all(self.is_at_most(1, inner[axis]) for axis in self.axes):
            return where(is_inside, read(nearest), value)
        return branch(is_inside, lambda: read(at), lambda: value)[0]  # it may have no element


def pad(
    source: Value, widths: Sequence[tuple[Index, Index]], mode: str, value: Value | None = None
) -> Value:
    padding = Padding(extents_of(source), widths, mode)
    return generate(padding.extents, lambda *at: padding.element(source.__getitem__, at, value))[0]


def joined(parts: Sequence[tuple[Reader, Value]], axis: int) -> tuple[Reader, Value]:
    """Readers, each with its extent along the axis, one after another."""
    parts = [(read, length) for read, length in parts if length.constant != 0] or parts[:1]
    starts = list(itertools.accumulate((length for _, length in parts), initial=index(0)))

    def element(point: Sequence[Value], low: int, high: int) -> Value:
        if high - low == 1:
            read, length = parts[low]
            along = index(0) if length.constant == 1 else point[axis] - starts[low]
            return read([*point[:axis], along, *point[axis + 1 :]])
        middle = (low + high) // 2
        return branch(
            point[axis] < starts[middle],
            lambda: element(point, low, middle),
            lambda: element(point, middle, high),
        )[0]

    return lambda point: element(point, 0, len(parts)), starts[-1]


def concat(parts: Sequence[Value], axis: int) -> Value:
    shared = agreed(*(_without(extents_of(part), axis) for part in parts))
    read, length = joined([(part.__getitem__, extents_of(part)[axis]) for part in parts], axis)
    return generate([*shared[:axis], length, *shared[axis:]], lambda *point: read(point))[0]


def _without(extents: Sequence[Value], axis: int) -> list[Value]:
    return [*extents[:axis], *extents[axis + 1 :]]
