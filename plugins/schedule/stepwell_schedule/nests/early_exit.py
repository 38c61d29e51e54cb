"""End a reduction once no later point can change its result, as a search does at its first hit."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell import BOOL, Effect, Op, Value
from stepwell.structure import boolean, branch, repeat
from stepwell_affine.algebra import minimum
from stepwell_affine.axioms import to_int
from stepwell_affine.loops import for_range
from stepwell_affine.ranges import form, interval
from stepwell_arith import axioms as arith
from stepwell_arith.operators import anywhere
from stepwell_buffer.kernels import dependences
from stepwell_schedule import costs
from stepwell_schedule.accesses import pace
from stepwell_schedule.kernel import loops_of

type Test = Callable[[Value], Value]

_FEWEST_STEPS = 128
_FIRST_STEPS = 8


def hit_test(reduction: Op) -> Test | None:
    """For a long search: whether an accumulator has met a hit. None for any other reduction."""
    step, merge = reduction.regions
    made, is_long = step.yields[0].op, costs.trips(reduction) >= _FEWEST_STEPS
    if len(step.yields) > 1 or step.effects & Effect.FAIL or not (made and is_long):
        return None
    if [op.axiom for op in merge.ops] != [made.axiom] or made.operands[:1] != step.params[-1:]:
        return None
    term, first = made.operands[-1], reduction.operands[-1].constant
    is_flag = (flag := term.made_by(arith.cast)) is not None and flag.operands[0].type is BOOL
    if is_flag and made.axiom is arith.or_:
        return lambda found: found.ne(0)
    if is_flag and made.axiom is arith.and_:
        return lambda found: found.eq(0)
    if made.axiom is arith.minimum and first is not None and _is_place_or_none(reduction, term):
        return lambda found: found.ne(first)
    return None


def _is_place_or_none(reduction: Op, term: Value) -> bool:
    """Whether the term is a number that rises with the steps, or else the initial value."""
    choice, (counter, *others) = term.made_by(arith.select), loops_of(reduction)
    if not choice or others or choice.operands[2].constant != reduction.operands[-1].constant:
        return False
    narrowed = choice.operands[1].made_by(arith.cast)
    place = (narrowed.operands[0] if narrowed else choice.operands[1]).made_by(to_int)
    if place is None or term.type.kind not in "iu":
        return False
    (least, greatest), (low, high) = interval(place.operands[0]), term.type.limits
    inner = dependences(reduction)
    return low <= least and greatest <= high and pace(form(place.operands[0]), counter, inner) > 0


def is_open(has_hit: Test, live: Value | None, accumulators: Sequence[Value]) -> Value:
    """Whether some accumulator has no hit yet.

    With `live`, each of those lanes has a search of its own. Without, one lane's hit is enough.
    """
    found = boolean(False)
    for hits in map(has_hit, accumulators):
        found |= ~anywhere(hits) if live is None else anywhere(~hits & live)
    return found


def until_hit(
    start: Value,
    stop: Value,
    body: Callable[..., Sequence[Value]],
    accumulators: Sequence[Value],
    has_hit: Test,
    live: Value | None,
) -> Sequence[Value]:
    """A loop that ends when no search is open."""

    def block(first: Value, *now: Value) -> list[Value]:
        if live is None:
            last, now = first + 1, tuple(body(first, *now))
        else:  # ever more steps between tests, which would slow down a register tile
            last = minimum(2 * first - start + _FIRST_STEPS, stop)
            now = tuple(for_range(first, last, body, now))
        return [is_open(has_hit, live, now) & (last < stop), last, *now]

    return branch(
        start < stop, lambda: repeat([start, *accumulators], block)[1:], lambda: accumulators
    )
