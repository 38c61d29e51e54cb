"""Vectors that grow, and room that is made before a loop for all that it will append."""

from __future__ import annotations

from stepwell import Effect, Function, Op, Replacement, Rewriter, Rule, Value, active, rule
from stepwell.structure import CARRIES, branch, check, if_
from stepwell_affine.algebra import choose, maximum
from stepwell_affine.axioms import INDEX, index, to_int
from stepwell_affine.counters import made_in, with_counters, without_promises
from stepwell_affine.forms import Form
from stepwell_affine.loops import for_
from stepwell_affine.ranges import MAX_EXTENT, at_most, form, interval
from stepwell_arith.axioms import overflows
from stepwell_buffer.liveness import carried
from stepwell_tensor import builders
from stepwell_tensor.axioms import dim, empty, set_, update
from stepwell_tensor.composites import grow

_SHORTEST = 16
_MOST_TRIPS_THAT_MAY_FAIL = 1 << 32


def grown(vector: Value, used: Value, needed: Value) -> Value:
    """It at least doubles, so that appending takes constant time on average."""
    extent = dim(vector, axis=0)

    def longer() -> Value:
        room = empty(maximum(maximum(needed, extent * 2), _SHORTEST), type=vector.type)
        return builders.update(room, [used], lambda at: (vector[at], [at]))

    return branch(needed > extent, longer, lambda: vector)[0]


def _is_made_from(vector: Value, source: Value) -> bool:
    """By ops that never give a shorter one."""
    while vector is not source and vector.op and not vector.is_param:
        op, at = vector.op, vector.index
        if op.axiom is if_:
            return all(_is_made_from(region.yields[at], source) for region in op.regions)
        if op.axiom in CARRIES:
            param, given = (
                carried(op, x)[at] for x in (op.regions[0].params, op.regions[0].yields)
            )
            if not _is_made_from(given, param):
                return False
            vector = carried(op, op.operands)[at]
        elif op.axiom in (set_, update, grow):
            vector = op.operands[0]
        else:
            return False
    return vector is source


def _steady_growth(loop: Op) -> dict[Op, tuple[int, Form, Form]]:
    """For each `grow` whose needs rise evenly: the number of what it grows, the rise of each trip,
    and what it would need for a counter of zero."""
    (region,), inner, found = loop.regions, made_in(loop), {}
    counter, *vectors = region.params
    for op in (op for op in region.ops if op.axiom is grow):
        slope, rest = without_promises(form(op.operands[2]), inner).split(counter)
        if inner.isdisjoint(slope.atoms | rest.atoms) and at_most(0, slope):
            for at, vector in enumerate(vectors):
                if _is_made_from(op.operands[0], vector) and _is_made_from(
                    region.yields[at], vector
                ):
                    found[op] = at, slope, rest
    return found


def _is_likely_to_finish(loop: Op) -> bool:
    """An error may be what is meant to end a loop over a huge range."""
    least, greatest = interval(form(loop.operands[1]) - form(loop.operands[0]))
    is_bounded = least <= _MOST_TRIPS_THAT_MAY_FAIL and greatest <= MAX_EXTENT
    return is_bounded or not loop.effects & Effect.FAIL


@rule(for_)
def make_room_before(outer: Rewriter, op: Op) -> Replacement:
    if op.attrs or op.operands[0].type is not INDEX or grow not in op.regions[0].axioms:
        return None
    loop = outer.draft(op)  # with the room for inner loops now made in this one
    if not (_is_likely_to_finish(loop) and (growth := _steady_growth(loop))):
        return active().place(loop)
    start, stop, *initial = loop.operands
    for at, slope, rest in growth.values():
        wraps = overflows(to_int(stop), to_int(start), operation="sub")
        fits = ~wraps & (stop - start <= MAX_EXTENT // maximum(index(slope), 1))
        check.emit(fits | (stop <= start), error="MemoryError", message="out of memory")
        needed = choose(start < stop, index(slope * (form(stop) - 1) + rest), 0)
        initial[at] = grow(initial[at], dim(initial[at], axis=0), needed)
    new = Rewriter([Rule((grow,), lambda new, op: new[op.operands[0]] if op in growth else None)])
    return for_.emit(start, stop, *initial, regions=[new.body(loop.regions[0])])


def reserve(function: Function) -> Function:
    if not {grow, for_} <= function.body.axioms:
        return function
    return Rewriter([make_room_before]).function(with_counters(function))
