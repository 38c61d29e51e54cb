"""Take a loop's first trip out of it, if only that trip makes other tensors than the rest.

A variable that starts as `0` and becomes an array is carried with a tag, and each use of it is a
branch. Once the tag is settled the branches fold, and their kernels can fuse.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Function, Op, Region, Replacement, Rewriter, Value, active, inline, rule
from stepwell.structure import aside, branch, if_
from stepwell.structure import loop as open_loop
from stepwell_affine.axioms import INDEX
from stepwell_affine.loops import for_
from stepwell_buffer.liveness import carried
from stepwell_tensor.axioms import is_tensor

_MOST_TRIPS = 3
_MOST_OPS = 2000  # each level of a nest doubles those inside it


def _steers_tensors(region: Region, tags: set[Value]) -> bool:
    """`tags` gains the values that are computed from them."""
    for op in region.walk():
        if not tags.isdisjoint(op.operands):
            if op.axiom is if_ and any(map(is_tensor, op.results)):
                return True
            tags.update(op.results if op.axiom.total or op.axiom is if_ else ())
    return False


def _settles(loop: Op) -> bool:
    if loop.axiom not in (for_, open_loop) or loop.attrs or if_ not in loop.regions[0].axioms:
        return False
    (region,) = loop.regions
    sides = (carried(loop, values) for values in (region.params, loop.operands, region.yields))
    tags = {
        param
        for param, first, later in zip(*sides, strict=True)
        if param.type is INDEX and None not in (first.constant, later.constant)
    }
    return bool(tags) and _steers_tensors(region, tags) and len([*loop.walk()]) <= _MOST_OPS


def _peeled(loop: Op, trips: int) -> Sequence[Value]:
    if not trips or not _settles(loop):
        return active().place(loop)
    (region,) = loop.regions

    def rest(*operands: Value) -> Sequence[Value]:
        others = aside(lambda: loop.axiom.emit(*operands, regions=[Rewriter().body(region)]))
        return _Peeler(trips - 1).inline(others)

    if loop.axiom is open_loop:
        again, *values = inline(region, *loop.operands)
        return branch(again, lambda: rest(*values), lambda: values)
    start, stop, *initial = loop.operands
    return branch(
        start < stop,
        lambda: rest(start + 1, stop, *inline(region, start, *initial)),
        lambda: initial,
    )


class _Peeler(Rewriter):
    def __init__(self, trips: int) -> None:
        super().__init__([peel_first_trip])
        self.trips = trips


@rule(for_, open_loop)
def peel_first_trip(new: _Peeler, op: Op) -> Replacement:
    return _peeled(new.draft(op), new.trips) if _settles(op) else None


def peel_first_trips(function: Function) -> Function:
    is_needed = any(map(_settles, function.body.walk()))
    return _Peeler(_MOST_TRIPS).function(function) if is_needed else function
