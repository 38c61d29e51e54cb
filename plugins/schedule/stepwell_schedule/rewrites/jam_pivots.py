"""Take several trips at once of an elimination whose window shrinks towards one corner.

The few rows that become pivots meanwhile go first, trip by trip. Every other row then takes all
the trips together: in order over the few columns that they read, and in one pass over the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from stepwell import Effect, Op, Replacement, Rewriter, Rule, Value, rule
from stepwell_affine.algebra import maximum, minimum
from stepwell_affine.axioms import index
from stepwell_affine.loops import for_, for_range
from stepwell_affine.ranges import form
from stepwell_buffer.axioms import for_each, map_, memory_of, read, write
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access, accesses_in
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.rewrites.jamming import jammed
from stepwell_schedule.rewrites.trips import is_transparent

_TRIPS = 4
_FEWEST_TRIPS = 64
_HEAVIEST = 32  # instructions of a trip


class _Elimination(NamedTuple):
    """After some scalars, kernels over the window's rows and at last the update of its elements."""

    scalars: Sequence[Op]
    by_rows: Sequence[Op]
    update: Op


def _elimination(op: Op) -> _Elimination | None:
    (region,) = op.regions
    kernels = [each for each in region.ops if each.effects & ~Effect.READ or each.regions]
    if not kernels or costs.trips(op) < _FEWEST_TRIPS or costs.weight(region.ops) > _HEAVIEST:
        return None
    *by_rows, update = kernels
    if any(each.axiom is not map_ or each.attrs for each in kernels) or len(update.operands) != 2:
        return None
    is_flat = not any(inner.regions for each in kernels for inner in each.regions[0].ops)
    if not is_flat or any(each.operands != update.operands[:1] for each in by_rows):
        return None
    found = _Elimination([each for each in region.ops if each not in kernels], by_rows, update)
    return found if is_transparent(loop := Kernel(op)) and _is_legal(loop, found) else None


def _is_legal(loop: Kernel, parts: _Elimination) -> bool:
    update, k = parts.update, form(loop.op.regions[0].params[0])
    (*_, last), writes = update.regions[0].ops, [a for a in accesses_in([update]) if a.writes]
    if [access.op for access in writes] != [last] or len(writes[0].coordinates) != 2:
        return False
    own = zip(writes[0].coordinates, update.regions[0].params, strict=True)
    top, left = ((form(at) - form(axis) - k).constant for at, axis in own)
    ends = (form(extent) + k for extent in update.operands)
    if top is None or left is None or not all(loop.is_outer(*end.atoms) for end in ends):
        return False
    written, delayed = list[tuple[Value, int]](), list[tuple[Value, int]]()
    for op in loop.op.regions[0].ops:
        for access in (a for a in accesses_in([op]) if memory_of(a.buffer) in loop.written):
            if len(access.coordinates) != 2:
                return False
            if op is update and access[1:] == writes[0][1:]:
                continue
            row, column = (form(at) - k for at in access.coordinates)
            if row.constant is not None and row.constant < top and not access.writes:
                continue  # of a pivot's row, which no later trip writes
            is_own_row = bool(op.regions) and row == form(op.regions[0].params[0]) + top
            if not is_own_row or column.constant is None or column.constant > left:
                return False
            if access.writes or op is update:
                (written if access.writes else delayed).append((access.buffer, column.constant))
    is_kept = all(at <= first for b, at in delayed for other, first in written if other is b)
    return is_kept and (writes[0].buffer, left) not in delayed


def _begun(loop: Op, parts: _Elimination, k: Value) -> Rewriter:
    new = Rewriter((), {loop.regions[0].params[0]: k})
    for op in parts.scalars:
        new.visit(op)
    return new


def _in_order(loop: Op, parts: _Elimination, end: Value, k: Value) -> None:
    """One trip, over the rows that have left the window by the trip `end`."""
    new = _begun(loop, parts, k)
    for op in (*parts.by_rows, parts.update):
        for_each([end - k, *new.all(op.operands[1:])], partial(new.inline, op.regions[0]))


def _together(loop: Op, parts: _Elimination, first: Value) -> None:
    last, (body,) = first + (_TRIPS - 1), parts.update.regions
    for_range(first, last, partial(_in_order, loop, parts, last))
    trips = [_begun(loop, parts, first + n) for n in range(_TRIPS)]
    rows, columns = trips[-1].all(parts.update.operands)
    own = Access.of(body.ops[-1])

    def far(i: Value, j: Value) -> None:
        held: list[Value] = []

        def pass_on(new: Rewriter, op: Op) -> Replacement:
            if Access.of(op)[1:] != own[1:]:
                return None
            if op.axiom is read:
                return held[-1] if held else None
            held.append(new[op.operands[1]])
            return None if len(held) == _TRIPS else ()

        for n, trip in enumerate(trips):
            new = trip.nested(parts.update, [Rule((read, write), pass_on)])
            new.inline(body, i + (_TRIPS - 1 - n), j + (_TRIPS - n))

    def row(i: Value) -> None:
        for n, trip in enumerate(trips):
            at = i + (_TRIPS - 1 - n)
            for op in parts.by_rows:
                trip.nested(op).inline(op.regions[0], at)
            for j in range(_TRIPS - n):
                trip.nested(parts.update).inline(body, at, index(j))
        for_each([columns - 1], partial(far, i))

    for_each([rows], row)


def _in_groups(loop: Op, parts: _Elimination) -> Replacement:
    (start, stop), counter = loop.operands, form(loop.regions[0].params[0])
    for extent in parts.update.operands:  # all trips of a group must have a window
        stop = minimum(stop, index(form(extent) + counter))
    rest = start + (maximum(stop, start) - start) // _TRIPS * _TRIPS
    for_range(start, rest, partial(_together, loop, parts), step=_TRIPS)
    return for_range(rest, loop.operands[1], partial(Rewriter().inline, loop.regions[0]))


@rule(for_)
def jam_pivots(new: Rewriter, op: Op) -> Replacement:
    return jammed(new, op, _elimination, _in_groups)
