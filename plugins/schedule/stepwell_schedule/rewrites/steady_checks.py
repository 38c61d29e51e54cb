"""Take out of a loop the checks that cannot first fail on a later trip.

Python's `dt / dx**2` brings two into a loop, and `steps += 1` one. A loop that may raise cannot
change the order of its writes to an argument.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from stepwell import Effect, Function, Op, Replacement, Rewriter, Rule, Value, active, rule
from stepwell.structure import CARRIES, boolean, branch, check, is_control
from stepwell.structure import loop as open_loop
from stepwell_affine.axioms import to_int
from stepwell_affine.loops import for_, reduce
from stepwell_affine.ranges import MAX_EXTENT, form, interval
from stepwell_arith import axioms as arith
from stepwell_buffer.axioms import alloc, copy, map_, memory_of, read, write
from stepwell_buffer.liveness import carried
from stepwell_schedule.rewrites.sparing import OutsideTasks


def _counts_trips(loop: Op, value: Value) -> bool:
    """Whether it is carried from a small start and rises by one, so that it lasts for centuries."""
    (region,) = loop.regions
    sides = (carried(loop, values) for values in (region.params, loop.operands, region.yields))
    return any(
        param is value and form(after) == form(param) + 1 and interval(first)[1] <= MAX_EXTENT
        for param, first, after in zip(*sides, strict=True)
    )


def _guards_a_count(loop: Op, op: Op) -> bool:
    holds = op.operands[0].made_by(arith.not_)
    test = holds and holds.operands[0].made_by(arith.overflows)
    if not test or test.attrs["operation"] != "add" or test.operands[1].constant != 1:
        return False
    count = test.operands[0].made_by(to_int)
    return count is not None and _counts_trips(loop, count.operands[0])


def _steady_ops(loop: Op) -> list[Op]:
    """The checks and the harmless ops that are the same on every trip."""
    (region,), steady = loop.regions, list[Op]()
    varying = set(region.params)
    for op in region.ops:
        if varying.isdisjoint(op.uses) and (op.axiom.total or op.axiom is check):
            steady.append(op)
        else:
            varying.update(op.results)
    return steady


def _removable(loop: Op) -> list[Op]:
    """The checks of a loop that writes, if without them it cannot fail."""
    if loop.axiom not in CARRIES or ~loop.effects & (Effect.FAIL | Effect.WRITE):
        return []
    failing = [op for op in loop.regions[0].ops if op.effects & Effect.FAIL]
    if any(op.axiom is not check for op in failing):
        return []
    steady = _steady_ops(loop)
    return failing if all(op in steady or _guards_a_count(loop, op) for op in failing) else []


def _is_hidden(op: Op) -> bool:
    """Whether the caller cannot tell, after an error, that it has run."""
    if op.axiom in (write, copy):
        return memory_of(op.operands[0]).made_by(alloc) is not None
    if is_control(op) or op.axiom in (map_, reduce):
        return all(_is_hidden(inner) for region in op.regions for inner in region.ops)
    return op.axiom in (alloc, read, check) or not op.effects


def _check_first(loop: Op, steady: Sequence[Op], new: Rewriter) -> None:
    """If the first trip writes before it fails, it is that much of it that raises the error."""
    (region,), checks = loop.regions, [op for op in steady if op.axiom is check]
    is_counted = loop.axiom is for_
    is_idle = loop.operands[0] >= loop.operands[1] if is_counted else boolean(False)
    prefix = region.ops[: region.ops.index(checks[-1]) + 1]
    if all(map(_is_hidden, prefix)):
        for op in checks:
            condition, *details = new.all(op.operands)
            active().location = op.location
            check.emit(condition | is_idle, *details, **op.attrs)
        return

    def fail() -> None:
        first = Rewriter()
        first.bind(region.params, [*loop.operands[:is_counted], *carried(loop, loop.operands)])
        for op in prefix:
            first.visit(op)

    holds = functools.reduce(operator.and_, (new[op.operands[0]] for op in checks))
    branch(arith.unlikely(~(holds | is_idle)), fail)


class CheckHoister(OutsideTasks):
    def __init__(self) -> None:
        super().__init__([hoist_checks])

    def apply(self, function: Function) -> Function:
        return self.function(function) if any(map(_removable, function.body.walk())) else function


@rule(for_, open_loop)
def hoist_checks(outer: Rewriter, old: Op) -> Replacement:
    if not any(map(_removable, old.walk())):
        return None
    loop = outer.draft(old)  # with the checks of inner loops now in this one
    if not _removable(loop):
        return active().place(loop)
    steady, new = _steady_ops(loop), Rewriter()
    for op in steady:
        if op.axiom is not check:
            new.visit(op)
    if any(op.axiom is check for op in steady):
        _check_first(loop, steady, new)
    active().location = loop.location
    return Rewriter([Rule((check,), lambda *_: ())]).clone(loop)
