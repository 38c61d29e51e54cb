"""Make kernels of the counted loops whose trips are independent, so that they are scheduled too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell import BOOL, Context, Effect, Function, Op, Phase, Region, Replacement, Value, rule
from stepwell.builder import Yields
from stepwell.structure import check, is_control
from stepwell.structure import loop as open_loop
from stepwell_affine.algebra import ceildiv, choose, maximum
from stepwell_affine.axioms import INDEX, from_int
from stepwell_affine.counters import with_counters
from stepwell_affine.loops import for_, for_range, parallel, reduce
from stepwell_affine.ranges import interval
from stepwell_arith.types import is_scalar, kind_of
from stepwell_buffer.axioms import for_each, map_, read, write
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access
from stepwell_schedule.kernel import Kernel, span_of
from stepwell_schedule.rewrites.join_kernels import only_kernel
from stepwell_schedule.rewrites.sparing import SparingRewriter
from stepwell_schedule.rewrites.steady_checks import CheckHoister
from stepwell_schedule.rewrites.trips import lent_memory, why_dependent

_MOST_UNROLLED_TRIPS = 4
_MOST_UNROLLED_INSTRUCTIONS = 128
_MANY_TRIPS = 32
_HEAVY_TRIP = 16_000_000  # work, as `costs.work` counts it


class _Raiser(SparingRewriter):
    def __init__(self, function: Function, context: Context) -> None:
        super().__init__([*context.rules, unroll_short_loop, forget_settled_values, raise_loop])
        self.lent = lent_memory(function)

    def spares(self, op: Op) -> bool:
        """What a user has scheduled, and regions that may not run on the host."""
        is_known = is_control(op) or op.axiom in (map_, reduce, parallel)
        return bool(op.decisions) or not is_known


@rule(for_)
def unroll_short_loop(new: _Raiser, op: Op) -> Replacement:
    """A loop over three coordinates, say, would stand between its outer loop and the lanes."""
    (region,), span = op.regions, span_of(op)
    count = None if span is None else span.constant
    if count is None or not region.effects & Effect.WRITE or {for_, map_} & region.axioms:
        return None
    offsets = range(0, count, op.attrs.get("step", 1))
    is_short = count <= _MOST_UNROLLED_TRIPS * offsets.step
    if not is_short or len(offsets) * costs.weight(region.ops) > _MOST_UNROLLED_INSTRUCTIONS:
        return None
    start, _, *carried = new.all(op.operands)
    with new.afresh():
        for offset in offsets:
            carried = list(new.inline(region, start + offset, *carried))
    return carried


def _is_settled(op: Op, at: int) -> bool:
    """Whether every trip ignores this carried index, and leaves the same one."""
    (region,) = op.regions
    param, given = region.params[1 + at], region.yields[at]
    is_used = param in region.yields or any(param in inner.uses for inner in region.ops)
    return param.type is INDEX and given in region.captures and not is_used


@rule(for_)
def forget_settled_values(new: _Raiser, op: Op) -> Replacement:
    settled = [at for at in range(len(op.results)) if _is_settled(op, at)]
    if not settled or span_of(op) is None:
        return None
    (region,), (start, stop, *initial) = op.regions, new.all(op.operands)

    def merged(rest: Sequence[Value], known: Sequence[Value]) -> list[Value]:
        others = iter(rest)
        return [value if at in settled else next(others) for at, value in enumerate(known)]

    def kept(values: Sequence[Value]) -> list[Value]:
        return [value for at, value in enumerate(values) if at not in settled]

    def trip(i: Value, *rest: Value) -> Yields:
        return kept(new.inline(region, i, *merged(rest, initial)))

    results = for_range(start, stop, trip, kept(initial), **op.attrs)
    for at in settled:
        initial[at] = choose(start < stop, new[region.yields[at]], initial[at])
    return merged(results, initial)


def why_kept_in_order(op: Op, lent: set[Value]) -> str | None:
    """Why a counted loop does not become a kernel."""
    if (span := span_of(op)) is None:
        return "its bounds are not indices"
    loop = Kernel(op)
    if reason := why_dependent(loop, lent):
        return reason
    is_heavy = costs.typical(costs.work(loop, op.regions[0].ops)) > _HEAVY_TRIP
    if is_heavy and interval(span)[0] < _MANY_TRIPS and {map_, reduce} & op.regions[0].axioms:
        return "the kernels in it have the threads"
    ends = [a.coordinates[-1] for a in loop.accesses if a.writes and len(a.coordinates) > 1]
    is_interleaved = any(op.regions[0].params[0] in loop.varies(end) for end in ends)
    has_kernels = map_ in op.regions[0].axioms and only_kernel(op) is None
    if is_interleaved and has_kernels and interval(span)[1] < _MANY_TRIPS:
        return "threads would write to the same cache lines"
    return None


def _is_about_floats(condition: Value) -> bool:
    if condition.op is None or condition.is_param or not condition.op.axiom.total:
        return condition.constant is not None
    return all(
        _is_about_floats(each)
        if each.type is BOOL
        else is_scalar(each.type) and kind_of(each.type) == "f"
        for each in condition.op.operands
    )


def _checks_that_may_wait(region: Region) -> list[Op]:
    """All of them, if what comes after the first does no harm when one fails."""
    first = next(at for at, op in enumerate(region.ops) if op.effects & Effect.FAIL)
    checks = [op for op in region.ops if op.axiom is check]
    guard_no_index = from_int not in region.axioms and all(
        _is_about_floats(op.operands[0]) for op in checks
    )

    def is_harmless(op: Op) -> bool:
        if op.axiom in (read, write):
            return guard_no_index or Access.of(op).is_in_bounds
        return op.axiom.total or op.axiom is check

    return checks if all(map(is_harmless, region.ops[first:])) else []


@rule(for_)
def raise_loop(new: _Raiser, op: Op) -> Replacement:
    if why_kept_in_order(op, new.lent):
        return None
    (start, stop), step = new.all(op.operands), op.attrs.get("step", 1)
    (region,), decisions, last = op.regions, dict[str, Any](), list[Op]()
    if len(Kernel(op).errors) > 1:  # the earliest failure must be the one raised
        last = _checks_that_may_wait(region)
        decisions = {"unroll": (1,)} if last else {"unroll": (1,), "vector": None}

    def point(i: Value) -> None:
        new.bind(region.params, [start + i * step])
        for each in sorted(region.ops, key=last.__contains__):
            new.visit(each)

    for_each([ceildiv(maximum(stop, start) - start, step)], point, **decisions)
    return ()


def _run(function: Function, context: Context) -> Function:
    if not function.attrs.get("distinct"):  # two names might be one buffer
        return function
    function = CheckHoister().apply(with_counters(function))
    return _Raiser(function, context).function(function)


RAISE_LOOPS = Phase(
    "schedule.raise_loops",
    "Make a kernel of each counted loop whose trips are independent.",
    _run,
    after=["schedule.verify", "tensor.lower_to_mem"],
    before=["schedule.share", "schedule.split_complex", "schedule.decide"],
    looks_at=[for_.name, open_loop.name],
)
