"""Skip the trips of a loop that a flag has switched off."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from stepwell import BOOL, Effect, Op, Replacement, Rewriter, Value, rule, types_of
from stepwell.builder import Yields
from stepwell.structure import aside, boolean, branch, if_
from stepwell_affine.loops import for_, for_range


@rule(for_)
def skip_idle_trips(new: Rewriter, op: Op) -> Replacement:
    """A loop that changes nothing while a flag that it carries is off tests that flag first."""
    (region,) = op.regions
    flags = [at for at, result in enumerate(op.results) if result.type is BOOL]
    if not flags or region.effects & ~Effect.READ:
        return None

    def trip(at: int, flag: bool, i: Value, *carried: Value) -> Sequence[Value]:
        with new.afresh():
            return new.inline(region, i, *carried[:at], boolean(flag), *carried[at + 1 :])

    def is_idle_without(at: int) -> bool:
        idle = aside(partial(trip, at, False), types_of(region.params))
        _, *carried = idle.params
        return idle.yields == (*carried[:at], boolean(False), *carried[at + 1 :])

    if (flag := next(filter(is_idle_without, flags), None)) is None:
        return None

    def guarded(i: Value, *carried: Value) -> Yields:
        return branch(carried[flag], lambda: trip(flag, True, i, *carried), lambda: carried)

    start, stop, *initial = new.all(op.operands)
    return for_range(start, stop, guarded, initial, **op.attrs)


def switch_of(loop: Op) -> Op | None:
    """The branch that does all of a trip's work, if it tests a carried flag that then stays off."""
    (region,) = loop.regions
    last = region.ops[-1] if region.ops else None
    if not (last and last.axiom is if_ and last.results == region.yields):
        return None
    (flag,), (_, *carried), idle = last.operands, region.params, last.regions[1]
    if idle.ops or flag not in carried or not all(op.axiom.total for op in region.ops[:-1]):
        return None
    pairs = zip(idle.yields, carried, strict=True)
    return last if all(a is b or (b is flag and a.constant == 0) for a, b in pairs) else None
