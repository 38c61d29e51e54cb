"""Compute from a loop's counter the indices that it carries and adds the same to on every trip."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Function, Op, Replacement, Rewriter, Value, active, inline, rule
from stepwell_affine.algebra import maximum
from stepwell_affine.axioms import INDEX, index, within
from stepwell_affine.forms import Form
from stepwell_affine.loops import for_, for_range
from stepwell_affine.ranges import form


def made_in(loop: Op) -> set[Value]:
    (region,) = loop.regions
    return {*region.params, *(result for op in region.ops for result in op.results)}


def without_promises(number: Form, inner: set[Value]) -> Form:
    """With each `within` among these values replaced by what it is about."""
    promises = (op for atom in number.atoms & inner if (op := atom.made_by(within)))
    known = {op.result: without_promises(form(op.operands[0]), inner) for op in promises}
    return number.substitute(known) if known else number


def _steady_steps(loop: Op) -> dict[int, Form]:
    """By the number of each such index, what a trip adds to it."""
    if loop.axiom is not for_ or loop.attrs or loop.operands[0].type is not INDEX:
        return {}
    (region,) = loop.regions
    numbers = [at for at, result in enumerate(loop.results) if result.type is INDEX]
    inner = made_in(loop) if numbers else set()
    steps = {
        at: without_promises(form(region.yields[at]), inner) - form(region.params[1 + at])
        for at in numbers
    }
    return {at: step for at, step in steps.items() if step.atoms.isdisjoint(inner)}


@rule(for_)
def count_from_the_counter(new: Rewriter, op: Op) -> Replacement:
    if not any(map(_steady_steps, op.walk())):
        return None
    loop = new.draft(op)  # what an inner loop adds may now be steady too
    if not (steps := _steady_steps(loop)):
        return active().place(loop)
    start, stop, *initial = loop.operands

    def after(trips: Value, rest: Sequence[Value]) -> list[Value]:
        others = iter(rest)
        return [
            first + index(steps[at]) * trips if at in steps else next(others)
            for at, first in enumerate(initial)
        ]

    def kept(values: Sequence[Value]) -> list[Value]:
        return [value for at, value in enumerate(values) if at not in steps]

    def trip(i: Value, *rest: Value) -> Sequence[Value]:
        return kept(inline(loop.regions[0], i, *after(i - start, rest)))

    return after(maximum(stop, start) - start, for_range(start, stop, trip, kept(initial)))


def with_counters(function: Function) -> Function:
    is_needed = any(map(_steady_steps, function.body.walk()))
    return Rewriter([count_from_the_counter]).function(function) if is_needed else function
