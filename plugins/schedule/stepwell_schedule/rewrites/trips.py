"""Prove that no trip of a counted loop touches an element that another trip writes."""

from __future__ import annotations

import itertools
from collections import defaultdict

from stepwell import Effect, Function, Op, Value
from stepwell.graphs import reachable
from stepwell.structure import branch, check, is_control
from stepwell_affine.forms import Form
from stepwell_affine.loops import reduce
from stepwell_affine.ranges import at_most, less, lower_bound
from stepwell_buffer.axioms import alloc, copy, dim, is_buffer, map_, memory_of, read, write
from stepwell_buffer.liveness import handovers
from stepwell_schedule.accesses import pace
from stepwell_schedule.kernel import Kernel

_MOST_PAIRS = 512  # of places in one buffer


def lent_memory(function: Function) -> set[Value]:
    """The names that may stand for the caller's memory, which shows what a failed call wrote."""
    onward = defaultdict(list)
    for op in function.body.walk():
        for source, target in handovers(op):
            onward[memory_of(source)].append(target)
    return reachable(filter(is_buffer, function.body.params), onward)


def as_handed_on(loop: Op, at: int, result: Value, trips: int = 0) -> Value:
    """A counted loop's result, or after so few trips that it is one of its operands, that one.

    Each trip must pass the buffer on from one that it makes, perhaps through other places.
    """
    (region,), (start, stop, *given) = loop.regions, loop.operands

    def later() -> Value:
        if region.yields[at] not in region.params:
            return result
        return as_handed_on(loop, region.yields[at].index - 1, result, trips + 1)

    return branch(stop <= start + trips, lambda: given[at], later)[0]


def is_transparent(loop: Kernel) -> bool:
    """Whether reads and writes, each under one name, are all that it does to outside memory."""
    for op in loop.op.regions[0].walk():
        is_open = is_control(op) or op.axiom in (map_, reduce)
        if op.effects and not (is_open or op.axiom in (read, write, copy, alloc, check)):
            return False
        if op.axiom not in (read, write, dim):
            whole = [memory_of(value) for value in op.mentions if is_buffer(value)]
            if op.axiom is copy and whole[1] not in loop.written:
                whole.pop()
            if any(map(loop.is_outer, whole)) and (op.effects or op.regions):
                return False
    shared = _shared_writes(loop)
    names = (a.buffer for a in loop.accesses if memory_of(a.buffer) in shared)
    return loop.has_plain_names(shared) and loop.is_outer(*names)


def _shared_writes(loop: Kernel) -> set[Value]:
    """The memory that it writes and that outlasts a trip."""
    return set(filter(loop.is_outer, loop.written))


def why_dependent(loop: Kernel, lent: set[Value]) -> str | None:
    """Why the trips of an `affine.for` must run in order, or None if they need not."""
    if loop.op.results:
        return "each trip needs a value from the one before"
    if not is_transparent(loop):
        return "it calls out, or passes whole arrays around"
    if loop.op.effects & Effect.FAIL and not lent.isdisjoint(loop.written):
        return "it may raise after it has written to an argument"
    for memory in _shared_writes(loop):
        accesses = [access for access in loop.accesses if memory_of(access.buffer) is memory]
        places = {access.place()[1] for access in accesses}
        written = {access.place()[1] for access in accesses if access.writes}
        if len(places) * len(written) > _MOST_PAIRS or not all(
            any(_are_apart(loop, *pair) for pair in zip(ours, theirs, strict=True))
            for ours, theirs in itertools.product(written, places)
        ):
            return "a trip may use an element that another trip writes"
    return None


def _are_apart(loop: Kernel, a: Form, b: Form) -> bool:
    """Whether two coordinates differ, if they belong to different trips."""
    counter, step = _counter(loop.op)
    slope, gap = pace(a, counter, loop.depends), (a - b).constant
    if slope and gap is not None:
        return gap == 0 or gap % (slope * step) != 0
    return any(
        _is_always_below(loop, x, y)
        or _is_always_below(loop, y, x)
        or (_is_below_later_trips(loop, x, y) and _is_below_later_trips(loop, y, x))
        for x, y in ((a, b), (-a, -b))
    )


def _counter(op: Op) -> tuple[Value, int]:
    return op.regions[0].params[0], op.attrs.get("step", 1)


def _is_always_below(loop: Kernel, low: Form, high: Form) -> bool:
    least = lower_bound(high, loop.is_outer)
    return least is not None and less(low, least)


def _is_below_later_trips(loop: Kernel, low: Form, high: Form) -> bool:
    counter, step = _counter(loop.op)
    least = lower_bound(high, lambda atom: atom is counter or loop.is_outer(atom))
    if least is None:
        return False
    slope, _ = least.split(counter)
    return loop.is_outer(*slope.atoms) and at_most(0, slope) and less(low, least + slope * step)
