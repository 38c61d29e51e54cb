"""Check indices in the loop that uses them, if nobody would see what it wrote before it failed.

    check min(k), max(k); for i: y[i] = x[k[i]]  =>  for i: check k[i]; y[i] = x[k[i]]

That spares a pass over the indices, and whatever computes them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from stepwell import Effect, Function, Op, Region, Replacement, Rewriter, Type, Value, inline, rule
from stepwell.rewrite import GroupRewriter
from stepwell.structure import aside, check
from stepwell_affine.axioms import from_int, index, select, within
from stepwell_affine.loops import for_, reduce
from stepwell_affine.ranges import at_most, form
from stepwell_affine.wrapping import checked_range, wrapped
from stepwell_arith import axioms as arith
from stepwell_arith.types import kind_of, size_of
from stepwell_buffer.axioms import alloc, map_, memory_of
from stepwell_schedule.accesses import accesses_in
from stepwell_schedule.kernel import Kernel, loops_of, step_of
from stepwell_schedule.rewrites.index_ranges import Formulas, bounded_term
from stepwell_schedule.rewrites.trips import lent_memory


class _RangeCheck(NamedTuple):
    op: Op
    reduction: Op
    term: Value
    extent: Value


type _Plan = dict[Op, list[_RangeCheck]]
"""For each op of a loop that gives an index: the checks of just those indices."""


def _number(value: Value) -> Value:
    """The integer that an index or a wider integer was made from."""
    while made := value.made_by(from_int) or value.made_by(arith.cast):
        (source,) = made.operands
        if made.axiom is arith.cast and not _is_exact(source.type, value.type):
            break
        value = source
    return value


def _is_exact(narrow: Type, wide: Type) -> bool:
    return kind_of(narrow) in "iu" and kind_of(wide) == "i" and size_of(narrow) < size_of(wide)


def _range_check(op: Op) -> _RangeCheck | None:
    if (found := checked_range(op)) is None or not at_most(0, found[2]):
        return None
    least, greatest, extent = found
    reduction = _number(least).op
    if not reduction or reduction.results != (_number(least), _number(greatest)):
        return None
    match bounded_term(reduction), [value.constant for value in reduction.operands[-2:]]:
        case (term, None), [0, -1] if len(op.operands) > 1:
            return _RangeCheck(op, reduction, _number(term), extent)
    return None


def _grid(op: Op) -> dict[Value, Value]:
    is_counted = op.axiom is for_ and op.operands[0].constant == 0
    return {op.regions[0].params[0]: op.operands[1]} if is_counted else loops_of(op)


class _Checker(Rewriter):
    """Copies a loop, with checks after the ops that give its indices."""

    def __init__(self, values: dict[Value, Value], checks: _Plan) -> None:
        super().__init__([check_index, promise_bounds], values)
        self.checks = checks


@rule(from_int)
def check_index(new: _Checker, op: Op) -> Replacement:
    if op not in new.checks:
        return None
    (at,) = new.clone(op)
    for each in new.checks[op]:
        extent, details = new[each.extent], new.all(each.op.operands[2:])
        check.emit((at >= -extent) & (at < extent), at, *details, **each.op.attrs)
        at = within(at, index(0), extent - 1) if at_most(0, at) else at
    return at


@rule(select)
def promise_bounds(new: _Checker, op: Op) -> Replacement:
    found = wrapped(op)
    for each in new.checks.get(found[0].op, ()) if found and found[0].op else ():
        if found and found[1] == form(each.extent):
            return within(*new.clone(op), index(0), new[each.extent] - 1)
    return None


class CheckSinker(GroupRewriter):
    def apply(self, function: Function) -> Function:
        if not (function.attrs.get("distinct") and {check, reduce} <= function.body.axioms):
            return function
        self.lent = lent_memory(function)
        self.plans: dict[Op, _Plan] = {}
        self.spared = {
            region
            for outer in function.body.walk()
            if outer.decisions
            for op in outer.walk()
            for region in op.regions
        }
        return super().apply(function)

    def find_groups(self, region: Region) -> Sequence[Sequence[Op]]:
        """A loop, with the ops from the first check that it takes over."""
        groups: list[list[Op]] = []
        waiting: list[_RangeCheck] = []
        unchanged: set[Op] = set()  # reductions since which nothing was written
        for op in region.ops:
            groups.append([op])
            if found := _range_check(op):
                is_fresh = found.reduction in unchanged and region not in self.spared
                waiting = [*waiting, found] if is_fresh else []
            elif waiting and (plan := self._plan(op, waiting)):
                self.plans[op] = plan
                taken = {each.op for checks in plan.values() for each in checks}
                first = groups.index([next(each.op for each in waiting if each.op in taken)])
                groups[first:], waiting = [[each for (each,) in groups[first:]]], []
            elif op.effects & Effect.OBSERVABLE and op.axiom is not alloc:
                waiting = []
            if op.effects & Effect.WRITE:
                unchanged.clear()
            elif op.axiom is reduce:
                unchanged.add(op)
        return groups

    def _plan(self, op: Op, waiting: Sequence[_RangeCheck]) -> _Plan:
        if op.axiom not in (map_, reduce, for_) or op.attrs.keys() - {"rank"}:
            return {}
        loop, grid, plan = Kernel(op), _grid(op), defaultdict(list)
        is_plain = loop.is_leaf and not loop.may_fail and reduce not in op.regions[0].axioms
        errors = {each.op.attrs["error"] for each in waiting}
        if not is_plain or not self.lent.isdisjoint(loop.written) or len(errors) > 1:
            return {}
        formulas, body = Formulas(), op.regions[0]
        ours = formulas.of(body, list(grid))
        indices = {ours.get(_number(o.result)): o for o in body.ops if o.axiom is from_int}
        for each in waiting:
            theirs = loops_of(each.reduction)
            read = {memory_of(access.buffer) for access in accesses_in([each.reduction])}
            if list(theirs.values()) == list(grid.values()) and read.isdisjoint(loop.written):
                name = formulas.of(step_of(each.reduction), list(theirs)).get(each.term, each.term)
                if name in indices:
                    plan[indices[name]].append(each)
        return plan

    def replace(self, group: Sequence[Op], region: Region) -> None:
        plan, later = self.plans[group[-1]], region.ops[region.ops.index(group[-1]) + 1 :]
        taken = {each.op for checks in plan.values() for each in checks}
        needed = {value for op in later for value in op.uses}.union(region.yields)
        results = [value for op in group for value in op.results if value in needed]

        def build() -> Sequence[Value]:
            new = _Checker({value: self[value] for op in group for value in op.uses}, plan)
            for op in (op for op in group if op not in taken):
                new.visit(op)
            return new.all(results)

        checked = aside(build)
        if all(access.is_in_bounds for access in accesses_in(checked.ops)):
            self.bind(results, inline(checked))
        else:  # something else may rely on the checks
            for op in group:
                self.visit(op)
