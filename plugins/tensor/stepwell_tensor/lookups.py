"""Read and write at coordinates that come from data. All are checked before the first is used."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell import Type, Value
from stepwell_affine.algebra import choose
from stepwell_affine.axioms import Index, from_int, index
from stepwell_affine.ranges import GREATEST
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert, merge_ranges
from stepwell_arith.types import I64, U64
from stepwell_buffer.shaped import extents_of
from stepwell_tensor.arranging import agreed
from stepwell_tensor.builders import fold, map_reduce, reindex, update
from stepwell_tensor.failures import OUT_OF_BOUNDS


def from_end_if_negative(at: Value, extent: Value) -> Value:
    return choose(at < 0, at + extent, at)


def checked_coordinate(at: Index, axis: int, extent: Value) -> Value:
    """Where Python would index."""
    at = index(at)
    OUT_OF_BOUNDS.unless((at >= -extent) & (at < extent), at, axis, extent)
    return from_end_if_negative(at, extent)


def checked_point(tensor: Value, point: Sequence[Index]) -> list[Value]:
    return list(map(checked_coordinate, point, range(len(point)), extents_of(tensor)))


def _widened(number: Value) -> Value:
    """As an i64. An unsigned number that is too large stays out of bounds."""
    if number.type is U64:
        number = arith.minimum(number, arith.constant(GREATEST, U64))
    return convert(number, I64)


def extremes_of(
    extents: Sequence[Value],
    number: Callable[[Sequence[Value]], Value],
    type: Type = I64,
    reduce: Callable[..., Sequence[Value]] = map_reduce,
) -> list[Value]:
    """The least of the numbers over a grid and 0, and the greatest of them and -1, as indices."""

    def step(_: Sequence[Value], at: Sequence[Value], so_far: Sequence[Value]) -> list[Value]:
        return merge_ranges(so_far[0], so_far[1], number(at), number(at))

    initial = [arith.constant(limit, type) for limit in (0, -1)]
    return [from_int(convert(x, I64)) for x in reduce([], extents, initial, step, merge_ranges)]


def bounds_test(least: Value, greatest: Value, extent: Value) -> tuple[Value, Value]:
    """Whether both are in bounds, and the one to name if not."""
    return (least >= -extent) & (greatest < extent), choose(least >= -extent, greatest, least)


def _check_indices(indices: Value, axis: int, extent: Value) -> None:
    least, greatest = extremes_of(extents_of(indices), lambda at: _widened(indices[at]))
    OUT_OF_BOUNDS.unless(*bounds_test(least, greatest, extent), axis, extent)


class _Selection:
    """The elements that index tensors pick along the axes from `axis` on. Building one checks."""

    def __init__(self, tensor: Value, indices: Sequence[Value], axis: int) -> None:
        extents = extents_of(tensor)
        picked = agreed(*map(extents_of, indices))
        self.lookups = list(zip(indices, extents[axis:], strict=False))
        for along, (numbers, extent) in enumerate(self.lookups, axis):
            _check_indices(numbers, along, extent)
        self.extents = [*extents[:axis], *picked, *extents[axis + len(indices) :]]
        self.start, self.stop = axis, axis + len(picked)

    def place(self, *point: Value) -> list[Value]:
        inner = point[self.start : self.stop]
        found = [
            from_end_if_negative(from_int(_widened(numbers[inner])), extent)
            for numbers, extent in self.lookups
        ]
        return [*point[: self.start], *found, *point[self.stop :]]


def gather(source: Value, indices: Sequence[Value], axis: int) -> Value:
    selection = _Selection(source, indices, axis)
    return reindex(source, selection.extents, selection.place)


def scatter(
    target: Value,
    values: Value,
    indices: Sequence[Value],
    axis: int,
    combine: Callable[[Value, Value], Value] | None = None,
    in_place: bool = False,
) -> Value:
    """Loops keep duplicates in order, and the axes after the indexed ones are one window."""
    selection = _Selection(target, indices, axis)
    extents = agreed(selection.extents, extents_of(values))

    def step(outer: Sequence[Value], carried: Sequence[Value]) -> Value:
        start = selection.place(*outer)

        def change(*inner: Value) -> tuple[Value, Sequence[Value]]:
            value, at = values[[*outer, *inner]], [*start, *inner]
            return combine(carried[0][at], value) if combine else value, at

        return update(carried[0], extents[selection.stop :], change, in_place)

    return fold(extents[: selection.stop], [target], step)[0]
