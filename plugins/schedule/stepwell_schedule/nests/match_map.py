"""Whether the decisions of a `map` or a `reduce` can be followed, and if not, why."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell import Op, Value
from stepwell_affine.loops import reduce
from stepwell_affine.ranges import MAX_EXTENT
from stepwell_schedule.expansion import is_list
from stepwell_schedule.kernel import Kernel, loops_of

MOST_LANES = 64
_MOST_COPIES = 32


def _is_lane_count(lanes: Any) -> bool:
    return type(lanes) is int and 1 <= lanes <= MOST_LANES and lanes.bit_count() == 1


def match(kernel: Kernel) -> str | None:
    given: Any = kernel.op.attrs
    axes = range(len(kernel.axes))
    order, threads = given.get("order", tuple(axes)), given.get("threads", ())
    vector, unroll = given.get("vector"), given.get("unroll", (1,) * len(axes))
    tiles = given.get("tiles", (None,) * len(axes))
    if not is_list(order, axes) or sorted(order) != list(axes):
        return "`order` must list each axis once"
    if not is_list(threads, axes) or len(set(threads)) != len(threads):
        return "`threads` must list distinct axes"
    if not is_list(tiles, range(1, MAX_EXTENT), blanks=True) or len(tiles) != len(axes):
        return "`tiles` must give a positive size or ? for each axis"
    if not is_list(unroll, range(1, _MOST_COPIES + 1)) or len(unroll) != len(axes):
        return f"`unroll` must give 1 to {_MOST_COPIES} copies for each axis"
    if not is_list((vector,), axes, blanks=True) or not _is_lane_count(given.get("lanes", 1)):
        return f"`vector` must be an axis, and `lanes` a power of two up to {MOST_LANES}"
    widened = [axis for axis in axes if unroll[axis] > 1] + [vector] * (vector is not None)
    has_lanes = given.get("lanes", 1) > 1
    if not kernel.is_leaf:
        reason = "it holds kernels or calls, so it has no lanes and is not unrolled"
        return reason if widened or has_lanes else None
    if sum(copies > 1 for copies in unroll) > 1 or len(set(widened)) < len(widened):
        return "one axis at most is unrolled, and not the one in lanes"
    if sum(tiles[axis] is None for axis in threads) > 1:
        return "of the axes that are not tiled, one at most has threads"
    if any(kernel.axes[a] in (kernel.unmaskable if a == vector else kernel.rigid) for a in widened):
        return "control flow depends on an axis that is unrolled or in lanes"
    if has_lanes and vector is None and lane_candidates(kernel, order) == [None]:
        return "it has `lanes`, but no axis can go in them"
    return _match_reductions(kernel, None if vector is None else kernel.axes[vector], kernel.ops)


def match_bare_reduction(kernel: Kernel) -> str | None:
    return _match_reductions(kernel, None, kernel.ops)


def _match_reductions(kernel: Kernel, lane: Value | None, ops: Sequence[Op]) -> str | None:
    for op in ops:
        inner_lane, lanes = lane, op.attrs.get("lanes", 1)
        others = {name: value for name, value in op.decisions.items() if name != "lanes"}
        if others not in ({}, {"expansion": "reduce"}):
            return "a reduction inside a kernel takes no decision but `lanes`"
        if op.axiom is reduce and lanes != 1:
            inner_lane = [None, *loops_of(op)][-1]
            if not _is_lane_count(lanes):
                return f"a reduction's `lanes` must be a power of two up to {MOST_LANES}"
            if lane in kernel.varies(*op.results) or inner_lane in kernel.unmaskable:
                return "a reduction in lanes depends on another loop in lanes, or steers control"
        for region in op.regions:
            if reason := _match_reductions(kernel, inner_lane, region.ops):
                return reason
    return None


def lane_candidates(kernel: Kernel, order: Sequence[int]) -> list[int | None]:
    """The axes that might go in lanes, innermost first, among what is already decided."""
    given = kernel.op.attrs
    if "vector" in given:
        return [given["vector"]]
    unroll = given.get("unroll", (1,) * len(order))
    free = [axis for axis in reversed(order) if kernel.axes[axis] not in kernel.unmaskable]
    lane_of = kernel.axes.__getitem__
    fit = [
        a for a in free if unroll[a] == 1 and not _match_reductions(kernel, lane_of(a), kernel.ops)
    ]
    return [*fit] if fit and "lanes" in given else [*fit, None]
