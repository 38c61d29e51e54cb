"""Skip the trips of a loop that a flag has switched off."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from stepwell import BOOL, Effect, Op, Replacement, Rewriter, Value, rule, types_of
from stepwell.builder import Yields
from stepwell.structure import aside, boolean, branch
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
