"""Skip the trips of a loop that a flag has switched off."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import BOOL, Effect, Op, Replacement, Rewriter, Value, active, rule
from stepwell.builder import Yields
from stepwell.structure import boolean, branch, if_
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
        builder = active()
        with builder.inside(builder.open(Op(if_, (), {}, None), [v.type for v in region.params])):
            i, *carried = builder.scope.params
            unchanged = (*carried[:at], boolean(False), *carried[at + 1 :])
            return tuple(trip(at, False, i, *carried)) == unchanged

    if (flag := next(filter(is_idle_without, flags), None)) is None:
        return None

    def guarded(i: Value, *carried: Value) -> Yields:
        return branch(carried[flag], lambda: trip(flag, True, i, *carried), lambda: carried)

    start, stop, *initial = new.all(op.operands)
    return for_range(start, stop, guarded, initial, **op.attrs)
